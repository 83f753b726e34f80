"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer
from samples import houses, rows_of, write_parties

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
