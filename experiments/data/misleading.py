"""Notes on data that reads well but will mislead, each with its remedy."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pandas as pd

from colonnade.agents.columns import Fences
from colonnade.experiments.tables import fold, listed, option

ENOUGH = 20  # rows, below which a pattern may be chance
SAMPLE = 20_000  # rows on which a column is compared with the target
STRAY = " .,;:!'\"`‘’“”"  # not the signs that tell A+ from A-, or <50 from >50

Arrays = Mapping[str, np.ndarray]
Coded = tuple[str, float | None]  # a column, and what seems to be its code for a missing value
NOTED = 3  # columns that get a note of their own


def counts_rows(values: np.ndarray) -> bool:
    """Whether these are distinct whole numbers that run in even steps, or with few gaps in any order."""
    if len(values) < ENOUGH or values[0] % 1 or (values % 1 != 0).any():
        return False
    steps = np.diff(values)
    if (steps > 0).all() or (steps < 0).all():
        return bool(np.ptp(steps) == 0 or np.ptp(values) < 5 * len(values))
    return bool(np.ptp(values) < 1.5 * len(values) and np.diff(np.sort(values)).all())


def missing_codes(values: np.ndarray) -> list[float]:
    """The one or two values at either end that recur, far from all the others."""
    ends = np.fmin.reduce(values), np.fmax.reduce(values)
    if all(np.count_nonzero(values == end) < 3 for end in ends):
        return []
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    codes = []
    for inward in (slice(None), slice(None, None, -1)):
        ordered, times = distinct[inward], counts[inward]
        for size in (1, 2):
            if (
                len(ordered) >= size + 5
                and times[:size].min() >= 3
                and _apart(ordered[:size], ordered[size:])
            ):
                codes += ordered[:size].tolist()
                break
    return codes


def _apart(ends: np.ndarray, rest: np.ndarray) -> bool:
    """The more that a value looks like a code, the less far from the rest it need be."""
    code, gap, span = ends[-1], abs(rest[0] - ends[-1]), abs(rest[-1] - rest[0])
    nines = bool(re.fullmatch(r"-?9{2,}(\.9+)?", f"{code:.12g}"))
    if not nines and (ends % 1 != 0).any():
        return False
    if code <= -9 and (rest >= 0).all():
        return True
    return bool(gap > span * (3 if not nines else 1 if code < 0 else 2))


def gives_away(column: np.ndarray, outcomes: np.ndarray, classes: bool) -> bool:
    """Whether rows that are neighbours in this column all but agree in their outcome, as strangers do not.

    The rows must be in random order. Real outcomes are given as standardized ranks, so that no outlier
    decides.
    """
    if column.dtype == object:
        column = pd.factorize(column)[0]
    order = column.argsort()
    column, outcomes = column[order], outcomes[order]
    tied = (column[1:] == column[:-1]) | np.isnan(column[:-1])  # missing values come last
    steps = outcomes[1:] - outcomes[:-1]
    if 2 * np.count_nonzero(tied) > len(tied):
        steps = steps[tied]
    if not classes:
        return len(steps) >= ENOUGH and bool(steps @ steps / len(steps) < 0.002 * 2)
    shares = np.bincount(outcomes) / len(outcomes)
    by_chance = len(steps) * (1 - shares @ shares)
    borders = len(shares) - 1 if len(steps) == len(tied) else 0
    return bool(
        by_chance >= max(ENOUGH, 5 * borders) and np.count_nonzero(steps) - borders <= 0.02 * by_chance
    )


def counter_notes(file: str, columns: Arrays, kinds: Mapping[str, str]) -> list[str]:
    """The columns are in the order of their file."""
    return [
        f"{file}: column {name!r} counts the rows, and is used as a number. If it is an ID, {_drop(name)}."
        for name, column in columns.items()
        if kinds[name] == "number" and counts_rows(column)
    ]


def slow_notes(file: str, columns: Arrays) -> list[str]:
    """On columns that are filled in every so many rows, as those of a slower sensor are."""
    slow = []
    for name, column in columns.items():
        steps = np.diff(np.flatnonzero(pd.notna(column[:SAMPLE])))
        if len(steps) >= ENOUGH and (usual := np.median(steps)) > 1 and np.mean(steps == usual) > 0.8:
            slow.append(name)
    note = (
        f"{file}: only every so many rows have a value in {listed(slow)}, as from a slower sensor. To give "
        "each row the latest reading, name the column of times with --id, and add --align time."
    )
    return [note] if slow else []


def coded_columns(columns: Arrays, kinds: Mapping[str, str], quote: bool = True) -> list[Coded]:
    """Without `quote`, the codes themselves are kept back."""
    return [
        (name, code if quote else None)
        for name, column in columns.items()
        if kinds[name] in ("number", "duration")
        for code in missing_codes(column)
    ]


def code_notes(found: Iterable[Coded]) -> list[str]:
    """One note for each code, however many parties' columns have it."""
    names: dict[str, list[str]] = defaultdict(list)
    for name, code in found:
        names["" if code is None else f"{code:.12g}"].append(name)
    return [
        f"{code or 'one value'} recurs far from the other values in {listed(list(dict.fromkeys(columns)))}. "
        f"If it means a missing value, use {option('missing', code or 'VALUE')}."
        for code, columns in names.items()
    ]


