"""An agent's model: a linear mix of its fits.

Models add, scale and stand side by side without refitting anything, so a protocol writes
`model + step * correction` and gets something that can be stored and asked for predictions.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from colonnade.agents.learners.learner import Fit
from colonnade.scores import decide, probabilities
from colonnade.storable import stored_as


@stored_as("model")
@dataclass(frozen=True, eq=False)
class Model:
    terms: list[tuple[Fit, np.ndarray]]  # each fit, and the matrix that takes its outputs to the model's
    offset: np.ndarray
    reply: str = "values"  # how it answers: "values", "halves" (as float16), "probabilities" or "votes"
    sequel: Model | None = None  # a further machine, which sees the columns and every agent's vote

    __array_ufunc__ = None  # so that `numpy_scalar * model` comes here

    @classmethod
    def of(cls, fit: Fit, width: int) -> Model:
        return cls([(fit, np.eye(width))], np.zeros(width))

    @classmethod
    def zero(cls, width: int) -> Model:
        return cls([], np.zeros(width))

    def __add__(self, other: Model | np.ndarray | float) -> Model:
        if isinstance(other, Model):
            terms = dict(self.terms)
            for fit, mix in other.terms:
                terms[fit] = terms.get(fit, 0) + mix
            return replace(self, terms=list(terms.items()), offset=self.offset + other.offset)
        return replace(self, offset=self.offset + other)

    def __mul__(self, factor: float) -> Model:
        return self.mixed(factor * np.eye(len(self.offset)))

    __radd__, __rmul__ = __add__, __mul__

    def mixed(self, matrix: np.ndarray) -> Model:
        """The model whose outputs are this one's times `matrix`. Fits that no longer matter are dropped."""
        terms = [(fit, mix @ matrix) for fit, mix in self.terms]
        return replace(self, terms=[term for term in terms if term[1].any()], offset=self.offset @ matrix)

    def beside(self, other: Model) -> Model:
        both = np.eye(len(self.offset) + len(other.offset))
        return self.mixed(both[: len(self.offset)]) + other.mixed(both[len(self.offset) :])

    def replying(self, reply: str) -> Model:
        return replace(self, reply=reply)


class Rows:
    """Encoded rows that models are applied to. Each fit's outputs on all of them are computed once."""

    def __init__(self, X: np.ndarray, present: np.ndarray | None = None) -> None:
        self.X = X
        self.present = np.ones(len(X), bool) if present is None else present  # which the agent really has
        self._outputs: WeakKeyDictionary[Fit, np.ndarray] = WeakKeyDictionary()

    def outputs(self, model: Model, rows: np.ndarray | None = None) -> np.ndarray:
        total = np.tile(model.offset, (len(self.X if rows is None else rows), 1))
        for fit, mix in model.terms if len(total) else ():
            total += self._predict(fit, rows) @ mix
        if model.reply == "votes":
            return decide(total)[:, None]
        return probabilities(total) if model.reply == "probabilities" else total

    def _predict(self, fit: Fit, rows: np.ndarray | None) -> np.ndarray:
        if fit not in self._outputs:
            if rows is not None:
                return fit.predict(self.X[rows])
            self._outputs[fit] = fit.predict(self.X)
        return self._outputs[fit] if rows is None else self._outputs[fit][rows]
