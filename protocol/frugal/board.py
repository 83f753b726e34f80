"""The chair's picture of the sample: the signals as they arrived, and the model that it makes of them.

Its scores blend three layers: a weighted sum of the main signals, a surface over what the sum leaves, and the
chair's second fit. Advisers then correct those scores. Agents are numbered from 0 here.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from colonnade.protocol.frugal.strength import OVERLAPS, guess
from colonnade.protocol.frugal.surface import Surface, fit_surface
from colonnade.protocol.frugal.tuning import EVIDENCE
from colonnade.protocol.frugal.weighing import Goal, mix, weigh

MOST_READ = 12  # signals that a surface or an adviser reads, and agents that probe or advise
_SIZES = 2 ** np.arange(-2, 1, 0.25)


@dataclass(eq=False)
class Channel:
    agent: int
    signal: int  # its number at that agent; 0 is the main one
    values: np.ndarray  # for the first rows of the sample
    weight: float = 0.0  # in the sum
    curving: float = 0.0  # the mean square of the surface's slope in it

    @property
    def variance(self) -> float:
        return float(self.values.var(axis=0).mean()) if len(self.values) else 0.0

    def extend(self, values: np.ndarray) -> None:
        self.values = np.vstack([self.values, values])


class Curve(NamedTuple):
    """A surface over these signals and the sum, with its held-out outputs."""

    surface: Surface
    reads: list[Channel]
    values: np.ndarray
    gain: float  # the share of the sum's loss that it removes


class SecondFit(NamedTuple):
    """The chair's fit to the labels from its own columns and these signals, with its held-out outputs."""

    reads: list[Channel]
    values: np.ndarray
    reads_sum: bool


class Advice(NamedTuple):
    """An agent's correction to the chair's scores, from its own columns, those scores and these signals."""

    agent: int
    reads: list[Channel]
    values: np.ndarray  # for the first rows of the sample


