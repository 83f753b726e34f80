import re

import numpy as np
import pytest
from jobs import problem, streamed_bytes

from colonnade import InputError


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("labels_at", ["all", "fusion"])
def test_sums_alone_come_near_the_pooled_model(classes, labels_at):
    data = problem(4, rows=900, classes=classes)
    alone, pooled = data.error("solo"), data.error("pooled")
    assert alone - data.error("frugal", masked=True, labels_at=labels_at) > 0.9 * (alone - pooled)


def test_many_like_agents_do_not_overshoot():
    data = problem(2, rows=900)
    noise = np.random.default_rng(1).normal(size=(11, 1300, 1))
    data = data.held_by(*(data.blocks[0] + 0.1 * noise), data.blocks[1])
    assert data.error("frugal", masked=True) < 0.5 * data.error("solo")


@pytest.mark.parametrize("terms", [{}, {"labels_at": "fusion"}, {"lifetime": 1000}])
@pytest.mark.parametrize("classes", [0, pytest.param(3, marks=pytest.mark.exhaustive)])
def test_the_budget_is_kept_and_the_least_is_named(terms, classes):
    data, budget = problem(4, rows=1500, classes=classes), 700
    for _ in range(8):
        try:
            data.train("frugal", masked=True, budget=budget, **terms)
            break
        except InputError as error:
            budget = int(re.search(r"would do is (\d+)", str(error))[1])
    for total in (budget, budget + 3001, budget + 8000):
        trained = data.train("frugal", masked=True, budget=total, **terms)
        predictions = terms.get("lifetime", 0) and terms["lifetime"] * streamed_bytes(trained)
        assert 0.5 * total < trained.ledger.cost + predictions <= total


def test_a_row_is_in_one_sum_only_and_so_shows_little():
    data = problem(4, rows=1500)
    masked, plain = (
        data.train(name, masked=masked, audit=True).result.exposure["viewers"][0].values()
        for name, masked in (("frugal", True), ("stacking", False))
    )
    assert np.mean([seen["worst"] - seen["floor"] for seen in masked]) < 0.15
    assert min(seen["worst"] for seen in plain) > 0.99
