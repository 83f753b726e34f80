"""What a lifetime's rows cost. The test rows are streamed under the clock, as `predict --stream` would.

That stream has a link of its own. To the run it only measures, so the ledger has all of it as `monitor`.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from colonnade.agents.model import Rows
from colonnade.agents.one_row import join_fits
from colonnade.protocol.network.clock import Clock
from colonnade.protocol.network.medium import Usage
from colonnade.protocol.predict.exchange import ready
from colonnade.protocol.predict.parts import AgentPart, FusionPart, Prediction, asked_ranks, takes_part
from colonnade.protocol.predict.silence import KINDS, Silence
from colonnade.protocol.predict.stream import DAY, ROW, AgentStream, FusionStream, StreamTerms
from colonnade.protocol.session.handshake import collect_totals, hand_in_totals
from colonnade.protocol.session.job import Job
from colonnade.protocol.wire import BUNDLE, Event, Link

MOST_TURNS, MOST_FRAMES = 2000, 100_000  # that are streamed; the second is about one for each agent and turn


class Streamed(NamedTuple):
    rows: int
    bytes: int  # of their frames, end to end
    usage: Usage
    latencies: list[float]
    queues: bool
    prediction: Prediction  # of all the test rows; those that were not streamed have the batch's


def _places(job: Job, tested: int, agents: int) -> list[int]:
    """Of the test rows that are streamed. Whole batches, so the rows come again if they do not fill one."""
    turns = max(min(tested // job.batch_rows, MOST_TURNS, MOST_FRAMES // agents), 1)
    return [row % tested for row in range(turns * job.batch_rows)]


@contextmanager
def _stream_beside(link: Link) -> Iterator[Silence]:
    messages, sizes = Counter[int](), Counter[int]()

    def post(receiver: int, frame: bytes) -> None:
        messages[receiver] += 1
        sizes[receiver] += len(frame)
        link.post(receiver, frame)

    yield Silence(Link(link.rank, link.parties, post, KINDS))
    for peer, count in sorted(messages.items()):
        link.record(Event(True, peer, "monitor", 0, BUNDLE, count, sizes[peer]))


async def as_agent(link: Link, job: Job, part: AgentPart, test: Rows) -> None:
    assert job.deployed
    with _stream_beside(link) as silence:
        agent = None
        if takes_part(link.rank, part):
            join_fits(part := deepcopy(part))
            ready(silence.link, link.terms.classes, part.exchange, job.deployed)
            agent = AgentStream(silence, part, True, job.deployed, job.batch_rows)
            await agent.rehearse()
        clock = Clock(silence.link, job.deployed)
        for place in _places(job, len(test), link.parties - 1) if agent else ():
            assert agent
            row = test.take(np.array([place]))
            await agent.next_word()
            # A second masked sum of a row, over other agents, would show those. Blank values cost the same.
            await agent.take(Rows(agent.blank.coded, row.present) if job.masked else row)
        await clock.stop()
        await hand_in_totals(silence.link, None, True)


async def as_fusion(link: Link, job: Job, part: FusionPart, batch: Prediction) -> Streamed:
    """`batch` has the answers for all the test rows at once."""
    assert job.deployed
    ranks, places = asked_ranks(part, link.parties - 1), _places(job, len(batch.scores), link.parties - 1)
    terms = StreamTerms(None, True, True, DAY / job.rows_per_day, job.deployed.loss, job.batch_rows)
    join_fits(part := deepcopy(part))
    with _stream_beside(link) as silence:
        ready(silence.link, part.scale.classes, part.exchange, job.deployed)
        fusion, answers = FusionStream(silence, part, ranks, terms), []
        await fusion.rehearse()
        clock = Clock(silence.link, job.deployed)
        for _ in places:
            await fusion.begin_row()
            for rank in ranks:
                silence.mark(rank, ROW)
            answers += await fusion.answer() if fusion.is_full else []
        usage, totals = await clock.stop(), await collect_totals(silence.link, False, True)
    assert usage
    said = batch.take(np.arange(len(batch.scores)))
    for place, answer in zip(places, answers, strict=True) if not job.masked else ():
        said.outcomes[place], said.scores[place] = answer.prediction.outcomes[0], answer.prediction.scores[0]
    latencies = [answer.latency for answer in answers]
    return Streamed(len(places), totals["bytes"]["predict"], usage, latencies, fusion.queues, said)
