import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from colonnade.agents.learners.frozen import Forest

ESTIMATORS = [
    DecisionTreeRegressor(),
    DecisionTreeRegressor(min_samples_leaf=400),  # a single leaf
    DecisionTreeClassifier(max_leaf_nodes=9, class_weight="balanced"),
    RandomForestRegressor(40),
    RandomForestClassifier(40),
    ExtraTreesRegressor(5),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_a_frozen_forest_equals_scikit_learns(estimator):
    random = np.random.default_rng(0)
    X = np.asfortranarray(random.normal(size=(400, 3)).round(1))
    y = np.digitize(X[:, 0] * X[:, 1] + random.normal(size=400), [-0.5, 0.5])
    frozen = Forest.freeze(estimator.set_params(random_state=0).fit(X, y))
    queries = np.asfortranarray(np.vstack([X, 3 * X, np.repeat(frozen.threshold[:900, None], 3, axis=1)]))
    method = "predict_proba" if hasattr(estimator, "predict_proba") else "predict"
    np.testing.assert_allclose(
        getattr(frozen, method)(queries), getattr(estimator, method)(queries), atol=1e-12
    )
