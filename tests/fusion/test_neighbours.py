from dataclasses import fields

import numpy as np
import pytest

from colonnade.fusion import neighbours as module
from colonnade.fusion.neighbours import Neighbours, consensus, correction


def cobra(points, values, queries, epsilon, least=1):
    apart = np.abs(queries[:, None] - points).max(axis=2)
    return np.array([values[row <= max(epsilon, np.sort(row)[least - 1])].mean(axis=0) for row in apart])


def product(rng, rows, machines=4):
    """A residual that no additive model can fit, in coordinates of very different sizes."""
    points = rng.uniform(-1, 1, (rows, machines))
    return points * np.geomspace(1e-3, 1e3, machines), points[:, [0]] * points[:, [2]]


def remaining(crowd, points, residuals):
    return ((residuals - crowd.predict(points)) ** 2).sum() / (residuals**2).sum()


@pytest.mark.parametrize("epsilon", [0, 0.3, 1, np.inf, None])
@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_consensus_is_cobra(epsilon, decimals, monkeypatch):
    monkeypatch.setattr(module, "BLOCK", 2000)
    rng = np.random.default_rng(0)
    points, queries = rng.normal(size=(2, 150, 3)).round(decimals)
    values = points[:, :2] + rng.normal(size=(150, 2))
    crowd = consensus(points, values, epsilon)
    expected = cobra(points, values, 2 * queries, epsilon or 0, crowd.least if epsilon is None else 1)
    np.testing.assert_allclose(crowd.predict(2 * queries), expected, atol=1e-12)


def test_noise_widens_the_chosen_neighbourhood():
    rng = np.random.default_rng(1)
    points = rng.random((400, 1))
    assert consensus(points, points).least < 10 < consensus(points, points + rng.normal(size=(400, 1))).least


def test_consensus_from_one_or_two_rows():
    assert consensus([[1, 2]], [[3]]).predict([[9, 9]]).tolist() == [[3]]
    assert consensus([[0], [2]], [[0], [4]]).predict([[0], [1], [5]]).tolist() == [[0], [2], [4]]
    assert consensus([[1]], [[3]]).predict(np.zeros((0, 1))).shape == (0, 1)


def test_equal_points_are_stored_once():
    rng = np.random.default_rng(2)
    points = rng.choice([-1.0, 1.0], (20_000, 2))
    signal = points.prod(axis=1, keepdims=True)
    noisy = signal + rng.normal(size=signal.shape)
    for crowd in (consensus(points, noisy), correction(points, noisy)):
        assert len(crowd.points) == 4
        assert remaining(crowd, points, signal) < 0.01


@pytest.mark.parametrize("machines", [4, 60])
def test_a_correction_finds_the_interacting_pair(machines):
    rng = np.random.default_rng(3)
    crowd = correction(*product(rng, 400, machines))
    assert np.flatnonzero(crowd.scales).tolist() == [0, 2]
    assert crowd.gain > 0.97
    assert remaining(crowd, *product(rng, 500, machines)) < 0.03


def test_the_gain_foretells_new_rows_with_several_outputs():
    rng = np.random.default_rng(4)
    points, signal = product(rng, 3000)
    residuals = signal * [1, -2] + rng.normal(0, 0.5, (3000, 2))
    crowd = correction(points[:1000], residuals[:1000])
    assert 1 - remaining(crowd, points[1000:], residuals[1000:]) == pytest.approx(crowd.gain, abs=0.06)


def test_a_correction_stays_within_the_known_residuals():
    points, residuals = product(np.random.default_rng(5), 200)
    assert np.abs(correction(points, residuals).predict(points * 1e200)).max() <= np.abs(residuals).max()


@pytest.mark.parametrize("copies", [1, 3, 40])
@pytest.mark.parametrize("freedom", [1.5, 100])
def test_noise_gets_no_correction(copies, freedom):
    rng = np.random.default_rng(6)
    for _ in range(4):
        points, noise = rng.normal(size=(150, 4)), rng.standard_t(freedom, (150, 1))
        assert correction(points.repeat(copies, axis=0), noise.repeat(copies, axis=0)) is None


def test_too_little_to_go_on_gets_no_correction():
    points, residuals = product(np.random.default_rng(7), 100)
    for rows in (0, 1, 10):
        assert correction(points[:rows], residuals[:rows]) is None
    assert correction(points, 0 * residuals) is None
    assert correction(0 * points, residuals) is None


@pytest.mark.parametrize("make", [consensus, correction, lambda *rows: consensus(*rows, epsilon=50)])
def test_answers_depend_only_on_the_fields_and_not_on_the_batch(make):
    rng = np.random.default_rng(8)
    crowd = make(*product(rng, 300))
    copy = Neighbours(**{field.name: np.asarray(getattr(crowd, field.name))[()] for field in fields(crowd)})
    queries = product(rng, 40)[0]
    np.testing.assert_array_equal(crowd.predict(queries), [copy.predict([query])[0] for query in queries])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: consensus([1], [[1]]), "matrix"),
        (lambda: consensus([[1]], [[1], [2]]), "2 values"),
        (lambda: consensus(np.zeros((0, 1)), np.zeros((0, 1))), "at least one"),
        (lambda: consensus([[1]], [[1]], np.nan), "non-negative"),
        (lambda: consensus([[1]], [[1]]).predict([[1, 2]]), "1 machines"),
        (lambda: correction([[1]], [[np.inf]]), "finite"),
    ],
)
def test_malformed_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
