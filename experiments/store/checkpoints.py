"""What a party keeps on disk while a run is under way.

A resumed run repeats every message, and finds here the fits that it had made and the secret that it had
drawn. So its ledger is that of an unbroken run, and any protocol can be resumed. A file of fits that cannot
be read is only fitted again.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path

from colonnade.agents.fitter import Journal
from colonnade.agents.learners.learner import Fit
from colonnade.errors import InputError
from colonnade.experiments.store import models
from colonnade.experiments.store.disk import write_file, writing
from colonnade.experiments.store.folder import UNFINISHED, importance_name, part_name
from colonnade.experiments.store.staging import IDENTITY, SECRET, Staging, kept_secret


class Checkpoints(Journal):
    """`shared` may hold other runs' fits. Without a `folder` nothing is written."""

    def __init__(
        self, folder: Path | None, shared: Journal, trust: Collection[str] = (), keep_fits: bool = True
    ) -> None:
        self._folder, self._shared, self._keeps = folder, shared, bool(folder and keep_fits)
        self._unkept = shared if shared.lends_secret else Journal()
        self.scope = ""  # tells this run's fits from shared ones to the same target on other rows
        self._pending: dict[str, Fit] = {}
        self._kept: dict[str, Fit] = {}
        for path in folder.glob("*.zip") if folder else ():
            with contextlib.suppress(InputError, OSError):
                self._kept |= models.loads(path.read_bytes(), str(path), trust)

    def recall(self, key: str, fit: Callable[[], Fit]) -> Fit:
        if key in self._kept:
            return self._kept.pop(key)
        found = self._shared.recall(self.scope + key, fit)
        if self._keeps:
            self._pending[key] = found
        return found

    def commit(self) -> None:
        if self._pending and self._folder:
            name = hashlib.sha256("".join(self._pending).encode()).hexdigest()[:16]
            write_file(self._folder / f"{name}.zip", models.dumps(self._pending))
            self._pending = {}

    @cached_property
    def secret(self) -> int:
        return kept_secret(self._folder / SECRET) if self._folder else self._unkept.secret


class AgentCheckpoints(Checkpoints):
    """An agent's share of the run folder: its checkpoints, and in the end its part of the model."""

    def __init__(
        self, staging: Staging, rank: int, identity: str, shared: Journal, trust: Collection[str]
    ) -> None:
        self._out, self._names = staging.out, (part_name(rank), importance_name(rank))
        self._own_disk = not (self._out / UNFINISHED / IDENTITY).exists()
        if (
            self._own_disk
            and (self._out / part_name(rank)).exists()
            and not (staging.resume or staging.overwrite)
        ):
            raise InputError(
                f"{self._out / part_name(rank)} exists on this agent's disk; replace it with --overwrite"
            )
        self._own = self._out / UNFINISHED / f"agent-{rank}-{identity[:16]}"
        super().__init__(self._own, shared, trust)

    def save(self, part: bytes, importance: str) -> dict[str, str]:
        """Write the agent's files, and return their checksums."""
        files = dict(zip(self._names, (part, importance.encode()), strict=True))
        for name, data in files.items():
            write_file(self._out / UNFINISHED / name, data)
        return {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}

    def finish(self) -> None:
        """On a disk that the fusion rank cannot reach, the agent puts its files in place itself."""
        for name in self._names if self._own_disk else ():
            with writing(self._out / name), contextlib.suppress(FileNotFoundError):
                (self._out / name).parent.mkdir(exist_ok=True)
                os.replace(self._out / UNFINISHED / name, self._out / name)
        if self._own_disk:
            shutil.rmtree(self._own, ignore_errors=True)
