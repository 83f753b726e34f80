"""What a report says, in order: its sections, with their words, figures and tables."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from matplotlib.figure import Figure

from colonnade.experiments.report import anatomy, naming, style, tables, tradeoff
from colonnade.experiments.report.details import MOST, Detail, choose
from colonnade.experiments.report.panels import Panel
from colonnade.experiments.report.records import Results
from colonnade.experiments.report.table import ResultTable
from colonnade.experiments.report.target import default_target
from colonnade.experiments.run.network import duration

_SERIES, _PANELS, _ROWS = 9, 6, 4  # what one figure holds and stays legible; the rest go on in further ones

T = TypeVar("T")


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    files: dict[str, bytes]  # by suffix


@dataclass(eq=False)
class Chapter:
    title: str
    words: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    tables: list[ResultTable] = field(default_factory=list)

    def draw(self, name: str, caption: str, figure: Figure) -> None:
        earlier = sum(picture.name.startswith(name) for picture in self.pictures)
        name, caption = (f"{name}-{earlier + 1}", "Continued.") if earlier else (name, caption)
        self.pictures.append(Picture(name, caption, style.render(figure)))

    def tabulate(self, *made: ResultTable) -> None:
        self.tables += [table for table in made if table.rows]


def sections(results: Results, panels: list[Panel], target: float | None) -> list[Chapter]:
    finished = any(record.folder for record in results.records)
    details = choose(panels)
    with style.look():
        made = [_left_out(panels)] if results.swept else []
        if finished:
            made += [_error_against_bytes(results, panels), _to_target(panels, target)]
        made.append(_by_round(results, panels, details))
        if finished:
            made += [_bytes(results, panels, details), _agents(details), _cells(details)]
            made.append(_times(results, panels, details))
    if results.swept:
        made.append(Chapter("All runs", tables=[tables.runs(panels)]))
    return [section for section in made if section.words or section.pictures or section.tables]


def warnings(results: Results) -> list[str]:
    """What a reader must know before trusting any number."""
    first = results.records[0]
    if not results.swept:
        return {
            "unfinished": [
                f"This run is unfinished: {first.remark}. Its bytes are known only at its end. "
                "If it is not still running, repeat its command with --resume."
            ],
            "diverged": ["This run diverged: its errors are a record of that, and not of a model to use."],
        }.get(first.status, [])
    absent = Counter(record.status for record in results.records if not record.counts)
    if not absent:
        return []
    state = "This sweep is unfinished. " if set(absent) - {"diverged"} else ""
    counts = ", ".join(f"{count:,} {status}" for status, count in absent.items())
    damaged = [record.id for record in results.records if record.status == "damaged"]
    return [
        f"{state}{absent.total():,} of the {len(results.records):,} runs are in no mean: {counts}.",
        *([f"Damaged: {', '.join(damaged)}. Repeat the sweep, and it runs these again."] if damaged else []),
    ]


def facts(results: Results, panels: list[Panel]) -> dict[str, str]:
    study, summaries = results.study, [record.summary for record in results.records if record.folder]

    def each(values: Sequence[object]) -> str:
        return "; ".join(dict.fromkeys(naming.value(value) for value in values if value is not None))

    sources = [r.settings.get("table", study.data.table or study.data.labels) for r in results.records]
    found = {
        "Data": each(list(naming.short_paths(map(str, sources)).values())),
        "Target": each([f"{s['target']} ({s['task']})" for s in summaries] or [study.data.target]),
        "Rows": each([f"{s['rows']['train']:,} to train, {s['rows']['test']:,} to test" for s in summaries]),
        "Agents": each([len(s["agents"]) for s in summaries] or [len(study.agent) or study.data.agents]),
        "Learners": each([agent["learner"] for s in summaries for agent in s["agents"]]),
    }
    fixed = {key: value for key, value in study.protocol.items() if key != "name" and key not in study.sweep}
    if results.swept:
        found["Runs"] = f"{len(summaries):,} of {len(results.records):,} finished"
        found["Swept"] = ", ".join(
            dict.fromkeys(key for record in results.records for key in record.settings)
        )
        found["Fixed"] = naming.settings(fixed)
    else:
        series = panels[0].series[0]
        found["Protocol"] = naming.marked(series.protocol, series.ships)
        found["Settings"] = naming.settings(fixed | {"seed": study.run.seed})
        found["Status"] = results.records[0].status
        for summary in summaries:
            found["Status"] += f" after {summary['rounds']:,} round(s)"
            for name, key in (("Test error", "test_error"), ("Training error", "train_error")):
                if summary[key] is not None:
                    found[name] = f"{naming.number(summary[key])} ({naming.measure(summary)})"
            found["Bytes"] = f"{results.records[0].spent:,} in setup and training"
            found["Notes"] = each(summary["notes"])
    found["Made by"] = each([f"Colonnade {s['versions']['colonnade']}" for s in summaries])
    return {name: text for name, text in found.items() if text}


def _left_out(panels: list[Panel]) -> Chapter:
    section = Chapter("Left out")
    section.tabulate(tables.left_out(panels))
    return section


def _error_against_bytes(results: Results, panels: list[Panel]) -> Chapter:
    section, drawn = Chapter("Error against bytes"), _drawn(panels)
    caption = (
        "Each point is a setting's mean over seeds; bands and bars run from its lowest seed to its highest. "
        "A hollow point lacks some of its seeds. The Pareto front leaves out what ships attributes, and any "
        "setting with a diverged seed."
        if results.swept
        else "Each point is the model as a round ended."
    )
    for some, labels in _figures(drawn):
        section.draw("error-bytes", caption, tradeoff.error_against(tradeoff.BYTES, some, labels))
    if len(drawn) < len(panels):
        where = "; ".join(panel.title for panel in panels if panel not in drawn)
        section.words.append(
            f"There is no error to show{where and ' for '}{where}: no sound run has one. A run with "
            "neither test rows nor monitoring records none."
        )
    if any(panel.measure.startswith("Training") for panel in drawn):
        section.words.append(
            "With no test rows, the error is that on the training rows, which flatters a model."
        )
    if any(not panel.alone for panel in drawn):
        section.words.append(
            "The line for the best single agent needs test rows and monitoring, or a run of solo."
        )
    if any(not panel.pooled and (results.swept or not panel.series[0].ships) for panel in drawn):
        section.words.append(
            "The line for pooled data, which ships attributes, needs a finished run that no budget holds "
            'back: sweep with "pooled" in the list of protocols, and "none" in any list of budgets.'
        )
    section.tabulate(*([tables.settings(panels)] if results.swept else []), tables.baselines(panels))
    return section


def _to_target(panels: list[Panel], target: float | None) -> Chapter:
    section = Chapter("Bytes to reach a target error")
    found = {panel: default_target(panel) if target is None else target for panel in _drawn(panels)}
    targets = {panel: error for panel, error in found.items() if error is not None}
    if targets and target is None:
        section.words.append(
            "The target is nine tenths of the way from the best single agent to the lowest error, or a tenth "
            "above the lowest where no single agent is known to be worse. Set another with --target-error."
        )
    caption = (
        "The cheapest setting whose mean error ends at the target, and the cheapest round at which one is "
        "there. Stopping early is hindsight: no party sees this error while it trains."
    )
    for some, labels in _figures(list(targets), _ROWS - 1):
        section.draw("bytes-to-target", caption, tradeoff.to_target({p: targets[p] for p in some}, labels))
    section.tabulate(tables.to_target(targets))
    return section


def _by_round(results: Results, panels: list[Panel], details: list[Detail]) -> Chapter:
    section, record = Chapter("Error by round"), results.records[0]
    if results.swept:
        ids = {detail.id for detail in details}
        rows = [
            (panel, series)
            for panel in panels
            for series in panel.series
            if any(step.train_error is not None for point in series.points for step in point.curve[:-1])
        ]
        first = sorted(rows, key=lambda row: ids.isdisjoint(run.id for p in row[1].points for run in p.runs))
        caption = "Means over seeds, for up to eight settings. A seed that has stopped keeps its last error."
        for some in _pages([row for row in rows if row in first[:MOST]], _ROWS):
            section.draw("rounds", caption, tradeoff.series_by_round(some))
        if rows[MOST:]:
            section.words.append(
                f"The figures show {MOST} of {len(rows)} series, and the table has them all."
            )
    elif any(step.train_error is not None for step in record.history[: -1 if record.folder else None]):
        panel, title = panels[0], panels[0].series[0].label
        classes = results.study.data.task == "classification"
        measure = f"Error ({naming.measure({'classes': classes})})"
        figure = tradeoff.run_by_round(
            record.history, measure, title, panel.alone.error if panel.alone else None
        )
        section.draw("rounds", "Training and test error as each round ended.", figure)
    section.tabulate(tables.rounds(panels, results.swept))
    if section.tables and not section.pictures:
        section.words.append("There is no curve to draw: that takes monitoring, and more than one round.")
    return section


def _bytes(results: Results, panels: list[Panel], details: list[Detail]) -> Chapter:
    section = Chapter("Where the bytes went")
    section.words.append("Monitoring draws the curves and collects the ledger. It never shapes a model.")
    if results.swept:
        section.words.append(
            f"From here on, figures and tables by run show {len(details)} of the runs: the first sound "
            "seed of each series' most accurate settings. For any other, run colonnade report on its folder."
        )
    section.draw("bytes-by-kind", "Bytes by phase and kind of message.", anatomy.kinds(details))
    section.draw(
        "bytes-by-link", "Setup and train bytes by link. Rank 0 is the fusion rank.", anatomy.links(details)
    )
    phases = tables.phases(panels) if results.swept else tables.run_phases(details[0])
    section.tabulate(phases, tables.kinds(details), tables.links(details))
    return section


def _agents(details: list[Detail]) -> Chapter:
    section = Chapter("Agents and weights")
    if weighted := [detail for detail in details if detail.weights]:
        section.draw("weights", "Each agent's weight in the finished model.", anatomy.weights(weighted))
    section.tabulate(tables.weights(details))
    return section


def _cells(details: list[Detail]) -> Chapter:
    section = Chapter("The crowd's cells")
    if crowds := [detail for detail in details if detail.cells]:
        caption = "A cell holds the training rows on which the machines cast one pattern of votes."
        section.draw("cells", caption, anatomy.cells(crowds))
        section.tabulate(tables.cells(crowds))
    return section


def _times(results: Results, panels: list[Panel], details: list[Detail]) -> Chapter:
    section, network = Chapter("Modelled communication time"), results.network
    section.words.append(
        "These times are modelled, not measured: the critical path through each run's messages, where every "
        "party sends one frame at a time and receives one at a time. Computing takes no time, and monitoring "
        "is left out. Prediction is of all the test rows at once. Choose another link with --link."
    )
    if results.swept:
        cost = tradeoff.Cost(f"Modelled training time\non {network}", lambda point: point.seconds, _seconds)
        for some, labels in _figures(_drawn(panels)):
            section.draw(
                "error-time",
                "As error against bytes, but against time.",
                tradeoff.error_against(cost, some, labels),
            )
        section.tabulate(tables.times(panels, network))
    section.tabulate(tables.times_by_link(details, network))
    return section


def _seconds(value: float) -> str:
    """Decades make no round numbers of minutes."""
    return duration(value) if value < 1 else f"{naming.number(value)} s"


def _drawn(panels: list[Panel]) -> list[Panel]:
    return [panel for panel in panels if any(series.drawn for series in panel.series)]


def _figures(panels: list[Panel], most: int = _PANELS) -> list[tuple[list[Panel], list[str]]]:
    """The panels and the series' labels of each figure. A series looks the same in all its panels."""
    protocols = {series.label: series.protocol for panel in panels for series in panel.series}
    pages: list[list[str]] = [[]]
    for protocol in dict.fromkeys(protocols.values()):  # a protocol's series stay together
        for labels in _pages([label for label, own in protocols.items() if own == protocol], _SERIES):
            if len(pages[-1]) + len(labels) > _SERIES:
                pages.append([])
            pages[-1] += labels
    return [
        (some, page)
        for page in pages
        for some in _pages([p for p in panels if any(s.drawn and s.label in page for s in p.series)], most)
    ]


def _pages(items: list[T], most: int) -> list[list[T]]:
    """As few pages as hold the items, evenly filled."""
    size = math.ceil(len(items) / math.ceil(len(items) / most)) if items else 1
    return [items[start : start + size] for start in range(0, len(items), size)]
