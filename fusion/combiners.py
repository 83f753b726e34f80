"""Combiners: the fusion rank's part of a model, which turns agents' outputs into predictions.

Agents are numbered from 0 here. A combiner answers from whichever agents have a row, and an answer never
depends on the other rows of its batch. Scores are in the units of the training labels `y`: standardized
values for regression, and probabilities for classes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar

import numpy as np

from colonnade.fusion.cells import Cells, ask_widened
from colonnade.fusion.neighbours import Neighbours
from colonnade.plugins import stored_as
from colonnade.scores import probabilities

Outputs = dict[int, np.ndarray]
LEAST_FACTOR = 0.1  # a term that takes more of the mean away is mostly the sum's own error
FEWEST_ROWS = 100


@dataclass(frozen=True, eq=False)
class Verdict:
    """Scores with more to them: classes that settle ties, and further columns for the user."""

    scores: np.ndarray
    classes: np.ndarray
    details: dict[str, np.ndarray]


class Combiner:
    details: ClassVar[tuple[str, ...]] = ()  # the further columns of its `Verdict`

    def choose(self, available: list[int]) -> list[int]:
        """Which of the agents that have a row to ask about it."""
        return available

    def combine(self, outputs: Outputs) -> np.ndarray | Verdict:
        """Scores from the chosen agents' outputs, of which there is at least one."""
        raise NotImplementedError

    def describe(self) -> dict[str, object]:
        """Facts for the run's summary."""
        return {}

    def cell_table(
        self, agents: list[str], classes: list[str]
    ) -> tuple[list[str], Iterable[Iterable[object]]] | None:
        """The header and rows of `cells.csv`, for a combiner that sorts known outcomes into cells."""
        return None


@stored_as("weighted sum")
@dataclass(eq=False)
class WeightedSum(Combiner):
    """`offset` plus each agent's output times its weight; with `logistic` that sum is log-odds.

    `gram` holds the mean products of the agents' outputs. With it, an absent agent's output is replaced by
    its regression on the others', which is the least-squares reweighting. Without it, by zero.
    """

    weights: np.ndarray
    offset: np.ndarray | float = 0.0
    gram: np.ndarray | None = None
    logistic: bool = False

    def __post_init__(self) -> None:
        self.weights = np.asarray(self.weights, float)

    def choose(self, available: list[int]) -> list[int]:
        used = np.flatnonzero(self.weights).tolist()
        if set(used) <= set(available):
            return used
        return available if self.gram is not None else [agent for agent in used if agent in available]

    def combine(self, outputs: Outputs) -> np.ndarray:
        return self.finish(self.total(outputs))

    def total(self, outputs: Outputs) -> np.ndarray:
        weights = self.weights[list(outputs)]
        if self.gram is not None and np.count_nonzero(weights) < np.count_nonzero(self.weights):
            weights = weights + _inherited(self.weights.tobytes(), _Same(self.gram), tuple(outputs))
        return np.asarray(self.offset + sum(w * z for w, z in zip(weights, outputs.values(), strict=True)))

    def finish(self, total: np.ndarray) -> np.ndarray:
        return probabilities(total) if self.logistic else total

    def most_telling(self, agents: list[int], count: int, first: Sequence[int] = ()) -> list[int]:
        """So many of the agents, of which each in turn explains most of what the sum still lacks.

        All of them, if their outputs are so alike that nothing says which to choose.
        """
        if self.gram is None or count >= len(agents):
            return agents
        left, floor, chosen = self.gram.astype(float), 1e-9 * np.diag(self.gram), list[int]()
        for turn in range(count):
            if not (fresh := [agent for agent in agents if left[agent, agent] > floor[agent]]):
                return agents
            gains = np.square(left[fresh] @ self.weights) / np.diag(left)[fresh]
            chosen.append(best := first[turn] if turn < len(first) else fresh[gains.argmax()])
            left = left - np.outer(left[best], left[best]) / (left[best, best] + 1e-100)
        return sorted(chosen)

    def describe(self) -> dict[str, object]:
        return {"combiner": "weights", "weights": self.weights.tolist()}


