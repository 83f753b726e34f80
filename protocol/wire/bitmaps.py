"""Which rows, as bytes: nothing for all of them, one byte for none, and otherwise a deflated bitmap."""

import math
import zlib

import numpy as np

from colonnade.protocol.wire import entropy

_RANGE_CODED = b"\7"  # no deflated stream starts with this byte


def pack_mask(mask: np.ndarray) -> bytes:
    if mask.all():
        return b""
    return zlib.compress(np.packbits(mask).tobytes(), 9, wbits=-15) if mask.any() else b"\0"


def longest_mask(rows: int) -> int:
    """In bytes. Deflate's fixed code has at most nine bits for a byte, and ten around them."""
    return math.ceil((9 * math.ceil(rows / 8) + 10) / 8)


def unpack_mask(data: np.ndarray, rows: int) -> np.ndarray:
    if len(data) < 2:
        return np.full(rows, len(data) == 0)
    bits = np.frombuffer(zlib.decompress(data.tobytes(), wbits=-15), np.uint8)
    return np.unpackbits(bits, count=rows).astype(bool)


def pack_tightly(mask: np.ndarray) -> bytes:
    """As `pack_mask`, or range-coded where that is shorter, as it is for scattered gaps."""
    plain = pack_mask(mask)
    if len(plain) < 2 or entropy.estimate(bits := mask.astype(int)) > len(plain):
        return plain
    return min(plain, _RANGE_CODED + entropy.encode(bits), key=len)


def unpack_tightly(data: np.ndarray, rows: int) -> np.ndarray:
    coded = data[:1].tobytes() == _RANGE_CODED
    return entropy.decode(data[1:].tobytes()).astype(bool) if coded else unpack_mask(data, rows)
