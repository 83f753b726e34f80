"""The last exchange of an additive protocol: the agents' final outputs on one more sample.

From it the fusion rank runs the regression crowd over what the weighted sum leaves unexplained.
Outputs travel here in place of residuals: a residual's rounding error depends on the label, and the crowd
would learn from it what no new row can tell. They are the final model's, even where held-out ones exist,
because those come from other models than the one that new rows will meet, and correct it worse.
"""

import numpy as np

from colonnade import FUSION, Agent, Combiner, Fusion, InputError, Kind, Model, WeightedSum
from colonnade.fusion.combiners import Layered
from colonnade.fusion.crowd.neighbours import correction
from colonnade.fusion.stack import gram

FINAL_OUTPUTS = Kind("closing outputs", "up", sampled=False)
DRAW = 2**20  # a sample that no round has fitted


def check_combiner(name: str) -> None:
    if name not in ("weights", "crowd"):
        raise InputError(f"--combiner must be weights or crowd, not {name!r}")


def cost(me: Agent | Fusion, size: int) -> int:
    return len(me.agents) * me.size(FINAL_OUTPUTS, size)


def send(me: Agent, model: Model, size: int) -> None:
    rows = me.sample(size, DRAW)
    me.send(FUSION, FINAL_OUTPUTS, me.outputs(model, rows), rows)


async def receive(me: Fusion, base: WeightedSum, size: int, crowd: bool) -> Combiner:
    """`base`, able to do without an agent and, with `crowd`, corrected where that helps."""
    rows = me.sample(size, DRAW)
    y, weights = me.y[rows], None if me.weights is None else me.weights[rows]
    outputs = await me.gather(FINAL_OUTPUTS)
    me.hold_outputs(outputs, rows)
    if base.gram is None:
        base.gram = gram(outputs, weights)
    if not (crowd and np.any(base.weights)):
        return base
    layered, by_agent = Layered(base, y.shape[1]), dict(enumerate(outputs))
    layered.crowd = correction(layered.contributions(by_agent), y - base.total(by_agent))
    return layered
