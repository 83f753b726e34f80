"""Iterative covariance optimization with minimax protection (Zheng, Kulkarni and Poor, 2009).

Each round the agents show their residuals on a fresh sample of N/α rows. From the residuals' covariance
come the minimax weights, and from those the ensemble's residual, along which each agent refits its model.
"""

from colonnade import FUSION, Agent, Combiner, Fusion, InputError, Kind, Model, Protocol, WeightedSum
from colonnade.fusion.minimax.covariance import error_bound, optimal_delta
from colonnade.fusion.stack import gram
from colonnade.protocol.crowd import correction
from colonnade.protocol.icoa import peers
from colonnade.protocol.icoa.refitting import MOMENTS, RESIDUAL, Member, Schedule

STEP = Kind("step", "down", "scalars")
COMBINED = Kind("combined residual", "down")
FIRST = Kind("first residual", "up", sampled=False)


async def star_agent(me: Agent, member: Member, schedule: Schedule) -> None:
    for round in range(1, schedule.rounds + 1):
        rows = me.sample(schedule.size, round)
        if schedule.opens(round):
            member.show(FUSION, rows)
        weight, share, last = await me.receive(FUSION, STEP)
        member.improve(await me.receive(FUSION, COMBINED), rows, weight, share)
        if not schedule.together:
            member.show(FUSION, rows)
        await me.end_round(member.model)
        if last:
            break


async def star_fusion(me: Fusion, schedule: Schedule) -> WeightedSum:
    ensemble = schedule.ensemble(me)
    for round in range(1, schedule.rounds + 1):
        rows = me.sample(schedule.size, round)
        if schedule.opens(round):
            ensemble.observe(rows, await me.gather(RESIDUAL), await me.gather(MOMENTS))
        verdict = ensemble.begin_round(round == schedule.rounds)
        for i, agent in enumerate(me.agents):
            me.send(agent, STEP, [*ensemble.step(i), verdict is not None])
            me.send(agent, COMBINED, ensemble.combined(), rows)
            if not schedule.together:
                ensemble.update(i, await me.receive(agent, RESIDUAL), await me.receive(agent, MOMENTS))
        await me.end_round(ensemble.combiner())
        if verdict:
            me.status = verdict
            break
    return ensemble.combiner()


class Icoa(Protocol):
    alpha: float = 1
    delta: float | str = "auto"  # a number is the paper's literal method
    rounds: int | None = None  # by default the smaller the samples, the more
    tolerance: float = 1e-3
    topology: str = "star"
    update: str = "sequential"
    combiner: str = "weights"

    kinds = (RESIDUAL, MOMENTS, STEP, COMBINED, FIRST, peers.WEIGHTS, peers.VERDICT, correction.FINAL_OUTPUTS)

    def __post_init__(self) -> None:
        correction.check_combiner(self.combiner)
        if self.topology not in ("star", "peers"):
            raise InputError(f"--topology must be star or peers, not {self.topology!r}")
        if self.update not in ("sequential", "parallel"):
            raise InputError(f"--update must be sequential or parallel, not {self.update!r}")
        if self.delta != "auto" and (isinstance(self.delta, str) or not 0 <= self.delta < float("inf")):
            raise InputError(f"--delta must be auto or a number from 0 up, not {self.delta!r}")

    @property
    def corrects_at_end(self) -> bool:
        return self.combiner == "crowd"

    async def agent(self, me: Agent) -> Model:
        schedule = await self._plan(me)
        member = Member(me, schedule)
        if me.monitored:
            with me.monitoring():
                me.send(FUSION, FIRST, member.residual(), codec="f32")
        await (star_agent if self.topology == "star" else peers.agent)(me, member, schedule)
        if self.combiner == "crowd":
            correction.send(me, member.model, schedule.size)
        return member.model

    async def fusion(self, me: Fusion) -> Combiner:
        schedule = await self._plan(me)
        if me.monitored:  # equation 28 asks for the exact covariance of the first models
            with me.monitoring():
                first = gram(await me.gather(FIRST)) * me.spread**2
            me.facts["delta_opt"] = float(optimal_delta(first.diagonal().max(), schedule.size))
            me.facts["bound"] = error_bound(first, schedule.size)
        weighted = await (star_fusion if self.topology == "star" else peers.fusion)(me, schedule)
        if self.combiner == "crowd":
            return await correction.receive(me, weighted, schedule.size, crowd=True)
        return weighted

    async def _plan(self, me: Agent | Fusion) -> Schedule:
        me.sample_size(self.alpha)
        wanted = self.rounds or round(10 * self.alpha**0.42)
        size, rounds = await me.plan(
            self.alpha, wanted, lambda *plan: self._cost(me, self._schedule(me, *plan))
        )
        return self._schedule(me, size, rounds)

    def _schedule(self, me: Agent | Fusion, size: int, rounds: int) -> Schedule:
        delta = None if self.delta == "auto" else float(self.delta)
        return Schedule(size, rounds, size < me.n, self.update == "parallel", delta, self.tolerance)

    def _cost(self, me: Agent | Fusion, schedule: Schedule) -> int:
        agents, rows = len(me.agents), me.size(RESIDUAL, schedule.size)
        shown = schedule.showings() * (rows + me.size(MOMENTS, 2))
        each = (
            shown + schedule.rounds * (rows + me.size(STEP, 3))
            if self.topology == "star"
            else shown * (agents - 1)
        )
        told = peers.cost(me, schedule.rounds) if self.topology == "peers" else 0
        return told + agents * each + (correction.cost(me, schedule.size) if self.combiner == "crowd" else 0)
