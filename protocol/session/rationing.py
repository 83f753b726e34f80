"""How many rows' labels some bytes pay for."""

from bisect import bisect_right
from collections.abc import Callable

from colonnade.protocol.session.budget import LEAST_SAMPLE


def affordable(price: Callable[[int], int], rows: int, room: float) -> int:
    """The most of so many rows whose `price` fits the room, but no fewer than the least sample.

    Pricing means encoding, so the search grows from below and never encodes far past the budget.
    """
    low = rows if room == float("inf") else min(LEAST_SAMPLE, rows)
    while low < rows and price(min(2 * low, rows)) <= room:
        low = min(2 * low, rows)
    more = range(low + 1, min(2 * low, rows))
    return low + bisect_right(more, room, key=price)
