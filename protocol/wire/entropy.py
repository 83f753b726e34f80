"""Whole numbers in about their entropy, by range asymmetric numeral systems (Duda, 2013).

The bytes are the count of values and of levels, a byte for each level's frequency, and then the stream.
Unlike a Huffman code it can spend less than a bit on a value, which matters for labels and masks.
"""

from bisect import bisect_right
from itertools import accumulate

import numpy as np

_HEADROOM = 12  # bits by which the coder's state exceeds the frequencies' total; more would gain nothing


def estimate(values: np.ndarray) -> float:
    """About how many bytes `encode` will take, without running it."""
    counts = np.bincount(values)
    seen = counts[counts > 0]
    return float(6 + len(counts) - seen @ np.log2(seen / len(values)) / 8)


def encode(values: np.ndarray) -> bytes:
    """`values` are one or more whole numbers from 0 up."""
    counts = np.bincount(values)
    roots = np.ceil(255 * np.sqrt(counts / counts.max())).astype(np.uint8).tobytes()
    frequencies, starts = _model(roots)
    total, state, stream = starts[-1], 0, bytearray()
    for value in values[::-1].tolist():
        frequency = frequencies[value]
        while state >= frequency << _HEADROOM + 8:
            stream.append(state & 255)
            state >>= 8
        state = state // frequency * total + starts[value] + state % frequency
    last = state.to_bytes((state.bit_length() + 7) // 8)
    return varint(len(values)) + varint(len(roots)) + roots + last + stream[::-1]


def decode(data: bytes) -> np.ndarray:
    count, at = read_varint(data, 0)
    levels, at = read_varint(data, at)
    frequencies, starts = _model(data[at : at + levels])
    total, state, at, values = starts[-1], 0, at + levels, []
    least, end = total << _HEADROOM, len(data)
    for _ in range(count):
        while state < least and at < end:
            state, at = state << 8 | data[at], at + 1
        state, slot = divmod(state, total)
        values.append(value := bisect_right(starts, slot) - 1)
        state = state * frequencies[value] + slot - starts[value]
    return np.array(values, int)


def varint(number: int) -> bytes:
    """Seven bits a byte, the lowest first."""
    return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    if data[at] < 128:
        return data[at], at + 1
    high, end = read_varint(data, at + 1)
    return high << 7 | data[at] & 127, end


def _model(roots: bytes) -> tuple[list[int], list[int]]:
    frequencies = [root * root for root in roots]
    return frequencies, list(accumulate(frequencies, initial=0))
