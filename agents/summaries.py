"""Several rows for an ID, such as a customer's payments, reduced at home to one row of summaries.

Training settles a recipe, which is plain data and stays in the agent's part of the model: the kind of each
column, and the categories whose shares are kept. An ID's summaries depend only on its rows, in any order.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from colonnade.errors import InputError

MOST_SHARES = 12  # a text column with up to so many categories gets the share of each

Recipe = dict[str, dict[str, Any]]
Arrays = Mapping[str, np.ndarray]  # numbers with NaN, or text with None


def recipe_of(arrays: Arrays, kinds: Mapping[str, str]) -> Recipe:
    found = {name: set(arrays[name]) - {None} for name, kind in kinds.items() if kind == "text"}
    few = {name: sorted(words) for name, words in found.items() if len(words) <= MOST_SHARES}
    return {"columns": dict(kinds), "categories": few}


def summarize(
    arrays: Arrays, groups: np.ndarray, recipe: Recipe, quote: bool = True
) -> dict[str, np.ndarray]:
    """A row for each group, which are numbered from 0. Without `quote`, no name holds a category."""
    counts = np.bincount(groups).astype(float)
    summaries = {"count": counts}
    for name, kind in recipe["columns"].items():
        if kind == "text":
            own = _of_text(arrays[name], groups, counts, recipe["categories"].get(name, ()), quote)
        elif kind != "ignored":
            own = _of_numbers(arrays[name], groups, dates=kind == "date")
        else:
            continue
        summaries |= {f"{name}: {title}": values for title, values in own}
    return summaries


def _of_numbers(values: np.ndarray, groups: np.ndarray, dates: bool) -> Iterator[tuple[str, np.ndarray]]:
    order = np.argsort(values)  # a sum's last bit depends on the order of its terms
    grouped = pd.Series(values[order]).groupby(groups[order])
    least, most = grouped.min(), grouped.max()
    if dates:
        found = {"first": least, "last": most, "days between": most - least}
    else:
        found = {"mean": grouped.mean(), "sum": grouped.sum(min_count=1), "min": least, "max": most}
        found["sd"] = grouped.std(ddof=0)
    return ((title, column.to_numpy(float)) for title, column in found.items())


def _of_text(
    words: np.ndarray, groups: np.ndarray, counts: np.ndarray, shared: list[str], quote: bool
) -> Iterator[tuple[str, np.ndarray]]:
    codes, names = pd.factorize(words, sort=True)
    known = codes >= 0
    pairs, times = np.unique(groups[known] * len(names) + codes[known], return_counts=True)
    group, code = np.divmod(pairs, max(len(names), 1))
    order = np.lexsort((code, -times, group))  # a tie goes to the first in the alphabet
    best = order[np.unique(group[order], return_index=True)[1]]
    commonest = np.full(len(counts), None, object)
    commonest[group[best]] = names[code[best]]
    yield "commonest", commonest
    yield "distinct", np.bincount(group, minlength=len(counts)).astype(float)
    for number, word in enumerate(shared, 1):
        yield f"share of {word}" if quote else f"share {number}", np.bincount(groups, words == word) / counts


def learn_recipe(frame: pd.DataFrame) -> Recipe:
    """For a user's own frame, whose dtypes say what its columns are."""
    kinds = dict.fromkeys("biuf", "number") | {"M": "date", "m": "duration"}
    found = {str(name): kinds.get(column.dtype.kind, "text") for name, column in frame.items()}
    return recipe_of(_arrays(frame, found), found)


def summarize_frame(frame: pd.DataFrame, recipe: Recipe) -> pd.DataFrame:
    """From a frame with the IDs as its index, to one with each ID once, in the order of first appearance."""
    groups = frame.index.factorize(use_na_sentinel=False)[0]
    summaries = summarize(_arrays(frame, recipe["columns"]), groups, recipe)
    return pd.DataFrame(summaries, frame.index[~frame.index.duplicated()])


def _arrays(frame: pd.DataFrame, kinds: Mapping[str, str]) -> dict[str, np.ndarray]:
    arrays, frame = dict[str, np.ndarray](), frame.rename(columns=str)
    for name, kind in kinds.items():
        if name not in frame.columns:
            raise InputError(f"there is no column {name!r} to summarize")
        column = frame[name]
        try:
            if kind == "date":
                column = (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
            elif kind == "duration":
                column = pd.to_timedelta(column).dt.total_seconds()
            if kind == "text":
                arrays[name] = column.astype(str).to_numpy(object, copy=True)
                arrays[name][column.isna().to_numpy()] = None
            else:
                arrays[name] = column.to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"column {name!r} held a {kind} in each row in training: {error}") from error
    return arrays
