"""What one party can do alone: fit a learner to any target on its training rows, in or out of fold."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from colonnade.agents.caches import FitCache, digest
from colonnade.agents.coded import Coded, Fit
from colonnade.agents.corrections import Tail, fit_effects, fit_tail, many_valued, tails_of
from colonnade.agents.folds import NEVER_HELD_OUT, each_split, splits_of
from colonnade.agents.learners import Learner, LogOdds, SideBySide, lightgbm
from colonnade.agents.learners.frozen import Trees
from colonnade.agents.learners.lightgbm import TrainingSet
from colonnade.agents.model import Model, Rows
from colonnade.scores import class_emphasis, explained, indicators, log_loss

Loss = Callable[[np.ndarray], float]  # of held-out outputs
_LOCAL = ("lightgbm", "boosted", "tree", "forest", "knn", "svm")  # learners that answer by near rows alone
HALVINGS = 4  # from a hundred trees to six


@dataclass(frozen=True, eq=False)
class Fitter:
    """Targets and weights are given for `rows`, or all. With `classes`, a target holds class numbers."""

    rows: Rows
    learner: Learner
    seed: int
    cache: FitCache = field(default_factory=FitCache)
    variant: bytes = b""  # tells the cache's keys apart where the rows or the learner are not the party's

    def using(
        self, rows: np.ndarray | None, features: np.ndarray | Coded, learner: Learner | None
    ) -> "Fitter":
        """A fitter for just these rows, with further columns and perhaps another learner."""
        further = Coded.of(features)
        variant = digest(
            self.variant + repr((further.widths, learner)).encode(), rows, further.values
        ).encode()
        extended = self.rows.take(rows).beside(features)
        return replace(self, rows=extended, learner=learner or self.learner, variant=variant)

    def fit(
        self,
        target: np.ndarray,
        rows: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        classes: int = 0,
    ) -> Model:
        weights, shift = self._emphasis(target, weights, classes)
        target, lines = self._without_tails(target, rows, weights, classes)
        model = self._model(target, rows, weights, classes)
        return self._with_effects(model, target, rows, weights, classes) + lines + shift

    def cross_fit(
        self,
        target: np.ndarray,
        folds: np.ndarray,
        rows: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        classes: int = 0,
        stop_early: bool | Loss = False,
    ) -> tuple[Model, np.ndarray]:
        """The mean of a model without each fold, and each held-out row's output from the one that lacked it.

        With `stop_early`, boosted trees are as many as the held-out rows bear out: `lightgbm` grows them
        until the loss stops falling, and `boosted` keeps the best part of its usual number.
        """
        if len(target) != len(folds):
            raise ValueError(f"a target of {len(target)} rows was given for {len(folds)} rows")
        held = folds != NEVER_HELD_OUT
        weights, shift = self._emphasis(target, weights, classes)

        def own(places: np.ndarray) -> np.ndarray:
            return places if rows is None else np.asarray(rows)[places]

        target, lines = self._without_tails(target, rows, weights, classes)
        added = shift  # to the held-out rows' outputs
        if isinstance(lines, Model):
            added = self.rows.outputs(lines, own(np.flatnonzero(held | ~held.any())))

        def loss(usual: Callable[..., Loss]) -> Loss:
            if callable(stop_early):
                return lambda outputs: stop_early(outputs + added)
            return usual(target[held], _taken(weights, held), classes)

        if stop_early and self.learner.reads_codes and np.ptp(folds):
            models = self._stopped(self._training_set(target, rows, weights, classes), folds, loss(_loss))
        else:
            models = [
                self._model(target[kept], own(kept), _taken(weights, kept), classes)
                for kept, _ in each_split(folds)
            ]

        def held_out(models: list[Model]) -> np.ndarray:
            outputs = np.empty((len(folds), len(models[0].offset)))
            for model, (_, out) in zip(models, each_split(folds), strict=True):
                outputs[out] = self.rows.outputs(model, own(out))
            return outputs[held] if held.any() and not held.all() else outputs

        if stop_early and self.learner.source == "boosted" and held.any():
            coded = self.rows.coded.take(own(np.flatnonzero(held)))
            models = best_stage(models, held_out(models), coded, folds[held], loss(_loss_at_best_scale))
        # A rare category is missing from some folds, so the mean of their effects would understate it.
        mean = self._with_effects(
            sum(models[1:], models[0]) * (1 / len(models)), target, rows, weights, classes
        )
        models = [
            self._with_effects(model, target[kept], own(kept), _taken(weights, kept), classes)
            for model, (kept, _) in zip(models, each_split(folds), strict=True)
        ]
        return mean + lines + shift, held_out(models) + added

    def _emphasis(
        self, target: np.ndarray, weights: np.ndarray | None, classes: int
    ) -> tuple[np.ndarray | None, np.ndarray | float]:
        """Only boosted trees are both flexible enough to suffer from classes' weights, and give log-odds."""
        if classes and weights is not None and self.learner.stops_early:
            return class_emphasis(indicators(target, classes), weights)
        return weights, 0.0

    def _model(
        self, target: np.ndarray, rows: np.ndarray | None, weights: np.ndarray | None, classes: int
    ) -> Model:
        training = self._training_set(target, rows, weights, classes)
        fit = self.cache.recall(self._key(training), lambda: self._fit(training, rows))
        return Model.of(fit, training.width)

    def _with_effects(
        self,
        model: Model,
        target: np.ndarray,
        rows: np.ndarray | None,
        weights: np.ndarray | None,
        classes: int,
    ) -> Model:
        if not many_valued(self.rows.coded):
            return model
        training = self._training_set(target, rows, weights, classes)
        effects = fit_effects(training, self.rows.outputs(model)[training.rows])
        return model + Model.of(effects, training.width) if effects else model

    def _without_tails(
        self, target: np.ndarray, rows: np.ndarray | None, weights: np.ndarray | None, classes: int
    ) -> tuple[np.ndarray, Model | float]:
        """What lines through the columns' tails leave of the target, and those lines."""
        lines: Model | float = 0.0
        for tail in [] if classes else self._tails:
            training = self._training_set(target, rows, weights, classes)
            if line := fit_tail(tail, training):
                target = training.target - line.predict_coded(self.rows.coded.take(training.rows))
                lines = Model.of(line, training.width) + lines
        return target, lines

    @cached_property
    def _tails(self) -> list[Tail]:
        return tails_of(self.rows.coded) if self.learner.source in _LOCAL else []

    def _training_set(
        self, target: np.ndarray, rows: np.ndarray | None, weights: np.ndarray | None, classes: int
    ) -> TrainingSet:
        rows = np.arange(len(self.rows)) if rows is None else np.asarray(rows)
        if rows.dtype == bool or rows.min(initial=0) < 0:  # a mask, or places counted from the end
            rows = np.arange(len(self.rows))[rows]
        if len(target) != len(rows):
            raise ValueError(f"a target of {len(target)} rows was given for {len(rows)} rows")
        return TrainingSet(
            self.rows.coded, rows, target if classes else target.reshape(len(rows), -1), weights, classes
        )

    def _key(self, training: TrainingSet, *further: np.ndarray) -> str:
        shapes = repr(
            (training.columns.widths, training.target.shape, training.classes, training.weights is None)
        )
        return digest(
            self.variant + shapes.encode(), training.target, training.rows, training.weights, *further
        )

    def _fit(self, training: TrainingSet, rows: np.ndarray | None) -> Fit:
        if self.learner.reads_codes:
            return lightgbm.fit(training, self.learner.parameters, self.seed)
        X = self.rows.coded.take(rows).indicators()
        if training.classes:
            return self.learner.classify(X, training.target, training.classes, self.seed, training.weights)
        return self.learner.regress(X, training.target, training.weights, self.seed)

    def _stopped(self, training: TrainingSet, folds: np.ndarray, loss: Loss) -> list[Model]:
        def grow() -> Fit:
            return SideBySide(
                lightgbm.fit_folds(training, splits_of(folds), loss, self.learner.parameters, self.seed)
            )

        # A loss has no digest, so its value at some arbitrary outputs stands for it.
        probe = np.cos(np.arange((folds != NEVER_HELD_OUT).sum() * training.width)).reshape(
            -1, training.width
        )
        together = cast(
            SideBySide, self.cache.recall(self._key(training, folds, np.array([loss(probe)])), grow)
        )
        return [Model.of(fit, training.width) for fit in together.fits]


