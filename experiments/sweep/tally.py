"""What a sweep's folder already holds of a plan, and following the other runs as they end."""

import contextlib
import dataclasses
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from colonnade.errors import ExpectedError
from colonnade.experiments.store.folder import FORMAT
from colonnade.experiments.sweep.attempt import Task
from colonnade.experiments.sweep.folder import Failure, Outcome, SweepFolder
from colonnade.experiments.sweep.identity import identify
from colonnade.experiments.sweep.plan import Plan, PlannedRun
from colonnade.experiments.sweep.results import write_results
from colonnade.version import __version__


class SweepObserver:
    """Told how a sweep is going, in the process that leads it."""

    def begun(self, tally: "Tally") -> None:
        """The runs are planned, and none has started."""

    def ended(self, run: PlannedRun, outcome: Outcome) -> None:
        """A run has finished or failed."""

    def waiting(self) -> None:
        """Called a few times a second while runs are under way."""


class Tally:
    """The state of a plan's runs, or of those named in `only`. Making one writes nothing."""

    def __init__(
        self, folder: SweepFolder, plan: Plan, only: Sequence[str] = (), observer: SweepObserver | None = None
    ) -> None:
        folder.check()
        plan = _apart_from_earlier(plan, folder)
        self.folder, self.plan, self.runs = folder, plan, plan.select(only)
        self.observer = observer or SweepObserver()
        self.outcomes: dict[str, Outcome] = {}
        tasks = []
        for run in self.runs:
            if isinstance(outcome := folder.outcome(run.id), dict):
                self.outcomes[run.id] = outcome
            else:
                tasks.append(Task(run, outcome, bool(outcome or folder.interrupted(run.id))))
        # A run that was tried before goes last: if it kills the job, it must not do so ahead of the rest
        # every time. Then seed by seed, so that half a sweep is a whole figure and foretells the time left.
        tasks.sort(key=lambda task: (task.tried, task.run.study.run.seed))
        self.missing = {task.run.id: task for task in tasks}
        self.reused = len(self.outcomes)
        self.notes = [*plan.notes, *_notes_on_earlier(plan, folder, self.outcomes)]
        self._written, self._next_write = self.reused, 0.0

    @property
    def failed(self) -> list[tuple[PlannedRun, Failure]]:
        outcomes = ((run, self.outcomes.get(run.id)) for run in self.runs)
        return [(run, outcome) for run, outcome in outcomes if isinstance(outcome, Failure)]

    def begin(self) -> list[Task]:
        self.folder.begin(self.plan.study, self.plan.listed)
        write_results(self.folder, self.plan)
        self.observer.begun(self)
        return list(self.missing.values())

    def update(self, ids: Iterable[str]) -> None:
        """Take note of those among these runs that have ended."""
        for id in ids:
            if id in self.missing and (outcome := self.missing[id].outcome(self.folder)):
                self.outcomes[id] = outcome
                self.observer.ended(self.missing.pop(id).run, outcome)
        if len(self.outcomes) > self._written and (began := time.monotonic()) >= self._next_write:
            with contextlib.suppress(ExpectedError):  # `finish` will say so, once the runs are safe
                write_results(self.folder, self.plan)
            self._written = len(self.outcomes)
            self._next_write = began + 20 * (time.monotonic() - began)  # a twentieth of the time at most
        self.observer.waiting()

    def finish(self) -> None:
        self.update(list(self.missing))
        write_results(self.folder, self.plan)


def _apart_from_earlier(plan: Plan, folder: SweepFolder) -> Plan:
    """The plan, with a new name for each run whose name is held by a run with other settings.

    A name leaves out the protocol's defaults, which another version may have had otherwise. Stating the ones
    that differ renames the run, so the earlier run is neither used nor lost.
    """

    def apart(run: PlannedRun) -> PlannedRun:
        summary = folder.outcome(run.id)
        made_with = summary["settings"] if isinstance(summary, dict) and _other_version(summary) else {}
        moved = {
            key: now
            for key, then in made_with.items()
            if key not in run.study.protocol and (now := run.in_force.get(key)) not in (None, then)
        }
        if not moved:
            return run
        study = replace(run.study, protocol=run.study.protocol | moved)
        return replace(run, id=identify(study), study=study)

    return dataclasses.replace(plan, listed=list(map(apart, plan.listed)))


def _notes_on_earlier(plan: Plan, folder: SweepFolder, reused: Mapping[str, Outcome]) -> list[str]:
    versions = Counter(_other_version(summary) for summary in reused.values() if isinstance(summary, dict))
    notes = [
        f"{count:,} finished run(s) were made by {version}, and are used as they are; this is version "
        f"{__version__}, so to have every run from one version, use a new folder"
        for version, count in versions.items()
        if version
    ]
    if stale := folder.stale(plan.runs):
        note = f"{len(stale):,} run(s) in the folder are not of this study; they are kept, but unused"
        summary = folder.outcome(min(stale))
        if isinstance(summary, dict) and (version := _other_version(summary)):
            learners = " and ".join(dict.fromkeys(agent["learner"] for agent in summary["agents"]))
            note += (
                f". Some are from {version}, whose defaults may differ: one has the protocol "
                f"{summary['protocol']} and the learner {learners}, which the study can name"
            )
        notes.append(note)
    return notes


def _other_version(summary: dict[str, Any]) -> str | None:
    version = summary["versions"]["colonnade"]
    if version != __version__:
        return f"Colonnade {version}"
    return None if summary["format"] == FORMAT else f"a Colonnade of format {summary['format']}"
