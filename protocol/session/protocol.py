"""What a protocol is: its settings, the messages that it declares, and its two halves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

from colonnade.protocol.wire import Kind


@dataclass_transform(kw_only_default=True)
class Protocol:
    """Subclass this, state the settings as annotated attributes with defaults, and write both halves.

    The halves talk only through `me`, and take their randomness from it, so that the same code gives the
    same model in one process, under MPI, and when it is resumed. In training `me` is an `Agent` or a
    `Fusion`, and in prediction a `PredictingAgent` or a `PredictingFusion`.
    """

    kinds: ClassVar[Sequence[Kind]] = ()  # or a property, where a kind's width is a setting
    tasks: ClassVar[Sequence[str]] = ("regression", "classification")
    keeps_budget: ClassVar[bool] = False  # it watches `me.left` itself, so it is not paced without a `plan`
    reads_labels: ClassVar[bool] = True  # its agents read `me.y`, so a sole label holder must send it
    takes_budget: ClassVar[bool] = True  # false where it sends the same few bytes whatever the budget
    takes_codec: ClassVar[bool] = True  # false where the run's codec makes no difference to it
    keeps_predict_bits: ClassVar[bool] = False  # its own exchange meets `me.predict_bits`
    divides_lifetime: ClassVar[bool] = False  # without `predict_bits`, its budget also pays for `me.lifetime`
    survives_losses: ClassVar[bool] = False  # its halves catch `AgentLost`, so a loss need be no new start
    maskable: ClassVar[bool] = False  # its agents' values leave them only through `me.add_up`
    exports: ClassVar[bool] = False  # it is built in, and `colonnade export` has C for its agents
    reference: ClassVar[str | None] = None  # the end of the gap that it marks in reports: "alone" or "pooled"

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        dataclass(kw_only=True)(cls)

    async def agent(self, me: Any) -> Any:
        """One agent's half of training. Returns its part of the model, most simply a `Model`."""
        raise NotImplementedError

    async def fusion(self, me: Any) -> Any:
        """The fusion rank's half of training. Returns its part of the model, most simply a `Combiner`."""
        raise NotImplementedError

    async def predict_agent(self, me: Any, model: Any) -> None:
        """One agent's half of a prediction exchange of the protocol's own. Write both halves, or neither."""
        raise NotImplementedError

    async def predict_fusion(self, me: Any, model: Any) -> Any:
        """The fusion rank's half. Returns a row of scores for each row, in the units of the labels."""
        raise NotImplementedError

    @property
    def corrects_at_end(self) -> bool:
        """Whether it adds a correction after its last round; the error before that is reported too."""
        return False

    def masked_form(self) -> "Protocol | None":
        """What runs in its place under `--masked`, if anything can."""
        return self if self.maskable else None

    def predicts_itself(self) -> bool:
        return type(self).predict_fusion is not Protocol.predict_fusion

    def ships_attributes(self) -> bool:
        return any(kind.form == "attributes" for kind in self.kinds)
