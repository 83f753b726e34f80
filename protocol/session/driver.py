"""One job from end to end, whoever asked for it: shake hands, learn the labels, train, judge, and hand in.

The command line, sweeps and the estimators differ only in their sites, which say where a party's inputs come
from and where its results go.
"""

import json
import zlib
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from colonnade.agents.columns import Encoder
from colonnade.agents.fitter import Fitter
from colonnade.agents.model import Rows
from colonnade.protocol.network.clock import Clock
from colonnade.protocol.session import attempts, handshake, labels, leaks, pacing, prediction
from colonnade.protocol.session.answers import bits
from colonnade.protocol.session.bounds import bounded
from colonnade.protocol.session.budget import PLAN
from colonnade.protocol.session.handshake import Handshake
from colonnade.protocol.session.job import Job, Split
from colonnade.protocol.session.judging import OWN_ERROR, Examinee, Examiner
from colonnade.protocol.session.parties import Agent, Fusion
from colonnade.protocol.session.playing import WATCHED, Player
from colonnade.protocol.session.prediction import AgentPart, FusionPart
from colonnade.protocol.session.privacy import audit, holder, masking
from colonnade.protocol.session.privacy.shuffle import Shuffle
from colonnade.protocol.session.result import Report, Result, check_cost, pass_judgement, result_of
from colonnade.protocol.session.sites import AgentSite, FusionSite
from colonnade.protocol.wire.in_process import Start, run_in_process
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.ledger import Event, Ledger
from colonnade.protocol.wire.link import Link, Post
from colonnade.protocol.wire.mpi import World

__all__ = ["AgentSite", "FusionSite", "Report", "Result"]  # released pickles look for `Result` here

COLLECT = Kind("collect", "down", "control")
EVENTS = Kind("ledger", "up", "bytes")
KINDS = (
    *(*handshake.KINDS, *labels.KINDS, PLAN, *pacing.KINDS, *attempts.KINDS),
    *(*prediction.KINDS, *bits.KINDS, WATCHED, OWN_ERROR, COLLECT, EVENTS),
    *(*holder.KINDS, audit.PAPERS, leaks.SUMS),
)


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
    job, columns = job.as_planned(), site.columns()
    clock = _clock(link, job)
    places, kept = await handshake.greet(link, job.align, job.seal, columns)
    if not len(places):
        await _stop(clock)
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
    site.begin()
    encoder = masking.encoder_for(job, Encoder.fit(training.frame, knowledge.y))
    protocol = masking.protocol_of(job, knowledge.classes, link.parties - 1)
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
    job, known, met = job.as_planned(), site.labels(), Handshake(link, job.align, range(1, link.parties))
    clock = _clock(link, job)
    present = await met.hear(job.seal, known.rows, known.ids)
    kept = masking.kept_rows(job, present)

    @cache
    def checked_split() -> Split:
        split = known.split(kept, job.test_size, job.seed)
        job.check(len(split.train), len(split.classes))
        return split

    if not site.begin(met, present, checked_split):
        met.welcome(np.zeros_like(kept))
        await _stop(clock)
        return None
    split, journal = checked_split(), site.journal()
    shuffle, split = Shuffle.for_training(job, split, present, journal)
    met.welcome(shuffle.order)
    sent = audit.Transcript(link, len(split.train), lambda: player.latest._last_sample) if job.audit else None
    view = labels.read(job, split) if job.labels_at == "all" else labels.share(link, job, split, journal)
    view = replace(view, scale=bounded(view.scale, job, split.outcomes, site.learners))
    knowledge, protocol = view.knowledge, masking.protocol_of(job, len(split.classes), link.parties - 1)
    if sent:
        sent.train_rows, sent.test_rows = knowledge.rows, len(split.test)
    part = FusionPart(None, view.scale, masking.exchange_of(protocol))
    examiner = Examiner(link, job, part, view.outcomes, split.test_outcomes)
    fitter = Fitter(Rows(np.empty((knowledge.rows, 0))), site.learners[0], job.seed, journal)

    def advanced(round: int, rounds: int | None = None) -> None:
        site.advanced(round, rounds, examiner.curve)

    party = partial(Fusion, view.scale.spread, advanced)
    player: Player = Player(link, job, protocol, knowledge, fitter, examiner, party, advanced)

    ending = await player.train(clock)
    result = result_of(ending, view.scale, examiner.curve, link.parties - 1)
    pass_judgement(result, await examiner.finish(player.judged(ending), result.combiner), examiner, knowledge)
    if result.judgement and result.judgement.prediction:
        result.judgement.prediction = shuffle.undone(result.judgement.prediction)
    if sent:
        result.exposure = await audit.as_fusion(job, sent, knowledge, (view.outcomes, split.test_outcomes))
    ledger, news = await collect(link)
    check_cost(ledger, job.given, len(split.test))
    return Report(result, ledger, news)


def _clock(link: Link, job: Job) -> Clock | None:
    if (network := job.network) is None:
        return None
    return Clock(
        link, network, metered=job.budget is not None and bool(network.loss or network.loses_parties)
    )


async def _stop(clock: Clock | None) -> None:
    if clock:
        await clock.stop()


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
