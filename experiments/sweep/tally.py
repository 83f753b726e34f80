"""Following a sweep as its runs end: telling an observer, and keeping `results.csv` fresh."""

import contextlib
import time
from collections.abc import Iterable, Sequence

from colonnade.errors import ExpectedError
from colonnade.experiments.sweep.attempt import Task
from colonnade.experiments.sweep.earlier import notes_on_earlier
from colonnade.experiments.sweep.folder import Failure, Outcome, SweepFolder
from colonnade.experiments.sweep.plan import Plan, PlannedRun
from colonnade.experiments.sweep.results import write_results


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
        self.notes = [*plan.notes, *notes_on_earlier(plan, folder, self.outcomes)]
        self._written, self._next_write = self.reused, 0.0

    @property
    def failed(self) -> list[tuple[PlannedRun, Failure]]:
        outcomes = ((run, self.outcomes.get(run.id)) for run in self.runs)
        return [(run, outcome) for run, outcome in outcomes if isinstance(outcome, Failure)]

    def begin(self) -> list[Task]:
        self.folder.begin(self.plan)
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
