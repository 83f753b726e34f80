"""One try at one run: claim it, see that it still needs doing, and record a failure instead of raising it."""

import traceback
from collections.abc import Callable

import msgspec

from colonnade.errors import ExpectedError, out_of_memory
from colonnade.experiments.sweep.folder import Failure, Outcome, SweepFolder
from colonnade.experiments.sweep.identity import identify
from colonnade.experiments.sweep.plan import PlannedRun
from colonnade.experiments.sweep.reuse import RunCache
from colonnade.plugins import search_folder

PAUSE = 0.25  # seconds between looks at a run that another process is doing
Batch = tuple[bool, int, str]


class Task(msgspec.Struct, frozen=True):
    run: PlannedRun
    earlier: Failure | None  # how the run had failed when this sweep began
    tried: bool  # whether it had failed or been cut off by then
    keep_model: bool = True

    @property
    def batch(self) -> Batch:
        return self.tried, self.run.study.run.seed, str(self.run.table)

    def outcome(self, folder: SweepFolder) -> Outcome | None:
        """What came of the run since then. Another process's failure counts, so that none is tried twice."""
        outcome = folder.outcome(self.run.id)
        return None if outcome == self.earlier else outcome


def attempt(folder: SweepFolder, task: Task, bench: RunCache, perform: Callable[[Task], object]) -> bool:
    """Returns False if another process is doing the run. Raises only if the folder cannot be written."""
    run = task.run
    if run.study.run.plugins:
        search_folder(run.study.run.plugins)
    with folder.lock(run.id) as held:
        if not held or task.outcome(folder):
            return held
        try:
            if identify(run.study, bench.file_hash) != run.id:
                raise ExpectedError("its data or plug-in source changed while the sweep ran; run it again")
            folder.prepare(run.id)
            perform(task)
        except ExpectedError as error:
            folder.fail(run.id, str(error))
        except MemoryError as error:
            folder.fail(run.id, f"the run on {run.table} {out_of_memory(error)}", resumable=True)
        except (Exception, SystemExit):
            folder.fail(run.id, traceback.format_exc())
    return True
