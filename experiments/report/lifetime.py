"""The cost of training and all the predictions after it, and from when one method is cheaper than another."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from colonnade.experiments.report import axes as common
from colonnade.experiments.report import captions, naming, style, tables
from colonnade.experiments.report.chapter import PANELS, Chapter
from colonnade.experiments.report.costs import Quantity
from colonnade.experiments.report.panels import Method, Panel, Point
from colonnade.experiments.report.records import Record
from colonnade.experiments.report.table import Heading, ResultTable
from colonnade.experiments.report.tradeoff import Extras

USUAL_PREDICTIONS = 10_000  # for which a method's setting is chosen, where nobody states a lifetime


def _stated(key: str, name: str, title: str, show: Callable[[float], str]) -> Quantity:
    return Quantity(name, title, lambda run: (run.summary.get("lifetime") or {}).get(key), show)


_PREDICTIONS = _stated("predictions", "predictions", "Predictions", "{:,.0f}".format)
_BYTES = _stated("bytes", "lifetime-bytes", "Bytes over the lifetime", naming.size)
_JOULES = _stated("joules", "lifetime-joules", "Energy over the lifetime", naming.joules)
_DAYS = _stated("days", "battery-days", "Days until the first battery is flat", naming.number)


class Nominee(NamedTuple):
    """The setting that stands for a method."""

    label: str
    point: Point
    reaches: bool  # the target; if not, this is the method's most accurate setting
    training: float  # bytes
    each: float  # bytes a prediction


def _each(run: Record) -> float | None:
    if life := run.summary.get("lifetime"):
        return life["bytes"] and (life["bytes"] - run.spent) / life["predictions"]
    return run.summary.get("predict_bytes_per_row")


def _reaching(method: Method, target: float) -> list[Point]:
    return [point for point in method.rivals if point.loss <= point.measure.sign * target]


def choices(panel: Panel, target: float) -> list[Nominee]:
    """Each method's setting that reaches the target for the fewest bytes over its lifetime."""

    def total(point: Point) -> float:
        return point.bytes + point.mean(lambda run: _PREDICTIONS.of(run) or USUAL_PREDICTIONS) * point.mean(
            _each
        )

    found = []
    for method in panel.methods:
        if points := [point for point in method.rivals if not math.isnan(point.mean(_each))]:
            there = [point for point in _reaching(method, target) if point in points]
            point = min(there, key=total) if there else min(points, key=lambda point: point.loss)
            found.append(Nominee(method.describe(point), point, bool(there), point.bytes, point.mean(_each)))
    return found


def overtaking(own: Sequence[Nominee]) -> Iterator[tuple[Nominee, Nominee, int]]:
    """Each pair of which the first ends up cheaper, and the number of predictions from which it stays so."""
    for one, other in permutations(own, 2):
        if (one.each, one.training) < (other.each, other.training):
            dearer = one.training - other.training
            yield one, other, math.floor(dearer / (other.each - one.each)) + 1 if dearer >= 0 else 0


def chapter(panels: list[Panel], targets: Mapping[Panel, float], swept: bool, extras: Extras) -> Chapter:
    section = Chapter("The cost of a lifetime")
    for quantity in (_BYTES, _JOULES, _DAYS) if swept else ():
        # A battery is better for lasting longer, which a front of the cheapest points would deny.
        quantity.plot(
            section, panels, Extras(extras.bands, extras.front and quantity != _DAYS, extras.labels)
        )
    columns = [each.column for each in (_PREDICTIONS, _BYTES, _JOULES, _DAYS)]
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
    for some in captions.pages(list(chosen), PANELS):
        settings = ". ".join(dict.fromkeys(choice.label for panel in some for choice in chosen[panel]))
        caption = [
            f"Bytes of training and so many predictions. {said} Settings: {settings}.",
            *captions.shared(some),
        ]
        section.draw("break-even", " ".join(caption), _totals({panel: chosen[panel] for panel in some}))
    section.tabulate(_break_even(chosen, said))
    return section


def _longest_lived(panel: Panel, target: float) -> str | None:
    lives = [
        (days, method.describe(point))
        for method in panel.methods
        for point in _reaching(method, target)
        if not math.isnan(days := point.mean(_DAYS.of))
    ]
    if not lives:
        return None
    days, label = max(lives)
    goal = f"{panel.measure.word} {'≤' if panel.measure.sign > 0 else '≥'} {naming.number(target)}"
    where = f"{panel.title}: at" if panel.title else "At"
    return f"{where} {goal}, the batteries last longest with {label}: {naming.number(days)} days."


def _break_even(chosen: Mapping[Panel, Sequence[Nominee]], note: str) -> ResultTable:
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


def _totals(chosen: Mapping[Panel, Sequence[Nominee]]) -> Figure:
    figure, grid = common.grid([[panel.title] for panel in chosen], 2.7, 3.2)
    crossings = [count for own in chosen.values() for _, _, count in overtaking(own)]
    lives = [
        _PREDICTIONS.of(each.point.runs[0]) or USUAL_PREDICTIONS for own in chosen.values() for each in own
    ]
    counts = np.geomspace(1, 10 * max(*crossings, *lives), 100)
    methods = list(dict.fromkeys(method.name for panel in chosen for method in panel.methods))
    lines: dict[str, Artist] = {}
    for axes, own in zip(grid, chosen.values(), strict=True):
        totals = [choice.training + choice.each * counts for choice in own]
        for choice, total in zip(own, totals, strict=True):
            run = choice.point.runs[0]
            name = naming.marked(run.method + ", misses the target" * (not choice.reaches), run.ships)
            look: dict = style.series(methods.index(run.method)) | {"alpha": 1 if choice.reaches else 0.4}
            (lines[name],) = axes.plot(counts, total, markevery=12, **look)
        common.log_scale(axes, "x", counts[[0, -1]], naming.count, 5)
        common.log_scale(axes, "y", np.ravel(totals), naming.size, 5)
        axes.set(xlabel="Predictions", ylabel="Bytes, with training")
    common.legend(figure, [(line, name) for name, line in lines.items()])
    return figure
