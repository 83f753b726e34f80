"""Training carries on when agents fail, whatever the protocol, and with no code of the protocol's own.

1. When the fusion rank has waited out its patience, it calls the roll. An agent answers as soon as it is
   waiting for anything. If all do, the wait goes on. Patience does not run while healthy parties' frames
   travel.
2. Otherwise the protocol starts again among those who answered, renumbered from 1, with what is left of the
   budget. So the model is that of a clean run without the others.
3. An attempt is finished once every member has said so. If an agent that was given up has answered by then,
   it is taken back for a further attempt, once. Should that fail, the finished one stands.
4. Under a budget, a tenth is kept for a new start. An attempt that all the survivors have finished is kept
   if less than half is left, with the lost agent absent from every prediction. Roll calls may take half of
   that tenth; after that the roll is called only when nothing else can happen. The meter does the rest.
5. Under masks no agent is taken back, and no such attempt is kept: their sums would differ by one agent's.
6. A protocol that `survives_losses` is told of them instead, and goes on. It starts again only if it lets
   `AgentLost` pass, or ends with a model that asks a lost agent.
"""

import json
import struct
import traceback
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from colonnade.errors import ExpectedError
from colonnade.protocol.network.clock import AgentLost, Clock, Halted
from colonnade.protocol.network.medium import Absence, Usage
from colonnade.protocol.network.notes import WORDS
from colonnade.protocol.session.handshake import tell, told
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.planning import Reserve
from colonnade.protocol.wire import FUSION, HEADER, Deadlock, Kind, Link

CALL = Kind("roll call", "down", "control")
HERE = Kind("roll call: here", "up", "control")  # whether it has finished the attempt
START = Kind("new start", "down", "bytes")  # an attempt's number, the bytes spent, and its members as bits
LOST = Kind("lost agents", "down", "control")
FINISHED = Kind("finished", "up", "control")
ENDING = Kind("ending", "down", "bytes")
KINDS = (CALL, HERE, START, LOST, FINISHED, ENDING)

SPARE_SHARE = 0.1  # of a budget
_CALL_AN_AGENT = 2 * HEADER + 1  # bytes
_WORDS_AN_AGENT = _CALL_AN_AGENT + HEADER  # for one roll call, and to say that it has finished
_START = struct.Struct("<HQ")

Trained = TypeVar("Trained")
Start = Callable[[Reserve], Awaitable[Trained]]  # given what it may not spend
Unasked = Callable[[Trained], Collection[int]]  # the members, from 0, that a finished attempt does without


@dataclass(eq=False)
class Ending(Generic[Trained]):
    """How training ended. Agents are told the first three."""

    trained: Trained | None  # None for a party with no part in the model
    members: tuple[int, ...] | None = None  # the ranks that trained it, if not all. With none, it failed
    away: tuple[int, ...] = ()  # members that were lost too late to start again
    lost: list[Absence] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    usage: Usage | None = None


class _Missing(BaseException):
    """Unwinds the fusion rank's half. `finished` says of each agent that answered whether it was through."""

    def __init__(self, finished: dict[int, bool]) -> None:
        self.finished = finished


class _NewStart(BaseException):
    """Unwinds an agent's half."""

    def __init__(self, number: int, members: tuple[int, ...]) -> None:
        self.number, self.members = number, members


async def carry_on(
    link: Link, clock: Clock | None, attempt: Start[Trained], job: Job, unasked: Unasked[Trained] | None
) -> Ending[Trained]:
    """Every party's way through training, at whose end the clock stops. `unasked` is given for rule 6."""
    if clock and clock.arbiter and job.given.budget is not None:
        clock.arbiter.meter.budget = job.given.budget
    if clock is None or not clock.network.loses_parties:
        trained = await attempt(Reserve())
        return Ending(trained, usage=await clock.stop() if clock else None)
    clock.frames_left = clock.network.crashes.get(link.rank, np.inf)
    if link.rank == FUSION:
        return await _Leader(link, clock, attempt, job.masked, unasked).lead()
    return await _Member(link, clock, attempt).follow()


