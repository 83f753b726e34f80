"""The benchmark's page, and its figure: the gap closed against the training budget, and against bits."""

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
    f"Brier score, with shared labels. A method with settings has the one that is {naming.HINDSIGHT}. Where "
    "there are several seeds, bars are 95% intervals. What has no mark was not measured, and lines below "
    f"{LOWEST} are cut off."
)
_ROWS = 3  # groups of tables in one figure


def against_limits(standings: Standings, groups: Mapping[str, Sequence[str]]) -> Figure:
    """A row for each group of tables: against the training budget, and against a prediction's bits."""
    figure = style.new_figure(2.3 * len(groups) + 0.3)
    ladders = {
        "Budget for setup and training": {at.training: at for at in BY_BUDGET},
        f"A prediction, after training in {BY_BITS[0].training}": {at.prediction: at for at in BY_BITS},
    }
    grid = figure.subplots(len(groups), len(ladders), sharey="row", squeeze=False)
    lines: dict[str, Artist] = {}
    for row, (group, tables) in zip(grid, groups.items(), strict=True):
        gaps = [0.0, 100.0]
        for axes, ladder in zip(row, ladders.values(), strict=True):
            lines |= _panel(axes, standings, tables, ladder, gaps)
        style.score_scale(row[0], [max(min(gaps), LOWEST), max(gaps)], errors=False)
        title = f"{group} ({len(tables)} table{'s' * (len(tables) > 1)})"
        row[0].set(title=title, ylabel="Mean gap closed (%)")
    for axes, label in zip(grid[-1], ladders, strict=True):
        axes.set_xlabel(label)
    names = {name: standings.label(name, "") for name in standings.measured.methods}
    names |= {ALONE: ALONE, POOLED: "all the data, pooled"}
    style.legend(figure, [(lines[name], shown) for name, shown in names.items() if name in lines])
    return figure


def _panel(
    axes: Axes, standings: Standings, tables: Sequence[str], ladder: Mapping[str, Limits], gaps: list[float]
) -> dict[str, Artist]:
    """Only what was measured has a mark. Its heights are added to `gaps`."""
    methods, lines = list(standings.measured.methods), dict[str, Artist]()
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
    axes.set_xlim(-0.2, len(steps) - 0.8)
    axes.set_xticks(range(len(steps)), list(ladder))
    return lines | {name: axes.axhline(gap, **ENDS[name]) for name, gap in ((ALONE, 0), (POOLED, 100))}


def _facts(standings: Standings, fresh: list[str]) -> dict[str, str]:
    measured = standings.measured
    earlier = [f"{name} ({own.version})" for name, own in measured.methods.items() if name not in fresh]
    gapless = [name for name in measured.tables if name not in standings.counted]
    found = standings.groups() | {
        f"Left out, as pooling gains under {studies.least_gap():.0%} or within its noise": gapless,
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
        first.draw("gap-budget", _CAPTION, against_limits, standings, dict(some))
    for title, names in groups.items():
        first.tabulate(by_limits(standings, title, names))
        exposure.tabulate(exposures(standings, title, names))
    each.tabulate(*(by_table(standings, labels_at) for labels_at in PLACES))
    each.tabulate(ends_table(standings), chosen_table(standings))
    return [chapter for chapter in (first, exposure, each) if chapter.pictures or chapter.tables]
