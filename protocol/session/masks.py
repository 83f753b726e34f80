"""Which rows, as bytes: nothing for all of them, one byte for none, and otherwise a deflated bitmap."""

import zlib

import numpy as np


def pack_mask(mask: np.ndarray) -> bytes:
    if mask.all():
        return b""
    return zlib.compress(np.packbits(mask).tobytes(), 9, wbits=-15) if mask.any() else b"\0"


def unpack_mask(data: np.ndarray, rows: int) -> np.ndarray:
    if len(data) < 2:
        return np.full(rows, len(data) == 0)
    bits = np.frombuffer(zlib.decompress(data.tobytes(), wbits=-15), np.uint8)
    return np.unpackbits(bits, count=rows).astype(bool)
