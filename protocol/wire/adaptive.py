"""Whole numbers in about their entropy, with no table sent: both ends learn the frequencies as they go.

Each number has a group that both ends know, and each group has frequencies of its own. They are counted anew
after each block of numbers, in whole-number arithmetic, so that every machine finds the same ones.
"""

from collections.abc import Iterator

import numpy as np

from colonnade.protocol.wire import entropy

_PRECISION = 20  # bits of a frequency
_HEADROOM = 8  # bits by which the coder's state exceeds that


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


class Stream:
    """`numbers` are below `levels`. Its length is known before the slower work of writing it."""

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
        return entropy.write(self.starts, self.ends, 2**_PRECISION, _HEADROOM)


def read(data: bytes, levels: int, groups: np.ndarray) -> np.ndarray:
    counts = np.zeros((groups.max(initial=0) + 1, levels), np.int64)
    numbers, reader = np.zeros(len(groups), np.int64), entropy.Reader(data, 2**_PRECISION, _HEADROOM)
    for block in _blocks(len(groups)):
        numbers[block] = reader.take(map(_starts(counts).tolist().__getitem__, groups[block].tolist()))
        np.add.at(counts, (groups[block], numbers[block]), 1)
    return numbers
