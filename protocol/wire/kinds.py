"""Message kinds: what a protocol declares that it sends, and the link then holds it to."""

from dataclasses import dataclass
from typing import Literal, get_args

from colonnade.protocol.wire.codecs import Codec

FUSION = 0  # the fusion rank; the agents are ranks 1 to D

Route = Literal["up", "down", "across", "any"]
Form = Literal["rows", "votes", "scalars", "control", "bytes", "attributes"]


@dataclass(frozen=True)
class Kind:
    """One kind of message.

    `route` is "up" (agent to fusion rank), "down", "across" (agent to agent) or "any". `form` is

    - "rows": real values, one row of them for each of some training rows, in the run's codec;
    - "votes": class numbers for some training rows, bit-packed;
    - "scalars": a few real values, as float32;
    - "control": a few whole numbers;
    - "bytes": bytes as they are;
    - "attributes": an agent's columns, which breaks the premise and marks the run as doing so.

    `width` is the values for each row, by default as many as a row of the labels has; for the forms
    without rows it is the most values in a message. `codec` is a name or a `Codec` in place of the form's.
    With `feedback`, what a row loses to the codec is added to its next value.

    Messages of rows and of votes set the measured α, unless `sampled` is false.
    """

    name: str
    route: Route
    form: Form = "rows"
    sampled: bool = True
    width: int | None = None
    codec: str | Codec | None = None
    feedback: bool = False

    def __post_init__(self) -> None:
        for value, allowed in ((self.route, get_args(Route)), (self.form, get_args(Form))):
            if value not in allowed:
                raise ValueError(f"message kind {self.name!r}: {value!r} is not one of {allowed}")
        if self.width is not None and not self.width >= 1:
            raise ValueError(f"message kind {self.name!r}: its width must be 1 or more, not {self.width!r}")

    def row_width(self, label_width: int) -> int:
        return self.width or (label_width if self.form == "rows" else 1)

    def allows(self, sender: int, receiver: int) -> bool:
        route = "down" if sender == FUSION else "up" if receiver == FUSION else "across"
        return sender != receiver and self.route in (route, "any")


def describe(rank: int) -> str:
    return "the fusion rank (0)" if rank == FUSION else f"agent rank {rank}"
