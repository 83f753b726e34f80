"""What an agent can do for the chair. The chair calls the same methods on itself, and pays nothing for those.

Every output for a row of the sample comes from a fit that did not see that row, so no rows are set aside for
validation. Signal 0 is the agent's main one, which goes into the weighted sum. Later ones are factors.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from colonnade import Agent, Model
from colonnade.protocol.frugal.labels import Known
from colonnade.protocol.frugal.parts import Adviser, AgentShare, SecondModel, Signal, evidence
from colonnade.protocol.frugal.sample import SampleRows
from colonnade.protocol.frugal.strength import origin, strength
from colonnade.protocol.frugal.tuning import EVIDENCE
from colonnade.protocol.frugal.weighing import Goal, newton_step, significance, weigh
from colonnade.scores import indicators

CALIBRATION_VALUES = 200_000  # more would not move two numbers
MANY_AGENTS = 32
PROBE_ROWS = (4, 32)  # a fit to so few is a coarse function of the columns, whatever their labels


class FirstFit(NamedTuple):
    """An agent's calibrated fit to all the labels that it has, which costs no bytes."""

    model: Model
    prior: np.ndarray | None  # of the classes
    start: np.ndarray
    held_out: np.ndarray  # scores
    strength: float

    @classmethod
    def fit(cls, me: Agent, known: Known) -> "FirstFit":
        folds = me.folds() if known.rows is None else me.folds()[known.rows]
        if known.rows is None and me.stops_early:  # the same fit, which the run is to be compared with
            model, held_out = me.best_alone
        else:
            model, held_out = me.cross_fit(
                known.labels, known.rows, weights=known.weights, classify=True, folds=folds, stop_early=True
            )
        y = indicators(known.labels, me.classes) if me.classes else known.labels
        weights = known.weights if me.weights is None else me.weights
        goal = Goal.of(y, np.ones(len(y)) if weights is None else weights, bool(me.classes))
        held_out, some = (
            goal.levelled(held_out, folds),
            slice(None, None, 1 + y.size * me.width // CALIBRATION_VALUES),
        )
        goal = Goal.of(y := y[some], goal.weights[some], goal.logistic)
        mean = goal.weights @ y / len(y)
        prior, start = mean if me.classes else None, origin(mean, goal.logistic)
        (slope,), offset = weigh(held_out[None, some] - start, goal, np.ones(1), start)
        shift = offset - slope * start
        if slope <= 0 or goal.loss(slope * held_out[some] + shift) >= goal.loss(np.tile(start, (len(y), 1))):
            slope, shift = 0.0, start
        shift = shift if me.classes else shift - start
        held_out = slope * held_out + shift
        return cls(
            slope * model + shift,
            prior,
            start,
            held_out,
            strength(evidence(held_out[some], prior), y, goal.weights) * bool(slope),
        )

    def share(self, me: Agent, answers: bool = True) -> AgentShare:
        return AgentShare(
            len(me.agents), self.model, self.prior, [Signal(1.0, Model.zero(me.width))] * answers
        )


class Role(NamedTuple):
    """What an agent does at prediction."""

    signals: list[int]  # that it sends
    to_chair: bool = False
    reads_context: bool = False

    def words(self) -> list[int]:
        """Nothing for the commonest: its main signal, to the chair."""
        words = [self.to_chair + 2 * self.reads_context, *self.signals]
        return [] if words == [1, 0] else words

    @classmethod
    def of(cls, words: list[int]) -> "Role":
        flags, *signals = words or [1, 0]
        return cls(signals, bool(flags & 1), bool(flags & 2))


class AgentFits:
    def __init__(self, me: Agent, known: Known, own: FirstFit) -> None:
        self.me, self.own, self.sample = me, own, SampleRows(me, known)
        self.signals = [Signal(1.0, Model.zero(me.width))]
        self._scores = own.held_out[self.sample.places]
        self._own = evidence(self._scores, own.prior)
        self._further = [np.zeros((0, me.width))]  # each signal's, for the rows that it was fitted to
        self._in_context: Adviser | SecondModel | None = None

    def show(self, signal: int, start: int, stop: int) -> np.ndarray:
        fitted, (own, model) = self._further[signal], (self.signals[signal].own, self.signals[signal].further)
        if len(fitted) < stop:
            fitted = np.vstack([fitted, self.me.outputs(model, self.sample.rows[len(fitted) : stop])])
        return own * self._own[start:stop] + fitted[start:stop]

    def refit(self, residual: np.ndarray, weight: float) -> np.ndarray | None:
        """A better main signal, of weight 1, given what the sum leaves with the old one at `weight`."""
        if not self.me.regresses:
            return None
        rows, goal = len(residual), self.sample.goal(len(residual))
        bend, main = goal.bend(residual), self.show(0, 0, rows)
        if rows == self.sample.labelled:  # so it can start afresh, and be rid of its earlier fits' noise
            target = residual / bend + weight * main
        else:  # its own error has mean zero given its columns, so taking that out takes out only noise
            error = goal.residual(self._scores[:rows] + (0 if goal.logistic else self.own.start))
            target = (residual - error * np.vdot(error, residual) / (np.vdot(error, error) + 1e-100)) / bend
        model, outputs = self._fit(target, bend[:, 0])
        centre = np.average(outputs, axis=0, weights=goal.weights * bend[:, 0] + 1e-100)
        outputs, root = outputs - centre, np.sqrt(goal.weights[:, None] * bend)
        old, new, wanted = ((root * each).ravel() for each in (main, outputs, residual / bend))
        novel = new - old * (old @ new) / (old @ old + 1e-100)
        # A mix of old and new is fitted to the folds' noise too, and among many agents that adds up to much.
        afresh = rows == self.sample.labelled
        harm = np.square(wanted + weight * old - new).sum() / (wanted @ wanted + 1e-100) - 1
        if afresh and len(self.me.agents) > MANY_AGENTS and harm < EVIDENCE**2 / rows:
            more, step = -weight, 1.0
        elif significance(wanted.reshape(rows, -1), novel.reshape(rows, -1)) > EVIDENCE / (
            4 if afresh else 1
        ):
            more, step = newton_step(np.array([main, outputs]), goal, residual)
        else:
            return None
        keep, before = float(weight + more), self.signals[0]
        self.signals[0] = Signal(keep * before.own, keep * before.further + step * (model + -centre))
        self._further[0] = keep * (main - before.own * self._own[:rows]) + step * outputs
        return self.show(0, 0, rows)

    def factor(self, target: np.ndarray) -> np.ndarray | None:
        """A further signal, fitted to a target."""
        return self._add(*self._fit(target, 1.0)) if self.me.regresses else None

    def probe(self, stop: int) -> np.ndarray | None:
        """A further signal that needs no target: a fit to its own errors on the last few rows."""
        if not self.me.regresses:
            return None
        # Boosted trees follow every row that they see, and so are coarse only on the very fewest.
        for count in PROBE_ROWS if self.me.stops_early else PROBE_ROWS[1:]:
            few = slice(-count, None)
            errors = Goal(self.sample.y[few], np.ones(count), bool(self.me.classes)).residual(
                self._scores[few]
            )
            # Classes err by much the same on every row, so unequal shares of the errors tell the rows apart.
            model = self.me.fit(errors * np.linspace(0, 1, len(errors))[:, None], self.sample.rows[few])
            if (values := self._add(model, self.me.outputs(model, self.sample.rows[:stop]))) is not None:
                return values
        return None

    def second_fit(self, context: list[np.ndarray]) -> np.ndarray:
        """The chair's fit to the labels from its own columns and the others' signals."""
        rows, sample = len(context[0]), self.sample
        # On fewer rows than its main signal was fitted to, that signal knows more than it could learn again.
        main = self.signals[0] if rows < sample.labelled else None
        model, outputs = self.me.cross_fit(
            sample.labels[:rows],
            sample.rows[:rows],
            weights=sample.weights(rows),
            features=np.hstack([*context, self.show(0, 0, rows)] if main else context),
            classify=True,
            folds=sample.folds[:rows],
            stop_early=True,
        )
        self._in_context = SecondModel(model, main)
        return evidence(outputs, self.own.prior)

    def advise(self, context: list[np.ndarray]) -> np.ndarray | None:
        """A correction to the chair's scores, which come last in the context, if the rows bear one out."""
        if not self.me.regresses:
            return None
        goal = self.sample.goal(len(context[0]))
        residual = goal.residual(context[-1])
        bend = goal.bend(residual)
        # With the others' signals for every row it starts afresh, since a fit to what the scores leave
        # stops before it has found an interaction.
        afresh = len(context) > 1 and len(residual) == self.sample.labelled
        reads, undone = (context[:-1], context[-1]) if afresh else (context, 0.0)
        model, outputs = self._fit(residual / bend + undone, bend[:, 0], np.hstack(reads))
        centre = np.average(outputs - undone, axis=0, weights=goal.weights * bend[:, 0] + 1e-100)
        advice = outputs - undone - centre
        if significance(goal.weights[:, None] * residual, advice) < EVIDENCE:
            return None
        self._in_context = Adviser(model + -centre, len(context), afresh)
        return advice

    def share(self, role: Role, chair: int) -> AgentShare:
        return replace(
            self.own.share(self.me),
            signals=[self.signals[i] for i in role.signals],
            chair=chair * role.to_chair,
            in_context=self._in_context if role.reads_context else None,
        )

    def _fit(
        self, target: np.ndarray, weights: np.ndarray | float, further: np.ndarray | None = None
    ) -> tuple[Model, np.ndarray]:
        rows, sample = len(target), self.sample
        weights, folds = weights * sample.weights(rows), sample.folds[:rows]
        model, outputs = self.me.cross_fit(
            target, sample.rows[:rows], weights=weights, features=further, folds=folds, stop_early=True
        )
        return model, Goal.of(target, weights * sample.user_weights(rows), False).levelled(outputs, folds)

    def _add(self, model: Model, outputs: np.ndarray) -> np.ndarray | None:
        centre, spread = outputs.mean(axis=0), float(np.sqrt(outputs.var(axis=0).mean()))
        if spread < 1e-9:
            return None
        self.signals.append(Signal(0.0, (model + -centre) * (1 / spread)))
        self._further.append((outputs - centre) / spread)
        return self._further[-1]
