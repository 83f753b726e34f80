"""How an agent reads its file along a stream's rows: by their IDs, or by their times.

Files that list the same IDs in the same order need nothing more. Where one lacks a row, only the order of the
IDs can say which comes first, so from then on they must rise in every file. Times must always rise. A file
that is no pipe is read ahead to see to that, before any answer rests on it.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from colonnade.errors import InputError
from colonnade.experiments.data.by_time import Window
from colonnade.experiments.tables import (
    DOUBTFUL,
    NUMBERS,
    CellReader,
    Row,
    RowTimes,
    check_styles,
    doubt,
    natural,
    spoken,
)
from colonnade.settings import ReadOptions

ANY = ""  # the ID of a row that has none that can be read: it is taken for whichever comes next
LONG_WAIT = 32  # IDs, after which a row that has not been asked for is noted


class Order:
    def __init__(self, files: Mapping[int, tuple[str, ReadOptions]]) -> None:
        """Each file's name and options, under a number."""
        self._names = {number: name for number, (name, _) in files.items()}
        self._readers = {number: RowTimes(*file) for number, file in files.items()}
        self._last: dict[int, str] = {}
        self._times: dict[int, float] = {}
        self._fell: str | None = None  # the first file whose IDs did not rise
        self.is_relied_on = False

    def see(self, file: int, id: str) -> str:
        """Returns the ID as it is compared."""
        if (compared := self._readers[file].compared(id)) != ANY:
            if not self._fell and natural(compared) < natural(self._last.get(file, compared)):
                self._fell = self._names[file]
            self._last[file] = compared
            self._check()
            if compared != id or DOUBTFUL in self._readers[file].styles:
                self._check_styles()
        return compared

    def time(self, file: int, id: str, place: str) -> float:
        """Of the file's next row. One that has none that can be read is an InputError."""
        time = self._readers[file].time(id, place)
        if time < self._times.get(file, time):
            raise Disorder(
                f"{self._names[file]}, {place}: the time {id!r} is before that of an earlier row, and a "
                "stream needs them in order; sort the rows, or leave out --stream"
            )
        self._times[file] = time
        self._check_styles()
        return time

    def has_numbers(self, file: int) -> bool:
        return NUMBERS in self._readers[file].styles

    @property
    def rises(self) -> bool:
        return not self._fell

    def rely(self, falling: Sequence[int] = ()) -> None:
        """From now on only the order tells which row is next. Those `falling` are known not to rise."""
        self.is_relied_on, self._fell = True, self._fell or next(map(self._names.get, falling), None)
        self._check()

    def _check(self) -> None:
        if self.is_relied_on and self._fell:
            raise InputError(
                f"a stream needs files that list the same IDs in the same order, or else in rising order, "
                f"but they differ and those of {self._fell} do not rise; sort them, name the rows with "
                "--ask, or leave out --stream"
            )

    def _check_styles(self) -> None:
        seen = {self._names[at]: self._readers[at] for at in (*self._last, *self._times)}
        try:
            check_styles({name: reader.styles for name, reader in seen.items()})
        except InputError as error:
            raise Disorder(str(error)) from None
        doubtful = [name for name, reader in seen.items() if DOUBTFUL in reader.styles]
        if doubtful and any(reader.has_times and name not in doubtful for name, reader in seen.items()):
            raise Disorder(doubt(doubtful[0]))


class Disorder(InputError):
    """Files that cannot be read side by side. It ends the stream, where a bad row would not."""


OWN, LIST = 0, 1  # the files of an agent's `Order`


Files = Mapping[int, tuple[str, ReadOptions]]


class Whole:
    """What further passes over an agent's own file show. Each is made only when it is asked for."""

    def __init__(self, rows: Callable[[], Iterator[tuple[str, Row]]], files: Files) -> None:
        self._rows, self._files = rows, files

    @cached_property
    def survey(self) -> tuple[int, bool]:
        """Its rows, and whether their IDs rise."""
        order = Order(self._files)
        return sum(order.see(OWN, id) is not None for id, _ in self._rows()), order.rises

    @cached_property
    def places(self) -> dict[str, int]:
        """Of its IDs, as they are compared."""
        order = Order(self._files)
        return {order.see(OWN, id): place for place, (id, _) in enumerate(self._rows())}

    def check_times(self) -> None:
        order = Order(self._files)
        for id, row in self._rows():
            try:
                if not row.problem:
                    order.time(OWN, id, row.place)
            except Disorder:
                raise
            except InputError:  # it spoils only one answer
                continue


