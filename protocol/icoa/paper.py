"""ICOA as published (Zheng, Kulkarni and Poor, 2009), which is what `--delta NUMBER` runs.

Agent i keeps an estimator fᵢ of the labels, with the residual rᵢ = y - fᵢ. The ensemble is Σ aᵢfᵢ with
Σ aᵢ = 1, so its residual is e = Σ aᵢrᵢ, and its error is aᵀAa, where A is the residuals' covariance.

With the weights of equation 10, the gradient of η = 1ᵀA⁻¹1 in section 3.1 is ∂η/∂fᵢ = (2/N) η² aᵢ e. So an
agent needs only e and its own weight, and the full step along the gradient is to fᵢ + e/aᵢ.

The numbered steps are those of the paper's algorithm. Here a fusion rank keeps A; `peer` does without one.
In every mean and sum, a row counts by its weight.
"""

import math
from dataclasses import dataclass

import numpy as np

from colonnade import FUSION, Agent, Fusion, Kind, WeightedSum
from colonnade.fusion.covariance import output_gram, protected_weights
from colonnade.fusion.stack import gram, mix, weigh

RESIDUAL = Kind("residual", "any")  # rᵢ on the round's N/α rows
MOMENTS = Kind("moments", "any", "scalars")  # var(fᵢ) and cov(fᵢ, y) on all rows, which give Aᵢᵢ exactly
STEP = Kind("step", "down", "scalars")  # aᵢ, the share of the full step, and whether this round is the last
COMBINED = Kind("combined residual", "down")  # e on the round's rows
TRIES = 3  # of the back-search, each at half the step
STEADY_ROWS = 4000  # a sampled error is averaged over this many rows before it is compared
EXPLODED = 1e4  # an error this many times the labels' variance ends the run
WEIGHTS = Kind("weights", "up", "scalars", width=2**21, codec="f64")  # and in the end their Gram matrix
VERDICT = Kind("verdict", "up", "control")  # empty while training goes on
_VERDICTS = (None, "converged", "diverged")


@dataclass(frozen=True)
class Schedule:
    size: int  # rows of a sample
    rounds: int
    sampled: bool  # a sample is less than all the rows
    parallel: bool  # agents refit all at once, not one by one
    tolerance: float

    def starts_with_residuals(self, round: int) -> bool:
        """On all the rows, those that the agents sent after their last turns still hold."""
        return round == 1 or self.sampled or self.parallel

    def residuals_sent(self) -> int:
        """By each agent, over all the rounds."""
        at_starts = self.rounds if self.sampled or self.parallel else 1
        return at_starts + (0 if self.parallel else self.rounds)


async def agent(me: Agent, own: "PaperEstimator", schedule: Schedule) -> None:
    for round in range(1, schedule.rounds + 1):
        rows = me.sample(schedule.size, round)
        if schedule.starts_with_residuals(round):
            me.send(FUSION, RESIDUAL, own.residual(rows), rows)
            me.send(FUSION, MOMENTS, own.moments())
        weight, share, last = await me.receive(FUSION, STEP)
        combined = await me.receive(FUSION, COMBINED)
        if share:
            own.refit(combined, rows, weight, share)
        if not schedule.parallel:
            me.send(FUSION, RESIDUAL, own.residual(rows), rows)
            me.send(FUSION, MOMENTS, own.moments())
        await me.end_round(own.model)
        if last:
            break


async def fusion(me: Fusion, ensemble: "PaperEnsemble", schedule: Schedule) -> WeightedSum:
    for round in range(1, schedule.rounds + 1):
        rows = me.sample(schedule.size, round)
        if schedule.starts_with_residuals(round):
            ensemble.observe(rows, await me.gather(RESIDUAL), await me.gather(MOMENTS))
        verdict = ensemble.begin_round(last=round == schedule.rounds)
        for i, rank in enumerate(me.agents):
            me.send(rank, STEP, [*ensemble.step(i), verdict is not None])
            me.send(rank, COMBINED, ensemble.combined(), rows)
            if not schedule.parallel:
                ensemble.update(i, await me.receive(rank, RESIDUAL), await me.receive(rank, MOMENTS))
        await me.end_round(ensemble.combiner())
        if verdict:
            me.status = verdict
            break
    return ensemble.combiner()


