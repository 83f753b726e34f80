from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from jobs import Problem, problem, training
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.fusion.covariance import PooledEstimate, error_bound, optimal_delta
from colonnade.protocol.icoa import Icoa
from colonnade.protocol.icoa.auto import ExactEnsemble
from colonnade.protocol.icoa.paper import Schedule, full_step

SOUND = [{}, {"alpha": 10}, {"delta": 0}, {"update": "parallel"}]
VARIANTS = [*SOUND, {"alpha": 10, "delta": 0.01}]  # on samples the literal method may keep one agent only


def friedman(number):
    table = builtin.friedman(f"friedman{number}", 5000, 0).to_numpy()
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
    assert {e.kind for e in training(peers) if not (e.sender and e.receiver)} == {"verdict", "weights"}


@pytest.mark.parametrize("settings", [*VARIANTS, {"topology": "peers"}, {"codec": "q4"}], ids=str)
def test_degenerate_agents_get_a_sound_result(settings):
    data = problem()
    (first, second, _), settings = data.blocks, settings | {"rounds": 10 if "alpha" in settings else 3}
    alone = data.held_by(first).error("solo")
    pair = data.held_by(first, second).error("stacking")
    assert data.held_by(first).error("icoa", **settings) < 1.05 * alone
    assert data.held_by(first, first, 2 * first).error("icoa", **settings) < 1.05 * alone
    assert data.held_by(first, 0 * first, second, 0 * first).error("icoa", **settings) < 1.25 * pair
    assert data.held_by(0 * first, 0 * first).error("icoa", **settings) < 1.02


@pytest.mark.parametrize("rows", [1, 3])
def test_fewer_sampled_rows_than_agents(rows):
    data = problem(agents=6)
    assert data.error("icoa", alpha=300 / rows, rounds=20) < data.error("averaging")


def test_a_constant_target_is_predicted():
    data = replace(problem(), outcomes=np.full(700, 3.5))
    assert {data.train("icoa", rounds=2, **s).result.test_error for s in [*VARIANTS, {"codec": "q2"}]} == {0}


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
    for agents in (2, 5):
        trained = problem(agents, 100).train("icoa", topology=topology, alpha=alpha, rounds=3, tolerance=0)
        by_round = Counter()
        for entry in training(trained):
            by_round[entry.round] += entry.bytes * (entry.kind not in ("verdict", "weights"))
        each.add(tuple(by_round[round] / links(agents) for round in (1, 2, 3)))
    assert len(each) == 1 and min(each.pop()) > 4 * 100 / alpha


def test_it_stops_once_the_error_settles():
    settled, forced = (problem().train("icoa", rounds=12, tolerance=t).result for t in (1e-3, 0))
    assert settled.status == "converged" and settled.rounds < 10
    assert (forced.status, forced.rounds) == ("max_rounds", 12)


@pytest.mark.parametrize(
    "settings", [{"topology": "ring"}, {"update": "x"}, {"delta": -1}, {"delta": "x"}, {"combiner": "x"}]
)
def test_a_bad_setting_names_its_flag(settings):
    with pytest.raises(InputError, match=f"--{next(iter(settings))} must be"):
        Icoa(**settings)


def test_trees_reach_the_papers_table_1():
    assert friedman(1).train("icoa", "tree", rounds=3).result.test_error <= 0.0047


def test_quartics_reach_the_papers_table_2():
    assert friedman(1).train("icoa", "poly4", alpha=200, rounds=20).result.test_error <= 0.0077


def test_the_crowd_passes_any_additive_model():
    assert (
        friedman(2).train("icoa", "poly4", alpha=10, rounds=8, combiner="crowd").result.test_error <= 0.0005
    )


def test_the_literal_method_keeps_its_results():
    data = problem(rows=200)
    found = [
        data.train("icoa", rounds=8, **s).result.test_error
        for s in ({"delta": 0}, {"delta": 0.5, "alpha": 5})
    ]
    assert found == pytest.approx([1.855563, 21.962135], abs=1e-5)


@pytest.mark.parametrize(("alpha", "rounds"), [(1, 3), (3, 8)])
def test_many_agents_do_not_stall(alpha, rounds):
    random = np.random.default_rng(0)
    X = random.normal(size=(1300, 24))
    y = X.sum(axis=1) / 24**0.5 + 0.3 * random.normal(size=1300)
    data = Problem(np.hsplit(X, 24), y, 500)
    pooled = LinearRegression().fit(X[:500], y[:500]).predict(X[500:])
    assert (
        data.train("icoa", alpha=alpha, rounds=rounds).result.test_error
        < 1.15 * np.square(pooled - y[500:]).mean()
    )


@pytest.mark.parametrize(
    "settings", [{"learner": "tree"}, {"alpha": 3, "rounds": 8}, {"topology": "peers"}], ids=str
)
def test_few_bits_serve_a_skewed_target(settings):
    data = problem(rows=400, noise=0.7)
    data = replace(data, outcomes=np.exp((data.outcomes - 100) / 7))
    exact = data.error("icoa", **settings)
    assert all(data.error("icoa", codec=codec, **settings) < 1.1 * exact for codec in ("q1", "q2+ef"))


@pytest.mark.parametrize("settings", [{}, {"codec": "q2"}, {"codec": "q2", "topology": "peers"}], ids=str)
def test_a_budget_cuts_endless_rounds(settings):
    trained = problem().train("icoa", rounds=10**9, tolerance=0, budget=12_000, alpha=2, **settings)
    assert trained.result.status == "budget" and 6000 < trained.ledger.cost <= 12_000


@pytest.mark.parametrize(
    "settings", [{}, {"alpha": 3}, {"delta": 0}, {"topology": "peers", "codec": "q3"}], ids=str
)
def test_rows_without_weight_do_not_count(settings):
    clean = problem(agents=2)
    spoiled = replace(clean, outcomes=np.r_[230 - clean.outcomes[:150], clean.outcomes[150:]])
    assert spoiled.error("icoa", weights=np.repeat([0.0, 1], 150), **settings) < 1.15 * clean.error("icoa")


@pytest.mark.parametrize(
    ("errors", "verdict"), [([0.5, 0.5], "converged"), ([0.5, 0.6], None), ([3, 3, 3], "diverged")]
)
def test_only_a_level_error_below_a_constants_has_converged(errors, verdict):
    y = np.tile([[1.0], [-1.0]], (30, 1))
    ensemble = ExactEnsemble(
        SimpleNamespace(y=y, n=60, weights=None, agents=[1]), Schedule(60, 9, False, False, 1e-3)
    )
    for error in errors:
        kept = 1 - error**0.5
        ensemble.observe(np.arange(60), (1 - kept) * y[None], np.array([[kept**2, kept]]))
        found = ensemble.begin_round(last=False)
    assert found == verdict
