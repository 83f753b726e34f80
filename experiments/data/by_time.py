"""`--align time`: a row takes each column's latest reading, if that is neither too old nor past the skew.

Training settles an agent's window, which is plain data and stays in its part of the model. Of two readings
with one time, the later line counts.
"""

import re
import zlib
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import pandas as pd

from colonnade.errors import InputError
from colonnade.experiments.tables import NUMBERS, STYLES, Times
from colonnade.settings import SETTINGS, Data

SKEW = 0.1  # of the least spacing among the rows and the agent's columns
AGE = 2  # times a column's spacing, which bridges one lost reading
USUAL_GAPS = 0.95  # the share of a column's gaps that its readings outlast in any case
_SECONDS = {"d": 86_400, "h": 3600, "min": 60, "s": 1, "ms": 1e-3}
_WORDS = {"day": "d", "hour": "h", "hr": "h", "minute": "min", "m": "min", "second": "s", "sec": "s"}
Arrays = dict[str, np.ndarray]


class Window(TypedDict):
    skew: float
    max_age: dict[str, float]  # by column
    dates: bool  # or the times are plain numbers, and so are these


def duration(data: Data, setting: str, dates: bool = True) -> float | None:
    """In seconds, or in the unit of times that are numbers."""
    if (given := getattr(data, setting)) is None:
        return None
    found = re.fullmatch(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?)\s*(ms|[a-z]+?)?s?\s*", str(given).lower())
    unit = found and (found[2] or "") and _WORDS.get(found[2], found[2])
    if not found or (unit and unit not in _SECONDS):
        raise InputError(f"{SETTINGS[setting].flag} must be such as 0, 90s, 15min, 2h or 1d, not {given!r}")
    if unit and not dates:
        raise InputError(
            f"the times are plain numbers, so {SETTINGS[setting].flag} is one too, in their unit, not "
            f"{given!r}"
        )
    return float(found[1]) * _SECONDS.get(unit or "", 1)


def spoken_span(span: float, dates: bool = True) -> str:
    unit = next((unit for unit, size in _SECONDS.items() if span >= size), "s")
    return f"{span / _SECONDS[unit]:.3g} {unit}" if dates else f"{span:.6g}"


def gaps(times: np.ndarray) -> np.ndarray:
    if ((steps := np.diff(times)) > 0).all():
        return steps
    steps = np.diff(np.sort(times))
    return np.asarray(steps[steps > 0])


def spacing(times: np.ndarray) -> float:
    """The usual time between these, or infinity if there is only one."""
    return float(np.median(steps)) if len(steps := gaps(times)) else np.inf


def window_of(times: Times, cells: Arrays, wanted: Times, data: Data) -> Window:
    dates, least, ages = NUMBERS not in times.styles, spacing(wanted.values), dict[str, float]()
    rows = least if np.isfinite(least) else 0.0
    for names, filled in _filled_alike(cells):
        steps = gaps(times.values if filled.all() else times.values[filled])
        usual, long = (
            np.quantile(steps, [0.5, USUAL_GAPS], overwrite_input=True).tolist()
            if len(steps)
            else (rows, 0.0)
        )
        least, ages = min(least, usual), ages | dict.fromkeys(names, max(AGE * usual, long))
    skew, age = duration(data, "skew", dates), duration(data, "max_age", dates)
    return {
        "skew": SKEW * min(least, rows) if skew is None else skew,
        "max_age": {name: ages[name] if age is None else age for name in cells},
        "dates": dates,
    }


def window_note(file: str, window: Window) -> str:
    ages = window["max_age"].values()
    spans = (spoken_span(span, window["dates"]) for span in (min(ages), max(ages)))
    return (
        f"{file}: a row takes the latest readings, from {' to '.join(dict.fromkeys(spans))} before it "
        f"(--max-age) until {spoken_span(window['skew'], window['dates'])} after (--skew)"
    )


def _filled_alike(cells: Arrays) -> list[tuple[list[str], np.ndarray]]:
    """The columns that have readings in the same rows, and those rows."""
    found: dict[bytes, tuple[list[str], np.ndarray]] = {}
    for name, values in cells.items():
        filled = pd.notna(values)
        found.setdefault(np.packbits(filled).tobytes(), ([], filled))[0].append(name)
    return list(found.values())


