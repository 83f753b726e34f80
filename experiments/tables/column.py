"""One column's cells, with what a message needs to point at any of them.

Cells stay in Arrow arrays: trimmed text, or numbers where the source was typed. Arrow's string kernels
keep a million rows quick, and its float parser is exact.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.tables.files import option
from colonnade.settings import ReadOptions

MISSING: tuple[str, ...] = ("", "?", "na", "n/a", "n.a.", "nan", "-nan", "null", "<na>", "\\n", "#n/a", "#na")
MISSING += ("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
# Among numbers or dates these can only mean "no value"; among words they may be a category.
PLACEHOLDERS = ("-", "--", "–", "—", ".", "..", "none", "missing", "nat")
_DIGITS = re.compile(r"(\d{1,100})", re.ASCII)
GUARD = r"^'([=+@-])"  # the apostrophe that keeps a spreadsheet from running text as a formula


class AmbiguousError(InputError):
    """The cells can be read in two ways, and only the user knows which."""


def fold(text: str) -> str:
    """The form in which spellings that differ only by case, spacing or Unicode composition are equal."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def natural(text: str) -> list[str | int]:
    """To sort by. Runs of digits count as numbers, so 9 comes before 10, and c9 before c10."""
    return [int(part) if place % 2 else part for place, part in enumerate(_DIGITS.split(text))]


def shown(cell: str) -> str:
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


def listed(names: list[str]) -> str:
    """Some columns, for a message."""
    more = f" and {len(names) - 4:,} more" if len(names) > 4 else ""
    return f"column{'s' * (len(names) > 1)} {', '.join(map(repr, names[:4]))}{more}"


def flags(array: pa.Array) -> np.ndarray:
    return np.asarray(array.fill_null(False).to_numpy(zero_copy_only=False))


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(text, f"(?i)^(?:{pattern})$"))


def all_start_within(cells: pa.ChunkedArray, least: str, most: str) -> bool:
    """Whether every cell begins with such a character of ASCII. It is many times as fast as a pattern."""
    for chunk in cells.chunks:
        _, offsets, data = chunk.buffers()
        starts = np.frombuffer(offsets, np.int64, len(chunk) + 1, 8 * chunk.offset)
        if (starts[1:] == starts[:-1]).any():
            return False
        firsts = np.frombuffer(data, np.uint8)[starts[:-1]]
        if not (firsts.min(initial=255) >= ord(least) and firsts.max(initial=0) <= ord(most)):
            return False
    return True


def among(text: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    return flags(pc.is_in(pc.utf8_lower(text), _lowered(words)))


@cache
def _lowered(words: tuple[str, ...]) -> pa.Array:
    return pa.array([word.strip().lower() for word in words], pa.large_string())


def without(text: pa.Array, unwanted: np.ndarray) -> pa.Array:
    return pc.if_else(unwanted, None, text) if unwanted.any() else text


def mapped(text: pa.Array, change: Callable[[str], str] = str) -> np.ndarray:
    """The cells as an object array, None where missing, with `change` called once for each distinct cell."""
    coded = text.dictionary_encode()
    words = np.array([*map(change, coded.dictionary.to_pylist()), None], dtype=object)
    return words[coded.indices.fill_null(-1).to_numpy()]


@dataclass
class Column:
    file: str
    name: str
    cells: pa.Array
    lines: np.ndarray | None  # None where the source has rows but no lines
    options: ReadOptions
    announce: Callable[[str], None]
    timed: bool = False  # the source's type was a duration or a time of day
    only_row: str = ""  # the place of a cell that is read by itself

    @property
    def typed(self) -> bool:
        return pa.types.is_integer(self.cells.type) or pa.types.is_floating(self.cells.type)

    @cached_property
    def written(self) -> pa.Array:
        """Every cell as text, words such as NA included. A typed 7.0 is "7"."""
        text = self.cells.cast(pa.large_string())
        if pa.types.is_floating(self.cells.type):
            values = self.cells.to_numpy(zero_copy_only=False)
            whole = (np.abs(values) < 2.0**63) & (values == np.trunc(values))
            digits = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(text.type)
            text = without(pc.if_else(whole, digits, text), np.isnan(values))
        elif not self.typed and pc.any(pc.starts_with(text, "'")).as_py():
            text = pc.replace_substring_regex(text, GUARD, r"\1")
        return text.fill_null("")

    @cached_property
    def text(self) -> pa.Array:
        """The cells as text, null where missing."""
        return without(self.written, among(self.written, MISSING + self.options.missing))

    @cached_property
    def values(self) -> pa.Array:
        """The cells that must be numbers or dates if the column is."""
        return without(self.text, among(self.text, PLACEHOLDERS))

    def place(self, row: int) -> str:
        if self.lines is None:
            return self.only_row or f"row {row + 1}"
        return f"line {self.lines[row]}"

    def places(self, rows: np.ndarray) -> str:
        """Where the first few of the flagged rows are."""
        found = np.flatnonzero(rows)
        return ", ".join(map(self.place, found[:4].tolist())) + (", ..." if len(found) > 4 else "")

    def first(self, rows: np.ndarray) -> str:
        """The start of a message about the first of the flagged rows."""
        row = int(rows.argmax())
        return f"{self.file}, column {self.name!r}, {self.place(row)}: {shown(self.written[row].as_py())}"

    def note(self, message: str) -> None:
        self.announce(f"{self.file}: column {self.name!r} {message}")

    def note_placeholders(self) -> None:
        if count := self.values.null_count - self.text.null_count:
            sample = self.text.filter(among(self.text, PLACEHOLDERS))[0].as_py()
            self.note(f"has {count} cell(s) such as {sample!r}, read as missing")

    def remedies(self, rows: np.ndarray, trained: bool) -> str:
        """What a user can do about cells that do not fit the column."""
        row = int(rows.argmax())
        fixes = [f"If it means a missing value, use {option('missing', self.written[row].as_py()[:60])}."]
        if self.lines is not None and len(rows) > 1:
            if row == len(rows) - 1:
                skip = option("skip_footer", self.options.skip_footer + 1)
                fixes.insert(0, f"If the line is a totals row or a footnote, use {skip}.")
            else:
                skip = option("skip_lines", int(self.lines[row]))
                what = "a units row or a second header" if row == 0 else "not data"
                fixes.insert(0 if row == 0 else 1, f"If the line is {what}, use {skip}.")
        if not trained:
            fixes.append(f"If the column holds categories, use {option('text', self.name)}.")
        return " ".join(fixes)
