"""The keeper of virtual time, which lives beside the fusion rank's party on either transport.

It processes every party's events in time order, and decides which frame ends each wait, and when. It asks for
a party's next note only when that party's turn has come, and waits for that note alone, so nothing depends on
how fast the machine runs them. A party that is in a fit has said how long that takes, so fits still run side
by side under MPI.
"""

import heapq
import itertools
import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from functools import partial

from colonnade.errors import InputError
from colonnade.protocol.network import notes
from colonnade.protocol.network.medium import PARTIES, Absence, Medium, Transit, Usage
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
from colonnade.protocol.wire import FUSION, Deadlock, Link, Wait, describe

WITHHELD = "withheld: "  # before the name of such a frame's kind
SPELL = 1.5  # patiences offline, at most: an agent misses one deadline, and a roll call brings it back


class Meter:
    """The meter, which holds training to its budget on a network that fails.

    No party can foresee every retry, nor stop an agent that it has given up. So the network itself is
    metered, like a prepaid line: it does not take a frame that would pass the budget, or one of an attempt
    that the fusion rank has closed. Such a frame is never on the air and reaches nobody. The transport has it
    by then, so the ledger shows it as the simulation's own traffic.
    """

    def __init__(self) -> None:
        self.budget, self.open_lane = math.inf, FIRST_LANE  # those of earlier attempts are closed
        self.spent = self.retried = 0  # by all parties
        self.ran_out = False
        self.withheld = defaultdict[int, list[tuple[int, int]]](list)  # by sender; see `Decision`

    def admits(self, sender: int, action: Send) -> bool:
        if action.charged is None:
            return True
        closed, cost = FIRST_LANE < action.lane < self.open_lane, action.size + sum(action.resent)
        self.ran_out |= not closed and self.spent + cost > self.budget
        if closed or self.ran_out:
            self.withheld[sender].append((action.charged, 1 + len(action.resent)))
            return False
        self.spent, self.retried = self.spent + cost, self.retried + sum(action.resent)
        return True


@dataclass(eq=False, slots=True)
class _Mail:
    end: int  # how many frames the transport has carried between the two, up to and with this one
    arrived: float | None = None


@dataclass(eq=False)
class _Pair:
    """The frames from one party to another."""

    lanes: defaultdict[int, deque[_Mail]] = field(default_factory=lambda: defaultdict(deque))
    abandoned: Counter[int] = field(default_factory=Counter)  # by lane, given up before they were even sent
    posted: int = 0
    read: int = 0


@dataclass(eq=False, slots=True)
class _Waiting:
    wait: Await | Away
    since: float


