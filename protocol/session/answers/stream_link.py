"""A link for streams. The exchange of a batch runs over it once a row, and it leaves out what repeats.

A frame is known by its two ends and its place among the row's frames between them. Where a sender stays
silent, the receiver takes the frame that it last got in that place. So protocols need no code for silence.

- The roll call (who has the row, and who is wanted) is silent while it stays the same. When a
  large team changes, only the changes are sent.
- Under a budget of bits so is any frame, and an agent's values also while they have not moved enough.
  Frames of the forms "control" and "bytes" may steer the exchange, so a stale one never stands in.
- An agent that has been silent for `silent_rows` answers the roll call aloud. One that does not is dead.

No transport can know that nothing will come, so a silent sender posts an empty marker. Markers are the
simulation's own traffic, in the phase `monitor`.
"""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from colonnade.protocol.session import driver
from colonnade.protocol.session.answers.silence import Account, Movement
from colonnade.protocol.session.answers.summed import WANTED
from colonnade.protocol.session.answers.totals import Totals
from colonnade.protocol.session.handshake import NEWS
from colonnade.protocol.session.masks import pack_tightly, unpack_tightly
from colonnade.protocol.session.prediction import HAS, WANTS
from colonnade.protocol.wire import frames
from colonnade.protocol.wire.codecs import (
    F16,
    F32,
    Codec,
    Floats,
    Integers,
    Rounded,
    Varints,
    decode,
    encode,
)
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.ledger import Event
from colonnade.protocol.wire.link import Link, Post, ProtocolError

GRANT = Kind("allowance", "down", "scalars", codec=F16)
CHANGES = Kind("changes of team", "down", "control")  # the agents that have joined or left
DEALT = Kind("row", "down", "bytes")

SILENT, OFF_AIR = b"", b"\0"  # markers are shorter than any frame
_EVERY_ROW = np.zeros(0, np.uint8)  # as the roll call's mask says it
_ROLL = {kind.name for kind in (HAS, WANTS, WANTED)}
_STEERING = ("control", "bytes")
_FEW_VOTES = 4  # up to so many, a byte each and a short header beat packed bits and a full one
_FEW_VALUES = 8  # up to so many, plain floats beat a table of frequencies

Place = tuple[int, int]  # the other end's rank, and how many frames of the row came before


@dataclass(eq=False, slots=True)
class _Said:
    kind: Kind
    frame: bytes
    values: np.ndarray  # as they arrived
    movement: Movement | None = None


@dataclass(eq=False, slots=True)
class _Heard:
    kind: Kind
    payload: frames.Payload
    size: int = 0
    took: float = math.inf  # the least virtual seconds after the row's start in which a frame has come


