"""A run folder while it is being written, with each party's checkpoints.

Everything goes into its `unfinished` subfolder first and is then renamed into place, `summary.json` last.
So an earlier result survives until the new one is complete, and a cut-off run never looks finished.

A resumed run repeats every message, and finds here the fits that it had made and the secret that it had
drawn. So its ledger is that of an unbroken run, and any protocol can be resumed. A file of fits that cannot
be read is only fitted again.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any

from colonnade.agents.caches import FitCache
from colonnade.agents.coded import Fit
from colonnade.errors import InputError
from colonnade.experiments.data.new_rows import Schema
from colonnade.experiments.store import folder, models
from colonnade.experiments.store.disk import csv_text, write_file, writing
from colonnade.experiments.store.folder import (
    SUMMARY,
    UNFINISHED,
    RunFolder,
    importance_name,
    part_name,
    sealed,
)
from colonnade.experiments.store.models import dump_part, load_part
from colonnade.settings import IN_MEMORY, Study, as_toml, as_tree, from_tree

IDENTITY = "identity.json"  # marks a run as begun, and says which run it is
_OURS = (folder.STUDY, folder.LEDGER, folder.HISTORY, folder.MESSAGES, folder.CELLS, folder.TEST, "model")
SECRET = "secret"  # in a party's own subfolder: the seed of its private randomness
_ONLY_OURS = (part_name(0), folder.MESSAGES)  # other tools write summaries too
_LOCK = "lock"
_STAGED = (*_OURS, SUMMARY, IDENTITY, folder.PROGRESS, _LOCK, "agent-*-*", "fusion", ".*.tmp", ".nfs*")


def check_vacant(out: Path, resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise InputError("give either --resume or --overwrite, not both")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
    finished = (out / SUMMARY).exists() and any((out / name).exists() for name in _ONLY_OURS)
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
        self.fusion_folder = self._stage / "fusion"  # its checkpoints
        self._lock: int | None = None
        self._fresh = self._created = self._recording = False

    def begin(
        self, identity: dict[str, Any], study: str, noisy: bool = False, defaults: Collection[str] = ()
    ) -> RunFolder | None:
        """Take the folder. Returns the finished run instead if there is nothing left to resume.

        A `noisy` run randomizes its labels. Its secret is kept before any of them leaves, and until the run
        ends. The settings in `defaults` were not given, so a run from before they existed may lack them.
        """
        check_vacant(self.out, self.resume, self.overwrite)
        self._take()
        check_vacant(self.out, self.resume, self.overwrite)  # another job may have ended meanwhile
        marker = self._stage / IDENTITY
        if self.resume and marker.exists():
            try:
                self._compare(json.loads(marker.read_bytes()), identity, defaults)
            except json.JSONDecodeError as error:
                raise InputError(f"{marker} is damaged; start anew with --overwrite") from error
            if noisy and not (self.fusion_folder / SECRET).exists():
                raise InputError(
                    f"cannot resume {self.out}: {self.fusion_folder / SECRET} is gone, and fresh noise would "
                    "spend --label-epsilon again; if you accept that, start anew with --overwrite"
                )
            return None
        self._fresh = True
        if self.resume and (self.out / SUMMARY).exists():
            finished = RunFolder(self.out)
            self._compare(finished.summary["identity"], identity, defaults)
            self.discard()
            return finished
        self._clear()
        write_file(self._stage / folder.STUDY, study)
        if noisy:
            kept_secret(self.fusion_folder / SECRET)
            self._fresh = False  # so that no refusal throws the secret away
        write_file(marker, json.dumps(identity))
        return None

    def record(self, errors: Iterable[float | None]) -> None:
        """Add a round's errors, for a report on a run that is under way or was cut off."""
        path, text = self._stage / folder.PROGRESS, csv_text(("round", "train_error", "test_error"), [errors])
        with writing(path), open(path, "a" if self._recording else "w") as file:
            file.write(text.partition("\n")[2] if self._recording else text)
        self._recording = True

    def finish(self, files: Mapping[str, bytes], summary: dict[str, Any]) -> None:
        for name, content in files.items():
            write_file(self._stage / name, content)
        write_file(self._stage / SUMMARY, json.dumps(summary, indent=2) + "\n")
        with writing(self.out):
            (self.out / "model").mkdir(exist_ok=True)
            (self.out / SUMMARY).unlink(missing_ok=True)
            stale = [self.out / name for name in (folder.CELLS, folder.TEST, part_name(0))]
            stale += [*self.out.glob("model/agent-*.zip"), *self.out.glob("model/agent-*-importance.csv")]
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

    def _compare(self, before: dict[str, Any], now: dict[str, Any], defaults: Collection[str]) -> None:
        changed = [
            f"the setting {key!r}" if group == "settings" else f"the data of {key!r}"
            for group in ("settings", "data")
            for key in sorted({*before[group], *now[group]})
            if before[group].get(key) != now[group].get(key) and (key in before[group] or key not in defaults)
        ]
        if changed:
            raise InputError(
                f"cannot resume {self.out}: {' and '.join(changed[:4])} changed since it began; "
                "put that back, or start anew with --overwrite"
            )


