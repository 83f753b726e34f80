"""What things cost: how finely each message is rounded, its bytes, and the gain that a move must promise.

Every gain and every price is a share of the held-out loss, so that one rule decides all moves.
"""

import numpy as np

from colonnade.protocol.frugal.board import Board, Channel
from colonnade.protocol.frugal.exchanges import Caller, Grain
from colonnade.protocol.frugal.tuning import (
    COARSEST,
    FINEST,
    FIT_ROWS,
    HOPE,
    NOISE,
    ROW_WORTH,
    STEP_PRICE,
    SWEEP,
    VALUE_PRICE,
    WORK_PRICE,
)


def bits(spread: float, step: float) -> float:
    """The entropy of a normal variable's levels."""
    return float(np.log2(1 + 2 * np.pi * np.e * (spread / step) ** 2) / 2)


def _entropy(symbols: np.ndarray) -> float:
    shares = np.unique(symbols, return_counts=True)[1] / len(symbols)
    return float(-shares @ np.log2(shares))


class Rates:
    def __init__(self, caller: Caller, board: Board) -> None:
        self.caller, self.board, self.width = caller, board, caller.me.width
        self.fineness, self.short = 1.0, False  # the second: whether the budget has stopped a move
        self._spreads: dict[Channel, float] = {}  # given the label, as its last message showed
        # Two sweeps over all rows come before finer steps.
        whole = sum(grain.bytes for grain in self.of_signals(board.mains, len(caller.sample)).values())
        self.fineness = float(np.clip(caller.left / (2 * SWEEP * whole + 1), 1, FINEST**0.5) ** 2)

    def noise(self, messages: int) -> float:
        """The square of the step at which so many messages add `NOISE`, for a slack and weights of 1."""
        return 12 * NOISE / self.fineness**2 / max(messages, 1)

    def step(self, channel: Channel, slack: float, messages: int, capped: bool = False) -> float:
        # Even a signal with no weight may have a part in an interaction, so none counts for nothing.
        leaning = channel.weight**2 + channel.curving + 0.1 * (not channel.signal) + 1e-9
        step = float(np.sqrt(self.noise(messages) * slack / leaning))
        return min(step, self.size(channel) / self.fineness) if capped else step

    def size(self, channel: Channel) -> float:
        """About its standard deviation."""
        if self.board.refitted or channel.signal:
            return float(np.sqrt(channel.variance))
        return float(np.sqrt(self.board.strengths[channel.agent]))

    def spread(self, channel: Channel) -> float:
        strength = self.board.strengths[channel.agent]
        return self._spreads.get(
            channel, float(np.sqrt(strength * (1 if self.board.logistic else max(1 - strength, 0.01))))
        )

    def of_signals(self, channels: list[Channel], rows: int) -> dict[Channel, Grain]:
        """For so many rows of each signal that must travel and would not be lost in its own rounding."""
        slack, messages = self.board.slack(), int(np.count_nonzero(self.board.strengths)) - 1
        grains = {}
        for channel in channels:
            step, spread = self.step(channel, slack, messages), self.spread(channel)
            if channel.agent + 1 != self.caller.me.rank and step < 8 * self.size(channel):
                step = self.step(channel, slack, messages, True)
                grains[channel] = Grain(step, rows * self.width * bits(spread, step) / 8)
        return grains

    def observe(self, channel: Channel, step: float, size: float, rows: float) -> None:
        """So many bytes held so many rows of it."""
        rate = min(8 * max(size, 1) / (rows * self.width), 16)
        self._spreads[channel] = step * float(np.sqrt((4**rate - 1) / (2 * np.pi * np.e)))

    def forget(self, channel: Channel) -> None:
        """The signal is new, so its cost is judged from its values."""
        self._spreads[channel] = float(np.sqrt(channel.variance))

    def answered(self) -> int:
        """The rows of an adviser's answer: what a tenth of the bytes left buys, or enough for a weight."""
        rows = max(self.caller.left / 10 / self._of_answer(1).bytes, 2 * FIT_ROWS / self.width)
        return int(min(rows, self.board.rows))

    def of_advice(self, agent: int, reads: list[Channel], answered: int) -> tuple[list[Grain], Grain]:
        """Grains for the chair's scores, after as many of these signals as can be paid for; and the answer's.

        Steps grow coarser before a signal is dropped. There are no grains if even the scores are too dear.
        """
        board, slack, up = self.board, self.board.slack(), self._of_answer(answered)

        def within_reach(down: list[Grain]) -> bool:
            return self.caller.price(agent + 1, up, *down) <= self.caller.left

        for coarser in (1, self.fineness**0.5, self.fineness):
            steps = [coarser * self.step(each, slack, len(reads), True) for each in reads]
            grains = [self.of_known(each.values, step, True) for each, step in zip(reads, steps, strict=True)]
            scores = self.of_known(board.scores, coarser * float(np.sqrt(self.noise(1) * slack)), True)
            if within_reach([*grains, scores]):
                return [*grains, scores], up
        self.short = True
        options = [[*grains[:count], scores] for count in reversed(range(len(reads)))]
        options.append([self.of_known(board.scores, 2 * scores.step, True)])
        return next(filter(within_reach, options), []), up

    def _of_answer(self, rows: int) -> Grain:
        """A correction is small, and its agent rounds it to its own standard deviation at the coarsest."""
        return Grain(float(np.sqrt(self.noise(4) * self.board.slack())), rows * self.width * bits(1, 1) / 8)

    def of_known(self, values: np.ndarray, step: float, given_labels: bool = False) -> Grain:
        """For values that the chair holds, or for others like them."""
        codec, flat = self.caller.sample.codec(slice(0, len(values))), values.ravel()
        groups = np.zeros(len(flat)) if codec.groups is None or not given_labels else codec.groups
        if codec.known is not None and given_labels:
            flat = flat - codec.known @ np.linalg.lstsq(codec.known, flat)[0]
        levels = np.rint((flat - np.median(flat)) / step) * (groups.max() + 1) + groups
        return Grain(step, len(flat) * (_entropy(levels) - _entropy(groups)) / 8 + np.ptp(flat) / step / 4)

    def of_target(self, target: np.ndarray) -> Grain:
        return self.of_known(target, float(np.sqrt(self.noise(1) * np.square(target).mean())) + 1e-12)

    def of_refit(self, main: Channel, others: int) -> tuple[Grain, Grain]:
        """The answer is coded given the signal that it replaces, so it takes about as much as the target.

        A sum could do with three levels of a weak signal, but its part in an interaction would be lost.
        """
        board, step = self.board, float(np.sqrt(self.noise(others) * self.board.slack()))
        if self.caller.me.classes == 2:
            down = self.of_known(
                board.offset + board.summed, float(np.sqrt(self.noise(2) * board.slack())), True
            )
        else:
            down = self.of_target(board.residual)
        return down, Grain(min(step, COARSEST * main.variance**0.5 / self.fineness or step), down.bytes)

    def of_factor(self) -> Grain:
        step = float(np.sqrt(self.noise(2)))
        return Grain(step, self.board.rows * self.width * bits(1, step) / 8)

    def price(self, size: float, rows: float = 0, values: int = 0, steps: int = 0) -> float:
        """Of a move of so many bytes, that fits so many rows, and adds so much to prediction."""
        if size > self.caller.left:
            return np.inf
        # Bytes are dear while they could still buy rows. After that they only compete with other moves.
        worth = ROW_WORTH if self.board.rows < len(self.caller.sample) else ROW_WORTH / 4
        work = min(WORK_PRICE * rows * self.width, 0.8 * HOPE)  # so each kind of move is tried on any table
        return worth * size / (self.caller.allowance + 1) + work + VALUE_PRICE * values + STEP_PRICE * steps

    def pays(self, expected: float, size: float, rows: float, values: int = 0, steps: int = 0) -> bool:
        """Whether a move is expected to gain more than its price."""
        self.short |= size > self.caller.left and expected > self.price(0, rows, values, steps)
        return expected > self.price(size, rows, values, steps)
