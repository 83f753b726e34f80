"""The ledger: every frame of a job, in the order in which each rank sent and received them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

PHASES = ("setup", "train", "predict", "monitor")
BUDGETED = ("setup", "train")
ALIGNMENT, LABELS = "alignment: ", "labels: "  # how the names of the kinds that carry these begin
RETRY = "retry: "  # before the name of a frame that is sent again
BUNDLE = "lifetime: stream"  # one event stands for all its frames to a peer, and `values` counts those
RESERVED = (ALIGNMENT, LABELS, RETRY, BUNDLE)


def kept_apart(kind: str, ends: tuple[int, int], holder: int | None) -> str | None:
    """Why a frame of `setup` or `train` is no part of a model's cost, if it is not.

    `holder` is the rank of an agent that sits with the fusion rank, so that nothing crosses between them.
    """
    if kind.removeprefix(RETRY).startswith(ALIGNMENT):
        return "alignment"
    return "in_house" if set(ends) == {0, holder} else None


class Event(NamedTuple):
    """One frame, as one rank saw it."""

    sent: bool
    peer: int
    phase: str
    round: int
    kind: str
    values: int
    bytes: int


class Entry(NamedTuple):
    """One line of `ledger.csv`."""

    phase: str
    round: int
    sender: int
    receiver: int
    kind: str
    messages: int
    values: int
    bytes: int


@dataclass(frozen=True)
class Ledger:
    """Iterates over entries, so `pandas.DataFrame(ledger)` is the table. A frame counts at its sender."""

    events: Sequence[Sequence[Event]]  # by rank
    holder: int | None = None  # see `kept_apart`

    def __iter__(self) -> Iterator[Entry]:
        totals: dict[tuple[int, int, int, int, str], tuple[int, int, int]] = {}
        for sender, event in self._sent():
            key = (PHASES.index(event.phase), event.round, sender, event.peer, event.kind)
            messages, values, size = totals.get(key, (0, 0, 0))
            frames, held = (event.values, 0) if event.kind == BUNDLE else (1, event.values)
            totals[key] = (messages + frames, values + held, size + event.bytes)
        return (Entry(PHASES[key[0]], *key[1:], *totals[key]) for key in sorted(totals))

    def __repr__(self) -> str:
        return f"Ledger({self.bytes})"

    @property
    def bytes(self) -> dict[str, int]:
        """Bytes in each phase, and their `total`."""
        totals: Counter[str] = Counter()
        for _, event in self._sent():
            totals[event.phase] += event.bytes
        return {**{phase: totals[phase] for phase in PHASES}, "total": totals.total()}

    @property
    def cost(self) -> int:
        """What training cost: `setup` and `train`, less what is kept `apart`."""
        return sum(entry.bytes for entry in self if self.charges(entry))

    @property
    def apart(self) -> dict[str, int]:
        totals = {"alignment": 0, "in_house": 0}
        for entry in self:
            reason = kept_apart(entry.kind, (entry.sender, entry.receiver), self.holder)
            if reason and entry.phase in BUDGETED:
                totals[reason] += entry.bytes
        return totals

    def charges(self, entry: Entry) -> bool:
        ends = entry.sender, entry.receiver
        return entry.phase in BUDGETED and not kept_apart(entry.kind, ends, self.holder)

    def _sent(self) -> Iterator[tuple[int, Event]]:
        return ((rank, event) for rank, events in enumerate(self.events) for event in events if event.sent)


class Totals:
    """One party's bytes by phase, and those of alignment again. A stream keeps these and no events."""

    def __init__(self) -> None:
        self.sent, self.received = Counter[str](), Counter[str]()

    def add(self, event: Event) -> None:
        totals = self.sent if event.sent else self.received
        totals[event.phase] += event.bytes
        if event.kind.startswith(ALIGNMENT):
            totals[ALIGNMENT] += event.bytes


@dataclass
class Budget:
    """One party's account of its own frames in training. In a star, the fusion rank's are all of them."""

    limit: int | None = None
    spent: int = 0
    reserved: int = 0  # for the session's own needs, and out of the protocol's reach
    enforced: bool = False  # whether a frame that would pass the limit is refused

    @property
    def used(self) -> int:
        return self.spent + self.reserved

    @property
    def left(self) -> float:
        return math.inf if self.limit is None else self.limit - self.used

    @contextmanager
    def reserving(self, size: int) -> Iterator[None]:
        """Inside, so many bytes fewer are left."""
        self.reserved += size
        try:
            yield
        finally:
            self.reserved -= size

    @contextmanager
    def from_reserve(self) -> Iterator[None]:
        """What is sent inside has been reserved for, so it is neither counted again nor refused."""
        before, self.enforced = (self.spent, self.enforced), False
        try:
            yield
        finally:
            self.spent, self.enforced = before