def _reserve(link: Link) -> Reserve:
    return Reserve(_WORDS_AN_AGENT * (link.parties - 1), SPARE_SHARE)


@contextmanager
def _speaking(link: Link, clock: Clock, lane: int = WORDS) -> Iterator[None]:
    """The session's words are paid from the reserve, and are none of the frames that a crash counts."""
    before, clock.frames_left = clock.frames_left, np.inf
    try:
        with clock.in_lane(lane), link.during("train"), link.budget.from_reserve():
            yield
    finally:
        clock.frames_left = before


def _described(error: Exception) -> str:
    """A refusal as it is, and a bug with its kind and place."""
    if isinstance(error, ExpectedError | Deadlock):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"in {place.name}, line {place.lineno} of {Path(place.filename).name}"
    return f"{type(error).__name__}: {error} ({where})"


class _Member(Generic[Trained]):
    def __init__(self, link: Link, clock: Clock, attempt: Start[Trained]) -> None:
        self.link, self.clock, self.attempt = link, clock, attempt
        self.everyone, self.number = tuple(range(1, link.parties)), 1
        self.finished: dict[int, Trained] = {}
        self.failure: str | None = None  # why its half could not start again

    async def follow(self) -> Ending[Trained]:
        link, members = self.link, self.everyone
        self.clock.on_word = self._hear
        with suppress(Halted):
            while True:
                try:
                    if link.rank in members and self.number not in self.finished:
                        await self._take_part(members)
                    await self.clock.listen()
                except _NewStart as start:
                    self.number, members = start.number, start.members
        await self.clock.stop()
        tell(link, self.failure)
        with link.during("monitor"):
            number, kept, away = json.loads((await link.receive(FUSION, ENDING)).tobytes())
        trained = None if link.rank in away else self.finished.get(number)
        return Ending(trained, kept if kept is None else tuple(kept), tuple(away))

    async def _take_part(self, members: tuple[int, ...]) -> None:
        link, clock, number = self.link, self.clock, self.number
        clock.crash_if_due()
        try:
            with link.among(members), clock.in_lane(2 * number):
                self.finished[number] = await self.attempt(_reserve(link))
        except AgentLost:
            return
        except Exception as error:
            if number == 1:
                raise
            self.failure = _described(error)
            return  # the protocol cannot do with what remains, which the fusion rank finds by waiting
        with _speaking(link, clock, 2 * number + 1):
            link.send(FUSION, FINISHED, [])

    def _hear(self, frame: bytes) -> None:
        with _speaking(self.link, self.clock):
            kind, word = self.link.open(FUSION, frame, [CALL, START, LOST])
            if kind == CALL:
                self.link.send(FUSION, HERE, [self.number in self.finished])
                return
        self.clock.lost = set(word.tolist() if kind == LOST else ())
        if kind == LOST:
            return
        number, self.link.budget.spent = _START.unpack_from(word.tobytes())
        raise _NewStart(number, tuple(np.flatnonzero(np.unpackbits(word[_START.size :])).tolist()))


