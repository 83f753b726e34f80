"""Estimators that earlier releases pickled, after fitting them to `rows.csv`."""

import gzip
import json
import pickle

import pandas as pd
import pytest
import sklearn
from conftest import TESTS
from sklearn.base import clone, is_classifier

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