class StreamLink(Link):
    def __init__(self, rank: int, agents: int, post: Post) -> None:
        super().__init__(rank, agents + 1, post, (*driver.KINDS, GRANT, CHANGES, DEALT))
        self.totals = Totals(self)
        self.account: Account | None = None  # an agent's, under a budget
        self.thrifty, self.silent_rows = False, 0
        self.off_air = False  # whether this agent has failed, for this row
        self.problem: str | None = None  # why this agent cannot read this row
        self.problems: list[str] = []  # at the fusion rank, those of this row
        self.unheard = Counter[int]()  # rows since each agent's last frame to the fusion rank
        self._said, self._got = dict[Place, _Said](), dict[Place, _Heard]()
        self._sends, self._receipts = Counter[int](), Counter[int]()
        self._began, self._regrouped = 0.0, False

    def begin_row(self, agents: Iterable[int]) -> None:
        self._sends.clear()
        self._receipts.clear()
        self.unheard.update(agents)
        self._began, self._regrouped, self.problems = self.now, False, []
        if self.account:
            self.account.begin_row()

    def mark(self, receiver: int, marker: bytes = SILENT) -> None:
        if self.clock is None and not marker:  # there is nothing to count or to time
            self.post(self.ranks[receiver], marker)
            return
        with self.during("monitor"):
            super()._put(receiver, "marker", 0, marker)

    def send_between_rows(self, receiver: int, kind: Kind, values: ArrayLike | bytes) -> None:
        super().send(receiver, kind, values)

    async def marker_or(self, source: int, *kinds: Kind) -> bytes | tuple[Kind, np.ndarray]:
        """Between rows: the next marker from the source, or its message of one of these kinds."""
        frame = await self._take(source, "a row")
        assert frame is not None
        if len(frame) < frames.SHORT_HEADER:
            self.totals.received["monitor"] += len(frame)
            return frame
        return self._open(source, frame, kinds, None)

    def cost_of(self, agent: int) -> int:
        """The bytes of the agent's last frames to this party, beyond the roll call."""
        return sum(got.size for (peer, _), got in self._got.items() if peer == agent and got.kind is not HAS)

    @property
    def staleness(self) -> float:
        return max((said.movement.staleness for said in self._said.values() if said.movement), default=0.0)

    def send(
        self,
        to: int | Iterable[int],
        kind: Kind,
        values: ArrayLike | bytes,
        rows: np.ndarray | None = None,
        codec: str | Codec | None = None,
    ) -> np.ndarray:
        if self.phase != "predict":
            return super().send(to, kind, values, rows, codec)
        receivers = [to] if isinstance(to, int | np.integer) else to
        if kind.name in _ROLL and isinstance(values, bytes):
            for receiver in receivers:
                self._call_roll(int(receiver), kind, values)
            return np.frombuffer(values, np.uint8)
        given = np.frombuffer(values, np.uint8) if isinstance(values, bytes) else np.array(values, float)
        arrived = [self._say(int(receiver), kind, given, self._codec(kind, codec)) for receiver in receivers]
        return arrived[-1] if arrived else super().send([], kind, values, rows, codec)

    def _call_roll(self, receiver: int, kind: Kind, mask: bytes) -> None:
        """At first every agent is taken to have the row, and to be wanted."""
        place = self._place(self._sends, receiver)
        said = self._said.get(place)
        same = said.kind is kind and said.frame == mask if said else kind is not WANTED and not mask
        if self.off_air:  # under a budget, its silence looks like any other
            self.mark(receiver, SILENT if self.is_missed_later else OFF_AIR)
        elif self.problem:
            with self.during("monitor"):
                super().send(receiver, NEWS, json.dumps(self.problem).encode())
        elif same and not (kind is HAS and self._must_be_heard):
            self.mark(receiver)
        else:
            self._said[place] = _Said(kind, mask, _EVERY_ROW)
            values: np.ndarray = np.frombuffer(mask, np.uint8)
            if said and said.kind is kind is WANTS and len(mask) > 1:
                changes = np.flatnonzero(self._team(said.frame) != self._team(mask))
                kind, values = (CHANGES, changes) if 2 * len(changes) < len(mask) else (kind, values)
            frame = self._pack(kind, encode(self._codec(kind, None), values))
            self._put(receiver, kind.name, len(values), frame)

    def _team(self, mask: bytes) -> np.ndarray:
        return unpack_tightly(np.frombuffer(mask, np.uint8), self.parties - 1)

    @property
    def is_missed_later(self) -> bool:
        """Whether an agent's failure shows only when its heartbeat is due: its last values stand in."""
        if not self.thrifty or self.unheard[self.ranks[self.rank]] >= self.silent_rows:
            return False
        values = [said.movement for said in self._said.values() if said.kind is not HAS]
        absent = any(said.frame for said in self._said.values() if said.kind is HAS)
        return bool(values) and all(values) and not absent

    @property
    def _must_be_heard(self) -> bool:
        """With patience and no budget, each row's roll call is what finds the agents that are too slow."""
        overdue = self.unheard[self.ranks[self.rank]] >= self.silent_rows
        return overdue or (self.patience is not None and not self.thrifty)

    def _say(self, receiver: int, kind: Kind, given: np.ndarray, codec: Codec) -> np.ndarray:
        place, flat = self._place(self._sends, receiver), given.ravel()
        said = self._said.get(place)
        said = said if said and said.kind.name == kind.name and said.values.size == flat.size else None
        if not (said and math.isfinite(flat.sum())):  # the route and the shape have passed before
            self._check((receiver,), kind, given)
        movement, precise = said.movement if said else None, True
        if self.account and kind.form not in _STEERING:
            if said and movement:
                movement.see(flat)
                moved = movement.since(held := said.values.ravel())
                if self.off_air or not self.account.is_worth(moved, len(said.frame), self._regrouped):
                    movement.withhold(held)
                    self.mark(receiver)
                    return said.values
            movement, precise = movement or Movement(flat), self.account.ample
        payload = _encoded(flat, codec, precise)
        frame, arrived = self._pack(kind, payload), self._shaped(kind, decode(payload, codec))
        if self.thrifty and said and frame == said.frame:
            self.mark(receiver)
        else:
            self._put(receiver, kind.name, flat.size, frame)
        self._said[place] = _Said(kind, frame, arrived, movement)
        return arrived

    def _index(self, kind: Kind) -> int:
        """A kind is known by its name here, which is quicker than comparing all of it for every row."""
        if kind.name not in self._numbers:
            raise ProtocolError(f"{kind.name!r} is not among the protocol's `kinds`")
        numbers = self._numbers[kind.name]
        return numbers[0] if len(numbers) == 1 else self._kinds.index(kind)

    def _pack(self, kind: Kind, payload: frames.Payload) -> bytes:
        return frames.pack_short(self._index(kind), payload)

    def _put(self, receiver: int, kind: str, values: int, frame: bytes) -> None:
        if self.phase == "predict" and receiver == FUSION:
            self.unheard[self.ranks[self.rank]] = 0
        before = self.totals.sent["predict"]
        super()._put(receiver, kind, values, frame)
        if self.account:  # retries too
            self.account.balance -= self.totals.sent["predict"] - before

    async def _receive(
        self, source: int, kinds: Sequence[Kind], codec: str | Codec | None, seconds: float | None = None
    ) -> tuple[Kind, np.ndarray] | None:
        if self.phase != "predict":
            return await super()._receive(source, kinds, codec, seconds)
        place = self._place(self._receipts, source)
        if kinds[0].name in _ROLL:
            return await self._hear_roll(source, place, kinds, seconds)
        got = self._got.get(place)
        got = got if got and got.kind in kinds else None
        stands_in = self.thrifty and got is not None and got.kind.form not in _STEERING
        stands_in &= source != FUSION and self.unheard[place[0]] < self.silent_rows
        if stands_in and seconds is None:
            seconds = self.patience  # a frame that is late cannot be told from silence
        frame = await self._take(source, kinds[0].name, seconds)
        if frame:
            got = self._keep(source, place, frame, kinds)
        elif got and (stands_in or frame is not None):
            # The receiver knows of the silence when a frame would have come.
            self._wait_until(self._began + min(got.took, self.patience or math.inf))
        elif seconds is None:
            raise ProtocolError(f"{self._wait(source, kinds[0].name)}, who repeats another kind of message")
        else:
            return None
        return got.kind, self._shaped(got.kind, decode(got.payload, self._codec(got.kind, codec)))

    async def _hear_roll(
        self, source: int, place: Place, kinds: Sequence[Kind], seconds: float | None
    ) -> tuple[Kind, np.ndarray] | None:
        # Where later rows rely on this frame, it is waited for however long it takes.
        frame = await self._take(source, kinds[0].name, None if self.thrifty else seconds)
        if frame is None:
            return None
        if frame == OFF_AIR:
            self.totals.received["monitor"] += len(frame)
            self._wait_until(self._began + (self.patience or 0))
            return None
        if frame:
            number, payload = frames.unpack_short(frame, map(self._index, (*kinds, NEWS, CHANGES)))
            if self._kinds[number] is NEWS:
                self._enter(source, "monitor", NEWS.name, frame)
                self.problems.append(json.loads(payload.data))
                self.unheard[place[0]] = 0
                return None
            if self._kinds[number] is CHANGES:
                team = self._team(self._got[place].payload.data)
                team[decode(payload)] ^= True
                self._keep(source, place, frame, [CHANGES])
                self._got[place] = _Heard(WANTS, payload._replace(data=pack_tightly(team)))
            else:
                self._keep(source, place, frame, kinds)
            self._regrouped = source == FUSION
        if got := self._got.get(place):
            return got.kind, np.frombuffer(got.payload.data, np.uint8)
        return WANTS if source == FUSION else HAS, _EVERY_ROW

    def _keep(self, source: int, place: Place, frame: bytes, kinds: Sequence[Kind]) -> _Heard:
        kind, payload = self._unpack(source, frame, kinds)
        took = min(self.now - self._began, self._got[place].took if place in self._got else math.inf)
        got = self._got[place] = _Heard(kind, payload, len(frame), took)
        self.unheard[place[0]] = 0
        if self.account and source == FUSION:
            self.account.balance -= len(frame)
        return got

    def _open(
        self, source: int, frame: bytes, kinds: Sequence[Kind], codec: str | Codec | None
    ) -> tuple[Kind, np.ndarray]:
        kind, payload = self._unpack(source, frame, kinds)
        return kind, self._shaped(kind, decode(payload, self._codec(kind, codec)))

    def _unpack(self, source: int, frame: bytes, kinds: Sequence[Kind]) -> tuple[Kind, frames.Payload]:
        expected = {self._index(kind): kind for kind in kinds}
        number, payload = frames.unpack_short(frame, expected)
        if number not in expected:
            raise ProtocolError(f"{self._wait(source, kinds[0].name)}, but got another kind of message")
        self._enter(source, self.phase, expected[number].name, frame)
        return expected[number], payload

    def _enter(self, source: int, phase: str, kind: str, frame: bytes) -> None:
        self.events.append(Event(False, self.ranks[source], phase, self.round, kind, 0, len(frame)))

    def _place(self, counts: Counter[int], other: int) -> Place:
        if not 0 <= other < self.parties:
            self._wait(other, "a frame")  # refuses a rank that is no party's
        peer = self.ranks[other]
        counts[peer] += 1
        return peer, counts[peer]

    def _wait_until(self, time: float) -> None:
        if time > self.now:
            self.idle(time - self.now)


def _encoded(values: np.ndarray, codec: Codec, precise: bool) -> frames.Payload:
    """In a format that earns the short header, where one gives the same values or need not be `precise`."""
    if isinstance(codec, Integers) and len(values) <= _FEW_VOTES and (values < min(codec.levels, 128)).all():
        codec = Varints()
    elif isinstance(codec, Rounded) and len(values) <= _FEW_VALUES:
        step = 2.0 ** math.floor(math.log2(codec.step))
        steps = np.rint(values / step)
        if (furthest := max(map(abs, steps.tolist()), default=0)) <= 2**24:  # as floats hold them exactly
            values, codec = steps * step, F16 if furthest <= 2**11 and 2**-14 <= step <= 16 else F32
    # Outputs are in standard units, where float16 is fine enough. Columns as they are may not be.
    if not precise and isinstance(codec, Floats) and np.abs(values).max(initial=0) < 64:
        codec = F16
    return encode(codec, values)
