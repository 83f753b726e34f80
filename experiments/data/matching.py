"""Lining one file's rows up with another's, by IDs or by their order, with one row for each ID."""

import heapq
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.data.by_time import row_starts, unaligned_notes
from colonnade.experiments.tables import (
    DOUBTFUL,
    JOINT,
    MICROSECONDS,
    NUMBERS,
    Ids,
    Key,
    Table,
    Times,
    check_styles,
    doubt,
    key_columns,
    spoken,
)
from colonnade.protocol.session.handshake import Matcher
from colonnade.protocol.wire import FUSION
from colonnade.settings import ReadOptions

MOST_SHARES = 12  # a text column with up to so many categories gets the share of each
Recipe = dict[str, dict[str, Any]]
Arrays = Mapping[str, np.ndarray]  # numbers with NaN, or text with None


def align(
    own: Ids | np.ndarray,
    wanted: Ids | np.ndarray | None,
    table: Table,
    other: str,
    may_lack_all: bool = False,
) -> np.ndarray:
    """Where each wanted ID is among a table's own, or -1."""
    assert wanted is not None
    own, wanted = Ids.of_text(own, table.options), Ids.of_text(wanted, table.options)
    places = own.places_of(wanted)
    on_times = time_notes(own, wanted, places, table.name, other)
    spare = np.ones(len(own), bool)
    spare[places[places >= 0]] = False
    near = near_misses(own[spare], wanted[places < 0])
    hint = "but for letter case, leading zeros or a trailing .0; IDs are compared as text"
    if (places < 0).all() and (near or on_times or not may_lack_all):
        raise InputError(
            f"no IDs in common: {table.name} has {len(own):,}, such as {samples(own)}, and {other} has "
            f"{len(wanted):,}, such as {samples(wanted)}."
            + (f" {near:,} would match {hint}." if near else "")
            + "".join(f" {note}" for note in on_times)
        )
    table.notes += on_times
    if near:
        table.notes.append(f"{table.name}: {near:,} unmatched ID(s) would match {other} {hint}")
    return places


def time_notes(own: Ids, wanted: Ids, places: np.ndarray, file: str, other: str) -> list[str]:
    """On IDs that are times, and were matched to these `places`. Those that must not be are refused."""
    if own.timed is None or wanted.timed is None:
        pairs = ((file, own, wanted), (other, wanted, own))
        unread = [name for name, ids, theirs in pairs if DOUBTFUL in ids.styles and theirs.timed is not None]
        return list(map(doubt, unread)) if (places < 0).all() else []
    check_styles({file: own.styles, other: wanted.styles})
    if not (own.timed.whole and wanted.timed.whole):
        return []
    seconds = (ids.cells.to_numpy() / MICROSECONDS for ids in (own.timed, wanted.timed))
    return unaligned_notes(next(seconds), next(seconds), places >= 0, file, other)


class TimeMatcher(Matcher):
    """For the fusion rank. Where all lists hold times, it matches them as instants."""

    def __init__(self, files: Mapping[int, tuple[str, ReadOptions]]) -> None:
        """Each party's file and its options, by rank."""
        self._files, self.notes = files, list[str]()

    def match(self, wanted: Any, offered: Mapping[int, np.ndarray]) -> tuple[Any, list[np.ndarray]]:
        lists = {rank: self._read(rank, ids) for rank, ids in offered.items()}
        if wanted is None:
            first, other = next(iter(lists.values())), self._files[next(iter(lists))][0]
            union = reduce(Ids.followed_by, lists.values()).grouped()[0]
        else:
            first, other = self._read(FUSION, wanted), self._files[FUSION][0]
            union = first
        for rank, own in lists.items():
            if own.styles or own.timed:
                self.notes += time_notes(own, first, own.places_of(first), self._files[rank][0], other)
        return union if wanted is None else wanted, [own.places_of(union) for own in lists.values()]

    def rows_by_time(
        self, offered: Mapping[int, np.ndarray], skews: Mapping[int, float]
    ) -> tuple[np.ndarray, Times]:
        """Under `--align time` with no list: the rows' IDs, each as some file has it, and their times."""
        times = {}
        for rank, ids in offered.items():
            file, options = self._files[rank]
            times[file, rank] = Table.from_frame(pd.DataFrame({"ID": ids}), file, options).times("ID")
        check_styles({file: own.styles for (file, _), own in times.items()})
        values = [own.values for own in times.values()]
        starts = row_starts(values, [skews[rank] for rank in offered])
        numbers = next(iter(times.values())).styles & {NUMBERS}
        return np.concatenate(list(offered.values()))[starts], Times(np.concatenate(values)[starts], numbers)

    def compared(self, rank: int, ids: Any) -> np.ndarray:
        return np.asarray(self._read(rank, ids).compared)

    def _read(self, rank: int, ids: Any) -> Ids:
        return Ids.of_text(ids, self._files[rank][1], self._files[rank][0])


