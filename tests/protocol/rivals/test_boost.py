import numpy as np
import pytest
from jobs import problem, spent, training

from colonnade.protocol.rivals import boost


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_boost_comes_near_a_model_of_all_the_columns(classes):
    task = problem(classes=classes)
    assert task.error("boost") < task.error("pooled") + 0.06


def test_boosts_first_residuals_are_not_sent():
    ledger = training(problem().train("boost", rounds=3))
    assert {entry.round for entry in ledger if entry.kind == "pseudo-residual"} == {2, 3}
    assert {entry.round for entry in ledger if entry.kind == "fit"} == {1, 2, 3}


def test_with_rows_to_spare_boost_does_not_follow_an_agent_that_overfits(monkeypatch):
    task = problem(agents=1, rows=1000, noise=1)
    task = task.held_by(*task.blocks, np.random.default_rng(1).normal(size=(1400, 4)))
    plain = task.error("boost", learner="boosted", rounds=2)
    monkeypatch.setattr(boost, "SPARE_ROWS", 500)
    assert task.error("boost", learner="boosted", rounds=2) < plain


def test_least_rounds_trades_rows_for_rounds():
    plain, shared = (problem().train("boost", budget=3000, least_rounds=least) for least in (1, 4))
    assert (plain.result.rounds, shared.result.rounds) == (1, 4)
    assert spent(shared) <= 3000 and shared.result.status == "budget"


def test_at_full_strength_an_agent_of_noise_gets_no_weight():
    task = problem(agents=1, noise=1)
    task = task.held_by(*task.blocks, np.random.default_rng(1).normal(size=(700, 4)))
    plain, strong = (
        task.error("boost", learner="lightgbm", rounds=3, full_strength=on) for on in (False, True)
    )
    assert strong < 0.9 * plain
