"""One party's half of a protocol, played from its start to a model that is ready to answer."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from colonnade.agents.fitter import Fitter
from colonnade.agents.model import Model
from colonnade.fusion.combiners import Combiner
from colonnade.protocol.network.clock import Clock
from colonnade.protocol.session.answers import bits
from colonnade.protocol.session.attempts import Ending, carry_on
from colonnade.protocol.session.bounds import linked
from colonnade.protocol.session.budget import Budget, Reserve
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.judging import Examinee, Examiner
from colonnade.protocol.session.pacing import BudgetSpent, Pacer
from colonnade.protocol.session.parties import Agent, Fusion, Knowledge, Watch
from colonnade.protocol.session.privacy import holder
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.link import Link, ProtocolError, Terms

WATCHED = Kind("rounds to watch", "down", "control")


@dataclass(eq=False)
class Played:
    """A finished attempt."""

    me: Any
    model: Any
    part: Any  # the model as it will answer
    rounds: int
    status: str
    unwatched: list[Any] = field(default_factory=list)  # each round's model, if monitoring has had to wait


@dataclass(eq=False)
class Player:
    link: Link
    job: Job
    protocol: Protocol
    knowledge: Knowledge
    fitter: Fitter
    judge: Examinee | Examiner
    party: Callable[..., Agent | Fusion]  # makes `me`
    watched: Callable[[int], None] = lambda round: None
    latest: Any = None  # the last `me`

    async def train(self, clock: Clock | None) -> Ending[Played]:
        """Afterwards the judge has this party's part of the model, and has watched every round."""
        link, job, judge, known = self.link, self.job, self.judge, self.knowledge
        link.agree(Terms(known.rows, known.width, known.classes, job.codec, job.budget), self.protocol.kinds)
        link.phase, blank = "train", judge.part
        ending = await carry_on(link, clock, partial(self._attempt, blank), job)
        played = ending.trained
        team: dict[str, Any] = {"members": ending.members, "away": ending.away}
        # Under a clock, waiting for the monitor's frames would take time, and so could change the model.
        judge.part = blank = replace(blank, **team)
        if clock and job.monitor:
            with link.during("monitor"):
                await self._watch_afterwards(played.unwatched if played else [])
        judge.part = replace(played.part, **team) if played else blank
        if ending.members == ():
            judge.part = replace(judge.part, exchange=None)
        return ending

    async def _watch_afterwards(self, models: list[Any]) -> None:
        link = self.link
        if link.rank == FUSION:
            link.send(range(1, link.parties), WATCHED, [len(models)])
        else:
            models = models[: (await link.receive(FUSION, WATCHED))[0]]
        for link.round, model in enumerate(models, 1):
            await self.judge.watch(model)
            self.watched(link.round)

    def judged(self, ending: Ending[Played]) -> Any:
        """A `me` among all the parties, since even a lost agent is measured alone."""
        if ending.trained and ending.members is None:
            return ending.trained.me
        return self._me(Budget(self.link, self.job, None, Reserve()), None)

    def _me(self, budget: Budget, watch: Watch | None) -> Any:
        """Among the link's present parties."""
        link, known = self.link, self.knowledge
        if known.informed is not None:
            informed = (rank for rank, whole in enumerate(link.ranks) if whole in known.informed)
            known = replace(known, informed=tuple(informed))
        self.latest = self.party(link, known, self.fitter, budget, watch, self.job)
        return self.latest

    async def _attempt(self, blank: Any, reserve: Reserve) -> Played:
        link, job, protocol, judge = self.link, self.job, self.protocol, self.judge
        link.round, judge.part, unwatched = 1, blank, []
        link.forget_feedback()

        async def remember(model: Any) -> None:
            unwatched.append(model if isinstance(model, Model) else copy.deepcopy(model))

        budget = Budget(link, job, self.knowledge.least_budget, reserve)
        me = self._me(budget, (remember if link.clock else judge.watch) if job.monitor else None)
        if link.clock:
            await link.clock.begin_round()
        with bits.reserving(link, job, protocol), holder.reserving(link, job):
            model = await self._play(me, budget)
        if link.round == 1:
            await me.end_round(model)
        rounds = link.round - 1
        if isinstance(judge, Examiner):
            model = linked(me, model, judge.scale)
            await judge.settle(model, me._held)
            await holder.settle(me, judge)
            if me._missed_monitor:  # it wanted the monitor's frames round after round, for those models
                unwatched.clear()
            return Played(me, model, judge.part, rounds, budget.status(me.status, rounds), unwatched)
        await judge.settle(model)
        await holder.settle(me, judge)
        return Played(me, model, judge.part, rounds, "", unwatched)

    async def _play(self, me: Agent | Fusion, budget: Budget) -> Any:
        """Run one half of the protocol to its end, or to the end of the budget."""
        protocol, predicts_itself = self.protocol, self.judge.part.exchange is not None
        if self.job.budget is not None and not protocol.keeps_budget:
            budget.pacer = Pacer(self.link, protocol.kinds)
        try:
            model = await (protocol.fusion(me) if isinstance(me, Fusion) else protocol.agent(me))
        except BudgetSpent as spent:
            model = spent.model
            if isinstance(me, Fusion):
                me.status = "budget"
        finally:
            budget.pacer = None
        if isinstance(me, Fusion):
            if not (predicts_itself or isinstance(model, Combiner)):
                raise ProtocolError(f"the fusion rank's half must return a combiner, not {model!r}")
            me.require(0)
        elif not (predicts_itself or isinstance(model, Model) or hasattr(model, "predict")):
            raise ProtocolError(f"the agent's half must return a model, not {model!r}")
        self.fitter.journal.commit()
        return model
