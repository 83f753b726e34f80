"""A sweep under a launcher: the world is divided into groups of D+1 ranks, and each does run after run.

Runs with the same D form a stage, for which the world is divided anew; ranks left over sleep. Each group's
first rank is its runs' fusion rank and picks them. No rank is set aside to hand out work, so a run goes to
whichever group first creates its ticket: a file, which needs no lock and so is sound on any file system.
"""

import contextlib
import math
import os
import secrets
import shutil
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from colonnade.errors import ExpectedError, InputError
from colonnade.experiments.run.training import Observer
from colonnade.experiments.store.disk import writing
from colonnade.experiments.sweep.attempt import PAUSE, RunCache, Task, attempt
from colonnade.experiments.sweep.folder import LOCKS, SweepFolder
from colonnade.experiments.sweep.tally import Tally
from colonnade.protocol.wire import Post, Wait, World

T = TypeVar("T")


def on_first(world: World, step: Callable[[], T]) -> T | None:
    """Take a step on the first rank while the others sleep. If it fails, all of them stop."""
    return _together(world, lambda: None if world.rank else step())


def run_on_groups(world: World, folder: SweepFolder, make_tally: Callable[[], Tally]) -> Tally | None:
    """Every rank calls this. The first plans, follows the runs, and gets the tally."""
    tally = on_first(world, lambda: _begun(make_tally(), world.size))
    orders = tally and (f"job-{secrets.token_hex(8)}", list(tally.missing.values()))
    job, tasks = _share(world, orders, tuple[str, list[Task]])
    tickets = _Tickets(folder.path / LOCKS / job)
    follow = _Follower(tally, tickets)
    world.idle = follow
    for ranks in sorted({task.run.ranks for task in tasks}, reverse=True):
        number = world.rank // ranks
        part = world.split(number if number < world.size // ranks else None)
        if part:
            part.idle = follow
        group = part and _Group(part, folder, tickets, follow, [t for t in tasks if t.run.ranks == ranks])
        _together(world, group.work if group else lambda: None)
    if tally:
        tickets.clear()
        tally.finish()
    return tally


def _begun(tally: Tally, size: int) -> Tally:
    needed = max((task.run.ranks for task in tally.missing.values()), default=1)
    if needed > size:
        raise InputError(
            f"a run of {needed - 1} agent(s) needs {needed} ranks, but the launcher started {size}; use "
            f"-n {needed} or a multiple of it, or start the command plainly"
        )
    tally.begin()
    return tally


class _Tickets:
    def __init__(self, path: Path) -> None:
        self._path = path

    def take(self, id: str) -> bool:
        with writing(self._path):
            self._path.mkdir(exist_ok=True)
            try:
                (self._path / id).touch(exist_ok=False)
            except FileExistsError:
                return False
        return True

    def taken(self) -> list[str]:
        try:
            return os.listdir(self._path)
        except OSError:
            return []

    def clear(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)


class _Follower(Observer):
    """Keeps the first rank's tally up with all groups, whenever that rank waits or ends a round."""

    def __init__(self, tally: Tally | None, tickets: _Tickets) -> None:
        self._tally, self._tickets, self._due = tally, tickets, 0.0

    def __call__(self) -> None:
        if self._tally and time.monotonic() >= self._due:
            self._tally.update(self._tickets.taken())
            self._due = time.monotonic() + 2 * PAUSE

    def advanced(self, round: int, rounds: int | None, error: float | None) -> None:
        self()


class _Group:
    def __init__(
        self, world: World, folder: SweepFolder, tickets: _Tickets, follow: _Follower, tasks: Iterable[Task]
    ) -> None:
        self._world, self._folder, self._tickets, self._follow = world, folder, tickets, follow
        self._tasks, self._cache = {task.run.id: task for task in tasks}, RunCache()

    def work(self) -> None:
        if self._world.rank:
            while id := _share(self._world, None, str):
                with contextlib.suppress(ExpectedError):  # the fusion rank has the reason, and records it
                    self._run(self._tasks[id])
            return
        try:
            self._lead()
        except Exception:
            _share(self._world, "", str)
            raise
        _share(self._world, "", str)

    def _lead(self) -> None:
        elsewhere = deque[Task]()
        for id, task in self._tasks.items():
            if self._tickets.take(id) and not self._attempt(task):
                elsewhere.append(task)
        while elsewhere:
            if not self._attempt(task := elsewhere.popleft()):
                elsewhere.append(task)
                time.sleep(PAUSE)
                self._follow()

    def _attempt(self, task: Task) -> bool:
        return attempt(self._folder, task, self._cache, self._announce_and_run)

    def _announce_and_run(self, task: Task) -> None:
        _share(self._world, task.run.id, str)
        self._run(task)

    def _run(self, task: Task) -> None:
        world, out = self._world if task.run.ranks > 1 else None, self._folder.run_path(task.run.id)
        self._cache.run(task.run.study, out, world=world, survive=True, observer=self._follow)


def _together(world: World, step: Callable[[], T]) -> T:
    """Take a step on every rank, and sleep until all have. An error on one is an error on all."""

    async def party(rank: int, post: Post) -> T:
        return step()

    return world.run(party, math.inf, survive=True)


def _share(world: World, value: Any, kind: type[T]) -> T:
    """The first rank's value, on every rank. MPI's own broadcast would spin while it waits."""

    async def party(rank: int, post: Post) -> bytes:
        if rank:
            return await Wait(rank, 0, "orders", 0)
        message = zlib.compress(msgspec.msgpack.encode(value))
        for other in range(1, world.size):
            post(other, message)
        return message

    return msgspec.msgpack.decode(zlib.decompress(world.run(party, math.inf, survive=True)), type=kind)
