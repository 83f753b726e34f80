import numpy as np
import pytest

from colonnade.protocol.wire.codecs import Stepped, decode, encode, parse_codec
from colonnade.protocol.wire.entropy import AdaptiveWriter, read_adaptively

random = np.random.default_rng(0)
SHAPES = {
    "normal": random.normal(size=3000),
    "skewed": np.exp(3 * random.normal(size=500)),
    "sparse": random.normal(size=2000) * (random.random(2000) < 0.02),
    "constant": np.full(40, 0.25),
    "one": np.array([-3.0]),
    "none": np.empty(0),
    "huge": 1e30 * random.normal(size=50),
    "tiny": 1e-30 * random.normal(size=50),
}


@pytest.mark.parametrize("count", [0, 1, 5, 700])
@pytest.mark.parametrize("levels", [1, 2, 300])
def test_whole_numbers_come_back_exactly(count, levels):
    random = np.random.default_rng(count)
    groups = random.integers(3, size=count)
    for numbers in (random.integers(levels, size=count), np.zeros(count, int), np.full(count, levels - 1)):
        data = AdaptiveWriter(numbers, levels, groups).written()
        np.testing.assert_array_equal(read_adaptively(data, levels, groups), numbers)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("most", [Stepped.LEAST, 15, 200, 10_000])
def test_a_message_never_passes_its_bytes(shape, most):
    data = Stepped(0.01, most).encode(SHAPES[shape])
    decoded = Stepped().decode(data)
    assert len(data) <= most
    assert decoded.shape == SHAPES[shape].shape
    assert np.isfinite(decoded).all()


def test_levels_take_about_their_entropy():
    values = SHAPES["normal"]
    data = Stepped(0.5).encode(values)
    assert 8 * len(data) / len(values) < 3.06 + 0.1
    assert np.square(Stepped().decode(data) - values).mean() < 1.1 * 0.5**2 / 12


def test_what_both_ends_hold_saves_bytes_and_changes_no_value():
    values = SHAPES["normal"]
    plain = Stepped(0.3).encode(values)
    for given in ({"known": (values + 0.3 * values[::-1])[:, None]}, {"groups": (values > 0).astype(int)}):
        data = Stepped(0.3, **given).encode(values)
        assert len(data) < 0.8 * len(plain)
        np.testing.assert_array_equal(Stepped(**given).decode(data), Stepped().decode(plain))


def lost(name, values):
    codec = parse_codec(name)
    payload = encode(codec, values)
    assert len(payload.data) <= codec.size(len(values))
    return np.square(decode(payload, codec) - values).sum()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("bits", [1, 3, 8])
def test_the_adaptive_codec_never_loses_more_than_plain_levels(shape, bits):
    assert lost(f"a{bits}", SHAPES[shape]) <= lost(f"q{bits}", SHAPES[shape])


def test_it_spends_less_than_a_bit_on_a_common_value():
    assert lost("a1", SHAPES["sparse"]) < 0.1 * lost("z1", SHAPES["sparse"])
