"""The benchmark: its arithmetic on made-up results, the shipped ones, and a small one from end to end."""

import csv
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from colonnade.experiments.benchmark import measured, studies, targets
from colonnade.experiments.benchmark.measured import Ends, Entrant, Measurement, Measurements
from colonnade.experiments.benchmark.standings import BUDGETS, PLACES, UNLIMITED, Standings
from colonnade.experiments.report import axes, style
from colonnade.experiments.store.disk import file_hash

ROOT = Path(__file__).parents[3]


def standings_of(*entries):
    """On one table whose gap runs from 10 to 0, where a constant has 20."""
    methods = {name: Entrant("0", False, name == "tuned", 1) for name in ("ours", "tuned")}
    ends = Ends("", False, constant=[20, 20], alone=[10, 10], pooled=[0, 0])
    return Standings(Measurements([0, 1], {"t": ends}, methods, list(entries)))


def test_a_rival_has_one_setting_for_all_seeds_and_keeps_the_budget_on_each():
    standings = standings_of(
        Measurement("tuned", "t", "all", {"alpha": 1}, [1, 9], [500, 500]),
        Measurement("tuned", "t", "all", {"alpha": 2}, [6, 2], [900, 900]),
        Measurement("tuned", "t", "all", {"alpha": 3}, [0, 0], [900, 1001]),
        Measurement("tuned", "t", "all", {"alpha": 4}, [3, 3], [2000, 2000]),
    )
    found = standings.on("tuned", "t", "all", 1000)
    assert (found.gaps, found.entries[0].settings) == (pytest.approx([40, 80]), {"alpha": 2})
    assert standings.on("tuned", "t", "all", UNLIMITED).gap == 100
    assert [entry.settings["alpha"] for entry in standings.useful()] == [1, 2, 3]


def test_an_untuned_method_gets_no_hindsight_and_no_floor():
    standings = standings_of(
        Measurement("ours", "t", "all", {"budget": 1000}, [2, 2], [900, 900]),
        Measurement("ours", "t", "all", {"budget": 10_000}, [12, 12], [950, 950]),
        Measurement("tuned", "t", "fusion", {}, [12, 12], [5000, 5000]),
    )
    assert standings.on("ours", "t", "all", 10_000).gap == pytest.approx(-20)
    gaps = [standings.on("tuned", "t", at, budget).gap for at in PLACES for budget in (1000, 10_000)]
    assert gaps == pytest.approx([0, 0, -100, -20])  # without the labels, one agent alone is not free


def test_the_shipped_results_are_whole():
    results = measured.shipped()
    standings, study = Standings(results), studies._tree()["sweep"]
    assert results.seeds == study["seed"] and (len(standings.blocks), len(standings.natural)) == (8, 2)
    assert set(results.methods) == {section.get("protocol") for section in study["method"]} - {"solo", None}
    for entry in results.entries:
        assert len(entry.errors) == len(entry.bytes) == 3
    for labels_at in PLACES:
        assert standings.mean("pooled", labels_at, UNLIMITED).gap == pytest.approx(100)
        for budget in BUDGETS:
            entries = standings.mean("frugal", labels_at, budget).entries
            assert all(max(entry.bytes) <= budget for entry in entries)


def test_the_manual_states_the_shipped_verdicts():
    text = (ROOT / "docs/benchmark.md").read_text()
    for verdict in targets.verdicts(Standings(measured.shipped())):
        assert verdict.found + " **missed**" * (verdict.met is False) in text


def test_the_shipped_hashes_are_those_of_the_public_tables():
    if not (data := ROOT.parent / "shared/data").is_dir():
        pytest.skip("needs ../shared/data")
    hashes = {name: file_hash(file) for name, file in studies.table_files(data, quick=False).items()}
    assert hashes == {name: ends.sha256 for name, ends in measured.shipped().tables.items()}


