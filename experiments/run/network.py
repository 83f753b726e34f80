"""The network model: how long a job's frames would take on a stated link. Modelled, never measured.

Each rank's sends and receives are replayed in their recorded order, under these rules:

1. Every party has one full-duplex connection of the link's bandwidth. A frame of n bytes occupies the
   sender's end, and one latency later the receiver's end, for 8n / bandwidth seconds.
2. A sender's frames leave one after another, so a broadcast to D agents takes D turns. Sending never blocks.
3. A receiver takes in one frame at a time, in the order in which they reach it (the lower rank first on a
   tie), whether or not it has asked for them yet. A frame that must wait holds up no sender.
4. A party sends nothing until it has all that it had received before. Computing takes no time.
5. `monitor` frames do not exist, so monitoring changes no time.

The time is that at which the last frame is in: the length of the critical path.
"""

import heapq
import math
import re
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from colonnade.errors import InputError
from colonnade.plugins import suggestion
from colonnade.protocol.wire.ledger import Event

TRAINING, PREDICTION = ("setup", "train"), ("predict",)
Events = Sequence[Sequence[Event]]  # by rank


@dataclass(frozen=True)
class Network:
    bandwidth: float  # bits a second
    latency: float  # seconds, one way
    name: str | None = None

    def __str__(self) -> str:
        rate = _scaled(self.bandwidth, {"Gbit/s": 1e9, "Mbit/s": 1e6, "kbit/s": 1e3, "bit/s": 1})
        terms = f"{rate}, {_scaled(self.latency, {'s': 1, 'ms': 1e-3})}"
        return f"{self.name} ({terms})" if self.name else terms


PRESETS = {
    network.name: network
    for network in (
        Network(5e3, 0.1, "lora"),
        Network(250e3, 0.01, "sensor"),
        Network(10e6, 0.05, "mobile"),
        Network(100e6, 0.02, "wan"),
        Network(1e9, 0.0001, "lan"),
    )
    if network.name
}
DEFAULT = "wan"

_NUMBER = r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*"
_LINK = re.compile(rf"{_NUMBER}([kKmMgG]?)((?i:bits?|bytes?)|b|B)(?:/s|ps)\s*,{_NUMBER}([muµμ]?)s\s*")


def parse_link(text: str | None) -> Network:
    """A preset's name, or a bandwidth and a latency such as `250kbit/s,10ms`. None is the default."""
    text = DEFAULT if text is None else text
    if text.strip().lower() in PRESETS:
        return PRESETS[text.strip().lower()]
    if not (match := _LINK.fullmatch(text)):
        raise InputError(
            f"--link must be one of {', '.join(PRESETS)}, or a bandwidth and a latency such as "
            f"250kbit/s,10ms, not {text!r}{suggestion(text, PRESETS)}"
        )
    rate, prefix, unit, delay, fraction = match.groups()
    bits = 8 if unit == "B" or unit.lower().startswith("byte") else 1
    bandwidth = float(rate) * {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}[prefix.lower()] * bits
    latency = float(delay) / {"": 1, "m": 1e3}.get(fraction, 1e6)
    if not (1e-3 <= bandwidth < math.inf and latency <= 1e9):
        raise InputError(f"--link needs a finite bandwidth above zero and a finite latency, not {text!r}")
    return Network(bandwidth, latency)


def modelled(events: Events, network: Network) -> dict[str, Any]:
    """A summary's `network`. Prediction is of the test rows, and starts from an idle network."""
    return {
        "label": "modelled",
        "link": str(network),
        "bits_per_second": network.bandwidth,
        "latency_seconds": network.latency,
        "training_seconds": seconds(events, network, TRAINING),
        "prediction_seconds": seconds(events, network, PREDICTION),
    }


def seconds(events: Events, network: Network, phases: Collection[str] = TRAINING) -> float:
    """The critical path through the frames of these phases."""
    ahead = [deque(event for event in own if event.phase in phases) for own in events]
    clock, sending, receiving = ([0.0] * len(ahead) for _ in range(3))  # when each is next free
    arrived: defaultdict[tuple[int, int], deque[float]] = defaultdict(deque)
    leaving: list[tuple[float, int, int, float]] = []

    def advance(rank: int) -> None:
        own = ahead[rank]
        while own:
            event = own[0]
            if event.sent:
                start, length = max(clock[rank], sending[rank]), 8 * event.bytes / network.bandwidth
                sending[rank] = start + length
                heapq.heappush(leaving, (start, rank, event.peer, length))
            elif times := arrived[event.peer, rank]:
                clock[rank] = max(clock[rank], times.popleft())
            else:
                return
            own.popleft()

    for rank in range(len(ahead)):
        advance(rank)
    # Frames are delivered in the order in which they leave. Whatever one sets off leaves later than it
    # did, so no frame can turn up afterwards that should have been ahead of it in a receiver's queue.
    while leaving:
        start, sender, receiver, length = heapq.heappop(leaving)
        receiving[receiver] = max(receiving[receiver], start + network.latency) + length
        arrived[sender, receiver].append(receiving[receiver])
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


def _scaled(value: float, units: dict[str, float]) -> str:
    name = next((name for name, size in units.items() if value >= size), list(units)[-1])
    return f"{value / units[name]:g} {name}"
