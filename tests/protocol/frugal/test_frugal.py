import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from jobs import Problem, problem, spent, streamed_bytes, training

from colonnade import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.store.models import dumps, loads
from colonnade.protocol.frugal.first_fit import guess
from colonnade.protocol.network.channels import Links, parse_link
from colonnade.protocol.network.setup import make_network
from colonnade.protocol.session.job import Holding


def friedman(rows=4000):
    table = builtin.friedman("friedman1", rows + 1000, 100).to_numpy()
    return Problem(np.hsplit(table[:, :5], 5), table[:, 5], rows)


def switches(rows=1000):
    """The second agent's first column turns the first agent's on or off, and alone says nothing."""
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=rows + 400), random.integers(0, 3, (rows + 400, 2))])
    return Problem([X[:, :1], X[:, 1:]], X[:, 0] * (1.5 - X[:, 1] ** 2 % 3) + X[:, 2] / 4, rows)


def bits_a_row(trained, rows):
    return 8 * sum(entry.bytes for entry in trained.ledger if entry.phase == "predict") / rows


def with_many_test_rows(task):
    """A budget of bits is for a batch of 1,000 rows or more."""
    rows = np.r_[: task.rows, np.tile(np.arange(task.rows, len(task.outcomes)), 3)]
    return replace(task, blocks=[block[rows] for block in task.blocks], outcomes=task.outcomes[rows])


def error_without(task, trained, absent):
    predicted = trained.result.part.scale.decode(task.scores(trained, without=absent))
    return np.square(predicted - task.outcomes[task.rows :]).mean()


@pytest.fixture(scope="module")
def curved():
    task = friedman()
    return task, task.train("frugal", "spline", budget=5000)


@pytest.fixture(scope="module")
def coded():
    task = with_many_test_rows(switches())
    return task, task.train("frugal", "lightgbm", budget=3000, predict_bits=11)


def test_five_kilobytes_take_friedman_below_any_additive_model(curved):
    _, trained = curved
    assert trained.result.test_error <= 0.0004
    assert spent(trained) <= 5000
    json.dumps(trained.result.facts, allow_nan=False)


def test_cells_show_an_interaction_that_outputs_hide_within_both_budgets(coded):
    task, trained = coded
    assert spent(trained) <= 3000
    assert bits_a_row(trained, 1200) <= 11
    assert trained.result.test_error < 0.25 * task.train("stacking", "lightgbm").result.test_error


@pytest.mark.parametrize("classes", [0, 2])
def test_it_finds_an_interaction_of_three_agents_with_no_lead(classes):
    """No agent, and no pair of agents, can predict anything."""
    X = np.random.default_rng(0).uniform(-1, 1, size=(1600, 3))
    task = Problem(
        np.hsplit(X, 3), (X.prod(axis=1) > 0).astype(int) if classes else X.prod(axis=1), 1200, classes
    )
    assert task.error("frugal", learner="lightgbm", budget=3000) < 0.3


@pytest.mark.parametrize(("factors", "least"), [(2, 0.97), (3, 0.85)])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 5))]
)
def test_it_learns_a_product_of_agents_columns(factors, least, seed):
    X = np.random.default_rng(seed).uniform(-1, 1, (4000, 3))
    task = Problem(np.hsplit(X, 3), X[:, :factors].prod(axis=1), 3200)
    assert 1 - task.error("frugal", learner="lightgbm") > least


def test_rows_unlike_those_of_training_keep_the_limit_and_most_of_their_accuracy():
    random = np.random.default_rng(0)
    X = np.vstack([random.laplace(size=(1500, 3)), random.uniform(-5, 5, (1200, 3))])
    task = Problem(np.hsplit(X, 3), X.sum(axis=1), 1500)
    trained = task.train("frugal", predict_bits=10)
    assert bits_a_row(trained, 1200) <= 10
    assert trained.result.test_error < 0.15 * task.guess


def test_many_agents_share_fewer_bits_than_there_are_agents_and_the_fusion_rank_combines():
    random = np.random.default_rng(0)
    y = random.normal(size=1600)
    task = Problem(np.hsplit(y[:, None] + random.normal(size=(1600, 30)), 30), y, 400)
    trained = task.train("frugal", predict_bits=12)
    assert trained.result.facts["chair"] == 0 and bits_a_row(trained, 1200) <= 12
    asked = trained.predict(task.testing).contributed.any(axis=0)
    assert {e.sender for e in trained.ledger if e.phase == "predict"} == {0, *np.flatnonzero(asked) + 1}
    assert trained.result.test_error < 0.6 * task.train("solo").result.test_error
    chain = make_network(
        [f"a{number}" for number in range(30)], graph="chain"
    )  # one relay would carry it all
    assert task.train("frugal", predict_bits=12, network=chain).result.facts["chair"] > 0


