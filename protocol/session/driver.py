"""One job from end to end, whoever asked for it: shake hands, learn the labels, train, judge, and hand in.

The command line, sweeps and the estimators differ only in their sites, which say where a party's inputs come
from and where its results go.
"""

import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from colonnade.agents.columns import Encoder
from colonnade.agents.fitter import Fitter, Journal
from colonnade.agents.learners.learner import Learner
from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.fusion.combiners import Combiner, WeightedSum
from colonnade.protocol.network.clock import Clock
from colonnade.protocol.network.usage import Absence, Usage
from colonnade.protocol.session import (
    attempts,
    audit,
    bits,
    formats,
    handshake,
    holder,
    labels,
    masking,
    pacing,
    prediction,
)
from colonnade.protocol.session.attempts import Ending
from colonnade.protocol.session.budget import PLAN
from colonnade.protocol.session.handshake import Handshake
from colonnade.protocol.session.job import Columns, Holding, Job, LabelledRows, Split
from colonnade.protocol.session.judging import OWN_ERROR, Examinee, Examiner, Judgement, Reading
from colonnade.protocol.session.parties import Agent, Fusion, Knowledge
from colonnade.protocol.session.playing import WATCHED, Played, Player
from colonnade.protocol.session.prediction import AgentPart, FusionPart
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.scale import Scale
from colonnade.protocol.session.shuffle import Shuffle
from colonnade.protocol.wire.in_process import Start, run_in_process
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.ledger import Event, Ledger
from colonnade.protocol.wire.link import Link, Post
from colonnade.protocol.wire.mpi import World

COLLECT = Kind("collect", "down", "control")
EVENTS = Kind("ledger", "up", "bytes")
KINDS = (
    *(*handshake.KINDS, *labels.KINDS, PLAN, *pacing.KINDS, *attempts.KINDS),
    *(*prediction.KINDS, *bits.KINDS, WATCHED, OWN_ERROR, COLLECT, EVENTS),
    *(*holder.KINDS, audit.PAPERS),
)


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
    exposure: dict[str, Any] | None = None  # see `audit.as_fusion`
    kept: FusionPart | None = None  # earlier releases kept only the combiner, the scale and the exchange
    lost: tuple[Absence, ...] = ()
    usage: Usage | None = None  # of setup and training, if they ran under a clock

    @property
    def predict_usage(self) -> Usage | None:
        return self.judgement.usage if self.judgement else None

    @property
    def part(self) -> FusionPart:
        exchange = self.exchange or formats.implied_exchange(self.combiner)
        return self.kept or FusionPart(self.combiner, self.scale, exchange)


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
    job, columns = masking.as_masked(job), site.columns()
    clock = Clock(link, job.network) if job.network else None
    places, kept = await handshake.greet(link, job.align, job.seal, columns)
    if not len(places):
        return await _stop(clock)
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
    encoder, protocol = (
        Encoder.fit(training.frame),
        masking.protocol_of(job, knowledge.classes, link.parties - 1),
    )
    rows = encoder.rows(training.frame, training.present)
    test_rows = encoder.rows(testing.frame, testing.present) if testing else None
    audited = (training.frame, testing.frame if testing else None) if job.audit else None
    del training, testing, test
    part = AgentPart(encoder, None, masking.exchange_of(protocol))
    examinee = Examinee(link, job, part, rows, test_rows)
    fitter = Fitter(rows, site.learner, job.seed, site.journal(knowledge.classes, train))
    del train
    player = Player(link, job, protocol, knowledge, fitter, examinee, partial(Agent, encoder))
    sent = audit.Transcript(link, knowledge.rows, lambda: player.latest._last_sample) if job.audit else None

    ending = await player.train(clock)
    if sent and test_rows:
        sent.test_rows = len(test_rows)
    await examinee.finish(player.judged(ending), ending.trained and ending.trained.model)
    fitter.journal.commit()
    news = site.keep(examinee)
    if sent and audited:
        await audit.as_agent(job, sent, knowledge, audited)
    await hand_in(link, news)
    site.finish()


