"""The labels that an agent works from, and the sample: the rows whose cells travel.

Labels and sample are the first rows of one order, which every party works out for itself. Where only the
fusion rank has the labels and the budget cannot send them all, every agent gets a few, and then the chair
gets more.
"""

from dataclasses import dataclass

import numpy as np

from colonnade import FUSION, Agent, Fusion, Stepped
from colonnade.fusion.stack import Goal
from colonnade.protocol.frugal import messages
from colonnade.protocol.frugal import tuning as tuned
from colonnade.scores import indicators

FEWEST_LABELS = 8  # a budget that buys fewer is refused
MOST_BITS, WEIGHT_BITS = 8, 5  # for a real label, and for a row's weight
STRATA = 8  # of a real label on each side of its mean, a standard deviation wide
GROUPS = 4  # quantiles of a real label, given which cells are coded


def all_informed(me: Agent | Fusion) -> bool:
    return all(map(me.knows_labels, me.agents))


def _order(me: Agent | Fusion) -> np.ndarray:
    return me.random("labelled rows").permutation(me.n)


def _weights_codec(me: Agent | Fusion, labels: np.ndarray) -> Stepped:
    most = Stepped.LEAST + len(labels) * WEIGHT_BITS // 8
    return Stepped(4 / 2**WEIGHT_BITS, most, groups=labels if me.classes else None)


@dataclass(eq=False)
class Known:
    """The rows whose labels an agent has. `rows` is None for all, and `weights` for those of `me`."""

    rows: np.ndarray | None
    labels: np.ndarray
    weights: np.ndarray | None = None
    common: int = 0  # how many labels every agent was sent

    @classmethod
    def at_first(cls, me: Agent | Fusion) -> "Known":
        if me.knows_labels(me.rank):
            return cls(None, me.labels, common=me.n * all_informed(me))
        return cls(np.empty(0, int), np.empty(0, int) if me.classes else np.empty((0, 1)))

    async def learn(self, me: Agent, words: np.ndarray) -> None:
        """The agent's side of `Teacher`."""
        stop, start, weighted = messages.read(words, 3)
        self.common = self.common or stop
        if self.rows is not None:
            self.rows = _order(me)[:stop].copy()
            labels = await me.receive_labels(self.rows[start:])
            self.labels = np.concatenate([self.labels[:start], labels])
            if weighted:
                roots = await me.receive(FUSION, messages.ROW_WEIGHTS, _weights_codec(me, labels))
                self.weights = np.r_[[] if self.weights is None else self.weights[:start], roots**2 + 1e-9]


