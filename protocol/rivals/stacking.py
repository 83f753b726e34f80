"""Meta-learning: the fusion rank regresses the labels on the agents' out-of-fold outputs, once."""

from dataclasses import dataclass

import numpy as np

from colonnade import (
    FUSION,
    Agent,
    Combiner,
    Fusion,
    InputError,
    Kind,
    Model,
    Protocol,
    WeightedSum,
    stored_as,
)
from colonnade.fusion.stack import gram, mix, stack
from colonnade.protocol.rivals import closing
from colonnade.protocol.rivals.coding import briefly, calibrate, given_labels
from colonnade.scores import class_emphasis, log_odds

OUTPUTS = Kind("held-out outputs", "up")
FEWEST_ROWS = 50  # from which a learner is tried on top


@stored_as("learned stack")
@dataclass(eq=False)
class LearnedStack(Combiner):
    """A blend of the weighted sum and a learner's fit to the outputs. With an agent absent, the sum alone."""

    base: WeightedSum
    top: Model
    blend: np.ndarray  # the weights of the sum and of the fit
    offset: np.ndarray

    def combine(self, outputs: dict[int, np.ndarray]) -> np.ndarray:
        total = self.base.total(outputs)
        if len(outputs) == len(self.base.weights):
            fitted = self.top.predict(np.hstack([*(outputs[agent] for agent in sorted(outputs)), total]))
            total = self.offset + self.blend[0] * total + self.blend[1] * fitted
        return self.base.finish(total)

    def describe(self) -> dict[str, object]:
        return self.base.describe() | {"combiner": "weights + learner"}


class Stacking(Protocol):
    alpha: float = 1
    full_strength: bool = False  # the agents' fits are those of the best single agent
    meta: str = "linear"  # or "learner", which lets the agents' outputs interact

    kinds = (OUTPUTS, closing.WEIGHT)
    exports = True

    def __post_init__(self) -> None:
        if self.meta not in ("linear", "learner"):
            raise InputError(f"the setting 'meta' of stacking must be linear or learner, not {self.meta!r}")

    async def agent(self, me: Agent) -> Model:
        size, _ = await me.plan(self.alpha, 1, lambda size, _: _cost(me, size))
        model, held_out = me.best_alone if self.full_strength else (me.alone, me.held_out)
        rows, centre = me.sample(size), held_out.mean(axis=0)
        me.send(FUSION, OUTPUTS, held_out[rows] - centre, rows, given_labels(me, rows))
        model = briefly(me, model + -centre)
        return await closing.take_weight(me, model) if self._only_adds(size) else model

    async def fusion(self, me: Fusion) -> Combiner:
        size, _ = await me.plan(self.alpha, 1, lambda size, _: _cost(me, size))
        rows, codec = me.sample(size), given_labels(me, me.sample(size))
        outputs = np.array([await me.receive(agent, OUTPUTS, codec) for agent in me.agents])
        base = weighted_sum(me, outputs, rows)
        if self._only_adds(size):
            base = closing.give_weights(me, base, outputs, rows)
            calibrate(me, rows)
            return base
        me.hold_outputs(outputs)
        total = base.offset + mix(base.weights, outputs)
        top, fitted = me.cross_fit(
            me.labels[rows], rows, features=np.hstack([*outputs, total]), classify=True, stop_early=True
        )
        shares, offset = blend(me, scores := np.array([total, fitted]), rows)
        calibrate(me, rows, base.finish(offset + mix(shares, scores)))
        return LearnedStack(base, top, shares, offset)

    def _only_adds(self, size: int) -> bool:
        return self.meta == "linear" or size < FEWEST_ROWS


def weighted_sum(me: Fusion, outputs: np.ndarray, rows: np.ndarray) -> WeightedSum:
    """Of the agents' centred outputs. A weak pull towards the plain average keeps a small sample sound."""
    count, logistic = len(me.agents), bool(me.classes)
    start = log_odds(me.prior) + class_emphasis(me.y, me.weights)[1] if logistic else 0
    prior, row_weights = (
        np.r_[np.full(count, 1 / count), start],
        None if me.weights is None else me.weights[rows],
    )
    weights, offset = stack(
        outputs, me.y[rows], prior, np.eye(len(prior)), logistic, row_weights, by_class=True
    )
    return WeightedSum(weights, offset, gram(outputs, row_weights), logistic)


def blend(me: Fusion, scores: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and offset of several models' scores, drawn towards the first model alone."""
    prior = np.r_[1, np.zeros(len(scores) - 1 + me.width)]
    weights = None if me.weights is None else me.weights[rows]
    return stack(scores, me.y[rows], prior, np.eye(len(prior)), bool(me.classes), weights, by_class=True)


def _cost(me: Agent | Fusion, size: int) -> int:
    return len(me.agents) * me.size(OUTPUTS, size) + closing.weights_cost(me)
