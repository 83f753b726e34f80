import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from colonnade.agents import learners
from colonnade.agents.columns import Encoder
from colonnade.agents.fitter import Fitter
from colonnade.agents.learners import NAMES, Learner, lightgbm_library
from colonnade.agents.learners.frozen import Trees
from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.experiments.store import models
from colonnade.scores import decide


def messy(rows, seed):
    random = np.random.default_rng(seed)
    size, colour = random.uniform(-1, 1, rows), random.choice(["red", "green", "blue"], rows)
    frame = pd.DataFrame({"size": size, "colour": colour, "same": 1.0, "empty": np.nan})
    frame.loc[::20, "size"], frame.loc[5::20, "colour"] = np.nan, None
    return frame, size + 2 * (colour == "green")


@pytest.mark.parametrize("name", NAMES)
def test_every_named_learner_takes_text_gaps_and_unseen_categories(name):
    (frame, y), (later, known) = messy(300, 0), messy(200, 1)
    later.loc[0, ["colour", "same", "size"]] = "mauve", np.nan, 1e6
    encoder = Encoder.fit(frame)
    local, rows = Fitter(Rows(encoder.encode(frame)), Learner(name), 0), Rows(encoder.encode(later))
    values = rows.outputs(local.fit(y))[:, 0]
    assert np.isfinite(values).all() and np.square(values - known)[1:].mean() < 0.25 * known.var()
    votes = decide(rows.outputs(local.fit(np.digitize(y, [0, 1]), classes=3)))
    assert np.mean(votes != np.digitize(known, [0, 1])) < 0.2


@pytest.mark.parametrize("name", NAMES)
def test_every_named_learner_fits_a_handful_of_rows(name):
    X = np.random.default_rng(0).normal(size=(3, 4))
    for count in (1, 3):
        local = Fitter(Rows(X[:count]), Learner(name), 0)
        for model in (local.fit(X[:count, 0]), local.fit(np.arange(count), classes=4)):
            assert np.isfinite(Rows(X).outputs(model)).all()


def test_the_encoding_comes_from_the_training_rows_alone():
    encoder = Encoder.fit(pd.DataFrame({"x": [1, 2, 9, np.nan], "c": ["b", "a", "b", None]}))
    later = pd.DataFrame({"x": [np.nan, 100, 100], "c": ["new", None, "b"]})
    assert encoder.encode(later).tolist() == [[2, 1, 0, 0, 0], [100, 0, 0, 1, 0], [100, 0, 1, 0, 0]]


@pytest.mark.parametrize(("classes", "leaves"), [(0, 4), (0, 32), (0, 33), (0, 64), (2, 15), (3, 15)])
def test_frozen_trees_equal_scikit_learns(classes, leaves):
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 3)).round(1)
    y = X[:, 0] * X[:, 1] + random.normal(size=500)
    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    fitted = kind(max_iter=8, max_leaf_nodes=leaves, min_samples_leaf=2)
    fitted.fit(X, np.digitize(y, [-0.5, 0.5][: classes - 1]) if classes else y)
    trees = Trees.freeze(fitted)
    queries = np.vstack([X, 3 * X, np.repeat(trees.threshold[:, None], 3, axis=1)])
    expected = fitted.decision_function(queries) if classes else fitted.predict(queries)
    np.testing.assert_allclose(trees.predict(queries), expected.reshape(len(queries), -1), atol=1e-12)


def test_poly4_is_exact_on_a_quartic():
    X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    y = X[:, :1] ** 4 - X[:, :1] * X[:, 1:] ** 2
    np.testing.assert_allclose(Learner("poly4").regress(X, y, None, 0).predict(X), y, atol=1e-4)


@pytest.mark.parametrize("machine", [LogisticRegression(), LinearSVC(), Ridge()], ids=repr)
def test_a_users_estimator_votes_even_with_a_class_unseen(machine):
    codes = np.tile([0, 1, 3], 30)
    X = np.eye(4)[codes] + np.random.default_rng(0).normal(0, 0.05, (90, 4))
    assert decide(Learner(machine).classify(X, codes, 4, 0).predict(X)).tolist() == codes.tolist()
    assert not hasattr(machine, "coef_")


