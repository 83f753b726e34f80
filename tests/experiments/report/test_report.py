"""Whole reports of real runs and real sweeps."""

import csv
import json
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from colonnade.cli import dispatch
from colonnade.errors import InputError
from colonnade.experiments.report import style
from colonnade.experiments.report.page import Heading, ResultTable
from colonnade.experiments.report.records import read_results
from colonnade.experiments.run.training import Observer, train
from colonnade.experiments.study.resolve import open_study


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed((report / "report.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def rows(report, name):
    with open(report / "tables" / f"{name}.csv", newline="") as file:
        return list(csv.DictReader(file))


def figures(report):
    return {path.stem for path in report.glob("figures/*.pdf") if path.with_suffix(".png").exists()}


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing is most of a report's time. Tests of its words and files do without it."""
    monkeypatch.setattr(style, "render", lambda figure: {"png": b"png", "pdf": b"pdf"})
    monkeypatch.setattr(style, "annotate", lambda *_: None)
    monkeypatch.setattr(style, "legend", lambda *_: None)


SMALL = ("friedman1", "--rows", "100", "--learner", "linear", "--rounds", "3", "--agents", "2")


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "s.toml").write_text(
        '[data]\ntable = "friedman1"\nrows = 100\nlearner = "linear"\nagents = 2\n[protocol]\nrounds = 3\n'
        '[sweep]\nprotocol = ["refit", "pooled"]\nalpha = [1, 4]\nseed = [0, 1]\n'
    )
    assert dispatch(["sweep", str(folder / "s.toml"), "--out", str(folder / "out"), "--jobs", "1"]) == 0
    return folder / "out"


def test_a_sweep(sweep, inline, undrawn):
    inline("report", sweep, "--out", "r", "--link", "sensor", "--target-error", "1")
    report, results = Path("r"), pd.read_csv(sweep / "results.csv")
    assert figures(report) == {
        *("error-bytes", "error-time", "bytes-to-target", "rounds"),
        *("bytes-by-kind", "bytes-by-link", "weights", "envelopes", "convergence"),
        *("error-predict-bits", "error-joules", "break-even"),
    }

    runs = results[(results.protocol == "refit") & (results.alpha == 4)]
    (row,) = (row for row in rows(report, "error-bytes") if row["setting"] == "α = 4")
    assert float(row["error"]) == pytest.approx(runs.test_error.mean())
    assert float(row["bytes"]) == (runs.bytes_setup + runs.bytes_train).mean()
    pooled = results[results.protocol == "pooled"]
    expected = [pooled.best_agent_error.mean(), pooled.test_error.mean()]
    assert [float(row["error"]) for row in rows(report, "baselines")] == pytest.approx(expected)

    totals = dict(zip(results.id, results.bytes_total, strict=True))
    kinds = pd.read_csv(report / "tables/bytes-by-kind.csv").groupby("run").bytes.sum()
    links = pd.read_csv(report / "tables/bytes-by-link.csv", index_col="run").filter(like="_bytes")
    assert kinds.to_dict() == links.groupby("run").sum().sum(axis=1).to_dict()
    assert kinds.to_dict().items() <= totals.items()

    times = pd.read_csv(report / "tables/times.csv")
    assert set(times.link) == {"sensor (250 kbit/s, 10 ms)"}
    assert times.modelled_training_seconds.iloc[-1] > 8 * pooled.bytes_train.mean() / 250e3
    for path in report.glob("tables/*.tex"):
        assert all("ships attributes" in line for line in path.read_text().splitlines() if "pooled" in line)
    assert "linear" in (report / "figures/error-bytes.tex").read_text()


def test_a_sweep_on_a_failing_network(inline, undrawn):
    Path("s.toml").write_text(
        '[data]\ntable = "friedman1"\nrows = 100\nlearner = "linear"\nagents = 3\n'
        '[protocol]\nname = "stacking"\n'
        '[run]\ngraph = "chain"\nlifetime = 500\n[sweep]\nfault = ["none", "loss:0.3"]\n'
    )
    inline("sweep", "s.toml", "--out", "out", "--jobs", 1)
    inline("report", "out", "--out", "r", "--along", "fault")
    drawn = {"loss", "virtual-time", "joules", "lifetime-bytes", "battery-days"}
    assert figures(Path("r")) >= {"load", "bytes-loss", *(f"error-{name}" for name in drawn)}
    summaries = {
        path.parent.name: json.loads(path.read_text()) for path in Path("out").glob("runs/*/summary.json")
    }
    for table, key, part in (("costs", "joules", "network"), ("lifetime", "lifetime_bytes", "lifetime")):
        shown = sorted(float(row[key]) for row in rows(Path("r"), table))
        assert shown == sorted(each[part][key.removeprefix("lifetime_")] for each in summaries.values())
    loads = {(row["run"], row["node"]): int(row["bytes"]) for row in rows(Path("r"), "load")}
    assert loads == {
        (id, name): node["bytes"]
        for id, each in summaries.items()
        for name, node in each["network"]["nodes"].items()
    }


@pytest.mark.parametrize("name", ["format-1/crowd", "format-1-sweep"])
def test_folders_of_the_first_format(inline, undrawn, name):
    inline("report", Path(__file__).parents[2] / "stored" / name, "--out", "r")
    assert "error-bytes" in figures(Path("r"))
    assert float(rows(Path("r"), "baselines")[0]["error"]) > 0


def test_a_sweep_names_what_it_leaves_out(sweep, inline, undrawn):
    folder = Path(shutil.copytree(sweep, "copy"))
    ids = [run["id"] for run in json.loads((folder / "runs.json").read_text())]
    shutil.copytree(folder / "runs" / ids[0], folder / "runs/stale")
    with open(folder / "runs" / ids[0] / "history.csv", "a") as file:
        file.write("9,0,0,1\n")
    for id in ids[2:4]:
        shutil.rmtree(folder / "runs" / id)
    (folder / "failures").mkdir(exist_ok=True)
    (folder / "failures" / f"{ids[2]}.txt").write_text("ValueError: <boom>\n")
    inline("report", folder)
    report = folder / "report"
    left = {row["run"]: row["status"] for row in rows(report, "left-out")}
    assert left == {ids[0]: "damaged", ids[2]: "failed", ids[3]: "missing"}
    assert [row["seeds"] for row in rows(report, "error-bytes")] == ["1 of 2", "0 of 2", "2 of 2"]
    text = Page(report).text
    assert "This sweep is unfinished" in text and "ValueError: <boom>" in text and "stale" not in text
    assert ids[0] in inline.stderr

    shutil.rmtree(folder / "runs")
    inline("report", folder)
    assert figures(report) == set()
    assert "0 of 6 finished" in Page(report).text


NAMES = ["_$x^{$ <script>", '@SUM(1) \\input{x} ~ "q" & #']
CLASSES = ["=1+1", "_$\\frac$ <img src=//x>"]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """The report of a crowd whose every name means something to HTML, LaTeX, matplotlib or a spreadsheet."""
    folder = tmp_path_factory.mktemp("names")
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["<b>", "=a"])
    table.assign(y=np.where(table.sum(axis=1) > 0, *CLASSES)).to_csv(folder / "$t_.csv", index=False)
    agents = zip(NAMES, table.columns, strict=True)
    (folder / "s.toml").write_text(
        '[data]\ntable = "$t_.csv"\ntarget = "y"\nlearner = "linear"\n'
        + "".join(f"[[agent]]\nname = '{name}'\ncolumns = ['{column}']\n" for name, column in agents)
    )
    train(open_study(str(folder / "s.toml")), folder / "<i>run")
    with pytest.MonkeyPatch.context() as patch:  # laid out, which is where a name could be misread
        patch.setattr(
            style, "render", lambda figure: figure.draw_without_rendering() or {"png": b"", "pdf": b""}
        )
        assert dispatch(["report", str(folder / "<i>run")]) == 0
    return folder / "<i>run/report"


