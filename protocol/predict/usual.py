"""What was usual in training, for the guard and for drift: how outputs went together, and columns stood."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from colonnade.agents.columns import Encoder, NumberColumn
from colonnade.agents.model import Rows
from colonnade.plugins import stored_as

FEWEST_ROWS = 50  # with fewer, training says too little of what is usual
FEWEST_AGENTS = 3  # of two that disagree, either may be right
MOST_OUTPUTS = 512  # of all agents together; the consensus holds their square
FOLDS = 4
LIMIT = 0.999  # the quantile of training's distances; the greatest would let one wild row blind the guard
SAMPLE = 4096  # rows at a time
BY_CHANCE = 1e-7  # that a sound column stands still for longer than it is allowed
RUN_MARGIN = 2  # times the longest that it stood still in training
LEAST_SHARE = 0.04  # of an agent's columns: among very many, some are bound to be rightly constant
RESTLESS = 0.8  # a column that repeats itself more often than this may stand still for any time
BLOCK = 10  # rows that are weighed together for drift
AT_REST = 0.03  # the freshness of a block, below which an agent is
STRETCH = 50  # rows, over which training's swings are measured
SLACK, ROUGH = 0.5, 0.6  # standard deviations that no sign counts within; and more, for outputs known roughly
FAINT = 0.03  # of an output, in standard units: what moves less may only be rounded another way
CLIP = 3.0  # standard deviations, so that no few rows are evidence


@stored_as("swings")
@dataclass(frozen=True, eq=False)
class Swings:
    """How far each of `Consensus.signs` strayed over a stretch of the training rows, in the table's order.

    So seasons, and a table that is sorted, are no drift when they come again.
    """

    centre: np.ndarray
    spread: np.ndarray
    slack: np.ndarray
    thinning: float  # the rows of the table for each of those that it was learned from
    restless: np.ndarray  # by agent: whether its outputs bear on the labels, and never came to rest

    @classmethod
    def learn(
        cls, signs: np.ndarray, weights: np.ndarray, thinning: float, restless: np.ndarray, rough: bool
    ) -> Swings:
        centre = np.average(signs, 0, weights)
        spread = np.sqrt(np.average(np.square(signs - centre), 0, weights)).clip(0.4) + 0.1
        swings = cls(centre, spread, np.zeros(len(centre)), thinning, restless)
        sums = np.cumsum(np.c_[swings.excess(signs), np.ones(len(signs))] * weights[:, None], axis=0)
        stretches = sums[STRETCH - 1 :] - np.r_[0 * sums[:1], sums[:-STRETCH]]
        furthest = (stretches[:, :-1] / stretches[:, -1:]).max(axis=0) + 0.1
        return replace(swings, slack=furthest.clip(SLACK + ROUGH * rough + 3 / math.sqrt(len(signs))))

    def excess(self, signs: np.ndarray) -> np.ndarray:
        return np.asarray(((signs - self.centre) / self.spread).clip(-CLIP, CLIP) - self.slack)


@stored_as("consensus")
@dataclass(frozen=True, eq=False)
class Consensus:
    """How the agents' outputs went together in training, as one Gaussian.

    An agent's distance is that of its outputs from their regression on the others', squared and in units of
    what the regression leaves. The limit comes from rows that the regression did not see.
    """

    owners: np.ndarray  # the agent of each column
    mean: np.ndarray
    precision: np.ndarray
    limit: np.ndarray  # by agent, in order
    swings: Swings | None = None

    @classmethod
    def learn(
        cls,
        outputs: Mapping[int, np.ndarray],
        rows: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        y: np.ndarray | None = None,
        rough: bool = False,
    ) -> Consensus | None:
        """None where there are too few rows to tell, or too many outputs.

        They are for these training `rows`, which stand for so many each and have the labels `y`. `rough`
        outputs are only near those that the agents will send.
        """
        owners = np.array([agent for agent, z in sorted(outputs.items()) for _ in range(z.shape[1])], int)
        if not outputs or len(owners) > MOST_OUTPUTS:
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
        limit = np.quantile(distances, LIMIT, axis=0) + np.bincount(owners)[np.unique(owners)]
        # The greatest of a few rows says little of the greatest of many.
        consensus = cls(owners, *_gaussian(Z), limit * max(1, 1000 / len(Z)) ** 0.5)
        rows = np.arange(len(Z)) if rows is None else rows
        order, weights = rows.argsort(), np.ones(len(Z)) if weights is None else weights
        signs = consensus.signs(Z)[0]
        for fold in range(FOLDS):  # rows agree best with their own fit
            held = np.arange(len(Z)) % FOLDS == fold
            signs[held, -1] = cls(owners, *_gaussian(Z[~held]), limit).signs(Z[held])[0][:, -1]
        restless = consensus.freshness(signs[order]).min(axis=0) > AT_REST
        restless &= y is not None and consensus.means(_bears_on(Z, y)) > 0
        swings = Swings.learn(signs[order], weights[order], (rows.max() + 1) / len(Z), restless, rough)
        return replace(consensus, swings=swings)

    def signs(self, Z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, what would rise with drift; and each agent's distance, by the column.

        The signs are each output, each output's negative, each agent's spread, and last the discord of all.
        """
        standard = ((Z - self.mean) / np.sqrt(self.variances + FAINT**2)).clip(-CLIP, CLIP)
        squares = np.square(self.residuals(Z, np.ones(len(self.agents), bool)))
        distances = self.means(squares * (self.unexplained / (self.unexplained + FAINT**2)))
        discord = np.log(distances.mean(axis=1) + 0.1)
        return np.column_stack([standard, -standard, self.means(abs(standard)), discord]), distances

    def freshness(self, signs: np.ndarray) -> np.ndarray:
        """How much each agent's outputs change within each whole block. Independent rows give about 1."""
        blocks = signs[: len(signs) - len(signs) % BLOCK, : len(self.owners)].reshape(
            -1, BLOCK, len(self.owners)
        )
        return self.means(np.square(np.diff(blocks, axis=1)).mean(axis=1)) / 2

    @cached_property
    def agents(self) -> np.ndarray:
        return np.unique(self.owners)

    @cached_property
    def places(self) -> np.ndarray:
        """Of each column's agent, among `agents`."""
        return self.agents.searchsorted(self.owners)

    @cached_property
    def variances(self) -> np.ndarray:
        return np.diag(np.linalg.inv(self.precision))

    @cached_property
    def unexplained(self) -> np.ndarray:
        """Each column's variance, given all the other agents'."""
        owned = (self.owners == agent for agent in self.agents)
        return np.concatenate([np.linalg.inv(self.precision[np.ix_(own, own)]).diagonal() for own in owned])

    @cached_property
    def explained(self) -> np.ndarray:
        """By agent, the share of its outputs' variance that the others' explain."""
        return 1 - self.means(self.unexplained / self.variances)

    def means(self, values: np.ndarray) -> np.ndarray:
        """By agent, of a value for each column along the last axis."""
        firsts = self.owners.searchsorted(self.agents)
        return np.asarray(np.add.reduceat(values, firsts, axis=-1, dtype=float) / np.bincount(self.places))

    def residuals(self, Z: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Of one row's outputs, standardized, among the agents that are `present`. The others' are 0."""
        key = present.tobytes()
        if key not in self._whitenings:
            if len(self._whitenings) >= 16:
                del self._whitenings[next(iter(self._whitenings))]
            self._whitenings[key] = _whitening(self.precision, self.owners, present[self.places])
        return np.asarray((Z - self.mean) @ self._whitenings[key])

    def distances(self, residuals: np.ndarray) -> np.ndarray:
        """By agent."""
        return np.bincount(self.places, np.square(residuals))

    @cached_property
    def _whitenings(self) -> dict[bytes, np.ndarray]:
        return {}


def can_vouch(consensus: Consensus | None) -> bool:
    """Whether the agents are enough for the guard."""
    return consensus is not None and len(consensus.agents) >= FEWEST_AGENTS


def _bears_on(Z: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Which outputs clearly go with the labels. An agent that knows nothing may rightly be constant."""
    z, labels = ((own - own.mean(axis=0)) / (own.std(axis=0) + 1e-9) for own in (Z, y))
    return np.asarray(abs(z.T @ labels / len(Z)).max(axis=1) > max(0.15, 5 / math.sqrt(len(Z))))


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


@stored_as("habits")
@dataclass(frozen=True, eq=False)
class ColumnRuns:
    """How an agent's columns of numbers behaved in training. The last four also cover the row as a whole."""

    places: np.ndarray
    spread: np.ndarray
    filler: np.ndarray  # what stands for a gap, and so is no reading
    commonest: np.ndarray  # of the values that repeat the row before
    longest_rest: np.ndarray  # rows for which the commonest value may stand
    longest_run: np.ndarray  # and any other

    @classmethod
    def learn(cls, encoder: Encoder, rows: Rows) -> ColumnRuns:
        places, values = encoder.number_places, rows.coded.values
        values = values if rows.present.all() or not rows.present.any() else values[rows.present]
        filler = [
            *(column.median for column in encoder.columns if isinstance(column, NumberColumn)),
            math.inf,
        ]
        columns = [*(values[:, place] for place in places), fingerprints(values)]
        commonest, rest, run = np.array([_runs(*pair) for pair in zip(columns, filler, strict=True)]).T
        spread = np.array([column.std() for column in columns[:-1]])
        return cls(places, spread, np.array(filler), commonest, rest, run)


class Stillness:
    """Call it with an agent's rows in their order, all at once or a few at a time."""

    def __init__(self, habits: ColumnRuns | None) -> None:
        self._habits, self._last, self._run = habits, np.array(math.nan), np.array(0)
        self._still = False

    def __call__(self, rows: Rows) -> np.ndarray:
        """On which of them a column has stood still for longer than it is allowed. A gap ends nothing."""
        still = np.zeros(len(rows), bool)
        if (habits := self._habits) is None:
            return still
        values = rows.coded.values
        readings = np.concatenate([values.take(habits.places, axis=1), fingerprints(values)[:, None]], axis=1)
        for row, reading in enumerate(readings):
            if rows.present[row]:
                self._last, self._run = reading, self._run * (reading == self._last) + 1
                self._still = (self._run > habits.longest_run).any() and self._too_long(habits)
            still[row] = self._still
        return still

    def _too_long(self, habits: ColumnRuns) -> bool:
        allowed = np.where(self._last == habits.commonest, habits.longest_rest, habits.longest_run)
        read = self._last != habits.filler
        read[-1] = read.all()  # a row with gaps has less that could change
        still = (self._run > allowed) & read
        return bool(still[-1] or still.mean() >= LEAST_SHARE)


def fingerprints(values: np.ndarray) -> np.ndarray:
    """A number for each row that changes when any value does. The order of the sum is fixed."""
    if len(values) > SAMPLE:
        return np.concatenate(
            [fingerprints(part) for part in np.array_split(values, len(values) // SAMPLE + 1)]
        )
    return (
        (values * _factors(values.shape[1])).cumsum(axis=1)[:, -1] if values.size else np.zeros(len(values))
    )


@cache
def _factors(count: int) -> np.ndarray:
    return np.sqrt(np.arange(count) + np.pi)


def _runs(column: np.ndarray, filler: float) -> tuple[float, float, float]:
    """The commonest repeat, the most rows for which it may stand, and the most for any other."""
    starts = np.flatnonzero(np.r_[True, column[1:] != column[:-1]])
    lengths, values = np.diff(starts, append=len(column)), column[starts]
    repeated = np.repeat(values, (lengths - 1) * (values != filler))
    distinct, counts = np.unique(repeated, return_counts=True)
    commonest = distinct[counts.argmax()] if len(counts) else math.inf
    if len(column) < FEWEST_ROWS or len(starts) < (1 - RESTLESS) * len(column):
        return commonest, math.inf, math.inf
    others = _allowed(lengths[(values != commonest) & (values != filler)])
    return commonest, max(others, _allowed(lengths[values == commonest])), others


def _allowed(lengths: np.ndarray) -> float:
    repeats = (lengths.sum() - len(lengths) + 1) / (lengths.sum() + 2)
    return max(RUN_MARGIN * lengths.max(initial=1), math.ceil(math.log(BY_CHANCE) / math.log(repeats)))
