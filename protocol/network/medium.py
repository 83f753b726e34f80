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
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial

from colonnade.protocol.network.setup import Network
from colonnade.protocol.network.usage import Usage
from colonnade.protocol.wire.kinds import FUSION

FRAMES, PARTIES = 0, 1  # at one instant, frames move before parties act
Action = Callable[[], object]


@dataclass(eq=False, slots=True)
class Transit:
    """A frame on its way."""

    sender: int
    receiver: int
    size: int
    arrive: Action
    identity: tuple[object, ...] = ()  # from which its losses are drawn
    sheltered: bool = False  # from parties' faults, as the handshake is, since it needs everyone
    hops: int = 0


class Medium:
    def __init__(self, network: Network, dead: Collection[int] = ()) -> None:
        nodes = len(network.names) + 1
        self.network, self.now, self.usage = network, 0.0, Usage.of(nodes)
        self.dead = frozenset(dead)
        self._offline: dict[int, list[Action]] = {}  # with the hops that wait for each
        self._events: list[tuple[float, int, int, int, Action]] = []
        self._order = itertools.count()
        self._sending, self._receiving = [0.0] * nodes, [0.0] * nodes  # when each end is next free
        self._latest = defaultdict[tuple[int, int], float](float)  # no frame overtakes another on a hop
        self._towards = cache(lambda root, dead: network.graph and network.graph.towards(root, dead))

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
        return rank not in self.dead and (rank == FUSION or self._next(rank, FUSION, self.dead) >= 0)

    def _next(self, node: int, end: int, dead: frozenset[int]) -> int:
        hops = self._towards(end, dead)
        return hops[node] if hops else end

    def _forward(self, frame: Transit, node: int) -> None:
        end = self.network.links.site(frame.receiver)
        dead = frozenset() if frame.sheltered else self.dead
        if node == end:
            frame.arrive()
        elif (frame.hops and node in dead) or (onward := self._next(node, end, dead)) < 0:
            return
        elif onward != end and onward in self._offline and not frame.sheltered:
            self._offline[onward].append(partial(self._forward, frame, node))
        else:
            retries = self.network.retries(frame.identity, frame.hops)
            frame.hops += 1
            self._transmit(frame, node, onward, retries)

    def _transmit(self, frame: Transit, node: int, onward: int, retries: int) -> None:
        network, usage, site = self.network, self.usage, self.network.links.site(node)
        if (link := network.links.between(node, onward, frame.size)) is None:
            return self._forward(frame, onward)
        slow = 1 if frame.sheltered else max(network.slowness.get(node, 1), network.slowness.get(onward, 1))
        start, length = max(self.now, self._sending[site]), slow * link.length(frame.size)
        self._sending[site] = start + length / link.duty
        reach, on_air = start + slow * link.delay(frame.size), link.expected_bytes(frame.size)
        metres = network.graph.length(node, onward) if network.graph else network.radio.metres
        usage.sent(node, onward, frame.size, on_air, network.radio.sending(metres))
        if retries:
            usage.retries += 1
            again = partial(self._transmit, frame, node, onward, retries - 1)
            self.at(reach + length + slow * link.latency, FRAMES, node, again)
        elif frame.sheltered or onward not in self.dead:
            usage.received(onward, frame.size, on_air, network.radio.electronics)
            reach = self._latest[node, onward] = max(reach, self._latest[node, onward])
            self.at(reach, FRAMES, node, partial(self._take_in, frame, onward, length))

    def _take_in(self, frame: Transit, node: int, length: float) -> None:
        site = self.network.links.site(node)
        self._receiving[site] = max(self._receiving[site], self.now) + length
        self.at(self._receiving[site], FRAMES, node, partial(self._forward, frame, node))
