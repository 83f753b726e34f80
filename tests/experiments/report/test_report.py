"""Reports: their arithmetic on made-up records, and whole reports of real runs and a real sweep."""

import csv
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from colonnade.cli import dispatch
from colonnade.errors import InputError
from colonnade.experiments.report import contents, naming, style, tables, tradeoff
from colonnade.experiments.report.panels import arrange
from colonnade.experiments.report.records import Record, Results, Step, read_results
from colonnade.experiments.report.table import Heading, ResultTable, escape
from colonnade.experiments.report.target import default_target, reach
from colonnade.experiments.run.links import PRESETS
from colonnade.experiments.run.training import SweepObserver, run_study
from colonnade.experiments.study.schema import Study, open_study


def record(error=1.0, size=100, status="converged", curve=None, facts=None, **settings):
    """A finished run of these swept settings. `curve` has the test error and the bytes of each round."""
    protocol = settings.get("protocol", "icoa")
    summary = {
        "protocol": protocol,
        "status": status,
        "test_error": error,
        "rows": {"test": 10},
        "classes": [],
        "bytes": {"setup": 0, "train": size},
        "seed": settings.get("seed", 0),
        "best_agent": None,
        "ships_attributes": protocol == "pooled",
    } | (facts or {})
    history = [Step(i, e, e, spent) for i, (e, spent) in enumerate(curve or [(error, size)], 1)]
    return Record(repr(settings), settings, status, "", SimpleNamespace(summary=summary), history)


def panels_of(*records):
    return arrange(Results(Path(), Study(), PRESETS["wan"], list(records), swept=True))


def swept(**lists):
    return panels_of(*(record(**dict(zip(lists, row, strict=True))) for row in product(*lists.values())))


def shape(panels):
    return {p.title: {s.label: [point.label for point in s.points] for s in p.series} for p in panels}


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"seed": [0, 1]}, {"": {"icoa": [""]}}),
        ({"alpha": [1, 9], "seed": [0, 1]}, {"": {"icoa": ["α = 1", "α = 9"]}}),
        ({"codec": ["f32", "q4"]}, {"": {"icoa": ["f32", "q4"]}}),
        ({"agents": [2, 3]}, {"": {"icoa": ["agents = 2", "agents = 3"]}}),
        (
            {"alpha": [1, 9], "budget": ["1kB", "none"]},
            {"": {f"icoa, α = {alpha}": ["budget = 1kB", "budget = none"] for alpha in (1, 9)}},
        ),
        (
            {"learner": ["tree", {"name": "knn", "k": 3}], "alpha": [1, 9]},
            {"": {"icoa, tree": ["α = 1", "α = 9"], "icoa, knn(k=3)": ["α = 1", "α = 9"]}},
        ),
        (
            {"learner": ["tree", "knn"], "protocol": ["refit", "my:Own"]},
            {learner: {"refit": [""], "my:Own": [""]} for learner in ("tree", "knn")},
        ),
        ({"table": ["/d/a/t.csv", "/d/b/t.csv"]}, {"a/t.csv": {"icoa": [""]}, "b/t.csv": {"icoa": [""]}}),
    ],
)
def test_swept_settings_become_panels_series_and_points(lists, expected):
    assert shape(swept(**lists)) == expected


def test_a_mean_says_which_seeds_it_lacks():
    absent = Record("gone", {"seed": 3}, "missing")
    (panel,) = panels_of(
        record(1, 10, seed=0), record(3, 30, seed=1), record(1e9, status="diverged", seed=2), absent
    )
    (row,) = csv.DictReader(tables.settings([panel]).csv().splitlines())
    assert (row["error"], row["bytes"], row["seeds"]) == ("2.0", "20.0", "2 of 4, 1 diverged")
    assert float(row["error_sd"]) == pytest.approx(2**0.5)
    assert panel.front() == []


def test_the_front_and_the_baselines():
    alone = [{"best_agent": {"name": "a", "test_error": error}} for error in (8, 10)]
    (panel,) = panels_of(
        record(5, 10, budget=1, facts=alone[0]),
        record(5, 20, budget=2, facts=alone[0]),
        record(6, 30, budget=3, facts=alone[0]),
        record(2, 40, budget=4, facts=alone[1], seed=1),
        record(0.5, 5, protocol="pooled", budget=1, facts={"bits": 3}),
        record(1, 50, protocol="pooled", budget="none"),
    )
    assert [(point.bytes, point.error) for point in panel.front()] == [(10, 5), (40, 2)]
    assert (panel.alone.error, panel.alone.seeds) == (9, 2)
    assert panel.pooled.error == 1
    assert default_target(panel) == 2.7


