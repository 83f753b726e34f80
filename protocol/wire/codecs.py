"""Codecs: flat arrays to payloads and back.

A payload names its own format, so one `decode` reads it, unless its codec returned plain bytes. `size(count)`
is the most that a codec can take for that many values, which is what a budget is planned with; the ledger
never uses it.
"""

import math
import re
import struct
import zlib
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from colonnade.errors import InputError
from colonnade.plugins import load_class
from colonnade.protocol.wire import entropy, stepped
from colonnade.protocol.wire.entropy import AdaptiveWriter, read_adaptively
from colonnade.protocol.wire.frames import MAX_FRAME, FrameError, Payload

_FLOATS = ("<f8", "<f4", "<f2")  # formats 0 to 2
_RAW, _VARINTS, _TOP, _DEFLATED_LEVELS, _DEFLATED_INTEGERS = range(3, 8)
_OWN, _RANGE_CODED, _ROUNDED = 1, 2, 3  # raw bytes have no spare bits, so that field tells these from them
_LEVELS = 7  # plus the bits, 1 to 8
_INTEGERS = 15  # plus the bits, 1 to 16
_GRID = struct.Struct("<ff")  # a quantizer's lowest level and its step
_COUNTS = struct.Struct("<II")  # top-k's length and k
_FURTHEST = 2**24  # steps from zero, where values saturate; float32 holds each such multiple exactly
_MOST_FREQUENCIES = 2**20  # that are learned for one message


@dataclass(frozen=True, kw_only=True)
class Codec:
    """Subclass this, and write all three methods. A codec keeps no state from one message to the next.

    A built-in one whose `encode` returns a `Payload`, in one of the formats above, needs no `decode`.
    """

    feedback: bool = False  # the link adds what a row lost last time to its next value

    def encode(self, values: np.ndarray) -> bytes | Payload:
        """A flat array of real values as bytes."""
        raise NotImplementedError(f"the codec {type(self).__name__} needs `encode(self, values)`")

    def decode(self, data: bytes) -> ArrayLike:
        """As many values again."""
        raise NotImplementedError(f"the codec {type(self).__name__} needs `decode(self, data)`")

    def size(self, count: int) -> int:
        """The most bytes that so many values can take."""
        raise NotImplementedError(f"the codec {type(self).__name__} needs `size(self, count)`")

    def given(self, known: np.ndarray | None = None, groups: np.ndarray | None = None) -> "Codec":
        """This codec, for values of which both ends hold something, as in `Stepped`. Most cannot use that."""
        return self


@dataclass(frozen=True)
class Floats(Codec):
    """IEEE floats. Values past the type's range saturate."""

    bits: int

    def encode(self, values: np.ndarray) -> Payload:
        dtype = f"<f{self.bits // 8}"
        largest = float(np.finfo(dtype).max)
        return Payload(_FLOATS.index(dtype), np.clip(values, -largest, largest).astype(dtype).tobytes())

    def size(self, count: int) -> int:
        return count * self.bits // 8


@dataclass(frozen=True)
class Quantized(Codec):
    """Evenly spaced levels over the range that loses least, bit-packed.

    With `entropy`, the same bytes carry finer, Huffman-coded levels wherever that loses less.
    """

    bits: int
    entropy: bool = False

    def encode(self, values: np.ndarray) -> Payload:
        grid, levels, loss = min(self._grids(values), key=lambda option: option[2])
        data, spare = _pack_bits(levels, self.bits)
        best = Payload(_LEVELS + self.bits, grid + data, spare)
        if not self.entropy or loss == 0 or values.std() < 1e-30:  # no float32 grid is finer
            return best
        centre, spread = float(np.median(values)), float(values.std())
        fine, coarse = spread / 2 ** (self.bits + 1), spread * 16 / 2**self.bits
        for _ in range(7):
            step = math.sqrt(fine * coarse)
            low = max(values.min(), centre - 127 * step)
            grid, levels, lost = _round(values, centre - step * round((centre - low) / step), step, 255)
            coded = _deflate(levels, zlib.Z_HUFFMAN_ONLY)
            if len(coded) > len(data):
                fine = step
                continue
            coarse = step
            if lost < loss:
                best, loss = Payload(_DEFLATED_LEVELS, grid + coded), lost
        return best

    def _grids(self, values: np.ndarray) -> list[tuple[bytes, np.ndarray, float]]:
        top = 2**self.bits - 1
        if not values.size:
            return [(_GRID.pack(0, 0), values.astype(np.uint8), 0.0)]
        mean, spread, least, most = values.mean(), values.std(), values.min(), values.max()
        ranges = {(least, most)} | {
            (max(least, mean - reach * spread), min(most, mean + reach * spread))
            for reach in np.array([0.75, 1.0, 1.4]) * (0.3 + 0.55 * self.bits)
        }
        return [_round(values, low, (high - low) / top, top) for low, high in sorted(ranges)]

    def size(self, count: int) -> int:
        return _GRID.size + math.ceil(count * self.bits / 8)


