"""The machines of a crowd: how they are named, what they are shown, and how each one's output is read."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from colonnade.estimators.base import TableEstimator
from colonnade.scores import indicators


def named(estimators: Any) -> list[tuple[str, Any]]:
    """A bare estimator is named after its class, as `make_pipeline` does it."""
    items = estimators if isinstance(estimators, list | tuple) else []
    kinds = [None if _is_pair(item) else type(item).__name__.lower() for item in items]
    seen: Counter[str | None] = Counter()
    members = []
    for kind, item in zip(kinds, items, strict=True):
        seen[kind] += 1
        name = f"{kind}-{seen[kind]}" if kinds.count(kind) > 1 else kind
        members.append((item[0], item[1]) if name is None or kind is None else (name, item))
    return members


def forest(classify: bool) -> Any:
    return RandomForestClassifier() if classify else RandomForestRegressor()


def three_families(rows: int, classify: bool) -> list[tuple[str, Any]]:
    """One machine from each of the paper's families."""
    neighbours = (KNeighborsClassifier if classify else KNeighborsRegressor)(math.ceil(math.sqrt(rows) / 4))
    svm = SVC() if classify else TransformedTargetRegressor(SVR(), transformer=StandardScaler())
    return [
        ("forest", forest(classify)),
        ("knn", make_pipeline(StandardScaler(), neighbours)),
        ("svm", make_pipeline(StandardScaler(), svm)),
    ]


def picks_columns(estimator: Any) -> bool:
    """Whether it must see the table as it was given, and not encoded."""
    parts = [estimator, *getattr(estimator, "get_params", dict)().values()]
    return any(isinstance(part, ColumnTransformer | TableEstimator) for part in parts)


def classifies(estimator: Any) -> bool:
    return is_classifier(estimator) if hasattr(estimator, "__sklearn_tags__") else True


class Values:
    """Machines that predict real values."""

    def fit(self, estimator: Any, X: Any, outcomes: np.ndarray) -> Any:
        machine = clone(estimator, safe=False)
        machine.fit(X, outcomes)
        return machine

    def output(self, machine: Any, X: Any) -> np.ndarray:
        return np.ravel(machine.predict(X)).astype(float)

    def features(self, outputs: np.ndarray) -> np.ndarray:
        return outputs


@dataclass(frozen=True, eq=False)
class Votes:
    """Machines that vote for class numbers. They learn `labels`, so that `class_weight` can name them."""

    labels: np.ndarray  # sorted

    @classmethod
    def among(cls, classes: np.ndarray) -> "Votes":
        """Labels that scikit-learn would refuse, such as dates or a mix of types, give way to numbers."""
        whole = classes.dtype.kind in "biu" or (classes.dtype.kind == "f" and not (classes % 1).any())
        plain = whole or all(isinstance(label, str) for label in classes)
        return cls(classes if plain else np.arange(len(classes)))

    def fit(self, estimator: Any, X: Any, outcomes: np.ndarray) -> Any:
        machine, target = clone(estimator, safe=False), self.labels[outcomes]
        if not np.ptp(outcomes):  # a fold took the only row of the other class
            machine = DummyClassifier()
        elif not classifies(machine):
            target = self.features(outcomes)
            machine, target = (
                (machine, target[:, 0]) if target.shape[1] == 1 else (MultiOutputRegressor(machine), target)
            )
        machine.fit(X, target)
        return machine

    def output(self, machine: Any, X: Any) -> np.ndarray:
        if not classifies(machine):
            shares = np.asarray(machine.predict(X)).reshape(len(X), -1).clip(0, 1)
            return (shares[:, 0] > 0.5).astype(int) if shares.shape[1] == 1 else shares.argmax(axis=1)
        if hasattr(machine, "predict_proba") and hasattr(machine, "classes_"):
            return self.labels.searchsorted(machine.classes_)[machine.predict_proba(X).argmax(axis=1)]
        return self.labels.searchsorted(np.ravel(machine.predict(X)))

    def features(self, outputs: np.ndarray) -> np.ndarray:
        """Each vote as indicators: one for two classes, and one a class for more."""
        return indicators(outputs, len(self.labels))


def _is_pair(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)
