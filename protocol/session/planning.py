"""How a protocol keeps to the budget: it plans for it, watches it itself, or else is paced.

Under pacing, the fusion rank says as each round ends whether there is room for another as costly as the
costliest so far. If not, both halves stop there, and what they passed to `end_round` is the model.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import NamedTuple

from colonnade.errors import InputError
from colonnade.protocol.session.job import Job
from colonnade.protocol.wire import FUSION, RETRY, Kind, Link

PLAN = Kind("plan", "down", "control")
LEAST_SAMPLE = 8  # rows; a budget that buys fewer is refused
MOST_ROUNDS = 2**28 - 1  # that a plan can say

Cost = Callable[[int, int], int]  # rows of a sample and rounds -> the most that they can cost
TALLY = Kind("budget tally", "up", "control")
ONWARD = Kind("budget verdict", "down", "control")  # empty means stop
KINDS = (PLAN, TALLY, ONWARD)
_CARRY = 2**20  # a control value is too short for the bytes of a large round


def check_alpha(alpha: float, rows: int) -> None:
    if not 1 <= alpha <= rows:
        raise InputError(f"--alpha must be from 1 to the {rows:,} training rows, not {alpha:g}")


class Reserve(NamedTuple):
    """What the session keeps of a budget, and the protocol is not shown."""

    bytes: int = 0
    share: float = 0.0  # of what was left


class BudgetSpent(BaseException):
    """Unwinds a protocol's half. It is no `Exception`, so that the half's own handlers let it pass."""

    def __init__(self, model: object) -> None:
        self.model = model


class Pacer:
    def __init__(self, link: Link, kinds: Iterable[Kind]) -> None:
        self.link = link
        # The fusion rank does not see what agents send to each other, nor sums on their way through relays.
        self.across = any(kind.route in ("across", "any") for kind in kinds) or max(link.uplinks or [0]) > 0
        self._told, self._before, self._costliest = len(link.events), link.budget.used, 0
        link.budget.enforced = True

    async def follow(self) -> bool:
        """An agent's side. Returns whether to go on."""
        link = self.link
        if self.across:
            sent = [e for e in link.events[self._told :] if e.sent and e.phase == "train"]
            unseen = sum(e.bytes for e in sent if e.peer != FUSION and not e.kind.startswith(RETRY))
            self._told = len(link.events)
            link.send(FUSION, TALLY, divmod(unseen, _CARRY))
        return bool((await link.receive(FUSION, ONWARD)).size)

    async def lead(self) -> bool:
        """The fusion rank's side."""
        link, agents = self.link, range(1, self.link.parties)
        for agent in agents if self.across else ():
            high, low = (await link.receive(agent, TALLY)).tolist()
            link.budget.spent += high * _CARRY + low
        after = link.budget.used + len(agents) * link.size(ONWARD, 1)
        self._costliest = max(self._costliest, after - self._before)
        # A first round is often half price, since the first target is the labels, which all parties know.
        onward = after + self._costliest * (2 if link.round == 1 else 1) <= (link.budget.limit or 0)
        link.send(agents, ONWARD, [1] if onward else [])
        self._before = link.budget.used
        return onward


class Planner:
    def __init__(self, link: Link, job: Job, least: Callable[[int], int] | None, reserve: Reserve) -> None:
        """`least` gives a budget that leaves so many bytes, where what is spent first grows with it."""
        self.link, self._budget, self._job = link, link.budget, job
        self.pacer: Pacer | None = None
        self.rounds: int | None = None  # as planned
        self.fewer_rows = self.fewer_rounds = False  # than the protocol asked its plan for
        self._least, self._before, self._share = least, link.budget.spent, reserve.share
        self._spare = 0 if job.budget is None else int(reserve.share * max(link.budget.left, 0))
        self.reserve = reserve.bytes + self._spare

    @property
    def cut(self) -> bool:
        return self.fewer_rows or self.fewer_rounds

    def require(self, size: int) -> None:
        if size > self._budget.left:
            needed = math.ceil((self._budget.used - self._before - self._spare + size) / (1 - self._share))
            least = self._least(needed) if self._least else self._before + needed
            raise InputError(
                f"a budget of {self._job.given.budget:,} bytes is too small for any exchange; "
                f"the least that would do is {self._job.least_budget(least)} bytes"
            )

    async def plan(self, size: int, rounds: int, cost: Cost) -> tuple[int, int]:
        """Rounds are cut first; the sample shrinks only where not even one round fits."""
        link, self.pacer, wanted = self.link, None, (size, rounds)
        if self._job.budget is not None:
            with link.during("setup"):
                if link.rank == FUSION:
                    size, rounds = self._fitted(size, min(rounds, MOST_ROUNDS), cost)
                    link.send(range(1, link.parties), PLAN, [size, rounds])
                else:
                    size, rounds = (await link.receive(FUSION, PLAN)).tolist()
        self.rounds, self.fewer_rows, self.fewer_rounds = rounds, size < wanted[0], rounds < wanted[1]
        return size, rounds

    def _fitted(self, size: int, rounds: int, cost: Cost) -> tuple[int, int]:
        telling = (self.link.parties - 1) * self.link.size(PLAN, 2)
        self.require(telling + cost(min(size, LEAST_SAMPLE), 1))
        left = self._budget.left - telling
        size = bisect_right(range(1, size + 1), left, key=lambda rows: cost(rows, 1))
        reach = 1  # a user's cost may loop over its rounds, so it is never asked about far more than fit
        while reach < rounds and cost(size, reach) <= left:
            reach = min(2 * reach, rounds)
        return size, bisect_right(range(1, reach + 1), left, key=lambda count: cost(size, count))

    async def allows_another_round(self) -> bool:
        if self.pacer is None:
            return True
        return await (self.pacer.lead if self.link.rank == FUSION else self.pacer.follow)()

    def status(self, claimed: str, rounds: int) -> str:
        """Whatever the protocol says, a run that its plan cut short ended for the budget."""
        stopped_by_itself = claimed == "converged" and rounds < (self.rounds or 0)
        cut_short = self.fewer_rows or (self.fewer_rounds and not stopped_by_itself)
        return "budget" if cut_short and claimed != "diverged" else claimed


def affordable(price: Callable[[int], int], rows: int, room: float) -> int:
    """The most of so many rows whose `price` fits the room, but no fewer than the least sample.

    Pricing means encoding, so the search grows from below and never encodes far past the budget.
    """
    low = rows if room == float("inf") else min(LEAST_SAMPLE, rows)
    while low < rows and price(min(2 * low, rows)) <= room:
        low = min(2 * low, rows)
    more = range(low + 1, min(2 * low, rows))
    return low + bisect_right(more, room, key=price)
