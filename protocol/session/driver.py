"""A job from end to end, for both kinds of party: meet, train, test, and collect the ledger.

Test rows and error curves live here, out of any protocol's reach, so neither can shape a model.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.agents.columns import Encoder
from colonnade.agents.fitter import Fitter, Journal
from colonnade.agents.learners.learner import Learner
from colonnade.agents.model import Model, Rows
from colonnade.errors import InputError
from colonnade.fusion.combiners import Combiner
from colonnade.protocol.rivals.solo import best_first, own_model, report_error
from colonnade.protocol.session import pacing, prediction
from colonnade.protocol.session.parties import PLAN, Agent, Fusion
from colonnade.protocol.session.prediction import answer, ask
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.scale import Scale
from colonnade.protocol.wire.codecs import F32, Codec
from colonnade.protocol.wire.frames import MAX_FRAME
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.ledger import Event, Ledger
from colonnade.protocol.wire.link import Link, Post, ProtocolError, Terms

if TYPE_CHECKING:
    import pandas as pd

MAX_AGENTS = 1024

HELLO = Kind("hello", "up", "bytes")
WELCOME = Kind("welcome", "down", "bytes")
OWN_ERROR = Kind("own error", "up", "scalars")
NEWS = Kind("news", "up", "bytes")
COLLECT = Kind("collect", "down", "control")
EVENTS = Kind("ledger", "up", "bytes")
KINDS = (HELLO, WELCOME, PLAN, OWN_ERROR, NEWS, COLLECT, EVENTS, *prediction.KINDS, *pacing.KINDS)


@dataclass(frozen=True, eq=False)
class Job:
    """What every party knows. `outcomes` are those of the training rows: real values or class numbers."""

    protocol: Protocol
    outcomes: np.ndarray
    classes: int = 0
    seed: int = 0
    codec: Codec = F32
    budget: int | None = None
    monitor: bool = False

    def check(self) -> None:
        """Refuse what would fail only after the first fits."""
        if 4 * len(self.outcomes) * (self.classes if self.classes > 2 else 1) > MAX_FRAME:
            raise InputError(
                f"scores for {len(self.outcomes):,} rows and {self.classes:,} classes would pass the limit "
                f"of {MAX_FRAME:,} bytes a frame; use fewer rows or classes"
            )
        task = "classification" if self.classes else "regression"
        if task not in self.protocol.tasks:
            advice = (
                "" if self.classes else "; for the regression crowd, use --protocol icoa --combiner crowd"
            )
            raise InputError(
                f"the protocol {type(self.protocol).__name__.lower()} does not do {task}{advice}"
            )

    def begin(self, link: Link) -> tuple[Link, np.ndarray, Scale, int]:
        self.check()
        scale = Scale.fit(self.outcomes, self.classes)
        terms = Terms(len(self.outcomes), len(scale.prior), self.classes, self.codec, self.budget)
        link.agree(terms, self.protocol.kinds)
        link.phase, link.round = "train", 1
        return link, self.outcomes, scale, self.seed

    async def play(self, half: Callable[[Any], Awaitable[object]], me: Agent | Fusion) -> object:
        """Run one half of the protocol to its end, or to the end of the budget."""
        if self.budget is not None and not self.protocol.keeps_budget:
            me.pacer = pacing.Pacer(me.link, self.protocol.kinds)
        try:
            return await half(me)
        except pacing.Spent as spent:
            if isinstance(me, Fusion):
                me.status = "budget"
            return spent.model
        finally:
            me.pacer = None


@dataclass(frozen=True, eq=False)
class Holding:
    """An agent's columns for some rows, and which of those rows it really has."""

    frame: pd.DataFrame
    present: np.ndarray | None = None

    def rows(self, encoder: Encoder) -> Rows:
        return encoder.rows(self.frame, self.present)


@dataclass(eq=False)
class Result:
    """What the fusion rank knows at the end."""

    combiner: Combiner
    scale: Scale
    status: str
    rounds: int
    facts: dict[str, object]
    curve: list[tuple[int, float, float | None]]  # round, training error, test error
    train_error: float | None = None
    test_error: float | None = None
    ranking: list[int] = field(default_factory=list)  # agents by their own held-out error
    own_errors: list[float | None] = field(default_factory=list)  # on the test rows


def connect(rank: int, agents: int, post: Post) -> Link:
    return Link(rank, agents + 1, post, KINDS)


def check_agents(agents: int) -> None:
    if not 1 <= agents <= MAX_AGENTS:
        raise InputError(f"there must be from 1 to {MAX_AGENTS:,} agents, not {agents:,}")


