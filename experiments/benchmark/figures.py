"""The benchmark's figures: the mean gap closed by budget, and a panel for each table."""

import math
from collections.abc import Sequence
from statistics import fmean

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, NullLocator

from colonnade.experiments.benchmark.standings import PLACES, UNLIMITED, Standings, budget_name
from colonnade.experiments.report import axes as common
from colonnade.experiments.report import naming, style
from colonnade.experiments.report.tradeoff import ALONE, ENDS, POOLED

LOWEST = -100  # per cent; a method that is further below would flatten all the others


def mean(standings: Standings) -> Figure:
    figure = style.new_figure(3.1)
    ladder, lines = standings.ladder(), dict[str, Artist]()
    places = [*ladder[:-1], 10 * ladder[-2]]
    for axes, (labels_at, title) in zip(figure.subplots(1, len(PLACES)), PLACES.items(), strict=True):
        gaps = []
        for method in standings.measured.methods:
            found, look = (
                [standings.mean(method, labels_at, at) for at in ladder if standings.ran(method, at)],
                _look(standings, method),
            )
            own, halves = [each.gap for each in found], [each.interval or 0 for each in found]
            low, high = (
                [gap + side * half for gap, half in zip(own, halves, strict=True)] for side in (-1, 1)
            )
            axes.vlines(
                places[: len(own)], low, high, color=look["color"], linewidth=0.6, alpha=0.6, zorder=1.5
            )
            (lines[method],) = axes.plot(places[: len(own)], own, **look)
            gaps += own
        axes.set(xscale="log", title=title, xlabel="Budget for setup and training")
        axes.set_xticks(places, ["none" if at == UNLIMITED else budget_name(at) for at in ladder])
        axes.xaxis.set_minor_locator(NullLocator())
        ends = _ends(axes, gaps)
    figure.axes[0].set_ylabel(f"Mean gap closed over {len(standings.blocks)} tables (%)")
    _legend(figure, standings, lines, ends)
    return figure


def panels(standings: Standings, cases: Sequence[tuple[str, str]]) -> Figure:
    """A panel for each table and place of the labels in `cases`, against the bytes that were really sent."""
    columns = min(4, len(cases))
    rows, lines = math.ceil(len(cases) / columns), dict[str, Artist]()
    figure = style.new_figure(1.9 * rows + 0.3)
    both = len({labels_at for _, labels_at in cases}) > 1
    sizes = [fmean(entry.bytes) for entry in standings.measured.entries if entry.table in dict(cases)]
    for number, (table, labels_at) in enumerate(cases, 1):
        axes, gaps = figure.add_subplot(rows, columns, number), list[float]()
        axes.set(xscale="log", xlim=(400, 2 * max(sizes)))
        ticks = [size for size in (1e3, 1e5, 1e7) if size < 2 * max(sizes)]
        axes.set_xticks(ticks, map(naming.size, ticks))
        axes.set_xticks([size for size in (1e4, 1e6) if size < 2 * max(sizes)], minor=True)
        axes.xaxis.set_minor_formatter(NullFormatter())
        for method in standings.measured.methods:
            own = standings.curve(method, table, labels_at)
            look: dict = _look(standings, method) | {"markersize": 3, "linewidth": 1}
            if own:
                (lines[method],) = axes.plot(*zip(*own, strict=True), **look)
            gaps += [gap for _, gap in own]
        where = f"\n{PLACES[labels_at].lower().replace('the ', '')}" * both
        axes.set_title(table.replace("_", " ") + where, fontsize=8)
        ends = _ends(axes, gaps, LOWEST if labels_at == "fusion" else 0)
    figure.supylabel("Gap closed (%)")
    for axes in figure.axes[-columns:]:
        axes.set_xlabel("Bytes sent")
    _legend(figure, standings, lines, ends)
    return figure


def _look(standings: Standings, method: str) -> dict:
    place = list(standings.measured.methods).index(method)
    look = style.series(place) | {"zorder": 2 if standings.measured.methods[method].tuned else 3}
    return look | (
        {"linestyle": style.DASHES[-1]} if place == len(style.DASHES) else {}
    )  # only the first is solid


def _ends(axes: Axes, gaps: Sequence[float], lowest: float = LOWEST) -> dict[str, Artist]:
    low, high = max(min(0, *gaps), lowest), max(100, *gaps)
    axes.set_ylim(low - 0.05 * (high - low), high + 0.06 * (high - low))
    return {name: axes.axhline(gap, **ENDS[name]) for name, gap in ((ALONE, 0), (POOLED, 100))}


def _legend(figure: Figure, standings: Standings, lines: dict[str, Artist], ends: dict[str, Artist]) -> None:
    entries = [(lines[name], standings.label(name)) for name in standings.measured.methods if name in lines]
    common.legend(figure, [*entries, (ends[ALONE], ALONE), (ends[POOLED], "all the data, pooled")])
