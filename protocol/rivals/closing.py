"""The last exchange of an additive protocol: the agents' final outputs go up, or their weights come down.

From the outputs on one more sample, the fusion rank runs the regression crowd over what the weighted sum
leaves unexplained. Outputs travel here in place of residuals: a residual's rounding error depends on the
label, and the crowd would learn from it what no new row can tell. They are the final model's, even where
held-out ones exist, because those come from other models than the one that new rows will meet.

On a graph, each agent of a weighted sum takes its own weight, so that a prediction is one plain sum. The
session adds that up along the routes, and a relay then forwards one frame and not one for each agent behind
it. In a star this would only cost bytes, and stored codes need each agent's outputs apart.
"""

from dataclasses import replace

import numpy as np

from colonnade import FUSION, Agent, Combiner, Fusion, InputError, Kind, Model, WeightedSum
from colonnade.fusion.combiners import Layered
from colonnade.fusion.neighbours import correction
from colonnade.fusion.stack import gram

FINAL_OUTPUTS = Kind("closing outputs", "up", sampled=False)
DRAW = 2**20  # a sample that no round has fitted
WEIGHT = Kind("own weight", "down", "scalars")


def check_combiner(name: str) -> None:
    if name not in ("weights", "crowd"):
        raise InputError(f"--combiner must be weights or crowd, not {name!r}")


def outputs_cost(me: Agent | Fusion, size: int) -> int:
    return len(me.agents) * me.size(FINAL_OUTPUTS, size)


def send_outputs(me: Agent, model: Model, size: int) -> None:
    rows = me.sample(size, DRAW)
    me.send(FUSION, FINAL_OUTPUTS, me.outputs(model, rows), rows)


async def receive_outputs(me: Fusion, base: WeightedSum, size: int, crowd: bool) -> Combiner:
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


def weights_cost(me: Agent | Fusion) -> int:
    return _applies(me) * len(me.agents) * me.size(WEIGHT, 1)


async def take_weight(me: Agent, model: Model) -> Model:
    if not _applies(me):
        return model
    (weight,) = await me.receive(FUSION, WEIGHT)
    return (weight * model).rounded(float(abs(weight)) * model.step)


def give_weights(
    me: Fusion, total: WeightedSum, outputs: np.ndarray | None, rows: np.ndarray | None
) -> WeightedSum:
    """The same sum, of the agents' new outputs. Their old `outputs` for some `rows`, if sound, are held."""
    if _applies(me):
        # An agent of weight 0 would lose the outputs with which it can stand in for another.
        given = total.weights if total.weights.all() else np.ones(len(me.agents))
        given = np.concatenate([me.send(agent, WEIGHT, [given[agent - 1]]) for agent in me.agents])
        me.facts["weights"] = total.weights.tolist()
        total = replace(
            total,
            weights=np.ones(len(given)) if total.weights.all() else total.weights,
            gram=None if total.gram is None else total.gram * np.outer(given, given),
        )
        outputs = None if outputs is None else outputs * given[:, None, None]
    if outputs is not None:
        me.hold_outputs(outputs, rows)
    return total


def _applies(me: Agent | Fusion) -> bool:
    return me.relayed and me.predict_bits is None
