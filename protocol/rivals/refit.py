"""Residual refitting: the residual goes round a ring, and each agent takes out what it can fit.

The fusion rank closes the ring, to see when to stop; the word to stop goes round it too.
Contributions accumulate, so they live on one fixed sample of rows.
"""

from dataclasses import replace

import numpy as np

from colonnade.agents.model import Model
from colonnade.fusion.combiners import Combiner, WeightedSum
from colonnade.protocol.crowd import correction
from colonnade.protocol.session.parties import Agent, Cost, Fusion, Party
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire.kinds import FUSION, Kind

RESIDUAL = Kind("residual", "any")
STOP = Kind("stop", "any", "control")
GLANCE = 64  # rows of the closing sample without the crowd: enough to do without an agent later


class Refit(Protocol):
    alpha: float = 1
    rounds: int = 10
    tolerance: float = 1e-3
    combiner: str = "weights"

    kinds = (RESIDUAL, STOP, correction.CLOSING)

    def __post_init__(self) -> None:
        correction.check_combiner(self.combiner)

    async def agent(self, me: Agent) -> Model:
        size, rounds = await me.plan(self.alpha, self.rounds, self._cost(me))
        rows, following = me.sample(size), (me.rank + 1) % (len(me.agents) + 1)
        model = Model.zero(me.y.shape[1])
        for round in range(1, rounds + 1):
            if (round, me.rank) == (1, 1):  # the first residual is the labels, so every row is free
                part, residual = me.fit(me.y - me.scale.prior), me.y[rows] - me.scale.prior
            else:
                kind, residual = await me.link.receive_any(me.rank - 1, [RESIDUAL, STOP])
                if kind == STOP:
                    me.send([following] if following != FUSION else [], STOP, [])
                    break
                part = me.fit(residual, rows)
            model += part
            _pass_on(me, following, residual - me.outputs(part)[rows], rows)
            await me.end_round(model)
        correction.send(me, model, self._closing_size(size))
        return model

    async def fusion(self, me: Fusion) -> Combiner:
        size, rounds = await me.plan(self.alpha, self.rounds, self._cost(me))
        combiner, previous = WeightedSum(np.ones(len(me.agents)), me.scale.prior), np.inf
        for round in range(1, rounds + 1):
            residual = await me.receive(me.agents[-1], RESIDUAL)
            await me.end_round(combiner)
            error = float(np.square(residual).mean())
            if round == rounds:
                break
            if abs(previous - error) < self.tolerance * error:
                me.status = "converged"
                me.send(1, STOP, [])
                break
            _pass_on(me, 1, residual, me.sample(size))
            previous = error
        return await correction.receive(me, combiner, self._closing_size(size), self.combiner == "crowd")

    def _closing_size(self, size: int) -> int:
        return size if self.combiner == "crowd" else min(size, GLANCE)

    def _cost(self, me: Party) -> Cost:
        hops = len(me.agents) + 1
        return lambda size, rounds: (
            (rounds * hops - 1) * me.size(RESIDUAL, size) + correction.cost(me, self._closing_size(size))
        )


def _pass_on(me: Party, to: int, residual: np.ndarray, rows: np.ndarray) -> None:
    """Always with error feedback: a coarse codec rounds a small fit away, so it would recur each lap."""
    me.send(to, RESIDUAL, residual, rows, replace(me.link.terms.codec, feedback=True))
