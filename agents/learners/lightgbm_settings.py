"""What the `lightgbm` learner tells LightGBM: its own choices for so many rows, and the user's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from colonnade.agents.learners.lightgbm_library import parameter_names
from colonnade.agents.learners.lightgbm_trees import MAX_LEAVES
from colonnade.errors import InputError
from colonnade.plugins import suggestion

# One thread adds up in one order, so a fit is the same to the bit however many cores there are.
FIXED = {
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "is_enable_sparse": False,
    "verbosity": -1,
    "metric": "none",
    "use_missing": False,
    "feature_pre_filter": False,
    "boost_from_average": False,
}
BINNING = ("max_bin", "min_data_in_bin", "bin_construct_sample_cnt")
# The others would change what a tree's output means, or name columns and files that a fit does not have.
_OPEN = (
    *("num_iterations", "learning_rate", "num_leaves", "max_depth", "min_data_in_leaf", "extra_trees"),
    *("bagging_fraction", "bagging_freq", "feature_fraction", "feature_fraction_bynode", "path_smooth"),
    *("min_sum_hessian_in_leaf", "max_delta_step", "lambda_l1", "lambda_l2", "min_gain_to_split"),
    *("min_data_per_group", "max_cat_threshold", "cat_l2", "cat_smooth", "max_cat_to_onehot", "seed"),
    *BINNING,
)


def chosen(rows: int, departures: np.ndarray, classes: int, stopped: bool) -> dict[str, Any]:
    """Trees that grow with the rows that they see. A fit that is `stopped` early may have many more.

    `departures` has each column's share of rows that differ from its median.
    """
    least = int(np.clip(rows // 80, 2, 20))
    columns = int(np.sum(departures * rows >= least))  # the others cannot fill a leaf
    return {
        "num_iterations": 1000 if stopped else 50,
        "learning_rate": 0.2,
        "num_leaves": int(np.clip(np.sqrt(rows) / 4, 4, 31)),
        "min_data_in_leaf": least,
        # Among many columns, trees that each see some of them are both cheaper and more varied.
        "feature_fraction": float(np.clip(16 / max(columns, 1), 0.3, 1)) if stopped else 1,
        "lambda_l2": 1 if classes else 0,
        "min_data_per_group": least,
        "cat_smooth": least / 2,
    }


def draws(told: Mapping[str, Any]) -> int:
    """How often a round may try for a tree that splits. Without chance, a second try would be the first."""
    shares = (
        told.get(name, 1) for name in ("feature_fraction", "feature_fraction_bynode", "bagging_fraction")
    )
    return 8 if told.get("extra_trees") or min(shares) < 1 else 1


def rising_rate(rounds: int) -> float:
    """The learning rate of a fit that is stopped early.

    A noisy target stops while the steps are still short. One that keeps gaining can bear long steps, and
    then needs a third of the trees.
    """
    return min(0.1 + 0.003 * rounds, 0.3)


def given(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The user's parameters, under their main names."""
    names = parameter_names()
    settings: dict[str, Any] = {}
    for alias, value in parameters.items():
        name = names.get(alias)
        if name not in _OPEN:
            hint = "" if name else suggestion(alias, [key for key in names if names[key] in _OPEN])
            raise InputError(f"the learner 'lightgbm' takes no {alias!r}{hint}; it takes {', '.join(_OPEN)}")
        if name in settings:
            raise InputError(f"learner 'lightgbm': {name} is given twice, once as {alias}")
        if not isinstance(value, int | float | np.number):
            raise InputError(f"learner 'lightgbm': {alias} must be a number, true or false, not {value!r}")
        settings[name] = value
    if settings.get("num_leaves", 2) > MAX_LEAVES:
        raise InputError(f"learner 'lightgbm': num_leaves can be at most {MAX_LEAVES}")
    rounds = settings.get("num_iterations", 1)
    if rounds < 1 or rounds % 1:
        raise InputError("learner 'lightgbm': num_iterations must be a whole number, at least 1")
    if "bagging_fraction" in settings:
        settings.setdefault("bagging_freq", 1)  # without which LightGBM ignores the fraction
    return settings
