"""From a party's columns to a matrix of finite numbers, by statistics of the training rows alone.

A missing number becomes the median, and is flagged where training had gaps too. Text becomes a category's
number, and for learners that need them one indicator for each of the commonest categories. A rare or unseen
category is none of them, and a gap is a category. A wild number is clipped (see `Fences`). An agent is absent
for a row in which it has no value at all, unless it was trained on such rows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from colonnade.agents.coded import Coded
from colonnade.agents.model import Rows
from colonnade.plugins import stored_as

GAP = 5  # a training cell is far past an empty stretch of so many times the span of the nearer values
REACH = 20  # and a new row's cell so many spans beyond them, which leaves a trend room to go on
MARGIN = 0.05  # of the span: how far outside the sound values a wild cell is put
MOST_WILD = 0.02  # the share of a column, at each end, that can be far
LEAST_VARIED = 10  # sound cells that must differ from their median, for their span to mean anything
LEAST_TAIL = 3  # distinct far values that may be a tail, where no labels can tell
FOLDS = 5
JUDGED_ROWS = 20_000  # at most, beside the far ones
MAX_CATEGORIES = 100  # with an indicator each
MAX_CODES = 60_000  # with a number each
FEW_CODES = 20  # distinct values, up to which a mix of whole numbers and words is taken for categories


@stored_as("fences")
@dataclass(frozen=True)
class Fences:
    """Outliers: numbers so far from the rest of their column that they would set its scale.

    One wrong cell, a slipped decimal point or a code for "unknown", erases its column for whatever
    standardizes or rounds it: a linear learner, a network, a codec. So it is clipped to just outside the
    other values, where a tree can still single it out. But a far value may be real, like a large order, and
    then clipping it ruins the model. Held-out error decides which it is. All other cells stay exactly as they
    are.
    """

    least: float  # of the sound training values
    most: float
    low: float  # a cell outside `low` to `high` is wild
    high: float

    @classmethod
    def around(cls, known: np.ndarray, target: np.ndarray | None = None) -> Fences:
        """From a column's training values, of which none is missing.

        Far values that help to predict the `target` (rows x outputs) are sound. Without one, none is.
        """
        if not known.size:
            return cls(0.0, 0.0, 0.0, 0.0)
        values = np.sort(known)
        first, last = _near(values)
        if target is not None and (first, last) != (0, len(values) - 1):
            first, last = _borne_out(values, target[known.argsort(kind="stable")], first, last)
        return cls.between(values, first, last)

    @classmethod
    def around_tail(cls, known: np.ndarray) -> Fences:
        """As `around`, with the nearest group of far values at each end, if that is more than a stray few."""
        values = np.sort(known)
        first, last = near = _near(values)
        below = next(_lower_ends(values, *near), first)
        above = next(_upper_ends(values, *near), last)
        first = below if len(np.unique(values[below:first])) >= LEAST_TAIL else first
        last = above if len(np.unique(values[last + 1 : above + 1])) >= LEAST_TAIL else last
        return cls.between(values, first, last)

    @classmethod
    def between(cls, values: np.ndarray, first: int, last: int) -> Fences:
        """Of sorted values, those from place `first` to `last` are sound."""
        least, most = float(values[first]), float(values[last])
        few = int(MOST_WILD * (last - first))
        span, central = most - least, float(values[last - few]) - float(values[first + few])
        # The heavier a column's tail, the further past its largest value the next may lie.
        reach = REACH * span * max(span / central / 2 if central else 1, 1)
        low = max(least - reach, least / 2 + values[first - 1] / 2) if first else least - reach
        high = min(most + reach, most / 2 + values[last + 1] / 2) if last + 1 < len(values) else most + reach
        return cls(least, most, float(low), float(high))

    def wild(self, values: np.ndarray) -> np.ndarray:
        return (values < self.low) | (values > self.high)

    def clipped(self, values: np.ndarray) -> np.ndarray:
        margin = MARGIN * (self.most - self.least)
        return np.where(self.wild(values), values.clip(self.least - margin, self.most + margin), values)


def _near(values: np.ndarray) -> tuple[int, int]:
    """The places of the first and the last value that is not far, among sorted ones."""
    if len(values) <= LEAST_VARIED:
        return 0, len(values) - 1
    few = max(int(MOST_WILD * len(values)), 1)
    first, last = few, len(values) - 1 - few
    if np.count_nonzero(values != values[len(values) // 2]) < LEAST_VARIED + 2 * few:
        # In a sparse column the ends are all that there is, so only a single cell can stand out from them.
        first, last = 1, len(values) - 2
    while (reached := _reached(values, first, last)) != (first, last):
        first, last = reached
    near = values[first : last + 1]
    varied = np.count_nonzero(near != near[len(near) // 2])
    return (first, last) if varied >= LEAST_VARIED else (0, len(values) - 1)


def _reached(values: np.ndarray, first: int, last: int) -> tuple[int, int]:
    """The places of the outermost values within `GAP` spans of those from `first` to `last`."""
    reach = GAP * (float(values[last]) - float(values[first]))
    below = int(values.searchsorted(float(values[first]) - reach))
    return below, int(values.searchsorted(float(values[last]) + reach, "right")) - 1


def _upper_ends(values: np.ndarray, first: int, last: int) -> Iterator[int]:
    """The last place of each group of far values above `last`, from the nearest outwards."""
    while last + 1 < len(values):
        last += 1
        while (above := _reached(values, first, last)[1]) > last:
            last = above
        yield last


def _lower_ends(values: np.ndarray, first: int, last: int) -> Iterator[int]:
    end = len(values) - 1
    return (end - place for place in _upper_ends(-values[::-1], end - last, end - first))


def _borne_out(values: np.ndarray, target: np.ndarray, first: int, last: int) -> tuple[int, int]:
    """Take in one group of far values after another, for as long as that lowers the held-out error."""
    places = np.arange(len(values))
    judged = (places < first) | (places > last) | (places % (1 + len(values) // JUDGED_ROWS) == 0)

    def is_better(wider: tuple[int, int]) -> bool:
        clipped, kept = (
            Fences.between(values, *ends).clipped(values[judged]) for ends in ((first, last), wider)
        )
        before, after = (_held_out_errors(column, target[judged]) for column in (clipped, kept))
        group = ((places >= wider[0]) & (places < first) | (places > last) & (places <= wider[1]))[judged]
        # In a column that says little either way, a lower total could be chance.
        return bool(after.sum() < before.sum() and after[group].sum() < before[group].sum() / 2)

    for above in list(_upper_ends(values, first, last)):
        if not is_better((first, above)):
            break
        last = above
    for below in list(_lower_ends(values, first, last)):
        if not is_better((below, last)):
            break
        first = below
    return first, last


def _held_out_errors(column: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each row's squared error, from a straight line through the rows of the other folds."""
    folds, errors = np.arange(len(column)) % FOLDS, np.empty(len(column))
    with np.errstate(all="ignore"):  # a wild cell may overflow, which counts against it
        for fold in range(FOLDS):
            held = folds == fold
            centre, level, slope = _line(column[~held], target[~held])
            errors[held] = np.square(target[held] - level - np.outer(column[held] - centre, slope)).sum(
                axis=1
            )
    return errors


