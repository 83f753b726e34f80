from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade.errors import InputError
from colonnade.protocol.wire import frames
from colonnade.protocol.wire.frames import FrameError, Payload

payloads = st.builds(Payload, st.integers(0, 31), st.binary(max_size=40), st.integers(0, 7))
repeatable = settings(derandomize=True, deadline=None, max_examples=40)


@repeatable
@given(st.integers(0, 255), payloads)
def test_a_frame_is_its_payload_and_six_bytes(kind, payload):
    frame = frames.pack(kind, payload)
    assert len(frame) == len(payload.data) + 6
    assert frames.unpack(frame) == (kind, payload)


@repeatable
@given(st.integers(0, 255), payloads)
def test_any_cut_any_flipped_bit_and_any_padding_is_an_error(kind, payload):
    frame = frames.pack(kind, payload)
    number = int.from_bytes(frame)
    cut = [frame[:length] for length in range(len(frame))]
    flipped = [(number ^ 1 << bit).to_bytes(len(frame)) for bit in range(8 * len(frame))]
    for damaged in [*cut, *flipped, frame + b"\0", frame + frame]:
        with pytest.raises(FrameError):
            frames.unpack(damaged)


def test_an_oversized_frame_is_refused_with_the_fix(monkeypatch):
    monkeypatch.setattr(frames, "MAX_FRAME", 16)
    assert len(frames.pack(0, Payload(0, bytes(10)))) == 16
    with pytest.raises(InputError, match="--alpha"):
        frames.pack(0, Payload(0, bytes(11)))


@repeatable
@given(st.integers(0, 127), payloads)
def test_any_payload_passes_through_a_streams_frame_and_through_another_codecs(kind, payload):
    frame = frames.pack_short(kind, payload)
    assert frames.unpack_short(frame, [kind]) == (kind, payload)
    assert len(frame) == len(payload.data) + (2 if frames.is_short(payload) else 6)
    assert frames.disclose(frames.enclose(payload)) == payload


@pytest.mark.parametrize("length", range(frames.SHORT_PAYLOAD + 1))
def test_a_short_header_catches_one_or_two_wrong_bits_and_any_other_kind(length):
    frame = frames.pack_short(9, Payload(2, bytes(range(length))))
    assert len(frame) == length + 2
    bits = [1 << bit for bit in range(8 * len(frame))]
    for wrong in [*bits, *map(sum, combinations(bits, 2))]:
        with pytest.raises(FrameError):
            frames.unpack_short((int.from_bytes(frame) ^ wrong).to_bytes(len(frame)), [9])
    with pytest.raises(FrameError):
        frames.unpack_short(frame, set(range(128)) - {9})
