"""The chair's exchanges with the other agents: each order beside the answer to it.

The chair sees every frame from its appointment on, so it alone keeps the budget.
"""

from typing import NamedTuple

import numpy as np

from colonnade import Kind, Stepped
from colonnade.protocol.frugal import messages as say
from colonnade.protocol.frugal.agent_fits import AgentFits, Role
from colonnade.protocol.frugal.messages import MOST_BYTES, WEIGHT_UNIT, notch_of, step_of
from colonnade.protocol.frugal.parts import AgentShare


class Grain(NamedTuple):
    """How finely some values are to be sent, and about how many bytes that takes."""

    step: float
    bytes: float


async def serve(fits: AgentFits, chair: int) -> AgentShare:
    """An agent's side: obey until told its role."""
    me, sample = fits.me, fits.sample
    shown = {0: np.zeros((0, me.width))}  # each signal as the chair has it

    def reply(signal: int, start: int, values: np.ndarray | None, held: np.ndarray | None = None) -> None:
        if values is None:
            me.send(chair, say.DECLINE, [])
            return
        rows = slice(start, start + len(values))
        arrived = me.send(
            chair, say.OUTPUTS, values, sample.rows[rows], sample.codec(rows, step_of(notch), most, held)
        )
        shown[signal] = np.vstack([shown[signal], arrived]) if start else arrived

    while True:
        order, received = await me.receive_any(chair, say.ORDERS)
        notch, most, *words = np.r_[received, 0, 0, 0, 0].astype(int).tolist()
        match order:
            case say.SHOW:
                stop, signal = words[:2]
                start = len(shown[signal])
                reply(signal, start, fits.show(signal, start, stop))
            case say.REFIT:
                if me.classes == 2:
                    scores = await me.receive(chair, say.CONTEXT, sample.codec(slice(0, words[1])))
                    residual = sample.goal(words[1]).residual(scores)
                else:
                    residual = await me.receive(chair, say.TARGET, Stepped())
                held = shown[0] if len(shown[0]) == len(residual) else None
                reply(0, 0, fits.refit(residual, _weight_of(words[0])), held)
            case say.FACTOR:
                reply(len(fits.signals), 0, fits.factor(await me.receive(chair, say.TARGET, Stepped())))
            case say.PROBE:
                reply(len(fits.signals), 0, fits.probe(words[0]))
            case say.ADVISE:
                stop, count, answered = words[:3]
                codec = sample.codec(slice(0, stop))
                context = [await me.receive(chair, say.CONTEXT, codec) for _ in range(count)]
                if (advice := fits.advise(context)) is not None:
                    advice, notch = advice[:answered], min(notch, notch_of(advice.std()))
                reply(-1, 0, advice)
            case say.END_ROUND:
                await me.end_round(fits.share(Role([] if received.size else [0]), chair))
            case say.DONE:
                return fits.share(Role.of(received.tolist()), chair)


def _word_of(weight: float) -> int:
    parts = round(np.clip(weight, -1e4, 1e4) * WEIGHT_UNIT)
    return 2 * abs(parts) + (parts < 0)


