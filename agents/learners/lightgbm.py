"""The `lightgbm` learner: boosted trees on columns that are binned once, with categories as they are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.folds import Splits, in_row_order
from colonnade.agents.learners.lightgbm_library import Booster, Dataset, parameter_names
from colonnade.agents.learners.lightgbm_trees import MAX_LEAVES, CodedFit, TreeSum, sections
from colonnade.errors import InputError
from colonnade.plugins import suggestion

_UNSEEN = 0.05  # of a row: what a class counts for in a fit that never saw it
_MOST_CATEGORIES = 5000  # of a column; each has a bin, and further ones would only cost time
_GAIN = 3e-3  # the least share of the held-out loss that a stretch of further trees must remove

_BINNED: WeakKeyDictionary[Coded, dict[str, Dataset]] = WeakKeyDictionary()
_DEPARTURES: WeakKeyDictionary[Coded, np.ndarray] = WeakKeyDictionary()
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


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """What is to be fitted. `target` and `weights` are given for `rows` of the `columns`."""

    columns: Coded
    rows: np.ndarray
    target: np.ndarray  # rows x outputs, or with `classes` each row's class number
    weights: np.ndarray | None
    classes: int

    @classmethod
    def of_matrix(
        cls, X: np.ndarray, target: np.ndarray, weights: np.ndarray | None, classes: int
    ) -> "TrainingSet":
        return cls(Coded.of(X), np.arange(len(X)), target, weights, classes)

    @property
    def width(self) -> int:
        """How many outputs its fit has."""
        return 1 if self.classes == 2 else self.classes or self.target.shape[1]


def fit(training: TrainingSet, parameters: Mapping[str, Any], seed: int) -> CodedFit:
    booster_fit = BoosterFit(training, np.arange(len(training.rows)), None, parameters, seed)
    booster_fit.grow_to(booster_fit.most)
    return booster_fit.frozen(booster_fit.most)


def fit_folds(
    training: TrainingSet,
    splits: Splits,
    loss: Callable[[np.ndarray], float],
    parameters: Mapping[str, Any],
    seed: int,
) -> list[CodedFit]:
    """A fit for each split, all of the length at which the held-out outputs have the least `loss`.

    A length of its own for each fold would flatter that fold's outputs.
    """
    booster_fits = [
        BoosterFit(training, kept, held, parameters, seed, fold) for fold, (kept, held) in enumerate(splits)
    ]
    most, rounds, best, least = booster_fits[0].most, 0, 1, np.inf
    while rounds < min(most, best + _stretch(best)):
        rounds = min(most, rounds + 1 + min(rounds // 4, 3 + rounds // 12))
        for booster_fit in booster_fits:
            booster_fit.grow_to(rounds)
        found = loss(in_row_order(splits, (booster_fit.held_out() for booster_fit in booster_fits)))
        if found < least - _GAIN * abs(found) * (rounds - best) / _stretch(best):
            best, least = rounds, found
    return [booster_fit.frozen(best) for booster_fit in booster_fits]


def _stretch(rounds: int) -> float:
    """How many rounds may pass without a gain, after so many."""
    return 8 + rounds / 5


class BoosterFit:
    """One fit as it grows on a training set's `kept` rows: a booster for classes, or one an output."""

    def __init__(
        self,
        training: TrainingSet,
        kept: np.ndarray,
        held: np.ndarray | None,
        parameters: Mapping[str, Any],
        seed: int,
        fold: int = 0,
    ) -> None:
        self.classes, self.widths = training.classes, training.columns.widths
        own = _chosen(len(kept), _departures(training.columns), self.classes, stopped=held is not None)
        given = _given(parameters)
        told: dict[str, Any] = own | {"seed": seed % 2**31} | given | FIXED | self._objective()
        # Folds that drew the same columns would all miss the telling one at once, and so seem to have ended.
        told["seed"] = (int(told["seed"]) + 7919 * fold) % 2**31
        self._quickens = held is not None and "learning_rate" not in given
        self.most = int(told.pop("num_iterations"))
        kept = kept[training.rows[kept].argsort(kind="stable")]  # the library wants rows in ascending order
        weights = None if training.weights is None else training.weights[kept]
        weights = weights / weights.mean() if weights is not None and weights.any() else None
        self.baseline, self.scale = _start(training.target[kept], weights, self.classes)
        # The library keeps labels as float32, which a target far from zero would not survive.
        labels = training.target[:, None] if self.classes else (training.target - self.baseline) / self.scale
        binned = _binned(training.columns, told)

        def subset(places: np.ndarray, label: np.ndarray, weight: np.ndarray | None) -> Dataset:
            start = np.tile(self.baseline, (len(places), 1)) if self.classes else None
            rows = training.rows[places]
            return binned.subset(rows, FIXED, label=label[places], weight=weight, init_score=start)

        if held is not None:
            order = training.rows[held].argsort(kind="stable")
            held, self._as_given = held[order], order.argsort()
        draws = _draws(told)
        self.boosters = [
            Booster(
                subset(kept, label, weights), None if held is None else subset(held, label, None), told, draws
            )
            for label in labels.T
        ]
        self._each = len(self.baseline) // len(self.boosters)  # outputs of a booster

    def _objective(self) -> dict[str, Any]:
        if self.classes > 2:
            return {"objective": "multiclass", "num_class": self.classes}
        return {"objective": "binary" if self.classes else "regression"}

    def grow_to(self, rounds: int) -> None:
        for booster in self.boosters:
            if self._quickens:
                booster.set_rate(_rising_rate(booster.rounds))
            booster.grow_to(rounds)

    def held_out(self) -> np.ndarray:
        parts = [booster.watched_outputs(len(self._as_given), self._each) for booster in self.boosters]
        outputs = np.hstack(parts)[self._as_given]
        if not self.classes:
            return outputs * self.scale + self.baseline
        logs = np.log(outputs.clip(1e-300))
        if self.classes == 2:
            return logs - np.log((1 - outputs).clip(1e-16))
        return logs - logs.mean(axis=1, keepdims=True)

    def frozen(self, rounds: int) -> CodedFit:
        sums = []
        for booster in self.boosters:
            trees = sections(booster.text(rounds, self._each))
            sums += [TreeSum.parse(trees[output :: self._each]) for output in range(self._each)]
        return CodedFit(sums, self.widths, self.baseline, self.scale, self.classes > 2)


