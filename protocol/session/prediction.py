"""Prediction. Each agent says which rows it has, and is told which of them are wanted.

By default it then sends its model's outputs, and the combiner joins them. A protocol may have an exchange of
its own instead. That runs once for each set of agents that some rows have, so within it all of `me.agents`
have every row. Values are never rounded to their batch, so a row's prediction is its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.columns import Encoder
from colonnade.agents.model import Model, Rows
from colonnade.fusion.combiners import Combiner, Verdict
from colonnade.protocol.session.masks import pack_mask, unpack_mask
from colonnade.protocol.session.parties import read_only
from colonnade.protocol.session.scale import Scale
from colonnade.protocol.wire.codecs import F16, Integers
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.link import Link, ProtocolError, Terms

if TYPE_CHECKING:
    from colonnade.protocol.session.protocol import Protocol

HAS = Kind("has rows", "up", "bytes")
WANTS = Kind("wanted rows", "down", "bytes")
ANSWER = Kind("answer", "up", "scalars")
KINDS = (HAS, WANTS, ANSWER)


@dataclass(frozen=True, eq=False)
class Prediction:
    outcomes: np.ndarray  # real values, or class numbers
    scores: np.ndarray
    contributed: np.ndarray  # rows x agents
    details: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class AgentPart:
    """All that an agent needs to predict. `exchange` is the protocol, if that has an exchange of its own."""

    encoder: Encoder
    model: Any
    exchange: Protocol | None = None


@dataclass(frozen=True, eq=False)
class FusionPart:
    combiner: Any
    scale: Scale
    exchange: Protocol | None = None


class PredictingParty:
    """`me` in a protocol's own exchange. Every name without an underscore is promised to plug-ins."""

    def __init__(self, link: Link, team: list[int], rows: Rows) -> None:
        self.rank, self.agents = link.rank, [agent + 1 for agent in team]
        self.n, self.classes, self.width = len(rows), link.terms.classes, link.terms.width
        self.send, self.receive, self.receive_any = link.send, link.receive, link.receive_any
        self._rows = rows

    def outputs(
        self, model: Model, rows: np.ndarray | None = None, features: np.ndarray | Coded | None = None
    ) -> np.ndarray:
        if features is None:
            return self._rows.outputs(model, rows)
        return self._rows.take(rows).beside(features).outputs(model)


class PredictingAgent(PredictingParty):
    @property
    def X(self) -> np.ndarray:
        return read_only(self._rows.X)

    @property
    def coded(self) -> Coded:
        return Coded(read_only(self._rows.coded.values), self._rows.coded.widths)


class PredictingFusion(PredictingParty):
    async def gather(self, kind: Kind, agents: Sequence[int] | None = None) -> np.ndarray:
        return np.array([await self.receive(agent, kind) for agent in agents or self.agents])


def ready(link: Link, classes: int, exchange: Protocol | None) -> None:
    """Make a link that has not trained ready to predict."""
    link.phase = "predict"
    link.agree(Terms(0, classes if classes > 2 else 1, classes), exchange.kinds if exchange else ())


async def answer(link: Link, part: AgentPart, rows: Rows) -> None:
    link.send(FUSION, HAS, pack_mask(rows.present))
    wants = await link.receive(FUSION, WANTS)
    if part.exchange is not None:
        asked = unpack_mask(wants, len(rows) * (link.parties - 1)).reshape(len(rows), -1)
        for team, theirs in _teams(asked):
            if team:
                own = rows if len(theirs) == len(rows) else rows.take(theirs)
                with link.predicting():
                    await part.exchange.predict_agent(PredictingAgent(link, team, own), part.model)
    elif (wanted := unpack_mask(wants, len(rows))).any():
        places = None if wanted.all() else np.flatnonzero(wanted)
        if isinstance(model := part.model, Model):
            codec = {"votes": Integers(link.terms.classes), "halves": F16}.get(model.reply)
            link.send(FUSION, ANSWER, rows.outputs(model, places), places, codec)
        else:
            link.send(FUSION, ANSWER, model.predict(read_only(rows.take(places).X)), places)


async def stay_away(link: Link) -> None:
    """An absent agent's side: it has no row, and so is asked for none."""
    link.send(FUSION, HAS, pack_mask(np.zeros(1, bool)))
    await link.receive(FUSION, WANTS)


async def ask(link: Link, part: FusionPart, count: int) -> Prediction:
    agents, combiner, scale = link.parties - 1, part.combiner, part.scale
    asked = np.column_stack([unpack_mask(await link.receive(i + 1, HAS), count) for i in range(agents)])
    if isinstance(combiner, Combiner):
        for available, rows in list(_teams(asked)):
            asked[rows] = np.isin(np.arange(agents), combiner.choose(available))
    for i in range(agents):
        link.send(i + 1, WANTS, pack_mask((asked & asked[:, [i]]).ravel() if part.exchange else asked[:, i]))
    answering = [] if part.exchange else [i for i in range(agents) if asked[:, i].any()]
    outputs = {i: await _answers(link, i, asked[:, i]) for i in answering}

    scores = np.tile(scale.prior, (count, 1))  # for a row that nobody has
    outcomes, details = scale.decode(scores), dict[str, np.ndarray]()
    for team, rows in _teams(asked):
        if not team:
            continue
        if part.exchange:
            with link.predicting():
                me = PredictingFusion(link, team, Rows(np.empty((len(rows), 0))))
                result = await part.exchange.predict_fusion(me, combiner)
        else:
            result = combiner.combine(
                {i: outputs[i] if len(rows) == count else outputs[i][rows] for i in team}
            )
        found = np.asarray(result.scores if isinstance(result, Verdict) else result)
        if found.size != len(rows) * scores.shape[1]:
            raise ProtocolError(f"{len(rows)} rows need {scores.shape[1]} score(s) each, not {found.shape}")
        scores[rows] = found.reshape(len(rows), -1)
        outcomes[rows] = result.classes if isinstance(result, Verdict) else scale.decode(scores[rows])
        for name, column in result.details.items() if isinstance(result, Verdict) else ():
            details.setdefault(name, np.zeros(count, column.dtype))[rows] = column
    return Prediction(outcomes, scores, asked, details)


async def _answers(link: Link, agent: int, rows: np.ndarray) -> np.ndarray:
    values = (await link.receive(agent + 1, ANSWER)).reshape(rows.sum(), -1)
    if rows.all():
        return values
    spread = np.zeros((len(rows), values.shape[1]), values.dtype)
    spread[rows] = values
    return spread


def _teams(mask: np.ndarray) -> Iterator[tuple[list[int], np.ndarray]]:
    """Each set of agents in a rows x agents mask, with its rows, in the same order on every party."""
    if (mask == mask[0]).all():
        groups = [np.arange(len(mask))]
    else:
        which = np.unique(np.packbits(mask, axis=1), axis=0, return_inverse=True)[1].ravel()
        groups = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
    return ((np.flatnonzero(mask[rows[0]]).tolist(), rows) for rows in groups)