def _weight_of(word: int) -> float:
    return (-1) ** (word % 2) * (word // 2) / WEIGHT_UNIT


class Caller:
    """The chair's side. An exchange with its own rank is a plain call. None spends more than is `left`."""

    def __init__(self, fits: AgentFits, allowance: float) -> None:
        self.fits, self.me, self.sample = fits, fits.me, fits.sample
        self.allowance = allowance  # in bytes, with those of the last messages set aside
        self._spent_elsewhere = self.me.left - allowance if np.isfinite(allowance) else 0.0
        self.order_bytes = self.me.size(say.ADVISE, 5)
        self.frame_bytes = self.me.size(say.OUTPUTS, 0, Stepped(most=Stepped.LEAST))
        # A word takes a byte for each seven bits, and this order is frequent enough for that to matter.
        words = (255, int(min(allowance, MOST_BYTES)), len(self.sample), 127)
        self.show_bytes = (
            self.me.size(say.SHOW, 0) + sum(-(-word.bit_length() // 7) for word in words) + self.frame_bytes
        )

    @property
    def left(self) -> float:
        return self.me.left - self._spent_elsewhere

    def set_aside(self, size: int) -> None:
        self._spent_elsewhere += size

    def price(self, rank: int, *grains: Grain) -> float:
        """About what an exchange with these messages costs."""
        if rank == self.me.rank:
            return 0.0
        return 1 + self.order_bytes + sum(self.frame_bytes + grain.bytes for grain in grains)

    async def show(self, rank: int, signal: int, rows: slice, step: float, most: float) -> np.ndarray:
        """It takes at most `show_bytes` and so many more."""
        most = int(min(Stepped.LEAST + max(most, 0), MOST_BYTES))
        self.me.send(rank, say.SHOW, [notch_of(step), most, rows.stop, *[signal] * bool(signal)])
        return await self.me.receive(rank, say.OUTPUTS, self.sample.codec(rows))

    async def refit(
        self, rank: int, scores: np.ndarray, weight: float, held: np.ndarray | None, down: Grain, up: Grain
    ) -> np.ndarray | None:
        """With two classes the scores travel: rounded residuals would lose a rare class's small odds."""
        rows, residual = slice(0, len(scores)), self.sample.goal(len(scores)).residual(scores)
        if rank == self.me.rank:
            return self.fits.refit(residual, weight)
        if self.me.classes == 2:
            most_down, most_up = self._shares([down, up])
            self.me.send(rank, say.REFIT, [notch_of(up.step), most_up, _word_of(weight), rows.stop])
            codec = self.sample.codec(rows, down.step, most_down)
            self.me.send(rank, say.CONTEXT, scores, self.sample.rows[rows], codec)
        else:
            self._order(rank, say.REFIT, [_word_of(weight)], residual, down, up)
        return await self._answer(rank, rows.stop, held)

    async def factor(self, rank: int, target: np.ndarray, down: Grain, up: Grain) -> np.ndarray | None:
        if rank == self.me.rank:
            return self.fits.factor(target)
        self.set_aside(1)  # to name it in the agent's role
        self._order(rank, say.FACTOR, [], target, down, up)
        return await self._answer(rank, len(target))

    async def probe(self, rank: int, rows: int, up: Grain) -> np.ndarray | None:
        if rank == self.me.rank:
            return self.fits.probe(rows)
        self.set_aside(1)
        self.me.send(rank, say.PROBE, [notch_of(up.step), *self._shares([up]), rows])
        return await self._answer(rank, rows)

    async def advise(
        self, rank: int, context: list[np.ndarray], down: list[Grain], up: Grain, answered: int
    ) -> np.ndarray | None:
        """Only a weight is fitted to the answer, so it may cover fewer rows than the context."""
        rows, (most, *shares) = slice(0, len(context[0])), self._shares([up, *down])
        self.me.send(rank, say.ADVISE, [notch_of(up.step), most, rows.stop, len(context), answered])
        for values, grain, share in zip(context, down, shares, strict=True):
            codec = self.sample.codec(rows, grain.step, share)
            self.me.send(rank, say.CONTEXT, values, self.sample.rows[rows], codec)
        return await self._answer(rank, answered)

    def _order(
        self, rank: int, order: Kind, words: list[int], target: np.ndarray, down: Grain, up: Grain
    ) -> None:
        most_down, most_up = self._shares([down, up])
        self.me.send(rank, order, [notch_of(up.step), most_up, *words])
        self.me.send(rank, say.TARGET, target, self.sample.rows[: len(target)], Stepped(down.step, most_down))

    async def _answer(self, rank: int, rows: int, held: np.ndarray | None = None) -> np.ndarray | None:
        codec = self.sample.codec(slice(0, rows), held=held)
        kind, values = await self.me.receive_any(rank, [say.OUTPUTS, say.DECLINE], codec)
        return values if kind == say.OUTPUTS else None

    def _shares(self, grains: list[Grain]) -> list[int]:
        """The most that each message may take, so that the whole exchange fits what is left."""
        spare = min(self.left - self.order_bytes - len(grains) * self.frame_bytes, MOST_BYTES - Stepped.LEAST)
        whole = sum(grain.bytes + 1 for grain in grains)
        return [Stepped.LEAST + int(spare * (grain.bytes + 1) / whole) for grain in grains]