def near_misses(some: Ids | np.ndarray, others: Ids | np.ndarray) -> int:
    some, others = _as_ids(some), _as_ids(others)
    if not len(some) or not len(others) or (some.whole and others.whole):
        return 0
    return int(pc.sum(pc.is_in(some.loosely().unique(), others.loosely())).as_py())


def samples(ids: Iterable[str]) -> str:
    return ", ".join(repr(spoken(id)) for id in heapq.nsmallest(3, ids, key=lambda id: (len(id), id)))


def same_length(rows: Mapping[str, int]) -> int:
    """The number of rows of files that are matched by their order."""
    if len(set(rows.values())) > 1:
        raise InputError(
            "--align order needs the same number of rows in every file, but "
            f"{', '.join(f'{file} has {count:,}' for file, count in rows.items())}. A blank line is no row, "
            "so write NA for a missing value; or give the files an ID column, and use --id."
        )
    return next(iter(rows.values()))


def id_columns(key: Key, ids: np.ndarray) -> dict[str, np.ndarray]:
    """IDs as the columns that they were read from."""
    names, first = key_columns(key), str(ids[0]) if len(ids) else ""
    if len(names) == 1 or JOINT not in first:
        return {key: ids}
    return dict(zip(names, np.array([id.split(JOINT) for id in ids], object).T, strict=True))


def one_row_each(table: Table, key: Key, values: Mapping[str, np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Of these rows, the first with each ID. The others must agree with it in the `values` of each column."""
    groups = pd.factorize(table.identifiers(key, repeats=True).grouped()[1][rows])[0]
    first = rows[np.unique(groups, return_index=True)[1]]
    for name, column in values.items():
        if (differs := column[rows] != column[first[groups]]).any():
            pair = np.array([first[groups[differs.argmax()]], rows[differs.argmax()]])
            raise InputError(
                f"{table.name}: rows with the same ID differ in {name!r} ({table.places(name, pair)}), and "
                "--many summarize needs one for each ID. If each row is a case of its own, name it by "
                "several columns, with --id COL,COL."
            )
    return first


def label_places(
    table: Table, ids: Ids | np.ndarray | None, count: int, key: Key | None, many: str | None = None
) -> np.ndarray:
    """Where each of `count` answered rows is among the labels, or -1: by their `key`, or else row by row.

    `many` is the target of a run whose IDs may have several rows. Each ID then counts once.
    """
    if not key and len(table) != count:
        raise InputError(
            f"{table.name} has {len(table):,} rows and the table {count:,}; without IDs, labels are matched "
            "row by row"
        )
    if not key:
        places = np.arange(count)
        if not many or ids is None:
            return places
        places[table.labels(many).isna().to_numpy()] = -1
    elif many:
        labels = table.labels(many).to_numpy()
        rows = one_row_each(table, key, {many: labels}, np.flatnonzero(pd.notna(labels)))
        own = table.identifiers(key, repeats=True)[rows]
        places = np.r_[rows, -1][align(own, ids, table, "the predicted rows")]
    else:
        return align(table.identifiers(key), ids, table, "the predicted rows")
    found = np.flatnonzero(places >= 0)
    places[found[pd.Index(np.asarray(ids)[found]).duplicated()]] = -1
    return places


def _as_ids(ids: Ids | np.ndarray) -> Ids:
    return ids if isinstance(ids, Ids) else Ids(pa.array(ids, pa.large_string()))


def recipe_of(arrays: Arrays, kinds: Mapping[str, str]) -> Recipe:
    found = {name: set(arrays[name]) - {None} for name, kind in kinds.items() if kind == "text"}
    few = {name: sorted(words) for name, words in found.items() if len(words) <= MOST_SHARES}
    return {"columns": dict(kinds), "categories": few}


def summarize(
    arrays: Arrays, groups: np.ndarray, recipe: Recipe, quote: bool = True
) -> dict[str, np.ndarray]:
    """Several rows for an ID, such as a customer's payments, reduced at home to one row of summaries.

    Training settles a recipe, which is plain data and stays in the agent's part of the model: the kind of
    each column, and the categories whose shares are kept. An ID's summaries depend only on its rows, in any
    order.

    A row for each group, which are numbered from 0. Without `quote`, no name holds a category.
    """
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
