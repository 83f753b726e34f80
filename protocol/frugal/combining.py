"""What the chair makes of the descriptions that it holds. Nothing here costs a byte.

It weighs their values. Then it fits the labels again, with its learner, from its own columns and the others'
cells, and lays a smooth surface over what the sum leaves. Each is kept if held-out rows gain by it.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from colonnade import Agent, Codebook, Model, WeightedSum
from colonnade.fusion.stack import gram, mix
from colonnade.protocol.frugal import tuning as tuned
from colonnade.protocol.frugal.describing import Description
from colonnade.protocol.frugal.first_fit import guess
from colonnade.protocol.frugal.labels import Goal, RowSample
from colonnade.protocol.frugal.prediction import ChairAnswer, Layers, stabilized
from colonnade.protocol.frugal.surface import fit_surface


class Sum(NamedTuple):
    weights: WeightedSum
    scores: np.ndarray


def bits_of(descriptions: list[Description]) -> float:
    """The most that these cells take for a row, with a gap for each agent."""
    fewest: dict[int, int] = {}
    for each in descriptions:
        fewest[each.rank] = min(len(each.table), fewest.get(each.rank, len(each.table)))
    gaps = sum(math.log2(1 + 1 / count) - tuned.PART_BITS for count in fewest.values())
    return gaps + sum(math.log2(len(each.table)) + tuned.PART_BITS for each in descriptions)


def _valued(held: list[Description]) -> list[int]:
    """The places of those whose values count: not cells of columns, beside a fair rounding of their output.

    A cell's value comes from fits that saw its rows' labels, and a row's own output does not. Their
    difference would give the label away.
    """
    rounded = {(each.rank, each.fit): len(each.table) for each in held if not each.cuts_columns}
    return [
        place
        for place, each in enumerate(held)
        if not each.cuts_columns
        or rounded.get((each.rank, each.fit), 0) < min(tuned.FEWEST_FURTHER, len(each.table))
    ]


class Combining:
    def __init__(self, me: Agent, sample: RowSample, strengths: np.ndarray, start: np.ndarray) -> None:
        self.me, self.sample, self.strengths, self.start = me, sample, strengths, start

    def level(self, held: list[Description], most: float = np.inf) -> tuple[list[Description], Goal]:
        """The descriptions and the labels of the rows that all of them reach."""
        rows = int(min(most, *(len(each.cells) for each in held)))
        return [each.first(rows) for each in held], self.sample.goal(rows)

    def weigh(self, held: list[Description]) -> Sum:
        held, goal = self.level(held)
        channels, weights, used = np.array([each.values for each in held]), np.zeros(len(held)), _valued(held)
        guessed = self._guess([held[place] for place in used], channels[used], goal)
        weights[used], offset = goal.weigh(channels[used], guessed, self.start)
        summed = WeightedSum(weights, offset, gram(channels, goal.weights), goal.logistic)
        return Sum(summed, offset + mix(weights, channels))

    def _guess(self, held: list[Description], channels: np.ndarray, goal: Goal) -> np.ndarray:
        """From the strengths, at the overlap that suits the rows. A fit that replaced a first one has 1."""
        places = {each.rank - 1: place for place, each in enumerate(held) if not each.fit}
        agents, firsts, guesses = list(places), list(places.values()), []
        some = slice(tuned.JUDGED_ROWS // channels.shape[2] + tuned.LEAST_ROWS)
        few = goal.take(some)
        for overlap in tuned.OVERLAPS:
            weights = np.array([float(each.rank - 1 not in places) for each in held])
            weights[firsts] = guess(self.strengths[agents], self.start, goal.logistic, overlap).weights
            summed = mix(weights, channels[:, some])
            (scale,), offset = few.weigh(summed[None], np.ones(1), self.start)
            guesses.append((few.loss(offset + scale * summed), scale * weights))
        return min(guesses, key=lambda each: each[0])[1]

    def layers(self, held: list[Description], summed: Sum) -> tuple[Layers | None, np.ndarray]:
        """Those that gain, and the held-out scores with them."""
        (held, goal), scores = self.level(held), summed.scores
        layers = self._reading(held, summed)
        if (
            self.me.width > tuned.MANY_CLASSES
            or len(scores) < max(tuned.LEAST_ROWS, 2 * len(held))
            or all(each.rank == self.me.rank for each in held)
        ):
            return None, scores
        cells, values = [each.cells for each in held], [*(each.values for each in held), scores]
        learner, learned = self._learn(layers.features(cells, values))
        residual, hessian = goal.newton(scores)
        curve = fit_surface(layers.signals(cells, values), residual, (goal.weights * hessian)[:, None])
        channels, options = np.array([scores, learned, curve.held_out]), []
        for used in ([0], [0, 1], [0, 2], [0, 1, 2]):
            blend, offset = np.zeros(3), np.zeros(self.me.width)
            guessed = np.array([1 - 0.5 * (1 in used), 0.5, 1 - 0.5 * (1 in used)])
            blend[used], offset = goal.weigh(channels[used], guessed[used], offset)
            options.append(
                (goal.loss(offset + mix(blend, channels)) * (1 + tuned.LAYER_GAIN * len(used)), blend, offset)
            )
        _, blend, offset = min(options, key=lambda each: each[0])
        if not blend[1:].any():
            return None, scores
        kept = replace(
            layers, learner=learner if blend[1] else None, surface=curve.surface if blend[2] else None
        )
        return replace(kept, blend=blend - np.eye(3)[0], offset=offset), offset + mix(blend, channels)

    def _reading(self, held: list[Description], summed: Sum) -> Layers:
        """The descriptions of the agents that weigh most; and the sum, if that holds more than they do."""
        stakes = Counter[int]()
        for each, weight in zip(held, summed.weights.weights, strict=True):
            stakes[each.rank] += abs(weight) * each.values.std()
        read = sorted(range(len(held)), key=lambda i: (held[i].fit, -stakes[held[i].rank]))[: tuned.MOST_READ]
        located, valued = [i for i in read if held[i].cuts_columns], _valued(held)
        curved = [i for i in read if i in valued]
        curved += [-1] * (len(read) < len(held))
        # On fewer rows than its own model was fitted to, that model knows more than it could learn again.
        afresh = self.sample.whole and len(summed.scores) == len(self.sample)
        return Layers(
            located, [i for i in curved if i < 0 or not afresh or held[i].rank != self.me.rank], curved
        )

    def _learn(self, features: np.ndarray) -> tuple[Model, np.ndarray]:
        sample, rows = self.sample, len(features)
        return self.me.cross_fit(
            sample.labels[:rows],
            sample.rows[:rows],
            weights=sample.weights(rows),
            features=features,
            classify=True,
            folds=sample.folds[:rows],
            stop_early=True,
        )


class Merging:
    """Merges cells and drops trees until a row takes few enough bits: always what loses least for a bit.

    What coarser cells of an agent would lose is how far the chair's answer moves when each row takes its
    descriptions from another row in the same coarse cells. That needs no labels and no further fit.
    """

    def __init__(self, combining: Combining, held: list[Description]) -> None:
        self.me, self.held = combining.me, held
        summed = combining.weigh(held)
        self.weights, (self.layers, self.scores) = summed.weights, combining.layers(held, summed)
        judged, self.goal = combining.level(held, tuned.JUDGED_ROWS)
        self.rows = combining.sample.rows[: len(self.goal.y)]
        self.cells, self.values = [each.cells for each in judged], [each.values for each in judged]
        self.summed = summed.scores[: len(self.rows)]
        self.answers = self._answers([], np.arange(0))

    def within(self, bits: float, most_answers: int) -> list[Description]:
        """The answer takes the bits that keep its rounding small beside the error, and the cells the rest."""
        bits -= math.log2(next(self._fine_enough(most_answers), most_answers) + 1) + tuned.CODER_BITS
        own = [each for each in self.held if each.rank == self.me.rank]
        kept: dict[int, list[Description]] = {}
        for each in self.held:
            if each.rank != self.me.rank:
                kept.setdefault(each.rank, []).append(each)
        lost, steps = dict.fromkeys(kept, 0.0), dict[int, tuple[float, float, list[Description]]]()
        while kept and (excess := sum(map(bits_of, kept.values())) - bits) > 0:
            for rank in kept.keys() - steps.keys():
                options = ((self._loss(rank, fewer), fewer) for fewer in _coarser(kept[rank], excess))
                priced = [
                    ((loss - lost[rank]) / (bits_of(kept[rank]) - bits_of(fewer)), loss, fewer)
                    for loss, fewer in options
                ]
                steps[rank] = min(priced, key=lambda step: step[0])
            rank = min(steps, key=lambda rank: (steps[rank][0], rank))
            _, lost[rank], kept[rank] = steps.pop(rank)
            kept = {rank: theirs for rank, theirs in kept.items() if theirs}
            steps = (
                steps if excess > 2 * math.log2(tuned.COARSER) else {}
            )  # the last steps are no longer than needed
        return [*own, *(each for theirs in kept.values() for each in theirs)]

    def _fine_enough(self, most: int) -> Iterator[int]:
        scores, logistic = self.scores[: len(self.rows)], self.goal.logistic
        exact = self.weights.finish(scores)
        for levels in np.unique(np.geomspace(2, most, tuned.ANSWER_TRIALS).astype(int)).tolist():
            answer = ChairAnswer.by(Codebook.learn(stabilized(scores, logistic), levels), logistic)
            lost = np.square(answer.meaning(answer.rounded(scores)) - exact).sum()
            if lost <= tuned.ANSWER_NOISE * np.square(self.goal.y - exact).sum():
                yield levels

    def _loss(self, rank: int, coarse: list[Description]) -> float:
        order = np.lexsort([np.zeros(len(self.rows)), *(each.cells[: len(self.rows)] for each in coarse)])
        together = np.array([np.zeros(len(order)), *(each.cells[order] for each in coarse)])
        starts = np.flatnonzero(np.r_[True, np.diff(together).any(axis=0)])
        following, donors = np.arange(1, len(order) + 1), np.empty_like(order)
        following[np.r_[starts[1:], len(order)] - 1] = starts
        donors[order] = order[following]
        places = [place for place, each in enumerate(self.held) if each.rank == rank]
        moved = np.square(self._answers(places, donors) - self.answers).sum(axis=1)
        paired = self.goal.weights * (
            donors != np.arange(len(donors))
        )  # a row alone in its cells shows nothing
        return float(paired @ moved / (paired.sum() + 1e-9))

    def _answers(self, places: list[int], donors: np.ndarray) -> np.ndarray:
        """With the descriptions at these places taken from other rows."""
        cells, values, total = self.cells.copy(), self.values.copy(), self.summed
        for place in places:
            cells[place], values[place] = cells[place][donors], values[place][donors]
            total = total + self.weights.weights[place] * (values[place] - self.values[place])
        if self.layers:
            total = total + self.layers.of(self.me, cells, [*values, total], self.rows)
        return self.weights.finish(total)


def _coarser(theirs: list[Description], excess: float) -> Iterator[list[Description]]:
    """An agent's descriptions, with each in turn a step coarser, and each small one left out."""
    for place, each in enumerate(theirs):
        count = min(int(len(each.table) / 2 ** min(math.log2(tuned.COARSER), excess)), len(each.table) - 1)
        if count > 1:
            yield [*theirs[:place], each.cut_to(count), *theirs[place + 1 :]]
        if count < tuned.FEWEST_FURTHER:
            yield [*theirs[:place], *theirs[place + 1 :]]
