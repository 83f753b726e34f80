"""A codec for masks, each in about its own entropy, that is quick enough to use for every node of a tree.

Both ends know how long each mask is. The bits are each mask's count of ones, and then the gaps between its
rarer values in a Rice code: all the low bits, then all the high parts in unary. Where that would save
nothing the masks are packed as they are, which the length tells.
"""

from dataclasses import dataclass

import numpy as np

from colonnade import Codec


@dataclass(frozen=True)
class Masks(Codec):
    lengths: tuple[int, ...] = ()

    def size(self, count: int) -> int:
        return (count + 7) // 8

    def encode(self, values: np.ndarray) -> bytes:
        lengths, bits = np.array(self.lengths), values != 0
        starts = lengths.cumsum() - lengths
        ones = np.add.reduceat(bits, starts, dtype=np.int32)
        flipped, rare, widths = _model(ones, lengths)
        places = np.flatnonzero(bits ^ flipped.repeat(lengths))
        gaps = places.copy()
        gaps[1:] -= places[:-1] + 1
        firsts = (rare.cumsum() - rare)[rare > 0]
        gaps[firsts] = places[firsts] - starts[rare > 0]
        widths = widths.repeat(rare)
        ends = ((gaps >> widths) + 1).cumsum()
        unary = np.zeros(ends[-1] if ends.size else 0, np.uint8)
        unary[ends - 1] = 1
        coded = np.concatenate([_write(ones, _digits(lengths)), _write(gaps, widths), unary])
        shorter = self.size(len(coded)) < self.size(len(bits))
        return np.packbits(coded if shorter else bits, bitorder="little").tobytes()

    def decode(self, data: bytes) -> np.ndarray:
        lengths = np.array(self.lengths)
        stream = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")
        if len(data) == self.size(count := sum(self.lengths)):
            return stream[:count]
        ones, at = _read(data, 0, _digits(lengths))
        flipped, rare, widths = _model(ones, lengths)
        widths = widths.repeat(rare)
        low, at = _read(data, at, widths)
        ends = np.flatnonzero(stream[at:].view(bool))
        ends[1:] -= ends[:-1] + 1
        reached = np.concatenate([[0], ((ends << widths) + low + 1).cumsum()])
        shifts = lengths.cumsum() - lengths - reached[rare.cumsum() - rare] - 1
        bits = np.zeros(count, bool)
        bits[reached[1:] + shifts.repeat(rare)] = True
        return bits ^ flipped.repeat(lengths)


def _model(ones: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each mask: whether zeros are the rarer, how many the rarer are, and the low bits of a gap."""
    rare = np.minimum(ones, lengths - ones)
    return ones > rare, rare, _digits(np.maximum(4 * lengths // (5 * rare + 1), 1)) - 1


def _digits(numbers: np.ndarray) -> np.ndarray:
    return np.frexp(numbers)[1].astype(int)


def _write(numbers: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """So many of each number's lowest bits, the lowest first."""
    places = np.arange(widths.sum()) - (widths.cumsum() - widths).repeat(widths)
    return (numbers.repeat(widths) >> places).astype(np.uint8) & 1


def _read(data: bytes, start: int, widths: np.ndarray) -> tuple[np.ndarray, int]:
    """The numbers that `_write` wrote from bit `start` on, and the bit after them."""
    words = np.ndarray(len(data) + 1, "<i8", data + bytes(8), strides=1)  # one begins at every byte
    places = widths.cumsum() - widths + start
    return words.take(places >> 3) >> (places & 7) & (1 << widths) - 1, start + int(widths.sum())
