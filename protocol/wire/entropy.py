"""Whole numbers in about their entropy, by range asymmetric numeral systems (Duda, 2013).

Unlike a Huffman code it can spend less than a bit on a value, which matters for labels and masks. `write`
and `Reader` are the coder. The frequencies travel with the message (here), are learned as it goes
(`AdaptiveWriter`), or are stored at both ends (`codes`).
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import repeat

import numpy as np

_HEADROOM = 12  # bits by which the coder's state exceeds the frequencies' total; more would gain nothing
_PRECISION = 20  # bits of an adaptive frequency
_ADAPTIVE_HEADROOM = 8  # bits by which the coder's state exceeds that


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


def _blocks(count: int) -> Iterator[slice]:
    start = 0
    while start < count:
        yield slice(start, start := start + 4 + start // 2)


def _starts(counts: np.ndarray) -> np.ndarray:
    """For each group, where each number's share of the range starts. A young group leans on all."""
    levels = counts.shape[1]
    pooled = 4 * counts.sum(axis=0) + 1
    shares = (counts << 10) + ((2 + levels // 2) << 10) * pooled // pooled.sum() + 1
    frequencies = 1 + shares * (2**_PRECISION - levels) // shares.sum(axis=1, keepdims=True)
    return np.hstack([np.zeros((len(counts), 1), np.int64), frequencies.cumsum(axis=1)])


class AdaptiveWriter:
    """Whole numbers in about their entropy, with no table sent: both ends learn the frequencies as they go.

    Each number has a group that both ends know, and each group has frequencies of its own. They are counted
    anew after each block of numbers, in whole-number arithmetic, so that every machine finds the same ones.

    `numbers` are below `levels`. Its length is known before the slower work of writing it.
    """

    def __init__(self, numbers: np.ndarray, levels: int, groups: np.ndarray) -> None:
        counts = np.zeros((groups.max(initial=0) + 1, levels), np.int64)
        self.starts, self.ends = np.zeros((2, len(numbers)), np.int64)
        for block in _blocks(len(numbers)):
            starts, group, number = _starts(counts), groups[block], numbers[block]
            self.starts[block], self.ends[block] = starts[group, number], starts[group, number + 1]
            np.add.at(counts, (group, number), 1)

    def about(self) -> float:
        """Its bytes, give or take a few."""
        return float(np.sum(_PRECISION - np.log2(self.ends - self.starts)) / 8) + 2

    def written(self) -> bytes:
        return write(self.starts, self.ends, 2**_PRECISION, _ADAPTIVE_HEADROOM)


def read_adaptively(data: bytes, levels: int, groups: np.ndarray) -> np.ndarray:
    counts = np.zeros((groups.max(initial=0) + 1, levels), np.int64)
    numbers, reader = np.zeros(len(groups), np.int64), Reader(data, 2**_PRECISION, _ADAPTIVE_HEADROOM)
    for block in _blocks(len(groups)):
        numbers[block] = reader.take(map(_starts(counts).tolist().__getitem__, groups[block].tolist()))
        np.add.at(counts, (groups[block], numbers[block]), 1)
    return numbers
