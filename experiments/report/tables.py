"""The report's tables."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

from colonnade.experiments.report import naming
from colonnade.experiments.report.details import Detail
from colonnade.experiments.report.page import Heading, ResultTable
from colonnade.experiments.report.panels import Panel, Point, Series, reach
from colonnade.experiments.report.records import Record
from colonnade.experiments.run.network import duration, modelled
from colonnade.protocol.network.channels import PRESETS, Channel
from colonnade.protocol.wire import PHASES


def _count(key: str, title: str | None) -> Heading:
    return Heading(key, title, "{:,.0f}".format)


def _real(key: str, title: str | None) -> Heading:
    return Heading(key, title, naming.number)


class Quantity(NamedTuple):
    """Something that a run may have spent."""

    key: str  # of its column, and with hyphens of its figure
    title: str
    of: Callable[[Record], float | None]
    show: Callable[[float], str] = "{:,.0f}".format

    @property
    def heading(self) -> Heading:
        return Heading(self.key, self.title, self.show)


def _phase(name: str) -> Quantity:
    return Quantity(f"{name}_bytes", name.title(), lambda run: run.summary["bytes"][name])


_PHASES = [_phase(name) for name in (*PHASES, "total")]
_TIMES = {
    "training_seconds": Heading("modelled_training_seconds", "Training (modelled)", duration),
    "prediction_seconds": Heading("modelled_prediction_seconds", "Prediction (modelled)", duration),
    "training_bytes": _count("expected_training_bytes", "Bytes on the links"),
}
_SEEDS = Heading("seeds", "Seeds")
_PLACE = (Heading("panel", "Panel"), Heading("series", "Series"), Heading("setting", "Setting"))


def _points(panels: list[Panel]) -> Iterator[tuple[list[str], Series, Point]]:
    for panel in panels:
        for series in panel.series:
            for point in series.points:
                yield [panel.title, series.label, point.label], series, point


def _error_title(panels: list[Panel]) -> str:
    measures = {panel.measure.title for panel in panels}
    return measures.pop() if len(measures) == 1 else "Score"


def settings(panels: list[Panel]) -> ResultTable:
    front = {point for panel in panels for point in panel.front()}
    measures = {panel.title: panel.measure.title for panel in panels}
    rows = []
    for place, series, point in _points(panels):
        own = point.scores
        scores = [point.score, point.interval, point.deviation, min(own), max(own)] if own else [None] * 5
        diverged = sum(record.status == "diverged" for record in point.planned)
        seeds = [
            point.seeds + (f", {diverged} diverged" if diverged else ""),
            len(point.runs),
            len(point.planned),
        ]
        rest = [point.bytes if point.runs else None, "yes" if point in front else "", series.ships]
        rows.append([*place, *seeds, diverged, *scores, *rest, measures[place[0]]])
    columns = [
        *_PLACE,
        _SEEDS,
        *(_count(key, None) for key in ("n", "planned", "diverged")),
        _real("error", _error_title(panels)),
        _real("error_interval", "± (95%)"),
        _real("error_sd", "SD"),
        *(_real(key, None) for key in ("error_min", "error_max")),
        _count("bytes", "Bytes"),
        Heading("on_front", "Front"),
        *(Heading(key, None) for key in ("ships_attributes", "measure")),
    ]
    caption = "Each setting: the mean over seeds, its 95% interval, the standard deviation, and mean bytes."
    return ResultTable("error-bytes", caption, columns, rows)


def baselines(panels: list[Panel]) -> ResultTable:
    rows = [
        [panel.title, name, baseline.which, len(baseline.scores), baseline.score]
        for panel in panels
        for name, baseline in (
            ("best single agent", panel.alone),
            (naming.marked("pooled data", True), panel.pooled),
        )
        if baseline
    ]
    columns = [_PLACE[0], Heading("baseline", "Baseline"), Heading("which", "From"), _count("n", "Seeds")]
    caption = "The baselines. The best single agent is chosen for each seed, without the test rows."
    return ResultTable("baselines", caption, [*columns, _real("error", _error_title(panels))], rows)


def to_target(targets: dict[Panel, float]) -> ResultTable:
    rows = []
    for panel, target in targets.items():
        for found in (reach(series, target) for series in panel.series):
            end, (point, step) = found.finished, found.early or (None, None)
            row: list[Any] = [panel.title, found.series.label, target, "yes" if end or step else "no"]
            row += [_qualified(end), end.bytes] if end else [None, None]
            row += [_qualified(point), step.round, step.bytes] if point and step else [None] * 3
            rows.append(row if found.series.drawn else [*row[:3], "no result", *row[4:]])
    columns = [
        *_PLACE[:2],
        _real("target_error", "Target"),
        Heading("reached", "Reached"),
        Heading("finished_setting", "Finished with"),
        _count("finished_bytes", "Bytes to the end"),
        Heading("early_setting", "Stopped with"),
        _count("early_round", "At round"),
        _count("early_bytes", "Bytes by then"),
    ]
    return ResultTable(
        "bytes-to-target", "Bytes to reach the target: run to the end, and stopped early.", columns, rows
    )


def _qualified(point: Point) -> str:
    return "" if point.step else point.label + ("" if point.complete else f" ({point.seeds} seeds)")


def rounds(panels: list[Panel], swept: bool) -> ResultTable:
    if swept:
        rows = [
            [*place, len(point.runs), *step] for place, _, point in _points(panels) for step in point.curve
        ]
    else:
        rows = [list(step) for step in panels[0].series[0].points[0].planned[0].steps(panels[0].measure)]
    words = {"error" if panel.measure.is_error else panel.measure.word for panel in panels}
    word = words.pop() if len(words) == 1 else "score"
    columns = [
        *((*_PLACE, _count("n", "Seeds")) if swept else ()),
        _count("round", "Round"),
        _real("train_error", f"Training {word}"),
        _real("test_error", f"Test {word}"),
        _count("bytes", "Bytes so far"),
    ]
    return ResultTable(
        "rounds", "Scores by round" + (", as means over seeds." if swept else "."), columns, rows
    )


def run_phases(detail: Detail) -> ResultTable:
    rows = [[phase, detail.run.summary["bytes"][phase]] for phase in (*PHASES, "total")]
    return ResultTable(
        "bytes-by-phase", "Bytes by phase.", [Heading("phase", "Phase"), _count("bytes", "Bytes")], rows
    )


def phases(panels: list[Panel]) -> ResultTable:
    rows = [[*place, point.seeds, *means] for place, point, means in _means(panels, _PHASES)]
    columns = [*_PLACE, _SEEDS, *(phase.heading for phase in _PHASES)]
    return ResultTable(
        "bytes-by-phase", "Bytes by phase for each setting, as means over seeds.", columns, rows
    )


def times(panels: list[Panel], network: Channel) -> ResultTable:
    rows = [
        [*place, point.seeds, str(network), *(fmean(run.times[key] for run in point.runs) for key in _TIMES)]
        for place, _, point in _points(panels)
        if point.runs
    ]
    caption = f"Modelled communication time on {network}, as means over seeds."
    return ResultTable("times", caption, [*_PLACE, _SEEDS, Heading("link", None), *_TIMES.values()], rows)


def means(name: str, caption: str, panels: list[Panel], quantities: Sequence[Quantity]) -> ResultTable:
    rows = [
        [*place, point.score, *means] for place, point, means in _means(panels, quantities) if point.scores
    ]
    columns = [*_PLACE, _real("error", _error_title(panels)), *(each.heading for each in quantities)]
    return ResultTable(name, caption, columns, rows)


def _means(panels: list[Panel], quantities: Sequence[Quantity]) -> Iterator[tuple[list[str], Point, list]]:
    """For each setting that has any of these quantities. A single run is one setting."""
    for place, series, point in _points(panels):
        if point.runs and (not point.step or point is series.points[-1]):
            found = [None if math.isnan(mean := point.mean(each.of)) else mean for each in quantities]
            if any(mean is not None for mean in found):
                yield place, point, found


def runs(panels: list[Panel]) -> ResultTable:
    rows = []
    for place, _, point in _points(panels):
        for record in point.planned:
            facts = [record.summary.get(key) for key in ("rounds", "train_error", "test_error")]
            seed = record.settings.get("seed", record.summary.get("seed"))
            spent = record.summary["cost"] if record.folder else None
            rows.append([record.id, *place, seed, record.status, *facts, spent, record.remark])
    columns = [
        Heading("run", "Run"),
        *_PLACE,
        Heading("seed", "Seed", str),
        Heading("status", "Status"),
        _count("rounds", "Rounds"),
        _real("train_error", "Training error"),
        _real("test_error", "Test error"),
        _count("bytes", "Bytes"),
        Heading("remark", "Remark"),
    ]
    return ResultTable("runs", "Every run that the study plans.", columns, rows)


def left_out(panels: list[Panel]) -> ResultTable:
    every = runs(panels)
    ids = {record.id for *_, point in _points(panels) for record in point.planned if not record.counts}
    return ResultTable(
        "left-out", "The runs that are in no mean.", every.columns, [r for r in every.rows if r[0] in ids]
    )


def _by_run(
    name: str, caption: str, columns: list[Heading], rows: dict[Detail, list[list[Any]]]
) -> ResultTable:
    """One run needs no column to name it, except in the CSV file, and unless it must be marked."""
    named = len(rows) > 1 or any(detail.run.summary["ships_attributes"] for detail in rows)
    first = [Heading("run", None), Heading("label", "Run" if named else None)]
    lines = [[detail.id, detail.title, *row] for detail, own in rows.items() for row in own]
    return ResultTable(name, caption, [*first, *columns], lines)


def kinds(details: list[Detail]) -> ResultTable:
    counts = [_count(key, key.title()) for key in ("messages", "values", "bytes")]
    columns = [Heading("phase", "Phase"), Heading("kind", "Kind"), *counts]
    rows = {detail: detail.kinds.to_numpy().tolist() for detail in details}
    return _by_run("bytes-by-kind", "Bytes by phase and kind of message.", columns, rows)


def links(details: list[Detail]) -> ResultTable:
    def rows(detail: Detail) -> Iterator[list[Any]]:
        for sender, receiver, *sizes in detail.links.reset_index().to_numpy().tolist():
            yield [sender, receiver, detail.parties[sender], detail.parties[receiver], *sizes]

    columns = [
        Heading("sender", None),
        Heading("receiver", None),
        Heading("from", "From"),
        Heading("to", "To"),
    ]
    columns += [phase.heading for phase in _PHASES[:-1]]
    return _by_run("bytes-by-link", "Bytes by link and phase.", columns, {d: list(rows(d)) for d in details})


def _agent_rows(detail: Detail) -> Iterator[list[Any]]:
    for i, agent in enumerate(detail.run.summary["agents"]):
        names, weight = list(agent["columns"]), detail.weights[i] if detail.weights else None
        few = ", ".join(names) if len(names) <= 3 else f"{names[0]}, {names[1]} and {len(names) - 2:,} more"
        yield [i + 1, agent["name"], agent["learner"], weight, agent["test_error"], len(names), few]


def weights(details: list[Detail]) -> ResultTable:
    rows = {detail: list(_agent_rows(detail)) for detail in details}
    columns = [
        _count("rank", "Rank"),
        Heading("agent", "Agent"),
        Heading("learner", "Learner"),
        _real("weight", "Weight"),
        _real("test_error_alone", "Test error alone"),
        _count("column_count", None),
        Heading("columns", "Columns"),
    ]
    return _by_run("weights", "The agents, with their weights where the combiner has any.", columns, rows)


def cells(details: list[Detail]) -> ResultTable:
    rows = {}
    for detail in details:
        names = detail.classes
        rows[detail] = [
            [
                place,
                ", ".join(cell.votes),
                sum(cell.counts),
                ", ".join(
                    f"{name}: {count}" for name, count in zip(names, cell.counts, strict=True) if count
                ),
            ]
            for place, cell in enumerate(detail.cells, 1)
        ]
    columns = [
        _count("cell", "Cell"),
        Heading("votes", "Votes, by machine"),
        _count("rows", "Rows"),
        Heading("rows_by_class", "By true class"),
    ]
    return _by_run("cells", "The crowd's cells, the fullest first.", columns, rows)


def times_by_link(details: list[Detail]) -> ResultTable:
    rows = {}
    for detail in details:
        events = detail.run.events()
        every = [replace(detail.network, usual=link, own={}) for link in PRESETS.values()]
        every += [detail.network] * (detail.network not in every)
        names = [naming.links(links, detail.parties) for links in every]
        rows[detail] = [
            [name, *map(modelled(events, links).get, _TIMES)]
            for name, links in zip(names, every, strict=True)
        ]
    return _by_run(
        "times-by-link",
        "Modelled communication time on each link.",
        [Heading("link", "Link"), *_TIMES.values()],
        rows,
    )
