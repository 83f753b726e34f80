"""What comes with an answer: its reasons, its interval, and word of drift. None of it changes the answer.

The party that combines works them out from what it holds. If that is an agent, the chair, it sends reasons
and intervals to the fusion rank as prediction traffic. Word of drift only measures, and is `monitor`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from colonnade.errors import InputError
from colonnade.fusion.combiners import Outputs, Verdict
from colonnade.protocol.predict import intervals, reasons
from colonnade.protocol.predict.drift import Drift
from colonnade.protocol.predict.intervals import Calibration
from colonnade.protocol.predict.parts import (
    AgentPart,
    Blend,
    FusionPart,
    Prediction,
    assembled,
    chair_of,
    chair_rank,
    is_masked,
    takes_part,
    teams,
)
from colonnade.protocol.session.job import Scale
from colonnade.protocol.wire import F32, F64, FUSION, Kind, Link, Rounded

# Whether reasons are wanted, the level, the blend's share or -1, the floor, the stray chance, and the prior.
TERMS = Kind("what to explain", "down", "scalars", codec=F64)
REASONS = Kind("reasons", "up", "scalars", codec=F32)
BOUNDS = Kind("intervals", "up", "scalars")
DRIFTED = Kind("drift", "up", "control")  # each agent that has newly drifted, and the row from which
KINDS = (TERMS, REASONS, BOUNDS, DRIFTED)

# Scores from a team's outputs for these rows of the exchange or, with None, for those of its calibration.
Combine = Callable[[Outputs, np.ndarray | None], np.ndarray | Verdict]
_NO_FLOOR = -1e300
UNCALIBRATED = (
    "--interval needs answers for training rows that the model has not seen, and this one has none: its "
    "protocol judges fits in sample, it has masks or noise, its budget bought no rows, or an earlier release "
    "stored it. Train again with --calibration 0.1, which keeps that share of the training rows back"
)


class Wanted(NamedTuple):
    reasons: bool = False
    level: float | None = None  # of intervals
    drift: bool = False  # from a chair; the fusion rank always looks

    @property
    def columns(self) -> bool:
        return self.reasons or self.level is not None


def check(wanted: Wanted, part: FusionPart, agents: int) -> None:
    """Refuse what this model cannot give."""
    if wanted.reasons and is_masked(part):
        raise InputError("--reasons would show each agent's share of a sum, which --masked is there to hide")
    if wanted.reasons and agents > reasons.MOST_AGENTS:
        raise InputError(f"--reasons takes at most {reasons.MOST_AGENTS} agents, and the run has {agents:,}")
    if wanted.level is not None and not 0 < wanted.level < 1:
        raise InputError(f"--interval is a share between 0 and 1, such as 0.9, not {wanted.level:g}")
    if wanted.level and (part.misses is None or not (part.calibration or part.exchange)):
        raise InputError(UNCALIBRATED)


class Explainer:
    """For one batch or stream, at the fusion rank and at a chair. Agents are the model's members, from 0."""

    def __init__(
        self, wanted: Wanted, scale: Scale, blend: Blend | None = None, calibration: Calibration | None = None
    ) -> None:
        """With a `calibration`, this party finds intervals by that, whatever the exchange offers."""
        self.wanted, self._scale, self._blend, self._calibration = wanted, scale, blend, calibration
        self._level = None if calibration else wanted.level
        self.drift = Drift()
        self.told_bytes = 0  # of the reasons and intervals that a chair has sent
        self._rows = self._first = 0
        self._widths = lru_cache(256)(self._learn_widths)

    @classmethod
    def at_fusion(cls, link: Link, part: FusionPart, wanted: Wanted, ranks: Collection[int]) -> Explainer:
        """The agents of these `ranks` take part."""
        scale, chair = part.scale, chair_rank(part)
        if chair and chair in ranks and wanted.columns:
            level = 0 if part.calibration else wanted.level
            share = part.blend.joint_share if part.blend else -1
            floor = _NO_FLOOR if scale.floor is None else (scale.floor - scale.centre) / scale.spread
            with link.during("setup"):
                link.send(chair, TERMS, [wanted.reasons, level or 0, share, floor, scale.stray, *scale.prior])
        return cls(wanted, scale, part.blend, part.calibration)

    @classmethod
    async def at_agent(cls, link: Link, part: AgentPart, wanted: Wanted) -> Explainer | None:
        """None unless it is the chair. That works in standard units."""
        if not ((chair := chair_of(part)) and chair_rank(part) == link.rank and takes_part(link.rank, part)):
            return None
        if not wanted.columns:
            return cls(wanted, Scale(link.terms.classes, 0, 1, np.zeros(link.terms.width)))
        with link.during("setup"):
            why, level, share, floor, stray, *prior = (await link.receive(FUSION, TERMS)).tolist()
        return cls(
            wanted._replace(reasons=bool(why), level=level or None),
            Scale(link.terms.classes, 0, 1, np.array(prior), stray, floor),
            None if share < 0 else Blend(chair, share),
        )

    def afresh(self) -> Explainer:
        """For rows that are not to count."""
        return Explainer(self.wanted, self._scale, self._blend, self._calibration)

    def begin(self, rows: int, agents: int, own: np.ndarray | None) -> None:
        """A batch. `own` is the label holder's answer, if that is blended in."""
        self._first, self._rows, self._own = self._rows, self._rows + rows, own
        if self.wanted.columns:
            self._shares, self._is_explained = np.zeros((rows, agents)), np.zeros(rows, bool)
            self._steps = np.zeros(rows)  # see `Widths.steps`

    def numbers(self, places: np.ndarray) -> np.ndarray:
        """Of these rows of the batch, among all rows so far. They count from 1."""
        return self._first + places + 1

    def explain(
        self,
        places: np.ndarray,
        outputs: Outputs,
        used: np.ndarray,
        combine: Combine,
        calibration: Calibration | None,
    ) -> None:
        """For these rows of the batch, given the outputs for them, and which were `used`."""
        if self._level and calibration is None:
            raise InputError(UNCALIBRATED)
        self._is_explained[places], self._combine = True, combine
        for team, rows in teams(used):
            theirs = {agent: outputs[agent][rows] for agent in team}
            if self.wanted.reasons:
                self._shares[places[rows]] = self._shared_out(theirs, rows, places[rows])
            if self._level and team and (widths := self._widths(calibration, tuple(team))):
                self._steps[places[rows]] = widths.steps(_scores(combine(theirs, rows), len(rows)), theirs)

    def _shared_out(self, outputs: Outputs, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        scale, blend, shares = self._scale, self._blend, np.zeros((len(rows), self._shares.shape[1]))

        def answer(team: list[int]) -> Prediction:
            used = np.zeros(shares.shape, bool)
            used[:, team] = True
            theirs = {agent: outputs[agent] for agent in team if agent in outputs}
            said = assembled(
                scale, [(np.arange(len(rows)), self._combine(theirs, rows))] if theirs else [], used
            )
            if blend and self._own is not None and blend.holder - 1 in team:
                return blend.apply(scale, self._own[places], said)
            return said

        holder = [blend.holder - 1] if blend and self._own is not None else []
        whole = answer(sorted({*outputs, *holder}))
        gain = _worth(scale, whole, whole) - _base(scale, whole)
        for team, some in teams(whole.contributed):  # they differ only by whether the holder has the row
            if team:
                values = reasons.shapley(team, lambda few: _worth(scale, answer(few), whole), gain)
                shares[some[:, None], team] = values[some]
        return shares

    def _learn_widths(self, calibration: Calibration, team: tuple[int, ...]) -> intervals.Widths | None:
        def combine(outputs: Outputs) -> np.ndarray:
            return _scores(self._combine(outputs, None), len(calibration.labels))

        assert self.wanted.level
        return calibration.widths(team, self.wanted.level, self._scale, combine)

    def send(self, link: Link, places: np.ndarray) -> None:
        """The chair's side, after an exchange about these rows."""
        self._check_offered(places)
        if self.wanted.reasons:
            link.send(FUSION, REASONS, self._shares[places])
        if self._level:
            link.send(FUSION, BOUNDS, self._steps[places], codec=Rounded(1, 1))
        if self.wanted.drift and self.drift.is_due(len(places)):
            with link.during("monitor"):
                link.send(FUSION, DRIFTED, self.drift.news())

    async def receive(self, link: Link, chair: int, places: np.ndarray) -> None:
        """The fusion rank's side."""
        before = link.totals.received["predict"]
        if self.wanted.reasons:
            shares = (await link.receive(chair, REASONS)).reshape(len(places), -1)
            self._shares[places] = shares * self._scale.spread
        if self._level:
            self._steps[places] = (await link.receive(chair, BOUNDS)).ravel()
        self.told_bytes += link.totals.received["predict"] - before
        if self.wanted.columns:
            self._is_explained[places] = True
        if self.wanted.drift and self.drift.is_due(len(places)):
            with link.during("monitor"):
                self.drift.hear(await link.receive(chair, DRIFTED))

    def finish(self, part: FusionPart, said: Prediction) -> Prediction:
        """The batch's answers, with what is wanted."""
        if not self.wanted.columns:
            return said
        self._check_offered(np.flatnonzero(said.contributed.any(axis=1)))
        if self.wanted.reasons:
            base, sizes = _base(self._scale, said), np.abs(self._shares)
            rounding = _worth(self._scale, said, said) - base - self._shares.sum(axis=1)
            sizes += 1e-100 * said.contributed
            shares = self._shares + rounding[:, None] * (
                sizes / sizes.sum(axis=1, keepdims=True).clip(1e-200)
            )
            said = replace(said, reasons=np.column_stack([base, shares]))
        if self.wanted.level and part.misses:
            for team, rows in teams(said.contributed):
                if team and self._calibration and (widths := self._widths(self._calibration, tuple(team))):
                    heard = said.outputs if self._calibration.outputs else None
                    theirs = {agent: heard[agent][rows] for agent in team} if heard else {}
                    self._steps[rows] = widths.steps(said.scores[rows], theirs)
            bounds = intervals.bounds(self._scale, said.scores, self._steps, part.misses, self.wanted.level)
            said = replace(said, bounds=bounds)
        return said

    def _check_offered(self, places: np.ndarray) -> None:
        if (self.wanted.reasons or self._level) and not self._is_explained[places].all():
            raise InputError(
                "--reasons needs to know what any team of agents would answer, and this model's exchange "
                "does not say; see `me.explain` in the manual on writing a protocol"
                if self.wanted.reasons
                else UNCALIBRATED
            )


def _scores(result: np.ndarray | Verdict, rows: int) -> np.ndarray:
    return np.reshape(result.scores if isinstance(result, Verdict) else result, (rows, -1))


def _worth(scale: Scale, said: Prediction, whole: Prediction) -> np.ndarray:
    """The prediction, or the probability of the positive class, or of the one that the `whole` team names."""
    if not scale.classes:
        return said.outcomes
    return scale.probabilities(said.scores)[np.arange(len(said.scores)), _explained_class(scale, whole)]


def _base(scale: Scale, whole: Prediction) -> np.ndarray:
    """What nobody is worth."""
    if not scale.classes:
        return scale.decode(scale.prior[None]).repeat(len(whole.scores))
    return np.asarray(scale.probabilities(scale.prior[None])[0, _explained_class(scale, whole)])


def _explained_class(scale: Scale, whole: Prediction) -> np.ndarray:
    return np.ones(len(whole.scores), int) if scale.classes == 2 else whole.outcomes
