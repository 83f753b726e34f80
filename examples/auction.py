"""A protocol of your own. Each round all agents bid to fit the residual, and only the best fit travels.

From this folder: colonnade run friedman1 --agents 5 --protocol auction:Auction --out runs/auction
"""

import numpy as np

from colonnade import FUSION, Agent, Fusion, Kind, Model, Protocol, WeightedSum

RESIDUAL = Kind("residual", "down")
BID = Kind("bid", "up", "scalars")
WINNER = Kind("winner", "down", "control")
FIT = Kind("fit", "up")


class Auction(Protocol):
    alpha: float = 1
    rounds: int = 10

    kinds = (RESIDUAL, BID, WINNER, FIT)
    reads_labels = False

    async def agent(self, me: Agent) -> Model:
        rows, model = me.sample(me.sample_size(self.alpha)), Model.zero(me.width)
        for _ in range(self.rounds):
            residual = await me.receive(FUSION, RESIDUAL)
            part = me.fit(residual, rows)
            me.send(FUSION, BID, [np.square(residual - me.outputs(part, rows)).mean()])
            if await me.receive(FUSION, WINNER) == me.rank:
                me.send(FUSION, FIT, me.outputs(part, rows), rows)
                model += part
            await me.end_round(model)
        return model

    async def fusion(self, me: Fusion) -> WeightedSum:
        rows, mean = me.sample(me.sample_size(self.alpha)), me.y.mean(axis=0)
        residual, combiner = me.y[rows] - mean, WeightedSum(np.ones(len(me.agents)), mean)
        for _ in range(self.rounds):
            me.send(me.agents, RESIDUAL, residual, rows)
            winner = me.agents[(await me.gather(BID)).argmin()]
            me.send(me.agents, WINNER, [winner])
            residual -= await me.receive(winner, FIT)
            await me.end_round(combiner)
        me.status = "max_rounds"
        return combiner
