"""The best single agent, chosen by its held-out error on the training rows."""

import numpy as np

from colonnade.agents.model import Model
from colonnade.fusion.combiners import BestOf, Combiner
from colonnade.protocol.session.parties import Agent, Fusion
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire.kinds import FUSION, Kind

ERROR = Kind("error", "up", "scalars")


class Solo(Protocol):
    kinds = (ERROR,)
    keeps_budget = True
    takes_budget = takes_codec = False
    reference = "alone"

    async def agent(self, me: Agent) -> Model:
        report_error(me, ERROR)
        return own_model(me)

    async def fusion(self, me: Fusion) -> Combiner:
        me.require(len(me.agents) * me.size(ERROR, 1))
        return BestOf(await best_first(me, ERROR))


def own_model(me: Agent) -> Model:
    return me.alone.replying("probabilities") if me.classes else me.alone


def report_error(me: Agent, kind: Kind) -> None:
    me.send(FUSION, kind, [me.held_out_error()])


async def best_first(me: Fusion, kind: Kind) -> list[int]:
    return np.argsort((await me.gather(kind))[:, 0], kind="stable").tolist()
