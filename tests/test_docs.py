"""The manual's examples run, its commands parse, and its links lead somewhere."""

import io
import re
import shlex
import shutil
import tomllib
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from samples import STUDY, houses, rows_of, write_parties
from sklearn.metrics import roc_auc_score

from colonnade import ColonnadeRegressor, run_study, save_run
from colonnade.cli import app
from colonnade.experiments.study.party_files import split_table
from colonnade.experiments.study.resolve import open_study

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PUBLIC = ("california_housing", "churn", "beijing_air", "body_sensors", "road_sensors", "road_links")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page, launched=True):
    """Each one's arguments, up to any pipe. Without `launched`, only those that are started plainly."""
    found = []
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if "colonnade" in words[:-1] and (launched or words[0] == "colonnade"):
            found.append(
                list(takewhile(lambda word: word not in "|<>", words[words.index("colonnade") + 1 :]))
            )
    return found


def write_samples():
    """The files that the manual takes its reader to have."""
    table = houses(300)
    table.to_csv("houses.csv", index=False)
    table.to_csv("sales.csv", sep=";", decimal=",", index=False)
    loans = table.assign(issued=range(300), amount=range(1, 301), default=(table["price"] > 2).astype(int))
    loans = loans.drop(columns="price").rename(columns={"colour": "purpose"})
    loans[:200].to_csv("loans.csv", index=False)
    loans[200:].to_csv("next-year.csv", index=False)
    houses(10).drop(columns="price").to_csv("new.csv", index=False)


def pages_with(find):
    return pytest.mark.parametrize("page", [page for page in PAGES if find(page)], ids=lambda page: page.name)


@pages_with(lambda page: blocks(page, "python"))
def test_python_examples_run(page, inline, capsys):
    exec("\n".join(blocks(page, "python")), {"__name__": __name__})
    assert capsys.readouterr().out


@pages_with(commands)
def test_commands_and_flags_exist(page):
    known = typer.main.get_command(app).commands
    for name, *arguments in commands(page):
        flags = {flag for option in known[name].params for flag in (*option.opts, *option.secondary_opts)}
        assert {word.partition("=")[0] for word in arguments if word.startswith("--")} <= flags | {"--help"}


def test_the_walk_through_of_your_own_data(inline):
    page = ROOT / "docs/data.md"
    write_samples()
    for line in commands(page):
        inline(*line)
    assert (len(rows_of("predictions.csv")), len(rows_of("some.csv"))) == (10, 300)
    study = write_parties(Path("p"), study=blocks(page, "toml")[0])
    assert [agent["name"] for agent in inline("run", study, "--check", "--json")["agents"]] == [
        "bank",
        "shop",
    ]


def test_the_lenders_walk_through(inline):
    page, random = ROOT / "docs/lender.md", np.random.default_rng(0)
    columns = ["income", "age", "late_payments", "credit_used", "visits", "basket"]
    table = pd.DataFrame(random.normal(size=(12_000, 6)).round(2), columns=columns).rename_axis("customer")
    risk = -0.4 * table["income"] + 0.9 * table["late_payments"] + 0.6 * table["credit_used"] - 3.5
    table["defaulted"] = (random.logistic(size=12_000) < risk).astype(int)
    assert table["defaulted"].mean() == pytest.approx(0.05, abs=0.005)
    for folder, rows in {".": table[:10_000], "new": table[10_000:]}.items():
        Path(folder).mkdir(exist_ok=True)
        rows[columns[:2] + ["defaulted"] * (folder == ".")].to_csv(f"{folder}/lender.csv")
        rows[columns[2:4]].sample(frac=0.9, random_state=1).to_csv(f"{folder}/bureau.csv")
        rows[columns[4:]].sample(frac=0.9, random_state=2).to_csv(f"{folder}/shop.csv")
    table["defaulted"][10_000:].to_csv("new/outcomes.csv")
    Path("loans.toml").write_text(blocks(page, "toml")[0])
    shown = {}
    Path("applicant").write_text("10588\n")
    for line in commands(page):
        shown[line[0]] = shown.get(line[0], "") + inline(
            *("applicant" if word == "-" else word for word in line)
        )

    assert re.search(r"0\.[1-3]\d+ above lender alone", shown["run"])
    worth = {line.split()[0]: line.split() for line in shown["contributions"].splitlines() if line}
    assert float(worth["bureau"][6]) > 0 and float(worth["shop"][6]) <= 0 <= float(worth["shop"][8])
    scores = pd.read_csv("scores.csv", index_col="customer").join(table["defaulted"])
    assert len(scores) == 2000 and scores["prediction"].mean() > 0.05
    auc = roc_auc_score(scores["defaulted"], scores["probability_1"])
    assert auc > 0.7 and f"{auc:.4g}" in shown["evaluate"]
    applicant = pd.read_csv(io.StringIO(shown["predict"].partition("\n")[2])).iloc[0]
    assert applicant["probability_1"] == pytest.approx(scores["probability_1"][10588])
    assert applicant["plausible"] == "0;1" and applicant["reason_bureau"] > applicant["reason_lender"] > 0