def _start(target: np.ndarray, weights: np.ndarray | None, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The outputs before any tree, and the unit in which the trees add to them."""
    if not classes:
        spread = target.std(axis=0)
        return np.average(target, axis=0, weights=weights), np.where(spread > 0, spread, 1.0)
    logs = np.log(np.bincount(target.astype(int), weights, classes).clip(_UNSEEN))
    return (logs[1:] - logs[0] if classes == 2 else logs - logs.mean()), np.ones(1)


def _binned(columns: Coded, told: Mapping[str, Any]) -> Dataset:
    """The bins come from all of the rows and from no target, so every fit to these columns shares them."""
    binning = {name: told[name] for name in BINNING if name in told}
    known = _BINNED.setdefault(columns, {})
    if repr(binning) not in known:
        few = {"min_data_in_bin": 1} if len(columns) < 1000 else {}
        text = {"categorical_feature": np.flatnonzero(columns.widths).tolist()} if any(columns.widths) else {}
        values = columns.values if columns.widths else np.zeros((len(columns), 1))
        if (
            any(columns.widths)
            and (rare := (values >= _MOST_CATEGORIES) & np.array(columns.widths, bool)).any()
        ):
            values = np.where(rare, -1, values)
        known[repr(binning)] = Dataset.binned(values, few | binning | text | FIXED)
    return known[repr(binning)]


def _departures(columns: Coded) -> np.ndarray:
    """For each column, the share of its rows that differ from its median: none for a constant."""
    if columns not in _DEPARTURES:
        some = columns.values[:: 1 + len(columns) // 100_000]
        _DEPARTURES[columns] = np.array([np.mean(column != np.median(column)) for column in some.T])
    return _DEPARTURES[columns]


def _chosen(rows: int, departures: np.ndarray, classes: int, stopped: bool) -> dict[str, Any]:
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


def _draws(told: Mapping[str, Any]) -> int:
    """How often a round may try for a tree that splits. Without chance, a second try would be the first."""
    shares = (
        told.get(name, 1) for name in ("feature_fraction", "feature_fraction_bynode", "bagging_fraction")
    )
    return 8 if told.get("extra_trees") or min(shares) < 1 else 1


def _rising_rate(rounds: int) -> float:
    """The learning rate of a fit that is stopped early.

    A noisy target stops while the steps are still short. One that keeps gaining can bear long steps, and
    then needs a third of the trees.
    """
    return min(0.1 + 0.003 * rounds, 0.3)


def _given(parameters: Mapping[str, Any]) -> dict[str, Any]:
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