class PaperEstimator:
    """fᵢ: an agent's model of the centred labels, and its outputs on the training rows."""

    def __init__(self, me: Agent) -> None:
        self.me, self.y = me, centred(me, me.y)
        first = me.fit(self.y)
        self.model = first + -mean(me, me.outputs(first))
        self.outputs = me.outputs(self.model)

    def residual(self, rows: np.ndarray) -> np.ndarray:
        return self.y[rows] - self.outputs[rows]

    def moments(self) -> np.ndarray:
        weighted = weigh(self.outputs, self.me.weights)
        return np.array([np.vdot(weighted, self.outputs), np.vdot(weighted, self.y)]) / self.me.n

    def refit(self, combined: np.ndarray, rows: np.ndarray, weight: float, share: float) -> None:
        step = full_step(self.y - self.outputs, combined, weight, rows)  # step 1
        for _ in range(TRIES):  # step 2
            candidate = self.me.fit(self.outputs + share * step)  # steps 3 and 4
            outputs = self.me.outputs(candidate)
            centre = mean(self.me, outputs)
            if squares(self.me, self.outputs + step - outputs + centre) < squares(self.me, step):
                self.model = candidate + -centre
                self.outputs = self.me.outputs(self.model)
                return
            share /= 2


def full_step(residual: np.ndarray, combined: np.ndarray, weight: float, rows: np.ndarray) -> np.ndarray:
    """e/aᵢ, for an A whose diagonal comes from all the rows, and whose rest comes from `rows`."""
    step = residual.copy()
    step[rows] += (combined / weight - residual[rows]) * len(residual) / len(rows)
    return step


