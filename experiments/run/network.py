"""The network model: how long a job's frames would take on stated links. Modelled, never measured.

Each rank's sends and receives are replayed in their recorded order, under these rules:

1. Every party has one full-duplex connection. A frame of n bytes occupies the sender's end, and one
   latency later the receiver's end, for 8n / bandwidth seconds.
2. A frame travels on its agent's link; between two agents, on the one that takes longer over it.
3. A sender's frames leave one after another, so a broadcast to D agents takes D turns. Sending never blocks.
4. A receiver takes in one frame at a time, in the order in which they reach it (the lower rank first on a
   tie), whether or not it has asked for them yet. A frame that must wait holds up no sender.
5. A party sends nothing until it has all that it had received before. Computing takes no time.
6. A frame is cut into packets, each with a header, and each lost independently. A round trip after sending,
   the sender sends the lost ones again. A frame is given its expected bytes and its expected wait.
7. The label holder's agent shares the fusion rank's connection, and frames between them cross no link.
8. `monitor` frames do not exist, so monitoring changes no time.

The time is that at which the last frame is in: the length of the critical path.
"""

import heapq
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from typing import Any

from colonnade.experiments.run.links import Links, Network, links_of, parse_link
from colonnade.protocol.wire.ledger import Event

__all__ = ["described", "duration", "expected_bytes", "links_of", "modelled", "parse_link", "seconds"]

TRAINING, PREDICTION = ("setup", "train"), ("predict",)
Events = Sequence[Sequence[Event]]  # by rank


def described(links: Links) -> dict[str, Any]:
    """The links, as a summary's `network` has them."""
    usual = links.usual
    return {
        "label": "modelled",
        "link": str(usual),
        "bits_per_second": usual.bandwidth,
        "latency_seconds": usual.latency,
        "own_links": {str(rank): str(link) for rank, link in links.own.items()},
    }


def modelled(events: Events, network: Network | Links) -> dict[str, Any]:
    """A summary's `network`. Prediction is of the test rows, and starts from an idle network."""
    links = network if isinstance(network, Links) else Links(network)
    return described(links) | {
        "training_seconds": seconds(events, links, TRAINING),
        "prediction_seconds": seconds(events, links, PREDICTION),
        "training_bytes": expected_bytes(events, links, TRAINING),
        "prediction_bytes": expected_bytes(events, links, PREDICTION),
    }


def expected_bytes(events: Events, links: Links, phases: Collection[str] = TRAINING) -> float:
    """What the frames of these phases put on the links, with headers and retransmissions."""
    return math.fsum(
        link.expected_bytes(event.bytes)
        for rank, own in enumerate(events)
        for event in own
        if event.sent and event.phase in phases and (link := links.between(rank, event.peer, event.bytes))
    )


def seconds(events: Events, network: Network | Links, phases: Collection[str] = TRAINING) -> float:
    """The critical path through the frames of these phases."""
    links = network if isinstance(network, Links) else Links(network)
    ahead = [deque(event for event in own if event.phase in phases) for own in events]
    clock, sending, receiving = ([0.0] * len(ahead) for _ in range(3))  # when each is next free
    latest = defaultdict[tuple[int, int], float](float)  # no frame overtakes another between the same two
    arrived: defaultdict[tuple[int, int], deque[float]] = defaultdict(deque)
    travelling: list[tuple[float, int, int, int, float]] = []
    order = itertools.count()

    def send(rank: int, event: Event) -> None:
        reach, length, site = clock[rank], 0.0, links.site(rank)
        if link := links.between(rank, event.peer, event.bytes):
            start, length = max(clock[rank], sending[site]), link.length(event.bytes)
            sending[site], reach = start + length, start + link.delay(event.bytes)
        reach = latest[rank, event.peer] = max(reach, latest[rank, event.peer])
        heapq.heappush(travelling, (reach, rank, next(order), event.peer, length))

    def advance(rank: int) -> None:
        own = ahead[rank]
        while own:
            event = own[0]
            if event.sent:
                send(rank, event)
            elif times := arrived[event.peer, rank]:
                clock[rank] = max(clock[rank], times.popleft())
            else:
                return
            own.popleft()

    for rank in range(len(ahead)):
        advance(rank)
    # Frames are delivered in the order in which they reach their receivers. Whatever one sets off leaves
    # later than that, so no frame can turn up afterwards that should have been ahead of it in a queue.
    while travelling:
        done, sender, _, receiver, length = heapq.heappop(travelling)
        if (site := links.site(receiver)) != links.site(sender):
            done = receiving[site] = max(receiving[site], done) + length
        arrived[sender, receiver].append(done)
        advance(receiver)
    for rank, own in enumerate(ahead):
        if own:
            raise ValueError(f"rank {rank} received a {own[0].kind!r} that rank {own[0].peer} never sent")
    return max(receiving, default=0.0)


def duration(seconds: float) -> str:
    """Three digits, in the unit that a reader would choose."""
    if not seconds:
        return "0 s"
    units = (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1), ("ms", 1e-3, 1))
    name, size = next(((n, size) for n, size, least in units if seconds >= least * size), ("µs", 1e-6))
    return f"{float(f'{seconds / size:.3g}'):g} {name}"
