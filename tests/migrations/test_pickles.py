"""Estimators that earlier releases pickled, after fitting them to `rows.csv`."""

import gzip
import json
import pickle
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
import sklearn
from conftest import TESTS
from sklearn.base import clone, is_classifier

from colonnade.estimators.vertical import ColonnadeRegressor, save_run
from colonnade.experiments.predict.python import open_run

STORED = TESTS / "stored"
EXPECTED = {
    path.parent.name: json.loads(path.read_text()) for path in sorted(STORED.glob("*-pickles/expected.json"))
}
HOLD_SCIKIT_LEARN = ("crowd-", "synthetic", "boosted")


@pytest.mark.parametrize(
    ("folder", "name"), [(folder, name) for folder in EXPECTED for name in EXPECTED[folder]["predictions"]]
)
def test_it_loads_predicts_clones_and_fits_again(folder, name):
    expected = EXPECTED[folder]
    if sklearn.__version__ != expected["scikit-learn"] and any(word in name for word in HOLD_SCIKIT_LEARN):
        pytest.skip("scikit-learn's own pickles hold only for the version that made them")
    model = pickle.loads(gzip.decompress((STORED / folder / f"{name}.pickle.gz").read_bytes()))
    rows = pd.read_csv(STORED / "format-1-pickles" / "rows.csv")
    X, y = rows[["age", "income", "town"]], rows["label" if is_classifier(model) else "y"]
    said = model.predict_proba(X[:8])[:, 1] if is_classifier(model) else model.predict(X[:8])
    assert said == pytest.approx(expected["predictions"][name], abs=1e-9)
    assert set(model.get_params(deep=False)) == set(type(model)().get_params(deep=False))
    assert repr(clone(model)) == repr(model)
    if "boosted" in name:
        assert model.learner == "boosted"
        assert len(model.predict(X, without="agent1")) == len(X)
        model.set_params(learner="linear")  # which is quicker
    if "synthetic" not in name and folder == "format-1-pickles":
        assert model.fit(X, y).score(X, y) > 0.5


def test_every_class_that_a_release_could_store_is_found():
    for module, *names in map(str.split, (STORED / "classes.txt").read_text().splitlines()):
        assert all(isinstance(getattr(import_module(module), name), type) for name in names), module


@pytest.mark.parametrize("path", sorted(STORED.glob("format-[23]-pickles/*.gz")), ids=lambda path: path.name)
def test_it_is_pickled_and_saved_anew_and_answers_alike(path, tmp_path):
    model = pickle.loads(gzip.decompress(path.read_bytes()))
    X = pd.read_csv(STORED / "format-1-pickles" / "rows.csv")[["age", "income", "town"]]
    X.loc[0, "town"] = X["town"][1].upper()  # which those releases took for another category
    said = model.predict(X).tolist()
    save_run(model, tmp_path / "run")
    assert open_run(tmp_path / "run").predict(X)["prediction"].tolist() == said
    assert pickle.loads(pickle.dumps(model)).predict(X).tolist() == said


def test_a_new_pickle_names_one_class_of_ours():
    rows = pd.read_csv(STORED / "format-1-pickles" / "rows.csv")
    model = ColonnadeRegressor(protocol="frugal").fit(rows[["age", "income", "town"]], rows["y"])
    assert pickle.dumps(model).count(b"colonnade.") == 1


def odd_frames():
    """By name, the parameters, rows and labels of the estimators in `format-3-frames`."""
    kind, size = np.arange(60) % 3, np.cos(np.arange(60))
    y, ids = size + 3 * kind, pd.MultiIndex.from_product([range(6), range(10)])
    words = {"padded": ["x", "x ", "y"], "guarded": ["'-a", "'+b", "-a"], "tiny": [1e-5, 2e-7, 1e22]}
    words |= {"day": pd.date_range("2020", periods=3), "span": pd.to_timedelta([1, 2, 3], "D")}
    table = pd.DataFrame({name: pd.Categorical(own)[kind] for name, own in words.items()}).assign(size=size)
    bank, shop = pd.DataFrame({"size": size}), pd.DataFrame({"kind": kind})
    summaries = {"many": "summarize", "agents": {"bank": ["size"], "shop": ["kind: mean"]}}
    return {
        "categories": ({"agents": 6, "protocol": "averaging"}, table, y),
        "levels": ({}, {"bank": bank.set_axis(ids), "shop": shop.set_axis(ids)}, pd.Series(y, ids)),
        "summaries": (summaries, {"bank": bank, "shop": pd.concat([shop, shop])}, pd.Series(y)),
    }


@pytest.mark.parametrize("name", odd_frames())
def test_it_reads_odd_frames_as_it_did(name):
    model, expected = pickle.loads(
        gzip.decompress((STORED / "format-3-frames" / f"{name}.pickle.gz").read_bytes())
    )
    _, X, y = odd_frames()[name]
    said = model.predict(X)
    assert list(said) == pytest.approx(expected, abs=1e-9)
    assert name == "categories" or said.index.equals(y.index)
