"""The arithmetic of boosting, for a party that has the labels and knows which rows are in which node."""

import numpy as np

from colonnade import Agent, Fusion
from colonnade.scores import class_emphasis, log_loss, log_odds, probabilities

LEAST_CURVATURE = 1e-3  # of a row, so that one whose gradient a codec has dropped still weighs something


class Nodes:
    """A growing tree's nodes, as places in the sample, in the order in which they were made."""

    def __init__(self, size: int) -> None:
        self.rows = [np.arange(size)]
        self.child = [0]  # the left one, or 0 at a leaf
        self.first = 0  # of the deepest level

    @property
    def level(self) -> list[np.ndarray]:
        return self.rows[self.first :]

    def rows_in(self, chosen: np.ndarray) -> list[np.ndarray]:
        """Those of the deepest level's nodes that a mask marks."""
        return [self.rows[self.first + node] for node in np.flatnonzero(chosen)]

    def divide(self, masks: dict[int, np.ndarray]) -> None:
        """Make a new level, from which rows go left in some nodes of the deepest."""
        parents, self.first = self.first, len(self.rows)
        for node, left in sorted(masks.items()):
            rows, self.child[parents + node] = self.rows[parents + node], len(self.rows)
            self.rows += [rows.compress(left), rows.compress(~left)]
            self.child += [0, 0]


def curvature(gradients: np.ndarray, classes: int) -> np.ndarray:
    """The loss's second derivative follows from its first, so it need not travel."""
    if not classes:
        return np.ones_like(gradients)
    return np.maximum(np.abs(gradients) * (1 - np.abs(gradients)), LEAST_CURVATURE)


class TreeBooster:
    """The scores of a sample, of which the first `fitted` rows shape the next tree."""

    def __init__(self, me: Agent | Fusion, rows: np.ndarray, ridge: float) -> None:
        self.y, self.classes, self.fitted, self.ridge = me.y[rows], me.classes, len(rows), ridge
        self.weights = np.ones(len(rows)) if me.weights is None else me.weights[rows]
        self.shift = np.zeros(me.width)  # which the finished model adds, for the classes' weights
        if me.classes:
            within, self.shift = class_emphasis(self.y, self.weights)
            self.weights = self.weights if within is None else within
        self.start = log_odds(me.prior) if me.classes else me.prior
        self.scores = np.tile(self.start, (len(rows), 1))

    def gradients(self) -> np.ndarray:
        scores = self.scores[: self.fitted]
        return (probabilities(scores) if self.classes else scores) - self.y[: self.fitted]

    def add(self, nodes: Nodes, rate: float) -> tuple[np.ndarray, np.ndarray]:
        """Take a Newton step in each leaf. Returns the nodes' values, and their fitted rows' weight."""
        leaf, count = np.empty(len(self.y), int), len(nodes.rows)
        for node, (rows, child) in enumerate(zip(nodes.rows, nodes.child, strict=True)):
            if not child:
                leaf[rows] = node
        gradients, weights, fitted = self.gradients(), self.weights[: self.fitted], leaf[: self.fitted]
        slopes, bends = (
            np.column_stack([np.bincount(fitted, column * weights, count) for column in each.T])
            for each in (gradients, curvature(gradients, self.classes))
        )
        values = -rate * slopes / (bends + self.ridge + 1e-9)
        self.scores += values[leaf]
        mass = np.bincount(fitted, weights + 1e-9, count)
        for node in reversed(np.flatnonzero(nodes.child)):
            mass[node] = mass[nodes.child[node]] + mass[nodes.child[node] + 1]
        return values, mass

    def held_out_loss(self) -> float:
        scores, y = self.scores[self.fitted :], self.y[self.fitted :]
        losses = log_loss(scores, y) if self.classes else np.square(scores - y)[:, 0]
        return float(losses @ self.weights[self.fitted :])
