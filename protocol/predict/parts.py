"""Each party's part of a trained model, and the answers that they make.

Under label noise, the label holder also has a model of the true labels. Its answers never leave its site.
They are blended with the joint model's there, so that partners who add nothing cost nothing.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from colonnade.agents.columns import Encoder
from colonnade.agents.model import Model, Rows, read_only
from colonnade.fusion.combiners import Outputs, Verdict
from colonnade.plugins import stored_as
from colonnade.protocol.predict.intervals import Calibration, Misses
from colonnade.protocol.predict.usual import ColumnRuns, Consensus
from colonnade.protocol.session.job import Scale
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire import FUSION, Coding, Kind, Link, ProtocolError
from colonnade.scores import probabilities

OWN_ANSWER = Kind("holder's own answer", "up", "scalars")  # for each row, whether it has it, and its outputs
_RAREST = 1e-6  # a probability, so that every log-odds is finite


@dataclass(frozen=True, eq=False)
class Prediction:
    outcomes: np.ndarray  # real values, or class numbers
    scores: np.ndarray
    contributed: np.ndarray  # rows x agents
    details: dict[str, np.ndarray]
    reasons: np.ndarray | None = None  # the base, and then each agent's share
    bounds: np.ndarray | None = None  # the lower and the upper, or whether each class is plausible
    outputs: Outputs | None = None  # by member, where the fusion rank heard them apart and combined them

    def take(self, rows: np.ndarray) -> Prediction:
        details = {name: column[rows] for name, column in self.details.items()}
        further = (None if own is None else own[rows] for own in (self.reasons, self.bounds))
        return Prediction(self.outcomes[rows], self.scores[rows], self.contributed[rows], details, *further)


def assembled(scale: Scale, results: Iterable[tuple[np.ndarray, Any]], used: np.ndarray) -> Prediction:
    """From some rows' scores or verdicts. A row that has none gets the prior."""
    scores, details = scale.prior[None].repeat(len(used), axis=0), dict[str, np.ndarray]()
    outcomes = scale.decode(scores[:1]).repeat(len(used))
    for rows, result in results:
        found = np.asarray(result.scores if isinstance(result, Verdict) else result)
        if found.size != len(rows) * scores.shape[1]:
            raise ProtocolError(f"{len(rows)} rows need {scores.shape[1]} score(s) each, not {found.shape}")
        scores[rows] = found.reshape(len(rows), -1)
        outcomes[rows] = result.classes if isinstance(result, Verdict) else scale.decode(scores[rows])
        for name, column in result.details.items() if isinstance(result, Verdict) else ():
            details.setdefault(name, np.zeros(len(used), column.dtype))[rows] = column
    return Prediction(outcomes, scores, used, details)


def teams(mask: np.ndarray) -> Iterator[tuple[list[int], np.ndarray]]:
    """Each set of agents in a rows x agents mask, with its rows, in the same order on every party."""
    if len(mask) < 2 or (mask == mask[0]).all():
        groups = [np.arange(len(mask))] if len(mask) else []
    else:
        which = np.unique(np.packbits(mask, axis=1), axis=0, return_inverse=True)[1].ravel()
        groups = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
    return ((mask[rows[0]].nonzero()[0].tolist(), rows) for rows in groups)


@stored_as("holder's model")
@dataclass(frozen=True, eq=False)
class OwnModel:
    model: Model
    classes: int
    stray: float
    blended: bool  # or it is only the baseline

    def scores(self, rows: Rows) -> np.ndarray:
        return as_scores(rows.outputs(self.model), self.classes, self.stray)

    def answer(self, link: Link, rows: Rows) -> np.ndarray | None:
        """As the fusion rank hears it."""
        if not self.blended:
            return None
        return link.send(FUSION, OWN_ANSWER, np.c_[rows.present, rows.outputs(self.model)]).reshape(
            len(rows), -1
        )


@stored_as("blend")
@dataclass(frozen=True, eq=False)
class Blend:
    holder: int  # its rank among the model's members
    joint_share: float

    async def hear(self, link: Link, has: np.ndarray) -> np.ndarray | None:
        """`has` is rows x members."""
        if not has[:, self.holder - 1].any():
            return None
        own = await link.receive_within(self.holder, OWN_ANSWER)
        return None if own is None else own.reshape(len(has), -1)

    def apply(self, scale: Scale, own: np.ndarray | None, said: Prediction) -> Prediction:
        if own is None:
            return said
        has, used = own[:, 0] > 0, said.contributed.copy()
        share = self.joint_share * used.any(axis=1, keepdims=True)
        outputs = (1 - share) * own[:, 1:] + share * as_outputs(said.scores, scale)
        scores = np.where(has[:, None], as_scores(outputs, scale.classes, scale.stray), said.scores)
        used[has] &= self.joint_share > 0
        used[has, self.holder - 1] = True
        outcomes = np.where(has, scale.decode(scores), said.outcomes)
        return replace(said, outcomes=outcomes, scores=scores, contributed=used)


