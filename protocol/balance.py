"""A masked sum hides an agent only if others add something too. This asks before such a sum is opened."""

import numpy as np

from colonnade import FUSION, Agent, Fusion, Kind

POWER = Kind("power of the outputs", "up", "scalars")
BALANCED = Kind("balanced", "down", "control")  # empty for no
KINDS = (POWER, BALANCED)

# The agents' effective number, by the variance that each adds. At 1.25, one has about nine tenths of it.
LEAST_EFFECTIVE = 1.25
_UNIT = 100  # variances are small, and the sum's grid is fixed


async def offer(me: Agent, outputs: np.ndarray, rows: np.ndarray) -> bool:
    power = min(_UNIT * float(outputs.var(axis=0).mean()), 10 * _UNIT)
    await me.add_up(POWER, [power, power**2], rows)
    return bool((await me.receive(FUSION, BALANCED)).size)


async def judge(me: Fusion) -> bool:
    total, squares = await me.add_up(POWER)
    balanced = bool(squares > 0 and total**2 >= LEAST_EFFECTIVE * squares)
    me.send(me.agents, BALANCED, [1] if balanced else [])
    return balanced


def cost(me: Agent | Fusion) -> int:
    return me.sum_size(POWER, 2) + len(me.agents) * me.size(BALANCED, 1)
