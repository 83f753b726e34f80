"""Prediction by one sum, for a model that needs no more than the total of its agents' outputs.

Masked models always predict so. Others do on a graph, where it spares the relays. An agent that lacks some of
the wanted rows adds zero for them, so one frame from each serves the whole batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.agents.model import Model, Rows
from colonnade.errors import InputError
from colonnade.fusion.combiners import Combiner, WeightedSum
from colonnade.protocol.session import sums
from colonnade.protocol.session.answers.allotting import BATCH
from colonnade.protocol.session.masks import pack_tightly, unpack_tightly
from colonnade.protocol.session.privacy.keys import LEAST_AGENTS, MaskState, require_enough
from colonnade.protocol.session.sums import RANGE, STEP, WIDE, Adder, SumGrid
from colonnade.protocol.wire.codecs import F64
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.link import Link
from colonnade.storable import stored_as

if TYPE_CHECKING:
    from colonnade.protocol.session.prediction import AgentPart, FusionPart

WANTED = Kind("sum: wanted rows", "down", "bytes")  # one mask: of the rows, and then of the agents that add
ADDEND = Kind("sum: answers", "up", "scalars")
KINDS = (WANTED, ADDEND, *sums.KINDS)

FINE_BITS = 11  # of each agent's output, where no budget asks for fewer
COARSE_STEPS = 2.0 ** (np.arange(-2, 5) / 4)  # that are tried, around the range over the levels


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


def is_masked(part: AgentPart | FusionPart) -> bool:
    return getattr(part.exchange, "masks_sums", False)


def adds_alike(combiner: Any) -> bool:
    return type(combiner) is WeightedSum and not np.ptp(combiner.weights) and bool(combiner.weights.all())


def permitted(part: FusionPart, asked: np.ndarray) -> np.ndarray:
    """Who may be asked about each row (rows x agents). Under masks, nobody for a row that too few have."""
    if not is_masked(part):
        return asked
    if len(asked) > 1:  # a stream goes on to its next row
        require_enough(int(asked.any(axis=0).sum()), "these rows are held by only")
    return asked & (asked.sum(axis=1, keepdims=True) >= LEAST_AGENTS)


def applies(link: Link, part: FusionPart, asked: np.ndarray, guarded: bool) -> bool:
    """Stored codes, the guard and most ways of doing without an agent need each one's outputs apart."""
    if part.exchange is not None:
        return is_masked(part) and getattr(part.exchange, "own", None) is None
    if link.uplinks is None or guarded or part.codings or not adds_alike(combiner := part.combiner):
        return False
    return combiner.gram is None or not np.ptp(combiner.gram) or bool(asked.all())


async def answer(link: Link, part: AgentPart, rows: Rows, request: np.ndarray) -> None:
    """An agent's side, once it has been sent `WANTED`."""
    wanted, adding = np.split(unpack_tightly(request, len(rows) + link.parties - 1), [len(rows)])
    if not wanted.any():
        return
    model, places = part.model, np.flatnonzero(wanted)
    own, has = model.model if isinstance(model, Addend) else model, places[rows.present[places]]
    if isinstance(own, Model):
        given = rows.outputs(own, None if len(has) == len(rows) else has)
    else:
        given = np.asarray(own.predict(rows.take(has).X.copy()), float).reshape(len(has), -1)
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


@dataclass(frozen=True, eq=False)
class Settling:
    """The end of masked training: the parties agree on the grid of every later prediction."""

    adder: Adder
    predict_bits: float | None
    absent: float  # the share of rows that each agent is expected to lack
    least_stated: Callable[[float], float]  # see `Job.least_bits`

    @property
    def bits(self) -> int:
        fine = sums.sum_bits(FINE_BITS, len(self.adder.team))
        if self.predict_bits is None:
            return fine
        if self.predict_bits < self.row_bits(len(self.adder.team).bit_length()):
            raise self._too_few()
        return max(bits for bits in range(fine + 1) if self.row_bits(bits) <= self.predict_bits)

    @property
    def least(self) -> float:
        """The fewest bits that are sure to do. With under three levels each, all agents may round to zero."""
        return self.row_bits((2 * len(self.adder.team)).bit_length())

    def _too_few(self) -> InputError:
        return InputError(
            f"a masked sum cannot be compressed, and each of {len(self.adder.team)} agents sends all its "
            f"bits; the least --predict-bits that would do is {math.ceil(self.least_stated(self.least))}"
        )

    def row_bits(self, bits: int) -> float:
        """Each agent has three frames. Two hold a mask, which packs to well within twice its entropy."""
        link = self.adder.link
        entropy = -sum(share * math.log2(share) for share in (self.absent, 1 - self.absent) if share)
        around = 8 * 3 * link.size(WANTED, 1) / BATCH + 2 * min(2 * entropy, 1.05)
        return len(self.adder.team) * (around + link.terms.width * bits)

    @property
    def _coarse(self) -> bool:
        """Whether the levels are so few that each agent's rounding matters."""
        return 2**self.bits < 8 * len(self.adder.team)

    def size(self) -> int:
        second = self.adder.link.size(RANGE, 2 * len(COARSE_STEPS), WIDE.codec)
        second += self.adder.link.size(STEP, 1, F64)
        return self.adder.fitting_size() + self._coarse * len(self.adder.team) * second

    async def agent(self, model: Model, outputs: np.ndarray) -> Addend:
        """`outputs` are for training rows.

        A fine grid leaves room beyond them; a tight one cuts their tails.
        """
        if self.bits < sums.sum_bits(FINE_BITS, len(self.adder.team)):
            tail = len(self.adder.team) / 2 ** (self.bits + 3)
            low, high = np.quantile(outputs, [tail, 1 - tail])
        else:
            low, high = outputs.min() - np.ptp(outputs), outputs.max() + np.ptp(outputs)
        low, high = min(float(low), 0), max(float(high), 0)
        return Addend(model, await self._grid(low, high), low, high)

    async def fusion(self, combiner: WeightedSum) -> Total:
        return Total(combiner, await self._grid(0, 0))

    async def _grid(self, low: float, high: float) -> SumGrid:
        adder, link, bits = self.adder, self.adder.link, self.bits
        if not self._coarse:
            return await adder.fit_grid(low, high, bits)
        # A grid with many levels gives the range. Each agent then counts its levels at each step.
        steps = (await adder.fit_grid(low, high, 20)).step * 2**20 / (2**bits - 1) * COARSE_STEPS
        if link.rank != FUSION:
            await adder.on_grid(RANGE, WIDE, np.rint(np.r_[low / steps, high / steps]))
            return SumGrid(float((await link.receive(FUSION, STEP))[0]), bits)
        least, most = (await adder.on_grid(RANGE, WIDE, None)).reshape(2, -1)
        finest = int(np.argmax(most - least < 2**bits))  # the last fits, as rounding at most doubles a number
        if most[finest] == least[finest] and self.row_bits(bits) < self.least:
            raise self._too_few()
        link.send(adder.team, STEP, [steps[finest]], codec=F64)
        return SumGrid(float(steps[finest]), bits, int(least[finest]))
