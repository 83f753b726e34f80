"""Predicting a batch from a run folder. Each agent opens only its own part of the model and its own file."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.experiments.data import by_time
from colonnade.experiments.data.matching import TimeMatcher, align, near_misses, same_length, samples
from colonnade.experiments.data.new_rows import new_columns
from colonnade.experiments.predict.request import (
    STANDARD,
    AgentPredictor,
    FusionPredictor,
    Request,
    run_parties,
)
from colonnade.experiments.run.launch import launched_size
from colonnade.experiments.run.summary import with_ids
from colonnade.experiments.store.disk import as_csv, write_file
from colonnade.experiments.tables import Ids, Table, Times, key_names
from colonnade.protocol.network.channels import needed
from colonnade.protocol.network.clock import clocked
from colonnade.protocol.predict.exchange import answer, ask, ready
from colonnade.protocol.predict.explanation import Explainer
from colonnade.protocol.predict.guard import AgentGuard, FusionGuard
from colonnade.protocol.predict.parts import Prediction
from colonnade.protocol.predict.stream import is_off_air
from colonnade.protocol.privacy import private_generator
from colonnade.protocol.session import handshake
from colonnade.protocol.session.handshake import HELLO, IDS, Handshake
from colonnade.protocol.session.job import Columns, check_spent
from colonnade.protocol.wire import FUSION, Link, World

_COUNT = struct.Struct("<I")  # of an agent's rows, where files are matched by their order


@dataclass(frozen=True, eq=False)
class Answers:
    columns: dict[str, np.ndarray]  # as they are written, less the IDs
    ids: np.ndarray | None
    facts: dict[str, Any]  # see `FusionPredictor.finish`
    prediction: Prediction | None = None
    read_ids: Ids | None = None  # the same, as their files meant them


def predict(request: Request, world: World | None = None, deadline: float = 0) -> Answers | None:
    """The predictions, which are also written if the request has an `out`. Under MPI agents get None."""
    answers = run_parties(
        request, lambda link: (_agent if link.rank else _fusion)(request, link), world, deadline
    )
    if answers and request.out:
        columns = with_ids(answers.columns, request.run.study.data.id, answers.ids)
        write_file(request.out.resolve(), as_csv(columns))  # through a link, which must stay one
    return answers


async def _agent(request: Request, link: Link) -> None:
    me, notes = await AgentPredictor.configured(request, link), list[str]()
    if me.takes_part:
        with me.redacting():
            columns = await _own_columns(me, notes)
        rows = await _agreed_rows(me, columns)
        ready(link, me.schema["classes"], me.part.exchange)
        explainer = await Explainer.at_agent(link, me.part, request.wanted)

    async def stretch() -> None:
        if me.takes_part:
            await answer(
                link, me.part, rows, AgentGuard(me.part.habits) if me.flags.guard else None, explainer
            )

    await clocked(link, me.network, stretch())
    await me.finish(notes)


async def _own_columns(me: AgentPredictor, notes: list[str]) -> Columns:
    request = me.request
    by_position = request.shared or me.method == "order"
    table = me.table(by_position)
    table = table.afresh(table.notes)
    wanted = await _wanted_times(me, table) if me.schema.get("window") else None
    frame, ids, places = new_columns(
        table, me.schema, me.part.encoder, not by_position and not wanted, wanted
    )
    if by_position and not wanted:
        places = np.arange(len(frame))
    elif ids is not None and me.method == "known":
        listed = _list(request).identifiers(me.schema["labels id"])
        places = align(ids, listed, table, str(request.ids), may_lack_all=True)
    notes += table.notes
    compared = np.asarray(ids.compared) if ids and me.method == "psi" else None
    return Columns(frame, places, None if ids is None else np.asarray(ids), compared=compared)


async def _wanted_times(me: AgentPredictor, table: Table) -> Times:
    if me.request.shared:
        return table.times(me.schema["id"])
    if me.request.ids:
        return _list(me.request).times(me.schema["labels id"])
    table.times(me.schema["id"])  # refuses, with its line, what the fusion rank could not read
    handshake.offer(me.link, np.asarray(table.identifiers(me.schema["id"], repeats=True).grouped()[0]))
    return by_time.unpack(await me.link.receive(FUSION, IDS))[0]


async def _agreed_rows(me: AgentPredictor, columns: Columns) -> Rows:
    link, network = me.link, me.network
    if me.method == "order":
        link.send(FUSION, HELLO, _COUNT.pack(len(columns.frame)))
    places, _ = await handshake.greet(link, _handshake_method(me.method), b"", columns, profiled=False)
    holding = columns.holding(places, me.flags.answers_all)
    rows = me.with_faults(me.part.encoder.rows(holding.frame, holding.present))
    if network and (network.offline or link.rank in network.crashes):
        on_air = [not is_off_air(network, link.rank, row) for row in range(len(rows))]
        return Rows(rows.coded, rows.present & on_air)
    return rows


def _handshake_method(method: str) -> str:
    """Rows that are matched by order or time have a list by then."""
    return "known" if method in ("order", "time") else method


def _list(request: Request) -> Table:
    """Of the IDs that are wanted."""
    assert request.ids
    return request.table(request.ids, request.options({}))


async def _fusion(request: Request, link: Link) -> Answers:
    me, names = FusionPredictor(request, link), request.run.names
    _check_batch(request)
    me.configure_agents()
    met, present = await _meet(me, matcher := TimeMatcher(request.files_of(me.sources)))
    notes, count = matcher.notes + _overlap_notes(request, met, present, me.sources, names), present.shape[1]
    hides_gaps = me.method == "psi" and not present.all()  # see `secret_order`
    order = private_generator(None).permutation(count) if hides_gaps else np.arange(count)
    met.welcome(order)
    ready(link, me.part.scale.classes, me.part.exchange)
    guard = FusionGuard() if me.flags.guard else None
    away = set(range(1, link.parties)) - set(me.sources)
    explainer = Explainer.at_fusion(link, me.part, request.wanted, me.members)
    prediction, usage = await clocked(
        link, request.network, ask(link, me.part, count, away, guard, explainer)
    )
    prediction.contributed[:, np.array(list(me.sources)) - 1] &= present.T[order]  # under `keep = "all"`
    notes += guard.notes(names) if guard else []
    notes += me.nobody_notes(int((~prediction.contributed.any(axis=1)).sum()))
    drifted = {name: int(order[row - 1 :].min()) + 1 for name, row in me.drifted(explainer).items()}
    facts = await me.finish(count, usage, notes, drifted)
    beside = explainer.told_bytes and needed(explainer.told_bytes, request.network.loss)  # with their retries
    check_spent(facts["bytes"]["predict"] - beside, count, request.study.run.predict_bits)
    prediction = prediction.take(order.argsort()) if hides_gaps else prediction
    ids, read = (
        None if met.ids is None else np.asarray(met.ids),
        met.ids if isinstance(met.ids, Ids) else None,
    )
    return Answers(me.columns(prediction), ids, facts, prediction, read)


def _check_batch(request: Request) -> None:
    stored = request.run.study.run.predict_bits
    if request.reads_standard_input or str(request.out) == STANDARD:
        raise InputError(
            "standard input and output, written as -, go with --stream; for a batch, name a file"
        )
    if (bits := request.conditions.get("predict_bits")) and not (stored and stored <= bits):
        raise InputError(
            f"a batch meets --predict-bits by codes that are learned in training, and this run has none for "
            f"{bits:g} bits; train with that flag, or add --stream, which meets it by silence"
        )


async def _meet(me: FusionPredictor, matcher: TimeMatcher) -> tuple[Handshake, np.ndarray]:
    """The handshake so far, and which rows each agent has."""
    request, link, key = me.request, me.link, me.request.run.study.data.id
    ids: Any = _list(request).identifiers(str(key)) if request.ids else None
    rows = None
    if request.shared:
        table = request.table(request.file(0), request.options(), empty_rows=True)
        table.want([*key_names(key), request.run.summary["target"]])  # which `evaluate` goes on to read
        if not launched_size():  # the agents are in this process, and one pass serves them too
            table.want(name for agent in request.run.summary["agents"] for name in agent["columns"])
        rows, ids = np.arange(len(table)), table.written_ids(key)
    elif me.method == "order":
        files = request.files_of(me.sources)
        counts = {
            files[rank][0]: _COUNT.unpack((await link.receive(rank, HELLO)).tobytes())[0]
            for rank in me.sources
        }
        rows = np.arange(same_length(counts))
    elif me.method == "time" and not request.ids:
        offered = {rank: await handshake.offered(link, rank) for rank in me.sources}
        ids, times = matcher.rows_by_time(offered, me.skews)
        link.send(me.sources, IDS, by_time.pack([times]))
    met = Handshake(link, _handshake_method(me.method), list(me.sources), matcher)
    return met, await met.hear(b"", ids if rows is None else rows, ids, profiled=False)


def _overlap_notes(
    request: Request, met: Handshake, present: np.ndarray, sources: dict[int, int], names: list[str]
) -> list[str]:
    if not present.size:
        raise InputError("the files have no IDs in common; to answer for rows that some lack, give --ids")
    notes, total = [], present.shape[1]
    for number, (rank, has) in enumerate(zip(sources, present, strict=True)):
        if met.offered:
            own, ids = met.offered[number], np.asarray(met.ids)
            unmatched = np.setdiff1d(own, ids) if request.ids else ids[has & (present.sum(axis=0) == 1)]
            if near := near_misses(unmatched, others := ids[~has]):
                problem = (
                    f"{near:,} of the {len(own):,} IDs in {request.file(sources[rank])} match another file's "
                    "but for letter case, leading zeros or a trailing .0, and IDs are compared as text. "
                    f"It has {samples(own)}; the others have {len(others):,} more, such as {samples(others)}"
                )
                if len(unmatched) == len(own):
                    raise InputError(f"no IDs in common: {problem}")
                notes.append(problem)
                continue
        if not has.all():
            notes.append(f"{names[rank - 1]} lacks {(~has).sum():,} of the {total:,} rows")
    if met.method == "psi" and not request.ids:
        notes.append(f"only the {total:,} rows that every file has are answered; --ids names others")
    return notes
