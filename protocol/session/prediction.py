"""Predicting a batch. Each agent says which rows it has, and is told which of those are wanted.

By default it then sends its model's outputs, and the combiner joins them. A protocol may have an exchange of
its own instead. That runs once for each set of agents that some rows have, so within it all of `me.agents`
have every row; or, if it `carries_gaps`, once for the whole batch. Values are never rounded to their batch,
so a row's prediction is its own.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.columns import Encoder
from colonnade.agents.model import Model, Rows
from colonnade.fusion.combiners import Combiner, Outputs, Verdict
from colonnade.protocol.session.codes import Coding
from colonnade.protocol.session.masks import pack_tightly, unpack_tightly
from colonnade.protocol.session.parties import read_only
from colonnade.protocol.session.scale import Scale
from colonnade.protocol.wire.codecs import F16, Codec, Integers, Rounded
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.link import Link, ProtocolError, Terms

if TYPE_CHECKING:
    from colonnade.protocol.session.protocol import Protocol

HAS = Kind("has rows", "up", "bytes")
WANTS = Kind("wanted rows", "down", "bytes")
ANSWER = Kind("answer", "up", "scalars")
KINDS = (HAS, WANTS, ANSWER)

_SOME = b"\1"  # in place of a mask, where the exchange itself will say which rows


@dataclass(frozen=True, eq=False)
class Prediction:
    outcomes: np.ndarray  # real values, or class numbers
    scores: np.ndarray
    contributed: np.ndarray  # rows x agents
    details: dict[str, np.ndarray]
    set_aside: np.ndarray | None = None  # rows x agents, by the guard if it was on


@dataclass(frozen=True, eq=False)
class AgentPart:
    """All that an agent needs to predict. `exchange` is the protocol, if that has an exchange of its own."""

    encoder: Encoder
    model: Any
    exchange: Protocol | None = None
    members: tuple[int, ...] | None = None  # the ranks that trained the model, if not all did
    coding: Coding | None = None  # under a budget of bits; with no books, the agent is never asked
    habits: Any = None  # of its columns, for the guard


@dataclass(frozen=True, eq=False)
class FusionPart:
    combiner: Any
    scale: Scale
    exchange: Protocol | None = None
    members: tuple[int, ...] | None = None
    codings: list[Coding] | None = None  # by member
    consensus: Any = None  # of the members' outputs, for the guard


class PredictingParty:
    """`me` in a protocol's own exchange. Every name without an underscore is promised to plug-ins."""

    def __init__(self, link: Link, team: list[int], rows: Rows) -> None:
        self.rank, self.agents = link.rank, [agent + 1 for agent in team]
        self.n, self.classes, self.width = len(rows), link.terms.classes, link.terms.width
        self.send, self.receive, self.receive_any = link.send, link.receive, link.receive_any
        self._link, self._rows = link, rows

    def outputs(
        self, model: Model, rows: np.ndarray | None = None, features: np.ndarray | Coded | None = None
    ) -> np.ndarray:
        if features is None:
            return self._rows.outputs(model, rows)
        return self._rows.take(rows).beside(features).outputs(model)


class PredictingAgent(PredictingParty):
    @property
    def present(self) -> np.ndarray:
        """Which of the rows this agent has: all of them, unless the protocol `carries_gaps`."""
        return read_only(self._rows.present)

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


def takes_part(rank: int, part: AgentPart) -> bool:
    """Whether this agent is ever asked."""
    return (part.members is None or rank in part.members) and (part.coding is None or bool(part.coding.books))


def outputs_of(model: Any, rows: Rows, places: np.ndarray | None = None) -> np.ndarray:
    """What an agent has to say of these rows, where its protocol has no exchange of its own."""
    if isinstance(model, Model):
        return rows.outputs(model, places)
    asked = rows.take(places)
    return np.asarray(model.predict(read_only(asked.X)), float).reshape(len(asked), -1)


async def answer(link: Link, part: AgentPart, rows: Rows) -> None:
    if takes_part(link.rank, part):
        with link.among(part.members):
            await (_exchange_as_agent if part.exchange else _send_outputs)(link, part, rows)


async def stay_away(link: Link) -> None:
    """An absent agent's side: it has no row, and so is asked for none."""
    link.send(FUSION, HAS, pack_tightly(np.zeros(1, bool)))
    await link.receive(FUSION, WANTS)


async def ask(link: Link, part: FusionPart, count: int, away: Collection[int] = ()) -> Prediction:
    """The ranks that are `away` are known to be absent, and do not call `answer`."""
    ranks, agents = part.members or range(1, link.parties), link.parties - 1
    silent = [i for i, coding in enumerate(part.codings or ()) if not coding.books]
    called = [i for i, rank in enumerate(ranks) if rank not in away and i not in silent]
    with link.among(part.members):
        said = await (_exchange_as_fusion if part.exchange else _hear_outputs)(link, part, count, called)
    contributed = np.zeros((count, agents), bool)
    contributed[:, np.array(ranks) - 1] = said.contributed
    return replace(said, contributed=contributed)


def combined(part: FusionPart, outputs: Outputs, used: np.ndarray) -> Prediction:
    """Each agent's outputs have a row for every row, of which `used` (rows x members) says which count."""
    results = (
        (
            rows,
            part.combiner.combine(
                {i: outputs[i] if len(rows) == len(used) else outputs[i][rows] for i in team}
            ),
        )
        for team, rows in teams(used)
        if team
    )
    return assembled(part.scale, results, used)


