"""A whole job in one process, from tables in memory: the same driver, frames and ledger as under MPI."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from colonnade.agents.columns import Encoder
from colonnade.agents.fitter import Journal
from colonnade.agents.learners.learner import Learner
from colonnade.protocol.network.faults import Fault
from colonnade.protocol.session import driver
from colonnade.protocol.session.answers.guard import AgentGuard, FusionGuard
from colonnade.protocol.session.answers.sensors import Breaker
from colonnade.protocol.session.driver import AgentSite, FusionSite, Result
from colonnade.protocol.session.job import Columns, Holding, Job, Split, check_agents
from colonnade.protocol.session.judging import Examinee
from colonnade.protocol.session.prediction import AgentPart, Prediction, answer, ask, ready
from colonnade.protocol.wire.kinds import FUSION
from colonnade.protocol.wire.ledger import Ledger
from colonnade.protocol.wire.link import Post


@dataclass(frozen=True, eq=False)
class Examples:
    """Labels in memory: real values or class numbers. The test rows, if any, come after the training rows."""

    outcomes: np.ndarray
    classes: int = 0
    test_outcomes: np.ndarray | None = None
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    ids: np.ndarray | None = field(default=None, init=False)

    def __len__(self) -> int:
        return len(self.outcomes) + (0 if self.test_outcomes is None else len(self.test_outcomes))

    @property
    def rows(self) -> np.ndarray:
        return np.arange(len(self))

    def only(self, rows: np.ndarray) -> "Examples":
        """With these training rows."""
        weights = None if self.weights is None else self.weights[rows]
        groups = None if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]
        return replace(self, outcomes=self.outcomes[rows], weights=weights, groups=groups)

    def split(self, kept: np.ndarray, test_size: float, seed: int) -> Split:
        train, test = np.split(self.rows, [len(self.outcomes)])
        names = list(map(str, range(self.classes)))
        return Split(
            train, test, self.outcomes, self.test_outcomes, names, weights=self.weights, groups=self.groups
        )


@dataclass(frozen=True, eq=False)
class Trained:
    result: Result
    parts: list[tuple[Encoder, Any]]  # by agent, with its model
    ledger: Ledger
    whole_parts: list[AgentPart] | None = None  # estimators pickled by earlier releases have none

    @property
    def agents(self) -> list[AgentPart]:
        return self.whole_parts or [AgentPart(*own, self.result.part.exchange) for own in self.parts]

    def predict(
        self,
        holdings: Sequence[Holding],
        guard: FusionGuard | None = None,
        faults: Sequence[Fault] = (),
        seed: int = 0,
    ) -> Prediction:
        part, agents = self.result.part, self.agents

        async def party(rank: int, post: Post) -> Prediction | None:
            link = driver.connect(rank, len(self.parts), post)
            ready(link, part.scale.classes, part.exchange)
            if rank == FUSION:
                return await ask(link, part, len(holdings[0].frame), guard=guard)
            own, holding = agents[rank - 1], holdings[rank - 1]
            rows = Breaker(faults, rank, seed, own)(own.encoder.rows(holding.frame, holding.present))
            await answer(link, own, rows, AgentGuard(own.habits) if guard else None)
            return None

        return driver.drive(party, len(self.parts) + 1, None)


def simulate(
    job: Job,
    learners: Sequence[Learner],
    examples: Examples,
    training: Sequence[pd.DataFrame],
    testing: Sequence[pd.DataFrame] | None = None,
    journals: Sequence[Journal] | None = None,
) -> Trained:
    """Train one agent for each learner.

    Every agent has every row. `journals` are the agents', and perhaps then the fusion rank's.
    """
    check_agents(len(learners))
    if examples.weights is not None and not (weighed := examples.weights > 0).all():
        examples, training = examples.only(weighed), [frame[weighed] for frame in training]
    job = replace(job, align="known" if job.labels_at == "all" else "rows")
    job = job if examples.weights is None else replace(job, weighting="given")
    kept = [*(journals or [Journal() for _ in learners]), Journal()]
    frames = (
        training if testing is None else [pd.concat(pair) for pair in zip(training, testing, strict=True)]
    )
    sites = [
        _AgentInMemory(
            learner, examples, Columns(frame, examples.rows if job.align == "known" else None), journal
        )
        for learner, frame, journal in zip(learners, frames, kept, strict=False)
    ]

    async def party(rank: int, post: Post) -> Any:
        link = driver.connect(rank, len(sites), post, job.holder)
        if rank == FUSION:
            return await driver.train_fusion(link, job, _FusionInMemory(learners, examples, kept[len(sites)]))
        await driver.train_agent(link, job, sites[rank - 1])

    report = driver.drive(party, len(sites) + 1, None)
    parts = [site.part for site in sites]
    return Trained(report.result, [(part.encoder, part.model) for part in parts], report.ledger, parts)


@dataclass(eq=False)
class _AgentInMemory(AgentSite):
    learner: Learner
    examples: Examples
    own: Columns
    fits: Journal

    def columns(self) -> Columns:
        return self.own

    def labels(self) -> Examples:
        return self.examples

    def journal(self, classes: int, rows: np.ndarray) -> Journal:
        return self.fits

    def keep(self, examinee: Examinee) -> dict[str, Any]:
        self.part = examinee.part
        return {}


@dataclass(eq=False)
class _FusionInMemory(FusionSite):
    learners: Sequence[Learner]
    examples: Examples
    fits: Journal

    def labels(self) -> Examples:
        return self.examples

    def journal(self) -> Journal:
        return self.fits
