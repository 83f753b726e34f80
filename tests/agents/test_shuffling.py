"""Boosted trees answer for every shuffled column at once, as they would for each in turn."""

import numpy as np
import pytest

from colonnade.agents.coded import Coded
from colonnade.agents.fitter import Fitter
from colonnade.agents.learners import Learner
from colonnade.agents.model import Rows


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_shuffled_rows_get_the_answers_of_rows_that_were_never_seen(classes):
    random = np.random.default_rng(0)
    values = np.c_[random.normal(size=(400, 4)), random.integers(-1, 6, 400), np.zeros(400)]
    y = values[:, 0] * values[:, 1] + values[:, 2] + (values[:, 4] % 2)
    target = np.digitize(y, [0, 1][: classes - 1]) if classes else y
    rows = Rows(Coded(values, (0, 0, 0, 0, 6, 0)))
    model = Fitter(rows, Learner("lightgbm"), 0).fit(target, classes=classes)
    usual, groups, order = rows.outputs(model), np.array([0, 1, 1, 2, 3, 4]), random.permutation(400)
    moved = []
    for shuffled in rows.shuffled(groups, order):
        np.testing.assert_allclose(shuffled.outputs(model), model.predict(shuffled.coded), atol=1e-12)
        moved.append(not np.allclose(shuffled.outputs(model), usual))
    assert moved == [True, True, True, True, False]
