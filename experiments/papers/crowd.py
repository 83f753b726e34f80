"""The crowd paper, from its tables to its page and figures."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from colonnade.experiments.papers import crowd_results as tables
from colonnade.experiments.papers.crowd_results import (
    SYNTHETIC,
    Case,
    CrowdTrial,
    FoldMean,
    cases_of,
    trials_of,
)
from colonnade.experiments.papers.crowd_study import KINDS, CrowdStudy, draw, sweep_of
from colonnade.experiments.report import style
from colonnade.experiments.report.page import Chapter, Page
from colonnade.experiments.report.style import log_scale
from colonnade.experiments.sweep.tally import Tally
from colonnade.settings import Study

PAPER = "The optimal crowd learning machine, BioData Mining 10:16 (2017)"
_PANELS = {"probability": "(a) Probability machines", "pure": "(b) Pure classifiers"}
_CROWD, _IN_SAMPLE, _WIDENED = ({**style.series(number), "linestyle": "none"} for number in range(3))
_MACHINE = {"color": style.GREY, "marker": "D", "markersize": 3.5, "linestyle": "none"}
_FAR = 4  # times the best machine's error; a worse machine is named in the margin and spares the scale


def reproduce(study: CrowdStudy, data: Path | None, folds: Path, run: Callable[[Study, str], Tally]) -> Page:
    """The tables come from the folder `data`, or else from OpenML. Their files go to `folds`."""
    samples = {
        Path(source.file).stem: (source, draw(source, data, study.folds, study.seed))
        for source in study.table
    }
    trials: list[CrowdTrial] = []
    for name, (source, sample) in samples.items():
        trials += trials_of(source.name, run(sweep_of(study, sample, folds / name), name))
    cases = cases_of(trials)
    facts = {
        "Paper": PAPER,
        **{s.name: f"{s.rows:,} + {s.rows:,} rows. Credit: {s.credit}" for s in study.table},
        "Folds": f"{study.folds}, from seed {study.seed}",
    }
    sections = [_overview(cases), _why(cases), _machines(study, cases)]
    for (table, size), numbers in tables.CROWD_FIGURES.items():
        if some := [case for case in cases if (case.table, case.size) == (table, size)]:
            sections.append(_pair(f"{table}, {size} machines", some, *numbers))
    return Page("reproduction", "The optimal crowd", facts, sections)


def _overview(cases: list[Case]) -> Chapter:
    held, in_sample = (sum(case.holds(form) for case in cases) for form in (False, True))
    section = Chapter("The crowd against its best machine")
    section.words += [
        f"The crowd is within one standard error of its best machine, or better, in {held} of {len(cases)} "
        f"cases. With the cells filled in sample, as in the paper, it is in {in_sample}. With thin cells "
        f"widened, which departs from the paper, it is in {sum(case.widened_holds for case in cases)}.",
        "The paper gives its errors only as plots, so the table names each plot and quotes no number.",
    ]
    caption = "Every crowd beside its best machine. Bars are one standard error."
    section.draw("overview", caption, _draw_overview, cases)
    section.tabulate(tables.errors(cases))
    return section


def _why(cases: list[Case]) -> Chapter:
    section = Chapter("Where the mistakes fall")
    section.tabulate(tables.mistakes(cases), tables.cells(cases))
    return section


def _machines(study: CrowdStudy, cases: list[Case]) -> Chapter:
    section = Chapter("The machines", ["The paper does not list its machines' settings. These are ours."])
    section.tabulate(tables.settings(study), tables.machines(cases))
    return section


def _pair(title: str, cases: list[Case], errors: int, cells: int) -> Chapter:
    section = Chapter(title)
    caption = f"As Figure {errors}. Bars are one standard error, and the band is that of the best machine."
    section.draw(f"figure-{errors:02}", caption, _draw_errors, title, cases)
    caption = (
        f"As Figure {cells}: the known outcomes in each cell of the first fold, without synthetic features."
    )
    section.draw(f"figure-{cells:02}", caption, _draw_cells, title, [c for c in cases if not c.synthetic])
    return section


def _draw_overview(cases: list[Case]) -> Figure:
    names = list(dict.fromkeys(case.table for case in cases))
    figure = style.new_figure(1.1 + 0.38 * len(cases) / len(names))
    for axes, name in zip(figure.subplots(1, len(names), sharey=True, squeeze=False)[0], names, strict=True):
        own = [case for case in cases if case.table == name]
        places = np.arange(len(own))
        _bars(axes, places - 0.33, [c.machines[c.best] for c in own], label="best machine", **_MACHINE)
        _bars(axes, places - 0.11, [c.crowd for c in own], label="crowd", **_CROWD)
        _bars(axes, places + 0.11, [c.in_sample for c in own], label="crowd, in sample", **_IN_SAMPLE)
        _bars(axes, places + 0.33, [c.widened for c in own], label="crowd, widened", **_WIDENED)
        for place in places[::2]:
            axes.axhspan(place - 0.5, place + 0.5, color=style.FAINT, alpha=0.35, linewidth=0, zorder=0)
        axes.set_yticks(places, [f"{c.size} {c.kind}{', synthetic' * c.synthetic}" for c in own])
        axes.set(title=name, xlabel="Error (%)", ylim=(len(own) - 0.5, -0.5))
        axes.grid(axis="y", visible=False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _draw_errors(title: str, cases: list[Case]) -> Figure:
    """Of one table and size: each kind of machine, without and with synthetic features."""
    figure = style.new_figure(1.7 + 0.15 * cases[0].size)
    figure.suptitle(title)
    everything = [own for case in cases for own in (case.crowd, case.in_sample, *case.machines.values())]
    far = _FAR * max(1, min(own.mean for own in everything))
    limit = 1.12 * max(1, *(own.mean + own.error for own in everything if own.mean <= far))
    for axes, kind in zip(figure.subplots(1, 2, sharey=True), KINDS, strict=True):
        plain, synthetic = sorted((c for c in cases if c.kind == kind), key=lambda case: case.synthetic)
        machines = plain.machines | {SYNTHETIC: synthetic.machines[SYNTHETIC]}
        rows = [
            ("crowd", plain.crowd, _CROWD),
            ("crowd, synthetic", synthetic.crowd, _CROWD),
            ("in sample", plain.in_sample, _IN_SAMPLE),
            ("in sample, synthetic", synthetic.in_sample, _IN_SAMPLE),
            *((name, own, _MACHINE) for name, own in machines.items()),
        ]
        best = machines[synthetic.best]
        axes.axvspan(best.mean - best.error, best.mean + best.error, color=style.FAINT, linewidth=0, zorder=0)
        for place, (_, own, look) in enumerate(rows):
            if own.mean + own.error <= limit:
                _bars(axes, [place], [own], **look)
            else:
                axes.text(limit, place, f"{own} →", ha="right", va="center", fontsize=7, color=style.GREY)
        axes.set_yticks(range(len(rows)), [name for name, _, _ in rows])
        axes.set(title=_PANELS[kind], xlabel="Error (%)", xlim=(0, limit), ylim=(len(rows) - 0.4, -0.6))
    return figure


def _draw_cells(title: str, cases: list[Case]) -> Figure:
    figure = style.new_figure(2.4)
    figure.suptitle(title)
    counts = {case.kind: np.sort(case.folds[0].cells.counts.sum(axis=1))[::-1] for case in cases}
    for axes, kind in zip(figure.subplots(1, 2, sharey=True), KINDS, strict=True):
        filled = len(counts[kind])
        if filled <= 60:
            axes.bar(np.arange(filled) + 1, counts[kind], color=style.COLOURS[0])
        else:  # bars would be thinner than a pixel
            axes.stairs(counts[kind], np.arange(filled + 1) + 0.5, fill=True, color=style.COLOURS[0])
        log_scale(axes, "y", [1, *(own[0] for own in counts.values())], "{:,.0f}".format)
        axes.set_ylim(bottom=0.5)  # so that a cell of one outcome has a bar
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.set_title(_PANELS[kind])
        axes.set_xlabel(f"The {filled:,} filled cells of {2 ** cases[0].size:,}, fullest first")
    figure.axes[0].set_ylabel("Known outcomes")
    return figure


def _bars(axes: Axes, places: Sequence[float] | np.ndarray, estimates: list[FoldMean], **look: Any) -> None:
    means, errors = zip(*estimates, strict=True)
    axes.errorbar(means, places, xerr=errors, elinewidth=0.9, **look)
