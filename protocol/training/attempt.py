"""One party's half of a protocol, run from its start to a model that is ready to answer, and its result."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from colonnade.agents.fitter import Fitter
from colonnade.agents.model import Model
from colonnade.fusion.combiners import Combiner, WeightedSum, multiplied
from colonnade.metrics import NAMES
from colonnade.protocol.network.clock import Clock
from colonnade.protocol.network.medium import Absence, Usage
from colonnade.protocol.predict.parts import FusionPart, unasked
from colonnade.protocol.session.job import Job, Scale, task_of
from colonnade.protocol.session.labels import KnownLabels
from colonnade.protocol.session.parties import Agent, Fusion, Watch
from colonnade.protocol.session.planning import BudgetSpent, Pacer, Planner, Reserve
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.training import bits, calibration, holder
from colonnade.protocol.training.evaluation import AgentEvaluator, Evaluation, FusionEvaluator, RoundErrors
from colonnade.protocol.training.recovery import Ending, carry_on
from colonnade.protocol.wire import FUSION, Kind, Ledger, Link, ProtocolError, Terms

WATCHED = Kind("rounds to watch", "down", "control")


@dataclass(eq=False)
class Attempt:
    """A finished attempt."""

    me: Any
    model: Any
    part: Any  # the model as it will answer
    rounds: int
    status: str
    unwatched: list[Any] = field(default_factory=list)  # each round's model, if monitoring has had to wait


@dataclass(eq=False)
class Trainer:
    link: Link
    job: Job
    protocol: Protocol
    known: KnownLabels
    fitter: Fitter
    evaluator: AgentEvaluator | FusionEvaluator
    party: Callable[..., Agent | Fusion]  # makes `me`
    watched: Callable[[int], None] = lambda round: None

    async def train(self, clock: Clock | None) -> Ending[Attempt]:
        """Afterwards the evaluator has this party's part of the model, and has watched every round."""
        link, job, evaluator, known = self.link, self.job, self.evaluator, self.known
        link.agree(Terms(known.rows, known.width, known.classes, job.codec), self.protocol.kinds)
        link.budget.limit = job.budget
        link.phase, blank = "train", evaluator.part
        idle = (lambda done: unasked(done.part)) if self.protocol.survives_losses else None
        ending = await carry_on(link, clock, partial(self._attempt, blank), job, idle)
        attempt = ending.trained
        team: dict[str, Any] = {"members": ending.members, "away": ending.away}
        # Under a clock, waiting for the monitor's frames would take time, and so could change the model.
        evaluator.part = blank = replace(blank, **team)
        if clock and job.monitor:
            with link.during("monitor"):
                await self._watch_afterwards(attempt.unwatched if attempt else [])
        evaluator.part = replace(attempt.part, **team) if attempt else blank
        if ending.members == ():
            evaluator.part = replace(evaluator.part, exchange=None)
        return ending

    async def _watch_afterwards(self, models: list[Any]) -> None:
        link = self.link
        if link.rank == FUSION:
            link.send(range(1, link.parties), WATCHED, [len(models)])
        else:
            models = models[: (await link.receive(FUSION, WATCHED))[0]]
        for link.round, model in enumerate(models, 1):
            await self.evaluator.watch(model)
            self.watched(link.round)

    def among_all(self, ending: Ending[Attempt]) -> Any:
        """A `me` among all the parties, since even a lost agent is measured alone."""
        if ending.trained and ending.members is None:
            return ending.trained.me
        return self._me(Planner(self.link, self.job, None, Reserve()), None)

    def _me(self, planner: Planner, watch: Watch | None) -> Any:
        """Among the link's present parties."""
        link, known = self.link, self.known
        if known.informed is not None:
            informed = (rank for rank, whole in enumerate(link.ranks) if whole in known.informed)
            known = replace(known, informed=tuple(informed))
        return self.party(link, known, self.fitter, planner, watch, self.job)

    async def _attempt(self, blank: Any, reserve: Reserve) -> Attempt:
        link, job, protocol, evaluator = self.link, self.job, self.protocol, self.evaluator
        link.round, evaluator.part, unwatched = 1, blank, []
        link.forget_feedback()
        link.last_sample = None

        async def remember(model: Any) -> None:
            unwatched.append(model if isinstance(model, Model) else copy.deepcopy(model))

        planner = Planner(link, job, self.known.least_budget, reserve)
        me = self._me(planner, (remember if link.clock else evaluator.watch) if job.monitor else None)
        with link.budget.reserving(planner.reserve):
            if link.clock:
                await link.clock.begin_round()
            later = calibration.reserve(job)
            with link.budget.reserving(bits.reserve(link, job, protocol) + holder.reserve(job) + later):
                model = await self._run_half(me, planner)
            if link.round == 1:
                await me.end_round(model)
            rounds, status = link.round - 1, ""
            if isinstance(evaluator, FusionEvaluator):
                model, status = _with_link(me, model, evaluator.scale), planner.status(me.status, rounds)
                with link.budget.reserving(later):
                    await evaluator.settle(model, me)
                if me._missed_monitor:  # it wanted the monitor's frames round after round, for those models
                    unwatched.clear()
            else:
                await evaluator.settle(model)
            with link.budget.reserving(later):
                await holder.settle(me, evaluator)
            if isinstance(evaluator, AgentEvaluator) and evaluator.kept_back is not None:
                await calibration.as_agent(me, evaluator.part, evaluator.kept_back)
            elif isinstance(evaluator, FusionEvaluator) and evaluator.kept_back is not None:
                evaluator.part = await calibration.as_fusion(me, evaluator.part, evaluator.kept_back)
        return Attempt(me, model, evaluator.part, rounds, status, unwatched)

    async def _run_half(self, me: Agent | Fusion, planner: Planner) -> Any:
        """Run one half of the protocol to its end, or to the end of the budget."""
        protocol, predicts_itself = self.protocol, self.evaluator.part.exchange is not None
        if self.job.budget is not None and not protocol.keeps_budget:
            planner.pacer = Pacer(self.link, protocol.kinds)
        try:
            model = await (protocol.fusion(me) if isinstance(me, Fusion) else protocol.agent(me))
        except BudgetSpent as spent:
            model = spent.model
            if isinstance(me, Fusion):
                me.status = "budget"
        finally:
            planner.pacer = None
        if isinstance(me, Fusion):
            if not (predicts_itself or isinstance(model, Combiner)):
                raise ProtocolError(f"the fusion rank's half must return a combiner, not {model!r}")
            me.require(0)
        elif not (predicts_itself or isinstance(model, Model) or hasattr(model, "predict")):
            raise ProtocolError(f"the agent's half must return a model, not {model!r}")
        self.fitter.cache.commit()
        return model


