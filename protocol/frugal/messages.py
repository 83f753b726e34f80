"""All that frugal sends, and how many cells and rows the two budgets pay for.

A control message's words are listed beside it; zeros at the end are left off.
"""

import math
from bisect import bisect_right

import numpy as np

from colonnade import Agent, Codebook, Fusion, Grouped, Integers, Kind, Stepped
from colonnade.protocol.frugal import tuning as tuned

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


def divide(me: Fusion, meeting: int) -> tuple[int, float | None]:
    """The bytes that predictions take out of the budget, and the bits of one, headers aside. None is free.

    The loss falls about with the logarithm of the training bytes, and the inverse of a prediction's bits.
    A lifetime's budget is divided so that one more byte would do as much for either. Budgets are refused
    that leave less than `meeting`, the bytes that bring the strengths.
    """
    bits, taken, headers = me.predict_bits, 0, tuned.HEADER_BITS * len(me.agents)
    least = math.ceil(100 * (headers + math.log2(3) + tuned.CODER_BITS)) / 100  # two answers and a gap
    me.require_bits(least)
    if bits is None and me.lifetime and np.isfinite(me.left):
        each = 8 * max(me.left - meeting - naming_bytes(me, 0, least) - 1, 0) / me.lifetime
        balance = tuned.LIFETIME_BALANCE * len(me.agents)
        bits = max(math.sqrt(balance**2 / 4 + balance * each) - balance / 2, least)
        taken = math.ceil(bits * me.lifetime / 8)
    me.require(taken + meeting + naming_bytes(me, 0, bits))
    return taken, None if bits is None else bits - headers


def naming_bytes(me: Fusion, chair: int, bits: float | None) -> int:
    """The most that it takes to appoint this chair, or none."""
    agents, coded, header = len(me.agents), bits is not None, me.size(CHAIR, 0)
    if not chair:
        return agents * (header + 3 * coded)
    return agents * (header + word_bytes(chair, coded)) + me.size(CHAIR, 2) + me.size(STRENGTHS, agents)


def closing_bytes(me: Agent | Fusion, allowance: float, coded: bool) -> int:
    """The most that the last messages take, but for the words that name further signals."""
    agents = len(me.agents)
    size = me.size(REPORT, REPORT_HEAD + me.width + agents) + (agents - 1) * (me.size(DONE, 0) + 1)
    return size + coded * (3 * me.size(SIZES, 0) + 2 * agents + 2 * answer_bytes(allowance, me.width))


def spare(me: Fusion, allowance: float, bits: float | None) -> float:
    """Of a chair's allowance, beyond the least that makes it worth having."""
    least = (
        tuned.LEAST_BYTES * min(len(me.agents) - 1, tuned.FEWEST_ASKED) * (1 + me.width // tuned.MANY_CLASSES)
    )
    return allowance - closing_bytes(me, allowance, bits is not None) - least


def table_codec(table: np.ndarray) -> Stepped | str:
    """A few values are shortest as halves."""
    step = table.std() / (2 * len(table) if table.shape[1] == 1 else tuned.TABLE_STEPS)
    return "f16" if table.size < tuned.FEW_VALUES else Stepped(step, table_bytes(*table.shape))


def table_bytes(count: int, width: int) -> int:
    size = count * width
    return (
        2 * size if size < tuned.FEW_VALUES else Stepped.LEAST + 4 + int(size * tuned.TABLE_BYTES[width > 1])
    )


def most_cells(rows: int, width: int, bits: float | None) -> int:
    count = np.clip(rows // tuned.ROWS_A_CELL[width > 1], 4, tuned.MOST_CELLS[width > 1])
    return int(count if bits is None else min(count, max(2 ** min(bits / 2, 30), 2)))


def tree_bytes(me: Agent, count: int, rows: int, merging: bool) -> float:
    """The most that a new tree takes, with the cells of so many rows."""
    frames = 2 * me.size(DESCRIBE, 0) + word_bytes(rows, count, 1) + table_bytes(count, me.width)
    births = me.size(BIRTHS, count - 1, Integers(count)) if merging else 0
    return frames + births + me.size(CELLS, rows, Grouped(count, np.empty(0, int)))


def cells_and_rows(
    me: Agent, room: float, most: int, least: int, rows: int, merging: bool
) -> tuple[int, int]:
    """For a tree that has so many bytes: the most cells that leave it rows enough, and those rows."""
    enough = (
        count
        for count in range(most, 2, -1)
        if tree_bytes(
            me, count, min(rows, max(least, int(tuned.ROWS_A_SQUARE * count**2 / me.width))), merging
        )
        <= room
    )
    count = next(enough, min(most, 3))
    return count, bisect_right(
        range(1, rows + 1), room, key=lambda stop: tree_bytes(me, count, stop, merging)
    )


def answer_bytes(allowance: float, width: int) -> int:
    """Kept back for the codebook of the chair's answer; and as much again for the stand-in's tables."""
    usual = Codebook.most_bytes(tuned.USUAL_ANSWERS * max(width // 2, 1), width)
    least, most = (share * min(allowance, LARGEST_WORD) for share in tuned.ANSWER_SHARES)
    wanted = np.clip(usual, least, most)
    return int(np.clip(wanted, Codebook.most_bytes(2, width), Codebook.most_bytes(tuned.MOST_ANSWERS, width)))


def most_answers(size: float, width: int, bits: float) -> int:
    """The levels of a codebook of so many bytes, whose symbols take so many bits with a gap."""
    paid = bisect_right(
        range(1, tuned.MOST_ANSWERS + 1), size, key=lambda levels: Codebook.most_bytes(levels, width)
    )
    return max(min(paid, int(2 ** min(bits - tuned.CODER_BITS, 30)) - 1), 2)
