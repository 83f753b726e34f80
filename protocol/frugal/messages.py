"""All that frugal sends, and what it takes of the two budgets.

A control message's words are listed beside it; zeros at the end are left off.
"""

import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from colonnade import FUSION, Agent, AgentLost, Codebook, Fusion, Integers, Kind, Stepped
from colonnade.protocol.frugal import tuning as tuned

T = TypeVar("T")
_ANY = 2**24  # values; a tree's table has a row for each cell

# Between the fusion rank and the agents.
LABELS_FOLLOW = Kind("labels follow", "down", "control")  # up to which row, from which, and if weights do too
ROW_WEIGHTS = Kind("row weights", "down", "scalars")
STRENGTH = Kind("strength", "up", "scalars", codec="f16")
# The chair's rank plus 2, the bytes that this agent has, a prediction's bits, and its most agents.
# With no chair: nothing, to answer with its output; or 1, and the cells of its answer, which are none if it
# is not asked.
ROLE = Kind("role", "down", "control")
ASKED = Kind("asked agents", "down", "scalars", codec="f16")  # their ranks, and then their strengths
# A head, the offset and the weights. Then, if bytes are left over, the stand-in's misses for intervals.
REPORT = Kind("report", "up", "scalars", codec="f16")
SIZES = Kind("table sizes", "up", "control")  # the symbols of each asked agent
TABLES = Kind("tables", "up", "scalars", width=_ANY)  # their outputs, end to end
ANSWER_CODE = Kind("answer code", "up", "bytes", width=_ANY)
ANSWER_POINTS = Kind("answer points", "up", "scalars", width=_ANY)  # of that code, for several classes

# Between the chair and an agent that it asks.
TABLE = Kind("cell values", "any", "scalars", width=_ANY)
OFFER = Kind("offer", "any", "control")  # its pairs, the bytes of a row, and whether its steps are clusters
CUT_COLUMNS = Kind("columns of cuts", "any", "scalars", width=_ANY)
CUT_RANKS = Kind("ranks of cuts", "any", "scalars", width=_ANY)
ROWS = Kind("rows wanted", "any", "control")  # how many, and in how many bytes at most
CELLS = Kind("cells", "any", "votes")
STEPS = Kind("steps", "any", "votes")
# 1 for its output or a symbol, and 2 for its cell too. Then the rows used, and its bits with the chair and
# without.
VERDICT = Kind("verdict", "any", "control")
SYMBOLS = Kind("symbols of cells", "any", "scalars", width=_ANY)

# Prediction.
SIGNALS = Kind("signals", "any", "scalars")

KINDS = (
    *(LABELS_FOLLOW, ROW_WEIGHTS, STRENGTH, ROLE, ASKED, REPORT, SIZES, TABLES, ANSWER_CODE, ANSWER_POINTS),
    *(TABLE, OFFER, CUT_COLUMNS, CUT_RANKS, ROWS, CELLS, STEPS, VERDICT, SYMBOLS, SIGNALS),
)

PARTS = 256  # of a bit or a byte, in which a word tells them
REPORT_HEAD = 5  # numbers of the report before the offset and the weights
LARGEST_WORD = 2**28 - 1
HEADER_BITS = 0.2  # of an asked agent, in a batch of 1,000 rows: the session's two frames, and its own
LEAST_BITS = math.log2(3)  # of an agent with two answers and a gap
TEAM_BYTES = 250  # of training, that an agent needs to be worth asking
TREE_FRAMES, ROW_FRAMES = 52, 36  # bytes that an agent's tree and its rows take however small they are


def words(*numbers: float) -> np.ndarray:
    return np.trim_zeros(np.minimum(numbers, LARGEST_WORD).astype(int), "b")


def read(received: np.ndarray, count: int) -> list[int]:
    return [*received.tolist(), *[0] * (count - len(received))]