@dataclass(frozen=True)
class _Same:
    """An array as a key, equal only to itself."""

    array: np.ndarray

    def __hash__(self) -> int:
        return id(self.array)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.array is self.array


@lru_cache(64)  # a stream meets the same absences row after row
def _inherited(weight_bytes: bytes, products: _Same, present: tuple[int, ...]) -> np.ndarray:
    """What each present agent's weight gains from the absent ones'."""
    weights, gram = np.frombuffer(weight_bytes), products.array
    absent = np.setdiff1d(np.flatnonzero(weights), present)
    size = np.sqrt(np.diag(gram)[list(present)]) + 1e-100
    similar = gram[np.ix_(np.array(present, int), np.array(present, int))] / np.outer(size, size)
    lost = gram[np.ix_(np.array(present, int), absent)] @ weights[absent] / size
    # The matrix is an estimate: directions that it barely spans would only amplify its error.
    return np.linalg.pinv(similar, rcond=0.01, hermitian=True) @ lost / size


@stored_as("best of")
@dataclass(eq=False)
class BestOf(Combiner):
    """The first agent in `ranking` that has the row."""

    ranking: list[int]

    def choose(self, available: list[int]) -> list[int]:
        return [agent for agent in self.ranking if agent in available][:1]

    def combine(self, outputs: Outputs) -> np.ndarray:
        return next(iter(outputs.values()))

    def describe(self) -> dict[str, object]:
        weights = [float(agent == self.ranking[0]) for agent in range(len(self.ranking))]
        return {"combiner": "best agent", "weights": weights}


@stored_as("product")
@dataclass(frozen=True)
class Product:
    """`weight` times two agents' outputs, each named by its agent and column."""

    first: int
    first_column: int
    second: int
    second_column: int
    weight: float


@stored_as("layered")
@dataclass(eq=False)
class Layered(Combiner):
    """A weighted sum, plus products of two agents' outputs, plus the crowd over what is left.

    An agent's first `width` outputs go to the sum, and any further ones are only factors. A product is left
    out where one of its agents is absent, and the crowd where any is.
    """

    base: WeightedSum
    width: int
    products: list[Product] = field(default_factory=list)
    crowd: Neighbours | None = None

    def choose(self, available: list[int]) -> list[int]:
        factors = {agent for product in self.products for agent in (product.first, product.second)}
        return sorted(set(self.base.choose(available)) | (factors & set(available)))

    def combine(self, outputs: Outputs) -> np.ndarray:
        return self.base.finish(self.total(outputs))

    def total(self, outputs: Outputs) -> np.ndarray:
        total = self.base.total({agent: z[:, : self.width] for agent, z in outputs.items()})
        for p in self.products:
            if p.first in outputs and p.second in outputs:
                factors = outputs[p.first][:, p.first_column], outputs[p.second][:, p.second_column]
                total = total + p.weight * (factors[0] * factors[1])[:, None]
        if self.crowd is not None and set(np.flatnonzero(self.base.weights)) <= set(outputs):
            total = total + self.crowd.predict(self.contributions(outputs))
        return total

    def contributions(self, outputs: Outputs) -> np.ndarray:
        """The crowd's coordinates."""
        weights = self.base.weights
        return np.hstack([weights[i] * outputs[int(i)][:, : self.width] for i in np.flatnonzero(weights)])

    def describe(self) -> dict[str, object]:
        layers = ["weights", *["products"] * bool(self.products), *["crowd"] * (self.crowd is not None)]
        facts = self.base.describe() | {"combiner": " + ".join(layers)}
        if self.products:
            facts["products"] = [[p.first + 1, p.second + 1] for p in self.products]
        if self.crowd is not None:
            facts["crowd_gain"] = float(self.crowd.gain)
        return facts


