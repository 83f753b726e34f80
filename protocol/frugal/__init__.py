"""The best model that a budget of bytes, and of bits for a prediction, can buy.

Every agent fits the labels, which costs no bytes, and the strongest takes the chair. The others describe a
sample of rows to it, all at once, by the cells of a small tree each. The chair learns the labels from those
and its own columns. If a prediction has few bits, it merges the cells that move its answer alike.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from colonnade import FUSION, Agent, Fusion, PredictingAgent, PredictingFusion, Protocol
from colonnade.migrations import former_class
from colonnade.protocol.frugal import guessing, messages
from colonnade.protocol.frugal import tuning as tuned
from colonnade.protocol.frugal.chair import Chair, take_chair, take_over
from colonnade.protocol.frugal.describing import OwnRows, describe
from colonnade.protocol.frugal.first_fit import FirstFit
from colonnade.protocol.frugal.labels import FEWEST_LABELS, Known, RowSample, Teacher, all_informed
from colonnade.protocol.frugal.masked import MaskedFrugal
from colonnade.protocol.frugal.prediction import AgentModel, FusionModel


class Frugal(Protocol):
    kinds = messages.KINDS
    keeps_budget = keeps_predict_bits = divides_lifetime = survives_losses = exports = True
    reads_labels = False  # it decides for itself who gets which
    takes_codec = False  # it picks its own for each message

    async def agent(self, me: Agent) -> AgentModel:
        known = Known.at_first(me)
        if not all_informed(me):
            await known.learn(me, await me.receive(FUSION, messages.LABELS_FOLLOW))
        fit = FirstFit.fit(me, known)
        fit = fit._replace(strength=me.send(FUSION, messages.STRENGTH, [fit.strength])[0])
        kind, words = await me.receive_any(FUSION, [messages.ROLE, messages.LABELS_FOLLOW])
        if kind == messages.LABELS_FOLLOW:  # more, for the chair
            await known.learn(me, words)
            fit, words = FirstFit.fit(me, known), await me.receive(FUSION, messages.ROLE)
        chair, room, bits, team = messages.read(words, 4)
        if chair < 2:
            return guessing.answering_directly(me, fit, room if chair else bool(fit.strength))
        sample, chair, allowed = RowSample(me, known), chair - 2, room or np.inf
        if chair != me.rank:
            return await describe(me, sample, fit, chair, allowed, bool(bits))
        ranks, strengths = np.split(await me.receive(FUSION, messages.ASKED), 2)
        asked = dict(zip(map(int, ranks), strengths, strict=True))
        model = await Chair(me, sample, asked, allowed, bits / messages.PARTS or None, team).lead(
            fit.start, OwnRows(me, sample, fit)
        )
        return replace(guessing.answering_directly(me, fit, 1), chair=chair, as_chair=model)

    async def fusion(self, me: Fusion) -> FusionModel:
        teacher = None if all_informed(me) else Teacher(me)
        bits, taken, team = messages.divide(
            me, teacher.least if teacher else len(me.agents) * me.size(messages.STRENGTH, 1)
        )
        if teacher:
            teacher.teach_all(me.left - taken - messages.role_bytes(me, 0, bool(bits)))
        heard = await messages.from_survivors(me.agents, lambda rank: me.receive(rank, messages.STRENGTH))
        strengths = np.array([heard[rank][0] if rank in heard else 0 for rank in me.agents])
        me.facts |= {"chair": None, "sample_rows": 0, "combiner": "weights"}
        me.status = "budget" if teacher and teacher.common < me.n else "converged"
        if (plan := Plan.of(me, list(heard), strengths, taken, bits, team)) is None:
            model = guessing.ask_directly(me, strengths, bits, team)
        else:
            if teacher and not me.knows_labels(plan.chair):
                teacher.teach_chair(
                    plan.chair, strengths[plan.chair - 1], plan.spare(me), tuned.CELL_BYTES * len(plan.asked)
                )
            model = await plan.carry_out(me, strengths, teacher.common if teacher else me.n)
        me.facts["weights"] = model.outline.weights.tolist()
        return model

    async def predict_agent(self, me: PredictingAgent, model: Any) -> None:
        await model.answer(me)

    async def predict_fusion(self, me: PredictingFusion, model: Any) -> np.ndarray:
        return await model.ask(me)

    def masked_form(self) -> Protocol:
        return MaskedFrugal()


class Plan(NamedTuple):
    """Who combines, and whom it asks."""

    chair: int
    asked: list[int]
    taken: int  # bytes of the budget, for a lifetime's predictions
    bits: float | None
    team: int  # see `Spending`

    @classmethod
    def of(
        cls, me: Fusion, ranks: list[int], strengths: np.ndarray, taken: int, bits: float | None, team: int
    ) -> "Plan | None":
        """None where there is nothing to combine, or the budget is too small."""
        ranks = sorted(ranks, key=lambda rank: (not me.knows_labels(rank), -strengths[rank - 1]))
        if len(ranks) < 2 or team == 1 or me.n < FEWEST_LABELS:
            return None
        # The fusion rank has no columns, but needs no bits for its answer, and on a star no second hop. With
        # several classes one agent's exact outputs are worth more, and on other graphs its relays' batteries.
        crowded = bits is not None and len(ranks) > messages.team_size(bits)
        alike = strengths[ranks[0] - 1] < tuned.STANDING_OUT * strengths[ranks[1] - 1]
        pays = me.star or (crowded and alike and me.width == 1 and not me.relayed)
        has_holder = me.knows_labels(ranks[0]) and not all_informed(me)
        chair, others = (FUSION, ranks) if pays and not has_holder else (ranks[0], ranks[1:])
        for count in range(len(others), min(len(others), tuned.FEWEST_ASKED) - 1, -1):
            if (plan := cls(chair, others[:count], taken, bits, team)).spare(me) >= 0:
                return plan
            me.status = "budget"
        return None

    def allowance(self, me: Fusion) -> float:
        """The chair's bytes."""
        return me.left - self.taken - messages.role_bytes(me, len(self.asked), bool(self.bits))

    def room(self, me: Fusion) -> float:
        """An asked agent's."""
        allowance, count = self.allowance(me), len(self.asked)
        return (allowance - messages.closing_bytes(me, self.chair, count, allowance, bool(self.bits))) / count

    def spare(self, me: Fusion) -> float:
        """Bytes beyond the least that make it worth while."""
        rows = min(max(tuned.ROWS_AN_AGENT * len(self.asked), 32), me.n)
        return len(self.asked) * (self.room(me) - messages.least_room(me.width, rows))

    async def carry_out(self, me: Fusion, strengths: np.ndarray, common: int) -> FusionModel:
        """`common` labels are known to every agent."""
        chair, bits, allowance, room = self.chair, self.bits, self.allowance(me), self.room(me)
        team = {rank: strengths[rank - 1] for rank in sorted({chair, *self.asked} - {FUSION})}
        me.facts["chair"], limited = chair, np.isfinite(allowance)
        me.send([rank for rank in me.agents if rank not in team], messages.ROLE, [1])
        me.send(self.asked, messages.ROLE, messages.words(chair + 2, room if limited else 0, bool(bits)))
        if chair == FUSION:
            sample = RowSample(me, replace(Known.at_first(me), common=common))
            return await take_chair(me, Chair(me, sample, team, allowance, bits, self.team))
        told = messages.words(chair + 2, allowance if limited else 0, messages.PARTS * (bits or 0), self.team)
        me.send(chair, messages.ROLE, told)
        me.send(chair, messages.ASKED, [*team, *team.values()])
        return await take_over(me, chair, team, bool(bits))


__getattr__ = former_class  # earlier releases stored classes from here