def chosen(combiner: Any, has: np.ndarray) -> np.ndarray:
    """Whom the combiner wants to hear on each row, of those that have it."""
    if not isinstance(combiner, Combiner):
        return has
    asked = np.zeros_like(has)
    for available, rows in teams(has):
        asked[np.ix_(rows, np.array(combiner.choose(available), int))] = True
    return asked


def assembled(scale: Scale, results: Iterable[tuple[np.ndarray, Any]], used: np.ndarray) -> Prediction:
    """From some rows' scores or verdicts. A row that has none gets the prior."""
    scores = np.tile(scale.prior, (len(used), 1))
    outcomes, details = scale.decode(scores), dict[str, np.ndarray]()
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
    if (mask == mask[:1]).all():
        groups = [np.arange(len(mask))] if len(mask) else []
    else:
        which = np.unique(np.packbits(mask, axis=1), axis=0, return_inverse=True)[1].ravel()
        groups = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
    return ((np.flatnonzero(mask[rows[0]]).tolist(), rows) for rows in groups)


async def _send_outputs(link: Link, part: AgentPart, rows: Rows) -> None:
    link.send(FUSION, HAS, pack_tightly(rows.present))
    held = np.flatnonzero(rows.present)
    wanted = held[unpack_tightly(await link.receive(FUSION, WANTS), len(held))]
    if len(wanted):
        places = None if len(wanted) == len(rows) else wanted
        outputs = outputs_of(part.model, rows, places)
        link.send(FUSION, ANSWER, outputs, places, part.coding or _codec(link, part.model, outputs))


def _codec(link: Link, model: Any, outputs: np.ndarray) -> Codec | None:
    if not isinstance(model, Model):
        return None
    if step := getattr(model, "step", 0):
        return Rounded(step, outputs.shape[1])
    return {"votes": Integers(link.terms.classes), "halves": F16}.get(model.reply)


async def _hear_outputs(link: Link, part: FusionPart, count: int, called: list[int]) -> Prediction:
    has = np.zeros((count, link.parties - 1), bool)
    for i in called:
        has[:, i] = unpack_tightly(await link.receive(i + 1, HAS), count)
    asked, outputs = chosen(part.combiner, has), {}
    for i in called:
        link.send(i + 1, WANTS, pack_tightly(asked[has[:, i], i]))
    for i in np.flatnonzero(asked.any(axis=0)).tolist():
        values = await link.receive(i + 1, ANSWER, part.codings[i] if part.codings else None)
        values = values.reshape(asked[:, i].sum(), -1)
        outputs[i] = np.zeros((count, values.shape[1]), values.dtype)
        outputs[i][asked[:, i]] = values
    return combined(part, outputs, asked)


def _carries_gaps(part: AgentPart | FusionPart) -> bool:
    model = part.model if isinstance(part, AgentPart) else part.combiner
    return getattr(model, "carries_gaps", False)


async def _exchange_as_agent(link: Link, part: AgentPart, rows: Rows) -> None:
    assert part.exchange
    agents, held, whole = link.parties - 1, np.flatnonzero(rows.present), _carries_gaps(part)
    gaps = whole and 0 < len(held) < len(rows)
    link.send(FUSION, HAS, _SOME if gaps else pack_tightly(rows.present))
    wants = await link.receive(FUSION, WANTS)
    if whole:
        turns = [(np.flatnonzero(unpack_tightly(wants, agents)).tolist(), rows)] if len(held) else []
    else:
        asked = unpack_tightly(wants, len(held) * agents).reshape(-1, agents)
        turns = [
            (team, rows if len(some) == len(rows) else rows.take(held[some])) for team, some in teams(asked)
        ]
    for team, own in turns:
        if team:
            with link.predicting():
                await part.exchange.predict_agent(PredictingAgent(link, team, own), part.model)
    if gaps:
        with link.during("monitor"):  # for the list of contributors; the answers are already made
            link.send(FUSION, HAS, pack_tightly(rows.present))


async def _exchange_as_fusion(link: Link, part: FusionPart, count: int, called: list[int]) -> Prediction:
    assert part.exchange
    has, gapped, results = np.zeros((count, link.parties - 1), bool), [], []
    for i in called:
        told = await link.receive(i + 1, HAS)
        if told.tobytes() == _SOME:
            gapped.append(i)
        has[:, i] = i in gapped or unpack_tightly(told, count)
    asked = has if _carries_gaps(part) else chosen(part.combiner, has)
    for i in called:
        theirs = asked[0] if _carries_gaps(part) else (asked & asked[:, [i]])[has[:, i]].ravel()
        link.send(i + 1, WANTS, pack_tightly(theirs))
    for team, rows in teams(asked):
        if team:
            with link.predicting():
                me = PredictingFusion(link, team, Rows(np.empty((len(rows), 0))))
                results.append((rows, await part.exchange.predict_fusion(me, part.combiner)))
    with link.during("monitor"):
        for i in gapped:
            asked[:, i] = unpack_tightly(await link.receive(i + 1, HAS), count)
    return assembled(part.scale, results, asked)
