"""The figures that compare: a score against bytes or another cost, and bytes to a target."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from colonnade.experiments.report import measures, naming, style
from colonnade.experiments.report.page import Chapter
from colonnade.experiments.report.panels import (
    Baseline,
    Panel,
    Point,
    Series,
    means_caption,
    paged,
    reach,
    series_caption,
    shared_caption,
)

ALONE, POOLED = "best single agent", naming.marked("pooled data", True)
ENDS: dict[str, dict] = {
    ALONE: {"color": style.INK, "linewidth": 0.8, "linestyle": (0, (7, 3)), "zorder": 1.8},
    POOLED: {"color": style.INK, "linewidth": 0.9, "linestyle": (0, (1, 2.5)), "zorder": 1.8},
}
Limits = tuple[float, float]
_NOTES = 16  # points that a panel can name without clutter
_FRONT: dict = {"color": "#d9d9d9", "linewidth": 3, "solid_capstyle": "butt", "zorder": 1.2}
_OTHERS: dict = {"color": "#999999", "marker": ".", "markersize": 3, "linestyle": "none", "zorder": 1.5}
SERIES, PANELS, ROWS = 9, 6, 4  # what one figure holds and stays legible; the rest go on in further ones


@dataclass(frozen=True)
class Extras:
    """What a figure draws beside its lines, and any limits that the reader has set."""

    bands: bool = True
    front: bool = True
    labels: bool = True
    bytes_axis: Limits | None = None
    score_axis: Limits | None = None

    def limit(self, axes: Axes, cost: "Cost", panel: Panel) -> None:
        """Call this once the axes have their usual scales."""
        if self.bytes_axis and cost is BYTES:
            cost.scale(axes, list(self.bytes_axis), 5)
            axes.set_xlim(self.bytes_axis)
        if self.score_axis and panel.measure.name not in measures.IN_BYTES:
            axes.set_yscale("linear")
            style.score_scale(axes, self.score_axis, panel.measure.sign > 0)
            axes.set_ylim(self.score_axis)


@dataclass(frozen=True)
class Cost:
    """What a figure has along its horizontal axis."""

    label: str  # with a line break for narrow panels
    of: Callable[[Point], float]  # not a number, where a point has none
    scale: Callable[[Axes, list[float], int], None]  # sets the axis for these values, with so many ticks

    @classmethod
    def logarithmic(cls, label: str, of: Callable[[Point], float], show: Callable[[float], str]) -> "Cost":
        return cls(label, of, lambda axes, values, ticks: style.log_scale(axes, "x", values, show, ticks))

    def placed(self, series: Series) -> list[Point]:
        return sorted((point for point in series.drawn if not math.isnan(self.of(point))), key=self.of)


BYTES = Cost.logarithmic(measures.Measure(measures.BYTES).title, lambda point: point.bytes, naming.size)


def score_against(cost: Cost, panels: Sequence[Panel], labels: Sequence[str], extras: Extras) -> Figure:
    """The series with these legends. Each panel's front and scales are those of all its series."""
    figure, grid = style.grid([[panel.title] for panel in panels], 2.7, 3.6)
    lone = len(panels) == 1
    lines: dict[str, Artist] = {}
    guides: dict[str, Artist] = {}
    notes: list[style.Note] = []
    marks = []
    costs = spanned(cost, panels, lambda panel, series: cost.placed(series))
    for axes, panel in zip(grid, panels, strict=True):
        cost.scale(axes, costs, 8 if lone else 5)
        own = [series for series in panel.series if cost.placed(series) and series.legend in labels]
        uncluttered = sum(len(series.drawn) for series in own) <= (_NOTES if lone else 3 * _NOTES // 4)
        guides |= _guides(axes, cost, panel, own, extras)
        for series in (series for series in own if not is_an_end(series, panel)):
            look = style.series(*series.look)
            lines[series.entry] = line(axes, cost.of, cost.placed(series), look, extras.bands)
            for point in cost.placed(series):
                marks.append((axes, cost.of(point), point.score))
                brief = point in (series.drawn[0], series.drawn[-1]) if point.step else uncluttered
                words = [_brief(point)] * brief + [f"n = {point.seeds}"] * (not point.complete)
                if any(words) and extras.labels:
                    note = (*marks[-1], "\n".join(filter(None, words)), look["color"])
                    notes.insert(len(notes) if point.complete else 0, note)
        axes.set(xlabel=cost.label.replace("\n", " ") if lone else cost.label, ylabel=panel.measure.title)
    named = {series.legend: series.entry for panel in panels for series in panel.series}
    entries = [(lines[entry], entry) for entry in dict.fromkeys(map(named.get, labels)) if entry in lines]
    style.legend(figure, entries + [(guide, label) for label, guide in guides.items()])
    style.annotate(figure, notes, marks)
    return figure


def is_an_end(series: Series, panel: Panel) -> bool:
    """Such a series is drawn as a mark on its baseline, and shares that entry in the legend."""
    return any(baseline and baseline.point in series.points for baseline in (panel.alone, panel.pooled))


def spanned(
    cost: Cost, panels: Sequence[Panel], points: Callable[[Panel, Series], Sequence[Point]]
) -> list[float]:
    """The costs that the horizontal axis must hold: those of the baselines only if there are no others."""
    found: dict[bool, list[float]] = {True: [], False: []}
    for panel in panels:
        for series in panel.series:
            found[is_an_end(series, panel)] += map(cost.of, points(panel, series))
    return found[False] or found[True]


def _brief(point: Point) -> str:
    label = point.label.replace("budget = none", "no budget").removeprefix("budget = ")
    return style.text(label, 18)


def ends(
    axes: Axes, panel: Panel, place: Callable[[Point], float] | None = None, fixed: bool = False
) -> dict[str, Artist]:
    """The baselines, by name, once the axes have their limits. One that lies beyond those says so.

    With `place`, one that is a run is marked at what it cost. Limits that are `fixed` make no room for a
    note.
    """
    drawn: dict[str, Artist] = {}
    found: dict[str, Baseline | None] = {ALONE: panel.alone, POOLED: panel.pooled}
    for name, baseline in found.items():
        if not baseline:
            continue
        (left, right), (low, high) = axes.get_xlim(), axes.get_ylim()
        if not low <= baseline.score <= high:
            style.edge_note(
                axes, f"{name}: {naming.number(baseline.score)}", baseline.score > high, not fixed
            )
            continue
        drawn[name] = axes.axhline(baseline.score, **ENDS[name])
        if baseline.point and place and left <= place(baseline.point) <= right:
            look: dict = ENDS[name] | {"marker": "*" if name == POOLED else "h", "markersize": 6}
            (drawn[name],) = axes.plot(place(baseline.point), baseline.score, **look)
    return drawn


def _guides(axes: Axes, cost: Cost, panel: Panel, own: Sequence[Series], extras: Extras) -> dict[str, Artist]:
    """All that a panel shows beside its `own` series, by name, and the scale that holds it."""
    guides: dict[str, Artist] = {}
    rest = [series for series in panel.series if series not in own and not is_an_end(series, panel)]
    # What ships attributes is never shown without its mark, so it is not among the nameless dots.
    if others := [point for series in rest if not series.ships for point in cost.placed(series)]:
        places = [cost.of(point) for point in others], [point.score for point in others]
        guides["series of other figures"] = axes.plot(*places, **_OTHERS)[0]
    if not all(point.complete for series in own for point in series.drawn):
        guides["some seeds left out"] = Line2D([], [], color=style.INK, marker="o", mfc="white", ls="")
    points = [point for series in panel.series for point in cost.placed(series)]
    fit(axes, panel, points, extras.bands)
    extras.limit(axes, cost, panel)
    if extras.front and points[1:] and (front := panel.front(cost.of)):
        steps = [*map(cost.of, front), axes.get_xlim()[1]], [point.score for point in (*front, front[-1])]
        guides["Pareto front"] = axes.step(*steps, where="post", **_FRONT)[0]
    return guides | ends(axes, panel, cost.of, bool(extras.score_axis))


def fit(axes: Axes, panel: Panel, points: Sequence[Point], bands: bool) -> None:
    """The vertical scale. A far baseline or a wide interval is left out, lest it flatten all the lines."""
    baselines = [end for end in (panel.alone, panel.pooled) if end]
    points = [point for point in points if all(point is not end.point for end in baselines)]
    scores = [point.score for point in points]
    seeds = [score for point in points for score in point.scores] if bands else []
    room = (max(scores + seeds) - min(scores + seeds)) / 4 if scores else 0
    for point in points if bands else ():
        half = min(point.interval or 0, room)
        seeds += [max(point.score - half, min(point.scores) - abs(min(point.scores)) / 5), point.score + half]
    reached = [score for point in points for score in point.scores]
    scores += near([end.score for end in baselines], reached + seeds)
    if panel.measure.name in measures.IN_BYTES:
        style.log_scale(axes, "y", scores + seeds, naming.size, 5)
    else:
        style.score_scale(axes, scores + seeds, panel.measure.sign > 0)


def near(baselines: Sequence[float], scores: Sequence[float]) -> list[float]:
    """Those no further from the scores than these are from one another. A lone score needs them all."""
    low, high = min(scores, default=0), max(scores, default=0)
    logarithmic = 0 < style.FAR_APART * low < high
    least, most = (low**2 / high, high**2 / low) if logarithmic else (2 * low - high, 2 * high - low)
    return [each for each in baselines if low == high or least <= each <= most]


def line(
    axes: Axes, place: Callable[[Point], float], points: Sequence[Point], look: dict, bands: bool
) -> Artist:
    """Bands lie beneath all lines."""
    x, y = [place(point) for point in points], [point.score for point in points]
    if bands and any(point.interval for point in points):
        low, high = ([point.score + side * (point.interval or 0) for point in points] for side in (-1, 1))
        step: Literal["post"] | None = "post" if "drawstyle" in look else None
        axes.fill_between(x, low, high, step=step, color=look["color"], alpha=0.11, linewidth=0, zorder=1.4)
        axes.vlines(x, low, high, color=look["color"], linewidth=0.6, alpha=0.6, zorder=1.45)
    (drawn,) = axes.plot(x, y, **look)
    if len(points) == 1:
        drawn.set(linestyle="none", markersize=6)
    elif len(points) > 20:
        drawn.set(markersize=2.5)
    for point in points:
        if not point.complete:
            (hollow,) = axes.plot(place(point), point.score, **look)
            hollow.set(fillstyle="full", markerfacecolor="white", markersize=6)
    return drawn


def to_target(targets: dict[Panel, float], labels: Sequence[str]) -> Figure:
    found = {
        panel: [reach(series, target) for series in panel.series if series.legend in labels and series.drawn]
        for panel, target in targets.items()
    }
    heights = [0.29 * len(own) + 0.2 for own in found.values()]
    figure = style.new_figure(sum(heights) + 0.3 * len(found) + 0.5)
    grid = figure.subplots(len(found), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    sizes = [r.early[1].bytes or 0 for own in found.values() for r in own if r.early]
    sizes += [r.finished.bytes for own in found.values() for r in own if r.finished]
    end: dict = {"color": style.COLOURS[0], "marker": "o", "markersize": 5, "linestyle": "none"}
    early: dict = {**end, "color": style.COLOURS[1], "marker": "|", "markersize": 10, "markeredgewidth": 1.5}
    for axes, (panel, own) in zip(grid, found.items(), strict=True):
        style.log_scale(axes, "x", sizes, naming.size, 6)
        for row, result in enumerate(own):
            ends = [result.finished.bytes] if result.finished else []
            stops = [result.early[1].bytes or 0] if result.early else []
            axes.plot(stops + ends, [row] * len(stops + ends), color=style.GREY, linewidth=0.8)
            axes.plot(stops, [row] * len(stops), **early)
            axes.plot(ends, [row] * len(ends), **end)
            behind = [*(result.early or ())[:1], *filter(None, [result.finished])]
            remark = " / ".join(dict.fromkeys(map(naming.size, stops + ends))) or "not reached"
            if not all(point.complete for point in behind):
                remark += "\nn = " + " / ".join(dict.fromkeys(point.seeds for point in behind))
            axes.text(1.02, row, remark, transform=axes.get_yaxis_transform(), va="center", fontsize=8)
        axes.set_yticks(range(len(own)), [style.name(result.series.label, 36, 2) for result in own])
        axes.set_ylim(len(own) - 0.4, -0.6)
        goal = (
            f"{panel.measure.title} {'≤' if panel.measure.sign > 0 else '≥'} {naming.number(targets[panel])}"
        )
        axes.set_title("\n".join(filter(None, (style.text(panel.title, 50), goal))))
    grid[-1].set_xlabel(BYTES.label)
    style.legend(
        figure, [(Line2D([], [], **early), "stopped early"), (Line2D([], [], **end), "run to the end")]
    )
    return figure


def figures_of(panels: list[Panel], most: int = PANELS) -> list[tuple[list[Panel], list[str]]]:
    """The panels and the series' legends of each figure. A series looks the same in all its panels."""
    methods = {series.legend: series.method for panel in panels for series in panel.series}
    pages: list[list[str]] = [[]]
    for method in dict.fromkeys(methods.values()):  # a method's series stay together
        for labels in paged([label for label, own in methods.items() if own == method], SERIES):
            if len(pages[-1]) + len(labels) > SERIES:
                pages.append([])
            pages[-1] += labels
    return [
        (some, page)
        for page in pages
        for some in paged([p for p in panels if any(s.drawn and s.legend in page for s in p.series)], most)
    ]


def plot(section: Chapter, name: str, opening: str, cost: Cost, panels: list[Panel], extras: Extras) -> None:
    """Scores against a cost, in as many figures as that takes."""
    for some, labels in figures_of([p for p in panels if any(map(cost.placed, p.series))]):
        points = [point for panel in some for series in panel.series for point in series.drawn]
        said = [opening]
        if not points[0].step:
            said.append(means_caption(points, "bands and bars" if extras.bands else None))
        if extras.front and not points[0].step and any(series.ships for series in some[0].series):
            said.append("The Pareto front leaves out what ships attributes.")
        own = (series for panel in some for series in panel.series if series.legend in labels)
        if any(len(series.legend) > style.LEGEND_ROOM or series.entry != series.legend for series in own):
            said += series_caption(some, labels)
        section.draw(name, " ".join(said + shared_caption(some)), score_against, cost, some, labels, extras)
