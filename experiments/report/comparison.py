"""Methods compared: by table, by paired differences, and as envelopes.

A method's envelope is the best that any of its settings does within so many bytes, in hindsight.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import fmean
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.figure import Figure

from colonnade.errors import InputError
from colonnade.experiments.report import naming, style
from colonnade.experiments.report.measures import half_width
from colonnade.experiments.report.page import Bold, Heading, ResultTable
from colonnade.experiments.report.panels import (
    Method,
    Panel,
    Point,
    means_caption,
    paged,
    shared_caption,
    unbeaten,
)
from colonnade.experiments.report.records import groups
from colonnade.experiments.report.tradeoff import BYTES, Extras, ends, fit, is_an_end, line, near, spanned
from colonnade.plugins import suggestion

_ABREAST = 3  # panels that a page's width holds, or two with their bytes
_UNITS = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1.0))
Columns = Callable[[Panel], tuple[list[Heading], list[list[Any]]]]


@dataclass(frozen=True)
class ShownMean:
    """A cell. `mean` and `interval` are None where there is no such number."""

    mean: float | None = None
    interval: float | None = None
    best: bool = False
    mark: str = ""


def estimate_columns(
    key: str, title: str, group: str, cells: Sequence[ShownMean], places: int | None = None
) -> tuple[list[Heading], list[list[Any]]]:
    """One shown column of mean ± interval, in one unit and to the same decimals, and two for the CSV file.

    Returns the headings, and each row's three cells.
    """
    largest = max((abs(cell.mean) for cell in cells if cell.mean), default=1.0)
    order = math.floor(math.log10(largest))
    power = 0 if places is not None or -3 < order < 4 else order if order < 0 else 3 * (order // 3)
    if places is None:
        # Three digits of the largest mean, and one more where the narrowest interval would show as nothing.
        places = max(0, 2 - order + power)
        places += any(0 < (cell.interval or 0) / 10**power < 0.95 * 10**-places for cell in cells)

    def shown(cell: ShownMean) -> str | None:
        if cell.mean is None:
            return None
        numbers = [n / 10**power for n in (cell.mean, cell.interval) if n is not None]
        text = " ± ".join(f"{number:z,.{places}f}".replace("-", "−") for number in numbers) + cell.mark
        return Bold(text) if cell.best else text

    unit = f" / {10.0**power:,.{max(0, -power)}f}" if -5 < power < 6 else f" / 1e{power}"
    headings = [
        Heading(None, title + unit * bool(power), lambda text: text, group),
        Heading(key, None),
        Heading(f"{key} interval", None),
    ]
    return headings, [[shown(cell), cell.mean, cell.interval] for cell in cells]


def _byte_column(panel: Panel, points: Sequence[Point | None]) -> tuple[list[Heading], list[list[Any]]]:
    least = min((point.bytes for point in points if point and point.bytes), default=1)
    name, unit = next((pair for pair in _UNITS if least >= pair[1] / 10 and least >= 100), _UNITS[-1])
    places = 0 if unit == 1 or least >= 100 * unit else 1 if least >= unit else 2
    heading = Heading(f"{panel.name}: bytes", name, lambda size: f"{size / unit:,.{places}f}", panel.name)
    return [heading], [[point.bytes if point else None] for point in points]


def best_of(method: Method, within: float = math.inf) -> Point | None:
    """In hindsight. A setting that lacks seeds is not set against those that have them all."""
    points = [point for point in method.rivals if point.bytes <= within]
    return min(points, key=lambda point: (not point.complete, point.loss, point.bytes), default=None)


def methods(panels: Sequence[Panel]) -> list[ResultTable]:
    """A row for each method, at its best setting for each table."""
    rows: dict[str, dict[Panel, Point]] = {}
    chosen: dict[str, dict[str, list[str]]] = {}
    tuned = {method.name for panel in panels for method in panel.methods if method.tuned}
    for panel in panels:
        for method in panel.methods:
            row = rows.setdefault(naming.marked(method.name + "†" * (method.name in tuned), method.ships), {})
            if point := best_of(method):
                row[panel] = point
                chosen.setdefault(method.name, {}).setdefault(method.describe(point), []).append(panel.name)
    notes = [f"† The setting that is {naming.HINDSIGHT}, on the test rows."] * bool(tuned)
    for name, own in chosen.items():
        texts = [text + f" on {', '.join(where)}" * (len(own) > 1) for text, where in own.items()]
        notes += [f"{'; '.join(texts)}."] * (list(own) not in ([name], [naming.marked(name, True)]))
    return _by_panel("methods", "Each method on each table.", panels, rows, notes)


def settings(panels: Sequence[Panel]) -> list[ResultTable]:
    """A row for each setting, so that nothing is chosen in hindsight."""
    rows: dict[str, dict[Panel, Point]] = {}
    for panel in panels:
        for series in panel.series:
            for point in series.points:
                rows.setdefault(series.describe(point), {}).update({panel: point} if point.scores else {})
    return _by_panel("settings", "Each setting on each table.", panels, rows, [])


def at_equal_bytes(panels: Sequence[Panel]) -> list[ResultTable]:
    """Each method's best within each budget of the study. A run without one adds the next power of ten."""
    every = [method for panel in panels for method in panel.methods if not is_an_end(method.series[0], panel)]
    points = [point for method in every for point in method.rivals]
    limits = {p.runs[0].summary.get("budget") or 10 ** math.ceil(math.log10(max(p.bytes, 1))) for p in points}
    labels = list(dict.fromkeys(method.label for method in every))
    places = [(limit, label) for limit in sorted(limits) for label in labels]
    found = {
        (limit, method.label, panel): best_of(method, limit)
        for panel in panels
        for method in panel.methods
        for limit in limits
    }
    places = [place for place in places if any(found.get((*place, panel)) for panel in panels)]

    def scores(panel: Panel) -> tuple[list[Heading], list[list[Any]]]:
        cells = []
        for _, own in groupby(places, lambda place: place[0]):
            cells += _shown([found.get((*place, panel)) for place in own])
        return _score_columns(panel, cells)

    notes = [
        means_caption(points, "±"),
        f"Each method has its setting that is {naming.HINDSIGHT} within so many bytes of setup and training, "
        "and a dash if it has none. The best of those that ship no attributes is in bold.",
        *["‡ Some seeds are missing."] * (not all(point.complete for point in points)),
    ]
    names = [f"{naming.size(limit)}: {label}" for limit, label in places] * (len(labels) > 1)
    return (
        _paged("equal-bytes", "The methods at equal bytes.", panels, names, [scores], notes) if names else []
    )


