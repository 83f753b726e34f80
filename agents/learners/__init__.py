"""Learners: the named ones, and any scikit-learn estimator.

A learner turns rows and a target into a fit, whose `predict` gives one row of real values for each
row: the target's columns for a regression, and log-odds (one column for two classes) for classes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from colonnade.agents.coded import Fit
from colonnade.agents.learners import basis, frozen, lightgbm
from colonnade.agents.learners.frozen import Forest
from colonnade.agents.learners.lightgbm_library import library
from colonnade.errors import InputError
from colonnade.migrations import former_class
from colonnade.plugins import load_class, stored_as, suggestion

NAMES = ("tree", "poly4", "linear", "spline", "boosted", "lightgbm", "forest", "knn", "svm")
_BASES = ("poly4", "linear", "spline")
# That a fit takes for each row, column and output, as measured on one core and rounded.
_MICROSECONDS = {"linear": 0.05, "poly4": 0.15, "tree": 0.4, "lightgbm": 1, "spline": 1.5, "knn": 2}
_MICROSECONDS |= {"boosted": 2.5, "forest": 40}
_SVM_ROWS = 200  # for each microsecond, since its time grows with the square of the rows
_LIKE = {  # by a part of a class's name
    "forest": ("Forest", "ExtraTrees", "Bagging", "MLP"),
    "boosted": ("Boost",),
    "svm": ("SVR", "SVC", "KernelRidge", "GaussianProcess"),
    "knn": ("Neighbors",),
    "tree": ("Tree",),
    "linear": ("linear_model", "Linear", "Ridge", "Lasso", "Logistic"),
}
_SURE = 0.005  # no machine's probability counts as nearer to 0 or 1 than this
_ABSENT = -20.0  # the log-odds of a class that a fit never saw
_LOG_LOSSES = ("poisson", "gamma", "tweedie")
_AVERAGERS = ("sklearn.tree", "sklearn.neighbors", "lightgbm", "xgboost", "catboost")  # and ensembles of them
_TREE_ENSEMBLES = ("RandomForest", "ExtraTrees", "GradientBoosting", "HistGradientBoosting")


@stored_as("constant")
@dataclass(frozen=True, eq=False)
class Constant:
    values: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.tile(self.values, (len(X), 1))


@stored_as("side by side")
@dataclass(frozen=True, eq=False)
class SideBySide:
    """One regressor for each column of the target."""

    fits: list[Any]
    lifts: np.ndarray | float = 0.0  # which were added to the columns, for regressors that need them positive

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.column_stack([fit.predict(X) for fit in self.fits]).astype(float) - self.lifts


@stored_as("log odds")
@dataclass(frozen=True, eq=False)
class LogOdds:
    """Any machine's output as log-odds over all the classes, of which it saw those in `seen`."""

    machine: Any
    reading: str  # "scores", "indicators", "predict_proba", "decision_function" or "predict"
    seen: np.ndarray
    classes: int

    def predict(self, X: np.ndarray) -> np.ndarray:
        method = "predict" if self.reading in ("scores", "indicators") else self.reading
        values = np.asarray(getattr(self.machine, method)(X), float).reshape(len(X), -1)
        if self.reading == "predict":
            values = (values == np.arange(len(self.seen))).astype(float)
        probabilities = self.reading not in ("scores", "decision_function")
        if values.shape[1] < len(self.seen):
            values = np.hstack([1 - values if probabilities else np.zeros_like(values), values])
        if probabilities:
            values = np.log(values.clip(0, 1) + _SURE)
        scores = np.full((len(X), self.classes), _ABSENT)
        scores[:, self.seen] = values - values.max(axis=1, keepdims=True)
        if self.classes == 2:
            return scores[:, 1:] - scores[:, :1]
        return scores - scores.mean(axis=1, keepdims=True)


@cache
def why_no_lightgbm() -> str | None:
    """What keeps LightGBM from loading here, if anything does."""
    try:
        library()
    except OSError as error:
        return str(error).splitlines()[0]
    return None


def default_name() -> str:
    return "boosted" if why_no_lightgbm() else "lightgbm"


def default_note() -> str | None:
    """One line for a user who named no learner, and gets the slower one."""
    reason = why_no_lightgbm()
    return reason and f"the learner is boosted, since the faster lightgbm needs libgomp to load ({reason})"


