"""ICOA's baselines: the best single agent, the mean of the agents' own models, and residual refitting."""

from collections.abc import Callable

import numpy as np

from colonnade import FUSION, Agent, Combiner, Fusion, Kind, Model, Protocol, WeightedSum
from colonnade.fusion.combiners import BestOf
from colonnade.protocol.rivals import closing
from colonnade.protocol.rivals.coding import briefly
from colonnade.scores import decide

ERROR = Kind("error", "up", "scalars")
# A coarse codec rounds a small fit away, so without error feedback it would recur each lap.
RESIDUAL = Kind("residual", "any", feedback=True)
STOP = Kind("stop", "any", "control")
GLANCE = 64  # rows of the final sample without the crowd: enough to do without an agent later


class Solo(Protocol):
    """The agent is chosen by its held-out error on the training rows."""

    kinds = (ERROR,)
    keeps_budget = True
    takes_budget = takes_codec = False
    reference = "alone"

    async def agent(self, me: Agent) -> Model:
        model, held_out = me.best_alone
        errors = decide(held_out) != me.labels if me.classes else np.square(held_out - me.y)[:, 0]
        me.send(FUSION, ERROR, [np.average(errors, weights=me.weights)])
        return model.replying("probabilities") if me.classes else model

    async def fusion(self, me: Fusion) -> Combiner:
        me.require(len(me.agents) * me.size(ERROR, 1))
        return BestOf(np.argsort((await me.gather(ERROR))[:, 0], kind="stable").tolist())


class Averaging(Protocol):
    takes_budget = takes_codec = False
    maskable = True

    async def agent(self, me: Agent) -> Model:
        return me.alone.replying("probabilities") if me.classes else me.alone

    async def fusion(self, me: Fusion) -> Combiner:
        count = len(me.agents)
        # Taking the outputs for interchangeable shares an absent agent's weight out evenly.
        return WeightedSum(np.full(count, 1 / count), gram=np.ones((count, count)))


class Refit(Protocol):
    """Residual refitting: the residual goes round a ring, and each agent takes out what it can fit.

    The fusion rank closes the ring, to see when to stop; the word to stop goes round it too.
    Contributions accumulate, so they live on one fixed sample of rows.
    """

    alpha: float = 1
    rounds: int = 10
    tolerance: float = 1e-3
    combiner: str = "weights"

    kinds = (RESIDUAL, STOP, closing.FINAL_OUTPUTS)

    def __post_init__(self) -> None:
        closing.check_combiner(self.combiner)

    @property
    def corrects_at_end(self) -> bool:
        return self.combiner == "crowd"

    async def agent(self, me: Agent) -> Model:
        size, rounds = await me.plan(self.alpha, self.rounds, self._cost(me))
        rows, following = me.sample(size), (me.rank + 1) % (len(me.agents) + 1)
        model = briefly(me, Model.zero(me.width))
        for round in range(1, rounds + 1):
            if (round, me.rank) == (1, 1):  # the first residual is the labels, so every row is free
                part, residual = me.fit(me.y - me.prior), me.y[rows] - me.prior
            else:
                kind, residual = await me.receive_any(me.rank - 1, [RESIDUAL, STOP])
                if kind == STOP:
                    me.send([following] if following != FUSION else [], STOP, [])
                    break
                part = me.fit(residual, rows)
            model += part
            me.send(following, RESIDUAL, residual - me.outputs(part)[rows], rows)
            await me.end_round(model)
        closing.send_outputs(me, model, self._final_size(size))
        return model

    async def fusion(self, me: Fusion) -> Combiner:
        size, rounds = await me.plan(self.alpha, self.rounds, self._cost(me))
        combiner, previous = WeightedSum(np.ones(len(me.agents)), me.prior), np.inf
        for round in range(1, rounds + 1):
            residual = await me.receive(me.agents[-1], RESIDUAL)
            await me.end_round(combiner)
            weights = 1 if me.weights is None else me.weights[me.sample(size), None]
            error = float((weights * np.square(residual)).mean())
            if round == rounds:
                break
            if abs(previous - error) < self.tolerance * error:
                me.status = "converged"
                me.send(1, STOP, [])
                break
            me.send(1, RESIDUAL, residual, me.sample(size))
            previous = error
        return await closing.receive_outputs(me, combiner, self._final_size(size), self.combiner == "crowd")

    def _final_size(self, size: int) -> int:
        return size if self.combiner == "crowd" else min(size, GLANCE)

    def _cost(self, me: Agent | Fusion) -> Callable[[int, int], int]:
        hops = len(me.agents) + 1
        return lambda size, rounds: (
            (rounds * hops - 1) * me.size(RESIDUAL, size) + closing.outputs_cost(me, self._final_size(size))
        )
