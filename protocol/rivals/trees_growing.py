"""Growing a tree: the arithmetic of boosting, and an agent's best split of each node by histograms."""

from typing import Any

import numpy as np

from colonnade import Agent, Fusion
from colonnade.scores import class_emphasis, log_loss, log_odds, probabilities

LEAST_CURVATURE = 1e-3  # of a row, so that one whose gradient a codec has dropped still weighs something
Split = tuple[int, np.ndarray]  # a feature, and which of its bins go left
Features = list[dict[str, Any]]  # a number's `column` and `cuts`, or a text column's `start` and `stop`
CATEGORY_SMOOTHING = 10  # rows' worth of no effect, so that rare categories are not sorted to the ends
CHANCE_GAIN = 2 / np.pi  # what sorting gains from noise alone for each category, in units of its variance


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
        slopes, hessians = (
            np.column_stack([np.bincount(fitted, column * weights, count) for column in each.T])
            for each in (gradients, curvature(gradients, self.classes))
        )
        values = -rate * slopes / (hessians + self.ridge + 1e-9)
        self.scores += values[leaf]
        mass = np.bincount(fitted, weights + 1e-9, count)
        for node in reversed(np.flatnonzero(nodes.child)):
            mass[node] = mass[nodes.child[node]] + mass[nodes.child[node] + 1]
        return values, mass

    def held_out_loss(self) -> float:
        scores, y = self.scores[self.fitted :], self.y[self.fitted :]
        losses = log_loss(scores, y) if self.classes else np.square(scores - y)[:, 0]
        return float(losses @ self.weights[self.fitted :])


def describe(X: np.ndarray, categories: list[slice], bins: int) -> Features:
    numeric = np.ones(X.shape[1], bool)
    for block in categories:
        numeric[block] = False
    numbers = [{"column": int(j), "cuts": _cuts(X[:, j], bins)} for j in np.flatnonzero(numeric)]
    return [*numbers, *({"start": block.start, "stop": block.stop} for block in categories)]


def binned(X: np.ndarray, features: Features) -> np.ndarray:
    """Features x rows. A rare or unseen category is in bin 0."""
    bins = np.empty((len(features), len(X)), np.int16)
    for row, feature in zip(bins, features, strict=True):
        if "cuts" in feature:
            row[:] = feature["cuts"].searchsorted(X[:, feature["column"]])
        else:
            indicators = X[:, feature["start"] : feature["stop"]]
            row[:] = indicators @ np.arange(1.0, indicators.shape[1] + 1)
    return bins


def most_bins(features: Features) -> int:
    return 1 + max(1, *(len(f["cuts"]) if "cuts" in f else f["stop"] - f["start"] for f in features))


def _cuts(column: np.ndarray, bins: int) -> np.ndarray:
    """Midpoints between values. A mass of equal values, such as zeros, takes one bin and not many."""
    values, counts = np.unique(column, return_counts=True)
    places = np.arange(len(values))
    if len(values) > bins:
        mass = np.minimum(counts, len(column) / bins).cumsum()
        places = np.unique(mass.searchsorted(mass[-1] * np.arange(1, bins) / bins))
    places = places[places < len(values) - 1]
    return values[places] / 2 + values[places + 1] / 2


class Splitter:
    """The search for one tree's splits, a level at a time, among the features `tried`.

    `statistics` has a column for each row: 1 if it counts, its curvature, and then its gradients.
    """

    def __init__(
        self, bins: np.ndarray, features: Features, tried: np.ndarray, statistics: np.ndarray
    ) -> None:
        self.tried, self.statistics, self.levels = tried, statistics, most_bins(features)
        self.text = [place for place, j in enumerate(tried) if "cuts" not in features[j]]
        self.noise = np.square(statistics[2:]).sum() / (statistics[1].sum() + 1e-9)
        self.cells = bins[tried] + self.levels * np.arange(len(tried))[:, None]
        self.sums = self._histograms([np.arange(bins.shape[1])])  # statistics x nodes x features x bins

    def gains(self, ridge: float, leaf_rows: int) -> np.ndarray:
        """The most that a split lowers the loss in each open node, or 0."""
        self.orders = {place: self._order(self.sums[:, :, place]) for place in self.text}
        left = self.sums.cumsum(axis=3)
        for place, order in self.orders.items():
            left[:, :, place] = np.take_along_axis(self.sums[:, :, place], order[None], 2).cumsum(axis=2)
        total = left[:, :, :1, -1:]
        right = total - left

        def worth(sums: np.ndarray) -> np.ndarray:
            return np.einsum("k...,k...->...", sums[2:], sums[2:]) / (np.abs(sums[1]) + ridge + 1e-9)

        gains = (worth(left) + worth(right) - worth(total)) * (np.minimum(left[0], right[0]) >= leaf_rows)
        for place in self.text:  # any column has a few ways to fit noise, but many categories have far more
            present = (self.sums[0, :, place] > 0).sum(axis=1, keepdims=True)
            gains[:, place] -= CHANCE_GAIN * self.noise * (present - 4).clip(0)
        gains = gains.reshape(len(gains), -1)
        self.best, self.counts = gains.argmax(axis=1), left[0]
        return gains.max(axis=1).clip(0)

    def split(self, node: int) -> Split:
        place, last = divmod(int(self.best[node]), self.levels)
        ties = np.flatnonzero(self.counts[node, place] == self.counts[node, place, last])
        order = self.orders[place][node] if place in self.orders else np.arange(self.levels)
        left = np.zeros(self.levels, bool)
        left[order[: ties[(len(ties) - 1) // 2] + 1]] = True  # halfway across bins that the node has none of
        return int(self.tried[place]), left

    def descend(self, parents: np.ndarray, children: list[np.ndarray]) -> None:
        """Only the smaller child of each parent is summed; the other is the difference."""
        pairs = np.arange(0, len(children), 2)
        smaller = pairs + [len(children[i + 1]) < len(children[i]) for i in pairs]
        found = self._histograms([children[i] for i in smaller])
        sums = np.empty((len(found), len(children), *found.shape[2:]))
        sums[:, smaller], sums[:, smaller ^ 1] = found, self.sums[:, parents] - found
        self.sums = sums

    def _histograms(self, nodes: list[np.ndarray]) -> np.ndarray:
        rows, features = np.concatenate(nodes), len(self.cells)
        size = features * self.levels
        shifts = np.repeat(size * np.arange(len(nodes)), [len(node) for node in nodes])
        cells = (self.cells.take(rows, axis=1) + shifts).ravel()
        sums = [np.bincount(cells, np.tile(s[rows], features), size * len(nodes)) for s in self.statistics]
        return np.reshape(sums, (-1, len(nodes), features, self.levels))

    def _order(self, sums: np.ndarray) -> np.ndarray:
        """Each node's categories by mean gradient (Fisher, 1958), for the class that they tell most of."""
        means = sums[2:] / (sums[0] + CATEGORY_SMOOTHING)
        telling = (means * sums[2:]).sum(axis=2).argmax(axis=0)
        return means[telling, np.arange(len(telling))].argsort(axis=1, kind="stable")
