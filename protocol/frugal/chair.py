"""What the chair buys, and in what order.

It makes a move when the gain that it expects is above the move's price. It expects of a move what moves of
that kind have gained so far, and `HOPE` of the first, which is its own and so costs no bytes.
"""

from collections.abc import Awaitable, Callable

import numpy as np

from colonnade.protocol.frugal.board import Advice, Board, Channel
from colonnade.protocol.frugal.exchanges import Caller, Grain
from colonnade.protocol.frugal.interactions import Interactions
from colonnade.protocol.frugal.rates import FIT_ROWS, HOPE, Rates

LEAST_ROWS = 16  # fewer tell less than the strengths do
SWEEP = 3  # times the cost of some rows' signals: that of those, and of a refit by every agent
LEAST_GAIN = 0.005  # of a sweep over all agents


class Chair:
    def __init__(self, caller: Caller, board: Board, end_round: Callable[[], Awaitable[None]]) -> None:
        self.caller, self.board, self.end_round = caller, board, end_round
        self.rates, self.sample, self.own = Rates(caller, board), caller.sample, caller.me.rank - 1
        self.agents: list[int] = []  # that take part, the chair first

    async def run(self, agents: list[int]) -> None:
        self.agents, board = agents, self.board
        interactions = Interactions(self.caller, board, self.rates)
        if self._affordable(1 / SWEEP)[0] >= min(FIT_ROWS, len(self.sample)):
            await self._grow(1 / SWEEP, pilot=True)
        if board.rows and self._affordable(1 / SWEEP)[0] >= min(FIT_ROWS, len(self.sample)):
            await self._grow(1 / SWEEP)
            if board.rows >= 2 * LEAST_ROWS and self.caller.me.regresses:
                await self._refit()
                await interactions.search(agents)
        while await self._grow(1):
            pass
        self.rates.short |= board.rows < len(self.sample)
        if board.rows >= 2 * LEAST_ROWS:
            interactions.refresh()
            await self._advise()

    def _affordable(self, share: float) -> tuple[int, dict[Channel, Grain]]:
        """The rows that the sample could have for that share of the allowance, and one row's grains."""
        board, caller = self.board, self.caller
        wanted = [each for each in board.channels if each.agent in self.agents]
        grains = self.rates.of_signals(wanted, 1)
        room = caller.left - ((1 - share) * caller.allowance if np.isfinite(caller.left) else 0)
        room -= len(grains) * (caller.order_bytes + caller.frame_bytes)
        more = room / (sum(grain.bytes for grain in grains.values()) + 1e-9)
        return int(np.clip(board.rows + more, board.rows, len(self.sample))), grains

    async def _grow(self, share: float, pilot: bool = False) -> bool:
        """Buy more rows of every signal that is worth its bits. Returns whether it did."""
        board, caller = self.board, self.caller
        stop, grains = self._affordable(share)
        if pilot:  # which shows how finely each signal matters, and what a row costs
            stop = min(stop, max(stop // 8, FIT_ROWS // 4, 4 * len(grains)))
        rows = slice(board.rows, stop)
        if (
            stop - rows.start < min(max(LEAST_ROWS, rows.start // 16), len(self.sample) - rows.start)
            or stop == rows.start
        ):
            return False
        grains = {each: Grain(step, size * (stop - rows.start)) for each, (step, size) in grains.items()}
        for channel in [each for each in board.channels if each in grains or each.agent == self.own]:
            grain, before = grains.pop(channel, Grain(1, 0)), caller.left
            overhead, rest = (
                caller.order_bytes + caller.frame_bytes,
                sum(each.bytes for each in grains.values()),
            )
            room = overhead + (before - overhead * (len(grains) + 1)) * (grain.bytes + 1e-9) / (
                grain.bytes + rest + 1e-9
            )
            values = await caller.show(channel.agent + 1, channel.signal, rows, grain, room)
            channel.values = np.vstack([channel.values, values])
            if channel.agent != self.own and np.isfinite(before):
                self.rates.observe(channel, grain, before - caller.left - overhead + 8, len(values))
        board.goal = self.sample.goal(stop)
        board.factors = [each for each in board.factors if len(each.values) == stop]
        board.reweigh()
        return True

    async def _refit(self) -> None:
        """Sweeps in which one agent after another fits what the sum leaves."""
        board, rates, count = self.board, self.rates, len(self.agents)
        gains: list[float] = []
        last: dict[int, int] = {}  # where each agent's latest gain is among those
        while True:
            begun = len(gains)
            for agent in self.agents:
                if agent in last:  # a fit leaves some of what it saw, and what others changed uncovers more
                    expected = gains[last[agent]] / 4 + sum(gains[last[agent] + 1 :]) / 2 / count
                else:
                    expected = float(np.mean([HOPE, *gains]))
                main, residual = board.mains[agent], board.residual
                down = rates.of_target(residual)
                up = rates.of_fit(
                    np.sqrt(HOPE * board.slack()), np.sqrt(rates.noise(count - 1) * board.slack())
                )
                size = self.caller.price(agent + 1, down, up._replace(bytes=max(up.bytes, down.bytes)))
                if expected < LEAST_GAIN / count or not rates.pays(
                    expected, size, board.rows * min(1, 4 / count)
                ):
                    continue
                held = main.values if len(main.values) == board.rows else None
                values = await self.caller.refit(
                    agent + 1, residual, main.weight, held, down, up._replace(bytes=down.bytes)
                )
                last[agent] = len(gains)
                gains.append(0.0 if values is None else max(board.replace_main(agent, values), 1e-9))
                if values is not None and agent != self.own:
                    rates.forget(main)
            if not any(gains[begun:]):
                return
            board.reweigh()
            await self.end_round()

    async def _advise(self) -> None:
        """One agent after another fits the labels again, with the others' signals beside its own columns."""
        board, rates, caller = self.board, self.rates, self.caller
        gains: list[float] = []
        leading = [each.agent for each in board.foremost(board.channels)]
        for agent in dict.fromkeys([self.own, *leading, *self.agents[:8]]):
            reads = board.foremost([each for each in board.channels if each.agent != agent])
            if not reads:
                continue
            rows, down, up = board.rows, [], Grain(1, 0)
            if agent == self.own:
                values, steps = 0, int(not board.curve)
                context = (
                    list(board.read(reads)) if rows < self.sample.labelled else list(board.read(reads)[:-1])
                )
            else:
                values, steps = len(reads) + 1, int(all(each.agent == self.own for each in board.advice))
                rows, down, up = rates.of_advice(agent, reads)
                context = list(board.read(reads, rows)[:-1])
            size = caller.price(agent + 1, up, *down)
            self.rates.short |= rows < board.rows
            if (
                3 * rows < board.rows
                or size > caller.left
                or not rates.pays(float(np.mean([HOPE, *gains])), 0, rows, values, steps)
            ):
                continue
            said = await caller.advise(agent + 1, context, down, up)
            advice = Advice(agent, reads, said, len(context) > len(reads))
            gains.append(max(board.consider(advice, rates.price(0, 0, values, steps)), 0))
