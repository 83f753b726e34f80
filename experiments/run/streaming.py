"""A stream from a run folder: one handshake, and then each answer as soon as its row has come."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from itertools import zip_longest
from typing import Any

from colonnade.agents.one_row import join_fits
from colonnade.errors import InputError
from colonnade.experiments.data.new_rows import OwnRows
from colonnade.experiments.data.tables.keys import JOINT, key_columns
from colonnade.experiments.run.answers import answer_columns, decided
from colonnade.experiments.run.feeds import Feed, Given, GuestFeed, HostFeed, Turn
from colonnade.experiments.run.opening import Call, Guest, Host, Invitation
from colonnade.experiments.run.request import Request
from colonnade.protocol.network.clock import clocked
from colonnade.protocol.network.setup import Network
from colonnade.protocol.session import driver
from colonnade.protocol.session.answers.stream_link import StreamLink
from colonnade.protocol.session.answers.streaming import (
    END,
    LOOK_AHEAD,
    AgentStream,
    FusionStream,
    RowAnswer,
    StreamTerms,
    worth_asking,
)
from colonnade.protocol.session.prediction import ready, takes_part
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire import mpi
from colonnade.protocol.wire.in_process import run_in_process
from colonnade.protocol.wire.kinds import FUSION
from colonnade.protocol.wire.link import Post

DAY = 86_400  # seconds
_COUNT = re.compile(r"(?<!\S)[\d,]+(?!\S)")
_STALE = (
    "silence kept back much of what the agents had to say, as the rows do not follow one another closely "
    "enough; raise --predict-bits, or leave it out"
)


class Listener:
    """Where a stream's answers and messages go, as they come."""

    wanted: Collection[str] = ()  # further columns that one table must have

    def opened(self, row_bits: int) -> None:
        """Every party has opened its part. A row that all of them have takes about so many bits, at most."""
        self.note(f"a row costs about {row_bits:,} bits")

    def answered(self, answer: dict[str, Any], turn: Turn) -> None:
        """`answer` has the columns of a batch's. A bad row's are None, but for its ID."""

    def ended(self, columns: list[str]) -> None:
        """There are no more rows. `columns` are those of an answer, for a stream that had none."""

    def note(self, message: str) -> None:
        pass


def stream(
    request: Request,
    world: mpi.World | None,
    deadline: float,
    listener: Listener,
    rows: Iterable[Given] | None = None,
) -> dict[str, Any] | None:
    """Answer the request's files, or else these `rows`. The fusion rank gets the facts at the end."""
    feed = Feed(Call(request, world, streams=True), rows)

    async def party(rank: int, post: Post) -> Any:
        link = StreamLink(rank, feed.call.agents, post)
        with ExitStack() as files:
            return await (
                _fusion(feed, link, files, listener)
                if rank == FUSION
                else _agent(feed, link, files, listener)
            )

    if rows is not None:  # the caller's own work goes on meanwhile, so its threads must not be limited
        return run_in_process(feed.call.agents + 1, party)[FUSION]
    # An agent waits for as long as the next row takes to come.
    return driver.drive(party, feed.call.agents + 1, world, math.inf if world and world.rank else deadline)


async def _agent(feed: Feed, link: StreamLink, files: ExitStack, listener: Listener) -> None:
    invitation = await Invitation.receive(feed.call, link)
    guest, network, agent = invitation.guest, invitation.network, None
    if guest and takes_part(link.rank, guest.part):
        part = guest.part
        join_fits(part)
        _ready(link, guest.about["classes"], part.exchange, network)
        agent = AgentStream(link, part, guest.flags.guard, network)
        await agent.rehearse()

    async def stretch() -> list[str]:
        if not (guest and agent):
            return []
        with guest.discreetly():
            told = listener if feed.call.request.monitor else Listener()
            return await _serve(guest, agent, GuestFeed(feed, guest, link, files), link, told)

    notes, _ = await clocked(link, network, stretch())
    await link.totals.hand_in(notes, feed.call.request.monitor, invitation.flags.unseen)


def _ready(link: StreamLink, classes: int, exchange: Protocol | None, network: Network | None) -> None:
    ready(link, classes, exchange)
    link.uplinks = network.uplinks if network else None


