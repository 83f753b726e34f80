"""What the chair makes of the descriptions that it holds. Nothing here costs a byte.

It weighs their outputs. Then it corrects that sum. Its learner fits the labels afresh, from its own columns
and the others' boxes. A forest and a kernel ridge regression read the outputs too, and fit what the sum
leaves. Held-out rows blend the four.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from colonnade import Agent, Forest, Fusion, Model, WeightedSum
from colonnade.fusion.kernel_ridge import kernel_ridge
from colonnade.fusion.stack import Goal, gram, mix
from colonnade.protocol.frugal import tuning as tuned
from colonnade.protocol.frugal.cells import Ranks, means
from colonnade.protocol.frugal.describing import Description
from colonnade.protocol.frugal.first_fit import guess
from colonnade.protocol.frugal.labels import RowSample
from colonnade.protocol.frugal.prediction import Corrections
from colonnade.scores import class_emphasis

OVERLAPS = (tuned.OVERLAP, 0.0, 0.01, 0.03, 0.1, 0.25, 0.75, 0.95)  # that are tried
LEAST_ROWS = 32  # that corrections are fitted to
STAKE_ROWS = 128  # on which an agent's stake in them is measured


class Fitted(NamedTuple):
    weights: WeightedSum
    scores: np.ndarray  # held out
    corrections: Corrections | None = None


@dataclass(frozen=True, eq=False)
class Combining:
    me: Agent | Fusion
    sample: RowSample
    goal: Goal  # of the rows that the descriptions have
    shift: np.ndarray | float  # of the log-odds, from those rows' classes to all rows' and their weights
    strengths: np.ndarray  # by agent from 0
    start: np.ndarray  # on those rows
    ranks: Ranks | None  # of the chair's own columns

    @classmethod
    def of(
        cls,
        me: Agent | Fusion,
        sample: RowSample,
        rows: int,
        strengths: np.ndarray,
        start: np.ndarray,
        ranks: Ranks | None,
    ) -> "Combining":
        """A rare class's few rows must not seem many, so the weights of whole classes are taken apart."""
        goal = sample.goal(rows)
        within, shift = class_emphasis(goal.y, goal.weights) if goal.logistic else (goal.weights, 0.0)
        return cls(me, sample, Goal.of(goal.y, within, goal.logistic), shift, strengths, start - shift, ranks)

    def weigh(self, held: list[Description]) -> Fitted:
        channels = np.array([each.values for each in held])
        # In standard units, so that an agent which is weak alone may turn out to matter as much as any.
        sizes = np.sqrt(channels.var(axis=1).sum(axis=1)) + 1e-9
        weights, offset = self.goal.weigh(
            channels / sizes[:, None, None], self._guess(held, channels) * sizes, self.start
        )
        weights = weights / sizes
        summed = WeightedSum(
            weights, offset + self.shift, gram(channels, self.goal.weights), self.goal.logistic
        )
        return Fitted(summed, summed.offset + mix(weights, channels))

    def _guess(self, held: list[Description], channels: np.ndarray) -> np.ndarray:
        """From the strengths, at the overlap that suits the rows."""
        some = slice(tuned.JUDGED_ROWS // channels.shape[2] + LEAST_ROWS)
        few, strengths, guesses = self.goal.take(some), self.strengths[[each.rank - 1 for each in held]], []
        for overlap in OVERLAPS:
            weights = guess(strengths, self.start, few.logistic, overlap).weights
            summed = mix(weights, channels[:, some])
            (scale,), offset = few.weigh(summed[None], np.ones(1), self.start)
            guesses.append((few.loss(offset + scale * summed), scale * weights))
        return min(guesses, key=lambda each: each[0])[1]

    def most_telling(self, held: list[Description], weights: WeightedSum, count: int) -> list[int]:
        """The places of the chair's own, and of so many in all."""
        own = [place for place, each in enumerate(held) if each.rank == self.me.rank]
        return weights.most_telling(list(range(len(held))), count, own)

    def stakes(self, held: list[Description], fitted: Fitted) -> np.ndarray | None:
        """The share of the corrections' square by which they change without each agent's description."""
        if not (corrections := fitted.corrections):
            return None
        rows = self.sample.rows[: min(len(fitted.scores), STAKE_ROWS)]
        cells, values = (
            [each.symbols[: len(rows)] for each in held],
            [each.values[: len(rows)] for each in held],
        )

        def without(absent: int) -> np.ndarray:
            theirs = [np.full_like(own, -1) if place == absent else own for place, own in enumerate(cells)]
            summed = fitted.weights.total({at: own for at, own in enumerate(values) if at != absent})
            told = [own * (place != absent) for place, own in enumerate(values)]
            return corrections.of(self.me, theirs, [*told, summed], rows)

        whole, stakes = without(len(held)), np.full(len(held), 1 / len(held))
        for place in corrections.read:
            stakes[place] = np.square(without(place) - whole).mean() / (np.square(whole).mean() + 1e-100)
        return np.where([each.rank == self.me.rank for each in held], 1, stakes + 1e-9)

    def fit(self, held: list[Description]) -> Fitted:
        """With corrections, if held-out rows gain by them."""
        me, goal, (weights, summed, _) = self.me, self.goal, self.weigh(held)
        rows = self.sample.rows[: len(summed)]
        read = self.most_telling(held, weights, tuned.MOST_READ)[: tuned.MOST_READ]
        if (
            me.width > tuned.MOST_CLASSES
            or len(rows) < LEAST_ROWS
            or all(each.rank == me.rank for each in held)
        ):
            return Fitted(weights, summed)
        residual, hessian = goal.newton(summed - self.shift)
        boxes = [held[place].boxes for place in read]
        corrections = Corrections(read, boxes, self.ranks, _spread(summed, residual, goal))
        values = [*(each.values for each in held), summed]
        features, wider = corrections.features(me, [each.symbols for each in held], values, rows)
        folds = me.folds(count=5 if len(rows) <= tuned.TREE_ROWS else 3)[rows]
        scale, counted = np.interp(summed, *corrections.spread), goal.weights * hessian
        with ThreadPoolExecutor(1) as beside:  # the other agents are waiting, so a core is free
            growing = beside.submit(_forest, me, wider, residual / scale, counted, me.folds(count=10)[rows])
            labels, drawn = self.sample.labels[: len(rows)], self.sample.weights(len(rows))
            learner, learned = me.cross_fit(
                labels, rows, weights=drawn, features=features, classify=True, folds=folds, stop_early=True
            )
            smooth, of_smooth = kernel_ridge(wider, residual / scale, counted, folds)
            forest, of_forest = growing.result()
        channels = np.array([summed - self.shift, learned - summed, scale * of_forest, scale * of_smooth])
        blend, offset, scores = _blend(goal, channels)
        if goal.loss(scores) > (1 - tuned.LEAST_GAIN) * goal.loss(channels[0]):
            return Fitted(weights, summed)
        of_residual = blend[2] * Model.of(forest, me.width) + blend[3] * Model.of(smooth, me.width)
        fits = {
            "learner": blend[1] * learner + offset + (1 - blend[0]) * self.shift,
            "of_residual": of_residual,
        }
        return Fitted(
            weights, scores + self.shift, replace(corrections, share=blend[0] - blend[1] - 1, **fits)
        )


def _blend(goal: Goal, channels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights of the sum and its three corrections, an offset, and their scores.

    Where there are rows enough to show that one earns little it gets no weight, and so takes no time later.
    """

    def of(kept: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        blend, guess = np.zeros(4), np.array([1, *[1 / 3] * 3])
        blend[kept], offset = goal.weigh(channels[kept], guess[kept], np.zeros(channels.shape[2]))
        return blend, offset, offset + mix(blend, channels)

    best = of(np.ones(4, bool))
    for part in (2, 3, 1) if len(goal.y) > tuned.JUDGED_ROWS else ():  # the slowest first
        fewer = of((best[0] != 0) & (np.arange(4) != part))
        best = fewer if goal.loss(best[2]) > (1 - tuned.LEAST_GAIN / 2) * goal.loss(fewer[2]) else best
    return best


def _spread(summed: np.ndarray, residual: np.ndarray, goal: Goal) -> np.ndarray:
    """Values of the sum, above the residual's size there. Where causes multiply, it grows with the sum."""
    if goal.logistic:
        return np.ones((2, 1))
    borders = np.quantile(summed, np.arange(1, 6) / 6)
    groups = np.unique(borders.searchsorted(summed[:, 0]), return_inverse=True)[1]
    sizes = np.sqrt(means(groups, np.square(residual), goal.weights)[:, 0])
    return np.array([means(groups, summed)[:, 0], sizes / (sizes.mean() + 1e-100) + 0.05])


def _forest(
    me: Agent | Fusion, X: np.ndarray, target: np.ndarray, weights: np.ndarray, folds: np.ndarray
) -> tuple[Forest, np.ndarray]:
    """Extra trees, each without four folds in ten; and each row's output from those that did not see it."""
    from sklearn.tree import ExtraTreeRegressor

    random, X = me.random("forest"), X.astype(np.float32)
    trees, sums, counts = [], np.zeros(target.shape), np.zeros((len(X), 1))
    for number in range(tuned.TREES):
        held = np.isin(folds, random.permutation(10)[:4])
        kept = random.permutation(np.flatnonzero(~held | held.all()))[: tuned.TREE_ROWS]
        tree = ExtraTreeRegressor(max_features=0.5, min_samples_leaf=2, max_depth=24, random_state=number)
        trees.append(tree.fit(X[kept], target[kept], weights[kept] + 1e-9))
        sums[held] += tree.tree_.predict(X[held]).reshape(-1, target.shape[1])
        counts[held] += 1
    return Forest.of_trees(trees), sums / counts.clip(1)
