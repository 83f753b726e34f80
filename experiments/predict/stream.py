"""A stream from a run folder: one handshake, and then each answer as soon as its row has come."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

from colonnade.agents.one_row import join_fits
from colonnade.errors import InputError
from colonnade.experiments.data.new_rows import OwnRows
from colonnade.experiments.predict.feeds import AgentFeed, Feed, FusionFeed, Given
from colonnade.experiments.predict.lookup import Lookup
from colonnade.experiments.predict.outputs import StreamOutput
from colonnade.experiments.predict.record import News, Record
from colonnade.experiments.predict.request import (
    AgentPredictor,
    FusionPredictor,
    Request,
    run_parties,
)
from colonnade.protocol.network.clock import clocked
from colonnade.protocol.predict.exchange import ready
from colonnade.protocol.predict.explanation import Explainer
from colonnade.protocol.predict.parts import chair_rank, takes_part
from colonnade.protocol.predict.silence import KINDS, Silence
from colonnade.protocol.predict.stream import (
    DAY,
    END,
    LOOK_AHEAD,
    NO_ROW,
    ROW,
    SURVEY,
    AgentStream,
    FusionStream,
    StreamTerms,
    worth_asking,
)
from colonnade.protocol.wire import FUSION, Link, mpi, run_in_process


def stream(
    request: Request,
    world: mpi.World | None,
    deadline: float,
    output: StreamOutput,
    rows: Iterable[Given] | None = None,
) -> dict[str, Any] | None:
    """Answer the request's files, or else these `rows`. The fusion rank gets the facts at the end."""
    request = replace(request, streams=True)
    feed = Feed(request, bool(world), rows)

    async def party(link: Link) -> Any:
        return await (_agent if link.rank else _fusion)(feed, Silence(link), output)

    if rows is not None:  # the caller's own work goes on meanwhile, so its threads must not be limited
        parties = len(request.run.names) + 1
        return run_in_process(parties, lambda rank, post: party(Link(rank, parties, post, KINDS)))[FUSION]
    # An agent waits for as long as the next row takes to come.
    return run_parties(request, party, world, math.inf if world and world.rank else deadline)


async def _agent(feed: Feed, silence: Silence, output: StreamOutput) -> None:
    link, agent = silence.link, None
    me = await AgentPredictor.configured(feed.request, link)
    if me.takes_part and takes_part(link.rank, me.part):
        join_fits(me.part)
        ready(link, me.schema["classes"], me.part.exchange, me.network)
        batch_rows = feed.request.study.run.batch_rows if me.flags.batched else 1
        explainer = await Explainer.at_agent(link, me.part, feed.request.wanted)
        agent = AgentStream(silence, me.part, me.flags.guard, me.network, batch_rows, explainer)
        await agent.rehearse()

    async def stretch() -> list[str]:
        if not agent:
            return []
        with me.redacting():
            told = output if feed.request.monitor else StreamOutput()
            if feed.request.ask:
                return await _look_up(me, agent, silence, told)
            return await _serve(me, agent, AgentFeed(feed, me, silence), silence, told)

    notes, _ = await clocked(link, me.network, stretch())
    await me.finish(notes)


async def _serve(
    predictor: AgentPredictor, agent: AgentStream, feed: AgentFeed, silence: Silence, output: StreamOutput
) -> list[str]:
    """Returns the agent's notes, with their final counts."""
    own, news = OwnRows(predictor.schema, predictor.part.encoder, predictor.options, feed.name), News()
    lacking = agent.blank if predictor.flags.answers_all else None
    silence.mark(FUSION)
    while (word := await agent.next_word()) != END:
        if word in (LOOK_AHEAD, SURVEY):
            feed.look_ahead() if word == LOOK_AHEAD else feed.survey()
            continue
        row, problem = feed.row(cast(bytes, word)), None
        if predictor.flags.answers_all:
            silence.mark(FUSION, ROW if row else NO_ROW)
        if isinstance(row, bytes):
            await agent.relay(row)
            continue
        try:
            rows = own.read(row) if row else lacking
        except InputError as error:
            rows, problem = None, predictor.redacted(str(error))
        for message in news([*feed.notes(ended=False), *own.notes(ended=False)]):
            output.note(predictor.redacted(message))
        await agent.take(rows and predictor.with_faults(rows), problem)
    await agent.flush()
    return [*feed.notes(), *own.notes()]


