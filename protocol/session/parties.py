"""`me`: what each half of a protocol can know and do in training. No test row is within its reach.

Every name here without an underscore is promised to plug-ins, and docs/writing-a-protocol.md lists it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.columns import Encoder
from colonnade.agents.fitter import Fitter, Loss
from colonnade.agents.learners import Learner
from colonnade.agents.model import Model, read_only
from colonnade.errors import InputError
from colonnade.protocol import seeds
from colonnade.protocol.privacy import private_generator
from colonnade.protocol.session.job import Job, Scale
from colonnade.protocol.session.labels import VALUES, KnownLabels, label_codec
from colonnade.protocol.session.planning import BudgetSpent, Cost, Planner, affordable, check_alpha
from colonnade.protocol.session.sums import Adder
from colonnade.protocol.wire import FUSION, HEADER, Kind, Link, ProtocolError, describe, encode
from colonnade.scores import indicators

Watch = Callable[[Any], Awaitable[None]]  # monitors a model as a round ends
MANY_ROWS = 10_000  # above this, a third fewer rows cost a fit little, and three folds will do


class Party:
    """What both halves have."""

    def __init__(
        self, link: Link, known: KnownLabels, fitter: Fitter, planner: Planner, watch: Watch | None, job: Job
    ) -> None:
        self.predict_bits, self.lifetime, self.masked = job.predict_bits, job.lifetime, job.masked
        self.rank, self.agents = link.rank, range(1, link.parties)
        self.n, self.classes, self.width = known.rows, known.classes, known.width
        self.weights, self.seed = known.weights, fitter.seed
        self.send, self.receive, self.receive_any = link.send, link.receive, link.receive_any
        self.receive_within, self.receive_first = link.receive_within, link.receive_first
        adder = Adder(link, self.agents)
        self.add_up, self.sum_size = adder.add_up, adder.size
        self.size, self.codec = link.size, link.terms.codec
        self.relayed = link.uplinks is not None  # whether there is a graph
        self.star = job.network is not None and job.network.star
        self.streamed_bits = job.streamed_bits
        self._missed_monitor = False
        self.regresses, self.stops_early = fitter.learner.regresses, fitter.learner.stops_early
        self._link, self._known, self._fitter = link, known, fitter
        self._planner, self._watch, self._job = planner, watch, job
        self._pool = np.arange(self.n)  # the rows that samples are drawn from; see `masking`

    @property
    def monitored(self) -> bool:
        """Never under a clock, where waiting for a monitor's frames would take time."""
        self._missed_monitor = self._link.clock is not None and self._link.round > 1
        return self._watch is not None and self._link.clock is None

    @property
    def now(self) -> float:
        """This party's virtual seconds. Without a clock no time passes."""
        return self._link.now

    async def gather_within(
        self, kind: Kind, seconds: float | None = None, agents: Sequence[int] | None = None
    ) -> dict[int, np.ndarray]:
        """A message from each other agent that answers in time, by rank. Late ones are dropped."""
        others = [agent for agent in self.agents if agent != self.rank] if agents is None else agents
        return await self._link.gather_within(kind, others, seconds)

    def knows_labels(self, rank: int) -> bool:
        informed = self._known.informed
        return informed is None or rank in (FUSION, *informed)

    @property
    def labels(self) -> np.ndarray:
        """The labels as a learner takes them: class numbers, or `y`."""
        if self._known.labels is None:
            raise ProtocolError(
                f"{describe(self.rank)} reads the labels, which it was not sent because its protocol says "
                "`reads_labels = False`; see `me.knows_labels` and `me.receive_labels`"
            )
        return self._known.labels

    @cached_property
    def y(self) -> np.ndarray:
        return indicators(self.labels, self.classes) if self.classes else self.labels.copy()

    @cached_property
    def prior(self) -> np.ndarray:
        return Scale.fit(self.labels, self.classes).prior

    def random(self, *stream: int | str) -> np.random.Generator:
        """The same stream on every party, which is why row indices never travel."""
        return seeds.generator(self._fitter.seed, *stream)

    def private_random(self, *stream: int | str) -> np.random.Generator:
        """A stream that no other party can know, and that a resumed run draws again."""
        return private_generator(self._fitter.cache.secret, "protocol", *stream)

    def sample(self, size: int, draw: int = 0) -> np.ndarray:
        """`size` training rows, the same on every party for the same `draw`."""
        if size >= len(self._pool):
            return self._pool.copy()
        drawn = self.random(seeds.SAMPLES, draw).choice(self._pool, size, replace=False)
        self._link.last_sample = np.sort(drawn)
        return self._link.last_sample

    def sample_size(self, alpha: float) -> int:
        check_alpha(alpha, self._known.offered)
        return min(round(self._known.offered / alpha), len(self._pool))

    def folds(self, rows: np.ndarray | None = None, count: int | None = None) -> np.ndarray:
        """A fold for each of these training rows, or of all. It is the same on every party."""
        count, bundles = count or (3 if self.n > MANY_ROWS else 5), self._known.bundles
        if bundles is not None:
            return (bundles if rows is None else bundles[rows]) % count
        return self.random(seeds.FOLDS).permutation(self.n if rows is None else len(rows)) % count

    def fit(
        self,
        target: np.ndarray,
        rows: np.ndarray | None = None,
        *,
        weights: np.ndarray | None = None,
        features: np.ndarray | Coded | None = None,
        learner: str | None = None,
        classify: bool = False,
    ) -> Model:
        """A new model for `target`. It, `weights` and further `features` are given for `rows`, or all."""
        weights, classes = self._weighted(weights, rows), self.classes * classify
        fitter, rows = self._fitter_for(rows, features, learner)
        self._work(fitter, target, classes, 1)
        return fitter.fit(np.asarray(target, int if classes else float), rows, weights, classes)

    def cross_fit(
        self,
        target: np.ndarray,
        rows: np.ndarray | None = None,
        *,
        weights: np.ndarray | None = None,
        features: np.ndarray | Coded | None = None,
        learner: str | None = None,
        classify: bool = False,
        folds: np.ndarray | None = None,
        stop_early: bool | Loss = False,
    ) -> tuple[Model, np.ndarray]:
        """The mean of a fit without each fold, and each row's output from the fit that did not see it."""
        if folds is None:
            folds = self.folds() if rows is None else self.folds()[rows]
        weights, classes = self._weighted(weights, rows), self.classes * classify
        fitter, rows = self._fitter_for(rows, features, learner)
        target = np.asarray(target, int if classes else float)
        self._work(fitter, target, classes, max(int(folds.max(initial=0)), 1))
        return fitter.cross_fit(target, folds, rows, weights, classes, stop_early)

    def outputs(
        self, model: Model, rows: np.ndarray | None = None, features: np.ndarray | Coded | None = None
    ) -> np.ndarray:
        if features is None:
            return self._fitter.rows.outputs(model, rows)
        return self._fitter.rows.take(rows).beside(features).outputs(model)

    @property
    def left(self) -> float:
        """The budget less this party's own traffic. In a star, the fusion rank's is all that there is."""
        return self._link.budget.left

    async def plan(self, alpha: float, rounds: int, cost: Cost) -> tuple[int, int]:
        """The rows of a sample and the rounds that the budget allows. Every party calls this, first."""
        return await self._planner.plan(self.sample_size(alpha), rounds, cost)

    async def end_round(self, model: Any) -> None:
        """Take a checkpoint, and let the fusion rank record the errors so far. Every party calls this."""
        self._fitter.cache.commit()
        onward = await self._planner.allows_another_round()
        if self._watch:
            with self._link.during("monitor"):
                await self._watch(model)
        self._link.round += 1
        self._round_ended()
        if not onward:
            raise BudgetSpent(model)
        if self._link.clock:
            await self._link.clock.begin_round()

    @contextmanager
    def monitoring(self) -> Iterator[None]:
        """What is sent inside is `monitor` traffic, and must not shape the model."""
        if not self.monitored:
            raise ProtocolError("`me.monitoring()` is only for runs in which `me.monitored` is true")
        with self._link.during("monitor"):
            yield

    def _round_ended(self) -> None:
        pass

    def _work(self, fitter: Fitter, target: np.ndarray, classes: int, passes: int) -> None:
        """Under a clock, a fit takes time by its learner, rows, columns and outputs."""
        if self._link.clock:
            outputs = np.size(target) * (classes if classes > 2 else 1)
            values = passes * outputs * len(fitter.rows.coded.widths)
            self._link.clock.work(values * fitter.learner.seconds_a_value(len(target)))

    def _weighted(self, weights: np.ndarray | None, rows: np.ndarray | None) -> np.ndarray | None:
        if self.weights is None:
            return weights
        return (self.weights if rows is None else self.weights[rows]) * (1 if weights is None else weights)

    def _fitter_for(
        self, rows: np.ndarray | None, features: np.ndarray | Coded | None, learner: str | None
    ) -> tuple[Fitter, np.ndarray | None]:
        if features is None and self.rank == FUSION:
            raise ProtocolError("the fusion rank has no columns, so its fits need `features`")
        if features is None and learner is None:
            return self._fitter, rows
        further = np.empty((0, 0)) if features is None else features
        return self._fitter.using(rows, further, Learner(learner) if learner else None), None

    def _as_asked(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Labels travel in the table's order, where runs of them cost little. Put them in that of `rows`."""
        values = values[np.searchsorted(np.sort(rows), rows)]
        return values.astype(int) if self.classes else values[:, None]


class Agent(Party):
    """One agent, with its own columns."""

    def __init__(self, encoder: Encoder, *shared: Any) -> None:
        super().__init__(*shared)
        self.categories = encoder.categories

    @property
    def X(self) -> np.ndarray:
        return read_only(self._fitter.rows.X)

    @property
    def coded(self) -> Coded:
        """The same columns with each text column as one column of category numbers."""
        return Coded(read_only(self._fitter.rows.coded.values), self._fitter.rows.coded.widths)

    @cached_property
    def alone(self) -> Model:
        """This agent's own model of the labels: values, or log-odds."""
        return self.best_alone[0] if self._cautious else self.fit(self.labels, classify=True)

    @cached_property
    def held_out(self) -> np.ndarray:
        """Its outputs for the training rows, each from a fit that did not see that row."""
        return self.best_alone[1] if self._cautious else self.cross_fit(self.labels, classify=True)[1]

    @property
    def _cautious(self) -> bool:
        """A fixed number of trees would mostly learn the noise of randomized labels."""
        return self._known.noisy and self.stops_early

    @cached_property
    def best_alone(self) -> tuple[Model, np.ndarray]:
        """`alone` and `held_out` at full strength: boosting is stopped early, and its folds averaged."""
        if self.stops_early:
            return self.cross_fit(self.labels, classify=True, stop_early=True)
        return self.alone, self.held_out

    async def receive_labels(self, rows: np.ndarray) -> np.ndarray:
        """`labels` for these rows, from the fusion rank's `send_labels` unless this agent knows them."""
        if self.knows_labels(self.rank):
            return self.labels[rows]
        return self._as_asked(await self.receive(FUSION, VALUES, label_codec(self.classes)), rows)


class Fusion(Party):
    """The fusion rank: the labels, and no columns."""

    def __init__(self, spread: float, on_round: Callable[[int, int | None], None], *shared: Any) -> None:
        super().__init__(*shared)
        self.spread = spread  # one unit of `y`, in the target's own
        self.status = "converged"
        self.facts: dict[str, object] = {}  # for the summary
        self._on_round = on_round
        self._held: list[np.ndarray] | None = None
        self._held_rows: np.ndarray | None = None
        self._held_out: tuple[np.ndarray, np.ndarray | None] | None = None

    def hold_outputs(self, outputs: Iterable[np.ndarray], rows: np.ndarray | None = None) -> None:
        """Each agent's final outputs for some training rows, for stored codes and the guard to learn.

        Where the `rows` are named, a weighted sum of log-link learners may become a product.
        """
        self._held = [np.asarray(own, float).reshape(len(own), -1) for own in outputs]
        self._held_rows, self._held_out = rows, None

    def calibrate(self, rows: np.ndarray, scores: np.ndarray | None = None) -> None:
        """The outputs just held are for these rows, from fits that did not see them. Intervals use those.

        A combiner that follows those rows closely must give its own held-out `scores` for them too.
        """
        self._held_out = rows, scores

    async def gather(self, kind: Kind, agents: Sequence[int] | None = None) -> np.ndarray:
        """One message from each agent, stacked."""
        return np.array([await self.receive(agent, kind) for agent in agents or self.agents])

    def require(self, size: int) -> None:
        """Refuse a budget that does not leave so many bytes, naming one that would."""
        self._planner.require(size)

    def require_bits(self, least: float) -> None:
        """Refuse `predict_bits` below these, naming the least that would do."""
        if self.predict_bits is not None and self.predict_bits < least:
            raise InputError(
                f"--predict-bits {self._job.given.predict_bits:g} is too few for {len(self.agents)} "
                f"agent(s); the least is {self._job.least_bits(least):g}"
            )

    async def plan(self, alpha: float, rounds: int, cost: Cost) -> tuple[int, int]:
        size, rounds = await super().plan(alpha, rounds, cost)
        self.status = "budget" if self._planner.cut else "max_rounds" if rounds > 1 else "converged"
        return size, rounds

    def send_labels(self, to: int | Iterable[int], rows: np.ndarray, bits: int = 8) -> np.ndarray:
        """Send these rows' `labels` to those of the agents that lack them, and return them as they arrive."""
        ranks = to if isinstance(to, Iterable) else [to]
        lacking = [rank for rank in ranks if not self.knows_labels(rank)]
        if not lacking:
            return self.labels[rows]
        codec, in_order = label_codec(self.classes, min(bits, 16)), np.sort(rows)
        return self._as_asked(self.send(lacking, VALUES, self.labels[in_order], in_order, codec), rows)

    affordable = staticmethod(affordable)

    def labels_size(self, rows: np.ndarray, bits: int = 8) -> int:
        """The exact bytes of `send_labels`, for each agent that lacks them."""
        codec = label_codec(self.classes, min(bits, 16))
        return HEADER + len(encode(codec, self.labels[np.sort(rows)].ravel().astype(float)).data)

    def _round_ended(self) -> None:
        self._on_round(self._link.round - 1, self._planner.rounds)
