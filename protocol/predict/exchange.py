"""Predicting a batch. Each agent says which rows it has, and is told which of those are wanted.

By default it then sends its model's outputs, and the combiner joins them. A protocol may have an exchange of
its own instead. That runs once for each set of agents that some rows have, so within it all of `me.agents`
have every row; or, if it `carries_gaps`, once for the whole batch. Values are never rounded to their batch,
so a row's prediction is its own.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from colonnade.agents.model import Model, Rows
from colonnade.fusion.combiners import Combiner, Outputs
from colonnade.protocol.network.setup import Network
from colonnade.protocol.predict import explanation, summed
from colonnade.protocol.predict.explanation import Explainer
from colonnade.protocol.predict.guard import AgentGuard, FusionGuard
from colonnade.protocol.predict.parties import PredictingAgent, PredictingFusion
from colonnade.protocol.predict.parts import (
    OWN_ANSWER,
    AgentPart,
    FusionPart,
    Prediction,
    assembled,
    carries_gaps,
    chair_of,
    outputs_of,
    takes_part,
    teams,
    unasked,
)
from colonnade.protocol.predict.usual import can_vouch
from colonnade.protocol.session import handshake
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire import (
    F16,
    FUSION,
    Codec,
    Integers,
    Kind,
    Link,
    Rounded,
    Terms,
    pack_tightly,
    read_varint,
    unpack_tightly,
    varint,
)

HAS = Kind("has rows", "up", "bytes")
WANTS = Kind("wanted rows", "down", "bytes")
ANSWER = Kind("answer", "up", "scalars")
STILL = Kind("still columns", "down", "bytes")  # for an agent that guards the others: each one's, and its run
ASKED = Kind("asked ID", "down", "bytes")
KINDS = (
    *handshake.KINDS,
    HAS,
    WANTS,
    ANSWER,
    STILL,
    OWN_ANSWER,
    *summed.KINDS,
)  # of any prediction

_NONE = b"\0"  # the mask of no rows
_SOME = b"\1"  # in place of a mask, where the exchange itself will say which rows
_STILL = b"\6"  # before a mask, which never starts so: the longest run of rows on which a column stood still


def ready(link: Link, classes: int, exchange: Protocol | None, network: Network | None = None) -> None:
    """Make a link that has not trained ready to predict."""
    link.phase, link.uplinks = "predict", network.uplinks if network else None
    link.agree(Terms(0, classes if classes > 2 else 1, classes), exchange.kinds if exchange else ())
    link.agree(link.terms, (ASKED, *explanation.KINDS))  # last, as firmware relies on the others' numbers


async def answer(
    link: Link,
    part: AgentPart,
    rows: Rows,
    guard: AgentGuard | None = None,
    explainer: Explainer | None = None,
    regardless: bool = False,
) -> None:
    """Only a chair has an `explainer`. With `regardless`, the agent also takes part in rows that it lacks."""
    if not takes_part(link.rank, part):
        return
    run = _longest_run(guard.still(rows)) if guard else b""
    gaps = carries_gaps(part) and rows.present.any() and not rows.present.all()
    rows = Rows(rows.coded) if regardless and not carries_gaps(part) else rows
    with link.among(part.members):
        mask = _SOME if gaps else pack_tightly(rows.present | regardless)
        link.send(FUSION, HAS, (run and _STILL + run) + mask)
        own = None
        if part.own and (regardless or rows.present.any()):
            own = part.own.answer(link, rows)
        if explainer:
            explainer.begin(len(rows), link.parties - 1, own)
        kind, wants = await link.receive_any(FUSION, [WANTS, summed.WANTED])
        if kind == summed.WANTED:
            return await summed.answer(link, part, rows, wants)
        if part.exchange is None:
            _send_outputs(link, part, rows, wants)
            return
        checks = guard and chair_of(part) == link.rank
        runs = (await link.receive(FUSION, STILL)).tobytes() if checks else b""
        still = _still_rows(runs, len(rows), link.parties - 1)
        for team, places in _turns(link.parties - 1, part, rows, wants):
            theirs = rows if len(places) == len(rows) else rows.take(places)
            me = PredictingAgent(link, team, theirs, places, guard, still, explainer)
            with link.predicting():
                await part.exchange.predict_agent(me, part.model)
            if explainer:
                explainer.send(link, places)
            with link.during("monitor"):  # for the contributors and the notes; the answers are already made
                if checks:
                    link.send(FUSION, HAS, pack_tightly(~me._findings.ravel()))
                if gaps:
                    link.send(FUSION, HAS, pack_tightly(rows.present))


async def ask(
    link: Link,
    part: FusionPart,
    count: int,
    away: Collection[int] = (),
    guard: FusionGuard | None = None,
    explainer: Explainer | None = None,
) -> Prediction:
    """The ranks that are `away` are known to be absent, and do not call `answer`."""
    ranks, agents, away = part.members or range(1, link.parties), link.parties - 1, {*away, *part.away}
    if part.members == ():
        said = assembled(part.scale, [], np.zeros((count, agents), bool))
        if explainer:
            explainer.begin(count, agents, None)
        return explainer.finish(part, said) if explainer else said
    idle = unasked(part)
    called = [i for i, rank in enumerate(ranks) if rank not in away and i not in idle]
    with link.among(part.members):
        roll = await _call_roll(link, called, count)
        own = await part.blend.hear(link, roll.has) if part.blend else None
        roll.has = summed.permitted(link, part, roll.has)
        if explainer:
            explainer.begin(count, len(ranks), own)
        apart = (guard and can_vouch(part.consensus)) or (explainer and explainer.wanted.columns)
        if summed.applies(link, part, roll.has, bool(apart)):
            scores = await summed.ask(link, part, roll.has, roll.called)
            said = Prediction(part.scale.decode(scores), scores, roll.has, {})
        else:
            said = await (_exchange if part.exchange else _hear_outputs)(link, part, roll, guard, explainer)
    said = part.blend.apply(part.scale, own, said) if part.blend else said
    said = explainer.finish(part, said) if explainer else said
    if guard:
        guard.tally([rank - 1 for rank in ranks], roll.has, roll.still, *roll.findings)
    if part.members is None:
        return said
    contributed, reasons = np.zeros((count, agents), bool), None
    contributed[:, np.array(ranks) - 1] = said.contributed
    if said.reasons is not None:
        reasons = np.zeros((count, 1 + agents))
        reasons[:, [0, *ranks]] = said.reasons
    return replace(said, contributed=contributed, reasons=reasons)


def combined(part: FusionPart, outputs: Outputs, used: np.ndarray) -> Prediction:
    """Each agent's outputs have a row for every row, of which `used` (rows x members) says which count."""
    results = []
    for team, rows in teams(used):
        if theirs := {i: outputs[i] if len(rows) == len(used) else outputs[i][rows] for i in team}:
            results.append((rows, part.combiner.combine(theirs)))
    return assembled(part.scale, results, used)


