"""The guard: an agent whose sensors seem broken counts as absent, until they seem sound again.

There are two checks, and neither costs a byte of training.

- At home, each agent compares its columns with their `Habits` in training. A row is doubted if a value lies
  far outside its range; in a stream, also while a value has stood still for longer than it ever does.
- The fusion rank compares each agent's output with what the others' imply, by the `Consensus` of the
  outputs that it held in training. A row is doubted if they are further apart than they ever were; in a
  stream, also while they are unusually far apart on most recent rows.

In a batch, a row is judged by itself. In a stream it is judged by itself and the rows before it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from colonnade.agents.columns import Encoder, NumberColumn
from colonnade.agents.model import Rows
from colonnade.storable import stored_as

SAMPLE = 4096  # rows, that quantiles and the commonest value are taken from
FEWEST_ROWS = 50  # with fewer, training says too little of what is usual
FENCE = 1.0  # how far past its range a value may lie, in ranges,
TAIL_FENCE = 10.0  # and further, in lengths of its tail's last hundredth
BY_CHANCE = 1e-7  # that a sound column stands still for long enough to be doubted
RUN_MARGIN = 2  # times the longest that it stood still in training
NEAR_MEDIAN, IDLE_RUN = 0.2, 150  # within so many deviations it looks like a filled gap, and has so many rows
RESTLESS = 0.8  # a column that repeats itself more often than this may stand still for any time

FEWEST_AGENTS = 3  # of two that disagree, either may be right
MOST_OUTPUTS = 512  # of all agents together; the consensus holds their square
FOLDS = 4
MARGIN = 2.0  # times the greatest squared distance in training,
FAR = 8.0  # or times an unusual one if that is less, so that one wild row does not blind the guard
UNUSUAL = 0.99  # the quantile of training's distances above which a row counts against an agent
MEMORY = 200  # rows of a stream, about, that count as recent; sound sensors have odd spells of dozens
PROBATION = 25  # the same for an agent that is set aside, so that it is soon taken back
SET_ASIDE, TAKEN_BACK = 0.6, 0.3  # shares of the recent rows that were unusual

NAMED_SHARE, NAMED_ROWS, NAMED_RUN = 0.1, 3, 24  # set aside on fewer rows, an agent met only odd ones


def number_columns(encoder: Encoder) -> np.ndarray:
    """Where the agent's numbers lie among its coded columns, apart from the flags of gaps."""
    starts = np.cumsum([0, *(len(column.widths) for column in encoder.columns)])[:-1]
    return starts[[isinstance(column, NumberColumn) for column in encoder.columns]].astype(int)


@stored_as("habits")
@dataclass(frozen=True, eq=False)
class Habits:
    """How an agent's columns of numbers behaved in training. The last four also cover the row as a whole."""

    places: np.ndarray
    spread: np.ndarray
    low: np.ndarray  # the fences
    high: np.ndarray
    tamed: np.ndarray  # 2 x columns: what the encoder makes of wild cells, unless training had some
    filler: np.ndarray  # what stands for a gap, and so is no reading
    commonest: np.ndarray
    longest_rest: np.ndarray  # rows for which the commonest value may stand
    longest_run: np.ndarray  # and any other

    @classmethod
    def learn(cls, encoder: Encoder, rows: Rows) -> Habits:
        places, values = number_columns(encoder), rows.coded.values
        values = values if rows.present.all() or not rows.present.any() else values[rows.present]
        numbers = [column for column in encoder.columns if isinstance(column, NumberColumn)]
        filler = [*(column.median for column in numbers), math.inf]
        columns = [*(values[:, place] for place in places), _fingerprints(values)]
        ranges = np.array([_range(column) for column in columns[:-1]]).reshape(-1, 3)
        runs = np.array([_runs(*pair) for pair in zip(columns, filler, strict=True)])
        (spread, low, high), (commonest, rest, run) = ranges.T, runs.T
        tamed = np.array([_tamed(*pair) for pair in zip(numbers, columns, strict=False)]).reshape(-1, 2).T
        return cls(places, spread, low, high, tamed, np.array(filler), commonest, rest, run)


