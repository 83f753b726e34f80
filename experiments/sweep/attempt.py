"""One try at one run: claim it, see that it still needs doing, and record a failure instead of raising it.

A process keeps the tables that it read, and its fits, from one run to the next. Neither changes a result.
"""

import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from colonnade.agents.caches import FIT_BYTES, MemoryCache, Recent
from colonnade.agents.coded import Fit
from colonnade.errors import ExpectedError, out_of_memory
from colonnade.experiments.data import builtin
from colonnade.experiments.data.dataset import Dataset
from colonnade.experiments.run.training import train
from colonnade.experiments.sweep.folder import Failure, Outcome, SweepFolder
from colonnade.experiments.sweep.identity import identify
from colonnade.experiments.sweep.plan import PlannedRun
from colonnade.experiments.tables import file_hash
from colonnade.plugins import search_folder
from colonnade.settings import AgentSpec, Study

PAUSE = 0.25  # seconds between looks at a run that another process is doing
Batch = tuple[bool, int, str]
FILE_BYTES = 20e6  # of the kept tables' files; the latest table stays whatever its size
_OF_LABELS = dict.fromkeys(("labels_at", "label_holder", "label_epsilon", "label_range"))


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


def attempt(folder: SweepFolder, task: Task, cache: "RunCache", perform: Callable[[Task], object]) -> bool:
    """Returns False if another process is doing the run. Raises only if the folder cannot be written."""
    run = task.run
    if run.study.run.plugins:
        search_folder(run.study.run.plugins)
    with folder.lock(run.id) as held:
        if not held or task.outcome(folder):
            return held
        try:
            if identify(run.study, cache.file_hash) != run.id:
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


class RunCache:
    """Does one run after another. The runs' studies are resolved."""

    def __init__(self) -> None:
        self._fits, self._datasets = Recent[Fit](FIT_BYTES), Recent[Dataset](FILE_BYTES)
        self._hashes: dict[tuple[Any, ...], str] = {}

    def run(self, study: Study, out: Path, **options: Any) -> None:
        scopes = [_scope(study, agent) for agent in study.agent]
        scopes.append(repr((study.agent[0].learner, study.run.seed)))  # the fusion rank has no columns
        caches = [MemoryCache(self._fits, scope) for scope in scopes]  # each with a new secret
        dataset = self._dataset(study, world.rank if (world := options.get("world")) else None)
        train(dataset, out, resume=True, caches=caches, **options)

    def file_hash(self, path: Path) -> str:
        """Read again only once the file has been touched."""
        try:
            found = os.stat(path)
        except OSError:
            return file_hash(path)  # which says what is wrong
        key = (path, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        if key not in self._hashes:
            self._hashes[key] = file_hash(path)
        return self._hashes[key]

    def _dataset(self, study: Study, rank: int | None) -> Dataset:
        if study.run.plugins:
            search_folder(study.run.plugins)
        agents = [replace(agent, learner=None) for agent in study.agent]
        seed = study.run.seed if study.data.table in builtin.FRIEDMAN else None
        key = repr((study.data, agents, study.run.split, seed, rank))
        earlier = self._datasets.get(key)
        dataset = earlier.for_study(study) if earlier else Dataset(study, rank=rank, keep=True)
        self._datasets.put(key, dataset, _size_on_disk(study))
        return dataset


def _scope(study: Study, agent: AgentSpec) -> str:
    """All that an agent's fits depend on, beyond the target and the training rows in a cache's key."""
    data, run = study.data, study.run
    common_rows = [
        (other.file, other.id, other.read, other.test, other.long) for other in study.agent if other.file
    ]
    read = replace(data, only=(), align=data.align if data.align in ("order", "time") else None, **_OF_LABELS)
    return repr((read, agent, common_rows, run.seed, run.test_size, run.split))


def _size_on_disk(study: Study) -> float:
    """Under MPI a party may not see the others' files. A built-in table counts by its rows."""
    files = [study.data.table, study.data.labels, *(agent.file for agent in study.agent)]
    sizes = [os.path.getsize(file) for file in files if file and os.path.isfile(file)]
    return max(sum(sizes), 100 * (study.data.rows or builtin.ROWS))
