from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize

from colonnade.fusion import minimax as solver
from colonnade.fusion.minimax import Unbounded, minimax_weights, worst_case


def covariance(rng, agents):
    residuals = rng.normal(size=(3 * agents, 2)) @ rng.normal(1, 1, (2, agents))
    residuals += rng.normal(size=residuals.shape)
    return residuals.T @ residuals / len(residuals)


def brute_force(A, delta):
    """The best value on a grid over three weights."""
    grid = np.linspace(-2, 3, 251)
    a = np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2)
    a = np.column_stack([a, 1 - a.sum(axis=1)])
    return sum(
        A[i, j] * a[:, i] * a[:, j] + (i != j) * delta * np.abs(a[:, i] * a[:, j])
        for i, j in product(range(3), repeat=2)
    ).min()


def test_worst_case_counts_ordered_pairs_and_ignores_the_diagonal():
    assert worst_case(np.eye(2), 0.5, [2, -1]) == 7
    assert worst_case(np.eye(2), [[np.inf, 0.5], [0.5, -9]], [2, -1]) == 7


@pytest.mark.parametrize("agents", [1, 2, 5, 40])
def test_no_protection_is_the_closed_form(agents):
    A = covariance(np.random.default_rng(0), agents)
    u = np.linalg.solve(A, np.ones(agents))
    np.testing.assert_allclose(minimax_weights(A, 0), u / u.sum(), atol=1e-11)


@pytest.mark.parametrize("multiple", [0.3, 1.1, 3, 30])
def test_no_point_of_a_grid_is_better(multiple):
    rng = np.random.default_rng(1)
    for _ in range(8):
        A = covariance(rng, 3)
        delta = multiple * np.linalg.eigvalsh(A)[0]
        a = minimax_weights(A, delta)
        assert a.sum() == pytest.approx(1)
        assert worst_case(A, delta, a) <= brute_force(A, delta) + 1e-12


def test_the_search_agrees_with_trying_every_face(monkeypatch):
    rng = np.random.default_rng(2)
    for multiple in [0.5, 1.1, 2, 5, 20] * 3:
        A = covariance(rng, 7)
        delta = multiple * np.linalg.eigvalsh(A)[0] * rng.uniform(0.5, 1.5, A.shape)
        exact = minimax_weights(A, delta)
        with monkeypatch.context() as patch:
            patch.setattr(solver, "EXACT", 0)
            np.testing.assert_allclose(minimax_weights(A, delta), exact, atol=1e-8)


@pytest.mark.parametrize("multiple", [1.1, 4])
def test_many_agents_do_as_well_as_slsqp(multiple):
    rng = np.random.default_rng(3)
    A = covariance(rng, 16)
    delta = multiple * np.linalg.eigvalsh(A)[0]
    ours = worst_case(A, delta, minimax_weights(A, delta))
    total = {"type": "eq", "fun": lambda a: a.sum() - 1}
    for start in rng.dirichlet(np.ones(16), 2):
        a = minimize(lambda a: worst_case(A, delta, a), start, method="SLSQP", constraints=total).x
        assert ours <= worst_case(A, delta, a / a.sum()) + 1e-12


@pytest.mark.parametrize("agents", [4, 12])
def test_units_do_not_matter_and_a_large_delta_picks_the_best_agent(agents):
    A = covariance(np.random.default_rng(4), agents)
    for unit in (1e-200, 1e200):
        np.testing.assert_allclose(minimax_weights(A * unit, 0.4 * unit), minimax_weights(A, 0.4), atol=1e-9)
    np.testing.assert_array_equal(minimax_weights(A, 1e3), np.eye(agents)[A.diagonal().argmin()])


@pytest.mark.parametrize("agents", [3, 12])
def test_flat_problems_are_shared_evenly(agents):
    same = np.ones((agents, agents))
    for A, delta in [(0 * same, 0), (same, 0), (np.eye(agents), 1)]:
        np.testing.assert_allclose(minimax_weights(A, delta), 1 / agents)


@pytest.mark.parametrize(
    ("A", "delta", "expected"),
    [
        ([[0]], 3, [1]),
        ([[1, 1, 0], [1, 1, 0], [0, 0, 1]], 0, [0.25, 0.25, 0.5]),
        ([[1, 2], [2, 4]], 0, [2, -1]),
        (np.diag([1, 0, 2]), 0.1, [0, 1, 0]),
        (np.diag([0, 0, 2]), 0, [0.5, 0.5, 0]),
        (np.diag([1e-14, 3e-14, 1]), 0, [0.75, 0.25, 0]),
        ([[1, -2], [-2, 1]], 0.1, [0.5, 0.5]),  # Indefinite, but not along Σa = 1.
    ],
)
def test_degenerate_covariances(A, delta, expected):
    np.testing.assert_allclose(minimax_weights(A, delta), expected, atol=1e-9)


@pytest.mark.parametrize("agents", [2, 5, 20])
def test_an_indefinite_covariance_needs_enough_protection(agents):
    A = np.eye(agents)
    A[0, 1] = A[1, 0] = 1.5
    for delta in (0, 0.4):
        with pytest.raises(Unbounded):
            minimax_weights(A, delta)
    assert worst_case(A, 0.6, minimax_weights(A, 0.6)) <= 1


def test_a_slope_without_curvature_is_unbounded():
    with pytest.raises(Unbounded):
        minimax_weights([[1, 2], [2, 3]], 0)


@pytest.mark.parametrize(
    ("A", "delta", "message"),
    [
        ([1, 2], 0, "square"),
        (np.zeros((0, 0)), 0, "square"),
        ([[np.nan]], 0, "finite"),
        ([[1, 0], [1, 1]], 0, "symmetric"),
        ([[-1]], 0, "variance"),
        (np.eye(2), -1, "non-negative"),
        (np.eye(2), np.nan, "finite"),
        (np.eye(2), [1, 1], "shape"),
    ],
)
def test_malformed_input(A, delta, message):
    with pytest.raises(ValueError, match=message):
        minimax_weights(A, delta)
