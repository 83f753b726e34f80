"""The benchmark: its arithmetic on made-up results, the shipped ones, and a small one from end to end."""

import csv
import re
import runpy
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from colonnade.experiments.benchmark import measured, studies
from colonnade.experiments.benchmark.measured import Ends, Entrant, Limits, Measurement, Measurements
from colonnade.experiments.benchmark.standings import ASIDE, Standings
from colonnade.experiments.report import style
from colonnade.experiments.study.resolve import check_protocol_section
from colonnade.experiments.tables.files import file_hash
from colonnade.protocol.session import registry
from colonnade.settings.study import Study

ROOT = Path(__file__).parents[3]
SMALL, LARGE, FREE = Limits("1kB"), Limits("10kB"), Limits("none")
THREE = ["concrete", "churn", "adult"]


def standings_of(*cells, **other_ends):
    """On tables whose gap runs from 10 to 0 on two splits, where a constant has 20."""
    methods = {
        name: Entrant("0", ["regression", "classification"], False, False, name == "tuned")
        for name in ("ours", "tuned")
    }
    ends = dict.fromkeys(THREE, Ends("", constant=[20, 20], alone=[10, 10], pooled=[0, 0]))
    return Standings(Measurements(ends | other_ends, methods, list(cells)))


def cell(method, at, errors, size=900, bits=50, table="concrete"):
    return Measurement(method, table, at, {}, errors, [size] * len(errors), [bits] * len(errors))


def test_a_rival_may_use_any_run_that_keeps_the_limits_and_is_chosen_on_the_first_split():
    standings = standings_of(
        cell("tuned", SMALL, [6, 0]),
        cell("tuned", LARGE, [4, 8], size=1000),
        cell("tuned", FREE, [1, 1], size=10_001),
        cell("tuned", Limits("10kB", 16), [7, 7], bits=17),
        cell("tuned", Limits("10kB", 32), [9, 9], bits=30),
    )
    found = [
        standings.of("tuned", ["concrete"], at).gaps[0] for at in (SMALL, LARGE, FREE, Limits("10kB", 32))
    ]
    assert found == [pytest.approx(gaps) for gaps in ([60, 20], [60, 20], [90, 90], [30, 30])]


def test_an_untuned_method_gets_no_hindsight_and_no_floor():
    apart = Limits("1kB", None, "fusion")
    standings = standings_of(
        *(cell("ours", at, errors) for at, errors in {SMALL: [2, 2], LARGE: [12, 12]}.items()),
        cell("tuned", LARGE, [12, 12], size=5000),
        cell("tuned", apart, []),
    )
    assert standings.of("ours", ["concrete"], LARGE).mean == pytest.approx(-20)
    assert standings.of("tuned", ["concrete"], LARGE).mean == 0
    assert standings.of("tuned", ["concrete"], apart).mean == -100  # there, one agent alone is not free


def test_what_was_not_measured_is_in_no_mean_and_methods_share_their_splits():
    ours = [cell("ours", LARGE, [error, 0], table=t) for t, error in zip(THREE, (1, 2, 9), strict=True)]
    standings = standings_of(*ours, cell("tuned", LARGE, [5]), cell("tuned", SMALL, [5], table="churn"))
    assert list(standings.together(["ours", "tuned"], THREE, LARGE)) == ["ours"]
    assert standings.of("tuned", ["churn"], LARGE) is None
    first = standings.of("ours", THREE, LARGE, seeds=1)
    assert (first.mean, first.median, first.interval) == (pytest.approx(60), pytest.approx(80), None)
    assert standings.of("ours", ["concrete"], LARGE).mean == pytest.approx(95)
    assert standings.together(["ours", "tuned"], ["concrete"], LARGE)["ours"].mean == pytest.approx(90)


def test_tables_set_aside_are_apart_and_those_without_a_gap_are_left_out():
    gap, none = Ends("", [9, 9], [1, 1], [0.9, 0.9]), Ends("", [9, 9], [1, 1], [0.5, 0.96])
    noisy = Ends("", [9, 9], [1, 1], [0.4, 0.9])  # wide on each split, but far from the same
    groups = standings_of(flights=gap, baseball=none, road_sensors=gap, diamonds=noisy).groups()
    assert groups == {ASIDE: ["flights"], "Development": THREE, "Sensors": ["road_sensors"]}


