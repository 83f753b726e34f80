"""From a party's columns to a matrix of finite numbers, by statistics of the training rows alone.

A missing number becomes the median, and is flagged where training had gaps too. Text becomes one
indicator for each common category; a rare or unseen category is none of them, and a gap is a category.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from colonnade.agents.model import Rows
from colonnade.storable import stored_as

if TYPE_CHECKING:
    import pandas as pd

MAX_CATEGORIES = 100


@stored_as("number column")
@dataclass(frozen=True)
class NumberColumn:
    median: float
    flagged: bool

    @property
    def width(self) -> int:
        return 1 + self.flagged

    def encode(self, column: pd.Series) -> np.ndarray:
        values = column.to_numpy(float, na_value=np.nan)
        missing = np.isnan(values)
        return np.column_stack([np.where(missing, self.median, values), missing][: self.width])


@stored_as("text column")
@dataclass(frozen=True)
class TextColumn:
    categories: list[str]

    @property
    def width(self) -> int:
        return len(self.categories)

    def encode(self, column: pd.Series) -> np.ndarray:
        codes = _text(column).map({name: code for code, name in enumerate(self.categories)})
        return codes.to_numpy(float, na_value=-1)[:, None] == np.arange(self.width)


@stored_as("encoder")
@dataclass(frozen=True)
class Encoder:
    columns: list[NumberColumn | TextColumn]

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> Encoder:
        return cls([_describe(column) for _, column in frame.items()])

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        pairs = zip(self.columns, frame.items(), strict=True)
        return np.hstack([known.encode(column) for known, (_, column) in pairs], dtype=float)

    def rows(self, frame: pd.DataFrame, present: np.ndarray | None = None) -> Rows:
        return Rows(self.encode(frame), present)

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
    counts = _text(column).value_counts()
    commonest = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:MAX_CATEGORIES]
    return TextColumn([name for name, _ in commonest])


def _text(column: pd.Series) -> pd.Series:
    return column.astype(object).where(column.notna(), "").astype(str)
