"""From a party's columns to a matrix of finite numbers, by statistics of the training rows alone.

A missing number becomes the median, and is flagged where training had gaps too. Text becomes a category's
number, and for learners that need them one indicator for each of the commonest categories. A rare or unseen
category is none of them, and a gap is a category. A wild number is clipped (see `fences`). An agent is absent
for a row in which it has no value at all, unless it was trained on such rows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from colonnade.agents.coded import Coded
from colonnade.agents.fences import Fences
from colonnade.agents.model import Rows
from colonnade.storable import stored_as

MAX_CATEGORIES = 100  # with an indicator each
MAX_CODES = 60_000  # with a number each
FEW_CODES = 20  # distinct values, up to which a mix of whole numbers and words is taken for categories


@stored_as("number column")
@dataclass(frozen=True)
class NumberColumn:
    median: float
    flagged: bool
    fences: Fences | None = None
    # Without labels an agent cannot tell a real tail from errors. It clips the values, and gives what that
    # took off as a further column, so that whoever has the labels can use it or not.
    tail: Fences | None = None

    @property
    def width(self) -> int:
        return 1 + self.flagged + (self.tail is not None)

    @property
    def widths(self) -> tuple[int, ...]:
        return (0,) * self.width

    def coded(self, column: pd.Series) -> np.ndarray:
        values = column.to_numpy(float, na_value=np.nan)
        missing = np.isnan(values)
        values = np.where(missing, self.median, values)
        clipped = self.fences.tamed(values) if self.fences and self.fences.wild(values).any() else values
        excess = [np.where(self.tail.wild(values), 0, values - clipped)] if self.tail else []
        return np.column_stack([clipped, *[missing] * self.flagged, *excess])

    def coded_cell(self, value: float | None) -> tuple[float, ...]:
        gap, value = float(value is None), self.median if value is None else value
        clipped, excess = value, 0.0
        if self.fences and not self.fences.low <= value <= self.fences.high:
            clipped = float(self.fences.tamed(np.array(value)))
            excess = value - clipped if self.tail and self.tail.low <= value <= self.tail.high else 0.0
        return (clipped, gap, excess)[: self.width] if self.flagged else (clipped, excess)[: self.width]


@stored_as("text column")
@dataclass(frozen=True)
class TextColumn:
    categories: list[str]
    rarer: tuple[str, ...] = ()  # the categories that have a number but no indicator

    @property
    def width(self) -> int:
        return len(self.categories)

    @property
    def widths(self) -> tuple[int, ...]:
        return (self.width,)

    def coded(self, column: pd.Series) -> np.ndarray:
        places, names = _distinct(column)
        return np.array([self._numbers.get(name, -1) for name in names], float)[places, None]

    def coded_cell(self, value: str | None) -> tuple[float, ...]:
        return (self._numbers.get(value or "", -1),)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: code for code, name in enumerate([*self.categories, *self.rarer])}


@stored_as("encoder")
@dataclass(frozen=True)
class Encoder:
    columns: list[NumberColumn | TextColumn]
    saw_empty_rows: bool | None = None  # in training

    @classmethod
    def fit(cls, frame: pd.DataFrame, target: np.ndarray | None = None) -> Encoder:
        """`target` holds the rows' labels as real values or class indicators, if the party has them."""
        return cls([_describe(column, target) for _, column in frame.items()], bool(_empty_rows(frame).any()))

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        return self.coded(frame).indicators()

    def coded(self, frame: pd.DataFrame) -> Coded:
        widths = self._widths
        values, start = np.empty((len(frame), len(widths))), 0
        for known, (_, column) in zip(self.columns, frame.items(), strict=True):
            values[:, start : start + len(known.widths)] = known.coded(column)
            start += len(known.widths)
        return Coded(values, widths)

    def rows(self, frame: pd.DataFrame, present: np.ndarray | None = None) -> Rows:
        if not self.saw_empty_rows and (empty := _empty_rows(frame)).any():
            present = ~empty if present is None else present & ~empty
        return Rows(self.coded(frame), present)

    def row(self, cells: Sequence[Any]) -> Rows:
        """As `rows` for one row, in microseconds. A cell is a float or text, or None where it is missing."""
        pairs = zip(self.columns, cells, strict=True)
        values = [value for known, cell in pairs for value in known.coded_cell(cell)]
        present = self.saw_empty_rows or any(cell is not None for cell in cells)
        return Rows(Coded(np.array([values], float), self._widths), np.array([present]))

    @cached_property
    def _widths(self) -> tuple[int, ...]:
        return tuple(width for known in self.columns for width in known.widths)

    @cached_property
    def number_places(self) -> np.ndarray:
        """Where the numbers themselves lie among the coded columns."""
        starts = np.cumsum([0, *(len(column.widths) for column in self.columns)])[:-1]
        return starts[[isinstance(column, NumberColumn) for column in self.columns]].astype(int)

    @property
    def categories(self) -> list[slice]:
        """Where each text column's indicators lie in the matrix."""
        stops = np.cumsum([column.width for column in self.columns]).tolist()
        pairs = zip(self.columns, stops, strict=True)
        return [slice(stop - column.width, stop) for column, stop in pairs if isinstance(column, TextColumn)]


def _empty_rows(frame: pd.DataFrame) -> np.ndarray:
    empty = np.ones(len(frame), bool)
    for _, column in frame.items():
        if not empty.any():  # the first column settles most tables
            break
        missing = column.isna() if column.dtype.kind in "biuf" else column.isna() | column.isin([""])
        empty &= missing.to_numpy(bool)
    return empty


def are_codes(numbers: np.ndarray, distinct: int, words: int, cells: int) -> bool:
    """Whether a column of numbers and words is categories, as the grades K, 1, 2 and 3 are.

    It has these `numbers` among so many `distinct` values, and a word in `words` of its `cells`. A word that
    stands once is more likely a slip or a row of units.
    """
    small = bool(((numbers % 1 == 0) & (np.abs(numbers) < 100)).all())
    return small and distinct <= min(FEW_CODES, cells / 4) and words > distinct - len(numbers)


def _describe_numbers(column: pd.Series, target: np.ndarray | None) -> NumberColumn:
    held = column.notna().to_numpy()
    known = (column if held.all() else column[held]).to_numpy(float)
    fences = Fences.around(known, target if target is None or held.all() else target[held])
    tail = Fences.around_tail(known) if target is None and fences.wild(known).any() else fences
    median = float(np.median(known)) if known.size else 0.0
    return NumberColumn(median, 0 < known.size < len(column), fences, None if tail == fences else tail)


def _describe(column: pd.Series, target: np.ndarray | None) -> NumberColumn | TextColumn:
    if column.dtype.kind in "biuf":
        return _describe_numbers(column, target)
    places, names = _distinct(column)
    counts: Counter[str] = Counter()
    for name, count in zip(names, np.bincount(places).tolist(), strict=True):
        counts[name] += count  # a gap and an empty cell have one name
    commonest = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:MAX_CODES]
    rarer = tuple(name for name, _ in commonest[MAX_CATEGORIES:])
    return TextColumn([name for name, _ in commonest[:MAX_CATEGORIES]], rarer)


def _distinct(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the column's distinct cells, and those as text."""
    if column.dtype == object:  # it may hold 1 and True, which are equal until they are text
        column = _text(column)
    places, cells = column.factorize(use_na_sentinel=False)
    return places, _text(cells.to_series()).tolist()


def _text(column: pd.Series) -> pd.Series:
    return column.astype(object).where(column.notna(), "").astype(str)
