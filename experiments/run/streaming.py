"""A stream from a run folder: one handshake, and then each answer as soon as its row has come."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from itertools import zip_longest
from typing import Any

import numpy as np

from colonnade.agents.model import Rows
from colonnade.agents.one_row import join_fits
from colonnade.errors import InputError
from colonnade.experiments.data.new_rows import OwnRows
from colonnade.experiments.data.tables.keys import JOINT, key_columns
from colonnade.experiments.run.answers import answer_columns, decided
from colonnade.experiments.run.feeds import Feed, Given, GuestFeed, HostFeed, Turn
from colonnade.experiments.run.opening import Call, Guest, Host, Invitation
from colonnade.experiments.run.request import Request
from colonnade.protocol.network.clock import clocked
from colonnade.protocol.session import driver
from colonnade.protocol.session.answers.silence import silent_rows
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
from colonnade.protocol.session.answers.summed import is_masked
from colonnade.protocol.session.prediction import ready, takes_part
from colonnade.protocol.wire import mpi
from colonnade.protocol.wire.in_process import run_in_process
from colonnade.protocol.wire.kinds import FUSION
from colonnade.protocol.wire.link import Post

DAY = 86_400  # seconds
_STALE = (
    "silence kept back much of what the agents had to say, as the rows do not follow one another closely "
    "enough; raise --predict-bits, or add --no-silence"
)


class Listener:
    """Where a stream's answers and messages go, as they come."""

    wanted: Collection[str] = ()  # further columns that one table must have

    def opened(self) -> None:
        """Every party has opened its part."""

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
                _fusion(feed, link, files, listener) if rank == FUSION else _agent(feed, link, files)
            )

    if rows is not None:  # the caller's own work goes on meanwhile, so its threads must not be limited
        return run_in_process(feed.call.agents + 1, party)[FUSION]
    # An agent waits for as long as the next row takes to come.
    return driver.drive(party, feed.call.agents + 1, world, math.inf if world and world.rank else deadline)


async def _agent(feed: Feed, link: StreamLink, files: ExitStack) -> None:
    invitation = await Invitation.receive(feed.call, link)

    async def stretch() -> list[str]:
        if (guest := invitation.guest) is None or not takes_part(link.rank, guest.part):
            return []
        with guest.discreetly():
            return [
                guest.said(note) for note in await _serve(guest, GuestFeed(feed, guest, link, files), link)
            ]

    notes, _ = await clocked(link, invitation.network, stretch())
    await link.totals.hand_in(notes, feed.call.request.monitor, invitation.flags.unseen)


async def _serve(guest: Guest, feed: GuestFeed, link: StreamLink) -> list[str]:
    part, about = guest.part, guest.about
    join_fits(part)
    own, empty = (
        OwnRows(about, part.encoder, guest.options, feed.name),
        part.encoder.row([None] * len(about["columns"])),
    )
    absent = Rows(empty.coded, np.zeros(1, bool))
    ready(link, about["classes"], part.exchange)
    agent = AgentStream(link, part, guest.silent_rows, guest.flags.guard, guest.network)
    link.mark(FUSION)
    while (word := await agent.next_word()) != END:
        if word == LOOK_AHEAD:
            feed.look_ahead()
            continue
        row, problem = feed.row(word), None
        try:
            rows = own.read(row) if row else empty if guest.flags.answers_all else absent
        except InputError as error:
            rows, problem = absent, guest.said(str(error))
        await agent.answer(guest.breaker(rows), problem)
    return [*feed.notes(), *own.notes(), *[_STALE] * agent.is_stale]


async def _fusion(feed: Feed, link: StreamLink, files: ExitStack, listener: Listener) -> dict[str, Any]:
    call, host = feed.call, Host(feed.call)
    join_fits(host.part)
    terms = _terms(host, listener)
    rows = HostFeed(feed, host, link, files, listener.wanted)
    host.invite(link, terms.silent_rows if terms.bits else 0)
    ready(link, host.part.scale.classes, host.part.exchange)
    fusion = FusionStream(link, host.part, host.members, terms)
    record = _Record(host, fusion, listener)

    async def stretch() -> None:
        for rank in host.members:
            await link.marker_or(rank)
        listener.opened()
        async for turn in rows.turns():
            if turn.problem:
                record.add(turn, None, rows.keyed)
            else:
                fusion.begin_row()
                rows.announce(turn)
                record.add(turn, await fusion.answer(), rows.keyed)
        for rank in host.members:
            link.mark(rank, END)
        listener.ended(list(record.empty))

    _, usage = await clocked(link, call.network, stretch())
    ledger = await link.totals.collect(range(1, link.parties), call.request.monitor, host.flags.unseen)
    if 2 * ledger["notes"].count(_STALE) <= fusion.speakers:  # the least of them are meant to say little
        ledger["notes"] = [note for note in ledger["notes"] if note != _STALE]
    facts = host.facts(record.rows, ledger, usage, [*rows.notes, *record.notes()])
    if usage:
        facts["network"]["latency"] = {
            "mean": record.waited / max(record.rows - record.bad, 1),
            "most": record.longest,
        }
    if terms.bits and facts["predict_bits"] > terms.bits:
        facts["notes"].append(
            f"the rows took {facts['predict_bits']:.4g} bits each, past --predict-bits {terms.bits:g}: every "
            "agent must be heard at the start and when others come or go, and too few rows made up for that"
        )
    return facts | {"bad_rows": record.bad, "silent_rows": terms.silent_rows}


