"""What the chair buys, and in what order: rows, refits, further signals for a surface, more rows, advice.

It makes a move when the gain that it expects is above the move's price. It expects of a move what moves of
that kind have gained so far. The first of each kind is its own, which costs no bytes.
"""

import numpy as np

from colonnade.protocol.frugal import final_model
from colonnade.protocol.frugal.board import MOST_READ, Advice, Board, Channel, SecondFit
from colonnade.protocol.frugal.exchanges import Caller, Grain
from colonnade.protocol.frugal.interactions import Interactions
from colonnade.protocol.frugal.parts import AgentShare
from colonnade.protocol.frugal.rates import Rates
from colonnade.protocol.frugal.tuning import FIT_ROWS, HOPE, STEP_PRICE, SWEEP

LEAST_ROWS = 16  # fewer are not worth the headers of an exchange


class Chair:
    """Agents are numbered from 0 here, as on the board."""

    def __init__(self, caller: Caller, strengths: np.ndarray) -> None:
        self.caller, self.sample, self.own = caller, caller.sample, caller.me.rank - 1
        self.board = Board(strengths.clip(0), caller.fits.own.start, bool(caller.me.classes))
        self.rates = Rates(caller, self.board)
        strongest = np.argsort(-strengths, kind="stable").tolist()
        self.agents = [self.own, *(i for i in strongest if strengths[i] >= 0 and i != self.own)]
        self.refit_gains = np.zeros(len(strengths))

    async def preside(self) -> AgentShare:
        board, interactions = self.board, Interactions(self.caller, self.board, self.rates)
        if self._room_for_fits():
            await self._grow(1 / SWEEP, pilot=True)
        if board.rows and self._room_for_fits():
            await self._grow(1 / SWEEP)
            if board.rows >= 2 * LEAST_ROWS and self.caller.me.regresses:
                await self._refit()
                await interactions.search(self.agents)
        while await self._grow(1):
            pass
        if board.rows >= 2 * LEAST_ROWS:
            interactions.refresh()
            await self._advise(self._second_fit())
        return final_model.hand_out(self.caller, board, self.rates.short or board.rows < len(self.sample))

    def _room_for_fits(self) -> bool:
        return self._affordable(1 / SWEEP)[0] >= min(FIT_ROWS, len(self.sample))

    def _affordable(self, share: float) -> tuple[int, dict[Channel, Grain]]:
        """The rows that the sample could have for that share of the allowance, and one row's grains."""
        board, caller = self.board, self.caller
        grains = self.rates.of_signals([each for each in board.channels if each.agent in self.agents], 1)
        room = caller.left - ((1 - share) * caller.allowance if np.isfinite(caller.left) else 0)
        more = (room - len(grains) * caller.show_bytes) / (sum(each.bytes for each in grains.values()) + 1e-9)
        return int(np.clip(board.rows + more, board.rows, len(self.sample))), grains

    async def _grow(self, share: float, pilot: bool = False) -> bool:
        """Buy more rows of every signal that is worth its bits. Returns whether it did."""
        board, caller = self.board, self.caller
        stop, grains = self._affordable(share)
        if pilot:  # which shows how finely each signal matters, and what a row costs
            stop = min(stop, max(stop // 8, FIT_ROWS // 4, 4 * len(grains)))
        rows, count = slice(board.rows, stop), stop - board.rows
        if not count or (count < max(LEAST_ROWS, board.rows // LEAST_ROWS) and stop < len(self.sample)):
            return False
        for channel in [each for each in board.channels if each.agent == self.own]:
            channel.extend(caller.fits.show(channel.signal, rows.start, stop))
        for channel in list(grains):
            spare, wanted = (
                caller.left - len(grains) * caller.show_bytes,
                sum(g.bytes for g in grains.values()),
            )
            grain, before = grains.pop(channel), caller.left
            most = spare * (grain.bytes + 1e-12) / (wanted + 1e-12)  # what one leaves goes to the next
            channel.extend(await caller.show(channel.agent + 1, channel.signal, rows, grain.step, most))
            if np.isfinite(before):
                self.rates.observe(channel, grain.step, before - caller.left - caller.show_bytes + 2, count)
        board.cover(self.sample.goal(stop))
        return True

    async def _refit(self) -> None:
        """Sweeps in which one agent after another fits what the sum leaves."""
        board, rates, count = self.board, self.rates, len(self.agents)
        gains: list[float] = []
        last: dict[int, int] = {}  # where each agent's latest gain is among those
        least = STEP_PRICE / count
        while True:
            begun, before = len(gains), board.loss
            for agent in self.agents:
                if agent in last:  # a fit leaves some of what it saw, and what others changed uncovers more
                    expected = gains[last[agent]] / 4 + sum(gains[last[agent] + 1 :]) / 2 / count
                else:
                    expected = float(np.mean([HOPE, *gains]))
                # Many agents each have few columns and little to gain, so a whole sweep bears the price.
                work = board.rows * min(1, 4 / count)
                if expected < least or not rates.pays(expected, 0, work):
                    continue
                main, scores = board.mains[agent], board.offset + board.summed
                down, up = rates.of_refit(main, count - 1)
                if not rates.pays(expected, self.caller.price(agent + 1, down, up), work):
                    continue
                held = main.values if len(main.values) == board.rows else None
                values = await self.caller.refit(agent + 1, scores, main.weight, held, down, up)
                last[agent] = len(gains)
                gains.append(0.0 if values is None else max(board.replace_main(agent, values), 1e-9))
                self.refit_gains[agent] += gains[-1]
                if values is not None:
                    rates.forget(main)
            if not any(gains[begun:]):
                return
            board.reweigh()
            await final_model.end_round(self.caller, board)
            # Among many agents, rounding alone gives some a gain in every sweep, and takes it from others.
            if 1 - board.loss / before < least:
                return

    def _second_fit(self) -> list[float]:
        """The chair fits the labels again, with the others' signals beside its columns. Returns any gain."""
        board, steps = self.board, int(not self.board.curve)
        reads = board.foremost([each for each in board.channels if each.agent != self.own])
        if not reads or not self.rates.pays(HOPE, 0, board.rows, 0, steps):
            return []
        # The sum holds what all rows taught, which a fit to some of them could not learn again.
        reads_sum = board.rows < self.sample.labelled
        values = self.caller.fits.second_fit(list(board.read(reads)[: len(reads) + reads_sum]))
        price = self.rates.price(0, steps=steps)
        return [max(board.consider_second(SecondFit(reads, values, reads_sum), price), 0)]

    async def _advise(self, gains: list[float]) -> None:
        """One agent after another corrects the chair's scores. `gains` holds that of its second fit."""
        board, rates, answered = self.board, self.rates, self.rates.answered()
        leading = [each.agent for each in board.foremost(board.channels)]
        for agent in dict.fromkeys([*leading, *self.agents[:MOST_READ]]):
            if agent == self.own or not self.caller.me.regresses:
                continue
            reads = board.foremost([each for each in board.channels if each.agent != agent])
            steps = (not board.advice) + (len(board.layers) == 1 and not board.advice)
            # An agent that gained by a refit has detail that shows only once the others are accounted for.
            expected = max(float(np.mean([HOPE, *gains])), self.refit_gains[agent] / 2)
            if not rates.pays(expected, 0, board.rows, len(reads) + 2, steps):
                continue
            down, up = rates.of_advice(agent, reads, answered)
            if not down:
                return
            reads = reads[: len(down) - 1]
            context = [*(each.values for each in reads), board.scores]
            values = await self.caller.advise(agent + 1, context, down, up, answered)
            price = rates.price(0, 0, len(reads) + 2, steps)
            gains.append(
                0 if values is None else max(board.consider_advice(Advice(agent, reads, values), price), 0)
            )