def _loss(target: np.ndarray, weights: np.ndarray | None, classes: int) -> Loss:
    weights = weights if weights is not None and weights.any() else None
    if classes:
        y = indicators(target, classes)
        return lambda outputs: float(np.average(log_loss(outputs, y), weights=weights))
    y = target.reshape(len(target), -1)
    return lambda outputs: float(np.average(np.square(y - outputs).sum(axis=1), weights=weights))


def _loss_at_best_scale(target: np.ndarray, weights: np.ndarray | None, classes: int) -> Loss:
    if classes:
        return _loss(target, weights, classes)
    root = 1.0 if weights is None else np.sqrt(weights)[:, None]
    return lambda outputs: -explained(root * target.reshape(len(target), -1), root * outputs)


def _taken(weights: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if weights is None else weights[rows]


def best_stage(
    models: list[Model],
    outputs: np.ndarray,
    X: np.ndarray | Coded,
    folds: np.ndarray,
    loss: Callable[[np.ndarray], float],
) -> list[Model]:
    """Halve the folds' models while that lowers the loss of `outputs`, each model's on its fold of `X`.

    Where a target is mostly noise, a `boosted` fit's later trees learn only that. Other fits stay as they
    are.
    """
    if not any(_staged(fit) for model in models for fit, _ in model.terms):
        return models
    least = loss(outputs)
    for _ in range(HALVINGS):
        shorter = [replace(m, terms=[(_halved(fit), mix) for fit, mix in m.terms]) for m in models]
        trial = np.empty_like(outputs)
        for fold, model in zip(np.unique(folds), shorter, strict=True):
            trial[folds == fold] = Rows(X).outputs(model, np.flatnonzero(folds == fold))
        if (found := loss(trial)) > least:
            break
        models, least = shorter, found
    return models


def _staged(fit: Any) -> bool:
    if isinstance(fit, SideBySide):
        return _staged(fit.fits[0])
    return _staged(fit.machine) if isinstance(fit, LogOdds) else isinstance(fit, Trees)


def _halved(fit: Any) -> Any:
    if not _staged(fit):
        return fit
    if isinstance(fit, SideBySide):
        return replace(fit, fits=[_halved(each) for each in fit.fits])
    if isinstance(fit, LogOdds):
        return replace(fit, machine=_halved(fit.machine))
    width = len(fit.baseline)
    count = width * max(len(fit.leaves) // width // 2, 1)
    kept = fit.tree < count
    splits = fit.feature[kept], fit.threshold[kept], fit.tree[kept], fit.standing[kept]
    return Trees(*splits, fit.leaves[:count], fit.baseline)
