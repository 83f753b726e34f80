"""How good predictions are. Each metric equals scikit-learn's, whose import would take longer than most jobs.

Classes are numbered from 0. With two the second is the positive one. With more, the metrics that need a
positive class are the mean over the classes, each against the rest. A class that training never saw is -1,
and has probability zero.
"""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from colonnade.errors import InputError
from colonnade.plugins import suggestion

_OF_DECISIONS = ("precision", "recall", "f1")
_EPSILON = np.finfo(float).eps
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
RARE = 0.5  # of an even share of the rows: with two classes, a quarter of them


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
    if name == "mae":
        return np.abs(predicted - outcomes).mean()
    mse = np.square(predicted - outcomes).mean()
    if name == "r2":
        return 1 - mse / outcomes.var() if np.ptp(outcomes) else np.nan
    return np.sqrt(mse) if name == "rmse" else mse


def _of_classes(name: str, outcomes: np.ndarray, predicted: np.ndarray, probabilities: np.ndarray) -> float:
    classes = probabilities.shape[1]
    if name == "error":
        return np.mean(predicted != outcomes)
    if name in _OF_DECISIONS:
        return _of_decisions(name, outcomes, predicted, classes)
    if name == "balanced_accuracy":
        return np.mean([np.mean(predicted[outcomes == c] == c) for c in np.unique(outcomes)])
    if name in SHARES:
        mixed = [c for c in range(classes == 2, classes) if 0 < np.sum(outcomes == c) < len(outcomes)]
        return float(np.mean([_of_ranking(name, outcomes == c, probabilities[:, c]) for c in mixed]))
    shares = probabilities.clip(0, 1).astype(float)
    own = np.where(outcomes < 0, 0, shares[np.arange(len(shares)), outcomes])  # of each row's true class
    if name == "log_loss":
        return -np.log(own.clip(_EPSILON, 1 - _EPSILON)).mean()
    return (np.square(shares).sum(axis=1) - 2 * own + 1).mean() / (2 if classes == 2 else 1)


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


def _of_ranking(name: str, positive: np.ndarray, scores: np.ndarray) -> float:
    """From the true and false positives at each threshold."""
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # of the runs of equal scores
    true = positive[order].cumsum()[ends]
    recall, false_rate = np.r_[0, true / true[-1]], np.r_[0, (ends + 1 - true) / (len(scores) - true[-1])]
    if name == "auc":
        return float(np.trapezoid(recall, false_rate))
    if name == "ks":
        return np.abs(recall - false_rate).max()
    return np.diff(recall) @ (true / (ends + 1))


def has_rare_class(shares: Sequence[float] | None) -> bool:
    return bool(shares and min(shares) < RARE / len(shares))
