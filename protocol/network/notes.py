"""What a party and the arbiter tell each other. It is the simulation's own traffic, and so `monitor`.

A party sends a note of what it has done whenever it waits or starts a fit. The arbiter answers each wait
with a decision. A note or decision comes ahead of the frames that it speaks of.
"""

import msgspec

from colonnade.protocol.wire import Event, Link, Wait

WORDS = 0  # the lane of the session's own words, which pass a protocol's frames
FIRST_LANE = 1
KIND = "clock"


class Action(msgspec.Struct, array_like=True):
    pass


class Send(Action, tag=0):
    to: int
    lane: int  # frames keep their order within a lane
    phase: str
    place: int  # among the frames of that phase to that party
    size: int
    resent: list[int]  # the bytes of each retry on the first hop; the transport carries those too
    charged: int | None = None  # under a meter: where the frame stands in its sender's ledger
    abandoned: bool = False  # the sender could afford no more retries, so it never arrives

    def copies(self, frame: bytes) -> list[bytes]:
        """What the transport carries. The receiver takes the last."""
        return [*(frame[:size] for size in self.resent), frame]


class Busy(Action, tag=1):
    seconds: float


class Await(Action, tag=2):
    sources: list[int]
    lane: int
    until: float | None = None  # infinity gives up once nothing else can happen, and None never
    keep_late: bool = True
    listens: bool = False  # a word from the fusion rank ends the wait too
    last: bool = False  # at infinity, it gives up only after all other waits have
    patient: bool = False  # it also lasts for a patience after the last frame between healthy parties


class Away(Action, tag=3):
    """Offline, until the others have missed it."""


class Crash(Action, tag=4):
    pass


class Done(Action, tag=5):
    pass


class Decision(msgspec.Struct, array_like=True, omit_defaults=True):
    time: float
    reads: list[tuple[int, int]] = []  # so many frames to take off the transport, from each source
    source: int | None = None  # of the last of them, if that is the answer to the wait
    word: bool = False
    stalled: bool = False  # it gave up when nothing else could happen
    over: bool = False  # the clock has stopped
    withheld: list[tuple[int, int]] = []  # then, of each frame that the meter stopped, its place and copies


AnyDeed = Send | Busy | Await | Away | Crash | Done
_notes, _decisions = msgspec.msgpack.Decoder(list[AnyDeed]), msgspec.msgpack.Decoder(Decision)


def post(link: Link, receiver: int, message: list[AnyDeed] | Decision) -> None:
    data = msgspec.msgpack.encode(message)
    link.record(Event(True, receiver, "monitor", 0, KIND, 0, len(data)))
    link.post(receiver, data)


async def read_note(wait: Wait) -> list[AnyDeed]:
    return _notes.decode(await wait)


async def read_ruling(wait: Wait) -> Decision:
    return _decisions.decode(await wait)