def word_bytes(*numbers: float) -> int:
    """A word takes a byte for each seven bits."""
    return sum(max(-(-word.bit_length() // 7), 1) for word in words(*numbers).tolist())


async def from_survivors(ranks: Iterable[int], receive: Callable[[int], Awaitable[T]]) -> dict[int, T]:
    heard = {}
    for rank in ranks:
        with suppress(AgentLost):
            heard[rank] = await receive(rank)
    return heard


class Spending(NamedTuple):
    """On predictions."""

    bits: float | None  # for one; None is free
    taken: int = 0  # bytes of the budget, for all those of a lifetime
    team: int = 0  # the most agents that may send a frame; 0 is any number


def divide(me: Fusion, meeting: int) -> Spending:
    """Budgets are refused that leave less than `meeting`, the bytes that bring the strengths."""
    me.require_bits(math.ceil(100 * (HEADER_BITS + LEAST_BITS)) / 100)
    spending = Spending(me.predict_bits)
    if me.predict_bits is None and me.lifetime and np.isfinite(me.left):
        spending = _over_lifetime(me, me.lifetime, max(me.left - meeting - role_bytes(me, 0, True) - 1, 0))
    me.require(spending.taken + meeting + role_bytes(me, 0, bool(spending.bits)))
    return spending


def _over_lifetime(me: Fusion, rows: int, room: float) -> Spending:
    """A frame costs its headers however little it says, so first comes how many agents can be asked at all.

    The loss then falls about with the logarithm of the training bytes, and the inverse of a prediction's
    bits. The rest is divided so that one more byte would do as much for either.
    """

    def taken(team: int, bits: float) -> int:
        return math.ceil(team * me.streamed_bits(bits) * rows / 8)

    teams = range(len(me.agents), 1, -1)
    team = next((team for team in teams if taken(team, LEAST_BITS) + team * TEAM_BYTES <= room), 1)
    each = 8 * max(room - taken(team, LEAST_BITS), 0) / rows / team + LEAST_BITS
    balance = tuned.LIFETIME_BALANCE
    bits = np.clip(math.sqrt(balance**2 / 4 + balance * each) - balance / 2, LEAST_BITS, 8)
    cost = taken(team, bits)
    bits = max(more for more in (bits, *range(9)) if taken(team, more) <= cost)  # a frame has whole bytes
    return Spending(team * (float(bits) + HEADER_BITS), cost, team)


def team_size(bits: float, most: int = 0) -> int:
    """The most agents that share so many bits. Among a few, merging finds those that are not worth any."""
    return min(max(int(bits / tuned.BITS_AN_AGENT), 4), most or LARGEST_WORD)


def role_bytes(me: Fusion, asked: int, coded: bool) -> int:
    """The most that it takes to tell all agents their roles, with a chair that asks so many, or with none."""
    if not asked:
        return len(me.agents) * (me.size(ROLE, 0) + 3 * coded)
    told = word_bytes(len(me.agents) + 2, me.left, coded)
    return (
        len(me.agents) * (me.size(ROLE, 0) + 1)
        + (asked + 1) * (told - 1)
        + 4
        + 2 * bool(me.lifetime and coded)
        + me.size(ASKED, 2 * asked + 2)
    )


def closing_bytes(me: Agent | Fusion, chair: int, asked: int, allowance: float, coded: bool) -> int:
    """The most that the chair's last messages take, but for the symbols themselves."""
    size = asked * (me.size(VERDICT, 0) + 1 + coded * (10 + me.size(SYMBOLS, 0)))
    return size if chair == FUSION else size + report_bytes(me, asked, allowance, coded)


def report_bytes(me: Agent | Fusion, asked: int, allowance: float, coded: bool) -> int:
    """Those of them that go to the fusion rank."""
    size = me.size(REPORT, REPORT_HEAD + me.width + asked + 1)
    codes = (
        (3 + (me.width > 1)) * me.size(SIZES, 0)
        + 2 * asked
        + Stepped.LEAST
        + 3 * answer_bytes(allowance, me.width) // 2
    )
    return size + coded * codes


def answer_bytes(allowance: float, width: int) -> int:
    """Kept back for the codebook of the chair's answer; and half as much for the stand-in's tables."""
    least, most = (Codebook.most_bytes(levels, width) for levels in (2, tuned.MOST_SYMBOLS))
    return int(np.clip(tuned.CODE_SHARE * allowance * min(width / 4, 1), least, most))


def book_bytes(book: Codebook) -> int:
    """The most that `send_book` takes, but for its headers."""
    points = b"" if book.places is None else _points_codec(book.places).encode(book.places.ravel()).data
    return Codebook.most_bytes(book.code.levels, 0) + len(points)


def send_book(me: Agent | Fusion, book: Codebook) -> None:
    me.send(FUSION, ANSWER_CODE, replace(book, places=None).to_bytes())
    if book.places is not None:
        me.send(FUSION, ANSWER_POINTS, book.places.ravel(), codec=_points_codec(book.places))


async def receive_book(me: Fusion, chair: int) -> Codebook:
    book = Codebook.from_bytes(await me.receive(chair, ANSWER_CODE))
    if me.width == 1:
        return book
    return replace(
        book, places=(await me.receive(chair, ANSWER_POINTS)).reshape(-1, me.width).astype(np.uint8)
    )


def _points_codec(places: np.ndarray) -> Integers:
    return Integers(int(places.max()) + 1, entropy=True)


def leaf_bytes(width: int) -> float:
    """Of a cut and a cell's mean, as a rule. They never take twice as much."""
    return 1.2 + (1.1 if width == 1 else 0.35 * width if width > tuned.MOST_CLASSES else 0.6 * width)


def table_codec(table: np.ndarray, leaves: int) -> Stepped:
    width = table.shape[1]
    step = table.std() / (2 * leaves if width == 1 else 3 if width > tuned.MOST_CLASSES else 8)
    return Stepped(step, Stepped.LEAST + 8 + int((leaf_bytes(width) - 1.2) * len(table)))


def least_room(width: int, rows: int) -> float:
    """In which an agent can send a small tree, and about so many rows."""
    return TREE_FRAMES + ROW_FRAMES + 4 * leaf_bytes(width) + rows / 2


def leaves_for(room: float, rows: int, width: int, coded: bool) -> int:
    """For an agent that has so many bytes."""
    room -= TREE_FRAMES + ROW_FRAMES
    most = np.clip(
        rows // (tuned.ROWS_A_LEAF * width), tuned.LEAVES, tuned.MOST_SYMBOLS if coded else tuned.MOST_LEAVES
    )
    leaves = np.arange(2, most + 1)
    trees = leaves * leaf_bytes(width)
    usual = (leaves <= tuned.LEAVES) & (trees <= tuned.TREE_SHARE * room)
    whole = np.maximum(trees + rows * (np.log2(leaves) + 0.5) / 8, 2.5 * trees) <= room
    return int(leaves[usual | whole].max(initial=2))
