"""What a figure shows, and its caption says: panels of series of points, each a mean over seeds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Context
from functools import cached_property
from statistics import fmean, stdev
from typing import TypeVar

from colonnade.experiments.report import naming
from colonnade.experiments.report.measures import Measure, half_width
from colonnade.experiments.report.records import Record, Step

T = TypeVar("T")


@dataclass(eq=False)
class Point:
    """One setting. The means are over `runs`, and exist only if there are any."""

    label: str
    planned: list[Record]
    measure: Measure
    score_of: Callable[[Record], float | None]
    step: Step | None = None  # in a single run, the round that this stands for

    @cached_property
    def runs(self) -> list[Record]:
        return [record for record in self.planned if record.counts or self.step]

    @cached_property
    def scores(self) -> list[float]:
        found = [self.at(self.step)] if self.step else [self.score_of(run) for run in self.runs]
        return [] if None in found else [score for score in found if score is not None]

    def at(self, step: Step) -> float | None:
        return step.test if self.measure.tested else step.train

    @cached_property
    def score(self) -> float:
        return fmean(self.scores)

    @property
    def loss(self) -> float:
        """The score, signed so that lower is better."""
        return self.measure.sign * self.score

    @property
    def deviation(self) -> float | None:
        return stdev(self.scores) if self.scores[1:] else None

    @cached_property
    def interval(self) -> float | None:
        return half_width(self.scores)

    @cached_property
    def bytes(self) -> float:
        return self.step.bytes or 0 if self.step else fmean(run.summary["cost"] for run in self.runs)

    def mean(self, of: Callable[[Record], float | None]) -> float:
        """Over its runs. Not a number, if any of them has none."""
        return fmean(math.nan if (value := of(run)) is None else value for run in self.runs)

    @property
    def seeds(self) -> str:
        return f"{len(self.runs)} of {len(self.planned)}"

    @property
    def complete(self) -> bool:
        return len(self.runs) == len(self.planned)

    @property
    def stable(self) -> bool:
        return all(record.status != "diverged" for record in self.planned)

    @cached_property
    def curve(self) -> list[Step]:
        """The mean by round. A run that has stopped keeps its last values, so that no seed drops out."""
        histories = [run.steps(self.measure) for run in self.runs]
        curve = []
        for round in range(max(map(len, histories)) if histories and all(histories) else 0):
            _, *columns = zip(*(steps[min(round, len(steps) - 1)] for steps in histories), strict=True)
            curve.append(Step(round + 1, *(None if None in column else fmean(column) for column in columns)))
        return curve


@dataclass(eq=False)
class Series:
    method: str  # its label in the study, or else its protocol
    name: str  # with every setting that is not a default and that its points share
    ships: bool  # attributes
    points: list[Point]
    along: str = ""  # the setting that tells its points apart, with its values
    own_label: str = ""  # the user's, with only what tells it from the method's other series
    look: tuple[int, int] = (0, 0)  # for `style.series`; the same in every figure

    @property
    def label(self) -> str:
        return naming.marked(self.name, self.ships)

    @property
    def legend(self) -> str:
        return naming.marked("; ".join(filter(None, (self.name, self.along))), self.ships)

    @property
    def entry(self) -> str:
        """In a figure. The caption says what a label of the user's own stands for."""
        return naming.marked(self.own_label, self.ships) if self.own_label else self.legend

    @property
    def drawn(self) -> list[Point]:
        return sorted((point for point in self.points if point.scores), key=lambda point: point.bytes)

    def describe(self, point: Point, briefly: bool = False) -> str:
        name = self.own_label if briefly and self.own_label else self.name
        return naming.marked(", ".join(filter(None, (name, point.label))), self.ships)