def test_users_names_stay_text_on_a_page_that_needs_nothing(hostile):
    page = Page(hostile)
    assert all(name in page.text for name in [*NAMES, *CLASSES, "<b>", "<i>run", "$t_.csv"])
    assert not page.tags & {"script", "b", "i"}
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert "cells" in figures(hostile)
    assert sum(int(row["rows"]) for row in rows(hostile, "cells")) == 48
    cells = [
        cell
        for path in hostile.glob("tables/*.csv")
        for row in rows(hostile, path.stem)
        for cell in row.values()
    ]
    assert f"'{NAMES[1]}" in cells
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_tables_compile(hostile, tmp_path):
    long = ResultTable("t", "Long.", [Heading("a", "A")], [["*[x]"]] * 50)
    body = "".join(path.read_text() for path in hostile.glob("tables/*.tex")) + long.latex()
    head = r"\documentclass{article}\usepackage{longtable}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{head}\n{body}\\end{{document}}\n")
    done = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "t.tex"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout


def test_an_unfinished_run_shows_its_rounds_and_later_its_end(inline, undrawn):
    class Cut(Observer):
        def advanced(self, round, rounds, error):
            if round == 2:
                raise KeyboardInterrupt

    study = open_study("friedman1").override({"rows": 100, "learner": "linear", "alpha": 4, "rounds": 3})
    with pytest.raises(KeyboardInterrupt):
        train(study, Path("run"), observer=Cut())
    inline("report", "run")
    report = Path("run/report")
    so_far = [row["test_error"] for row in rows(report, "rounds")]
    assert "This run is unfinished: 2 round(s) so far" in Page(report).text
    assert figures(report) == {"rounds"}

    train(study, Path("run"), resume=True)
    inline("report", "run")
    assert "unfinished" not in Page(report).text
    assert [row["test_error"] for row in rows(report, "rounds")][:2] == so_far


