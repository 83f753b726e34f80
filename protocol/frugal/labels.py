"""The labels that an agent works from. Where only the fusion rank has them, it decides who gets how many.

The labels sent are always those of the first rows of one shared order. Where their share of the budget cannot
pay for all, a quarter of it goes first. The rest goes only to the agents that learned something from that,
and is the finer the more they learned.
"""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from colonnade import FUSION, Agent, Fusion, Stepped
from colonnade.protocol.frugal.messages import LABELS_FOLLOW, ROW_WEIGHTS, STRENGTH, WEIGHTS_BITS
from colonnade.protocol.frugal.tuning import FIT_ROWS, LABEL_BITS

FEWEST = 8  # labels; a budget that buys fewer is refused


def _order(me: Agent | Fusion) -> np.ndarray:
    return me.random("labelled rows").permutation(me.n)


def all_informed(me: Agent | Fusion) -> bool:
    return all(map(me.knows_labels, me.agents))


@dataclass(eq=False)
class Known:
    """The rows whose labels an agent has. `rows` is None for all, and `weights` for those of `me`."""

    rows: np.ndarray | None
    labels: np.ndarray
    weights: np.ndarray | None = None
    shared: np.ndarray | None = None  # the places among them of the rows that the others have too, if not all

    @classmethod
    def at_first(cls, me: Agent) -> "Known":
        if me.knows_labels(me.rank):
            return cls(None, me.labels)
        return cls(np.empty(0, int), np.empty(0, int) if me.classes else np.empty((0, 1)))

    async def learn(self, me: Agent, stop: int, weighted: bool = False) -> None:
        """The agent's side of `Teacher.teach`."""
        if self.rows is None:
            self.shared = _order(me)[:stop].copy()
            return
        rows = _order(me)[len(self.rows) : stop]
        labels = await me.receive_labels(rows)
        self.rows, self.labels = np.r_[self.rows, rows], np.concatenate([self.labels, labels])
        if weighted:
            roots = await me.receive(FUSION, ROW_WEIGHTS, _weights_codec(me, labels))
            self.weights = np.r_[[] if self.weights is None else self.weights, roots**2 + 1e-9]


def _weights_codec(me: Agent | Fusion, labels: np.ndarray) -> Stepped:
    most = Stepped.LEAST + len(labels) * WEIGHTS_BITS // 8
    return Stepped(2.0**-WEIGHTS_BITS * 4, most, groups=labels if me.classes else None)


@dataclass(eq=False)
class Teacher:
    """The fusion rank's side."""

    me: Fusion
    allowance: float  # bytes
    sent: int = 0  # rows
    order: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.order = _order(self.me)

    async def meet(self) -> np.ndarray:
        """Send the labels, and hear the strengths. That of an agent that is left out is -1."""
        me = self.me
        bits = dict.fromkeys(me.agents, self._finest())
        first, stop = self.reach(bits, 1 / 4), max(self.reach(bits), min(FEWEST, me.n))
        # There is nothing to decide where every label can be paid for, and is exact or fine enough.
        settled = stop == me.n and (me.classes or bits[1] > LABEL_BITS)
        if settled or not FIT_ROWS <= first < me.n:
            return await self._teach(bits, stop)
        strengths = await self._teach(bits, first)
        useful = (strengths * first > 1) | (strengths == strengths.max())
        # Each further bit quarters the rounding's noise, which must stay well below the agent's own error.
        finer = np.rint(-np.log2(1 - strengths.clip(0, 0.99)) / 2) + (strengths == strengths.max())
        bits = {
            rank: LABEL_BITS + int(finer[rank - 1])
            for rank in me.agents
            if useful[rank - 1] or me.knows_labels(rank)
        }
        return await self._teach(bits, max(self.reach(bits), first + 1))

    def price(self, bits: dict[int, int], stop: int) -> int:
        """Of the labels up to that row, for these ranks at their bits, and of the strengths in return."""
        me, rows = self.me, self.order[self.sent : stop]
        each = me.size(LABELS_FOLLOW, 2) + me.size(STRENGTH, 1)
        if me.weights is not None:
            weights = _weights_codec(me, me.labels[rows]).encode(np.sqrt(me.weights[rows]))
            each += me.size(ROW_WEIGHTS, 0) + len(weights)
        paying = Counter(fineness for rank, fineness in bits.items() if not me.knows_labels(rank))
        return sum(count * (each + me.labels_size(rows, fineness)) for fineness, count in paying.items())

    def reach(self, bits: dict[int, int], share: float = 1) -> int:
        """Up to which row that share of the allowance pays for."""
        room, low = share * self.allowance, self.sent
        if np.isinf(room):
            return self.me.n
        # Pricing means encoding, so the search grows from below, and ends within a fiftieth.
        while low < self.me.n and self.price(bits, high := min(2 * low + FEWEST, self.me.n)) <= room:
            low = high
        stops = range(low, min(2 * low + FEWEST, self.me.n), 1 + low // 50)[1:]
        paid = bisect_right(stops, room, key=lambda stop: self.price(bits, stop))
        return stops[paid - 1] if paid else low

    def _finest(self) -> int:
        """The most bits at which half of the allowance pays for every row, or else the fewest."""
        me, bits = self.me, LABEL_BITS
        while not me.classes and bits < 8 and self.reach(dict.fromkeys(me.agents, bits + 1), 1 / 2) == me.n:
            bits += 1
        return bits

    async def _teach(self, bits: dict[int, int], stop: int) -> np.ndarray:
        me, rows, ranks = self.me, self.order[self.sent : stop], list(bits)
        if np.isfinite(self.allowance):
            self.allowance -= self.price(bits, stop)
        me.send(ranks, LABELS_FOLLOW, [stop] if me.weights is None else [stop, 1])
        for fineness in sorted(set(bits.values())):
            me.send_labels([rank for rank in ranks if bits[rank] == fineness], rows, fineness)
        if me.weights is not None:
            lacking = [rank for rank in ranks if not me.knows_labels(rank)]
            me.send(
                lacking, ROW_WEIGHTS, np.sqrt(me.weights[rows]), codec=_weights_codec(me, me.labels[rows])
            )
        self.sent, strengths = stop, np.full(len(me.agents), -1.0)
        me.facts |= {"labelled_rows": stop, "labelled_agents": ranks}
        strengths[np.array(ranks) - 1] = (await me.gather(STRENGTH, ranks))[:, 0]
        return strengths