def _line(column: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """A point on the line, and its slope. Huber's weights keep other columns' tails from tilting it."""
    weights = np.ones(len(column))
    for _ in range(3):
        centre, level = np.average(column, weights=weights), np.average(target, axis=0, weights=weights)
        weighted = weights * (column - centre)
        slope = weighted @ (target - level) / (weighted @ (column - centre) or 1)
        misses = np.abs(target - level - np.outer(column - centre, slope)).sum(axis=1)
        weights = 1 / np.maximum(misses / (np.quantile(misses, 1 - MOST_WILD) or 1), 1)
    return float(centre), level, slope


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
        clipped = self.fences.clipped(values) if self.fences and self.fences.wild(values).any() else values
        excess = [np.where(self.tail.wild(values), 0, values - clipped)] if self.tail else []
        return np.column_stack([clipped, *[missing] * self.flagged, *excess])

    def coded_cell(self, value: float | None) -> tuple[float, ...]:
        gap, value = float(value is None), self.median if value is None else value
        clipped, excess = value, 0.0
        if self.fences and not self.fences.low <= value <= self.fences.high:
            clipped = float(self.fences.clipped(np.array(value)))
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
        widths = self.widths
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
        return Rows(Coded(np.array([values], float), self.widths), np.array([present]))

    @cached_property
    def widths(self) -> tuple[int, ...]:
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
