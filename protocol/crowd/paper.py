"""The optimal crowd: each agent is one machine, and its votes sort known outcomes into cells.

With synthetic features, all the votes go back to the agent that voted best. It grows a forest on them and
its own columns, and that forest joins the crowd as one more machine.
"""

from dataclasses import replace

import numpy as np

from colonnade.agents.fitter import Fitter
from colonnade.agents.learners.learner import Learner
from colonnade.agents.model import Model, Rows
from colonnade.fusion.combiners import Combiner, VotingCrowd
from colonnade.fusion.crowd.cells import Cells
from colonnade.fusion.crowd.widening import check_support
from colonnade.protocol.session.parties import Agent, Cost, Fusion, Party
from colonnade.protocol.session.prediction import with_votes
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.scores import decide

VOTES = Kind("votes", "up", "votes")
SYNTHETIC = Kind("synthetic features", "down", "votes", sampled=False)


class Crowd(Protocol):
    alpha: float = 1
    in_sample: bool = False  # the paper's form: a machine votes on rows that it was fitted to
    synthetic: bool = False
    min_support: int = 0  # above 0, a cell of fewer known outcomes is widened

    kinds = (VOTES, SYNTHETIC)
    takes_codec = False
    tasks = ("classification",)

    def __post_init__(self) -> None:
        check_support(self.min_support)

    async def agent(self, me: Agent) -> Model:
        size, _ = await me.plan(self.alpha, 1, self._cost(me))
        rows, model = me.sample(size), me.alone.replying("votes")
        me.send(FUSION, VOTES, me.outputs(model, rows) if self.in_sample else decide(me.held_out[rows]))
        if self.synthetic and (votes := await me.receive(FUSION, SYNTHETIC)).size:
            X = with_votes(me.local.rows.X[rows], votes.reshape(size, -1), me.classes)
            further, outcomes = (
                Fitter(Rows(X), Learner("forest"), me.seed, me.local.journal),
                me.outcomes[rows],
            )
            forest = further.fit(outcomes, classes=me.classes)
            if self.in_sample:
                scores = further.rows.outputs(forest)
            else:
                scores = further.cross_fit(outcomes, me.folds(size), classes=me.classes)[1]
            me.send(FUSION, VOTES, decide(scores))
            model = replace(model, sequel=forest.replying("votes"))
        return model

    async def fusion(self, me: Fusion) -> Combiner:
        size, _ = await me.plan(self.alpha, 1, self._cost(me))
        outcomes, host = me.outcomes[me.sample(size)], None
        votes = (await me.gather(VOTES)).T
        if self.synthetic:
            host = int((votes == outcomes[:, None]).sum(axis=0).argmax())
            for agent in me.agents:
                me.send(agent, SYNTHETIC, votes if agent == host + 1 else [])
            votes = np.column_stack([votes, await me.receive(host + 1, VOTES)])
        return VotingCrowd(Cells.fill(votes, outcomes, me.classes), votes.shape[1], host, self.min_support)

    def _cost(self, me: Party) -> Cost:
        count = len(me.agents)

        def cost(size: int, _: int) -> int:
            returned = me.size(SYNTHETIC, count * size) + (count - 1) * me.size(SYNTHETIC, 0)
            return count * me.size(VOTES, size) + self.synthetic * (returned + me.size(VOTES, size))

        return cost