def test_every_setting_of_the_grid_exists():
    """One that did not would pass for a refusal, and weaken its method unnoticed."""
    for method in studies.methods().values():
        for at in measured.EVERY:
            for settings in method.grid(at):
                study = Study().override(method.keys(at, settings))
                check_protocol_section(study, [registry.protocol_class(method.protocol)])
                registry.make_protocol(method.protocol, study.protocol_settings)


def test_the_shipped_results_are_of_this_grid_and_keep_their_limits():
    results, methods = measured.shipped(), studies.methods()
    assert list(results.tables) == list(studies.tables())
    assert len({cell.key for cell in results.cells}) == len(results.cells)
    for each in (each for each in results.cells if each.errors):
        assert each.settings in methods[each.method].grid(each.limits)
        assert len(each.errors) == len(each.bytes) == len(each.bits) and max(each.bytes) <= each.limits.bytes
    whole = [each for each in results.cells if (each.method, each.limits) == ("pooled", FREE)]
    assert whole
    for each in whole:
        assert each.errors == pytest.approx(results.tables[each.table].pooled[: len(each.errors)])


@pytest.mark.parametrize("page", ["README.md", "docs/benchmark.md"])
def test_the_manuals_tables_are_the_shipped_results(page):
    script, text = runpy.run_path(str(ROOT / "benchmarks/headline.py")), (ROOT / page).read_text()
    assert script["BLOCK"].search(text)
    assert script["refreshed"](text, Standings(measured.shipped())) == text, "run benchmarks/headline.py"


def test_the_shipped_hashes_are_those_of_the_public_tables():
    if not (data := ROOT.parent / "shared/data").is_dir():
        pytest.skip("needs ../shared/data")
    hashes = {name: file_hash(table.file(data)) for name, table in studies.tables().items()}
    assert hashes == {name: ends.sha256 for name, ends in measured.shipped().tables.items()}


FILES = {
    "tables.toml": """
        least_gap = 0.05
        [tables]
        plain = { target = "y", task = "regression" }
        signs = { target = "y", task = "classification" }
    """,
    "methods.toml": """
        methods = [{ protocol = "boost", budget = "10kB", codec = ["q1", "q6"], rounds = 2 }]
        newcomer = [{ budget = "10kB", alpha = [1, 500], depth = 3 }]
    """,
}


@pytest.fixture
def small(inline, monkeypatch):
    """A benchmark of a table of each task, with no pictures."""
    X = np.random.default_rng(0).normal(size=(120, 4))
    table, y = pd.DataFrame(X, columns=["a1", "b_x", "a2", "b_y"]), X @ [2, 1, 1, 2]
    Path("data").mkdir()
    table.assign(y=y + X[:, 0] ** 2).to_csv("data/plain.csv", index=False)
    table.assign(y=np.where(y > 0, "up", "down")).to_csv("data/signs.csv", index=False)
    monkeypatch.setattr(studies, "_read", lambda name: tomllib.loads(FILES[name]))
    monkeypatch.setattr(studies, "AGENTS", 2)
    monkeypatch.setattr(studies, "LEARNER", "linear")
    monkeypatch.setattr(measured, "EVERY", [LARGE])
    monkeypatch.setattr(style, "render", lambda figure: {"png": b"", "pdf": b""})
    monkeypatch.setattr(style, "legend", lambda *_: None)
    return lambda out, *flags: ("benchmark", "--data", "data", "--out", out, "--jobs", 1, *flags)


def runs_in(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in Path(folder).glob("*/runs/*/summary.json")}


