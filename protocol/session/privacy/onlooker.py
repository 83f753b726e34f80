"""An onlooker who sees some values for each row, and knows the truth for two rows in three.

It fits the truth from those values, with a linear model and with trees, and the better of the two is scored
on the other rows. A cleverer onlooker would do better, so a score is a lower bound.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from colonnade.agents.coded import Coded
from colonnade.agents.fitter import Fitter
from colonnade.agents.learners.learner import Learner
from colonnade.agents.model import Rows
from colonnade.metrics import measure
from colonnade.protocol.session.streams import generator

MOST_SENDINGS = 64  # of one kind's values for the same row
MOST_ROWS, LEAST_ROWS = 4000, 12
TREE_FEATURES = 16  # the trees see only the values that are most like the truth, to be quick
CATEGORIES = 10  # of a text column, the commonest are rebuilt
MOST_CELLS, MOST_INDICATORS = 128, 512  # whole numbers are read as categories too: of one column, and in all
REBUILT = 0.995  # past this R², trees can add nothing worth their time


class Message(NamedTuple):
    sender: int
    receivers: tuple[int, ...]
    kind: str
    rows: np.ndarray
    values: np.ndarray  # a row for each


def travelled(messages: Sequence[Message], count: int) -> np.ndarray:
    mask = np.zeros(count, bool)
    for message in messages:
        mask[message.rows] = True
    return mask


class Onlooker:
    def __init__(
        self, rows: np.ndarray, numbers: np.ndarray, cells: np.ndarray, seed: int, trees: bool
    ) -> None:
        self.rows, self.seed, self.known, self.uses_trees = rows, seed, 2 * len(rows) // 3, trees
        self._cells, self._counts = cells, cells.max(axis=0, initial=0) + 1
        seen = np.hstack(
            [numbers, *(np.eye(count)[own] for count, own in zip(self._counts, cells.T, strict=True))]
        )
        self.seen = (seen - seen.mean(axis=0)) / seen.std(axis=0)
        self._numbers = numbers.shape[1]
        self._basis = np.linalg.svd(self.seen[: self.known], full_matrices=False)

    @classmethod
    def of(cls, messages: Sequence[Message], count: int, seed: int) -> "Onlooker | None":
        """For some of the rows that the messages are about."""
        rows = generator(seed, "audit").permutation(np.flatnonzero(travelled(messages, count)))[:MOST_ROWS]
        return cls.at(rows, messages, np.empty((count, 0)), seed)

    @classmethod
    def at(
        cls, rows: np.ndarray, messages: Sequence[Message], prior: np.ndarray, seed: int, trees: bool = True
    ) -> "Onlooker | None":
        """`prior` is what it knew before, of every row. None where there is too little to score."""
        if len(rows) < LEAST_ROWS:
            return None
        told = _tabulate(messages, rows, len(prior))
        numbers = np.hstack([np.where(np.isnan(told), np.nanmean(told, axis=0), told), prior[rows]])
        numbers = numbers[:, np.ptp(numbers, axis=0) > 1e-9 * np.abs(numbers).max(axis=0)]
        return cls(rows, numbers, _as_cells(told), seed, trees) if numbers.size else None

    def r2(self, truth: np.ndarray) -> float:
        held, best = truth[self.known :], 0.0
        if spread := np.square(held - held.mean(axis=0)).sum():
            for fit in (self._linear, self._trees)[: 1 + self.uses_trees]:
                if best < REBUILT:
                    best = max(best, 1 - np.square(held - fit(truth)).sum() / spread)
        return float(best)

    def auc(self, codes: np.ndarray, classes: int) -> float:
        truth, held = np.eye(classes)[codes], codes[self.known :]
        guesses = [self._linear(truth), self._trees(truth[:, int(classes == 2) :])]
        guesses[1] = np.hstack([-guesses[1], guesses[1]]) if classes == 2 else guesses[1]
        return max(0.5, *(measure(held, held, guess, ["auc"])["auc"] or 0.5 for guess in guesses))

    def _linear(self, truth: np.ndarray) -> np.ndarray:
        """Ridge regression, with the penalty that leaving each known row out prefers."""
        left, sizes, right = self._basis
        mean = truth[: self.known].mean(axis=0)
        centred = truth[: self.known] - mean
        projected = left.T @ centred

        def left_out_error(penalty: float) -> float:
            share = sizes**2 / (sizes**2 + penalty)
            leverage = np.square(left) @ share
            return np.square(
                (centred - left @ (share[:, None] * projected)) / (1 - leverage + 1e-9)[:, None]
            ).sum()

        penalty = min(self.known * np.logspace(-8, 1, 7), key=left_out_error)
        return mean + self.seen[self.known :] @ right.T @ (
            (sizes / (sizes**2 + penalty))[:, None] * projected
        )

    def _trees(self, truth: np.ndarray) -> np.ndarray:
        known = truth[: self.known]
        likeness = np.square(self.seen[: self.known].T @ (known - known.mean(axis=0))).sum(axis=1)
        of_numbers, *of_cells = np.split(likeness, self._numbers + np.r_[0, self._counts.cumsum()][:-1])
        numbers = np.argsort(-of_numbers, kind="stable")[:TREE_FEATURES]
        cells = np.argsort([-own.sum() for own in of_cells], kind="stable")[: TREE_FEATURES // 2]
        widths = (*[0] * len(numbers), *self._counts[cells].tolist())
        rows = Rows(Coded(np.hstack([self.seen[:, numbers], self._cells[:, cells]]), widths))
        model = Fitter(rows, Learner(), self.seed).fit(known, np.arange(self.known))
        return rows.outputs(model, np.arange(self.known, len(truth)))


def _tabulate(messages: Sequence[Message], rows: np.ndarray, count: int) -> np.ndarray:
    """For these rows, a block of columns for each kind's first sending, another for its second, and so on."""
    place = np.full(count, -1)
    place[rows] = np.arange(len(rows))
    times: defaultdict[tuple[int, str, int], np.ndarray] = defaultdict(lambda: np.zeros(len(rows), int))
    blocks: dict[tuple[int, str, int, int], np.ndarray] = {}
    for message in messages:
        wanted, width = place[message.rows] >= 0, message.values.shape[1]
        at, values, source = (
            place[message.rows][wanted],
            message.values[wanted],
            (message.sender, message.kind, width),
        )
        sent = times[source]
        for time in np.unique(sent[at]):
            if time * width < MOST_SENDINGS * 4 and time < MOST_SENDINGS:
                block = blocks.setdefault((*source, time), np.full((len(rows), width), np.nan))
                block[at[sent[at] == time]] = values[sent[at] == time]
        sent[at] += 1
    return np.hstack([np.empty((len(rows), 0)), *blocks.values()])


def _as_cells(table: np.ndarray) -> np.ndarray:
    """The columns that hold a few whole numbers, such as cells or votes, renumbered from 0."""
    cells, indicators = [np.empty((len(table), 0), int)], 0
    for column in np.nan_to_num(table, nan=-1).T:
        if not (column % 1).any():
            levels, numbers = np.unique(column, return_inverse=True)
            if 2 < len(levels) <= min(MOST_CELLS, MOST_INDICATORS - indicators, len(table) // 4):
                cells.append(numbers[:, None])
                indicators += len(levels)
    return np.hstack(cells)


def as_numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biuf":
        values = column.astype(float)
        return np.nan_to_num(values.fillna(values.median()).to_numpy(float))[:, None]
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    return (codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:CATEGORIES]).astype(float)
