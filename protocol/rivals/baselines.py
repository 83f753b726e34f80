"""The baselines that train alone: the best single agent, and the mean of the agents' own models."""

import numpy as np

from colonnade import FUSION, Agent, Combiner, Fusion, Kind, Model, Protocol, WeightedSum
from colonnade.fusion.combiners import BestOf
from colonnade.scores import decide

ERROR = Kind("error", "up", "scalars")


class Solo(Protocol):
    """The agent is chosen by its held-out error on the training rows."""

    kinds = (ERROR,)
    keeps_budget = True
    takes_budget = takes_codec = False
    reference = "alone"

    async def agent(self, me: Agent) -> Model:
        model, held_out = me.best_alone
        errors = decide(held_out) != me.labels if me.classes else np.square(held_out - me.y)[:, 0]
        me.send(FUSION, ERROR, [np.average(errors, weights=me.weights)])
        return model.replying("probabilities") if me.classes else model

    async def fusion(self, me: Fusion) -> Combiner:
        me.require(len(me.agents) * me.size(ERROR, 1))
        return BestOf(np.argsort((await me.gather(ERROR))[:, 0], kind="stable").tolist())


class Averaging(Protocol):
    takes_budget = takes_codec = False
    maskable = True

    async def agent(self, me: Agent) -> Model:
        return me.alone.replying("probabilities") if me.classes else me.alone

    async def fusion(self, me: Fusion) -> Combiner:
        count = len(me.agents)
        # Taking the outputs for interchangeable shares an absent agent's weight out evenly.
        return WeightedSum(np.full(count, 1 / count), gram=np.ones((count, count)))
