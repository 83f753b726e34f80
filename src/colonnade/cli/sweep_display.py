"""What a sweep shows: progress on standard error, and its lists on standard output."""

import math
import shlex
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from colonnade.cli.terminal import Barred, aligned, printable, progress_bar, show_notes
from colonnade.experiments.sweep.folder import RESULTS, Failure, Outcome, SweepFolder
from colonnade.experiments.sweep.plan import PlannedRun
from colonnade.experiments.sweep.tally import SweepObserver, Tally

if TYPE_CHECKING:
    from colonnade.experiments.report.page import Page, ResultTable
    from colonnade.experiments.sweep.slurm import Script

_LISTED = 10  # failures named at the end; results.csv has them all
_LONGEST = 30  # rows; a longer table of a reproduction is only saved


class SweepWatcher(Barred, SweepObserver):
    def __init__(self, noting: bool = True) -> None:
        """Without `noting`, the study is not the user's, and so neither are the notes on it."""
        self._noting = noting

    def begun(self, tally: Tally) -> None:
        self.__exit__()  # the bar of any sweep before
        self._total, self._ended, self._failed = len(tally.missing), 0, 0
        self._began = self._drawn = time.monotonic()
        show_notes(tally.notes if self._noting else ())
        _say(f"{len(tally.runs):,} run(s): {tally.reused:,} already done, {self._total:,} to do")
        self._bar = progress_bar() if self._total else None
        if self._bar:
            self._bar.live.auto_refresh = False  # that would be a thread, in a process that forks
            self._bar.speed_estimate_period = math.inf  # one run can outlast the usual window
            self._task = self._bar.add_task("runs", total=self._total, note="")
            self._bar.start()

    def ended(self, run: PlannedRun, outcome: Outcome) -> None:
        self._ended += 1
        if isinstance(outcome, Failure):
            self._failed += 1
            verdict = f"failed: {outcome.error}"
        else:
            error, spent = outcome["test_error"], outcome["cost"]
            verdict = f"{outcome['status']}, {spent:,} bytes"
            if metric := run.study.run.metric:
                error = outcome["metrics"].get(metric) if outcome["metrics"] else None
            verdict += "" if error is None else f", test {metric or 'error'} {error:.4g}"
        if self._bar:
            note = f"{self._failed:,} failed" if self._failed else ""
            self._bar.update(self._task, completed=self._ended, note=note)
            return
        left = (time.monotonic() - self._began) / self._ended * (self._total - self._ended)
        _say(f"[{self._ended}/{self._total}, {_duration(left)} left] {run}: {verdict}")

    def waiting(self) -> None:
        if self._bar and time.monotonic() - self._drawn > 0.1:
            self._bar.refresh()
            self._drawn = time.monotonic()


def show_plan(notes: list[str], runs: Sequence[PlannedRun], folder: SweepFolder | None) -> None:
    states = [_state(run, folder) for run in runs]
    width = max(len(run.id) for run in runs)
    show_notes(notes)
    for run, state in zip(runs, states, strict=True):
        print(printable(f"{run.id:<{width}}  {state:<10}  {run.title}".rstrip()))
    sys.stdout.flush()
    _say(f"{len(runs):,} run(s): {_counts(states)}")


def show_tally(tally: Tally) -> None:
    outcomes, failed, folder = tally.outcomes.values(), tally.failed, tally.folder
    states = ["failed" if isinstance(outcome, Failure) else outcome["status"] for outcome in outcomes]
    lines = [
        f"{len(tally.runs):,} run(s): {_counts(states + ['unfinished'] * len(tally.missing))}",
        f"Results: {folder.path / RESULTS}",
        f"Figures: colonnade report {shlex.quote(str(folder.path))}",
    ]
    print(printable("\n".join(lines)), flush=True)
    for run, failure in failed[:_LISTED]:
        _say(f"failed: {run}: {failure.error}\n        see {folder.failure_path(run.id)}")
    if failed:
        _say(f"error: {len(failed):,} run(s) failed; the same command tries them again")


def show_script(tally: Tally, script: "Script | None", job: str | None) -> None:
    show_notes(tally.notes)
    if script is None:
        print(f"All {len(tally.runs):,} run(s) are done, so there is nothing to submit.")
        return
    unset = [word for name in script.overriding for word in ("-u", name)]
    command = shlex.join([*(["env", *unset] if unset else []), "sbatch", str(script.path)])
    if unset:
        show_notes([f"the script's own options apply, and not {', '.join(script.overriding)}"])
    lines = [
        f"{len(tally.missing):,} of {len(tally.runs):,} run(s) to do, in {script.tasks:,} array task(s)",
        f"Script: {script.path}",
        f"Submitted as job {job}" if job else f"Submit it with: {command}",
    ]
    print(printable("\n".join(lines)))


def show_benchmark(page: "Page", written: Path) -> None:
    for table in (table for section in page.sections for table in section.tables):
        if table.name.startswith("limits"):
            print(printable("\n".join([table.caption, _aligned(table), *table.notes[1:2], ""])))
    show_notes(page.warnings)
    print(f"Wrote {written}")


def show_reproduction(page: "Page", path: Path) -> None:
    prose = partial(textwrap.fill, width=100)
    blocks = [page.name, "\n".join(prose(f"{term}: {fact}") for term, fact in page.facts.items())]
    for section in page.sections:
        if tables := [table for table in section.tables if len(table.rows) <= _LONGEST]:
            blocks += [f"{section.title}\n{'-' * len(section.title)}", *map(prose, section.words)]
            blocks += [block for table in tables for block in (prose(table.caption), _aligned(table))]
    places = f"Page: {path}\nFigures: {path.parent / 'figures'}\nTables: {path.parent / 'tables'}"
    print(printable("\n\n".join([*blocks, *page.warnings, places])))


def _aligned(table: "ResultTable") -> str:
    columns, rows = table.shown()
    titles = [f"{column.group} {column.title}".strip() for column in columns]
    return "\n".join(aligned([titles, *rows], "".join(">" if column.show else "<" for column in columns)))


def _state(run: PlannedRun, folder: SweepFolder | None) -> str:
    if outcome := folder and folder.outcome(run.id):
        return "failed" if isinstance(outcome, Failure) else "done"
    return "unfinished" if folder and folder.interrupted(run.id) else "missing"


def _counts(states: Sequence[str]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in Counter(states).most_common())


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
