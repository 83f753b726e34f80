"""The in-process transport: all parties' coroutines in one thread, exchanging the same bytes as under MPI."""

from collections import defaultdict, deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from colonnade.errors import ExpectedError
from colonnade.protocol.wire.link import Post, ProtocolError, Wait, describe

Start = Callable[[int, Post], Coroutine[Wait, bytes | None, Any]]  # rank and its post -> that rank's party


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
