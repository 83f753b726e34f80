"""Trees that sort an agent's rows into cells, and what another party can know of them: their shape.

Cells are numbered from left to right. A shape names each cut by an anonymous column and a rank, so that a
cell is a box of ranks.
"""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from colonnade import stored_as
from colonnade.migrations import former_class

LEAST_IN_CELL = 3  # rows
_CHUNK = 4096  # rows at a time


def means(cells: np.ndarray, values: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Of the rows of values in each cell."""
    weights = weights * np.ones(len(cells))
    sizes = np.bincount(cells, weights)
    sums = np.array([np.bincount(cells, weights * column) for column in values.T]).reshape(-1, len(sizes))
    return sums.T / sizes.clip(1e-100)[:, None]


def squared_distances(points: np.ndarray) -> np.ndarray:
    """Between each two of these rows."""
    squares = np.square(points).sum(axis=1)
    return np.asarray(squares[:, None] + squares - 2 * points @ points.T)


def category_places(categories: np.ndarray, line: np.ndarray) -> np.ndarray:
    """Each one's mean along the line, drawn a little to that of all rows. The last is for any other."""
    size = int(categories.max()) + 2
    places = categories.astype(int) % size
    return np.bincount(places, line - line.mean(), size) / (np.bincount(places, None, size) + LEAST_IN_CELL)


def as_numbers(values: np.ndarray, places: list[np.ndarray]) -> np.ndarray:
    """`places` are those of each column's categories, and empty for a column of numbers."""
    X = values.astype(float)
    for column, own in enumerate(places):
        if len(own):
            X[:, column] = own[X[:, column].astype(int).clip(-1, len(own) - 1)]
    return X


class Cut(NamedTuple):
    gain: float  # the squared error that it removes
    column: int = 0
    threshold: float = 0.0
    sides: tuple[np.ndarray, ...] = ()  # the rows to its left and to its right


def grow(X: np.ndarray, target: np.ndarray, leaves: int) -> tuple[list[Cut], np.ndarray]:
    """The cuts, each the best that was left, and their children as `ColumnTree` has them."""
    cuts, children, first = list[Cut](), np.full((leaves, 2), -1), _best_cut(X, target, np.arange(len(X)))
    waiting = [(-first.gain, -1, 0, first)]  # with the parent, and on which side of it
    while len(cuts) + 1 < leaves and -waiting[0][0] > 1e-9 * first.gain:
        _, parent, side, cut = heapq.heappop(waiting)
        children[parent, side] = len(cuts)
        for side, rows in enumerate(cut.sides):
            best = _best_cut(X, target, rows)
            heapq.heappush(waiting, (-best.gain, len(cuts), side, best))
        cuts.append(cut)
    leaf, stack = 0, [(0, 1), (0, 0)] * bool(cuts)
    while stack:
        if (child := children[place := stack.pop()]) >= 0:
            stack += [(child, 1), (child, 0)]
        else:
            children[place] = leaf = leaf - 1
    return cuts, children[: len(cuts)]


def _best_cut(whole: np.ndarray, target: np.ndarray, rows: np.ndarray) -> Cut:
    if len(rows) < 2 * LEAST_IN_CELL or not (X := whole[rows]).size:
        return Cut(0.0)
    order, left = X.argsort(axis=0, kind="stable"), np.arange(1, len(X))[:, None]
    ordered, sums = (
        np.take_along_axis(X, order, 0),
        (target[rows] - target[rows].mean(axis=0))[order[:-1]].cumsum(axis=0),
    )
    middles = ordered[:-1] / 2 + ordered[1:] / 2
    allowed = (
        (ordered[:-1] < middles)
        & (middles < ordered[1:])
        & (np.minimum(left, len(X) - left) >= LEAST_IN_CELL)
    )
    gains = allowed * np.einsum("ijk,ijk->ij", sums, sums) * len(X) / (left * (len(X) - left))
    # Of equal cuts the first column's is taken, whatever the last bits of their sums.
    column, row = divmod(int(np.argmax(gains.max() * (1 - 1e-9) <= gains.T)), len(gains))
    sides = tuple(np.split(rows[order[:, column]], [row + 1]))
    return Cut(float(gains[row, column]), column, float(middles[row, column]), sides)


@stored_as("tree on columns")
@dataclass(frozen=True, eq=False)
class ColumnTree:
    ranks: list[np.ndarray]  # by column; see `as_numbers`
    columns: np.ndarray  # of each cut
    thresholds: np.ndarray
    children: np.ndarray  # cuts x 2: a later cut, or -1 less the number of a cell

    def cells(self, values: np.ndarray) -> np.ndarray:
        X, rows = as_numbers(values, self.ranks), np.arange(len(values))
        if len(X) == 1:  # a stream's row: test every cut at once, and walk in plain Python
            right, node = (X[0, self.columns] > self.thresholds).tolist(), 0 if len(self.columns) else -1
            while node >= 0:
                node = self.children.item(node, int(right[node]))
            return np.array([-1 - node])
        nodes = np.full(len(X), 0 if len(self.columns) else -1)
        while len(rows := rows[nodes[rows] >= 0]):
            at = nodes[rows]
            nodes[rows] = self.children[at, (X[rows, self.columns[at]] > self.thresholds[at]).astype(int)]
        return -1 - nodes

    def shape(self, X: np.ndarray, levels: int) -> tuple[np.ndarray, np.ndarray]:
        """In preorder: each node's column from 1, or 0 for a cell; and each cut's rank among these rows."""
        nodes, stack = [], [0 if len(self.columns) else -1]
        while stack:
            nodes.append(node := stack.pop())
            stack += self.children[node, ::-1].tolist() if node >= 0 else []
        numbers, cuts = dict[int, int](), [node for node in nodes if node >= 0]
        columns = [0 if at < 0 else numbers.setdefault(self.columns[at], len(numbers) + 1) for at in nodes]
        shares = np.array([np.mean(X[:, self.columns[at]] <= self.thresholds[at]) for at in cuts])
        return np.array(columns), (shares * levels).astype(int).clip(0, levels - 1)


def boxes_of(columns: np.ndarray, ranks: np.ndarray, levels: int) -> np.ndarray:
    """From a `shape`, the middle of each cell on each column that is cut, from 0 to 1."""
    count, borders = columns.max(), iter((ranks + 0.5) / levels)
    middles, stack = [], [np.array([np.zeros(count), np.ones(count)])]
    for column in columns.tolist():
        box = stack.pop()
        if column:
            left, right = box.copy(), box.copy()
            left[1, column - 1] = right[0, column - 1] = next(borders)
            stack += [right, left]
        else:
            middles.append(box.mean(axis=0))
    return np.array(middles)


@stored_as("tree on outputs")
@dataclass(frozen=True, eq=False)
class Centres:
    """A row's cell is that of the nearest. Single values are in order."""

    centres: np.ndarray

    def cells(self, values: np.ndarray) -> np.ndarray:
        if values.shape[1] == 1:
            return ((self.centres[1:, 0] + self.centres[:-1, 0]) / 2).searchsorted(values[:, 0])
        from scipy.spatial.distance import cdist

        parts = np.array_split(values, 1 + len(values) // _CHUNK)
        return np.concatenate([cdist(part, self.centres, "sqeuclidean").argmin(axis=1) for part in parts])


@stored_as("column ranks")
@dataclass(frozen=True, eq=False)
class Ranks:
    """Some of an agent's columns, each as a rank from 0 to 1 among the training rows."""

    columns: np.ndarray
    places: list[np.ndarray]  # see `as_numbers`
    knots: list[np.ndarray]  # some values above their ranks

    @classmethod
    def learn(cls, X: np.ndarray, columns: np.ndarray, places: list[np.ndarray]) -> "Ranks":
        knots = []
        for ordered in np.sort(X[:, columns], axis=0).T:
            values = np.unique(ordered[np.linspace(0, len(X) - 1, 256).astype(int)])
            ranks = (ordered.searchsorted(values) + ordered.searchsorted(values, "right")) / (2 * len(X))
            knots.append(np.array([values, ranks]))
        return cls(columns, [places[column] for column in columns], knots)

    def of(self, values: np.ndarray) -> np.ndarray:
        X = as_numbers(values[:, self.columns], self.places)
        for column, knots in zip(X.T, self.knots, strict=True):
            column[:] = np.interp(column, *knots)
        return X


__getattr__ = former_class  # earlier releases stored classes from here
