import re

import numpy as np
import pandas as pd
import pytest
from jobs import Problem, problem, spent

from colonnade.errors import InputError
from colonnade.protocol.rivals.pooled import Pooled


def with_towns(classes=0, towns=150, rows=3000):
    """One agent has a number, and the other a town and a colour. The number's sign depends on the town."""
    random = np.random.default_rng(0)
    town, size = random.integers(towns, size=rows + 400), random.uniform(1, 2, rows + 400)
    y = size * (random.integers(2, size=towns) - 0.5)[town]
    names = np.column_stack([np.char.add("town ", town.astype(str)), random.choice(["red", "blue"], len(y))])
    names[-1, 0] = "unseen"
    outcomes = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y) if classes else y
    return Problem(
        [size[:, None], pd.DataFrame(names).assign(noise=random.random(len(y)))], outcomes, rows, classes
    )


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("labels_at", ["all", "fusion"])
def test_it_fits_any_budget(classes, labels_at):
    task = with_towns(classes, towns=6, rows=300)
    for budget in (200, 300, 500, 1000, 3000, 10_000):
        assert spent(task.train("pooled", budget=budget, labels_at=labels_at, monitor=False)) <= budget
    assert task.error("pooled", budget=1000, labels_at=labels_at) < 0.35


@pytest.mark.parametrize("rows", [2, 9, 45, 300])
def test_the_least_budget_that_it_names_works(rows):
    task = problem(rows=rows)
    with pytest.raises(InputError, match="the least that would do") as refusal:
        task.train("pooled", budget=5)
    least = int(re.search(r"is (\d+) bytes", str(refusal.value))[1])
    trained = task.train("pooled", "lightgbm", budget=least)
    assert spent(trained) <= least
    assert np.isfinite(task.scores(trained, without=[0])).all()


def test_it_finds_what_no_agent_knows_alone():
    X = np.random.default_rng(0).normal(size=(1000, 2))
    assert Problem(np.hsplit(X, 2), X.prod(axis=1), 600).error("pooled", learner="poly4", budget=2000) < 0.1
    assert Pooled().ships_attributes()


def test_categories_arrive_exactly_whatever_the_codec_and_without_labels():
    task = with_towns(rows=4500)  # enough rows of every town for a split
    trained = task.train("pooled", "lightgbm", codec="q4", labels_at="fusion")
    errors = np.square(trained.predict(task.testing).outcomes - task.outcomes[task.rows :])
    assert errors[:-1].mean() < 0.02 * task.guess and np.isfinite(errors[-1])  # the last town is unseen
    assert np.isfinite(task.scores(trained, without=[1])).all()


def test_a_linear_model_gets_indicators():
    assert with_towns(towns=20, rows=300).error("pooled", labels_at="fusion") < 0.08


def test_under_a_budget_many_categories_are_grouped_by_their_labels():
    assert with_towns().error("pooled", learner="lightgbm", budget=1500) < 0.1


def test_a_row_without_weight_does_not_shape_the_model():
    task = problem()
    spoilt = np.where(np.arange(700) < 100, 0, task.outcomes)
    weights = (np.arange(300) >= 100) * 1.0
    assert Problem(task.blocks, spoilt, 300).error("pooled", learner="lightgbm", weights=weights) < 0.2


def test_levels_are_answered_in_about_their_entropy():
    flags = np.random.default_rng(0).random((1000, 12)) < np.tile([0.02, 0.98], 6)
    task = Problem(np.hsplit(flags * 1.0, 2), flags @ np.arange(12.0), 600)
    trained = task.train("pooled", budget=600)
    assert trained.result.facts["rows_shipped"] > 150 and trained.result.test_error < 0.1 * task.guess
    assert 8 * trained.ledger.bytes["predict"] / 400 < 4


def test_the_bits_may_be_set():
    assert problem().train("pooled", bits=6, budget=500).result.facts["bits"] == 6
    with pytest.raises(InputError, match="from 1 to 8"):
        Pooled(bits=9)
