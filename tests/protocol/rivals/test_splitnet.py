import numpy as np
import pytest
from jobs import Problem, problem, spent

from colonnade import InputError
from colonnade.protocol.rivals.splitnet import NeuralNetwork, SplitNet
from colonnade.scores import indicators, log_loss


@pytest.mark.parametrize(("classes", "hidden"), [(0, 4), (2, 4), (3, 4), (3, 0)])
def test_its_gradients_are_those_of_the_same_network_on_pooled_columns(classes, hidden, monkeypatch):
    seen, step = {}, NeuralNetwork.step

    def noting(network):
        seen[network] = [
            {k: v.copy() for k, v in each.items()} for each in (network.weights, network.gradients)
        ]
        step(network)

    monkeypatch.setattr(NeuralNetwork, "step", noting)
    task = problem(agents=3, rows=40, classes=classes)
    task = task.held_by(task.blocks[0], np.hstack(task.blocks[1:]))
    task.train("splitnet", codec="f64", rounds=3, batch=40, local_steps=1, hidden=hidden, embedding=2)
    *bottoms, top = parties = sorted(seen.values(), key=lambda party: len(party[0]["direct"]))
    X, y = np.hstack(task.blocks)[:40], task.outcomes[:40]
    X = (X - X.mean(axis=0)) / X.std(axis=0)

    def apply(w, inputs):
        return (
            np.maximum(inputs @ w["inner"] + w["thresholds"], 0) @ w["outer"]
            + inputs @ w["direct"]
            + w["offset"]
        )

    def pooled_loss():
        embeddings = [apply(w, block) for (w, _), block in zip(bottoms, np.hsplit(X, [1]), strict=True)]
        scores = apply(top[0], np.hstack(embeddings))
        if classes:
            return log_loss(scores, indicators(y, classes)).mean()
        return np.square(scores[:, 0] - (y - y.mean()) / y.std()).mean() / 2

    for weights, gradients in parties:
        for name, array in weights.items():
            for place in np.ndindex(array.shape):
                value, losses = array[place], []
                for array[place] in (value + 1e-6, value - 1e-6):
                    losses.append(pooled_loss())
                array[place] = value
                assert gradients[name][place] == pytest.approx((losses[0] - losses[1]) / 2e-6, abs=1e-8)


def test_hidden_units_find_a_product_across_agents_and_the_linear_form_cannot():
    X = np.random.default_rng(0).normal(size=(1000, 2))
    task = Problem(np.hsplit(X, 2), X.prod(axis=1), 600)
    assert task.error("splitnet", rounds=25, local_steps=1) < 0.1
    assert task.error("splitnet", rounds=3, local_steps=1, hidden=0) > 0.9


def test_the_linear_form_reaches_least_squares():
    task = problem()
    assert task.error("splitnet", hidden=0, rounds=30, local_steps=4) < 1.05 * task.error("pooled")


def test_local_steps_lower_the_error_for_the_same_bytes():
    one, many = (problem().train("splitnet", rounds=1, local_steps=steps) for steps in (1, 10))
    assert spent(one) == spent(many)
    assert many.result.test_error < 0.7 * one.result.test_error


def test_error_feedback_makes_up_for_sparse_embeddings():
    plain, fed = (
        problem().error("splitnet", codec=codec, rounds=30, embedding=2, local_steps=1)
        for codec in ("top10", "top10+ef")
    )
    assert fed < 0.08 and fed < 0.8 * plain


@pytest.mark.parametrize(("codec", "error"), [("q3", 0.15), ("f32", 0.4)])
def test_a_kilobyte_is_of_use_and_is_not_passed(codec, error):
    task = problem(rows=1000)
    trained = task.train("splitnet", codec=codec, budget=1000)
    assert 850 < spent(trained) <= 1000 and trained.result.status == "budget"
    assert trained.result.test_error < error * task.guess


def test_it_stops_before_it_learns_the_noise_by_heart():
    task = problem(agents=2, rows=500, noise=1.5)
    noise = np.random.default_rng(1).normal(size=(900, 30))
    task = task.held_by(
        *(np.c_[block, more] for block, more in zip(task.blocks, np.hsplit(noise, 2), strict=True))
    )
    stopped, whole = (task.train("splitnet", rounds=20, stop_after=after) for after in (3, 0))
    assert stopped.result.status == "converged" and spent(stopped) < spent(whole) / 2
    assert stopped.result.test_error < 0.7 * whole.result.test_error
    assert spent(task.train("splitnet", codec="q1", stop_after=3, budget=12_000)) <= 12_000


def test_a_bad_setting_is_named():
    with pytest.raises(InputError, match="'local_steps' of splitnet must be at least 1"):
        SplitNet(local_steps=0)
