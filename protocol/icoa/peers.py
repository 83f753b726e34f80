"""ICOA with no coordinator, as in the paper: every agent shows its residual to every other.

The fusion rank only looks on. The first agent tells it as each round ends whether training goes on, and in
the end hands it the weights to predict with. Both count as training.
"""

import numpy as np

from colonnade import FUSION, Agent, Fusion, Kind, WeightedSum
from colonnade.protocol.icoa.refitting import MOMENTS, RESIDUAL, Member, Schedule

WEIGHTS = Kind("weights", "up", "scalars", width=2**21, codec="f64")  # and in the end their Gram matrix
VERDICT = Kind("verdict", "up", "control")  # empty while training goes on
_VERDICTS = (None, "converged", "diverged")


async def agent(me: Agent, member: Member, schedule: Schedule) -> None:
    ensemble, others = schedule.ensemble(me), [rank for rank in me.agents if rank != me.rank]

    async def hear(rank: int) -> tuple[np.ndarray, np.ndarray]:
        return await me.receive(rank, RESIDUAL), await me.receive(rank, MOMENTS)

    for round in range(1, schedule.rounds + 1):
        rows = me.sample(schedule.size, round)
        if schedule.opens(round):
            own = member.show(others, rows)
            shown = [own if rank == me.rank else await hear(rank) for rank in me.agents]
            ensemble.observe(rows, *map(np.array, zip(*shown, strict=True)))
        verdict = ensemble.begin_round(round == schedule.rounds)
        for i, rank in enumerate(me.agents):
            if rank == me.rank:
                member.improve(ensemble.combined(), rows, *ensemble.step(i))
            if not schedule.together:
                ensemble.update(i, *(member.show(others, rows) if rank == me.rank else await hear(rank)))
        if me.rank == 1:
            me.send(FUSION, VERDICT, [_VERDICTS.index(verdict)] if verdict else [])
        if me.rank == 1 and me.monitored:
            with me.monitoring():
                me.send(FUSION, WEIGHTS, ensemble.weights)
        await me.end_round(member.model)
        if verdict:
            break
    if me.rank == 1:
        me.send(FUSION, WEIGHTS, np.vstack([ensemble.weights, ensemble.gram]))


async def fusion(me: Fusion, schedule: Schedule) -> WeightedSum:
    weights = np.zeros(len(me.agents))
    for _ in range(schedule.rounds):
        verdict = await me.receive(1, VERDICT)
        if me.monitored:
            with me.monitoring():
                weights = await me.receive(1, WEIGHTS)
        await me.end_round(WeightedSum(weights, me.y.mean(axis=0)))
        if verdict.size:
            me.status = str(_VERDICTS[verdict[0]])
            break
    final = (await me.receive(1, WEIGHTS)).reshape(-1, len(me.agents))
    return WeightedSum(final[0], me.y.mean(axis=0), final[1:])


def cost(me: Agent | Fusion, rounds: int) -> int:
    """Of what the fusion rank is told."""
    count = len(me.agents)
    return (rounds - 1) * me.size(VERDICT, 0) + me.size(VERDICT, 1) + me.size(WEIGHTS, count * (count + 1))
