"""One job from end to end, as the steps that each party takes. Whoever asks for a job calls them in turn.

    an agent           greet, take_rows, train, and then `hand_in`
    the fusion rank    hear, then dismiss or train

The driver is handed columns, labels and a cache of fits, and hands back parts of a model. It reads and writes
nothing else.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from colonnade.agents.caches import FitCache
from colonnade.agents.columns import Encoder
from colonnade.agents.fitter import Fitter
from colonnade.agents.learners import Learner, has_log_link, keeps_sign
from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.fusion.combiners import WeightedSum
from colonnade.protocol.network.clock import Clock
from colonnade.protocol.predict import exchange
from colonnade.protocol.predict.guard import AgentGuard, FusionGuard
from colonnade.protocol.predict.parts import AgentPart, FusionPart, Prediction
from colonnade.protocol.session import handshake, labels, planning
from colonnade.protocol.session.handshake import Handshake, collect_ledgers, hand_in
from colonnade.protocol.session.job import Columns, Holding, Job, Scale, Split, check_agents, check_spent
from colonnade.protocol.session.parties import Agent, Fusion
from colonnade.protocol.training import (
    audit,
    bits,
    calibration,
    diagnostics,
    holder,
    masking,
    recovery,
    trial,
)
from colonnade.protocol.training.attempt import WATCHED, Result, Trainer, result_of
from colonnade.protocol.training.evaluation import OWN_ERROR, AgentEvaluator, FusionEvaluator, RoundErrors
from colonnade.protocol.wire import FUSION, Ledger, Link, Post, drive

KINDS = (
    *(*exchange.KINDS, *labels.KINDS, *planning.KINDS, *recovery.KINDS, *bits.KINDS, *holder.KINDS),
    *(*trial.KINDS, WATCHED, OWN_ERROR, audit.PAPERS, diagnostics.SUMS, handshake.TERMS),
)
OnRound = Callable[[int, int | None, RoundErrors | None], None]  # a round, those planned, and its errors


def connect(rank: int, agents: int, post: Post, holder: int | None = None) -> Link:
    return Link(rank, agents + 1, post, KINDS, holder)


class _Driver:
    def __init__(self, job: Job, rank: int, agents: int, post: Post) -> None:
        self.job, self.link = job.as_planned(), connect(rank, agents, post, job.holder)
        self._clock = None
        if network := self.job.network:
            metered = job.budget is not None and bool(network.loss or network.loses_parties)
            self._clock = Clock(self.link, network, metered)

    async def _stop(self) -> None:
        if self._clock:
            await self._clock.stop()


class AgentDriver(_Driver):
    async def greet(self, columns: Columns) -> np.ndarray | None:
        """The mask of the labelled rows that the job will use, or None if there is nothing to train."""
        self._columns = columns
        self._places, kept = await handshake.greet(self.link, self.job.align, self.job.seal, columns)
        self._order = kept.cumsum() - 1
        if not len(self._places):
            await self._stop()
        return kept if len(self._places) else None

    def agreed(self, split: Split | None) -> tuple[pd.DataFrame, Split | None]:
        """Its columns of the agreed rows, and the split among those. Ask before `take_rows`."""
        return self._columns.holding(self._places).frame, split and split.among_its_rows()

    async def take_rows(self, split: Split | None) -> np.ndarray:
        """`split` is that of the kept rows, if this agent reads the labels. Returns its own training rows."""
        if split:
            self.known = labels.read(self.job, split).known
            train, test = self._order[split.train], self._order[split.test]
        else:
            self.known, train, test = await labels.learn(self.link, self.job, len(self._places))
        kept, back = calibration.kept_back(self.job, self.known)
        self.known, answers_all = self.known.take(kept), self.job.keep == "all"
        self._kept_back = self._columns.holding(self._places[train[back]], answers_all) if len(back) else None
        train = self._places[train[kept]]
        self._holdings = [self._columns.holding(train, answers_all)]
        self._holdings += [self._columns.holding(self._places[test], answers_all)] if len(test) else []
        del self._columns, self._places, self._order  # which may be large
        return train

    async def train(self, learner: Learner, cache: FitCache) -> AgentEvaluator:
        """The evaluator has this agent's `part` of the model."""
        link, job, known = self.link, self.job, self.known
        encoder = masking.encoder_for(job, Encoder.fit(self._holdings[0].frame, known.y))
        protocol = masking.protocol_of(job, known.classes, link.parties - 1)
        rows, *tested = (encoder.rows(holding.frame, holding.present) for holding in self._holdings)
        audited = [holding.frame for holding in self._holdings if job.audit]
        del self._holdings

        part = AgentPart(encoder, None, masking.exchange_of(protocol))
        evaluator = AgentEvaluator(link, job, part, rows, tested[0] if tested else None)
        if self._kept_back:
            evaluator.kept_back = encoder.rows(self._kept_back.frame, self._kept_back.present)
        fitter = Fitter(rows, learner, job.seed, cache)
        trainer = Trainer(link, job, protocol, known, fitter, evaluator, partial(Agent, encoder))
        sent = audit.Transcript(link, known.rows, sum(map(len, tested))) if job.audit else None
        ending = await trainer.train(self._clock)
        await evaluator.finish(trainer.among_all(ending), ending.trained and ending.trained.model)
        cache.commit()
        if sent:
            await audit.as_agent(job, sent, known, (audited[0], audited[1] if tested else None))
        return evaluator


