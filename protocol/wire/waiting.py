"""How a party waits for a frame: on the transport itself, or through a clock."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from colonnade.protocol.wire.kinds import FUSION
from colonnade.protocol.wire.ledger import Event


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

    def work(self, values: int) -> None:
        """Take the time of a fit to so many values."""

    async def begin_round(self) -> None:
        """An agent may be offline for it."""


def describe(rank: int) -> str:
    return "the fusion rank (0)" if rank == FUSION else f"agent rank {rank}"
