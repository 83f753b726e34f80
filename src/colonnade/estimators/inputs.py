"""From what users hand to `fit` and `predict` to columns of numbers or text, outcomes, and a seed.

A column's kind is settled at `fit` and held at `predict`, so a batch's own dtypes never change an answer.
"""

import warnings
from collections.abc import Collection
from contextlib import suppress
from numbers import Integral, Number
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_array, check_consistent_length, column_or_1d, validate_data

from colonnade.agents.columns import are_codes
from colonnade.errors import InputError
from colonnade.protocol.session.simulation import Examples

MOST_FRACTIONS = 20  # a target with more distinct fractions than this is a measurement, not classes
LEAST_GROUPS = 5  # one for each fold


def read_table(estimator: Any, X: Any, reset: bool) -> pd.DataFrame:
    """`X` as a frame. With `reset` the estimator learns its names and width; otherwise they are checked."""
    least = 2 if reset else 1
    if isinstance(X, pd.DataFrame):
        if len(X) < least or not X.shape[1]:
            raise InputError(f"X has {len(X)} sample(s) and {X.shape[1]} column(s), which is too few")
        frame = X
    else:
        array = check_array(
            X, dtype=None, ensure_all_finite=False, ensure_min_samples=least, estimator=estimator
        )
        frame = pd.DataFrame(array, copy=False)
        if array.dtype.kind in "OU":  # one dtype has to serve all of an array's columns, so it says nothing
            frame = frame.apply(_parsed)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return frame


def text_columns(frame: pd.DataFrame) -> list[bool]:
    return [_is_text(column) for _, column in frame.items()]


def typed(frame: pd.DataFrame, text: list[bool]) -> pd.DataFrame:
    """The frame with every column either floats or categories, as `text` says."""
    if not any(text) and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in set(frame.dtypes)):
        values = frame.to_numpy(float)
        if not np.isinf(values).any():
            return pd.DataFrame(values, copy=False)
    pairs = zip(text, frame.items(), strict=True)
    return pd.DataFrame(
        {i: (as_text if words else _numbers)(column) for i, (words, (_, column)) in enumerate(pairs)}
    )


def read_values(y: Any, frame: pd.DataFrame) -> np.ndarray:
    return check_array(_vector(y, frame), dtype=float, ensure_2d=False, input_name="y")


def read_classes(y: Any, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The classes as they were given, sorted where they have an order, and each row's class number."""
    labels = _vector(y, frame)
    if pd.isna(labels).any() or (labels.dtype.kind == "f" and np.isinf(labels).any()):
        raise InputError("y has missing or infinite labels; leave those rows out")
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        codes, classes = pd.factorize(labels)
    if labels.dtype.kind == "f" and (classes % 1).any() and len(classes) > MOST_FRACTIONS:
        raise InputError("Unknown label type: continuous. y holds measurements, so use a regressor")
    if len(classes) < 2:
        raise InputError(f"y has only one class, {classes.tolist()[0]!r}; a classifier needs two or more")
    return classes, codes


def read_examples(
    frame: pd.DataFrame, y: Any, classify: bool, sample_weight: Any = None, groups: Any = None
) -> tuple[pd.DataFrame, np.ndarray, Examples]:
    """The rows that have any weight, their classes (none for regression), and their labels."""
    y, weights = _vector(y, frame), None
    groups = None if groups is None else _vector(groups, frame)
    if sample_weight is not None:
        weights = check_array(sample_weight, dtype=float, ensure_2d=False, input_name="sample_weight")
        if weights.shape != y.shape or weights.min() < 0 or np.count_nonzero(weights) < 2:
            raise InputError(
                "sample_weight needs a number for each row: none below zero, and two or more above"
            )
        kept = weights > 0
        if classify and len(pd.unique(y[kept])) < 2:
            raise InputError("the rows whose sample_weight is above zero are all of one class")
        frame, y, weights = frame[kept], y[kept], weights[kept] / weights.max()
        groups = None if groups is None else groups[kept]
    if groups is not None:
        groups = pd.factorize(groups)[0]
        if groups.min() < 0 or groups.max() + 1 < LEAST_GROUPS:
            raise InputError(f"groups needs a value for every row, and {LEAST_GROUPS} or more distinct ones")
    classes, outcomes = read_classes(y, frame) if classify else (np.zeros(0), read_values(y, frame))
    return frame, classes, Examples(outcomes, len(classes), weights=weights, groups=groups)


def as_list(names: str | Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def read_seed(random_state: Any) -> int:
    generator = check_random_state(random_state)
    return int(random_state) if isinstance(random_state, Integral) else int(generator.randint(2**31))


def _vector(y: Any, frame: pd.DataFrame) -> np.ndarray:
    if y is None:
        raise InputError("this estimator requires y to be passed, but the target y is None")
    array = np.asarray(y)
    if isinstance(y, list) and array.dtype.kind == "U" and len(set(map(type, y))) > 1:
        array = np.array(y, object)  # NumPy would turn the numbers among them into text
    array = column_or_1d(array, warn=True)
    check_consistent_length(frame, array)
    return array


def _parsed(column: pd.Series) -> pd.Series:
    with suppress(TypeError, ValueError):
        return column.astype(float)
    return column


def _is_text(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    if column.dtype.kind in "biufcmM":
        return False
    known = column.dropna()
    cells = known.astype(str)
    numbers = pd.to_numeric(cells, errors="coerce")
    words = int(numbers.isna().sum())
    if words and are_codes(numbers.dropna().unique(), cells.nunique(), words, len(cells)):
        return True
    if known.empty or any(isinstance(value, Number | np.bool_) for value in known):
        return False
    if numbers.notna().mean() > 0.5:
        warnings.warn(
            f"column {column.name!r} is text, though most of it reads as numbers, and is used as categories; "
            "convert it with pandas.to_numeric, or to the category dtype if that is what you mean",
            stacklevel=2,
        )
    return True


def _numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "c":
        raise InputError(f"Complex data not supported, as in column {column.name!r}")
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds() / 86_400
    try:
        values = column.astype(object).where(column.notna(), np.nan).to_numpy(float)
    except ValueError as error:
        raise InputError(f"column {column.name!r} holds numbers, but also text: {error}") from error
    if np.isinf(values).any():
        raise InputError(f"column {column.name!r} holds infinite values; make them NaN or finite")
    return values


def as_text(column: pd.Series) -> pd.Series:
    """A gap turns a column of whole numbers into floats, and 7.0 must remain the category 7."""
    codes, values = pd.factorize(column)
    names = [str(int(v) if isinstance(v, float | np.floating) and v % 1 == 0 else v) for v in values]
    return pd.Series(np.array([*names, None], object)[codes], dtype=object)
