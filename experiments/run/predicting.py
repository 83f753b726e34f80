"""Predicting from a run folder. Each agent opens only its own part of the model and its own file."""

import contextlib
import os
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from colonnade.agents.columns import Encoder, TextColumn
from colonnade.errors import InputError
from colonnade.experiments.data.discretion import discreetly, without_cells
from colonnade.experiments.data.matching import align, near_misses, samples
from colonnade.experiments.data.ranges import range_notes
from colonnade.experiments.data.tables.column import fold
from colonnade.experiments.data.tables.options import ReadOptions, overlaid
from colonnade.experiments.data.tables.table import Table, read_table
from colonnade.experiments.run.answers import answer_columns, as_csv, with_ids
from colonnade.experiments.run.request import Request, check_layout, check_out
from colonnade.experiments.run.training import check_ranks
from colonnade.experiments.store import parts
from colonnade.experiments.store.disk import write_file
from colonnade.experiments.store.folder import RunFolder, part_name, read_verified
from colonnade.plugins import search_folder
from colonnade.protocol import registry
from colonnade.protocol.session import driver, formats, handshake
from colonnade.protocol.session.handshake import WELCOME, Handshake
from colonnade.protocol.session.job import Columns
from colonnade.protocol.session.prediction import answer, ask, ready, stay_away
from colonnade.protocol.wire import mpi
from colonnade.protocol.wire.kinds import FUSION
from colonnade.protocol.wire.link import Link, Post

# How values are spelt carries over from training. A file's layout does not: to skip a footer that the new
# file lacks would lose a row in silence.
_CARRIED = ("decimal", "thousands", "date_format", "missing", "text", "no_header")
_METHODS = ("known", "ids", "psi")
# An agent cannot read the summary, so it is told: the start of its part's checksum, which of the sources is
# its own, the method of alignment, whether it answers for rows that it lacks, and whether it may quote cells.
# The name of an exchange that its part does not hold may follow.
_INVITATION = struct.Struct("<16sHB??")


@dataclass(frozen=True, eq=False)
class Answers:
    columns: dict[str, np.ndarray]  # as they are written
    ids: np.ndarray | None
    facts: dict[str, Any]  # `rows`, `bytes`, `alignment_bytes` and `notes`


def predict(
    request: Request, world: mpi.World | None, deadline: float, reader: Callable[..., Table] = read_table
) -> Answers | None:
    """The predictions, which are also written if the request has an `out`. Under MPI agents get None."""
    read = cache(reader)
    if request.trust:
        search_folder(os.getcwd())

    async def party(rank: int, post: Post) -> Any:
        link = driver.connect(rank, agents, post)
        return await (_fusion(request, link, read, world) if rank == FUSION else _agent(request, link, read))

    agents = world.size - 1 if world else len(RunFolder(request.run).summary["agents"])
    answers = driver.drive(party, agents + 1, world, deadline)
    if answers and request.out:
        write_file(request.out.resolve(), as_csv(answers.columns))  # through a link, which must stay one
    return answers


def reading_options(trained: Mapping[str, Any], request: Request, agent: str = "") -> ReadOptions:
    carried = {key: value for key, value in trained.items() if key in _CARRIED}
    own = [options for name, options in request.own_read if fold(name) == fold(agent)]
    return msgspec.convert(reduce(overlaid, own, overlaid(carried, request.read)), ReadOptions)


async def _agent(request: Request, link: Link, read: Any) -> None:
    told = (await link.receive(FUSION, WELCOME)).tobytes()
    if not told:
        link.phase = "predict"
        await stay_away(link)
        await driver.hand_in(link, [])
        return
    checksum, source, number, answers_all, discreet = _INVITATION.unpack_from(told)
    path, method = request.run / part_name(link.rank), _METHODS[number]
    part, about = parts.load_agent(read_verified(path, checksum.hex()), str(path), request.trust)
    if implied := told[_INVITATION.size :].decode():
        part = replace(part, exchange=registry.protocol_class(implied)())
    with discreetly([*about["columns"], about["id"]]) if discreet else contextlib.nullcontext():
        table, columns = _own_columns(request, read, source, method, part.encoder, about)
    places, _ = await handshake.greet(link, method, b"", columns)
    holding = columns.holding(places, answers_all)
    ready(link, about["classes"], part.exchange)
    await answer(link, part, part.encoder.rows(holding.frame, holding.present))
    await driver.hand_in(link, without_cells(table) if discreet else table.notes)


