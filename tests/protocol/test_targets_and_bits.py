"""Across the protocols: classes' weights, learners that need a positive target, and short answers."""

import numpy as np
import pytest
from jobs import Problem, problem
from sklearn.linear_model import GammaRegressor, LinearRegression, PoissonRegressor
from sklearn.metrics import roc_auc_score

from colonnade import InputError
from colonnade.protocol.session.registry import NAMES, protocol_class

REGRESSING = [name for name in NAMES if "regression" in protocol_class(name).tasks]


@pytest.mark.parametrize("name", ["graded-crowd", "stacking", "pooled", "trees", "frugal"])
def test_balanced_weights_raise_a_rare_class_and_keep_its_ranking(name):
    random = np.random.default_rng(0)
    X = random.normal(size=(1600, 2))
    task = Problem(np.hsplit(X, 2), (random.logistic(size=1600) < X.sum(axis=1) - 4).astype(int), 600, 2)
    plain, balanced = (
        task.scores(task.train(name, "lightgbm", weighting=weighting, rounds=6, depth=2))[:, 0]
        for weighting in (None, "balanced")
    )
    known = task.outcomes[600:]
    assert roc_auc_score(known, balanced) == pytest.approx(roc_auc_score(known, plain), abs=0.01)
    assert balanced.mean() > 4 * plain.mean()


@pytest.mark.parametrize("name", [name for name in REGRESSING if name not in ("splitnet", "trees")])
@pytest.mark.parametrize(
    "kind", [PoissonRegressor, pytest.param(GammaRegressor, marks=pytest.mark.exhaustive)]
)
def test_a_learner_that_needs_a_positive_target_works(kind, name):
    random = np.random.default_rng(0)
    X = random.normal(size=(400, 2))
    task = Problem(np.hsplit(X, 2), random.poisson(np.exp(2 + X @ [0.4, 0.3])) * 1.0, 200)
    assert task.error(name, learner=kind(alpha=1e-3), rounds=2) < 1.1 * task.error(name, rounds=2)


def test_a_learner_that_takes_no_real_values_is_refused_with_what_to_use():
    class Whole(LinearRegression):
        def fit(self, X, y):
            raise ValueError("y must hold whole numbers")

    with pytest.raises(InputError, match=r"y must hold whole numbers.*lightgbm"):
        problem().train("icoa", learner=Whole())


@pytest.mark.parametrize("name", ["stacking", "icoa", "refit", "pooled", "hybrid", "splitnet"])
def test_under_a_coarse_codec_answers_are_short_and_as_good(name):
    task, settings = problem(), {"rounds": 4, "embedding": 1}
    coarse, exact = task.train(name, codec="a7", **settings), task.train(name, **settings)
    values = 3 * 400 * (2 if name == "hybrid" else 1)
    assert 8 * coarse.ledger.bytes["predict"] / values < 16
    assert coarse.result.test_error < 1.1 * exact.result.test_error


@pytest.mark.parametrize(
    "name", ["pooled", "hybrid", "crowd", "graded-crowd", "stacking", "icoa", "splitnet"]
)
def test_a_budget_of_bits_is_met(name):
    random = np.random.default_rng(0)
    X = random.normal(size=(1300, 4))
    task = Problem(np.hsplit(X, 2), (X.sum(axis=1) > 0).astype(int), 300, 2)
    trained = task.train(name, predict_bits=9, rounds=4)
    assert 8 * trained.ledger.bytes["predict"] / 1000 <= 9
    assert trained.result.test_error < (0.3 if name == "crowd" else 0.18)