@dataclass(frozen=True)
class Learner:
    """`source` is a name, "module:Class" or an unfitted estimator; `parameters` override its settings."""

    source: Any = field(default_factory=default_name)
    parameters: dict[str, Any] = field(default_factory=dict)

    def check(self) -> None:
        """Refuse an unknown learner or parameter, before the run begins."""
        if self.reads_codes:
            if reason := why_no_lightgbm():
                raise InputError(
                    f"the learner 'lightgbm' cannot load ({reason}); install libgomp, or choose boosted"
                )
            if self.parameters:  # the library checks their values only as it fits
                self.regress(np.eye(4), np.eye(4, 1), None, 0)
            return
        if self.source in NAMES and not self.parameters:
            return
        if self.source in _BASES:
            raise InputError(f"the learner {self.source!r} takes no parameters")
        estimator = self.unfitted()
        try:
            getattr(estimator, "_validate_params", lambda: None)()
        except ValueError as error:
            raise InputError(f"learner {self.source!r}: {error}") from error
        except AttributeError:
            pass  # a user's estimator need not state constraints

    def unfitted(self) -> Any:
        """Its estimator for real values, to be looked at."""
        return self._estimator(100, 0, classifier=False)

    @cached_property
    def regresses(self) -> bool:
        """Whether it can fit real values; a user's classifier cannot."""
        if self.source in NAMES:
            return True
        from sklearn.base import is_classifier

        estimator = self.unfitted()
        return not (hasattr(estimator, "__sklearn_tags__") and is_classifier(estimator))

    @property
    def stops_early(self) -> bool:
        """Whether its fits grow in stages, of which held-out rows can choose one."""
        return self.source in ("boosted", "lightgbm")

    @property
    def reads_codes(self) -> bool:
        """Whether it takes categories as they are, and so needs no indicators."""
        return self.source == "lightgbm"

    def seconds_a_value(self, rows: int) -> float:
        """Of a fit under the virtual clock. An estimator counts as the named learner that it is like."""
        name = self.source if isinstance(self.source, str) else type(self.source).__name__
        if name not in NAMES:
            name = next(
                (like for like, parts in _LIKE.items() if any(part in name for part in parts)), "lightgbm"
            )
        settings = self.parameters or getattr(self.source, "__dict__", {})
        counts = (settings.get(key) for key in ("n_estimators", "num_iterations", "max_iter"))
        trees = next(filter(None, counts), 100) if name in ("lightgbm", "boosted", "forest") else 100
        return (rows / _SVM_ROWS if name == "svm" else _MICROSECONDS[name]) * trees / 100 * 1e-6

    def regress(self, X: np.ndarray, target: np.ndarray, weights: np.ndarray | None, seed: int) -> Fit:
        if not self.regresses:
            raise InputError(
                f"the learner {self.source!r} is a classifier, but here it must fit real values; choose a "
                "regressor, or for classes the protocol crowd, stacking, averaging, solo or frugal"
            )
        if self.reads_codes:
            return lightgbm.fit(lightgbm.TrainingSet.of_matrix(X, target, weights, 0), self.parameters, seed)
        if len(X) < 2 or not np.ptp(X, axis=0).any():
            return Constant(np.average(target, axis=0, weights=weights))
        if self.source in _BASES:
            return basis.regress(self.source, X, target, weights)
        fits, lifts = zip(*(self._lifted(X, column, weights, seed) for column in target.T), strict=True)
        return SideBySide(list(fits), np.array(lifts))

    def _lifted(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, seed: int
    ) -> tuple[Any, float]:
        """A fit to `y` plus the first lift that the estimator accepts, and that lift.

        Protocols give standardized labels and residuals, but a Poisson or Gamma loss takes no negative value,
        and an estimator need not say so beforehand. Lifted to zero, counts are counts again, in another unit.
        """
        refusals = []
        for lift in (0.0, -y.min(), (y.std() or 1.0) - y.min())[: 3 if y.min() <= 0 else 1]:
            try:
                return self._fit(X, y + lift, weights, seed, classifier=False), float(lift)
            except Exception as error:
                # LightGBM's own estimator refuses a target with an error of its own.
                if not (isinstance(error, ValueError) or type(error).__name__ == "LightGBMError"):
                    raise
                refusals.append(error)
        raise InputError(
            f"the learner {self.source!r} cannot fit real values here ({str(refusals[0]).strip()}). It is "
            "given standardized labels or residuals; choose a regressor for those, such as lightgbm or linear"
        ) from refusals[0]

    def classify(
        self, X: np.ndarray, codes: np.ndarray, classes: int, seed: int, weights: np.ndarray | None = None
    ) -> Fit:
        if self.reads_codes:
            return lightgbm.fit(
                lightgbm.TrainingSet.of_matrix(X, codes, weights, classes), self.parameters, seed
            )
        if weights is not None and not weights.all():  # a class without any weight is one that it never saw
            counted = weights > 0
            X, codes, weights = (
                (X[counted], codes[counted], weights[counted]) if counted.any() else (X, codes, None)
            )
        seen, codes = np.unique(codes, return_inverse=True)
        counts = np.bincount(codes, weights)
        if len(seen) == 1 or not np.ptp(X, axis=0).any():
            return LogOdds(Constant(np.log(counts)), "scores", seen, classes)
        if self.source in _BASES:
            return LogOdds(basis.classify(self.source, X, codes, weights), "scores", seen, classes)
        if self.source not in NAMES and self.regresses:
            indicators = np.eye(len(seen))[codes][:, len(seen) == 2 :]
            return LogOdds(self.regress(X, indicators, weights, seed), "indicators", seen, classes)
        machine = self._fit(X, codes, weights, seed, classifier=True)
        readings = ["predict_proba", "decision_function"][: 2 if len(seen) == 2 else 1]
        reading = next((name for name in readings if hasattr(machine, name)), "predict")
        return LogOdds(machine, "scores" if isinstance(machine, frozen.Trees) else reading, seen, classes)

    def _fit(
        self, X: np.ndarray, y: np.ndarray, weights: np.ndarray | None, seed: int, classifier: bool
    ) -> Any:
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler
        from sklearn.utils.validation import has_fit_parameter

        estimator = self._estimator(len(X), seed, classifier)
        if self.source in ("knn", "svm"):
            estimator = make_pipeline(StandardScaler(), estimator)
        if weights is None:
            estimator.fit(X, y)
        elif has_fit_parameter(estimator, "sample_weight"):
            estimator.fit(X, y, sample_weight=weights / weights.mean())
        else:  # repeat each row in proportion to its weight
            rows = np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(len(X)) + 0.5) / len(X))
            if classifier:  # however light a class is, the machine must have an output for it
                rows = np.r_[rows, np.unique(y, return_index=True)[1][np.setdiff1d(y, y[rows])]]
            estimator.fit(X[rows], y[rows])
        return _frozen(estimator)

    def _estimator(self, rows: int, seed: int, classifier: bool) -> Any:
        from sklearn.base import clone

        try:
            if self.source in NAMES:
                estimator = _named(self.source, rows, classifier).set_params(**self.parameters)
            elif isinstance(self.source, type):
                raise InputError(f"the learner must be an instance, such as {self.source.__name__}()")
            elif not isinstance(self.source, str):
                estimator = clone(self.source, safe=False)
            elif ":" in self.source:
                estimator = load_class(self.source)(**self.parameters)
            else:
                raise InputError(
                    f"unknown learner {self.source!r}{suggestion(self.source, NAMES)}; "
                    f"choose {', '.join(NAMES)} or module:Class"
                )
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(f"learner {self.source!r}: {error}") from error
        if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
            raise InputError(f"the learner {self.source!r} needs `fit` and `predict` methods")
        return seeded(estimator, seed)


