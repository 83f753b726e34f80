"""The MPI transport, and the only module that imports mpi4py.

- Only point-to-point messages are used, so an outside monitor sees exactly the ledger's frames.
- A waiting rank polls and sleeps: a blocking receive would spin and starve the ranks that work.
- Whoever waits also takes in all that has arrived, so no pattern of sends can block.
- An error ends the job by agreement, since an abort leaks shared memory. If a rank is slow to agree, or
  a deadline passes, the job is aborted.
"""

import contextlib
import math
import os
import re
import socket
import sys
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from colonnade.errors import ExpectedError, InputError, out_of_memory
from colonnade.protocol.wire.kinds import FUSION, describe
from colonnade.protocol.wire.link import ProtocolError, Start

_FRAME, _STOP = 0, 1  # tags
_DONE, _INTERRUPTED = b"", b"0"  # a stopping rank's word; any other is an exit status and a reason
_GRACE = 5.0  # seconds that a stopping rank gives the others to agree


def _mpi() -> Any:
    """mpi4py's MPI module, loaded but not initialised: that is safe in a process that launches ranks."""
    import mpi4py

    mpi4py.rc.initialize = False
    mpi4py.rc.finalize = True
    from mpi4py import MPI

    return MPI


def library() -> str | None:
    """The MPI library's name and version, or None where there is none."""
    try:
        name, version = _mpi().get_vendor()
    except (ImportError, RuntimeError):
        return None
    return f"{name} {'.'.join(map(str, version))}"


def _unname_shared_memory(mpi: Any) -> None:
    """Have MPICH's shared memory go with the ranks that hold it, even if they are killed.

    MPICH 5 names it after the job. Slurm requeues a job under its old name, which would find the killed
    ranks' memory and hang in MPI_Init.
    """
    if mpi.get_vendor()[0] != "MPICH":
        return
    mpi.COMM_WORLD.Barrier()  # after this no rank has yet to open it
    with contextlib.suppress(OSError):
        mapped = Path("/proc/self/maps").read_bytes()
        for name in re.findall(rb"/dev/shm/mpich_shm_\w+$", mapped, re.MULTILINE):
            Path(name.decode()).unlink(missing_ok=True)


class Stopped(ExpectedError):
    """The job ended by agreement, and the fusion rank has the reason to show and the status to exit with."""


class _Interrupted(Exception):
    """Another rank asks to stop."""


