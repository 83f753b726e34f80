"""Notes on a model that is worse than a constant, or too good to be true.

On enough test rows, any excess over the training mean or the classes' shares gets a note. A few rows, or a
sample of the training rows, may happen to suit a constant, so there the excess must be more than chance.

Two columns that add up to the target may lie with two agents. So a monitored agent that knows the labels
sends a few random sums over the rows of the columns that follow them most closely. Sums keep any linear
relation, and the fusion rank looks for one. Nothing is sent under masks, or with the labels at that rank.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from colonnade.agents.columns import Encoder, NumberColumn
from colonnade.agents.model import Rows
from colonnade.protocol.predict.parts import Prediction
from colonnade.protocol.seeds import generator
from colonnade.protocol.session.job import Job, Scale
from colonnade.protocol.wire import Kind
from colonnade.scores import indicators

FAR_WORSE = 2.0  # times a constant's squared error: a model past this has diverged
ENOUGH_ROWS = 30
CHANCE = 3.0  # standard errors
ROUNDING = 1e-4  # of a constant's error: a model that is one may differ by so much
SUMS = Kind("sums of columns", "up", "scalars")  # for each column, its place and then its sums
SUMS_A_COLUMN = 16
FEWEST_ROWS, MOST_ROWS = 100, 2000  # the sums of fewer rows would say too much about each
CLOSEST = 4  # columns of each agent, and eight times as many of all
EXACT_PAIR, EXACT_MODEL = 1e-3, 1e-4  # shares of the labels' variance that are left unexplained
Column = tuple[int, int]  # an agent from 0, and a place among its columns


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


def is_sought(job: Job, classes: int, rows: int) -> bool:
    return job.monitor and job.labels_at == "all" and not (job.masked or classes) and rows >= FEWEST_ROWS


def column_sums(job: Job, encoder: Encoder, train: Rows, y: np.ndarray) -> np.ndarray:
    """An agent's side."""
    places = [place for place, column in enumerate(encoder.columns) if isinstance(column, NumberColumn)]
    columns = _standardized(train.coded.values[:: _stride(y), encoder.number_places])
    closest = np.argsort(-np.abs(columns.T @ _standardized(y[:: _stride(y)]))[:, 0], kind="stable")[:CLOSEST]
    return np.column_stack([np.take(places, closest), _sums(job, columns[:, closest])])


def exact_pair(job: Job, sent: list[np.ndarray], y: np.ndarray) -> list[Column]:
    """Two columns of which the labels are all but a weighted sum, unless one does alone."""
    (target,) = _sums(job, _standardized(y[:: _stride(y)]))
    sums = {
        (agent, int(row[0])): row[1:]
        for agent, rows in enumerate(sent)
        for row in rows.reshape(-1, 1 + SUMS_A_COLUMN)
    }

    def left(*columns: Column) -> float:
        design = np.column_stack([sums[column] for column in columns])
        return float(np.square(target - design @ np.linalg.lstsq(design, target)[0]).sum())

    closest, limit = sorted(sums, key=left)[: 8 * CLOSEST], EXACT_PAIR * float(target @ target)
    if len(closest) < 2 or left(closest[0]) <= limit:
        return []
    best = min(combinations(closest, 2), key=lambda pair: left(*pair))
    return sorted(best) if left(*best) < limit else []


def leak_notes(pair: list[str], test_error: float | None, constant_error: float | None) -> Iterator[str]:
    """`pair` names the columns of `exact_pair`. The errors are squared ones, on the test rows."""
    remedy = "not known when a prediction is needed, leave it out with --drop"
    if pair:
        yield f"column {pair[0]} with {pair[1]} gives the target away. If either is {remedy}."
    elif test_error is not None and constant_error and test_error < EXACT_MODEL * constant_error:
        yield (
            "the model is all but exact on the test rows, as it is where a column, alone or with others, "
            f"gives the target away. If any is {remedy}."
        )


def _stride(y: np.ndarray) -> int:
    return -(-len(y) // MOST_ROWS)


def _standardized(columns: np.ndarray) -> np.ndarray:
    return (columns - columns.mean(axis=0)) / np.where(np.ptp(columns, axis=0), columns.std(axis=0), 1)


def _sums(job: Job, columns: np.ndarray) -> np.ndarray:
    return columns.T @ generator(job.seed, "leaks").normal(size=(len(columns), SUMS_A_COLUMN))
