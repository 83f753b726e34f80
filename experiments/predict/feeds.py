"""How a stream's rows reach its parties. Nothing is read before the last answer has been given.

With one table, or a list of IDs, there is a lead: the fusion rank reads it, and each agent must see it too.
In one process it is handed over. Under MPI each rank reads the file, but a pipe can be read only once, so the
fusion rank deals its rows out, which is the simulation's own traffic. With no lead, the agents say which ID
comes next in their files, and the fusion rank chooses.

Files that list the same IDs in the same order need nothing more. Where one lacks a row, only the order of the
IDs can say which comes first, so from then on they must rise in every file.
"""

import os
import re
import sys
import tempfile
import threading
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from colonnade.errors import InputError
from colonnade.experiments.predict.request import (
    STANDARD,
    AgentPredictor,
    FusionPredictor,
    Request,
    check_one_table,
)
from colonnade.experiments.tables import JOINT, Row, RowSource, key_columns, open_rows, spoken
from colonnade.protocol.predict.silence import DEALT, Silence
from colonnade.protocol.predict.stream import END, LOOK_AHEAD, NO_ROW, ROW
from colonnade.protocol.session.handshake import IDS
from colonnade.protocol.wire import FUSION
from colonnade.settings import ReadOptions

ANY = ""  # the ID of a row that has none that can be read: it is taken for whichever comes next
LONG_WAIT = 32  # IDs, after which a row that has not been asked for is noted
_DIGITS = re.compile(r"(\d{1,100})", re.ASCII)
PIPE = "COLONNADE_INPUT"  # a named pipe that stands for standard input, on ranks that the command started
Given = Row | Mapping[int, Row]  # from Python: one row for all, or the rows of the ranks that have one


def rank_of(id: str) -> list[str | int]:
    """Runs of digits count as numbers, so 9 comes before 10, and c9 before c10."""
    return [int(part) if place % 2 else part for place, part in enumerate(_DIGITS.split(id))]


class Order:
    def __init__(self) -> None:
        self._last: dict[str, str] = {}  # by file
        self._fell: str | None = None  # the first file whose IDs did not rise
        self._relied = False

    def see(self, file: str, id: str) -> None:
        if id != ANY:
            if not self._fell and rank_of(id) < rank_of(self._last.get(file, id)):
                self._fell = file
            self._last[file] = id
            self._check()

    @property
    def rises(self) -> bool:
        return not self._fell

    def rely(self) -> None:
        self._relied = True
        self._check()

    def first(self, ids: Mapping[int, str]) -> str:
        """Which of the files' next IDs is to be answered."""
        named = set(ids.values()) - {ANY}
        if len(named) > 1:
            self.rely()
        return min(named, key=lambda id: (rank_of(id), id), default=ANY)

    def _check(self) -> None:
        if self._relied and self._fell:
            raise InputError(
                f"a stream needs files that list the same IDs in the same order, or else in rising order, "
                f"but they differ and those of {self._fell} do not rise; sort them, or leave out --stream"
            )


class RowFollower:
    """An agent's file, read along a list of IDs that all parties have."""

    def __init__(self, rows: Iterator[tuple[str, Row]], file: str, roster: str) -> None:
        self._rows, self._file, self._roster, self._order = rows, file, roster, Order()
        self._next: tuple[str, Row] | None = None
        self._waited = 0  # IDs of the list, since the file's next row was read

    def row_of(self, wanted: str) -> Row | None:
        self._waited += 1
        self._order.see(self._roster, wanted)
        while self._next or self._advance():
            assert self._next
            id, row = self._next
            if id in (wanted, ANY):
                self._next = None
                return row
            if not (self._order.rises and rank_of(id) < rank_of(wanted)):
                return None
            self._order.rely()
            self._next = None  # the list has passed it by
        return None

    def notes(self, ended: bool) -> list[str]:
        if self._next is None or self._order.rises or not (ended or self._waited > LONG_WAIT):
            return []
        return [
            f"{self._file} was read no further than the ID {spoken(self._next[0])!r}, which {self._roster} "
            "did not ask for; a stream needs them in the same order"
        ]

    def _advance(self) -> bool:
        self._next, self._waited = next(self._rows, None), 0
        if self._next:
            self._order.see(self._file, self._next[0])
        return self._next is not None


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
        self.lead = request.file(0) if request.shared else request.ids
        self.handed = defaultdict[int, deque[Row]](deque)

    def open(self, path: Path, options: ReadOptions, wanted: Collection[str]) -> RowSource:
        if str(path) == STANDARD and self.on_ranks and PIPE in os.environ:
            sys.stdin = open(os.environ[PIPE])  # noqa: SIM115
        return open_rows(path, options, wanted)

    def open_lead(self, read: Mapping[str, object] | None, wanted: Collection[str]) -> RowSource:
        assert self.lead
        return self.open(self.lead, self.request.options(read if self.request.shared else {}), wanted)