class World:
    """The ranks of one job."""

    def __init__(self, communicator: Any = None) -> None:
        self._mpi = _mpi()
        if not self._mpi.Is_initialized():
            self._mpi.Init_thread(self._mpi.THREAD_FUNNELED)
            _unname_shared_memory(self._mpi)
        self._comm = self._mpi.COMM_WORLD if communicator is None else communicator
        self.rank: int = self._comm.Get_rank()
        self.size: int = self._comm.Get_size()
        self.begun = False  # whether a job has run here
        self.idle: Callable[[], object] = lambda: None  # called again and again while this rank waits
        self._early: list[tuple[int, int, bytes]] = []

    def split(self, group: int | None) -> "World | None":
        """The world of the ranks that name the same group. Every rank must call this."""
        part = self._comm.Split(self._mpi.UNDEFINED if group is None else group, self.rank)
        return None if group is None else World(part)

    def run(self, start: Start, deadline: float, survive: bool = False) -> Any:
        """Run this rank's party and return its result.

        After an error on any rank, the fusion rank raises it and the others raise `Stopped`. With
        `survive` the ranks wait for each other up to the deadline, so that they can go on to another job.
        """
        self._deadline = deadline + (0 if self.rank == FUSION else _GRACE)  # the fusion rank speaks first
        self.begun = True
        self._inbox: defaultdict[int, deque[bytes]] = defaultdict(deque)
        self._stops: dict[int, bytes] = {}
        self._sending: list[Any] = []
        early, self._early = self._early, []
        for message in early:
            self._file(*message)
        result, word = None, _DONE
        try:
            result = self._drive(start)
        except _Interrupted:
            word = _INTERRUPTED
        except ExpectedError as error:
            word = f"{error.exit_status}{error}".encode()
        except MemoryError as error:
            word = f"1{describe(self.rank)} on {socket.gethostname()} {out_of_memory(error)}".encode()
        except BaseException as error:  # sys.exit in one rank would leave the others waiting too
            failure = f"{describe(self.rank)} on {socket.gethostname()} failed:\n{traceback.format_exc()}"
            if isinstance(error, KeyboardInterrupt):
                os._exit(130)  # the launcher has passed the interrupt to every rank
            word = f"1{failure}".encode()
        if survive or word != _DONE:  # agreeing also keeps stray frames out of the next job
            self._agree(word, deadline if survive else _GRACE * (1 if self.rank == FUSION else 2))
        return result

    def fail(self, error: ExpectedError) -> NoReturn:
        """End the job for an error that came before `run`, whether or not the other ranks met it too."""

        async def party(rank: int, post: object) -> None:
            raise error

        self.run(party, _GRACE * 10)
        raise error

    def _drive(self, start: Start) -> Any:
        party, frame = start(self.rank, self._post), None
        while True:
            try:
                wait = party.send(frame)
            except StopIteration as end:
                self._wait(
                    lambda: not self._sending, f"{describe(self.rank)} waits for its last frames to go"
                )
                return end.value
            box = self._inbox[wait.source]
            self._wait(box.__len__, wait, wait.source)
            frame = box.popleft()

    def _post(self, receiver: int, frame: bytes) -> None:
        self._sending.append(self._comm.Isend(frame, receiver, _FRAME))
        # A long frame moves only while its sender is inside MPI, and an agent is about to leave for a fit.
        if self.rank != FUSION:
            waiting = f"{describe(self.rank)} waits for {describe(receiver)} to take a frame"
            self._wait(lambda: not self._sending, waiting)

    def _wait(self, done: Callable[[], object], waiting: object, source: int | None = None) -> None:
        def over() -> object:
            return done() or source in self._stops or any(self._stops.values())

        if not self._poll(over, self._deadline):
            self._abort(f"error: deadline passed: for {self._deadline:g} s, {waiting} (see --deadline)", 1)
        if done():
            return
        if any(self._stops.values()):
            raise _Interrupted
        raise ProtocolError(f"deadlock: {waiting}, who has finished")

    def _poll(self, done: Callable[[], object], seconds: float) -> bool:
        began = time.monotonic()
        while True:
            self._exchange()
            if done():
                return True
            waited = time.monotonic() - began
            if waited > seconds:
                return False
            self.idle()
            # Only a stream's agent waits without end, and somebody may be waiting for its answer.
            time.sleep(min(max(waited / 30, 2e-5), 0.001 if seconds == math.inf else 0.01))

    def _exchange(self) -> None:
        """Take in what has arrived and forget the sends that are through."""
        status = self._mpi.Status()
        misses = 0
        while misses < 2:  # the first probe may only drive the library's progress
            message = self._comm.Improbe(status=status)
            if message is None:
                misses += 1
                continue
            buffer = bytearray(status.Get_count())
            source, tag = status.Get_source(), status.Get_tag()
            request, began = message.Irecv(buffer), time.monotonic()
            while not request.Test():
                if time.monotonic() - began > self._deadline:
                    self._abort(f"error: deadline passed: {describe(source)} stopped in mid-frame", 1)
                time.sleep(2e-5)
            self._file(source, tag, bytes(buffer))
        self._sending = [request for request in self._sending if not request.Test()]

    def _file(self, source: int, tag: int, message: bytes) -> None:
        if source in self._stops:  # that rank agreed sooner than this one, and is in its next job
            self._early.append((source, tag, message))
        elif tag == _STOP:
            self._stops[source] = message
        else:
            self._inbox[source].append(message)

    def _agree(self, word: bytes, patience: float) -> None:
        """Tell every rank that this one has stopped, hear the same from each, and raise the first reason."""
        self._stops[self.rank] = word
        # A reason may quote labels, IDs or cells, so only the rank that shows it gets its text.
        brief = word[:1] + f"{describe(self.rank)} stopped with an error".encode() if len(word) > 1 else word
        others = (to for to in range(self.size) if to != self.rank)
        self._sending += [self._comm.Isend(word if to == FUSION else brief, to, _STOP) for to in others]
        agreed = self._poll(lambda: len(self._stops) == self.size and not self._sending, patience)
        reason = next((word for _, word in sorted(self._stops.items()) if len(word) > 1), b"")
        status, text = int(reason[:1] or 1), reason[1:].decode()
        if not agreed:
            late = ", ".join(describe(rank) for rank in range(self.size) if rank not in self._stops)
            self._abort(
                f"error: {text or f'deadline passed: {describe(self.rank)} waits for {late}'}", status
            )
        if reason and self.rank != FUSION:
            raise Stopped
        if reason:
            raise InputError(text) if status == InputError.exit_status else ExpectedError(text)

    def _abort(self, message: str, status: int) -> NoReturn:
        print(message, file=sys.stderr, flush=True)
        time.sleep(0.2)  # a launcher drops what it has not yet forwarded
        self._mpi.COMM_WORLD.Abort(status)  # from a part of the world, MPICH would lose the status
        os._exit(status)
