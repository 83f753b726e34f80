"""`me`: what each half of a protocol can know and do. No test row's label is within its reach."""

from bisect import bisect_right
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from colonnade.agents.columns import Encoder
from colonnade.agents.fitter import Fitter
from colonnade.agents.model import Model
from colonnade.errors import InputError
from colonnade.fusion.combiners import Combiner
from colonnade.protocol.session.pacing import Pacer, Spent
from colonnade.protocol.session.scale import Scale
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.link import Link
from colonnade.scores import probabilities

PLAN = Kind("plan", "down", "control")
LEAST_SAMPLE = 8  # rows; a budget that buys fewer is refused

Cost = Callable[[int, int], int]  # rows of a sample and rounds -> the most that they can cost
Watch = Callable[[Any], Awaitable[None]]  # monitors a model as a round ends


def check_alpha(alpha: float, rows: int) -> None:
    if not 1 <= alpha <= rows:
        raise InputError(f"--alpha must be from 1 to the {rows:,} training rows, not {alpha:g}")


class Party:
    def __init__(
        self, link: Link, outcomes: np.ndarray, scale: Scale, seed: int, watch: Watch | None
    ) -> None:
        self.rank = link.rank
        self.agents = range(1, link.parties)  # their ranks
        self.n = len(outcomes)  # training rows
        self.y = scale.encode(outcomes)
        self.classes = scale.classes
        self.seed = seed
        self.send, self.receive, self.size = link.send, link.receive, link.size
        # The rest serves the built-in protocols, and is not promised to plug-ins.
        self.link, self.outcomes, self.scale = link, outcomes, scale
        self.monitored = watch is not None
        self.pacer: Pacer | None = None  # under a budget, until the protocol plans for it
        self._watch = watch

    def random(self, *stream: int) -> np.random.Generator:
        """The same stream on every party, which is why row indices never travel."""
        return np.random.default_rng([self.seed, len(stream), *stream])

    def sample(self, size: int, draw: int = 0) -> np.ndarray:
        """`size` training rows, the same on every party for the same `draw`."""
        if size >= self.n:
            return np.arange(self.n)
        return np.sort(self.random(0, draw).choice(self.n, size, replace=False))

    @property
    def fold_count(self) -> int:
        return 3 if self.n > 10_000 else 5  # with many rows, a third less costs a fit little

    def folds(self, rows: int) -> np.ndarray:
        return self.random(1).permutation(rows) % self.fold_count

    def sample_size(self, alpha: float) -> int:
        check_alpha(alpha, self.n)
        return round(self.n / alpha)

    async def _end_round(self, model: object) -> bool:
        """Returns whether the budget has room for another."""
        onward = self.pacer is None or await (self.pacer.lead if self.rank == FUSION else self.pacer.follow)()
        if self._watch:
            with self.link.during("monitor"):
                await self._watch(model)
        self.link.round += 1
        return onward


class Agent(Party):
    """One agent: its own columns behind `fit` and `outputs`, and the labels."""

    def __init__(self, local: Fitter, encoder: Encoder, *shared: Any) -> None:
        super().__init__(*shared)
        self.local, self.encoder = local, encoder

    def fit(self, target: np.ndarray, rows: np.ndarray | None = None) -> Model:
        """A new model of this agent's learner for `target`, which is given for `rows` (or all)."""
        return self.local.fit(np.asarray(target, float), rows)

    def outputs(self, model: Model, rows: np.ndarray | None = None) -> np.ndarray:
        return self.local.rows.outputs(model, rows)

    def centred(self, model: Model) -> Model:
        return model + -self.outputs(model).mean(axis=0)

    @property
    def labels(self) -> np.ndarray:
        """The labels as this agent's learner takes them."""
        return self.outcomes if self.classes else self.y

    @cached_property
    def alone(self) -> Model:
        """This agent's own model of the labels: values, or log-odds."""
        return self.local.fit(self.labels, classes=self.classes)

    @cached_property
    def cross_fitted(self) -> tuple[Model, np.ndarray]:
        return self.local.cross_fit(self.labels, self.folds(self.n), classes=self.classes)

    @property
    def held_out(self) -> np.ndarray:
        """Its outputs for the training rows, each from a fit that did not see that row."""
        return self.cross_fitted[1]

    def held_out_error(self) -> float:
        if self.classes:
            return self.scale.error(self.scale.decode(probabilities(self.held_out)), self.outcomes)
        return float(np.square(self.held_out - self.y).mean())

    async def plan(self, alpha: float, rounds: int, cost: Cost) -> tuple[int, int]:
        """The rows of a sample and the rounds that the budget allows. See `Fusion.plan`."""
        self.pacer = None
        if self.link.terms.budget is None:
            return self.sample_size(alpha), rounds
        with self.link.during("setup"):
            size, rounds = await self.receive(FUSION, PLAN)
        return int(size), int(rounds)

    async def end_round(self, model: Model) -> None:
        """Take a checkpoint, and let the fusion rank record the errors so far. Every party calls this."""
        self.local.journal.commit()
        if not await self._end_round(model):
            raise Spent(model)


class Fusion(Party):
    """The fusion rank: the labels, and no columns."""

    def __init__(self, progress: Callable[[int, int | None], None], *shared: Any) -> None:
        super().__init__(*shared)
        self.status = "converged"
        self.facts: dict[str, object] = {}  # for the summary
        self._progress = progress
        self._rounds: int | None = None

    async def gather(self, kind: Kind, agents: Sequence[int] | None = None) -> np.ndarray:
        """One message from each agent, stacked."""
        return np.array([await self.receive(agent, kind) for agent in agents or self.agents])

    @property
    def left(self) -> float:
        """What remains of the budget, where all traffic passes through this rank."""
        budget = self.link.terms.budget
        return np.inf if budget is None else budget - self.link.spent

    def require(self, size: int) -> None:
        if size > self.left:
            raise InputError(
                f"a budget of {self.link.terms.budget:,} bytes is too small for any exchange; "
                f"the least that would do is {self.link.spent + size} bytes"
            )

    async def plan(self, alpha: float, rounds: int, cost: Cost) -> tuple[int, int]:
        """The rows of a sample and the rounds that the budget allows. Every party calls this, first.

        Rounds are cut first; the sample shrinks only where not even one round fits.
        """
        size, self.pacer = self.sample_size(alpha), None
        self.status = "max_rounds" if rounds > 1 else "converged"
        if self.link.terms.budget is not None:
            telling = len(self.agents) * self.size(PLAN, 2)
            self.require(telling + cost(min(size, LEAST_SAMPLE), 1))
            left, wanted = self.left - telling, (size, rounds)
            size = bisect_right(range(1, size + 1), left, key=lambda rows: cost(rows, 1))
            rounds = bisect_right(range(1, rounds + 1), left, key=lambda count: cost(size, count))
            if (size, rounds) != wanted:
                self.status = "budget"
            with self.link.during("setup"):
                self.send(self.agents, PLAN, [size, rounds])
        self._rounds = rounds
        return size, rounds

    async def end_round(self, combiner: Combiner) -> None:
        """Record the errors of the model so far. Every party calls this."""
        onward = await self._end_round(combiner)
        self._progress(self.link.round - 1, self._rounds)
        if not onward:
            raise Spent(combiner)
