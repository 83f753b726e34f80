"""An agent's model: a linear mix of its fits.

Models add, scale and stand side by side without refitting anything, so a protocol writes
`model + step * correction` and gets something that can be stored and asked for predictions.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from colonnade.agents.coded import Coded, Fit
from colonnade.agents.learners.lightgbm_trees import CodedFit
from colonnade.plugins import stored_as
from colonnade.scores import decide, probabilities

Term = tuple[Fit, np.ndarray]  # a fit, and the matrix that takes its outputs to the model's

_REMEMBERED = 100_000_000  # bytes of fits' outputs that one set of rows keeps
_CELLS = 4_000_000  # of indicators that are built at a time for a prediction


@stored_as("model")
@dataclass(frozen=True, eq=False)
class Model:
    terms: list[Term]
    offset: np.ndarray
    reply: str = "values"  # how it answers: "values", "halves" (as float16), "probabilities" or "votes"
    sequel: Model | None = None  # a model for a second step of prediction, such as a crowd's synthetic forest
    step: float = 0.0  # if set, answers are rounded to this power of two, and entropy-coded

    __array_ufunc__ = None  # so that `numpy_scalar * model` comes here

    @classmethod
    def of(cls, fit: Fit, width: int) -> Model:
        return cls([(fit, np.eye(width))], np.zeros(width))

    @classmethod
    def zero(cls, width: int) -> Model:
        return cls([], np.zeros(width))

    def __add__(self, other: Model | np.ndarray | float) -> Model:
        if isinstance(other, Model):
            terms = {term[0]: term for term in self.terms}
            for fit, mix in other.terms:
                terms[fit] = (fit, terms[fit][1] + mix if fit in terms else mix)
            return replace(self, terms=list(terms.values()), offset=self.offset + other.offset)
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

    def predict(self, X: np.ndarray | Coded) -> np.ndarray:
        """The outputs for rows of numbers, such as the `features` of a fit at the fusion rank."""
        return Rows(X if isinstance(X, Coded) else np.asarray(X, float)).outputs(self)

    def replying(self, reply: str) -> Model:
        return replace(self, reply=reply)

    def rounded(self, step: float) -> Model:
        return replace(self, step=step)


class Rows:
    """Encoded rows that models are applied to. Fits' outputs on all of them are kept, while there is room."""

    def __init__(self, X: np.ndarray | Coded, present: np.ndarray | None = None) -> None:
        self.coded = Coded.of(X)
        self.present = np.ones(len(X), bool) if present is None else present  # which the agent really has
        self._outputs: WeakKeyDictionary[Fit, np.ndarray] = WeakKeyDictionary()
        self._longest: tuple[list[Term], np.ndarray] | None = None  # a sum of terms, and its outputs

    @cached_property
    def X(self) -> np.ndarray:
        """The rows as a matrix of numbers, with indicators for text. It is built when first read."""
        return self.coded.indicators()

    def __len__(self) -> int:
        return len(self.present)

    def take(self, rows: np.ndarray | None) -> Rows:
        return self if rows is None else Rows(self.coded.take(rows), self.present[rows])

    def beside(self, features: np.ndarray | Coded) -> Rows:
        """These rows with further columns."""
        if isinstance(features, np.ndarray) and not features.size:
            return self
        return Rows(self.coded.beside(Coded.of(features)), self.present)

    def shuffled(self, groups: np.ndarray, order: np.ndarray) -> Iterator[Rows]:
        """These rows with one group of columns at a time put in this order. `groups` has each column's.

        Trees that have answered here answer for all groups at once, or wide tables would take minutes.
        """
        trees = [
            fit for fit in self._outputs if isinstance(fit, CodedFit) and fit.widths == self.coded.widths
        ]
        changes = {fit: fit.shuffled(self.coded, groups, order) for fit in trees}
        values = self.coded.values
        for group in range(groups.max(initial=-1) + 1):
            rows = Rows(
                Coded(np.where(groups == group, values[order], values), self.coded.widths), self.present
            )
            rows._outputs.update({fit: self._outputs[fit] + each[group] for fit, each in changes.items()})
            yield rows

    def outputs(self, model: Model, rows: np.ndarray | None = None) -> np.ndarray:
        total = self._sum(model, rows) + model.offset
        if model.reply == "votes":
            return decide(total)[:, None]
        return probabilities(total) if model.reply == "probabilities" else total

    def _sum(self, model: Model, rows: np.ndarray | None) -> np.ndarray:
        """A model that only adds terms to an earlier one goes on from its sum, so long runs stay quick."""
        terms, known = model.terms, 0
        total = np.zeros((len(self if rows is None else rows), len(model.offset)))
        if self._longest is not None:
            before, outputs = self._longest
            if len(before) <= len(terms) and all(map(operator.is_, before, terms)):
                total, known = outputs.copy() if rows is None else outputs[rows], len(before)
        for fit, mix in terms[known:] if len(total) else ():
            total += self._predict(fit, rows).reshape(len(total), -1) @ mix
        if rows is None and len(terms) > 1:
            self._longest = terms, total
        return total

    def _predict(self, fit: Fit, rows: np.ndarray | None) -> np.ndarray:
        if fit in self._outputs:
            return self._outputs[fit] if rows is None else self._outputs[fit][rows]
        outputs = _apply(fit, self.coded.take(rows))
        if rows is None and (len(self._outputs) + 1) * outputs.nbytes <= _REMEMBERED:
            self._outputs[fit] = outputs
        return outputs


def _apply(fit: Any, rows: Coded) -> np.ndarray:
    """A fit with `predict_coded` is spared the indicators, if its `widths` are those of the rows."""
    if hasattr(fit, "predict_coded") and fit.widths == rows.widths:
        return fit.predict_coded(rows)
    if not any(rows.widths):
        return fit.predict(rows.values)
    size = max(1, _CELLS // rows.breadth)
    parts = (rows.take(slice(start, start + size)) for start in range(0, len(rows), size))
    return np.concatenate([fit.predict(part.indicators()) for part in parts])


def read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
