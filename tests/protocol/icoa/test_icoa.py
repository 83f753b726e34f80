from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from jobs import Problem, problem, training
from sklearn.tree import DecisionTreeRegressor

from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.fusion.minimax.covariance import PooledEstimate, error_bound, optimal_delta
from colonnade.protocol.icoa.paper import full_step
from colonnade.protocol.icoa.protocol import Icoa

SOUND = [{}, {"alpha": 10}, {"delta": 0}, {"update": "parallel"}]
VARIANTS = [*SOUND, {"alpha": 10, "delta": 0.01}]  # on samples the literal method may keep one agent only


def friedman(number):
    table = builtin.load(f"friedman{number}", 5000, 0).to_numpy()
    return Problem(np.hsplit(table[:, :5], 5), table[:, 5], 4000)


def finite_differences(function, F, agent):
    def moved(row, by):
        changed = F.copy()
        changed[row, agent] += by
        return function(changed)

    return np.array([(moved(row, 1e-6) - moved(row, -1e-6)) / 2e-6 for row in range(len(F))])


@pytest.mark.parametrize("sampled", [30, 12])
def test_the_step_follows_the_gradient_of_the_papers_objective(sampled):
    random = np.random.default_rng(0)
    y, F, rows = random.normal(size=(30, 1)), 2 * random.normal(size=(30, 3)), np.arange(sampled)

    def u(F):
        R = y - F
        A = R[rows].T @ R[rows] / sampled
        np.fill_diagonal(A, np.square(R).mean(axis=0))
        return np.linalg.solve(A, np.ones(3))

    eta = u(F).sum()
    a = u(F) / eta
    e = (y - F)[rows] @ a
    for i in range(3):
        step = full_step(y[:, 0] - F[:, i], e, a[i], rows)
        gradient = finite_differences(lambda F: u(F).sum(), F, i)
        np.testing.assert_allclose(2 / 30 * (eta * a[i]) ** 2 * step, gradient, atol=1e-7)


def test_equation_27():
    assert optimal_delta(0.5, 400) == pytest.approx(1.96 * 0.5 / 20)
    assert optimal_delta(0.5, 0.25) == 2 * 0.5


def test_equation_28_against_a_search_of_the_weights():
    A = np.array([[1.0, 0.3], [0.3, 0.6]])
    a = np.linspace(-2, 3, 50_001)
    for rows in (2, 100, 10_000):
        worst = a**2 + 0.6 * (1 - a) ** 2 + 0.6 * a * (1 - a) + 2 * 1.96 / rows**0.5 * np.abs(a * (1 - a))
        assert error_bound(A, rows) == pytest.approx(worst.min())


def test_the_bound_is_reported_in_the_labels_units_and_holds():
    data = problem()
    result = data.train("icoa", alpha=10, monitor=True).result
    assert result.test_error < result.facts["bound"] < data.guess


def test_on_all_rows_the_pooled_estimate_is_exact_and_unprotected():
    random = np.random.default_rng(0)
    y, F = random.normal(size=(50, 1)), random.normal(size=(3, 50, 1))
    y, F = y - y.mean(), F - F.mean(axis=1, keepdims=True)
    pool = PooledEstimate(y.var(), 50)
    pool.observe(y - F, y, np.column_stack([(F * F).mean(axis=(1, 2)), (F * y).mean(axis=(1, 2))]), 1)
    A, delta = pool.estimate()
    np.testing.assert_allclose(A, np.cov((y - F)[:, :, 0], bias=True))
    assert not np.any(delta)


@pytest.mark.parametrize("settings", SOUND, ids=str)
def test_agents_together_near_the_noise_and_peers_agree_with_the_star(settings):
    data = problem(rows=600)
    star, peers = (data.train("icoa", topology=topology, **settings) for topology in ("star", "peers"))
    assert star.result.test_error < 0.1 * data.guess < 0.4 * data.train("solo").result.test_error
    np.testing.assert_allclose(data.scores(star), data.scores(peers), atol=1e-3)
    assert sum(star.result.facts["weights"]) == pytest.approx(1)
    assert all(entry.sender and entry.receiver for entry in training(peers))


