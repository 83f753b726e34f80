"""The head of a report's page: its warnings, and the facts of its runs."""

from collections import Counter
from collections.abc import Sequence

from colonnade.experiments.report import naming
from colonnade.experiments.report.measures import error_of
from colonnade.experiments.report.panels import Panel
from colonnade.experiments.report.records import Results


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
            found["Bytes"] = f"{results.records[0].spent:,} in setup and training"
            found["Notes"] = each(summary["notes"])
    found["Made by"] = each([f"Colonnade {s['versions']['colonnade']}" for s in summaries])
    return {name: text for name, text in found.items() if text}
