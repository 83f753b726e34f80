"""The mean of the agents' own models. Training sends nothing."""

import numpy as np

from colonnade.agents.model import Model
from colonnade.fusion.combiners import Combiner, WeightedSum
from colonnade.protocol.rivals.solo import own_model
from colonnade.protocol.session.parties import Agent, Fusion
from colonnade.protocol.session.protocol import Protocol


class Averaging(Protocol):
    takes_budget = takes_codec = False

    async def agent(self, me: Agent) -> Model:
        return own_model(me)

    async def fusion(self, me: Fusion) -> Combiner:
        count = len(me.agents)
        # Taking the outputs for interchangeable shares an absent agent's weight out evenly.
        return WeightedSum(np.full(count, 1 / count), gram=np.ones((count, count)))
