"""The last step of training under label noise, where an agent sits with the fusion rank.

That agent is given the true labels, only now, so that nothing which it sent to others can depend on them. It
fits them alone. The fusion rank then asks the joint model about some training rows, and finds how much of it
to blend in.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from colonnade.protocol import privacy
from colonnade.protocol.predict.exchange import ask
from colonnade.protocol.predict.parts import AgentPart, Blend, FusionPart, OwnModel, as_outputs, as_scores
from colonnade.protocol.privacy import stray_chance
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.parties import Agent, Fusion
from colonnade.protocol.training.evaluation import AgentEvaluator, FusionEvaluator
from colonnade.protocol.wire import BUDGETED, F64, FUSION, Kind, Link, kept_apart
from colonnade.scores import log_loss

TRUTH = Kind("holder's true labels", "down", "scalars", codec=F64)
HELD_OUT = Kind("holder's held-out outputs", "up", "scalars")
PRICE = Kind("bytes spent, and the price of answers", "up", "control")
TRIAL_ROWS = Kind("rows to blend on", "down", "control")
KINDS = (TRUTH, HELD_OUT, PRICE, TRIAL_ROWS)

MOST_ROWS, PRICED_ROWS = 4000, 32  # to blend on, and to find what a row costs
SHARE = 0.15  # of a budget
EVIDENCE = 2.0  # standard errors by which a blend must beat the holder alone


def _blends(job: Job) -> bool:
    """The holder's second answer would not fit a budget of prediction bits."""
    return job.label_epsilon is not None and job.holder is not None and job.predict_bits is None


def reserve(job: Job) -> int:
    """What blending will need of the budget."""
    return int(SHARE * job.budget) if job.budget is not None and _blends(job) else 0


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
        if job.budget is not None:
            with link.during("monitor"):  # a dry run, of which only the size is used
                start = len(link.events)
                await evaluator.answer_training(me.sample(PRICED_ROWS))
            link.send(FUSION, PRICE, np.minimum(_bills(link, start), 2**27))
        rows = me.sample(int((await link.receive(FUSION, TRIAL_ROWS))[0]))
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
        rows = me.sample(await _affordable(me, evaluator))
        link.send(me.agents, TRIAL_ROWS, [len(rows)])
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


async def _affordable(me: Fusion, evaluator: FusionEvaluator) -> int:
    """Rows to blend on."""
    link = evaluator.link
    if evaluator.job.budget is None:
        return MOST_ROWS
    with link.during("monitor"):
        start, priced = len(link.events), len(me.sample(PRICED_ROWS))
        await ask(link, evaluator.part, priced)
    spent, price = _bills(link, start) + (await me.gather(PRICE)).sum(axis=0)
    left = min(me.left, evaluator.job.budget - spent) - len(me.agents) * (
        me.size(PRICE, 2) + me.size(TRIAL_ROWS, 1)
    )
    count = int(0.85 * priced * left / max(price, 1))  # other rows may cost a little more
    return min(count, MOST_ROWS) if count >= priced else 0


def _bills(link: Link, start: int) -> np.ndarray:
    """What this party has sent of the budget, and what it sent in the dry run that began at that event."""
    own, exchanging = link.ranks[link.rank], {kind.name for kind in privacy.KEY_KINDS}
    sizes = [e.bytes * (e.sent and not kept_apart(e.kind, (own, e.peer), link.holder)) for e in link.events]
    counted = [
        (e.phase in BUDGETED, at >= start and e.kind not in exchanging) for at, e in enumerate(link.events)
    ]
    return np.array(sizes) @ np.array(counted)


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
