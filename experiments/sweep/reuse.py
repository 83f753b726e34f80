"""What a process keeps from one run of a sweep to the next: the tables that it read, and its fits.

Neither changes a result. Both are bounded, and whatever was used longest ago goes first.
"""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from colonnade.agents.caches import FIT_BYTES, MemoryCache, Recent
from colonnade.agents.learners.learner import Fit
from colonnade.experiments.data import builtin
from colonnade.experiments.data.dataset import Dataset
from colonnade.experiments.run.training import train
from colonnade.experiments.tables import file_hash
from colonnade.plugins import search_folder
from colonnade.settings import AgentSpec, Study

FILE_BYTES = 20e6  # of the kept tables' files; the latest table stays whatever its size
_OF_LABELS = dict.fromkeys(("labels_at", "label_holder", "label_epsilon", "label_range"))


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
    common_rows = [(other.file, other.id, other.read, other.test) for other in study.agent if other.file]
    read = replace(data, only=(), align="order" if data.align == "order" else None, **_OF_LABELS)
    return repr((read, agent, common_rows, run.seed, run.test_size, run.split))


def _size_on_disk(study: Study) -> float:
    """Under MPI a party may not see the others' files. A built-in table counts by its rows."""
    files = [study.data.table, study.data.labels, *(agent.file for agent in study.agent)]
    sizes = [os.path.getsize(file) for file in files if file and os.path.isfile(file)]
    return max(sum(sizes), 100 * (study.data.rows or builtin.ROWS))