@pytest.mark.parametrize("bits", [None, 16])
def test_on_a_star_the_fusion_rank_combines_and_nothing_takes_two_hops(bits):
    task = switches()
    trained = task.train(
        "frugal", "lightgbm", predict_bits=bits, network=make_network(["a", "b"], graph="star")
    )
    assert (trained.result.facts["chair"], trained.result.facts["combiner"]) == (0, "chair")
    assert all(0 in (entry.sender, entry.receiver) for entry in trained.ledger)
    assert trained.result.test_error < 0.05 * task.guess
    assert error_without(task, trained, [1]) < task.guess


@pytest.mark.parametrize("classes", [0, 2, 12])
@pytest.mark.parametrize("budget", [120, None])
def test_a_budget_of_bits_holds_with_a_chair_and_without_and_beats_the_best_agent(classes, budget):
    task = with_many_test_rows(problem(classes=classes))
    trained = task.train("frugal", budget=budget, predict_bits=24)
    assert (trained.result.facts["chair"] is None) == bool(budget)
    assert bits_a_row(trained, 1200) <= 24
    assert trained.result.test_error / task.guess < task.error("solo")


def test_few_bits_go_to_the_agent_that_matters():
    task = problem(agents=2, rows=600)
    task = task.held_by(*task.blocks, np.random.default_rng(1).normal(size=task.blocks[0].shape))
    trained = task.train("frugal", predict_bits=8)
    assert {entry.sender for entry in trained.ledger if entry.kind == "signals"} == {1, 2}


def test_the_fewest_bits_that_are_named_work():
    task = with_many_test_rows(problem())
    with pytest.raises(InputError, match="the least is") as refusal:
        task.train("frugal", predict_bits=1)
    least = float(str(refusal.value).split()[-1])
    trained = task.train("frugal", predict_bits=least)
    assert bits_a_row(trained, 1200) <= least
    assert trained.result.test_error < task.guess


def test_where_frames_are_dear_a_lifetime_asks_fewer_agents():
    task, asked = problem(4, rows=1000), {}
    for link in ("wan", "802.15.4"):
        network = make_network(list("abcd"), links=Links(parse_link(link)))
        trained = task.train("frugal", budget=50_000, lifetime=1000, network=network)
        streamed = trained.result.evaluation.streamed
        assert (
            spent(trained) + 1000 * (streamed.bytes + streamed.usage.overhead_bytes) / streamed.rows <= 50_000
        )
        asked[link] = streamed.prediction.contributed.any(axis=0).sum()
    assert asked == {"wan": 4, "802.15.4": 2}


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize("rows", [1, 3, 10, 50])
def test_a_lifetimes_budget_holds_however_many_rows_go_together(rows, classes):
    task = problem(4, classes=classes)
    for budget in (4000, 8000, 20_000):
        trained = task.train("frugal", budget=budget, lifetime=1000, batch_rows=rows)
        assert spent(trained) + 1000 * streamed_bytes(trained) <= budget


def test_a_lifetimes_budget_covers_training_and_its_predictions():
    task, bits = with_many_test_rows(problem()), []
    for lifetime in (1200, 6000):
        trained = task.train("frugal", budget=6000, lifetime=lifetime, batch_rows=1200)
        bits.append(8 * streamed_bytes(trained))
        assert spent(trained) + lifetime * bits[-1] / 8 <= 6000
    assert bits[0] > 2 * bits[1]
    with pytest.raises(InputError, match="the least that would do"):
        task.train("frugal", budget=6000, lifetime=100_000)


def test_cells_do_not_travel_at_prediction_where_a_sum_is_enough():
    trained = problem(rows=3000, noise=1).train("frugal", budget=3000)
    assert trained.result.facts["combiner"] == "weights"
    assert trained.result.facts["sample_rows"] > 1000
    assert not any(signal.tree for part in trained.parts for signal in part.model.signals)


@pytest.mark.parametrize("bits", [None, 40])
def test_many_agents_with_a_few_absent_predict(bits):
    task = problem(agents=25, rows=200)
    assert task.error("frugal", budget=7500, absent=0.02, predict_bits=bits) < 0.4


def test_cells_of_many_columns_do_not_give_the_labels_away():
    """The chair would then trust them above the outputs, and fail on new rows."""
    random = np.random.default_rng(0)
    X = random.normal(size=(1000, 12))
    task = Problem(np.hsplit(X, 2), X[:, 0] + 0.5 * X[:, 6] + random.normal(size=1000), 600)
    assert task.error("frugal", learner="lightgbm") < 1.05 * task.error("stacking", learner="lightgbm")


@pytest.mark.parametrize("model", ["curved", "coded"])
def test_a_rows_answer_is_its_own(model, request):
    task, trained = request.getfixturevalue(model)
    assert trained.result.facts["combiner"] != "weights"
    alone = trained.predict([Holding(holding.frame[7:8]) for holding in task.testing]).scores
    np.testing.assert_allclose(alone, task.scores(trained)[7:8], atol=1e-9)


@pytest.mark.parametrize("absent", [(0,), (1,), (2,), (3,), (4,), (0, 1)])
def test_the_others_answer_for_an_absent_agent(curved, absent):
    task, trained = curved
    assert trained.result.test_error < error_without(task, trained, absent) < 0.8 * task.guess


