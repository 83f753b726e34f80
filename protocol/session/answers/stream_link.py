"""A link for streams. The exchange of a batch runs over it once a row, and it leaves out what repeats.

A frame is known by its two ends and its place among the row's frames between them. So protocols need no code
for silence.

- The handshake ends with a rehearsal on a blank row, which shows each place and what it costs.
- The roll call (who has the row, and who is wanted) is silent while it stays the same. When a large team
  changes, only the changes are sent. An agent that has been silent for long answers it aloud.
- Under a limit of bits the roll call stays as it was rehearsed, and any other frame may be left out. Then the
  last values stand in, if they are better than none. Otherwise the agent is absent, or, where the receiver
  cannot do without a frame, the rehearsal's stands in.

No transport can know that nothing will come, so a silent sender posts an empty marker. Markers are the
simulation's own traffic, in the phase `monitor`.
"""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from colonnade.protocol.session import driver
from colonnade.protocol.session.answers.silence import FEWEST_SILENT_ROWS, Account, Held, Movement, RowCost
from colonnade.protocol.session.answers.summed import WANTED
from colonnade.protocol.session.answers.totals import Totals
from colonnade.protocol.session.handshake import NEWS
from colonnade.protocol.session.masks import pack_tightly, unpack_tightly
from colonnade.protocol.session.prediction import HAS, STILL, WANTS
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
from colonnade.protocol.wire.waiting import Deadline

COST = Kind("cost of a row", "up", "control")
GRANT = Kind("allowance", "down", "control")
CHANGES = Kind("changes of team", "down", "control")  # the agents that have joined or left
DEALT = Kind("row", "down", "bytes")

SILENT, OFF_AIR = b"", b"\0"  # markers are shorter than any frame
_ROLL = {kind.name for kind in (HAS, WANTS, WANTED, STILL)}
_STEERING = ("control", "bytes")
_FEW_VOTES = 4  # up to so many, a byte each and a short header beat packed bits and a full one
_FEW_VALUES = 8  # up to so many, plain floats beat a table of frequencies

Place = tuple[int, int]  # the other end's rank, and how many frames of the row came before


@dataclass(eq=False, slots=True)
class _Said:
    kind: Kind
    size: int  # of the values
    held: Held
    blank: np.ndarray  # what the sender has to say of a row that it lacks
    arrived: np.ndarray  # and that, as it arrives
    movement: Movement | None = None


@dataclass(eq=False, slots=True)
class _Heard:
    kind: Kind
    held: Held
    blank: np.ndarray
    last: np.ndarray
    took: float = math.inf  # the least virtual seconds after the row's start in which a frame has come