def test_measuring_resuming_and_entering_the_manuals_own_protocol(small, inline, monkeypatch):
    inline(*small("ours", "--seeds", 2))
    ours, done = measured.read(Path("ours/results.json")), runs_in("ours")
    # On each table: two settings on the first split, the better on the second, and its audit.
    assert sum(name.startswith("boost") for name in done) == 2 * (2 + 1 + 1)
    inline(*small("ours", "--seeds", 2))
    assert runs_in("ours") == done

    flags = (
        "--target",
        "y",
        "--agents",
        2,
        "--learner",
        "linear",
        "--rounds",
        2,
        "--budget",
        "10kB",
        "--seed",
        1,
    )
    plain = ours.cells[0]
    again = inline(
        "run", "data/plain.csv", "--protocol", "boost", "--codec", plain.settings["codec"], *flags, "--json"
    )
    assert (again["test_error"], again["cost"]) == pytest.approx((plain.errors[1], plain.bytes[1]), rel=1e-5)

    example = re.search(
        r"```python\n(.*?class Blend.*?)\n\n\n", (ROOT / "docs/writing-a-protocol.md").read_text(), re.S
    )
    Path("manuals_blend.py").write_text(example[1])
    monkeypatch.setattr(measured, "shipped", lambda: ours)
    entering = small("mine", "--protocol", "manuals_blend:Blend")
    inline(*entering)
    assert {name.partition("-")[0] for name in runs_in("mine")} == {"blend"}

    def rows(name):
        with open(f"mine/tables/{name}.csv", newline="") as file:
            return {row["method"]: row for row in csv.DictReader(file)}

    assert list(rows("limits-development")) == ["boost†"]  # it does no classes, so it is in no mean over both
    assert 50 < float(rows("limits-development-regression-only")["manuals_blend:Blend†"]["gap_closed"]) < 150
    assert float(rows("exposure-development-regression-only")["manuals_blend:Blend†"]["fusion"]) > 0.1

    assert "have 2 seed(s)" in inline.refusal(*entering, "--seeds", 3)
    ours.tables["plain"].constant[0] *= 1.01
    assert "splits plain otherwise" in inline.refusal(*entering)
    Path("data/plain.csv").write_text(Path("data/plain.csv").read_text() + "0,0,0,0,0\n")
    assert "another plain" in inline.refusal(*small("other", "--protocol", "manuals_blend:Blend"))
    assert not Path("other").exists()


def test_a_newcomer_gets_its_grid_on_the_tables_that_it_names(small, inline, monkeypatch):
    Path("data/signs.csv").unlink()
    flags = ("--protocol", "refit", "--afresh", "--seeds", 1, "--table", "Plain")
    inline(*small("out", *flags, "--set", "alpha=2, 3", "--set", "codec=q4", "--set", "codec=q8"))
    results = measured.read(Path("out/results.json"))
    assert list(results.tables) == ["plain"]
    tried = [
        tomllib.loads(path.read_text())["protocol"] for path in Path("out/grids").glob("*/refit*/study.toml")
    ]
    assert sorted((each["alpha"], each["codec"]) for each in tried) == [
        (2, "q4"),
        (2, "q8"),
        (3, "q4"),
        (3, "q8"),
    ]

    for wrong, named in {
        "alpah=2": "did you mean 'alpha'",
        "alpha=2,x": "alpha",
        "codec=q99": "q99",
        "alpha": "KEY=",
    }.items():
        assert named in inline.refusal(*small("other", *flags, "--set", wrong))
    assert "--protocol" in inline.refusal(*small("other", "--set", "alpha=2"))
    assert "did you mean 'plain'" in inline.refusal(*small("other", "--table", "plian"))
    assert not Path("other").exists()


def test_a_method_without_a_limit_of_bits_has_the_settings_that_keep_it(small, inline, monkeypatch):
    line = '{ protocol = "trees", unbounded = true, budget = "10kB", depth = 1, rounds = [1, 40] }'
    monkeypatch.setitem(FILES, "methods.toml", f"methods = [{line}]")
    monkeypatch.setattr(measured, "EVERY", [LARGE, Limits("10kB", 16), Limits("10kB", 1)])
    inline(*small("out", "--seeds", 1, "--table", "plain"))
    free, few, none = measured.read(Path("out/results.json")).cells
    assert (free.settings["rounds"], few.settings["rounds"], none.errors) == (40, 1, [])
    assert few.bits[0] <= 16 < free.bits[0]


def test_a_tables_own_agents_and_refusals(small, inline):
    section = studies.PublicTable("plain", "y", "regression", prefix="[^_0-9]+").section(Path("data"))
    assert section["agent"] == [["a1", "a2"], ["b_x", "b_y"]]
    assert "not from this command" in inline.refusal(*small("data"))
    assert "unknown protocol" in inline.refusal(*small("out", "--protocol", "bost"))
    Path("data/plain.csv").unlink()
    assert "lacks plain.csv" in inline.refusal(*small("out"))
