"""Scores and bytes against the conditions of a run: label noise, exposure, absent agents and faults."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator, PercentFormatter

from colonnade.experiments.report import style
from colonnade.experiments.report.arranging import arrange
from colonnade.experiments.report.measures import (
    BYTES,
    EXPOSURE,
    HOP_BYTES,
    LABEL_EXPOSURE,
    PREDICT_BYTES,
    Measure,
)
from colonnade.experiments.report.panels import Panel, Point
from colonnade.experiments.report.records import Record, Results
from colonnade.experiments.report.tradeoff import Cost
from colonnade.protocol.network.faults import OF_SENSORS, parse_faults

FAULTS = {  # what each kind's rate is
    "loss": "share of frames lost on a hop",
    "offline": "chance that an agent misses a round",
    "crash": "share of agents that crash",
    "stuck": "share of agents that are stuck",
    "slow": "times by which the slowest party is slower",
    "drift": "drift, in standard deviations",
    "noisy": "noise, in standard deviations",
}


@dataclass(frozen=True, eq=False)
class Condition:
    name: str  # in the names of its figures
    words: str  # in their captions
    cost: Cost
    panels: list[Panel]
    moved: str = BYTES  # the bytes that it can change

    @property
    def in_bytes(self) -> list[Panel]:
        """The same panels, with those bytes on the vertical axis."""
        measure = Measure(self.moved)

        def spent(point: Point) -> Point:
            return replace(point, measure=measure, score_of=lambda run: measure.of(run.summary))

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
        absent = arrange(results, metrics, "absent")
        yield Condition("absent", "the share of absent agents", cost, absent, PREDICT_BYTES)
    yield from filter(None, (_fault(results, metrics, kind) for kind in FAULTS))
    for measure in map(Measure, (EXPOSURE, LABEL_EXPOSURE)):
        if len({measure.of(summary) for summary in summaries} - {None}) > 1 and measure.name not in metrics:
            cost = Cost(measure.title, _mean(measure), _exposures)
            name = measure.name.replace("_", "-")
            yield Condition(name, "exposure, which is a lower bound on what leaks", cost, panels)


def _fault(results: Results, metrics: list[str], kind: str) -> Condition | None:
    """A line runs through the rates of this kind of fault, with all other faults the same."""
    rates = {record.id: _rate(record, kind) for record in results.records if record.counts}
    if len(set(rates.values())) < 2:
        return None

    def rate(point: Point) -> float:
        return rates[point.runs[0].id]

    apart = replace(results, records=[_set_apart(record, kind) for record in results.records])
    panels = arrange(apart, metrics, kind)
    for panel in panels:
        panel.series = [series for series in panel.series if len(set(map(rate, series.drawn))) > 1]
    words = FAULTS[kind]
    scale = _times if kind == "slow" else _amounts if kind in ("drift", "noisy") else _shares
    moved = PREDICT_BYTES if kind in OF_SENSORS else HOP_BYTES
    return Condition(kind, f"the {words}", Cost(words.capitalize(), rate, scale), panels, moved)


def _set_apart(record: Record, kind: str) -> Record:
    """The record with this kind of fault as a setting of its own."""
    own = [text for text in record.faults if text.lower().startswith(kind)]
    others = [text for text in record.faults if text not in own]

    def without(settings: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in settings.items() if key != "fault"}

    settings = without(record.settings) | {kind: " + ".join(text.partition(":")[2] for text in own) or "none"}
    settings |= {"fault": others} if others else {}
    return replace(record, settings=settings, changed=without(record.changed))


def _rate(run: Record, kind: str) -> float:
    names = [agent["name"] for agent in run.summary["agents"]] if run.faults else []
    faults = [fault for fault in parse_faults(run.faults, names, run.seed) if fault.kind == kind]
    if faults and kind in ("crash", "stuck"):
        return len({rank for fault in faults for rank in fault.ranks}) / len(names)
    return max((abs(fault.amount or 0) for fault in faults), default=float(kind == "slow"))


def _shares(axes: Axes, values: list[float], ticks: int) -> None:
    _amounts(axes, values, ticks)
    axes.xaxis.set_major_formatter(PercentFormatter(1))


def _amounts(axes: Axes, values: list[float], _: int) -> None:
    most = max(values) or 1
    axes.set_xlim(-0.04 * most, 1.04 * most)


def _times(axes: Axes, values: list[float], ticks: int) -> None:
    style.log_scale(axes, "x", values, "{:,g}×".format, ticks)


def _exposures(axes: Axes, values: list[float], _: int) -> None:
    """Up to complete exposure, so that a slight difference does not fill the axis."""
    axes.set_xlim(min(*values, 0.5) - 0.04, 1.04)


def _mean(measure: Measure) -> Callable[[Point], float]:
    return lambda point: point.mean(lambda run: measure.of(run.summary))
