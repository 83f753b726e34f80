"""Which fits frugal buys on its sample, and when it stops.

Agents are asked one at a time, so that each sees what the last one left. Every fit uses up some of a
fixed allowance of work, so the search ends whatever the budget.
"""

import numpy as np

from colonnade.protocol.frugal.board import Source
from colonnade.protocol.frugal.exchanges import Buyer
from colonnade.protocol.frugal.interactions import Lead, leads
from colonnade.protocol.frugal.sample import FIT_BITS, INTERACTING
from colonnade.scores import explained

WORK = 2.5  # fits to all rows, for each agent: with the first fits, less than ten rounds of `boost`
LARGE_TABLE = 16_000  # training rows; a smaller table's fits are quick, so it is allowed more of them
MOST_WORK = 10  # times more
MOST_FITS = 256  # each one refits the board's weights, at a cost that grows with the fits before it
CHANGE = 0.02  # an agent is asked again once others have removed this share of the loss
CHANGE_AFTER_MISS = 0.1  # or this, if it found nothing last time; each extra bit halves both
OWN_CHANGE = 0.2  # how much its own gain counts towards that, since a fit leaves some of what it sees
STRONG = 0.05  # a lead with this share of the residual comes before any correction
LARGE_GAIN = 0.2  # a pair that removes this share of the loss is asked for a further product
PRODUCT_GAIN = 0.05  # a pair that removes less of the loss is not tried again
FIRST_FACTOR = 0.01  # the share of the residual that a first factor must explain for a second to be bought
ALTERNATIONS = 8  # fits for one product, at most
ALTERNATION_GAIN = 0.03  # of what is left: a fit that adds less ends them


class Search:
    def __init__(self, buyer: Buyer, bits: int) -> None:
        self.buyer, self.board, self.bits = buyer, buyer.board, bits
        me, board = buyer.me, buyer.board
        # About 0.3 of a fit's time does not shrink with its rows.
        folds = 3 if me.n > 10_000 else 5
        each = 0.3 * folds + 0.7 * (folds - 1) * len(board.y) / me.n
        work = WORK * board.agents * np.clip((LARGE_TABLE / me.n) ** 1.5, 1, MOST_WORK)
        self.fits = int(np.clip(work / each, 2, MOST_FITS))
        # Refitting on a sample would throw away what the first fits learnt from the other rows.
        self.refitting = len(board.y) == me.n and not board.logistic
        leading = sorted(buyer.regressors, key=lambda i: -board.contribution(i).var())
        self.waiting = dict.fromkeys(leading, 0.0)  # for how much of the loss to go before it is asked
        self.tried: list[set[int]] = []

    def can_go_on(self) -> bool:
        due = self._due()
        return bool(due) and self._allows(1, self.buyer.price_of_round() + self._price_of_correction(due[0]))

    async def sweep(self) -> None:
        """Products that stand out, then a correction from each agent that may have one."""
        await self._products(STRONG)
        for agent in self.waiting:
            if agent not in self._due():
                continue
            if not self._allows(1, self._price_of_correction(agent)):
                return
            self.fits -= 1
            ask = self.buyer.refit if self.refitting else self.buyer.correct
            gain = await ask(agent, self.bits, self.bits)
            self._credit(gain)
            change = (CHANGE if gain else CHANGE_AFTER_MISS) / 2 ** (self.bits - FIT_BITS)
            self.waiting[agent] = change - OWN_CHANGE * gain
        await self._products(INTERACTING if self._due() else 0)

    def _due(self) -> list[int]:
        return [agent for agent, change in self.waiting.items() if change <= 0]

    def _credit(self, gain: float) -> None:
        for agent in self.waiting:
            self.waiting[agent] -= gain

    def _price_of_correction(self, agent: int) -> int:
        return self.buyer.price_of_fit(agent, self.bits, self.bits)

    def _allows(self, fits: int, price: int) -> bool:
        """Whether work and bytes are left. If not, the run's status says which ran out."""
        if price > self.buyer.left:
            self.buyer.me.status = "budget"
        elif fits > self.fits and self.buyer.me.status == "converged":
            self.buyer.me.status = "max_rounds"
        return fits <= self.fits and price <= self.buyer.left

    async def _products(self, share: float) -> None:
        """Follow the clear leads that have this share of the residual, while they pay."""
        bits = self.bits + 1  # a product carries the rounding errors of both its factors
        paid = None  # one product seldom holds all of an interaction, so its pair needs no further sign
        while not self.board.logistic:
            worthy = (x for x in leads(self.board) if set(x.pair) == paid or (x.clear and x.share > share))
            lead = next((x for x in worthy if set(x.pair) not in self.tried), None)
            if not lead or not self._allows(
                2, sum(self.buyer.price_of_fit(i, *[bits] * 3) for i in lead.pair)
            ):
                return
            gain = await self._product(lead, bits)
            self._credit(gain)
            if gain < PRODUCT_GAIN:
                self.tried.append(set(lead.pair))
                return
            paid = set(lead.pair) if gain > LARGE_GAIN else None

    async def _product(self, lead: Lead, bits: int) -> float:
        """Alternate between two agents, each fitting its factor given the other's, while that pays."""
        partner, last = lead.factor, 0.0
        factors: list[Source] = []
        best: list[Source] = []
        for step in range(ALTERNATIONS):
            agent = lead.pair[step % 2]
            if step > 1 and not self._allows(1, self.buyer.price_of_fit(agent, bits, bits)):
                break
            self.fits -= 1
            factors.append(await self.buyer.factor(agent, partner, bits, fresh=step < 2))
            factor = self.board.sent[agent][-1]
            now = explained(self.board.residual, factor * partner)
            if step and (not best or now > last):
                best = factors[-2:]
            if now < last + (ALTERNATION_GAIN * (1 - last) if step else FIRST_FACTOR):
                break
            partner, last = factor, now
        return self.board.admit(*best) if best else 0.0
