"""Earlier stages of the `boosted` learner's fits, which cost no further fitting.

Where a target is mostly noise, a boosted fit's later trees learn only that noise. Rows that the fit did not
see can tell where to stop. Any other learner's fit is left as it is.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.learners.boosted import Trees
from colonnade.agents.learners.learner import LogOdds, SideBySide
from colonnade.agents.model import Model, Rows

HALVINGS = 4  # from a hundred trees to six


def best_stage(
    models: list[Model],
    outputs: np.ndarray,
    X: np.ndarray | Coded,
    folds: np.ndarray,
    loss: Callable[[np.ndarray], float],
) -> list[Model]:
    """Halve the folds' models while that lowers the loss of `outputs`, each model's on its fold of `X`."""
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
