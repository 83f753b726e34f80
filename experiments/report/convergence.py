"""The figures of scores by round: for one run, for each series, and for all methods on the same axes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from colonnade.experiments.report import naming, style
from colonnade.experiments.report.panels import Panel, Point, Series
from colonnade.experiments.report.records import Step
from colonnade.experiments.report.tradeoff import ALONE, BYTES, ENDS, ends, is_an_end, near

_LINES = 6  # settings that one pair of axes can show; past that, one for each method
Curves = dict[str, dict[Panel, Point]]  # by the legend's entry


def chosen(panels: Sequence[Panel]) -> tuple[Curves, bool]:
    """Every setting, or else each method's best by its mean rank over the panels; and whether it is that."""
    curves: Curves = defaultdict(dict)
    ranks: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for panel in panels:
        for method in panel.methods:
            points = [] if is_an_end(method.series[0], panel) else [p for p in method.rivals if p.curve]
            for rank, point in enumerate(sorted(points, key=lambda point: point.loss)):
                curves[method.describe(point, briefly=True)][panel] = point
                ranks[method.name][method.describe(point, briefly=True)].append(rank)
    order = [
        series.describe(point, briefly=True)
        for panel in panels
        for series in panel.series
        for point in series.points
    ]
    hindsight = len(curves) > max(_LINES, len(ranks))
    best = [min(own, key=lambda name: (-len(own[name]), fmean(own[name]))) for own in ranks.values()]
    return {name: curves[name] for name in sorted(best if hindsight else curves, key=order.index)}, hindsight


def _looks(panels: Sequence[Panel], curves: Curves) -> dict[str, tuple[int, int]]:
    """Several methods keep their own, with a variant for each setting."""
    methods = [method for panel in panels for method in panel.methods]
    numbers = {
        method.describe(point, briefly=True): method.number for method in methods for point in method.rivals
    }
    shown = {name: numbers[name] for name in curves if name in numbers}
    if len({method.name for method in methods}) == 1:
        return {name: (place, 0) for place, name in enumerate(shown)}
    return {
        name: (number, list(shown.values())[:place].count(number))
        for place, (name, number) in enumerate(shown.items())
    }


def together(panels: Sequence[Panel], curves: Curves) -> Figure:
    """A row for each panel: all its methods by round, and beside that by the bytes sent so far."""
    figure = style.new_figure(2.4 * len(panels))
    looks = _looks(panels, curves)
    entries: dict[str, Artist] = {}
    guides: dict[str, Artist] = {}
    for row, panel in zip(figure.subplots(len(panels), 2, sharey="row", squeeze=False), panels, strict=True):
        scores, sizes, lengths = list[float](), list[float](), [1]
        for name, own in curves.items():
            point = own.get(panel)
            if point and (known := {s: score for s in point.curve if (score := point.at(s)) is not None}):
                look = style.series(*looks[name]) | {
                    "markersize": 3.5,
                    "markevery": math.ceil(len(known) / 10),
                }
                look |= {"linestyle": "none", "markersize": 5.5} if len(known) == 1 else {}
                spent = [step.bytes or 0 for step in known]
                (entries[name],) = row[0].plot([step.round for step in known], list(known.values()), **look)
                row[1].plot(spent, list(known.values()), **look)
                scores, sizes, lengths = (
                    [*scores, *known.values()],
                    sizes + spent,
                    [*lengths, len(point.curve)],
                )
        if max(lengths) > 60:
            style.log_scale(row[0], "x", lengths, naming.number, 5)
        else:
            row[0].xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        style.log_scale(row[1], "x", sizes, naming.size, 5)
        baselines = [end.score for end in (panel.alone, panel.pooled) if end]
        style.score_scale(row[0], scores + near(baselines, scores), panel.measure.sign > 0)
        guides |= ends(row[0], panel) | ends(row[1], panel)
        row[0].set(title=style.text(panel.title, 40), xlabel="Round", ylabel=panel.measure.title)
        row[1].set(xlabel=f"{BYTES.label}, so far")
    ordered = {name: entries[name] for name in curves if name in entries} | guides
    style.legend(figure, [(artist, name) for name, artist in ordered.items()])
    return figure


def run_by_round(history: Sequence[Step], measure: str, title: str, alone: float | None) -> Figure:
    figure, (axes,) = style.grid([[title]], 0, 3)
    entries: list[tuple[Artist, str]] = []
    errors = [] if alone is None else [alone]
    for number, (key, label) in enumerate((("test", "test rows"), ("train", "training rows"))):
        if drawn := _by_round(axes, history, key, number):
            entries.append((axes.lines[-1], label))
            errors += drawn
    if alone is not None:
        entries.append((axes.axhline(alone, **ENDS[ALONE]), ALONE))
    style.error_scale(axes, errors)
    axes.set(xlabel="Round", ylabel=measure)
    style.legend(figure, entries)
    return figure


def series_by_round(rows: Sequence[tuple[Panel, Series]]) -> Figure:
    """A row for each series: training rows beside test rows, with a line for each setting."""
    figure = style.new_figure(2.1 * len(rows) + 0.1)
    for part, (panel, series) in zip(figure.subfigures(len(rows), squeeze=False)[:, 0], rows, strict=True):
        # Numbered before the empty ones go, so that a setting looks the same in every row.
        points = [(number, point) for number, point in enumerate(series.points) if point.runs]
        points = points[:: math.ceil(len(points) / len(style.COLOURS))]
        keys = {"train": "Training rows"} | ({"test": "Test rows"} if panel.measure.tested else {})
        grid, errors, lines = part.subplots(1, len(keys), sharey=True, squeeze=False)[0], [], {}
        for axes, (key, where) in zip(grid, keys.items(), strict=True):
            for number, point in points:
                if drawn := _by_round(axes, point.curve, key, number):
                    label = "\n".join(
                        filter(
                            None, (style.text(point.label, 18), f"n = {point.seeds}" * (not point.complete))
                        )
                    )
                    lines[label] = axes.lines[-1]
                    errors += drawn
            axes.set_xlabel("Round")
            axes.set_title(where, fontsize=8, loc="center")
        style.error_scale(grid[0], errors)
        grid[0].set_ylabel(panel.measure.word)
        names = [name for name in (panel.title, series.label) if name]
        part.suptitle(
            ": ".join(style.name(name, 80 // len(names), 1) for name in names), x=0.01, ha="left", fontsize=9
        )
        if any(lines):
            grid[-1].legend(
                list(lines.values()), list(lines), loc="upper left", bbox_to_anchor=(1, 1), labelspacing=0.2
            )
    return figure


def _by_round(axes: Axes, history: Sequence[Step], key: str, number: int) -> list[float]:
    known = {step.round: error for step in history if (error := getattr(step, key)) is not None}
    if known:
        every = math.ceil(len(known) / 12)
        axes.plot(list(known), list(known.values()), **style.series(number), markersize=3.5, markevery=every)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    return list(known.values())
