"""The frame: a six-byte header, then a codec's payload.

    byte 0     the message kind
    byte 1     the payload's format (low five bits) and its unused trailing bits (high three)
    bytes 2-5  CRC-32 of all the other bytes

The transport keeps frames apart and the count of values follows from the payload's length, so neither
is sent. The checksum makes a cut or garbled frame an error, never a wrong number.

In a stream, a payload of up to eight bytes in a common format has a two-byte header instead:

    bit 15      set, which byte 0 of a full header then never has
    bits 12-14  the format, by its place among the common ones
    bits 0-11   a CRC of the kind, the format and the payload

The kind is not sent: the receiver knows what it waits for, and any other kind fails the check. So does every
frame with one or two wrong bits, and all but one in 4,096 of those that are damaged in any other way. The
header needs nothing from earlier frames, so a frame that is dropped spoils no later one.
"""

import zlib
from binascii import crc_hqx
from collections.abc import Iterable
from typing import NamedTuple

from colonnade.errors import ExpectedError, InputError

HEADER = 6
SHORT_HEADER = 2
SHORT_PAYLOAD = 8  # bytes, at most; beyond them twelve bits would miss some pairs of wrong bits
MAX_FRAME = 2**30  # Open MPI refuses more than 2**31 elements in a message

_SHORT = 0x80
_COMMON = (0, 1, 2, 3, 4, 3 | 1 << 5)  # floats of three sizes, bytes, varints, and a codec's own format


class FrameError(ExpectedError):
    """A frame arrived cut short or garbled."""


class Payload(NamedTuple):
    format: int
    data: bytes
    spare_bits: int = 0


def check_size(size: int) -> None:
    if size > MAX_FRAME:
        raise InputError(
            f"a frame of {size:,} bytes is past the limit of {MAX_FRAME:,}; "
            "raise --alpha, choose a smaller --codec, or pass fewer rows at a time"
        )


def enclose(payload: Payload) -> bytes:
    """A payload with its format in front, for a codec that carries another's."""
    return bytes([_format_byte(payload)]) + payload.data


def disclose(data: bytes) -> Payload:
    return _payload(data[0], data[1:])


def pack(kind: int, payload: Payload) -> bytes:
    check_size(HEADER + len(payload.data))
    head = bytes([kind, _format_byte(payload)])
    return head + _checksum(head, payload.data) + payload.data


def unpack(frame: bytes) -> tuple[int, Payload]:
    head, checksum, data = frame[:2], frame[2:HEADER], frame[HEADER:]
    if checksum != _checksum(head, data):
        raise _damaged(frame)
    return head[0], _payload(head[1], data)


def is_short(payload: Payload) -> bool:
    """Whether a stream gives this payload the short header."""
    return len(payload.data) <= SHORT_PAYLOAD and _format_byte(payload) in _COMMON


def pack_short(kind: int, payload: Payload) -> bytes:
    """A stream's frame, with the short header where the payload allows it."""
    if kind >= _SHORT:
        raise InputError(f"a stream has room for {_SHORT} kinds of message, and this protocol has more")
    if not is_short(payload):
        return pack(kind, payload)
    return _short_header(kind, _COMMON.index(_format_byte(payload)), payload.data) + payload.data


def unpack_short(frame: bytes, expected: Iterable[int]) -> tuple[int, Payload]:
    """A stream's frame, which is of one of the `expected` kinds."""
    if not frame or frame[0] < _SHORT:
        return unpack(frame)
    place, data = frame[0] >> 4 & 7, frame[SHORT_HEADER:]
    for kind in expected if place < len(_COMMON) else ():
        if frame[:SHORT_HEADER] == _short_header(kind, place, data):
            return kind, _payload(_COMMON[place], data)
    raise _damaged(frame)


def _format_byte(payload: Payload) -> int:
    return payload.format | payload.spare_bits << 5


def _payload(format_byte: int, data: bytes) -> Payload:
    return Payload(format_byte & 31, data, format_byte >> 5)


def _checksum(head: bytes, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(head)).to_bytes(4, "little")


def _short_header(kind: int, place: int, data: bytes) -> bytes:
    check = crc_hqx(bytes([kind, place]) + data, 0xFFFF) & 0xFFF
    return (_SHORT << 8 | place << 12 | check).to_bytes(SHORT_HEADER)


def _damaged(frame: bytes) -> FrameError:
    return FrameError(f"a frame of {len(frame)} bytes arrived cut short or garbled")
