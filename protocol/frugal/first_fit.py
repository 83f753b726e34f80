"""An agent's fit to the labels, which costs no bytes, and the weights that one number from each suggests.

An agent calibrates its model on its own held-out outputs. That ties the size of its outputs to their
agreement with the labels, so a single number, its strength, gives both.
"""

from typing import NamedTuple

import numpy as np

from colonnade import Agent, Model, WeightedSum
from colonnade.fusion.stack import Goal
from colonnade.protocol.frugal import tuning as tuned
from colonnade.protocol.frugal.cells import means
from colonnade.protocol.frugal.labels import Known
from colonnade.scores import class_emphasis, indicators, log_odds, probabilities

_CALIBRATION_VALUES = 200_000


def origin(prior: np.ndarray, logistic: bool) -> np.ndarray:
    """The scores of a model that knows only the labels' mean."""
    return log_odds(prior.clip(1e-6, 1 - 1e-6)) if logistic else prior


def evidence(scores: np.ndarray, prior: np.ndarray | None, doubt: float = tuned.DOUBT) -> np.ndarray:
    """For classes, the log-odds that these scores add to the prior's. Without a prior, the scores."""
    if prior is None:
        return scores
    shares, prior = probabilities(scores), prior.clip(1e-6, 1 - 1e-6)
    ratio = np.log(doubt + (1 - doubt) * shares / prior)
    return ratio - np.log(doubt + (1 - doubt) * (1 - shares) / (1 - prior)) if len(prior) == 1 else ratio


def mean_evidence(cells: np.ndarray, outputs: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """In each cell. Of several classes, any that some of its rows favour stays likely."""
    if outputs.shape[1] == 1:
        return means(cells, outputs, weights)
    return np.log(means(cells, np.exp(outputs), weights).clip(tuned.DOUBT))


class FirstFit(NamedTuple):
    model: Model
    prior: np.ndarray | None  # of the classes
    start: np.ndarray  # the `origin`; a model of real values leaves it out
    held_out: np.ndarray  # scores, for the rows whose labels the agent has
    strength: float  # the share of variance explained, or for classes how far apart their mean log-odds lie

    @classmethod
    def fit(cls, me: Agent, known: Known) -> "FirstFit":
        folds = me.folds() if known.rows is None else me.folds()[known.rows]
        if known.rows is None and me.stops_early:
            model, held_out = me.best_alone  # the fit that the run is compared with, made once
        else:
            model, held_out = me.cross_fit(
                known.labels, known.rows, weights=known.weights, classify=True, folds=folds, stop_early=True
            )
        y = indicators(known.labels, me.classes) if me.classes else known.labels
        weights = known.weights if me.weights is None else me.weights
        # Weights of whole classes only shift the log-odds, which is for whoever combines to do.
        weights, favour = class_emphasis(y, weights) if me.classes else (weights, np.zeros(1))
        model, held_out, goal = model + -favour, held_out - favour, Goal.of(y, weights, bool(me.classes))
        held_out = goal.levelled(held_out, folds) if me.width == 1 else held_out
        some = slice(None, None, 1 + y.size * me.width // _CALIBRATION_VALUES)
        goal = goal.take(some)
        mean = goal.weights @ goal.y / len(goal.y)
        prior, start = mean if me.classes else None, origin(mean, goal.logistic)
        (slope,), offset = goal.weigh(held_out[None, some] - start, np.ones(1), start)
        shift = offset - slope * start
        useful = slope > 0 and goal.loss(slope * held_out[some] + shift) < goal.loss(0 * goal.y + start)
        if not useful:  # its outputs still show where a row lies, which may matter beside another agent's
            slope, shift = 1.0, np.zeros(me.width)
        shift = shift if me.classes else shift - start
        held_out, centred = slope * held_out + shift, goal.y - mean
        weighted = goal.weights[:, None] * centred
        strength = np.vdot(evidence(held_out[some], prior), weighted) / (np.vdot(centred, weighted) + 1e-100)
        return cls(slope * model + shift, prior, start + favour, held_out, max(float(strength), 0.0) * useful)


def guess(
    strengths: np.ndarray, start: np.ndarray, logistic: bool, overlap: float = tuned.OVERLAP
) -> WeightedSum:
    """The best weights for agents of these strengths.

    At an `overlap` of 0 the agents know independent things, and at 1 the weaker know nothing that the
    stronger do not. For classes the covariance is that within a class.
    """
    covariance = overlap * np.minimum.outer(strengths, strengths)
    if not logistic:  # agents that merely err independently still have the label in common
        covariance += min(2 * overlap, 1) * (1 - overlap) * np.outer(strengths, strengths)
    np.fill_diagonal(covariance, strengths)
    weights = np.linalg.solve(covariance + 1e-9 * np.eye(len(strengths)), strengths)
    return WeightedSum(weights * (strengths > 0), start, covariance, logistic)