class Board:
    def __init__(self, strengths: np.ndarray, start: np.ndarray, logistic: bool) -> None:
        self.strengths, self.start, self.logistic = strengths, start, logistic
        self.stand_in, self.overlap = guess(strengths, start, logistic), OVERLAPS[0]
        none = np.zeros((0, len(start)))
        self.mains = [Channel(i, 0, none, weight) for i, weight in enumerate(self.stand_in.weights)]
        self.factors: list[Channel] = []
        self.goal, self.offset, self.summed = Goal(none, np.zeros(0), logistic), start, none
        self.refitted = False
        self.curve: Curve | None = None
        self.second: SecondFit | None = None
        self.blend, self.shift = np.ones(1), np.zeros(len(start))  # of the layers
        self.advice: list[Advice] = []
        self.heed, self._advice_gain = np.zeros(0), 0.0  # each advice's weight, and what all of it removes

    @property
    def rows(self) -> int:
        return len(self.goal.y)

    @property
    def channels(self) -> list[Channel]:
        """Those that cover the whole sample."""
        return [each for each in (*self.mains, *self.factors) if len(each.values) == self.rows]

    @property
    def residual(self) -> np.ndarray:
        return self.goal.residual(self.offset + self.summed)

    @property
    def loss(self) -> float:
        return self.goal.loss(self.offset + self.summed)

    def slack(self) -> float:
        """The variance of a noise in the scores that would double the loss."""
        if not self.rows:
            return 6.0 if self.logistic else max(1 - self.stand_in.weights @ self.strengths, 0.01)
        bend = self.goal.weights @ self.goal.bend(self.residual)[:, 0] / self.rows
        return self.loss * (1 - self.curve.gain if self.curve else 1) / (bend * len(self.start))

    def stakes(self, channels: list[Channel]) -> np.ndarray:
        """About the share of the loss that would be added without each."""
        return np.array([(each.weight**2 + each.curving) * each.variance for each in channels]) / self.slack()

    def foremost(self, channels: list[Channel]) -> list[Channel]:
        varying = [each for each in channels if np.ptp(each.values, axis=0).any()]
        return [varying[i] for i in np.argsort(-self.stakes(varying), kind="stable")[:MOST_READ]]

    def proven(self, before: float, after: float, rows: int) -> float:
        """The share of the loss removed, less what luck would remove."""
        return 1 - after / before - EVIDENCE**2 / rows / (before if self.logistic else 1)

    def cover(self, goal: Goal) -> None:
        """The sample has grown to these rows. A signal that has not grown with it loses its weight."""
        self.goal = goal
        self.factors = [each for each in self.factors if len(each.values) == self.rows]
        self.reweigh()

    def reweigh(self) -> None:
        live = [each for each in self.mains if len(each.values) == self.rows]
        values, agents = np.array([each.values for each in live]), [each.agent for each in live]
        if self.refitted:
            weights, self.offset = weigh(
                values, self.goal, np.array([each.weight for each in live]), self.offset
            )
        else:
            weights, self.offset = weigh(values, self.goal, self._best_guess(values, agents), self.start)
        weights *= np.ptp(values, axis=1).any(axis=1)
        self.summed, everyones = mix(weights, values), np.zeros(len(self.mains))
        everyones[agents] = weights
        for channel, weight in zip(self.mains, everyones, strict=True):
            channel.weight = float(weight)
        if not self.refitted:
            self.stand_in.weights, self.stand_in.offset = everyones, self.offset

    def _best_guess(self, values: np.ndarray, agents: list[int]) -> np.ndarray:
        """With the overlap that suits the sample best, if the sample is sure of that."""
        guesses = [
            guess(self.strengths[agents], self.start, self.logistic, each).weights for each in OVERLAPS
        ]
        losses = [self.goal.loss(self.start + mix(weights, values)) for weights in guesses]
        best = int(np.argmin(losses))
        best *= self.proven(losses[0], losses[best], self.rows) > 0
        self.overlap = OVERLAPS[best]
        return guesses[best]

    def replace_main(self, agent: int, values: np.ndarray) -> float:
        """Take a refitted signal at weight 1. Returns the share of the loss that this removes."""
        before, main = self.loss, self.mains[agent]
        self.summed = self.summed + values - (main.weight * main.values if main.weight else 0)
        main.values, main.weight, self.refitted = values, 1.0, True
        return 1 - self.loss / before

    def fit_curve(self, reads: list[Channel]) -> Curve:
        residual, signals = self.residual, self.read(reads)
        bend = self.goal.bend(residual)
        shares = np.sqrt(
            np.where([each.signal and not each.curving for each in reads], 1, self.stakes(reads))
        )
        shares = np.r_[shares, shares.mean()] + shares.mean() / 4 + 1e-9
        _, surface, values = fit_surface(signals, residual / bend, self.goal.weights[:, None] * bend, shares)
        # For classes that was one Newton step, which may fall short or overshoot.
        after, size = min(
            (self.goal.loss(self.offset + self.summed + size * values), size) for size in _SIZES
        )
        surface, values = replace(surface, heights=size * surface.heights), size * values
        return Curve(surface, reads, values, self.proven(self.loss, after, self.rows))

    def read(self, reads: list[Channel]) -> np.ndarray:
        return np.array([*(each.values for each in reads), self.summed])

    def adopt(self, curve: Curve | None) -> None:
        self.curve = curve
        for channel in (*self.mains, *self.factors):
            channel.curving = 0.0
        self.factors = [each for each in self.factors if curve and each in curve.reads]
        if curve:
            weights = self.goal.weights[:, None] * self.goal.bend(self.residual)
            *slopes, in_sum = curve.surface.slopes(self.read(curve.reads))
            for channel, slope in zip(curve.reads, slopes, strict=True):
                channel.curving = float(
                    (weights * (slope + channel.weight * in_sum) ** 2).mean() / weights.mean()
                )
        self.blend, self.shift = np.ones(1 + bool(curve)), np.zeros(len(self.start))

    @property
    def layers(self) -> list[np.ndarray]:
        return [self.summed, *(each.values for each in (self.curve, self.second) if each)]

    @property
    def scores(self) -> np.ndarray:
        """The chair's own, before any advice."""
        return self.offset + self.shift + mix(self.blend, np.array(self.layers))

    def consider_second(self, second: SecondFit, price: float) -> float:
        """Keep the fit if the share of the loss that it removes, which is returned, is above the price."""
        goal, scores, layers = self.goal, self.scores, np.array([*self.layers, second.values])
        offset = self.offset + self.shift
        # The fit is a rival to all the rest, so the choice is of a point between the two.
        rival = self.start + second.values
        (share,), shift = weigh((rival - scores)[None], goal, np.zeros(1), np.zeros(len(offset)), scores)
        blend, offset = np.r_[(1 - share) * self.blend, share], offset + share * (self.start - offset) + shift
        blend, offset = weigh(layers, goal, blend, offset)
        gain = self.proven(goal.loss(scores), goal.loss(offset + mix(blend, layers)), self.rows)
        if gain <= price or blend[-1] <= 0:  # a negative weight could only feed on the folds' own noise
            return min(gain, price)
        self.second, self.blend, self.shift = second, blend, offset - self.offset
        return gain

    def consider_advice(self, advice: Advice, price: float) -> float:
        """The same for advice. Its agent has tested it on all the rows, so a few suffice to weigh it."""
        values = np.array([each.values for each in (*self.advice, advice)])
        goal, scores = self.goal.first(len(advice.values)), self.scores[: len(advice.values)]
        # Advisers do not hear each other, so they may all mend the same fault.
        guess = np.full(len(values), len(values) ** -0.5)
        heed = weigh(values, goal, guess, np.zeros(len(self.start)), scores)[0].clip(0)
        # The size of a well-weighted correction tells its gain far more surely than so few labels would.
        sizes = goal.bend(goal.residual(scores))[:, 0] * np.square(mix(heed, values)).sum(axis=1)
        whole = float(np.average(sizes, weights=goal.weights)) / self.goal.loss(self.scores)
        if (gain := whole - self._advice_gain) <= price or not heed[-1]:
            return min(gain, price)
        self.advice.append(advice)
        self.heed, self._advice_gain = heed, whole
        return gain
