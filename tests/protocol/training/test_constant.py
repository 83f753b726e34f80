import numpy as np
import pytest
from jobs import problem

from colonnade.protocol.predict.parts import Prediction
from colonnade.protocol.session.job import Scale
from colonnade.protocol.training.diagnostics import compare


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_model_of_noise_gets_a_note_and_a_sound_one_does_not(classes):
    case = problem(rows=60, classes=classes)
    noise = case.held_by(*np.random.default_rng(1).normal(size=(2, len(case.outcomes), 6)))
    result = noise.train("averaging").result
    assert result.status != "diverged" and "worse than a constant: on 400 test rows" in result.notes[-1]
    assert not case.train("averaging").result.notes


def test_a_few_rows_that_happen_to_suit_a_constant_raise_no_alarm():
    random = np.random.default_rng(0)
    train, notes = random.normal(size=500), 0
    for _ in range(300):
        known = 0.4 * random.normal(size=8)
        said = Prediction(known, known[:, None], np.ones((8, 1), bool), {})
        notes += bool(
            compare(said, known + random.normal(size=8), train, Scale.fit(train, 0), None, "test").note
        )
    assert notes <= 1
