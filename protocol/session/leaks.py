"""Notes on a target that the columns all but give away.

Two columns that add up to the target may lie with two agents. So a monitored agent that knows the labels
sends a few random sums over the rows of the columns that follow them most closely. Sums keep any linear
relation, and the fusion rank looks for one among them. Nothing is sent under masks, or with the labels at the
fusion rank.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from colonnade.agents.columns import Encoder, NumberColumn
from colonnade.agents.model import Rows
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.streams import generator
from colonnade.protocol.wire.kinds import Kind

SUMS = Kind("sums of columns", "up", "scalars")  # for each column, its place and then its sums

SUMS_A_COLUMN = 16
FEWEST_ROWS, MOST_ROWS = 100, 2000  # the sums of fewer rows would say too much about each
CLOSEST = 4  # columns of each agent, and eight times as many of all
EXACT_PAIR, EXACT_MODEL = 1e-3, 1e-4  # shares of the labels' variance that are left unexplained

Column = tuple[int, int]  # an agent from 0, and a place among its columns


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
