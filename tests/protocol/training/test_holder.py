"""Under label noise, the holder's own model is of the true labels, and partners cannot make it worse."""

import numpy as np
import pytest
from jobs import problem

from colonnade.agents.caches import FitCache
from colonnade.protocol import privacy
from colonnade.protocol.predict.parts import as_outputs, as_scores
from colonnade.protocol.session.job import Scale

HELD = {"labels_at": "fusion", "holder": 1, "monitor": True}


def noised(data, name, epsilon, learner="linear", **terms):
    caches = [FitCache() for _ in range(len(data.blocks) + 1)]
    caches[-1].secret = 7
    return data.train(name, learner, caches=caches, label_epsilon=epsilon, **HELD, **terms)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize(
    ("name", "learner"),
    [
        ("stacking", "lightgbm"),
        ("boost", "linear"),
        pytest.param("frugal", "linear", marks=pytest.mark.exhaustive),
    ],
)
def test_a_useless_partner_costs_nothing(name, learner, classes):
    data, loss = problem(1, rows=600, classes=classes, noise=0.6), "brier" if classes else "mse"
    data = data.held_by(data.blocks[0], np.random.default_rng(3).normal(size=(1000, 2)))
    clean = data.train("averaging", learner, **HELD).result.evaluation.alone[0][loss]
    judged = noised(data, name, 0.5, learner, rounds=2).result.evaluation
    assert list(judged.alone) == [0, 1][: 1 + (name == "stacking")]
    assert judged.alone[0][loss] == pytest.approx(clean, rel=0.02)
    assert judged.test[loss] <= 1.01 * judged.alone[0][loss]


@pytest.mark.parametrize("terms", [{"budget": 9000}, {"masked": True}])
@pytest.mark.parametrize("classes", [0, 2])
def test_useful_partners_still_help(terms, classes):
    data = problem(3, rows=900, classes=classes)
    trained = noised(data, "frugal", 4, **terms)
    result, error = trained.result, "error" if classes else "mse"
    assert result.facts["joint_share"] > 0.5 and result.test_error < 0.7 * result.evaluation.alone[0][error]
    assert trained.ledger.cost <= terms.get("budget", np.inf)
    np.testing.assert_allclose(data.scores(trained), result.evaluation.prediction.scores)


def test_without_the_holder_the_partners_answer():
    data = problem(3, rows=600)
    scores = data.scores(trained := noised(data, "stacking", 4), without=[0])
    assert (
        trained.result.part.scale.error(trained.result.part.scale.decode(scores), data.outcomes[600:])
        < 0.6 * data.guess
    )


@pytest.mark.parametrize("classes", [2, 5])
def test_blended_probabilities_survive_the_correction_for_noise(classes):
    outputs = np.random.default_rng(0).normal(size=(50, classes if classes > 2 else 1)) * 2
    outputs -= outputs.mean(axis=1, keepdims=True) * (classes > 2)
    scale = Scale.fit(np.arange(classes), classes, privacy.stray_chance(0.3, classes))
    np.testing.assert_allclose(
        as_outputs(as_scores(outputs, classes, scale.stray), scale), outputs, atol=1e-6
    )


def test_private_noise_is_cryptographic_and_repeats_only_with_its_secret():
    draws = [
        privacy.private_generator(*key).random() for key in ((1, "a"), (1, "a"), (1, "b"), (2, "a"), (None,))
    ]
    assert draws[0] == draws[1] and len(set(draws)) == 4
    assert type(privacy.private_generator(1).bit_generator).__name__ == "ChaCha"
