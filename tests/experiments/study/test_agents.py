"""Partitions and `only`, as a study, `run` and `split` meet them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import houses

from colonnade.errors import InputError
from colonnade.experiments.run.training import train
from colonnade.experiments.study.resolve import load_study, open_study, resolve
from colonnade.protocol.seeds import random_test_rows

QUICK = {"target": "y", "agents": 3, "learner": "linear", "protocol": "stacking"}


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(50, 3)).repeat(2, axis=1) + random.normal(size=(50, 6)))
    frame = frame.add_prefix("x").assign(y=frame.sum(axis=1))
    frame.to_csv("t.csv", index=False)
    return frame


def study(**settings):
    return open_study("t.csv").override(QUICK | settings)


def columns(given):
    return [agent.columns for agent in resolve(given).agent]


def test_a_partition_sees_no_label_and_no_test_row(table):
    given = study(partition="correlation:0.5", test_size=0.6)
    before, tested = columns(given), random_test_rows(50, 0.6, 0)
    table.loc[tested] = np.arange(30.0)[:, None] * [9, 0, 9, 0, 0, 9, 1]
    table.assign(y=table.y[::-1].to_numpy()).to_csv("t.csv", index=False)
    assert columns(given) == before != columns(given.override({"test_size": 0}))


def test_the_stored_study_repeats_a_drawn_partition(table):
    given = study(partition="importance:0.5", seed=3)
    first = train(given, Path("out"), keep_model=False)
    stored = load_study(Path("out/study.toml"))
    assert columns(stored) == columns(given) != columns(study())
    assert train(stored)["test_error"] == first["test_error"]


def test_split_deals_as_run_does(table, inline):
    for out, flags in (("a", ["--partition", "random"]), ("b", ["--random"])):
        inline("split", "t.csv", "--target", "y", "--agents", 3, "--seed", 2, "--out", out, *flags)
        held = [tuple(pd.read_csv(f"{out}/agent{number}.csv").columns[1:]) for number in (1, 2, 3)]
        assert held == columns(study(partition="random", seed=2))


def test_a_subset_keeps_its_agents_names_columns_and_learners(table):
    given = study(learner=["linear", "tree", "spline"], partition="random", label_holder="agent2")
    whole, part = resolve(given), resolve(given.override({"only": ["Agent3", "agent1"]}), ranks=3)
    assert part.agent == whole.agent[::2] and resolve(part) == part
    assert (part.data.label_holder, part.data.labels_at) == (None, "fusion")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"only": ["agent4"]}, "they are agent1, agent2, agent3"),
        ({"agents": None, "agent": [["x0"], ["x1"]], "partition": "random"}, "has its columns already"),
    ],
)
def test_what_cannot_apply_is_refused(table, settings, message):
    with pytest.raises(InputError, match=message):
        resolve(study(**settings))


def test_a_prefix_names_an_agent(inline):
    names = {"income": "bank_income", "visits": "shop_visits_a_week", "debt": "Bank_debt"}
    houses().rename(columns=names).to_csv("t.csv", index=False)
    flags = ("run", "t.csv", "--target", "price", "--id", "id", "--drop", "colour", "--partition", "prefix")
    found = {agent["name"]: list(agent["columns"]) for agent in inline(*flags, "--check", "--json")["agents"]}
    assert found == {"bank": ["bank_income", "Bank_debt"], "shop": ["shop_visits_a_week"], "area": ["area"]}
    assert "finds 3 agent(s), not 2" in inline.refusal(*flags, "--agents", 2)
