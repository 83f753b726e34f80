import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from colonnade.errors import InputError
from colonnade.protocol.wire.codecs import Integers, Varints, decode, encode, parse_codec
from colonnade.protocol.wire.frames import FrameError, Payload

NAMES = [
    "f64",
    "f32",
    "f16",
    "top1",
    "top12.5",
    "top100",
    *(f"{f}{bits}" for f in "qza" for bits in range(1, 9)),
]
NORMAL = np.random.default_rng(0).normal(size=1000)
repeatable = settings(derandomize=True, deadline=None, max_examples=60)


def through(name, values):
    return decode(encode(parse_codec(name), values), parse_codec(name))


def loss(name, values=NORMAL):
    return np.square(through(name, values) - values).mean()


@pytest.mark.filterwarnings("error")
@repeatable
@given(arrays(float, st.integers(0, 70), elements=st.floats(-1e30, 1e30)))
@example(np.full(5, 0.1))
@example(np.array([0.1, 0.1 + 1e-16, 0.1]))
@example(np.r_[np.zeros(60), 1e-160])
def test_any_values_come_back_finite_and_within_the_planned_size(values):
    for name in NAMES:
        codec = parse_codec(name)
        payload = encode(codec, values)
        assert len(payload.data) <= codec.size(len(values)), name
        assert decode(payload, codec).shape == values.shape and np.isfinite(decode(payload, codec)).all(), (
            name
        )


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_floats_are_the_ieee_ones(bits):
    np.testing.assert_array_equal(through(f"f{bits}", NORMAL), NORMAL.astype(f"f{bits // 8}"))


def test_half_floats_saturate():
    assert through("f16", np.array([1e9, -1e9])).tolist() == [65504, -65504]


# The least loss of evenly spaced levels on a normal variable (Max, 1960).
@pytest.mark.parametrize(("bits", "least"), [(1, 0.3634), (2, 0.1188), (3, 0.03744), (4, 0.01154)])
def test_levels_are_bit_packed_and_lose_little(bits, least):
    assert len(parse_codec(f"q{bits}").encode(NORMAL).data) == 8 + 125 * bits
    assert len(np.unique(through(f"q{bits}", NORMAL))) <= 2**bits
    assert loss(f"q{bits}") < 1.25 * least


def test_entropy_coding_never_loses_more_and_gains_on_heavy_tails():
    assert all(loss(f"z{bits}") <= loss(f"q{bits}") for bits in range(1, 9))
    assert loss("z4", NORMAL**3) < loss("q4", NORMAL**3) / 4


@pytest.mark.parametrize(("percent", "index_bytes"), [(2, 25), (50, 125)])  # ten bits each, or a mask
def test_top_k_keeps_the_largest_and_pays_for_their_indices(percent, index_bytes):
    payload = parse_codec(f"top{percent}").encode(NORMAL)
    assert len(payload.data) == 8 + 4 * 10 * percent + index_bytes
    largest = np.abs(NORMAL) >= np.sort(np.abs(NORMAL))[-10 * percent]
    np.testing.assert_array_equal(decode(payload), (NORMAL * largest).astype("f4"))


@pytest.mark.parametrize("name", ["f16", "q3", "top1", "top12.5", "top60"])
def test_planned_sizes_never_fall_with_more_values(name):
    sizes = [parse_codec(name).size(count) for count in range(1100)]
    assert sizes == sorted(sizes)


@repeatable
@given(st.sampled_from([2, 3, 7, 256, 1000, 65536]), st.booleans(), st.data())
def test_integers_are_exact(levels, entropy, data):
    values = data.draw(arrays(int, st.integers(0, 200), elements=st.integers(0, levels - 1)))
    payload = Integers(levels, entropy).encode(values)
    assert decode(payload).tolist() == values.tolist()
    assert len(payload.data) <= np.ceil(len(values) * np.ceil(np.log2(levels)) / 8)


def test_varints_are_exact_and_short():
    values = np.array([0, 127, 128, 2**14, 2**28 - 1])
    payload = Varints().encode(values)
    assert (decode(payload).tolist(), len(payload.data)) == (values.tolist(), 1 + 1 + 2 + 3 + 4)


@pytest.mark.parametrize("codec", [Integers(3), Varints()])
@pytest.mark.parametrize("value", [-1, 0.5, 2**28])
def test_a_number_that_does_not_fit_is_refused(codec, value):
    with pytest.raises(ValueError, match="whole numbers"):
        codec.encode(np.array([value]))


@pytest.mark.parametrize("name", ["f64", "f32", "q3", "z4", "top2", "top50"])
def test_a_payload_that_does_not_fit_its_format_is_an_error(name):
    payload = parse_codec(name).encode(NORMAL**3)
    with pytest.raises(FrameError):
        decode(Payload(payload.format, payload.data[:-1], payload.spare_bits))


@pytest.mark.parametrize("name", ["", "f8", "q0", "q9", "top0", "top101", "q4+", "gzip"])
def test_an_unknown_codec_lists_the_known(name):
    with pytest.raises(InputError, match="q1 to q8"):
        parse_codec(name)
