"""How good a model is: on the test rows, round by round, and beside each agent alone.

Test rows and true labels live here, out of any protocol's reach, so neither can shape a model. All but the
answers for the test rows is `monitor` traffic. The two sides have the same steps in the same order.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from colonnade.agents.model import Rows
from colonnade.metrics import HIGHER_IS_BETTER, Metrics, measure
from colonnade.protocol.network.clock import clocked
from colonnade.protocol.network.medium import Usage
from colonnade.protocol.predict.exchange import ANSWER, HAS, answer, ask
from colonnade.protocol.predict.guard import AgentGuard, FusionGuard, SensorFaults
from colonnade.protocol.predict.parts import AgentPart, FusionPart, Prediction
from colonnade.protocol.predict.usual import ColumnRuns, Consensus
from colonnade.protocol.privacy import PUBLIC_KEY, about
from colonnade.protocol.seeds import generator
from colonnade.protocol.session.job import Job, Scale
from colonnade.protocol.session.parties import Agent, Fusion
from colonnade.protocol.training import bits, calibration, diagnostics, lifetime
from colonnade.protocol.training.diagnostics import FAR_WORSE, Comparison, compare, verdict
from colonnade.protocol.wire import FUSION, Kind, Link
from colonnade.scores import decide, probabilities

OWN_ERROR = Kind("own error", "up", "scalars")

SPOT_ROWS = 128  # training rows that every finished model is tried on, so that a blow-up is never missed


class RoundErrors(NamedTuple):
    """One line of a run's history. The last two are in the metric that the run leads with."""

    round: int
    train_error: float | None
    test_error: float | None
    train_metric: float | None
    test_metric: float | None


@dataclass(eq=False)
class Evaluation:
    train: Metrics = field(default_factory=dict)  # the error and the lead metric, where monitored
    test: Metrics = field(default_factory=dict)
    constant: Metrics = field(default_factory=dict)  # of the training mean or class shares, on the test rows
    prediction: Prediction | None = None  # of the test rows
    alone: dict[int, Metrics] = field(default_factory=dict)  # by agent from 0, the best in training first
    excess: float = 0.0  # the model's squared error over a constant's, wherever that is greatest
    notes: tuple[str, ...] = ()  # on how it compares with a constant
    exact_pair: Sequence[diagnostics.Column] = ()  # two columns that give the target away
    guard: FusionGuard | None = None  # as the test rows left it, for its notes
    usage: Usage | None = None  # of the network, for the test rows
    streamed: lifetime.Streamed | None = None  # the test rows again, as a lifetime sends them
    streamed_test: Metrics = field(default_factory=dict)

    @property
    def diverged(self) -> bool:
        return self.excess > FAR_WORSE


