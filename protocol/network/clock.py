"""One party's end of the virtual clock. It notes what the party does, and asks the arbiter how waits end."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import TypeVar

from colonnade.protocol.network import notes
from colonnade.protocol.network.arbiter import WITHHELD, Arbiter
from colonnade.protocol.network.medium import Usage
from colonnade.protocol.network.notes import (
    FIRST_LANE,
    WORDS,
    AnyDeed,
    Await,
    Away,
    Busy,
    Crash,
    Decision,
    Done,
    Send,
)
from colonnade.protocol.network.setup import Network
from colonnade.protocol.wire import FUSION, Deadline, Event, Link, Wait

Outcome = TypeVar("Outcome")


class Halted(BaseException):
    """The party has crashed, or the clock has stopped. It is no `Exception`, so a protocol lets it pass."""


class AgentLost(Exception):
    """The agent that a party waits for has been given up."""


class Clock:
    """Every party starts one at the same point of a job, and awaits `stop` at the same point."""

    def __init__(self, link: Link, network: Network, metered: bool = False) -> None:
        self._metered = metered
        self.link, self.network, self.rank = link, network, link.rank
        self.now, self.patience, self.lane = 0.0, network.patience, FIRST_LANE
        self.arbiter = Arbiter(link, network) if self.rank == FUSION else None
        self.on_word: Callable[[bytes], None] | None = None  # an agent's, for a word that comes as it waits
        self.on_silence: Callable[[bool], Awaitable[None]] | None = None  # told whether all has stalled
        self.crashed = self.over = False
        self.lost: set[int] = set()  # the agents that the present attempt goes on without
        self.frames_left: float = math.inf  # before it crashes
        self._actions: list[AnyDeed] = []
        self._outbox: list[tuple[Send, bytes]] = []
        self._places = Counter[tuple[str, int]]()
        link.clock, link.uplinks = self, network.uplinks

    async def stop(self) -> Usage | None:
        """The fusion rank gets what the stretch took."""
        if not self.over:
            await self._ask(Done())
        self.link.clock = None
        if self.arbiter is None:
            return None
        self.link.dead |= set(self.arbiter.usage.crashed)
        return self.arbiter.usage

    @contextmanager
    def in_lane(self, lane: int) -> Iterator[None]:
        """Frames of one lane never meet the waits of another."""
        before, self.lane = self.lane, lane
        try:
            yield
        finally:
            self.lane = before

    def send(self, event: Event, frame: bytes, most: float = math.inf) -> tuple[list[int], bool]:
        receiver, phase, links = event.peer, event.phase, self.network.links
        place = self._places[phase, receiver]
        self._places[phase, receiver] += 1
        stays_home = phase == "monitor" or links.site(self.rank) == links.site(receiver)
        resent = [] if stays_home else self.network.resent((phase, self.rank, receiver, place), 0, len(frame))
        afforded = resent[: bisect_right(list(accumulate(resent)), most - len(frame))]
        entry = len(self.link.events) - 1 if self._metered and self.link.charges(event) else None
        action = Send(receiver, self.lane, phase, place, len(frame), afforded, entry, afforded != resent)
        self._actions.append(action)
        self._outbox.append((action, frame))
        return afforded, not action.abandoned

    def sent(self) -> None:
        self.frames_left -= 1
        self.crash_if_due()

    def crash_if_due(self) -> None:
        if self.frames_left <= 0:
            self.crashed, self.frames_left = True, math.inf
            self._actions.append(Crash())
            raise Halted

    def idle(self, seconds: float) -> None:
        self.now += seconds
        self._actions.append(Busy(seconds))

    def work(self, seconds: float) -> None:
        self.idle(seconds * self.network.slowness.get(self.rank, 1))
        if self.arbiter is None:
            self._flush()  # the others need not wait for the fit itself

    async def begin_round(self) -> None:
        if self.rank != FUSION and self.network.is_offline(self.rank, self.lane, self.link.round):
            await self._wait(Away())
            await self.take(Wait(self.rank, FUSION, "", 0), [], Deadline(self.now))  # for a word, meanwhile

    async def listen(self) -> None:
        """Wait for words alone, until one unwinds the party or the clock stops."""
        await self.take(Wait(self.rank, FUSION, "", 0), [], None)

    async def take(
        self, wait: Wait, sources: Sequence[int], deadline: Deadline | None, keep_late: bool = False
    ) -> tuple[int, bytes] | None:
        endless = deadline is None
        watchful = endless and self.on_silence is not None
        while True:
            if endless and sources and self.lost.issuperset(sources):
                raise AgentLost
            deadline = Deadline(self.now + (self.patience or math.inf), True) if watchful else deadline
            until, patient = (max(deadline.time, self.now), deadline.patient) if deadline else (None, False)
            last, keep = watchful or self.lane == WORDS, keep_late or watchful or not sources
            listens = self.on_word is not None
            decision, frame = await self._wait(
                Await(list(sources), self.lane, until, keep, listens, last, patient)
            )
            if frame is not None and decision.word and self.on_word:
                self.on_word(frame)
            elif frame is not None and decision.source is not None:
                return decision.source, frame
            elif watchful and self.on_silence:
                await self.on_silence(decision.stalled)
            else:
                return None

    async def _wait(self, action: Await | Away) -> tuple[Decision, bytes | None]:
        decision, frame = await self._ask(action)
        if decision.over:
            raise Halted
        return decision, frame

    async def _ask(self, action: AnyDeed) -> tuple[Decision, bytes | None]:
        self._actions.append(action)
        if self.arbiter:
            actions, frames = self._actions, [frame for _, frame in self._outbox]
            self._actions, self._outbox = [], []
            decision, frame = await self.arbiter.rule(actions, frames)
        else:
            self._flush()
            decision = await notes.read_ruling(Wait(self.rank, FUSION, notes.KIND, self.link.round))
            frame = None
            for source, count in decision.reads:
                for _ in range(count):
                    frame = await Wait(self.rank, source, "a frame", self.link.round)
        self.now, self.over = decision.time, decision.over
        for first, copies in decision.withheld:
            for at, event in enumerate(self.link.events[first : first + copies], first):
                self.link.events[at] = event._replace(phase="monitor", kind=WITHHELD + event.kind)
        return decision, None if decision.source is None else frame

    def _flush(self) -> None:
        notes.post(self.link, FUSION, self._actions)
        for action, frame in self._outbox:
            for copy in action.copies(frame):
                self.link.post(action.to, copy)
        self._actions, self._outbox = [], []


async def clocked(
    link: Link, network: Network | None, stretch: Awaitable[Outcome]
) -> tuple[Outcome, Usage | None]:
    """Run a stretch of a job in virtual time, if it has a network. The fusion rank gets what that took."""
    if network is None or not network.timed:
        return await stretch, None
    clock = Clock(link, network)
    outcome = await stretch
    return outcome, await clock.stop()