@dataclass(frozen=True, eq=False)
class Stepped(Codec):
    """Levels about `step` apart, or as much coarser as `most` bytes require, in about their entropy.

    Columns of real values that both ends hold (`known`), and whole numbers (`groups`), with a row for each
    value, shorten the message and change no decoded value. The receiver needs only those two.
    """

    step: float = 0.0
    most: int = MAX_FRAME // 2
    known: np.ndarray | None = None
    groups: np.ndarray | None = None

    LEAST = stepped.LEAST_BYTES

    def encode(self, values: np.ndarray) -> bytes:
        return stepped.pack(values, self.step, self.most, self.known, self.groups)

    def decode(self, data: bytes) -> np.ndarray:
        return stepped.unpack(data, self.known, self.groups)

    def size(self, count: int) -> int:
        return max(self.most, self.LEAST)


@dataclass(frozen=True)
class Adaptive(Quantized):
    """The finest `Stepped` levels that fit the bytes of `Quantized`, wherever they lose less than its own."""

    known: np.ndarray | None = field(default=None, compare=False)
    groups: np.ndarray | None = field(default=None, compare=False)

    def given(self, known: np.ndarray | None = None, groups: np.ndarray | None = None) -> Codec:
        return replace(self, known=known, groups=groups)

    def encode(self, values: np.ndarray) -> Payload:
        plain = super().encode(values)
        if not values.size:
            return plain
        step = values.std() / 2 ** (self.bits + 2)
        finer = encode(Stepped(step, len(plain.data), self.known, self.groups), values)
        return min(plain, finer, key=lambda payload: np.square(decode(payload, self) - values).sum())

    def decode(self, data: bytes) -> np.ndarray:
        return stepped.unpack(data, self.known, self.groups)


@dataclass(frozen=True)
class Rounded(Codec):
    """The nearest multiples of the power of two at or below `step`, in about their entropy in each column.

    A value arrives the same whatever else is in the message, and nothing is stored or learned beforehand.
    """

    step: float
    width: int = 1
    entropy: bool = True  # without it the same values go as float32, which is quicker

    def encode(self, values: np.ndarray) -> Payload:
        doublings = math.floor(math.log2(self.step))
        multiples = np.rint(np.ldexp(values, -doublings)).clip(-_FURTHEST, _FURTHEST)
        plain = F32.encode(np.ldexp(multiples, doublings))
        if not self.entropy:
            return plain
        distinct, places = np.unique(multiples.astype(np.int64), return_inverse=True)
        if not 0 < len(distinct) * self.width <= _MOST_FREQUENCIES:
            return plain
        gaps = np.diff(distinct, prepend=-_FURTHEST)
        head = Varints().encode(np.r_[doublings + 128, self.width, len(values), len(distinct), gaps]).data
        stream = AdaptiveWriter(places, len(distinct), np.arange(len(values)) % self.width).written()
        options = [plain, Payload(_RAW, head + stream, _ROUNDED)]
        if doublings == 0 and 0 <= distinct[0] <= distinct[-1] < 2**16:
            options.append(Integers(int(distinct[-1]) + 1).encode(multiples))
        return min(options, key=lambda payload: len(payload.data))

    def size(self, count: int) -> int:
        return 4 * count


