"""One job from end to end, whoever asked for it: shake hands, learn the labels, train, judge, and hand in.

The command line, sweeps and the estimators differ only in their sites, which say where a party's inputs come
from and where its results go.
"""

import json
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from colonnade.agents.columns import Encoder
from colonnade.agents.fitter import Fitter, Journal
from colonnade.agents.learners.learner import Learner
from colonnade.agents.model import Model, Rows
from colonnade.errors import InputError
from colonnade.fusion.combiners import Combiner
from colonnade.protocol.session import audit, formats, handshake, labels, pacing, prediction
from colonnade.protocol.session.budget import PLAN, Budget
from colonnade.protocol.session.handshake import Handshake
from colonnade.protocol.session.job import Columns, Holding, Job, LabelledRows, Split
from colonnade.protocol.session.judging import FAR_WORSE, OWN_ERROR, Examinee, Examiner, Judgement, Reading
from colonnade.protocol.session.parties import Agent, Fusion, Knowledge
from colonnade.protocol.session.prediction import AgentPart, FusionPart
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.scale import Scale
from colonnade.protocol.wire.in_process import Start, run_in_process
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.ledger import Event, Ledger
from colonnade.protocol.wire.link import Link, Post, ProtocolError, Terms
from colonnade.protocol.wire.mpi import World

COLLECT = Kind("collect", "down", "control")
EVENTS = Kind("ledger", "up", "bytes")
KINDS = (*handshake.KINDS, *labels.KINDS, PLAN, *pacing.KINDS, *prediction.KINDS, OWN_ERROR, COLLECT, EVENTS)


class AgentSite:
    """Where an agent's inputs come from and its results go."""

    learner: Learner

    def columns(self) -> Columns:
        raise NotImplementedError

    def labels(self) -> LabelledRows:
        """Asked for only where every party holds the labels."""
        raise NotImplementedError

    def journal(self, classes: int, rows: np.ndarray) -> Journal:
        """`rows` are the places of the training rows among the agent's own."""
        return Journal()

    def begin(self, training: Holding) -> None:
        """The rows are settled. Neither the columns nor the labels are asked for again."""

    def keep(self, examinee: Examinee) -> dict[str, Any]:
        """Store `examinee.part`. Returns what the fusion rank should hear of that."""
        return {}

    def finish(self) -> None:
        """Every party has handed in."""


class FusionSite:
    learner: Learner

    def labels(self) -> LabelledRows:
        raise NotImplementedError

    def begin(self, met: Handshake, present: np.ndarray, split: Callable[[], Split]) -> bool:
        """Whether to train. `present` says which labelled rows each agent has."""
        return True

    def journal(self) -> Journal:
        return Journal()

    def advanced(self, round: int, rounds: int | None, curve: list[Reading]) -> None:
        """A round has ended."""


@dataclass(eq=False)
class Result:
    """What the fusion rank knows at the end. Estimators pickle it, so a new field needs a plain default."""

    combiner: Any
    scale: Scale
    status: str
    rounds: int
    facts: dict[str, Any]
    curve: list[Reading]
    train_error: float | None = None
    test_error: float | None = None
    exchange: Protocol | None = None
    judgement: Judgement | None = None
    notes: tuple[str, ...] = ()
    exposure: dict[str, list[Any]] | None = None  # of `columns` and of `labels`, each by agent

    @property
    def part(self) -> FusionPart:
        return FusionPart(self.combiner, self.scale, self.exchange or formats.implied_exchange(self.combiner))


@dataclass(frozen=True, eq=False)
class Report:
    """The fusion rank's result, with what it gathered from the agents."""

    result: Result
    ledger: Ledger
    news: list[dict[str, Any]] = field(default_factory=list)


