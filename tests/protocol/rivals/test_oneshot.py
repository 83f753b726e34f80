from pathlib import Path

import pytest
from jobs import problem, spent, training

from colonnade import check_protocol


@pytest.fixture(autouse=True)
def examples(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")


def test_it_conforms():
    check_protocol("oneshot:OneShot", rows=100)


def test_it_sends_embeddings_once_and_no_label():
    task = problem()
    trained = task.train("oneshot:OneShot", labels_at="fusion", components=1, budget=1500)
    assert {entry.kind for entry in training(trained)} == {"embedding"}
    assert spent(trained) <= 1500 and trained.result.status == "budget"
    assert trained.result.test_error < 0.06 * task.guess
