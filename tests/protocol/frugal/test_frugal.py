import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from jobs import Problem, problem, spent, training

from colonnade import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.store.models import dumps, loads
from colonnade.protocol.frugal.first_fit import guess
from colonnade.protocol.session.job import Holding


def friedman(rows=4000):
    table = builtin.load("friedman1", rows + 1000, 100).to_numpy()
    return Problem(np.hsplit(table[:, :5], 5), table[:, 5], rows)


def triple(classes, rows=600):
    """A product of three centred columns: no agent, and no pair of agents, can predict anything."""
    X = np.random.default_rng(0).uniform(-1, 1, size=(rows + 400, 3))
    y = X.prod(axis=1)
    return Problem(np.hsplit(X, 3), (y > 0).astype(int) if classes else y, rows, classes)


def error_without(task, trained, absent):
    predicted = trained.result.scale.decode(task.scores(trained, without=absent))
    return np.square(predicted - task.outcomes[task.rows :]).mean()


@pytest.fixture(scope="module")
def curved():
    task = friedman()
    return task, task.train("frugal", "spline", budget=5000)


@pytest.fixture(scope="module")
def advised():
    """Each of two agents has a switch that turns on a column of the other's."""
    X = np.random.default_rng(0).uniform(size=(500, 5))
    y = (X[:, 0] > 0.5) * X[:, 2] + (X[:, 3] > 0.5) * X[:, 1] + X[:, 4] / 2
    task = Problem([X[:, :2], X[:, 2:4], X[:, 4:]], y, 380)
    return task, task.train("frugal", "lightgbm")


def test_five_kilobytes_take_friedman_below_any_additive_model(curved):
    _, trained = curved
    assert trained.result.test_error <= 0.0004
    assert spent(trained) <= 5000
    json.dumps(trained.result.facts, allow_nan=False)


@pytest.mark.parametrize("classes", [0, 2])
def test_it_finds_an_interaction_of_three_agents_with_no_lead(classes):
    assert triple(classes).error("frugal", learner="lightgbm", budget=3000) < 0.3


@pytest.mark.parametrize("budget", [6000, None])
def test_an_adviser_finds_what_only_its_own_columns_show(budget):
    """The weaker agent's four columns each turn on in a quarter of the chair's range."""
    X = np.random.default_rng(0).uniform(-1, 1, size=(2400, 5))
    y = 2 * X[:, 0] + X[np.arange(len(X)), 1 + (2 * X[:, 0] + 2).astype(int)]
    task = Problem([X[:, :1], X[:, 1:]], y, 2000)
    trained = task.train("frugal", "lightgbm", budget=budget)
    assert trained.result.facts["combiner"] == "chair + advisers"
    assert trained.result.test_error < 0.3 * task.train("boost", "lightgbm").result.test_error


def test_a_sum_that_is_enough_predicts_in_one_step():
    trained = problem(rows=600).train("frugal")
    assert trained.result.facts["combiner"] == "weights"
    assert all(0 in (entry.sender, entry.receiver) for entry in trained.ledger if entry.phase == "predict")


@pytest.mark.parametrize("model", ["curved", "advised"])
def test_a_rows_answer_is_its_own(model, request):
    task, trained = request.getfixturevalue(model)
    assert trained.result.facts["combiner"] != "weights"
    alone = trained.predict([Holding(holding.frame[7:8]) for holding in task.testing]).scores
    np.testing.assert_allclose(alone, task.scores(trained)[7:8], atol=1e-9)


@pytest.mark.parametrize("absent", [(0,), (1,), (2,), (3,), (4,), (0, 1)])
def test_the_others_answer_for_an_absent_agent(curved, absent):
    task, trained = curved
    assert trained.result.test_error < error_without(task, trained, absent) < 0.8 * task.guess


