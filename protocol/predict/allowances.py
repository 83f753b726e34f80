"""How a stream's limit of bits is shared out, when a frame is worth its bytes, and how long it stands in.

Each party has an allowance of bytes for a row, and an account into which that is paid. It sends nothing that
the account cannot pay for, so the limit holds after every row. It repeats nothing that has moved little, and
a full account lowers that bar. Nothing here looks at a later row.

A few fresh outputs serve better than many stale ones. So where the limit is low, and the combiner can make up
for absent agents, only the most telling ones are asked at all.
"""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from colonnade.fusion.combiners import Combiner, WeightedSum
from colonnade.protocol.session.job import FEWEST_SILENT_ROWS
from colonnade.protocol.wire import SHORT_HEADER

MOST_SILENT_ROWS = 10**9
TURNS = 4  # times that the poorest party can speak in `silent_rows`
PARTS = 2**16  # of a byte, in which an allowance is told
EVEN_SHARE = 0.25  # of the limit, which the parties get whatever their weights
ROWS_APART = 2.5  # agents are asked up to the number that can each speak once in so many rows
FEWEST_ASKED = 4
MEMORY = 100  # rows or frames, about, over which a value's usual step and spread are taken
NEARER, DOUBT = 0.8, 30  # old values must be nearer by this factor, plus so much over the count of rows
FIRST_LIFETIME = 6  # rows, of values that there is nothing yet to compare with
SAVINGS = 2.0  # frames' worth in the account, at which the bar is the one that a random walk would need
HALVING = 2.0  # further frames' worth that halve the bar


class RowCost(NamedTuple):
    """The bytes that a party sends for a row, beyond the roll call."""

    full: int = 0
    short: int = 0  # with floats of 16 bits
    steers: int = 0  # of frames that may steer the exchange, and so are never left out


class Grant(NamedTuple):
    """One party's part of the limit."""

    allowance: int  # `PARTS` for each row after `start`
    silent_rows: int  # for which an old value may stand in, at most
    # Where a row's bytes do not pay for all, they first go to one party after another, for its first frames.
    first_row: int = 0
    start: int = 0


def most_telling(combiner: Any, agents: list[int], bits: float, width: int) -> list[int]:
    """Whom to ask, numbered as in the combiner."""
    count = max(math.ceil(ROWS_APART * bits / 8 / (SHORT_HEADER + 2 * width)), FEWEST_ASKED)
    is_crowded = isinstance(combiner, WeightedSum) and count < len(combiner.choose(agents))
    return combiner.most_telling(agents, count) if is_crowded else agents


def influences(combiner: Any, agents: list[int]) -> list[float]:
    """How far the answer moves with each of these agents' outputs, as far as the combiner says."""
    if isinstance(combiner, WeightedSum) and combiner.gram is not None and agents:
        steps = np.eye(len(agents) + 1)[:, :-1] * np.sqrt(np.diag(combiner.gram)[agents])
        totals = combiner.total(dict(zip(agents, steps.T[:, :, None], strict=True)))[:, 0]
        return np.abs(totals[:-1] - totals[-1]).tolist()
    stated = combiner.describe().get("weights") if isinstance(combiner, Combiner) else None
    known = dict(enumerate(stated)) if isinstance(stated, list) else {}
    return [float(np.abs(known.get(agent, 1)).sum()) for agent in agents]


def claims(weights: Mapping[int, float], direct: list[int]) -> dict[int, float]:
    """On the limit, by rank. Those that send `direct` to the fusion rank speak for any others too.

    An error that is held for 1/r rows adds about w²/r² to the squared error, which is least where r goes as
    w^(2/3).
    """
    total = sum(weight ** (2 / 3) for weight in weights.values()) or 1
    return {
        rank: (1 - EVEN_SHARE) * weight ** (2 / 3) / total
        + EVEN_SHARE / len(weights)
        + (rank in direct and len(direct) < len(weights)) / max(len(direct), 1)
        for rank, weight in weights.items()
    }


