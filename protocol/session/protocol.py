"""What a protocol is: its settings, the messages that it declares, and its two halves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

from colonnade.agents.model import Model
from colonnade.fusion.combiners import Combiner
from colonnade.protocol.session.parties import Agent, Fusion
from colonnade.protocol.wire.kinds import Kind


@dataclass_transform(kw_only_default=True)
class Protocol:
    """Subclass this, state the settings as annotated attributes with defaults, and write both halves.

    The halves talk only through `me`, and take their randomness from it, so that the same code gives the
    same model in one process, under MPI, and when it is resumed.
    """

    kinds: ClassVar[Sequence[Kind]] = ()
    tasks: ClassVar[Sequence[str]] = ("regression", "classification")
    keeps_budget: ClassVar[bool] = False  # it watches `me.left` itself, so it is not paced without a `plan`
    reads_labels: ClassVar[bool] = True  # its agents read `me.y`, so a sole label holder must send it
    takes_budget: ClassVar[bool] = True  # false where it sends the same few bytes whatever the budget
    takes_codec: ClassVar[bool] = True  # false where the run's codec makes no difference to it
    reference: ClassVar[str | None] = None  # the end of the gap that it marks in reports: "alone" or "pooled"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        dataclass(kw_only=True)(cls)

    async def agent(self, me: Agent) -> Model:
        """One agent's half of training. Returns its part of the model."""
        raise NotImplementedError

    async def fusion(self, me: Fusion) -> Combiner:
        """The fusion rank's half of training. Returns what combines the agents' outputs."""
        raise NotImplementedError

    @classmethod
    def ships_attributes(cls) -> bool:
        return any(kind.form == "attributes" for kind in cls.kinds)
