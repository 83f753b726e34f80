"""What a stretch of a job took of its network: time, bytes over all hops, and energy."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from colonnade.protocol.network.faults import FUSION_NAME


class Absence(NamedTuple):
    """A time in which training had to do without an agent."""

    rank: int
    at: float
    back: float | None = None


@dataclass(eq=False)
class Usage:
    bytes: list[int]  # of frames that each node sent and received, relayed ones and retries included
    joules: list[float]  # by node, with the packets' overhead
    seconds: float = 0.0
    hop_bytes: int = 0
    overhead_bytes: float = 0.0  # on the air beside the frames: packets' headers, and a link's own losses
    retries: int = 0  # on all hops
    edges: Counter[tuple[int, int]] = field(default_factory=Counter)  # bytes, either way
    crashed: dict[int, float] = field(default_factory=dict)  # when, by rank
    offline: list[Absence] = field(default_factory=list)

    @classmethod
    def of(cls, nodes: int) -> "Usage":
        return cls([0] * nodes, [0.0] * nodes)

    def sent(self, node: int, onward: int, size: int, on_air: float, joules_a_bit: float) -> None:
        self.hop_bytes += size
        self.overhead_bytes += on_air - size
        self.edges[(node, onward) if node < onward else (onward, node)] += size
        self.received(node, size, on_air, joules_a_bit)

    def received(self, node: int, size: int, on_air: float, joules_a_bit: float) -> None:
        self.bytes[node] += size
        self.joules[node] += 8 * on_air * joules_a_bit

    def summary(self, agents: Sequence[str]) -> dict[str, Any]:
        names = [FUSION_NAME, *agents]
        nodes = [
            {"bytes": size, "joules": joules} for size, joules in zip(self.bytes, self.joules, strict=True)
        ]
        busiest = self.bytes.index(max(self.bytes))
        return {
            "virtual_seconds": self.seconds,
            "hop_bytes": self.hop_bytes,
            "overhead_bytes": self.overhead_bytes,
            "joules": math.fsum(self.joules),
            "retries": self.retries,
            "busiest": {"name": names[busiest], **nodes[busiest]},
            "nodes": dict(zip(names, nodes, strict=True)),
        }
