"""One seed of the targets on public tables. `make accuracy` has them all."""

import pytest

from colonnade.experiments.run.training import train
from colonnade.experiments.study.resolve import open_study


def error(path, **settings):
    study = open_study(str(path)).override({"agents": 4, "monitor": False} | settings)
    return train(study)["test_error"]


@pytest.mark.parametrize(
    ("table", "target", "task"), [("abalone", "rings", "regression"), ("spambase", "spam", "classification")]
)
def test_the_default_protocol_beats_the_best_single_agent(shared_table, table, target, task):
    path = shared_table(table)
    assert error(path, target=target, task=task) < error(path, target=target, task=task, protocol="solo")


@pytest.mark.parametrize(("table", "target"), [("concrete", "compressive_strength"), ("power_plant", "PE")])
def test_the_regression_crowd_does_no_harm(shared_table, table, target):
    settings = {"target": target, "learner": "poly4", "alpha": 10}
    path = shared_table(table)
    assert error(path, combiner="crowd", **settings) <= 1.02 * error(path, **settings)
