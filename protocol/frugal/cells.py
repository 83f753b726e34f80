"""Small trees that sort an agent's rows into cells.

A tree is fitted to the outputs of the agent's model, and cuts either the agent's columns or those outputs.
Cells are numbered from left to right, so near numbers are near rows. The best cut is always made next, so
undoing the latest gives a good smaller tree, and whoever knows their order can merge cells without the tree.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colonnade import Coded, stored_as
from colonnade.protocol.frugal import tuning as tuned


def merged(births: np.ndarray, count: int) -> np.ndarray:
    """Each cell's number in the tree of `count` cells. `births` says when each border between two was cut."""
    return np.r_[0, np.cumsum(births < count - 1)].astype(int)


def means(cells: np.ndarray, values: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Of the rows of values in each cell."""
    weights = weights * np.ones(len(cells))
    sums = np.column_stack([np.bincount(cells, weights * column) for column in values.T])
    return sums / np.bincount(cells, weights)[:, None]


@stored_as("tree on columns")
@dataclass(frozen=True, eq=False)
class ColumnTree:
    """Cuts lie in the order in which they were made."""

    births: np.ndarray
    ranks: list[np.ndarray]  # of a text column: its categories' places in a line, and then any other's
    columns: np.ndarray  # of each cut
    thresholds: np.ndarray
    children: np.ndarray  # cuts x 2: a later cut, or -1 less the number of a cell

    @classmethod
    def grow(cls, coded: Coded, target: np.ndarray, count: int) -> tuple["ColumnTree", np.ndarray]:
        """Also returns the cells of the first rows, on which it was grown. None of the cells is empty."""
        most = max(
            tuned.TREE_VALUES // max(len(coded.widths) * target.shape[1], 1), 2 * tuned.LEAST_IN_CELL * count
        )
        target = target[: min(most, tuned.TREE_ROWS)]
        values, line = coded.values[: len(target)], target @ _widest(target)
        ranks = [
            _ranked(x, line) if text else x[:0].copy() for x, text in zip(values.T, coded.widths, strict=True)
        ]
        X = _as_numbers(values, ranks)
        cells, births, cuts, children = _grow(lambda rows: X[rows], target, count)
        columns, thresholds = (
            np.array([cut.column for cut in cuts], int),
            np.array([cut.threshold for cut in cuts]),
        )
        return cls(births, ranks, columns, thresholds, children), cells

    def cells(self, values: np.ndarray) -> np.ndarray:
        X, rows = _as_numbers(values, self.ranks), np.arange(len(values))
        if len(X) == 1:  # a stream's row: test every cut at once, and walk in plain Python
            right, node = (X[0, self.columns] > self.thresholds).tolist(), 0 if len(self.births) else -1
            while node >= 0:
                node = self.children.item(node, int(right[node]))
            return np.array([-1 - node])
        nodes = np.full(len(X), 0 if len(self.births) else -1)
        while len(rows := rows[nodes[rows] >= 0]):
            at = nodes[rows]
            nodes[rows] = self.children[at, (X[rows, self.columns[at]] > self.thresholds[at]).astype(int)]
        return -1 - nodes


@stored_as("tree on outputs")
@dataclass(frozen=True, eq=False)
class OutputTree:
    """It cuts outputs across their widest spread. A row then goes to the cell whose centre is nearest."""

    births: np.ndarray
    centres: np.ndarray

    @classmethod
    def grow(cls, target: np.ndarray, count: int) -> tuple["OutputTree", np.ndarray]:
        target = target[: tuned.TREE_ROWS]
        cells, births, *_ = _grow(lambda rows: target[rows] @ _widest(target[rows])[:, None], target, count)
        return cls(births, means(cells, target)), cells

    def cells(self, values: np.ndarray) -> np.ndarray:
        if values.shape[1] == 1:
            return ((self.centres[1:, 0] + self.centres[:-1, 0]) / 2).searchsorted(values[:, 0])
        from scipy.spatial.distance import cdist

        parts = np.array_split(values, 1 + len(values) // tuned.CHUNK)
        return np.concatenate([cdist(part, self.centres, "sqeuclidean").argmin(axis=1) for part in parts])


Tree = ColumnTree | OutputTree


class _Cut(NamedTuple):
    gain: float  # the squared error that it removes
    column: int = 0
    threshold: float = 0.0
    sides: tuple[np.ndarray, ...] = ()  # the rows to its left and to its right


def _grow(
    view: Callable[[np.ndarray], np.ndarray], target: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, list[_Cut], np.ndarray]:
    """Each row's cell, the births, the cuts and their children. `view` gives some rows' columns to cut."""
    leaves, links = (
        [np.arange(len(target))],
        [(-1, 0)],
    )  # a link is a leaf's parent, and on which side it lies
    options, cuts, births = [_best_cut(view, target, leaves[0])], list[_Cut](), list[int]()
    children, least = np.zeros((count, 2), int), 1e-9 * options[0].gain
    while len(leaves) < count and options[at := int(np.argmax([cut.gain for cut in options]))].gain > least:
        children[links[at]] = len(cuts)
        births.insert(at, len(cuts))
        links[at : at + 1] = (len(cuts), 0), (len(cuts), 1)
        cuts.append(options[at])
        leaves[at : at + 1] = cuts[-1].sides
        options[at : at + 1] = (_best_cut(view, target, rows) for rows in cuts[-1].sides)
    cells = np.empty(len(target), int)
    for number, (link, rows) in enumerate(zip(links, leaves, strict=True)):
        children[link], cells[rows] = -1 - number, number
    return cells, np.array(births, int), cuts, children[: len(cuts)]


def _best_cut(view: Callable[[np.ndarray], np.ndarray], target: np.ndarray, rows: np.ndarray) -> _Cut:
    if len(rows) < 2 * tuned.LEAST_IN_CELL or not (X := view(rows)).size:
        return _Cut(0.0)
    order, left = X.argsort(axis=0, kind="stable"), np.arange(1, len(X))[:, None]
    ordered, sums = (
        np.take_along_axis(X, order, 0),
        (target[rows] - target[rows].mean(axis=0))[order[:-1]].cumsum(axis=0),
    )
    middles = ordered[:-1] / 2 + ordered[1:] / 2
    allowed = (
        (ordered[:-1] < middles)
        & (middles < ordered[1:])
        & (np.minimum(left, len(X) - left) >= tuned.LEAST_IN_CELL)
    )
    gains = allowed * np.square(sums).sum(axis=2) * len(X) / (left * (len(X) - left))
    # Of equal cuts the first column's is taken, whatever the last bits of their sums.
    column, row = divmod(int(np.argmax(gains.max() * (1 - 1e-9) <= gains.T)), len(gains))
    sides = tuple(np.split(rows[order[:, column]], [row + 1]))
    return _Cut(float(gains[row, column]), column, float(middles[row, column]), sides)


def _widest(values: np.ndarray) -> np.ndarray:
    """The direction in which the rows spread most."""
    centred = values - values.mean(axis=0)
    direction = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    return direction * np.sign(direction[np.abs(direction).argmax()])


def _ranked(categories: np.ndarray, line: np.ndarray) -> np.ndarray:
    """Categories stand in the order of their rows' mean, drawn a little to that of all rows."""
    size = int(categories.max()) + 2
    places = categories.astype(int) % size
    return np.bincount(places, line - line.mean(), size) / (
        np.bincount(places, None, size) + tuned.LEAST_IN_CELL
    )


def _as_numbers(values: np.ndarray, ranks: list[np.ndarray]) -> np.ndarray:
    X = values.astype(float)
    for column, rank in enumerate(ranks):
        if len(rank):
            X[:, column] = rank[X[:, column].astype(int).clip(-1, len(rank) - 1)]
    return X