def test_weights_reach_a_learner_that_takes_none():
    X, y = np.arange(100.0)[:, None], np.repeat([0.0, 1.0], 50)[:, None]
    fit = Learner(KNeighborsRegressor(100)).regress(X, y, np.repeat([1.0, 3.0], 50), 0)
    assert fit.predict(X[:1])[0, 0] == pytest.approx(0.75, abs=0.05)


def test_a_held_out_output_never_saw_its_row():
    X, y = np.arange(30.0)[:, None], np.arange(30.0)
    local = Fitter(Rows(X), Learner(KNeighborsRegressor(1)), 0)
    held_out = local.cross_fit(y, np.arange(30) % 3)[1][:, 0]
    assert np.abs(held_out - y).tolist() == [1] * 30


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Learner("bosted"), "did you mean 'boosted'"),
        (Learner("tree", {"depth": 3}), "depth"),
        (Learner("tree", {"max_depth": -1}), "max_depth"),
        (Learner("linear", {"alpha": 1}), "takes no parameters"),
        (Learner("nowhere:Thing"), "cannot import"),
        (Learner("collections:Counter"), "`fit` and `predict`"),
    ],
)
def test_a_bad_learner_is_refused_before_any_fit(bad, message):
    with pytest.raises(InputError, match=message):
        bad.check()


@pytest.mark.parametrize("name", [*NAMES, Ridge()], ids=str)
def test_weights_tilt_the_classes(name):
    X, codes = np.repeat(np.linspace(0, 1, 100), 2)[:, None], np.tile([0, 1], 100)
    local = Fitter(Rows(X), Learner(name), 0)
    for heavy in (0, 1):
        model = local.fit(codes, weights=np.where(codes == heavy, 9.0, 1.0), classes=2)
        assert np.mean(decide(local.rows.outputs(model)) == heavy) > 0.9


@pytest.mark.parametrize("name", ["spline", "lightgbm"])
def test_a_fit_is_the_same_to_the_bit_with_more_threads(name):
    X = np.random.default_rng(0).normal(size=(3000, 7))
    outputs = set()
    for threads in (1, 2):
        with threadpool_limits(threads):
            outputs.add(Learner(name).regress(X, np.sin(X[:, :1]) * X[:, 1:2], None, 0).predict(X).tobytes())
    assert len(outputs) == 1


@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_text_is_numbered_alike_however_it_is_held(kind):
    frame = pd.DataFrame({"c": pd.Series(["b", "", None, "a", "b", None], dtype=kind)})
    encoder = Encoder.fit(frame)
    assert encoder.columns[0].categories == ["", "b", "a"]
    assert encoder.coded(frame).values[:, 0].tolist() == [1, 0, 0, 2, 1, 0]
    assert encoder.encode(frame[:0]).shape == (0, 3)


def test_without_libgomp_the_default_is_boosted_and_stored_trees_still_predict(monkeypatch):
    X = np.random.default_rng(0).normal(size=(50, 2))
    assert Learner().source == "lightgbm" and learners.default_note() is None
    fit = Learner().regress(X, X[:, :1], None, 0)
    stored, expected = models.dumps(fit), fit.predict(X)

    def unloadable():
        raise OSError("libgomp.so.1: cannot open shared object file")

    for module in (learners, lightgbm_library):
        monkeypatch.setattr(module, "library", unloadable)
    monkeypatch.setattr(learners, "why_no_lightgbm", learners.why_no_lightgbm.__wrapped__)
    assert Learner().source == "boosted" and "libgomp.so.1" in learners.default_note()
    with pytest.raises(InputError, match="install libgomp"):
        Learner("lightgbm").check()
    np.testing.assert_array_equal(models.loads(stored, "fit").predict(X), expected)
