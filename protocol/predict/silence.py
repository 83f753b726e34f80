"""Silence: what a stream's link leaves out. The exchange of a batch runs once a row, and repeats much.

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
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass

import numpy as np

from colonnade.errors import InputError
from colonnade.protocol.predict import exchange
from colonnade.protocol.predict.allowances import Account, Held, Movement, RowCost
from colonnade.protocol.predict.exchange import HAS, STILL, WANTS
from colonnade.protocol.predict.summed import WANTED
from colonnade.protocol.session.handshake import NEWS
from colonnade.protocol.session.job import FEWEST_SILENT_ROWS
from colonnade.protocol.wire import (
    F16,
    F32,
    FUSION,
    Codec,
    Deadline,
    Floats,
    Integers,
    Kind,
    Link,
    ProtocolError,
    Rounded,
    Varints,
    decode,
    encode,
    frames,
    pack_tightly,
    unpack_tightly,
)

COST = Kind("cost of a row", "up", "control")
GRANT = Kind("allowance", "down", "control")
CHANGES = Kind("changes of team", "down", "control")  # the agents that have joined or left
DEALT = Kind("row", "down", "bytes")

KINDS = (*exchange.KINDS, COST, GRANT, CHANGES, DEALT)
SILENT, OFF_AIR, BAD_ROW = b"", b"\0", b"\1"  # markers are shorter than any frame
_ROLL = {kind.name for kind in (HAS, WANTS, WANTED, STILL)}
_STEERING = ("control", "bytes")
_FEW_VOTES = 4  # up to so many, a byte each and a short header beat packed bits and a full one
_FEW_VALUES = 8  # up to so many, plain floats beat a table of frequencies. One row never has such a table

Place = tuple[int, int]  # the other end's rank, and how many frames of the row came before


@dataclass(eq=False, slots=True)
class _Said:
    kind: Kind
    codec: Codec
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


class Silence:
    """The link's `policy`, from its first frame on."""

    def __init__(self, link: Link) -> None:
        self.link, link.policy = link, self
        self.account: Account | None = None  # under a limit
        self.off_air = self.lacks = False  # whether this agent has failed, or has no values, for this row
        # For each row of this turn, why an agent cannot read it. The fusion rank gathers those of all.
        self.problems: list[list[str]] = [[]]
        self.relayed: np.ndarray | None = None  # for this row, the values that the agent's firmware sent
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

    def begin_row(self, agents: Iterable[int], rows: int = 1) -> None:
        """Several `rows` that are sent together count as one."""
        self._sends.clear()
        self._receipts.clear()
        self.unheard.update(() if self._rehearsing else agents)
        self._began, self._row, self.problems = self.link.now, self._row + 1, [[] for _ in range(rows)]
        if self.account:
            self.account.begin_row(self._row)

    def mark(self, receiver: int, marker: bytes = SILENT) -> None:
        if self.link.clock is None and not marker:  # there is nothing to count or to time
            self.link.post(self.link.ranks[receiver], marker)
            return
        with self.link.during("monitor"):
            self.link.put(receiver, "marker", 0, marker)

    async def marker_or(self, source: int, *kinds: Kind) -> bytes | tuple[Kind, np.ndarray]:
        """Between rows: the next marker from the source, or its message of one of these kinds."""
        frame = await self.link.take(source, "a row")
        assert frame is not None
        if len(frame) < frames.SHORT_HEADER:
            self.link.totals.received["monitor"] += len(frame)
            return frame
        return self.link.open(source, frame, kinds)

    def values_in(self, frame: bytes) -> np.ndarray:
        """Of a frame that this agent's firmware made. It must be like the one that was rehearsed."""
        if len(self._said) != 1:
            raise InputError("this protocol's agents do not answer with one frame, so give their readings")
        (said,) = self._said.values()
        expected = self.link.number(said.kind)
        with suppress(frames.FrameError, ValueError, IndexError):
            number, payload = frames.unpack_short(frame, [expected or 0])
            values = decode(payload, said.codec)
            if number == expected and values.size == said.size and np.isfinite(values).all():
                return values.astype(float)
        raise InputError(f"the frame {frame[:40].hex()} is damaged, or not this agent's")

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

    def send(self, receivers: Sequence[int], kind: Kind, values: np.ndarray, codec: Codec) -> np.ndarray:
        if kind.name not in _ROLL or values.dtype != np.uint8:
            return [self._say(receiver, kind, values.copy(), codec) for receiver in receivers][-1]
        for receiver in receivers:
            self._call_roll(receiver, kind, values.tobytes())
        return values

    def _call_roll(self, receiver: int, kind: Kind, mask: bytes) -> None:
        """At first every agent is taken to have the row, and to be wanted."""
        place = True, self._place(self._sends, receiver)
        last = self._roll.get(place)
        same = last == (kind, mask) if last else kind is not WANTED and not mask
        if kind is HAS and any(self.problems) and not self.off_air:
            self.mark(receiver, BAD_ROW)
            with self.link.during("monitor"):
                self.link.send(receiver, NEWS, json.dumps(self.problems).encode())
            if all(self.problems):
                return
        if self.off_air:  # under a limit, its silence looks like any other
            self.mark(receiver, SILENT if self.account else OFF_AIR)
        elif same and not (kind is HAS and self._must_be_heard):
            self.mark(receiver)
        else:
            told, values = kind, np.array(list(mask), int)
            if last and last[0] is kind is WANTS and len(mask) > 1 and len(self.problems) == 1:
                changes = np.flatnonzero(self._team(last[1]) != self._team(mask))
                told, values = (CHANGES, changes) if 2 * len(changes) < len(mask) else (told, values)
            frame = self.link.pack(told, encode(self.link.codec_for(told, None), values))
            if self._put(receiver, told, len(values), frame):
                self._roll[place] = kind, mask

    def _team(self, mask: bytes) -> np.ndarray:
        return unpack_tightly(np.frombuffer(mask, np.uint8), self.link.parties - 1)

    @property
    def _must_be_heard(self) -> bool:
        """With patience, each row's roll call is what finds the agents that are too slow."""
        overdue = self.unheard[self.link.ranks[self.link.rank]] >= FEWEST_SILENT_ROWS
        return not self.account and (overdue or self.link.patience is not None)

    def _say(self, receiver: int, kind: Kind, given: np.ndarray, codec: Codec) -> np.ndarray:
        given = given if self.relayed is None else self.relayed[: given.size].reshape(given.shape)
        place, flat, account = self._place(self._sends, receiver), given.ravel(), self.account
        said = self._said.get(place)
        said = said if said and said.kind.name == kind.name else None
        if not (said and said.size == flat.size and math.isfinite(flat.sum())):  # or it has passed before
            self.link.check((receiver,), kind, given)
        payload = _encoded(flat, codec, account is None or account.precise)
        frame, arrived = self.link.pack(kind, payload), decode(payload, codec)
        if account and said:
            if not self._has_news(account, said, flat, len(frame)):
                self.mark(receiver)
            elif self._put(receiver, kind, flat.size, frame):
                said.held.take(arrived, self._row)
                return self.link.shaped(kind, arrived)
            stands = said.held.stands(self._row, account.silent_rows)
            if said.movement and not self.lacks and flat.size == said.size:
                said.movement.withhold(said.held.values if stands else said.held.typical)
            return self.link.shaped(kind, said.held.values if stands else said.arrived)
        self._put(receiver, kind, flat.size, frame)
        if self._rehearsing and said:
            said.blank, said.arrived = flat, arrived
        elif self._rehearsing:
            self._said[place] = _Said(kind, codec, flat.size, Held(arrived), flat, arrived)
            short = len(self.link.pack(kind, _encoded(flat, codec, precise=False)))
            self.cost = RowCost(
                *np.add(self.cost, [len(frame), short, len(frame) * (kind.form in _STEERING)]).tolist()
            )
        return self.link.shaped(kind, arrived)

    def _has_news(self, account: Account, said: _Said, values: np.ndarray, size: int) -> bool:
        if self.off_air or (self.lacks and np.array_equal(values, said.blank)):
            return False
        if values.size != said.size:
            return True
        held, said.movement = said.held, said.movement or Movement(said.held.typical)
        said.movement.see(values)
        stands = held.stands(self._row, account.silent_rows)
        overdue = not held.frames or 2 * self.unheard[self.link.ranks[self.link.rank]] > account.silent_rows
        moved = math.inf if overdue else said.movement.since(held.values if stands else held.typical)
        return account.is_worth(moved, size)

    async def receive(
        self, source: int, kinds: Sequence[Kind], codec: str | Codec | None, deadline: Deadline | None
    ) -> tuple[Kind, np.ndarray] | None:
        place, account, optional = self._place(self._receipts, source), self.account, deadline is not None
        deadline = None if self._rehearsing else deadline
        if kinds[0].name in _ROLL:  # where later rows rely on it, it is waited for however long it takes
            return await self._hear_roll(source, place, kinds, None if account else deadline)
        got = self._got.get(place)
        got = got if got and got.kind in kinds else None
        if account and got and self.link.patience:  # a frame that is late cannot be told from silence
            deadline = deadline or self.link.deadline()
        if frame := await self.link.take(source, kinds[0].name, deadline):
            return self._keep(place, got, *self._open(source, frame, kinds, codec))
        if account and got:
            if got.took < math.inf:  # the receiver knows of the silence when a frame would have come
                self._wait_until(self._began + min(got.took, self.link.patience or math.inf))
            if got.held.stands(self._row, account.silent_rows):
                return got.kind, got.last.copy()
            if not optional:
                return got.kind, got.blank.copy()
        elif not optional:
            raise ProtocolError(
                f"{self.link.wait(source, kinds[0].name)}, who repeats another kind of message"
            )
        return None

    def _keep(
        self, place: Place, got: _Heard | None, kind: Kind, values: np.ndarray
    ) -> tuple[Kind, np.ndarray]:
        if self._rehearsing:
            got = self._got[place] = got or _Heard(kind, Held(values.flatten()), values, values)
            got.blank = values.copy()
        elif self.account and got and got.kind == kind:
            got.held.take(values.flatten(), self._row)
            got.last, got.took = values.copy(), min(got.took, self.link.now - self._began)
        return kind, values

    async def _hear_roll(
        self, source: int, place: Place, kinds: Sequence[Kind], deadline: Deadline | None
    ) -> tuple[Kind, np.ndarray] | None:
        if (frame := await self.link.take(source, kinds[0].name, deadline)) is None:
            return None
        if frame == OFF_AIR:
            self.link.totals.received["monitor"] += len(frame)
            self._wait_until(self._began + (self.link.patience or 0))
            if self._rehearsing:  # and so for good
                self._roll[False, place] = HAS, pack_tightly(np.zeros(1, bool))
            return None
        kind, mask = self._roll.get((False, place)) or (WANTS if source == FUSION else HAS, b"")
        if frame == BAD_ROW:
            self.link.totals.received["monitor"] += len(frame)
            self.unheard[place[0]] = 0
            with self.link.during("monitor"):
                theirs = json.loads((await self.link.receive(source, NEWS)).tobytes())
            self.problems = [known + new for known, new in zip(self.problems, theirs, strict=True)]
            if not all(theirs):
                return await self._hear_roll(source, place, kinds, deadline)
            return (kind, np.frombuffer(mask, np.uint8)) if self.account else None
        if frame:
            told, values = self._open(source, frame, [*kinds, CHANGES])
            if told is CHANGES:
                team = self._team(mask)
                team[values] ^= True
                mask = pack_tightly(team)
            else:
                kind, mask = told, values.astype(np.uint8).tobytes()
            self._roll[False, place] = kind, mask
        return kind, np.frombuffer(mask, np.uint8)

    def _open(
        self, source: int, frame: bytes, kinds: Sequence[Kind], codec: str | Codec | None = None
    ) -> tuple[Kind, np.ndarray]:
        self.unheard[self.link.ranks[source]] = 0
        with self._counting():
            return self.link.open(source, frame, kinds, codec)

    def _put(self, receiver: int, kind: Kind, values: int, frame: bytes) -> bool:
        """Returns whether the frame got through. Under a limit, retries stop where the account does."""
        link, most = self.link, self.account.balance if self.account else math.inf
        before = link.totals.sent["predict"]
        with self._counting():
            arrives = len(frame) <= most and link.put(receiver, kind.name, values, frame, most)
        if self.account:
            self.account.balance -= link.totals.sent["predict"] - before
        if not arrives:
            self.mark(receiver)
        elif not self._rehearsing and (receiver == FUSION or self.account):
            self.unheard[link.ranks[link.rank]] = 0
        return arrives

    def _counting(self) -> AbstractContextManager[None]:
        return self.link.during("setup") if self._rehearsing else nullcontext()

    def _place(self, counts: Counter[int], other: int) -> Place:
        if not 0 <= other < self.link.parties:
            self.link.wait(other, "a frame")  # refuses a rank that is no party's
        peer = self.link.ranks[other]
        counts[peer] += 1
        return peer, counts[peer]

    def _wait_until(self, time: float) -> None:
        if time > self.link.now:
            self.link.idle(time - self.link.now)


def _encoded(values: np.ndarray, codec: Codec, precise: bool) -> frames.Payload:
    """In a format that earns the short header, where one gives the same values or need not be `precise`."""
    if isinstance(codec, Integers) and len(values) <= _FEW_VOTES and codec.levels <= 128:
        codec = Varints() if (values < codec.levels).all() else codec
    elif isinstance(codec, Rounded):
        tabled = [encode(codec, values)] if len(values) > max(_FEW_VALUES, codec.width) else []
        step = 2.0 ** math.floor(math.log2(codec.step))
        steps = np.rint(values / step)
        if (furthest := max(map(abs, steps.tolist()), default=0)) > 2**24:  # as `Rounded` would clip them
            steps = steps.clip(-(2**24), 2**24)
        values, codec = steps * step, F16 if furthest <= 2**11 and 2**-14 <= step <= 16 else F32
        if tabled:
            return min(encode(codec, values), *tabled, key=lambda payload: len(payload.data))
    # Outputs are in standard units, where float16 is fine enough. Columns as they are may not be.
    if not precise and isinstance(codec, Floats) and np.abs(values).max(initial=0) < 64:
        codec = F16
    return encode(codec, values)
