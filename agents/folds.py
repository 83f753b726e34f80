"""Cross-fitting: a fit without each fold, and each row's output from the fit that did not see it."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

Fitted = TypeVar("Fitted")
Splits = list[tuple[np.ndarray, np.ndarray]]  # the rows to fit, and the rows held out

NEVER_HELD_OUT = -1  # the fold of a row that every fit sees


def splits_of(folds: np.ndarray) -> Splits:
    return list(each_split(folds))


def each_split(folds: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """`folds` holds each row's fold. Where there is only one, its rows can only be fitted themselves."""
    if not np.ptp(folds):
        return iter([(np.arange(len(folds)),) * 2])
    held = (folds == fold for fold in np.unique(folds) if fold != NEVER_HELD_OUT)
    return ((np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in held)


def cross_fit(
    splits: Splits,
    fit: Callable[[np.ndarray, np.ndarray], Fitted],
    outputs: Callable[[Fitted, np.ndarray], np.ndarray],
) -> tuple[list[Fitted], np.ndarray]:
    """Each split's `fit(kept, held)`, and the `outputs` of the rows that were held out, in their order."""
    fits = [fit(kept, held) for kept, held in splits]
    return fits, in_row_order(splits, (outputs(f, held) for f, (_, held) in zip(fits, splits, strict=True)))


def in_row_order(splits: Splits, held_out: Iterable[np.ndarray]) -> np.ndarray:
    return np.concatenate(list(held_out))[np.concatenate([held for _, held in splits]).argsort()]
