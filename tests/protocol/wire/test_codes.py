import numpy as np
import pytest

from colonnade.experiments.store import models
from colonnade.protocol.wire.codecs import Rounded, decode, encode
from colonnade.protocol.wire.codes import Code, Codebook, Coding, Grouped

random = np.random.default_rng(0)


@pytest.mark.parametrize("levels", [1, 2, 5, 256, 3000])
@pytest.mark.parametrize("count", [0, 1, 2, 9, 2000])
def test_symbols_come_back_within_the_worst_case_whatever_the_code_expected(levels, count):
    code = Code.learn(np.zeros(500, int), levels)
    for symbols in (random.integers(levels, size=count), np.zeros(count, int), np.full(count, levels - 1)):
        data = code.encode(symbols)
        np.testing.assert_array_equal(Code.from_bytes(code.to_bytes()).decode(data), symbols)
        assert len(data) <= code.size(count) <= count * code.bits / 8 + 4


def test_rows_like_those_of_training_take_their_entropy_and_one_row_a_byte():
    shares = np.array([0.9, 0.05, 0.03, 0.02])
    code, symbols = Code.learn(random.choice(4, 5000, p=shares), 4), random.choice(4, 4000, p=shares)
    assert code.mean_bits == pytest.approx(-shares @ np.log2(shares), abs=0.05)
    assert 8 * len(code.encode(symbols)) / 4000 == pytest.approx(code.mean_bits, abs=0.06)
    assert len(code.encode(np.array([3]))) == 1


@pytest.mark.parametrize("symbols", [[4], [-1], [0.5]])
def test_a_code_refuses_what_is_no_symbol(symbols):
    with pytest.raises(ValueError, match="whole numbers from 0 to 3"):
        Code(4).encode(np.array(symbols))


@pytest.mark.parametrize(
    ("width", "levels", "loss"), [(1, 1, 1.05), (1, 8, 0.04), (1, 500, 1e-4), (2, 64, 0.04)]
)
def test_a_codebook_loses_little_and_is_the_same_when_sent_or_stored(width, levels, loss):
    rows = random.normal(size=(3000, width))
    book = Codebook.learn(rows, levels)
    assert np.square(book.rounded(rows) - rows).mean() < loss
    assert len(book.to_bytes()) <= Codebook.most_bytes(levels, width)
    for other in (Codebook.from_bytes(book.to_bytes()), models.loads(models.dumps(book), "book")):
        np.testing.assert_array_equal(other.decode(book.encode(rows.ravel())), book.rounded(rows).ravel())


def test_votes_stay_exact_and_take_no_more_levels_than_there_are():
    votes = random.integers(7, size=(200, 1))
    book = Codebook.learn(votes, 100)
    assert book.code.levels == 7
    np.testing.assert_array_equal(book.rounded(votes), votes)


def test_a_coding_spends_nothing_on_a_column_of_one_level():
    rows = random.normal(size=(1000, 4))
    coding = Coding(
        [Codebook.learn(rows[:, :2], 16), Codebook.learn(rows[:, 2], 1), Codebook.learn(rows[:, 3], 4)]
    )
    data = coding.encode(rows.ravel())
    assert len(data) <= min(coding.size(rows.size), 6 * 1000 / 8 + 10)
    np.testing.assert_array_equal(
        Coding.from_bytes(coding.to_bytes()).decode(data), coding.rounded(rows).ravel()
    )


def test_rounded_values_are_short_and_the_same_alone_as_in_a_batch():
    values, codec = np.r_[1e12, random.normal(size=1999)], Rounded(1 / 64, 2)
    batch = encode(codec, values)
    np.testing.assert_array_equal(decode(encode(Rounded(1 / 64, 2, entropy=False), values)), decode(batch))
    assert 8 * len(batch.data) / len(values) < 11
    assert np.abs(decode(batch) - values)[1:].max() <= 1 / 128
    np.testing.assert_array_equal(decode(encode(codec, values[:2])), decode(batch)[:2])


@pytest.mark.parametrize("levels", [[1], [7, 1, 30], [5000], [5000, 5000]])
@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_single_row_is_one_number(levels, count):
    coding = Coding([Codebook(Code(each), 0, 1) for each in levels])
    for rows in (np.zeros((count, len(levels))), np.tile(np.array(levels) - 1.0, (count, 1))):
        data = coding.encode(rows.ravel())
        np.testing.assert_array_equal(coding.decode(data), rows.ravel())
        assert len(data) <= (np.log2(levels).sum() // 8 + 1 if count == 1 else coding.size(rows.size))


def test_what_both_ends_know_shortens_symbols_and_noise_costs_no_more_than_its_bits():
    groups = random.integers(3, size=900)
    code, noise = Grouped(40, groups), random.integers(40, size=500)
    for symbols, most in ((groups * 7, 60), (noise, code.size(500))):
        data = code.encode(symbols)
        assert len(data) <= most
        np.testing.assert_array_equal(code.decode(data), symbols)
