"""How a stream's rows reach its parties. Nothing is read before the last answer has been given.

With one table, or a list of IDs, there is a lead: the fusion rank reads it, and each agent must see it too.
In one process it is handed over. Under MPI each rank reads the file, but a pipe can be read only once, so the
fusion rank deals its rows out, which is the simulation's own traffic. With no lead, the agents say which ID
comes next in their files, and the fusion rank chooses. IDs of `--ask` go to the agents as real traffic.
"""

import os
import sys
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from colonnade.errors import InputError
from colonnade.experiments.data.logs import is_long
from colonnade.experiments.predict.following import ANY, LIST, OWN, Order, RowFollower, TimeFollower, Whole
from colonnade.experiments.predict.lookup import asked_rows
from colonnade.experiments.predict.request import (
    STANDARD,
    AgentPredictor,
    FusionPredictor,
    Request,
    check_one_table,
)
from colonnade.experiments.tables import JOINT, Row, RowSource, key_columns, natural, open_rows, rows_of
from colonnade.protocol.predict.silence import DEALT, Silence
from colonnade.protocol.predict.stream import END, LOOK_AHEAD, NO_ROW, ROW, SURVEY
from colonnade.protocol.session.handshake import IDS, tell, told
from colonnade.protocol.wire import FUSION
from colonnade.settings import Long, ReadOptions

PIPE = "COLONNADE_INPUT"  # a named pipe that stands for standard input, on ranks that the command started
# From Python: one row for all or, for the ranks that have one, a row or their firmware's frame.
Given = Row | Mapping[int, Row | bytes]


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

    def __init__(self, request: Request, on_ranks: bool, given: Iterable[Given] | None = None) -> None:
        self.request, self.on_ranks, self.given = request, on_ranks, given
        self.lead = request.ask or request.list_of_rows
        self.handed = defaultdict[int, deque[Row | bytes]](deque)

    def open(self, path: Path, options: ReadOptions, wanted: Collection[str]) -> RowSource:
        self._find_input(path)
        return open_rows(path, options, wanted)

    def _find_input(self, path: Path) -> None:
        if str(path) == STANDARD and self.on_ranks and PIPE in os.environ:
            sys.stdin = open(os.environ[PIPE])  # noqa: SIM115

    def open_lead(self, read: Mapping[str, object] | None, wanted: Collection[str]) -> RowSource:
        assert self.lead
        if self.request.ask:
            self._find_input(self.lead)
            return asked_rows(self.lead, self.request.options({}), str(self.request.run.study.data.id))
        return self.open(self.lead, self.request.options(read if self.request.shared else {}), wanted)


