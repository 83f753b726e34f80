"""How frames travel: hop by hop, in virtual time. Modelled, never measured.

1. Every party has one full-duplex connection. On a hop, n bytes occupy the sender's end, and one latency
   later the receiver's end, for 8n / bandwidth seconds. A duty cycle then keeps the sender silent.
2. A hop uses its agent's link; between two agents, the one that takes longer. A slow party at either end
   stretches it.
3. A node's frames leave one after another, so a broadcast to D agents takes D turns. It takes frames in one
   at a time, as they reach it, the lower rank first on a tie. A relay forwards only a whole frame.
4. A frame that `--fault loss` loses on a hop is sent again on that hop, a round trip later, until it passes.
   A link's own `loss=` is not drawn: a frame is given its expected bytes and wait.
5. Routes avoid dead relays at once. An offline relay is waited for.
6. The label holder's agent shares the fusion rank's connection, and frames between them cross no link.
7. A class A device hears only the gateway, and only a second after its own uplink. A downlink takes that
   window if it is in time. Otherwise the device sends an empty uplink for it, as for each further packet.
"""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from colonnade.protocol.network.channels import Channel
from colonnade.protocol.network.faults import FUSION_NAME
from colonnade.protocol.network.radios import LEACH, WINDOW_DELAY
from colonnade.protocol.network.setup import Network
from colonnade.protocol.wire import FUSION

FRAMES, PARTIES = 0, 1  # at one instant, frames move before parties act
Action = Callable[[], object]


class Absence(NamedTuple):
    """A time in which training had to do without an agent."""

    rank: int
    at: float
    back: float | None = None


@dataclass(eq=False)
class Usage:
    bytes: list[int]  # of frames that each node sent and received, relayed ones and retries included
    joules: list[float]  # by node, to send, receive and listen
    seconds: float = 0.0
    hop_bytes: int = 0
    overhead_bytes: float = 0.0  # on the air beside the frames: packets' headers, and a link's own losses
    retries: int = 0  # on all hops
    edges: Counter[tuple[int, int]] = field(default_factory=Counter)  # bytes, either way
    crashed: dict[int, float] = field(default_factory=dict)  # when, by rank
    offline: list[Absence] = field(default_factory=list)
    asleep: tuple[float, ...] = ()  # the watts that each node draws besides
    radio: str = LEACH  # what the joules assume

    @classmethod
    def of(cls, network: Network) -> "Usage":
        nodes = range(len(network.names) + 1)
        radios = " and ".join(dict.fromkeys(str(network.radio(rank)) for rank in network.agents)) or LEACH
        return cls(
            [0] * len(nodes), [0.0] * len(nodes), asleep=tuple(map(network.asleep, nodes)), radio=radios
        )

    def sent(self, node: int, onward: int, size: int, on_air: float, joules: float) -> None:
        self.hop_bytes += size
        self.overhead_bytes += on_air - size
        self.edges[(node, onward) if node < onward else (onward, node)] += size
        self.handled(node, size, joules)

    def handled(self, node: int, size: int, joules: float) -> None:
        self.bytes[node] += size
        self.joules[node] += joules

    def summary(self, agents: Sequence[str]) -> dict[str, Any]:
        names = [FUSION_NAME, *agents]
        spent = itertools.zip_longest(self.bytes, self.joules, self.asleep, fillvalue=0)
        nodes = [{"bytes": size, "joules": joules + watts * self.seconds} for size, joules, watts in spent]
        busiest = self.bytes.index(max(self.bytes))
        return {
            "virtual_seconds": self.seconds,
            "hop_bytes": self.hop_bytes,
            "overhead_bytes": self.overhead_bytes,
            "joules": math.fsum(node["joules"] for node in nodes),
            "radio": self.radio,
            "retries": self.retries,
            "busiest": {"name": names[busiest], **nodes[busiest]},
            "nodes": dict(zip(names, nodes, strict=True)),
        }


