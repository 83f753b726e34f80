"""Matching the rows of several files as they arrive, with no memory of earlier ones.

Files that list the same IDs in the same order need nothing more. Where one lacks a row, only the order of the
IDs can say which comes first, so from then on they must rise in every file.
"""

import re
from collections.abc import Iterator, Mapping

from colonnade.errors import InputError
from colonnade.experiments.data.tables.keys import spoken
from colonnade.experiments.data.tables.lines import Row

ANY = ""  # the ID of a row that has none that can be read: it is taken for whichever comes next
LONG_WAIT = 32  # IDs, after which a row that has not been asked for is noted
_DIGITS = re.compile(r"(\d{1,100})", re.ASCII)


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
