"""All that frugal sends. A control message's words are listed beside it; zeros at the end are left off."""

import numpy as np

from colonnade import Kind

_ANY = 2**24  # values; a tree's table has a row for each cell

# Between the fusion rank and the agents.
LABELS_FOLLOW = Kind("labels follow", "down", "control")  # up to which row, from which, and if weights do too
ROW_WEIGHTS = Kind("row weights", "down", "scalars")
STRENGTH = Kind("strength", "up", "scalars", codec="f16")
# Its rank, and to itself the bytes and sixteenths of a bit that it has. With no chair: 0, and how to answer.
CHAIR = Kind("chair", "down", "control")
STRENGTHS = Kind("strengths", "down", "scalars", codec="f16")
REPORT = Kind("report", "up", "scalars", codec="f16")
SIZES = Kind("table sizes", "up", "control")  # the cells of each agent's first signal
TABLES = Kind("tables", "up", "scalars", width=_ANY)  # their values, end to end
ANSWER_CODE = Kind("answer code", "up", "bytes", width=_ANY)

# Between the chair and another agent.
DESCRIBE = Kind("describe", "across", "control")  # up to which row, in how many cells, which tree, most bytes
TABLE = Kind("cell values", "across", "scalars", width=_ANY)
BIRTHS = Kind("order of cuts", "across", "scalars", width=_ANY)
CELLS = Kind("cells", "across", "votes")
REFIT = Kind("refit", "across", "control")
TARGET = Kind("target", "across")
FOUND = Kind("found", "across", "control")  # the new fit's number, if it found anything
DONE = Kind(
    "done", "across", "control"
)  # a tree and its cells for each signal; no cells for the output itself

# Prediction.
SIGNALS = Kind("signals", "any", "scalars")

KINDS = (
    *(LABELS_FOLLOW, ROW_WEIGHTS, STRENGTH, CHAIR, STRENGTHS, REPORT, SIZES, TABLES, ANSWER_CODE),
    *(DESCRIBE, TABLE, BIRTHS, CELLS, REFIT, TARGET, FOUND, DONE, SIGNALS),
)

REPORT_HEAD = 5  # numbers of the report before the offset and the weights
LARGEST_WORD = 2**28 - 1


def words(*numbers: float) -> np.ndarray:
    return np.trim_zeros(np.minimum(numbers, LARGEST_WORD).astype(int), "b")


def read(received: np.ndarray, count: int) -> list[int]:
    return [*received.tolist(), *[0] * (count - len(received))]


def word_bytes(*numbers: float) -> int:
    """A word takes a byte for each seven bits."""
    return sum(max(-(-word.bit_length() // 7), 1) for word in words(*numbers).tolist())
