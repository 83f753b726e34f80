"""An agent's side of growing a tree: its columns in bins, and the best split of each node by histograms."""

from typing import Any

import numpy as np

Split = tuple[int, np.ndarray]  # a feature, and which of its bins go left
Features = list[dict[str, Any]]  # a number's `column` and `cuts`, or a text column's `start` and `stop`

CATEGORY_SMOOTHING = 10  # rows' worth of no effect, so that rare categories are not sorted to the ends
CHANCE_GAIN = 2 / np.pi  # what sorting gains from noise alone for each category, in units of its variance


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
