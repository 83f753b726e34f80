import numpy as np
import pytest
from jobs import problem, training


def exposure(data, name, **settings):
    return data.train(name, audit=True, **settings).result.exposure


@pytest.mark.parametrize("budget", [None, 1500])
def test_pooled_gives_its_columns_away(budget):
    assert np.min(exposure(problem(), "pooled", budget=budget)["columns"]) > 0.95 - 0.05 * bool(budget)


def test_a_column_that_the_model_ignores_is_not_exposed():
    data = problem(rows=2000)
    noisy = np.c_[data.blocks[0], np.random.default_rng(5).normal(size=2400)]
    (used, ignored), *_ = exposure(data.held_by(noisy, *data.blocks[1:]), "stacking")["columns"]
    assert used > 0.95 and ignored < 0.05


def test_answers_count_where_training_sends_nothing():
    assert np.min(exposure(problem(), "averaging")["columns"]) > 0.95


def test_residuals_give_the_labels_away_unless_they_are_randomized():
    data = problem(rows=2000, classes=2)
    assert min(exposure(data, "boost", rounds=2, labels_at="fusion")["labels"]) > 0.99
    assert max(exposure(data, "boost", rounds=1, labels_at="fusion", label_epsilon=1)["labels"]) < 0.8
    assert exposure(data, "pooled", labels_at="fusion")["labels"] == [0.5] * 3
    assert exposure(data, "pooled")["labels"] == [1] * 3  # every agent has read them


def test_sampled_and_rationed_rows_are_traced():
    found = exposure(problem(rows=2000), "stacking", budget=2000, codec="q6", labels_at="fusion")
    assert min(found["labels"]) > 0.95


def test_an_audit_changes_no_model():
    data = problem(classes=3)
    plain, audited = data.train("icoa", alpha=2, rounds=2), data.train("icoa", alpha=2, rounds=2, audit=True)
    assert training(plain) == training(audited)
    np.testing.assert_array_equal(data.scores(plain), data.scores(audited))
