"""The ICOA paper's study files, swept, and their runs by setting."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from msgspec.structs import replace

from colonnade.errors import ExpectedError
from colonnade.experiments.data import builtin
from colonnade.experiments.papers.output import Progress
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.study.schema import load_study
from colonnade.experiments.sweep import sweep
from colonnade.experiments.sweep.tally import SweepObserver, Tally
from colonnade.fusion.minimax.covariance import optimal_delta
from colonnade.protocol.wire import Entry
from colonnade.settings import Study

QUICK_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Runs:
    """Finished runs, each with the swept settings that its protocol has a use for."""

    each: list[tuple[dict[str, Any], RunFolder]]

    def where(self, **wanted: Any) -> "Runs":
        return Runs([run for run in self.each if wanted.items() <= run[0].items()])

    def values(self, key: str) -> list[Any]:
        return list(dict.fromkeys(settings[key] for settings, _ in self.each if key in settings))

    def __iter__(self) -> Iterator[RunFolder]:
        return (folder for _, folder in self.each)

    def __len__(self) -> int:
        return len(self.each)

    @property
    def errors(self) -> list[float]:
        """The test errors of the runs that did not diverge."""
        return [run.summary["test_error"] for run in self if _sound(run)]

    @property
    def diverged(self) -> int:
        return len(self) - len(self.errors)

    @property
    def spread(self) -> tuple[float, float, float] | tuple[None, None, None]:
        """The median of those errors, the lowest and the highest."""
        errors = self.errors
        return (median(errors), min(errors), max(errors)) if errors else (None, None, None)

    @property
    def bounded(self) -> int:
        """How many runs kept to their own equation 28. One that diverged did not."""
        return sum(_sound(run) and run.summary["test_error"] <= run.summary["bound"] for run in self)

    def at_best_delta(self) -> "Runs":
        """For each α, the runs of the fixed δ that diverged least, and then had the least test error."""
        best = []
        for alpha in self.values("alpha"):
            fixed = [self.where(alpha=alpha, delta=d) for d in self.values("delta") if d != "auto"]
            best += min(fixed, key=lambda runs: (runs.diverged, runs.spread[0] or math.inf)).each
        return Runs(best)


def errors_by_round(run: RunFolder) -> np.ndarray:
    """The training errors, then the test errors. One that overflowed is infinite."""
    history = run.history()
    errors = np.array([[step[key] for step in history] for key in ("train_error", "test_error")], float)
    return np.where(np.isnan(errors), np.inf, errors)


def steady_round(run: RunFolder) -> list[Entry]:
    """The second round's training traffic. The first has an opening exchange besides."""
    return [entry for entry in run.ledger() if entry.phase == "train" and entry.round == 2]


def _sound(run: RunFolder) -> bool:
    return run.summary["status"] != "diverged" and run.summary["test_error"] is not None


def load(name: str, quick: bool = False) -> Study:
    with resources.as_file(resources.files(__package__) / f"{name}.toml") as path:
        study = load_study(path)
    # These studies have no plug-ins, so the package's own folder stays off the import path.
    study = replace(study, run=replace(study.run, plugins=None))
    if not quick:
        return study
    lists = {key: values[:1] if key == "seed" else values for key, values in study.sweep.items()}
    rounds = min(study.protocol.get("rounds", QUICK_ROUNDS), QUICK_ROUNDS)
    return replace(study, sweep=lists, protocol=study.protocol | {"rounds": rounds})


def run(study: Study, folder: Path, jobs: int, progress: Progress) -> Runs:
    tally = sweep(study, folder, jobs, observer=_Counter(folder.name, progress))
    for planned, failure in tally.failed:
        raise ExpectedError(
            f"the run {planned} failed: {failure.error}; see {tally.folder.failure_path(planned.id)}. "
            "The same command tries it again, and keeps the finished runs."
        )
    return Runs([(planned.settings, RunFolder(tally.folder.run_path(planned.id))) for planned in tally.runs])


def run_at_optimal_delta(study: Study, folder: Path, jobs: int, progress: Progress) -> Runs:
    """Each of the study's values of α with its own δ, from equation 27."""
    rows, each = (study.data.rows or builtin.ROWS) * (1 - study.run.test_size), []
    for alpha in study.sweep["alpha"]:
        own = {"alpha": [alpha], "delta": [optimal_delta(1, rows / alpha)]}
        place = folder.with_name(f"{folder.name}-alpha-{alpha:g}")
        each += run(replace(study, sweep=study.sweep | own), place, jobs, progress).each
    return Runs(each)


class _Counter(SweepObserver):
    def __init__(self, name: str, progress: Progress) -> None:
        self._name, self._progress = name, progress

    def begun(self, tally: Tally) -> None:
        self._tally = tally
        self.ended()

    def ended(self, *_: object) -> None:
        self._progress(self._name, len(self._tally.outcomes), len(self._tally.runs))
