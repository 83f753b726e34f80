from dataclasses import replace

import numpy as np
import pytest
from jobs import problem

SETTINGS = {"trees": {"rounds": 12, "depth": 3}, "splitnet": {"rounds": 8, "local_steps": 2}}


@pytest.mark.parametrize("labels_at", ["all", "fusion"])
@pytest.mark.parametrize("name", ["boost", "stacking", "refit", "trees", "splitnet"])
def test_rows_without_weight_do_not_count(name, labels_at):
    task = problem(agents=2, rows=600)
    outcomes = task.outcomes.copy()
    outcomes[:600:2] = 200 - outcomes[:600:2]  # these cancel the others, unless they are ignored
    weights = np.tile([0.0, 2.0], 300)
    settings = SETTINGS.get(name, {})
    assert (
        replace(task, outcomes=outcomes).error(name, weights=weights, labels_at=labels_at, **settings) < 0.2
    )
