"""Frames, codecs, the ledger, the link and the transports. The wire knows no learning."""

from colonnade.protocol.wire.bitmaps import longest_mask, pack_mask, pack_tightly, unpack_mask, unpack_tightly
from colonnade.protocol.wire.codecs import (
    F16,
    F32,
    F64,
    Codec,
    Floats,
    Integers,
    Quantized,
    Rounded,
    Stepped,
    Varints,
    decode,
    encode,
    parse_codec,
)
from colonnade.protocol.wire.codes import Code, Codebook, Coding, Grouped
from colonnade.protocol.wire.entropy import read_varint, varint
from colonnade.protocol.wire.frames import HEADER, MAX_FRAME, SHORT_HEADER, SHORT_PAYLOAD, disclose, enclose
from colonnade.protocol.wire.kinds import FUSION, Kind, describe
from colonnade.protocol.wire.ledger import (
    ALIGNMENT,
    BUDGETED,
    BUNDLE,
    LABELS,
    PHASES,
    RETRY,
    Entry,
    Event,
    Ledger,
    kept_apart,
)
from colonnade.protocol.wire.link import Deadline, Link, Post, ProtocolError, Terms, Wait
from colonnade.protocol.wire.mpi import Stopped, World
from colonnade.protocol.wire.transport import Deadlock, drive, run_in_process, within
