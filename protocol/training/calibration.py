"""For intervals: the answers for training rows that the model has not seen, kept as training ends.

Most protocols leave the party that combines some, and those cost nothing. With `--calibration`, rows are kept
from the protocol, whatever it is, and the finished model is asked about them.
"""

from dataclasses import replace

import numpy as np

from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.protocol.predict.exchange import answer, ask, scores_of
from colonnade.protocol.predict.intervals import MOST_ROWS, Calibration, Misses
from colonnade.protocol.predict.parts import AgentPart, FusionPart
from colonnade.protocol.predict.usual import Consensus
from colonnade.protocol.seeds import generator
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.labels import KnownLabels
from colonnade.protocol.session.parties import Agent, Fusion
from colonnade.protocol.training import trial

FEWEST_ROWS = 10


def from_held_outputs(me: Fusion, part: FusionPart) -> FusionPart:
    """Noised labels would say nothing true of the misses."""
    if me._job.label_epsilon is not None:
        return part
    part = replace(part, misses=_of_constant(me.y[:, 0], me.classes))
    if me._held is None or me._held_out is None or part.exchange:
        return part
    rows, scores = me._held_out
    given = np.zeros((len(rows), me.width)) if scores is None else scores
    kept = Calibration.of(me.labels[rows], given, dict(enumerate(me._held)))
    outputs = exact = kept.outputs_of(kept.agents)
    if part.codings:
        outputs = {i: coding.rounded(exact[i]) for i, coding in enumerate(part.codings) if coding.books}
    if not outputs:
        return part
    if scores is None:
        found = scores_of(part, outputs)
    else:
        found = kept.scores + (scores_of(part, outputs) - scores_of(part, exact) if part.codings else 0)
    return replace(part, calibration=Calibration.of(kept.labels, found, outputs))


def _of_constant(labels: np.ndarray, classes: int) -> Misses:
    """Classes need none, since a constant's probabilities are their shares."""
    return Misses.of(abs(labels[: 0 if classes else None : 1 + len(labels) // 2**16])).thinned()


def kept_back(job: Job, known: KnownLabels) -> tuple[np.ndarray, np.ndarray]:
    """The training rows that the protocol gets, and the others in a random order. No group is cut."""
    if not job.calibration:
        return np.arange(known.rows), np.arange(0)
    if job.masked and job.network and job.network.loses_parties:
        raise InputError(
            "under --masked, the rows of --calibration could be summed with an agent and again without it, "
            "which would show that agent; leave out the faults and the patience that can lose one"
        )
    random, count = generator(job.seed, "calibration"), min(round(job.calibration * known.rows), MOST_ROWS)
    if min(count, known.rows - count) < FEWEST_ROWS:
        raise InputError(
            f"--calibration {job.calibration:g} keeps back {count:,} of {known.rows:,} training rows, and "
            f"both parts need at least {FEWEST_ROWS}"
        )
    back = random.permutation(known.rows)
    if known.bundles is None:
        back = back[:count]
    else:
        wanted = np.bincount(known.bundles).cumsum().searchsorted(count).clip(max=known.bundles.max() - 1)
        back = back[known.bundles[back] <= wanted]
    return np.setdiff1d(np.arange(known.rows), back), back


def reserve(job: Job) -> int:
    """What their answers will need of the budget."""
    return int(trial.SHARE * job.budget) if job.budget is not None and job.calibration else 0


async def as_agent(me: Agent, part: AgentPart, rows: Rows) -> None:
    async def exchange(count: int) -> None:
        await answer(me._link, part, rows.take(np.arange(count)))

    with me._link.during("setup"):
        tap, me._link.tap = me._link.tap, None  # an audit knows only the training and the test rows
        if count := await trial.as_agent(me, min(len(rows), MOST_ROWS), exchange):
            await exchange(count)
        me._link.tap = tap


async def as_fusion(me: Fusion, part: FusionPart, outcomes: np.ndarray) -> FusionPart:
    """`outcomes` are the true ones."""
    link, labels = me._link, outcomes if me.classes else part.scale.encode(outcomes)[:, 0]
    with link.during("setup"):
        count = await trial.as_fusion(me, min(len(labels), MOST_ROWS), lambda count: ask(link, part, count))
        if not count:
            raise InputError("the budget leaves no room for the answers that --calibration needs; raise it")
        said = await ask(link, part, count)
    me.facts["calibration_rows"], agents = count, np.flatnonzero(said.contributed[0]).tolist()
    outputs = {} if part.blend else {i: own for i, own in (said.outputs or {}).items() if i in agents}
    return replace(
        part,
        calibration=replace(Calibration.of(labels[:count], said.scores, outputs), agents=agents),
        misses=part.misses or _of_constant(labels, me.classes),
        consensus=part.consensus or Consensus.learn(outputs, y=part.scale.encode(outcomes[:count])),
    )
