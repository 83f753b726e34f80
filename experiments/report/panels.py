"""From a sweep's runs to what a figure shows: panels of series of points, each a mean over seeds.

- A setting that changes the problem, such as the table, makes panels: their errors cannot be compared.
- The learner and the agents move the baselines, so they make panels too, unless they are all that there
  is to compare.
- For each protocol, the first of `_ALONG` that varies runs along a line. Whatever else varies makes series.

A single run is one series, whose points are its rounds.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev
from typing import Any, TypeVar

from colonnade.experiments.data.tables.options import ReadOptions
from colonnade.experiments.report import naming
from colonnade.experiments.report.records import Record, Results, Step
from colonnade.experiments.study.schema import Data

_PARTIES = ("learner", "agents", "agent")
_PROBLEM = {*Data.__struct_fields__, *ReadOptions.__struct_fields__, "test_size"} - set(_PARTIES)
_ALONG = ("budget", "alpha", "rounds", "codec", "agents")

T = TypeVar("T")


@dataclass(eq=False)
class Point:
    """One setting. The means are over `runs`, and exist only if there are any."""

    label: str
    planned: list[Record]
    key: str  # which of a summary's errors
    step: Step | None = None  # in a single run, the round that this stands for

    @cached_property
    def runs(self) -> list[Record]:
        return [record for record in self.planned if record.counts or self.step]

    @cached_property
    def errors(self) -> list[float]:
        found = [getattr(self.step, self.key)] if self.step else [run.summary[self.key] for run in self.runs]
        return [] if None in found else found

    @property
    def error(self) -> float:
        return fmean(self.errors)

    @property
    def deviation(self) -> float | None:
        return stdev(self.errors) if self.errors[1:] else None

    @cached_property
    def bytes(self) -> float:
        return self.step.bytes or 0 if self.step else fmean(run.spent for run in self.runs)

    @property
    def seconds(self) -> float:
        return fmean(run.times["training_seconds"] for run in self.runs)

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
        curve = []
        for round in range(max((len(run.history) for run in self.runs), default=0)):
            _, *columns = zip(
                *(run.history[min(round, len(run.history) - 1)] for run in self.runs), strict=True
            )
            curve.append(Step(round + 1, *(None if None in column else fmean(column) for column in columns)))
        return curve


@dataclass(eq=False)
class Series:
    protocol: str
    name: str
    ships: bool  # attributes
    points: list[Point]

    @property
    def label(self) -> str:
        return naming.marked(self.name, self.ships)

    @property
    def drawn(self) -> list[Point]:
        return sorted((point for point in self.points if point.errors), key=lambda point: point.bytes)

    def describe(self, point: Point) -> str:
        return naming.marked(", ".join(filter(None, (self.name, point.label))), self.ships)


@dataclass(frozen=True)
class Baseline:
    error: float
    seeds: int
    which: str


@dataclass(eq=False)
class Panel:
    title: str
    measure: str  # the name of its error
    series: list[Series] = field(default_factory=list)
    alone: Baseline | None = None  # the best single agent
    pooled: Baseline | None = None

    def front(self, cost: Callable[[Point], float] = lambda point: point.bytes) -> list[Point]:
        """The points that no other beats on both counts, the cheapest first.

        What ships attributes is no rival, and a mean without its diverged seeds is flattered.
        """
        rivals = [p for series in self.series if not series.ships for p in series.drawn if p.stable]
        front: list[Point] = []
        for point in sorted(rivals, key=lambda point: (cost(point), point.error)):
            if not front or point.error < front[-1].error:
                front.append(point)
        return front


def arrange(results: Results) -> list[Panel]:
    records = results.records
    tables = naming.short_paths(str(r.settings["table"]) for r in records if "table" in r.settings)

    def label(record: Record, keys: Iterable[str]) -> str:
        given = {key: record.settings[key] for key in keys if key in record.settings}
        return naming.settings(given | ({"table": tables[str(given["table"])]} if "table" in given else {}))

    varied = _varied(records)
    facets = [key for key in varied if key in _PROBLEM]
    others = [key for key in varied if key not in _PROBLEM and key not in _PARTIES]
    if others[1:] or set(others) - set(_ALONG):
        facets += [key for key in varied if key in _PARTIES]
    panels = []
    for title, members in _groups(records, lambda record: label(record, facets)).items():
        summary = next((record.summary for record in members if record.folder), None)
        key = "test_error" if not summary or summary["rows"]["test"] else "train_error"
        kind = "Test error" if key == "test_error" else "Training error"
        panel = Panel(title, f"{kind} ({naming.measure(summary)})" if summary else kind)
        usual = summary["protocol"] if summary else results.study.protocol.get("name", "default protocol")
        for protocol, runs in _by_protocol(members, usual).items():
            ships = protocol == "pooled" or any(run.summary.get("ships_attributes") for run in runs)
            panel.series += _series(protocol, ships, runs, key, label)
        if not results.swept and not records[0].counts:  # a figure must say so when it leaves the page
            panel.series[0].name += f", {records[0].status}"
        if not results.swept and records[0].folder:
            panel.series[0].points = [Point(f"round {s.round}", records, key, s) for s in records[0].history]
        panel.alone, panel.pooled = _alone(members, key, label), _pooled(panel)
        panels.append(panel)
    return panels


Label = Callable[[Record, Iterable[str]], str]


def _by_protocol(records: list[Record], usual: str) -> dict[str, list[Record]]:
    def name(record: Record) -> str:
        given = str(record.settings.get("protocol", usual))
        return given if ":" in given else given.lower()

    return _groups(records, name)


def _series(protocol: str, ships: bool, runs: list[Record], key: str, label: Label) -> list[Series]:
    # Only what varies within a protocol: a sweep leaves out the settings that it ignores.
    varied = [name for name in _varied(runs) if name != "protocol"]
    along = [name for name in _ALONG if name in varied][:1]
    rest = [name for name in varied if name not in along]
    return [
        Series(
            protocol,
            ", ".join(filter(None, (protocol, name))),
            ships,
            [Point(at, seeds, key) for at, seeds in _groups(line, lambda run: label(run, along)).items()],
        )
        for name, line in _groups(runs, lambda run: label(run, rest)).items()
    ]


def _alone(records: list[Record], key: str, label: Label) -> Baseline | None:
    """Each seed counts once, however many runs share it. Of several learners, the best stands."""
    keys, candidates = [name for name in _varied(records) if name in _PARTIES], []
    for which, runs in _groups(records, lambda record: label(record, keys)).items():
        summaries = [run.summary for run in runs if run.folder]
        errors = {s["seed"]: s[key] for s in summaries if s["protocol"] == "solo" and s[key] is not None}
        best = {s["seed"]: s["best_agent"] for s in summaries if s["best_agent"]}
        errors |= {seed: a["test_error"] for seed, a in best.items() if a["test_error"] is not None}
        names = ", ".join(dict.fromkeys(agent["name"] for agent in best.values()))
        if errors:
            candidates.append(
                Baseline(fmean(errors.values()), len(errors), "; ".join(filter(None, (which, names))))
            )
    return min(candidates, key=lambda baseline: baseline.error, default=None)


def _pooled(panel: Panel) -> Baseline | None:
    """Pooled data of which no budget held back a row or a bit. Of several codecs, the fullest stands."""

    def whole(summary: dict[str, Any]) -> bool:
        return summary["protocol"] == "pooled" and summary["status"] != "budget" and not summary.get("bits")

    candidates = [
        (point.bytes, Baseline(point.error, len(point.runs), series.describe(point)))
        for series in panel.series
        for point in series.drawn
        if not point.step and all(whole(run.summary) for run in point.runs)
    ]
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _varied(records: Sequence[Record]) -> list[str]:
    keys = dict.fromkeys(key for record in records for key in record.settings if key != "seed")
    return [key for key in keys if len({naming.value(record.settings.get(key)) for record in records}) > 1]


def _groups(items: Iterable[T], name: Callable[[T], str]) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[name(item)].append(item)
    return groups