@dataclass(eq=False, slots=True)
class Transit:
    """A frame on its way."""

    sender: int
    receiver: int
    size: int
    arrive: Action
    identity: tuple[object, ...] = ()  # from which its losses are drawn
    sheltered: bool = False  # from parties' faults, as the handshake is, since it needs everyone
    given_up_after: int | None = None  # so many tries on the first hop, all of them lost
    hops: int = 0  # so far
    route: list[int] | None = None  # the nodes still to come, the next one last


class _Hop(NamedTuple):
    """What one link does to a frame of one size."""

    link: Channel
    length: float  # seconds for which it occupies each end
    silence: float  # that the duty cycle then imposes on the sender
    delay: float
    latency: float
    on_air: float  # bytes
    sending: float  # joules
    receiving: float
    healthy: bool  # neither end is slow


class Medium:
    def __init__(self, network: Network, dead: Collection[int] = ()) -> None:
        nodes = len(network.names) + 1
        self.network, self.now, self.usage = network, 0.0, Usage.of(network)
        self.dead = frozenset(dead)
        self.quiet_at = 0.0  # when the frames between healthy parties will have passed their present hops
        self._offline: dict[int, list[Action]] = {}  # with the hops that wait for each
        self._events: list[tuple[float, int, int, int, Action]] = []
        self._order = itertools.count()
        self._sending, self._receiving = [0.0] * nodes, [0.0] * nodes  # when each end is next free
        self._latest = defaultdict[tuple[int, int], float](float)  # no frame overtakes another on a hop
        self._windows: dict[int, float] = {}  # when each class A device next listens
        self._towards = cache(lambda root, dead: network.graph and network.graph.towards(root, dead))
        self._hop = lru_cache(2**16)(self._describe_hop)

    @property
    def next_time(self) -> float | None:
        return self._events[0][0] if self._events else None

    def at(self, time: float, stage: int, rank: int, action: Action) -> None:
        heapq.heappush(self._events, (time, stage, rank, next(self._order), action))

    def step(self) -> None:
        self.now, *_, action = heapq.heappop(self._events)
        action()

    def send(self, frame: Transit) -> None:
        self._forward(frame, self.network.links.site(frame.sender))

    def kill(self, rank: int) -> None:
        self.dead |= {rank}
        self._towards.cache_clear()

    def switch_off(self, rank: int) -> None:
        self._offline[rank] = []

    def switch_on(self, rank: int) -> None:
        for hop in self._offline.pop(rank):
            hop()

    def reaches_fusion(self, rank: int) -> bool:
        return rank not in self.dead and (rank == FUSION or bool(self._route(rank, FUSION, self.dead)))

    def _route(self, node: int, end: int, dead: frozenset[int]) -> list[int]:
        """Empty if there is none. The fusion rank's routes are those to it, turned round."""
        start, root = (end, node) if node == FUSION else (node, end)
        if not (hops := self._towards(root, dead)):
            by_gateway = FUSION not in (node, end) and any(map(self.network.links.is_class_a, (node, end)))
            return [end, FUSION] if by_gateway else [end]
        path = [start]
        while path[-1] != root:
            if (onward := hops[path[-1]]) < 0:
                return []
            path.append(onward)
        return path[:-1] if node == FUSION else path[:0:-1]

    def _forward(self, frame: Transit, node: int) -> None:
        end = self.network.links.site(frame.receiver)
        if node == end:
            frame.arrive()
            return
        dead = frozenset() if frame.sheltered else self.dead
        if frame.hops and node in dead:
            return
        if not frame.route or (frame.route[-1] != end and frame.route[-1] in dead):
            frame.route = self._route(node, end, dead)
        if not frame.route:
            return
        if (onward := frame.route[-1]) != end and onward in self._offline and not frame.sheltered:
            self._offline[onward].append(partial(self._forward, frame, node))
        else:
            tries = [frame.size, *self.network.resent(frame.identity, frame.hops, frame.size)]
            frame.hops += 1
            self._transmit(frame, node, frame.route.pop(), tries[: frame.given_up_after])

    def _describe_hop(self, node: int, onward: int, size: int, sheltered: bool) -> _Hop | None:
        network = self.network
        if (link := network.links.between(node, onward, size)) is None:
            return None
        slow = 1 if sheltered else max(network.slowness.get(node, 1), network.slowness.get(onward, 1))
        length, delay, on_air = slow * link.length(size), slow * link.delay(size), link.expected_bytes(size)
        if radio := link.radio:
            airtime = link.length(size), link.packets(size) / (1 - link.loss)
            joules = radio.sending(*airtime), radio.receiving(*airtime)
        else:
            model = network.first_order
            metres = network.graph.length(node, onward) if network.graph else model.metres
            joules = 8 * on_air * model.sending(metres), 8 * on_air * model.electronics
        silence = length * (1 / link.duty - 1)
        return _Hop(link, length, silence, delay, slow * link.latency, on_air, *joules, slow == 1)

    def _transmit(self, frame: Transit, node: int, onward: int, tries: list[int]) -> None:
        """`tries` are the bytes of this one and of those still to come."""
        if (hop := self._hop(node, onward, tries[0], frame.sheltered)) is None:
            return self._forward(frame, onward)
        usage, site = self.usage, self.network.links.site(node)
        start = max(self.now, self._sending[site])
        heard = frame.sheltered or onward not in self.dead
        if hop.link.spreading and site != FUSION:
            self._windows[node] = start + hop.length + hop.link.pauses(tries[0]) + WINDOW_DELAY
        elif hop.link.spreading and heard:
            start = self._window_for(onward, hop.link, tries[0], start)
        self._sending[site], reach = start + hop.length + hop.silence, start + hop.delay
        usage.sent(node, onward, tries[0], hop.on_air, hop.sending)
        if tries[1:]:
            usage.retries += 1
            again = partial(self._transmit, frame, node, onward, tries[1:])
            self.at(self._busy_until(hop, reach + hop.length + hop.latency), FRAMES, node, again)
        elif not frame.given_up_after and heard:
            whole = self._hop(node, onward, frame.size, frame.sheltered) or hop
            usage.handled(onward, frame.size, whole.receiving)
            reach = self._latest[node, onward] = max(reach, self._latest[node, onward])
            self.at(self._busy_until(hop, reach), FRAMES, node, partial(self._take_in, frame, onward, hop))

    def _window_for(self, device: int, link: Channel, size: int, earliest: float) -> float:
        """When a downlink can start. The device pays for the empty uplinks that open its windows."""
        window, poll, packets = self._windows.pop(device, -math.inf), link.length(0), link.packets(size)
        polls = packets - (window >= earliest)
        if window < earliest:
            window = max(max(self.now, self._sending[device]) + poll + WINDOW_DELAY, earliest)
        if polls:
            last = window + link.pauses(size) - WINDOW_DELAY
            self._sending[device] = max(self._sending[device], last + poll * (1 / link.duty - 1))
        self.usage.overhead_bytes += polls * link.expected_bytes(0)
        if radio := link.radio:  # a packet takes the place of the listening that would have found none
            self.usage.joules[device] += radio.sending(polls * poll, polls - packets)
        else:
            model = self.network.first_order
            self.usage.joules[device] += 8 * polls * link.expected_bytes(0) * model.sending(model.metres)
        return window

    def _take_in(self, frame: Transit, node: int, hop: _Hop) -> None:
        site = self.network.links.site(node)
        self._receiving[site] = max(self._receiving[site], self.now) + hop.length
        self.at(
            self._busy_until(hop, self._receiving[site]), FRAMES, node, partial(self._forward, frame, node)
        )

    def _busy_until(self, hop: _Hop, time: float) -> float:
        if hop.healthy:
            self.quiet_at = max(self.quiet_at, time)
        return time
