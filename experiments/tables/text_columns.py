"""The columns of a text file or a worksheet, on the rows that are data."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from colonnade.errors import InputError
from colonnade.experiments.tables.files import WORKBOOKS
from colonnade.experiments.tables.layout import RowRules
from colonnade.experiments.tables.scan import Scan
from colonnade.experiments.tables.text import TextFile
from colonnade.experiments.tables.totals import TotalsFinder
from colonnade.experiments.tables.workbooks import Worksheet
from colonnade.settings import ReadOptions


class TextColumns:
    """The cells under each name. The rows are read when they are first asked for."""

    def __init__(self, path: Path, options: ReadOptions, empty_rows: bool, keep_totals: bool) -> None:
        self._path, self._options, self._empty_rows, self._keep_totals = (
            path,
            options,
            empty_rows,
            keep_totals,
        )
        self._rules = self._opened()
        self.names, self.separator, self.hint = (
            self._rules.names,
            self._rules.file.separator,
            self._rules.file.hint,
        )
        self._wanted: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> pa.Array:
        """With a cell for each of `lines`."""
        lines, cells = self.lines, self.scanned(name).combine_chunks()
        if np.array_equal(lines, self.scan.lines):
            return cells
        rows = pa.array(self.scan.lines.searchsorted(lines), mask=np.isin(lines, self.scan.empty_lines))
        return cells.take(rows).fill_null("")

    def __len__(self) -> int:
        return len(self.lines)

    def want(self, names: Iterable[str]) -> None:
        """Have the next pass over the file hold these columns too. A workbook's are all held."""
        self._wanted.update(names if self.separator else self.names)

    def forget(self) -> None:
        self._wanted, self.scan.columns = set(), {}

    @cached_property
    def scan(self) -> Scan:
        return Scan(self._rules, self._options, self._wanted)

    def scanned(self, name: str) -> pa.ChunkedArray:
        """A column that was not wanted in time costs a further pass."""
        self.want([name])
        if name not in self.scan.columns:
            again = Scan(self._opened(), self._options, self._wanted - set(self.scan.columns))
            if not np.array_equal(again.lines, self.scan.lines):
                raise InputError(f"{self._path} changed while it was being read")
            self.scan.columns |= again.columns
        return self.scan.columns[name]

    @cached_property
    def totals(self) -> list[int]:
        """The lines that sum or average the others."""
        finder = TotalsFinder(self.scan, self.scanned, self.want, self._options)
        try:
            return finder.totals()
        except InputError:
            if self._keep_totals:
                return []
            raise

    @cached_property
    def lines(self) -> np.ndarray:
        """Of the table's rows."""
        scan, file = self.scan, self.scan.file
        note = (
            "line {} looks like a totals row, but is answered"
            if self._keep_totals
            else "skipped line {}, a totals row"
        )
        scan.notes += [f"{file}: {note.format(line)}" for line in self.totals]
        lines = scan.lines if self._keep_totals or not self.totals else np.setdiff1d(scan.lines, self.totals)
        empty = scan.empty_lines if self._empty_rows else lines[:0]
        if self._options.skip_footer or not self.separator:  # a sheet's unused rows are not part of its table
            empty = empty[empty < lines[-1]]
        if self._options.no_header and not self.separator:
            empty = empty[empty > lines[0]]
        if not len(empty):
            return lines
        scan.notes.append(
            f"{file}: {len(empty):,} row(s) have every value missing, the first on line {empty[0]}"
        )
        return np.union1d(lines, empty)

    @property
    def notes(self) -> list[str]:
        _ = self.lines  # finding those adds notes
        return self.scan.notes

    @property
    def sha256(self) -> str:
        return self.scan.sha256

    def _opened(self) -> RowRules:
        kind = Worksheet if self._path.suffix.lower() in WORKBOOKS else TextFile
        return RowRules(kind(self._path, self._options), self._options)
