import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from jobs import Problem, problem, spent, training

from colonnade.agents.fitter import Fitter
from colonnade.agents.learners.learner import Learner
from colonnade.agents.learners.stages import best_stage
from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.store.models import dumps, loads
from colonnade.protocol.frugal.strength import guess
from colonnade.protocol.session.driver import Holding


def friedman(rows=4000):
    table = builtin.load("friedman1", rows + 1000, 0).to_numpy()
    return Problem(np.hsplit(table[:, :5], 5), table[:, 5], rows)


@pytest.fixture(scope="module")
def layered():
    task = friedman()
    return task, task.train("frugal", "spline", budget=50_000)


def test_products_take_friedman_below_any_additive_model(layered):
    _, trained = layered
    assert trained.result.test_error <= 0.0004
    assert [1, 2] in map(sorted, trained.result.facts["products"])
    assert spent(trained) <= 50_000
    json.dumps(trained.result.facts, allow_nan=False)


def test_three_kilobytes_reach_the_best_additive_model():
    assert friedman().train("frugal", "spline", budget=3000).result.test_error <= 0.003


def test_a_rows_answer_is_its_own(layered):
    task, trained = layered
    alone = trained.predict([Holding(holding.frame[7:8]) for holding in task.testing]).scores
    np.testing.assert_allclose(alone, task.scores(trained)[7:8], atol=1e-9)


@pytest.mark.parametrize("absent", [(0,), (3,), (0, 1)])
def test_the_others_answer_for_an_absent_agent(layered, absent):
    task, trained = layered
    predicted = trained.result.scale.decode(task.scores(trained, without=absent))
    assert np.square(predicted - task.outcomes[task.rows :]).mean() < 0.8 * task.guess


def test_a_stored_model_gives_the_same_answers(layered, tmp_path):
    task, trained = layered

    def stored(value):
        return loads(dumps(value), "model")

    result = replace(trained.result, combiner=stored(trained.result.combiner))
    parts = [(encoder, stored(model)) for encoder, model in trained.parts]
    np.testing.assert_array_equal(
        task.scores(replace(trained, result=result, parts=parts)), task.scores(trained)
    )


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_every_budget_is_kept_and_beats_the_best_agent(classes):
    task = problem(rows=600, classes=classes)
    solo = task.error("solo")
    for budget in (42, 43, 130, 400, 900, 1500, 2500, 6000, 20_000, None):
        trained = task.train("frugal", budget=budget)
        assert spent(trained) <= (budget or 50_000)
        assert trained.result.test_error / task.guess < 0.8 * solo


def test_the_budget_holds_wherever_it_cuts_a_product_short():
    task = friedman(rows=400)
    for budget in range(1500, 6000, 500):
        assert spent(task.train("frugal", "poly4", budget=budget)) <= budget


def test_the_least_budget_that_is_named_works():
    task = problem()
    with pytest.raises(InputError, match="the least that would do") as refusal:
        task.train("frugal", budget=5)
    least = int(re.search(r"is (\d+) bytes", str(refusal.value))[1])
    assert spent(task.train("frugal", budget=least)) == least
    with pytest.raises(InputError):
        task.train("frugal", budget=least - 1)


def test_the_status_says_what_ended_the_run():
    statuses = [problem().train("frugal", budget=budget).result.status for budget in (100, 900, None)]
    assert statuses == ["budget", "budget", "converged"]


def test_corrections_find_what_no_weights_can():
    """The second agent's first column is useless alone, but it cancels the noise in the first agent's."""
    signal, noise, other = np.random.default_rng(0).normal(size=(3, 2400, 1))
    task = Problem([signal + noise, np.hstack([noise, other])], (signal + other)[:, 0], 2000)
    assert task.error("frugal", budget=3000) < 0.5 * task.error("stacking")


@pytest.mark.parametrize("classes", [0, 3])
def test_monitoring_changes_no_model_and_no_training_byte(classes):
    task = problem(classes=classes)
    quiet, watched = (task.train("frugal", "spline", budget=8000, monitor=on) for on in (False, True))
    assert watched.result.rounds > 1
    assert training(quiet) == training(watched)
    np.testing.assert_array_equal(task.scores(quiet), task.scores(watched))


def test_the_test_rows_labels_change_nothing():
    task = problem()
    other = replace(task, outcomes=np.r_[task.outcomes[: task.rows], -task.outcomes[task.rows :]])
    np.testing.assert_array_equal(
        *(task.scores(each.train("frugal", monitor=True)) for each in (task, other))
    )


def test_a_classifier_is_never_asked_to_regress():
    task = problem(classes=3)
    trained = task.train("frugal", "sklearn.naive_bayes:GaussianNB")
    assert "target" not in {entry.kind for entry in training(trained)}
    assert trained.result.test_error < 0.5 * task.guess


def test_an_agent_that_is_never_wrong_keeps_its_weight():
    task = problem(classes=2)
    task = task.held_by(task.outcomes[:, None] * 1.0, *task.blocks)
    assert task.error("frugal", learner="tree", budget=60) == 0


def test_a_constant_agent_is_not_asked_for_rows_or_answers():
    task = problem()
    task = task.held_by(*task.blocks, np.ones_like(task.blocks[0]))
    trained = task.train("frugal", budget=500)
    assert {entry.kind for entry in training(trained) if entry.sender == 4} == {"strength"}
    assert not trained.predict(task.testing).contributed[:, 3].any()


@pytest.mark.parametrize("rows", [1, 2, 5, 39, 41])
@pytest.mark.parametrize("agents", [1, 3])
def test_tiny_tables_get_finite_answers(rows, agents):
    task = problem(agents, rows)
    assert np.isfinite(task.scores(task.train("frugal", "spline"))).all()


def test_more_agents_than_rows():
    task = problem(agents=256, rows=200)
    assert task.error("frugal", budget=20_000) < 0.5


@pytest.mark.parametrize("logistic", [False, True])
def test_the_guess_favours_the_strong_and_ignores_the_useless(logistic):
    weights, _ = guess(np.array([0.6, 0.3, 0.0]), logistic)
    assert weights[0] > weights[1] > weights[2] == 0
    assert guess(np.array([0.4]), logistic)[0] == pytest.approx(1)


def test_trees_that_fit_only_noise_are_cut():
    random = np.random.default_rng(0)
    X, folds = random.normal(size=(300, 2)), np.arange(300) % 2
    y = 0.3 * X[:, :1] + random.normal(size=(300, 1))
    local = Fitter(Rows(X), Learner("boosted"), 0)
    full, before = local.cross_fit(y, folds)
    models, after = best_stage(full, before, X, folds, lambda z: np.square(y - z).mean())
    assert np.square(y - after).mean() < 0.95 * np.square(y - before).mean()
    np.testing.assert_allclose(local.rows.outputs(models[1])[folds == 1], after[folds == 1])


def test_a_real_table_from_the_command_line(inline, shared_table):
    flags = ("--target", "compressive_strength", "--agents", 4, "--protocol", "frugal", "--budget", "3kB")
    summary = inline("run", shared_table("concrete"), *flags, "--out", "run", "--json")
    assert summary["bytes"]["setup"] + summary["bytes"]["train"] <= 3000
    assert summary["test_error"] < 0.5 * summary["best_agent"]["test_error"]
    assert pd.read_csv("run/history.csv").test_error.iloc[-1] == pytest.approx(summary["test_error"])