def _with_link(me: Fusion, combiner: Any, scale: Scale) -> Any:
    """The combiner or, for log-link learners, the product of its terms where that fits better."""
    held, rows = me._held, me._held_rows
    if not scale.log_link or type(combiner) is not WeightedSum or held is None or rows is None:
        return combiner
    weights = None if me.weights is None else me.weights[rows]
    return multiplied(combiner, np.hstack(held), me.y[rows, 0], -scale.centre / scale.spread, weights)


@dataclass(eq=False)
class Result:
    """What the fusion rank knows when a job ends."""

    part: FusionPart
    status: str
    rounds: int
    facts: dict[str, Any]  # what the protocol adds to the summary
    evaluation: Evaluation
    curve: Sequence[RoundErrors] = ()
    notes: tuple[str, ...] = ()
    lost: Sequence[Absence] = ()
    usage: Usage | None = None  # of setup and training, if they ran under a clock
    exposure: dict[str, Any] | None = None  # see `audit.as_fusion`
    ledger: Ledger = field(default_factory=lambda: Ledger([]))
    news: Sequence[Any] = ()  # from each agent

    @property
    def train_error(self) -> float | None:
        return self.evaluation.train.get(self._error)

    @property
    def test_error(self) -> float | None:
        return self.evaluation.test.get(self._error)

    @property
    def _error(self) -> str:
        return NAMES[task_of(self.part.scale.classes)][0]


def result_of(
    ending: Ending[Attempt], evaluator: FusionEvaluator, found: Evaluation, known: KnownLabels
) -> Result:
    part, attempt = evaluator.part, ending.trained
    status, rounds, facts, notes = "stopped", 0, dict[str, Any](), ending.notes
    if attempt:
        facts = (attempt.model.describe() if isinstance(attempt.model, Combiner) else {}) | attempt.me.facts
        status, rounds, notes = attempt.status, attempt.rounds, [*facts.pop("notes", ()), *notes]
        if known.rows < known.offered:
            status = "diverged" if status == "diverged" else "budget"
            notes.append(
                f"the budget pays for the labels of {known.rows:,} of the {known.offered:,} training "
                "rows, and only those are trained on"
            )
        notes += found.notes
        if found.diverged or status == "diverged":
            status = "diverged"
        elif part.members or part.away:
            status = "degraded"
    if members := ending.members:  # the protocol's facts know them as ranks from 1
        if np.shape(weights := facts.get("weights", ())) == (len(members),):
            own = dict(zip(members, np.asarray(weights).tolist(), strict=True))
            facts["weights"] = [own.get(rank, 0.0) for rank in range(1, evaluator.link.parties)]
        if chair := facts.get("chair"):
            facts["chair"] = members[chair - 1]
    return Result(
        part, status, rounds, facts, found, evaluator.curve, tuple(notes), ending.lost, ending.usage
    )
