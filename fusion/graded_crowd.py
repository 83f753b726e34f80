"""A crowd whose cells are drawn towards a smooth model where they are thin.

- The smooth model is a logistic regression on the machines' graded votes.
- A cell is one pattern of the classes that the machines favour. For two classes, each machine's grades may be
  cut into further bands, so that a rare class has cells too.
- A cell multiplies a class's smooth probability by (observed + pull) / (expected + pull): the known outcomes
  of that class in the cell, against those that the smooth model expects there. So a thick cell speaks for
  itself, a thin one changes little, and rows of one cell are still ranked.
- A row whose cell has too few known outcomes sets aside the vote of the machine of least weight, then the
  next, until it has enough.
- The bands and the pull are chosen by leave-one-out, and the cells change nothing unless their gain is clear.

Its votes are graded: a machine's log-odds as small whole numbers, on a grid that is a start and a step.

- For two classes a vote is one grade: the step of an even grid in which the log-odds lie. The grid has an
  edge at even odds wherever it reaches them.
- For more, a vote has a grade for each class: 0 for the likeliest, and for the others the steps by which they
  trail it, rounded up.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from colonnade.fusion.combiners import Combiner, Outputs, Verdict, WeightedSum
from colonnade.fusion.stack import gram, mix, weigh
from colonnade.plugins import stored_as
from colonnade.scores import class_emphasis, decide, indicators, log_loss, probabilities

BANDS = (1, 3, 6)  # of equally many rows, into which a machine's grades may be cut
PULLS = (1, 4, 16, 64)  # in known outcomes
EVIDENCE = 2  # standard errors by which the cells must lower the log-loss
REACH = 12  # of log-odds, either side of the usual: a machine that claims more is not believed
FINEST = 0.01  # step
OUTLYING = 0.001  # the share of the scores at each end that a grid need not cover


@stored_as("smoothed crowd")
@dataclass(eq=False)
class SmoothedCrowd(Combiner):
    """Make one with `smoothed_crowd`. The last machine may be the host's forest."""

    grids: np.ndarray  # (machines, 2)
    centres: np.ndarray  # (machines, width): the mean log-odds
    smooth: WeightedSum  # of the centred log-odds
    cuts: list[np.ndarray]  # for two classes, the log-odds at which each machine's bands meet
    patterns: np.ndarray  # (cells, machines): bands, or for more than two classes the favoured ones
    counts: np.ndarray  # (cells, classes): the known outcomes
    host: int | None
    min_support: int
    pull: float | None = None  # None where the cells change nothing
    observed: np.ndarray | None = None  # as `counts`, by the rows' weights
    expected: np.ndarray | None = None
    emphasis: np.ndarray | None = None  # the factor by which the rows' weights favour each class

    details = ("support", "distance")

    @property
    def machines(self) -> int:
        return len(self.grids)

    def combine(self, outputs: Outputs) -> Verdict:
        scores = {i: log_odds_of(grades, self.grids[i]) for i, grades in outputs.items()}
        shares = _every_class(self.smooth.combine({i: z - self.centres[i] for i, z in scores.items()}))
        heeded = [i for i in _by_weight(self.smooth) if i in scores]
        votes = np.column_stack([_band(scores[i], self.cuts[i]) for i in heeded])
        tables = [self.counts.sum(axis=1, keepdims=True)]
        if self.observed is not None and self.expected is not None:
            tables += [self.observed, self.expected]
        (support, *pooled), distance = _pooled(
            self.patterns[:, heeded], tables, votes, max(self.min_support, 1)
        )
        if self.pull is not None:
            shares = _corrected(shares, pooled[0], pooled[1], self.pull)
        if self.emphasis is not None:
            shares = shares * self.emphasis / (shares @ self.emphasis)[:, None]
        details = {"support": support[:, 0].astype(np.int64), "distance": distance}
        return Verdict(shares[:, int(shares.shape[1] == 2) :], shares.argmax(axis=1), details)

    def describe(self) -> dict[str, object]:
        facts = {"combiner": "graded crowd", "machines": self.machines, "cells": len(self.counts)}
        return facts | {"machine_weights": self.smooth.weights.tolist(), "pull": self.pull}

    def cell_table(self, agents: list[str], classes: list[str]) -> tuple[list[str], np.ndarray]:
        """For two classes `from_NAME` is where the machine's band starts, as the second's probability."""
        machines, names = [*agents, "synthetic"][: self.machines], np.array(classes, object)
        header = [*(f"vote_{name}" for name in machines), *(f"count_{name}" for name in classes)]
        if len(classes) > 2:
            return header, np.hstack([names[self.patterns], self.counts])
        bands = zip(self.cuts, self.patterns.T, strict=True)
        starts = np.column_stack([np.r_[-np.inf, cuts][band] for cuts, band in bands])
        columns = [names[(starts >= 0).astype(int)], self.counts, (0.5 + np.tanh(starts / 2) / 2).round(6)]
        return [*header, *(f"from_{name}" for name in machines)], np.hstack(columns)