@pytest.mark.parametrize(
    ("flags", "drawn", "said"),
    [
        (["--test-size", "0"], True, "the error is that on the training rows"),
        (["--no-monitor"], True, "no curve to draw"),
        (["--test-size", "0", "--no-monitor"], False, "no error to show"),
    ],
)
def test_runs_that_record_less(inline, undrawn, flags, drawn, said):
    inline("run", *SMALL, *flags, "--out", "run")
    inline("report", "run")
    assert ("error-bytes" in figures(Path("run/report"))) == drawn
    assert said in Page(Path("run/report")).text


def test_many_agents_and_peers(inline, undrawn):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 51))).add_prefix("c")
    table.to_csv("wide.csv", index=False)
    wide = ["wide.csv", "--target", "c0", "--agents", "50", "--learner", "linear", "--protocol", "averaging"]
    inline("run", *wide, "--no-monitor", "--out", "wide")
    inline("report", "wide")
    assert [float(row["weight"]) for row in rows(Path("wide/report"), "weights")] == [0.02] * 50
    inline("run", *SMALL, "--topology", "peers", "--out", "peers")
    inline("report", "peers")
    trained = [row for row in rows(Path("peers/report"), "bytes-by-link") if int(row["train_bytes"])]
    assert {(row["from"], row["to"]) for row in trained} >= {("agent1", "agent2"), ("agent2", "agent1")}


def test_refusals(inline, undrawn):
    inline("run", *SMALL, "--out", "run")
    assert "does not exist" in inline.refusal("report", "nowhere")
    assert "not a run folder or a sweep folder" in inline.refusal("report", ".")
    assert "--link" in inline.refusal("report", "run", "--link", "fast")
    assert "--target-error" in inline.refusal("report", "run", "--target-error", "nan")
    assert "did you mean" in inline.refusal("report", "run", "--metric", "rsme")
    assert "no table here shows --metric auc" in inline.refusal("report", "run", "--metric", "auc")
    assert "is a file" in inline.refusal("report", "run", "--out", "run/summary.json")
    Path("report.html").write_text("mine")
    assert "is not from a report" in inline.refusal("report", "run", "--out", ".")
    assert Path("report.html").read_text() == "mine"
    Path("run/ledger.csv").write_text("edited")
    assert "ledger.csv is damaged" in inline.refusal("report", "run")
    assert not Path("run/report").exists()
    Path("runs.json").write_text("[{")
    Path("study.toml").write_text("")
    with pytest.raises(InputError, match=r"runs\.json is damaged"):
        read_results(Path(), None)


def test_help_draws_nothing():
    probe = "import sys, colonnade.cli; sys.exit('matplotlib' in sys.modules or 'jinja2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0


def test_a_sweeps_page_leads_with_what_it_varies(inline, undrawn):
    Path("s.toml").write_text(
        '[data]\ntable = "friedman1"\nrows = 100\nlearner = "linear"\nagents = 2\n'
        '[sweep]\nprotocol = ["averaging", "stacking"]\nabsent = [0, 0.5]\n'
    )
    inline("sweep", "s.toml", "--out", "out", "--jobs", 1)
    inline("report", "out", "--size", "3.3x2.5", "--xlim", "10,1kB", "--ylim", "-1,1")
    lead = Path("out/report/report.html").read_text().split("<section")[1]
    assert re.findall(r"(?:figures|tables)/([a-z-]+)", lead) == ["error-absent", "error-bytes", "equal-bytes"]
    for wrong in (
        "--size=3",
        "--size=300,200",
        "--xlim=0,1kB",
        "--xlim=none,1kB",
        "--ylim=2,1",
        "--ylim=nan,1",
    ):
        assert wrong.partition("=")[0] in inline.refusal("report", "out", wrong)