class FusionDriver(_Driver):
    async def hear(
        self, rows: np.ndarray, ids: Any = None, matcher: handshake.Matcher | None = None, times: bytes = b""
    ) -> np.ndarray:
        """The mask of the labelled rows to use. For `rows` and `ids`, see `Handshake.hear`.

        `times` are those of the rows, for agents that align their readings by them and lack the labels.
        """
        self.met = Handshake(self.link, self.job.align, range(1, self.link.parties), matcher)
        if times:
            await self.met.tell_times(self.job.seal, times)
        self.present = await self.met.hear(self.job.seal, rows, ids)
        return masking.kept_rows(self.job, self.present)

    async def dismiss(self) -> None:
        """Tell the agents that there is nothing to train."""
        self.met.welcome(np.zeros(self.present.shape[1], bool))
        await self._stop()

    async def train(
        self, split: Split, learners: Sequence[Learner], cache: FitCache, on_round: OnRound | None = None
    ) -> Result:
        """`learners` are the agents'. This rank fits with the first."""
        link, job = self.link, self.job
        secret, recorded = cache.secret if job.labels_at == "fusion" else 0, self.present[:, split.test].T
        order, split, back = handshake.secret_order(job, split, self.present, secret)
        self.met.welcome(order)
        self.split, self.back = split, back
        sent = audit.Transcript(link, len(split.train), len(split.test)) if job.audit else None
        view = labels.read(job, split) if job.labels_at == "all" else labels.share(link, job, split, secret)
        kept, kept_back = calibration.kept_back(job, view.known)
        known, scale = view.known.take(kept), _with_floor(view.scale, job, split.outcomes, learners)
        protocol = masking.protocol_of(job, known.classes, link.parties - 1)
        if sent:
            sent.train_rows = known.rows

        part = FusionPart(None, scale, masking.exchange_of(protocol))
        evaluator = FusionEvaluator(link, job, part, view.outcomes[kept], split.test_outcomes)
        evaluator.kept_back = view.outcomes[kept_back] if len(kept_back) else None

        def round_ended(round: int, rounds: int | None = None) -> None:
            if on_round:
                on_round(round, rounds, evaluator.curve[-1] if evaluator.curve else None)

        fitter = Fitter(Rows(np.empty((known.rows, 0))), learners[0], job.seed, cache)
        party = partial(Fusion, scale.spread, round_ended)
        trainer = Trainer(link, job, protocol, known, fitter, evaluator, party, round_ended)
        ending = await trainer.train(self._clock)
        combiner = ending.trained.model if ending.trained else WeightedSum(np.zeros(0))
        found = await evaluator.finish(trainer.among_all(ending), combiner)
        if found.prediction and back is not None:
            found.prediction = found.prediction.take(back)
        if found.prediction:  # under `keep = "all"`, an agent also answers for rows that it has no record of
            found.prediction.contributed[:] &= recorded
        result = result_of(ending, evaluator, found, known)
        if sent:
            result.exposure = await audit.as_fusion(job, sent, known, (evaluator.train, split.test_outcomes))
        result.ledger, result.news = await collect_ledgers(link)
        _check_limits(result.ledger, job.given, len(split.test))
        return result