@pytest.mark.parametrize("model", ["curved", "advised"])
def test_a_stored_model_gives_the_same_answers(model, request):
    task, trained = request.getfixturevalue(model)

    def stored(value):
        return loads(dumps(value), "model")

    result = replace(trained.result, combiner=stored(trained.result.combiner))
    parts = [(encoder, stored(model)) for encoder, model in trained.parts]
    np.testing.assert_array_equal(
        task.scores(replace(trained, result=result, parts=parts)), task.scores(trained)
    )


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_every_budget_is_kept_and_beats_the_best_agent(classes):
    task = problem(classes=classes)
    solo = task.error("solo")
    for budget in (90, 350, 900, None):
        trained = task.train("frugal", budget=budget)
        assert spent(trained) <= (budget or 50_000)
        assert trained.result.test_error / task.guess < 0.8 * solo


@pytest.mark.parametrize("labels_at", ["all", "fusion"])
def test_the_budget_holds_wherever_it_cuts_a_move_short(labels_at):
    task = friedman(rows=100)
    for budget in range(500, 3000, 600):
        assert spent(task.train("frugal", "poly4", budget=budget, labels_at=labels_at)) <= budget


@pytest.mark.parametrize("labels_at", ["all", "fusion"])
def test_the_least_budget_that_is_named_works(labels_at):
    task = problem()
    with pytest.raises(InputError, match="the least that would do") as refusal:
        task.train("frugal", budget=40 if labels_at == "all" else 100, labels_at=labels_at)
    least = int(re.search(r"is (\d+) bytes", str(refusal.value))[1])
    assert spent(task.train("frugal", budget=least, labels_at=labels_at)) <= least
    with pytest.raises(InputError):
        task.train("frugal", budget=least - 1, labels_at=labels_at)


def test_the_status_says_what_ended_the_run():
    statuses = [problem().train("frugal", budget=budget).result.status for budget in (100, 400, None)]
    assert statuses == ["budget", "budget", "converged"]


def test_refits_find_what_no_weights_can():
    """The second agent's first column is useless alone, but it cancels the noise in the first agent's."""
    signal, noise, other = np.random.default_rng(0).normal(size=(3, 2400, 1))
    task = Problem([signal + noise, np.hstack([noise, other])], (signal + other)[:, 0], 2000)
    assert task.error("frugal", budget=3000) < 0.5 * task.error("stacking")


@pytest.mark.parametrize("classes", [0, 3])
def test_labels_at_the_fusion_rank_are_rationed_inside_the_budget(classes):
    task = problem(rows=6000, classes=classes)
    trained = task.train("frugal", budget=2000, labels_at="fusion")
    assert 100 < trained.result.facts["labelled_rows"] < task.rows
    assert spent(trained) <= 2000
    assert trained.result.test_error / task.guess < 0.6 * task.error("solo")


def test_an_agent_that_learns_nothing_from_the_first_labels_gets_no_more():
    task = problem(rows=12_000)
    task = task.held_by(*task.blocks, np.ones_like(task.blocks[0]))
    assert task.train("frugal", budget=5000, labels_at="fusion").result.facts["labelled_agents"] == [1, 2, 3]


@pytest.mark.parametrize("budget", [1500, None])
def test_the_agent_that_holds_the_labels_takes_the_chair(budget):
    trained = problem(rows=3000).train("frugal", budget=budget, labels_at="fusion", holder=3)
    assert trained.result.facts["chair"] == 3
    assert trained.result.test_error < 0.1 * problem().guess


def test_it_learns_from_randomized_labels():
    task = problem(rows=1500, classes=2)
    assert task.error("frugal", labels_at="fusion", label_epsilon=2.0) < 0.3


@pytest.mark.parametrize("labels_at", ["all", "fusion"])
def test_rows_count_by_their_weights(labels_at):
    task = problem(rows=600)
    wrong = np.arange(len(task.outcomes)) < 300
    task = replace(task, outcomes=np.where(wrong, 200 - task.outcomes, task.outcomes))
    assert task.error("frugal", weights=np.where(wrong[:600], 1e-3, 1), labels_at=labels_at) < 0.1


