"""A plug-in as the first release's manual describes one. Its own combiner holds a `WeightedSum`."""

import numpy as np

from colonnade import FUSION, Combiner, Kind, Protocol, WeightedSum

OUTPUTS = Kind("outputs", "up")


class Cap(Combiner):
    def __init__(self, inner, most):
        self.inner, self.most = inner, most

    def combine(self, outputs):
        return self.inner.combine(outputs).clip(max=self.most)


class Capped(Protocol):
    alpha: float = 2

    kinds = (OUTPUTS,)
    tasks = ("regression",)

    async def agent(self, me):
        rows = me.sample(me.sample_size(self.alpha))
        me.send(FUSION, OUTPUTS, me.held_out[rows], rows)
        return me.alone + me.fit(me.y - me.outputs(me.alone))

    async def fusion(self, me):
        rows = me.sample(me.sample_size(self.alpha))
        outputs = (await me.gather(OUTPUTS))[:, :, 0].T
        return Cap(WeightedSum(np.linalg.lstsq(outputs, me.y[rows, 0])[0]), float(me.y.max()))