def wild_label_notes(file: str, target: str, values: np.ndarray) -> list[str]:
    """A label is never changed, since it is what is being asked for."""
    wild = wild_cells(values)
    note = (
        f"{file}: the target {target!r} has {wild.sum():,} wild value(s) far outside its others, such as "
        f"{values[wild.argmax()]:.6g}. They are kept, and may rule the model and its error. If they are "
        "mistakes, mend them, or name them with --missing."
    )
    return [note] if wild.any() else []


def leak_notes(file: str, columns: Arrays, rows: np.ndarray, outcomes: np.ndarray) -> list[str]:
    """On the columns that give the target away. `rows` are the outcomes' places in the columns, or -1."""
    # A fixed shuffle, which is no part of the run's randomness: a file sorted by its target must not count.
    held = np.flatnonzero(rows >= 0)
    chosen = np.random.default_rng(0).choice(held, min(len(held), SAMPLE), replace=False)
    if len(chosen) < ENOUGH:
        return []
    rows, outcomes = rows[chosen], outcomes[chosen]
    codes, distinct = pd.factorize(outcomes)
    classes = outcomes.dtype == object or len(distinct) <= ENOUGH
    ranks = codes if classes else pd.Series(outcomes).rank().to_numpy()
    outcomes = codes if classes else ranks / ranks.std()
    return [
        f"{file}: column {name!r} alone gives the target away. If it is not known when a prediction is "
        f"needed, {_drop(name)}."
        for name, column in columns.items()
        if gives_away(column[rows], outcomes, classes)
        and (column.dtype == object or not counts_rows(column))  # which has a note already
    ]


def class_notes(file: str, target: str, classes: Iterable[str]) -> list[str]:
    alike = defaultdict(list)
    for name in dict.fromkeys(classes):
        alike[re.sub(r"^\.(?=\d)", "0.", fold(name)).strip(STRAY)].append(name)
    pairs = [" and ".join(map(repr, names)) for names in alike.values() if len(names) > 1]
    note = (
        f"{file}: the classes {'; '.join(pairs[:3])} of {target!r} differ only by punctuation, and count as "
        "different classes. If they are the same, spell them alike in the file."
    )
    return [note] if pairs else []


def _drop(name: str) -> str:
    setting = json.dumps([name], ensure_ascii=False)
    return f"leave it out with --drop {shlex.quote(name)} (in a study file: drop = {setting})"


def wild_cells(values: np.ndarray, used: np.ndarray | bool = True) -> np.ndarray:
    """A mask of those among the `used` ones."""
    known = ~np.isnan(values) & used
    return np.asarray(Fences.around(values if known.all() else values[known]).wild(values) & used)


def wild_notes(
    file: str,
    columns: Mapping[str, np.ndarray],
    used: np.ndarray | bool = True,
    places: Callable[[str, np.ndarray], str] | None = None,
    quote: bool = True,
) -> list[str]:
    """`places` says where some rows of a column are. Only the first few columns get a note each."""
    numbers = {name: column for name, column in columns.items() if column.dtype.kind == "f"}
    found = {name: np.flatnonzero(wild_cells(column, used)) for name, column in numbers.items()}
    names, notes = [name for name, rows in found.items() if len(rows)], []
    for name in names[:NOTED]:
        rows = found[name]
        sample = f", such as {columns[name][rows[0]]:.6g}" if quote else ""
        where = f" ({places(name, rows)})" if places else ""
        notes.append(
            f"{file}: column {name!r} has {len(rows):,} wild cell(s) far outside its other values{sample}"
            f"{where}. Unless held-out rows bear them out, the model reads each as lying just outside those. "
            "If it is a mistake, mend it, or name it with --missing."
        )
    if more := names[NOTED:]:
        notes.append(f"{file}: {len(more):,} more column(s) have wild cells, such as {more[0]!r}")
    return notes
