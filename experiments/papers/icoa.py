"""The ICOA paper, from its study files to its page and figures."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.ticker import MaxNLocator, NullLocator

from colonnade.experiments.papers import icoa_results as tables
from colonnade.experiments.papers.icoa_results import (
    Runs,
    at_optimal_delta,
    errors_by_round,
    runs_of,
    steady_round,
)
from colonnade.experiments.report import naming, style
from colonnade.experiments.report.page import Chapter, Page
from colonnade.experiments.report.style import error_scale, log_scale
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.sweep.tally import Tally
from colonnade.settings import Study

PAPER = (
    "Zheng, Kulkarni and Poor (2009), Cooperative training for attribute-distributed data: trade-off "
    "between data transmission and performance"
)


STUDIES = ("table1", "figure1", "figure2", "figures3and4", "table2", "figure5")
_CURVES = "The first seed's errors, with the other seeds' test errors in grey."


def reproduce(studies: dict[str, Study], run: Callable[[Study, str], Tally]) -> Page:
    studies = studies | {"figure5": at_optimal_delta(studies["figure5"])}
    runs = {name: runs_of(run(study, name)) for name, study in studies.items()}
    rows = next(iter(runs["table2"])).summary["rows"]
    facts = {
        "Paper": PAPER,
        "Rows": f"{rows['train']:,} to train, {rows['test']:,} to test",
        "Seeds": ", ".join(map(str, runs["table2"].values("seed"))),
        "δ": "a number is the paper's literal method, in units of the first models' largest residual "
        "variance; auto pools the evidence over rounds",
        "Figures": "the paper's plots come without numbers, so each caption says in words what it shows",
    }
    sections = [
        Chapter("Table 1: three algorithms", tables=[tables.table_1(runs["table1"])]),
        _overtraining(runs["figure1"]),
        _traffic(runs["figure2"]),
        _protection(runs["figures3and4"]),
        _compression(runs["table2"]),
        _bound(runs["table2"], runs["figure5"]),
    ]
    return Page("reproduction", "ICOA with minimax protection", facts, sections)


def _overtraining(runs: Runs) -> Chapter:
    section = Chapter("Figure 1: overtraining")
    groups = {name: runs.where(**settings) for name, settings in tables.METHODS.items()}
    groups = {name: group for name, group in groups.items() if group}
    caption = (
        "In the paper, refitting's training error falls to 0 while its test error turns up, and ICOA's two "
        f"errors run level. {_CURVES}"
    )
    section.draw("figure-1", caption, _draw_curves, groups, log=False)
    section.tabulate(tables.curves("figure-1", groups))
    return section


def _traffic(runs: Runs) -> Chapter:
    section = Chapter("Figure 2: traffic")
    groups = {name: runs.where(**settings) for name, (settings, _) in tables.TOPOLOGIES.items()}
    caption = (
        "The paper sketches the first three, with traffic of order 1, ND and ND². The arrows and bytes here "
        "are the ledger's, for one round. F is the fusion rank."
    )
    section.draw("figure-2", caption, _draw_traffic, groups)
    section.tabulate(tables.traffic(groups))
    return section


def _protection(runs: Runs) -> Chapter:
    section = Chapter("Figures 3 and 4: minimax protection")
    alpha = next(iter(runs)).summary["settings"]["alpha"]
    groups = {f"α = {alpha:g}, δ = {delta}": runs.where(delta=delta) for delta in runs.values("delta")}
    bare, *protected = groups.items()
    caption = f"In the paper, the errors swing widely without protection, and never settle. {_CURVES}"
    section.draw("figure-3", caption, _draw_curves, dict([bare]), log=True)
    caption = f"In the paper, with δ = 0.8 the errors fall almost steadily, and soon settle. {_CURVES}"
    section.draw("figure-4", caption, _draw_curves, dict(protected), log=True)
    section.tabulate(tables.curves("figures-3-4", groups))
    return section


def _compression(runs: Runs) -> Chapter:
    return Chapter("Table 2: compression", tables=[tables.table_2(runs), tables.table_2_in_full(runs)])


def _bound(table_2: Runs, optimal: Runs) -> Chapter:
    groups = {
        "δ = auto": table_2.where(delta="auto"),
        "best fixed δ": table_2.at_best_delta(),
        "δ of equation 27": optimal,
    }
    held = "; ".join(f"{runs.bounded} of {len(runs)} runs with {name}" for name, runs in groups.items())
    section = Chapter("Figure 5: the bound", [f"The bound held in {held}."])
    section.words.append("The best fixed δ is the one of Table 2 that diverged least, and then erred least.")
    caption = (
        "The paper compares its bound with its error at the best δ; the paper's points here are the least of "
        "each column of its Table 2. Ours are medians, with bars from the lowest seed to the highest."
    )
    section.draw("figure-5", caption, _draw_bound, groups)
    section.tabulate(tables.bound(groups))
    return section


def _draw_curves(groups: dict[str, Runs], log: bool) -> Figure:
    """Errors by round, a panel for each group."""
    figure, drawn = style.new_figure(2.7), []
    panels = figure.subplots(1, len(groups), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, runs) in zip(panels, groups.items(), strict=True):
        for place, run in enumerate(runs):
            train, test = errors_by_round(run)
            rounds = np.arange(len(test)) + 1
            if place:
                axes.plot(rounds, test, color="0.72", linewidth=0.6, label="test, other seeds", zorder=1)
            else:
                axes.plot(rounds, test, **style.series(0) | {"marker": None}, label="test")
                axes.plot(rounds, train, **style.series(1) | {"marker": None}, label="training")
            drawn += [error for error in (*train, *test) if np.isfinite(error)]
        axes.set(title=title, xlabel="Round")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    log_scale(panels[0], "y", drawn, naming.number) if log else panels[0].set_ylim(bottom=0)
    panels[0].set_ylabel("MSE")
    _legend(figure, panels[0])
    return figure


def _draw_traffic(groups: dict[str, Runs]) -> Figure:
    figure = style.new_figure(4.3)
    grid = figure.add_gridspec(2, len(groups), height_ratios=(1, 1.35))
    growth = figure.add_subplot(grid[1, :])
    for number, (name, runs) in enumerate(groups.items()):
        agents = runs.values("agents")
        sizes = [sum(entry.bytes for entry in steady_round(run)) / 1000 for run in runs]
        growth.plot(agents, sizes, **style.series(number), label=name)
        [largest] = runs.where(agents=max(agents))
        _links(figure.add_subplot(grid[0, number]), name, largest, style.COLOURS[number])
    growth.set(xlabel="Agents", ylabel="kB a round", xticks=agents)
    growth.legend()
    return figure


def _draw_bound(groups: dict[str, Runs]) -> Figure:
    figure = style.new_figure(3.5)
    axes, first = figure.subplots(), next(iter(groups.values()))
    alphas = first.values("alpha")
    limits = np.array([[run.summary["bound"] for run in first.where(alpha=alpha)] for alpha in alphas])
    axes.fill_between(alphas, limits.min(axis=1), limits.max(axis=1), color=style.FAINT, linewidth=0)
    axes.plot(alphas, np.median(limits, axis=1), color=style.INK, label="bound (equation 28)")
    paper = [tables.best_of_table_2(alpha) for alpha in alphas]
    axes.plot(alphas, paper, color=style.GREY, marker="D", dashes=(5, 1.2, 1, 1.2), label="paper, best δ")
    drawn = [*limits.flat, *paper]
    for number, (name, runs) in enumerate(groups.items()):
        spreads = [runs.where(alpha=alpha).spread for alpha in runs.values("alpha")]
        middle, low, high = np.array(spreads, float).T  # NaN, and so a gap, where every seed diverged
        places = np.array(runs.values("alpha")) * 1.05 ** (number - 1)  # apart, so that no bar hides another
        label = f"{name}: held in {runs.bounded} of {len(runs)}"
        axes.plot(places, middle, **style.series(number), label=label)
        axes.vlines(places, low, high, color=style.COLOURS[number], linewidth=0.8)
        drawn += runs.errors
    axes.set(xscale="log", xlabel="Compression α", ylabel="Test MSE")
    axes.set_xticks(alphas, map(str, alphas))
    axes.xaxis.set_minor_locator(NullLocator())
    error_scale(axes, drawn)
    _legend(figure, axes)
    return figure


def _links(axes: Axes, title: str, run: RunFolder, colour: str) -> None:
    agents = len(run.summary["agents"])
    angles = 2 * np.pi * np.arange(agents) / agents
    places = [(0.0, 0.0), *zip(np.sin(angles), np.cos(angles), strict=True)]
    for sender, receiver in sorted({(entry.sender, entry.receiver) for entry in steady_round(run)}):
        arrow = FancyArrowPatch(places[sender], places[receiver], arrowstyle="-|>", shrinkA=7, shrinkB=7)
        arrow.set(color=colour, linewidth=0.8, mutation_scale=7)
        axes.add_patch(arrow)
    for rank, (x, y) in enumerate(places):
        circle = {"boxstyle": "circle,pad=0.25", "facecolor": "white", "linewidth": 0.6}
        axes.text(x, y, str(rank or "F"), ha="center", va="center", fontsize=7, bbox=circle)
    axes.set(xlim=(-1.2, 1.2), ylim=(-1.1, 1.25), aspect="equal")
    axes.set_title(title, loc="center")
    axes.set_axis_off()


def _legend(figure: Figure, axes: Axes) -> None:
    handles, labels = axes.get_legend_handles_labels()
    distinct = dict(zip(labels, handles, strict=True))
    figure.legend(distinct.values(), distinct, loc="outside lower center", ncols=3)
