"""A small tree that sorts an agent's rows into cells.

It is fitted to the outputs of the agent's model, and cuts either the agent's columns or those outputs. Cells
are numbered from left to right, so near numbers are near rows. The best cut is always made next, so undoing
the latest cuts gives the best smaller tree, and whoever knows their order can merge cells without the tree.
"""

from dataclasses import dataclass, replace

import numpy as np

from colonnade import Coded, stored_as
from colonnade.protocol.frugal.tuning import CHUNK, LEAST_IN_CELL, TREE_ROWS, TREE_VALUES


def merged(births: np.ndarray, count: int) -> np.ndarray:
    """Each cell's number in the tree of `count` cells. `births` says when each border between two was cut."""
    return np.r_[0, np.cumsum(births < count - 1)].astype(int)


def means(cells: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Of the rows of values in each cell."""
    weights = np.ones(len(cells)) if weights is None else weights
    sums = np.column_stack([np.bincount(cells, weights * column) for column in values.T])
    return sums / np.bincount(cells, weights).clip(1e-100)[:, None]


@stored_as("cell tree")
@dataclass(frozen=True, eq=False)
class Tree:
    """Cuts lie in the order in which they were made."""

    columns: np.ndarray  # that it reads
    ranks: list[
        np.ndarray
    ]  # for each of them that is text: its categories' places in a line, then any other's
    directions: np.ndarray  # cuts x columns
    thresholds: np.ndarray
    children: np.ndarray  # cuts x 2: a later cut, or -1 less the number of a leaf
    births: np.ndarray  # for each border between two leaves, its cut
    count: int  # of cells: leaves are merged down to so many

    @classmethod
    def grow(cls, columns: Coded | None, target: np.ndarray, count: int) -> "Tree":
        """On the columns, or with none on the target itself, which is then cut across its widest spread."""
        breadth = 1 if columns is None else max(len(columns.widths), 1)
        rows = slice(
            min(TREE_ROWS, max(TREE_VALUES // (breadth * target.shape[1]), 2 * LEAST_IN_CELL * count))
        )
        target, read = target[rows], (columns or Coded.of(target)).take(rows)
        line = target @ _widest(target)
        ranks = [
            _ranked(x, line) if width else np.empty(0)
            for x, width in zip(read.values.T, read.widths, strict=True)
        ]
        X = _as_numbers(read.values, ranks)

        def best_cut(rows: np.ndarray) -> tuple[float, np.ndarray, float]:
            if columns is None:
                direction = _widest(target[rows])
                gain, _, threshold = _best_cut((X[rows] * direction).sum(axis=1)[:, None], target[rows])
                return gain, direction, threshold
            gain, column, threshold = _best_cut(X[rows], target[rows])
            return gain, np.eye(1, X.shape[1], column)[0], threshold

        leaves, links = (
            [np.arange(len(X))],
            [(-1, 0)],
        )  # a leaf's link is its parent, and on which side it lies
        options, cuts, births = [best_cut(leaves[0])], [], list[int]()
        children, least = np.zeros((count, 2), int), 1e-9 * options[0][0]
        while len(leaves) < count and options[at := int(np.argmax([each[0] for each in options]))][0] > least:
            _, direction, threshold = options[at]
            right = (X[leaves[at]] * direction).sum(axis=1) > threshold
            children[links[at]] = len(cuts)
            leaves[at : at + 1] = leaves[at][~right], leaves[at][right]
            links[at : at + 1] = (len(cuts), 0), (len(cuts), 1)
            options[at : at + 1] = map(best_cut, leaves[at : at + 2])
            births.insert(at, len(cuts))
            cuts.append((direction, threshold))
        for number, link in enumerate(links):
            children[link] = -1 - number
        directions = np.array([direction for direction, _ in cuts]).reshape(len(cuts), X.shape[1])
        used = np.flatnonzero(directions.any(axis=0))
        thresholds = np.array([threshold for _, threshold in cuts])
        return cls(
            used,
            [ranks[column] for column in used],
            directions[:, used],
            thresholds,
            children[: len(cuts)],
            np.array(births, int),
            len(leaves),
        )

    def cut_to(self, count: int) -> "Tree":
        return replace(self, count=min(count, len(self.births) + 1))

    def cells(self, values: np.ndarray) -> np.ndarray:
        """For rows of what it was grown on."""
        X = _as_numbers(values[:, self.columns], self.ranks)
        nodes = np.full(len(X), 0 if len(self.births) else -1)
        for start in range(0, len(X), CHUNK):
            rows = np.arange(start, min(start + CHUNK, len(X)))
            while len(rows := rows[nodes[rows] >= 0]):
                at = nodes[rows]
                right = (X[rows] * self.directions[at]).sum(axis=1) > self.thresholds[at]
                nodes[rows] = self.children[at, right.astype(int)]
        return merged(self.births, self.count)[-1 - nodes]


def _best_cut(X: np.ndarray, target: np.ndarray) -> tuple[float, int, float]:
    """The squared error that it removes, its column and its threshold."""
    if len(X) < 2 * LEAST_IN_CELL or not X.size:
        return 0.0, 0, 0.0
    order = X.argsort(axis=0, kind="stable")
    ordered, left = np.take_along_axis(X, order, 0), np.arange(1, len(X))[:, None]
    sums = (target - target.mean(axis=0))[order[:-1]].cumsum(axis=0)
    gains = np.square(sums).sum(axis=2) * len(X) / (left * (len(X) - left))
    middles = ordered[:-1] / 2 + ordered[1:] / 2
    gains *= (
        (middles > ordered[:-1])
        & (middles < ordered[1:])
        & (np.minimum(left, len(X) - left) >= LEAST_IN_CELL)
    )
    # Of equal cuts the first column's is taken, whatever the last bits of their sums.
    column, row = divmod(int(np.argmax(gains.max() * (1 - 1e-9) <= gains.T)), len(gains))
    return float(gains[row, column]), column, float(middles[row, column])


def _widest(values: np.ndarray) -> np.ndarray:
    """The direction in which the rows spread most."""
    if values.shape[1] == 1:
        return np.ones(1)
    centred = values - values.mean(axis=0)
    direction = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    return direction * np.sign(direction[np.abs(direction).argmax()])


def _ranked(categories: np.ndarray, line: np.ndarray) -> np.ndarray:
    """Categories stand in the order of their rows' mean, drawn a little to that of all rows."""
    places = np.where(categories < 0, categories.max() + 1, categories).astype(int)
    size = int(categories.max()) + 2
    return np.bincount(places, line - line.mean(), size) / (np.bincount(places, None, size) + LEAST_IN_CELL)


def _as_numbers(values: np.ndarray, ranks: list[np.ndarray]) -> np.ndarray:
    X = values.astype(float)
    for column, rank in enumerate(ranks):
        if len(rank):
            X[:, column] = rank[X[:, column].astype(int).clip(-1, len(rank) - 1)]
    return X