def spot_rows(job: Job, rows: int) -> np.ndarray:
    count = min(rows // 8 + 1 if job.masked else rows, SPOT_ROWS)  # `masking` may keep these out of training
    return np.sort(generator(job.seed, "spot check").choice(rows, count, replace=False))


def _judged_alone(job: Job, me: Agent | Fusion, agent: int) -> bool:
    """Under masks no agent shows its own outputs, but for the one that sits with the fusion rank."""
    return me.knows_labels(agent) and (not job.masked or me._link.ranks[agent] == job.holder)


@dataclass(eq=False)
class AgentEvaluator:
    """An agent's side."""

    link: Link
    job: Job
    part: AgentPart  # its model is filled in as it is judged
    train: Rows
    test: Rows | None
    kept_back: Rows | None = None  # for calibration
    heard: list[bytes] = field(default_factory=list)  # the frames that it got in the spot check
    own_held_out: np.ndarray = field(default_factory=lambda: np.empty(0))  # the scores of `part.own`

    def __post_init__(self) -> None:
        if self.test is not None and self.job.absent:
            random = generator(self.job.seed, "absent", self.link.rank)
            self.test.present = self.test.present & (random.random(len(self.test)) >= self.job.absent)

    async def watch(self, model: Any) -> None:
        for rows in (self.train, self.test):
            if rows is not None:
                await answer(self.link, replace(self.part, model=model), rows)

    async def settle(self, model: Any) -> None:
        """The last step of training: agree on how the model will answer."""
        self.part = replace(self.part, model=model)
        self.part = replace(
            self.part, coding=await bits.take_coding(self.link, self.job, self.part, self.train)
        )

    async def answer_training(self, rows: np.ndarray) -> None:
        with about(self.link, rows):
            await answer(self.link, self.part, self.train.take(rows))

    async def finish(self, me: Agent, model: Any) -> None:
        link, job = self.link, self.job
        self.part = replace(self.part, model=model, habits=ColumnRuns.learn(self.part.encoder, self.train))
        link.phase, link.round = "predict", 0
        if self.test is not None:
            test = SensorFaults(job.sensor_faults, link.rank, job.seed, self.part)(self.test)
            guard = AgentGuard(self.part.habits) if job.guard else None
            await clocked(link, job.network, answer(link, self.part, test, guard))
            if job.deployed:
                await lifetime.as_agent(link, job, self.part, test)
        link.phase, link.heard = "monitor", self.heard
        await self.answer_training(spot_rows(self.job, len(self.train)))
        link.heard = None
        if job.monitor and not job.masked:
            await answer(link, self.part, self.train)
        if diagnostics.is_sought(job, me.classes, me.n):
            link.send(
                FUSION, diagnostics.SUMS, diagnostics.column_sums(job, self.part.encoder, self.train, me.y)
            )
        if self.job.monitor and self.test is not None and _judged_alone(self.job, me, me.rank):
            if self.part.own:
                trial, scores = self.own_held_out, self.part.own.scores(self.test)
            else:
                own, held_out = me.best_alone
                trial = probabilities(held_out) if me.classes else held_out
                trial = trial if job.label_epsilon else np.array([self._loss(me, held_out)])
                scores = self.test.outputs(own.replying("probabilities") if me.classes else own)
            link.send(FUSION, OWN_ERROR, trial)
            link.send(FUSION, ANSWER, scores)

    def _loss(self, me: Agent, held_out: np.ndarray) -> float:
        name = self.job.lead_metric(me.classes)
        if me.classes:
            shares = Scale.fit(me.labels, me.classes).probabilities(probabilities(held_out))
            value = measure(me.labels, decide(held_out), shares, [name])[name]
        else:
            value = measure(me.y[:, 0], held_out[:, 0], names=[name])[name]
        return (value or 0.0) * (-1 if name in HIGHER_IS_BETTER else 1)


@dataclass(eq=False)
class FusionEvaluator:
    """The fusion rank's side."""

    link: Link
    job: Job
    part: FusionPart  # its combiner is filled in as it is judged
    train: np.ndarray  # the true outcomes
    test: np.ndarray | None
    kept_back: np.ndarray | None = None
    curve: list[RoundErrors] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.scale, classes = self.part.scale, self.part.scale.classes
        self.names = ["error" if classes else "mse", self.job.lead_metric(classes)]

    async def watch(self, combiner: Any) -> None:
        part = replace(self.part, combiner=combiner)
        train, test = [
            {} if known is None else self._measure(await ask(self.link, part, len(known)), known, self.names)
            for known in (self.train, self.test)
        ]
        self.curve.append(
            RoundErrors(self.link.round, *(of.get(name) for name in self.names for of in (train, test)))
        )

    async def settle(self, combiner: Any, me: Fusion) -> None:
        """The last step of training. The protocol may have left `me` the agents' outputs for some rows."""
        part = replace(self.part, combiner=combiner)
        codings, outputs = await bits.give_codings(self.link, self.job, part, me._held)
        rows = me._held_out[0] if me._held_out else me._held_rows
        rows = None if rows is None else bits.thinned(rows)
        consensus = (
            None if part.exchange else Consensus.learn(outputs, rows, y=None if rows is None else me.y[rows])
        )
        self.part = calibration.from_held_outputs(me, replace(part, codings=codings, consensus=consensus))

    async def finish(self, me: Fusion, combiner: Any) -> Evaluation:
        link, self.part, found = self.link, replace(self.part, combiner=combiner), Evaluation()
        link.phase, link.round = "predict", 0
        comparisons = []
        if self.test is not None:
            found.guard = FusionGuard() if self.job.guard else None
            asking = ask(link, self.part, len(self.test), guard=found.guard)
            found.prediction, found.usage = await clocked(link, self.job.network, asking)
            found.test = self._measure(found.prediction, self.test)
            if self.job.deployed:
                found.streamed = await lifetime.as_fusion(link, self.job, self.part, found.prediction)
                found.streamed_test = self._measure(found.streamed.prediction, self.test)
            found.constant = self._measure_scores(self._constant(len(self.test)), self.test, exact=True)
            tested = self._compare(found.prediction, self.test, "test")
            # Broken sensors can make a sound model's answers as bad as they like.
            comparisons.append(tested._replace(excess=0.0) if self.job.sensor_faults else tested)
        link.phase = "monitor"
        spot = self.train[spot_rows(self.job, len(self.train))]
        comparisons.append(self._compare(await ask(link, self.part, len(spot)), spot, "training"))
        found.excess, found.notes = verdict(comparisons)
        if self.job.monitor and not self.job.masked:  # a second sum of these rows would show more of them
            found.train = self._measure(await ask(link, self.part, len(self.train)), self.train, self.names)
        if diagnostics.is_sought(self.job, me.classes, me.n):
            sums = [await link.receive(agent, diagnostics.SUMS) for agent in me.agents]
            found.exact_pair = diagnostics.exact_pair(self.job, sums, me.y)
        if self.job.monitor and self.test is not None:
            able = [agent for agent in me.agents if _judged_alone(self.job, me, agent)]
            losses = {agent: self._loss(await link.receive(agent, OWN_ERROR)) for agent in able}
            for agent in sorted(able, key=losses.__getitem__):
                scores = (await link.receive(agent, ANSWER)).reshape(len(self.test), -1)
                found.alone[agent - 1] = self._measure_scores(scores, self.test)
        return found

    def _loss(self, trial: np.ndarray) -> float:
        """An agent's own figure. Under noise it cannot know that, and sends its held-out scores instead."""
        if self.job.label_epsilon is None:
            return float(trial[0])
        name = self.names[1]
        value = self._measure_scores(trial.reshape(len(self.train), -1), self.train)[name]
        return (value or 0.0) * (-1 if name in HIGHER_IS_BETTER else 1)

    def _measure(self, said: Prediction, outcomes: np.ndarray, names: list[str] | None = None) -> Metrics:
        shares = self.scale.probabilities(said.scores) if self.scale.classes else None
        return measure(outcomes, said.outcomes, shares, names and dict.fromkeys(names))

    def _measure_scores(self, scores: np.ndarray, outcomes: np.ndarray, exact: bool = False) -> Metrics:
        scale = Scale.fit(self.train, self.scale.classes) if exact else self.scale
        shares = scale.probabilities(scores) if scale.classes else None
        return measure(outcomes, scale.decode(scores), shares)

    def _constant(self, rows: int) -> np.ndarray:
        return np.tile(Scale.fit(self.train, self.scale.classes).prior, (rows, 1))

    def _compare(self, said: Prediction, outcomes: np.ndarray, rows: str) -> Comparison:
        return compare(said, outcomes, self.train, self.scale, self.job.weighting, rows)


def importances(evaluator: AgentEvaluator) -> list[float] | None:
    """Each column's share of the squared change in the answers. None if the exchange cannot be repeated.

    The agent goes through the spot check's exchange again in private, with the frames that it got then, and
    one column at a time shuffled among the rows. That serves any model, whatever its exchange, and sends
    nothing.
    """
    rows = evaluator.train.take(spot_rows(evaluator.job, len(evaluator.train)))
    order = generator(evaluator.job.seed, "importance").permutation(len(rows))
    widths = [len(column.widths) for column in evaluator.part.encoder.columns]
    usual, changes = _answers(evaluator, rows), []
    for shuffled in rows.shuffled(np.repeat(np.arange(len(widths)), widths), order):
        other = _answers(evaluator, shuffled)
        if usual is None or other is None or other.shape != usual.shape:
            return None
        changes.append(np.square(other - usual).sum())
    return (np.array(changes) / (sum(changes) or 1)).round(4).tolist()


def _answers(evaluator: AgentEvaluator, rows: Rows) -> np.ndarray | None:
    link, sent = evaluator.link.echo(), [np.zeros(0)]
    link.tap = lambda _, kind, values, __: (
        sent.append(values.ravel()) if kind not in (HAS, PUBLIC_KEY) else None
    )
    exchange = answer(link, evaluator.part, rows)
    # Where the frames that an agent gets depend on what it said, the old ones may no longer fit.
    with contextlib.closing(exchange), contextlib.suppress(Exception):
        try:
            for frame in (None, *evaluator.heard):
                exchange.send(frame)
        except StopIteration:
            return np.concatenate(sent, dtype=float)
    return None