def test_pooled_data_under_a_binding_budget_is_no_baseline():
    (panel,) = panels_of(record(protocol="pooled", status="budget"), record())
    assert panel.pooled is None
    assert panel.series[0].label == "pooled (ships attributes)"


def test_bytes_to_a_target_keep_a_seed_that_has_stopped():
    (panel,) = panels_of(
        record(1, 30, curve=[(9, 10), (2, 20), (1, 30)], alpha=1, seed=0),
        record(3, 10, curve=[(3, 10)], alpha=1, seed=1),
        record(7, 5, alpha=9, seed=0),
    )
    found = reach(panel.series[0], 2.5)
    assert (found.finished.label, found.finished.bytes) == ("α = 1", 20)
    assert found.early[1] == Step(2, 2.5, 2.5, 15)
    missed = reach(panel.series[0], 1.9)
    assert (missed.finished, missed.early) == (None, None)


def test_zero_bytes_and_zero_error_are_in_the_picture():
    panels = panels_of(record(0.5, 0, protocol="averaging"), record(0.0, 5000, protocol="icoa"))
    with style.look():
        figure = tradeoff.error_against(tradeoff.BYTES, panels, ["averaging", "icoa"])
        figure.draw_without_rendering()
    (axes,) = figure.axes
    assert all(axes.bbox.contains(*axes.transData.transform(place)) for place in [(0, 0.5), (5000, 0)])
    assert axes.get_xticklabels()[0].get_text() == "0 B"


def test_many_series_go_on_in_further_figures():
    panels = swept(protocol=["icoa", "refit"], alpha=[1, 2], delta=list(range(6)))
    figures = contents._figures(panels)
    assert [{label.split(",")[0] for label in labels} for _, labels in figures] == [{"icoa"}, {"refit"}]
    assert sum(len(labels) for _, labels in figures) == 12
    assert len({repr(style.series(number)) for number in range(100)}) == 100


def test_names_are_text_for_latex_and_matplotlib():
    assert escape("[a]_b & 5% α\n\\x--") == r"{[}a{]}\_b \& 5\% $\alpha$ \textbackslash{}x-{}-"
    assert style.text("$x$") == r"\$x\$"
    assert not style.text("_x").startswith("_")
    assert style.text("north " * 30 + "no. 7", 20) == "north nor…orth no. 7"
    assert style.undrawable("aα\U00013000") == "\U00013000"


def test_a_table_keeps_every_digit_for_csv_and_typesets_numbers():
    table = ResultTable(
        "t", "Caption.", [Heading("a", "A"), Heading("b", "B", naming.number)], [["=1", -1.234567e-9]]
    )
    assert table.csv() == "a,b\n'=1,-1.234567e-09\n"
    assert r"=1 & $-1.235\times10^{-9}$ \\" in table.latex()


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


def test_a_sweep(sweep, inline):
    inline("report", sweep, "--out", "r", "--link", "sensor", "--target-error", "1")
    report, results = Path("r"), pd.read_csv(sweep / "results.csv")
    assert figures(report) == {
        *("error-bytes", "error-time", "bytes-to-target", "rounds"),
        *("bytes-by-kind", "bytes-by-link", "weights"),
    }
    pdf = (report / "figures/error-bytes.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf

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
    run_study(open_study(str(folder / "s.toml")), folder / "<i>run")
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
    class Cut(SweepObserver):
        def advanced(self, round, rounds, error):
            if round == 2:
                raise KeyboardInterrupt

    study = open_study("friedman1").override({"rows": 100, "learner": "linear", "alpha": 4, "rounds": 3})
    with pytest.raises(KeyboardInterrupt):
        run_study(study, Path("run"), observer=Cut())
    inline("report", "run")
    report = Path("run/report")
    so_far = [row["test_error"] for row in rows(report, "rounds")]
    assert "This run is unfinished: 2 round(s) so far" in Page(report).text
    assert figures(report) == {"rounds"}

    run_study(study, Path("run"), resume=True)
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
    assert {(row["from"], row["to"]) for row in trained} == {("agent1", "agent2"), ("agent2", "agent1")}


def test_refusals(inline, undrawn):
    inline("run", *SMALL, "--out", "run")
    assert "does not exist" in inline.refusal("report", "nowhere")
    assert "not a run folder or a sweep folder" in inline.refusal("report", ".")
    assert "--link" in inline.refusal("report", "run", "--link", "fast")
    assert "--target-error" in inline.refusal("report", "run", "--target-error", "nan")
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