@pytest.mark.parametrize("budget", [1000, 5000, None])
def test_a_rare_class_is_sampled_first_and_its_probabilities_stay_true(budget):
    X = np.random.default_rng(0).normal(size=(30_000, 3))
    risk = 1 / (1 + np.exp(6 - X.sum(axis=1)))
    task = Problem(np.hsplit(X, 3), (np.random.default_rng(1).random(len(X)) < risk).astype(int), 20_000, 2)
    scores = task.scores(task.train("frugal", budget=budget))[:, 0]
    assert scores.mean() == pytest.approx(risk.mean(), rel=0.2)
    assert np.corrcoef(scores, risk[task.rows :])[0, 1] > 0.95


@pytest.mark.parametrize("classes", [0, 3])
def test_monitoring_changes_no_model_and_no_training_byte(classes):
    task = problem(rows=100, classes=classes)
    quiet, watched = (task.train("frugal", budget=8000, monitor=on) for on in (False, True))
    assert watched.result.rounds > 1
    assert training(quiet) == training(watched)
    np.testing.assert_array_equal(task.scores(quiet), task.scores(watched))


def test_a_classifier_is_never_asked_to_regress():
    task = problem(classes=3)
    trained = task.train("frugal", "sklearn.naive_bayes:GaussianNB")
    assert "target" not in {entry.kind for entry in training(trained)}
    assert trained.result.test_error < 0.5 * task.guess


def test_an_agent_that_is_never_wrong_keeps_its_weight():
    task = problem(classes=2)
    task = task.held_by(task.outcomes[:, None] * 1.0, *task.blocks)
    assert task.error("frugal", learner="tree", budget=120) == task.error("frugal", learner="tree") == 0


def test_a_constant_agent_is_not_asked_for_rows_or_answers():
    task = problem()
    trained = task.held_by(*task.blocks, np.ones_like(task.blocks[0])).train("frugal", budget=500)
    sent = {entry.kind for entry in trained.ledger if entry.sender == 4 and entry.phase != "monitor"}
    assert not sent & {"held-out outputs", "scores", "signal"}


@pytest.mark.parametrize("rows", [1, 2, 5, 33])
@pytest.mark.parametrize("agents", [1, 3])
@pytest.mark.parametrize("labels_at", ["all", "fusion"])
def test_tiny_tables_get_finite_answers(rows, agents, labels_at):
    task = problem(agents, rows)
    assert np.isfinite(task.scores(task.train("frugal", "spline", labels_at=labels_at))).all()


def test_many_independent_agents_come_near_the_noise():
    random = np.random.default_rng(0)
    X = random.normal(size=(800, 16))
    y = X.sum(axis=1) / 4 + 0.3 * random.normal(size=800)
    task = Problem(np.hsplit(X, 16), y, 400)
    fitted = X[400:] @ np.linalg.lstsq(X[:400], y[:400])[0]
    assert task.train("frugal").result.test_error < 1.1 * np.square(y[400:] - fitted).mean()


def test_refits_end_when_many_agents_only_trade_noise():
    random = np.random.default_rng(0)
    X = random.normal(size=(250, 40))
    y = X.sum(axis=1) / 40**0.5 + 0.3 * random.normal(size=250)
    result = Problem(np.hsplit(X, 40), y, 200).train("frugal").result
    assert result.status == "converged"
    assert result.rounds < 15


def test_more_agents_than_rows():
    assert problem(agents=40, rows=30).error("frugal", budget=6000) < 0.5


@pytest.mark.parametrize("logistic", [False, True])
def test_the_guess_favours_the_strong_and_ignores_the_useless(logistic):
    weights = guess(np.array([0.6, 0.3, 0.0]), np.zeros(1), logistic).weights
    assert weights[0] > weights[1] > weights[2] == 0
    assert guess(np.array([0.4]), np.zeros(1), logistic).weights[0] == pytest.approx(1)


def test_a_real_table_from_the_command_line(inline, shared_table):
    flags = ("--target", "compressive_strength", "--agents", 4, "--protocol", "frugal", "--budget", "1kB")
    summary = inline("run", shared_table("concrete"), *flags, "--out", "run", "--json")
    assert summary["cost"] <= 1000
    assert summary["test_error"] < 0.5 * summary["best_agent"]["test_error"]
    assert pd.read_csv("run/history.csv").test_error.iloc[-1] == pytest.approx(summary["test_error"])
