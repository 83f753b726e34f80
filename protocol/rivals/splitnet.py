"""Split networks, with local steps (FedBCD), compressed embeddings (C-VFL) and error feedback (EF-VFL).

For each batch every agent sends its embedding of the rows. The fusion rank trains a top network on them all,
and returns each embedding's gradient. A round is one pass over a sample of the rows. Where rows are met again
and again, some are held out, and every party keeps its network from the round that did best on those.
"""

import copy
import math
from bisect import bisect_right
from dataclasses import dataclass, field, replace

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
    stored_as,
)
from colonnade.protocol.rivals.coding import ANSWER_STEP, is_coarse
from colonnade.protocol.rivals.target_encoding import AfterEncoding, encoded_columns
from colonnade.scores import log_loss, log_odds, probabilities

Weights = dict[str, np.ndarray]
WIDEST = 8  # embedding, unless the user sets one
ROWS_A_VALUE = 1000  # rows that must travel in all for each value of an embedding to be worth its bytes
ENOUGH_STEPS, MOST_LOCAL_STEPS = 600, 20  # local steps make up for a run with too few batches
OVERFITTING_PASSES = 4  # over all the rows; a shorter run holds none out
LEAST_HELD_OUT, MOST_HELD_OUT = 50, 2000  # rows
STAND_INS = 24  # embeddings that are kept, for doing without an agent
PROGRESS = Kind("progress", "down", "control")  # the rounds since the best one