def _shown(points: Sequence[Point | None]) -> list[ShownMean]:
    best = min((p.loss for p in points if p and p.stable and not p.runs[0].ships), default=None)
    return [
        ShownMean(p.score, p.interval, p.loss == best, "‡" * (not p.complete)) if p else ShownMean()
        for p in points
    ]


def _score_columns(panel: Panel, cells: Sequence[ShownMean]) -> tuple[list[Heading], list[list[Any]]]:
    word = "Error" if panel.measure.name == "error" else panel.measure.word
    return estimate_columns(f"{panel.name}: {panel.measure.name}", word, panel.name, cells)


def _by_panel(
    name: str, caption: str, panels: Sequence[Panel], rows: dict[str, dict[Panel, Point]], notes: list[str]
) -> list[ResultTable]:
    def scores(panel: Panel) -> tuple[list[Heading], list[list[Any]]]:
        return _score_columns(panel, _shown([row.get(panel) for row in rows.values()]))

    def sizes(panel: Panel) -> tuple[list[Heading], list[list[Any]]]:
        return _byte_column(panel, [row.get(panel) for row in rows.values()])

    points = [point for row in rows.values() for point in row.values()]
    ships = any(point.runs[0].ships for point in points)
    said = [
        means_caption(points, "±"),
        "The best is in bold" + ", of those that ship no attributes" * ships + ".",
        *["‡ Some seeds are missing."] * (not all(point.complete for point in points)),
        *notes,
    ]
    if len(panels) < _ABREAST:
        said.insert(1, "Bytes are those of setup and training.")
        return _paged(name, caption, panels, list(rows), [scores, sizes], said)
    spent = ["Mean bytes of setup and training.", *notes]
    return [
        *_paged(name, caption, panels, list(rows), [scores], said),
        *_paged(f"{name}-bytes", f"{caption[:-1]}: its bytes.", panels, list(rows), [sizes], spent),
    ]


def _paged(
    name: str,
    caption: str,
    panels: Sequence[Panel],
    labels: list[str],
    makers: list[Columns],
    notes: list[str],
) -> list[ResultTable]:
    tables = []
    for number, some in enumerate(paged(list(panels), _ABREAST), 1):
        columns, rows = [Heading("method", "Method")], [[label] for label in labels]
        for headings, cells in (make(panel) for panel in some for make in makers):
            columns += headings
            rows = [row + more for row, more in zip(rows, cells, strict=True)]
        said = [*notes, *shared_caption(some)]
        tables.append(ResultTable(name + f"-{number}" * (number > 1), caption, columns, rows, said))
    return tables


