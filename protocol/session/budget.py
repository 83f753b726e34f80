"""One party's side of the budget. A protocol plans for it, watches it itself, or else is paced."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from colonnade.errors import InputError
from colonnade.protocol.session.pacing import Pacer
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.link import Link

if TYPE_CHECKING:
    from colonnade.protocol.session.job import Job

PLAN = Kind("plan", "down", "control")
LEAST_SAMPLE = 8  # rows; a budget that buys fewer is refused
MOST_ROUNDS = 2**28 - 1  # that a plan can say

Cost = Callable[[int, int], int]  # rows of a sample and rounds -> the most that they can cost


def check_alpha(alpha: float, rows: int) -> None:
    if not 1 <= alpha <= rows:
        raise InputError(f"--alpha must be from 1 to the {rows:,} training rows, not {alpha:g}")


class Reserve(NamedTuple):
    """What the session keeps of a budget, and the protocol is not shown."""

    bytes: int = 0
    share: float = 0.0  # of what was left


class Budget:
    def __init__(self, link: Link, job: Job, least: Callable[[int], int] | None, reserve: Reserve) -> None:
        """`least` gives a budget that leaves so many bytes, where what is spent first grows with it."""
        self.link, self.total, self._job = link, link.terms.budget, job
        self.pacer: Pacer | None = None
        self.rounds: int | None = None  # as planned
        self.fewer_rows = self.fewer_rounds = False  # than the protocol asked its plan for
        self._least, self._before = least, link.spent
        self._share = reserve.share
        self._spare = 0 if self.total is None else int(reserve.share * max(self.left, 0))
        link.spent += reserve.bytes + self._spare

    @property
    def left(self) -> float:
        return np.inf if self.total is None else self.total - self.link.spent

    @property
    def cut(self) -> bool:
        return self.fewer_rows or self.fewer_rounds

    def require(self, size: int) -> None:
        if size > self.left:
            needed = math.ceil((self.link.spent - self._before - self._spare + size) / (1 - self._share))
            least = self._least(needed) if self._least else self._before + needed
            raise InputError(
                f"a budget of {self._job.given.budget:,} bytes is too small for any exchange; "
                f"the least that would do is {self._job.least_budget(least)} bytes"
            )

    async def plan(self, size: int, rounds: int, cost: Cost) -> tuple[int, int]:
        """Rounds are cut first; the sample shrinks only where not even one round fits."""
        link, self.pacer, wanted = self.link, None, (size, rounds)
        if self.total is not None:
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
        left = self.left - telling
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