def chosen(combiner: Any, has: np.ndarray) -> np.ndarray:
    """Whom the combiner wants to hear on each row, of those that have it."""
    if not isinstance(combiner, Combiner):
        return has
    asked = np.zeros_like(has)
    for available, rows in teams(has):
        asked[rows[:, None], np.array(combiner.choose(available), int)] = True
    return asked


def _send_outputs(link: Link, part: AgentPart, rows: Rows, wants: np.ndarray) -> None:
    held = rows.present.nonzero()[0]
    wanted = held[unpack_tightly(wants, len(held))] if len(wants) else held
    if len(wanted):
        places = None if len(wanted) == len(rows) else wanted
        outputs = outputs_of(part.model, rows, places)
        link.send(FUSION, ANSWER, outputs, places, part.coding or _codec(link, part.model, outputs))


def _codec(link: Link, model: Any, outputs: np.ndarray) -> Codec | None:
    if not isinstance(model, Model):
        return None
    if model.step:
        return Rounded(model.step, outputs.shape[1], entropy=link.phase != "monitor")
    return (
        Integers(link.terms.classes) if model.reply == "votes" else F16 if model.reply == "halves" else None
    )


def _turns(
    agents: int, part: AgentPart, rows: Rows, wants: np.ndarray
) -> Iterator[tuple[list[int], np.ndarray]]:
    """The team of each exchange that this agent takes part in, and the places of its rows."""
    held = rows.present.nonzero()[0]
    if carries_gaps(part):
        if team := unpack_tightly(wants, agents).nonzero()[0].tolist():
            yield team, np.arange(len(rows))
    elif len(held):
        for team, some in teams(unpack_tightly(wants, len(held) * agents).reshape(-1, agents)):
            if team:
                yield team, held[some]


def _longest_run(mask: np.ndarray) -> bytes:
    """Its start and its length, or nothing."""
    if not mask.any():
        return b""
    starts, stops = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2).T
    longest = (stops - starts).argmax()
    return varint(int(starts[longest])) + varint(int(stops[longest] - starts[longest]))


def _still_rows(runs: bytes, rows: int, agents: int) -> np.ndarray:
    """Rows x agents, from some agents' numbers, each followed by its `_longest_run`."""
    still, at = np.zeros((rows, agents), bool), 0
    while at < len(runs):
        agent, at = read_varint(runs, at)
        start, at = read_varint(runs, at)
        length, at = read_varint(runs, at)
        still[start : start + length, agent] = True
    return still


@dataclass(eq=False)
class _Roll:
    """What the members said that they have. They are numbered from 0."""

    called: list[int]
    has: np.ndarray  # rows x members
    still: np.ndarray  # likewise
    findings: np.ndarray  # the guard's two masks like that; see `Points.weigh`
    gapped: list[int] = field(default_factory=list)  # have only some rows, and have not said which
    runs: bytes = b""  # see `_still_rows`