class StreamLink(Link):
    def __init__(self, rank: int, agents: int, post: Post) -> None:
        super().__init__(rank, agents + 1, post, (*driver.KINDS, COST, GRANT, CHANGES, DEALT))
        self.totals = Totals(self)
        self.account: Account | None = None  # under a limit
        self.off_air = self.lacks = False  # whether this agent has failed, or has no values, for this row
        self.problem: str | None = None  # why this agent cannot read this row
        self.problems: list[str] = []  # at the fusion rank, those of this row
        self.unheard = Counter[int]()  # rows since each agent's last frame
        self.cost = RowCost()  # as rehearsed
        self._said, self._got = dict[Place, _Said](), dict[Place, _Heard]()
        self._roll = dict[tuple[bool, Place], tuple[Kind, bytes]]()  # its last masks, sent and received
        self._rehearsed_roll = self._roll
        self._sends, self._receipts = Counter[int](), Counter[int]()
        self._began, self._row, self._rehearsing = 0.0, 0, False

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Inside, rows are part of the handshake. The first gives typical values, and the last blank ones."""
        self._said, self._got, self._roll = {}, {}, {}
        self._rehearsing, self.account, self.cost, self._row = True, None, RowCost(), 0
        yield
        self._rehearsing, self._row, self._rehearsed_roll, self._roll = False, 0, self._roll, {}

    def limit(self, account: Account) -> None:
        self.account, self._roll = account, self._rehearsed_roll

    def begin_row(self, agents: Iterable[int]) -> None:
        self._sends.clear()
        self._receipts.clear()
        self.unheard.update(() if self._rehearsing else agents)
        self._began, self._row, self.problems = self.now, self._row + 1, []
        if self.account:
            self.account.begin_row(self._row)

    def mark(self, receiver: int, marker: bytes = SILENT) -> None:
        if self.clock is None and not marker:  # there is nothing to count or to time
            self.post(self.ranks[receiver], marker)
            return
        with self.during("monitor"):
            super()._put(receiver, "marker", 0, marker)

    async def marker_or(self, source: int, *kinds: Kind) -> bytes | tuple[Kind, np.ndarray]:
        """Between rows: the next marker from the source, or its message of one of these kinds."""
        frame = await self._take(source, "a row")
        assert frame is not None
        if len(frame) < frames.SHORT_HEADER:
            self.totals.received["monitor"] += len(frame)
            return frame
        return self._open(source, frame, kinds, None)

    @property
    def senders(self) -> set[int]:
        """Who sent this party values in the rehearsal."""
        return {peer for peer, _ in self._got}

    @property
    def counts(self) -> bool:
        """Under a limit, whether any of this party's values were used for this row."""
        rows = self.account.silent_rows if self.account else 0
        return any(said.held.stands(self._row, rows) for said in self._said.values())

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
        place = True, self._place(self._sends, receiver)
        last = self._roll.get(place)
        same = last == (kind, mask) if last else kind is not WANTED and not mask
        if self.off_air:  # under a limit, its silence looks like any other
            self.mark(receiver, SILENT if self.account else OFF_AIR)
        elif self.problem and kind is HAS:
            with self.during("monitor"):
                super().send(receiver, NEWS, json.dumps(self.problem).encode())
        elif same and not (kind is HAS and self._must_be_heard):
            self.mark(receiver)
        else:
            told, values = kind, np.array(list(mask), int)
            if last and last[0] is kind is WANTS and len(mask) > 1:
                changes = np.flatnonzero(self._team(last[1]) != self._team(mask))
                told, values = (CHANGES, changes) if 2 * len(changes) < len(mask) else (told, values)
            frame = self._pack(told, encode(self._codec(told, None), values))
            if self._put_if_paid(receiver, told, len(values), frame):
                self._roll[place] = kind, mask

    def _team(self, mask: bytes) -> np.ndarray:
        return unpack_tightly(np.frombuffer(mask, np.uint8), self.parties - 1)

    @property
    def _must_be_heard(self) -> bool:
        """With patience, each row's roll call is what finds the agents that are too slow."""
        overdue = self.unheard[self.ranks[self.rank]] >= FEWEST_SILENT_ROWS
        return not self.account and (overdue or self.patience is not None)

    def _say(self, receiver: int, kind: Kind, given: np.ndarray, codec: Codec) -> np.ndarray:
        place, flat, account = self._place(self._sends, receiver), given.ravel(), self.account
        said = self._said.get(place)
        said = said if said and said.kind.name == kind.name else None
        if not (said and said.size == flat.size and math.isfinite(flat.sum())):  # or it has passed before
            self._check((receiver,), kind, given)
        payload = _encoded(flat, codec, account is None or account.precise)
        frame, arrived = self._pack(kind, payload), decode(payload, codec)
        if account and said:
            if not self._has_news(account, said, flat, len(frame)):
                self.mark(receiver)
            elif self._put_if_paid(receiver, kind, flat.size, frame):
                said.held.take(arrived, self._row)
                return self._shaped(kind, arrived)
            stands = said.held.stands(self._row, account.silent_rows)
            if said.movement and not self.lacks and flat.size == said.size:
                said.movement.withhold(said.held.values if stands else said.held.typical)
            return self._shaped(kind, said.held.values if stands else said.arrived)
        self._put(receiver, kind.name, flat.size, frame)
        if self._rehearsing and said:
            said.blank, said.arrived = flat, arrived
        elif self._rehearsing:
            self._said[place] = _Said(kind, flat.size, Held(arrived), flat, arrived)
            short = len(self._pack(kind, _encoded(flat, codec, precise=False)))
            self.cost = RowCost(
                *np.add(self.cost, [len(frame), short, len(frame) * (kind.form in _STEERING)]).tolist()
            )
        return self._shaped(kind, arrived)

    def _has_news(self, account: Account, said: _Said, values: np.ndarray, size: int) -> bool:
        if self.off_air or (self.lacks and np.array_equal(values, said.blank)):
            return False
        if values.size != said.size:
            return True
        held, said.movement = said.held, said.movement or Movement(said.held.typical)
        said.movement.see(values)
        stands = held.stands(self._row, account.silent_rows)
        overdue = not held.frames or 2 * self.unheard[self.ranks[self.rank]] > account.silent_rows
        moved = math.inf if overdue else said.movement.since(held.values if stands else held.typical)
        return account.is_worth(moved, size)

    def _put_if_paid(self, receiver: int, kind: Kind, values: int, frame: bytes) -> bool:
        """Returns whether the frame got through. Retries stop where the account does."""
        most = self.account.balance if self.account else math.inf
        if not (arrives := len(frame) <= most and self._put(receiver, kind.name, values, frame, most)):
            self.mark(receiver)
        return arrives

    def _index(self, kind: Kind) -> int:
        """A kind is known by its name here, which is quicker than comparing all of it for every row."""
        if kind.name not in self._numbers:
            raise ProtocolError(f"{kind.name!r} is not among the protocol's `kinds`")
        numbers = self._numbers[kind.name]
        return numbers[0] if len(numbers) == 1 else self._kinds.index(kind)

    def _pack(self, kind: Kind, payload: frames.Payload) -> bytes:
        return frames.pack_short(self._index(kind), payload)

    def _put(self, receiver: int, kind: str, values: int, frame: bytes, most: float = math.inf) -> bool:
        if self.phase != "predict":
            return super()._put(receiver, kind, values, frame, most)
        if self._rehearsing:
            with self.during("setup"):
                return super()._put(receiver, kind, values, frame)
        before = self.totals.sent["predict"]
        arrives = super()._put(receiver, kind, values, frame, most)
        if arrives and (receiver == FUSION or self.account):
            self.unheard[self.ranks[self.rank]] = 0
        if self.account:  # retries too
            self.account.balance -= self.totals.sent["predict"] - before
        return arrives

    async def _receive(
        self, source: int, kinds: Sequence[Kind], codec: str | Codec | None, deadline: Deadline | None = None
    ) -> tuple[Kind, np.ndarray] | None:
        if self.phase != "predict":
            return await super()._receive(source, kinds, codec, deadline)
        place, account, optional = self._place(self._receipts, source), self.account, deadline is not None
        deadline = None if self._rehearsing else deadline
        if kinds[0].name in _ROLL:  # where later rows rely on it, it is waited for however long it takes
            return await self._hear_roll(source, place, kinds, None if account else deadline)
        got = self._got.get(place)
        got = got if got and got.kind in kinds else None
        if account and got and self.patience:  # a frame that is late cannot be told from silence
            deadline = deadline or self.deadline()
        if frame := await self._take(source, kinds[0].name, deadline):
            return self._keep(place, got, *self._open(source, frame, kinds, codec))
        if account and got:
            if got.took < math.inf:  # the receiver knows of the silence when a frame would have come
                self._wait_until(self._began + min(got.took, self.patience or math.inf))
            if got.held.stands(self._row, account.silent_rows):
                return got.kind, got.last.copy()
            if not optional:
                return got.kind, got.blank.copy()
        elif not optional:
            raise ProtocolError(f"{self._wait(source, kinds[0].name)}, who repeats another kind of message")
        return None

    def _keep(
        self, place: Place, got: _Heard | None, kind: Kind, values: np.ndarray
    ) -> tuple[Kind, np.ndarray]:
        self.unheard[place[0]] = 0
        if self._rehearsing:
            got = self._got[place] = got or _Heard(kind, Held(values.flatten()), values, values)
            got.blank = values.copy()
        elif self.account and got and got.kind == kind:
            got.held.take(values.flatten(), self._row)
            got.last, got.took = values.copy(), min(got.took, self.now - self._began)
        return kind, values

    async def _hear_roll(
        self, source: int, place: Place, kinds: Sequence[Kind], deadline: Deadline | None
    ) -> tuple[Kind, np.ndarray] | None:
        frame = await self._take(source, kinds[0].name, deadline)
        if frame is None:
            return None
        if frame == OFF_AIR:
            self.totals.received["monitor"] += len(frame)
            self._wait_until(self._began + (self.patience or 0))
            if self._rehearsing:  # and so for good
                self._roll[False, place] = HAS, pack_tightly(np.zeros(1, bool))
            return None
        kind, mask = self._roll.get((False, place)) or (WANTS if source == FUSION else HAS, b"")
        if frame:
            self.unheard[place[0]] = 0
            number, payload = frames.unpack_short(frame, map(self._index, (*kinds, NEWS, CHANGES)))
            if self._kinds[number] is NEWS:
                self._enter(source, "monitor", NEWS.name, frame)
                self.problems.append(json.loads(payload.data))
                return (kind, np.frombuffer(mask, np.uint8)) if self.account else None
            if self._kinds[number] is CHANGES:
                team = self._team(mask)
                team[decode(self._unpack(source, frame, [CHANGES])[1])] ^= True
                mask = pack_tightly(team)
            else:
                kind, mask = self._unpack(source, frame, kinds)[0], payload.data
            self._roll[False, place] = kind, mask
        return kind, np.frombuffer(mask, np.uint8)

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
        phase = "setup" if self._rehearsing and phase == "predict" else phase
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
