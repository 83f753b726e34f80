"""The `lightgbm` learner: boosted trees on columns that are binned once, with categories as they are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.folds import Splits, in_row_order
from colonnade.agents.learners import lightgbm_settings as settings
from colonnade.agents.learners.lightgbm_library import Booster, Dataset
from colonnade.agents.learners.lightgbm_trees import CodedFit, TreeSum, sections

_UNSEEN = 0.05  # of a row: what a class counts for in a fit that never saw it
_MOST_CATEGORIES = 5000  # of a column; each has a bin, and further ones would only cost time
_GAIN = 3e-3  # the least share of the held-out loss that a stretch of further trees must remove

_BINNED: WeakKeyDictionary[Coded, dict[str, Dataset]] = WeakKeyDictionary()
_DEPARTURES: WeakKeyDictionary[Coded, np.ndarray] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Lesson:
    """What is to be fitted. `target` and `weights` are given for `rows` of the `columns`."""

    columns: Coded
    rows: np.ndarray
    target: np.ndarray  # rows x outputs, or with `classes` each row's class number
    weights: np.ndarray | None
    classes: int

    @classmethod
    def of_matrix(
        cls, X: np.ndarray, target: np.ndarray, weights: np.ndarray | None, classes: int
    ) -> "Lesson":
        return cls(Coded.of(X), np.arange(len(X)), target, weights, classes)

    @property
    def width(self) -> int:
        """How many outputs its fit has."""
        return 1 if self.classes == 2 else self.classes or self.target.shape[1]


def fit(lesson: Lesson, parameters: Mapping[str, Any], seed: int) -> CodedFit:
    growth = Growth(lesson, np.arange(len(lesson.rows)), None, parameters, seed)
    growth.grow_to(growth.most)
    return growth.frozen(growth.most)


def fit_folds(
    lesson: Lesson,
    splits: Splits,
    loss: Callable[[np.ndarray], float],
    parameters: Mapping[str, Any],
    seed: int,
) -> list[CodedFit]:
    """A fit for each split, all of the length at which the held-out outputs have the least `loss`.

    A length of its own for each fold would flatter that fold's outputs.
    """
    growths = [Growth(lesson, kept, held, parameters, seed, fold) for fold, (kept, held) in enumerate(splits)]
    most, rounds, best, least = growths[0].most, 0, 1, np.inf
    while rounds < min(most, best + _stretch(best)):
        rounds = min(most, rounds + 1 + min(rounds // 4, 3 + rounds // 12))
        for growth in growths:
            growth.grow_to(rounds)
        found = loss(in_row_order(splits, (growth.held_out() for growth in growths)))
        if found < least - _GAIN * abs(found) * (rounds - best) / _stretch(best):
            best, least = rounds, found
    return [growth.frozen(best) for growth in growths]


def _stretch(rounds: int) -> float:
    """How many rounds may pass without a gain, after so many."""
    return 8 + rounds / 5


class Growth:
    """One fit as it grows on the `kept` rows of a lesson: a booster for classes, or one for each output."""

    def __init__(
        self,
        lesson: Lesson,
        kept: np.ndarray,
        held: np.ndarray | None,
        parameters: Mapping[str, Any],
        seed: int,
        fold: int = 0,
    ) -> None:
        self.classes, self.widths = lesson.classes, lesson.columns.widths
        own = settings.chosen(len(kept), _departures(lesson.columns), self.classes, stopped=held is not None)
        given = settings.given(parameters)
        told: dict[str, Any] = own | {"seed": seed % 2**31} | given | settings.FIXED | self._objective()
        # Folds that drew the same columns would all miss the telling one at once, and so seem to have ended.
        told["seed"] = (int(told["seed"]) + 7919 * fold) % 2**31
        self._quickens = held is not None and "learning_rate" not in given
        self.most = int(told.pop("num_iterations"))
        kept = kept[lesson.rows[kept].argsort(kind="stable")]  # the library wants rows in ascending order
        weights = None if lesson.weights is None else lesson.weights[kept]
        weights = weights / weights.mean() if weights is not None and weights.any() else None
        self.baseline, self.scale = _start(lesson.target[kept], weights, self.classes)
        # The library keeps labels as float32, which a target far from zero would not survive.
        labels = lesson.target[:, None] if self.classes else (lesson.target - self.baseline) / self.scale
        binned = _binned(lesson.columns, told)

        def subset(places: np.ndarray, label: np.ndarray, weight: np.ndarray | None) -> Dataset:
            start = np.tile(self.baseline, (len(places), 1)) if self.classes else None
            rows = lesson.rows[places]
            return binned.subset(rows, settings.FIXED, label=label[places], weight=weight, init_score=start)

        if held is not None:
            order = lesson.rows[held].argsort(kind="stable")
            held, self._as_given = held[order], order.argsort()
        draws = settings.draws(told)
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
                booster.set_rate(settings.rising_rate(booster.rounds))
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
    binning = {name: told[name] for name in settings.BINNING if name in told}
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
        known[repr(binning)] = Dataset.binned(values, few | binning | text | settings.FIXED)
    return known[repr(binning)]


def _departures(columns: Coded) -> np.ndarray:
    """For each column, the share of its rows that differ from its median: none for a constant."""
    if columns not in _DEPARTURES:
        some = columns.values[:: 1 + len(columns) // 100_000]
        _DEPARTURES[columns] = np.array([np.mean(column != np.median(column)) for column in some.T])
    return _DEPARTURES[columns]