def _with_floor(scale: Scale, job: Job, outcomes: np.ndarray, learners: Sequence[Learner]) -> Scale:
    """Protocols add models up, so an answer could be negative where neither a label nor a learner's is.

    It is then raised to zero. A straight line is left to cross zero, since the target may too. Under label
    noise, only a stated range may be used in place of the true labels'.
    """
    least = job.label_range[0] if job.label_range else outcomes.min()
    if scale.classes or least < 0 or not all(map(keeps_sign, learners)):
        return scale
    return replace(scale, floor=0.0, log_link=all(map(has_log_link, learners)))


def _check_limits(ledger: Ledger, job: Job, test_rows: int) -> None:
    """A run that finishes has passed neither."""
    if job.budget is not None and (cost := ledger.cost) > job.budget:
        raise InputError(f"the protocol needs {cost:,} bytes, past the budget of {job.budget:,}")
    check_spent(ledger.bytes["predict"], test_rows, job.predict_bits)


@dataclass(frozen=True, eq=False)
class Trained:
    result: Result
    parts: list[AgentPart]

    @property
    def ledger(self) -> Ledger:
        return self.result.ledger

    def predict(self, holdings: Sequence[Holding], guard: FusionGuard | None = None) -> Prediction:
        part = self.result.part

        async def party(rank: int, post: Post) -> Prediction | None:
            link = connect(rank, len(self.parts), post)
            exchange.ready(link, part.scale.classes, part.exchange)
            if rank == FUSION:
                return await exchange.ask(link, part, len(holdings[0].frame), guard=guard)
            own, holding = self.parts[rank - 1], holdings[rank - 1]
            rows = own.encoder.rows(holding.frame, holding.present)
            await exchange.answer(link, own, rows, AgentGuard(own.habits) if guard else None)
            return None

        return drive(party, len(self.parts) + 1, None)


async def train_lined_up(
    job: Job,
    learners: Sequence[Learner],
    split: Split | None,
    frame: pd.DataFrame | int,
    cache: FitCache,
    rank: int,
    post: Post,
) -> Result | AgentPart:
    """One party's side of a job whose rows are lined up already. The fusion rank's `frame` is their count.

    An agent needs the `split` only if it reads the labels.
    """
    job, agents = replace(job, align="known" if job.labels_at == "all" else "rows"), len(learners)
    if isinstance(frame, int):
        assert split
        job.as_planned().check(len(split.train), len(split.classes))
        fusion = FusionDriver(job, rank, agents, post)
        await fusion.hear(np.arange(frame))
        return await fusion.train(split, learners, cache)
    agent, reads_labels = AgentDriver(job, rank, agents, post), job.align == "known"
    await agent.greet(Columns(frame, np.arange(len(frame)) if reads_labels else None))
    await agent.take_rows(split if reads_labels else None)
    part = (await agent.train(learners[rank - 1], cache)).part
    await hand_in(agent.link, {})
    return part


def simulate(
    job: Job,
    learners: Sequence[Learner],
    split: Split,
    frames: Sequence[pd.DataFrame],
    caches: Sequence[FitCache] = (),
) -> Trained:
    """Such a job in one process: the same driver, frames and ledger as under MPI.

    Train an agent for each learner and frame. `caches` are theirs, and perhaps the fusion rank's.
    """
    check_agents(agents := len(learners))
    job = job if split.weights is None else replace(job, weighting="given")
    caches, ends = [*(caches or [FitCache() for _ in learners]), FitCache()], dict[int, Any]()

    async def party(rank: int, post: Post) -> None:
        frame, cache = (frames[rank - 1], caches[rank - 1]) if rank else (len(frames[0]), caches[agents])
        ends[rank] = await train_lined_up(job, learners, split, frame, cache, rank, post)

    drive(party, agents + 1, None)
    return Trained(ends[FUSION], [ends[rank] for rank in range(1, agents + 1)])
