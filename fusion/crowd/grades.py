"""Graded votes: a machine's log-odds as small whole numbers.

- For two classes a vote is one grade: the step of an even grid in which the log-odds lie. The grid has an
  edge at even odds wherever it reaches them.
- For more, a vote has a grade for each class: 0 for the likeliest, and for the others the steps by which they
  trail it, rounded up.

A grid is a pair: the log-odds at which it starts, and its step.
"""

import numpy as np

REACH = 12  # of log-odds, either side of the usual: a machine that claims more is not believed
FINEST = 0.01  # step
OUTLYING = 0.001  # the share of the scores at each end that a grid need not cover


def grid_for(scores: np.ndarray, levels: int) -> tuple[float, float]:
    if scores.shape[1] > 1:
        widest = np.quantile(scores.max(axis=1, keepdims=True) - scores, 1 - OUTLYING)
        return 0.0, max(min(float(widest), REACH) / (levels - 1), FINEST)
    low, high = np.quantile(scores, [OUTLYING, 1 - OUTLYING]).clip(-REACH, REACH)
    step = max(float(high - low) / (levels - 1), FINEST)
    return step * float(np.floor(low / step)), step


def graded(steps: np.ndarray, levels: int) -> np.ndarray:
    """The grades of log-odds that are given in steps from a grid's start."""
    grades = np.floor(steps) if steps.shape[1] == 1 else np.ceil(steps.max(axis=1, keepdims=True) - steps)
    return grades.clip(0, levels - 1).astype(np.uint8)


def log_odds_of(grades: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The middle of each grade's step; for more than two classes, centred in each row."""
    start, step = grid
    if grades.shape[1] == 1:
        return start + step * (grades + 0.5)
    behind = step * np.maximum(grades - 0.5, 0)
    return behind.mean(axis=1, keepdims=True) - behind
