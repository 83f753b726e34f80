"""One protocol on one made-up table, which the checks train afresh with one thing changed."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from colonnade.agents.caches import FitCache, MemoryCache
from colonnade.agents.learners.learner import Learner
from colonnade.protocol.session.job import Holding, Job, Split
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.training.simulation import Trained, simulate

AGENTS = 3
TEST_ROWS = 100

Check = Callable[["Trial"], None]


class Nonconforming(AssertionError):
    """A rule that a protocol breaks."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Nonconforming(fault)


def described(error: Exception) -> str:
    return "; ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", [])])


def caches(agents: int) -> list[FitCache]:
    """One for each agent, and then the fusion rank's. Their secrets are fixed, so private draws repeat."""
    return [MemoryCache(secret=party) for party in range(agents + 1)]


@dataclass(frozen=True, eq=False)
class TrialTable:
    """Each agent's columns, and the outcomes. The last `TEST_ROWS` rows are for testing."""

    blocks: list[np.ndarray]
    outcomes: np.ndarray

    @classmethod
    def draw(cls, rows: int, classes: int, seed: int, agents: int = AGENTS, columns: int = 2) -> "TrialTable":
        """The outcome is a noisy sum of all the columns, of which the first count most."""
        random = np.random.default_rng(seed)
        X = random.normal(size=(rows + TEST_ROWS, columns * agents))
        y: np.ndarray = 50 + 10 * (X @ np.linspace(1, 0.2, X.shape[1]) + 0.3 * random.normal(size=len(X)))
        if classes:
            y = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
        return cls(np.hsplit(X, agents), y)


@dataclass(eq=False)
class Trial:
    protocol: Protocol
    learner: Learner
    rows: int
    classes: int
    seed: int = 0
    given: TrialTable | None = None  # in place of the table that the seed draws

    def __post_init__(self) -> None:
        self.table = self.given or TrialTable.draw(self.rows, self.classes, self.seed)
        self.frames = list(map(pd.DataFrame, self.table.blocks))
        self.testing = [Holding(pd.DataFrame(block[self.rows :])) for block in self.table.blocks]
        self.outcomes, self.test_outcomes = np.split(self.table.outcomes, [self.rows])
        self._caches = caches(len(self.frames))

    def faults(self, checks: Mapping[str, Check], basic: Collection[str] = ()) -> Iterator[str]:
        """After a `basic` check has failed, the others would only repeat its fault."""
        for name, check in checks.items():
            try:
                check(self)
            except Exception as error:
                yield f"{name}: {error if isinstance(error, Nonconforming) else described(error)}"
                if name in basic:
                    return

    def on(self, **changes: Any) -> "Trial":
        """The same trial on a table with other `blocks` or `outcomes`."""
        return replace(self, given=replace(self.table, **changes))

    def train(
        self, agents: int | None = None, test_outcomes: np.ndarray | None = None, **terms: Any
    ) -> Trained:
        """`terms` are fields of `Job`."""
        return self.simulate(Job(copy.deepcopy(self.protocol), **terms), agents, test_outcomes)

    def simulate(
        self, job: Job, agents: int | None = None, test_outcomes: np.ndarray | None = None
    ) -> Trained:
        agents = agents or len(self.frames)
        outcomes = self.table.outcomes if test_outcomes is None else np.r_[self.outcomes, test_outcomes]
        split, frames = Split.last_rows(outcomes, self.rows, self.classes), self.frames[:agents]
        return simulate(
            job, [self.learner] * agents, split, frames, [*self._caches[:agents], self._caches[-1]]
        )

    @cached_property
    def plain(self) -> Trained:
        return self.train()

    def scores(self, trained: Trained, holdings: list[Holding] | None = None) -> np.ndarray:
        return trained.predict(holdings or self.testing[: len(trained.parts)]).scores

    def holding(self, present: np.ndarray) -> list[Holding]:
        """The test rows, of which the agents have those that a rows x agents mask marks."""
        return [replace(holding, present=has) for holding, has in zip(self.testing, present.T, strict=True)]

    def error(self, trained: Trained, holdings: list[Holding] | None = None) -> float:
        """The squared error of the test rows' scores, over a constant's."""
        scale = trained.result.part.scale
        y = scale.encode(self.test_outcomes)
        return float(np.square(self.scores(trained, holdings) - y).sum() / np.square(scale.prior - y).sum())

    def answers(self, trained: Trained, holdings: list[Holding] | None = None) -> None:
        require(np.isfinite(self.scores(trained, holdings)).all(), "some predictions are not finite")
