"""What a column's cells mean: numbers, dates, durations, categories or labels."""

from collections.abc import Callable, Container
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.tables.column import AmbiguousError, Column, fold, mapped, matches, without
from colonnade.experiments.tables.dates import iso_text, read_dates
from colonnade.experiments.tables.files import option
from colonnade.experiments.tables.numbers import floats, read_numbers, truth_values
from colonnade.settings import ReadOptions

TO_FLOAT = pc.CastOptions.safe(pa.float64())  # made once, for files of thousands of columns


def missing_numbers(options: ReadOptions) -> np.ndarray:
    """The codes among the words for a missing value: -999 must also match -999.0, and a typed column."""
    words = pa.array([word.strip() for word in options.missing], pa.large_string())
    return floats(words.filter(matches(words, r"[+-]?(\d+\.?\d*(e[+-]?\d+)?|inf)")))


class ValueReader:
    """For the columns of one file, whose other cells may settle how its numbers are spelt."""

    def __init__(
        self, options: ReadOptions, names: Container[str], points_in_doubt: Callable[[], bool]
    ) -> None:
        """`names` are those of the file's columns. For `points_in_doubt`, see the function of that name."""
        self._options, self._names, self._points_in_doubt = options, names, cache(points_in_doubt)

    def labels(self, column: Column, like: np.ndarray | None) -> np.ndarray:
        text = self.is_category(column.name) if like is None else like.dtype == object
        numbers = None if text else self._plain_numbers(column) or self._numbers(column, like is not None)
        if numbers is None:
            return self._classes(column)
        values = self._floats(numbers)
        if (infinite := np.isinf(values)).any():
            word = column.written[int(infinite.argmax())].as_py()
            raise InputError(
                f"{column.first(infinite)} is infinite, which a label cannot be. Correct it or, to treat it "
                f"as missing, use {option('missing', word)}."
            )
        return values

    def feature(self, column: Column, kind: str | None) -> tuple[str, np.ndarray | None]:
        """Its kind and values. `kind` is the one that a model was trained on, if any."""
        trained = kind is not None
        if kind == "verbatim":
            return kind, mapped(without(column.written, matches(column.written, "")))
        if kind == "text" or (not trained and self.is_category(column.name)):
            return "text", mapped(column.text, fold)
        if kind == "duration" or (column.timed and not trained):
            column.note("holds durations, read in seconds" if column.timed else "is taken to be in seconds")
            return "duration", self._floats(self._numbers(column, trained))
        numbers = self._plain_numbers(column) if kind != "date" else None
        if numbers is None and kind == "number":
            numbers = truth_values(column)
        if numbers is None and kind != "number" and (days := read_dates(column, trained)) is not None:
            column.note("holds dates, read as days since 1970")
            return "date", days
        if numbers is not None or (numbers := self._numbers(column, trained)) is not None:
            values = self._floats(numbers)
            if (infinite := np.isinf(values)).any():
                first = column.place(int(infinite.argmax()))
                column.note(f"has {infinite.sum()} infinite value(s), the first on {first}, read as missing")
                values[infinite] = np.nan
            if not trained and np.isnan(values).all():
                column.note("is empty, and is ignored")
                return "ignored", None
            return "number", values
        words = mapped(column.text, fold)
        filled, distinct = len(words) - column.text.null_count, len(set(words) - {None})
        if filled >= 10 and distinct >= 0.9 * filled:
            column.note(
                f"looks like an ID ({distinct} distinct values in {filled}), and is ignored. To use it as "
                f"categories, use {option('text', column.name)}."
            )
            return "ignored", None
        return "text", words

    def clean_text(self, column: Column) -> np.ndarray:
        """Text that default options read back to the same values."""
        try:
            if not self.is_category(column.name):
                if (days := read_dates(column, trained=False)) is not None:
                    return iso_text(days)
                if (numbers := self._numbers(column, trained=False)) is not None:
                    text = mapped(column.text if column.typed else numbers)
                    text[np.isnan(self._floats(numbers))] = None
                    return text
        except AmbiguousError:
            raise  # written out unchanged, away from its file, the column might no longer look ambiguous
        except InputError:
            pass  # the column may never be used; if it is, reading the copy gives the same error
        return mapped(column.text)

    def is_category(self, column: str) -> bool:
        # One set of options may serve several files, so a name that this file lacks is no error.
        return any(
            name == column or (name not in self._names and fold(name) == fold(column))
            for name in self._options.text
        )

    def _numbers(self, column: Column, trained: bool) -> pa.Array | None:
        return read_numbers(column, trained, self._points_in_doubt)

    def _plain_numbers(self, column: Column) -> pa.Array | None:
        """A short cut for the commonest column: bare numbers, which no option could read in another way."""
        options = column.options
        if column.typed or options.decimal == "," or options.date_format or options.missing:
            return None
        try:
            float(column.cells[0].as_py() or 0)  # failing on a whole column of words is slow
            numbers = pc.call_function("cast", [column.cells], TO_FLOAT)
        except ValueError:
            return None
        return None if self._points_in_doubt() else numbers

    def _floats(self, numbers: pa.Array) -> np.ndarray:
        values = floats(numbers)
        if self._options.missing:
            values[np.isin(values, missing_numbers(self._options))] = np.nan
        return values

    def _classes(self, column: Column) -> np.ndarray:
        counts = {
            item["values"]: item["counts"] for item in column.text.drop_null().value_counts().to_pylist()
        }
        commonest: dict[str, str] = {}
        for word in sorted(counts, key=lambda word: (-counts[word], word)):  # ties must not hang on row order
            commonest.setdefault(fold(word), word)
        if merged := [
            f"{word!r} as {commonest[fold(word)]!r}" for word in counts if commonest[fold(word)] != word
        ]:
            column.note(f"has labels that differ only by case or spacing: read {', '.join(merged[:5])}")
        if words := set(column.written.filter(column.text.is_null()).unique().to_pylist()) - {""}:
            column.note(f"has the label(s) {', '.join(map(repr, sorted(words)))}, read as missing")
        return mapped(column.text, lambda word: commonest[fold(word)])