def _frozen(fitted: Any) -> Any:
    """scikit-learn's own trees as plain arrays. A subclass may predict otherwise, so it stays as it is."""
    kind = type(fitted)
    family = kind.__name__.removesuffix("Regressor").removesuffix("Classifier")
    if not kind.__module__.startswith("sklearn."):
        return fitted
    if family in ("DecisionTree", "RandomForest", "ExtraTrees"):
        return Forest.freeze(fitted)
    plain = family == "HistGradientBoosting" and fitted.loss in ("squared_error", "log_loss")
    if plain and fitted.is_categorical_ is None and (fitted.max_leaf_nodes or math.inf) <= frozen.MAX_LEAVES:
        return frozen.Trees.freeze(fitted)
    return fitted


def seeded(estimator: Any, seed: int) -> Any:
    """Set every random state that is still open, so that a run repeats exactly."""
    settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
    unset = [key for key, value in settings.items() if key.endswith("random_state") and value is None]
    return estimator.set_params(**dict.fromkeys(unset, seed)) if unset else estimator


def _named(name: str, rows: int, classifier: bool) -> Any:
    role = "Classifier" if classifier else "Regressor"
    root = math.sqrt(rows)
    source, settings = {
        "boosted": (f"ensemble:HistGradientBoosting{role}", frozen.boosted_settings(rows)),
        "tree": (
            f"tree:DecisionTree{role}",
            {"min_samples_leaf": math.ceil(root * (0.2 if classifier else 1.5))},
        ),
        "forest": (
            f"ensemble:RandomForest{role}",
            {"min_samples_leaf": 1 if classifier else math.ceil(root / 8)},
        ),
        "knn": (f"neighbors:KNeighbors{role}", {"n_neighbors": math.ceil(root / 2)}),
        "svm": ("svm:SVC" if classifier else "svm:SVR", {}),
    }[name]
    return load_class(f"sklearn.{source}")(**settings)


def has_log_link(learner: Learner) -> bool:
    """Whether it answers with the exponential of a sum, as a Poisson, Gamma or Tweedie model does."""
    if learner.reads_codes or (learner.source in NAMES and not learner.parameters):
        return False
    estimator = _last_step(learner)
    settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
    if type(estimator).__name__ == "TweedieRegressor":
        return bool(settings["link"] == "log" or (settings["link"] == "auto" and settings["power"] > 0))
    loss = " ".join(str(settings.get(key, "")) for key in ("loss", "objective")) + type(estimator).__name__
    return any(name in loss.lower() for name in _LOG_LOSSES) or settings.get("func") in (np.log, np.log1p)


def keeps_sign(learner: Learner) -> bool:
    """Whether it cannot carry a trend on below the labels that it saw, as a straight line does."""
    if learner.source in NAMES:
        return bool(learner.source != "linear")
    kind = type(_last_step(learner))
    trees = kind.__module__.startswith(_AVERAGERS) or kind.__name__.startswith(_TREE_ENSEMBLES)
    return trees or has_log_link(learner)


def _last_step(learner: Learner) -> Any:
    estimator = learner.unfitted()
    return estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator


__getattr__ = former_class  # earlier releases stored classes from here