def forward(weights: Weights, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outputs and the hidden units: a linear map beside one layer of ReLUs, which may be empty."""
    hidden = X @ weights["inner"]
    hidden += weights["thresholds"]
    np.maximum(hidden, 0, out=hidden)
    return hidden @ weights["outer"] + X @ weights["direct"] + weights["offset"], hidden


@stored_as("bottom network")
@dataclass(frozen=True, eq=False)
class Bottom:
    """An agent's finished network, from its columns to its embedding."""

    centre: np.ndarray
    spread: np.ndarray
    weights: Weights

    def predict(self, X: np.ndarray) -> np.ndarray:
        return forward(self.weights, (X - self.centre) / self.spread)[0]


@stored_as("top network")
@dataclass(eq=False)
class Top(Combiner):
    """Without an agent, it averages over some of that agent's embeddings in training. Their mean alone would
    leave it as sure of a class as if it had heard everyone."""

    weights: Weights
    stand_ins: np.ndarray  # some rows x agents x width
    logistic: bool

    def combine(self, outputs: dict[int, np.ndarray]) -> np.ndarray:
        rows, complete = len(next(iter(outputs.values()))), len(outputs) == self.stand_ins.shape[1]

        def scores(stand_in: np.ndarray) -> np.ndarray:
            embeddings = np.tile(stand_in, (rows, 1, 1))
            for agent, embedding in outputs.items():
                embeddings[:, agent] = embedding
            total, _ = forward(self.weights, embeddings.reshape(rows, -1))
            return probabilities(total) if self.logistic else total

        return np.mean([scores(each) for each in self.stand_ins[: 1 if complete else None]], axis=0)


class NeuralNetwork:
    """Trained by AdamW, at a rate that falls in a straight line to zero over `steps`."""

    def __init__(
        self, shape: tuple[int, int, int], random: np.random.Generator, rate: float, decay: float, steps: int
    ) -> None:
        inputs, hidden, outputs = shape
        per_input, per_unit = max(inputs, 1) ** -0.5, max(hidden, 1) ** -0.5
        # Each array's shape, its first values' spread, and its pace. A layer with many inputs takes
        # smaller steps, so that one rate suits an agent with two columns and one with two hundred.
        layout = {
            "inner": ((inputs, hidden), per_input, per_input),
            "thresholds": ((hidden,), 0.5, per_input),
            "outer": ((hidden, outputs), 0.1 * per_unit, per_unit),
            "direct": ((inputs, outputs), 0.1 * per_input, per_input),
            "offset": ((outputs,), 0.0, per_input),
        }
        first = {name: random.normal(0, spread, shape) for name, (shape, spread, _) in layout.items()}
        sizes = [array.size for array in first.values()]
        self._values = np.concatenate([array.ravel() for array in first.values()])
        self._slope, self._mean, self._square, self._sum = np.zeros((4, len(self._values)))
        self._shapes = {name: array.shape for name, array in first.items()}
        self._ends = np.cumsum(sizes)[:-1]
        self.weights, self.gradients = self._named(self._values), self._named(self._slope)
        self._pace = rate * np.repeat([pace for _, _, pace in layout.values()], sizes)
        self._decay = decay * np.repeat([array.ndim == 2 for array in first.values()], sizes)
        self._steps, self._taken, self._summed = steps, 0, 0

    def _named(self, flat: np.ndarray) -> Weights:
        parts = zip(self._shapes.items(), np.split(flat, self._ends), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def recent_mean(self) -> Weights:
        """The mean of the weights since the last call, which lacks the jitter of single steps."""
        mean = self._named(self._sum / self._summed)
        self._sum[:], self._summed = 0, 0
        return mean

    def forward(self, X: np.ndarray) -> np.ndarray:
        outputs, self._hidden = forward(self.weights, X)
        self._inputs = X
        return outputs

    def backward(self, slopes: np.ndarray) -> None:
        """Set `gradients` to those of the latest rows' mean loss, given each row's slope in its outputs."""
        self._slopes, self._inner_slopes = slopes, (slopes @ self.weights["outer"].T) * (self._hidden > 0)
        self.gradients["inner"][:] = self._inputs.T @ self._inner_slopes
        self.gradients["thresholds"][:] = self._inner_slopes.sum(axis=0)
        self.gradients["outer"][:] = self._hidden.T @ slopes
        self.gradients["direct"][:] = self._inputs.T @ slopes
        self.gradients["offset"][:] = slopes.sum(axis=0)
        self._slope /= len(slopes)

    def input_slopes(self) -> np.ndarray:
        """After `backward`, each row's slope in its inputs."""
        return self._inner_slopes @ self.weights["inner"].T + self._slopes @ self.weights["direct"].T

    def step(self) -> None:
        left = 1 - self._taken / self._steps
        self._taken += 1
        self._mean += 0.1 * (self._slope - self._mean)
        self._square += 0.01 * (np.square(self._slope) - self._square)
        size = np.sqrt(self._square / (1 - 0.99**self._taken)) + 1e-8
        direction = self._mean / (1 - 0.9**self._taken) / size
        self._values -= left * self._pace * (direction + self._decay * self._values)
        self._sum += self._values
        self._summed += 1


@dataclass(frozen=True)
class BatchSchedule:
    """What every party works out from the plan."""

    size: int
    rounds: int
    batches: int  # in a round
    steps: int  # for each batch
    embedding: Kind
    gradient: Kind
    held: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # rows that no batch has

    def batches_of(self, me: Agent | Fusion, round: int) -> list[np.ndarray]:
        """Fresh rows teach most for their bytes, but error feedback needs to meet the same ones again."""
        rows = me.sample(self.size, 0 if me.codec.feedback else round)
        if self.held.size:  # they travel each round too, in the place of as many others
            rows = me.random("fitted", 0 if me.codec.feedback else round).permutation(
                np.setdiff1d(rows, self.held)
            )
            rows = rows[: self.size - len(self.held)]
        return np.array_split(me.random("batches", round).permutation(rows), self.batches)


class Embeddings:
    """One agent's embeddings on their way up. Each end of the link has its own.

    With error feedback both ends remember what has arrived of each row, and only the change is compressed.
    That takes the place of the link's own feedback, which suits values that are summed, as gradients are.
    """

    def __init__(self, me: Agent | Fusion, kind: Kind) -> None:
        self.me, self.kind, self.codec = me, kind, copy.copy(me.codec)
        self.memory = np.zeros((me.n, kind.width or me.width)) if me.codec.feedback else None
        object.__setattr__(self.codec, "feedback", False)

    def send(self, values: np.ndarray, rows: np.ndarray) -> None:
        if self.memory is None:
            self.me.send(FUSION, self.kind, values, rows)
        else:
            self.memory[rows] += self.me.send(FUSION, self.kind, values - self.memory[rows], rows, self.codec)

    async def receive(self, agent: int, rows: np.ndarray) -> np.ndarray:
        values = await self.me.receive(agent, self.kind)
        if self.memory is None:
            return values
        self.memory[rows] += values
        return self.memory[rows]


class SplitNet(Protocol):
    """A setting left at `None` follows from the rows and rounds that the budget allows."""

    alpha: float = 1
    rounds: int = 40
    hidden: int = 64  # units in each party's network; 0 gives linear or logistic regression
    embedding: int | None = None
    batch: int | None = None
    local_steps: int | None = None
    rate: float | None = None
    decay: float = 0.05
    proximal: float = 0.5
    stop_after: int = 8  # rounds without a gain on held-out rows; 0 holds none out

    reads_labels = False

    def __post_init__(self) -> None:
        least = {"hidden": 0, "embedding": 1, "batch": 1, "local_steps": 1, "decay": 0, "proximal": 0}
        for name, bound in (least | {"rate": 1e-9, "stop_after": 0}).items():
            if (value := getattr(self, name)) is not None and not bound <= value < math.inf:
                raise InputError(f"the setting {name!r} of splitnet must be at least {bound}, not {value}")

    @property
    def kinds(self) -> tuple[Kind, ...]:  # type: ignore[override]
        widths = [self.embedding] if self.embedding or not self.hidden else range(1, WIDEST + 1)
        return (*(kind for width in widths for kind in kinds_of(width)), PROGRESS)

    async def agent(self, me: Agent) -> Model:
        plan = await self._plan(me)
        X, encoding = encoded_columns(me)
        centre, spread = _scaling(me, X)
        X, link = (X - centre) / spread, Embeddings(me, plan.embedding)
        bottom = self._network(me, plan, X.shape[1], width := plan.embedding.width or me.width)
        # A local step cannot see the loss, so it goes by the stale gradient and this guess at the curvature.
        # All agents move at once, so each must take only its share of the way.
        curvature = self.proximal * max(len(me.agents), 2) * (0.25 if me.classes else 1)
        for round in range(plan.rounds):
            for rows in plan.batches_of(me, round):
                link.send(sent := bottom.forward(batch := X[rows]), rows)
                slopes = await me.receive(FUSION, plan.gradient)
                for step in range(plan.steps):
                    bottom.backward(slopes + curvature * (bottom.forward(batch) - sent) if step else slopes)
                    bottom.step()
            weights, waited = copy.deepcopy(bottom.weights), 0
            if plan.held.size:
                link.send(forward(weights := bottom.recent_mean(), X[plan.held])[0], plan.held)
                (waited,) = await me.receive(FUSION, PROGRESS)
            if not waited:
                model = Model.of(Bottom(centre, spread, weights), width)
                if encoding:
                    model = Model.of(AfterEncoding(me.coded.widths, encoding, model), width)
                model = model.rounded(ANSWER_STEP)
            await me.end_round(model)
            if waited >= self.stop_after > 0:
                break
        return model

    async def fusion(self, me: Fusion) -> Combiner:
        plan = await self._plan(me)
        width, count = plan.embedding.width or me.width, len(me.agents)
        links = {agent: Embeddings(me, plan.embedding) for agent in me.agents}
        top = self._network(me, plan, count * width, me.width)
        top.weights["direct"] += np.tile(np.eye(width, me.width), (count, 1))  # it starts as a plain sum
        top.weights["offset"] += log_odds(me.prior) if me.classes else me.prior
        me.status, losses = "budget" if me.status == "budget" else "max_rounds", list[float]()
        for round in range(plan.rounds):
            for rows in plan.batches_of(me, round):
                joined = np.hstack([await link.receive(agent, rows) for agent, link in links.items()])
                for step in range(plan.steps):
                    scores = top.forward(joined)
                    slopes = (probabilities(scores) if me.classes else scores) - me.y[rows]
                    slopes *= 1 if me.weights is None else me.weights[rows, None]
                    top.backward(slopes)
                    if step == plan.steps - 1:  # last, so that agents do not mend what the top just has
                        for agent, theirs in enumerate(np.hsplit(top.input_slopes(), count), 1):
                            me.send(agent, plan.gradient, _damped(theirs, slopes) if step else theirs, rows)
                    top.step()
            weights, waited = copy.deepcopy(top.weights), 0
            if plan.held.size:
                joined = np.hstack([await link.receive(agent, plan.held) for agent, link in links.items()])
                losses.append(_loss(me, forward(weights := top.recent_mean(), joined)[0], plan.held))
                me.send(me.agents, PROGRESS, [waited := round - int(np.argmin(losses))])
            if not waited:
                model = Top(weights, _stand_ins(joined).reshape(-1, count, width), bool(me.classes))
                if plan.held.size and not is_coarse(me):
                    me.hold_outputs(np.hsplit(joined, count))
                    me.calibrate(plan.held)
            await me.end_round(model)
            if waited >= self.stop_after > 0:
                me.status = "converged"
                break
        me.facts |= {"embedding": width, "batches": plan.batches, "local_steps": plan.steps}
        return model

    async def _plan(self, me: Agent | Fusion) -> BatchSchedule:
        def cost(size: int, rounds: int) -> int:
            plan = self._schedule(size, rounds)
            rows, longer = divmod(size, plan.batches)
            sizes = [me.size(plan.embedding, count) for count in (rows, rows + 1)]
            each = 2 * ((plan.batches - longer) * sizes[0] + longer * sizes[1])
            if self._stops_early(me, size, rounds):
                each += me.size(plan.embedding, 1) + me.size(PROGRESS, 1)
            return len(me.agents) * rounds * each

        # What is left after the whole rounds would be wasted, so all are made smaller to fit one more.
        full = me.sample_size(self.alpha)
        whole = bisect_right(range(1, self.rounds), me.left, key=lambda rounds: cost(full, rounds))
        least = whole + 1 if full > 64 else 1
        size, rounds = await me.plan(self.alpha, self.rounds, lambda s, r: cost(s, max(r, least)))
        plan = self._schedule(size, rounds)
        if self._stops_early(me, size, rounds):
            held = np.flatnonzero(me.folds(count=10) == 0)
            # A few large groups may leave too little to judge by, or to fit.
            if LEAST_HELD_OUT <= len(held) <= (size - plan.batches) // 2:
                return replace(plan, held=np.sort(me.random("held out").permutation(held)[:MOST_HELD_OUT]))
        return plan

    def _stops_early(self, me: Agent | Fusion, size: int, rounds: int) -> bool:
        repeats = size * rounds >= OVERFITTING_PASSES * me.n
        return 0 < self.stop_after < rounds and repeats and me.n >= 10 * LEAST_HELD_OUT

    def _schedule(self, size: int, rounds: int) -> BatchSchedule:
        width = self.embedding
        if self.hidden and not width:
            width = min(max(size * rounds // ROWS_A_VALUE, 1), WIDEST)
        usual = max(min(size // 48, math.isqrt(size) // 3, 32), size // 1024, 1)
        batches = math.ceil(size / self.batch) if self.batch else usual
        steps = self.local_steps or min(math.ceil(ENOUGH_STEPS / (batches * rounds)), MOST_LOCAL_STEPS)
        return BatchSchedule(size, rounds, batches, steps, *kinds_of(width))

    def _network(self, me: Agent | Fusion, plan: BatchSchedule, inputs: int, outputs: int) -> NeuralNetwork:
        steps = plan.rounds * plan.batches * plan.steps
        rate = self.rate or min(2 / math.sqrt(steps), 0.08)
        if me.rank == FUSION:  # its local steps see the labels, and would learn each batch by heart
            rate /= math.sqrt(plan.steps)
        return NeuralNetwork(
            (inputs, self.hidden, outputs), me.random("network", me.rank), rate, self.decay, steps
        )


def kinds_of(width: int | None) -> tuple[Kind, Kind]:
    """Without a width, an embedding is as wide as the labels."""
    suffix = f" of {width}" if width else ""
    return Kind(f"embedding{suffix}", "up", width=width), Kind(f"gradient{suffix}", "down", width=width)


def _stand_ins(joined: np.ndarray) -> np.ndarray:
    """Some rows of embeddings, moved to have the mean of all."""
    some = joined[:: math.ceil(len(joined) / STAND_INS)]
    return some - some.mean(axis=0) + joined.mean(axis=0)


def _loss(me: Fusion, scores: np.ndarray, rows: np.ndarray) -> float:
    losses = log_loss(scores, me.y[rows]) if me.classes else np.square(scores - me.y[rows])[:, 0]
    return float(losses.sum() if me.weights is None else losses @ me.weights[rows])


def _damped(gradient: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """Where the top magnifies an embedding, local steps towards its plain gradient would overshoot."""
    return gradient / max(np.square(gradient).sum() / (np.square(slopes).sum() + 1e-100), 1)


def _scaling(me: Agent, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Numbers are standardized. Indicators are only centred, or a rare category would loom large."""
    spread = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
    for block in me.categories:
        spread[block] = 1
    return X.mean(axis=0), spread
