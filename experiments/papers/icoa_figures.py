"""The figures of the ICOA paper's reproduction. Draw them inside `style.look()`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.ticker import MaxNLocator, NullLocator

from colonnade.experiments.papers import printed
from colonnade.experiments.papers.icoa_runs import Runs, errors_by_round, steady_round
from colonnade.experiments.report import naming, style
from colonnade.experiments.report.axes import error_scale, log_scale
from colonnade.experiments.store.folder import RunFolder


def curves(groups: dict[str, Runs], log: bool) -> Figure:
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


def traffic(groups: dict[str, Runs]) -> Figure:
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


def bound(groups: dict[str, Runs]) -> Figure:
    figure = style.new_figure(3.5)
    axes, first = figure.subplots(), next(iter(groups.values()))
    alphas = first.values("alpha")
    limits = np.array([[run.summary["bound"] for run in first.where(alpha=alpha)] for alpha in alphas])
    axes.fill_between(alphas, limits.min(axis=1), limits.max(axis=1), color=style.FAINT, linewidth=0)
    axes.plot(alphas, np.median(limits, axis=1), color=style.INK, label="bound (equation 28)")
    paper = [printed.best_of_table_2(alpha) for alpha in alphas]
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