@stored_as("voting crowd")
@dataclass(eq=False)
class VotingCrowd(Combiner):
    """The known outcomes in the cell of the machines' votes. The last machine may be the host's forest."""

    cells: Cells
    machines: int
    host: int | None = None
    min_support: int = 0

    details = ("support", "distance")

    def combine(self, outputs: Outputs) -> Verdict:
        voting = np.isin(np.arange(self.machines), list(outputs))
        cells = self.cells if voting.all() else self.cells.among(voting)
        votes = np.hstack([outputs[machine] for machine in sorted(outputs)]).astype(int)
        answer = ask_widened(cells, votes, self.min_support)
        binary = answer.probabilities.shape[1] == 2
        details = {"support": answer.support, "distance": answer.distance}
        return Verdict(answer.probabilities[:, int(binary) :], answer.classes, details)

    def describe(self) -> dict[str, object]:
        return {"combiner": "crowd", "machines": self.machines, "cells": len(self.cells.counts)}

    def cell_table(self, agents: list[str], classes: list[str]) -> tuple[list[str], np.ndarray]:
        machines = [*agents, "synthetic"][: self.machines]
        header = [*(f"vote_{name}" for name in machines), *(f"count_{name}" for name in classes)]
        return header, np.hstack([np.array(classes, object)[self.cells.patterns()], self.cells.counts])


@stored_as("log-link sum")
@dataclass(eq=False)
class LogLinkSum(Combiner):
    """A weighted sum turned into a product, for targets whose causes multiply, such as counts and claims.

    If each agent's term raises the mean by some share, and the agents' columns are independent, the mean
    given all of them is the product of those factors. A Poisson regression on the factors' logarithms finds a
    power for each, which allows for agents that overlap. With an agent absent, the weighted sum answers.
    """

    base: WeightedSum
    zero: float  # the target's, in the units of the labels
    mean: float  # of the target, above that zero
    centres: np.ndarray  # of the agents' outputs
    powers: np.ndarray  # of their factors, and last the logarithm of a common one

    def logarithms(self, outputs: np.ndarray) -> np.ndarray:
        """From rows x agents, each agent's factor as a logarithm, and then a column of ones."""
        factors = 1 + self.base.weights * (outputs - self.centres) / self.mean
        return np.column_stack([np.log(factors.clip(LEAST_FACTOR)), np.ones(len(outputs))])

    def combine(self, outputs: Outputs) -> np.ndarray:
        if len(outputs) < len(self.centres):
            return self.base.combine(outputs)
        logarithms = self.logarithms(np.hstack([outputs[agent] for agent in sorted(outputs)]))
        return self.zero + self.mean * np.exp((logarithms * self.powers).sum(axis=1, keepdims=True))

    def describe(self) -> dict[str, object]:
        return self.base.describe() | {"combiner": "product"}


def multiplied(
    base: WeightedSum, outputs: np.ndarray, y: np.ndarray, zero: float, weights: np.ndarray | None
) -> Combiner:
    """The product, if its Poisson deviance on these rows is clearly below the sum's. Otherwise the sum."""
    from sklearn.linear_model import PoissonRegressor

    target = (y - zero).clip(0)
    mean = float(np.average(target, weights=weights))
    if len(y) < FEWEST_ROWS or not mean or not 1 < outputs.shape[1] == len(base.weights):
        return base
    product = LogLinkSum(base, zero, mean, np.average(outputs, axis=0, weights=weights), np.zeros(0))
    fitted = PoissonRegressor(alpha=1 / len(y)).fit(
        product.logarithms(outputs)[:, :-1], target / mean, weights
    )
    product.powers = np.r_[fitted.coef_, fitted.intercept_]

    def losses(combiner: Combiner) -> np.ndarray:
        means = np.asarray(combiner.combine(dict(enumerate(outputs.T[:, :, None]))))[:, 0] - zero
        means = means.clip(LEAST_FACTOR**2 * mean)
        return (means - target * np.log(means)) * (1 if weights is None else weights)

    gains = losses(base) - losses(product)
    return product if gains.mean() > gains.std() / np.sqrt(len(gains)) else base
