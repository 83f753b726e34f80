"""Means and sums over the training rows, in which each row counts by its weight."""

import numpy as np

from colonnade import Agent, Fusion
from colonnade.fusion.stack import weigh


def weights_of(me: Agent | Fusion, rows: np.ndarray | None) -> np.ndarray | None:
    return me.weights if me.weights is None or rows is None else me.weights[rows]


def mean(me: Agent | Fusion, values: np.ndarray) -> np.ndarray:
    return np.average(values, axis=0, weights=me.weights)


def centred(me: Agent | Fusion, values: np.ndarray) -> np.ndarray:
    return values - mean(me, values)


def squares(me: Agent | Fusion, values: np.ndarray, rows: np.ndarray | None = None) -> float:
    """The sum of the squares of values that are given for `rows`, or for all."""
    return float(weigh(np.square(values), weights_of(me, rows)).sum())
