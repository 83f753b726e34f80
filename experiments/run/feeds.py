"""How a stream's rows reach its parties. Nothing is read before the last answer has been given.

With one table, or a list of IDs, there is a lead: the fusion rank reads it, and each agent must see it too.
In one process it is handed over. Under MPI each rank reads the file, but a pipe can be read only once, so the
fusion rank deals its rows out, which is the simulation's own traffic. With no lead, the agents say which ID
comes next in their files, and the fusion rank chooses.
"""

import os
import sys
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from colonnade.errors import InputError
from colonnade.experiments.data.tables.keys import JOINT, key_columns
from colonnade.experiments.data.tables.lines import Row, RowSource, open_rows
from colonnade.experiments.run.opening import Call, Guest, Host, reading_options
from colonnade.experiments.run.ordering import ANY, Order, RowFollower
from colonnade.experiments.run.request import STANDARD, Request, check_one_table
from colonnade.protocol.session.answers.stream_link import DEALT, StreamLink
from colonnade.protocol.session.answers.streaming import END, LOOK_AHEAD, NO_ROW, ROW
from colonnade.protocol.session.handshake import IDS
from colonnade.protocol.wire.kinds import FUSION
from colonnade.settings import ReadOptions

PIPE = "COLONNADE_INPUT"  # a named pipe that stands for standard input, on ranks that the command started

Given = Row | Mapping[int, Row]  # from Python: one row for all, or the rows of the ranks that have one


class Turn(NamedTuple):
    """One row of the stream, as the fusion rank knows it."""

    id: str | None
    lead: Given | None
    lacking: Collection[int] = ()

    @property
    def problem(self) -> str | None:
        return self.lead.problem if isinstance(self.lead, Row) else None


class Feed:
    """What the parties in one process share."""

    def __init__(self, call: Call, given: Iterable[Given] | None = None) -> None:
        self.call, self.given, request = call, given, call.request
        self.lead = request.file(0) if request.shared else request.ids
        self.handed = defaultdict[int, deque[Row]](deque)

    def open(self, files: ExitStack, path: Path, options: ReadOptions, wanted: Collection[str]) -> RowSource:
        if str(path) == STANDARD and self.call.world and PIPE in os.environ:
            sys.stdin = files.enter_context(open(os.environ[PIPE]))  # noqa: SIM115
        return files.enter_context(open_rows(path, options, wanted))

    def open_lead(self, files: ExitStack, read: Mapping[str, object], wanted: Collection[str]) -> RowSource:
        assert self.lead
        request = self.call.request
        return self.open(files, self.lead, reading_options(read if request.shared else {}, request), wanted)


class HostFeed:
    """The fusion rank's side."""

    def __init__(
        self, feed: Feed, host: Host, link: StreamLink, files: ExitStack, also: Collection[str]
    ) -> None:
        """`also` names further columns that one table must have."""
        self._feed, self._host, self._link, self._files = feed, host, link, files
        call, self._key = feed.call, feed.call.trained.data.id
        agents = call.run.summary["agents"]
        self._wanted = {
            rank: _needed(agents[rank - 1]["columns"]) if call.request.shared else key_columns(self._key)
            for rank in host.members
        }
        self._also, self.notes = also if call.request.shared else (), list[str]()
        self.keyed = False  # whether the answers have IDs
        self.deals = bool(call.world and feed.lead and not feed.lead.is_file())
        if not call.request.shared and any(
            str(call.request.file(at)) == STANDARD for at in host.sources.values()
        ):
            raise InputError("standard input can hold the one table, or --ids; give an agent a named pipe")
        if host.method == "psi" and not feed.lead:
            raise InputError(
                "a stream cannot match IDs privately, as that takes all of them at once; name the rows with "
                "--ids FILE, or show them to the fusion rank with --align ids"
            )

    async def turns(self) -> AsyncIterator[Turn]:
        feed = self._feed
        if feed.given is None and feed.lead is None:
            async for turn in self._merged():
                yield turn
            return
        rows: Iterable[Given] | None = feed.given
        if rows is None:
            wanted = dict.fromkeys([*(name for own in self._wanted.values() for name in own), *self._also])
            rows = source = feed.open_lead(
                self._files, msgspec.to_builtins(feed.call.trained.data.read), wanted
            )
            self.notes = source.notes
            self.keyed = Row("", dict.fromkeys(source.columns)).id(self._key) is not None
        unchecked = True
        for row in rows:
            if isinstance(row, Row):
                if unchecked:
                    check_one_table(feed.call.run.summary, self._host.sources, feed.call.trained)
                    unchecked = False
                yield Turn(row.id(self._key) if self.keyed else None, row)
            else:
                yield Turn(None, row, set(self._wanted) - set(row))

    def announce(self, turn: Turn) -> None:
        link, lead = self._link, turn.lead
        for rank, wanted in self._wanted.items():
            if rank in turn.lacking:
                link.mark(rank, NO_ROW)
            elif self.deals and isinstance(lead, Row):
                with link.during("monitor"):
                    own = lead._replace(cells={name: lead.cells[name] for name in wanted})
                    link.send(rank, DEALT, msgspec.json.encode(own))
            else:
                if lead is not None and not self._feed.call.world:
                    self._feed.handed[rank].append(lead if isinstance(lead, Row) else lead[rank])
                link.mark(rank, ROW)

    async def _merged(self) -> AsyncIterator[Turn]:
        link, host, order, number = self._link, self._host, Order(), 0
        files = {rank: str(host.call.request.file(host.sources[rank])) for rank in self._wanted}
        heads, due, self.keyed = dict[int, str](), list(files), host.method != "order"
        while True:
            for rank in due:
                link.mark(rank, LOOK_AHEAD)
            for rank in due:
                with link.during("setup"):
                    word = await link.marker_or(rank, IDS)
                if word != END:
                    heads[rank] = ANY if isinstance(word, bytes) else word[1].tobytes().decode()
                    order.see(files[rank], heads[rank])
            if not heads:
                return
            if not self.keyed and (ended := [files[rank] for rank in files if rank not in heads]):
                raise InputError(
                    f"--align order needs the same number of rows in every file, but {ended[0]} ends after "
                    f"{number:,}, and {files[next(iter(heads))]} goes on"
                )
            id, number = order.first(heads), number + 1
            due = [rank for rank, own in heads.items() if own in (id, ANY)]
            heads = {rank: own for rank, own in heads.items() if rank not in due}
            yield Turn(id if self.keyed else None, None, set(files) - set(due))


