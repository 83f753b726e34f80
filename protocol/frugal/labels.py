"""The labels that an agent works from, the loss on them, and the sample: the rows whose cells travel.

Labels and sample are the first rows of one order, which every party works out for itself. Where only the
fusion rank has the labels and the budget cannot send them all, every agent gets a few, and then the chair
gets more. Scores are values, or log-odds for classes.
"""

from dataclasses import dataclass

import numpy as np

from colonnade import FUSION, Agent, Fusion, Stepped
from colonnade.fusion.stack import curvature, mix, stack
from colonnade.protocol.frugal import messages
from colonnade.protocol.frugal import tuning as tuned
from colonnade.scores import indicators, log_loss, probabilities


@dataclass(frozen=True, eq=False)
class Goal:
    y: np.ndarray
    weights: np.ndarray  # how much each row counts; their mean is 1
    logistic: bool

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray | None, logistic: bool) -> "Goal":
        even = weights is None or not weights.any()
        return cls(y, np.ones(len(y)) if weights is None or even else weights / weights.mean(), logistic)

    def take(self, rows: slice) -> "Goal":
        return Goal.of(self.y[rows], self.weights[rows], self.logistic)

    def loss(self, scores: np.ndarray) -> float:
        """The mean squared error, or the mean deviance."""
        each = 2 * log_loss(scores, self.y) if self.logistic else np.square(self.y - scores).sum(axis=1)
        return float(self.weights @ each / len(each)) + 1e-12

    def newton(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the scores get wrong, in their own units, and the loss's curvature on each row."""
        if not self.logistic:
            return self.y - scores, np.ones(len(scores))
        shares = probabilities(scores)
        hessian = (shares * (1 - shares)).mean(axis=1) + tuned.LEAST_HESSIAN
        return (self.y - shares) / hessian[:, None], hessian

    def levelled(self, held_out: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Held-out scores as they would be if every fold's fit had the level of a fit to all rows.

        A fit without a fold errs against that fold's mean label. Every agent's does so alike, so the error of
        their sum would grow with their number.
        """
        residual, hessian = self.newton(held_out)
        counted = self.weights * hessian
        misses = np.column_stack([np.bincount(folds, counted * column) for column in residual.T])
        sizes = (np.bincount(folds, counted)[:, None] + 1e-9) * len(np.unique(folds))
        return held_out + (misses / sizes)[folds]

    def weigh(
        self, channels: np.ndarray, guess: np.ndarray, start: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weights and an offset, drawn to a multiple of the guess as far as the rows leave room for doubt."""
        count, width = len(channels), self.y.shape[1]
        summed = mix(guess, channels)
        noise = 1.0 if self.logistic else self.loss(start + summed)
        loosely = noise * np.r_[1, np.full(width, 0.1)]
        scale, offset = stack(
            summed[None],
            self.y,
            np.r_[1, start],
            np.diag(loosely),
            self.logistic,
            self.weights,
            by_class=True,
        )
        if count == 1:
            return scale * guess, offset
        # How far the weights stray from it is found by marginal likelihood, with the loss as a parabola.
        scores = offset + scale * summed
        fitted = probabilities(scores) if self.logistic else scores
        centred = channels - np.average(channels, 1, self.weights)[:, None]
        sizes, axes = np.linalg.eigh(curvature(centred, fitted if self.logistic else None, self.weights))
        slopes = axes.T @ (centred.reshape(count, -1) @ (self.weights[:, None] * (self.y - fitted)).ravel())
        noise, sizes = 1.0 if self.logistic else self.loss(scores), sizes.clip(0)
        ridges = noise / tuned.STRAYS[:, None]
        explained = (slopes**2 / (sizes + ridges)).sum(axis=1)
        if not self.logistic:  # the noise is what each ridge leaves
            explained = -self.y.size * np.log((1 - explained / noise / self.y.size).clip(1e-12))
        ridge = ridges[np.argmax(explained - np.log1p(sizes / ridges).sum(axis=1)), 0]
        precision = np.diag(np.r_[np.full(count, ridge), np.full(width, 0.1 * noise)])
        precision[:count, :count] -= 0.99 * ridge * np.outer(guess, guess) / (guess @ guess + 1e-100)
        return stack(
            channels,
            self.y,
            np.r_[scale * guess, offset],
            precision,
            self.logistic,
            self.weights,
            by_class=True,
        )


def all_informed(me: Agent | Fusion) -> bool:
    return all(map(me.knows_labels, me.agents))


def _order(me: Agent | Fusion) -> np.ndarray:
    return me.random("labelled rows").permutation(me.n)


def _weights_codec(me: Agent | Fusion, labels: np.ndarray) -> Stepped:
    most = Stepped.LEAST + len(labels) * tuned.WEIGHT_BITS // 8
    return Stepped(4 / 2**tuned.WEIGHT_BITS, most, groups=labels if me.classes else None)


@dataclass(eq=False)
class Known:
    """The rows whose labels an agent has. `rows` is None for all, and `weights` for those of `me`."""

    rows: np.ndarray | None
    labels: np.ndarray
    weights: np.ndarray | None = None
    common: int = 0  # how many labels every agent was sent

    @classmethod
    def at_first(cls, me: Agent) -> "Known":
        if me.knows_labels(me.rank):
            return cls(None, me.labels, common=me.n * all_informed(me))
        return cls(np.empty(0, int), np.empty(0, int) if me.classes else np.empty((0, 1)))

    async def learn(self, me: Agent, stop: int, start: int, weighted: int) -> None:
        """The agent's side of `Teacher.teach`."""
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
        self.me, self.order, self.bits, self.sent = me, _order(me), tuned.LABEL_BITS, 0
        self.least = self.price(list(me.agents), 0, min(tuned.FEWEST_LABELS, me.n))  # bytes

    async def teach_all(self, room: float) -> np.ndarray:
        """Send every agent labels within a share of so many bytes, and return their strengths."""
        me, everyone = self.me, list(self.me.agents)
        while (
            self.bits < tuned.MOST_LABEL_BITS
            and not me.classes
            and self._fit(everyone, self.bits + 1, tuned.LABEL_SHARE / 2 * room)
        ):
            self.bits += 1
        stop = me.n
        if not self._fit(everyone, self.bits, tuned.LABEL_SHARE * room):
            stop = me.affordable(
                lambda stop: self.price(everyone, 0, stop), me.n, tuned.FIRST_LABEL_SHARE * room
            )
            if stop < tuned.FIT_ROWS:  # too few to learn from, which no cells would make up for
                stop = me.affordable(
                    lambda stop: self.price(everyone, 0, stop),
                    min(tuned.FIT_ROWS, me.n),
                    tuned.MOST_LABEL_SHARE * room,
                )
        return await self._teach(everyone, 0, max(stop, min(tuned.FEWEST_LABELS, me.n)))

    async def teach_chair(self, chair: int, strength: float, room: float) -> float:
        """More labels, for as many rows as so many bytes also buy the cells of. Returns its new strength."""
        me = self.me
        if me.knows_labels(chair):
            return strength
        # Each further bit quarters the rounding's noise, which must stay well below the model's own error.
        bits = tuned.LABEL_BITS + 1 + round(-np.log2(1 - min(strength, 0.99)) / 2)
        start = self.sent if me.classes or bits <= self.bits else 0
        self.bits, cells = max(bits, self.bits), tuned.CELL_BYTES * (len(me.agents) > 1)
        stop = me.affordable(lambda stop: self.price([chair], start, stop) + cells * stop, me.n, room)
        if stop <= start or stop < self.sent or self.price([chair], start, stop) > room:
            return strength
        return float((await self._teach([chair], start, stop))[0])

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

    def _fit(self, ranks: list[int], bits: int, room: float) -> bool:
        """Whether every label does."""
        return self.me.affordable(
            lambda stop: self.price(ranks, 0, stop, bits), self.me.n, room
        ) == self.me.n and (np.isinf(room) or self.price(ranks, 0, self.me.n, bits) <= room)

    async def _teach(self, ranks: list[int], start: int, stop: int) -> np.ndarray:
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
        return (await me.gather(messages.STRENGTH, ranks))[:, 0]


class RowSample:
    """Where all have the labels, rare ones come early in the order, and weights make up for that."""

    def __init__(self, me: Agent, known: Known) -> None:
        most = max(tuned.MOST_VALUES // ((len(me.agents) + tuned.MOST_READ + me.width) * me.width), 1)
        self._classes, self._counts = me.classes, None
        if all_informed(me):
            strata = (
                me.labels
                if me.classes
                else np.rint(me.y[:, 0] / tuned.STRATUM).clip(-tuned.STRATA, tuned.STRATA).astype(int)
                + tuned.STRATA
            )
            self._counts = np.bincount(strata)
            turns = me.random("sample").exponential(size=me.n) * np.sqrt(self._counts)[strata]
            self.rows = turns.argsort(kind="stable")[:most].copy()
            self._strata = strata[self.rows]
        else:
            self.rows = _order(me)[:most].copy()
        self.places = self.rows if known.rows is None else np.arange(min(len(known.rows), most))
        self.labels, self.folds = known.labels[self.places], me.folds()[self.rows]
        self.shared = known.common >= len(self.rows)  # whether every agent has all of its labels
        self.whole = len(self.places) == len(known.labels)  # whether it has every row that this agent fitted
        self._sent_weights = None if known.weights is None else known.weights[self.places]
        self._own_weights = None if me.weights is None else me.weights[self.rows]
        # Cells are cheaper to send given the labels, but only those that both ends hold to the last bit.
        self.groups = np.zeros(len(self.rows), int)
        if me.classes:
            self.groups[: known.common] = 1 + self.labels[: known.common]
        elif all_informed(me):
            borders = np.quantile(
                self.labels, np.arange(1, tuned.LABEL_GROUPS) / tuned.LABEL_GROUPS, method="lower"
            )
            self.groups = borders.searchsorted(self.labels[:, 0])

    def __len__(self) -> int:
        """The rows that this agent has labels for."""
        return len(self.labels)

    def weights(self, stop: int) -> np.ndarray:
        """For a fit to the first rows. `me` adds the user's weights, where it has them."""
        weights = np.ones(stop)
        if self._counts is not None:
            strata = self._strata[:stop]
            weights = self._counts[strata] / np.bincount(strata)[strata]
        return weights if self._sent_weights is None else weights * self._sent_weights[:stop]

    def goal(self, stop: int) -> Goal:
        y = indicators(self.labels[:stop], self._classes) if self._classes else self.labels[:stop]
        weights = self.weights(stop) * (1 if self._own_weights is None else self._own_weights[:stop])
        return Goal.of(y, weights, bool(self._classes))
