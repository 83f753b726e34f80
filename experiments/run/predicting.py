"""Predicting a batch from a run folder. Each agent opens only its own part of the model and its own file."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec
import numpy as np

from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.experiments.data.discretion import without_cells
from colonnade.experiments.data.matching import align, near_misses, same_length, samples
from colonnade.experiments.data.new_rows import new_columns
from colonnade.experiments.data.tables.table import Table, read_new_rows
from colonnade.experiments.run.answers import answer_columns, as_csv, decided, with_ids
from colonnade.experiments.run.opening import Call, Guest, Host, Invitation, reading_options
from colonnade.experiments.run.request import STANDARD, Request
from colonnade.experiments.store.disk import write_file
from colonnade.protocol.network.clock import clocked
from colonnade.protocol.session import driver, handshake
from colonnade.protocol.session.answers.bits import check_spent
from colonnade.protocol.session.answers.guard import AgentGuard, FusionGuard
from colonnade.protocol.session.answers.streaming import is_off_air
from colonnade.protocol.session.answers.totals import Totals
from colonnade.protocol.session.handshake import HELLO, Handshake
from colonnade.protocol.session.job import Columns
from colonnade.protocol.session.prediction import answer, ask, ready
from colonnade.protocol.session.privacy.shuffle import Shuffle
from colonnade.protocol.wire import mpi
from colonnade.protocol.wire.kinds import FUSION
from colonnade.protocol.wire.link import Link, Post

_COUNT = struct.Struct("<I")  # of an agent's rows, where files are matched by their order


@dataclass(frozen=True, eq=False)
class Answers:
    columns: dict[str, np.ndarray]  # as they are written
    ids: np.ndarray | None
    facts: dict[str, Any]  # see `Host.facts`


def predict(
    request: Request, world: mpi.World | None, deadline: float, reader: Callable[..., Table] = read_new_rows
) -> Answers | None:
    """The predictions, which are also written if the request has an `out`. Under MPI agents get None."""
    call, read = Call(request, world, streams=False), cache(reader)

    async def party(rank: int, post: Post) -> Any:
        link = driver.connect(rank, call.agents, post)
        return await (_fusion(call, link, read) if rank == FUSION else _agent(call, link, read))

    answers = driver.drive(party, call.agents + 1, world, deadline)
    if answers and request.out:
        write_file(request.out.resolve(), as_csv(answers.columns))  # through a link, which must stay one
    return answers


async def _agent(call: Call, link: Link, read: Any) -> None:
    totals, notes, rows = Totals(link), list[str](), None
    invitation = await Invitation.receive(call, link)
    if guest := invitation.guest:
        with guest.discreetly():
            table, columns = _own_columns(call.request, read, guest)
        rows = await _agreed_rows(link, guest, columns)
        notes = without_cells(table) if guest.flags.discreet else table.notes
        ready(link, guest.about["classes"], guest.part.exchange)

    async def stretch() -> None:
        if guest and rows is not None:
            await answer(link, guest.part, rows, AgentGuard(guest.part.habits) if guest.flags.guard else None)

    await clocked(link, invitation.network, stretch())
    await totals.hand_in(notes, call.request.monitor, invitation.flags.unseen)


def _own_columns(request: Request, read: Any, guest: Guest) -> tuple[Table, Columns]:
    by_position = request.shared or guest.method == "order"
    table = read(guest.file, guest.options, by_position)
    frame, ids = new_columns(table, guest.about, guest.part.encoder, keyed=not by_position)
    if by_position:
        return table, Columns(frame, np.arange(len(frame)))
    if guest.method != "known":
        return table, Columns(frame, ids=ids)
    wanted = _roster(request, read, guest.about["labels id"])
    return table, Columns(frame, align(np.asarray(ids), wanted, table, str(request.ids), may_lack_all=True))


async def _agreed_rows(link: Link, guest: Guest, columns: Columns) -> Rows:
    if guest.method == "order":
        link.send(FUSION, HELLO, _COUNT.pack(len(columns.frame)))
    method = "known" if guest.method == "order" else guest.method
    places, _ = await handshake.greet(link, method, b"", columns, profiled=False)
    holding = columns.holding(places, guest.flags.answers_all)
    rows = guest.breaker(guest.part.encoder.rows(holding.frame, holding.present))
    if (network := guest.network) and (network.offline or link.rank in network.crashes):
        on_air = [not is_off_air(network, link.rank, row) for row in range(len(rows))]
        return Rows(rows.coded, rows.present & on_air)
    return rows


def _roster(request: Request, read: Any, id: str) -> np.ndarray:
    return read(request.ids, reading_options({}, request)).ids(id)


async def _fusion(call: Call, link: Link, read: Any) -> Answers:
    totals, host, request, names = Totals(link), Host(call), call.request, call.names
    part, agents = host.part, range(1, link.parties)
    _check_batch(call)
    host.invite(link)
    met, present = await _meet(host, link, read)
    notes, count = _overlap_notes(request, met, present, host.sources, names), present.shape[1]
    shuffle = Shuffle.for_prediction(host.method, present)
    met.welcome(shuffle.order)
    ready(link, part.scale.classes, part.exchange)
    guard = FusionGuard(part.consensus) if host.flags.guard else None
    asking = ask(link, part, count, set(agents) - set(host.sources), guard)
    prediction, usage = await clocked(link, call.network, asking)
    notes += guard.notes(names) if guard else []
    notes += host.nobody_notes(int((~prediction.contributed.any(axis=1)).sum()))
    facts = host.facts(count, await totals.collect(agents, request.monitor, host.flags.unseen), usage, notes)
    check_spent(facts["bytes"]["predict"], count, call.study.run.predict_bits)
    prediction = decided(shuffle.undone(prediction), part.scale, request.threshold)
    columns = answer_columns(prediction, part.scale, call.run.summary["classes"], names)
    return Answers(with_ids(columns, call.trained.data.id, met.ids), met.ids, facts)


def _check_batch(call: Call) -> None:
    request, stored = call.request, call.trained.run.predict_bits
    if request.reads_standard_input or str(request.out) == STANDARD:
        raise InputError(
            "standard input and output, written as -, go with --stream; for a batch, name a file"
        )
    if (bits := request.conditions.get("predict_bits")) and not (stored and stored <= bits):
        raise InputError(
            f"a batch meets --predict-bits by codes that are learned in training, and this run has none for "
            f"{bits:g} bits; train with that flag, or add --stream, which meets it by silence"
        )


async def _meet(host: Host, link: Link, read: Any) -> tuple[Handshake, np.ndarray]:
    """The handshake so far, and which rows each agent has."""
    request, data = host.call.request, host.call.trained.data
    ids, rows = _roster(request, read, str(data.id)) if request.ids else None, None
    if request.shared:
        table = read(request.file(0), reading_options(msgspec.to_builtins(data.read), request), True)
        rows, ids = np.arange(len(table)), table.written_ids(data.id)
    elif host.method == "order":
        counts = {
            str(request.file(source)): _COUNT.unpack((await link.receive(rank, HELLO)).tobytes())[0]
            for rank, source in host.sources.items()
        }
        rows = np.arange(same_length(counts))
    met = Handshake(link, "known" if host.method == "order" else host.method, list(host.sources))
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
