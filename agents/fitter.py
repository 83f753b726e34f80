"""What one party can do alone: fit a learner to any target on its training rows, in or out of fold."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from colonnade.agents.caches import FitCache
from colonnade.agents.coded import Coded
from colonnade.agents.effects import fit_effects, many_valued
from colonnade.agents.folds import NEVER_HELD_OUT, each_split, splits_of
from colonnade.agents.learners import lightgbm
from colonnade.agents.learners.learner import Fit, Learner, SideBySide
from colonnade.agents.learners.lightgbm import Lesson
from colonnade.agents.model import Model, Rows
from colonnade.agents.stages import best_stage
from colonnade.agents.tails import Tail, fit_tail, tails_of
from colonnade.scores import class_emphasis, explained, indicators, log_loss

Loss = Callable[[np.ndarray], float]  # of held-out outputs
_LOCAL = ("lightgbm", "boosted", "tree", "forest", "knn", "svm")  # learners that answer by near rows alone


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
        variant = _digest(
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
            models = self._stopped(self._lesson(target, rows, weights, classes), folds, loss(_loss))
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
        lesson = self._lesson(target, rows, weights, classes)
        fit = self.cache.recall(self._key(lesson), lambda: self._fit(lesson, rows))
        return Model.of(fit, lesson.width)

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
        lesson = self._lesson(target, rows, weights, classes)
        effects = fit_effects(lesson, self.rows.outputs(model)[lesson.rows])
        return model + Model.of(effects, lesson.width) if effects else model

    def _without_tails(
        self, target: np.ndarray, rows: np.ndarray | None, weights: np.ndarray | None, classes: int
    ) -> tuple[np.ndarray, Model | float]:
        """What lines through the columns' tails leave of the target, and those lines."""
        lines: Model | float = 0.0
        for tail in [] if classes else self._tails:
            lesson = self._lesson(target, rows, weights, classes)
            if line := fit_tail(tail, lesson):
                target = lesson.target - line.predict_coded(self.rows.coded.take(lesson.rows))
                lines = Model.of(line, lesson.width) + lines
        return target, lines

    @cached_property
    def _tails(self) -> list[Tail]:
        return tails_of(self.rows.coded) if self.learner.source in _LOCAL else []

    def _lesson(
        self, target: np.ndarray, rows: np.ndarray | None, weights: np.ndarray | None, classes: int
    ) -> Lesson:
        rows = np.arange(len(self.rows)) if rows is None else np.asarray(rows)
        if rows.dtype == bool or rows.min(initial=0) < 0:  # a mask, or places counted from the end
            rows = np.arange(len(self.rows))[rows]
        if len(target) != len(rows):
            raise ValueError(f"a target of {len(target)} rows was given for {len(rows)} rows")
        return Lesson(
            self.rows.coded, rows, target if classes else target.reshape(len(rows), -1), weights, classes
        )

    def _key(self, lesson: Lesson, *further: np.ndarray) -> str:
        shapes = repr((lesson.columns.widths, lesson.target.shape, lesson.classes, lesson.weights is None))
        return _digest(self.variant + shapes.encode(), lesson.target, lesson.rows, lesson.weights, *further)

    def _fit(self, lesson: Lesson, rows: np.ndarray | None) -> Fit:
        if self.learner.reads_codes:
            return lightgbm.fit(lesson, self.learner.parameters, self.seed)
        X = self.rows.coded.take(rows).indicators()
        if lesson.classes:
            return self.learner.classify(X, lesson.target, lesson.classes, self.seed, lesson.weights)
        return self.learner.regress(X, lesson.target, lesson.weights, self.seed)

    def _stopped(self, lesson: Lesson, folds: np.ndarray, loss: Loss) -> list[Model]:
        def grow() -> Fit:
            return SideBySide(
                lightgbm.fit_folds(lesson, splits_of(folds), loss, self.learner.parameters, self.seed)
            )

        # A loss has no digest, so its value at some arbitrary outputs stands for it.
        probe = np.cos(np.arange((folds != NEVER_HELD_OUT).sum() * lesson.width)).reshape(-1, lesson.width)
        together = cast(
            SideBySide, self.cache.recall(self._key(lesson, folds, np.array([loss(probe)])), grow)
        )
        return [Model.of(fit, lesson.width) for fit in together.fits]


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


def _digest(start: bytes, *arrays: np.ndarray | None) -> str:
    digest = hashlib.sha256(start)
    for array in arrays:
        digest.update(b"" if array is None else np.ascontiguousarray(array).data)
    return digest.hexdigest()