class GuestFeed:
    """An agent's side."""

    def __init__(self, feed: Feed, guest: Guest, link: StreamLink, files: ExitStack) -> None:
        self._feed, self._guest, self._link, self._files = feed, guest, link, files
        self._shared = feed.given is not None or feed.call.request.shared
        self._source: RowSource | None = None
        self._own, self._lead = self._own_rows(), self._lead_rows()
        self._follower = RowFollower(self._own, str(guest.file), str(feed.lead))
        self._next: Row | None = None
        self.name = "standard input" if str(guest.file) == STANDARD else str(guest.file)

    def look_ahead(self) -> None:
        link, (id, self._next) = self._link, next(self._own, (ANY, None))
        if id == ANY:
            link.mark(FUSION, ROW if self._next else END)
        else:
            with link.during("setup"):
                link.send(FUSION, IDS, id.encode())

    def row(self, word: bytes) -> Row | None:
        """The row that the fusion rank has announced, if this agent has it."""
        feed = self._feed
        if word == NO_ROW:
            return None
        if feed.given is None and feed.lead is None:
            return self._next
        if word != ROW:
            lead = Row(*msgspec.json.decode(word))
        else:
            lead = next(self._lead) if feed.call.world else feed.handed[self._link.rank].popleft()
        return lead if self._shared else self._follower.row_of(lead.id(self._guest.about["labels id"]) or ANY)

    def notes(self, ended: bool = True) -> list[str]:
        return [*(self._source.notes if self._source else ()), *self._follower.notes(ended)]

    def _lead_rows(self) -> Iterator[Row]:
        about = self._guest.about
        wanted = _needed(about["columns"]) if self._shared else key_columns(about["labels id"])
        yield from (
            row for row in self._feed.open_lead(self._files, about["read"], wanted) if not row.problem
        )

    def _own_rows(self) -> Iterator[tuple[str, Row]]:
        guest, key = self._guest, None if self._guest.method == "order" else self._guest.about["id"]
        wanted = [*_needed(guest.about["columns"]), *key_columns(key)]
        self._source = self._feed.open(self._files, guest.file, guest.options, wanted)
        for row in self._source:
            id = row.id(key) or ANY
            if key and not row.problem and not all(id.split(JOINT)):
                id, row = ANY, row._replace(problem=f"{self.name}, {row.place}: the row has no ID")
            yield id, row


@contextmanager
def input_for_ranks(request: Request) -> Iterator[dict[str, str]]:
    """The environment that leads ranks to this process's standard input.

    A launcher would forward it, but MPICH's gives up when the input comes faster than a rank reads it.
    """
    if not request.reads_standard_input:
        yield {}
        return

    def forward(pipe: Path) -> None:
        with suppress(OSError), open(pipe, "wb") as onward:
            while data := os.read(sys.stdin.fileno(), 2**16):
                onward.write(data)
                onward.flush()

    with tempfile.TemporaryDirectory() as folder:
        os.mkfifo(pipe := Path(folder, "input"))
        threading.Thread(target=forward, args=[pipe], daemon=True).start()
        yield {PIPE: str(pipe)}


def _needed(kinds: Mapping[str, str]) -> list[str]:
    return [name for name, kind in kinds.items() if kind != "ignored"]