class PaperEnsemble:
    """The latest residuals, the weights that follow from them, and when to stop."""

    def __init__(self, me: Agent | Fusion, schedule: Schedule, delta: float) -> None:
        self.me, self.schedule, self.delta = me, schedule, delta
        self.offset = mean(me, me.y)
        self.variance = float(mean(me, centred(me, me.y - self.offset) ** 2).sum()) or 1.0
        self.weights = np.full(len(me.agents), 1 / len(me.agents))
        self.errors: list[float] = []  # over the labels' variance, as each round began
        self.first_largest: float | None = None  # σ²max of the first models, the unit of δ

    def observe(self, rows: np.ndarray, residuals: np.ndarray, moments: np.ndarray) -> None:
        self.rows, self.residuals, self.moments = rows, residuals, moments

    def update(self, agent: int, residual: np.ndarray, moments: np.ndarray) -> None:
        self.residuals[agent], self.moments[agent] = residual, moments  # step 5
        self.reweigh()

    def reweigh(self) -> None:
        A = gram(self.residuals, weights_of(self.me, self.rows))  # equation 14
        np.fill_diagonal(A, np.maximum(self.variance - 2 * self.moments[:, 1] + self.moments[:, 0], 0))
        if self.first_largest is None:
            self.first_largest = float(A.diagonal().max())
        # An agent of small weight scales its output up, so its entries of A need a wider δ than at first.
        spread = np.sqrt(A.diagonal())
        delta = self.delta * np.maximum(self.first_largest, np.outer(spread, spread))
        self.weights = self.weights + (protected_weights(A, delta) - self.weights)  # equation 25
        self.gram = output_gram(A, self.moments, self.variance)

    def combined(self) -> np.ndarray:
        return mix(self.weights, self.residuals)

    def error(self) -> float:
        """On the round's rows, over the labels' variance."""
        return squares(self.me, self.combined(), self.rows) / len(self.rows) / self.variance

    def step(self, agent: int) -> tuple[float, float]:
        """The agent's weight, and the share of the full step that it should take."""
        weight = float(self.weights[agent])
        if abs(weight) <= 1e-6 or np.square(self.combined()).mean() > EXPLODED * self.variance:
            return 1.0, 0.0
        return weight, stable_share(self.schedule, len(self.weights))

    def begin_round(self, last: bool) -> str | None:
        """Find the round's weights. Returns the run's status if this round should be its last."""
        self.errors.append(self.error())
        self.reweigh()
        late = self.errors[len(self.errors) // 2 + 1 :]
        if self.errors[-1] > EXPLODED or (last and late and np.mean(late) > 2):
            return "diverged"
        return (
            "converged" if abs(relative_fall(self.errors, self.schedule)) <= self.schedule.tolerance else None
        )

    def combiner(self) -> WeightedSum:
        return WeightedSum(self.weights, self.offset, self.gram)


def stable_share(schedule: Schedule, agents: int) -> float:
    """Of the full step. Agents that refit at once may all make the same move."""
    return 2 / (agents + 1) if schedule.parallel else 1.0


def relative_fall(errors: list[float], schedule: Schedule) -> float:
    """The paper's ηₙ - ηₙ₋₁, as a share of the error. It is infinite where it must not stop the run."""
    span = max(3, math.ceil(STEADY_ROWS / schedule.size)) if schedule.sampled else 1
    recent, earlier = errors[-span:], errors[-2 * span : -span]
    if len(earlier) < span or not schedule.tolerance:
        return math.inf
    return float(np.mean(earlier) - np.mean(recent)) / (float(np.mean(recent)) or 1e-300)


def weights_of(me: Agent | Fusion, rows: np.ndarray | None) -> np.ndarray | None:
    return me.weights if me.weights is None or rows is None else me.weights[rows]


def mean(me: Agent | Fusion, values: np.ndarray) -> np.ndarray:
    return np.average(values, axis=0, weights=me.weights)


def centred(me: Agent | Fusion, values: np.ndarray) -> np.ndarray:
    return values - mean(me, values)


def squares(me: Agent | Fusion, values: np.ndarray, rows: np.ndarray | None = None) -> float:
    """The sum of the squares of values that are given for `rows`, or for all."""
    return float(weigh(np.square(values), weights_of(me, rows)).sum())


async def peer(me: Agent, own: PaperEstimator, ensemble: PaperEnsemble, schedule: Schedule) -> None:
    """ICOA with no coordinator, as in the paper: every agent shows its residual to every other.

    Each agent keeps its own copy of the ensemble. All of them see the same decoded values, so the copies
    agree. The fusion rank only looks on. The first agent tells it as each round ends whether training goes
    on, and in the end hands it the weights to predict with. Both count as training.
    """
    others = [rank for rank in me.agents if rank != me.rank]

    async def residual_of(rank: int) -> tuple[np.ndarray, np.ndarray]:
        """An agent's residual and moments as the others get them. This agent sends its own."""
        if rank == me.rank:
            return me.send(others, RESIDUAL, own.residual(rows), rows), me.send(
                others, MOMENTS, own.moments()
            )
        return await me.receive(rank, RESIDUAL), await me.receive(rank, MOMENTS)

    for round in range(1, schedule.rounds + 1):
        rows = me.sample(schedule.size, round)
        if schedule.starts_with_residuals(round):
            sent = await residual_of(me.rank)  # first, so that no agent waits for another's turn
            heard = [sent if rank == me.rank else await residual_of(rank) for rank in me.agents]
            ensemble.observe(rows, *map(np.array, zip(*heard, strict=True)))
        verdict = ensemble.begin_round(last=round == schedule.rounds)
        for i, rank in enumerate(me.agents):
            if rank == me.rank:
                weight, share = ensemble.step(i)
                if share:
                    own.refit(ensemble.combined(), rows, weight, share)
            if not schedule.parallel:
                ensemble.update(i, *await residual_of(rank))
        if me.rank == 1:
            me.send(FUSION, VERDICT, [_VERDICTS.index(verdict)] if verdict else [])
        if me.rank == 1 and me.monitored:
            with me.monitoring():
                me.send(FUSION, WEIGHTS, ensemble.weights)
        await me.end_round(own.model)
        if verdict:
            break
    if me.rank == 1:
        me.send(FUSION, WEIGHTS, np.vstack([ensemble.weights, ensemble.gram]))


async def onlooker(me: Fusion, schedule: Schedule) -> WeightedSum:
    weights = np.zeros(len(me.agents))
    for _ in range(schedule.rounds):
        verdict = await me.receive(1, VERDICT)
        if me.monitored:
            with me.monitoring():
                weights = await me.receive(1, WEIGHTS)
        await me.end_round(WeightedSum(weights, mean(me, me.y)))
        if verdict.size:
            me.status = str(_VERDICTS[verdict[0]])
            break
    final = (await me.receive(1, WEIGHTS)).reshape(-1, len(me.agents))
    return WeightedSum(final[0], mean(me, me.y), final[1:])


def onlooker_cost(me: Agent | Fusion, rounds: int) -> int:
    """Of what the fusion rank is told."""
    count = len(me.agents)
    return (rounds - 1) * me.size(VERDICT, 0) + me.size(VERDICT, 1) + me.size(WEIGHTS, count * (count + 1))
