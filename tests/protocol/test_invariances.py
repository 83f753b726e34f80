"""Every registered protocol, under changes to the data that should not matter."""

import numpy as np
import pytest

from colonnade import check_protocol
from colonnade.agents.columns import Fences
from colonnade.agents.learners import Learner, lightgbm
from colonnade.agents.learners.lightgbm_library import Booster
from colonnade.experiments.conformance.invariances import INVARIANCES
from colonnade.experiments.conformance.rules import Trial
from colonnade.experiments.data.labels import Labels
from colonnade.protocol.predict import exchange
from colonnade.protocol.rivals.baselines import Averaging
from colonnade.protocol.session.registry import NAMES, make_protocol

BRIEF = {"splitnet": {"rounds": 6, "local_steps": 5}, "trees": {"rounds": 8, "depth": 3}}


def cases():
    for name in NAMES:
        for classes in (0, 2, 3) if "regression" in make_protocol(name, {}).tasks else (2, 3):
            yield pytest.param(name, classes, 0, marks=[pytest.mark.exhaustive] * (classes == 3))
            yield pytest.param(name, classes, 1, marks=pytest.mark.exhaustive)


def faults(name, classes, seed=0, only=INVARIANCES):
    protocol = make_protocol(name, BRIEF.get(name, {"rounds": 3}))
    trial = Trial(protocol, Learner("linear"), 300, classes, seed)
    return list(trial.faults({check: INVARIANCES[check] for check in only}))


@pytest.mark.parametrize(("name", "classes", "seed"), list(cases()))
def test_what_should_not_matter_does_not(name, classes, seed):
    assert faults(name, classes, seed) == []


def test_a_plug_in_is_offered_them():
    class Touchy(Averaging):
        tasks = ("regression",)

        async def agent(self, me):
            return me.alone * float(np.abs(me.X).max() < 1000)

    check_protocol(Touchy, rows=60)
    with pytest.raises(AssertionError, match=r"conform:\n- regression, rescaled columns: scores move"):
        check_protocol(Touchy, invariances=True)


def stopping_at_a_splitless_tree(patch):
    grow, chosen = Booster._grow_one, lightgbm._chosen

    def for_good(booster):
        booster.spent = getattr(booster, "spent", False) or not grow(booster)
        return not booster.spent

    patch.setattr(Booster, "_grow_one", for_good)
    patch.setattr(lightgbm, "_chosen", lambda n, shares, *a, **k: chosen(n, shares + 1, *a, **k))


def waiting_for_absent_agents(patch):
    """Among many agents, the two halves disagree on who answers."""
    chosen = exchange.chosen

    def asked(combiner, has):
        if has.shape[1] > 10 and not has.all():
            return np.ones_like(has)
        return chosen(combiner, has)

    patch.setattr(exchange, "chosen", asked)


def keeping_weightless_rows(patch):
    patch.setattr(Labels, "_without_weight", lambda self, table: None)


def leaving_wild_cells(patch):
    patch.setattr(Fences, "clipped", lambda self, values: values)


@pytest.mark.parametrize(
    ("fault", "name", "check"),
    [
        (stopping_at_a_splitless_tree, "pooled", "useless columns"),
        (waiting_for_absent_agents, "stacking", "a few of many agents absent"),
        (keeping_weightless_rows, "stacking", "rows of weight 0"),
        (leaving_wild_cells, "pooled", "a wild cell"),
        (leaving_wild_cells, "splitnet", "a wild cell"),
    ],
)
def test_a_fault_that_is_put_back_is_found(fault, name, check, monkeypatch):
    fault(monkeypatch)
    assert faults(name, 0, only=[check])