class FusionFeed:
    """The fusion rank's side."""

    def __init__(
        self, feed: Feed, predictor: FusionPredictor, silence: Silence, also: Collection[str]
    ) -> None:
        """`also` names further columns that one table must have."""
        self._feed, self._predictor, self._silence = feed, predictor, silence
        request, self._key = feed.request, feed.request.run.study.data.id
        agents = request.run.summary["agents"]
        self._wanted = {
            rank: _needed(agents[rank - 1]["columns"]) if request.shared else key_columns(self._key)
            for rank in predictor.members
        }
        self._also, self.notes = also if request.shared else (), list[str]()
        self.keyed = False  # whether the answers have IDs
        self.deals = bool(feed.on_ranks and feed.lead and not feed.lead.is_file())
        if not request.shared and any(str(request.file(at)) == STANDARD for at in predictor.sources.values()):
            raise InputError("standard input can hold the one table, or --ids; give an agent a named pipe")
        if predictor.method == "psi" and not feed.lead:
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
            rows = source = feed.open_lead(None, wanted)
            self.notes = source.notes
            self.keyed = Row("", dict.fromkeys(source.columns)).id(self._key) is not None
        unchecked = True
        for row in rows:
            if isinstance(row, Row):
                if unchecked:
                    check_one_table(feed.request.run, self._predictor.sources)
                    unchecked = False
                yield Turn(row.id(self._key) if self.keyed else None, row)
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

    async def _merged(self) -> AsyncIterator[Turn]:
        link, predictor, order, number = self._predictor.link, self._predictor, Order(), 0
        files = {rank: str(predictor.request.file(predictor.sources[rank])) for rank in self._wanted}
        heads, due, self.keyed = dict[int, str](), list(files), predictor.method != "order"
        while True:
            for rank in due:
                self._silence.mark(rank, LOOK_AHEAD)
            for rank in due:
                with link.during("setup"):
                    word = await self._silence.marker_or(rank, IDS)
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


class AgentFeed:
    """An agent's side."""

    def __init__(self, feed: Feed, predictor: AgentPredictor, silence: Silence) -> None:
        self._feed, self._predictor, self._silence = feed, predictor, silence
        self._shared = feed.given is not None or feed.request.shared
        self._source: RowSource | None = None
        self._own, self._lead = self._own_rows(), self._lead_rows()
        self._follower = RowFollower(self._own, str(predictor.file), str(feed.lead))
        self._next: Row | None = None
        self.name = "standard input" if str(predictor.file) == STANDARD else str(predictor.file)

    def look_ahead(self) -> None:
        link, (id, self._next) = self._predictor.link, next(self._own, (ANY, None))
        if id == ANY:
            self._silence.mark(FUSION, ROW if self._next else END)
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
            lead = next(self._lead) if feed.on_ranks else feed.handed[self._predictor.link.rank].popleft()
        return (
            lead
            if self._shared
            else self._follower.row_of(lead.id(self._predictor.schema["labels id"]) or ANY)
        )

    def notes(self, ended: bool = True) -> list[str]:
        return [*(self._source.notes if self._source else ()), *self._follower.notes(ended)]

    def _lead_rows(self) -> Iterator[Row]:
        schema = self._predictor.schema
        wanted = _needed(schema["columns"]) if self._shared else key_columns(schema["labels id"])
        yield from (row for row in self._feed.open_lead(schema["read"], wanted) if not row.problem)

    def _own_rows(self) -> Iterator[tuple[str, Row]]:
        predictor, key = (
            self._predictor,
            None if self._predictor.method == "order" else self._predictor.schema["id"],
        )
        wanted = [*_needed(predictor.schema["columns"]), *key_columns(key)]
        self._source = self._feed.open(predictor.file, predictor.options, wanted)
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