@dataclass(frozen=True)
class TopK(Codec):
    """The largest values as float32 and zeros elsewhere. Indices go as a list or a mask, the shorter."""

    percent: float

    def encode(self, values: np.ndarray) -> Payload:
        count, kept = values.size, self._kept(values.size)
        chosen = np.sort(np.argsort(-np.abs(values), kind="stable")[:kept])
        if bits := _index_bits(count, kept):
            indices = _pack_bits(chosen, bits)[0]
        else:
            indices = np.packbits(np.bincount(chosen, minlength=count).astype(bool)).tobytes()
        return Payload(_TOP, _COUNTS.pack(count, kept) + F32.encode(values[chosen]).data + indices)

    def _kept(self, count: int) -> int:
        return math.ceil(count * self.percent / 100)

    def size(self, count: int) -> int:
        kept = self._kept(count)
        return _COUNTS.size + 4 * kept + math.ceil((_index_bits(count, kept) * kept or count) / 8)


@dataclass(frozen=True)
class Integers(Codec):
    """Whole numbers below `levels`, bit-packed, or with `entropy` compressed where that is shorter."""

    levels: int
    entropy: bool = False

    @property
    def bits(self) -> int:
        return max(1, (self.levels - 1).bit_length())

    def encode(self, values: np.ndarray) -> Payload:
        if values.size and not (values.min() >= 0 and values.max() < self.levels and (values % 1 == 0).all()):
            raise ValueError(f"expected whole numbers from 0 to {self.levels - 1}")
        packed = Payload(_INTEGERS + self.bits, *_pack_bits(values.astype(np.uint16), self.bits))
        if not self.entropy or not values.size:
            return packed
        options = [packed]
        if self.bits <= 8:
            options.append(Payload(_DEFLATED_INTEGERS, _deflate(values.astype(np.uint8), zlib.Z_RLE)))
        # Range coding is slow, so it is tried only where it will clearly pay.
        if entropy.estimate(values.astype(int)) < 0.98 * min(len(option.data) for option in options):
            options.append(Payload(_RAW, entropy.encode(values.astype(int)), _RANGE_CODED))
        return min(options, key=lambda payload: len(payload.data))

    def size(self, count: int) -> int:
        return math.ceil(count * self.bits / 8)


class Varints(Codec):
    """A few whole numbers below 2**28, at seven bits a byte."""

    def encode(self, values: np.ndarray) -> Payload:
        data = bytearray()
        for value in values.tolist():
            if not (0 <= value < 2**28 and value % 1 == 0):
                raise ValueError(f"control values are whole numbers from 0 to 2**28 - 1, not {value}")
            data += entropy.varint(int(value))
        return Payload(_VARINTS, bytes(data))

    def size(self, count: int) -> int:
        return 4 * count


class Raw(Codec):
    """Bytes as they are."""

    def encode(self, values: np.ndarray) -> Payload:
        return Payload(_RAW, values.astype(np.uint8).tobytes())

    def size(self, count: int) -> int:
        return count


F64, F32, F16 = Floats(64), Floats(32), Floats(16)


def parse_codec(name: str) -> Codec:
    if ":" in name:
        return _own_codec(name.strip())
    match = re.fullmatch(r"(?:f(16|32|64)|([qza])([1-8])|top(\d+(?:\.\d+)?))(\+ef)?", name.strip().lower())
    if not match or (match[4] and not 0 < float(match[4]) <= 100):
        raise InputError(
            f"unknown codec {name!r}; choose f64, f32, f16, q1 to q8, z1 to z8 or a1 to a8 (entropy-coded), "
            "topP (the largest P percent) or module:Class, and add +ef for error feedback"
        )
    floats, family, bits, percent, feedback = match.groups()
    if floats:
        return Floats(int(floats), feedback=bool(feedback))
    if family == "a":
        return Adaptive(int(bits), feedback=bool(feedback))
    if family:
        return Quantized(int(bits), entropy=family == "z", feedback=bool(feedback))
    return TopK(float(percent), feedback=bool(feedback))


def _own_codec(name: str) -> Codec:
    kind = load_class(name.removesuffix("+ef"))
    if not issubclass(kind, Codec):
        raise InputError(f"{name!r} is not a subclass of colonnade.Codec")
    codec = kind()
    object.__setattr__(codec, "feedback", codec.feedback or name.endswith("+ef"))
    return codec


def encode(codec: Codec, values: np.ndarray) -> Payload:
    payload = codec.encode(values)
    return payload if isinstance(payload, Payload) else Payload(_RAW, bytes(payload), _OWN)


