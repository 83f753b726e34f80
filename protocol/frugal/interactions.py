"""The surface, and further signals for it to read.

A main signal shows one direction of an agent's columns, and an interaction may lie along another. A probe
shows a second direction, blindly. Where the product of two or three agents' signals then agrees with the
residual, each of them in turn fits the residual times the others' product, which finds its own factor.
"""

from itertools import combinations

import numpy as np

from colonnade.protocol.frugal.board import MOST_READ, Board, Channel, Curve
from colonnade.protocol.frugal.exchanges import Caller
from colonnade.protocol.frugal.rates import Rates
from colonnade.protocol.frugal.surface import MOST_ROWS
from colonnade.protocol.frugal.tuning import EVIDENCE, FIT_ROWS, HOPE
from colonnade.protocol.frugal.weighing import significance


class Interactions:
    def __init__(self, caller: Caller, board: Board, rates: Rates) -> None:
        self.caller, self.board, self.rates = caller, board, rates
        self._fitted_rows = 0
        self._counts = [0] * len(board.mains)  # of each agent's further signals
        self._probes: list[Channel] = []

    def refresh(self) -> None:
        """Fit the surface, if the sample has grown since it was."""
        if self._fitted_rows != self.board.rows:
            self._fitted_rows, curve = self.board.rows, self._curve(self.board.channels)
            self.board.adopt(curve if curve and curve.gain > self.rates.price(0, steps=1) else None)

    async def search(self, agents: list[int]) -> None:
        self.refresh()
        board, pointed = self.board, []
        if board.rows < FIT_ROWS:
            return
        if board.curve:
            curving = np.array([main.curving * main.variance if main.curving else 0 for main in board.mains])
            pointed = [agent for agent in agents if curving[agent] > curving.max() / 4][:MOST_READ]
            await self._probe(pointed, max(HOPE, board.curve.gain))
        await self._probe([agent for agent in agents[:MOST_READ] if agent not in pointed], HOPE)
        leads, expected = self._leads(), HOPE
        while leads and self.rates.pays(expected, 0, 2 * board.rows, 2):
            if await self._follow(leads.pop(0), expected):
                leads = self._leads()
            else:
                expected /= 2
        self._prune()

    async def _probe(self, agents: list[int], expected: float) -> None:
        caller, rows, grain = self.caller, self.board.rows, self.rates.of_factor()
        if not agents or not self.rates.pays(expected, sum(caller.price(i + 1, grain) for i in agents), rows):
            return
        probes = []
        for agent in agents:
            if caller.price(agent + 1, grain) <= caller.left:
                probes += self._numbered(agent, await caller.probe(agent + 1, rows, grain))
        self._probes += probes
        self._try(probes)

    def _leads(self) -> list[list[Channel]]:
        """Pairs and triples of signals, by how well their product agrees with what is left."""
        board = self.board
        scores = board.offset + board.summed + (board.curve.values if board.curve else 0)
        left = (board.goal.weights[:, None] * board.goal.residual(scores))[:MOST_ROWS]
        channels = list(dict.fromkeys([*board.foremost(board.channels), *self._probes]))
        standard = {each: _standard(each.values[:MOST_ROWS]) for each in channels}
        groups = [
            group
            for size in (2, 3)
            for group in combinations(channels, size)
            if len({each.agent for each in group}) == size
        ]
        agreement = [
            abs(significance(left, np.prod([standard[each] for each in group], axis=0))) for group in groups
        ]
        # By luck alone the best of so many has about the root of twice their logarithm.
        luck, own = np.sqrt(2 * np.log(len(groups) + 1) + EVIDENCE), self.caller.me.rank - 1
        return [
            sorted(groups[i], key=lambda each: each.agent != own)
            for i in np.argsort(agreement, kind="stable")[::-1]
            if agreement[i] > luck
            or any(each.agent == own for each in groups[i])  # the chair tries for nothing
        ]

    async def _follow(self, lead: list[Channel], expected: float) -> bool:
        """Ask each agent of the lead for its factor. Returns whether the surface gained by them."""
        board, caller, rates = self.board, self.caller, self.rates
        up, residual, found = rates.of_factor(), board.residual, list[Channel]()
        for place, channel in enumerate(list(lead)):
            target = residual * np.prod(
                [_standard(each.values) for each in lead if each is not channel], axis=0
            )
            target /= target.std() + 1e-100
            down = rates.of_target(target)
            size = sum(caller.price(each.agent + 1, down, up) for each in lead[place:])
            if size > caller.left or not (
                found or rates.pays(expected, size, len(lead) * board.rows, len(lead))
            ):
                break
            factor = self._numbered(channel.agent, await caller.factor(channel.agent + 1, target, down, up))
            if not factor or significance(target, factor[0].values) < EVIDENCE:
                break
            lead[place] = factor[0]
            found += factor
        return self._try(found)

    def _numbered(self, agent: int, values: np.ndarray | None) -> list[Channel]:
        if values is None:
            return []
        self._counts[agent] += 1
        return [Channel(agent, self._counts[agent], values)]

    def _curve(self, channels: list[Channel]) -> Curve | None:
        fresh = [each for each in channels if each.signal and not each.curving]
        reads = self.board.foremost([each for each in channels if each not in fresh]) + fresh
        return self.board.fit_curve(reads) if len({each.agent for each in reads}) > 1 else None

    def _gain(self, curve: Curve | None) -> float:
        """Over the surface that the board has."""
        return 1 - (1 - (curve.gain if curve else 0)) / (
            1 - (self.board.curve.gain if self.board.curve else 0)
        )

    def _try(self, factors: list[Channel]) -> bool:
        """Keep these signals if they improve the surface by their price."""
        board = self.board
        curve = self._curve(board.channels + factors) if factors else None
        if not curve or self._gain(curve) <= self.rates.price(0, values=len(factors), steps=not board.curve):
            return False
        board.factors += factors
        board.adopt(curve)
        for factor in factors:
            self.rates.forget(factor)
        return True

    def _prune(self) -> None:
        """Drop the signals that the surface hardly leans on, if it then loses less than their price."""
        board = self.board
        stakes = board.stakes(board.factors)
        weak = [each for each, stake in zip(board.factors, stakes, strict=True) if stake < stakes.max() / 10]
        curve = self._curve([each for each in board.channels if each not in weak]) if weak else None
        if curve and self._gain(curve) > -self.rates.price(0, values=len(weak)):
            board.adopt(curve)


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / (values.std() + 1e-100)
