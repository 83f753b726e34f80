"""Real values rounded to an even grid, and coded given whatever both ends already hold.

What both ends hold only shortens the message. The decoded values are the same without it, so they learn
nothing from it. The bytes are the count of values, the grid, the weights of a guess at each level from the
`known` columns, the range of the guess's misses, and then those misses.
"""

import math
import struct

import numpy as np

from colonnade.protocol.wire.entropy import AdaptiveWriter, read_adaptively, read_varint, varint

_NOTCHES = 8  # to a doubling of the step
_COARSEST = 255  # notch, at which the step is 2**16
_UNIT = 127  # the notch of a step of 1
_MOST_LEVELS = 1000
_LARGEST = 6e4  # values saturate here, as halves do
_GRID = struct.Struct("<BBe")  # the notch, how far the levels are drawn in, and the middle level's value
LEAST_BYTES = _GRID.size + 4  # which hold any number of values, if only as their mean


def _notch_of(step: float) -> int:
    return int(np.clip(round(_UNIT + _NOTCHES * math.log2(step + 1e-30)), 0, _COARSEST))


def _step_of(notch: int) -> float:
    """Near 2 ** (notches / _NOTCHES), but exact, so that every machine decodes the same values."""
    doublings, rest = divmod(notch - _UNIT, _NOTCHES)
    return math.ldexp(round(256 * 2 ** (rest / _NOTCHES)), doublings - 8)


def pack(
    values: np.ndarray,
    step: float,
    most: float,
    known: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> bytes:
    """At about that step, or at the finest above it that takes at most so many bytes.

    `known` holds columns of real values, and `groups` whole numbers, with a row for each value.
    """
    known = np.empty((len(values), 0)) if known is None else known
    values = values.clip(-_LARGEST, _LARGEST)
    if values.size:
        notch, centre = (
            _notch_of(max(step, np.ptp(values) / _MOST_LEVELS, np.abs(values).max() / 2**18)),
            _half(np.median(values)),
        )
    while (
        values.size and notch <= _COARSEST and (levels := np.rint((values - centre) / _step_of(notch))).any()
    ):
        # A level stands for the mean of its values, which lies nearer the middle than the level itself.
        pull = round(200 * min(levels @ (values - centre) / (levels @ levels) / _step_of(notch), 1.275))
        weights = _weights(levels, known)
        guess, group = _guess(weights, known, groups)
        misses = levels.astype(np.int64) - guess
        low, span = min(int(misses.min()), 0), int(misses.max()) - min(int(misses.min()), 0) + 1
        head = (
            varint(len(values))
            + _GRID.pack(notch, pull, centre)
            + weights.tobytes()
            + varint(-low)
            + varint(span)
        )
        stream = AdaptiveWriter(misses - low, span, group)
        excess = len(head) + stream.about() - most
        if excess <= 0 and len(data := head + stream.written()) <= most:
            return data
        notch += max(1, int(_NOTCHES * min(8 * excess / len(values), 2)))
    return varint(len(values)) + _GRID.pack(0, 0, _half(values.mean()) if values.size else 0)


def unpack(data: bytes, known: np.ndarray | None = None, groups: np.ndarray | None = None) -> np.ndarray:
    count, at = read_varint(data, 0)
    (notch, pull, centre), at = _GRID.unpack_from(data, at), at + _GRID.size
    if at == len(data):
        return np.full(count, centre)
    known = np.empty((count, 0)) if known is None else known
    weights = np.frombuffer(data, "<f2", known.shape[1] + bool(known.size), at)
    below, at = read_varint(data, at + weights.nbytes)
    span, at = read_varint(data, at)
    guess, group = _guess(weights, known, groups)
    return centre + pull / 200 * _step_of(notch) * (read_adaptively(data[at:], span, group) - below + guess)


def _half(value: float) -> float:
    return float(np.float16(value))


def _weights(levels: np.ndarray, known: np.ndarray) -> np.ndarray:
    if not known.size:
        return np.empty(0, "<f2")
    design = np.column_stack([known, np.ones(len(known))])
    return np.linalg.lstsq(design, levels, rcond=1e-4)[0].clip(-_LARGEST, _LARGEST).astype("<f2")


def _guess(
    weights: np.ndarray, known: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest level to each guess, and groups that also tell in which third of the level it fell."""
    groups = np.zeros(len(known), np.int64) if groups is None else groups
    if not weights.size:
        return np.zeros(len(known), np.int64), groups
    guess = np.full(len(known), float(weights[-1]))
    for weight, column in zip(weights[:-1].tolist(), known.T, strict=True):
        guess += weight * column  # not a matrix product, whose last bit depends on the machine
    level, third = np.divmod(np.floor(3 * guess.clip(-_MOST_LEVELS, _MOST_LEVELS) + 1.5).astype(np.int64), 3)
    return level, 3 * groups + third
