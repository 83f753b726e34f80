"""What a run costs beside its training bytes: time, energy, a prediction's bits, and all of a lifetime."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from colonnade.experiments.report import naming, style, tables, tradeoff
from colonnade.experiments.report.arranging import arrange
from colonnade.experiments.report.page import Chapter, Heading, ResultTable
from colonnade.experiments.report.panels import Method, Panel, Point, paged, shared_caption, subject_of
from colonnade.experiments.report.records import Record, Results, varied
from colonnade.experiments.report.tables import Quantity
from colonnade.experiments.report.tradeoff import PANELS, Cost, Extras
from colonnade.experiments.run.network import duration

_BITS = Quantity(
    "predict_bits", "Bits for a prediction", lambda run: run.summary["predict_bits"], naming.number
)
_BUSIEST = Quantity("busiest", "Busiest node", lambda run: run.network["busiest"]["bytes"], naming.size)
USUAL_PREDICTIONS = 10_000  # for which a method's setting is chosen, where nobody states a lifetime


def _of_network(key: str, title: str, name: str, show: Callable[[float], str]) -> Quantity:
    return Quantity(key, title, lambda run: run.network[name], show)


def _of_lifetime(key: str, title: str, name: str, show: Callable[[float], str]) -> Quantity:
    return Quantity(key, title, lambda run: run.lifetime.get(name), show)


_TIME = _of_network("virtual_time", "Virtual time in training", "virtual_seconds", naming.seconds)
_ENERGY = _of_network("joules", "Energy in training", "joules", naming.joules)
_HOPS = _of_network("hop_bytes", "Bytes over all hops", "hop_bytes", naming.size)
_PREDICTIONS = _of_lifetime("predictions", "Predictions", "predictions", "{:,.0f}".format)
_BYTES = _of_lifetime("lifetime_bytes", "Bytes over the lifetime", "bytes", naming.size)
_JOULES = _of_lifetime("lifetime_joules", "Energy over the lifetime", "joules", naming.joules)
_DAYS = Quantity(
    "battery_days",
    "Days until the first battery is flat",
    lambda run: None if run.lifetime.get("queues") else run.lifetime.get("days"),
    naming.number,
)
_BATCH = _of_lifetime("sent_together", "Rows sent together", "batch_rows", "{:,.0f}".format)
_DELAY = Quantity(
    "delay", "A row's mean wait", lambda run: (run.lifetime.get("latency") or {}).get("mean"), naming.seconds
)


def _plot(section: Chapter, quantity: Quantity, panels: list[Panel], extras: Extras) -> None:
    if panels:
        cost = Cost.logarithmic(quantity.title, lambda point: point.mean(quantity.of), quantity.show)
        opening = f"{subject_of(panels)} against {quantity.title[0].lower()}{quantity.title[1:]}."
        tradeoff.plot(section, f"error-{quantity.key.replace('_', '-')}", opening, cost, panels, extras)


def _either(opening: str, choices: Iterable[str | None]) -> str:
    named = list(dict.fromkeys(filter(None, choices)))
    return f"{opening} {'; or '.join(named)}." if named else ""


def beside_bytes(results: Results, panels: list[Panel], metrics: Sequence[str], extras: Extras) -> Chapter:
    section = Chapter("Predictions, time and energy")
    sound = [record for record in results.records if record.counts]
    if any(_ENERGY.of(record) is not None for record in sound):
        section.words.append(
            "Time and energy are modelled, not measured. They are those of setup and training, with every "
            "hop and every retry. "
            + _either("The radio is", (record.network.get("radio") for record in sound))
        )
    if results.swept and len({_BITS.of(record) for record in sound} - {None}) > 1:
        limited = "predict_bits" in varied(results.records) and not results.along
        _plot(section, _BITS, arrange(results, metrics, "predict_bits") if limited else panels, extras)
    clocked = any(record.routed for record in sound)  # if not, the links' chapter has the time
    for quantity in (*[_TIME] * clocked, _ENERGY) if results.swept else ():
        _plot(section, quantity, panels, extras)
    columns = [_BITS, _TIME, _ENERGY, _HOPS, _BUSIEST]
    section.tabulate(tables.means("costs", "What each setting costs, as means over seeds.", panels, columns))
    return section


class Candidate(NamedTuple):
    """The setting that stands for a method."""

    label: str
    point: Point
    reaches: bool  # the target; if not, this is the method's most accurate setting
    training: float  # bytes
    each: float  # bytes a prediction


def _each(run: Record) -> float | None:
    if life := run.summary.get("lifetime"):
        return life["bytes"] and (life["bytes"] - run.summary["cost"]) / life["predictions"]
    return run.summary.get("predict_bytes_per_row")


def _reaching(method: Method, target: float) -> list[Point]:
    return [point for point in method.rivals if point.loss <= point.measure.sign * target]


def choices(panel: Panel, target: float) -> list[Candidate]:
    """Each method's setting that reaches the target for the fewest bytes over its lifetime."""

    def total(point: Point) -> float:
        predictions = point.mean(lambda run: _PREDICTIONS.of(run) or USUAL_PREDICTIONS)
        return point.bytes + predictions * point.mean(_each)

    found = []
    for method in panel.methods:
        if points := [point for point in method.rivals if not math.isnan(point.mean(_each))]:
            there = [point for point in _reaching(method, target) if point in points]
            point = min(there, key=total) if there else min(points, key=lambda point: point.loss)
            found.append(
                Candidate(method.describe(point), point, bool(there), point.bytes, point.mean(_each))
            )
    return found