@pytest.mark.parametrize("model", ["curved", "coded"])
def test_a_stored_model_gives_the_same_answers(model, request):
    task, trained = request.getfixturevalue(model)

    def stored(value):
        return loads(dumps(value), "model")

    result = replace(
        trained.result, part=replace(trained.result.part, combiner=stored(trained.result.part.combiner))
    )
    parts = [replace(part, model=stored(part.model)) for part in trained.parts]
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


def test_boxes_find_what_no_weights_can():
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


def test_the_chair_gets_more_labels_than_the_others():
    trained = problem(rows=12_000, classes=4).train("frugal", budget=5000, labels_at="fusion")
    sizes = dict.fromkeys((1, 2, 3), 0)
    for entry in training(trained):
        sizes[entry.receiver] = sizes.get(entry.receiver, 0) + entry.bytes * (entry.sender == 0)
    assert trained.result.facts["labelled_agents"] == [trained.result.facts["chair"]] == [1]
    assert sizes[1] > 1.2 * sizes[2]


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
    assert watched.result.curve and not quiet.result.curve
    assert training(quiet) == training(watched)
    np.testing.assert_array_equal(task.scores(quiet), task.scores(watched))


def test_a_classifier_can_be_the_learner():
    task = problem(classes=3)
    trained = task.train("frugal", "sklearn.naive_bayes:GaussianNB")
    assert trained.result.facts["chair"]
    assert trained.result.test_error < 0.5 * task.guess


def test_an_agent_that_is_never_wrong_keeps_its_weight():
    task = problem(classes=2)
    task = task.held_by(task.outcomes[:, None] * 1.0, *task.blocks)
    assert task.error("frugal", learner="tree", budget=120) == task.error("frugal", learner="tree") == 0


def test_a_constant_agent_is_not_asked_for_rows_or_answers():
    task = problem()
    trained = task.held_by(*task.blocks, np.ones_like(task.blocks[0])).train("frugal", budget=500)
    sent = {entry.kind for entry in trained.ledger if entry.sender == 4 and entry.phase != "monitor"}
    assert not sent & {"cells", "signals"}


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


def test_many_agents_take_one_exchange():
    random = np.random.default_rng(0)
    X = random.normal(size=(250, 40))
    y = X.sum(axis=1) / 40**0.5 + 0.3 * random.normal(size=250)
    result = Problem(np.hsplit(X, 40), y, 200).train("frugal").result
    assert result.status == "converged"
    assert result.rounds == 1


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


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", range(150))
def test_any_terms_keep_the_budget_and_a_gap_is_an_absent_agent(seed):
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    agents, rows = pick(1, 2, 3, 4, 7, 25), pick(3, 20, 40, 100, 300, 700)
    task, budget = (
        problem(agents, rows, pick(0, 0, 2, 3, 10), seed=seed),
        int(30 * agents * 50 ** random.random()),
    )
    terms = {"predict_bits": pick(None, None, 2.5, 5, 9, 16, 40), "labels_at": pick("all", "all", "fusion")}
    try:
        trained = task.train("frugal", budget=budget, lifetime=pick(None, None, 100), **terms)
    except InputError as refusal:
        assert "the least" in str(refusal)
        return
    assert spent(trained) <= budget
    holdings = [Holding(holding.frame, random.random(400) > 0.2) for holding in task.testing]
    together = trained.predict(holdings).scores
    for row in range(6):
        alone = trained.predict([Holding(each.frame.iloc[[row]], each.present[[row]]) for each in holdings])
        np.testing.assert_allclose(alone.scores[0], together[row], atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("classes", [10, 19])
@pytest.mark.parametrize("bits", [12, 16])
def test_a_coded_answer_keeps_every_class_where_agents_are_sure(seed, classes, bits):
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=2000)
    blocks = [1.6 * random.normal(size=(classes, 8))[y] + random.normal(size=(2000, 8)) for _ in range(5)]
    task = Problem(blocks, y, 1000, classes)
    trained = task.train("frugal", budget=10_000, predict_bits=bits)
    assert bits_a_row(trained, 1000) <= bits
    assert len(np.unique(trained.predict(task.testing).outcomes)) == classes
    assert trained.result.test_error <= task.train("solo").result.test_error


def test_ample_bytes_bring_a_sum_to_its_noise():
    """Corrections that were fitted to coarsely rounded outputs would undo a rounding that is gone."""
    random = np.random.default_rng(0)
    X, noise = random.normal(size=(44_000, 16)), random.normal(0, 0.3, 44_000)
    task = Problem(np.hsplit(X, 4), X.sum(axis=1) / 4 + noise, 40_000)
    assert task.train("frugal", budget=100_000).result.test_error < 1.02 * noise[40_000:].var()


def test_a_batch_that_is_corrected_in_parts_has_the_same_answers(curved, monkeypatch):
    task, trained = curved
    whole = task.scores(trained)
    monkeypatch.setattr("colonnade.protocol.frugal.prediction._CHUNK", 300)
    assert trained.result.facts["combiner"] == "chair"
    np.testing.assert_array_equal(task.scores(trained), whole)
