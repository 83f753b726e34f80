"""The labels that an agent works from. Where only the fusion rank has them, it decides who gets how many.

Labels take up to half of the budget, and always those of the first rows of one shared order. Where that
cannot pay for all, a quarter goes first, and the rest only to the agents that learned something from it.
"""

from bisect import bisect_right
from dataclasses import dataclass, field

import numpy as np

from colonnade import FUSION, Agent, Fusion, Stepped
from colonnade.protocol.frugal.messages import LABELS_FOLLOW, ROW_WEIGHTS, WEIGHTS_BITS

LABEL_SHARE = 0.5
FIRST_SHARE = 0.25  # of that, which goes to every agent
LEAST_FIRST = 100  # rows; fewer would not tell the useless agents from the rest
COARSE, FINE = 4, 8  # bits of a real label; the second where every row can have them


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

    def price(self, ranks: list[int], stop: int, bits: int) -> int:
        me, rows = self.me, self.order[self.sent : stop]
        each = me.size(LABELS_FOLLOW, 2) + me.labels_size(rows, bits)
        if me.weights is not None:
            codec = _weights_codec(me, me.labels[rows])
            each += me.size(ROW_WEIGHTS, 0) + len(codec.encode(np.sqrt(me.weights[rows])))
        return each * sum(not me.knows_labels(rank) for rank in ranks)

    def reach(self, ranks: list[int], bits: int, share: float = 1) -> int:
        """Up to which row that share of the allowance pays for."""
        room, low = share * self.allowance, self.sent
        if np.isinf(room):
            return self.me.n
        # Pricing means encoding, so the search grows from below, and ends within a fiftieth.
        while low < self.me.n and self.price(ranks, high := min(2 * low + 8, self.me.n), bits) <= room:
            low = high
        stops = range(low, min(2 * low + 8, self.me.n), 1 + low // 50)[1:]
        paid = bisect_right(stops, room, key=lambda stop: self.price(ranks, stop, bits))
        return stops[paid - 1] if paid else low

    def finest(self, ranks: list[int]) -> int:
        """The most bits at which every row can be paid for, or else the fewest that will do."""
        if self.me.classes or self.reach(ranks, COARSE) < self.me.n:
            return COARSE
        paid = (bits for bits in range(FINE, COARSE, -1) if self.reach(ranks, bits) == self.me.n)
        return next(paid, COARSE)

    def teach(self, ranks: list[int], stop: int, bits: int) -> None:
        me, rows, before = self.me, self.order[self.sent : stop], self.me.left
        me.send(ranks, LABELS_FOLLOW, [stop] if me.weights is None else [stop, 1])
        me.send_labels(ranks, rows, bits)
        if me.weights is not None:
            lacking = [rank for rank in ranks if not me.knows_labels(rank)]
            me.send(
                lacking, ROW_WEIGHTS, np.sqrt(me.weights[rows]), codec=_weights_codec(me, me.labels[rows])
            )
        self.sent, self.allowance = stop, self.allowance - (before - me.left if np.isfinite(before) else 0)
