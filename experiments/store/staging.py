"""A run folder while it is being written.

Everything goes into its `unfinished` subfolder first and is then renamed into place, `summary.json` last.
So an earlier result survives until the new one is complete, and a cut-off run never looks finished.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from colonnade.agents.fitter import Journal
from colonnade.agents.learners.learner import Fit
from colonnade.errors import InputError
from colonnade.experiments.store import folder, models
from colonnade.experiments.store.disk import csv_text, write_file, writing
from colonnade.experiments.store.folder import SUMMARY, UNFINISHED, RunFolder, part_name

IDENTITY = "identity.json"  # marks a run as begun, and says which run it is
_OURS = (folder.STUDY, folder.LEDGER, folder.HISTORY, folder.MESSAGES, folder.CELLS, "model")
_LOCK = "lock"
_STAGED = (*_OURS, SUMMARY, IDENTITY, folder.PROGRESS, _LOCK, "agent-*-*", ".*.tmp", ".nfs*")


def check_vacant(out: Path, resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise InputError("give either --resume or --overwrite, not both")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
    finished = (out / SUMMARY).exists() and (out / part_name(0)).exists()  # other tools write summaries too
    begun = (out / UNFINISHED / IDENTITY).exists()
    if begun and not (resume or overwrite):
        raise InputError(
            f"{out} holds an unfinished run; go on with --resume, or start anew with --overwrite"
        )
    if finished and not (resume or overwrite):
        raise InputError(f"{out} already holds a run; choose another --out, or replace it with --overwrite")
    for path in () if begun else (out / UNFINISHED).glob("*"):
        if not any(fnmatch(path.name, pattern) for pattern in _STAGED):
            raise InputError(f"{path} is no part of a run, and a run would remove it; choose another --out")
    others = set(os.listdir(out)) - {UNFINISHED} if out.exists() else set()
    if others and not (finished or begun) and (others & {*_OURS, SUMMARY} or not (overwrite or resume)):
        raise InputError(f"{out} is not empty and is no run folder; choose another --out")


class Staging:
    """The fusion rank's hold on the folder."""

    def __init__(self, out: Path, resume: bool, overwrite: bool) -> None:
        self.out, self.resume, self.overwrite = out, resume, overwrite
        self._stage = out / UNFINISHED
        self._lock: int | None = None
        self._fresh = self._created = False

    def begin(self, identity: dict[str, Any], study: str) -> RunFolder | None:
        """Take the folder. Returns the finished run instead if there is nothing left to resume."""
        check_vacant(self.out, self.resume, self.overwrite)
        self._take()
        check_vacant(self.out, self.resume, self.overwrite)  # another job may have ended meanwhile
        marker = self._stage / IDENTITY
        if self.resume and marker.exists():
            try:
                self._compare(json.loads(marker.read_bytes()), identity)
            except json.JSONDecodeError as error:
                raise InputError(f"{marker} is damaged; start anew with --overwrite") from error
            return None
        self._fresh = True
        if self.resume and (self.out / SUMMARY).exists():
            finished = RunFolder(self.out)
            self._compare(finished.summary["identity"], identity)
            self.discard()
            return finished
        self._clear()
        write_file(self._stage / folder.STUDY, study)
        write_file(marker, json.dumps(identity))
        return None

    def record(self, curve: Iterable[Iterable[float | None]]) -> None:
        """Leave the errors so far, for a report on a run that is under way or was cut off."""
        write_file(self._stage / folder.PROGRESS, csv_text(("round", "train_error", "test_error"), curve))

    def finish(self, files: Mapping[str, bytes], summary: dict[str, Any]) -> None:
        for name, content in files.items():
            write_file(self._stage / name, content)
        write_file(self._stage / SUMMARY, json.dumps(summary, indent=2) + "\n")
        with writing(self.out):
            (self.out / "model").mkdir(exist_ok=True)
            (self.out / SUMMARY).unlink(missing_ok=True)
            stale = [self.out / folder.CELLS, *self.out.glob("model/agent-*.zip")]
            for path in stale:
                if str(path.relative_to(self.out)) not in summary["files"]:
                    path.unlink(missing_ok=True)
            for name in [*summary["files"], SUMMARY]:
                with contextlib.suppress(FileNotFoundError):  # a part that stays on its agent's disk
                    os.replace(self._stage / name, self.out / name)
            self._clear()
            shutil.rmtree(self._stage, ignore_errors=True)

    def discard(self) -> None:
        """Leave no trace of a run that was refused, unless it had been resumed."""
        if self._fresh:
            self._clear()
            shutil.rmtree(self._stage, ignore_errors=True)
            with contextlib.suppress(OSError):
                self.out.rmdir() if self._created else None

    def release(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _take(self) -> None:
        self._created = not self.out.exists()
        with writing(self.out):
            self._stage.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self._stage / _LOCK, os.O_CREAT | os.O_RDWR, 0o666)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another job is writing to {self.out}") from None
        except OSError:
            pass  # some cluster file systems have no locks

    def _clear(self) -> None:
        for name in (IDENTITY, folder.PROGRESS):
            (self._stage / name).unlink(missing_ok=True)
        for path in self._stage.glob("*/"):
            shutil.rmtree(path, ignore_errors=True)

    def _compare(self, before: dict[str, Any], now: dict[str, Any]) -> None:
        changed = [
            f"the setting {key!r}" if group == "settings" else f"the data of {key!r}"
            for group in ("settings", "data")
            for key in sorted({*before[group], *now[group]})
            if before[group].get(key) != now[group].get(key)
        ]
        if changed:
            raise InputError(
                f"cannot resume {self.out}: {' and '.join(changed[:4])} changed since it began; "
                "put that back, or start anew with --overwrite"
            )


