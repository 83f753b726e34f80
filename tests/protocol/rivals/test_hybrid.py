import numpy as np
import pytest
from jobs import Problem, problem, spent

from colonnade.protocol.rivals.hybrid import Hybrid


def test_it_has_the_local_fits_of_stacking_and_the_interactions_of_pooled():
    X = np.random.default_rng(0).uniform(-1, 1, (3400, 2))
    task = Problem(np.hsplit(X, 2), np.sin(20 * X[:, 0]) + 2 * X.prod(axis=1), 3000)
    hybrid, *others = (
        task.error(name, learner="lightgbm", budget=1200, codec="a4")
        for name in ("hybrid", "pooled", "stacking")
    )
    assert hybrid < 0.7 * min(others)
    assert Hybrid().ships_attributes() and Hybrid.reference is None


@pytest.mark.parametrize("classes", [0, 3])
def test_it_fits_any_budget(classes):
    task = problem(classes=classes)
    for budget in (300, 700, 3000):
        trained = task.train("hybrid", budget=budget)
        assert spent(trained) <= budget
    assert trained.result.test_error < 0.4 * task.guess
