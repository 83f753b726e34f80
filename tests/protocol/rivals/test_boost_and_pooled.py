import re

import numpy as np
import pytest
from jobs import Problem, problem, spent, training

from colonnade.agents.learners.learner import Learner
from colonnade.errors import InputError
from colonnade.protocol.rivals import boost
from colonnade.protocol.rivals.pooled import Pooled


def pooled(learner="linear"):
    return Pooled(central=Learner(learner))


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_boost_comes_near_a_model_of_all_the_columns(classes):
    task = problem(classes=classes)
    assert task.error("boost") < task.error(pooled()) + 0.06


def test_boosts_first_residuals_are_not_sent():
    ledger = training(problem().train("boost", rounds=3))
    assert {entry.round for entry in ledger if entry.kind == "pseudo-residual"} == {2, 3}
    assert {entry.round for entry in ledger if entry.kind == "fit"} == {1, 2, 3}


def test_with_rows_to_spare_boost_does_not_follow_an_agent_that_overfits(monkeypatch):
    task = problem(agents=1, rows=1000, noise=1)
    task = task.held_by(*task.blocks, np.random.default_rng(1).normal(size=(1400, 4)))
    plain = task.error("boost", learner="boosted", rounds=2)
    monkeypatch.setattr(boost, "SPARE_ROWS", 500)
    assert task.error("boost", learner="boosted", rounds=2) < plain


@pytest.mark.parametrize("classes", [0, 3])
def test_pooled_fits_any_budget(classes):
    task = problem(classes=classes)
    for budget in (130, 200, 500, 1000, 3000, 10_000):
        assert spent(task.train(pooled(), budget=budget)) <= budget
    assert task.error(pooled(), budget=1000) < 0.35


@pytest.mark.parametrize("rows", [2, 9, 45, 300])
def test_the_least_budget_that_pooled_names_works(rows):
    task = problem(rows=rows)
    with pytest.raises(InputError, match="the least that would do") as refusal:
        task.train(pooled(), budget=5)
    least = int(re.search(r"is (\d+) bytes", str(refusal.value))[1])
    trained = task.train(pooled(), budget=least)
    assert spent(trained) <= least
    assert np.isfinite(task.scores(trained, without=[0])).all()


def test_pooled_wins_where_no_agent_knows_anything_alone():
    X = np.random.default_rng(0).normal(size=(1000, 2))
    task = Problem(np.hsplit(X, 2), X.prod(axis=1), 600)
    assert task.error(pooled("poly4"), budget=2000) < 0.5 * task.error("frugal", budget=2000)
    assert Pooled.ships_attributes() and not boost.Boost.ships_attributes()