def drive(party: Start, parties: int, world: World | None, deadline: float = 0, survive: bool = False) -> Any:
    """Run every party in this process, or this rank's under MPI. Only the fusion rank's result comes back."""
    with _thread_pools().limit(limits=1, user_api="blas"):  # a sum's last bit depends on its threads
        if world is None:
            return run_in_process(parties, party)[FUSION]
        return world.run(party, deadline, survive)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def connect(rank: int, agents: int, post: Post, holder: int | None = None) -> Link:
    return Link(rank, agents + 1, post, KINDS, holder)


async def train_agent(link: Link, job: Job, site: AgentSite) -> None:
    columns = site.columns()
    places, kept = await handshake.greet(link, job.align, job.seal, columns)
    if not len(places):
        return
    if job.labels_at == "all":
        split = site.labels().split(kept, job.test_size, job.seed)
        knowledge, order = labels.read(job, split).knowledge, kept.cumsum() - 1
        train, test = places[order[split.train]], places[order[split.test]]
        del split, order
    else:
        knowledge, train, test = await labels.learn(link, job, len(places))
        train, test = places[train], places[test]
    training = columns.holding(train, job.keep == "all")
    testing = columns.holding(test, job.keep == "all") if len(test) else None
    del columns, places, kept
    site.begin(training)
    encoder, protocol = Encoder.fit(training.frame), job.protocol_for(knowledge.classes)
    rows = encoder.rows(training.frame, training.present)
    test_rows = encoder.rows(testing.frame, testing.present) if testing else None
    audited = (training.frame, testing.frame if testing else None) if job.audit else None
    del training, testing, test
    part = AgentPart(encoder, None, _exchange(protocol))
    examinee = Examinee(link, job, part, rows, test_rows)
    fitter = Fitter(rows, site.learner, job.seed, site.journal(knowledge.classes, train))
    del train
    budget = _begin(link, job, protocol, knowledge)
    me = Agent(encoder, link, knowledge, fitter, budget, examinee.watch if job.monitor else None, job)
    sent = audit.Transcript(link, me.n, lambda: me._last_sample) if job.audit else None

    model = await _play(protocol.agent, me, budget)
    if not (part.exchange or isinstance(model, Model) or hasattr(model, "predict")):
        raise ProtocolError(f"the agent's half must return a model, not {model!r}")
    if link.round == 1:
        await me.end_round(model)
    if sent and test_rows:
        sent.test_rows = len(test_rows)
    await examinee.finish(me, model)
    fitter.journal.commit()
    news = site.keep(examinee)
    if sent and audited:
        news["exposure"] = audit.of_columns(sent, *audited, job.seed)
    await hand_in(link, news)
    site.finish()


async def train_fusion(link: Link, job: Job, site: FusionSite) -> Report | None:
    known, met = site.labels(), Handshake(link, job.align, range(1, link.parties))
    present = await met.hear(job.seal, known.rows, known.ids)
    kept = np.asarray(present.all(axis=0)) | (job.keep == "all")

    @cache
    def checked_split() -> Split:
        split = known.split(kept, job.test_size, job.seed)
        job.check(len(split.train), len(split.classes))
        return split

    if not site.begin(met, present, checked_split):
        met.welcome(np.zeros_like(kept))
        return None
    split, journal = checked_split(), site.journal()
    met.welcome(kept)
    sent = audit.Transcript(link, len(split.train), lambda: me._last_sample) if job.audit else None
    view = labels.read(job, split) if job.labels_at == "all" else labels.share(link, job, split, journal)
    knowledge, protocol = view.knowledge, job.protocol_for(len(split.classes))
    if sent:
        sent.train_rows = knowledge.rows
    part = FusionPart(None, view.scale, _exchange(protocol))
    examiner = Examiner(link, job, part, view.outcomes, split.test_outcomes)
    fitter = Fitter(Rows(np.empty((knowledge.rows, 0))), site.learner, job.seed, journal)
    budget = _begin(link, job, protocol, knowledge)
    me: Fusion = Fusion(
        view.scale.spread,
        lambda round, rounds: site.advanced(round, rounds, examiner.curve),
        *(link, knowledge, fitter, budget, examiner.watch if job.monitor else None, job),
    )

    combiner = await _play(protocol.fusion, me, budget)
    if not (part.exchange or isinstance(combiner, Combiner)):
        raise ProtocolError(f"the fusion rank's half must return a combiner, not {combiner!r}")
    me.require(0)
    journal.commit()
    if link.round == 1:
        await me.end_round(combiner)
    rounds, facts = link.round - 1, combiner.describe() if isinstance(combiner, Combiner) else {}
    result = Result(
        combiner, view.scale, budget.status(me.status, rounds), rounds, facts | me.facts, examiner.curve
    )
    result.exchange, result.notes = part.exchange, tuple(result.facts.pop("notes", ()))
    _pass_judgement(result, await examiner.finish(me, combiner), examiner.names[0], knowledge)
    of_labels = audit.of_labels(sent, knowledge, view.outcomes, job.seed) if sent else []
    ledger, news = await collect(link)
    if sent:
        result.exposure = {"columns": [theirs["exposure"] for theirs in news], "labels": of_labels}
    return Report(result, ledger, news)


