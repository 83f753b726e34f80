"""The last step of training under label noise, where an agent sits with the fusion rank.

That agent is given the true labels, only now, so that nothing which it sent to others can depend on them. It
fits them alone. The fusion rank then asks the joint model about some training rows, and finds how much of it
to blend in.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from colonnade.protocol.predict.exchange import ask
from colonnade.protocol.predict.parts import AgentPart, Blend, FusionPart, OwnModel, as_outputs, as_scores
from colonnade.protocol.privacy import stray_chance
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.parties import Agent, Fusion
from colonnade.protocol.training import trial
from colonnade.protocol.training.evaluation import AgentEvaluator, FusionEvaluator
from colonnade.protocol.wire import F64, FUSION, Kind
from colonnade.scores import log_loss

TRUTH = Kind("holder's true labels", "down", "scalars", codec=F64)
HELD_OUT = Kind("holder's held-out outputs", "up", "scalars")
KINDS = (TRUTH, HELD_OUT)

MOST_ROWS = 4000  # to blend on
EVIDENCE = 2.0  # standard errors by which a blend must beat the holder alone


def _blends(job: Job) -> bool:
    """The holder's second answer would not fit a budget of prediction bits."""
    return job.label_epsilon is not None and job.holder is not None and job.predict_bits is None


def reserve(job: Job) -> int:
    """What blending will need of the budget."""
    return int(trial.SHARE * job.budget) if job.budget is not None and _blends(job) else 0


async def settle(me: Any, evaluator: AgentEvaluator | FusionEvaluator) -> None:
    """Every party calls this, once the evaluator has its part of the joint model."""
    link, job = evaluator.link, evaluator.job
    if job.label_epsilon is None or job.holder not in link.ranks:
        return
    with link.during("setup"):
        if isinstance(evaluator, FusionEvaluator):
            evaluator.part = await _as_fusion(me, evaluator, link.ranks.index(job.holder))
        else:
            evaluator.part = await _as_agent(me, evaluator, job.label_epsilon)


async def _as_agent(me: Agent, evaluator: AgentEvaluator, epsilon: float) -> AgentPart:
    link, job, part, rows = evaluator.link, evaluator.job, evaluator.part, np.arange(0)
    if _blends(job):
        most = len(me.sample(MOST_ROWS))
        rows = me.sample(
            await trial.as_agent(me, most, lambda count: evaluator.answer_training(me.sample(count)))
        )
        if len(rows):
            await evaluator.answer_training(rows)
    if link.ranks[link.rank] != job.holder:
        return part
    truth = await link.receive(FUSION, TRUTH)
    truth, weights = truth.astype(int) if me.classes else truth[:, None], None
    if job.weighting == "balanced":  # `me.weights` even out the noised classes
        weights = len(truth) / np.bincount(truth)[truth] / me.classes / me.weights
    model, held_out = me.cross_fit(truth, weights=weights, classify=True, stop_early=me.stops_early)
    model = model if me.stops_early else me.fit(truth, weights=weights, classify=True)
    link.send(FUSION, HELD_OUT, held_out[rows])
    stray = stray_chance(epsilon, me.classes) if me.classes else 0.0
    evaluator.own_held_out = as_scores(held_out, me.classes, stray)
    return replace(part, own=OwnModel(model, me.classes, stray, _blends(job)))


async def _as_fusion(me: Fusion, evaluator: FusionEvaluator, holder: int) -> FusionPart:
    link, part, scale, rows = evaluator.link, evaluator.part, evaluator.part.scale, np.arange(0)
    if _blends(evaluator.job):
        most = len(me.sample(MOST_ROWS))
        rows = me.sample(await trial.as_fusion(me, most, lambda count: ask(link, part, count)))
    joint = (await ask(link, part, len(rows))).scores if len(rows) else np.empty((0, me.width))
    link.send(holder, TRUTH, evaluator.train if me.classes else scale.encode(evaluator.train))
    own = (await link.receive(holder, HELD_OUT)).reshape(joint.shape)
    if not _blends(evaluator.job):
        return part
    share = 0.0
    if len(rows):
        truth = scale.encode(evaluator.train[rows])
        expected = scale.stray + (1 - me.classes * scale.stray) * truth
        joint = as_outputs(_as_if_held_out(joint, me.y[rows], expected, own), scale)
        share = _joint_share(own, joint, truth, me.classes, None if me.weights is None else me.weights[rows])
    me.facts["joint_share"] = share
    if not share:
        why = (
            "the joint model was no better" if len(rows) else "the budget left no room to try the joint model"
        )
        note = f"the label holder answers alone, from its true labels: {why} on training rows"
        me.facts["notes"] = [*me.facts.get("notes", ()), note]  # type: ignore[misc]
    return replace(part, blend=Blend(holder, share))


def _as_if_held_out(
    joint: np.ndarray, noised: np.ndarray, expected: np.ndarray, own: np.ndarray
) -> np.ndarray:
    """The joint model has seen these rows' noised labels, and leans towards each by some share.

    The noise itself is independent of all else, so how far the scores follow it measures that share.
    """
    design = np.column_stack([(noised - expected).ravel(), expected.ravel(), own.ravel(), np.ones(own.size)])
    slopes = np.linalg.lstsq(design, joint.ravel())[0]
    doubt = (joint.ravel() - design @ slopes).std() / (
        np.linalg.norm(design[:, 0] - design[:, 0].mean()) + 1e-9
    )
    lean = np.clip(slopes[0] - doubt, 0, 0.9)
    return (joint - lean * noised) / (1 - lean)


def _joint_share(
    own: np.ndarray, joint: np.ndarray, truth: np.ndarray, classes: int, weights: np.ndarray | None
) -> float:
    """The share of least loss, or none unless that clearly beats the holder alone."""

    def losses(share: float) -> np.ndarray:
        outputs = (1 - share) * own + share * joint
        each = log_loss(outputs, truth) if classes else np.square(outputs - truth)[:, 0]
        return each if weights is None else each * weights

    best = min(np.linspace(0, 1, 21).round(2).tolist(), key=lambda share: losses(share).sum())
    gains = losses(0) - losses(best / 2)  # half way, the gain is surer: it falls slowly, and its scatter fast
    return best if gains.mean() > EVIDENCE * gains.std() / np.sqrt(len(gains)) else 0.0