def overtaking(own: Sequence[Candidate]) -> Iterator[tuple[Candidate, Candidate, int]]:
    """Each pair of which the first ends up cheaper, and the number of predictions from which it stays so."""
    for one, other in permutations(own, 2):
        if (one.each, one.training) < (other.each, other.training):
            dearer = one.training - other.training
            yield one, other, math.floor(dearer / (other.each - one.each)) + 1 if dearer >= 0 else 0


def over_lifetime(
    panels: list[Panel], targets: Mapping[Panel, float], swept: bool, extras: Extras
) -> Chapter:
    section = Chapter("The cost of a lifetime")
    runs = [run for panel in panels for each in panel.series for point in each.drawn for run in point.runs]
    lives = [run.lifetime for run in runs if run.lifetime.get("rows")]
    if lives:
        section.words.append(
            "Costs and scores are those of the test rows as a stream sends them. "
            + _either("The batteries hold", map(_assumed, lives))
            + " A setting whose link cannot keep up with the rows has no days."
            * any(life["queues"] for life in lives)
        )
    batched = len({life["batch_rows"] for life in lives}) > 1
    for quantity in (_BYTES, _JOULES, _DAYS, *[_DELAY] * batched) if swept else ():
        # A battery is better for lasting longer, which a front of the cheapest points would deny.
        _plot(section, quantity, panels, replace(extras, front=extras.front and quantity != _DAYS))
    columns = [_PREDICTIONS, _BATCH, _BYTES, _JOULES, _DAYS, _DELAY]
    section.tabulate(
        tables.means("lifetime", "Training and all predictions, as means over seeds.", panels, columns)
    )
    if not swept:
        return section
    section.words += filter(None, (_longest_lived(panel, target) for panel, target in targets.items()))
    chosen = {panel: own for panel, target in targets.items() if len(own := choices(panel, target)) > 1}
    said = (
        "Each method has the setting that reaches the target for the fewest bytes over its lifetime, or over "
        f"{USUAL_PREDICTIONS:,} predictions where the study states none. One that misses the target has its "
        "most accurate setting."
    )
    for some in paged(list(chosen), PANELS):
        settings = ". ".join(dict.fromkeys(choice.label for panel in some for choice in chosen[panel]))
        caption = [
            f"Bytes of training and so many predictions. {said} Settings: {settings}.",
            *shared_caption(some),
        ]
        section.draw("break-even", " ".join(caption), _totals, {panel: chosen[panel] for panel in some})
    section.tabulate(_break_even(chosen, said))
    return section


def _assumed(life: Mapping[str, Any]) -> str:
    return f"{life['battery_joules']:,g} J, with {life['radio']} and {life['sleep_uw']:g} µW asleep"


def _longest_lived(panel: Panel, target: float) -> str | None:
    lives = [
        (days, method.describe(point), point.mean(_BATCH.of), point.mean(_DELAY.of))
        for method in panel.methods
        for point in _reaching(method, target)
        if not math.isnan(days := point.mean(_DAYS.of))
    ]
    if not lives:
        return None
    days, label, rows, delay = max(lives)
    waiting = "" if math.isnan(delay) else f", and wait {duration(delay)} on average"
    sent = f" Rows are sent {rows:,.0f} at a time{waiting}." if rows > 1 else ""
    goal = f"{panel.measure.word} {'≤' if panel.measure.sign > 0 else '≥'} {naming.number(target)}"
    where = f"{panel.title}: at" if panel.title else "At"
    return f"{where} {goal}, the batteries last longest with {label}: {naming.number(days)} days.{sent}"


def _break_even(chosen: Mapping[Panel, Sequence[Candidate]], note: str) -> ResultTable:
    rows = [
        [panel.title, one.label, one.point.score, other.label, other.point.score, count]
        for panel, own in chosen.items()
        for one, other, count in overtaking(own)
    ]
    columns = [
        Heading("panel", "Panel"),
        Heading("cheaper", "Cheaper"),
        Heading("cheaper_error", "Its score", naming.number),
        Heading("dearer", "Than"),
        Heading("dearer_error", "Its score", naming.number),
        Heading("from_predictions", "From predictions", "{:,}".format),
    ]
    caption = "From how many predictions one method has sent fewer bytes than another."
    return ResultTable("break-even", caption, columns, rows, [note])


def _totals(chosen: Mapping[Panel, Sequence[Candidate]]) -> Figure:
    figure, grid = style.grid([[panel.title] for panel in chosen], 2.7, 3.2)
    crossings = [count for own in chosen.values() for _, _, count in overtaking(own)]
    lives = [
        _PREDICTIONS.of(each.point.runs[0]) or USUAL_PREDICTIONS for own in chosen.values() for each in own
    ]
    counts = np.geomspace(1, 10 * max(*crossings, *lives), 100)
    numbers = {method.name: method.number for panel in chosen for method in panel.methods}
    lines: dict[str, Artist] = {}
    for axes, own in zip(grid, chosen.values(), strict=True):
        totals = [choice.training + choice.each * counts for choice in own]
        for choice, total in zip(own, totals, strict=True):
            run = choice.point.runs[0]
            name = naming.marked(run.method + ", misses the target" * (not choice.reaches), run.ships)
            look: dict = style.series(numbers[run.method]) | {"alpha": 1 if choice.reaches else 0.4}
            (lines[name],) = axes.plot(counts, total, markevery=12, **look)
        style.log_scale(axes, "x", counts[[0, -1]], naming.count, 5)
        style.log_scale(axes, "y", np.ravel(totals), naming.size, 5)
        axes.set(xlabel="Predictions", ylabel="Bytes, with training")
    style.legend(figure, [(line, name) for name, line in lines.items()])
    return figure