def smoothed_crowd(
    grades: list[np.ndarray],
    grids: np.ndarray,
    outcomes: np.ndarray,
    classes: int,
    weights: np.ndarray | None = None,
    host: int | None = None,
    min_support: int = 0,
) -> SmoothedCrowd:
    """From each machine's grades for rows of known `outcomes`, which have these `weights`."""
    scores = np.array([log_odds_of(*machine) for machine in zip(grades, grids, strict=True)])
    centres, y = scores.mean(axis=1), indicators(outcomes, classes)
    weights, shift = class_emphasis(y, weights)
    emphasis = _every_class(probabilities(shift[None]))[0] if shift.any() else None
    smooth, shares = _regression(scores - centres[:, None], centres.mean(axis=0) - shift, y, weights)
    seen, due = weigh(_every_class(y), weights), weigh(shares, weights)
    order, least = _by_weight(smooth), max(min_support, 1)

    def losses(found: np.ndarray) -> np.ndarray:
        return -seen.sum(axis=1) * np.log(found[np.arange(len(y)), outcomes] + 1e-12)

    def candidates() -> Iterator[tuple[float, SmoothedCrowd]]:
        for bands in BANDS if classes == 2 else BANDS[:1]:
            cuts = [_cuts(z, grid[1], bands) for z, grid in zip(scores, grids, strict=True)]
            votes = np.column_stack([_band(*machine) for machine in zip(scores, cuts, strict=True)])
            patterns, cell = np.unique(votes, axis=0, return_inverse=True)
            counts, observed, expected = (_sums(cell.ravel(), part) for part in (_every_class(y), seen, due))
            plain = SmoothedCrowd(
                grids, centres, smooth, cuts, patterns, counts.astype(np.int64), host, min_support
            )
            yield 0.0, plain
            tables = [counts.sum(axis=1, keepdims=True), observed, expected]
            (_, others_seen, others_due), _ = _pooled(patterns[:, order], tables, votes[:, order], least + 1)
            for pull in PULLS:
                gains = losses(shares) - losses(
                    _corrected(shares, others_seen - seen, others_due - due, pull)
                )
                if gains.sum() > EVIDENCE * np.sqrt(gains @ gains):
                    yield gains.sum(), replace(plain, pull=pull, observed=observed, expected=expected)

    return replace(max(candidates(), key=lambda candidate: candidate[0])[1], emphasis=emphasis)


