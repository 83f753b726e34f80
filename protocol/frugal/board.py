"""The frugal protocol's picture of a sample of rows: channels of held-out outputs, and their weights.

Channel i is agent i's own calibrated model. Later channels are corrections, or products of two agents'
factors. Every value comes from a fit that had not seen its row, so no rows are set aside for validation.
Agents are numbered from 0, and each numbers its models in the order in which it sent their outputs.
"""

from typing import NamedTuple

import numpy as np

from colonnade import WeightedSum
from colonnade.fusion.combiners import Layered, Outputs, Product
from colonnade.fusion.stack import curvature, gram, mix, stack
from colonnade.protocol.frugal.strength import guess, mean_loss
from colonnade.scores import probabilities

# How firmly the weights are held to the guess from strengths, and the offset to where calibration put it:
# in rows of unit noise for squared loss, and in units of curvature for the logistic.
GUESS_ROWS, GUESS_CURVATURE = 128, 16
FEW = 5  # agents, for which the sum of the guessed weights is about right too
EVIDENCE = 2.0  # standard errors by which a new channel must agree with the residual


class Source(NamedTuple):
    agent: int
    model: int


def significance(residual: np.ndarray, direction: np.ndarray) -> float:
    """The t statistic of their product over rows, in a form that heavy tails do not inflate."""
    terms = (residual * direction).sum(axis=1)
    return float(terms.sum() / (np.sqrt(np.square(terms).sum()) + 1e-100))


def common_ground(sent: list[np.ndarray], y: np.ndarray, start: np.ndarray, logistic: bool) -> np.ndarray:
    """What an agent and the fusion rank both hold: its outputs as they arrived, then its own error."""
    error = y - (probabilities(start + sent[0]) if logistic else start + sent[0])
    return np.array([*sent, error * sent[0].any()])


