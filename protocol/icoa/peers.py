"""ICOA with no coordinator, as in the paper: every agent shows its residual to every other.

The fusion rank only looks on. The first agent tells it how things stand as each round ends (`monitor`
traffic), and hands it the finished weights to predict with (`predict` traffic).
"""

import numpy as np

from colonnade.fusion.combiners import WeightedSum
from colonnade.protocol.icoa.refitting import MOMENTS, RESIDUAL, Member, Schedule
from colonnade.protocol.session.parties import Agent, Fusion
from colonnade.protocol.wire.codecs import F64
from colonnade.protocol.wire.kinds import FUSION, Kind

WEIGHTS = Kind("weights", "up", "scalars")
_VERDICTS = (None, "converged", "diverged")


async def agent(me: Agent, member: Member, schedule: Schedule) -> None:
    ensemble, others = schedule.ensemble(me), [rank for rank in me.agents if rank != me.rank]

    async def hear(rank: int) -> tuple[np.ndarray, np.ndarray]:
        return await me.receive(rank, RESIDUAL), await me.receive(rank, MOMENTS)

    def tell(phase: str, values: np.ndarray) -> None:
        with me.link.during(phase):
            me.send([FUSION] if me.rank == 1 else [], WEIGHTS, values, codec=F64)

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
        tell("monitor", np.r_[_VERDICTS.index(verdict), ensemble.weights])
        await me.end_round(member.model)
        if verdict:
            break
    tell("predict", np.vstack([ensemble.weights, ensemble.gram]))


async def fusion(me: Fusion, schedule: Schedule) -> WeightedSum:
    async def hear(phase: str) -> np.ndarray:
        with me.link.during(phase):
            return await me.receive(1, WEIGHTS)

    for _ in range(schedule.rounds):
        state = await hear("monitor")
        await me.end_round(WeightedSum(state[1:], me.y.mean(axis=0)))
        if verdict := _VERDICTS[int(state[0])]:
            me.status = verdict
            break
    final = (await hear("predict")).reshape(-1, len(me.agents))
    return WeightedSum(final[0], me.y.mean(axis=0), final[1:])
