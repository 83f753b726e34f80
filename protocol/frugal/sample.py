"""How many rows frugal buys, from which agents, and at how many bits.

A small budget goes wholly on rows from which to fit the weights. A larger one first buys a pilot, which
shows how finely each agent's outputs matter, and then as many rows as leave room to correct on them.
"""

import math

import numpy as np

from colonnade.protocol.frugal.exchanges import Buyer
from colonnade.protocol.frugal.interactions import leads
from colonnade.protocol.frugal.strength import most_rows

LEAST_ROWS = 16  # fewer tell less than the strengths do
CORRECTION_ROWS = 200  # a learner finds little in fewer
SMALLEST_TABLE = 40  # with fewer training rows, no correction could be told from luck
OWN_BITS = 4  # for weights alone; rounding then adds under 1% to the outputs' variance
TYPICAL_BITS = 3  # what an agent is expected to need, until the pilot tells
PILOT_BITS = 6  # fine enough to measure what coarser rounding would cost
FIT_BITS = 2  # for a correction's target and its answer: more rows are worth more than finer values
MOST_EXTRA = 3  # further bits that a generous budget adds; more change nothing
FITS, FITS_EACH = 3, 0.75  # corrections to leave room for: at least, and for each agent
PRODUCT_FITS = 20  # the same room for two products, each of several fits at finer bits
INTERACTING = 0.03  # the share of the residual in one lead for which that room is left
NOISE = 0.012  # the share of the loss that rounding one agent's outputs may add
LEAST_STAKE = 0.002  # an agent with less at stake is not asked for further rows


async def buy_sample(buyer: Buyer) -> int:
    """Put the sample on the board. Returns the bits for corrections on it, or 0 if there are to be none."""
    board, me = buyer.board, buyer.me
    asked, most = board.strengths > 0, min(me.n, most_rows(board.agents + PRODUCT_FITS, board.width))
    typical, fits = asked * TYPICAL_BITS, max(FITS, round(FITS_EACH * len(buyer.regressors)))
    rows = _affordable(buyer, typical, fits, most)
    extra = _extra(buyer, typical, 2 * fits, most)  # a second sweep comes before finer values
    correctable = me.n >= SMALLEST_TABLE and bool(buyer.regressors)
    if not correctable or rows < min(most, CORRECTION_ROWS):
        bits = asked * (OWN_BITS + extra)
        rows = _affordable(buyer, bits, 0, most)
        if asked.any() and rows >= min(most, LEAST_ROWS):
            await buyer.show(bits, rows)
        me.status = "budget" if correctable or rows < most else "converged"
        return 0

    # A tenth of the rows, but enough to weigh every agent, and no more than that takes.
    bits, pilot = asked * (PILOT_BITS + extra // 2), max(int(np.clip(rows // 10, 60, 400)), 4 * board.agents)
    await _grow(buyer, bits, _affordable(buyer, bits, 0, min(rows, pilot)))
    bits = _bits(buyer, extra)

    # Products need many fits, so stop at the rows that leave room for them, and look before buying more.
    rows = _affordable(buyer, bits, fits + PRODUCT_FITS, most)
    if not board.logistic and rows >= min(most, CORRECTION_ROWS) and await _interacting(buyer, bits, rows):
        extra = _extra(buyer, np.zeros(0), fits + PRODUCT_FITS, rows)
    else:
        await _grow(buyer, bits, _affordable(buyer, bits, fits, most))
    me.status = "budget" if len(board.y) < most else "converged"
    return FIT_BITS + extra


async def _grow(buyer: Buyer, bits: np.ndarray, rows: int) -> None:
    if rows > len(buyer.board.y):
        await buyer.show(bits, rows)


async def _interacting(buyer: Buyer, bits: np.ndarray, rows: int) -> bool:
    await _grow(buyer, bits, rows)
    return any(lead.clear and lead.share > INTERACTING for lead in leads(buyer.board))


def _bits(buyer: Buyer, extra: int) -> np.ndarray:
    """For each agent, the bits that keep its rounding error within `NOISE`, or 0 if it hardly matters."""
    stakes = np.array([buyer.board.stake(i) for i in range(buyer.board.agents)])
    # Each bit quarters the error, which with entropy coding starts at 1.5 times the variance.
    bits = np.ceil(np.log2(1.5 * stakes / NOISE + 1e-9) / 2).clip(2, 7).astype(int)
    return (bits + extra).clip(max=8) * (stakes > LEAST_STAKE / 4**extra)


def _affordable(buyer: Buyer, bits: np.ndarray, fits: int, most: int) -> int:
    """The largest sample for which these `bits` of each agent, and then so many `fits`, can be paid."""
    held, width = buyer.board.y.shape
    headers = np.count_nonzero(bits) * (buyer.price_of_show(0, 1) + 1)
    room = 8 * (buyer.left - headers) / width + held * bits.sum()
    return int(np.clip(room / max(_per_value(bits, fits), 1), 0, most))


def _extra(buyer: Buyer, bits: np.ndarray, fits: int, rows: int) -> int:
    """One more bit a value for each doubling of the budget past what that plan needs."""
    needed = _per_value(bits, fits) * rows * buyer.board.width / 8
    return int(math.log2(np.clip(buyer.left / needed, 1, 2**MOST_EXTRA)))


def _per_value(bits: np.ndarray, fits: int) -> int:
    return int(bits.sum()) + 2 * fits * FIT_BITS
