"""How labels and row weights travel."""

import struct
from dataclasses import dataclass

import numpy as np

from colonnade.protocol.wire.codecs import F64, Codec, Integers, decode
from colonnade.protocol.wire.frames import disclose, enclose
from colonnade.protocol.wire.kinds import Kind
from colonnade.protocol.wire.ledger import LABELS

VALUES = Kind(f"{LABELS}values", "down", "scalars")

_HEAD = struct.Struct("<H")  # how many values are listed
_MOST_LEVELS = 2**16


def label_codec(classes: int, bits: int = 8) -> Codec:
    if classes:
        return Integers(classes, entropy=True)
    return F64 if bits >= 64 else RoundedLabels(bits)


@dataclass(frozen=True)
class RoundedLabels(Codec):
    """Entropy-coded levels: a list of the values if they are few, or else an even grid.

    The grid has 2**bits steps to eight standard deviations, and runs on to the farthest value, so a skewed
    target loses nothing at its tail.
    """

    bits: int

    def encode(self, values: np.ndarray) -> bytes:
        table, levels = np.unique(values, return_inverse=True)
        listed = len(table) if len(table) <= min(2**self.bits - 1, 255, len(values) // 8 + 2) else 0
        if not listed:
            step = max(8 * values.std() / 2**self.bits, np.ptp(values) / (_MOST_LEVELS - 2))
            table, levels = np.array([table[0], step]), np.rint((values - table[0]) / step)
        coded = Integers(int(levels.max()) + 1, entropy=True).encode(levels)
        return _HEAD.pack(listed) + table.astype("<f4").tobytes() + enclose(coded)

    def decode(self, data: bytes) -> np.ndarray:
        (listed,) = _HEAD.unpack_from(data)
        table = np.frombuffer(data, "<f4", listed or 2, _HEAD.size).astype(float)
        levels = decode(disclose(data[_HEAD.size + 4 * len(table) :]))
        return table[levels] if listed else table[0] + table[1] * levels
