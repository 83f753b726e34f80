"""Running a job's parties: under MPI, or as coroutines in one thread that exchange the same bytes."""

import types
from collections import defaultdict, deque
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any

from threadpoolctl import ThreadpoolController

from colonnade.errors import ExpectedError
from colonnade.protocol.wire.kinds import FUSION, describe
from colonnade.protocol.wire.link import Post, ProtocolError, Start, Wait
from colonnade.protocol.wire.mpi import World


class Deadlock(ProtocolError):
    """Every party that has not finished is waiting."""


def run_in_process(parties: int, start: Start) -> list[Any]:
    """Run every party to its end, and return their results by rank."""
    mail: defaultdict[tuple[int, int], deque[bytes]] = defaultdict(deque)
    waiting: dict[int, Wait] = {}
    ready: deque[tuple[int, bytes | None]] = deque((rank, None) for rank in range(parties))

    def deliver(rank: int) -> None:
        if rank in waiting and (box := mail[waiting[rank].source, rank]):
            del waiting[rank]
            ready.append((rank, box.popleft()))

    def post(sender: int, receiver: int, frame: bytes) -> None:
        mail[sender, receiver].append(frame)
        deliver(receiver)

    coroutines = [start(rank, partial(post, rank)) for rank in range(parties)]
    results: list[Any] = [None] * parties
    try:
        while ready:
            rank, frame = ready.popleft()
            try:
                waiting[rank] = coroutines[rank].send(frame)
            except StopIteration as end:
                results[rank] = end.value
            except Exception as error:
                if not isinstance(error, ExpectedError):
                    error.add_note(f"raised in {describe(rank)}")
                raise
            else:
                if not isinstance(waiting[rank], Wait):
                    raise ProtocolError(
                        f"{describe(rank)} awaits something other than its link, such as asyncio"
                    )
            deliver(rank)
    finally:
        for coroutine in coroutines:
            coroutine.close()
    if waiting:
        raise Deadlock("deadlock: " + "; ".join(str(waiting[rank]) for rank in sorted(waiting)))
    for (sender, receiver), box in mail.items():
        if box:
            raise ProtocolError(f"{describe(receiver)} never received a frame from {describe(sender)}")
    return results


@types.coroutine
def within(ranks: Sequence[int], start: Start, rank: int, post: Post) -> Generator[Wait, bytes, Any]:
    """Run this rank's party of a job that only some `ranks` take part in, and in which they count from 0."""
    party, frame = start(ranks.index(rank), lambda receiver, frame: post(ranks[receiver], frame)), None
    with closing(party):
        try:
            while True:
                wait = party.send(frame)
                frame = yield replace(wait, rank=rank, source=ranks[wait.source])
        except StopIteration as end:
            return end.value


def drive(party: Start, parties: int, world: World | None, deadline: float = 0, survive: bool = False) -> Any:
    """Run every party in this process, or this rank's under MPI. Only the fusion rank's result comes back."""
    with _thread_pools().limit(limits=1, user_api="blas"):  # a sum's last bit depends on its threads
        if world is None:
            return run_in_process(parties, party)[FUSION]
        return world.run(party, deadline, survive)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
