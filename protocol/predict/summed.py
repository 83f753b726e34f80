"""Prediction by one sum, for a model that needs no more than the total of its agents' outputs.

Masked models always predict so. Others do on a graph, where it spares the relays. An agent that lacks some of
the wanted rows adds zero for them, so one frame from each serves the whole batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from colonnade.agents.model import Model, Rows
from colonnade.errors import InputError
from colonnade.fusion.combiners import Combiner, WeightedSum
from colonnade.plugins import stored_as
from colonnade.protocol.predict.parts import (
    AgentPart,
    FusionPart,
    is_masked,
    outputs_of,
)
from colonnade.protocol.privacy import LEAST_AGENTS, MaskState, require_enough
from colonnade.protocol.session import sums
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.sums import WIDE, Adder, SumGrid
from colonnade.protocol.wire import (
    FUSION,
    Kind,
    Link,
    describe,
    pack_tightly,
    unpack_tightly,
)

WANTED = Kind("sum: wanted rows", "down", "bytes")  # one mask: of the rows, and then of the agents that add
ADDEND = Kind("sum: answers", "up", "scalars")
KINDS = (WANTED, ADDEND, *sums.KINDS)


@stored_as("addend")
@dataclass(frozen=True, eq=False)
class Addend:
    """An agent's masked model. Outputs are held between `low` and `high`, so that no sum leaves the grid."""

    model: Model
    grid: SumGrid
    low: float
    high: float


@stored_as("total")
@dataclass(frozen=True, eq=False)
class Total(Combiner):
    """The fusion rank's masked model."""

    combiner: WeightedSum
    grid: SumGrid

    def describe(self) -> dict[str, object]:
        return self.combiner.describe()


def adds_alike(combiner: Any) -> bool:
    return type(combiner) is WeightedSum and not np.ptp(combiner.weights) and bool(combiner.weights.all())


def permitted(link: Link, part: FusionPart, asked: np.ndarray) -> np.ndarray:
    """Who may be asked about each row (rows x agents). Under masks, nobody for a row that too few have."""
    if not is_masked(part):
        return asked
    if len(asked) > 1 and not link.policy:  # a stream goes on to its next row
        require_enough(int(asked.any(axis=0).sum()), "these rows are held by only")
    return asked & (asked.sum(axis=1, keepdims=True) >= LEAST_AGENTS)


def applies(link: Link, part: FusionPart, asked: np.ndarray, apart: bool) -> bool:
    """Stored codes and most ways of doing without an agent need each one's outputs `apart` too."""
    if part.exchange is not None:
        return is_masked(part) and getattr(part.exchange, "own", None) is None
    if link.uplinks is None or apart or part.codings or not adds_alike(combiner := part.combiner):
        return False
    if link.policy and max(link.uplinks) <= FUSION:  # no relay to spare, and firmware sends plain answers
        return False
    return combiner.gram is None or not np.ptp(combiner.gram) or bool(asked.all())


async def answer(link: Link, part: AgentPart, rows: Rows, request: np.ndarray) -> None:
    """An agent's side, once it has been sent `WANTED`."""
    wanted, adding = np.split(unpack_tightly(request, len(rows) + link.parties - 1), [len(rows)])
    if not wanted.any():
        return
    model, places = part.model, np.flatnonzero(wanted)
    own, has = model.model if isinstance(model, Addend) else model, places[rows.present[places]]
    given = outputs_of(own, rows, None if len(has) == len(rows) else has)
    outputs = np.zeros((len(places), given.shape[1]))
    outputs[rows.present[places]] = given.clip(model.low, model.high) if isinstance(model, Addend) else given
    await _add(link, part, model, adding, outputs, places)


async def ask(link: Link, part: FusionPart, asked: np.ndarray, called: list[int]) -> np.ndarray:
    """The fusion rank's side, towards the `called` agents (from 0). Returns the scores."""
    wanted, adding = asked.sum(axis=1) > 0, asked.sum(axis=0) > 0
    link.send(np.flatnonzero(adding) + 1, WANTED, pack_tightly(np.r_[wanted, adding]))
    link.send([i + 1 for i in called if not adding[i]], WANTED, pack_tightly(np.zeros(1, bool)))
    scores = np.tile(part.scale.prior, (len(asked), 1))
    if wanted.any():
        combiner = part.combiner.combiner if isinstance(part.combiner, Total) else part.combiner
        total = (await _add(link, part, part.combiner, adding, None, np.flatnonzero(wanted))).reshape(
            wanted.sum(), -1
        )
        if combiner.gram is not None and not np.ptp(combiner.gram):  # those present stand in for the others
            total = total * (asked.shape[1] / asked[wanted].sum(axis=1, keepdims=True))
        scores[wanted] = combiner.finish(combiner.offset + combiner.weights[0] * total)
    return scores


async def _add(
    link: Link,
    part: AgentPart | FusionPart,
    model: Any,
    adding: np.ndarray,
    outputs: np.ndarray | None,
    places: np.ndarray,
) -> np.ndarray:
    adder = Adder(link, (np.flatnonzero(adding) + 1).tolist())
    if not is_masked(part):
        return await adder.plain(ADDEND, outputs, places)
    link.masks = link.masks or MaskState()
    grid = model.grid if isinstance(model, Addend | Total) else WIDE  # a model that is still in training
    return await adder.on_grid(ADDEND, grid, outputs, places)


class Masked(Protocol):
    """A masked model's exchange: the protocol's `own` with masks on, or else the one sum."""

    own: Protocol | None = None

    masks_sums: ClassVar[bool] = True

    @property
    def kinds(self) -> Sequence[Kind]:  # type: ignore[override]
        return self.own.kinds if self.own else ()

    async def predict_agent(self, me: Any, model: Any) -> None:
        assert self.own is not None
        me._link.masks = me._link.masks or MaskState()
        me.send = sending_only(me.send, me.rank, ("control",))
        await self.own.predict_agent(me, model)

    async def predict_fusion(self, me: Any, model: Any) -> Any:
        assert self.own is not None
        me._link.masks = me._link.masks or MaskState()
        return await self.own.predict_fusion(me, model)


def sending_only(
    send: Callable[..., np.ndarray], rank: int, forms: tuple[str, ...]
) -> Callable[..., np.ndarray]:
    """An agent's `send`, for only these forms."""

    def checked(to: Any, kind: Kind, *values: Any, **named: Any) -> np.ndarray:
        if kind.form not in forms:
            raise InputError(
                f"--masked shows only sums over agents, but {describe(rank)} sends {kind.name!r} on its own; "
                "the protocol must give it to `me.add_up`"
            )
        return send(to, kind, *values, **named)

    return checked
