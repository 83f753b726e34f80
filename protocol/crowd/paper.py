"""The optimal crowd: each agent is one machine, and its votes sort known outcomes into cells.

With synthetic features, all the votes go back to the agent that voted best. It grows a forest on them and
its own columns, and that forest joins the crowd as one more machine.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from colonnade import (
    FUSION,
    Agent,
    Combiner,
    Fusion,
    Integers,
    Kind,
    Model,
    PredictingAgent,
    PredictingFusion,
    Protocol,
    Verdict,
)
from colonnade.fusion.combiners import VotingCrowd
from colonnade.fusion.crowd.cells import Cells
from colonnade.fusion.crowd.widening import check_support
from colonnade.scores import decide, indicators

VOTES = Kind("votes", "up", "votes")
SYNTHETIC = Kind("synthetic features", "down", "votes", sampled=False)
ANSWER = Kind("answer", "up", "scalars")
SECOND_STEP = Kind("wanted rows", "down", "bytes")  # empty if the forest is to vote
ALL_VOTES = Kind("all answers", "down", "votes", sampled=False)


class Crowd(Protocol):
    alpha: float = 1
    in_sample: bool = False  # the paper's form: a machine votes on rows that it was fitted to
    synthetic: bool = False
    min_support: int = 0  # above 0, a cell of fewer known outcomes is widened

    kinds = (VOTES, SYNTHETIC, ANSWER, SECOND_STEP, ALL_VOTES)
    takes_codec = False
    tasks = ("classification",)

    def __post_init__(self) -> None:
        check_support(self.min_support)

    async def agent(self, me: Agent) -> Model:
        size, _ = await me.plan(self.alpha, 1, self._cost(me))
        rows, model = me.sample(size), me.alone.replying("votes")
        me.send(FUSION, VOTES, me.outputs(model, rows) if self.in_sample else decide(me.held_out[rows]), rows)
        if self.synthetic and (votes := await me.receive(FUSION, SYNTHETIC)).size:
            features, outcomes = indicators(votes.reshape(size, -1), me.classes), me.labels[rows]
            lesson: dict[str, Any] = {"features": features, "learner": "forest", "classify": True}
            forest = me.fit(outcomes, rows, **lesson)
            if self.in_sample:
                scores = me.outputs(forest, rows, features)
            else:
                scores = me.cross_fit(outcomes, rows, folds=me.folds(rows), **lesson)[1]
            me.send(FUSION, VOTES, decide(scores), rows)
            return replace(model, sequel=forest.replying("votes"))
        return model

    async def fusion(self, me: Fusion) -> Combiner:
        size, _ = await me.plan(self.alpha, 1, self._cost(me))
        outcomes, host = me.labels[me.sample(size)], None
        votes = (await me.gather(VOTES)).T
        if self.synthetic:
            host = int((votes == outcomes[:, None]).sum(axis=0).argmax())
            for agent in me.agents:
                me.send(agent, SYNTHETIC, votes if agent == host + 1 else [])
            votes = np.column_stack([votes, await me.receive(host + 1, VOTES)])
        return VotingCrowd(Cells.fill(votes, outcomes, me.classes), votes.shape[1], host, self.min_support)

    async def predict_agent(self, me: PredictingAgent, model: Model) -> None:
        me.send(FUSION, ANSWER, me.outputs(model), codec=Integers(me.classes))
        if model.sequel is not None and not (await me.receive(FUSION, SECOND_STEP)).size:
            features = indicators((await me.receive(FUSION, ALL_VOTES)).reshape(me.n, -1), me.classes)
            me.send(FUSION, ANSWER, me.outputs(model.sequel, features=features), codec=Integers(me.classes))

    async def predict_fusion(self, me: PredictingFusion, crowd: VotingCrowd) -> Verdict:
        votes = {agent - 1: (await me.receive(agent, ANSWER))[:, None] for agent in me.agents}
        if crowd.host is not None and crowd.host + 1 in me.agents:
            complete = len(me.agents) == crowd.machines - 1  # the forest needs every vote
            me.send(crowd.host + 1, SECOND_STEP, b"" if complete else b"\0")
            if complete:
                me.send(crowd.host + 1, ALL_VOTES, np.hstack(list(votes.values())))
                votes[len(votes)] = (await me.receive(crowd.host + 1, ANSWER))[:, None]
        return crowd.combine(votes)

    def _cost(self, me: Agent | Fusion) -> Callable[[int, int], int]:
        count = len(me.agents)

        def cost(size: int, _: int) -> int:
            returned = me.size(SYNTHETIC, count * size) + (count - 1) * me.size(SYNTHETIC, 0)
            return count * me.size(VOTES, size) + self.synthetic * (returned + me.size(VOTES, size))

        return cost