def latest(times: Times, cells: Arrays, wanted: Times, window: Window) -> tuple[Arrays, np.ndarray]:
    """The columns at those wanted times that have any reading, and where each time is among them, or -1."""
    if (NUMBERS not in times.styles) != window["dates"]:
        raise InputError(
            f"the model was trained on times that are {'dates' if window['dates'] else 'numbers'}"
        )
    order, asked = times.values.argsort(kind="stable"), wanted.values.argsort(kind="stable")
    until, found = wanted.values + window["skew"], {}
    for names, filled in _filled_alike(cells):
        rows = order if filled.all() else order[filled[order]]
        readings = pd.DataFrame({"time": times.values[rows], "row": rows}, copy=False)
        joined = pd.merge_asof(pd.DataFrame({"time": until[asked]}), readings, on="time")["row"]
        last = np.empty(len(asked), int)
        last[asked] = joined.fillna(-1)
        for name in names:
            fresh = wanted.values - times.values[last] <= window["max_age"][name]
            found[name] = np.where(fresh, last, -1)
    has = np.any([rows >= 0 for rows in found.values()], axis=0)
    columns = {name: values[found[name][has]] for name, values in cells.items()}
    for name, values in columns.items():
        values[found[name][has] < 0] = None if values.dtype == object else np.nan
    return columns, np.where(has, has.cumsum() - 1, -1)


def row_starts(times: Sequence[np.ndarray], skews: Sequence[float]) -> np.ndarray:
    """Without a list of rows: the places, among all agents' times end to end, of those that begin one.

    The earliest reading that no row has taken begins the next.
    """
    every = np.concatenate(times)
    order = every.argsort(kind="stable")
    onward = np.full(len(every), np.inf)
    for own, skew in zip(map(np.sort, times), skews, strict=True):
        onward = np.minimum(onward, np.r_[own, np.inf][own.searchsorted(every[order] + skew, "right")])
    following, starts, at = every[order].searchsorted(onward).tolist(), [], 0
    while at < len(order):
        starts.append(at)
        at = following[at]
    return np.asarray(order[starts])


def pack(parts: Sequence[Times]) -> bytes:
    """The times of the rows, and of a test file's. Evenly spaced ones deflate to almost nothing."""
    styles = [sum(1 << at for at, style in enumerate(STYLES) if style in part.styles) for part in parts]
    head = [len(parts[0].values), styles[0], styles[-1]]
    steps = np.diff(np.concatenate([part.values for part in parts]).view(np.int64), prepend=0)
    return zlib.compress(np.r_[head, steps].astype("<i8").tobytes())


def unpack(data: np.ndarray) -> list[Times]:
    (count, *styles), steps = np.split(np.frombuffer(zlib.decompress(data.tobytes()), "<i8"), [3])
    return [
        Times(values, frozenset(style for at, style in enumerate(STYLES) if own >> at & 1))
        for values, own in zip(np.split(steps.cumsum().view(float), [count]), styles, strict=True)
        if len(values)
    ]


def unaligned_notes(
    own: np.ndarray, wanted: np.ndarray, matched: np.ndarray, file: str, other: str
) -> list[str]:
    """Of times, in seconds, that were matched exactly. Clocks that disagree are refused."""
    unmatched = wanted[~matched]
    if len(unmatched) < 0.2 * len(wanted) or min(len(own), len(wanted)) < 3:
        return []
    ordered, usual = np.r_[-np.inf, np.sort(own), np.inf], spacing(own)
    after, skew = ordered.searchsorted(unmatched), SKEW * min(usual, spacing(wanted))
    age = unmatched - ordered[after - 1]
    near = np.count_nonzero(np.minimum(age, ordered[after] - unmatched) <= skew)
    remedy = "To give each row the latest readings, train with --align time."
    if 2 * near > len(wanted):
        raise InputError(
            f"the clocks of {file} and {other} disagree: {matched.sum():,} of the {len(wanted):,} times are "
            f"the same, and {near:,} more are within {spoken_span(skew)}. {remedy}"
        )
    between = np.count_nonzero((age < usual) & (unmatched < ordered[-2]))
    if between < 0.2 * len(wanted):
        return []
    return [f"{between:,} of the times in {other} fall between those of {file}. {remedy}"]