class _Leader(Generic[Trained]):
    def __init__(
        self,
        link: Link,
        clock: Clock,
        attempt: Start[Trained],
        masked: bool,
        unasked: Unasked[Trained] | None,
    ) -> None:
        self.link, self.clock, self.attempt, self.masked = link, clock, attempt, masked
        self.unasked = unasked
        self.done_without: list[set[int]] = []  # in each attempt
        self.everyone, self.names = tuple(range(1, link.parties)), clock.network.names
        self.teams: list[tuple[int, ...]] = []  # of each attempt
        self.trained: dict[int, Trained] = {}  # by attempt, wherever this rank's own half ended
        self.silent: dict[int, float] = {}  # who has a roll call to answer, and when it was given up
        self.returned: list[Absence] = []
        self.kept, self.notes = 0, list[str]()  # the attempt that stands
        self.failure: str | None = None  # why the last attempt could not be made
        self.called = 0  # bytes of roll calls
        assert clock.arbiter is not None
        self.meter = clock.arbiter.meter

    async def lead(self) -> Ending[Trained]:
        link, clock = self.link, self.clock
        clock.on_silence = self._call_roll
        try:
            clock.crash_if_due()
            await self._attempt_until_one_stands()
        except Halted:
            self.kept, self.notes = 0, ["the fusion rank crashed, and its part of the model went with it"]
        usage = await clock.stop()
        assert usage is not None and clock.arbiter is not None
        members = self.teams[self.kept - 1] if self.kept else ()
        for rank in members:  # one that has finished can still be cut off, by a relay that was left out
            if not clock.arbiter.medium.reaches_fusion(rank):
                self.silent.setdefault(rank, usage.seconds)
        away = tuple(rank for rank in members if rank in (*self.silent, *self.done_without[self.kept - 1]))
        whole = None if members == self.everyone else members
        with link.during("monitor"):
            link.send(self.everyone, ENDING, json.dumps([self.kept, whole, away]).encode())
        lost = [*(Absence(*item) for item in self.silent.items()), *self.returned, *usage.offline]
        lost.sort(key=lambda absence: (absence.at, absence.rank))
        notes = self.notes + await self._failures() + self._describe(members, away, usage)
        return Ending(self.trained.get(self.kept), whole, away, lost, notes, usage)

    async def _attempt_until_one_stands(self) -> None:
        members, cost = self.everyone, 0
        while members:
            self.teams.append(members)
            number, spent = len(self.teams), self._spent
            try:
                await self._attempt(number, members)
            except _Missing as missing:
                if self.kept and not self.silent.keys() & self.teams[self.kept - 1]:
                    return self._announce(self.kept, members)
                through = number in self.trained and missing.finished and all(missing.finished.values())
                if through and not self.masked and self._left < self._spent - spent:
                    self.kept = number
                    return
            except Exception as error:
                if number == 1:
                    raise
                self.failure = _described(error)
                return
            else:
                self.kept, cost = number, self._spent - spent
                if self.masked or self._left < cost or not await self._take_back():
                    return
            if members := tuple(rank for rank in self.everyone if rank not in self.silent):
                self._announce(number + 1, members)
            elif not self.kept:
                self.notes.append("the budget ran out" if self.meter.ran_out else "every agent was lost")

    async def _failures(self) -> list[str]:
        """An agent's exception is the cause, where the fusion rank's own is only that it waited in vain."""
        causes = {await told(self.link, rank): self.names[rank - 1] for rank in reversed(self.everyone)}
        causes.pop(None, None)
        found = [f"{name} failed with {cause}" for cause, name in causes.items() if cause != self.failure]
        found += (
            [self.failure] if self.failure and not (found and self.failure.startswith("deadlock")) else []
        )
        return [
            f"training could not start again with {len(self.teams[-1])} agent(s): {cause}" for cause in found
        ]

    async def _attempt(self, number: int, members: tuple[int, ...]) -> None:
        link, clock = self.link, self.clock
        clock.lost, finished = set(), dict[int, bool]()
        self.done_without.append(clock.lost)
        with link.among(members):
            try:
                with clock.in_lane(2 * number):
                    trained = self.trained[number] = await self.attempt(_reserve(link))
            except AgentLost:
                raise _Missing({}) from None
            with _speaking(link, clock, 2 * number + 1):
                for agent in range(1, link.parties):
                    with suppress(AgentLost):
                        await link.receive(agent, FINISHED)
                        finished[agent] = True
        if self.unasked and not {members.index(rank) for rank in clock.lost} <= set(self.unasked(trained)):
            raise _Missing(finished)

    def _announce(self, number: int, members: tuple[int, ...]) -> None:
        """Those who were in the last attempt hear it too, so that a late one stops."""
        link, hearers = self.link, sorted({*self.teams[-1], *members})
        bits = np.packbits(np.isin(np.arange(link.parties), members)).tobytes()
        spent = self._spent + len(hearers) * (HEADER + _START.size + len(bits))
        with _speaking(link, self.clock):
            link.send(hearers, START, _START.pack(number, spent) + bits)
        link.budget.spent = spent
        if link.budget.limit is not None:
            self.meter.open_lane = 2 * len(self.teams) + 2

    async def _call_roll(self, stalled: bool) -> None:
        link, finished = self.link, dict[int, bool]()
        called = [agent for agent in range(1, link.parties) if link.ranks[agent] not in self.clock.lost]
        if not stalled and self.called and self.called > SPARE_SHARE / 2 * (link.budget.limit or np.inf):
            return
        self.called += len(called) * _CALL_AN_AGENT
        with _speaking(link, self.clock):
            link.send(called, CALL, [])
            deadline = link.deadline()
            for again in (False, True):
                for agent in (agent for agent in called if agent not in finished):
                    if answer := await link.receive_first([agent], HERE, deadline):
                        finished[agent] = bool(answer[1][0])
                # If all are silent they are more likely busy than gone, so the first answer is waited for.
                if finished or again or not (answer := await link.receive_first(called, HERE, np.inf)):
                    break
                finished[answer[0]], deadline = bool(answer[1][0]), link.deadline()
        missing = {link.ranks[agent]: link.now for agent in called if agent not in finished}
        self.silent |= missing
        if missing and finished and self.unasked:
            self.clock.lost.update(missing)
            with _speaking(link, self.clock):
                link.send(
                    [agent for agent, is_through in finished.items() if not is_through],
                    LOST,
                    sorted(self.clock.lost),
                )
        elif missing or (stalled and self.clock.lost):
            raise _Missing(finished)
        elif stalled:
            raise Deadlock("deadlock: every agent answers the roll call, yet all parties are waiting")

    async def _take_back(self) -> bool:
        """Whether any agent that was given up has answered since, and has not had its second chance."""
        before = len(self.returned)
        with _speaking(self.link, self.clock):
            for rank in sorted(self.silent.keys() - {absence.rank for absence in self.returned}):
                if await self.link.receive_first([rank], HERE, 0):
                    self.returned.append(Absence(rank, self.silent.pop(rank), self.link.now))
        return len(self.returned) > before

    @property
    def _spent(self) -> int:
        """Retries are left out, as the protocol's budget is already short of them."""
        return self.meter.spent - self.meter.retried

    @property
    def _left(self) -> float:
        return np.inf if self.link.budget.limit is None else self.link.budget.limit - self._spent

    def _describe(self, members: tuple[int, ...], away: tuple[int, ...], usage: Usage) -> list[str]:
        def named(ranks: Sequence[int]) -> str:
            more = f" and {len(ranks) - 8} more" if ranks[8:] else ""
            return ", ".join(self.names[rank - 1] for rank in ranks[:8]) + more

        notes, without = [], [rank for rank in self.everyone if rank not in members]
        if not members:
            notes.append("training failed, and the model only predicts a constant")
        elif without:
            notes.append(f"training started again without {named(without)}, and the model does not use them")
        if (
            away
            and self.unasked
            and {members.index(rank) for rank in away} <= set(self.unasked(self.trained[self.kept]))
        ):
            notes.append(f"training went on without {named(away)}, and the model does not use them")
        elif away:
            notes.append(f"{named(away)}: lost too late to start again, and so absent from every prediction")
        if spared := sorted(self.clock.network.crashes.keys() - usage.crashed.keys() - {FUSION}):
            notes.append(f"{named(spared)} did not crash, having sent fewer frames than --fault crash counts")
        return notes