def grants(
    size: float, claims: Mapping[int, float], costs: Mapping[int, RowCost], loss: float
) -> dict[int, Grant]:
    """Share out so many bytes a row, among the parties that have something to send."""
    needs = {rank: costs[rank].short / (1 - loss) for rank in claims}
    if size >= sum(needs.values()):  # all can speak on every row, so one that is silent is absent
        full = {rank: costs[rank].full / (1 - loss) for rank in claims}
        needs = full if size >= sum(full.values()) else needs
        total = sum(needs.values())
        return {rank: Grant(_parts(size * need / total), 0) for rank, need in needs.items()}
    shares, left, total = dict[int, float](), size, sum(claims.values())
    for rank in sorted(claims, key=lambda rank: needs[rank] / claims[rank]):
        shares[rank] = min(left * claims[rank] / total, needs[rank])
        left, total = left - shares[rank], total - claims[rank]
    slowest = max(needs[rank] / shares[rank] for rank in claims)
    silent_rows = math.ceil(min(max(FEWEST_SILENT_ROWS, TURNS * slowest), MOST_SILENT_ROWS))
    order = sorted(claims, key=lambda rank: -claims[rank])
    rows = [math.ceil(min(paid / size, 2**52)) for paid in accumulate(costs[rank].short for rank in order)]
    return {
        rank: Grant(_parts(shares[rank]), silent_rows, row, rows[-1])
        for rank, row in zip(order, rows, strict=True)
    }


def _parts(size: float) -> int:
    return int(min(size * PARTS, 2**52))


class Account:
    """A party's bytes."""

    def __init__(self, grant: Grant, cost: RowCost) -> None:
        self.balance, self.silent_rows = 0.0, grant.silent_rows
        self._grant, self._cost, self._allowance = grant, cost, grant.allowance / PARTS
        self.precise = self._allowance >= cost.full

    def begin_row(self, row: int) -> None:
        """Rows count from 1."""
        grant = self._grant
        self.balance += self._cost.short * (row == grant.first_row) + self._allowance * (row > grant.start)

    def is_worth(self, moved: float, size: int) -> bool:
        """A random walk that is sent whenever it has moved by √k steps is sent once in k rows."""
        savings = min(self.balance / size, 100) - SAVINGS
        bar = self._cost.short * 2 ** (-savings / HALVING)
        return self._allowance >= self._cost.short or moved == math.inf or moved * self._allowance > bar


class Held:
    """The last values in one place of the exchange, and for how long they are better than none.

    Both ends work that out alike, from the frames so far. Old values stand in only if frames have been nearer
    to the ones before than to the `typical` values, and for about as long as a random walk takes to stray as
    far.
    """

    def __init__(self, typical: np.ndarray) -> None:
        self.values = self.typical = typical
        self.frames = self._row = 0
        self._rows_apart, self._lifetime = 1.0, float(FIRST_LIFETIME)
        self._squares = np.zeros((2, typical.size))  # of the distances from the one and from the other

    def take(self, values: np.ndarray, row: int) -> None:
        if values.size != self.typical.size:
            self._row, self._lifetime = row, 0
            return
        if self.frames:
            rate, both = 1 / min(self.frames, MEMORY), np.array([self.values, values])
            squares = [np.square(values - self.values), np.square(both - self.typical).mean(axis=0)]
            self._squares += rate * (squares - self._squares)
            self._rows_apart += rate * (row - self._row - self._rows_apart)
            old, none = self._squares @ (1 / (self._squares.sum(axis=0) + 1e-300))
            none *= NEARER + DOUBT / row
            self._lifetime = 0 if old > none else 2 * self._rows_apart * none / old if old else math.inf
        self.values, self._row, self.frames = values, row, self.frames + 1

    def stands(self, row: int, silent_rows: int) -> bool:
        return self.frames > 0 and row - self._row <= min(self._lifetime, max(silent_rows - 1, 0))


class Movement:
    """How the values in one place of the exchange move from row to row. Only their sender knows."""

    def __init__(self, typical: np.ndarray) -> None:
        self._last, self._typical, self._rows = typical, typical, 0
        self._step = self._spread = self._lost = self._error = np.zeros(typical.size)  # all are squares

    def see(self, values: np.ndarray) -> None:
        rate = 1 / min(max(self._rows, 1), MEMORY)
        self._step = self._step + rate * (np.square(values - self._last) - self._step)
        self._spread = self._spread + rate * (np.square(values - self._typical) - self._spread)
        self._lost = self._lost + rate * (self._error - self._lost)
        self._last, self._rows, self._error = values, self._rows + 1, np.zeros(values.size)

    def since(self, held: np.ndarray) -> float:
        """The squared distance from the held values, in their usual steps."""
        return _ratio(np.square(self._last - held), self._step)

    def withhold(self, held: np.ndarray) -> None:
        self._error = np.square(self._last - held)

    @property
    def staleness(self) -> float:
        """The share of what the values had to say that silence has lost."""
        return _ratio(self._lost, self._spread)


def _ratio(squares: np.ndarray, units: np.ndarray) -> float:
    return float(squares @ ((units > 0) / (units + 1e-300))) / max(len(squares), 1)
