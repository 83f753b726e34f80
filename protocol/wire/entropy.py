"""Whole numbers in about their entropy, by range asymmetric numeral systems (Duda, 2013).

Unlike a Huffman code it can spend less than a bit on a value, which matters for labels and masks. `write`
and `Reader` are the coder. The frequencies travel with the message (here), are learned as it goes
(`adaptive`), or are stored at both ends (`session.codes`).
"""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import repeat

import numpy as np

_HEADROOM = 12  # bits by which the coder's state exceeds the frequencies' total; more would gain nothing


def estimate(values: np.ndarray) -> float:
    """About how many bytes `encode` will take, without running it."""
    counts = np.bincount(values)
    seen = counts[counts > 0]
    return float(6 + len(counts) - seen @ np.log2(seen / len(values)) / 8)


def encode(values: np.ndarray) -> bytes:
    """`values` are one or more whole numbers from 0 up. Their count and a table go before the stream."""
    roots = roots_of(np.bincount(values))
    return varint(len(values)) + varint(len(roots)) + roots.tobytes() + write_with(starts_of(roots), values)


def decode(data: bytes) -> np.ndarray:
    count, at = read_varint(data, 0)
    levels, at = read_varint(data, at)
    return read_with(starts_of(np.frombuffer(data, np.uint8, levels, at)), data[at + levels :], count)


def roots_of(counts: np.ndarray) -> np.ndarray:
    """A table of frequencies in a byte each. Their square roots keep a rare number's share about right."""
    return np.ceil(255 * np.sqrt(counts / counts.max())).astype(np.uint8)


def starts_of(roots: np.ndarray) -> np.ndarray:
    """Where each number's share of the range starts, and then where the range ends."""
    return np.r_[0, np.square(roots, dtype=np.int64).cumsum()]


def write_with(starts: np.ndarray, values: np.ndarray) -> bytes:
    return write(starts[values], starts[values + 1], int(starts[-1]))


def read_with(starts: np.ndarray, data: bytes, count: int) -> np.ndarray:
    return Reader(data, int(starts[-1])).take(repeat(starts.tolist(), count))


def write(starts: np.ndarray, ends: np.ndarray, total: int, headroom: int = _HEADROOM) -> bytes:
    """The stream of numbers that have these shares of a range from 0 to `total`."""
    state, stream, shift = 0, bytearray(), headroom + 8
    for start, frequency in zip(starts[::-1].tolist(), (ends - starts)[::-1].tolist(), strict=True):
        while state >= frequency << shift:
            stream.append(state & 255)
            state >>= 8
        state = state // frequency * total + start + state % frequency
    return state.to_bytes((state.bit_length() + 7) // 8) + stream[::-1]


class Reader:
    """Takes back what `write` wrote, a few numbers at a time if later tables depend on earlier numbers."""

    def __init__(self, data: bytes, total: int, headroom: int = _HEADROOM) -> None:
        self._data, self._total, self._least = data, total, total << headroom
        self._state = self._at = 0

    def take(self, tables: Iterable[list[int]]) -> np.ndarray:
        """One number for each table of starts."""
        data, total, least, state, at = self._data, self._total, self._least, self._state, self._at
        end, numbers = len(data), []
        for starts in tables:
            while state < least and at < end:
                state, at = state << 8 | data[at], at + 1
            state, slot = divmod(state, total)
            numbers.append(number := bisect_right(starts, slot) - 1)
            start = starts[number]
            state = state * (starts[number + 1] - start) + slot - start
        self._state, self._at = state, at
        return np.array(numbers, np.int64)


def varint(number: int) -> bytes:
    """Seven bits a byte, the lowest first."""
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    if data[at] < 128:
        return data[at], at + 1
    high, end = read_varint(data, at + 1)
    return high << 7 | data[at] & 127, end
