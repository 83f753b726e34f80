"""How many cells and rows the two budgets pay for."""

import math
from bisect import bisect_right

import numpy as np

from colonnade import Agent, Codebook, Fusion, Grouped, InputError, Integers, Stepped
from colonnade.protocol.frugal import messages as say
from colonnade.protocol.frugal.tuning import (
    ANSWER_SHARES,
    HEADER_BITS,
    LIFETIME_BALANCE,
    MOST_ANSWERS,
    MOST_CELLS,
    ROWS_A_CELL,
    ROWS_A_SQUARE,
    TABLE_BYTES,
    USUAL_ANSWERS,
)

_HALF = 2  # bytes


def divide(me: Fusion) -> tuple[float, float | None]:
    """The bytes that predictions take out of the budget, and the bits of one, headers aside. None is free.

    The loss falls about with the logarithm of the training bytes, and the inverse of a prediction's bits.
    A lifetime's budget is divided so that one more byte would do as much for either.
    """
    bits, taken, headers = me.predict_bits, 0.0, HEADER_BITS * len(me.agents)
    least = headers + math.log2(3) + 0.01  # two answers, and a gap
    if bits is None and me.lifetime and np.isfinite(me.left):
        each, balance = 8 * me.left / me.lifetime, LIFETIME_BALANCE * len(me.agents)
        bits = max(min(math.sqrt(balance**2 / 4 + balance * each) - balance / 2, 0.9 * each), least)
        taken = math.ceil(bits * me.lifetime / 8)
    if bits is not None and bits < least:
        raise InputError(
            f"--predict-bits {bits:g} pays for no answer among {len(me.agents)} agents; "
            f"the least is {math.ceil(100 * least) / 100:g}"
        )
    return taken, None if bits is None else bits - headers


def table_codec(table: np.ndarray) -> Stepped | str:
    step = table.std() / (2 * max(len(table), 8) if table.shape[1] == 1 else 8)
    return "f16" if _is_short(table.size) else Stepped(step, table_bytes(*table.shape))


def table_bytes(count: int, width: int) -> int:
    size = count * width
    return _HALF * size if _is_short(size) else Stepped.LEAST + 4 + int(size * TABLE_BYTES[width > 1])


def _is_short(size: int) -> bool:
    return size < 12


def most_cells(rows: int, width: int, bits: float | None) -> int:
    count = np.clip(rows // ROWS_A_CELL[width > 1], 4, MOST_CELLS[width > 1])
    return int(count if bits is None else min(count, max(2 ** min(bits / 2, 30), 2)))


def tree_bytes(me: Agent, count: int, rows: int, merging: bool) -> float:
    """The most that a new tree takes, with the cells of so many rows."""
    frames = 2 * me.size(say.DESCRIBE, 0) + say.word_bytes(rows, count, 1) + table_bytes(count, me.width)
    births = me.size(say.BIRTHS, count - 1, Integers(count)) if merging else 0
    return frames + births + me.size(say.CELLS, rows, Grouped(count, np.empty(0, int)))


def cells_and_rows(
    me: Agent, room: float, most: int, least: int, rows: int, merging: bool
) -> tuple[int, int]:
    """For a tree that has so many bytes: the most cells that leave it rows enough, and those rows."""
    enough = (
        count
        for count in range(most, 2, -1)
        if tree_bytes(me, count, min(rows, max(least, int(ROWS_A_SQUARE * count**2 / me.width))), merging)
        <= room
    )
    count = next(enough, min(most, 3))
    return count, bisect_right(
        range(1, rows + 1), room, key=lambda stop: tree_bytes(me, count, stop, merging)
    )


def answer_bytes(allowance: float, width: int) -> int:
    """Kept back for the codebook of the chair's answer; and as much again for the stand-in's tables."""
    usual = Codebook.most_bytes(USUAL_ANSWERS * max(width // 2, 1), width)
    wanted = np.clip(usual, *(share * min(allowance, say.LARGEST_WORD) for share in ANSWER_SHARES))
    return int(np.clip(wanted, Codebook.most_bytes(2, width), Codebook.most_bytes(MOST_ANSWERS, width)))


def most_answers(size: float, width: int, bits: float) -> int:
    """The levels of a codebook of so many bytes, whose symbols take so many bits with a gap."""
    paid = bisect_right(
        range(1, MOST_ANSWERS + 1), size, key=lambda levels: Codebook.most_bytes(levels, width)
    )
    return max(min(paid, int(2 ** min(bits - 0.002, 30)) - 1), 2)
