from dataclasses import replace

import numpy as np
import pytest
from jobs import problem, spent

from colonnade import InputError, check_protocol
from colonnade.protocol.rivals import stacking
from colonnade.protocol.rivals.stacking import Stacking


@pytest.mark.parametrize("classes", [0, 2])
def test_a_learner_on_top_finds_what_a_sum_cannot_for_the_same_bytes(classes):
    task = problem(agents=2, rows=1000)
    first, second = (block[:, 0] for block in task.blocks)
    outcomes = (first > 0) * (second > 0) + 1.5 * (first > 1) * (second < -0.5)
    task = replace(task, outcomes=np.sign(outcomes).astype(int) if classes else outcomes, classes=classes)
    linear, learned = (
        task.train("stacking", "lightgbm", full_strength=True, meta=meta) for meta in ("linear", "learner")
    )
    assert learned.result.test_error < 0.7 * linear.result.test_error
    assert spent(learned) == spent(linear)
    assert np.array_equal(task.scores(learned, without=[1]), task.scores(linear, without=[1]))


def test_with_a_learner_on_top_it_conforms():
    check_protocol(Stacking(full_strength=True, meta="learner"), rows=200)


def test_the_adaptive_codec_is_finer_for_knowing_the_labels(monkeypatch):
    task, errors = problem(agents=1, rows=2000, noise=0.05), []
    exact = task.train("stacking").result.part.combiner.gram
    for _ in range(2):
        errors.append(abs(task.train("stacking", codec="a2").result.part.combiner.gram - exact))
        monkeypatch.setattr(stacking, "given_labels", lambda me, rows: me.codec)
    assert errors[0] < errors[1] / 5


def test_an_unknown_meta_learner_is_refused():
    with pytest.raises(InputError, match="linear or learner"):
        Stacking(meta="forest")