class AgentGuard:
    """An agent's side. With `stream`, it must be shown the rows in their order."""

    def __init__(self, habits: Habits | None, stream: bool = False) -> None:
        self._habits, self._stream = habits, stream
        self._last, self._run = np.array(math.nan), np.array(0)
        self._of_others: FusionGuard | None = None

    def of_others(self, consensus: Consensus | None) -> FusionGuard:
        """For an agent that hears the others' outputs in the fusion rank's place."""
        self._of_others = self._of_others or FusionGuard(consensus, self._stream)
        return self._of_others

    def doubts(self, rows: Rows) -> np.ndarray:
        if (habits := self._habits) is None:
            return np.zeros(len(rows), bool)
        values = rows.coded.values
        numbers = values.take(habits.places, axis=1)
        doubted = ((numbers < habits.low) | (numbers > habits.high)).any(axis=1)
        doubted |= (numbers[:, None] == habits.tamed).any(axis=(1, 2))
        if self._stream:
            readings = np.concatenate([numbers, _fingerprints(values)[:, None]], axis=1)
            for row in rows.present.nonzero()[0].tolist():
                doubted[row] |= self._stands_still(habits, readings[row])
        return doubted & rows.present

    def _stands_still(self, habits: Habits, reading: np.ndarray) -> bool:
        self._last, self._run = reading, self._run * (reading == self._last) + 1
        if not (self._run > habits.longest_run).any():
            return False
        allowed = np.where(reading == habits.commonest, habits.longest_rest, habits.longest_run)
        idle = np.abs(reading[:-1] - habits.filler[:-1]) < NEAR_MEDIAN * habits.spread
        still = (self._run > allowed) & (reading != habits.filler)
        return bool((still & (~np.append(idle, idle.any() & idle.all()) | (self._run > IDLE_RUN))).any())


