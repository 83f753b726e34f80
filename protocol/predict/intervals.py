"""Conformal intervals, and sets of plausible classes, from answers for training rows that were held out.

Each team of agents is calibrated by itself, on what it would have answered for those rows (Zaffran and
others, 2023). A real answer's miss is measured in units of its row's difficulty. A class is plausible if it
is as likely as the true class was on all but so many of those rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from colonnade.errors import InputError
from colonnade.fusion.combiners import Outputs
from colonnade.plugins import stored_as
from colonnade.protocol.session.job import Scale

Combine = Callable[[Outputs], np.ndarray]  # scores, from some agents' outputs
MOST_ROWS, MOST_VALUES, AMPLE_ROWS = 4096, 2**18, 1000  # that are kept; ample rows may pass those values
FEWEST_ROWS = 200  # from which rows differ in difficulty
MOST_SIGNALS, KNOTS, RIDGE = 8, 5, 10.0
FLOOR = 0.3  # of a large miss, that is added to each, so that the exact ones do not rule a fit to logarithms
POWER = 1.25  # makes up for that floor
STEPS, LEAST = 16, 1e-9  # of a width: in a doubling, and the first
LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)  # of the few misses that stand for all, where they must travel


@stored_as("misses")
@dataclass(frozen=True, eq=False)
class Misses:
    """How far held-out answers were from their labels: in rising order, and the level that each reaches."""

    sizes: np.ndarray
    levels: np.ndarray

    @classmethod
    def of(cls, sizes: np.ndarray, weights: np.ndarray | None = None) -> Misses:
        """A new row is one more, whose miss may be the greatest."""
        order = sizes.argsort(kind="stable")
        counts = np.ones(len(sizes)) if weights is None else weights[order]
        return (
            cls(sizes[order], counts.cumsum() / (counts.sum() + counts.mean()))
            if len(sizes)
            else cls(sizes, sizes)
        )

    def thinned(self) -> Misses:
        """A thousand of them, at most."""
        kept = slice(None, None, -(1 + len(self.sizes) // AMPLE_ROWS))
        return Misses(self.sizes[kept][::-1].copy(), self.levels[kept][::-1].copy())

    def at(self, level: float) -> float | None:
        """None if there are too few to tell."""
        place = self.levels.searchsorted(level - 1e-9)
        return float(self.sizes[place]) if place < len(self.sizes) else None


def misses_of(scale: Scale, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if scale.classes:
        return _surprise(scale.probabilities(scores))[np.arange(len(labels)), labels.astype(int)]
    floor = -np.inf if scale.floor is None else (scale.floor - scale.centre) / scale.spread
    return np.asarray(np.abs(labels - scores[:, 0].clip(floor)))


def _surprise(shares: np.ndarray) -> np.ndarray:
    return -np.log(shares.clip(1e-12))


@dataclass(frozen=True, eq=False)
class Difficulty:
    """A row's miss over the mean one, by a ridge regression of its log on a broken line of each signal."""

    knots: list[np.ndarray]
    heights: list[np.ndarray]
    mean: float = 1.0

    @classmethod
    def learn(
        cls, signals: np.ndarray, misses: np.ndarray, weights: np.ndarray | None
    ) -> tuple[Difficulty, np.ndarray]:
        """Also returns that of each of these rows, from a fit without it."""
        weights = np.ones(len(misses)) if weights is None else weights / weights.mean()
        knots = [np.unique(np.quantile(own, np.linspace(0.02, 0.98, KNOTS))) for own in signals.T]
        pairs = zip(signals.T, knots, strict=True)
        design = np.column_stack([np.interp(own, at, hat) for own, at in pairs for hat in np.eye(len(at))])
        target = np.log(misses + FLOOR * np.quantile(misses, 0.9) + 1e-12)
        target = POWER * (target - np.average(target, weights=weights))
        solver = np.linalg.solve(
            design.T * weights @ design + RIDGE * np.eye(design.shape[1]), design.T * weights
        )
        heights, leverage = solver @ target, (design * solver.T).sum(axis=1)
        without = np.exp((design @ heights - leverage * target) / (1 - leverage))
        mean = float(np.average(without, weights=weights))
        return cls(knots, np.split(heights, np.cumsum(list(map(len, knots)))[:-1]), mean), without / mean

    def of(self, signals: np.ndarray) -> np.ndarray:
        lines = zip(signals.T, self.knots, self.heights, strict=True)
        return np.asarray(np.exp(sum(np.interp(*line) for line in lines)) / self.mean)


def _signals(scores: np.ndarray, outputs: Outputs) -> np.ndarray:
    """The answer and, if they are few, the agents' outputs."""
    own = [outputs[agent] for agent in sorted(outputs)]
    return np.hstack([scores, *own * (sum(z.shape[1] for z in own) <= MOST_SIGNALS)])


