"""Writing the report of a run or a sweep, headed by its warnings and the facts of its runs."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from colonnade.errors import InputError
from colonnade.experiments.report import contents, measures, naming, style
from colonnade.experiments.report.arranging import along_named, arrange
from colonnade.experiments.report.measures import error_of
from colonnade.experiments.report.page import Page
from colonnade.experiments.report.panels import Panel
from colonnade.experiments.report.records import Results, read_results
from colonnade.experiments.report.tradeoff import Extras


def write_report(
    folder: Path,
    out: Path | None = None,
    link: str | None = None,
    target: float | None = None,
    *,
    metrics: Sequence[str] = (),
    versus: str | None = None,
    extras: Extras | None = None,
    along: str | None = None,
    size: style.Size | None = None,
) -> tuple[Path, list[str]]:
    """Returns the page, and the warnings at its head."""
    if target is not None and not 0 <= target < math.inf:
        raise InputError(f"--target-error must be a number from 0 up, not {target:g}")
    out, metrics = out or folder / "report", measures.named(metrics)
    results = read_results(folder, link)
    results = replace(results, along=along_named(results, along)) if along else results
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
    panels = arrange(results, metrics)
    warnings = _warnings(results) + _lacking(panels, metrics)
    sections = contents.sections(
        results, panels, contents.Wishes(metrics, target, versus, extras or Extras(), link is not None)
    )
    names = [name for p in panels for name in (p.title, *(series.label for series in p.series))]
    for summary in (record.summary for record in results.records if record.folder):
        names += [*map(str, summary["classes"]), *(agent["name"] for agent in summary["agents"])]
    if boxes := style.undrawable("".join(names)):
        warnings.append(
            f"The figures' fonts lack {boxes[:12]}, and show boxes instead. The tables have the names."
        )
    kind, facts = "sweep" if results.swept else "run", _facts(results, panels)
    return Page(kind, folder.resolve().name, facts, sections, warnings, size).write(out), warnings


def _lacking(panels: list[Panel], metrics: Sequence[str]) -> list[str]:
    """Refuses a metric that no table has, and names the tables that have none of those asked for."""
    shown = [panel for panel in panels if any(series.drawn for series in panel.series)]
    for name in metrics if shown else ():
        if all(panel.measure.name != name for panel in panels):
            earlier = "; a table takes the first --metric that it has" * (name != metrics[0])
            raise InputError(f"no table here shows --metric {name}: {measures.needs(name)}{earlier}")
    return [
        f"{panel.name} has no {' or '.join(metrics)}, so it shows its own metric: {panel.measure.word}."
        for panel in shown
        if metrics and panel.measure.name not in metrics
    ]


def _warnings(results: Results) -> list[str]:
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


def _facts(results: Results, panels: list[Panel]) -> dict[str, str]:
    study, summaries = results.study, [record.summary for record in results.records if record.folder]

    def each(values: Sequence[object]) -> str:
        return "; ".join(dict.fromkeys(naming.value(value) for value in values if value is not None))

    found = {
        "Data": each([record.table for record in results.records]),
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
        found["Methods"] = each([method.label for panel in panels for method in panel.methods])
        found["Fixed"] = naming.settings(fixed)
    else:
        series = panels[0].series[0]
        found["Protocol"] = naming.marked(series.method, series.ships)
        found["Settings"] = naming.settings(fixed | {"seed": study.run.seed})
        found["Status"] = results.records[0].status
        for summary in summaries:
            found["Status"] += f" after {summary['rounds']:,} round(s)"
            for name, key in (("Test error", "test_error"), ("Training error", "train_error")):
                if summary[key] is not None:
                    found[name] = f"{naming.number(summary[key])} ({error_of(summary).word})"
            if not (measure := panels[0].measure).is_error and (score := measure.of(summary)) is not None:
                found[measure.title] = naming.number(score)
            found["Bytes"] = f"{results.records[0].summary['cost']:,} in setup and training"
            found["Notes"] = each(summary["notes"])
    found["Made by"] = each([f"Colonnade {s['versions']['colonnade']}" for s in summaries])
    return {name: text for name, text in found.items() if text}
