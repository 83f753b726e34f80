"""What the four estimators share: scikit-learn's checks of `X` and `y`, and members that can be tuned."""

import inspect
import warnings
from contextlib import suppress
from numbers import Integral, Number
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from colonnade.agents.columns import are_codes
from colonnade.errors import InputError
from colonnade.experiments.tables import as_text_column

MOST_FRACTIONS = 20  # a target with more distinct fractions than this is a measurement, not classes


class TableEstimator(BaseEstimator):
    """Each of `_members` is a parameter under its name, and its own parameters are `name__key`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that is newer than the pickle gets its default."""
        parameters = inspect.signature(type(self)).parameters.values()
        super().__setstate__({p.name: p.default for p in parameters if p.default is not p.empty} | state)

    def _members(self) -> list[tuple[str, Any]]:
        """The list's members by name. It must not fail, as parameters are only checked at `fit`."""
        raise NotImplementedError

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        for name, member in self._members() if deep else ():
            params.setdefault(name, member)
            if hasattr(member, "get_params") and not isinstance(member, type):
                params |= {f"{name}__{key}": value for key, value in member.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        own = {key: params.pop(key) for key in self.get_params(deep=False) if key in params}
        super().set_params(**own)
        members = self._members()
        if any(name in params for name, _ in members):
            self._relist([(name, params.pop(name, member)) for name, member in members])
        return super().set_params(**params)

    def _relist(self, members: list[tuple[str, Any]]) -> None:
        raise NotImplementedError

    def _learn_table(self, X: Any) -> pd.DataFrame:
        frame = checked_table(self, X, reset=True)
        self._text = text_columns(frame)
        return typed(frame, self._text)

    def _table(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return typed(checked_table(self, X, reset=False), self._text)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def favouring(probabilities: np.ndarray, decisions: np.ndarray) -> np.ndarray:
    """Raise the winner of a tie by the last bit, since scikit-learn expects `predict` to be the argmax."""
    rows = np.flatnonzero(probabilities.argmax(axis=1) != decisions)
    probabilities[rows, decisions[rows]] = np.nextafter(probabilities[rows].max(axis=1), 1)
    return probabilities


def checked_table(estimator: Any, X: Any, reset: bool) -> pd.DataFrame:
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
        {i: (as_text_column if words else as_numbers)(column) for i, (words, (_, column)) in enumerate(pairs)}
    )


def read_values(y: Any, frame: pd.DataFrame) -> np.ndarray:
    return check_array(as_vector(y, frame), dtype=float, ensure_2d=False, input_name="y")


def read_classes(y: Any, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The classes as they were given, sorted where they have an order, and each row's class number."""
    labels = as_vector(y, frame)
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


def read_seed(random_state: Any) -> int:
    generator = check_random_state(random_state)
    return int(random_state) if isinstance(random_state, Integral) else int(generator.randint(2**31))


def as_vector(y: Any, frame: pd.DataFrame) -> np.ndarray:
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


def as_numbers(column: pd.Series) -> np.ndarray:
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


def check_finite(frame: pd.DataFrame) -> None:
    numbers = frame.infer_objects().select_dtypes("floating")
    if (infinite := np.isinf(numbers.to_numpy(float, na_value=0)).any(axis=0)).any():
        raise InputError(
            f"column {numbers.columns[infinite][0]!r} holds infinite values; make them NaN or finite"
        )