@dataclass(frozen=True, eq=False)
class Widths:
    """The greatest miss that a team's interval allows."""

    usual: float
    difficulty: Difficulty | None = None

    def steps(self, scores: np.ndarray, outputs: Outputs) -> np.ndarray:
        """For each row, as a whole number from 1, which a chair can send in a few bits."""
        each = self.difficulty.of(_signals(scores, outputs)) if self.difficulty else np.ones(len(scores))
        exact = STEPS * np.log2(np.maximum(self.usual * each / LEAST, 1))
        return np.asarray((np.rint(exact) if self.difficulty else np.ceil(exact)) + 1)


@stored_as("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """Training rows, with the answer that each would have had if it had been new. Agents count from 0."""

    agents: list[int]
    labels: np.ndarray = field(default_factory=lambda: np.empty(0))  # standardized values, or class numbers
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    outputs: list[np.ndarray] = field(default_factory=list)  # of those agents, if they are known
    weights: np.ndarray | None = None  # for how many training rows each stands
    chair: int | None = None  # an agent without which the fusion rank must answer, and has no such rows
    without_chair: np.ndarray = field(default_factory=lambda: np.empty(0))  # the others' misses at `LEVELS`

    @classmethod
    def of(
        cls, labels: np.ndarray, scores: np.ndarray, outputs: Outputs, weights: np.ndarray | None = None
    ) -> Calibration:
        """With as many of these rows as are worth keeping."""
        values = sum(z.shape[1] for z in outputs.values()) + scores.shape[1]
        most = min(max(MOST_VALUES // values, AMPLE_ROWS), MOST_ROWS, len(labels))
        rows = np.arange(most) * len(labels) // most
        return cls(
            sorted(outputs),
            labels.ravel()[rows],
            scores[rows],
            [outputs[agent][rows].astype(np.float32) for agent in sorted(outputs)],
            None if weights is None else weights[rows],
        )

    def chaired(self, chair: int, classes: int, combine: Combine) -> Calibration:
        """With the others' misses, if there are others. `combine` answers without the chair."""
        sizes: list[float | None] = []
        if others := [agent for agent in self.agents if agent != chair]:
            scale, scores = Scale(classes, 0, 1, np.zeros(1)), combine(self.outputs_of(others))
            sizes = list(map(Misses.of(misses_of(scale, scores, self.labels), self.weights).at, LEVELS))
        return replace(
            self, chair=chair, without_chair=np.array([size for size in sizes if size is not None])
        )

    def widths(self, team: Sequence[int], level: float, scale: Scale, combine: Combine) -> Widths | None:
        """For these agents' answers. None if these rows cannot tell."""
        if self.chair is not None and self.chair not in team:
            told = Misses(self.without_chair, np.array(LEVELS[: len(self.without_chair)])).at(level)
            return None if told is None or len(team) < len(self.agents) - 1 else Widths(told)
        known = self.outputs_of(team)
        if not len(self.labels) or set(team) != (set(known) if self.outputs else set(self.agents)):
            return None
        whole = self._widths(self.scores, self.outputs_of(self.agents), level, scale)
        if whole is None or len(team) == len(self.agents):
            return whole
        # Their combiner has seen these rows, so fewer agents could seem to do better than all.
        own = self._widths(combine(known), known, level, scale)
        return own and replace(own, usual=max(own.usual, whole.usual))

    def _widths(self, scores: np.ndarray, outputs: Outputs, level: float, scale: Scale) -> Widths | None:
        misses, difficulty, each = misses_of(scale, scores, self.labels), None, np.ones(len(scores))
        if not scale.classes and len(misses) >= FEWEST_ROWS:
            difficulty, each = Difficulty.learn(_signals(scores, outputs), misses, self.weights)
        usual = Misses.of(misses / each, self.weights).at(level)
        return None if usual is None else Widths(usual, difficulty)

    def outputs_of(self, team: Sequence[int]) -> Outputs:
        pairs = zip(self.agents, self.outputs, strict=False)
        return {agent: z.astype(float) for agent, z in pairs if agent in team}


def bounds(scale: Scale, scores: np.ndarray, steps: np.ndarray, constant: Misses, level: float) -> np.ndarray:
    """Each row's lower and upper bound, or whether each class is plausible.

    A row of 0 `steps` has no calibration. It gets what a constant needs, widened to hold its own answer.
    """
    limits, known = LEAST * np.exp2((steps - 1) / STEPS), steps[:, None] > 0
    if scale.classes:
        surprise, prior = _surprise(scale.probabilities(scores)), scale.probabilities(scale.prior[None])[0]
        falling = -np.sort(-prior)
        common = prior >= falling[(falling.cumsum()[:-1] < level).sum()]
        likeliest = surprise == surprise.min(axis=1, keepdims=True)
        return np.asarray(np.where(known, surprise <= limits[:, None], common) | likeliest)
    answers = scale.decode(scores)[:, None]
    ends = answers + scale.spread * np.outer(limits, [-1, 1])
    if not known.all():
        if (widest := constant.at(level)) is None:
            raise InputError(f"the training rows are too few for --interval {level:g}; ask for a lower share")
        low, high = scale.centre + scale.spread * widest * np.array([-1, 1])
        ends = np.where(known, ends, np.hstack([answers.clip(max=low), answers.clip(min=high)]))
    return np.asarray(ends if scale.floor is None else ends.clip(scale.floor))
