"""The best model that a budget can buy.

Fits to the labels cost no bytes, so every agent starts with one and says how strong it is. That alone gives
weights. The strongest agent then takes the chair, since its own signals need not travel. It buys the others'
held-out outputs for a sample of rows, and whatever else pays: refits, factors of interactions, and advice.
"""

import numpy as np

from colonnade import FUSION, Agent, Fusion, PredictingAgent, PredictingFusion, Protocol
from colonnade.protocol.frugal import final_model
from colonnade.protocol.frugal import messages as say
from colonnade.protocol.frugal.agent_fits import AgentFits, FirstFit
from colonnade.protocol.frugal.chair import Chair
from colonnade.protocol.frugal.exchanges import Caller, serve
from colonnade.protocol.frugal.labels import FEWEST, Known, Teacher, all_informed
from colonnade.protocol.frugal.parts import AgentShare, FusionShare
from colonnade.protocol.frugal.strength import guess, origin
from colonnade.protocol.frugal.tuning import LABEL_BITS, LABEL_SHARE


class Frugal(Protocol):
    kinds = say.KINDS
    keeps_budget = True
    reads_labels = False  # it decides for itself who gets which
    takes_codec = False  # it picks its own for each message

    async def agent(self, me: Agent) -> AgentShare:
        known, own = Known.at_first(me), None
        while True:
            if own is not None or not all_informed(me):
                kind, words = await me.receive_any(FUSION, [say.LABELS_FOLLOW, say.CHAIR])
                if kind == say.CHAIR and own is not None:
                    break
                await known.learn(me, *words.tolist())
            own = FirstFit.fit(me, known) if own is None or known.rows is not None else own
            own = own._replace(strength=me.send(FUSION, say.STRENGTH, [own.strength])[0])
        chair, *left = words.tolist() or [0]
        strengths = await me.receive(FUSION, say.STRENGTHS) if chair == me.rank else None
        share = own.share(me)
        await me.end_round(share)
        if not chair:
            return share
        fits = AgentFits(me, known, own)
        if strengths is None:
            share = await serve(fits, chair)
        else:
            share = await Chair(Caller(fits, left[0] if left else np.inf), strengths).preside()
        await me.end_round(share)
        return share

    async def fusion(self, me: Fusion) -> FusionShare:
        strengths = await _meet(me)
        logistic = bool(me.classes)
        start = origin(np.average(me.y, axis=0, weights=me.weights), logistic)
        stand_in = guess(strengths.clip(0), start, logistic)
        share, chair = (
            FusionShare(stand_in, stand_in, list(me.agents), everyone=True),
            _appoint(me, strengths),
        )
        await me.end_round(share)
        kind, short, rows = say.INTERIM if chair else say.FINAL, len(me.agents) > 1, 0
        while kind == say.INTERIM:
            kind, values = await me.receive_any(chair, [say.INTERIM, say.FINAL])
            share, short, rows = final_model.read_report(values, strengths.clip(0), start, logistic)
            await me.end_round(share)
        me.status = "budget" if short or me.facts.get("labelled_rows", me.n) != me.n else "converged"
        me.facts |= {"chair": chair or None, "sample_rows": rows} | share.describe()
        return share

    async def predict_agent(self, me: PredictingAgent, model: AgentShare) -> None:
        await model.answer(me)

    async def predict_fusion(self, me: PredictingFusion, model: FusionShare) -> np.ndarray:
        return await model.ask(me)


async def _meet(me: Fusion) -> np.ndarray:
    """Send labels if they must be sent, and hear the strengths."""
    parting = len(me.agents) * me.size(say.CHAIR, 0)
    if all_informed(me):
        me.require(len(me.agents) * me.size(say.STRENGTH, 1) + parting)
        return (await me.gather(say.STRENGTH))[:, 0]
    teacher = Teacher(me, LABEL_SHARE * (me.left - parting))
    me.require(teacher.price(dict.fromkeys(me.agents, LABEL_BITS), min(FEWEST, me.n)) + parting)
    return await teacher.meet()


def _appoint(me: Fusion, strengths: np.ndarray) -> int:
    """Name the chair, or 0 if the budget leaves it nothing to do. The labels' holder comes first."""
    agents = len(me.agents)
    chair = max(me.agents, key=lambda rank: (me.knows_labels(rank), strengths[rank - 1]))
    naming = (agents - 1) * (me.size(say.CHAIR, 0) + 1 + (chair > 127)) + me.size(say.CHAIR, 2)
    left = me.left - naming - me.size(say.STRENGTHS, agents) - final_model.last_messages_size(me)
    if agents == 1 or left < agents * say.LEAST_SHOW:
        me.send(me.agents, say.CHAIR, [])
        return 0
    me.send([rank for rank in me.agents if rank != chair], say.CHAIR, [chair])
    me.send(chair, say.CHAIR, [chair] if np.isinf(left) else [chair, min(int(left), say.MOST_BYTES)])
    me.send(chair, say.STRENGTHS, strengths)
    return chair