async def _serve(
    guest: Guest, agent: AgentStream, feed: GuestFeed, link: StreamLink, listener: Listener
) -> list[str]:
    """Returns the agent's notes, with their final counts."""
    own, news = OwnRows(guest.about, guest.part.encoder, guest.options, feed.name), _News()
    lacking = agent.blank if guest.flags.answers_all else None
    link.mark(FUSION)
    while (word := await agent.next_word()) != END:
        if word == LOOK_AHEAD:
            feed.look_ahead()
            continue
        row, problem = feed.row(word), None
        try:
            rows = own.read(row) if row else lacking
        except InputError as error:
            rows, problem = None, guest.said(str(error))
        for message in news([*feed.notes(ended=False), *own.notes(ended=False)]):
            listener.note(guest.said(message))
        await agent.answer(rows and guest.breaker(rows), problem)
    return [guest.said(message) for message in (*feed.notes(), *own.notes())]


async def _fusion(feed: Feed, link: StreamLink, files: ExitStack, listener: Listener) -> dict[str, Any]:
    call, host = feed.call, Host(feed.call)
    join_fits(host.part)
    terms = _terms(host, listener)
    rows = HostFeed(feed, host, link, files, listener.wanted)
    host.invite(link)
    _ready(link, host.part.scale.classes, host.part.exchange, call.network)
    fusion = FusionStream(link, host.part, host.members, terms)
    await fusion.rehearse()
    record = _Record(host, fusion, rows, listener)

    async def stretch() -> None:
        for rank in host.members:
            await link.marker_or(rank)
        listener.opened(math.ceil(min(fusion.row_bits, terms.bits or math.inf)))
        if not terms.bits and fusion.row_bits > (planned := call.trained.run.predict_bits or math.inf):
            listener.note(
                f"the run's --predict-bits {planned:g} is for batches, and a row of this stream costs about "
                f"{fusion.row_bits:,} bits; to limit it, give the stream a --predict-bits of its own"
            )
        async for turn in rows.turns():
            if turn.problem:
                record.add(turn, None)
            else:
                await fusion.begin_row()
                rows.announce(turn)
                record.add(turn, await fusion.answer())
        for rank in host.members:
            link.mark(rank, END)
        listener.ended(list(record.empty))

    _, usage = await clocked(link, call.network, stretch())
    ledger = await link.totals.collect(range(1, link.parties), call.request.monitor, host.flags.unseen)
    facts = host.facts(record.rows, ledger, usage, [*rows.notes, *record.notes()])
    if usage:
        facts["network"]["latency"] = {
            "mean": record.waited / max(record.rows - record.bad, 1),
            "most": record.longest,
        }
    if terms.bits and facts["predict_bits"] > terms.bits:
        raise InputError(
            f"the protocol's exchange changes from row to row, and took {facts['predict_bits']:.4g} bits for "
            f"each, past --predict-bits {terms.bits:g}; allow that many"
        )
    return facts | {"bad_rows": record.bad, "silent_rows": fusion.silent_rows, "row_bits": fusion.row_bits}


def _terms(host: Host, listener: Listener) -> StreamTerms:
    call, members = host.call, host.members
    run, silence = call.study.run, call.request.silence
    bits = run.predict_bits if "predict_bits" in call.request.conditions else None
    if (
        bits
        and silence
        and (spared := set(members) - set(worth_asking(host.part, members, call.agents, bits)))
    ):
        host.spare(spared)
        listener.note(
            f"to meet --predict-bits, only {len(host.members):,} of the {len(members):,} agents are asked"
        )
    if not host.members:
        raise InputError("none of the agents that the model asks is left, so every answer would be the same")
    return StreamTerms(bits, silence, run.guard, DAY / run.rows_per_day, call.network.loss)


class _News:
    """Picks the notes that have not been given yet, whatever their counts have since become."""

    def __init__(self) -> None:
        self._last, self._given = list[str](), set[str]()

    def __call__(self, notes: list[str]) -> list[str]:
        if notes == self._last:
            return []
        fresh = {key: note for note in notes if (key := _COUNT.sub("", note)) not in self._given}
        self._last, self._given = notes, self._given | set(fresh)
        return list(fresh.values())


