"""Where a stream's answers and notes go: to a CSV file as they come, or into memory to be scored."""

import csv
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from colonnade.experiments.predict.batch import Answers
from colonnade.experiments.predict.feeds import Turn
from colonnade.experiments.predict.request import (
    STANDARD,
)
from colonnade.experiments.store.disk import inert, writing
from colonnade.experiments.tables import STANDARD_INPUT, Row, Table
from colonnade.settings import ReadOptions


class StreamOutput:
    """Where a stream's answers and messages go, as they come."""

    wanted: Collection[str] = ()  # further columns that one table must have

    def opened(self, row_bits: int, besides: str = "") -> None:
        """Every party has opened its part. A row that all of them have takes about so many bits, at most."""
        self.note(f"a row costs about {row_bits:,} bits{besides}")

    def answered(self, answer: dict[str, Any], turn: Turn) -> None:
        """`answer` has the columns of a batch's. A bad row's are None, but for its ID."""

    def ended(self, columns: list[str]) -> None:
        """There are no more rows. `columns` are those of an answer, for a stream that had none."""

    def note(self, message: str) -> None:
        pass


class CsvOutput(StreamOutput):
    """Each answer is flushed. A file is opened for the first, so a refusal leaves an old one as it was."""

    def __init__(self, out: Path | TextIO, files: ExitStack, note: Callable[[str], None]) -> None:
        self._out, self._files, self._note = out, files, note
        self._file: TextIO | None = None

    def answered(self, answer: dict[str, Any], turn: Turn) -> None:
        self._write(answer, answer.values())

    def ended(self, columns: list[str]) -> None:
        self._write(columns)

    def _write(self, header: Iterable[str], *rows: Iterable[Any]) -> None:
        with writing(self._out if isinstance(self._out, Path) else Path("standard output")):
            if self._file is None:
                self._file, rows = self._open(), (header, *rows)
                self._csv = csv.writer(self._file, lineterminator="\n")
            self._csv.writerows(map(inert, row) for row in rows)
            self._file.flush()

    def note(self, message: str) -> None:
        self._note(message)

    def _open(self) -> TextIO:
        if not isinstance(self._out, Path):
            return self._out
        self._out.parent.mkdir(parents=True, exist_ok=True)
        return self._files.enter_context(open(self._out, "w", encoding="utf-8", newline=""))


class KeptOutput(StreamOutput):
    """Keeps the answers, and the labels that came with the rows, since a pipe cannot be read again."""

    def __init__(self, labels: Collection[str], note: Callable[[str], None]) -> None:
        self.wanted, self._note = labels, note
        self._columns, self._labels = defaultdict[str, list[Any]](list), defaultdict[str, list[Any]](list)
        self._ids: list[str | None] = []

    def answered(self, answer: dict[str, Any], turn: Turn) -> None:
        self._ids.append(turn.id)
        for name, value in answer.items():
            self._columns[name].append(value)
        for name in self.wanted:
            self._labels[name].append(turn.lead.get(name) if isinstance(turn.lead, Row) else None)

    def note(self, message: str) -> None:
        self._note(message)

    def answers(self, facts: dict[str, Any]) -> Answers:
        columns = {name: np.array(values, object) for name, values in self._columns.items()}
        ids = np.array([id or "" for id in self._ids], object) if any(self._ids) else None
        return Answers(columns, ids, facts)

    def labels(self, file: Path, options: ReadOptions) -> Table | None:
        """Those that came with the rows of this file."""
        name = STANDARD_INPUT if str(file) == STANDARD else str(file)
        return Table.from_frame(pd.DataFrame(self._labels), name, options) if self.wanted else None