def _own_columns(
    request: Request, read: Any, source: int, method: str, encoder: Encoder, about: dict[str, Any]
) -> tuple[Table, Columns]:
    table = read(request.file(source), reading_options(about["read"], request, about["name"]), request.shared)
    frame, _ = table.features(list(about["columns"]), about["columns"])
    _note_unseen(table, frame, encoder, about["columns"])
    table.notes += range_notes(table.name, frame, about.get("ranges", {}))
    if request.shared:
        columns = Columns(frame, np.arange(len(table)))
    elif method == "known":
        wanted = _roster(request, read, about["labels id"])
        columns = Columns(
            frame, align(table.ids(about["id"]), wanted, table, str(request.ids), may_lack_all=True)
        )
    else:
        columns = Columns(frame, ids=table.ids(about["id"]))
    return table, columns


def _note_unseen(table: Table, frame: pd.DataFrame, encoder: Encoder, kinds: dict[str, str]) -> None:
    for (name, column), known in zip(frame.items(), encoder.columns, strict=True):
        if len(column) > 1 and column.isna().all() and kinds[name] != "ignored":
            table.notes.append(f"{table.name}: column {name!r} is empty, so every value counts as missing")
        if isinstance(known, TextColumn) and (
            count := (column.notna() & ~column.isin(known.categories)).sum()
        ):
            table.notes.append(
                f"{table.name}: column {name!r} has {count:,} value(s) of a rare or unseen category"
            )


def _roster(request: Request, read: Any, id: str) -> np.ndarray:
    return read(request.ids, reading_options({}, request)).ids(id)


async def _fusion(request: Request, link: Link, read: Any, world: mpi.World | None) -> Answers:
    run = RunFolder(request.run)
    summary, study = run.summary, run.study()
    names = [agent["name"] for agent in summary["agents"]]
    check_ranks(len(names), world)
    sources, id = request.assign(names), study.data.id
    part = parts.load_fusion(run.read(part_name(FUSION)), str(run.path / part_name(FUSION)), request.trust)
    check_layout(request, summary, sources, id, separate=bool(study.data.labels))
    check_out(request, summary, study)
    implied = None if part.exchange else formats.implied_exchange(part.combiner)
    part = replace(part, exchange=part.exchange or implied)
    method = request.align or (study.data.align if study.data.align == "psi" else None)
    method = "known" if request.shared or (request.ids and not method) else method or "ids"
    for rank in range(1, len(names) + 1):
        checksum = bytes.fromhex(summary["files"][part_name(rank)])
        terms = (_METHODS.index(method), study.data.keep == "all", bool(study.data.labels_at))
        invitation = _INVITATION.pack(checksum, sources.get(rank, 0), *terms)
        invitation += registry.name_of(implied).encode() if implied else b""
        link.send(rank, WELCOME, invitation if rank in sources else b"")

    ids, rows = _roster(request, read, str(id)) if request.ids else None, None
    if request.shared:
        table = read(request.file(0), reading_options(msgspec.to_builtins(study.data.read), request), True)
        rows = np.arange(len(table))
        ids = table.written(id) if id and fold(id) in map(fold, table.columns) else None
    met = Handshake(link, method, list(sources))
    present = await met.hear(b"", ids if rows is None else rows, ids)
    notes = _overlap_notes(request, met, present, sources, names)
    met.welcome(np.ones(present.shape[1], bool))
    ready(link, part.scale.classes, part.exchange)
    prediction = await ask(link, part, present.shape[1])
    ledger, news = await driver.collect(link)

    if nobody := int((~prediction.contributed.any(axis=1)).sum()):
        notes.append(
            f"{nobody:,} row(s) had no agent to answer, and got the training mean or commonest class"
        )
    if request.threshold is not None:
        flagged = part.scale.probabilities(prediction.scores)[:, 1] >= request.threshold
        prediction = replace(prediction, outcomes=flagged.astype(int))
    columns = with_ids(answer_columns(prediction, part.scale, summary["classes"], names), id, met.ids)
    notes = list(dict.fromkeys([*(note for theirs in news for note in theirs), *notes]))
    facts = {"rows": present.shape[1], "bytes": ledger.bytes, "alignment_bytes": ledger.apart["alignment"]}
    return Answers(columns, met.ids, facts | {"notes": notes})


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