async def train_agent(
    link: Link,
    job: Job,
    learner: Learner,
    training: Holding,
    testing: Holding | None = None,
    journal: Journal | None = None,
) -> tuple[Encoder, Model]:
    encoder = Encoder.fit(training.frame)
    train, test = training.rows(encoder), testing.rows(encoder) if testing else None

    async def watch(model: Model) -> None:
        for rows in filter(None, (train, test)):
            await answer(link, model, rows)

    local = Fitter(train, learner, job.seed, journal or Journal())
    me = Agent(local, encoder, *job.begin(link), watch if job.monitor else None)
    model = await job.play(job.protocol.agent, me)
    if not isinstance(model, Model):
        raise ProtocolError(f"the agent's half must return a model, not {model!r}")
    if link.round == 1:
        await me.end_round(model)
    local.journal.commit()
    link.phase, link.round = "predict", 0
    if test:
        await answer(link, model, test)
    link.phase = "monitor"
    if job.monitor:
        await answer(link, model, train)
    if test and job.monitor:
        report_error(me, OWN_ERROR)
        link.send(FUSION, prediction.ANSWER, test.outputs(own_model(me)))
    return encoder, model


async def train_fusion(
    link: Link,
    job: Job,
    test_outcomes: np.ndarray | None = None,
    progress: Callable[[int, int | None, float | None], None] = lambda *_: None,
    record: Callable[[list[tuple[int, float, float | None]]], None] | None = None,
) -> Result:
    """`record` is given the error curve so far, each time that it grows."""
    curve: list[tuple[int, float, float | None]] = []

    async def error(combiner: Combiner, outcomes: np.ndarray) -> float:
        return me.scale.error((await ask(link, combiner, me.scale, len(outcomes))).outcomes, outcomes)

    async def watch(combiner: Combiner) -> None:
        train = await error(combiner, job.outcomes)
        curve.append(
            (link.round, train, None if test_outcomes is None else await error(combiner, test_outcomes))
        )
        if record:
            record(curve)

    def advance(round: int, rounds: int | None) -> None:
        progress(round, rounds, curve[-1][1] if curve else None)

    me = Fusion(advance, *job.begin(link), watch if job.monitor else None)
    combiner = await job.play(job.protocol.fusion, me)
    if not isinstance(combiner, Combiner):
        raise ProtocolError(f"the fusion rank's half must return a combiner, not {combiner!r}")
    me.require(0)
    if link.round == 1:
        await me.end_round(combiner)
    result = Result(combiner, me.scale, me.status, link.round - 1, combiner.describe() | me.facts, curve)
    link.phase, link.round = "predict", 0
    if test_outcomes is not None:
        result.test_error = await error(combiner, test_outcomes)
    link.phase = "monitor"
    if job.monitor:
        result.train_error = await error(combiner, job.outcomes)
    if test_outcomes is not None and job.monitor:
        result.ranking = await best_first(me, OWN_ERROR)
        for agent in me.agents:
            scores = (await link.receive(agent, prediction.ANSWER)).reshape(len(test_outcomes), -1)
            result.own_errors.append(me.scale.error(me.scale.decode(scores), test_outcomes))
    return result


async def hand_in(link: Link, news: Any = None) -> None:
    """An agent's last act. It waits for the word first, so that it is still there if another fails."""
    link.phase = "monitor"
    link.send(FUSION, NEWS, json.dumps(news).encode())
    await link.receive(FUSION, COLLECT)
    link.send(FUSION, EVENTS, zlib.compress(json.dumps(link.events).encode()))


async def collect(link: Link) -> tuple[Ledger, list[Any]]:
    """The whole job's ledger, and each agent's news."""
    link.phase, agents = "monitor", range(1, link.parties)
    news = [json.loads((await link.receive(agent, NEWS)).tobytes()) for agent in agents]
    link.send(agents, COLLECT, [])
    events = [link.events]
    for agent in agents:
        theirs = json.loads(zlib.decompress((await link.receive(agent, EVENTS)).tobytes()))
        # A list of frames cannot hold the frame that carries it, so that one is entered as it arrived.
        events.append([*map(Event._make, theirs), link.events[-1]._replace(sent=True, peer=FUSION)])
    ledger = Ledger(events)
    spent, budget = ledger.bytes["setup"] + ledger.bytes["train"], link.terms.budget
    if budget is not None and spent > budget:
        raise InputError(f"the protocol needs {spent:,} bytes, past the budget of {budget:,}")
    return ledger, news
