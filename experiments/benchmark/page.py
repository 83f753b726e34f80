"""The benchmark's page, and its figures: the gap closed against the training budget, and against bits."""

from collections.abc import Mapping, Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from colonnade.experiments.benchmark import studies
from colonnade.experiments.benchmark.measured import BY_BITS, BY_BUDGET, PLACES, Limits
from colonnade.experiments.benchmark.standings import (
    Standings,
    by_limits,
    by_table,
    chosen_table,
    ends_table,
    exposures,
)
from colonnade.experiments.report import naming, style
from colonnade.experiments.report.page import Chapter, Page
from colonnade.experiments.report.panels import paged
from colonnade.experiments.report.tradeoff import ALONE, ENDS, POOLED

LOWEST = -50  # per cent; a method that is further below would flatten all the others
_CAPTION = (
    "The gap runs from the best single agent (0) to one model on all the columns (100), in the MSE or the "
    "Brier score. Where there are several seeds, bars are 95% intervals. What has no mark was not measured, "
    f"and lines below {LOWEST} are cut off."
)
_ROWS = 3  # groups of tables in one figure


def against_budget(standings: Standings, groups: Mapping[str, Sequence[str]]) -> Figure:
    ladders = {PLACES[place]: {at.training: at for at in own} for place, own in BY_BUDGET.items()}
    return _figure(standings, groups, ladders, "Budget for setup and training")


def against_bits(standings: Standings, groups: Mapping[str, Sequence[str]]) -> Figure:
    ladders = {
        f"Training budget: {own[0].training}": {at.prediction: at for at in own} for own in BY_BITS.values()
    }
    return _figure(standings, groups, ladders, "Budget for one prediction")


def _figure(
    standings: Standings,
    groups: Mapping[str, Sequence[str]],
    ladders: Mapping[str, Mapping[str, Limits]],
    label: str,
) -> Figure:
    """A row of panels for each group of tables, and a column for each ladder of limits."""
    figure = style.new_figure(2.3 * len(groups) + 0.3)
    ran = {cell.limits for cell in standings.measured.cells}
    ladders = {title: {name: at for name, at in own.items() if at in ran} for title, own in ladders.items()}
    ladders = {title: own for title, own in ladders.items() if own}
    grid = figure.subplots(len(groups), len(ladders), squeeze=False)
    lines: dict[str, Artist] = {}
    for row, (group, tables) in zip(grid, groups.items(), strict=True):
        for axes, (title, ladder) in zip(row, ladders.items(), strict=True):
            lines |= _panel(axes, standings, tables, ladder)
            axes.set_title(f"{group} ({len(tables)} table{'s' * (len(tables) > 1)})\n{title}", fontsize=8)
        row[0].set_ylabel("Mean gap closed (%)")
    for axes in grid[-1]:
        axes.set_xlabel(label)
    names = {name: standings.label(name, f", {naming.HINDSIGHT}") for name in standings.measured.methods}
    names |= {ALONE: ALONE, POOLED: "all the data, pooled"}
    style.legend(figure, [(lines[name], shown) for name, shown in names.items() if name in lines])
    return figure


def _panel(
    axes: Axes, standings: Standings, tables: Sequence[str], ladder: Mapping[str, Limits]
) -> dict[str, Artist]:
    """Only what was measured has a mark."""
    methods, lines, gaps = list(standings.measured.methods), dict[str, Artist](), [0.0, 100.0]
    steps = [standings.together(methods, tables, limits) for limits in ladder.values()]
    for place, method in enumerate(methods):
        if own := {x: step[method] for x, step in enumerate(steps) if method in step}:
            look: dict = style.series(place) | {"zorder": 2 if place else 3}
            look |= {"linestyle": style.DASHES[-1]} if place == len(style.DASHES) else {}  # only one is solid
            (lines[method],) = axes.plot(list(own), [each.mean for each in own.values()], **look)
            for x, each in own.items():
                half = each.interval or 0
                axes.vlines(
                    x, each.mean - half, each.mean + half, color=look["color"], linewidth=0.6, alpha=0.6
                )
                gaps.append(each.mean)
    if not lines:
        axes.text(0.5, 0.5, "not measured", transform=axes.transAxes, ha="center", color=style.GREY)
    low, high = max(min(gaps), LOWEST), max(gaps)
    axes.set(xlim=(-0.2, len(steps) - 0.8), ylim=(low - 0.05 * (high - low), high + 0.06 * (high - low)))
    axes.set_xticks(range(len(steps)), list(ladder))
    return lines | {name: axes.axhline(gap, **ENDS[name]) for name, gap in ((ALONE, 0), (POOLED, 100))}


def _facts(standings: Standings, fresh: list[str]) -> dict[str, str]:
    measured = standings.measured
    earlier = [f"{name} ({own.version})" for name, own in measured.methods.items() if name not in fresh]
    gapless = [name for name in measured.tables if name not in standings.counted]
    found = standings.groups() | {
        f"Left out, as pooling gains under {studies.least_gap():.0%}": gapless,
        "Measured here": fresh,
        "From the shipped results": earlier,
    }
    return {title: ", ".join(names) for title, names in found.items() if names}


def benchmark_page(standings: Standings, fresh: list[str], warnings: list[str]) -> Page:
    """`fresh` are the methods that were measured here."""
    return Page("benchmark", "Accuracy for bytes", _facts(standings, fresh), _chapters(standings), warnings)


def _chapters(standings: Standings) -> list[Chapter]:
    first, exposure, each = Chapter("The gap closed"), Chapter("Exposure"), Chapter("Each table")
    groups = standings.groups()
    for some in paged(list(groups.items()), _ROWS):
        first.draw("gap-budget", _CAPTION, against_budget, standings, dict(some))
        first.draw("gap-bits", f"With shared labels. {_CAPTION}", against_bits, standings, dict(some))
    for title, names in groups.items():
        first.tabulate(by_limits(standings, title, names))
        exposure.tabulate(exposures(standings, title, names))
    each.tabulate(*(by_table(standings, labels_at) for labels_at in PLACES))
    each.tabulate(ends_table(standings), chosen_table(standings))
    return [chapter for chapter in (first, exposure, each) if chapter.pictures or chapter.tables]
