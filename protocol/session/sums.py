"""`me.add_up`: each agent gives values, and the fusion rank gets their sum.

Sums are added up along the routes (as in TAG, by Madden and others), so a relay forwards one frame however
many agents lie behind it. Plain values travel in their kind's codec. Masked ones are whole numbers of steps
on a `SumGrid`, modulo a power of two, since only there do masks cancel exactly.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from colonnade.plugins import stored_as
from colonnade.protocol import privacy
from colonnade.protocol.wire import (
    BUDGETED,
    F64,
    FUSION,
    Codec,
    Floats,
    Integers,
    Kind,
    Link,
    ProtocolError,
    Quantized,
    describe,
)

RANGE = Kind("sum: range", "up", "scalars")
STEP = Kind("sum: step", "down", "scalars")
KINDS = (RANGE, STEP, *privacy.KEY_KINDS)

MOST_BITS = 52  # the link passes values as floats, which hold so many exactly
_FLOAT_BITS = {16: 11, 32: 24, 64: 40}  # a masked value's, under each codec of floats
_OTHER_BITS = 11


@stored_as("grid")
@dataclass(frozen=True)
class SumGrid:
    """The sums that `bits` can tell apart: 2**bits of them, `step` apart, from `least` steps up."""

    step: float
    bits: int
    least: int = 0  # only the fusion rank needs it

    def residues(self, values: np.ndarray) -> np.ndarray:
        return np.rint(values / self.step).astype(np.int64).view(np.uint64)

    def wrapped(self, residues: np.ndarray) -> np.ndarray:
        return residues & np.uint64(2**self.bits - 1)

    def values(self, residues: np.ndarray) -> np.ndarray:
        return ((residues.astype(np.int64) - self.least) % 2**self.bits + self.least) * self.step

    @property
    def codec(self) -> Codec:
        return Integers(2**self.bits) if self.bits <= 16 else _LongIntegers(self.bits)


WIDE = SumGrid(2.0**-20, MOST_BITS, -(2 ** (MOST_BITS - 1)))  # for values whose range nobody has said


@dataclass(frozen=True)
class _LongIntegers(Codec):
    bits: int

    def encode(self, values: np.ndarray) -> bytes:
        digits = np.unpackbits(values.astype(">u8").view(np.uint8)).reshape(-1, 64)
        return np.packbits(digits[:, 64 - self.bits :]).tobytes()

    def decode(self, data: bytes) -> np.ndarray:
        count = 8 * len(data) // self.bits
        digits = np.zeros((count, 64), np.uint8)
        packed = np.unpackbits(np.frombuffer(data, np.uint8), count=count * self.bits)
        digits[:, 64 - self.bits :] = packed.reshape(count, self.bits)
        return np.packbits(digits).view(">u8")

    def size(self, count: int) -> int:
        return math.ceil(count * self.bits / 8)


def sum_bits(bits: int, agents: int) -> int:
    """For a sum of so many values of so many bits."""
    return min(bits + (agents - 1).bit_length(), MOST_BITS)


@dataclass(frozen=True, eq=False)
class Adder:
    """One party's side of sums over a team of agents. Every member, and the fusion rank, makes each call."""

    link: Link
    team: Sequence[int]

    async def add_up(
        self,
        kind: Kind,
        values: ArrayLike | None = None,
        rows: np.ndarray | None = None,
        bits: int | None = None,
    ) -> np.ndarray:
        """An agent gives `values`, and gets them back as they count. The fusion rank gets the sum.

        In training, `bits` rounds rows' values to about so many, in the same way with masks and without.
        """
        link = self.link
        if kind.route != "up" or kind.form not in ("rows", "scalars"):
            raise ProtocolError(f'`add_up` takes a kind of rows or scalars that goes "up", not {kind.name!r}')
        if (values is None) != (link.rank == FUSION):
            raise ProtocolError(
                f"each agent gives values to `add_up` of {kind.name!r}, and the fusion rank none"
            )
        own = None if values is None else np.asarray(values, float)
        if own is not None and not np.isfinite(own).all():
            raise ProtocolError(
                f"{describe(link.rank)} adds up {kind.name!r} with values that are not finite"
            )
        named = link.masks and link.phase == "train" and rows is not None
        with privacy.about(link, np.arange(link.terms.rows)[rows] if named else None):
            if bits := self._bits(kind, bits):
                low, high = (0, 0) if own is None else (own.min(initial=0), own.max(initial=0))
                return await self.on_grid(kind, await self.fit_grid(low, high, bits), own, rows)
            return await (self.on_grid(kind, WIDE, own, rows) if link.masks else self.plain(kind, own, rows))

    def size(self, kind: Kind, count: int, bits: int | None = None) -> int:
        """The most that one `add_up` of `count` rows, or scalars, costs over all agents."""
        if bits := self._bits(kind, bits):
            return self.fitting_size() + len(self.team) * self.link.size(kind, count, SumGrid(1, bits).codec)
        return len(self.team) * self.link.size(kind, count, WIDE.codec if self.link.masks else None)

    def fitting_size(self) -> int:
        return len(self.team) * (self.link.size(RANGE, 2, WIDE.codec) + self.link.size(STEP, 1, F64))

    async def plain(self, kind: Kind, own: np.ndarray | None, rows: np.ndarray | None = None) -> np.ndarray:
        parent, children = self.link.tree(self.team)
        parts = [await self.link.receive(child, kind) for child in children]
        if own is None or parent is None:
            return self._arrived(kind, self._total(kind, parts), rows, None, children)
        sent = self.link.send(parent, kind, self._total(kind, [own, *parts]), rows)
        return self._total(kind, [sent, *(-part for part in parts)]).reshape(own.shape)

    async def on_grid(
        self, kind: Kind, grid: SumGrid, own: np.ndarray | None, rows: np.ndarray | None = None
    ) -> np.ndarray:
        link, (parent, children) = self.link, self.link.tree(self.team)
        if own is not None and grid is WIDE and np.abs(own).max(initial=0) >= 2**31 / len(self.team):
            raise ProtocolError(
                f"{describe(link.rank)} adds up {kind.name!r} with a value of {np.abs(own).max():.3g}; "
                f"with masks or `bits`, each must lie within ±{2**31 / len(self.team):.3g}"
            )
        parts = [] if own is None else [grid.residues(own)]
        if keyring := link.masks and link.masks.keyring(link):
            if own is not None:
                link.masks.admit(link)
            await keyring.agree(link, self.team)
            parts = [part + keyring.mask(link, self.team, part.size).reshape(part.shape) for part in parts]
        parts += [(await link.receive(child, kind, grid.codec)).astype(np.uint64) for child in children]
        total = self._total(kind, parts)
        if own is None or parent is None:
            return self._arrived(kind, grid.values(grid.wrapped(total)), rows, grid.codec, children)
        with self._untapped():
            link.send(parent, kind, grid.wrapped(total), rows, grid.codec)
        if link.tap:  # an audit reads values, not their residues. Masked ones are read by nobody
            seen = () if keyring else (link.ranks[parent],)
            signed = (total.view(np.int64) + 2 ** (grid.bits - 1)) % 2**grid.bits - 2 ** (grid.bits - 1)
            link.tap(seen, kind, own if keyring or not children else signed * grid.step, rows)
        return np.rint(own / grid.step) * grid.step

    async def fit_grid(self, low: float, high: float, bits: int) -> SumGrid:
        """The finest grid for sums of values that lie between each agent's `low` ≤ 0 and its `high` ≥ 0."""
        link, agents = self.link, len(self.team)
        if link.rank != FUSION:
            await self.on_grid(RANGE, WIDE, np.array([low - WIDE.step, high + WIDE.step]))
            return SumGrid(float((await link.receive(FUSION, STEP))[0]), bits)
        low, high = await self.on_grid(RANGE, WIDE, None)
        step = (high - low) / (2**bits - 1 - agents)  # each agent's rounding may add a step to the range
        link.send(self.team, STEP, [step], codec=F64)
        return SumGrid(step, bits, math.ceil(low / step - agents / 2))

    def _bits(self, kind: Kind, bits: int | None) -> int | None:
        """Of a sum whose grid is fitted to its values. In prediction that would tie a row to its batch."""
        if bits is not None and not 1 <= bits <= MOST_BITS:
            raise ProtocolError(f"`add_up` takes from 1 to {MOST_BITS} bits a value, not {bits}")
        if kind.form != "rows" or not self.link.terms.rows or not (bits or self.link.masks):
            return None
        codec = self.link.codec_for(kind, None)
        usual = _FLOAT_BITS[codec.bits] if isinstance(codec, Floats) else _OTHER_BITS
        bits = bits or (codec.bits if isinstance(codec, Quantized) else usual)
        return max(sum_bits(bits, len(self.team)), (len(self.team) + 1).bit_length())

    def _total(self, kind: Kind, parts: list[np.ndarray]) -> np.ndarray:
        if len(sizes := {part.size for part in parts}) > 1:
            raise ProtocolError(
                f"the agents give {kind.name!r} to `add_up` in unequal sizes: {sorted(sizes)}"
            )
        return sum((part.reshape(parts[0].shape) for part in parts[1:]), parts[0])

    def _arrived(
        self, kind: Kind, total: np.ndarray, rows: np.ndarray | None, codec: Codec | None, children: list[int]
    ) -> np.ndarray:
        """The budget is kept at the fusion rank, which has not seen the frames that relays took in."""
        link = self.link
        if link.phase in BUDGETED:
            link.budget.spent += (len(self.team) - len(children)) * link.size(kind, len(total), codec)
        if link.masks and link.tap:
            last_relay = [link.ranks[child] for child in children if not children[1:]]  # it can open it too
            link.tap((FUSION, *last_relay), kind, total, rows)
        return total

    @contextmanager
    def _untapped(self) -> Iterator[None]:
        tap, self.link.tap = self.link.tap, None
        try:
            yield
        finally:
            self.link.tap = tap
