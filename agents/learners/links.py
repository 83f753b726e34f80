"""What a learner's kind says of its answers, before it has seen any rows."""

from typing import Any

import numpy as np

from colonnade.agents.learners.learner import NAMES, Learner

_LOG_LOSSES = ("poisson", "gamma", "tweedie")
_AVERAGERS = ("sklearn.tree", "sklearn.neighbors", "lightgbm", "xgboost", "catboost")  # and ensembles of them
_TREE_ENSEMBLES = ("RandomForest", "ExtraTrees", "GradientBoosting", "HistGradientBoosting")


def has_log_link(learner: Learner) -> bool:
    """Whether it answers with the exponential of a sum, as a Poisson, Gamma or Tweedie model does."""
    if learner.reads_codes or (learner.source in NAMES and not learner.parameters):
        return False
    estimator = _last_step(learner)
    settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
    if type(estimator).__name__ == "TweedieRegressor":
        return bool(settings["link"] == "log" or (settings["link"] == "auto" and settings["power"] > 0))
    loss = " ".join(str(settings.get(key, "")) for key in ("loss", "objective")) + type(estimator).__name__
    return any(name in loss.lower() for name in _LOG_LOSSES) or settings.get("func") in (np.log, np.log1p)


def keeps_sign(learner: Learner) -> bool:
    """Whether it cannot carry a trend on below the labels that it saw, as a straight line does."""
    if learner.source in NAMES:
        return bool(learner.source != "linear")
    kind = type(_last_step(learner))
    trees = kind.__module__.startswith(_AVERAGERS) or kind.__name__.startswith(_TREE_ENSEMBLES)
    return trees or has_log_link(learner)


def _last_step(learner: Learner) -> Any:
    estimator = learner.unfitted()
    return estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
