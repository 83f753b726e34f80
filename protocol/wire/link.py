"""One party's end of the wire. Every frame is encoded, checked and counted here, and nowhere else.

The link does no I/O. Sending hands a frame to the transport's `post`, which never waits for the
receiver's turn. Receiving suspends the party's coroutine with a `Wait`, which the transport answers.
Under a clock both pass through it, and it decides when a frame arrives and when a wait is given up.
"""

import math
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from colonnade.errors import InputError
from colonnade.protocol.wire import frames
from colonnade.protocol.wire.codecs import (
    F32,
    F64,
    Codec,
    Integers,
    Raw,
    Varints,
    decode,
    encode,
    parse_codec,
)
from colonnade.protocol.wire.kinds import FUSION, Kind, describe
from colonnade.protocol.wire.ledger import BUDGETED, RESERVED, RETRY, Budget, Event, Totals, kept_apart

Post = Callable[[int, bytes], None]
Tap = Callable[[tuple[int, ...], Kind, np.ndarray, np.ndarray | None], None]  # receivers, kind, values, rows
_named_codec = cache(parse_codec)


@dataclass(frozen=True)
class Wait:
    """A party's request for the next frame from `source`."""

    rank: int
    source: int
    kind: str
    round: int

    def __await__(self) -> Generator["Wait", bytes, bytes]:
        return (yield self)

    def __str__(self) -> str:
        waiter, source = describe(self.rank), describe(self.source)
        return f"{waiter} waits for {self.kind!r} from {source} in round {self.round}"


Start = Callable[[int, Post], Coroutine[Wait, bytes | None, Any]]  # rank and its post -> that rank's party


class Deadline(NamedTuple):
    time: float
    patient: bool = False  # it is the run's patience, which does not run while healthy parties' frames travel


class Timekeeper(Protocol):
    """One party's end of the clock. Ranks are those of the whole job."""

    now: float
    patience: float | None

    def send(self, event: Event, frame: bytes, most: float = ...) -> tuple[list[int], bool]:
        """Returns the bytes of each retry, and whether it got through within `most` bytes in all."""

    def sent(self) -> None:
        """Called once the frame is counted. A party may crash here."""

    async def take(
        self, wait: Wait, sources: Sequence[int], deadline: Deadline | None, keep_late: bool = False
    ) -> tuple[int, bytes] | None:
        """The first frame from any of the sources. None if that is past the deadline, or never comes."""

    def idle(self, seconds: float) -> None: ...

    def work(self, seconds: float) -> None:
        """Take the time of a fit that lasts so long at a healthy party."""

    async def begin_round(self) -> None:
        """An agent may be offline for it."""


class ProtocolError(Exception):
    """A protocol broke a rule of the wire."""


@dataclass(frozen=True)
class Terms:
    """What all parties agree on before training, and so never send."""

    rows: int = 0
    width: int = 1  # real values a row
    classes: int = 0
    codec: Codec = F32


@lru_cache(maxsize=16)  # in one process, every party asks for the same tree
def _tree(
    uplinks: tuple[int, ...], ranks: Sequence[int], team: tuple[int, ...]
) -> tuple[dict[int, int], dict[int, list[int]]]:
    """Each member's nearest member on its route, and the other way round."""
    members = {ranks[rank]: rank for rank in (FUSION, *team)}
    parents, children = {}, {rank: list[int]() for rank in members.values()}
    for rank in team:
        node = uplinks[ranks[rank]]
        while node not in members:
            node = uplinks[node]
        parents[rank] = members[node]
        children[members[node]].append(rank)
    return parents, children


class RowPolicy(Protocol):
    """In a stream, it decides which frames of a row are sent, and what stands in for the others."""

    def send(self, receivers: Sequence[int], kind: Kind, values: np.ndarray, codec: Codec) -> np.ndarray: ...

    async def receive(
        self, source: int, kinds: Sequence[Kind], codec: str | Codec | None, deadline: Deadline | None
    ) -> tuple[Kind, np.ndarray] | None: ...