def decode(payload: Payload, codec: Codec = F32) -> np.ndarray:
    """`codec` is needed only for a payload in a format of its own."""
    if (payload.format, payload.spare_bits) == (_RAW, _OWN):
        return np.array(codec.decode(payload.data), float).ravel()
    try:
        return _decode(*payload)
    except (ValueError, IndexError, struct.error, zlib.error) as error:
        raise FrameError(f"a frame's payload does not fit its format: {error}") from error


def _decode(format: int, data: bytes, spare: int) -> np.ndarray:
    if format < len(_FLOATS):
        return np.frombuffer(data, _FLOATS[format]).astype(float)
    if (format, spare) == (_RAW, _ROUNDED):
        return _decode_rounded(data)
    if format == _RAW:
        return entropy.decode(data) if spare == _RANGE_CODED else np.frombuffer(data, np.uint8)
    if format == _VARINTS:
        numbers = re.findall(rb"[\x80-\xff]*[\x00-\x7f]", data)
        return np.array([sum((byte & 127) << 7 * i for i, byte in enumerate(n)) for n in numbers], int)
    if format == _TOP:
        return _decode_top(data)
    if format == _DEFLATED_INTEGERS:
        return _inflate(data).astype(int)
    if format > _INTEGERS:
        return _unpack_bits(data, format - _INTEGERS, 8 * len(data) - spare)
    (low, step), data = _GRID.unpack_from(data), data[_GRID.size :]
    if format == _DEFLATED_LEVELS:
        return low + step * _inflate(data).astype(float)
    return low + step * _unpack_bits(data, format - _LEVELS, 8 * len(data) - spare)


def _decode_rounded(data: bytes) -> np.ndarray:
    (doublings, width, count, levels), at = _read_varints(data, 0, 4)
    gaps, at = _read_varints(data, at, levels)
    places = read_adaptively(data[at:], levels, np.arange(count) % width)
    return np.ldexp((np.cumsum(gaps) - _FURTHEST)[places].astype(float), doublings - 128)


def _read_varints(data: bytes, at: int, count: int) -> tuple[list[int], int]:
    numbers = []
    for _ in range(count):
        number, at = entropy.read_varint(data, at)
        numbers.append(number)
    return numbers, at


def _decode_top(data: bytes) -> np.ndarray:
    count, kept = _COUNTS.unpack_from(data)
    indices = data[_COUNTS.size + 4 * kept :]
    if bits := _index_bits(count, kept):
        chosen = _unpack_bits(indices, bits, kept * bits)
    else:
        chosen = np.flatnonzero(_unpack_bits(indices, 1, count))
    values = np.zeros(count)
    values[chosen] = np.frombuffer(data, "<f4", kept, _COUNTS.size)
    return values


def _index_bits(count: int, kept: int) -> int:
    """Bits for each listed index, or 0 where a mask of all the positions is no longer."""
    bits = (count - 1).bit_length()
    return bits if bits * kept < count else 0


def _round(values: np.ndarray, low: float, step: float, top: int) -> tuple[bytes, np.ndarray, float]:
    """The grid as it travels, each value's nearest level on it, and the squared error."""
    grid = F32.encode(np.array([low, step])).data
    low, step = _GRID.unpack(grid)
    levels = np.clip(np.rint((values - low) / (step or 1)), 0, top)
    return grid, levels.astype(np.uint8), float(np.square(values - low - step * levels).sum())


def _pack_bits(numbers: np.ndarray, bits: int) -> tuple[bytes, int]:
    digits = numbers[:, None] >> np.arange(bits - 1, -1, -1, dtype=numbers.dtype) & 1
    return np.packbits(digits.astype(np.uint8)).tobytes(), -digits.size % 8


def _unpack_bits(data: bytes, bits: int, used: int) -> np.ndarray:
    digits = np.unpackbits(np.frombuffer(data, np.uint8))[:used].reshape(-1, bits)
    return digits @ (1 << np.arange(bits - 1, -1, -1))


def _deflate(symbols: np.ndarray, strategy: int) -> bytes:
    coder = zlib.compressobj(wbits=-15, memLevel=9, strategy=strategy)
    return coder.compress(symbols.tobytes()) + coder.flush()


def _inflate(data: bytes) -> np.ndarray:
    return np.frombuffer(zlib.decompress(data, wbits=-15), np.uint8)
