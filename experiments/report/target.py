"""The bytes that each series needs to reach a target score."""

import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context

from colonnade.experiments.report.panels import Panel, Point, Series
from colonnade.experiments.report.records import Step


@dataclass(frozen=True)
class Reach:
    series: Series
    finished: Point | None  # the cheapest setting that ends at the target or better
    early: tuple[Point, Step] | None  # the cheapest round, of any setting, that is there


def default_target(panel: Panel) -> float | None:
    """Nine tenths of the way from the best single agent to the best score, or else a tenth short of that."""
    points = panel.front() or [point for series in panel.series for point in series.drawn]
    if not points:
        return None
    sign, lowest = panel.measure.sign, min(point.loss for point in points)
    alone = sign * panel.alone.score if panel.alone else lowest
    gain = alone - lowest if alone > lowest else abs(lowest)
    # Rounded the easy way, so that the figure that is printed is the one that is used, and is still reached.
    return sign * float(Context(3, ROUND_CEILING).create_decimal(repr(lowest + gain / 10)))


def reach(series: Series, target: float) -> Reach:
    sign = series.points[0].measure.sign

    def there(score: float | None) -> bool:
        return score is not None and (sign * score <= sign * target or math.isclose(score, target))

    points = series.drawn
    if points and points[0].step:  # a single run, which ends only once
        points = points[-1:] if points[-1] is series.points[-1] else []
    rounds = [(p, step) for p in points or series.drawn for step in p.curve if there(p.at(step))]
    return Reach(
        series,
        next((point for point in points if there(point.score)), None),
        min(rounds, key=lambda found: found[1].bytes or 0, default=None),
    )
