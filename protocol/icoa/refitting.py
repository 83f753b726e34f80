"""What both topologies of ICOA share: the schedule, and an agent's model with its two moves."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from colonnade import Agent, Fusion, Kind
from colonnade.protocol.icoa.descent import (
    FOLDS,
    cross_fitted,
    descend,
    descend_held_out,
    direction,
    literal_direction,
)
from colonnade.protocol.icoa.ensemble import Ensemble

RESIDUAL = Kind("residual", "any")
MOMENTS = Kind("moments", "any", "scalars")


@dataclass(frozen=True)
class Schedule:
    size: int  # rows of a sample
    rounds: int
    sampled: bool
    together: bool  # agents update all at once, not one by one
    delta: float | None
    tolerance: float

    def opens(self, round: int) -> bool:
        """Whether a round starts with everyone's residuals. On all the rows, the last turns' still hold."""
        return round == 1 or self.sampled or self.together

    def showings(self) -> int:
        """How often each agent sends its residual."""
        return sum(map(self.opens, range(1, self.rounds + 1))) + (0 if self.together else self.rounds)

    def ensemble(self, me: Agent | Fusion) -> Ensemble:
        return Ensemble(me.y, len(me.agents), self.delta, self.tolerance, self.together)


class Member:
    """An agent's model of the centred labels, and the outputs on the training rows that it answers for.

    Where every row travels, the pooled method cross-fits, and those outputs are held out. On samples each
    round meets fresh rows and takes a short step, which holds overfitting back at a third of the cost.
    """

    def __init__(self, me: Agent, schedule: Schedule) -> None:
        self.me, self.literal = me, schedule.delta is not None
        self.y = me.y - me.y.mean(axis=0)
        self.folds = None if self.literal or schedule.sampled else me.folds(count=FOLDS)
        if self.folds is None:
            first = me.fit(self.y)
            self.model = first + -me.outputs(first).mean(axis=0)
            self.outputs = me.outputs(self.model)
        else:
            self.model, self.outputs = cross_fitted(me, self.y, self.folds)

    def residual(self) -> np.ndarray:
        return self.y - self.outputs

    def show(self, to: int | Iterable[int], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Send the residual on `rows` and two moments over all rows. Returns them as they arrive."""
        moments = np.array([np.vdot(self.outputs, self.outputs), np.vdot(self.outputs, self.y)]) / self.me.n
        residual = self.me.send(to, RESIDUAL, self.y[rows] - self.outputs[rows], rows)
        return residual, self.me.send(to, MOMENTS, moments)

    def improve(self, combined: np.ndarray, rows: np.ndarray, weight: float, share: float) -> None:
        if not share:
            return
        step = direction(combined, weight)
        if self.folds is not None:
            self.model, self.outputs = descend_held_out(
                self.me, self.model, self.outputs, step, share, self.folds
            )
            return
        if self.literal:
            step, rows = literal_direction(self.residual(), combined, weight, rows), np.arange(self.me.n)
        self.model = descend(self.me, self.model, step, rows, share)
        self.outputs = self.me.outputs(self.model)
