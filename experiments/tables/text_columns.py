"""The columns of a text file or a worksheet, on the rows that are data."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.tables.column import flags, fold, shown
from colonnade.experiments.tables.files import WORKBOOKS, option
from colonnade.experiments.tables.layout import RowRules
from colonnade.experiments.tables.numbers import loosely
from colonnade.experiments.tables.scan import Scan
from colonnade.experiments.tables.text import TextFile, Worksheet
from colonnade.settings import ReadOptions

TOTAL = r"(?:grand |sub[ -]?)?totals?(?: ?[:(].*)?|(?:sum|summe|gesamt|totaal|totale|合计|合計):?"
MEAN = r"(?:mean|average|avg):?"
SAMPLE = 50  # rows from each end
FEWEST_TERMS = 8  # of a sum that is no chance
MOST_TOTALS = 20  # at each end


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

    as_words = __getitem__

    def __len__(self) -> int:
        return len(self.lines)

    def want(self, names: Iterable[str]) -> None:
        """Have the next pass over the file hold these columns too. Of a workbook or a pipe it holds all."""
        self._wanted.update(names if self.separator and self._path.is_file() else self.names)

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
        lines = (
            scan.lines
            if self._keep_totals or not self.totals
            else scan.lines[~np.isin(scan.lines, self.totals)]
        )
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
        return np.sort(np.r_[lines, empty])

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


@dataclass
class TotalsFinder:
    """Totals rows, which look like data and would be a table's largest outlier.

    A first or last row is left out, and announced, when arithmetic shows that it sums or averages the others.
    A row that is only labelled as a total is an error, since it may be a category of that name. Among rows to
    predict none is left out or refused: an answer too many harms nobody, and one too few shifts all the
    others.
    """

    scan: Scan
    column: Callable[[str], pa.ChunkedArray]  # on all the scanned rows
    want: Callable[[list[str]], None]  # says beforehand which those will be
    options: ReadOptions

    def totals(self) -> list[int]:
        """Their lines."""
        lines, found = self.scan.lines, []
        rows = range(len(lines))
        for end, rest in ((-1, slice(None, -1)), (0, slice(1, None))):
            for _ in range(MOST_TOTALS):
                if len(rows) <= 2 or not self._is_total(rows[end], rows[rest]):
                    break
                found.append(int(lines[rows[end]]))
                rows = rows[rest]
        for line, name, cell in self.scan.subtotals:
            if lines[rows[0]] <= line <= lines[rows[-1]]:
                raise self._only_labelled(line, name, cell, option("skip_lines", line))
        return found

    def _is_total(self, row: int, others: range) -> bool:
        line, is_last, label = int(self.scan.lines[row]), row > others[0], self._label(row, others)
        # A mean may stand below a total, which is no part of it.
        if (label and is_last and self._label(row - 1, others[:-1])) or self._adds_up(
            row, others, label and label[1]
        ):
            return True
        if label and re.fullmatch(TOTAL, label[1].lower()):
            skip = (
                option("skip_footer", self.options.skip_footer + 1) if is_last else option("skip_lines", line)
            )
            raise self._only_labelled(line, *label, skip)
        return False

    def _only_labelled(self, line: int, name: str, cell: str, skip: str) -> InputError:
        return InputError(
            f"{self.scan.file}, column {name!r}, line {line}: {shown(cell)} marks a totals row. Leave it "
            f"out with {skip} or, if it is a category, use {option('text', name)}."
        )

    def _label(self, row: int, others: range) -> tuple[str, str] | None:
        """The column and cell that call this row a total or a mean, unless other rows have that word too."""
        categories = set(map(fold, self.options.text))
        for name, cell in self.scan.row(self.scan.lines[row]).items():
            is_label = re.fullmatch(f"{TOTAL}|{MEAN}", cell.lower()) and fold(name) not in categories
            if is_label and not flags(pc.equal(self.column(name), cell))[others.start : others.stop].any():
                return name, cell
        return None

    def _adds_up(self, row: int, others: range, label: str | None) -> bool:
        is_mean = bool(label and re.fullmatch(MEAN, label.lower()))
        suspects, numeric = self._suspects(row, others, label is not None)
        self.want(suspects)
        agreeing = []
        for text in map(self.column, suspects):
            values = loosely(text.combine_chunks(), self.options)
            terms = values[others.start : others.stop]
            terms = terms[np.isfinite(terms)]
            decimals = re.search(r"[.,](\d{1,2}|\d{4,})\D*$", text[row].as_py())
            rounding = 0.5 * 10.0 ** -len(decimals[1]) if decimals and (label or len(terms) >= 10) else 0
            with np.errstate(over="ignore", invalid="ignore"):
                expected = terms.sum() / (max(len(terms), 1) if is_mean else 1)
                if values[row] and np.isclose(expected, values[row], rtol=1e-5, atol=rounding):
                    dwarfs = abs(values[row]) > 3 * np.abs(terms).max(initial=0)
                    agreeing.append((int(np.count_nonzero(terms)), bool(dwarfs)))
        if label:
            return 2 * len(agreeing) > numeric if is_mean else bool(agreeing)
        # With no label, chance must be ruled out: by one long sum, or by several that are all the row holds.
        several = sum(terms >= 3 for terms, _ in agreeing)
        long = any(terms >= FEWEST_TERMS and dwarfs for terms, dwarfs in agreeing)
        return long or (several >= 2 and several >= numeric - 1)

    def _suspects(self, row: int, others: range, labelled: bool) -> tuple[list[str], int]:
        """The columns that may add up, and how many are numbers. A sample rules out nearly all."""
        lines = self.scan.lines[[*sorted({*others[:SAMPLE], *others[-SAMPLE:]}), row]]
        sampled = loosely(self.scan.cells(lines), self.options).reshape(-1, len(lines)).T
        sample, own = np.where(np.isfinite(sampled[:-1]), sampled[:-1], 0), sampled[-1]
        with np.errstate(over="ignore", invalid="ignore"):
            if len(sample) == len(others):
                possible = np.isclose(sample.sum(axis=0), own, rtol=1e-5, atol=0.5)
            else:
                possible = np.abs(own) > 2 * np.abs(sample).max(axis=0)
        return list(compress(self.scan.names, np.isfinite(own) & (possible | labelled))), int(
            np.isfinite(own).sum()
        )
