"""From a party's columns to a matrix of finite numbers, by statistics of the training rows alone.

A missing number becomes the median, and is flagged where training had gaps too. Text becomes a category's
number, and for learners that need them one indicator for each of the commonest categories. A rare or unseen
category is none of them, and a gap is a category.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.model import Rows
from colonnade.storable import stored_as

if TYPE_CHECKING:
    import pandas as pd

MAX_CATEGORIES = 100  # with an indicator each
MAX_CODES = 5000  # with a number each


@stored_as("number column")
@dataclass(frozen=True)
class NumberColumn:
    median: float
    flagged: bool

    @property
    def width(self) -> int:
        return 1 + self.flagged

    @property
    def widths(self) -> tuple[int, ...]:
        return (0,) * self.width

    def coded(self, column: pd.Series) -> np.ndarray:
        values = column.to_numpy(float, na_value=np.nan)
        missing = np.isnan(values)
        return np.column_stack([np.where(missing, self.median, values), missing][: self.width])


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
        numbers = {name: code for code, name in enumerate([*self.categories, *self.rarer])}
        places, names = _distinct(column)
        return np.array([numbers.get(name, -1) for name in names], float)[places, None]


@stored_as("encoder")
@dataclass(frozen=True)
class Encoder:
    columns: list[NumberColumn | TextColumn]

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> Encoder:
        return cls([_describe(column) for _, column in frame.items()])

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        return self.coded(frame).indicators()

    def coded(self, frame: pd.DataFrame) -> Coded:
        widths = tuple(width for known in self.columns for width in known.widths)
        values, start = np.empty((len(frame), len(widths))), 0
        for known, (_, column) in zip(self.columns, frame.items(), strict=True):
            values[:, start : start + len(known.widths)] = known.coded(column)
            start += len(known.widths)
        return Coded(values, widths)

    def rows(self, frame: pd.DataFrame, present: np.ndarray | None = None) -> Rows:
        return Rows(self.coded(frame), present)

    @property
    def categories(self) -> list[slice]:
        """Where each text column's indicators lie in the matrix."""
        stops = np.cumsum([column.width for column in self.columns]).tolist()
        pairs = zip(self.columns, stops, strict=True)
        return [slice(stop - column.width, stop) for column, stop in pairs if isinstance(column, TextColumn)]


def _describe(column: pd.Series) -> NumberColumn | TextColumn:
    if column.dtype.kind in "biuf":
        known = column.dropna().to_numpy(float)
        return NumberColumn(float(np.median(known)) if known.size else 0.0, 0 < known.size < len(column))
    places, names = _distinct(column)
    counts: Counter[str] = Counter()
    for name, count in zip(names, np.bincount(places).tolist(), strict=True):
        counts[name] += count  # a gap and an empty cell have one name
    commonest = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:MAX_CODES]
    rarer = tuple(name for name, count in commonest[MAX_CATEGORIES:] if count > 1)
    return TextColumn([name for name, _ in commonest[:MAX_CATEGORIES]], rarer)


def _distinct(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the column's distinct cells, and those as text."""
    if column.dtype == object:  # it may hold 1 and True, which are equal until they are text
        column = _text(column)
    places, cells = column.factorize(use_na_sentinel=False)
    return places, _text(cells.to_series()).tolist()


def _text(column: pd.Series) -> pd.Series:
    return column.astype(object).where(column.notna(), "").astype(str)