async def _call_roll(link: Link, called: list[int], count: int) -> _Roll:
    """An agent that does not answer within the patience has no row.

    In training it is waited for until it is given up, or else a masked sum would lack it, and so show it.
    """
    shape = count, link.parties - 1
    roll = _Roll(called, np.zeros(shape, bool), np.zeros(shape, bool), np.zeros((2, *shape), bool))
    ranks = [i + 1 for i in called]
    if link.phase == "predict":
        answers = await link.gather_within(HAS, ranks)
    else:
        answers = {rank: await link.receive(rank, HAS) for rank in ranks}
    for rank, told in answers.items():
        if (data := told.tobytes())[:1] == _STILL:
            end = read_varint(data, read_varint(data, 1)[1])[1]
            roll.runs, told = roll.runs + varint(rank - 1) + data[1:end], told[end:]
        if gapped := told.tobytes() == _SOME:
            roll.gapped.append(rank - 1)
        roll.has[:, rank - 1] = gapped or not len(told) or unpack_tightly(told, count)
    if roll.runs:
        roll.still = _still_rows(roll.runs, *shape)
    return roll


async def _hear_outputs(
    link: Link, part: FusionPart, roll: _Roll, guard: FusionGuard | None, explainer: Explainer | None
) -> Prediction:
    # A budget of bits has room for every coded answer, but not for masks of those that are wanted.
    has, outputs = roll.has, {}
    heard = has.copy() if part.codings else chosen(part.combiner, has)
    for i in roll.called:
        link.send(i + 1, WANTS, _wants(heard[has[:, i], i]))
    deadline = link.deadline()
    for i in np.flatnonzero(heard.any(axis=0)).tolist():
        coding, rows = part.codings[i] if part.codings else None, heard[:, i]
        values = await link.receive_within(i + 1, ANSWER, deadline, coding)
        if values is None:
            rows[:] = False
        elif rows.all():
            outputs[i] = values.reshape(len(rows), -1)
        else:
            outputs[i] = np.zeros((len(rows), values.size // rows.sum()), values.dtype)
            outputs[i][rows] = values.reshape(rows.sum(), -1)
    me = PredictingFusion(
        link, [], Rows(np.empty((len(has), 0))), np.arange(len(has)), guard, roll.still, explainer
    )
    heard &= ~me.doubted(part.consensus, outputs, heard)
    roll.findings[:], used = me._findings, chosen(part.combiner, heard) if part.codings else heard
    me.explain(outputs, used, lambda theirs, _: scores_of(part, theirs))
    return replace(combined(part, outputs, used), outputs=None if link.phase == "monitor" else outputs)


def scores_of(part: FusionPart, outputs: Outputs) -> np.ndarray:
    """The scores, if only these agents were there to be asked."""
    has = np.zeros((len(next(iter(outputs.values()))), max(outputs) + 1), bool)
    has[:, list(outputs)] = True
    return combined(part, outputs, chosen(part.combiner, has)).scores


def _wants(mask: np.ndarray) -> bytes:
    """An agent that was too late to say what it has must not take an empty mask for all of it."""
    return pack_tightly(mask) if len(mask) else _NONE


async def _exchange(
    link: Link, part: FusionPart, roll: _Roll, guard: FusionGuard | None, explainer: Explainer | None
) -> Prediction:
    assert part.exchange
    has, whole, results = roll.has, carries_gaps(part), []
    asked = has if whole else chosen(part.combiner, has)
    there = asked[0].copy()
    there[list(unasked(part))] = True  # which shortens the mask, and misleads nobody
    for i in roll.called:
        theirs = there & asked[0, i] if whole else (asked & asked[:, [i]])[has[:, i]].ravel()
        link.send(i + 1, WANTS, _wants(theirs))
    used, chair = asked.copy(), chair_of(part)
    checker = chair if guard else None
    if checker and checker - 1 in roll.called:
        link.send(checker, STILL, roll.runs)
    for team, rows in teams(asked):
        if team:
            with link.predicting():
                me = PredictingFusion(
                    link, team, Rows(np.empty((len(rows), 0))), rows, guard, roll.still, explainer
                )
                results.append((rows, await part.exchange.predict_fusion(me, part.combiner)))
            if explainer and chair and chair in me.agents:
                await explainer.receive(link, chair, rows)
            if checker and checker in me.agents:
                me._findings = ~(await _reported(link, checker, me._findings.size)).reshape(
                    me._findings.shape
                )
            roll.findings[:, rows] = me._findings
            used[rows] &= ~me._findings[0]
    for i in roll.gapped:
        used[:, i] &= await _reported(link, i + 1, len(used))
    return assembled(part.scale, results, used)


async def _reported(link: Link, rank: int, count: int) -> np.ndarray:
    with link.during("monitor"):
        return unpack_tightly(await link.receive(rank, HAS), count)