async def _look_up(
    predictor: AgentPredictor, agent: AgentStream, silence: Silence, output: StreamOutput
) -> list[str]:
    """Likewise, for IDs that are asked for."""
    table, news = Lookup(predictor), News()
    lacking = agent.blank if predictor.flags.answers_all else None
    silence.mark(FUSION)
    while True:
        for message in news(list(table.notes)):
            output.note(predictor.redacted(message))
        if not isinstance(id := await agent.next_word(), str):
            break
        try:
            row, problem = table.row(id), None
        except InputError as error:
            row, problem = None, str(error)
        silence.mark(FUSION, ROW if row or problem else NO_ROW)
        await agent.take((rows := row or lacking) and predictor.with_faults(rows), problem)
    await agent.flush()
    return table.notes


async def _fusion(feed: Feed, silence: Silence, output: StreamOutput) -> dict[str, Any]:
    request, link = feed.request, silence.link
    predictor = FusionPredictor(request, link)
    join_fits(predictor.part)
    terms = _terms(predictor, output)
    rows = FusionFeed(feed, predictor, silence, output.wanted)
    predictor.configure_agents()
    ready(link, predictor.part.scale.classes, predictor.part.exchange, request.network)
    explainer = Explainer.at_fusion(link, predictor.part, request.wanted, predictor.members)
    fusion = FusionStream(silence, predictor.part, predictor.members, terms, explainer)
    await fusion.rehearse()
    record = Record(predictor, fusion, explainer, rows, output)

    async def stretch() -> None:
        for rank in predictor.members:
            await silence.marker_or(rank)
        if request.ask:
            output.opened(fusion.row_bits, ", and its ID")
        elif terms.batch_rows == 1:  # the rehearsal shows nothing of a batch's cost
            _tell_cost(output, fusion.row_bits, terms.bits, request.run.study.run.predict_bits)
        waiting = []
        async for turn in rows.turns():
            if not turn.problem:
                await fusion.begin_row()
                fusion.ask_about(str(turn.id)) if request.ask else rows.announce(turn)
                turn = await rows.with_lacking(turn)
            waiting.append(turn)
            if fusion.is_full or waiting[0].problem:
                record.add_all(waiting, await fusion.answer())
                waiting.clear()
        for rank in predictor.members:
            silence.mark(rank, END)
        record.add_all(waiting, await fusion.answer())
        output.ended(list(record.empty))

    _, usage = await clocked(link, request.network, stretch())
    facts = await predictor.finish(record.rows, usage, [*rows.notes, *record.notes()], record.drifted)
    if usage:
        facts["network"]["latency"] = {
            "mean": record.waited / max(record.rows - record.bad, 1),
            "most": record.longest,
        }
    if terms.bits and facts["predict_bits"] > terms.bits:
        raise InputError(
            f"the protocol's exchange changes from row to row, and took {facts['predict_bits']:.4g} bits for "
            f"each, past --predict-bits {terms.bits:g}; allow that many"
        )
    return facts | {"bad_rows": record.bad, "silent_rows": fusion.silent_rows, "row_bits": fusion.row_bits}


def _tell_cost(output: StreamOutput, row_bits: int, limit: float | None, planned: float | None) -> None:
    output.opened(math.ceil(min(row_bits, limit or math.inf)))
    if not limit and planned and row_bits > planned:
        output.note(
            f"the run's --predict-bits {planned:g} is for batches, and a row of this stream costs about "
            f"{row_bits:,} bits; to limit it, give the stream a --predict-bits of its own"
        )


def _terms(predictor: FusionPredictor, output: StreamOutput) -> StreamTerms:
    request, members = predictor.request, predictor.members
    run, silence = request.study.run, request.silence
    bits = run.predict_bits if "predict_bits" in request.conditions else None
    if bits and run.batch_rows > 1:
        raise InputError(
            "a stream meets its own --predict-bits by silence, row by row; add --batch-rows 1, or train with "
            "the limit, whose codes then serve its batches"
        )
    if bits and request.ask:
        raise InputError("--ask has no silence to meet --predict-bits by; train with the limit instead")
    if bits and silence and (request.interval or (request.reasons and chair_rank(predictor.part))):
        flag = "--interval" if request.interval else "--reasons from a chair"
        raise InputError(f"{flag} needs each row's own outputs, which silence keeps back; add --no-silence")
    asked = (
        worth_asking(predictor.part, members, len(request.run.names), bits) if bits and silence else members
    )
    if len(asked) < len(members):
        for rank in set(members) - set(asked):
            del predictor.sources[rank]
        output.note(
            f"to meet --predict-bits, only {len(predictor.members):,} of the {len(members):,} agents are "
            "asked"
        )
    if not predictor.members:
        raise InputError("none of the agents that the model asks is left, so every answer would be the same")
    return StreamTerms(bits, silence, run.guard, DAY / run.rows_per_day, request.network.loss, run.batch_rows)
