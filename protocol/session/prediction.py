"""Prediction, which is the same exchange whatever protocol trained the model.

Each agent says which rows it has, is told which of them the combiner wants, and answers for those.
Answers are floats or votes, never quantized to their batch, so a row's prediction is its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from colonnade.agents.model import Model, Rows
from colonnade.fusion.combiners import Combiner, Verdict
from colonnade.protocol.session.masks import pack_mask, unpack_mask
from colonnade.protocol.session.scale import Scale
from colonnade.protocol.wire.codecs import F16, Integers
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.link import Link

HAS = Kind("has rows", "up", "bytes")
WANTS = Kind("wanted rows", "down", "bytes")
ANSWER = Kind("answer", "up", "scalars")
ALL_VOTES = Kind("all answers", "down", "votes", sampled=False)
KINDS = (HAS, WANTS, ANSWER, ALL_VOTES)


@dataclass(frozen=True, eq=False)
class Prediction:
    outcomes: np.ndarray  # real values, or class numbers
    scores: np.ndarray
    contributed: np.ndarray  # rows x agents
    details: dict[str, np.ndarray]


async def answer(link: Link, model: Model, rows: Rows) -> None:
    link.send(FUSION, HAS, pack_mask(rows.present))
    wanted = unpack_mask(await link.receive(FUSION, WANTS), len(rows.X))
    codec = {"votes": Integers(link.terms.classes), "halves": F16}.get(model.reply)
    if wanted.any():
        outputs = rows.outputs(model, None if wanted.all() else np.flatnonzero(wanted))
        link.send(FUSION, ANSWER, outputs, codec=codec)
    if model.sequel is not None:
        complete = unpack_mask(await link.receive(FUSION, WANTS), len(rows.X))
        if complete.any():
            votes = (await link.receive(FUSION, ALL_VOTES)).reshape(complete.sum(), -1)
            extended = Rows(with_votes(rows.X[complete], votes, link.terms.classes))
            link.send(FUSION, ANSWER, extended.outputs(model.sequel), codec=codec)


def with_votes(X: np.ndarray, votes: np.ndarray, classes: int) -> np.ndarray:
    """An agent's columns, and each machine's vote as indicators: the paper's synthetic features."""
    return np.hstack([X, (votes[:, :, None] == np.arange(classes == 2, classes)).reshape(len(X), -1)])


async def ask(link: Link, combiner: Combiner, scale: Scale, count: int) -> Prediction:
    agents = link.parties - 1
    has = np.column_stack([unpack_mask(await link.receive(i + 1, HAS), count) for i in range(agents)])
    asked = np.zeros_like(has)
    for available, rows in _patterns(has):
        asked[rows[:, None], np.array(combiner.choose(available), int)] = True
    for i in range(agents):
        link.send(i + 1, WANTS, pack_mask(asked[:, i]))
    outputs = {i: await _answers(link, i, asked[:, i]) for i in range(agents) if asked[:, i].any()}
    if combiner.host is not None:
        complete = np.asarray(asked.all(axis=1))
        link.send(combiner.host + 1, WANTS, pack_mask(complete))
        if complete.any():
            link.send(
                combiner.host + 1, ALL_VOTES, np.hstack([votes[complete] for votes in outputs.values()])
            )
            outputs[agents] = await _answers(link, combiner.host, complete)
        asked = np.column_stack([asked, complete])

    scores = np.tile(scale.prior, (count, 1))  # for a row that nobody has
    outcomes, details = scale.decode(scores), dict[str, np.ndarray]()
    for machines, rows in _patterns(asked):
        if not machines:
            continue
        result = combiner.combine({i: outputs[i][rows] for i in machines})
        if isinstance(result, Verdict):
            scores[rows], outcomes[rows] = result.scores, result.classes
            for name, column in result.details.items():
                details.setdefault(name, np.zeros(count, column.dtype))[rows] = column
        else:
            scores[rows] = np.reshape(result, (len(rows), -1))
            outcomes[rows] = scale.decode(scores[rows])
    return Prediction(outcomes, scores, asked[:, :agents], details)


async def _answers(link: Link, agent: int, rows: np.ndarray) -> np.ndarray:
    values = (await link.receive(agent + 1, ANSWER)).reshape(rows.sum(), -1)
    if rows.all():
        return values
    spread = np.zeros((len(rows), values.shape[1]), values.dtype)
    spread[rows] = values
    return spread


def _patterns(mask: np.ndarray) -> Iterator[tuple[list[int], np.ndarray]]:
    """Each distinct set of agents in a rows x agents mask, with its rows."""
    if (mask == mask[0]).all():
        groups = [np.arange(len(mask))]
    else:
        which = np.unique(np.packbits(mask, axis=1), axis=0, return_inverse=True)[1].ravel()
        groups = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
    return ((np.flatnonzero(mask[rows[0]]).tolist(), rows) for rows in groups)
