"""The mean of the agents' own models. Training sends nothing."""

import numpy as np

from colonnade import Agent, Combiner, Fusion, Model, Protocol, WeightedSum


class Averaging(Protocol):
    takes_budget = takes_codec = False
    maskable = True

    async def agent(self, me: Agent) -> Model:
        return me.alone.replying("probabilities") if me.classes else me.alone

    async def fusion(self, me: Fusion) -> Combiner:
        count = len(me.agents)
        # Taking the outputs for interchangeable shares an absent agent's weight out evenly.
        return WeightedSum(np.full(count, 1 / count), gram=np.ones((count, count)))
