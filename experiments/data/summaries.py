"""Several rows for an ID, such as a customer's payments, reduced at home to one row of summaries.

Training settles a recipe, which is plain data and stays in the agent's part of the model: the kind of each
column, and the categories whose shares are kept. An ID's summaries depend only on its rows, in any order.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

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
        if kind in ("text", "verbatim"):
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