async def train_fusion(link: Link, job: Job, site: FusionSite) -> Report | None:
    job = masking.as_masked(job)
    known, met = site.labels(), Handshake(link, job.align, range(1, link.parties))
    clock = Clock(link, job.network) if job.network else None
    present = await met.hear(job.seal, known.rows, known.ids)
    kept = np.asarray(present.all(axis=0)) | (job.keep == "all")

    @cache
    def checked_split() -> Split:
        split = known.split(kept, job.test_size, job.seed)
        job.check(len(split.train), len(split.classes))
        return split

    if not site.begin(met, present, checked_split):
        met.welcome(np.zeros_like(kept))
        return await _stop(clock)
    split, journal = checked_split(), site.journal()
    shuffle, split = Shuffle.for_training(job, split, present, journal)
    met.welcome(shuffle.order)
    sent = audit.Transcript(link, len(split.train), lambda: player.latest._last_sample) if job.audit else None
    view = labels.read(job, split) if job.labels_at == "all" else labels.share(link, job, split, journal)
    knowledge, protocol = view.knowledge, masking.protocol_of(job, len(split.classes), link.parties - 1)
    if sent:
        sent.train_rows, sent.test_rows = knowledge.rows, len(split.test)
    part = FusionPart(None, view.scale, masking.exchange_of(protocol))
    examiner = Examiner(link, job, part, view.outcomes, split.test_outcomes)
    fitter = Fitter(Rows(np.empty((knowledge.rows, 0))), site.learner, job.seed, journal)

    def advanced(round: int, rounds: int | None = None) -> None:
        site.advanced(round, rounds, examiner.curve)

    party = partial(Fusion, view.scale.spread, advanced)
    player: Player = Player(link, job, protocol, knowledge, fitter, examiner, party, advanced)

    ending = await player.train(clock)
    result = _result(ending, view.scale, examiner.curve, link.parties - 1)
    _pass_judgement(
        result, await examiner.finish(player.judged(ending), result.combiner), examiner, knowledge
    )
    if result.judgement and result.judgement.prediction:
        result.judgement.prediction = shuffle.undone(result.judgement.prediction)
    if sent:
        result.exposure = await audit.as_fusion(job, sent, knowledge, (view.outcomes, split.test_outcomes))
    ledger, news = await collect(link)
    result.notes += _check_cost(ledger, job)
    return Report(result, ledger, news)


async def _stop(clock: Clock | None) -> None:
    if clock:
        await clock.stop()


def _result(ending: Ending[Played], scale: Scale, curve: list[Reading], agents: int) -> Result:
    if (played := ending.trained) is None:
        result = Result(WeightedSum(np.zeros(0)), scale, "stopped", 0, {}, curve)
    else:
        facts = (played.model.describe() if isinstance(played.model, Combiner) else {}) | played.me.facts
        result = Result(played.model, scale, played.status, played.rounds, facts, curve)
    result.notes = (*result.facts.pop("notes", ()), *ending.notes)
    result.lost, result.usage = tuple(ending.lost), ending.usage
    if members := ending.members:  # the protocol's facts know them as ranks from 1
        if np.shape(weights := result.facts.get("weights")) == (len(members),):
            own = dict(zip(members, np.asarray(weights).tolist(), strict=True))
            result.facts["weights"] = [own.get(rank, 0.0) for rank in range(1, agents + 1)]
        if chair := result.facts.get("chair"):
            result.facts["chair"] = members[chair - 1]
    return result


def _pass_judgement(result: Result, found: Judgement, examiner: Examiner, knowledge: Knowledge) -> None:
    result.judgement, result.kept, result.exchange = found, examiner.part, examiner.part.exchange
    result.train_error, result.test_error = (of.get(examiner.names[0]) for of in (found.train, found.test))
    if result.status == "stopped":
        return
    if knowledge.rows < knowledge.offered:
        result.status = "diverged" if result.status == "diverged" else "budget"
        result.notes += (
            f"the budget pays for the labels of {knowledge.rows:,} of the {knowledge.offered:,} training "
            "rows, and only those are trained on",
        )
    result.notes += found.notes
    result.status = "diverged" if found.diverged else result.status


def _check_cost(ledger: Ledger, job: Job) -> tuple[str, ...]:
    """Only what a failing network adds may pass the budget, and then the run says so."""
    if job.budget is None or (cost := ledger.cost) <= job.budget:
        return ()
    retried = ledger.retried
    if cost - retried <= job.budget:
        cause = f"{retried:,} were sent again after a loss"
    elif job.network and job.network.loses_parties:
        cause = "roll calls, retries and agents that were given up cannot be foreseen"
    else:
        raise InputError(f"the protocol needs {cost - retried:,} bytes, past the budget of {job.budget:,}")
    return (f"the cost of {cost:,} bytes is past the budget of {job.budget:,}, because {cause}",)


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
    return Ledger(events, link.holder), news
