"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from samples import houses, rows_of, write_parties
from sklearn.metrics import roc_auc_score

from colonnade.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    words = [shlex.split(line, comments=True) for line in lines]
    return [line[line.index("colonnade") + 1 :] for line in words if "colonnade" in line[:-1]]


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
    houses().to_csv("houses.csv", index=False)
    houses(10).drop(columns="price").to_csv("new.csv", index=False)
    loans = houses().assign(issued=range(200), amount=range(1, 201), default=[0, 0, 1, 0] * 50)
    loans[:150].to_csv("loans.csv", index=False)
    loans[150:].to_csv("next-year.csv", index=False)
    for line in commands(page):
        inline(*line)
    assert (len(rows_of("predictions.csv")), len(rows_of("some.csv"))) == (10, 200)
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
    for line in commands(page):
        shown[line[0]] = shown.get(line[0], "") + inline(*line)

    assert re.search(r"0\.[1-3]\d+ above lender alone", shown["run"])
    worth = {line.split()[0]: line.split() for line in shown["contributions"].splitlines() if line}
    assert float(worth["bureau"][6]) > 0 and float(worth["shop"][6]) <= 0 <= float(worth["shop"][8])
    scores = pd.read_csv("scores.csv", index_col="customer").join(table["defaulted"])
    assert len(scores) == 2000 and scores["prediction"].mean() > 0.05
    auc = roc_auc_score(scores["defaulted"], scores["probability_1"])
    assert auc > 0.7 and f"{auc:.4g}" in shown["evaluate"]


@pages_with(lambda page: blocks(page, "toml"))
def test_study_files_have_only_known_keys(page):
    from colonnade.experiments.study.schema import from_tree

    for block in blocks(page, "toml"):
        assert from_tree(tomllib.loads(block), page.name) != from_tree({}, "")


@pages_with(lambda page: "](" in page.read_text())
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]
