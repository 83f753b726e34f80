"""`--delta auto`: how an agent refits, and how the weights, the step and the end are found."""

import math
from collections.abc import Iterable
from copy import copy
from typing import Any

import numpy as np

from colonnade import Agent, Fusion, Kind, Model
from colonnade.fusion.covariance import PooledEstimate, output_gram, protected_weights
from colonnade.fusion.stack import weigh
from colonnade.protocol.icoa.paper import (
    EXPLODED,
    STEADY_ROWS,
    TRIES,
    PaperEnsemble,
    PaperEstimator,
    Schedule,
    centred,
    mean,
    relative_fall,
    squares,
    stable_share,
    weights_of,
)

MULTIPLES = Kind("multiples", "any", "scalars")  # of the labels, the last message, and the rounded values
FOLDS = 3
HALF_TRUST = 20  # a sample of this many rows earns half a step
FEW_AGENTS = 8  # beyond so many, the weights are found less often, and on samples they stay more even
JUDGED_ROWS = 50  # fewer cannot show that the ensemble is worse than a constant


class CoarseParty:
    """Stands in for `me` during the rounds, and differs only in how values for rows travel.

    How `--delta auto` sends residuals through a codec of a few bits.

    Most of a residual is the label itself. Rounded as it stands, its long tail is clipped and the agent's
    output is lost in the rounding. The weights then multiply that error, the agents fit it, and it grows
    every round.

    So only what the receiver cannot know is rounded. Two scalars give the multiples of the labels, and of the
    last message about the same rows, that come nearest to the values. The codec carries the difference. Each
    message thus makes up for what the one before it lost, with or without `+ef`.
    """

    def __init__(self, me: Agent | Fusion) -> None:
        self._me, self._y, self._codec = me, centred(me, me.y), copy(me.codec)
        object.__setattr__(self._codec, "feedback", False)  # it would make up for each loss a second time
        self._rows = np.empty(0, int)
        self.lost = np.zeros(1)  # by the values that this party sent last
        self._last: dict[object, np.ndarray] = {}  # as both ends have it, by sender and receivers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._me, name)

    def sample(self, size: int, draw: int) -> np.ndarray:
        self._rows = self._me.sample(size, draw)
        if size < self._me.n:
            self._last.clear()
        return self._rows

    def send(
        self, to: int | Iterable[int], kind: Kind, values: Any, rows: np.ndarray | None = None
    ) -> np.ndarray:
        if kind.form != "rows":
            return self._me.send(to, kind, values)
        route = "to", tuple(to) if isinstance(to, Iterable) else to
        known = self._known(route)
        nearest = np.linalg.lstsq(known.reshape(-1, 2), values.ravel(), rcond=1e-6)[0]
        rest = values - known @ nearest
        rounded = self._me.send(to, kind, rest, rows, self._codec)
        # Rounding shrinks values and clips their tails, and the agents would inflate their models to match.
        agreement = np.vdot(rest, rounded)
        stretch = np.vdot(rest, rest) / agreement if agreement > 0 else 1
        self._last[route] = _rebuilt(known, rounded, self._me.send(to, MULTIPLES, [*nearest, stretch]))
        self.lost = values - self._last[route]
        return self._last[route]

    async def receive(self, source: int, kind: Kind) -> np.ndarray:
        if kind.form != "rows":
            return await self._me.receive(source, kind)
        route = "from", source
        rounded, multiples = await self._me.receive(source, kind), await self._me.receive(source, MULTIPLES)
        self._last[route] = _rebuilt(self._known(route), rounded, multiples)
        return self._last[route]

    async def gather(self, kind: Kind) -> np.ndarray:
        return np.array([await self.receive(agent, kind) for agent in self._me.agents])

    def _known(self, route: object) -> np.ndarray:
        y = self._y[self._rows]
        return np.stack([y, self._last.get(route, 0 * y)], axis=-1)


def _rebuilt(known: np.ndarray, rounded: np.ndarray, multiples: np.ndarray) -> np.ndarray:
    return known @ multiples[:2] + multiples[2] * rounded


class HeldOutEstimator(PaperEstimator):
    """For all the rows. The model is the mean of three, and a row's output is from the one that lacked it.

    In sample, a flexible learner's every refit looks like progress while the agents fit each other's noise.
    """

    def __init__(self, me: Agent, coarse: CoarseParty | None) -> None:
        self.coarse = coarse
        self.me, self.y, self.folds = me, centred(me, me.y), me.folds(count=FOLDS)
        self.model, self.outputs = self._cross_fitted(self.y)

    def refit(self, combined: np.ndarray, rows: np.ndarray, weight: float, share: float) -> None:
        """Held out, the back-search has a closed form: the old model or the refit, at its best length."""
        step, before = combined / weight, self.outputs
        if self.coarse:  # e holds this agent's own rounding error, which a flexible learner would fit
            step = step + self.coarse.lost
        target = before + share * step

        def shortened(model: Model, outputs: np.ndarray) -> tuple[Model, np.ndarray]:
            agreement = np.vdot(weigh(outputs, self.me.weights), target)
            length = float(np.clip(agreement / (squares(self.me, outputs) + 1e-100), 0, 2))
            return length * model, length * outputs

        options = shortened(self.model, before), shortened(*self._cross_fitted(target))
        self.model, self.outputs = min(
            options, key=lambda option: squares(self.me, before + step - option[1])
        )

    def _cross_fitted(self, target: np.ndarray) -> tuple[Model, np.ndarray]:
        """A model and its held-out outputs, with each fold's fit centred by itself.

        A fit's level is the target's mean over the other folds, so it is low just where its own fold is high.
        All agents err alike in this. Their errors add up, each refit enlarges the sum by half, and with many
        agents that soon outweighs whatever a refit can gain, so that none is accepted.
        """
        me = self.me
        model, held_out = me.cross_fit(target, folds=self.folds)
        weights = np.ones(me.n) if me.weights is None else me.weights
        fitted = weights * (self.folds != np.arange(FOLDS)[:, None])  # the rows' weights in each fold's fit
        levels = fitted @ target / (fitted.sum(axis=1, keepdims=True) + 1e-100)
        held_out = held_out - levels[self.folds]
        centre = mean(me, held_out)
        return model + -(centre + levels.mean(axis=0)), held_out - centre


