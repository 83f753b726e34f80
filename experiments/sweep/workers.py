"""A sweep on one machine: long-lived workers of one thread, each doing whole runs in its own process.

Workers are forked, so that they start with all that planning imported. Each has a pipe of its own and
shares nothing else, so one that dies costs only the run that it had.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from colonnade.errors import ExpectedError
from colonnade.experiments.run import launch
from colonnade.experiments.sweep.attempt import PAUSE, Batch, RunCache, Task, attempt
from colonnade.experiments.sweep.folder import SweepFolder
from colonnade.experiments.sweep.tally import Tally

# macOS's system libraries do not survive a fork.
_CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


def run_on_workers(tally: Tally, tasks: Sequence[Task], jobs: int) -> None:
    queue, elsewhere = _Queue(tasks), list[Task]()
    workers: list[_Worker] = []
    retry_at = 0.0
    try:
        while queue or elsewhere or any(worker.task for worker in workers):
            if not queue and time.monotonic() >= retry_at:
                queue, elsewhere, retry_at = _Queue(elsewhere), [], time.monotonic() + PAUSE
            while queue and sum(bool(worker.task) for worker in workers) < jobs:
                if all(worker.task for worker in workers):
                    workers.append(_Worker(tally.folder))
                idle = next(worker for worker in workers if not worker.task)
                idle.give(queue.take(idle.batch, [worker.batch for worker in workers]))
            ready = wait([worker.pipe for worker in workers], PAUSE)
            # A child of a dead worker can keep its pipe open, so silence is no sign of life.
            heard = [worker for worker in workers if worker.pipe in ready or not worker.process.is_alive()]
            ids = [worker.task.run.id for worker in heard if worker.task]
            elsewhere += filter(None, [worker.hear() for worker in heard])
            workers = [worker for worker in workers if not worker.pipe.closed]
            tally.update(ids)
    finally:
        for worker in workers:
            worker.end()


class _Queue:
    """Runs of one table and seed are a batch. They can share fits, so each worker keeps to its own."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._batches: dict[Batch, deque[Task]] = {}
        for task in tasks:
            self._batches.setdefault(task.batch, deque()).append(task)

    def __bool__(self) -> bool:
        return bool(self._batches)

    def take(self, own: Batch | None, begun: list[Batch | None]) -> Task:
        free = (batch for batch in self._batches if batch not in begun)
        batch = own if own and own in self._batches else next(free, next(iter(self._batches)))
        task = self._batches[batch].popleft()
        if not self._batches[batch]:
            del self._batches[batch]
        return task


class _Worker:
    def __init__(self, folder: SweepFolder) -> None:
        self._folder = folder
        self.task: Task | None = None
        self.batch: Batch | None = None  # of its latest task
        self.pipe, theirs = _CONTEXT.Pipe()
        self.process = _CONTEXT.Process(target=_serve, args=(theirs, folder.path, os.getpid()))
        self.process.start()
        theirs.close()

    def give(self, task: Task) -> None:
        self.task, self.batch = task, task.batch
        with contextlib.suppress(ConnectionError):  # `hear` will find it dead
            self.pipe.send(task)

    def hear(self) -> Task | None:
        """Take the worker's reply, or its death. Returns its task if another process is doing that."""
        task, self.task = self.task, None
        reply = None
        with contextlib.suppress(EOFError, ConnectionError):
            reply = self.pipe.recv() if self.pipe.poll() else None
        if isinstance(reply, ExpectedError):
            raise reply
        if reply is None:
            self.process.join(1)
            self.end()
            reply = not task or self._blame(task)
        return None if reply else task

    def end(self) -> None:
        """A run is safe against a kill at any moment, and a learner may be deaf to anything milder."""
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def _blame(self, task: Task) -> bool:
        status = self.process.exitcode
        cause = f"exited with status {status}"
        if status < 0:
            cause = f"was ended by signal {-status} ({signal.strsignal(-status)})"
            cause += "; if memory ran out, lower --jobs" * (status == -signal.SIGKILL)
        with self._folder.lock(task.run.id) as held:
            if held and not task.outcome(self._folder):
                self._folder.fail(task.run.id, f"its process {cause}", resumable=True)
        return held


def _serve(pipe: Connection, out: Path, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which ends its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    launch.end_with_parent()
    if os.getppid() != parent:  # it went before the line above took hold
        return
    os.environ["OMP_NUM_THREADS"] = "1"
    launch.share_threads(1)
    # The parent's streams may be a progress bar's or a notebook's, which only it may drive.
    sys.stdout = sys.stderr = sys.__stderr__
    folder, cache = SweepFolder(out), RunCache()

    def perform(task: Task) -> None:
        cache.run(task.run.study, folder.run_path(task.run.id), keep_model=task.keep_model)

    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            try:
                pipe.send(attempt(folder, pipe.recv(), cache, perform))
            except ExpectedError as error:
                pipe.send(error)
