"""ICOA with no coordinator, as in the paper: every agent shows its residual to every other.

Each agent keeps its own copy of the ensemble. All of them see the same decoded values, so the copies agree.
The fusion rank only looks on. The first agent tells it as each round ends whether training goes on, and in
the end hands it the weights to predict with. Both count as training.
"""

import numpy as np

from colonnade import FUSION, Agent, Fusion, Kind, WeightedSum
from colonnade.protocol.icoa.averages import mean
from colonnade.protocol.icoa.paper import MOMENTS, RESIDUAL, PaperEnsemble, PaperEstimator
from colonnade.protocol.icoa.schedule import Schedule

WEIGHTS = Kind("weights", "up", "scalars", width=2**21, codec="f64")  # and in the end their Gram matrix
VERDICT = Kind("verdict", "up", "control")  # empty while training goes on
_VERDICTS = (None, "converged", "diverged")


async def agent(me: Agent, own: PaperEstimator, ensemble: PaperEnsemble, schedule: Schedule) -> None:
    others = [rank for rank in me.agents if rank != me.rank]

    async def residual_of(rank: int) -> tuple[np.ndarray, np.ndarray]:
        """An agent's residual and moments as the others get them. This agent sends its own."""
        if rank == me.rank:
            return me.send(others, RESIDUAL, own.residual(rows), rows), me.send(
                others, MOMENTS, own.moments()
            )
        return await me.receive(rank, RESIDUAL), await me.receive(rank, MOMENTS)

    for round in range(1, schedule.rounds + 1):
        rows = me.sample(schedule.size, round)
        if schedule.starts_with_residuals(round):
            sent = await residual_of(me.rank)  # first, so that no agent waits for another's turn
            heard = [sent if rank == me.rank else await residual_of(rank) for rank in me.agents]
            ensemble.observe(rows, *map(np.array, zip(*heard, strict=True)))
        verdict = ensemble.begin_round(last=round == schedule.rounds)
        for i, rank in enumerate(me.agents):
            if rank == me.rank:
                weight, share = ensemble.step(i)
                if share:
                    own.refit(ensemble.combined(), rows, weight, share)
            if not schedule.parallel:
                ensemble.update(i, *await residual_of(rank))
        if me.rank == 1:
            me.send(FUSION, VERDICT, [_VERDICTS.index(verdict)] if verdict else [])
        if me.rank == 1 and me.monitored:
            with me.monitoring():
                me.send(FUSION, WEIGHTS, ensemble.weights)
        await me.end_round(own.model)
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
        await me.end_round(WeightedSum(weights, mean(me, me.y)))
        if verdict.size:
            me.status = str(_VERDICTS[verdict[0]])
            break
    final = (await me.receive(1, WEIGHTS)).reshape(-1, len(me.agents))
    return WeightedSum(final[0], mean(me, me.y), final[1:])


def cost(me: Agent | Fusion, rounds: int) -> int:
    """Of what the fusion rank is told."""
    count = len(me.agents)
    return (rounds - 1) * me.size(VERDICT, 0) + me.size(VERDICT, 1) + me.size(WEIGHTS, count * (count + 1))
