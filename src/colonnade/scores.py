"""Scores and their losses. Two classes have one column, that of the second class; more have a column each."""

import numpy as np

__all__ = ["class_emphasis", "decide", "indicators", "log_loss", "log_odds", "probabilities"]


def probabilities(log_odds: np.ndarray) -> np.ndarray:
    if log_odds.shape[1] == 1:
        return 0.5 + 0.5 * np.tanh(log_odds / 2)
    odds = np.exp(log_odds - log_odds.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def log_odds(shares: np.ndarray) -> np.ndarray:
    """The log-odds, centred, of one row of probabilities."""
    if len(shares) == 1:
        return np.log(shares / (1 - shares))
    return np.log(shares) - np.log(shares).mean()


def log_loss(log_odds: np.ndarray, indicators: np.ndarray) -> np.ndarray:
    """Each row's loss."""
    binary = log_odds.shape[1] == 1
    total = np.logaddexp(0, log_odds[:, 0]) if binary else np.logaddexp.reduce(log_odds, axis=1)
    return total - (log_odds * indicators).sum(axis=1)


def decide(log_odds: np.ndarray) -> np.ndarray:
    """Each row's likeliest class; a tie goes to the first."""
    return (log_odds[:, 0] > 0).astype(int) if log_odds.shape[1] == 1 else log_odds.argmax(axis=1)


def indicators(codes: np.ndarray, classes: int) -> np.ndarray:
    """Class numbers, one or several a row, as columns of 0 and 1."""
    return (codes[..., None] == np.arange(classes == 2, classes)).reshape(len(codes), -1).astype(float)


def class_emphasis(y: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray | None, np.ndarray]:
    """Rows' weights as two parts: how rows of one class differ, and the log-odds that favour whole classes.

    Weighting a class only adds a constant to the true log-odds. A fit that is given the weights instead takes
    a rare class's few rows for many, learns their noise, and ranks worse. So fit with the first part, and add
    the second. `y` holds indicators.
    """
    if weights is None or not weights.any():
        return weights, np.zeros(y.shape[1])
    member = np.hstack([1 - y, y]) if y.shape[1] == 1 else y
    totals = weights @ member
    means = np.where(totals > 0, totals / member.sum(axis=0).clip(1), weights.mean())
    logs = np.log(means)
    return weights / (member @ means), logs[1:] - logs[0] if y.shape[1] == 1 else logs - logs.mean()


def explained(residual: np.ndarray, direction: np.ndarray) -> float:
    """The share of the squared residual that the best positive multiple of `direction` removes."""
    agreement = max(float(np.vdot(residual, direction)), 0)
    return agreement**2 / float(np.vdot(direction, direction) * np.vdot(residual, residual) + 1e-100)
