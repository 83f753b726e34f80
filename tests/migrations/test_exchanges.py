"""The prediction code of format 2. Whole stored runs and pickles are opened in the tests of the store."""

from dataclasses import replace

import numpy as np
from jobs import problem

from colonnade import Model, WeightedSum
from colonnade.migrations.exchanges import AgentShare, EarlierFrugal, FusionShare, Signal
from colonnade.protocol.predict.parts import AgentPart, FusionPart
from colonnade.protocol.training.driver import Trained


def test_an_agent_of_no_weight_stands_in_where_one_sum_serves_both_purposes():
    """Training left one object as both sums, and the agents were then never told to stand in."""
    task = problem(rows=40)
    trained, weights = task.train("frugal"), np.array([1.0, 1.0, 0.0])
    summed = WeightedSum(weights, np.zeros(1), np.array([[1, 0, 1], [0, 1, 0], [1, 0, 1.0]]))
    shares = [
        AgentShare(3, Model.zero(1) + output, None, [Signal(1.0, Model.zero(1))] * bool(weight))
        for output, weight in zip((1.0, 2.0, 4.0), weights, strict=True)
    ]
    fusion = FusionPart(FusionShare(summed, summed, [1, 2]), trained.result.part.scale, EarlierFrugal())
    parts = [
        AgentPart(part.encoder, share, EarlierFrugal())
        for part, share in zip(trained.parts, shares, strict=True)
    ]
    old = Trained(replace(trained.result, part=fusion), parts)
    np.testing.assert_allclose(task.scores(old), 1 + 2)
    np.testing.assert_allclose(task.scores(old, without=[0]), 2 + 4)
