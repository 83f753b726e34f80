"""Gradient-assisted learning (Diao, Ding and Tarokh, 2022), the rival that `frugal` is measured against.

Each round every agent fits the loss's pseudo-residuals and returns its fit, and the fusion rank finds
non-negative weights and a step. The first pseudo-residuals follow from the labels, so they are sent
only to agents that lack those.
"""

from collections.abc import Callable

import numpy as np

from colonnade import FUSION, Agent, Combiner, Fusion, Kind, Model, Protocol, WeightedSum
from colonnade.fusion.stack import assistance, gram
from colonnade.scores import log_odds, probabilities

RESIDUAL = Kind("pseudo-residual", "down")
FIT = Kind("fit", "up")
WEIGHT = Kind("weight", "down", "scalars")

SPARE_ROWS = 10_000  # above this, scikit-learn's own default is to stop early too
SPARING = 4  # the random stream that picks the rows to spare


class Boost(Protocol):
    alpha: float = 1
    rounds: int = 10
    least_rounds: int = 1  # that a budget must leave, by shrinking the sample
    full_strength: bool = False  # fits are made in folds and stopped early, and held-out outputs travel

    kinds = (RESIDUAL, FIT, WEIGHT)
    reads_labels = False

    async def agent(self, me: Agent) -> Model:
        size, rounds = await me.plan(self.alpha, self.rounds, _cost(me, min(self.least_rounds, self.rounds)))
        rows, model = me.sample(size), Model.zero(me.width)
        for round in range(1, rounds + 1):
            if round == 1 and me.knows_labels(me.rank):
                part, outputs = self._fit(me, me.y - me.prior, np.arange(me.n), round)
                outputs = outputs[rows]
            else:
                part, outputs = self._fit(me, await me.receive(FUSION, RESIDUAL), rows, round)
            me.send(FUSION, FIT, outputs, rows)
            (weight,) = await me.receive(FUSION, WEIGHT)
            model += weight * part
            await me.end_round(model)
        return model

    async def fusion(self, me: Fusion) -> Combiner:
        size, rounds = await me.plan(self.alpha, self.rounds, _cost(me, min(self.least_rounds, self.rounds)))
        rows, logistic = me.sample(size), bool(me.classes)
        y, start = me.y[rows], log_odds(me.prior) if logistic else me.prior
        weights = None if me.weights is None else me.weights[rows]
        contributions = np.zeros((len(me.agents), *y.shape))
        for round in range(1, rounds + 1):
            scores = start + contributions.sum(axis=0)
            residual = y - (probabilities(scores) if logistic else scores)
            told = [agent for agent in me.agents if round > 1 or not me.knows_labels(agent)]
            # An agent without the labels has no weights to fit with, so they go into what it fits.
            unweighted = [agent for agent in told if weights is not None and not me.knows_labels(agent)]
            if plain := [agent for agent in told if agent not in unweighted]:
                me.send(plain, RESIDUAL, residual, rows)
            if unweighted and weights is not None:
                me.send(unweighted, RESIDUAL, residual * weights[:, None], rows)
            fits = await me.gather(FIT)
            for i, weight in enumerate(assistance(fits, residual, scores, y if logistic else None, weights)):
                contributions[i] += me.send(i + 1, WEIGHT, [weight]) * fits[i]
            combiner = WeightedSum(np.ones(len(me.agents)), start, gram(contributions, weights), logistic)
            await me.end_round(combiner)
        return combiner

    def _fit(self, me: Agent, target: np.ndarray, rows: np.ndarray, round: int) -> tuple[Model, np.ndarray]:
        """The model, and the outputs on those rows that its weight is to be fitted to.

        As published they are in sample, and so favour an agent that overfits. Where rows can be spared, a
        boosted learner therefore keeps only the trees that a tenth of them bear out.
        """
        if self.full_strength:
            return me.cross_fit(target, rows, stop_early=True)
        if len(rows) <= SPARE_ROWS or not me.stops_early:
            model = me.fit(target, rows)
        else:
            spared = me.random(SPARING, round).random(len(rows)) < 0.1
            model = me.cross_fit(target, rows, folds=np.where(spared, 0, -1), stop_early=True)[0]
        return model, me.outputs(model)[rows]


def _cost(me: Agent | Fusion, least_rounds: int) -> Callable[[int, int], int]:
    informed = sum(map(me.knows_labels, me.agents))
    return lambda size, rounds: (
        len(me.agents) * max(rounds, least_rounds) * (2 * me.size(FIT, size) + me.size(WEIGHT, 1))
        - informed * me.size(FIT, size)
    )
