"""The network and a lifetime, as the summary, the closing table, a sweep and the estimators give them."""

import csv
from pathlib import Path

import numpy as np
import pytest
from samples import houses, rows_of

from colonnade import ColonnadeRegressor, open_run, run_study, save_run
from colonnade.experiments.store.folder import RunFolder

RUN = ("run", "friedman1", "--rows", 200, "--agents", 3, "--learner", "linear", "--protocol", "stacking")
SEND, RECEIVE = 8 * (50e-9 + 10e-12 * 50**2), 8 * 50e-9  # joules a byte, over 50 metres
TABLE = houses().set_index("id")
X, PRICE = TABLE.drop(columns="price"), TABLE["price"]


def test_a_lifetime_follows_from_the_ledger(inline):
    flags = ("--lifetime", 1000, "--rows-per-day", 10, "--battery-joules", 2, "--out", "run")
    summary, spent = inline(*RUN, *flags, "--json"), np.zeros((2, 4))  # training and a prediction, by rank
    for entry in RunFolder(Path("run")).ledger():
        if entry.phase in ("setup", "train"):
            spent[0, [entry.sender, entry.receiver]] += entry.bytes * SEND, entry.bytes * RECEIVE
    spent[1] = 3 * 6 * RECEIVE, *[6 * SEND] * 3  # a float32 from each agent, after a header of two bytes
    life, days = summary["lifetime"], (2 - spent[0, 1:]) / spent[1, 1:] / 10
    assert life["bytes"] == summary["cost"] + 1000 * 3 * 6
    assert life["joules"] == pytest.approx(spent[0].sum() + 1000 * spent[1].sum())
    assert (life["days"], life["first_flat"]) == (pytest.approx(days.min()), f"agent{days.argmin() + 1}")
    assert summary["predict_bits"] == 8 * summary["bytes"]["predict"] / 40
    assert f"after {days.min():,.0f} days at 10 rows a day" in inline(*RUN, *flags, "--resume")


def test_a_lifetime_says_what_it_cannot_know(inline):
    assert "Lifetime: unknown" in inline(*RUN, "--lifetime", 1000, "--test-size", 0)
    assert "during training" in inline(*RUN, "--lifetime", 1000, "--battery-joules", 1e-6)
    assert inline(*RUN, "--json")["lifetime"] is None


def test_the_closing_table_says_who_was_lost(inline):
    flags = (*RUN, "--graph", "chain", "--fault", "crash:agent3:0", "--out", "run", "--resume")
    summary, shown = inline(*flags, "--json"), inline(*flags)
    assert [lost["name"] for lost in summary["lost"]] == ["agent3"] and "Lost: agent3 at" in shown
    assert f"{summary['network']['hop_bytes']:,} bytes" in shown and "Busiest node: agent1" in shown
    assert len(summary["weights"]) == 3 and not summary["weights"][2]


def test_a_run_that_loses_everyone_is_a_result(inline):
    crashes = [word for rank in (1, 2, 3) for word in ("--fault", f"crash:agent{rank}:0")]
    shown = inline(*RUN, *crashes, "--lifetime", 10, "--out", "run")
    assert "stopped" in shown.splitlines()[1] and "every agent was lost" in shown


def test_a_sweep_has_a_column_for_each_cost(inline):
    lists = {"fault": ["none", ["loss:0.3", "crash:agent2:0"]], "predict_bits": ["none", 40]}
    flags = {"rows": 200, "agents": 3, "learner": "linear", "protocol": "stacking", "lifetime": 1000}
    run_study("friedman1", "out", sweep=lists, jobs=1, graph="star", **flags)
    rows = rows_of("out/results.csv")
    assert [(row["agents_lost"], row["predict_bits"]) for row in rows] == [
        (lost, bits) for lost in "01" for bits in ("", "40.0")
    ]
    for row in rows:
        summary = RunFolder(Path("out/runs", row["id"])).summary
        for key in ("virtual_seconds", "hop_bytes", "joules", "retries"):
            assert float(row[key]) == summary["network"][key]
        assert float(row["lifetime_days"]) == summary["lifetime"]["days"]
        assert float(row["predict_bits_per_row"]) == summary["predict_bits"]


def test_a_sweep_gives_exposure_by_viewer_and_masks_what_it_can(inline):
    lists = {"protocol": ["averaging", "stacking"], "masked": [False, True]}
    flags = {"rows": 200, "agents": 3, "learner": "linear", "audit": True}
    with pytest.warns(UserWarning, match="stacking cannot be masked"):
        found = run_study("friedman1", "out", sweep=lists, jobs=1, **flags)
    assert found["masked"].tolist() == [False, True, False]
    seen = RunFolder(Path("out/runs", found["id"][1])).summary["exposure"]["viewers"]["fusion"]
    apart, summed = found["exposure_fusion_worst"][:2]
    assert apart > summed == pytest.approx(np.mean([own["worst"] for own in seen.values()]))
    assert "use averaging" in inline.refusal(*RUN, "--masked", "--check")


def test_an_estimator_trains_on_a_failing_network_and_is_saved(inline):
    edges = [("fusion", "agent1", 10), ("agent1", "agent2"), ("fusion", "agent3", 200)]
    model = ColonnadeRegressor(3, "linear", protocol="stacking", graph=edges, fault="crash:agent2:0")
    with pytest.warns(UserWarning, match="without agent2"):
        model.fit(X, PRICE)
    assert [lost["name"] for lost in model.lost_] == ["agent2"] and model.network_["joules"] > 0
    save_run(model, "run")
    assert open_run("run").predict(X)["prediction"].to_numpy() == pytest.approx(model.predict(X))
    assert RunFolder(Path("run")).edges() == [(*edge, 50)[:3] for edge in edges]
    with open("edges.csv", "w", newline="") as file:
        rows = [(*edge, "")[:3] for edge in edges]
        csv.writer(file, delimiter=";").writerows([("From", "To", "Metres"), *rows])
    before = model.network_
    with pytest.warns(UserWarning, match="without agent2"):
        assert model.set_params(graph="edges.csv").fit(X, PRICE).network_ == before


def test_an_estimators_sensors_break_and_are_guarded():
    readings = PRICE.to_numpy()[:, None] / PRICE.std() + np.random.default_rng(0).normal(0, 0.3, (len(X), 3))
    model = ColonnadeRegressor(3, "linear", protocol="stacking").fit(readings, PRICE)
    sound = model.score(readings, PRICE)
    broken = model.set_params(fault="stuck:agent1:99").score(readings, PRICE)
    with pytest.warns(UserWarning, match="the guard set agent1 aside"):
        assert broken < model.set_params(guard=True).score(readings, PRICE) < sound
