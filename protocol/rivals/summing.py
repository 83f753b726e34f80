"""On a graph, each agent of a weighted sum takes its own weight, so that a prediction is one plain sum.

The session adds such a sum up along the routes, and a relay then forwards one frame and not one for each
agent behind it. In a star this would only cost bytes, and stored codes need each agent's outputs apart.
"""

from dataclasses import replace

import numpy as np

from colonnade import FUSION, Agent, Fusion, Kind, Model, WeightedSum

WEIGHT = Kind("own weight", "down", "scalars")


def cost(me: Agent | Fusion) -> int:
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