def _fingerprints(values: np.ndarray) -> np.ndarray:
    """A number for each row that changes when any value does. The order of the sum is fixed."""
    if len(values) > SAMPLE:
        return np.concatenate(
            [_fingerprints(part) for part in np.array_split(values, len(values) // SAMPLE + 1)]
        )
    return (
        (values * _factors(values.shape[1])).cumsum(axis=1)[:, -1] if values.size else np.zeros(len(values))
    )


@cache
def _factors(count: int) -> np.ndarray:
    return np.sqrt(np.arange(count) + np.pi)


def _tamed(known: NumberColumn, column: np.ndarray) -> np.ndarray:
    ends = np.array([-math.inf, math.inf])
    tamed = known.fences.tamed(ends) if known.fences else ends
    return np.where([tamed[0] < column.min(), tamed[1] > column.max()], tamed, ends)


def _range(column: np.ndarray) -> tuple[float, float, float]:
    """The standard deviation and the fences."""
    least, most = column.min(), column.max()
    if len(column) < FEWEST_ROWS or least == most:
        return column.std(), -math.inf, math.inf
    some = np.sort(column[:: math.ceil(len(column) / SAMPLE)])
    tail, span = max(len(some) // 100, 5), FENCE * (most - least)
    low, high = least - TAIL_FENCE * (some[tail] - least), most + TAIL_FENCE * (most - some[-1 - tail])
    return column.std(), low - span, high + span


def _runs(column: np.ndarray, filler: float) -> tuple[float, float, float]:
    """The commonest value, the most rows for which it may stand, and the most for any other."""
    starts = np.flatnonzero(np.r_[True, column[1:] != column[:-1]])
    lengths, values = np.diff(starts, append=len(column)), column[starts]
    distinct, counts = np.unique(column[:: math.ceil(len(column) / SAMPLE)], return_counts=True)
    commonest = distinct[counts.argmax()]
    if len(column) < FEWEST_ROWS or len(starts) < (1 - RESTLESS) * len(column):
        return commonest, math.inf, math.inf
    others = _allowed(lengths[(values != commonest) & (values != filler)])
    return commonest, max(others, _allowed(lengths[values == commonest]) if counts.max() > 5 else 0), others


def _allowed(lengths: np.ndarray) -> float:
    repeats = (lengths.sum() - len(lengths) + 1) / (lengths.sum() + 2)
    return max(RUN_MARGIN * lengths.max(initial=1), math.ceil(math.log(BY_CHANCE) / math.log(repeats)))


@stored_as("consensus")
@dataclass(frozen=True, eq=False)
class Consensus:
    """How the agents' outputs went together in training, as one Gaussian.

    An agent's distance is that of its outputs from their regression on the others', squared and in units of
    what the regression leaves. The two limits come from rows that the regression did not see.
    """

    owners: np.ndarray  # the agent of each column
    mean: np.ndarray
    precision: np.ndarray
    unusual: np.ndarray  # by agent, in order
    limit: np.ndarray

    @classmethod
    def learn(cls, outputs: Mapping[int, np.ndarray]) -> Consensus | None:
        """None where there are too few agents or rows to tell."""
        owners = np.array([agent for agent, z in sorted(outputs.items()) for _ in range(z.shape[1])], int)
        if len(outputs) < FEWEST_AGENTS or len(owners) > MOST_OUTPUTS:
            return None
        Z = np.hstack([z for _, z in sorted(outputs.items())], dtype=float)
        if len(Z) < max(FEWEST_ROWS, len(owners)):
            return None
        # Folds are stretches of rows: where those follow in time, each is judged as later ones will be.
        folds, everyone, apart = np.arange(len(Z)) * FOLDS // len(Z), np.ones(len(owners), bool), []
        for fold in range(FOLDS):
            mean, precision = _gaussian(Z[folds != fold])
            apart.append(np.square((Z[folds == fold] - mean) @ _whitening(precision, owners, everyone)))
        distances = np.add.reduceat(np.vstack(apart), np.unique(owners, return_index=True)[1], axis=1)
        unusual, greatest = (
            np.quantile(distances, [UNUSUAL, 1], axis=0) + np.bincount(owners)[np.unique(owners)]
        )
        # The greatest of a few rows says little of the greatest of many.
        limit = np.minimum(MARGIN * greatest, FAR * unusual) * max(1, 1000 / len(Z)) ** 0.5
        return cls(owners, *_gaussian(Z), unusual, limit)

    @cached_property
    def agents(self) -> np.ndarray:
        return np.unique(self.owners)

    def distances(self, Z: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Of one row's outputs, among the agents that are `present`. The others' are 0."""
        places, key = self._places, present.tobytes()
        if key not in self._whitenings:
            if len(self._whitenings) >= 16:
                del self._whitenings[next(iter(self._whitenings))]
            self._whitenings[key] = _whitening(self.precision, self.owners, present[places])
        return np.bincount(places, np.square((Z - self.mean) @ self._whitenings[key]))

    @cached_property
    def _places(self) -> np.ndarray:
        return self.agents.searchsorted(self.owners)

    @cached_property
    def _whitenings(self) -> dict[bytes, np.ndarray]:
        return {}


def _gaussian(Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the precision. Fewer rows, for the columns, trust the correlations less."""
    covariance = np.atleast_2d(np.cov(Z.T))
    variances = np.diag(covariance)
    floor = np.where(variances > 1e-12, variances * (0.01 + 0.1 * Z.shape[1] / len(Z)), 1e12)
    return Z.mean(axis=0), np.linalg.inv(covariance + np.diag(floor))


def _whitening(precision: np.ndarray, owners: np.ndarray, present: np.ndarray) -> np.ndarray:
    """The matrix from centred outputs to each agent's standardized residuals, given the others present."""
    if not present.all():
        across = precision[:, ~present]
        precision = precision - across @ np.linalg.solve(across[~present], across.T)
    whitening = np.zeros_like(precision)
    single = present & (np.bincount(owners)[owners] == 1)
    whitening[:, single] = precision[:, single] / np.sqrt(np.diag(precision)[single])
    for agent in np.unique(owners[present & ~single]):
        own = owners == agent
        whitening[:, own] = np.linalg.solve(np.linalg.cholesky(precision[np.ix_(own, own)]), precision[own]).T
    return whitening * present[:, None]


class FusionGuard:
    """The fusion rank's side. It also keeps the tally of who was set aside, by either check."""

    def __init__(self, consensus: Consensus | None, stream: bool = False) -> None:
        self._consensus, self._stream = consensus, stream
        agents = 0 if consensus is None else len(consensus.agents)
        self._recent, self._suspect = np.zeros(agents), np.zeros(agents, bool)
        self._rows = 0
        self._counts, self._runs, self._lasting = dict[int, int](), dict[int, int](), set[int]()

    def doubts(self, outputs: Mapping[int, np.ndarray], heard: np.ndarray) -> np.ndarray:
        """`heard` and the result are rows x members. Each agent's outputs have a row for every row."""
        doubted = np.zeros_like(heard)
        if (consensus := self._consensus) is None:
            return doubted
        agents, widths = consensus.agents, np.bincount(consensus.owners)
        Z = np.hstack(
            [outputs[i] if i in outputs else np.zeros((len(heard), widths[i])) for i in agents.tolist()]
        )
        present = heard[:, agents]
        # In a batch, rows with the same agents go together, since each set has a regression of its own.
        for row in range(len(Z)) if self._stream else np.lexsort(present.T):
            doubted[row, agents] = self._doubts_of_row(consensus, Z[row], present[row])
        return doubted

    def _doubts_of_row(self, consensus: Consensus, Z: np.ndarray, present: np.ndarray) -> np.ndarray:
        """A broken agent makes the others look odd too, so they are judged again without the oddest."""
        trusted = present & ~self._suspect
        distances = consensus.distances(Z, trusted)
        while trusted.sum() >= FEWEST_AGENTS and (far := distances > consensus.limit).any():
            oddest = np.where(far, distances, 0).argmax()
            trusted[oddest] = False
            distances = consensus.distances(Z, trusted)
        if self._stream:
            self._remember(consensus, Z, present, trusted, distances)
        return present & ~trusted if trusted.any() else np.zeros_like(present)

    def _remember(
        self,
        consensus: Consensus,
        Z: np.ndarray,
        present: np.ndarray,
        trusted: np.ndarray,
        distances: np.ndarray,
    ) -> None:
        for agent in np.flatnonzero(present & ~trusted):
            distances[agent] = consensus.distances(Z, trusted | (np.arange(len(trusted)) == agent))[agent]
        memory = np.where(self._suspect, PROBATION, MEMORY)
        self._recent += present * ((distances > consensus.unusual) - self._recent) / memory
        self._suspect &= self._recent > TAKEN_BACK
        oddest = np.where(self._suspect, 0, self._recent).argmax()
        # If most agents are unusual, it is the world that has changed.
        if self._recent[oddest] > SET_ASIDE and 2 * (self._suspect.sum() + 1) < len(trusted):
            self._suspect[oddest] = True
            self._recent[~self._suspect] /= 2

    def tally(self, rows: int, set_aside: Mapping[int, int]) -> None:
        """So many more rows were answered, and these agents, from 0, were set aside on so many of them."""
        self._rows += rows
        self._runs = {agent: self._runs.get(agent, 0) + count for agent, count in set_aside.items() if count}
        for agent, run in self._runs.items():
            self._counts[agent] = self._counts.get(agent, 0) + set_aside[agent]
            if self._stream and run >= NAMED_RUN:
                self._lasting.add(agent)

    @property
    def aside(self) -> set[int]:
        """The agents of a stream that have been set aside for a while, and still are."""
        return {agent for agent, run in self._runs.items() if run >= NAMED_RUN}

    def notes(self, names: Sequence[str]) -> list[str]:
        least = max(NAMED_ROWS, NAMED_SHARE * self._rows)
        return [
            f"the guard set {names[agent]} aside on {count:,} of {self._rows:,} rows, where it was far from "
            "what training and the other agents imply; check its sensors"
            for agent, count in sorted(self._counts.items())
            if count >= least or agent in self._lasting
        ]
