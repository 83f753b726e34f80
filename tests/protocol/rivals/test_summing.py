import pytest
from jobs import problem

from colonnade.protocol.network.setup import make_network


@pytest.mark.parametrize("name", ["stacking", "icoa", "refit"])
def test_on_a_chain_a_relay_forwards_one_frame_and_the_model_is_the_same(name):
    task, chain = problem(agents=8), make_network([f"agent{i}" for i in range(8)], graph="chain")
    star, relayed = task.train(name, rounds=2), task.train(name, rounds=2, network=chain)
    for without in ([], [1]):
        assert task.scores(relayed, without) == pytest.approx(task.scores(star, without), abs=1e-4)
    assert relayed.result.facts["weights"] == star.result.facts["weights"]
    assert max(relayed.result.evaluation.usage.bytes) < 2.5 * 4 * 400  # one frame in and one out, not fifteen
