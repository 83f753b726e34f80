"""How good predictions are, by scikit-learn's functions. Classes are numbered from 0.

With two classes the second is the positive one. With more, the metrics that need a positive class are the
mean over the classes, each against the rest. A class that training never saw is -1, and has probability zero.
"""

import warnings
from collections.abc import Iterable

import numpy as np

from colonnade.errors import InputError
from colonnade.plugins import suggestion

_OF_DECISIONS = ("precision", "recall", "f1")
NAMES = {
    "regression": ("mse", "rmse", "mae", "r2"),
    "classification": (
        *("error", "auc", "average_precision", "log_loss", "brier", "balanced_accuracy"),
        *(*_OF_DECISIONS, "ks"),
    ),
}  # the first of each is the default, and is what `test_error` holds
SHARES = ("auc", "average_precision", "balanced_accuracy", *_OF_DECISIONS, "ks")  # from 0 to 1
HIGHER_IS_BETTER = ("r2", *SHARES)
TITLES = {
    "error": "misclassified",
    "auc": "AUC",
    "average_precision": "average precision",
    "log_loss": "log-loss",
    "brier": "Brier score",
    "balanced_accuracy": "balanced accuracy",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "ks": "KS",
    "mse": "MSE",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}

Metrics = dict[str, float | None]


def check_metric(name: str, task: str | None = None) -> None:
    known = NAMES[task] if task else NAMES["regression"] + NAMES["classification"]
    if name not in known:
        fault = f"is no metric of {task}" if task else f"is no metric{suggestion(name, known)}"
        raise InputError(f"--metric {name!r} {fault}; choose {', '.join(known)}")


def measure(
    outcomes: np.ndarray,
    predicted: np.ndarray,
    probabilities: np.ndarray | None = None,
    names: Iterable[str] | None = None,
) -> Metrics:
    """All of the task's metrics, or those named. For classes `probabilities` has a column for each.

    One that these rows leave undefined, such as the AUC where all are of one class, is None.
    """
    found = {}
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for name in names or NAMES["regression" if probabilities is None else "classification"]:
            if not np.isfinite(predicted if probabilities is None else probabilities).all():
                found[name] = np.nan
            elif probabilities is None:
                found[name] = _of_values(name, outcomes, predicted)
            else:
                found[name] = _of_classes(name, outcomes, predicted, probabilities)
    return {name: float(value) if np.isfinite(value) else None for name, value in found.items()}


def _of_values(name: str, outcomes: np.ndarray, predicted: np.ndarray) -> float:
    if name == "mse":  # every round asks for this one, and importing scikit-learn takes seconds
        return np.square(predicted - outcomes).mean()
    if name == "r2" and not np.ptp(outcomes):  # there is no variance to explain
        return np.nan
    from sklearn import metrics

    function = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}
    return function.get(name, metrics.r2_score)(outcomes, predicted)


def _of_classes(name: str, outcomes: np.ndarray, predicted: np.ndarray, probabilities: np.ndarray) -> float:
    if name == "error":
        return np.mean(predicted != outcomes)
    if name in _OF_DECISIONS:
        return _of_decisions(name, outcomes, predicted, probabilities.shape[1])
    from sklearn import metrics

    classes = probabilities.shape[1]
    if name == "balanced_accuracy":
        return metrics.balanced_accuracy_score(outcomes, predicted)
    ranking = {"auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score, "ks": _ks}
    if function := ranking.get(name):
        mixed = [c for c in range(classes == 2, classes) if 0 < np.sum(outcomes == c) < len(outcomes)]
        return np.mean([function(outcomes == c, probabilities[:, c]) for c in mixed])
    labels = np.arange(min(outcomes.min(), 0), classes)
    shares = np.pad(probabilities, ((0, 0), (len(labels) - classes, 0))).clip(0, 1)
    if name == "log_loss":
        return metrics.log_loss(outcomes, shares, labels=labels)
    return metrics.brier_score_loss(outcomes, shares, labels=labels, scale_by_half=classes == 2)


def _of_decisions(name: str, outcomes: np.ndarray, predicted: np.ndarray, classes: int) -> float:
    """As scikit-learn's binary and macro averages, so a class that is never predicted has precision 0."""
    real, said, right = (
        np.bincount(numbers.astype(int) + 1, minlength=classes + 1)
        for numbers in (outcomes, predicted, outcomes[outcomes == predicted])
    )
    counted = np.arange(3) == 2 if classes == 2 else real + said > 0
    if not (real if name == "recall" else real + said)[counted].any():
        return np.nan
    whole = {"precision": said, "recall": real, "f1": (real + said) / 2}[name]
    return np.nan_to_num(right / whole)[counted].mean()


def _ks(positive: np.ndarray, scores: np.ndarray) -> float:
    """Kolmogorov and Smirnov's statistic: the widest gap between the two classes' distributions of scores."""
    from sklearn.metrics import roc_curve

    false, true, _ = roc_curve(positive, scores)
    return np.abs(true - false).max()
