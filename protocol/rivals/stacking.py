"""Meta-learning: the fusion rank regresses the labels on the agents' out-of-fold outputs, once."""

import numpy as np

from colonnade import FUSION, Agent, Combiner, Fusion, Kind, Model, Protocol, WeightedSum
from colonnade.fusion.stack import gram, stack
from colonnade.scores import log_odds

OUTPUTS = Kind("held-out outputs", "up")


class Stacking(Protocol):
    alpha: float = 1

    kinds = (OUTPUTS,)

    async def agent(self, me: Agent) -> Model:
        size, _ = await me.plan(self.alpha, 1, lambda size, _: _cost(me, size))
        rows, centre = me.sample(size), me.held_out.mean(axis=0)
        me.send(FUSION, OUTPUTS, me.held_out[rows] - centre, rows)
        return me.alone + -centre

    async def fusion(self, me: Fusion) -> Combiner:
        size, _ = await me.plan(self.alpha, 1, lambda size, _: _cost(me, size))
        outputs = await me.gather(OUTPUTS)
        # A weak pull towards the plain average keeps a small sample sound.
        count, logistic = len(me.agents), bool(me.classes)
        prior = np.r_[np.full(count, 1 / count), log_odds(me.prior) if logistic else 0]
        rows = me.sample(size)
        row_weights = None if me.weights is None else me.weights[rows]
        weights, offset = stack(outputs, me.y[rows], prior, np.eye(len(prior)), logistic, row_weights)
        return WeightedSum(weights, offset, gram(outputs, row_weights), logistic)


def _cost(me: Agent | Fusion, size: int) -> int:
    return len(me.agents) * me.size(OUTPUTS, size)