@pytest.mark.parametrize("topology", ["star", "peers"])
@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_degenerate_agents_get_a_sound_result(settings, topology):
    data = problem()
    (first, second, _), settings = data.blocks, settings | {"topology": topology}
    alone = data.held_by(first).error("solo")
    pair = data.held_by(first, second).error("stacking")
    assert data.held_by(first).error("icoa", **settings) < 1.05 * alone
    assert data.held_by(first, first, 2 * first).error("icoa", **settings) < 1.05 * alone
    assert data.held_by(first, 0 * first, second, 0 * first).error("icoa", **settings) < 1.25 * pair
    assert data.held_by(0 * first, 0 * first).error("icoa", **settings) < 1.02


@pytest.mark.parametrize("rows", [1, 3])
def test_fewer_sampled_rows_than_agents(rows):
    data = problem(agents=6)
    assert data.error("icoa", alpha=300 / rows, rounds=40) < data.error("averaging")


def test_a_constant_target_is_predicted():
    data = replace(problem(), outcomes=np.full(700, 3.5))
    assert [data.train("icoa", **settings).result.test_error for settings in VARIANTS] == [0] * len(VARIANTS)


def test_without_protection_the_literal_method_diverges_on_small_samples():
    data = friedman(1)
    bare, protected = (data.train("icoa", "poly4", alpha=800, delta=d, rounds=20).result for d in (0, 1))
    assert bare.status == "diverged" and protected.status != "diverged"
    assert protected.test_error < data.guess


def test_learners_that_overfit_do_not_lose_to_the_best_agent():
    data, deep = problem(noise=1), DecisionTreeRegressor(min_samples_leaf=3)
    assert data.error("icoa", learner=deep) < 0.8 * data.error("solo", learner=deep)


@pytest.mark.parametrize("alpha", [1, 5])
@pytest.mark.parametrize(("topology", "links"), [("star", lambda D: D), ("peers", lambda D: D * (D - 1))])
def test_bytes_a_round_grow_with_the_links(topology, links, alpha):
    each = set()
    for agents in (2, 3, 7):
        trained = problem(agents, 100).train("icoa", topology=topology, alpha=alpha, rounds=3, tolerance=0)
        by_round = Counter()
        for entry in training(trained):
            by_round[entry.round] += entry.bytes
        each.add(tuple(by_round[round] / links(agents) for round in (1, 2, 3)))
    assert len(each) == 1 and min(each.pop()) > 4 * 100 / alpha


def test_it_stops_once_the_error_settles():
    settled, forced = (problem().train("icoa", rounds=30, tolerance=t).result for t in (1e-3, 0))
    assert settled.status == "converged" and settled.rounds < 10
    assert (forced.status, forced.rounds) == ("max_rounds", 30)


@pytest.mark.parametrize(
    "settings", [{"topology": "ring"}, {"update": "x"}, {"delta": -1}, {"delta": "x"}, {"combiner": "x"}]
)
def test_a_bad_setting_names_its_flag(settings):
    with pytest.raises(InputError, match=f"--{next(iter(settings))} must be"):
        Icoa(**settings)


@pytest.mark.parametrize(("number", "paper"), [(1, 0.0047), (2, 0.0095), (3, 0.0086)])
def test_trees_reach_the_papers_table_1(number, paper):
    assert friedman(number).train("icoa", "tree").result.test_error <= paper


@pytest.mark.parametrize(("alpha", "paper"), [(10, 0.0045), (50, 0.0052), (200, 0.0077), (800, 0.0098)])
def test_quartics_reach_the_papers_table_2(alpha, paper):
    assert friedman(1).train("icoa", "poly4", alpha=alpha).result.test_error <= paper


@pytest.mark.parametrize(("number", "most"), [(1, 0.0019), (2, 0.0005), (3, 0.0025)])
def test_the_crowd_passes_any_additive_model(number, most):
    assert friedman(number).train("icoa", "poly4", alpha=10, combiner="crowd").result.test_error <= most
