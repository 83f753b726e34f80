"""From a sweep's finished runs to the benchmark's measurements."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from colonnade import __version__
from colonnade.errors import ExpectedError
from colonnade.experiments.benchmark.measured import Ends, Entrant, Measurement
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.sweep.folder import SweepFolder
from colonnade.experiments.sweep.plan import PlannedRun

STOPPED = "stopped_after"  # among an entry's settings: the round of its run that it was read from


@dataclass(frozen=True, eq=False)
class SettingRuns:
    """One setting of one method on one table: its run on each seed."""

    method: str
    table: str
    labels_at: str
    settings: dict[str, Any]
    runs: list[PlannedRun]

    def summaries(self, folder: SweepFolder, seeds: int) -> list[dict[str, Any]]:
        """Of the first so many of its seeds, or none unless all those have finished."""
        outcomes = [folder.outcome(run.id) for run in self.runs[:seeds]]
        finished = [outcome for outcome in outcomes if isinstance(outcome, dict)]
        return finished if len(finished) == len(outcomes) else []

    def entries(self, folder: SweepFolder, seeds: int) -> Iterator[Measurement]:
        """The finished model; and of a monitored run, the model as each round ended."""
        summaries = self.summaries(folder, seeds)
        if not summaries or None in (errors := [squared_error(summary["metrics"]) for summary in summaries]):
            return
        names = (self.method, self.table, self.labels_at)
        answers = fmean(summary["predict_bytes_per_row"] for summary in summaries)
        yield Measurement(
            *names, self.settings, errors, [summary["cost"] for summary in summaries], round(answers, 1)
        )
        if self.runs[0].study.run.monitor:
            histories = [RunFolder(folder.run_path(run.id)).history() for run in self.runs[:seeds]]
            for rounds in range(1, max(map(len, histories))):
                steps: list[Any] = [history[min(rounds, len(history)) - 1] for history in histories]
                if None not in (errors := [_rounded(step["test_metric"]) for step in steps]):
                    yield Measurement(
                        *names, self.settings | {STOPPED: rounds}, errors, [s["bytes"] for s in steps]
                    )


def trials_of(runs: Sequence[PlannedRun]) -> list[SettingRuns]:
    found: dict[tuple[str, ...], SettingRuns] = {}
    for run in runs:
        settings = {key: value for key, value in run.changed.items() if key != "learner"}
        names = (str(run.method), str(run.table), run.study.data.labels_at or "all")
        found.setdefault(
            (*names, json.dumps(settings, sort_keys=True)), SettingRuns(*names, settings, [])
        ).runs.append(run)
    return list(found.values())


def squared_error(metrics: dict[str, Any]) -> Any:
    return _rounded(metrics.get("brier", metrics.get("mse")))


def _rounded(error: float | None) -> Any:
    return error and float(f"{error:.6g}")


def entrants(trials: Sequence[SettingRuns], folder: SweepFolder) -> dict[str, Entrant]:
    """A method is tuned if it has several settings for one budget. The end that is `alone` is no entrant."""
    rivals = Counter((t.method, t.table, t.labels_at, t.settings.get("budget")) for t in trials)
    finished: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for trial in trials:
        outcomes = (folder.outcome(run.id) for run in trial.runs)
        finished[trial.method] += [outcome for outcome in outcomes if isinstance(outcome, dict)]
    return {
        method: Entrant(
            __version__,
            ships_attributes=summaries[0]["ships_attributes"],
            tuned=any(count > 1 for key, count in rivals.items() if key[0] == method),
            runs=len(summaries),
            most=max(budgets) if all(budgets := [summary["budget"] for summary in summaries]) else None,
        )
        for method, summaries in finished.items()
        if summaries and summaries[0]["reference"] != "alone"
    }


def ends_of(
    trials: Sequence[SettingRuns], folder: SweepFolder, seeds: int, sha256: str, natural: bool
) -> Ends:
    """`trials` are those of one table."""
    found = {}
    for trial in trials:
        if "budget" not in trial.settings and (summaries := trial.summaries(folder, seeds)):
            found[summaries[0]["reference"]] = summaries
    if not {"alone", "pooled"} <= set(found):
        raise ExpectedError(
            f"the two ends of the gap on {trials[0].table} were not measured; see {folder.path}"
        )
    ends = Ends(
        sha256,
        natural,
        constant=[squared_error(summary["constant"]) for summary in found["alone"]],
        alone=[squared_error(summary["best_agent"]["metrics"]) for summary in found["alone"]],
        pooled=[squared_error(summary["metrics"]) for summary in found["pooled"]],
    )
    if fmean(ends.pooled) >= fmean(ends.alone):
        raise ExpectedError(
            f"on {trials[0].table} pooled data does no better than one agent: there is no gap"
        )
    return ends
