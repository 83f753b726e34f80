"""The protocol `icoa`: its settings, its price in bytes, and which method they choose.

`paper` holds the published algorithm and its messages. `--delta auto` runs the same rounds with the agents
and weights of `auto`, and sends through `coarse` where a codec has few bits.
"""

from typing import cast

from colonnade import FUSION, Agent, Combiner, Fusion, InputError, Kind, Model, Protocol
from colonnade.fusion.covariance import error_bound, optimal_delta
from colonnade.fusion.stack import gram
from colonnade.migrations import former_class
from colonnade.protocol.icoa import paper
from colonnade.protocol.icoa.auto import (
    MULTIPLES,
    CoarseParty,
    ExactEnsemble,
    HeldOutEstimator,
    SampledEnsemble,
    SampledEstimator,
)
from colonnade.protocol.icoa.paper import (
    COMBINED,
    MOMENTS,
    RESIDUAL,
    STEP,
    PaperEnsemble,
    PaperEstimator,
    Schedule,
)
from colonnade.protocol.rivals import closing
from colonnade.protocol.rivals.coding import briefly, is_coarse

FIRST = Kind("first residual", "up", sampled=False)  # monitoring only, for equation 28


class Icoa(Protocol):
    alpha: float = 1
    delta: float | str = "auto"  # a number is the paper's literal method
    rounds: int | None = None  # by default the smaller the samples, the more
    tolerance: float = 1e-3
    topology: str = "star"
    update: str = "sequential"
    combiner: str = "weights"

    exports = True
    kinds = (
        RESIDUAL,
        MOMENTS,
        STEP,
        COMBINED,
        FIRST,
        paper.WEIGHTS,
        paper.VERDICT,
        closing.FINAL_OUTPUTS,
        MULTIPLES,
        closing.WEIGHT,
    )

    def __post_init__(self) -> None:
        closing.check_combiner(self.combiner)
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
        coarse = CoarseParty(me) if self._sends_multiples(me) else None
        own = self._estimator(me, schedule, coarse)
        if me.monitored:
            with me.monitoring():
                me.send(FUSION, FIRST, own.residual(rows := me.sample(me.n)), rows, codec="f32")
        party = cast(Agent, coarse or me)
        if self.topology == "star":
            await paper.agent(party, own, schedule)
        else:
            await paper.peer(party, own, self._ensemble(me, schedule), schedule)
        model = briefly(me, own.model) if coarse else own.model
        if self.combiner == "weights":
            return await closing.take_weight(me, model)
        closing.send_outputs(me, model, schedule.size)
        return model

    async def fusion(self, me: Fusion) -> Combiner:
        schedule = await self._plan(me)
        if me.monitored:  # equation 28 asks for the exact covariance of the first models
            with me.monitoring():
                first = gram(await me.gather(FIRST), me.weights) * me.spread**2
            me.facts["delta_opt"] = float(optimal_delta(first.diagonal().max(), schedule.size))
            me.facts["bound"] = error_bound(first, schedule.size)
        outputs = rows = None
        if self.topology == "star":
            party = cast(Fusion, CoarseParty(me)) if self._sends_multiples(me) else me
            weighted = await paper.fusion(party, ensemble := self._ensemble(me, schedule), schedule)
            if not is_coarse(
                me
            ):  # a coarse residual's rounding error would be taken for a part of the output
                outputs, rows = me.y[ensemble.rows] - ensemble.offset - ensemble.residuals, ensemble.rows
            me.status = party.status
        else:
            weighted = await paper.onlooker(me, schedule)
        if self.combiner == "crowd":
            return await closing.receive_outputs(me, weighted, schedule.size, crowd=True)
        weighted = closing.give_weights(me, weighted, outputs, rows)
        if rows is not None and self.delta == "auto" and not schedule.sampled:
            me.calibrate(rows)
        return weighted

    def _estimator(self, me: Agent, schedule: Schedule, coarse: CoarseParty | None) -> PaperEstimator:
        if self.delta != "auto":
            return PaperEstimator(me)
        return SampledEstimator(me) if schedule.sampled else HeldOutEstimator(me, coarse)

    def _ensemble(self, me: Agent | Fusion, schedule: Schedule) -> PaperEnsemble:
        if self.delta != "auto":
            return PaperEnsemble(me, schedule, float(self.delta))
        return SampledEnsemble(me, schedule) if schedule.sampled else ExactEnsemble(me, schedule)

    def _sends_multiples(self, me: Agent | Fusion) -> bool:
        return self.delta == "auto" and is_coarse(me)

    async def _plan(self, me: Agent | Fusion) -> Schedule:
        me.sample_size(self.alpha)
        wanted = self.rounds or round(10 * self.alpha**0.42)
        size, rounds = await me.plan(
            self.alpha, wanted, lambda *plan: self._cost(me, self._schedule(me, *plan))
        )
        return self._schedule(me, size, rounds)

    def _schedule(self, me: Agent | Fusion, size: int, rounds: int) -> Schedule:
        return Schedule(size, rounds, size < me.n, self.update == "parallel", self.tolerance)

    def _cost(self, me: Agent | Fusion, schedule: Schedule) -> int:
        agents, rows = len(me.agents), me.size(RESIDUAL, schedule.size)
        rows += me.size(MULTIPLES, 3) if self._sends_multiples(me) else 0
        sent = schedule.residuals_sent() * (rows + me.size(MOMENTS, 2))
        each = (
            sent + schedule.rounds * (rows + me.size(STEP, 3))
            if self.topology == "star"
            else sent * (agents - 1)
        )
        told = paper.onlooker_cost(me, schedule.rounds) if self.topology == "peers" else 0
        last = (
            closing.outputs_cost(me, schedule.size) if self.combiner == "crowd" else closing.weights_cost(me)
        )
        return told + agents * each + last


__getattr__ = former_class  # earlier releases stored classes from here
