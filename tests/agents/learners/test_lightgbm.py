import numpy as np
import pandas as pd
import pytest

from colonnade.agents.columns import Encoder
from colonnade.agents.fitter import Fitter
from colonnade.agents.folds import NEVER_HELD_OUT
from colonnade.agents.learners import Learner
from colonnade.agents.learners.lightgbm import BoosterFit, TrainingSet
from colonnade.agents.model import Rows
from colonnade.errors import InputError

LIGHTGBM = Learner("lightgbm")


def towns(rows, seed, count=300):
    """A number, and a text column whose every category has an effect of its own."""
    random = np.random.default_rng(seed)
    town, size = random.integers(count, size=rows), random.normal(size=rows).round(1)
    frame = pd.DataFrame({"size": size, "town": [f"town {each}" for each in town]})
    return frame, size + 2.0 * np.random.default_rng(0).integers(2, size=count)[town]


def trees(model):
    return [len(fit.sums[0].leaves) for fit, _ in model.terms]


@pytest.mark.parametrize(("classes", "leaves"), [(0, 2), (0, 8), (0, 9), (0, 33), (0, 64), (2, 16), (4, 17)])
def test_the_frozen_trees_give_lightgbms_own_outputs(classes, leaves):
    frame, y = towns(1200, 1, count=120)
    frame.loc[1100:, "town"] = [f"hamlet {each}" for each in range(100)]
    target = np.digitize(y, [1, 2][: classes - 1]) if classes else np.c_[y, 1e9 - y**2]
    rows = np.random.default_rng(0).permutation(1200)
    training = TrainingSet(Encoder.fit(frame[:1100]).coded(frame), rows, target[rows], None, classes)
    rounds = 300 if leaves == 2 else 12
    booster_fit = BoosterFit(
        training, np.arange(800), np.arange(800, 1200), {"num_leaves": leaves, "min_data": 2}, 0
    )
    booster_fit.grow_to(rounds)
    outputs = booster_fit.frozen(rounds).predict_coded(training.columns.take(rows[800:]))
    np.testing.assert_allclose(outputs, booster_fit.held_out(), rtol=1e-12, atol=1e-9)


def test_it_learns_categories_beyond_those_with_indicators_and_builds_none():
    (frame, y), (later, known) = towns(6000, 1), towns(500, 2)
    encoder = Encoder.fit(frame)
    train, test = encoder.rows(frame), encoder.rows(later)
    model = Fitter(train, LIGHTGBM, 0).fit(y)
    assert np.square(test.outputs(model)[:, 0] - known).mean() < 0.05 * known.var()
    assert "X" not in vars(train) and "X" not in vars(test)
    common = test.X[:, 1:].any(axis=1)
    np.testing.assert_array_equal(Rows(test.X).outputs(model)[common], test.outputs(model)[common])


def test_early_stopping_gives_noise_few_trees_and_a_hard_target_many():
    random = np.random.default_rng(0)
    X, folds = random.uniform(-1, 1, (600, 2)), np.arange(600) % 3
    local = Fitter(Rows(X), LIGHTGBM, 0)
    assert max(trees(local.cross_fit(random.normal(size=600), folds, stop_early=True)[0])) < 10
    y = np.sin(6 * X[:, 0] * X[:, 1])
    model, held_out = local.cross_fit(y, folds, stop_early=True)
    assert len(set(trees(model))) == 1 and trees(model)[0] > 100
    assert np.square(held_out[:, 0] - y).mean() < np.square(local.cross_fit(y, folds)[1][:, 0] - y).mean()


@pytest.mark.parametrize("count", [1, 2, 7, 60])
@pytest.mark.parametrize("classes", [0, 2, 9])
def test_early_stopping_takes_tiny_samples_repeated_rows_and_rows_never_held_out(count, classes):
    random = np.random.default_rng(0)
    local = Fitter(Rows(np.empty((80, 0))).beside(random.normal(size=(80, 2))), LIGHTGBM, 0)
    rows, target = random.integers(80, size=count), random.integers(classes or 5, size=count)
    folds = np.where(np.arange(count) % 3, NEVER_HELD_OUT, 0)
    model, held_out = local.cross_fit(target, folds, rows, random.random(count), classes, stop_early=True)
    assert np.isfinite(held_out).all()
    np.testing.assert_allclose(held_out, local.rows.outputs(model, rows[folds == 0]))


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize("parameters", [{}, {"feature_fraction": 0.1}, {"feature_fraction_bynode": 0.5}])
def test_a_tree_that_finds_no_split_does_not_end_the_fit(parameters, stop_early):
    random = np.random.default_rng(0)
    X = np.c_[random.normal(size=600), np.arange(600)[:, None] == random.integers(600, size=50)]
    local = Fitter(Rows(X), Learner("lightgbm", parameters), 0)
    held_out = local.cross_fit(X[:, 0], np.arange(600) % 3, stop_early=stop_early)[1]
    assert np.square(held_out[:, 0] - X[:, 0]).mean() < 0.03


def test_extra_trees_draws_new_thresholds_as_the_rate_rises():
    X = np.random.default_rng(0).uniform(size=(300, 1))
    local = Fitter(
        Rows(X), Learner("lightgbm", {"extra_trees": True, "num_leaves": 2, "n_estimators": 12}), 0
    )
    model, _ = local.cross_fit(X[:, 0], np.arange(300) % 2, stop_early=True)
    assert len(set(model.terms[0][0].sums[0].threshold)) >= 7


def test_without_any_column_it_fits_a_constant():
    rows = Rows(np.empty((4, 0)))
    np.testing.assert_allclose(rows.outputs(Fitter(rows, LIGHTGBM, 0).fit(np.arange(4.0))), 1.5)


def test_parameters_go_by_any_of_their_names():
    X = np.random.default_rng(0).normal(size=(200, 2))
    model = Fitter(Rows(X), Learner("lightgbm", {"n_estimators": 7, "max_leaves": 3}), 0).fit(X[:, 0])
    assert model.terms[0][0].sums[0].leaves.shape == (7, 3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"num_leafs": 3}, "did you mean"),
        ({"objective": "poisson"}, "takes no 'objective'"),
        ({"num_leaves": 65}, "at most 64"),
        ({"learning_rate": -1}, "learning_rate"),
        ({"learning_rate": "0.1 task=predict"}, "must be a number"),
        ({"n_estimators": 0}, "at least 1"),
        ({"eta": 0.1, "learning_rate": 0.2}, "twice"),
    ],
)
def test_a_bad_parameter_is_refused_before_the_run(parameters, message):
    with pytest.raises(InputError, match=message):
        Learner("lightgbm", parameters).check()
