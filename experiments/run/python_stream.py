"""A stream in Python. Its parties run in a thread, which waits while the caller has no row for them."""

import threading
import warnings
import weakref
from collections.abc import Mapping
from queue import SimpleQueue
from typing import Any, Self

import pandas as pd

from colonnade.errors import InputError
from colonnade.experiments.data.tables.column import fold
from colonnade.experiments.data.tables.lines import Row
from colonnade.experiments.run.feeds import Given, Turn
from colonnade.experiments.run.request import Request
from colonnade.experiments.run.streaming import Listener, stream


class _Replies(Listener):
    """The thread's side. Each row gets one reply, and so do the opening and the closing."""

    def __init__(self) -> None:
        self.queue, self.notes = SimpleQueue[Any](), list[str]()

    def opened(self, row_bits: int) -> None:
        self.queue.put(row_bits)

    def answered(self, answer: dict[str, Any], turn: Turn) -> None:
        self.queue.put(answer)

    def note(self, message: str) -> None:
        self.notes.append(message)

    def serve(self, request: Request, rows: SimpleQueue[Given | None]) -> None:
        try:
            self.queue.put(stream(request, None, 0, self, iter(rows.get, None)))
        except BaseException as error:
            self.queue.put(error)


class RowStream:
    """From `StoredRun.stream`. `row_bits` is about what a row will cost.

    Once it is closed, `summary` has what `colonnade predict --json` prints.
    """

    def __init__(self, request: Request, agents: list[str], classes: dict[str, Any]) -> None:
        self.summary: dict[str, Any] | None = None
        self._ranks, self._classes = {fold(name): rank for rank, name in enumerate(agents, 1)}, classes
        self._rows, self._replies, self._count = SimpleQueue[Given | None](), _Replies(), 0
        self._end = weakref.finalize(self, self._rows.put, None)
        self._end.atexit = False
        threading.Thread(target=self._replies.serve, args=[request, self._rows], daemon=True).start()
        self.row_bits: int = self._reply()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def predict(self, row: Mapping[Any, Any] | pd.Series | pd.DataFrame) -> dict[str, Any]:
        """The columns that `colonnade predict` writes for one row. A bad row gets a warning, and Nones.

        The row is a dict, a Series or a DataFrame of one row; or a dict with one of those for each party that
        has it.
        """
        if not self._end.alive:
            raise InputError("the stream is closed; open another with `stream()`")
        self._rows.put(self._given(row, f"row {self._count + 1}"))
        self._count += 1
        answer: dict[str, Any] = self._reply()
        return answer | {"prediction": self._classes.get(answer["prediction"], answer["prediction"])}

    def close(self) -> dict[str, Any] | None:
        """End the stream, and return its `summary`."""
        if self._end.alive:
            self._end()
            self.summary = self._reply()
            self._replies.notes += (self.summary or {})["notes"]
            self._warn()
        return self.summary

    def _given(self, row: Any, place: str) -> Given:
        if not (isinstance(row, Mapping) and isinstance(next(iter(row.values()), 0), _ROWS)):
            return Row(place, _cells(row))
        if unknown := [name for name in row if fold(str(name)) not in self._ranks]:
            raise InputError(f"the run has no agent {unknown[0]!r}; its agents are {', '.join(self._ranks)}")
        return {self._ranks[fold(str(name))]: Row(place, _cells(own)) for name, own in row.items()}

    def _reply(self) -> Any:
        try:
            if isinstance(reply := self._replies.queue.get(), BaseException):
                raise reply
        except BaseException:  # after an interrupt too, or the next row would get this one's answer
            self._end()
            raise
        self._warn(4)
        return reply

    def _warn(self, level: int = 3) -> None:
        notes, self._replies.notes = self._replies.notes, []
        for note in notes:
            warnings.warn(note, stacklevel=level)


_ROWS = (Mapping, pd.Series, pd.DataFrame)


def _cells(row: Any) -> Mapping[str, Any]:
    if not isinstance(row, _ROWS) or (isinstance(row, pd.DataFrame) and len(row) != 1):
        raise InputError("a stream takes one row at a time: a dict, a Series or a DataFrame of one row")
    cells = row.to_dict("records")[0] if isinstance(row, pd.DataFrame) else row
    return {str(name): cell for name, cell in cells.items()}