class Arbiter:
    def __init__(self, link: Link, network: Network) -> None:
        self.link, self.network, self.medium = link, network, Medium(network, link.dead)
        self.parties = range(len(network.names) + 1)
        self._actions: list[deque[AnyDeed]] = [deque() for _ in self.parties]
        self._pairs = defaultdict[tuple[int, int], _Pair](_Pair)
        self._held: dict[_Mail, list[bytes]] = {}  # the frames from and to the fusion rank
        self._unwanted = defaultdict[int, list[bytes]](list)  # held for an agent that gave them up
        self._own: deque[bytes] = deque()  # the fusion rank's frames whose actions are still to come
        self._due, self._running = deque(self.parties), set(self.parties)
        self._waiting: dict[int, _Waiting] = {}
        self._deadlines: list[tuple[float, int, int, _Waiting]] = []
        self._order = itertools.count()
        self._longest_wait, self._stirred = 0.0, False
        self._decision: tuple[Decision, bytes | None] | None = None
        self.meter = Meter()

    async def rule(self, actions: list[AnyDeed], frames: list[bytes]) -> tuple[Decision, bytes | None]:
        """Go on until the fusion rank's own wait, the last of these actions, is over."""
        self._actions[FUSION].extend(actions)
        self._own.extend(frames)
        while not (self._due and self._due[0] == FUSION and not self._actions[FUSION]):
            if self._due:
                await self._act(self._due.popleft())
            elif not self._advance():
                self._stop()
                return Decision(self.medium.now, over=True, withheld=self.meter.withheld[FUSION]), None
        decision, self._decision = self._decision, None
        assert decision is not None
        return decision

    @property
    def usage(self) -> Usage:
        return self.medium.usage

    async def _act(self, rank: int) -> None:
        """A party's actions, up to the first that takes time."""
        medium, actions = self.medium, self._actions[rank]
        if not actions:
            actions.extend(await notes.read_note(Wait(FUSION, rank, notes.KIND, self.link.round)))
        while True:
            match action := actions.popleft():
                case Send():
                    await self._send(rank, action)
                case Crash():
                    medium.kill(rank)
                    self.usage.crashed[rank] = medium.now
                    self.usage.seconds = max(self.usage.seconds, medium.now * (rank == FUSION))
                case Busy(seconds):
                    return medium.at(medium.now + seconds, PARTIES, rank, partial(self._due.append, rank))
                case Done():
                    self.usage.seconds = self.usage.seconds if rank in medium.dead else medium.now
                    return self._running.remove(rank)
                case Await() | Away():
                    return self._begin(rank, action)

    async def _send(self, rank: int, action: Send) -> None:
        pair = self._pairs[rank, action.to]
        pair.posted += 1 + len(action.resent)
        mail, self._stirred = _Mail(pair.posted), True
        if rank == FUSION:
            self._held[mail] = action.copies(self._own.popleft())
        elif action.to == FUSION:
            wait = Wait(FUSION, rank, "a frame", self.link.round)
            self._held[mail] = [await wait for _ in range(1 + len(action.resent))]
        admitted = self.meter.admits(rank, action)
        if action.abandoned or not admitted:
            self._drop(action.to, mail)
        elif pair.abandoned[action.lane]:
            pair.abandoned[action.lane] -= 1
            self._drop(action.to, mail)
        else:
            pair.lanes[action.lane].append(mail)
        arrive = partial(self._arrive, action.to, mail)
        if action.phase == "monitor":
            arrive()
        elif admitted:
            identity = (action.phase, rank, action.to, action.place)
            sheltered = (action.phase, action.lane) == ("setup", FIRST_LANE)
            tries = 1 + len(action.resent) if action.abandoned else None
            self.medium.send(Transit(rank, action.to, action.size, arrive, identity, sheltered, tries))

    def _arrive(self, rank: int, mail: _Mail) -> None:
        mail.arrived = self.medium.now
        if rank in self._waiting:
            self.medium.at(self.medium.now, PARTIES, rank, partial(self._deliver, rank))

    def _begin(self, rank: int, wait: Await | Away) -> None:
        now, patience = self.medium.now, self.network.patience
        waiting = self._waiting[rank] = _Waiting(wait, now)
        if isinstance(wait, Away):
            self.medium.switch_off(rank)
            self._stirred = True
        until = wait.until if isinstance(wait, Await) else patience and now + SPELL * patience
        if until is not None and until < math.inf:
            heapq.heappush(self._deadlines, (until, rank, next(self._order), waiting))
        self._deliver(rank)

    def _deliver(self, rank: int) -> None:
        """End a party's wait if a frame that it waits for is in: the earliest, or the lower rank's."""
        waiting = self._waiting.get(rank)
        if waiting is None:
            return
        if isinstance(wait := waiting.wait, Away):
            if self._arrived(rank, [(FUSION, WORDS)]):
                self._give_up(rank, False)
            return
        lanes = [(source, wait.lane) for source in wait.sources]
        ready = self._arrived(rank, [(FUSION, WORDS)] * wait.listens) or self._arrived(rank, lanes)
        if ready:
            _, source, lane = min(ready)
            self._longest_wait = max(self._longest_wait, self.medium.now - waiting.since)
            mail = self._pairs[source, rank].lanes[lane].popleft()
            self._answer(
                rank, Decision(self.medium.now, source=source, word=wait.listens and lane == WORDS), mail
            )

    def _arrived(self, rank: int, lanes: list[tuple[int, int]]) -> list[tuple[float, int, int]]:
        heads = ((self._pairs[source, rank].lanes[lane], source, lane) for source, lane in lanes)
        return [(q[0].arrived, source, lane) for q, source, lane in heads if q and q[0].arrived is not None]

    def _give_up(self, rank: int, stalled: bool) -> None:
        waiting = self._waiting[rank]
        if isinstance(wait := waiting.wait, Away):
            if self.medium.now > waiting.since:
                self.usage.offline.append(Absence(rank, waiting.since, self.medium.now))
            self.medium.switch_on(rank)
        elif not wait.keep_late:
            pair = self._pairs[wait.sources[0], rank]
            if pair.lanes[wait.lane]:
                self._drop(rank, pair.lanes[wait.lane].popleft())
            else:
                pair.abandoned[wait.lane] += 1
        self._answer(rank, Decision(self.medium.now, stalled=stalled))

    def _drop(self, rank: int, mail: _Mail) -> None:
        """The transport still carries a frame that nobody wants, so that it carries what the ledger says."""
        frames = self._held.pop(mail, [])
        if rank != FUSION:
            self._unwanted[rank] += frames

    def _advance(self) -> bool:
        """Let the next thing happen. False once every party has finished, or waits for one that has."""
        medium, deadline = self.medium, self._next_deadline()
        if medium.next_time is not None and medium.next_time <= deadline:
            medium.step()
        elif deadline < math.inf:
            medium.now, rank, *_ = heapq.heappop(self._deadlines)
            self._give_up(rank, medium.next_time is None and self._next_deadline() == math.inf)
        elif hopeless := self._hopeless(last=False) or self._hopeless(last=True):
            medium.now += self._longest_wait * self._stirred  # as long as anybody has ever had to wait
            self._stirred = False
            for rank in hopeless:
                self._give_up(rank, True)
        elif self._running and self.meter.ran_out and not self.network.loses_parties:
            raise InputError(f"the budget of {self.meter.budget:,} bytes ran out, retries included; raise it")
        elif FUSION in self._running or (self._running and not self.network.loses_parties):
            waits = (
                f"{describe(rank)} waits for {' or '.join(map(describe, waiting.wait.sources))}"
                for rank, waiting in sorted(self._waiting.items())
                if isinstance(waiting.wait, Await) and waiting.wait.sources
            )
            raise Deadlock("deadlock: " + "; ".join(waits))
        else:
            return False
        return True

    def _next_deadline(self) -> float:
        deadlines = self._deadlines
        earliest = self.medium.quiet_at + (self.network.patience or 0)  # at which a patience can run out
        while deadlines:
            until, rank, order, waiting = deadlines[0]
            if self._waiting.get(rank) is not waiting:
                heapq.heappop(deadlines)
            elif isinstance(waiting.wait, Await) and waiting.wait.patient and until < earliest:
                heapq.heapreplace(deadlines, (earliest, rank, order, waiting))
            else:
                return until
        return math.inf

    def _hopeless(self, last: bool) -> list[int]:
        return [
            rank
            for rank, waiting in sorted(self._waiting.items())
            if (not last if isinstance(w := waiting.wait, Away) else (w.until, w.last) == (math.inf, last))
        ]

    def _answer(self, rank: int, decision: Decision, mail: _Mail | None = None) -> None:
        del self._waiting[rank]
        self._due.append(rank)
        frames = self._held.pop(mail, []) if mail else []
        if rank == FUSION:
            self._decision = decision, frames[-1] if frames else None
            return
        if mail and decision.source is not None:
            pair = self._pairs[decision.source, rank]
            decision.reads, pair.read = [(decision.source, len(frames) or mail.end - pair.read)], mail.end
        self._tell(rank, decision, frames)

    def _tell(self, rank: int, decision: Decision, frames: list[bytes]) -> None:
        if unwanted := self._unwanted.pop(rank, []):
            decision.reads.insert(0, (FUSION, len(unwanted)))
        notes.post(self.link, rank, decision)
        for frame in unwanted + frames:
            self.link.post(rank, frame)

    def _stop(self) -> None:
        leftovers = defaultdict[int, list[tuple[int, int]]](list)
        for (sender, rank), pair in sorted(self._pairs.items(), key=lambda item: item[0]):
            if FUSION not in (sender, rank) and pair.posted > pair.read:
                leftovers[rank].append((sender, pair.posted - pair.read))
            for mail in itertools.chain(*pair.lanes.values()):
                self._drop(rank, mail)
        for rank in self.parties[1:]:
            withheld = self.meter.withheld[rank]
            self._tell(rank, Decision(self.medium.now, leftovers[rank], over=True, withheld=withheld), [])
