"""Each method as one line: the best that any of its settings does within so many bytes, in hindsight."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.figure import Figure

from colonnade.experiments.report import axes as common
from colonnade.experiments.report import naming, style
from colonnade.experiments.report.grouping import groups
from colonnade.experiments.report.measures import half_width
from colonnade.experiments.report.panels import Method, Panel, Point, unbeaten
from colonnade.experiments.report.table import Heading, ResultTable
from colonnade.experiments.report.tradeoff import BYTES, ends, fit, is_an_end, line


class Level(NamedTuple):
    """A step of a method's mean over tables."""

    bytes: float
    score: float
    interval: float | None


def legends(panels: Sequence[Panel]) -> dict[str, str]:
    """Each method's entry. One with a single setting has that in its name, and no need of hindsight."""
    found = {}
    for name, own in groups((m for panel in panels for m in panel.methods), lambda m: m.name).items():
        if any(method.tuned for method in own):
            found[name] = naming.marked(f"{name}, {naming.HINDSIGHT}", own[0].ships)
        else:
            labels = {method.series[0].label for method in own}
            found[name] = labels.pop() if len(labels) == 1 else own[0].label
    return found


def by_panel(panels: Sequence[Panel], names: dict[str, str], bands: bool) -> Figure:
    figure, grid = common.grid([[panel.title] for panel in panels], 2.7, 3.6)
    lines: dict[str, Artist] = {}
    guides: dict[str, Artist] = {}
    fronts = {panel: {method.name: unbeaten(method.rivals) for method in panel.methods} for panel in panels}
    sizes = [point.bytes for own in fronts.values() for front in own.values() for point in front]
    for axes, panel in zip(grid, panels, strict=True):
        BYTES.scale(axes, sizes, 8 if len(panels) == 1 else 5)
        guides |= ends(axes, panel, BYTES.of)
        for method in panel.methods:
            if (front := fronts[panel][method.name]) and not is_an_end(method.series[0], panel):
                look: dict[str, Any] = style.series(list(names).index(method.name)) | {
                    "drawstyle": "steps-post"
                }
                lines[method.name] = line(axes, BYTES.of, front, look, bands)
                if method.tuned:  # more bytes may always be left unspent
                    onward = [front[-1].bytes, axes.get_xlim()[1]], [front[-1].score] * 2
                    axes.plot(*onward, **look)[0].set(marker="")
                    lines[method.name].set(linestyle=look["linestyle"])
        fit(axes, panel, [point for front in fronts[panel].values() for point in front], bands)
        axes.set(xlabel=BYTES.label, ylabel=panel.measure.title)
    entries = [(lines[name], legend) for name, legend in names.items() if name in lines]
    common.legend(figure, entries + [(guide, label) for label, guide in guides.items()])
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


def over_tables(panels: Sequence[Panel], names: dict[str, str], bands: bool) -> Figure:
    found = means(panels)
    figure, grid = common.grid([[facet] for facet in found], 2.7, 3.6)
    lines: dict[str, Artist] = {}
    guides: dict[str, Artist] = {}
    for axes, (own, methods) in zip(grid, found.values(), strict=True):
        every = [level for steps in methods.values() for level in steps]
        BYTES.scale(axes, [level.bytes for level in every], 8 if len(found) == 1 else 5)
        guides |= ends(axes, own[0])
        merged = {series.method for series in own[0].series if is_an_end(series, own[0])}
        for name, steps in ((name, steps) for name, steps in methods.items() if name not in merged):
            look = style.series(list(names).index(name))
            sizes, scores, intervals = zip(*steps, strict=True)
            lines[name] = common.stairs(axes, sizes, scores, intervals, look, bands)
        common.score_scale(axes, [0, 100, *(level.score for level in every)], errors=False)
        axes.set(xlabel=BYTES.label, ylabel=f"Mean gap closed over {len(own)} tables (%)")
    entries = [(lines[name], legend) for name, legend in names.items() if name in lines]
    common.legend(figure, entries + [(guide, label) for label, guide in guides.items()])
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
