"""`colonnade contributions`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import houses, write_parties

from colonnade.agents.learners import Learner
from colonnade.experiments import contributions
from colonnade.experiments.contributions import Design
from colonnade.protocol import privacy

QUICK = ("--learner", "linear", "--protocol", "stacking")


@pytest.fixture(autouse=True)
def few_blocks(monkeypatch):
    monkeypatch.setattr(contributions, "BLOCKS", 8)


def value_of(found, *agents):
    return next(subset["value"] for subset in found["subsets"] if subset["agents"] == list(agents))


@pytest.mark.parametrize("seed", range(2))
def test_noise_is_worth_nothing_twins_are_worth_the_same_and_the_values_add_up(inline, seed):
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(1000, 3)), columns=["signal", "junk", "more junk"])
    table.assign(y=table["signal"] + random.normal(size=1000)).to_csv("t.csv", index=False)
    agents = ("--agent", "signal", "--agent", "junk,more junk", "--agent", "signal")
    found = inline(
        "contributions",
        "t.csv",
        "--target",
        "y",
        *agents,
        "--learner",
        "linear",
        "--rounds",
        2,
        "--seed",
        seed,
        "--json",
    )
    twin, junk, other = found["agents"]
    for key in ("shapley_interval", "left_out_interval"):
        assert -0.1 < junk[key][0] <= 0 <= junk[key][1] < 0.1
    assert 0 < twin["shapley_interval"][0] < other["shapley"] < twin["shapley_interval"][1]
    assert abs(twin["left_out"]) < 0.02
    assert sum(agent["shapley"] for agent in found["agents"]) == pytest.approx(found["gain"])
    assert found["gain"] == found["constant"] - found["all_agents"] > 0.5


@pytest.mark.parametrize("flags", [(), ("--label-holder", "shop"), ("--keep", "all")], ids=str)
def test_every_subset_has_the_rows_of_the_whole_run(inline, flags):
    lacking = {"bank": range(20), "shop": range(10, 40)}
    study = write_parties(Path("p"), lambda name, frame: frame.drop(lacking.get(name, []))[::-1])
    found = inline("contributions", study, *QUICK, *flags, "--json")
    assert "subset 7 of 7" in inline.stderr
    whole = inline("run", study, *QUICK, *flags, "--json")
    assert (found["all_agents"], found["constant"]) == (whole["test_error"], whole["constant"]["mse"])
    assert sum(agent["bytes"] for agent in found["agents"]) == whole["cost"]
    if "--keep" not in flags:
        houses()[40:][["id", "price"]].to_csv("p/labels.csv", index=False)
    pair = inline("run", study, *QUICK, *flags, "--only", "shop", "--only", "town", "--json")
    assert value_of(found, "shop", "town") == pytest.approx(pair["test_error"])
    assert found["agents"][0]["left_out"] == pytest.approx(pair["test_error"] - whole["test_error"])


@pytest.mark.parametrize(
    "flags",
    [("--test", "later.csv", "--align", "ids"), ("--split", "group:area", "--weight", "debt")],
    ids=str,
)
def test_subsets_keep_the_studys_test_rows_groups_and_weights(inline, flags):
    table = houses().assign(area=np.arange(200) % 25, debt=np.arange(200) % 3 + 1)
    table[:150].to_csv("t.csv", index=False)
    table[120:].to_csv("later.csv", index=False)
    flags = (
        "t.csv",
        "--target",
        "price",
        "--id",
        "id",
        "--agent",
        "income",
        "--agent",
        "visits",
        *QUICK,
        *flags,
    )
    found, alone = (
        inline("contributions", *flags, "--json"),
        inline("run", *flags, "--only", "agent2", "--json"),
    )
    assert value_of(found, "agent2") == pytest.approx(alone["test_error"])


def test_fits_are_reused(inline, monkeypatch):
    fits, regress = [], Learner.regress
    monkeypatch.setattr(Learner, "regress", lambda *given: fits.append(1) or regress(*given))
    flags = (write_parties(Path("p")), *QUICK, "--no-monitor")
    inline("run", *flags)
    once = len(fits)
    inline("contributions", *flags)
    assert len(fits) - once == 4 * once  # the run, its subsets, and those of each half


def test_a_rare_class_is_judged_by_auc_and_its_labels_are_randomized_once(inline, monkeypatch):
    drawn, randomize = set(), privacy.randomize_classes

    def watched(*given):
        drawn.add((labels := randomize(*given)).tobytes())
        return labels

    monkeypatch.setattr(privacy, "randomize_classes", watched)
    houses(400).assign(price=lambda f: f["price"] > 5).to_csv("t.csv", index=False)
    shown = inline(
        "contributions",
        "t.csv",
        "--target",
        "price",
        "--id",
        "id",
        "--agents",
        2,
        *QUICK,
        "--label-epsilon",
        3,
    )
    assert "AUC of stacking" in shown and "0.5 with a constant" in shown
    assert sorted(len(labels) // 8 for labels in drawn) == [160, 160, 320] and "2ε = 6" in inline.stderr


def test_sampled_orders_add_up_and_come_near_the_exact_values():
    worth = np.arange(1.0, 9)
    sampled, exact = Design.of(8, 12, 0), Design.of(8, 1000, 0)
    assert exact.exact and Design.of(6, 12, 0).exact and not sampled.exact and len(sampled.subsets) < 100
    rough, true = (
        d.shapley(np.array([worth[list(s)].sum() ** 0.8 for s in d.subsets])) for d in (sampled, exact)
    )
    assert rough.sum() == pytest.approx(true.sum()) == worth.sum() ** 0.8
    assert rough == pytest.approx(true, rel=0.2)
    assert exact.shapley(np.array([worth[list(s)].sum() for s in exact.subsets])) == pytest.approx(worth)


def test_many_agents_are_sampled(inline):
    flags = ("--rows", 200, "--orders", 4, "--learner", "linear", "--protocol", "averaging")
    found = inline("contributions", "friedman1", *flags, "--json")
    assert not found["exact"] and sum(a["shapley"] for a in found["agents"]) == pytest.approx(found["gain"])
    assert "test rows" in inline.refusal("contributions", "friedman1", *flags, "--test-size", 0)


def test_under_noise_the_label_holder_alone_has_its_true_labels(inline):
    table = houses(400)
    table.assign(y=table["income"] + table["debt"] / 2 > 0).to_csv("t.csv", index=False)
    flags = ("contributions", "t.csv", "--target", "y", "--agent", "area", "--agent", "income", *QUICK)
    flags += ("--label-holder", "agent2", "--metric", "brier", "--json")
    noised, plain = inline(*flags, "--label-epsilon", 0.3), inline(*flags)
    assert value_of(noised, "agent2") == value_of(plain, "agent2") < 0.15
    assert value_of(noised, "agent1") != value_of(plain, "agent1")


def test_a_network_is_left_out_and_masks_are_refused(inline):
    flags = ("contributions", "friedman1", "--rows", 100, "--agents", 2, *QUICK, "--json")
    found = inline(*flags, "--graph", "chain", "--fault", "crash:agent2:1")
    assert (
        found["subsets"] == inline(*flags)["subsets"] and "without --graph or --fault" in found["notes"][-1]
    )
    assert "--masked" in inline.refusal(*flags, "--masked")
