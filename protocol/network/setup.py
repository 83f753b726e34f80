"""The network of one job: its links, graph, faults and radios. Every party knows it from the study."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from colonnade.errors import InputError
from colonnade.protocol.network.channels import SEGMENT, Links, parse_link, resent_segments
from colonnade.protocol.network.faults import OF_SENSORS, Fault, chance, parse_faults
from colonnade.protocol.network.graphs import Edge, Graph, make_graph
from colonnade.protocol.network.radios import FirstOrder, Radio
from colonnade.protocol.wire import FUSION


@dataclass(frozen=True, eq=False)
class Network:
    names: tuple[str, ...]  # of the agents
    seed: int = 0
    links: Links = field(default_factory=lambda: Links(parse_link(None)))
    graph: Graph | None = None  # without one, every party hears every other
    faults: tuple[Fault, ...] = ()  # of the network, and of sensors
    patience: float | None = None  # seconds
    first_order: FirstOrder = field(default_factory=FirstOrder)
    sleep: float | None = None  # watts, in place of the radio's
    limited: bool = False  # whether a limit of bytes or bits must hold, retries included

    @property
    def timed(self) -> bool:
        """Whether a job runs under the clock."""
        struck = any(fault.kind not in OF_SENSORS for fault in self.faults)
        return struck or self.graph is not None or self.patience is not None or bool(self._on_radios)

    @cached_property
    def _on_radios(self) -> list[int]:
        links = map(self.links.of, self.agents)
        return [rank for rank, link in zip(self.agents, links, strict=True) if link.radio or link.spreading]

    @property
    def agents(self) -> list[int]:
        """The ranks that have a link, and a battery."""
        return [rank for rank in range(1, len(self.names) + 1) if rank != self.links.holder]

    @property
    def star(self) -> bool:
        """Whether traffic between agents takes a second hop, or a battery's power to receive."""
        return max(self.graph.uplinks) <= FUSION if self.graph else self._on_radios == self.agents

    def radio(self, rank: int) -> Radio | FirstOrder:
        return self.links.of(rank).radio or self.first_order

    def asleep(self, rank: int) -> float:
        """Watts. The fusion rank's site has mains power, and never sleeps."""
        if self.links.site(rank) == FUSION:
            return 0.0
        return self.radio(rank).sleep if self.sleep is None else self.sleep

    @property
    def uplinks(self) -> tuple[int, ...] | None:
        """In a graph, each party's next hop to the fusion rank."""
        return self.graph.uplinks if self.graph else None

    @property
    def sensor_faults(self) -> tuple[Fault, ...]:
        return tuple(fault for fault in self.faults if fault.kind in OF_SENSORS)

    @property
    def loses_parties(self) -> bool:
        """Whether training can lose an agent."""
        return bool(self.crashes or self.offline) or self.patience is not None

    @cached_property
    def crashes(self) -> dict[int, int]:
        """By rank, the frames of training that it sends first."""
        return {rank: int(min(frames)) for rank, frames in self._by_rank("crash").items()}

    @cached_property
    def slowness(self) -> dict[int, float]:
        return {rank: math.prod(factors) for rank, factors in self._by_rank("slow").items()}

    @cached_property
    def offline(self) -> float:
        return sum(fault.amount or 0 for fault in self.faults if fault.kind == "offline")

    @cached_property
    def loss(self) -> float:
        return sum(fault.amount or 0 for fault in self.faults if fault.kind == "loss")

    def retries(self, frame: tuple[object, ...], hop: int) -> int:
        """How often a frame is lost on one hop. It is known by its phase, ends and place between those."""
        if not self.loss:
            return 0
        return int(math.log(1 - chance(self.seed, "loss", frame, hop)) / math.log(self.loss))

    def resent(self, frame: tuple[object, ...], hop: int, size: int) -> list[int]:
        """The bytes of each of those retries."""
        if self.limited and self.loss and size > SEGMENT:
            return resent_segments(size, self.loss, int(2**48 * chance(self.seed, "loss", frame, hop)))
        return [size] * self.retries(frame, hop)

    def is_offline(self, rank: int, *round: int) -> bool:
        return bool(self.offline) and chance(self.seed, "offline", rank, round) < self.offline

    def _by_rank(self, kind: str) -> dict[int, list[float]]:
        amounts: dict[int, list[float]] = {}
        for fault in self.faults:
            for rank in fault.ranks if fault.kind == kind else ():
                amounts.setdefault(rank, []).append(fault.amount or 0)
        return amounts


def make_network(
    names: Sequence[str],
    seed: int = 0,
    links: Links | None = None,
    graph: str | Sequence[Edge] | None = None,
    faults: Sequence[str] = (),
    patience: float | None = None,
    first_order: FirstOrder | None = None,
    sleep: float | None = None,
) -> Network:
    """From settings as a user gives them, but for a file of edges, which has been read."""
    if patience is not None and not 0 < patience < math.inf:
        raise InputError(f"--patience must be a number of seconds above 0, not {patience:g}")
    first_order, links = first_order or FirstOrder(), links or Links(parse_link(None))
    no_graph = graph is None or (isinstance(graph, str) and graph.strip().lower() == "none")
    stated = None if graph is None or no_graph else make_graph(graph, names, seed, first_order.metres)
    return Network(
        tuple(names),
        seed,
        links,
        stated and _by_gateway(stated, links),
        parse_faults(faults, names, seed),
        patience,
        first_order,
        sleep,
    )


def _by_gateway(graph: Graph, links: Links) -> Graph:
    """No edge joins a class A device to another agent. Both ends of such a one are joined to the gateway."""
    between = [ends for ends in graph.metres if FUSION not in ends and any(map(links.is_class_a, ends))]
    metres = {(FUSION, end): graph.metres[ends] for ends in between for end in ends} | graph.metres
    return (
        replace(graph, metres={ends: metres[ends] for ends in sorted(metres.keys() - set(between))})
        if between
        else graph
    )