def as_outputs(scores: np.ndarray, scale: Scale) -> np.ndarray:
    """A joint model's scores as a model of the true labels would give them: values, or centred log-odds."""
    if not scale.classes:
        return scores
    logs = np.log(scale.probabilities(scores).clip(_RAREST))
    return np.diff(logs) if scale.classes == 2 else logs - logs.mean(axis=1, keepdims=True)


def as_scores(outputs: np.ndarray, classes: int, stray: float) -> np.ndarray:
    """The scores that `Scale.probabilities`, in correcting for the noise, turns into these outputs' own."""
    if not classes:
        return outputs
    shares = probabilities(outputs)
    shares = (np.hstack([1 - shares, shares]) if classes == 2 else shares).clip(_RAREST)
    kept, bend = 1 - classes * stray, (stray / 4) ** 2
    bent = shares * (kept + np.sqrt(kept**2 + bend * (1 / shares).sum(axis=1, keepdims=True)))
    return (stray + (bent**2 - bend) / (2 * bent))[:, int(classes == 2) :]


@dataclass(frozen=True, eq=False)
class AgentPart:
    """All that an agent needs to predict. `exchange` is the protocol, if that has an exchange of its own."""

    encoder: Encoder
    model: Any
    exchange: Protocol | None = None
    members: tuple[int, ...] | None = None  # the ranks that trained the model, if not all did
    away: tuple[int, ...] = ()  # members that were lost too late to train without them
    coding: Coding | None = None  # under a budget of bits; with no books, the agent is never asked
    habits: ColumnRuns | None = None  # of its columns, for the guard
    own: OwnModel | None = None  # the label holder's, of the true labels, under noise


@dataclass(frozen=True, eq=False)
class FusionPart:
    combiner: Any
    scale: Scale
    exchange: Protocol | None = None
    members: tuple[int, ...] | None = None
    away: tuple[int, ...] = ()
    codings: list[Coding] | None = None  # by member
    consensus: Consensus | None = None  # of the members' outputs, for the guard
    blend: Blend | None = None  # with the label holder's own model
    calibration: Calibration | None = None  # unless an exchange brings its own
    misses: Misses | None = None  # of a constant, for a team that has no calibration


def takes_part(rank: int, part: AgentPart) -> bool:
    """Whether this agent is ever asked."""
    member = (part.members is None or rank in part.members) and rank not in part.away
    return member and (part.coding is None or bool(part.coding.books)) and getattr(part.model, "asked", True)


def unasked(part: FusionPart) -> set[int]:
    """The members, from 0, that are never asked. They cost a prediction nothing."""
    uncoded = {member for member, coding in enumerate(part.codings or ()) if not coding.books}
    return uncoded | {rank - 1 for rank in getattr(part.combiner, "unasked", ())}


def asked_ranks(part: FusionPart, agents: int) -> list[int]:
    """Those that are ever asked."""
    ranks, idle = range(1, agents + 1) if part.members is None else part.members, unasked(part)
    return [rank for i, rank in enumerate(ranks) if i not in idle and rank not in part.away]


def outputs_of(model: Any, rows: Rows, places: np.ndarray | None = None) -> np.ndarray:
    """What an agent has to say of these rows, where its protocol has no exchange of its own."""
    if isinstance(model, Model):
        return rows.outputs(model, places)
    asked = rows.take(places)
    return np.asarray(model.predict(read_only(asked.X)), float).reshape(len(asked), -1)


def carries_gaps(part: AgentPart | FusionPart) -> bool:
    """Whether its exchange runs once for a whole batch, whoever has each row."""
    return getattr(part.model if isinstance(part, AgentPart) else part.combiner, "carries_gaps", False)


def is_masked(part: AgentPart | FusionPart) -> bool:
    return getattr(part.exchange, "masks_sums", False)


def chair_of(part: AgentPart | FusionPart) -> int | None:
    """The rank, among the members, of an agent that combines the others' outputs."""
    return getattr(part.model if isinstance(part, AgentPart) else part.combiner, "checker", None) or None


def chair_rank(part: AgentPart | FusionPart) -> int | None:
    """Its rank in the whole job."""
    chair = chair_of(part)
    return part.members[chair - 1] if chair and part.members else chair
