"""Gradient-assisted learning (Diao, Ding and Tarokh, 2022), the rival that `frugal` is measured against.

Each round every agent fits the loss's pseudo-residuals and returns its fit, and the fusion rank finds
non-negative weights and a step. The first pseudo-residuals follow from the labels, so they are not sent.
"""

import numpy as np

from colonnade.agents.learners.stages import best_stage
from colonnade.agents.model import Model
from colonnade.fusion.combiners import Combiner, WeightedSum
from colonnade.fusion.stack import assistance, gram
from colonnade.protocol.session.parties import Agent, Cost, Fusion, Party
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.scores import explained, log_odds, probabilities

RESIDUAL = Kind("pseudo-residual", "down")
FIT = Kind("fit", "up")
WEIGHT = Kind("weight", "down", "scalars")

SPARE_ROWS = 10_000  # above this, scikit-learn's own default is to stop early too


class Boost(Protocol):
    alpha: float = 1
    rounds: int = 10

    kinds = (RESIDUAL, FIT, WEIGHT)

    async def agent(self, me: Agent) -> Model:
        size, rounds = await me.plan(self.alpha, self.rounds, _cost(me))
        rows, model = me.sample(size), Model.zero(me.y.shape[1])
        for round in range(1, rounds + 1):
            if round == 1:
                part = _fit(me, me.y - me.scale.prior, np.arange(me.n))
            else:
                part = _fit(me, await me.receive(FUSION, RESIDUAL), rows)
            me.send(FUSION, FIT, me.outputs(part)[rows], rows)
            (weight,) = await me.receive(FUSION, WEIGHT)
            model += weight * part
            await me.end_round(model)
        return model

    async def fusion(self, me: Fusion) -> Combiner:
        size, rounds = await me.plan(self.alpha, self.rounds, _cost(me))
        rows, logistic = me.sample(size), bool(me.classes)
        y, start = me.y[rows], log_odds(me.scale.prior) if logistic else me.scale.prior
        contributions = np.zeros((len(me.agents), *y.shape))
        for round in range(1, rounds + 1):
            scores = start + contributions.sum(axis=0)
            residual = y - (probabilities(scores) if logistic else scores)
            if round > 1:
                me.send(me.agents, RESIDUAL, residual, rows)
            fits = await me.gather(FIT)
            for i, weight in enumerate(assistance(fits, residual, scores, y if logistic else None)):
                contributions[i] += me.send(i + 1, WEIGHT, [weight]) * fits[i]
            combiner = WeightedSum(np.ones(len(me.agents)), start, gram(contributions), logistic)
            await me.end_round(combiner)
        return combiner


def _fit(me: Agent, target: np.ndarray, rows: np.ndarray) -> Model:
    """The weights are fitted in sample, so they favour an agent that overfits.

    Where rows can be spared, a boosted learner therefore keeps only the trees that a tenth of them bear out.
    """
    if len(rows) <= SPARE_ROWS or me.local.learner.source != "boosted":
        return me.fit(target, rows)
    spared = me.random(4, me.link.round).random(len(rows)) < 0.1
    model = me.fit(target[~spared], rows[~spared])
    (model,), _ = best_stage(
        [model],
        me.outputs(model, rows[spared]),
        me.local.rows.X[rows[spared]],
        np.zeros(spared.sum()),
        lambda outputs: -explained(target[spared], outputs),
    )
    return model


def _cost(me: Party) -> Cost:
    return lambda size, rounds: (
        len(me.agents) * ((2 * rounds - 1) * me.size(FIT, size) + rounds * me.size(WEIGHT, 1))
    )