class Teacher:
    """The fusion rank's side."""

    def __init__(self, me: Fusion) -> None:
        self.me, self.order, self.bits = me, _order(me), tuned.LABEL_BITS
        self.sent = self.common = 0  # labels: to the agent that got most, and to all
        self.least = self.price(list(me.agents), 0, min(FEWEST_LABELS, me.n))  # bytes

    def teach_all(self, room: float) -> None:
        """Send every agent labels, within a share of so many bytes."""
        me, everyone, share = self.me, list(self.me.agents), tuned.LABEL_SHARE * room

        def afforded(rows: int, room: float, bits: int = 0) -> int:
            return me.affordable(lambda stop: self.price(everyone, 0, stop, bits), rows, room)

        while (
            self.bits < MOST_BITS
            and not me.classes
            and afforded(me.n, share, self.bits + 1) == me.n > FEWEST_LABELS
        ):
            self.bits += 1
        # Too few labels teach nothing, which no cells would make up for.
        stop = max(afforded(me.n, share), afforded(min(tuned.FIT_ROWS, me.n), 0.95 * room))
        self._teach(everyone, 0, stop)
        self.common = stop

    def teach_chair(self, chair: int, strength: float, room: float, row_bytes: float) -> None:
        """More labels, for as many rows as so many bytes also buy the others' cells of."""
        me = self.me
        # Each further bit quarters the rounding's noise, which must stay well below the model's own error.
        bits = tuned.LABEL_BITS + 1 + round(-np.log2(1 - min(strength, 0.99)) / 2)
        start = self.sent if me.classes or bits <= self.bits else 0
        self.bits = max(bits, self.bits)
        stop = me.affordable(
            lambda stop: self.price([chair], start, stop) + int(row_bytes * stop), me.n, room
        )
        if stop > start and stop >= self.sent and self.price([chair], start, stop) <= room:
            self._teach([chair], start, stop)

    def price(self, ranks: list[int], start: int, stop: int, bits: int = 0) -> int:
        """Of these rows' labels, and of the strengths in return."""
        me, rows = self.me, self.order[start:stop]
        each = me.labels_size(rows, bits or self.bits) if len(rows) else 0
        if me.weights is not None and len(rows):
            weights = _weights_codec(me, me.labels[rows]).encode(np.sqrt(me.weights[rows]))
            each += me.size(messages.ROW_WEIGHTS, 0) + len(weights)
        talk = me.size(messages.LABELS_FOLLOW, 0) + messages.word_bytes(stop, start, me.weights is not None)
        lacking = sum(not me.knows_labels(rank) for rank in ranks)
        return lacking * each + len(ranks) * (talk + me.size(messages.STRENGTH, 1))

    def _teach(self, ranks: list[int], start: int, stop: int) -> None:
        me, rows = self.me, self.order[start:stop]
        me.send(ranks, messages.LABELS_FOLLOW, messages.words(stop, start, me.weights is not None))
        me.send_labels(ranks, rows, self.bits)
        if me.weights is not None:
            lacking, codec = (
                [rank for rank in ranks if not me.knows_labels(rank)],
                _weights_codec(me, me.labels[rows]),
            )
            me.send(lacking, messages.ROW_WEIGHTS, np.sqrt(me.weights[rows]), codec=codec)
        self.sent = stop
        me.facts |= {"labelled_rows": stop, "labelled_agents": ranks}


class RowSample:
    """Where all have the labels, rare ones come early in the order, and weights make up for that."""

    def __init__(self, me: Agent | Fusion, known: Known) -> None:
        most = max(tuned.MOST_VALUES // ((len(me.agents) + 3 * tuned.MOST_READ + me.width) * me.width), 1)
        strata, self.rows, self._classes = np.zeros(me.n, int), _order(me)[:most].copy(), me.classes
        if all_informed(me):
            strata = (
                me.labels if me.classes else np.rint(me.y[:, 0]).clip(-STRATA, STRATA).astype(int) + STRATA
            )
            turns = me.random("sample").exponential(size=me.n) * np.sqrt(np.bincount(strata))[strata]
            self.rows = turns.argsort(kind="stable")[:most].copy()
        self._counts, self._strata = np.bincount(strata), strata[self.rows]
        self.places = self.rows if known.rows is None else np.arange(min(len(known.rows), most))
        self.labels = known.labels[self.places]
        self._sent_weights = None if known.weights is None else known.weights[self.places]
        self._own_weights = None if me.weights is None else me.weights[self.rows]
        # Cells are cheaper to send given the labels, but only those that both ends hold to the last bit.
        self.groups = np.zeros(len(self.rows), int)
        if me.classes:
            self.groups[: known.common] = 1 + self.labels[: known.common]
        elif all_informed(me):
            borders = np.quantile(self.labels, np.arange(1, GROUPS) / GROUPS, method="lower")
            self.groups = borders.searchsorted(self.labels[:, 0])

    def drawn(self, stop: int) -> np.ndarray:
        """For how many of the training rows each of the first rows stands."""
        strata = self._strata[:stop]
        return np.asarray(self._counts[strata] / np.bincount(strata)[strata])

    def weights(self, stop: int) -> np.ndarray:
        """For a fit to the first rows. `me` adds the user's weights, where it has them."""
        return self.drawn(stop) * (1 if self._sent_weights is None else self._sent_weights[:stop])

    def goal(self, stop: int) -> Goal:
        y = indicators(self.labels[:stop], self._classes) if self._classes else self.labels[:stop]
        weights = self.weights(stop) * (1 if self._own_weights is None else self._own_weights[:stop])
        return Goal.of(y, weights, bool(self._classes))