def for_sweeps():
    table = houses().rename(columns={"id": "customer"})
    table.assign(default=table["price"] > 0)[["customer", "default"]].to_csv("loans.csv", index=False)
    table[["customer", "income", "debt"]].to_csv("bank.csv", index=False)
    table[["customer", "visits", "colour"]].to_csv("shop.csv", index=False)


def for_predicting():
    names = {"income": "dingling_no2", "debt": "dingling_o3", "visits": "dongsi_no2", "area": "wanliu_no2"}
    air = houses(1500).rename(columns=names | {"price": "pm25"}).drop(columns=["id", "colour"])
    air.to_csv("air.csv", index=False)
    air[:100].to_csv("new.csv", index=False)


def for_privacy():
    pytest.importorskip("private_set_intersection")
    write_parties(Path(), study=STUDY.replace('name = "bank"', 'name = "lender"'))


def for_streams():
    table = houses(700).drop(columns="id")
    save_run(
        ColonnadeRegressor(2, "linear").fit(table[:100].drop(columns="price"), table["price"][:100]), "run"
    )
    table[100:].to_csv("later.csv", index=False)


def for_logs():
    table = houses(300).rename(columns={"price": "output", "income": "pump_flow", "area": "fan_speed"})
    table["time"] = pd.date_range("2024-01-01", periods=300, freq="15min")
    table[["time", "pump_flow", "fan_speed", "output"]].to_csv("plant.csv", index=False)


def for_reports():
    run_study("friedman1", "runs/study", rows=200, learner="linear", sweep={"alpha": [1, 2]}, jobs=1)


def for_answers():
    split_table(
        open_study("houses.csv").override({"target": "price", "id": "id", "agents": 2}),
        Path("parties"),
        False,
    )


FURTHER_FILES = {
    "answers.md": for_answers,
    "sweeps.md": for_sweeps,
    "predicting.md": for_predicting,
    "privacy.md": for_privacy,
    "streams.md": for_streams,
    "logs.md": for_logs,
    "reports.md": for_reports,
}
TESTED_APART = ("data.md", "lender.md", "clusters.md", "papers.md")  # above, in tests/slurm, with the papers


@pytest.mark.exhaustive
@pages_with(lambda page: page.name not in TESTED_APART and commands(page, launched=False))
def test_the_commands_of_a_page_run_in_turn(page, inline, shared_table):
    write_samples()
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy("examples/auction.py", ".")
    for study, name in zip(
        blocks(page, "toml"), re.findall(r"\b(\w+\.toml)", "".join(blocks(page, "sh")))[:1], strict=False
    ):
        Path(name).write_text(study)
    FURTHER_FILES.get(page.name, lambda: None)()
    for name in re.findall(
        r"(\w+)\.csv", "".join(blocks(page, "sh") + blocks(page, "toml") + blocks(page, "py"))
    ):
        if name in PUBLIC and not Path(f"{name}.csv").exists():
            Path(f"{name}.csv").symlink_to(shared_table(name))
    if page.name == "sensors.md":
        exec(blocks(page, "py")[0], {})
    for line in commands(page, launched=False):
        if line[0] == "benchmark":
            line = [*(shared_table("concrete").parent if word == "DIR" else word for word in line), "--quick"]
        inline(*line)


@pytest.mark.exhaustive
def test_the_manuals_protocol_enters_the_shipped_benchmark(inline, shared_table):
    Path("blend.py").write_text(blocks(ROOT / "docs/writing-a-protocol.md", "python")[0])
    data = shared_table("concrete").parent
    assert "blend:Blend" in inline(
        "benchmark", "--data", data, "--out", "mine", "--protocol", "blend:Blend", "--quick"
    )


@pages_with(lambda page: blocks(page, "toml"))
def test_study_files_have_only_known_keys(page):
    from colonnade.settings.study import from_tree

    for block in blocks(page, "toml"):
        assert from_tree(tomllib.loads(block), page.name) != from_tree({}, "")


@pages_with(lambda page: "](" in page.read_text())
def test_links_lead_somewhere(page):
    def anchors(target):
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]

    broken = []
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert not broken
