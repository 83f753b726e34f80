"""An onlooker who sees some values for each row, and knows the truth for two rows in three.

It fits the truth from those values, with a linear model and with trees, and the better of the two is scored
on the other rows. A cleverer onlooker would do better, so a score is a lower bound.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from colonnade.agents.coded import Coded
from colonnade.agents.fitter import Fitter
from colonnade.agents.learners import Learner
from colonnade.agents.model import Rows
from colonnade.metrics import measure
from colonnade.protocol.seeds import generator
from colonnade.protocol.wire import FUSION

STAGES = ("training", "prediction")
MOST_SENDINGS = 64  # of one kind's values for the same row
MOST_ROWS, LEAST_ROWS = 4000, 12
TREE_FEATURES = 16  # the trees see only the values that are most like the truth, to be quick
CATEGORIES = 10  # of a text column, the commonest are rebuilt
MOST_CELLS, MOST_INDICATORS = 128, 512  # whole numbers are read as categories too: of one column, and in all
REBUILT = 0.995  # past this R², trees can add nothing worth their time
AGENT_ROWS = 1500  # that an agent's view is scored on; there are many more of those than of the fusion rank's
MOST_TREES = 200  # pairs of a viewing agent and a column, past which agents' views get only the linear model
MOST_AGENTS = 32  # past which an agent's view is scored only for the agents that sent to it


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


@dataclass(frozen=True, eq=False)
class Evidence:
    """About one sample of rows: those of training, or those that were predicted."""

    messages: Sequence[Message]
    columns: dict[int, list[np.ndarray]]  # by agent, wherever they are at hand
    labels: dict[int, np.ndarray]  # by party, wherever it had them


def by_viewer(
    stages: Sequence[Evidence], parties: int, holder: int | None, seed: int
) -> dict[int, dict[int, dict[str, float | None]]]:
    """By viewer and agent, the R² of its `median` and `worst` column, and the worst's before any message.

    The worst is also given for each of the `STAGES` apart, or None where that shows the viewer nothing.
    """
    found: dict[int, dict[int, dict[str, float | None]]] = {viewer: {} for viewer in range(parties)}
    for viewer in found:
        site = {FUSION, holder} if holder is not None and viewer in (FUSION, holder) else {viewer}
        scores = defaultdict[int, dict[str, np.ndarray]](dict)  # by stage: before and after x columns
        for name, stage in zip(STAGES, stages, strict=False):
            for agent, now in _score(stage, viewer, site, parties, stage is stages[0], seed):
                scores[agent][name] = now
        for agent, by_stage in scores.items():
            before, after = np.max(list(by_stage.values()), axis=0)
            figures = {"median": np.median(after), "worst": after.max(), "floor": before.max()}
            figures |= {name: own[1].max() for name, own in by_stage.items()}
            rounded = {name: round(float(figure), 4) for name, figure in figures.items()}
            found[viewer][agent] = dict.fromkeys(STAGES) | rounded
    return found


def _score(
    stage: Evidence, viewer: int, site: set[int], parties: int, first: bool, seed: int
) -> Iterator[tuple[int, np.ndarray]]:
    """`site` are the ranks that sit with the viewer.

    A later stage counts only if it shows the viewer anything.
    """
    heard = [message for message in stage.messages if site.intersection(message.receivers)]
    count = len(next(iter(stage.columns.values()))[0])
    rows = np.flatnonzero(travelled(heard, count))
    if len(rows) < LEAST_ROWS:
        heard, rows = [], np.arange(count if first else 0)
    agents = [agent for agent in stage.columns if agent != viewer and len(rows)]
    quick = viewer != FUSION and (parties - 1) * sum(map(len, stage.columns.values())) > MOST_TREES
    if viewer != FUSION:
        rows = rows[:AGENT_ROWS]
        if parties > MOST_AGENTS + 1:
            agents = [agent for agent in agents if any(message.sender == agent for message in heard)]
    views: dict[bool, list[Onlooker | None]] = {}
    for agent in agents:
        if (at_home := agent in site) not in views:
            owners = sorted(site.intersection(stage.columns) - {agent})
            prior = [np.empty((count, 0)), *(column for owner in owners for column in stage.columns[owner])]
            prior += [stage.labels[min(site)]] if min(site) in stage.labels else []
            views[at_home] = [
                Onlooker.at(rows, told, np.hstack(prior), seed, not quick) for told in ([], heard)
            ]
        before, after = views[at_home]
        floor = _rebuilt(before, stage.columns[agent])
        yield (
            agent,
            np.array([floor, np.maximum(floor, _rebuilt(after, stage.columns[agent])) if heard else floor]),
        )


def _rebuilt(view: Onlooker | None, columns: list[np.ndarray]) -> list[float]:
    return [view.r2(column[view.rows]) if view else 0.0 for column in columns]
