"""What a process keeps from one run of a sweep to the next: the tables that it read, and its fits.

Neither changes a result. Both are bounded, and whatever was used longest ago goes first.
"""

import copy
import hashlib
import math
import os
import pickle
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from colonnade.agents.fitter import Journal
from colonnade.agents.learners.learner import Fit
from colonnade.experiments.data import builtin
from colonnade.experiments.data.sources import Sources
from colonnade.experiments.run.training import run_study
from colonnade.experiments.store.disk import file_hash
from colonnade.protocol.session.job import Columns
from colonnade.settings import AgentSpec, Study

FIT_BYTES = 200e6
FILE_BYTES = 20e6  # of the kept tables' files; the latest table stays whatever its size
_OF_LABELS = dict.fromkeys(("labels_at", "label_holder", "label_epsilon", "label_range"))
T = TypeVar("T")


class Workbench:
    """Does one run after another. The runs' studies are resolved."""

    def __init__(self) -> None:
        self._fits, self._sources = _Recent[Fit](FIT_BYTES), _Recent["_KeptSources"](FILE_BYTES)
        self._hashes: dict[tuple[Any, ...], str] = {}

    def run(self, study: Study, out: Path, **options: Any) -> None:
        scopes = [_scope(study, agent) for agent in study.agent]
        scopes.append(repr((study.agent[0].learner, study.run.seed)))  # the fusion rank has no columns
        journals = [_SharedFits(self._fits, scope) for scope in scopes]
        run_study(study, out, resume=True, journals=journals, sources=self._sources_of, **options)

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

    def _sources_of(self, study: Study) -> Sources:
        agents = [replace(agent, learner=None) for agent in study.agent]
        seed = study.run.seed if study.data.table in builtin.FRIEDMAN else None
        key = repr((study.data, agents, study.run.split, seed))
        earlier = self._sources.get(key)
        sources = earlier.for_run(study) if earlier else _KeptSources(study)
        self._sources.put(key, sources, _size_on_disk(study))
        return sources


def _scope(study: Study, agent: AgentSpec) -> str:
    """All that an agent's fits depend on, beyond the target and the training rows in a journal's key."""
    data, run = study.data, study.run
    common_rows = [(other.file, other.id, other.read, other.test) for other in study.agent if other.file]
    read = replace(data, only=(), align="order" if data.align == "order" else None, **_OF_LABELS)
    return repr((read, agent, common_rows, run.seed, run.test_size, run.split))


def _size_on_disk(study: Study) -> float:
    """Under MPI a party may not see the others' files. A built-in table counts by its rows."""
    files = [study.data.table, study.data.labels, *(agent.file for agent in study.agent)]
    sizes = [os.path.getsize(file) for file in files if file and os.path.isfile(file)]
    return max(sum(sizes), 100 * (study.data.rows or builtin.ROWS))


class _Recent(Generic[T]):
    def __init__(self, limit: float) -> None:
        self._limit, self._size = limit, 0.0
        self._items = OrderedDict[str, tuple[T, float]]()

    def get(self, key: str) -> T | None:
        if key not in self._items:
            return None
        self._items.move_to_end(key)
        return self._items[key][0]

    def put(self, key: str, item: T, size: float) -> None:
        self._size += size - self._items.pop(key, (None, 0))[1]
        self._items[key] = item, size
        while self._size > self._limit and len(self._items) > 1:
            self._size -= self._items.popitem(last=False)[1][1]


class _SharedFits(Journal):
    """Made anew for each run, so that no run could get another's secret."""

    def __init__(self, fits: _Recent[Fit], scope: str) -> None:
        self._fits, self._scope = fits, hashlib.sha256(scope.encode()).hexdigest()

    def recall(self, key: str, fit: Callable[[], Fit]) -> Fit:
        if (found := self._fits.get(self._scope + key)) is None:
            found = fit()
            if (size := _size_in_memory(found)) <= FIT_BYTES:
                self._fits.put(self._scope + key, found, size)
        return found


def _size_in_memory(fit: Fit) -> float:
    arrays: list[pickle.PickleBuffer] = []
    try:
        rest = pickle.dumps(fit, 5, buffer_callback=arrays.append)
    except (pickle.PicklingError, TypeError, AttributeError):  # a user's estimator of unknown size
        return math.inf
    return 2000 + len(rest) + sum(memoryview(array).nbytes for array in arrays)


class _KeptSources(Sources):
    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self._kept_columns: dict[str | None, Columns] = {}

    def for_run(self, study: Study) -> "_KeptSources":
        """For a study that reads the same: all that has been read so far comes along."""
        sources = copy.copy(self)
        sources.study = study
        return sources

    def hashes(self) -> dict[str, str]:
        return dict(self._kept_hashes)

    def columns(self, agent: AgentSpec) -> Columns:
        if agent.name not in self._kept_columns:
            self._kept_columns[agent.name] = super().columns(agent)
        return self._kept_columns[agent.name]

    @cached_property
    def _kept_hashes(self) -> dict[str, str]:
        return super().hashes()
