"""The regressor and the classifier whose columns are spread across agents."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score

from colonnade.errors import InputError
from colonnade.estimators.across import VerticalEstimator, Without
from colonnade.estimators.base import favouring
from colonnade.estimators.parties import are_parties, beside
from colonnade.metrics import HIGHER_IS_BETTER, measure


class ColonnadeRegressor(RegressorMixin, VerticalEstimator):
    """Regression across agents that each hold some of the columns, with every byte counted.

    `X` is one table, or a dict with a DataFrame for each party. Those are lined up with `y` by their index,
    or by the column `id`.

    Parameters
    ----------
    agents : int, or a list or dict with the column names or positions of each agent
        A count shares the columns out by `partition`; lists may overlap. By default, one agent for each
        party or listed learner, or else up to five.
    learner : name, "module:Class" or estimator, or a list or dict with one for each agent
        By default `lightgbm`, or `boosted` where that cannot load. Estimators are cloned. Tune one as
        `learner__key`, those of a list as `agent1__key` and so on, and those of a dict as `name__key`.
    protocol : name, "module:Class", or a `Protocol` or its class
        By default `icoa`.
    alpha, delta, rounds, combiner, topology : as the flags of `colonnade run`
        None leaves the protocol's own value. A protocol ignores those that it lacks.
    settings : dict
        Any other settings of the protocol.
    codec : str
        How real values travel, such as "f16" or "q4+ef".
    budget : int or str
        The most bytes that training may send, such as "20kB".
    partition, id, keep, many, align, labels_at, label_holder, label_epsilon, label_range : as the flags
    audit, masked, predict_bits, lifetime, guard, fault, patience, link, and the radio's : as the flags
    graph : a shape such as "chain", or edges (from, to and perhaps metres) in a list, DataFrame or CSV file
    weight : "balanced" or None
        Evens out the classes. For weights of your own, see `fit`.
    metric : str
        What `score` returns, such as "auc". A loss is negated, so that higher is always better.
    random_state : int, RandomState or None
        Seeds the samples, the folds, and any learner that has no seed of its own.

    Attributes
    ----------
    ledger_ : the traffic of `fit`; `ledger_.bytes` has it by phase, and `pandas.DataFrame(ledger_)` in full
    agent_names_, agents_ : each agent's name, and the positions of its columns
    exposure_ : with `audit`, how well each column and the labels can be told from the traffic
    network_, lost_ : with a graph, faults or patience, the time, bytes and joules of `fit`; who was lost
    weights_ : each agent's weight, or None if the combiner has none
    status_, rounds_ : why and when training ended
    """

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """`fit_params` may hold `sample_weight`, and `groups`, whose rows cross-fitting keeps together.

        A weight scales a row's loss, and zero leaves the row out. It is not a count of copies: those would
        be sent and counted one by one, and fall into different folds.
        """
        self._train(X, y, fit_params)
        return self

    def predict(self, X: Any, *, without: Without = ()) -> Any:
        """An array; or for a dict of parties, a Series by ID. `without` names absent agents."""
        answer, ids = self._ask(X, without)
        return answer.outcomes if ids is None else pd.Series(answer.outcomes, ids, name="prediction")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or the `metric`."""
        return _score(self, X, y, sample_weight)


class ColonnadeClassifier(ClassifierMixin, VerticalEstimator):
    """Classification across agents that each hold some of the columns, with every byte counted.

    It has the parameters and attributes of `ColonnadeRegressor`, and `classes_`. The default protocol is
    `graded-crowd`.
    """

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """`fit_params` may hold `sample_weight` and `groups`, as for `ColonnadeRegressor`."""
        self.classes_ = self._train(X, y, fit_params)
        return self

    def predict(self, X: Any, *, without: Without = (), threshold: float | None = None) -> Any:
        """An array; or for a dict of parties, a Series by ID. `without` names absent agents.

        With a `threshold`, the second of two classes is predicted from that probability up.
        """
        answer, ids = self._ask(X, without)
        decisions = answer.outcomes
        if threshold is not None:
            if len(self.classes_) != 2 or not 0 <= threshold <= 1:
                raise InputError("a threshold is a probability from 0 to 1, and is for two classes")
            decisions = (self._trained.result.scale.probabilities(answer.scores)[:, 1] >= threshold).astype(
                int
            )
        said = self.classes_[decisions]
        return said if ids is None else pd.Series(said, ids, name="prediction")

    def predict_proba(self, X: Any, *, without: Without = ()) -> Any:
        """An array; or for a dict of parties, a DataFrame by ID with a column for each class."""
        answer, ids = self._ask(X, without)
        shares = favouring(self._trained.result.scale.probabilities(answer.scores), answer.outcomes)
        return shares if ids is None else pd.DataFrame(shares, ids, self.classes_)

    def evidence(self, X: Any, *, without: Without = ()) -> pd.DataFrame:
        """For each row, the known outcomes behind it (`support`) and the `distance` to their cells."""
        answer, ids = self._ask(X, without)
        if not answer.details:
            raise InputError(
                "only the protocol crowd, plain or graded, keeps the known outcomes behind its answers"
            )
        return pd.DataFrame(answer.details, index=X.index if isinstance(X, pd.DataFrame) else ids)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, or the `metric`."""
        return _score(self, X, y, sample_weight)


def _score(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    rows: Any = slice(None)
    if are_parties(X):
        parties = model._parties(X)
        y, ids = parties.labels(y, model.id), parties.all_ids()
        rows = beside(pd.Series(range(len(ids)), ids.set_names(y.index.names)), y.index, "X")
        sample_weight = None if sample_weight is None else beside(sample_weight, y.index, "sample_weight")
    predicted, shares = np.asarray(model.predict(X))[rows], None
    if model.metric is None:
        usual = accuracy_score if is_classifier(model) else r2_score
        return float(usual(y, predicted, sample_weight=sample_weight))
    if sample_weight is not None:
        raise InputError("a metric counts all rows alike; to weigh them, use a scorer of scikit-learn's")
    y = np.ravel(y)
    if is_classifier(model):
        number = pd.Index(model.classes_).get_indexer
        y, predicted, shares = number(y), number(predicted), np.asarray(model.predict_proba(X))[rows]
    metric = model.metric.lower()
    value = measure(y, predicted, shares, [metric])[metric]
    return np.nan if value is None else value if metric in HIGHER_IS_BETTER else -value
