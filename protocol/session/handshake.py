"""The start of every job, for training and for prediction: check that the parties agree, and settle the rows.

The fusion rank has a list of rows, or makes one from the agents'. How an agent's rows are matched to it:

    known   Every party has the list, and an agent says by a mask which of it it has. No ID travels.
    rows    All read one table, and the fusion rank says which of its rows to use.
    ids     An agent sends its IDs, and is told which of them to use.
    psi     The fusion rank finds by private set intersection which of its own IDs an agent has, and sends
            it those that are to be used.

Where rows are matched by time and an agent lacks the list, the fusion rank sends it first. It is then
`known`.

At a job's end each agent hands in its side of the ledger, and its news. That is all `monitor` traffic.
"""

import hashlib
import json
import sys
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from colonnade.errors import InputError
from colonnade.protocol import privacy
from colonnade.protocol.privacy import ask_psi, private_generator, serve_psi
from colonnade.protocol.seeds import random_test_rows
from colonnade.protocol.session.job import Columns, Job, Split
from colonnade.protocol.wire import (
    ALIGNMENT,
    FUSION,
    PHASES,
    Event,
    Kind,
    Ledger,
    Link,
    describe,
    pack_mask,
    read_varint,
    unpack_mask,
    varint,
)

HELLO = Kind("hello", "up", "bytes")
WELCOME = Kind("welcome", "down", "bytes")
NEWS = Kind("news", "up", "bytes")
IDS = Kind(f"{ALIGNMENT}IDs", "any", "bytes")
PLACES = Kind(f"{ALIGNMENT}places", "down", "bytes")
ASKER = Kind(f"{ALIGNMENT}asker", "down", "control")  # who leads the intersection, then whom it asks
TERMS = Kind("terms", "down", "bytes")  # the fusion rank's seal, for an agent whose own differs

SEAL = 4  # bytes of a digest of the job's seal, which are compared
LABELS_TERM = "labels"
COLLECT = Kind("collect", "down", "control")
EVENTS = Kind("ledger", "up", "bytes")
KINDS = (HELLO, WELCOME, NEWS, IDS, PLACES, ASKER, *privacy.PSI_KINDS, COLLECT, EVENTS)
_HEADS = (*PHASES, ALIGNMENT)  # the last is a part of `setup`


def tell(link: Link, news: Any) -> None:
    """What is for the user's eyes only is `monitor` traffic."""
    with link.during("monitor"):
        link.send(FUSION, NEWS, json.dumps(news).encode())


async def told(link: Link, agent: int) -> Any:
    with link.during("monitor"):
        return json.loads((await link.receive(agent, NEWS)).tobytes())