class FusionFeed:
    """The fusion rank's side."""

    def __init__(
        self, feed: Feed, predictor: FusionPredictor, silence: Silence, also: Collection[str]
    ) -> None:
        """`also` names further columns that one table must have."""
        self._feed, self._predictor, self._silence = feed, predictor, silence
        request, self._key = feed.request, feed.request.run.study.data.id
        agents, by_time = request.run.summary["agents"], request.run.study.data.align == "time"
        self._wanted = {
            rank: _needed(agents[rank - 1]["columns"], by_time and self._key)
            if request.shared
            else key_columns(self._key)
            for rank in predictor.members
        }
        self._also, self.notes = also if request.shared else (), list[str]()
        self.keyed = bool(request.ask)  # whether the answers have IDs
        self.deals = feed.on_ranks and not (feed.lead and feed.lead.is_file())
        piped = any(str(request.file(at)) == STANDARD for at in predictor.sources.values())
        if piped and request.ask:
            raise InputError(
                "with --ask, standard input can hold only the IDs; each agent reads a file whole"
            )
        if piped and not request.shared:
            raise InputError("standard input can hold the one table, or --ids; give an agent a named pipe")
        if predictor.method == "psi" and not feed.lead:
            raise InputError(
                "a stream cannot match IDs privately, as that takes all of them at once; name the rows with "
                "--ids FILE, or show them to the fusion rank with --align ids"
            )

    async def turns(self) -> AsyncIterator[Turn]:
        feed = self._feed
        if feed.given is None and feed.lead is None:
            async for turn in self._merged_by_time() if self._predictor.method == "time" else self._merged():
                yield turn
            return
        rows: Iterable[Given] | None = feed.given
        if rows is None:
            wanted = dict.fromkeys([*(name for own in self._wanted.values() for name in own), *self._also])
            rows = source = feed.open_lead(None, wanted)
            self.notes = source.notes
            self.keyed = Row("", dict.fromkeys(source.columns)).id(self._key) is not None
        unchecked = feed.request.shared
        for row in rows:
            if isinstance(row, Row):
                if unchecked:
                    check_one_table(feed.request.run, self._predictor.sources)
                    unchecked = False
                id = row.id(self._key) if self.keyed else None
                if feed.request.ask and not (row.problem or (id and all(id.split(JOINT)))):
                    row = row._replace(problem=f"{feed.lead}, {row.place}: the row has no ID")
                yield Turn(id, row)
            else:
                yield Turn(None, row, set(self._wanted) - set(row))

    def announce(self, turn: Turn) -> None:
        link, lead = self._predictor.link, turn.lead
        for rank, wanted in self._wanted.items():
            if rank in turn.lacking:
                self._silence.mark(rank, NO_ROW)
            elif self.deals and isinstance(lead, Row):
                with link.during("monitor"):
                    own = lead._replace(cells={name: lead.cells[name] for name in wanted})
                    link.send(rank, DEALT, msgspec.json.encode(own))
            else:
                if lead is not None and not self._feed.on_ranks:
                    self._feed.handed[rank].append(lead if isinstance(lead, Row) else lead[rank])
                self._silence.mark(rank, ROW)

    async def with_lacking(self, turn: Turn) -> Turn:
        """Where the exchange does not show who lacks the row that was just announced, each agent says so."""
        if not (self._predictor.flags.answers_all or self._feed.request.ask):
            return turn
        return turn._replace(
            lacking=[rank for rank in self._wanted if await self._silence.marker_or(rank) == NO_ROW]
        )

    async def _next_ids(self, ranks: list[int]) -> dict[int, str]:
        """Of those whose files go on."""
        ids = {}
        for rank in ranks:
            self._silence.mark(rank, LOOK_AHEAD)
        for rank in ranks:
            with self._predictor.link.during("setup"):
                word = await self._silence.marker_or(rank, IDS)
            if word != END:
                ids[rank] = ANY if isinstance(word, bytes) else word[1].tobytes().decode()
        return ids

    async def _surveys(self) -> dict[int, tuple[int, bool]]:
        """Of the files that can be read ahead, each one's rows and whether its IDs rise."""
        for rank in self._wanted:
            self._silence.mark(rank, SURVEY)
        surveys = {rank: await told(self._predictor.link, rank) for rank in self._wanted}
        return {rank: own for rank, own in surveys.items() if own}

    async def _merged_by_time(self) -> AsyncIterator[Turn]:
        """The earliest reading that no row has taken begins the next."""
        order, skews = Order(self._predictor.request.files_of(self._predictor.sources)), self._predictor.skews
        heads, due, self.keyed = dict[int, tuple[float, int, str]](), list(self._wanted), True
        while True:
            ids = await self._next_ids(due)
            heads |= {rank: (order.time(rank, id, "a row"), rank, id) for rank, id in ids.items()}
            if not heads:
                return
            time, _, id = min(heads.values())
            due = [rank for rank, own in heads.items() if own[0] <= time + skews[rank]]
            heads = {rank: own for rank, own in heads.items() if rank not in due}
            yield Turn(id, Row("", {str(self._key): time}))

    async def _merged(self) -> AsyncIterator[Turn]:
        predictor, number = self._predictor, 0
        order = Order(named := predictor.request.files_of(predictor.sources))
        files, written = {rank: named[rank][0] for rank in self._wanted}, dict[int, str]()
        heads, due, self.keyed = dict[int, str](), list(files), predictor.method != "order"
        if not self.keyed and (surveys := await self._surveys()):
            shortest, longest = min(surveys, key=surveys.__getitem__), max(surveys, key=surveys.__getitem__)
            if surveys[shortest][0] < surveys[longest][0]:
                raise _uneven(files[shortest], surveys[shortest][0], files[longest])
        while True:
            written |= (ids := await self._next_ids(due))
            heads |= {rank: order.see(rank, id) for rank, id in ids.items()}
            if not heads:
                return
            if not self.keyed and (ended := [files[rank] for rank in files if rank not in heads]):
                raise _uneven(ended[0], number, files[next(iter(heads))])
            if not order.is_relied_on and len(set(heads.values()) - {ANY}) > 1:
                order.rely([rank for rank, (_, rises) in (await self._surveys()).items() if not rises])
            id, number = (
                min(set(heads.values()) - {ANY}, key=lambda id: (natural(id), id), default=ANY),
                number + 1,
            )
            due = [rank for rank, own in heads.items() if own in (id, ANY)]
            id = written[min(rank for rank in due if heads[rank] == id)]
            heads = {rank: own for rank, own in heads.items() if rank not in due}
            yield Turn(id if self.keyed else None, None, set(files) - set(due))