class _Record:
    """Passes each answer on, says at once what is amiss, and keeps counts for the end."""

    def __init__(self, host: Host, fusion: FusionStream, feed: HostFeed, listener: Listener) -> None:
        self._host, self._fusion, self._feed, self._listener = host, fusion, feed, listener
        self._news = _News()
        self._names, self._classes = host.call.names, host.call.run.summary["classes"]
        self._timed, self._key = host.call.network.timed, host.call.trained.data.id
        columns = ["prediction", *(f"probability_{name}" for name in self._classes)]
        columns += [*getattr(host.part.combiner, "details", ()), "contributors", *["latency"] * self._timed]
        self.empty = dict.fromkeys(columns)
        self.rows = self.bad = self._nobody = 0
        self.waited = self.longest = 0.0
        self._lacking, self._aside, self._unheard = Counter[int](), set[int](), set[int]()

    def add(self, turn: Turn, said: RowAnswer | None) -> None:
        self.rows += 1
        self._lacking.update(turn.lacking)
        if problems := [turn.problem] if said is None else said.problems:
            self.bad += 1
            for problem in dict.fromkeys(problems):
                self._listener.note(f"{problem}".removesuffix(".") + "; its answer is left empty")
        answer = self._columns(said) if said and not problems else self.empty
        self._watch(turn)
        self._listener.answered(
            self._ids(turn.id, answer) | answer if self._feed.keyed else dict(answer), turn
        )

    def _ids(self, id: str | None, answer: dict[str, Any]) -> dict[str, Any]:
        names = key_columns(self._key)
        cells = id.split(JOINT) if id else []
        return {
            f"{name}_" if name in answer else name: cell
            for name, cell in zip_longest(names, cells[: len(names)])
        }

    def _columns(self, said: RowAnswer) -> dict[str, Any]:
        scale = self._host.part.scale
        prediction = decided(said.prediction, scale, self._host.call.request.threshold)
        columns = answer_columns(prediction, scale, self._classes, self._names)
        answer = {name: column.tolist()[0] for name, column in columns.items()}
        self._nobody += not answer["contributors"]
        self.waited, self.longest = self.waited + said.latency, max(self.longest, said.latency)
        # The header is written first, so a plug-in's details count from the first row or not at all.
        self.empty = dict.fromkeys([*answer, *["latency"] * self._timed]) if self.rows == 1 else self.empty
        answer["latency"] = round(said.latency, 6)
        return {name: answer.get(name, 0) for name in self.empty}

    def _watch(self, turn: Turn) -> None:
        guard, unheard = self._fusion.guard, self._fusion.unheard
        aside = set(guard.aside if guard else ())
        changes = (
            (aside - self._aside, "the guard has set {} aside, as the other agents keep contradicting it"),
            (self._aside - aside, "the guard no longer sets {} aside"),
            (unheard - self._unheard, f"{{}} has not been heard for {self._fusion.silent_rows} rows"),
            (self._unheard - unheard, "{} is heard again"),
        )
        self._aside, self._unheard = aside, unheard
        notes = [note.format(self._names[agent]) for agents, note in changes for agent in sorted(agents)]
        lasting = [
            *self._feed.notes,
            *self._host.nobody_notes(self._nobody),
            *[_STALE] * self._fusion.is_stale,
        ]
        lasting += (
            [guard.doubt(agent, self._names[agent]) for agent in sorted(guard.doubted)] if guard else []
        )
        if turn.lead is None:  # in Python, the caller knows whom it has left out
            lasting += [
                f"{self._names[rank - 1]} lacks a row, and the others answer" for rank in turn.lacking
            ]
        for note in notes + self._news(lasting):
            self._listener.note(f"row {self.rows:,}: {note}")

    def notes(self) -> list[str]:
        notes = self._fusion.guard.notes(self._names) if self._fusion.guard else []
        notes += [_STALE] * self._fusion.is_stale
        notes += [
            f"{self._names[rank - 1]} lacks {count:,} of the {self.rows:,} rows"
            for rank, count in sorted(self._lacking.items())
        ]
        notes += [f"{self.bad:,} bad row(s) got an empty answer"] * (self.bad > 0)
        return notes + self._host.nobody_notes(self._nobody)