async def greet(
    link: Link, method: str, seal: bytes, columns: Columns, profiled: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """An agent's side. Returns where each agreed row is among its own (or -1), and the mask of those rows.

    The mask is over the list, if the agent knows that. No row is agreed where there is nothing to do.
    """
    known = columns.places
    link.send(FUSION, HELLO, _digest(seal) + (b"" if known is None else pack_mask(known >= 0)))
    if profiled:
        tell(link, columns.profile)
    if known is not None:
        kept = unpack_mask(await _reply(link, WELCOME, seal), len(known))
        return known[kept], kept
    compared = np.asarray(columns.ids if columns.compared is None else columns.compared)
    if method == "ids":
        offer(link, np.asarray(columns.ids))
    elif method == "psi":
        await _intersect(link, await _reply(link, ASKER, seal), np.asarray(columns.ids), compared)
    places = _unpack_places(await _reply(link, PLACES, seal))
    if method == "psi":  # the places are among the IDs that follow, since the fusion rank knows no others
        named = _unpack_ids(await link.receive(FUSION, IDS))
        agreed = np.maximum(places_of(named, compared), places_of(named, np.asarray(columns.ids)))
        places = np.r_[agreed, -1][places]
    return places, np.ones(len(places), bool)


async def ask_for_times(link: Link, seal: bytes) -> np.ndarray:
    """An agent's side of `Handshake.tell_times`."""
    link.send(FUSION, HELLO, _digest(seal))
    return await _reply(link, IDS, seal)


def _digest(seal: bytes) -> bytes:
    return hashlib.sha256(seal).digest()[:SEAL]


async def _reply(link: Link, expected: Kind, seal: bytes) -> np.ndarray:
    """The fusion rank's, to a greeting. If that is its own seal, the job ends with what differs."""
    kind, reply = await link.receive_any(FUSION, [expected, TERMS] if seal else [expected])
    if kind is expected:
        return reply
    own, theirs = json.loads(seal), json.loads(reply.tobytes())

    def spelt(terms: dict[str, Any], key: str) -> str:
        return json.dumps(terms[key]) if key in terms else "the default"

    keys = [key for key in {**own, **theirs} if own.get(key) != theirs.get(key)]
    differences = [
        f"{key} is {spelt(own, key)}, not {spelt(theirs, key)}" for key in keys if key != LABELS_TERM
    ]
    raise InputError(
        f"{describe(link.rank)} has other labels or settings than the fusion rank: its "
        f"{'; its '.join(differences[:4]) or 'labels differ'}. Give every rank the same command, study "
        "file and labels"
    )


def offer(link: Link, ids: np.ndarray) -> None:
    link.send(FUSION, IDS, _pack_ids(ids))


async def offered(link: Link, agent: int) -> np.ndarray:
    return _unpack_ids(await link.receive(agent, IDS))


async def _intersect(link: Link, ranks: np.ndarray, ids: np.ndarray, compared: np.ndarray) -> None:
    asker, *others = ranks.tolist()
    if asker != link.rank:
        await serve_psi(link, asker, compared)
    else:
        has = await ask_psi(link, others, compared, show_progress)
        offer(link, ids[has.all(axis=0)])


def show_progress(done: int, total: int) -> None:
    if total > privacy.LEAST_BATCH:
        print(f"private alignment: {done:,} of {total:,} IDs", file=sys.stderr, flush=True)


class Matcher:
    """How the fusion rank compares IDs. This one takes them as text."""

    def match(self, wanted: Any, offered: Mapping[int, np.ndarray]) -> tuple[Any, list[np.ndarray]]:
        """The list, which by default is every ID offered, and where each of it is among each agent's."""
        wanted = pd.unique(np.concatenate(list(offered.values()))) if wanted is None else wanted
        return wanted, [places_of(wanted, own) for own in offered.values()]

    def compared(self, rank: int, ids: Any) -> np.ndarray:
        """That party's IDs in the spelling that all parties give them."""
        return np.asarray(ids)


class Handshake:
    """The fusion rank's side: `hear`, decide which rows to keep, and `welcome`."""

    def __init__(
        self, link: Link, method: str, agents: Sequence[int], matcher: Matcher | None = None
    ) -> None:
        self.link, self.method, self.agents, self._matcher = link, method, agents, matcher or Matcher()
        self.profiles: list[Any] = []
        self.offered: list[np.ndarray] = []  # under `ids`, each agent's

    async def tell_times(self, seal: bytes, times: bytes) -> None:
        for agent in self.agents:
            await self._hello(agent, seal)
        self.link.send(self.agents, IDS, times)

    async def _hello(self, agent: int, seal: bytes) -> np.ndarray:
        hello = await self.link.receive(agent, HELLO)
        if hello[:SEAL].tobytes() != _digest(seal):
            self.link.send(agent, TERMS, seal)
            while True:  # until that agent ends the job
                await self.link.wait(agent, "what differs")
        return hello[SEAL:]

    async def hear(
        self, seal: bytes, rows: np.ndarray | None, ids: np.ndarray | None, profiled: bool = True
    ) -> np.ndarray:
        """Which rows of the list each agent has: agents x rows.

        The list is `ids`, or `rows` of the shared table. With neither it is every ID that any agent has, or
        under `psi` those that all have. It is left in `self.ids`.
        """
        link, masks, self.ids = self.link, [], ids
        for agent in self.agents:
            masks.append(await self._hello(agent, seal))
            self.profiles.append(await told(link, agent) if profiled else {})
        if self.method == "known":
            self._listed = len(np.asarray(rows))
            return np.array([unpack_mask(mask, self._listed) for mask in masks])
        if self.method == "rows":
            self._places = [np.asarray(rows)] * len(self.agents)
        elif self.method == "ids":
            self.offered = [await offered(link, agent) for agent in self.agents]
            self.ids, self._places = self._matcher.match(
                ids, dict(zip(self.agents, self.offered, strict=True))
            )
        else:
            self._places = list(await self._intersections() - 1)
        return np.array(self._places) >= 0

    async def _intersections(self) -> np.ndarray:
        link, (first, *others) = self.link, self.agents
        if self.ids is not None:
            link.send(self.agents, ASKER, [FUSION])
            self._compared = self._matcher.compared(FUSION, self.ids)
            return (await ask_psi(link, self.agents, self._compared, show_progress)).astype(int)
        link.send(first, ASKER, self.agents)
        link.send(others, ASKER, [first])
        self.ids = await offered(link, first)
        self._compared = self._matcher.compared(first, self.ids)
        return np.ones((len(self.agents), len(self.ids)), int)

    def welcome(self, kept: np.ndarray) -> None:
        """`kept` is a mask of the list, or else places in it, in the order that the agents are to have."""
        if self.method == "known":
            mask = np.zeros(self._listed, bool)
            mask[kept] = True
            self.link.send(self.agents, WELCOME, pack_mask(mask))
            return
        for agent, places in zip(self.agents, self._places, strict=True):
            has = places[kept] >= 0
            own = np.where(has, has.cumsum() - 1, -1) if self.method == "psi" else places[kept]
            self.link.send(agent, PLACES, _pack_places(own))
            if self.method == "psi":
                self.link.send(agent, IDS, _pack_ids(self._compared[kept][has]))


def places_of(wanted: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Where each wanted ID is among one's own, or -1."""
    return pd.Index(own, dtype=object).get_indexer(pd.Index(wanted, dtype=object))


def _pack_ids(ids: np.ndarray | None) -> bytes:
    return zlib.compress(json.dumps(np.asarray(ids).tolist()).encode())


def _unpack_ids(data: np.ndarray) -> np.ndarray:
    return np.array(json.loads(zlib.decompress(data.tobytes())), object)


def _pack_places(places: np.ndarray) -> bytes:
    """Steps between places are mostly 1, and deflate to almost nothing."""
    return zlib.compress(np.diff(places, prepend=0).astype("<i4").tobytes())


def _unpack_places(data: np.ndarray) -> np.ndarray:
    return np.frombuffer(zlib.decompress(data.tobytes()), "<i4").cumsum()


def secret_order(
    job: Job, split: Split, present: np.ndarray, secret: int
) -> tuple[np.ndarray, Split, np.ndarray | None]:
    """The rows in the order that agents get, the split among those, and how to put the test rows back.

    Private alignment may keep rows that some agent lacks. In the order of the IDs, the gaps between an
    agent's own rows would then tell it which IDs it lacks. The same rows are tested in any order.
    """
    agreed = np.union1d(split.train, split.test)
    if job.align != "psi" or present[:, agreed].all():
        return agreed, split, None
    random = private_generator(secret, "order of the rows")
    train, test = random.permutation(len(split.train)), random.permutation(len(split.test))
    tested = random_test_rows(len(agreed), job.test_size, job.seed)  # these places cost no bytes to tell
    if tested.sum() != len(test):
        tested = np.arange(len(agreed)) >= len(train)
    order = np.empty_like(agreed)
    order[~tested], order[tested] = split.train[train], split.test[test]
    shuffled = replace(
        split,
        train=np.flatnonzero(~tested),
        test=np.flatnonzero(tested),
        outcomes=split.outcomes[train],
        test_outcomes=None if split.test_outcomes is None else split.test_outcomes[test],
        weights=None if split.weights is None else split.weights[train],
        groups=None if split.groups is None else split.groups[train],
    )
    return order, shuffled, np.argsort(test)


async def hand_in(link: Link, news: Any = None) -> None:
    """An agent's last act. It waits for the word first, so that it is still there if another fails."""
    await _tell_and_wait(link, news)
    link.send(FUSION, EVENTS, zlib.compress(json.dumps(link.events).encode()))


async def collect_ledgers(link: Link) -> tuple[Ledger, list[Any]]:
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
