"""Scores and bytes against the conditions of a run: label noise, exposure, and the share of absent agents."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter

from colonnade.experiments.report.arranging import arrange
from colonnade.experiments.report.measures import BYTES, EXPOSURE, LABEL_EXPOSURE, Measure
from colonnade.experiments.report.panels import Panel, Point
from colonnade.experiments.report.records import Results
from colonnade.experiments.report.tradeoff import Cost


@dataclass(frozen=True, eq=False)
class Condition:
    name: str  # in the names of its figures
    words: str  # in their captions
    cost: Cost
    panels: list[Panel]

    @property
    def in_bytes(self) -> list[Panel]:
        """The same panels, with bytes on the vertical axis."""
        measure = Measure(BYTES)

        def spent(point: Point) -> Point:
            return replace(point, measure=measure, score_of=lambda run: run.spent)

        return [
            replace(
                panel,
                measure=measure,
                series=[replace(series, points=list(map(spent, series.points))) for series in panel.series],
                alone=None,
                pooled=None,
            )
            for panel in self.panels
        ]


def conditions(results: Results, metrics: list[str], panels: list[Panel]) -> Iterator[Condition]:
    """Those that differ among the runs."""
    summaries = [record.summary for record in results.records if record.counts]
    if len(epsilons := {summary.get("label_epsilon") or math.inf for summary in summaries}) > 1:
        noiseless = 3 * max(epsilons - {math.inf})  # where the axis has ε = ∞

        def scale(axes: Axes, values: list[float], _: int) -> None:
            places = sorted(set(values))
            axes.set(xscale="log", xlim=(places[0] / 1.3, places[-1] * 1.3))
            axes.set_xticks(places, ["no noise" if at == noiseless else f"{at:g}" for at in places])
            axes.xaxis.set_minor_locator(NullLocator())

        cost = Cost("Label privacy, ε", lambda p: p.runs[0].summary.get("label_epsilon") or noiseless, scale)
        # Noise buys less exposure, so in the figures of exposure too a line runs through the values of ε.
        panels = arrange(results, metrics, "label_epsilon")
        yield Condition("epsilon", "ε, which each run spends anew", cost, panels)
    if len({summary.get("absent") or 0 for summary in summaries}) > 1:
        label = "Share of agents absent at prediction"
        cost = Cost(label, lambda point: point.runs[0].summary.get("absent") or 0, _shares)
        yield Condition("absent", "the share of absent agents", cost, arrange(results, metrics, "absent"))
    for measure in map(Measure, (EXPOSURE, LABEL_EXPOSURE)):
        if len({measure.of(summary) for summary in summaries} - {None}) > 1 and measure.name not in metrics:
            cost = Cost(measure.title, _mean(measure), _exposures)
            name = measure.name.replace("_", "-")
            yield Condition(name, "exposure, which is a lower bound on what leaks", cost, panels)


def _shares(axes: Axes, values: list[float], _: int) -> None:
    axes.set_xlim(-0.04 * max(values), 1.04 * max(values))
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))


def _exposures(axes: Axes, values: list[float], _: int) -> None:
    """Up to complete exposure, so that a slight difference does not fill the axis."""
    axes.set_xlim(min(*values, 0.5) - 0.04, 1.04)


def _mean(measure: Measure) -> Callable[[Point], float]:
    def of(point: Point) -> float:
        found = [measure.of(run.summary) for run in point.runs]
        return fmean(math.nan if score is None else score for score in found)

    return of
