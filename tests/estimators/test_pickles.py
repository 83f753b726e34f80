"""Estimators that version 0.2.0 pickled, after fitting them to `rows.csv`."""

import gzip
import json
import pickle

import pandas as pd
import pytest
import sklearn
from conftest import TESTS
from sklearn.base import clone, is_classifier

STORED = TESTS / "stored" / "format-1-pickles"
EXPECTED = json.loads((STORED / "expected.json").read_text())
HOLD_SCIKIT_LEARN = ("crowd-", "synthetic", "boosted")


@pytest.mark.parametrize("name", EXPECTED["predictions"])
def test_it_loads_predicts_clones_and_fits_again(name):
    if sklearn.__version__ != EXPECTED["scikit-learn"] and any(word in name for word in HOLD_SCIKIT_LEARN):
        pytest.skip("scikit-learn's own pickles hold only for the version that made them")
    model = pickle.loads(gzip.decompress((STORED / f"{name}.pickle.gz").read_bytes()))
    rows = pd.read_csv(STORED / "rows.csv")
    X, y = rows[["age", "income", "town"]], rows["label" if is_classifier(model) else "y"]
    said = model.predict_proba(X[:8])[:, 1] if is_classifier(model) else model.predict(X[:8])
    assert said == pytest.approx(EXPECTED["predictions"][name], abs=1e-9)
    assert set(model.get_params(deep=False)) == set(type(model)().get_params(deep=False))
    assert repr(clone(model)) == repr(model)
    if "boosted" in name:
        assert model.learner == "boosted"
        assert len(model.predict(X, without="agent1")) == len(X)
        model.set_params(learner="linear")  # which is quicker
    if "synthetic" not in name:
        assert model.fit(X, y).score(X, y) > 0.5
