"""Gradient-assisted learning (Diao, Ding and Tarokh, 2022), the rival that `frugal` is measured against.

Each round every agent fits the loss's pseudo-residuals and returns its fit, and the fusion rank finds
non-negative weights and a step. The first pseudo-residuals follow from the labels, so they are sent
only to agents that lack those. Under masks the fusion rank sees only the sum of the fits, so each agent
weighs its own, and only the step is common.
"""

from collections.abc import Callable

import numpy as np

from colonnade import FUSION, Agent, Codec, Combiner, Fusion, Kind, Model, Protocol, WeightedSum
from colonnade.fusion.stack import assistance, gram
from colonnade.protocol import balance
from colonnade.protocol.rivals.coding import briefly, calibrate
from colonnade.scores import log_odds, probabilities

RESIDUAL = Kind("pseudo-residual", "down")
FIT = Kind("fit", "up")
WEIGHT = Kind("weight", "down", "scalars")

SPARE_ROWS = 10_000  # above this, scikit-learn's own default is to stop early too
SPARING = 4  # the random stream that picks the rows to spare
MASKED_BITS = 11  # of a fit's values in a masked sum, unless the run's codec has fewer


class Boost(Protocol):
    alpha: float = 1
    rounds: int = 10
    least_rounds: int = 1  # that a budget must leave, by shrinking the sample
    full_strength: bool = False  # fits are made in folds and stopped early, and held-out outputs travel

    kinds = (RESIDUAL, FIT, WEIGHT, *balance.KINDS)
    reads_labels = False
    maskable = True

    async def agent(self, me: Agent) -> Model:
        size, rounds = await me.plan(self.alpha, self.rounds, _cost(me, min(self.least_rounds, self.rounds)))
        rows, model, residual = me.sample(size), Model.zero(me.width), None
        for round in range(1, rounds + 1):
            if round == 1 and me.knows_labels(me.rank):
                part, outputs = self._fit(me, me.y - me.prior, np.arange(me.n), round)
                outputs, residual = outputs[rows], me.y[rows] - me.prior
            else:
                residual = await me.receive(FUSION, RESIDUAL, _given(me, residual))
                part, outputs = self._fit(me, residual, rows, round)
            if me.masked:
                (own,) = assistance(outputs[None], residual, residual, None, _weights(me, rows))
                own *= await balance.factor(me, own * outputs, rows) if round > 1 else 1
                part = own * part
                await me.add_up(FIT, own * outputs, rows, _masked_bits(me))
            else:
                me.send(FUSION, FIT, outputs, rows, _given(me, residual))
            (weight,) = await me.receive(FUSION, WEIGHT)
            model += weight * part
            await me.end_round(model)
        return model if me.masked else briefly(me, model)

    async def fusion(self, me: Fusion) -> Combiner:
        size, rounds = await me.plan(self.alpha, self.rounds, _cost(me, min(self.least_rounds, self.rounds)))
        rows, logistic = me.sample(size), bool(me.classes)
        y, start, weights = me.y[rows], log_odds(me.prior) if logistic else me.prior, _weights(me, rows)
        contributions = np.zeros((1 if me.masked else len(me.agents), *y.shape))
        held = {agent: y - me.prior if me.knows_labels(agent) else None for agent in me.agents}
        for round in range(1, rounds + 1):
            scores = start + contributions.sum(axis=0)
            residual = y - (probabilities(scores) if logistic else scores)
            for informed in (True, False) if round > 1 else (False,):
                # An agent without the labels has no weights to fit with, so they go into what it fits.
                target = residual if informed or weights is None else residual * weights[:, None]
                if told := [agent for agent in me.agents if me.knows_labels(agent) == informed]:
                    arrived = me.send(told, RESIDUAL, target, rows, _given(me, held[told[0]]))
                    held |= dict.fromkeys(told, arrived)
            if not me.masked:
                fits = np.array(
                    [await me.receive(agent, FIT, _given(me, held[agent])) for agent in me.agents]
                )
            else:
                if round > 1:
                    await balance.share_total(me)
                fits = (await me.add_up(FIT, None, rows, _masked_bits(me)))[None]
            for i, weight in enumerate(assistance(fits, residual, scores, y if logistic else None, weights)):
                contributions[i] += me.send(me.agents if me.masked else i + 1, WEIGHT, [weight]) * fits[i]
            products = None if me.masked else gram(contributions, weights)
            combiner = WeightedSum(np.ones(len(me.agents)), start, products, logistic)
            await me.end_round(combiner)
        if not me.masked:
            me.hold_outputs(contributions, rows)
            if self.full_strength:
                calibrate(me, rows)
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


def _weights(me: Agent | Fusion, rows: np.ndarray) -> np.ndarray | None:
    return None if me.weights is None else me.weights[rows]


def _given(me: Agent | Fusion, residual: np.ndarray | None) -> Codec:
    """The run's codec, helped by the latest residuals that both ends hold."""
    return me.codec if residual is None else me.codec.given(known=residual.reshape(-1, 1))


def _masked_bits(me: Agent | Fusion) -> int:
    return min(getattr(me.codec, "bits", MASKED_BITS), MASKED_BITS)


def _cost(me: Agent | Fusion, least_rounds: int) -> Callable[[int, int], int]:
    agents, informed = len(me.agents), sum(map(me.knows_labels, me.agents))

    def cost(size: int, rounds: int) -> int:
        fits = agents * me.size(FIT, size)
        if me.masked:
            fits = me.sum_size(FIT, size, _masked_bits(me)) + balance.cost(me)
        each = fits + agents * (me.size(RESIDUAL, size) + me.size(WEIGHT, 1))
        return max(rounds, least_rounds) * each - informed * me.size(RESIDUAL, size)

    return cost