def rival_named(panels: Sequence[Panel], name: str | None) -> str:
    """By default the study's first method that is no end of the gap."""
    every = [method for panel in panels for method in panel.methods]
    names = list(dict.fromkeys(method.name for method in every))
    if name is None:
        return next((m.name for m in every if not m.series[0].points[0].planned[0].reference), names[0])
    found = [each for each in names if each == name] or [
        each for each in names if each.lower() == name.lower()
    ]
    if not found:
        known = "; ".join(names)
        raise InputError(
            f"--versus must be one of the methods ({known}), not {name!r}{suggestion(name, names)}"
        )
    return found[0]


def differences(point: Point, rival: Point) -> list[float]:
    """On the splits that both have."""

    def by_split(own: Point) -> dict[str, float]:
        splits = [(run.seed, run.summary["rows"], run.changed.get("split")) for run in own.runs]
        return dict(zip(map(repr, splits), own.scores, strict=True))

    theirs = by_split(rival)
    return [score - theirs[split] for split, score in by_split(point).items() if split in theirs]


def paired(panels: Sequence[Panel], versus: str) -> list[ResultTable]:
    """Each setting of the other methods, less the best setting of `versus`."""
    rows: dict[str, dict[Panel, list[float]]] = {}
    against: dict[str, list[str]] = {}
    for panel in panels:
        for method in (method for method in panel.methods if method.name == versus):
            if rival := best_of(method):
                text = method.describe(rival) + f" (its {naming.HINDSIGHT})" * method.tuned
                against.setdefault(text, []).append(panel.name)
                for series in (series for series in panel.series if series.method != versus):
                    for point in (point for point in series.points if point.scores):
                        rows.setdefault(series.describe(point), {})[panel] = differences(point, rival)

    def column(panel: Panel) -> tuple[list[Heading], list[list[Any]]]:
        cells = []
        for found in (row.get(panel) for row in rows.values()):
            mean, half = (fmean(found), half_width(found)) if found else (None, None)
            fewer = len(found or ()) < max(len(row.get(panel, ())) for row in rows.values())
            cells.append(ShownMean(mean, half, half is not None and abs(mean or 0) > half, "‡" * fewer))
        better = "lower" if panel.measure.sign > 0 else "higher"
        word = "error" if panel.measure.name == "error" else panel.measure.word
        return estimate_columns(f"{panel.name}: difference", f"Δ {word} ({better} wins)", panel.name, cells)

    counts = {len(found) for row in rows.values() for found in row.values() if found}
    most = max(counts, default=0)
    texts = [text + f" on {', '.join(where)}" * (len(against) > 1) for text, where in against.items()]
    notes = [
        f"Each row less {'; '.join(texts)}.",
        f"Means over the same {most} splits, ± the paired 95% interval." if most > 1 else "On one split.",
        "Bold where the interval leaves out zero.",
        *["‡ On fewer splits."] * (len(counts) > 1),
    ]
    return _paged("paired", f"Paired differences from {versus}.", panels, list(rows), [column], notes)


class Level(NamedTuple):
    """A step of a method's mean over tables."""

    bytes: float
    score: float
    interval: float | None


def legends(panels: Sequence[Panel]) -> dict[str, str]:
    """Each method's entry. One with a single setting has that in its name, unless the user gave it one."""
    found = {}
    for name, own in groups((m for panel in panels for m in panel.methods), lambda m: m.name).items():
        if own[0].series[0].own_label:
            found[name] = own[0].label
        elif any(method.tuned for method in own):
            found[name] = naming.marked(f"{name}, {naming.HINDSIGHT}", own[0].ships)
        else:
            labels = {method.series[0].label for method in own}
            found[name] = labels.pop() if len(labels) == 1 else own[0].label
    return found