def _regression(
    scores: np.ndarray, mean: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> tuple[WeightedSum, np.ndarray]:
    """A logistic regression with a weak pull towards the machines' plain average, and its probabilities.

    It is the model of `stack`, whose Newton steps would need memory for the square of the classes.
    """
    from scipy.optimize import minimize

    count, rows = scores.shape[:2]
    size = np.r_[scores.std(axis=(1, 2)) + 0.1, np.ones(len(mean))]  # for steps of like length
    prior = np.r_[np.full(count, 1 / count), mean]

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        theta = scaled / size
        total, moved = mix(theta[:count], scores) + theta[count:], theta - prior
        excess = weigh(probabilities(total) - y, weights)
        slope = np.r_[scores.reshape(count, -1) @ excess.ravel(), excess.sum(axis=0)] + moved
        loss = weigh(log_loss(total, y)[:, None], weights).sum() + moved @ moved / 2
        return loss / rows, slope / size / rows

    theta = minimize(objective, prior * size, jac=True, method="L-BFGS-B", options={"maxiter": 200}).x / size
    smooth = WeightedSum(theta[:count], theta[count:], gram(scores, weights), logistic=True)
    return smooth, _every_class(smooth.combine(dict(enumerate(scores))))


def _every_class(shares: np.ndarray) -> np.ndarray:
    return np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares


def _by_weight(smooth: WeightedSum) -> list[int]:
    """The machines, from the one that moves the smooth model most."""
    assert smooth.gram is not None
    return np.argsort(-(smooth.weights**2) * smooth.gram.diagonal(), kind="stable").tolist()


def _cuts(scores: np.ndarray, step: float, bands: int) -> np.ndarray:
    """Edges between grades. Even odds are always one, so that all of a band favours one class."""
    if scores.shape[1] > 1:
        return np.empty(0)
    quantiles = np.quantile(scores, np.arange(1, bands) / bands, method="lower")
    return np.unique(np.r_[0, step * np.round(quantiles / step + 0.5)])


def _band(scores: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    return (np.searchsorted(cuts, scores[:, 0]) if scores.shape[1] == 1 else decide(scores)).astype(np.int16)


def _corrected(shares: np.ndarray, observed: np.ndarray, expected: np.ndarray, pull: float) -> np.ndarray:
    odds = shares * (observed + pull) / (expected + pull)
    return odds / odds.sum(axis=1, keepdims=True)


def _sums(group: np.ndarray, table: np.ndarray) -> np.ndarray:
    return np.column_stack([np.bincount(group, column) for column in table.T])


def _pooled(
    patterns: np.ndarray, tables: list[np.ndarray], votes: np.ndarray, least: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """Each table's sum over the cells that agree with a row's first votes, and the votes set aside.

    A row heeds as many votes as leave it `least` known outcomes, which the first table counts.
    """
    cells, machines = patterns.shape
    groups = [np.zeros(cells, np.intp)]  # of the cells, by each number of votes
    group, heeded, both = (
        np.zeros(len(votes), np.intp),
        np.zeros(len(votes), np.int64),
        np.vstack([patterns, votes]),
    )
    joint, kinds = np.zeros(len(both), np.intp), int(both.max()) + 1
    for machine in range(machines):
        joint = np.unique(joint * kinds + both[:, machine], return_inverse=True)[1]
        enough = np.bincount(joint[:cells], tables[0][:, 0], joint.max() + 1)[joint[cells:]] >= least
        if not enough.any():
            break
        groups.append(joint[:cells].copy())
        group[enough], heeded[enough] = joint[cells:][enough], machine + 1
    sums = [np.empty((len(votes), table.shape[1])) for table in tables]
    for depth in np.unique(heeded):
        for found, table in zip(sums, tables, strict=True):
            found[heeded == depth] = _sums(groups[depth], table)[group[heeded == depth]]
    return sums, machines - heeded


def grid_for(scores: np.ndarray, levels: int) -> tuple[float, float]:
    if scores.shape[1] > 1:
        widest = np.quantile(scores.max(axis=1, keepdims=True) - scores, 1 - OUTLYING)
        return 0.0, max(min(float(widest), REACH) / (levels - 1), FINEST)
    low, high = np.quantile(scores, [OUTLYING, 1 - OUTLYING]).clip(-REACH, REACH)
    step = max(float(high - low) / (levels - 1), FINEST)
    return step * float(np.floor(low / step)), step


def grades_of(steps: np.ndarray, levels: int) -> np.ndarray:
    """The grades of log-odds that are given in steps from a grid's start."""
    grades = np.floor(steps) if steps.shape[1] == 1 else np.ceil(steps.max(axis=1, keepdims=True) - steps)
    return grades.clip(0, levels - 1).astype(np.uint8)


def log_odds_of(grades: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """The middle of each grade's step; for more than two classes, centred in each row."""
    start, step = grid
    if grades.shape[1] == 1:
        return start + step * (grades + 0.5)
    behind = step * np.maximum(grades - 0.5, 0)
    return behind.mean(axis=1, keepdims=True) - behind
