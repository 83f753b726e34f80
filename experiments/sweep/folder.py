"""A sweep's folder, which several processes may be filling at once.

The folder is the only record. A run is finished if its run folder is sound, has failed if there is a file
for it in `failures`, and is under way while some process holds its lock. The system frees a lock however
its holder ends, so nothing is ever left claimed.
"""

import contextlib
import errno
import fcntl
import json
import os
import shutil
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from colonnade.errors import InputError
from colonnade.experiments.store.disk import write_file, writing
from colonnade.experiments.store.folder import STUDY, SUMMARY, UNFINISHED, RunFolder
from colonnade.experiments.store.staging import IDENTITY
from colonnade.experiments.study.resolve import load_study
from colonnade.settings import Study, as_toml

RUNS, FAILURES, LOCKS = "runs", "failures", ".locks"
RESULTS = "results.csv"
_TRACEBACK = "Traceback (most recent call last):\n"
PLANNED = "runs.json"


@dataclass(frozen=True)
class Failure:
    record: str  # the error on one line, then when and where it came, then all of it

    @property
    def error(self) -> str:
        return self.record.partition("\n")[0]

    @property
    def crashed(self) -> bool:
        """As against having been refused, with a reason."""
        return _TRACEBACK in self.record or self.error.startswith("its ")


Outcome = dict[str, Any] | Failure  # a finished run's summary, or why there is none


class Listed(msgspec.Struct, frozen=True):
    """A run in `runs.json`, with all that a legend needs. Two methods that come to one run each list it."""

    id: str
    settings: dict[str, Any]  # the swept ones that its protocol uses, as the study spells them
    method: str | None = None  # its label, or else the protocol's name
    table: str | None = None  # its label, or else the file's name
    protocol: str | None = None
    changed: dict[str, Any] = {}  # the method's settings that differ from its defaults, swept or not
    conditions: dict[str, Any] = {}  # the number of agents, and how the data's use differs from the default


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._summaries: dict[str, dict[str, Any]] = {}

    def check(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; --out names a folder")
        taken = [name for name in (SUMMARY, STUDY, RESULTS, RUNS, FAILURES) if (self.path / name).exists()]
        if taken and not any((self.path / name).exists() for name in (PLANNED, LOCKS)):
            raise InputError(f"{self.path} holds {taken[0]} and is no sweep folder; choose another --out")

    def begin(self, study: Study, runs: Sequence[Listed]) -> None:
        """Make this the folder of a study. Runs of earlier studies stay, and may be used again."""
        self.check()
        listed = [{key: getattr(run, key) for key in Listed.__struct_fields__} for run in runs]
        with self.lock(PLANNED, wait=True):
            write_file(self.path / PLANNED, json.dumps(listed, indent=1, default=str) + "\n")
            with contextlib.suppress(InputError):
                if load_study(self.path / STUDY) == study:
                    return  # it may be the very file that the user edits
            write_file(self.path / STUDY, as_toml(study))

    def holds(self, runs: Sequence[Listed]) -> bool:
        """Whether no other study has been begun here since."""
        try:
            listed = read_listing(self.path)
        except InputError:
            return True
        return [run.id for run in listed] == [run.id for run in runs]

    def stale(self, runs: Sequence[Listed]) -> set[str]:
        return {path.name for path in (self.path / RUNS).glob("*/")} - {run.id for run in runs}

    def run_path(self, id: str) -> Path:
        return self.path / RUNS / id

    def failure_path(self, id: str) -> Path:
        return self.path / FAILURES / f"{id}.txt"

    def outcome(self, id: str) -> Outcome | None:
        if id not in self._summaries:
            _look_afresh(self.path, self.path / RUNS, self.run_path(id), self.path / FAILURES)
            try:
                run = RunFolder(self.run_path(id))
                run.verify()
            except InputError:
                return self._failure(id)
            self._summaries[id] = run.summary
        return self._summaries[id]

    def interrupted(self, id: str) -> bool:
        return (self.run_path(id) / UNFINISHED / IDENTITY).exists()

    def prepare(self, id: str) -> None:
        """Keep the checkpoints of an interrupted run. Nothing else in its folder is to be trusted."""
        with writing(self.run_path(id)):
            if self.run_path(id).exists() and not self.interrupted(id):
                shutil.rmtree(self.run_path(id))
            self.failure_path(id).unlink(missing_ok=True)

    def fail(self, id: str, error: str, resumable: bool = False) -> None:
        """A run that was killed may go on. One that raised starts anew, since its code may be mended."""
        if not resumable:
            with writing(self.run_path(id)):
                (self.run_path(id) / UNFINISHED / IDENTITY).unlink(missing_ok=True)
        stamp = f"{datetime.now(UTC).isoformat()} on {socket.gethostname()}"
        record = f"{_headline(error)}\n\n{stamp}\n{error.rstrip()}\n"
        write_file(self.failure_path(id), record.encode(errors="backslashreplace"))

    @contextlib.contextmanager
    def lock(self, name: str, wait: bool = False) -> Iterator[bool]:
        """Yields whether this process has the lock. Record locks hold over NFS, and no fork inherits one."""
        path = self.path / LOCKS / name
        with writing(self.path):
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
        try:
            try:
                fcntl.lockf(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                held = True
            except OSError as error:  # any other error is from a cluster file system that has no locks
                held = error.errno not in (errno.EACCES, errno.EAGAIN)
            yield held
        finally:
            os.close(descriptor)

    def _failure(self, id: str) -> Failure | None:
        try:
            return Failure(self.failure_path(id).read_text("utf-8", "replace"))
        except OSError:
            return None


def _look_afresh(*folders: Path) -> None:
    """NFS remembers for up to a minute that a file was not there, unless its folder is opened again."""
    for folder in folders:
        with contextlib.suppress(OSError):
            os.scandir(folder).close()


def _headline(error: str) -> str:
    """A message on one line; of a traceback, the line that names the exception."""
    _, traced, frames = error.rpartition(_TRACEBACK)
    lines = [line for line in frames.splitlines() if line[:1].strip()]
    return lines[0] if traced and lines else " ".join(error.split())


def read_listing(folder: Path) -> list[Listed]:
    path = folder / PLANNED
    try:
        listed = msgspec.convert(json.loads(path.read_bytes()), list[Listed])
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is damaged ({error}); repeat the sweep's command to restore it") from error
    if not listed or any(Path(run.id).name != run.id for run in listed):
        raise InputError(f"{path} is damaged; repeat the sweep's command to restore it")
    return listed
