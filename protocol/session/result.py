"""What the fusion rank knows when a job ends, with its status and notes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from colonnade.errors import InputError
from colonnade.fusion.combiners import Combiner, WeightedSum
from colonnade.protocol.network.usage import Absence, Usage
from colonnade.protocol.session import (
    formats,
)
from colonnade.protocol.session.answers.bits import check_spent
from colonnade.protocol.session.attempts import Ending
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.judging import Examiner, Judgement, Reading
from colonnade.protocol.session.parties import Knowledge
from colonnade.protocol.session.playing import Played
from colonnade.protocol.session.prediction import FusionPart
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.scale import Scale
from colonnade.protocol.wire.ledger import Ledger


@dataclass(eq=False)
class Result:
    """What the fusion rank knows at the end. Estimators pickle it, so a new field needs a plain default."""

    combiner: Any
    scale: Scale
    status: str
    rounds: int
    facts: dict[str, Any]
    curve: list[Reading]
    train_error: float | None = None
    test_error: float | None = None
    exchange: Protocol | None = None
    judgement: Judgement | None = None
    notes: tuple[str, ...] = ()
    exposure: dict[str, Any] | None = None  # see `audit.as_fusion`
    kept: FusionPart | None = None  # earlier releases kept only the combiner, the scale and the exchange
    lost: tuple[Absence, ...] = ()
    usage: Usage | None = None  # of setup and training, if they ran under a clock

    @property
    def predict_usage(self) -> Usage | None:
        return self.judgement.usage if self.judgement else None

    @property
    def part(self) -> FusionPart:
        exchange = self.exchange or formats.implied_exchange(self.combiner)
        return self.kept or FusionPart(self.combiner, self.scale, exchange)


@dataclass(frozen=True, eq=False)
class Report:
    """The fusion rank's result, with what it gathered from the agents."""

    result: Result
    ledger: Ledger
    news: list[dict[str, Any]] = field(default_factory=list)


def result_of(ending: Ending[Played], scale: Scale, curve: list[Reading], agents: int) -> Result:
    if (played := ending.trained) is None:
        result = Result(WeightedSum(np.zeros(0)), scale, "stopped", 0, {}, curve)
    else:
        facts = (played.model.describe() if isinstance(played.model, Combiner) else {}) | played.me.facts
        result = Result(played.model, scale, played.status, played.rounds, facts, curve)
    result.notes = (*result.facts.pop("notes", ()), *ending.notes)
    result.lost, result.usage = tuple(ending.lost), ending.usage
    if members := ending.members:  # the protocol's facts know them as ranks from 1
        if np.shape(weights := result.facts.get("weights", ())) == (len(members),):
            own = dict(zip(members, np.asarray(weights).tolist(), strict=True))
            result.facts["weights"] = [own.get(rank, 0.0) for rank in range(1, agents + 1)]
        if chair := result.facts.get("chair"):
            result.facts["chair"] = members[chair - 1]
    return result


def pass_judgement(result: Result, found: Judgement, examiner: Examiner, knowledge: Knowledge) -> None:
    result.judgement, result.kept, result.exchange = found, examiner.part, examiner.part.exchange
    result.train_error, result.test_error = (of.get(examiner.names[0]) for of in (found.train, found.test))
    if result.status == "stopped":
        return
    if knowledge.rows < knowledge.offered:
        result.status = "diverged" if result.status == "diverged" else "budget"
        result.notes += (
            f"the budget pays for the labels of {knowledge.rows:,} of the {knowledge.offered:,} training "
            "rows, and only those are trained on",
        )
    result.notes += found.notes
    if found.diverged:
        result.status = "diverged"
    elif result.status != "diverged" and (examiner.part.members or examiner.part.away):
        result.status = "degraded"


def check_cost(ledger: Ledger, job: Job, test_rows: int) -> None:
    """A run that finishes has passed neither limit."""
    if job.budget is not None and (cost := ledger.cost) > job.budget:
        raise InputError(f"the protocol needs {cost:,} bytes, past the budget of {job.budget:,}")
    check_spent(ledger.bytes["predict"], test_rows, job.predict_bits)