@dataclass(eq=False)
class Method:
    """All the series of one method in one panel."""

    name: str
    series: list[Series]

    @property
    def ships(self) -> bool:
        return any(series.ships for series in self.series)

    @property
    def label(self) -> str:
        return naming.marked(self.name, self.ships)

    @property
    def number(self) -> int:
        """Of its colour and marker."""
        return self.series[0].look[0]

    @property
    def tuned(self) -> bool:
        """Whether it has settings to choose among."""
        return sum(len(series.points) for series in self.series) > 1

    @property
    def rivals(self) -> list[Point]:
        """Its drawn points. A mean without its diverged seeds is flattered, so it is none."""
        return [point for series in self.series for point in series.drawn if point.stable]

    def describe(self, point: Point, briefly: bool = False) -> str:
        return next(series.describe(point, briefly) for series in self.series if point in series.points)


@dataclass(frozen=True)
class Baseline:
    scores: dict[int, float]  # by seed
    which: str
    point: Point | None = None  # the setting that it is, if any

    @property
    def score(self) -> float:
        return fmean(self.scores.values())


@dataclass(eq=False)
class Panel:
    table: str  # its data's label
    facet: str  # the swept settings that tell it from the table's other panels
    title: str
    measure: Measure
    shared: str = ""  # the settings that all its runs have, and that no series names
    series: list[Series] = field(default_factory=list)
    alone: Baseline | None = None  # the best single agent
    pooled: Baseline | None = None

    @property
    def name(self) -> str:
        return self.title or self.table

    @property
    def methods(self) -> list[Method]:
        names = dict.fromkeys(series.method for series in self.series)
        return [Method(name, [series for series in self.series if series.method == name]) for name in names]

    def front(self, cost: Callable[[Point], float] = lambda point: point.bytes) -> list[Point]:
        """What ships attributes is no rival."""
        return unbeaten([p for s in self.series if not s.ships for p in s.drawn if p.stable], cost)


def unbeaten(
    points: Sequence[Point], cost: Callable[[Point], float] = lambda point: point.bytes
) -> list[Point]:
    """The points that no other beats on both counts, the cheapest first."""
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (cost(point), point.loss)):
        if not front or point.loss < front[-1].loss:
            front.append(point)
    return front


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


def subject_of(panels: Sequence[Panel]) -> str:
    titles = {"Error" if panel.measure.is_error else panel.measure.title for panel in panels}
    if len(titles) == 1:
        return titles.pop().removesuffix(" (%)")
    words = " and ".join(dict.fromkeys(panel.measure.word for panel in panels))
    return words[0].upper() + words[1:]


def means_caption(points: Sequence[Point], spread: str | None) -> str:
    """`spread` is what shows the intervals, if anything does."""
    seeds = max((len(point.runs) for point in points), default=0)
    if seeds < 2:
        return "One seed, so no intervals."
    if spread == "±":
        return f"Means over {seeds} seeds, ± the 95% interval."
    return f"Means over {seeds} seeds" + (f"; {spread} are 95% intervals." if spread else ".")


def shared_caption(panels: Sequence[Panel]) -> list[str]:
    """The settings that no legend has, since all of a panel's runs share them."""
    where: dict[str, list[str]] = {}
    for panel in panels:
        where.setdefault(panel.shared, []).append(panel.name)
    if len(where) == 1:
        return [f"All runs: {text}." for text in where if text]
    return [f"{' and '.join(dict.fromkeys(names))}: {text}." for text, names in where.items() if text]


def series_caption(panels: Sequence[Panel], labels: Sequence[str] | None = None) -> list[str]:
    """Every setting in full, for a figure whose legend has no room for them."""
    texts = {s.legend: None for p in panels for s in p.series if labels is None or s.legend in labels}
    return ["Settings: " + ". ".join(texts) + "."] if texts else []


def paged(items: list[T], most: int) -> list[list[T]]:
    """As few pages as hold the items, evenly filled."""
    size = math.ceil(len(items) / math.ceil(len(items) / most)) if items else 1
    return [items[start : start + size] for start in range(0, len(items), size)]
