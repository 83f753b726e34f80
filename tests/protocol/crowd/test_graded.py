"""The protocol `graded-crowd`."""

from dataclasses import replace

import numpy as np
import pytest
from jobs import Problem, problem, spent, training
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

from colonnade.errors import InputError
from colonnade.protocol.crowd import GradedCrowd


def auc(data, trained, without=()):
    return roc_auc_score(data.outcomes[data.rows :], data.scores(trained, without)[:, 0])


def rare():
    data = problem(agents=2, rows=800, noise=1)
    return replace(data, outcomes=(data.outcomes > np.quantile(data.outcomes, 0.95)).astype(int), classes=2)


def test_a_rare_class_is_ranked_as_by_stacking_for_a_quarter_of_the_bytes():
    data = rare()
    graded, stacked = data.train(GradedCrowd()), data.train("stacking")
    assert auc(data, graded) > auc(data, stacked) - 0.01 > 0.7
    assert auc(data, graded, [0]) > auc(data, stacked, [0]) - 0.01 > 0.6
    assert spent(graded) < spent(stacked) / 4


def test_many_classes_do_as_well_as_by_stacking():
    random = np.random.default_rng(0)
    y = random.integers(30, size=900)
    data = Problem(
        np.hsplit(random.normal(size=(30, 9))[y] + 0.7 * random.normal(size=(900, 9)), 3), y, 500, 30
    )
    graded, stacked = (data.error(protocol, learner=GaussianNB()) for protocol in (GradedCrowd(), "stacking"))
    assert graded < 1.1 * stacked < 0.3


def test_thick_cells_learn_what_no_sum_can_and_thin_ones_change_nothing():
    X = np.random.default_rng(0).normal(size=(1500, 2))
    data = Problem(np.hsplit(X, 2), ((X[:, 0] > 1) ^ (X[:, 1] > 1)).astype(int), 1000, 2)
    assert data.error(GradedCrowd()) < 0.5 * data.error("stacking")
    assert problem(agents=8, rows=100, classes=3).train(GradedCrowd()).result.facts["pull"] is None


@pytest.mark.parametrize(("classes", "alpha", "bits", "row"), [(2, 1, 5, 5), (2, 4, 2, 2), (3, 1, 4, 12)])
def test_a_vote_costs_its_bits(classes, alpha, bits, row):
    trained = problem(rows=320, classes=classes).train(GradedCrowd(alpha=alpha, vote_bits=bits))
    assert {(e.kind, e.bytes) for e in training(trained)} == {
        ("grid", 14),
        ("graded votes", 6 + 40 * row // alpha),
    }
    assert max(e.bytes for e in trained.ledger if (e.phase, e.kind) == ("predict", "answer")) <= 6 + 50 * row


@pytest.mark.parametrize("classes", [2, 3])
def test_the_evidence_is_that_of_the_table_of_cells(classes):
    data, names = problem(agents=4, rows=120, classes=classes), list("xyz"[:classes])
    plain, widened = (data.train(GradedCrowd(min_support=least)) for least in (0, 30))
    header, rows = plain.result.part.combiner.cell_table(list("abcd"), names)
    assert header[: 4 + classes] == [*(f"vote_{a}" for a in "abcd"), *(f"count_{c}" for c in names)]
    sizes, details = rows[:, 4 : 4 + classes].sum(axis=1), plain.predict(data.testing).details
    assert sizes.sum() == 120 and set(rows[:, :4].ravel()) == set(names) and len(header) == rows.shape[1]
    assert set(details["support"][details["distance"] == 0]) <= set(sizes) and details["support"].min() >= 1
    wider = widened.predict(data.testing).details
    assert wider["support"].min() >= 30 and wider["distance"].mean() > details["distance"].mean()


@pytest.mark.parametrize(("classes", "budget"), [(2, 600), (3, 1500)])
def test_synthetic_features_within_a_budget(classes, budget):
    data = problem(rows=160, classes=classes)
    trained = data.train(GradedCrowd(synthetic=True, in_sample=True), budget=budget)
    assert trained.result.status == "budget" and 0.95 * budget < spent(trained) <= budget
    assert trained.result.facts["machines"] == 4 and trained.result.test_error < 0.7 * data.guess
    assert all(np.isfinite(data.scores(trained, [absent])).all() for absent in range(3))


@pytest.mark.parametrize("classes", [2, 3])
def test_machines_without_probabilities_serve(classes):
    data = problem(classes=classes)
    assert (
        data.error(GradedCrowd(), learner=LinearSVC()) < 1.15 * data.error("crowd", learner=LinearSVC()) < 0.8
    )


def test_rows_without_weight_do_not_count():
    clean = problem(classes=2, rows=400)
    spoiled = replace(clean, outcomes=np.r_[1 - clean.outcomes[:200], clean.outcomes[200:]])
    assert (
        spoiled.error(GradedCrowd(), weights=np.repeat([0.0, 1], 200)) < 0.25 < spoiled.error(GradedCrowd())
    )


def test_agents_that_know_nothing_give_the_base_rate():
    data = rare()
    data = data.held_by(*(0 * block for block in data.blocks))
    np.testing.assert_allclose(data.scores(data.train(GradedCrowd())), 0.05, atol=0.02)


def test_too_few_bits_are_refused():
    with pytest.raises(InputError, match="vote_bits must be"):
        GradedCrowd(vote_bits=1)