def kept_secret(path: Path) -> int:
    """The secret in this file, which is drawn first if there is none. Only its owner can open its folder."""
    if not path.exists():
        with writing(path):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.chmod(0o700)
        write_file(path, f"{FitCache().secret:032x}")
    text = path.read_bytes()
    if not re.fullmatch(rb"[0-9a-f]{32}", text):
        raise InputError(
            f"{path} is damaged, so the run cannot go on as it began; start anew with --overwrite"
        )
    return int(text, 16)


class Checkpoints(FitCache):
    """`shared` may hold other runs' fits. Without a `folder` nothing is written."""

    def __init__(
        self, folder: Path | None, shared: FitCache, trust: Collection[str] = (), keep_fits: bool = True
    ) -> None:
        self._folder, self._shared, self._keeps = folder, shared, bool(folder and keep_fits)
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
        return kept_secret(self._folder / SECRET) if self._folder else self._shared.secret


class AgentCheckpoints(Checkpoints):
    """An agent's share of the run folder: its checkpoints, and in the end its part of the model."""

    def __init__(
        self, staging: Staging, rank: int, identity: str, shared: FitCache, trust: Collection[str]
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
            for empty in (self._out / UNFINISHED / "model", self._out / UNFINISHED):
                with contextlib.suppress(OSError):  # another agent on this disk is still at work
                    empty.rmdir()


class RunInMemory(RunFolder):
    """A finished run that is held in memory, as an estimator's is. It is read like a folder."""

    def __init__(
        self, study: Study, summary: dict[str, Any], files: dict[str, bytes], model: list[tuple[Any, Schema]]
    ) -> None:
        """`files` are all but the summary and the `model`, which has each party's part by rank."""
        super().__init__(Path(IN_MEMORY))
        self.study, self.summary, self._files, self._model = study, summary, files, model

    def part(self, rank: int, checksum: str | None = None) -> tuple[Any, Schema]:
        return self._model[rank]

    def save(self, out: Path, overwrite: bool) -> None:
        if not self._files:
            raise InputError(
                "this estimator was pickled by a release that kept too little for a run; fit it again"
            )
        files = {part_name(rank): dump_part(*part) for rank, part in enumerate(self._model)} | self._files
        staging = Staging(out, False, overwrite)
        try:
            staging.begin(self.summary["identity"], as_toml(self.study))
            staging.finish(files, sealed(self.summary, files))
        finally:
            staging.release()

    def packed(self) -> dict[str, Any]:
        """For a pickle: plain values and the bytes of the stored parts, which name no class of ours."""
        apart: list[Any] = []
        model = [dump_part(*part, apart) for part in self._model]
        return {
            "study": as_tree(self.study),
            "summary": self.summary,
            "files": self._files,
            "model": model,
            "apart": apart,
        }

    @classmethod
    def unpacked(cls, packed: dict[str, Any]) -> "RunInMemory":
        model = [load_part(data, "the pickle", apart=packed["apart"]) for data in packed["model"]]
        return cls(from_tree(packed["study"], "the pickle: "), packed["summary"], packed["files"], model)
