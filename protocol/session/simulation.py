"""A whole job in one process, from tables in memory: the same parties, frames and ledger as under MPI."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from colonnade.agents.columns import Encoder
from colonnade.agents.fitter import Journal
from colonnade.agents.learners.learner import Learner
from colonnade.agents.model import Model
from colonnade.protocol.session import driver
from colonnade.protocol.session.driver import Holding, Job, Result
from colonnade.protocol.session.prediction import Prediction, answer, ask
from colonnade.protocol.wire.in_process import run_in_process
from colonnade.protocol.wire.kinds import FUSION
from colonnade.protocol.wire.ledger import Ledger
from colonnade.protocol.wire.link import Post, Terms


@dataclass(frozen=True, eq=False)
class Trained:
    result: Result
    parts: list[tuple[Encoder, Model]]  # by agent
    ledger: Ledger

    def predict(self, holdings: Sequence[Holding]) -> Prediction:
        scale = self.result.scale

        async def party(rank: int, post: Post) -> Prediction | None:
            link = driver.connect(rank, len(self.parts), post)
            link.phase, link.terms = "predict", Terms(classes=scale.classes)
            if rank == FUSION:
                return await ask(link, self.result.combiner, scale, len(holdings[0].frame))
            encoder, model = self.parts[rank - 1]
            await answer(link, model, holdings[rank - 1].rows(encoder))
            return None

        return run_in_process(len(self.parts) + 1, party)[FUSION]


def simulate(
    job: Job,
    learners: Sequence[Learner],
    training: Sequence[Holding],
    testing: Sequence[Holding] | None = None,
    test_outcomes: np.ndarray | None = None,
    journals: Sequence[Journal] | None = None,
) -> Trained:
    """Train one agent for each learner. There is no handshake, so no `setup` traffic but a budget's plan."""
    driver.check_agents(len(learners))

    async def party(rank: int, post: Post) -> Any:
        link, i = driver.connect(rank, len(learners), post), rank - 1
        if rank == FUSION:
            result = await driver.train_fusion(link, job, test_outcomes)
            return result, (await driver.collect(link))[0]
        test, journal = testing[i] if testing else None, journals[i] if journals else None
        part = await driver.train_agent(link, job, learners[i], training[i], test, journal)
        await driver.hand_in(link)
        return part

    (result, ledger), *parts = run_in_process(len(learners) + 1, party)
    return Trained(result, parts, ledger)
