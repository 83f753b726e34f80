"""The protocol `crowd`. Its cells have their own tests."""

from dataclasses import replace

import numpy as np
import pytest
from jobs import problem, spent, training
from sklearn.neighbors import KNeighborsClassifier

from colonnade.errors import InputError


@pytest.mark.parametrize(("classes", "alpha", "bits"), [(2, 1, 1), (2, 4, 1), (3, 1, 2), (5, 2, 3)])
def test_a_vote_costs_its_bits_and_a_header(classes, alpha, bits):
    trained = problem(rows=320, classes=classes).train("crowd", alpha=alpha)
    assert [(e.sender, e.bytes) for e in training(trained)] == [
        (i, 6 + 40 * bits // alpha) for i in (1, 2, 3)
    ]
    assert {e.bytes for e in trained.ledger if (e.phase, e.kind) == ("predict", "answer")} == {6 + 50 * bits}
    assert trained.result.part.combiner.cells.counts.sum() == 320 // alpha


def test_more_than_64_machines():
    data = problem(rows=80, classes=2)
    signal, random = sum(data.blocks), np.random.default_rng(1)
    data = data.held_by(*(signal + random.normal(0, 3, signal.shape) for _ in range(70)))
    trained = data.train("crowd", "tree", in_sample=True)
    answer = trained.predict(data.testing)
    assert trained.result.facts["machines"] == 70 and trained.result.test_error < 0.7 * data.guess
    assert answer.details["support"].min() >= 1 and answer.details["distance"].max() > 1


def test_held_out_votes_see_through_a_machine_that_memorizes():
    data = problem(classes=2)
    data = data.held_by(np.hstack(data.blocks), np.random.default_rng(1).normal(size=(700, 1)))
    held_out, in_sample = (
        data.error("crowd", learner=KNeighborsClassifier(1), in_sample=s) for s in (False, True)
    )
    assert held_out < 0.3 < in_sample


def test_a_rows_answer_is_its_own():
    data = problem(agents=8, rows=60, classes=3)
    trained = data.train("crowd", "tree")
    together = trained.predict(data.testing)
    for row in range(0, 400, 40):
        alone = trained.predict([replace(h, frame=h.frame[row : row + 1]) for h in data.testing])
        assert (alone.outcomes[0], alone.scores[0].tolist()) == (
            together.outcomes[row],
            together.scores[row].tolist(),
        )


@pytest.mark.parametrize(("classes", "in_sample"), [(2, False), (3, True)])
def test_synthetic_features_add_a_machine_whose_traffic_is_counted(classes, in_sample):
    data = problem(rows=160, classes=classes)
    trained = data.train("crowd", synthetic=True, in_sample=in_sample, budget=10_000)
    returned = [entry for entry in training(trained) if entry.kind == "synthetic features"]
    assert trained.result.facts["machines"] == 4 and sum(entry.values for entry in returned) == 3 * 160
    assert trained.result.test_error < 0.7 * data.guess
    assert all(np.isfinite(data.scores(trained, [absent])).all() for absent in range(3))
    budget = spent(trained) * 3 // 4
    tight = data.train("crowd", synthetic=True, in_sample=True, budget=budget)
    assert tight.result.status == "budget" and spent(tight) <= budget


def test_regression_is_pointed_to_the_combiner():
    with pytest.raises(InputError, match="--combiner crowd"):
        problem().train("crowd")


def test_a_constant_result_is_noted():
    data = problem(noise=3)
    rare = replace(data, outcomes=(data.outcomes > np.quantile(data.outcomes, 0.95)).astype(int), classes=2)
    [note] = rare.train("crowd").result.notes
    assert "constant" in note and "graded-crowd" in note
    assert not problem(classes=2).train("crowd").result.notes


def test_cells_count_rows_by_their_weights():
    data = problem(classes=2)
    labels = data.outcomes[: data.rows]
    weights = np.where(labels, 3 / labels.sum(), 1 / (1 - labels).sum()) * data.rows / 4
    counts = data.train("crowd", weights=weights).result.part.combiner.cells.counts
    assert counts.sum(axis=0) == pytest.approx([75, 225], abs=8)