class Board:
    def __init__(self, strengths: np.ndarray, start: np.ndarray, logistic: bool) -> None:
        self.strengths, self.start, self.logistic = strengths, start, logistic
        self.agents, self.width = len(strengths), len(start)
        self.y = np.empty((0, self.width))
        self.sent = [[self.y] for _ in strengths]  # by agent and model
        self.channels: list[tuple[Source, ...]] = [(Source(i, 0),) for i in range(self.agents)]
        self.weights, self._gram = guess(strengths, logistic)
        self.offset, self.residual, self.loss = start, self.y, np.inf
        self._asked = strengths > 0
        self._trust: float = GUESS_CURVATURE if logistic else GUESS_ROWS / 4

    def extend(self, y: np.ndarray, own: Outputs) -> None:
        """Add rows, before any correction. An agent that is not in `own` loses its weight."""
        self.y = np.vstack([self.y, y])
        asked = np.isin(np.arange(self.agents), list(own))
        self.sent = [
            [np.vstack([sent[0], own[i]]) if asked[i] else np.zeros_like(self.y)]
            for i, sent in enumerate(self.sent)
        ]
        # What is known of an agent that is dropped still lets it stand in for an absent one.
        if len(self.y) > 2 * self.agents and asked[self._asked].all():
            self._gram = gram(np.array([sent[0] for sent in self.sent]))
        self._asked = asked
        self._refit()
        if not self.logistic:  # the less noise is left, the more a row tells
            self._trust = GUESS_ROWS * self.loss
            self._refit()

    def hold(self, agent: int, outputs: np.ndarray) -> Source:
        self.sent[agent].append(outputs)
        return Source(agent, len(self.sent[agent]) - 1)

    def admit(self, *sources: Source) -> float:
        """Try their product as a channel. Returns the share of the loss that it removes, or 0 if refused."""
        before = self.weights, self.offset, self.residual, self.loss
        self.channels.append(sources)
        self._refit()
        evidence = significance(before[2], before[2] - self.residual)
        if self.weights[-1] > 0 and self.loss < before[3] and evidence > EVIDENCE:
            return 1 - self.loss / before[3]
        self.channels.pop()
        self.weights, self.offset, self.residual, self.loss = before
        return 0.0

    def _refit(self) -> None:
        values = np.array([self._values(channel) for channel in self.channels])
        weights, spread = guess(self.strengths * self._asked, self.logistic)
        prior = np.r_[weights, np.zeros(len(values) - self.agents), self.start]
        precision = np.diag(np.r_[np.full(len(values), 1e-3), np.full(self.width, self._trust)])
        precision[: self.agents, : self.agents] += _loosened(self._trust * spread, weights)
        self.weights, self.offset = stack(values, self.y, prior, precision, self.logistic)
        self.weights[: self.agents] *= self._asked
        scores = self.offset + mix(self.weights, values)
        self.residual = self.y - (probabilities(scores) if self.logistic else scores)
        self.loss = mean_loss(scores, self.y, self.logistic)

    def _values(self, channel: tuple[Source, ...]) -> np.ndarray:
        return np.prod([self.sent[agent][model] for agent, model in channel], axis=0)

    def stake(self, agent: int) -> float:
        """By what share the loss would grow if noise as large as its own outputs were added to them."""
        own = self.sent[agent][0][None]
        bend = curvature(own, self.y - self.residual) / 2 if self.logistic else curvature(own, None)
        return float(self.weights[agent] ** 2 * bend[0, 0] / len(self.y) / (self.loss + 1e-12))

    def remainder(self, agent: int) -> tuple[np.ndarray, np.ndarray]:
        """The residual less its regression on the agent's `common_ground`, and that regression's weights.

        An agent's own error has mean zero given its columns, so taking it out changes nothing that the agent
        can learn. It does shrink the variance, which saves both bits and rows.
        """
        known = common_ground(self.sent[agent], self.y, self.start, self.logistic)
        weights = np.linalg.lstsq(known.reshape(len(known), -1).T, self.residual.ravel(), rcond=1e-3)[0]
        return self.residual - mix(weights, known), weights

    def blend(self, agent: int) -> np.ndarray:
        """The weight of each of an agent's models in the sum."""
        weights = np.zeros(len(self.sent[agent]))
        for (source, *others), weight in zip(self.channels, self.weights, strict=True):
            if source.agent == agent and not others:
                weights[source.model] = weight
        return weights

    def contribution(self, agent: int) -> np.ndarray:
        return mix(self.blend(agent), np.array(self.sent[agent]))

    def factors(self, agent: int) -> list[int]:
        products = (channel for channel in self.channels if len(channel) > 1)
        return [source.model for channel in products for source in channel if source.agent == agent]

    def recipe(self, agent: int) -> np.ndarray:
        """An agent's `blend`, then which models are factors. Empty if its own model serves as it is."""
        blend, factors = self.blend(agent), self.factors(agent)
        return np.r_[blend, factors] if blend[1:].any() or factors else np.empty(0)

    def outputs(self) -> Outputs:
        """What each agent would answer for these rows, once it has followed its recipe."""
        return {
            i: np.hstack([self.contribution(i), *(sent[model] for model in self.factors(i))])
            if self.recipe(i).size
            else sent[0]
            for i, sent in enumerate(self.sent)
        }

    def combiner(self) -> Layered:
        blended = np.array([self.recipe(i).size > 0 for i in range(self.agents)])
        spread = self._gram
        if blended.any():
            spread = gram(np.array([z[:, : self.width] for z in self.outputs().values()]))
        base = WeightedSum(
            np.where(blended, 1.0, self.weights[: self.agents]), self.offset, spread, self.logistic
        )

        def place(source: Source) -> tuple[int, int]:
            return source.agent, self.width + self.factors(source.agent).index(source.model)

        products = [
            Product(*place(channel[0]), *place(channel[1]), float(weight))
            for channel, weight in zip(self.channels, self.weights, strict=True)
            if len(channel) > 1
        ]
        return Layered(base, self.width, products)


def _loosened(precision: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The precision with the weights' common scale set freer, the more agents there are.

    The guess's weights sum to less than 2, but those of many independent agents sum to their number.
    """
    variance, pull = max(np.count_nonzero(weights) / FEW - 1, 0) ** 2, precision @ weights
    return precision - np.outer(pull, pull) * variance / (1 + variance * weights @ pull)
