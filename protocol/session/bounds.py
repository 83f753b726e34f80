"""A target that is never negative, such as a count or a claim.

Protocols add the agents' models up, and fit residuals, so their answer can be negative where no single
learner's could be. It is then raised to zero. A straight line is left to cross zero, since the target may
too.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from colonnade.agents.learners.learner import Learner
from colonnade.agents.learners.links import has_log_link, keeps_sign
from colonnade.fusion.combiners import WeightedSum
from colonnade.fusion.log_link import multiplied
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.parties import Fusion
from colonnade.protocol.session.scale import Scale


def bounded(scale: Scale, job: Job, outcomes: np.ndarray, learners: Sequence[Learner]) -> Scale:
    """Under label noise, only a stated range may be used in place of the true labels'."""
    least = job.label_range[0] if job.label_range else outcomes.min()
    if scale.classes or least < 0 or not all(map(keeps_sign, learners)):
        return scale
    return replace(scale, floor=0.0, log_link=all(map(has_log_link, learners)))


def linked(me: Fusion, combiner: Any, scale: Scale) -> Any:
    """The combiner or, for log-link learners, the product of its terms where that fits better."""
    held, rows = me._held, me._held_rows
    if not scale.log_link or type(combiner) is not WeightedSum or held is None or rows is None:
        return combiner
    weights = None if me.weights is None else me.weights[rows]
    return multiplied(combiner, np.hstack(held), me.y[rows, 0], -scale.centre / scale.spread, weights)