class RowFollower:
    """An agent's file, read along a list of IDs that all parties have."""

    def __init__(self, rows: Iterator[tuple[str, Row]], files: Files, whole: Whole | None) -> None:
        self._rows, self._files, self._order, self._whole = rows, files, Order(files), whole
        self._read = 0  # of the file's rows
        self._next: tuple[str, str, Row] | None = None  # its ID as compared, and as written
        self._waited = 0  # IDs of the list, since the file's next row was read

    def row_of(self, listed: str) -> Row | None:
        self._waited += 1
        wanted = self._order.see(LIST, listed)
        while self._next or self._advance():
            assert self._next
            id, _, row = self._next
            if id in (wanted, ANY):
                self._next = None
                return row
            if not self._comes_later(wanted, id, listed):
                return None
            self._next = None  # the list has passed it by
        self._comes_later(wanted, None, listed)
        return None

    def _comes_later(self, wanted: str, head: str | None, listed: str) -> bool:
        """Whether the file may have the wanted row after its `head`, which is None at its end."""
        whole = self._whole
        if whole and wanted != ANY and not (self._order.rises and whole.survey[1]):
            if (place := whole.places.get(wanted)) is not None and place < self._read:
                raise Disorder(
                    f"{self._files[LIST][0]} asks for the ID {spoken(listed)!r}, which is further up in "
                    f"{self._files[OWN][0]}; a stream needs them in the same order, so sort them or use --ask"
                )
            return place is not None
        later = head is not None and self._order.rises and natural(head) < natural(wanted)
        if later and not whole:
            self._order.rely()
        return later

    def notes(self, ended: bool) -> list[str]:
        if self._whole or self._next is None or self._order.rises or not (ended or self._waited > LONG_WAIT):
            return []
        return [
            f"{self._files[OWN][0]} was read no further than the ID {spoken(self._next[1])!r}, which "
            f"{self._files[LIST][0]} did not ask for; a stream needs them in the same order"
        ]

    def _advance(self) -> bool:
        found, self._waited = next(self._rows, None), 0
        self._read += 1
        self._next = found and (self._order.see(OWN, found[0]), *found)
        return self._next is not None


class TimeFollower:
    """An agent's latest readings, as `by_time.latest` finds them in a table."""

    def __init__(
        self,
        rows: Iterator[tuple[str, Row]],
        files: Files,
        kinds: Mapping[str, str],
        window: Window,
        live: bool,
    ) -> None:
        """From a `live` pipe, a row waits no longer than until every column has a reading of its own time."""
        self._rows, self._order, self._window, self._live = rows, Order(files), window, live
        self._file, self._kinds = files[OWN][0], kinds
        self._cells = CellReader(files[OWN][0], kinds, files[OWN][1])
        self._read = [name for name, kind in kinds.items() if kind != "ignored"]
        self._latest = dict[str, tuple[float, Any]](
            (name, (-math.inf, None)) for name in self._read
        )  # each column's time and cell
        self._next: tuple[float, str, Row] | None = None
        self._last, self._problem = Row("", {}), ""
        self._answered, self._came_late = -math.inf, False

    def look_ahead(self) -> tuple[float, str, Row] | None:
        """The next reading's time, ID and row. One with no time spoils the next answer."""
        while self._next is None and (found := next(self._rows, None)):
            try:
                if found[1].problem:
                    raise InputError(found[1].problem)
                self._next = self._time(OWN, found[0], found[1].place), *found
            except Disorder:
                raise
            except InputError as error:
                self._problem = str(error)
        return self._next

    def row_of(self, listed: Row, id: str) -> Row | None:
        try:
            return self.row_at(self._time(LIST, id, listed.place))
        except Disorder:
            raise
        except InputError as error:
            return listed._replace(problem=str(error))

    def row_at(self, time: float) -> Row | None:
        skew = self._window["skew"]
        while not (self._live and all(own >= time - skew for own, _ in self._latest.values())):
            if not (found := self.look_ahead()) or found[0] > time + skew:
                break
            self._take(found[0], found[2])
            self._next = None
        return self._row(time)

    def row_with(self, row: Row, id: str) -> Row | None:
        """For a row of one table, which brings its own readings and is answered at once."""
        try:
            time = self._time(OWN, id, row.place)
        except InputError as error:
            return row._replace(problem=str(error))
        self._came_late |= self._take(time, row) and time <= self._answered + self._window["skew"]
        self._answered = time
        return self._row(time)

    def notes(self, ended: bool) -> list[str]:
        late = (
            f"{self._file}: a reading came within --skew after a row that had been answered by then; to have "
            "rows wait for those, give each agent a file of its own"
        )
        return [late] * self._came_late

    def _time(self, file: int, id: str, place: str) -> float:
        time = self._order.time(file, id, place)
        if self._order.has_numbers(file) == self._window["dates"]:
            raise Disorder(
                f"the model was trained on times that are {'dates' if self._window['dates'] else 'numbers'}"
            )
        return time

    def _take(self, time: float, row: Row) -> bool:
        """Returns whether the row had any reading."""
        try:
            values = dict(zip(self._kinds, self._cells.read(row), strict=True))
        except InputError as error:
            self._problem = str(error)
            return False
        fresh = {name: (time, row.get(name)) for name in self._read if values[name] is not None}
        self._latest, self._last = self._latest | fresh, row
        return bool(fresh)

    def _row(self, time: float) -> Row | None:
        ages, problem, self._problem = self._window["max_age"], self._problem, ""
        cells = {
            name: cell if time - own <= ages[name] else None for name, (own, cell) in self._latest.items()
        }
        if not problem and all(cell is None for cell in cells.values()):
            return None
        return self._last._replace(cells=cells, problem=problem or None)
