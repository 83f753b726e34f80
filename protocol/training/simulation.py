"""A job whose rows are lined up already, in one process: the same driver, frames and ledger as under MPI."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from colonnade.agents.caches import FitCache
from colonnade.agents.learners.learner import Learner
from colonnade.protocol.predict import exchange
from colonnade.protocol.predict.guard import AgentGuard, FusionGuard
from colonnade.protocol.predict.parts import AgentPart, Prediction
from colonnade.protocol.session import closing
from colonnade.protocol.session.job import Columns, Holding, Job, Split, check_agents
from colonnade.protocol.training.attempt import Result
from colonnade.protocol.training.driver import AgentDriver, FusionDriver, connect
from colonnade.protocol.wire import FUSION, Ledger, Post, drive


@dataclass(frozen=True, eq=False)
class Trained:
    result: Result
    parts: list[AgentPart]

    @property
    def ledger(self) -> Ledger:
        return self.result.ledger

    def predict(self, holdings: Sequence[Holding], guard: FusionGuard | None = None) -> Prediction:
        part = self.result.part

        async def party(rank: int, post: Post) -> Prediction | None:
            link = connect(rank, len(self.parts), post)
            exchange.ready(link, part.scale.classes, part.exchange)
            if rank == FUSION:
                return await exchange.ask(link, part, len(holdings[0].frame), guard=guard)
            own, holding = self.parts[rank - 1], holdings[rank - 1]
            rows = own.encoder.rows(holding.frame, holding.present)
            await exchange.answer(link, own, rows, AgentGuard(own.habits) if guard else None)
            return None

        return drive(party, len(self.parts) + 1, None)


def simulate(
    job: Job,
    learners: Sequence[Learner],
    split: Split,
    frames: Sequence[pd.DataFrame],
    caches: Sequence[FitCache] = (),
) -> Trained:
    """Train an agent for each learner and frame. `caches` are theirs, and perhaps the fusion rank's."""
    check_agents(agents := len(learners))
    job = replace(job, align="known" if job.labels_at == "all" else "rows")
    job = job if split.weights is None else replace(job, weighting="given")
    job.as_planned().check(len(split.train), len(split.classes))
    caches = [*(caches or [FitCache() for _ in learners]), FitCache()]
    rows, parts = np.arange(len(frames[0])), {}

    async def party(rank: int, post: Post) -> Result | None:
        if rank == FUSION:
            fusion = FusionDriver(job, rank, agents, post)
            await fusion.hear(rows)
            return await fusion.train(split, learners, caches[agents])
        agent, reads_labels = AgentDriver(job, rank, agents, post), job.align == "known"
        await agent.greet(Columns(frames[rank - 1], rows if reads_labels else None))
        await agent.take_rows(split if reads_labels else None)
        parts[rank] = (await agent.train(learners[rank - 1], caches[rank - 1])).part
        await closing.hand_in(agent.link, {})
        return None

    return Trained(drive(party, agents + 1, None), [parts[rank] for rank in range(1, agents + 1)])