SMALL = """
[data]
agents = 2
learner = "linear"
[run]
monitor = false
transport = "local"
[sweep]
seed = [0, 1]
labels_at = ["all", "fusion"]
data = [{table = "plain.csv", target = "y"}]
method = [
    {protocol = "solo", labels_at = "all", monitor = true},
    {protocol = "pooled", labels_at = "fusion"},
    {protocol = "boost", labels_at = "all", codec = ["q1", "q6"], rounds = 2, monitor = true},
    {label = "newcomer", budget = ["10", "10kB"], rounds = 2, depth = 3},
]
"""


@pytest.fixture
def small(inline, monkeypatch):
    """A benchmark of one table, with no targets and no pictures."""
    X = np.random.default_rng(0).normal(size=(80, 4))
    Path("data").mkdir()
    pd.DataFrame(X, columns=["a1", "b_x", "a2", "b_y"]).assign(y=X @ [2, 1, 1, 1] + X[:, 0] ** 2).to_csv(
        "data/plain.csv", index=False
    )
    monkeypatch.setattr(studies, "_tree", lambda: tomllib.loads(SMALL))
    monkeypatch.setattr(targets, "verdicts", lambda standings: [])
    monkeypatch.setattr(style, "render", lambda figure: {"png": b"", "pdf": b""})
    monkeypatch.setattr(axes, "legend", lambda *_: None)
    monkeypatch.syspath_prepend(ROOT / "examples")
    return lambda out, *flags: ("benchmark", "--data", "data", "--out", out, "--jobs", 1, *flags)


def runs_in(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in Path(folder).glob("*/runs/*/summary.json")}


def test_measuring_resuming_and_entering(small, inline, monkeypatch):
    inline(*small("ours"))
    ours, done = measured.read(Path("ours/results.json")), runs_in("ours")
    assert {name: (entrant.tuned, entrant.runs) for name, entrant in ours.methods.items()} == {
        "pooled": (False, 2),
        "boost": (True, 3),  # one codec loses on the first seed, and goes no further
    }
    inline(*small("ours"))
    assert runs_in("ours") == done

    # A point read from a longer run's history is the run of that many rounds.
    (short,) = (entry for entry in ours.entries if entry.settings.get("stopped_after") == 1)
    flags = ("--target", "y", "--agents", 2, "--learner", "linear", "--rounds", 1, "--json", "--seed", 1)
    again = inline("run", "data/plain.csv", "--protocol", "boost", "--codec", short.settings["codec"], *flags)
    assert (again["test_error"], again["cost"]) == pytest.approx((short.errors[1], short.bytes[1]), rel=1e-5)

    monkeypatch.setattr(measured, "shipped", lambda: ours)
    inline(*small("mine", "--protocol", "auction:Auction"))
    assert {name.partition("-")[0] for name in runs_in("mine")} == {"auction"}
    with open("mine/tables/budgets-all.csv", newline="") as file:
        rows = {row["method"]: row for row in csv.DictReader(file) if row["budget"] == "10 kB"}
    assert list(rows) == ["pooled (ships attributes)", "boost†", "auction:Auction"]
    assert 50 < float(rows["auction:Auction"]["gap_closed"]) < 150
    assert float(rows["auction:Auction"]["column_exposure"]) > 0.1

    ours.tables["plain"].constant[0] *= 1.01
    assert "splits plain otherwise" in inline.refusal(*small("mine", "--protocol", "auction:Auction"))
    Path("data/plain.csv").write_text(Path("data/plain.csv").read_text() + "0,0,0,0,0\n")
    assert "another plain" in inline.refusal(*small("other", "--protocol", "auction:Auction"))
    assert not Path("other").exists()


def test_a_natural_split_and_refusals(small, inline):
    section = studies._table({"target": "y", "natural": True}, Path("data/plain.csv"))
    assert section["agent"] == [["a1", "a2"], ["b_x", "b_y"]]
    assert "not from this command" in inline.refusal(*small("data"))
    assert "unknown protocol" in inline.refusal(*small("out", "--protocol", "bost"))
    Path("data/plain.csv").unlink()
    assert "lacks plain.csv" in inline.refusal(*small("out"))