class Link:
    def __init__(
        self, rank: int, parties: int, post: Post, kinds: Iterable[Kind], holder: int | None = None
    ) -> None:
        self.rank, self.parties, self.holder = rank, parties, holder  # for `holder`, see `kept_apart`
        self.phase, self.round = "setup", 0
        self.terms = Terms()
        self.events: list[Event] = []
        self.totals, self.budget = Totals(), Budget(enforced=rank == FUSION)
        self.policy: RowPolicy | None = None  # a stream's, whose frames also have the short header
        self.last_sample: np.ndarray | None = None  # for an audit of a message that does not name its rows
        self.tap: Tap | None = None  # is shown what this party sends, as it will arrive
        self.heard: list[bytes] | None = None  # if a list, it keeps the frames that arrive
        self.post, self.clock = post, cast(Timekeeper | None, None)
        self.ranks: Sequence[int] = range(parties)  # in the whole job, of those that it is `among`
        self.dead: frozenset[int] = frozenset()  # at the fusion rank, those that crashed under a clock
        self.uplinks: tuple[int, ...] | None = None  # in a graph, each party's next hop to the fusion rank
        self.masks: Any = None  # this party's keys, while the session masks its sums
        self._kinds: list[Kind] = []
        self._numbers: dict[str, list[int]] = {}  # by name, which a protocol may share with the session
        self._declare(kinds)
        self._lost: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}

    def agree(self, terms: Terms, kinds: Sequence[Kind]) -> None:
        """Take on a protocol's terms and message kinds."""
        self.terms, names = terms, [kind.name for kind in kinds]
        if len(set(names)) < len(names):
            raise InputError(f"a protocol's message kinds need distinct names, but are: {', '.join(names)}")
        if reserved := [name for name in names if name.startswith(RESERVED)]:
            raise InputError(
                f"the message kind {reserved[0]!r} needs another name: the ledger reserves those that begin "
                f"with {', '.join(map(repr, RESERVED))}"
            )
        self._declare(kinds)

    @contextmanager
    def during(self, phase: str) -> Iterator[None]:
        before, self.phase = self.phase, phase
        try:
            yield
        finally:
            self.phase = before

    @contextmanager
    def predicting(self) -> Iterator[None]:
        """The run's codec is for training: rounded to its batch, a row's answer would not be its own."""
        before = self.terms
        self.terms = replace(before, rows=0, codec=F64 if before.codec == F64 else F32)
        try:
            yield
        finally:
            self.terms = before

    @contextmanager
    def among(self, agents: Sequence[int] | None) -> Iterator[None]:
        """Inside, there are only these agents, and their ranks run from 1. None leaves all as they are."""
        before = self.rank, self.parties, self.ranks
        if agents is not None:
            team = [FUSION, *agents]
            self.rank, self.parties = team.index(self.rank), len(team)
            self.ranks = tuple(self.ranks[rank] for rank in team)
        try:
            yield
        finally:
            self.rank, self.parties, self.ranks = before

    def tree(self, team: Sequence[int]) -> tuple[int | None, list[int]]:
        """This party's parent and children, when a sum over the team is added up along the routes."""
        if self.uplinks is None:
            return (None, list(team)) if self.rank == FUSION else (FUSION, [])
        parents, children = _tree(self.uplinks, self.ranks, tuple(team))
        return parents.get(self.rank), list(children[self.rank])

    def forget_feedback(self) -> None:
        self._lost.clear()

    @property
    def now(self) -> float:
        """Virtual seconds. Without a clock no time passes."""
        return self.clock.now if self.clock else 0.0

    @property
    def patience(self) -> float | None:
        return self.clock.patience if self.clock else None

    def idle(self, seconds: float) -> None:
        if self.clock:
            self.clock.idle(seconds)

    def echo(self) -> "Link":
        """A link like this one whose frames go nowhere, for going through an exchange again in private."""
        link = Link(self.rank, self.parties, lambda *_: None, self._kinds)
        link.phase, link.terms = "monitor", self.terms
        return link

    def size(self, kind: Kind, count: int, codec: str | Codec | None = None) -> int:
        """The longest that a frame of `count` rows, or of so many values in a form without rows, can be."""
        values = count * kind.row_width(self.terms.width) if kind.form in ("rows", "votes") else count
        return frames.HEADER + self.codec_for(kind, codec).size(values)

    def send(
        self,
        to: int | Iterable[int],
        kind: Kind,
        values: ArrayLike | bytes,
        rows: np.ndarray | None = None,
        codec: str | Codec | None = None,
    ) -> np.ndarray:
        """Send one frame to each receiver, and return the values as they will decode them.

        `rows` says which training rows the values belong to, for error feedback and audits. It is not sent.
        """
        receivers = tuple(map(int, to)) if isinstance(to, Iterable) else (int(to),)
        codec = self.codec_for(kind, codec)
        given = np.frombuffer(values, np.uint8) if isinstance(values, bytes) else np.asarray(values, float)
        if self.policy and receivers and self.phase == "predict":
            return self.policy.send(receivers, kind, given, codec)
        self.check(receivers, kind, given)
        array = self.shaped(kind, given.ravel())
        feedback = (codec.feedback or kind.feedback) and kind.form == "rows" and self.terms.rows
        if feedback:
            if (kind.name, receivers) not in self._lost:
                self._lost[kind.name, receivers] = np.zeros((self.terms.rows, array.shape[1]))
            lost, where = self._lost[kind.name, receivers], slice(len(array)) if rows is None else rows
            array = array + lost[where]
        payload = encode(codec, array.ravel())
        decoded = decode(payload, codec)
        if decoded.size != array.size or not np.isfinite(decoded).all():
            raise ProtocolError(
                f"the codec {type(codec).__name__} must decode as many finite values as it was given: "
                f"{array.size}, not {np.isfinite(decoded).sum()}"
            )
        if feedback:
            lost[where] = array - decoded.reshape(array.shape)
        if self.tap and receivers:
            self.tap(tuple(self.ranks[rank] for rank in receivers), kind, decoded.reshape(given.shape), rows)
        frame = self.pack(kind, payload)
        for receiver in receivers:
            self.put(receiver, kind.name, array.size, frame)
        return self.shaped(kind, decoded)

    async def receive(self, source: int, kind: Kind, codec: str | Codec | None = None) -> np.ndarray:
        """`codec` is needed only where the sender gave `send` one with a `decode` of its own."""
        return (await self.receive_any(source, [kind], codec))[1]

    async def receive_any(
        self, source: int, kinds: Sequence[Kind], codec: str | Codec | None = None
    ) -> tuple[Kind, np.ndarray]:
        found = await self._receive(source, kinds, codec)
        assert found is not None
        return found

    async def receive_within(
        self,
        source: int,
        kind: Kind,
        seconds: float | Deadline | None = None,
        codec: str | Codec | None = None,
    ) -> np.ndarray | None:
        """None if the message takes longer, by default than the run's patience. It is dropped if it comes."""
        found = await self._receive(source, [kind], codec, self.deadline(seconds))
        return None if found is None else found[1]

    async def gather_within(
        self, kind: Kind, sources: Iterable[int], seconds: float | None = None
    ) -> dict[int, np.ndarray]:
        """A message from each of the sources that answers in time, by rank."""
        deadline, answers = self.deadline(seconds), {}
        for source in sources:
            found = await self._receive(source, [kind], None, deadline)
            if found is not None:
                answers[source] = found[1]
        return answers

    async def receive_first(
        self,
        sources: Iterable[int],
        kind: Kind,
        seconds: float | Deadline | None = None,
        codec: str | Codec | None = None,
    ) -> tuple[int, np.ndarray] | None:
        """The earliest message from any of the sources, and its sender. The others' are still to receive."""
        waits = [self.wait(source, kind.name) for source in sources]
        if not waits:
            return None
        if self.clock is None:
            taken: tuple[int, bytes] | None = waits[0].source, await waits[0]
        else:
            ranks = [wait.source for wait in waits]
            taken = await self.clock.take(waits[0], ranks, self.deadline(seconds), keep_late=True)
        if taken is None:
            return None
        source = self.ranks.index(taken[0])
        return source, self.open(source, taken[1], [kind], codec)[1]

    def deadline(self, seconds: float | Deadline | None = None) -> Deadline:
        """By default the run's patience. With none, a party waits while anything could still come."""
        if isinstance(seconds, Deadline):
            return seconds
        if seconds is None:
            return Deadline(self.now + (self.patience or math.inf), patient=True)
        if not seconds >= 0:
            raise ProtocolError(f"{describe(self.rank)} cannot wait for {seconds} seconds")
        return Deadline(self.now + seconds)

    def charges(self, event: Event) -> bool:
        """Whether one of this party's frames counts against the budget."""
        ends = self.ranks[self.rank], event.peer
        return event.phase in BUDGETED and not kept_apart(event.kind, ends, self.holder)

    def pack(self, kind: Kind, payload: frames.Payload) -> bytes:
        return (frames.pack_short if self.policy else frames.pack)(cast(int, self.number(kind)), payload)

    def put(self, receiver: int, kind: str, values: int, frame: bytes, most: float = math.inf) -> bool:
        """Returns whether the frame got through in at most so many bytes, retries included."""
        event = Event(True, self.ranks[receiver], self.phase, self.round, kind, values, len(frame))
        self._count(event)
        if self.clock is None:
            self.post(event.peer, frame)
            return True
        resent, arrives = self.clock.send(event, frame, most)
        for size in resent:
            self.record(event._replace(kind=RETRY + kind, bytes=size))
        self.clock.sent()
        return arrives

    def wait(self, source: int, label: str) -> Wait:
        if source == self.rank or not 0 <= source < self.parties:
            raise ProtocolError(f"{Wait(self.rank, int(source), label, self.round)}, who is no other party")
        return Wait(self.ranks[self.rank], self.ranks[source], label, self.round)

    async def take(self, source: int, label: str, deadline: Deadline | None = None) -> bytes | None:
        """The next frame, or None if it is past the deadline."""
        wait = self.wait(source, label)
        if self.clock is None:
            return await wait
        taken = await self.clock.take(wait, [wait.source], deadline)
        return None if taken is None else taken[1]

    async def _receive(
        self, source: int, kinds: Sequence[Kind], codec: str | Codec | None, deadline: Deadline | None = None
    ) -> tuple[Kind, np.ndarray] | None:
        if self.policy and self.phase == "predict":
            return await self.policy.receive(source, kinds, codec, deadline)
        frame = await self.take(source, " or ".join(kind.name for kind in kinds), deadline)
        return None if frame is None else self.open(source, frame, kinds, codec)

    def open(
        self, source: int, frame: bytes, kinds: Sequence[Kind], codec: str | Codec | None = None
    ) -> tuple[Kind, np.ndarray]:
        """Decode and count a frame."""
        if self.heard is not None:
            self.heard.append(frame)
        expected = (number for kind in kinds for number in self._numbers.get(kind.name, ()))
        number, payload = frames.unpack_short(frame, expected) if self.policy else frames.unpack(frame)
        kind = self._kinds[number] if number < len(self._kinds) else None
        if kind is None or kind not in kinds:
            wait = self.wait(source, " or ".join(kind.name for kind in kinds))
            raise ProtocolError(f"{wait}, but got {kind.name if kind else number!r}")
        values = decode(payload, self.codec_for(kind, codec))
        peer = self.ranks[source]
        self._count(Event(False, peer, self.phase, self.round, kind.name, values.size, len(frame)))
        return kind, self.shaped(kind, values)

    def codec_for(self, kind: Kind, chosen: str | Codec | None) -> Codec:
        if chosen := chosen or kind.codec:
            return _named_codec(chosen) if isinstance(chosen, str) else chosen
        match kind.form:
            case "rows":
                return self.terms.codec
            case "votes":
                return Integers(self.terms.classes)
            case "control":
                return Varints()
            case "bytes":
                return Raw()
        return F64 if self.terms.codec == F64 else F32

    def shaped(self, kind: Kind, values: np.ndarray) -> np.ndarray:
        if kind.form == "rows" or (kind.form == "votes" and kind.width):
            return values.reshape(-1, kind.row_width(self.terms.width))
        return values

    def check(self, receivers: tuple[int, ...], kind: Kind, values: np.ndarray) -> None:
        sending = f"{describe(self.rank)} sends {kind.name!r}"
        if self.number(kind) is None:
            raise ProtocolError(f"{sending}, which is not among the protocol's `kinds`")
        for receiver in receivers:
            if not (0 <= receiver < self.parties and self._may_go(kind, receiver)):
                raise ProtocolError(f"{sending} to rank {receiver}, but its route is {kind.route!r}")
        if not np.isfinite(values).all():
            raise ProtocolError(f"{sending} with values that are not finite")
        rows, width = self.terms.rows, kind.row_width(self.terms.width)
        if kind.form == "rows" and values.size and (values.shape[1:] or (1,)) != (width,):
            raise ProtocolError(
                f"{sending} with shape {values.shape}, but a row has {width} value(s); see the kind's `width`"
            )
        if self.phase == "train" and self.rank != FUSION and kind.form != "attributes":
            # The link cannot see what numbers mean, but it can see that there is no room for columns.
            few = kind.width or 32 + 4 * (self.terms.width + self.parties)
            most = rows * width if kind.form in ("rows", "votes") else few
            if values.size > most:
                raise ProtocolError(f"{sending} with {values.size} values; {kind.form} hold at most {most}")

    def _declare(self, kinds: Iterable[Kind]) -> None:
        for kind in kinds:
            if self.number(kind) is None:
                self._numbers.setdefault(kind.name, []).append(len(self._kinds))
                self._kinds.append(kind)

    def number(self, kind: Kind) -> int | None:
        """By which frames name it."""
        for number in self._numbers.get(kind.name, ()):
            if self._kinds[number] is kind or self._kinds[number] == kind:
                return number
        return None

    def _may_go(self, kind: Kind, receiver: int) -> bool:
        """What goes up may stop at any agent on its way, to be added to."""
        if kind.allows(self.rank, receiver):
            return True
        node = self.ranks[self.rank]
        while kind.route == "up" and self.uplinks and node != FUSION:
            if (node := self.uplinks[node]) == self.ranks[receiver]:
                return True
        return False

    def _count(self, event: Event) -> None:
        if self.charges(event):
            self.budget.spent += event.bytes
            # Only sending is refused: a frame that has arrived is spent, and the job's end checks the total.
            if event.sent and self.budget.enforced and self.budget.left < 0:
                raise InputError(
                    f"the protocol needs at least {self.budget.used:,} bytes by round {self.round}, past the "
                    f"budget of {self.budget.limit:,}; raise --budget, or have the protocol size itself "
                    "with `plan`"
                )
        self.record(event)

    def record(self, event: Event) -> None:
        self.totals.add(event)
        if self.policy is None:  # a stream's memory must not grow with its rows
            self.events.append(event)