class SampledEstimator(PaperEstimator):
    """For samples. Fresh rows and a short step hold overfitting back, at a third of the cost of folds."""

    def refit(self, combined: np.ndarray, rows: np.ndarray, weight: float, share: float) -> None:
        """The sampled rows pull to the full step with a `share` of the weight, and the rest hold the model.

        Scaling the step up by α, as the paper does, lets a flexible learner overshoot on those rows.
        """
        me, step, before = self.me, combined / weight, self.outputs
        target = before.copy()
        target[rows] += step
        for _ in range(TRIES):
            weights = np.full(me.n, 1 - share)
            weights[rows] += share * me.n / len(rows)
            candidate = me.fit(target, weights=weights)
            after = me.outputs(candidate)
            centre = mean(me, after)
            if squares(me, before[rows] + step - after[rows] + centre, rows) < squares(me, step, rows):
                self.model = candidate + -centre
                self.outputs = me.outputs(self.model)
                return
            share /= 2


class AutoEnsemble(PaperEnsemble):
    """What `--delta auto` does both on all the rows and on samples."""

    def __init__(self, me: Agent | Fusion, schedule: Schedule) -> None:
        super().__init__(me, schedule, 0)
        self.y = me.y - self.offset
        self.evidence = PooledEstimate(self.variance, me.n)
        self.constants: list[float] = []  # the error of a constant, on the rows of each of `errors`
        self.noise = 0.0  # the share by which the error may seem to rise by chance

    def best_weights(self) -> np.ndarray:
        y, weights = self.y[self.rows], weights_of(self.me, self.rows)
        self.evidence.observe(self.residuals, y, self.moments, len(self.errors), weights)
        A, delta = self.evidence.estimate()
        self.gram = output_gram(A, self.moments, self.variance)
        return protected_weights(A, delta)

    def step(self, agent: int) -> tuple[float, float]:
        weight, agents = float(self.weights[agent]), len(self.weights)
        if self.error() > EXPLODED:
            return 1.0, 0.0
        # An agent of next to no weight would inflate without end. It moves as if it had some, and earns it.
        return math.copysign(max(abs(weight), 0.6 / agents), weight), stable_share(self.schedule, agents)

    def begin_round(self, last: bool) -> str | None:
        self.errors.append(self.error())
        self.constants.append(squares(self.me, self.y[self.rows], self.rows) / len(self.rows) / self.variance)
        self.reweigh()
        tolerance = self.schedule.tolerance
        settled = -tolerance - self.noise <= relative_fall(self.errors, self.schedule) <= tolerance
        if self.errors[-1] > EXPLODED or ((last or settled) and self._far_worse_than_a_constant()):
            return "diverged"
        return "converged" if settled else None

    def _far_worse_than_a_constant(self) -> bool:
        late = slice(len(self.errors) // 2 + 1, None)
        judged = len(self.errors[late]) * self.schedule.size >= JUDGED_ROWS
        return judged and sum(self.errors[late]) > 2 * sum(self.constants[late]) + 1e-9


class ExactEnsemble(AutoEnsemble):
    """For all the rows, where the covariance is known and needs no protection."""

    def update(self, agent: int, residual: np.ndarray, moments: np.ndarray) -> None:
        self.residuals[agent], self.moments[agent] = residual, moments
        agents = len(self.weights)
        if (agents - 1 - agent) % math.ceil(agents / FEW_AGENTS) == 0:  # always after the last agent's turn
            self.reweigh()

    def reweigh(self) -> None:
        self.weights = self.best_weights()


class SampledEnsemble(AutoEnsemble):
    """For samples, whose evidence is pooled over the rounds."""

    def __init__(self, me: Agent | Fusion, schedule: Schedule) -> None:
        super().__init__(me, schedule)
        self.trust = schedule.size / (schedule.size + HALF_TRUST)
        self.noise = 3 * math.sqrt(4 / STEADY_ROWS)  # three standard errors of two means' difference

    def update(self, agent: int, residual: np.ndarray, moments: np.ndarray) -> None:
        """The weights stay: a few rows that were just fitted are no evidence to pool."""
        self.residuals[agent], self.moments[agent] = residual, moments

    def reweigh(self) -> None:
        """Move the weights part of the way to the best, and less each round.

        They must settle before the models do, which would otherwise forever chase the shrinkage that minimax
        protection adds. Among many agents that protection gives most of them no weight, before they have had
        a turn to earn any. Even weights lose nothing there, because each agent can scale its model.
        """
        share = self.trust / (1 + (len(self.errors) - 1) / 5) ** 2
        if len(self.weights) > FEW_AGENTS:
            share /= len(self.weights) - FEW_AGENTS + 1
        self.weights = self.weights + share * (self.best_weights() - self.weights)

    def step(self, agent: int) -> tuple[float, float]:
        weight, share = super().step(agent)
        return weight, min(share, 0.7) * self.trust / (1 + len(self.errors) / 15)
