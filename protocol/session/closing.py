"""The end of a job: each agent hands in its side of the ledger, and its news. It is all `monitor` traffic."""

import json
import zlib
from typing import Any

from colonnade.protocol.session.handshake import tell, told
from colonnade.protocol.wire import ALIGNMENT, FUSION, PHASES, Event, Kind, Ledger, Link, read_varint, varint

COLLECT = Kind("collect", "down", "control")
EVENTS = Kind("ledger", "up", "bytes")
KINDS = (COLLECT, EVENTS)
_HEADS = (*PHASES, ALIGNMENT)  # the last is a part of `setup`


async def hand_in(link: Link, news: Any = None) -> None:
    """An agent's last act. It waits for the word first, so that it is still there if another fails."""
    await _tell_and_wait(link, news)
    link.send(FUSION, EVENTS, zlib.compress(json.dumps(link.events).encode()))


async def collect(link: Link) -> tuple[Ledger, list[Any]]:
    """The whole job's ledger, and each agent's news."""
    news, events = await _hear_news(link), [link.events]
    for agent in range(1, link.parties):
        theirs = json.loads(zlib.decompress((await link.receive(agent, EVENTS)).tobytes()))
        # A list of frames cannot hold the frame that carries it, so that one is entered as it arrived.
        events.append([*map(Event._make, theirs), link.events[-1]._replace(sent=True, peer=FUSION)])
    return Ledger(events, link.holder), news


async def hand_in_totals(link: Link, notes: list[str] | None, unseen: bool) -> None:
    """After a prediction. `unseen` is whether the job has frames that the fusion rank does not get."""
    link.phase = "monitor"
    if notes is not None:
        await _tell_and_wait(link, notes)
    if unseen:
        link.send(FUSION, EVENTS, b"".join(varint(link.totals.sent[head]) for head in _HEADS))


async def collect_totals(link: Link, with_notes: bool, unseen: bool) -> dict[str, Any]:
    """The job's `bytes` by phase, its `alignment_bytes`, and the agents' `notes`."""
    link.phase, own = "monitor", link.totals
    notes = [note for news in await _hear_news(link) for note in news] if with_notes else []
    totals = own.sent.copy()
    if unseen:
        own.received.clear()  # but for the frames that carry the totals, which cannot hold themselves
        for agent in range(1, link.parties):
            data, at = (await link.receive(agent, EVENTS)).tobytes(), 0
            for head in _HEADS:
                size, at = read_varint(data, at)
                totals[head] += size
    totals += own.received
    phases = {phase: totals[phase] for phase in PHASES}
    return {
        "bytes": phases | {"total": sum(phases.values())},
        "alignment_bytes": totals[ALIGNMENT],
        "notes": notes,
    }


async def _tell_and_wait(link: Link, news: Any) -> None:
    link.phase = "monitor"
    tell(link, news)
    await link.receive(FUSION, COLLECT)


async def _hear_news(link: Link) -> list[Any]:
    link.phase, agents = "monitor", range(1, link.parties)
    news = [await told(link, agent) for agent in agents]
    link.send(agents, COLLECT, [])
    return news