def _exchange(protocol: Protocol) -> Protocol | None:
    return protocol if protocol.predicts_itself() else None


def _begin(link: Link, job: Job, protocol: Protocol, knowledge: Knowledge) -> Budget:
    terms = Terms(knowledge.rows, knowledge.width, knowledge.classes, job.codec, job.budget)
    link.agree(terms, protocol.kinds)
    link.phase, link.round = "train", 1
    paced = job.budget is not None and not protocol.keeps_budget
    return Budget(link, pacing.Pacer(link, protocol.kinds) if paced else None, knowledge.least_budget)


async def _play(half: Callable[[Any], Awaitable[Any]], me: Agent | Fusion, budget: Budget) -> Any:
    """Run one half of the protocol to its end, or to the end of the budget."""
    try:
        return await half(me)
    except pacing.BudgetSpent as spent:
        if isinstance(me, Fusion):
            me.status = "budget"
        return spent.model
    finally:
        budget.pacer = None


def _pass_judgement(result: Result, found: Judgement, error: str, knowledge: Knowledge) -> None:
    result.judgement, result.train_error, result.test_error = (
        found,
        found.train.get(error),
        found.test.get(error),
    )
    if knowledge.rows < knowledge.offered:
        result.status = "diverged" if result.status == "diverged" else "budget"
        result.notes += (
            f"the budget pays for the labels of {knowledge.rows:,} of the {knowledge.offered:,} training "
            "rows, and only those are trained on",
        )
    if found.excess > FAR_WORSE:
        result.status = "diverged"
        result.notes += (
            f"the model's squared error is {found.excess:,.3g} times that of a constant, so do not use it; "
            "try a finer --codec, a lower --alpha, or another protocol or learner",
        )


async def hand_in(link: Link, news: Any = None) -> None:
    """An agent's last act. It waits for the word first, so that it is still there if another fails."""
    link.phase = "monitor"
    handshake.tell(link, news)
    await link.receive(FUSION, COLLECT)
    link.send(FUSION, EVENTS, zlib.compress(json.dumps(link.events).encode()))


async def collect(link: Link) -> tuple[Ledger, list[Any]]:
    """The whole job's ledger, and each agent's news."""
    link.phase, agents = "monitor", range(1, link.parties)
    news = [await handshake.told(link, agent) for agent in agents]
    link.send(agents, COLLECT, [])
    events = [link.events]
    for agent in agents:
        theirs = json.loads(zlib.decompress((await link.receive(agent, EVENTS)).tobytes()))
        # A list of frames cannot hold the frame that carries it, so that one is entered as it arrived.
        events.append([*map(Event._make, theirs), link.events[-1]._replace(sent=True, peer=FUSION)])
    ledger, budget = Ledger(events, link.holder), link.terms.budget
    if budget is not None and ledger.cost > budget:
        raise InputError(f"the protocol needs {ledger.cost:,} bytes, past the budget of {budget:,}")
    return ledger, news