class Checkpoints(Journal):
    """An agent's share of the folder: its fits so far, and in the end its part of the model.

    A resumed run repeats every message, and finds the fits that it had made here. So its ledger is that of
    an unbroken run, and any protocol can be resumed. A file that cannot be read is only fitted again.
    """

    def __init__(self, out: Path, rank: int, identity: str, replace: bool, trust: Collection[str]) -> None:
        self._part, self._staged = out / part_name(rank), out / UNFINISHED / part_name(rank)
        self._folder = out / UNFINISHED / f"agent-{rank}-{identity[:16]}"
        self._own_disk = not (out / UNFINISHED / IDENTITY).exists()
        if self._own_disk and self._part.exists() and not replace:
            raise InputError(f"{self._part} exists on this agent's disk; replace it with --overwrite")
        self._pending: dict[str, Fit] = {}
        self._kept: dict[str, Fit] = {}
        for path in self._folder.glob("*.zip"):
            with contextlib.suppress(InputError, OSError):
                self._kept |= models.loads(path.read_bytes(), str(path), trust)

    def recall(self, key: str, fit: Callable[[], Fit]) -> Fit:
        if key in self._kept:
            return self._kept.pop(key)
        self._pending[key] = fit()
        return self._pending[key]

    def commit(self) -> None:
        if self._pending:
            name = hashlib.sha256("".join(self._pending).encode()).hexdigest()[:16]
            write_file(self._folder / f"{name}.zip", models.dumps(self._pending))
            self._pending = {}

    def save(self, part: dict[str, Any]) -> str:
        """Write the agent's part, and return its checksum."""
        data = models.dumps(part)
        write_file(self._staged, data)
        return hashlib.sha256(data).hexdigest()

    def finish(self) -> None:
        """On a disk that the fusion rank cannot reach, the agent puts its part in place itself."""
        if self._own_disk:
            with writing(self._part), contextlib.suppress(FileNotFoundError):
                self._part.parent.mkdir(exist_ok=True)
                os.replace(self._staged, self._part)
            shutil.rmtree(self._folder, ignore_errors=True)