class AgentFeed:
    """An agent's side."""

    def __init__(self, feed: Feed, predictor: AgentPredictor, silence: Silence) -> None:
        self._feed, self._predictor, self._silence = feed, predictor, silence
        self._shared = feed.given is not None or feed.request.shared
        self._source: RowSource | None = None
        self._own, self._lead = self._own_rows(), self._lead_rows()
        self._next: Row | None = None
        self.name = "standard input" if str(predictor.file) == STANDARD else str(predictor.file)
        files = {OWN: (self.name, predictor.options), LIST: (str(feed.lead), feed.request.options({}))}
        self._whole = Whole(partial(self._own_rows, True), files) if predictor.file.is_file() else None
        self._follower: RowFollower | TimeFollower = RowFollower(self._own, files, self._whole)
        if window := predictor.schema.get("window"):
            live = not predictor.file.is_file()
            self._follower = TimeFollower(self._own, files, predictor.schema["columns"], window, live)
            if self._whole and not self._shared:
                self._whole.check_times()

    def survey(self) -> None:
        tell(self._predictor.link, self._whole and self._whole.survey)

    def look_ahead(self) -> None:
        link = self._predictor.link
        if isinstance(self._follower, TimeFollower):
            _, id, self._next = self._follower.look_ahead() or (0, ANY, None)
        else:
            id, self._next = next(self._own, (ANY, None))
        if id == ANY:
            self._silence.mark(FUSION, ROW if self._next else END)
        else:
            with link.during("setup"):
                link.send(FUSION, IDS, id.encode())

    def row(self, word: bytes) -> Row | bytes | None:
        """The row that the fusion rank has announced, if this agent has it."""
        feed, follower, schema = self._feed, self._follower, self._predictor.schema
        merged = feed.given is None and feed.lead is None
        if word == NO_ROW:
            return None
        if merged and isinstance(follower, RowFollower):
            return self._next
        if word != ROW:
            lead: Row | bytes = Row(*msgspec.json.decode(word))
        else:
            lead = next(self._lead) if feed.on_ranks else feed.handed[self._predictor.link.rank].popleft()
        if isinstance(lead, bytes):
            return lead
        if isinstance(follower, RowFollower):
            return lead if self._shared else follower.row_of(lead.id(schema["labels id"]) or ANY)
        if merged:
            return follower.row_at(lead.get(schema["labels id"]))
        id = lead.id(schema["id"] if self._shared else None) or lead.id(schema["labels id"]) or ANY
        return follower.row_with(lead, id) if self._shared else follower.row_of(lead, id)

    def notes(self, ended: bool = True) -> list[str]:
        return [*(self._source.notes if self._source else ()), *self._follower.notes(ended)]

    def _lead_rows(self) -> Iterator[Row]:
        schema = self._predictor.schema
        key = schema["labels id"]
        wanted = (
            _needed(schema["columns"], schema.get("window") and key) if self._shared else key_columns(key)
        )
        yield from (row for row in self._feed.open_lead(schema["read"], wanted) if not row.problem)

    def _own_rows(self, again: bool = False) -> Iterator[tuple[str, Row]]:
        """A pass that is made `again` has nothing new to note."""
        predictor, key = (
            self._predictor,
            None if self._predictor.method == "order" else self._predictor.schema["id"],
        )
        wanted = [*_needed(predictor.schema["columns"]), *key_columns(key)]
        if (
            long := predictor.schema.get("long")
        ) and predictor.file.is_file():  # its readings may come in any order
            table = predictor.table(by_position=False)
            by_time = predictor.method == "time"
            order = (
                table.times(str(key)).values.argsort(kind="stable")
                if by_time
                else table.identifiers(str(key)).order
            )
            source = rows_of(table, wanted, order)
        else:
            source = self._feed.open(predictor.file, predictor.options, key_columns(key) if long else wanted)
            if long and is_long(source.columns, Long(**long)):
                raise InputError(
                    f"{self.name} is a pipe, and a long log is read whole; save it to a file, or give each "
                    "agent a pipe with a column for each of its quantities"
                )
        self._source = self._source if again else source
        for row in source:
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


def _uneven(short: str, rows: int, long: str) -> InputError:
    return InputError(
        f"--align order needs the same number of rows in every file, but {short} ends after {rows:,}, and "
        f"{long} goes on"
    )


def _needed(kinds: Mapping[str, str], time: str | Literal[False] | None = None) -> list[str]:
    return [name for name, kind in kinds.items() if kind != "ignored"] + ([time] if time else [])