def _terms(host: Host, listener: Listener) -> StreamTerms:
    request, run, stored = host.call.request, host.call.study.run, host.call.trained.run.predict_bits
    bits, asked = run.predict_bits if request.silence else None, "predict_bits" in request.conditions
    if asked and not request.silence:
        raise InputError("a stream meets --predict-bits by silence, so it cannot go with --no-silence")
    if bits and is_masked(host.part):
        reason = "masks cancel only if every agent sends on every row, so a masked stream has no silence"
        if asked:
            raise InputError(f"{reason} to meet --predict-bits by")
        listener.note(f"{reason}, and may pass the run's --predict-bits")
        bits = None
    # A frame is whole bytes, so coarse codes save little, unless an output is many values.
    if (
        bits
        and host.part.codings
        and (bits > (stored or bits) or all(own.width <= 1 for own in host.part.codings))
    ):
        host.forgo_codes()
    if bits and (
        spared := set(members := host.members) - set(worth_asking(host.part, members, host.call.agents, bits))
    ):
        host.spare(spared)
        listener.note(
            f"to meet --predict-bits, only {len(host.members):,} of the {len(members):,} agents are asked"
        )
    if not host.members:
        raise InputError("none of the agents that the model asks is left, so every answer would be the same")
    rows = silent_rows(bits, len(host.members))
    return StreamTerms(bits, rows, run.guard, DAY / run.rows_per_day)


class _Record:
    """Passes each answer on, says at once who is lost or taken back, and keeps counts for the end."""

    def __init__(self, host: Host, fusion: FusionStream, listener: Listener) -> None:
        self._host, self._fusion, self._listener = host, fusion, listener
        self._names, self._classes = host.call.names, host.call.run.summary["classes"]
        self._timed, self._key = host.call.network.timed, host.call.trained.data.id
        columns = ["prediction", *(f"probability_{name}" for name in self._classes)]
        columns += [*getattr(host.part.combiner, "details", ()), "contributors", *["latency"] * self._timed]
        self.empty = dict.fromkeys(columns)
        self.rows = self.bad = self._nobody = 0
        self.waited = self.longest = 0.0
        self._lacking, self._aside, self._dead = Counter[int](), set[int](), set[int]()

    def add(self, turn: Turn, said: RowAnswer | None, keyed: bool) -> None:
        self.rows += 1
        self._lacking.update(turn.lacking)
        if problems := [turn.problem] if said is None else said.problems:
            self.bad += 1
            for problem in dict.fromkeys(problems):
                self._listener.note(f"{problem}".removesuffix(".") + "; its answer is left empty")
        if said:
            self._watch()
        answer = self._columns(said) if said and not problems else self.empty
        self._listener.answered(self._ids(turn.id, answer) | answer if keyed else dict(answer), turn)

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

    def _watch(self) -> None:
        aside, dead = self._fusion.guard.aside if self._fusion.guard else set(), self._fusion.dead
        changes = (
            (aside - self._aside, "the guard has set {} aside, as its sensors seem broken"),
            (self._aside - aside, "the guard no longer sets {} aside"),
            (
                dead - self._dead,
                f"{{}} has not been heard for {self._fusion.silent_rows} rows, and is taken for dead",
            ),
            (self._dead - dead, "{} is heard again"),
        )
        for agents, message in changes:
            for agent in sorted(agents):
                self._listener.note(f"row {self.rows:,}: " + message.format(self._names[agent]))
        self._aside, self._dead = aside, dead

    def notes(self) -> list[str]:
        notes = self._fusion.guard.notes(self._names) if self._fusion.guard else []
        notes += [
            f"{self._names[rank - 1]} lacks {count:,} of the {self.rows:,} rows"
            for rank, count in sorted(self._lacking.items())
        ]
        notes += [f"{self.bad:,} bad row(s) got an empty answer"] * (self.bad > 0)
        return notes + self._host.nobody_notes(self._nobody)
