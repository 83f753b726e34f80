"""Whether a model is worse than a constant: the training mean, or the classes' shares.

On enough test rows, any excess gets a note. A few rows, or a sample of the training rows, may happen to suit
a constant, so there the excess must be more than chance would give.
"""

from typing import NamedTuple

import numpy as np

from colonnade.protocol.session.prediction import Prediction
from colonnade.protocol.session.scale import Scale
from colonnade.scores import indicators

FAR_WORSE = 2.0  # times a constant's squared error: a model past this has diverged
ENOUGH_ROWS = 30
CHANCE = 3.0  # standard errors
ROUNDING = 1e-4  # of a constant's error: a model that is one may differ by so much


class Comparison(NamedTuple):
    excess: float  # the squared error over a constant's, which counts as at least the labels' variance
    note: str | None


def compare(
    said: Prediction, outcomes: np.ndarray, train: np.ndarray, scale: Scale, weighting: str | None, rows: str
) -> Comparison:
    """`rows` says which they are: "test" or "training". `train` holds the outcomes of training."""
    if classes := scale.classes:
        truth, known = indicators(outcomes, classes), indicators(train, classes)
        guess = scale.probabilities(said.scores)[:, int(classes == 2) :]
    else:
        truth, known, guess = outcomes[:, None], train[:, None], said.outcomes[:, None]
    ours = np.nan_to_num(np.square(truth - guess).mean(axis=1), nan=np.inf)
    constant = np.square(truth - known.mean(axis=0)).mean(axis=1)
    if classes and weighting:  # weights move the probabilities on purpose, towards even odds
        constant = max(constant, np.square(truth - 1 / classes).mean(axis=1), key=np.mean)
    floor = max(constant.mean(), known.var(axis=0).mean())
    where, note = f"on {len(outcomes):,} {rows} rows", None
    certain = rows == "test" and len(outcomes) >= ENOUGH_ROWS
    if floor and _worse(ours, constant, certain):
        ratio = f"{ours.mean() / constant.mean():,.4g} times" if constant.any() else "above"
        note = (
            f"the model is worse than a constant: {where} its squared error is {ratio} that of a constant; "
            "try more rows, a larger --budget, or another protocol or learner"
        )
    elif classes and not weighting:
        wrong, commonest = said.outcomes != outcomes, outcomes != np.bincount(train).argmax()
        if _worse(wrong.astype(float), commonest.astype(float), certain):
            note = (
                f"the model's classes are worse than a constant: {where} it gets {wrong.sum():,} wrong, and "
                f"the commonest class {commonest.sum():,}; its probabilities may still rank the rows"
            )
    return Comparison(float(ours.mean() / floor) if floor else 0.0, note)


def verdict(comparisons: list[Comparison]) -> tuple[float, tuple[str, ...]]:
    """The greatest excess, and the one note that matters most."""
    excess = max(comparison.excess for comparison in comparisons)
    if excess > FAR_WORSE:
        return excess, (
            f"the model's squared error is {excess:,.3g} times that of a constant, so do not use it; "
            "try a finer --codec, a lower --alpha, or another protocol or learner",
        )
    return excess, tuple(comparison.note for comparison in comparisons if comparison.note)[:1]


def _worse(ours: np.ndarray, constant: np.ndarray, certain: bool) -> bool:
    """By each row's loss."""
    if not ours.mean() > (1 + ROUNDING) * constant.mean():
        return False
    if certain or not np.isfinite(ours).all():
        return True
    more = ours - constant
    return len(more) > 4 and bool(more.mean() > CHANCE * more.std(ddof=1) / np.sqrt(len(more) - 4))
