"""A masked sum hides an agent only among others that add as much.

After a first round, most agents may have little left to add, and the sum would be nearly one agent's fit. So
the agents add up their variances first, and one that has more than all the others together scales its fit
down.
"""

import numpy as np

from colonnade import FUSION, Agent, Fusion, Kind

VARIANCE = Kind("variance", "up", "scalars")
TOTAL = Kind("total variance", "down", "scalars", codec="f64")
KINDS = (VARIANCE, TOTAL)

_UNIT = 1e-4  # variances are small, and the steps of a sum of scalars are fixed


async def factor(me: Agent, outputs: np.ndarray, rows: np.ndarray) -> float:
    """By which this agent is to scale its outputs for these rows."""
    variance = float(outputs.var(axis=0).mean()) / _UNIT
    (counted,) = await me.add_up(VARIANCE, [min(variance, 100 / _UNIT)], rows)
    others = max((await me.receive(FUSION, TOTAL))[0] - counted, 0)
    return 1.0 if variance <= others else float(np.sqrt(others / variance))


async def share_total(me: Fusion) -> None:
    me.send(me.agents, TOTAL, await me.add_up(VARIANCE))


def cost(me: Agent | Fusion) -> int:
    return me.sum_size(VARIANCE, 1) + len(me.agents) * me.size(TOTAL, 1)