def by_panel(panels: Sequence[Panel], names: dict[str, str], extras: Extras) -> Figure:
    figure, grid = style.grid([[panel.title] for panel in panels], 2.7, 3.6)
    lines: dict[str, Artist] = {}
    guides: dict[str, Artist] = {}
    fronts = {panel: {method.name: unbeaten(method.rivals) for method in panel.methods} for panel in panels}
    sizes = spanned(BYTES, panels, lambda panel, series: fronts[panel][series.method])
    for axes, panel in zip(grid, panels, strict=True):
        BYTES.scale(axes, sizes, 8 if len(panels) == 1 else 5)
        fit(axes, panel, [point for front in fronts[panel].values() for point in front], extras.bands)
        extras.limit(axes, BYTES, panel)
        guides |= ends(axes, panel, BYTES.of, bool(extras.score_axis))
        for method in panel.methods:
            if (front := fronts[panel][method.name]) and not is_an_end(method.series[0], panel):
                look: dict[str, Any] = style.series(method.number) | {"drawstyle": "steps-post"}
                lines[method.name] = line(axes, BYTES.of, front, look, extras.bands)
                if method.tuned:  # more bytes may always be left unspent
                    onward = [front[-1].bytes, axes.get_xlim()[1]], [front[-1].score] * 2
                    axes.plot(*onward, **look)[0].set(marker="")
                    lines[method.name].set(linestyle=look["linestyle"])
        axes.set(xlabel=BYTES.label, ylabel=panel.measure.title)
    entries = [(lines[name], legend) for name, legend in names.items() if name in lines]
    style.legend(figure, entries + [(guide, label) for label, guide in guides.items()])
    return figure


def levels(own: Sequence[Method]) -> list[Level]:
    """The mean of one method's envelopes, from the bytes at which it has a setting on every table."""
    fronts = [unbeaten(method.rivals) for method in own]
    start = max(front[0].bytes for front in fronts) if all(fronts) else float("inf")
    found = []
    for size in sorted({point.bytes for front in fronts for point in front if point.bytes >= start}):
        points = [[point for point in front if point.bytes <= size][-1] for front in fronts]
        found.append(Level(size, fmean(point.score for point in points), half_width(_by_seed(points))))
    return found


def _by_seed(points: Sequence[Point]) -> list[float]:
    own = [dict(zip((run.seed for run in point.runs), point.scores, strict=True)) for point in points]
    return [fmean(each[seed] for each in own) for seed in own[0] if all(seed in each for each in own)]


def means(panels: Sequence[Panel]) -> dict[str, tuple[list[Panel], dict[str, list[Level]]]]:
    """For each facet that has several tables: its panels, and the levels of the methods that are on all."""
    found = {}
    for facet, own in groups(panels, lambda panel: panel.facet).items():
        methods = groups((method for panel in own for method in panel.methods), lambda method: method.name)
        whole = {name: levels(each) for name, each in methods.items() if len(each) == len(own)}
        if own[1:] and any(whole.values()):
            found[facet] = (own, {name: steps for name, steps in whole.items() if steps})
    return found


def over_tables(panels: Sequence[Panel], names: dict[str, str], extras: Extras) -> Figure:
    found = means(panels)
    figure, grid = style.grid([[facet] for facet in found], 2.7, 3.6)
    lines: dict[str, Artist] = {}
    guides: dict[str, Artist] = {}
    for axes, (own, methods) in zip(grid, found.values(), strict=True):
        merged = {series.method for series in own[0].series if is_an_end(series, own[0])}
        shown = {name: steps for name, steps in methods.items() if name not in merged}
        every = [level for steps in (shown or methods).values() for level in steps]
        BYTES.scale(axes, [level.bytes for level in every], 8 if len(found) == 1 else 5)
        closed = [
            at.score + side * min(at.interval or 0, 25) * extras.bands for at in every for side in (-1, 1)
        ]
        style.score_scale(axes, closed + near([0, 100], closed), errors=False)
        replace(extras, score_axis=None).limit(axes, BYTES, own[0])
        guides |= ends(axes, own[0])
        for method in (method for method in own[0].methods if method.name in shown):
            sizes, scores, intervals = zip(*shown[method.name], strict=True)
            lines[method.name] = style.stairs(
                axes, sizes, scores, intervals, style.series(method.number), extras.bands
            )
        axes.set(xlabel=BYTES.label, ylabel=f"Mean gap closed over {len(own)} tables (%)")
    entries = [(lines[name], legend) for name, legend in names.items() if name in lines]
    style.legend(figure, entries + [(guide, label) for label, guide in guides.items()])
    return figure


def mean_table(panels: Sequence[Panel]) -> ResultTable:
    names = legends(panels)
    rows = [
        [facet, names[name], *level]
        for facet, (_, methods) in means(panels).items()
        for name, steps in methods.items()
        for level in steps
    ]
    columns = [
        Heading("panel", "Panel"),
        Heading("method", "Method"),
        Heading("bytes", "Within bytes", "{:,.0f}".format),
        Heading("gap_closed", "Mean gap closed (%)", "{:z.1f}".format),
        Heading("interval", "± (95%)", "{:.1f}".format),
    ]
    return ResultTable("mean-gap", "The gap closed, as a mean over the tables.", columns, rows)
