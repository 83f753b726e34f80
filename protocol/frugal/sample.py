"""The rows that travel: always the first of one order, which every agent works out for itself.

A rare class comes early in the order, since its rows tell the most, and weights make up for that.
"""

import numpy as np

from colonnade import Agent, Stepped
from colonnade.protocol.frugal.labels import Known, all_informed
from colonnade.protocol.frugal.messages import MOST_BYTES
from colonnade.protocol.frugal.weighing import Goal
from colonnade.scores import indicators

MOST_VALUES = 4_000_000  # that the chair weighs at once, which bounds its memory and its time
ROWS_FOR_A_GROUP = 30  # of each class, from which each pair of classes is coded in a way of its own


class SampleRows:
    def __init__(self, me: Agent, known: Known) -> None:
        self.classes, self.width = me.classes, me.width
        places = np.arange(len(known.labels)) if known.shared is None else known.shared
        turn = me.random("sample").exponential(size=len(places))
        if me.classes:
            self._counts = np.bincount(known.labels[places], minlength=me.classes)
            turn *= np.sqrt(self._counts)[known.labels[places]]
        most = max(MOST_VALUES // ((len(me.agents) + 16 + me.width) * me.width), 1)
        early = (
            np.flatnonzero(turn <= np.partition(turn, most - 1)[most - 1])
            if most < len(turn)
            else np.arange(len(turn))
        )
        self.places = places[
            early[turn[early].argsort(kind="stable")]
        ]  # among the rows that it has labels for
        self.rows = self.places if known.rows is None else known.rows[self.places]
        self.labels = known.labels[self.places]
        self.y = indicators(self.labels, me.classes) if me.classes else self.labels
        self.folds = me.folds()[self.rows]
        self.labelled = len(known.labels)
        self._sent_weights = None if known.weights is None else known.weights[self.places]
        self._own_weights = None if me.weights is None else me.weights[self.rows]
        self._exact = all_informed(me)  # otherwise the agents' real labels are rounded, and not all alike

    def __len__(self) -> int:
        return len(self.rows)

    def weights(self, stop: int) -> np.ndarray:
        """For a fit to the first rows. `me` adds the user's weights, where it has them."""
        weights = np.ones(stop)
        if self.classes:
            labels = self.labels[:stop]
            weights = self._counts[labels] / np.bincount(labels)[labels]
        return weights if self._sent_weights is None else weights * self._sent_weights[:stop]

    def user_weights(self, stop: int) -> np.ndarray:
        return np.ones(stop) if self._own_weights is None else self._own_weights[:stop]

    def goal(self, stop: int) -> Goal:
        return Goal.of(self.y[:stop], self.weights(stop) * self.user_weights(stop), bool(self.classes))

    def codec(
        self, rows: slice, step: float = 0.0, most: int = MOST_BYTES, held: np.ndarray | None = None
    ) -> Stepped:
        """For values of these rows, given their labels and any earlier values that both ends hold."""
        known, groups = [] if held is None or not held.any() else [held.ravel()], None
        if self.classes > 2 and rows.stop - rows.start >= ROWS_FOR_A_GROUP * self.classes**1.5:
            groups = (self.labels[rows, None] * self.width + np.arange(self.width)).ravel()
        elif self.classes:
            groups = self.y[rows].ravel().astype(int)
        elif self._exact:
            known.append(self.y[rows].ravel().astype(np.float16).astype(float))
        return Stepped(step, most, np.column_stack(known) if known else None, groups)
