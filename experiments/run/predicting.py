"""Predicting from a run folder. Each agent opens only its own part of the model and its own file."""

import json
import os
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from colonnade.agents.columns import TextColumn
from colonnade.errors import InputError
from colonnade.experiments.data.sources import Columns, align, near_misses, samples
from colonnade.experiments.data.tables.column import fold
from colonnade.experiments.data.tables.files import PARQUET, UNREAD, WORKBOOKS
from colonnade.experiments.data.tables.options import ReadOptions, overlaid
from colonnade.experiments.data.tables.table import Table, read_table
from colonnade.experiments.run.training import check_ranks
from colonnade.experiments.store import models
from colonnade.experiments.store.disk import csv_text, write_file
from colonnade.experiments.store.folder import SUMMARY, RunFolder, part_name, read_verified
from colonnade.experiments.study.schema import Study
from colonnade.plugins import search_folder, suggestion
from colonnade.protocol.session import driver
from colonnade.protocol.session.driver import HELLO, WELCOME
from colonnade.protocol.session.masks import pack_mask
from colonnade.protocol.session.prediction import HAS, WANTS, Prediction, answer, ask
from colonnade.protocol.wire import mpi
from colonnade.protocol.wire.in_process import run_in_process
from colonnade.protocol.wire.kinds import FUSION
from colonnade.protocol.wire.link import Link, Post, Terms

# How values are spelt carries over from training. A file's layout does not: to skip a footer that the new
# file lacks would lose a row in silence.
_CARRIED = ("decimal", "thousands", "date_format", "missing", "text")
_SEAL = 16  # bytes of a part's checksum, by which its agent knows that it holds the right one


@dataclass(frozen=True)
class Request:
    run: Path
    sources: list[str]  # one table, or AGENT=FILE for each agent
    out: Path
    without: Collection[str] = ()
    ids: Path | None = None  # the rows wanted, where each agent has a file
    read: Mapping[str, Any] = field(default_factory=dict)
    trust: Collection[str] = ()
    own_read: Sequence[tuple[str, Mapping[str, Any]]] = ()  # agents, and options for their files alone

    def assign(self, names: list[str]) -> dict[int, int]:
        """For each agent's rank, which of the sources is its own, in their order. The absent have none."""

        def rank(name: str) -> int:
            if fold(name) not in (folded := list(map(fold, names))):
                raise InputError(
                    f"the run has no agent {name!r}{suggestion(name, names)}; its agents are "
                    f"{', '.join(names)}"
                )
            return folded.index(fold(name)) + 1

        absent, given = (
            set(map(rank, self.without)),
            dict.fromkeys(map(rank, names), 0) if self.shared else {},
        )
        if len(absent) == len(names):
            raise InputError("--without leaves no agent to answer")
        for number, source in enumerate(() if self.shared else self.sources):
            name, _, file = source.partition("=")
            if not file or rank(name) in given:
                raise InputError(f"give one table, or AGENT=FILE once for each agent, not {source!r}")
            given[rank(name)] = number
        for name in names:
            if rank(name) not in {*absent, *given}:
                raise InputError(f"{name} has no file; add {name}=FILE, or --without {name}")
        for name, _ in self.own_read:
            rank(name)  # refuses a misspelt agent, whose options would otherwise go unused
        if self.shared and self.own_read:
            raise InputError("--read goes with AGENT=FILE; for one table use the option's own flag")
        if self.shared and self.ids:
            raise InputError("--ids goes with AGENT=FILE; one table is answered row by row")
        inputs = [*map(self.file, given.values()), *filter(None, [self.ids])]
        if (self.out.exists() and not self.out.is_file()) or self.out.resolve() in map(Path.resolve, inputs):
            raise InputError(f"--out {self.out} is a folder, a device or one of the inputs; name a new file")
        return {agent: source for agent, source in given.items() if agent not in absent}

    def file(self, source: int) -> Path:
        return Path(self.sources[0] if self.shared else self.sources[source].partition("=")[2]).expanduser()

    @property
    def shared(self) -> bool:
        return len(self.sources) == 1 and ("=" not in self.sources[0] or Path(self.sources[0]).exists())


def predict(request: Request, world: mpi.World | None, deadline: float) -> dict[str, Any] | None:
    """Write the predictions, and return their `rows`, `bytes` and `notes`. Under MPI agents get None."""
    read = cache(read_table)
    if request.trust:
        search_folder(os.getcwd())

    async def party(rank: int, post: Post) -> Any:
        if rank == FUSION:
            return await _fusion(request, post, read, world)
        await _agent(request, driver.connect(rank, agents, post), read)

    agents = world.size - 1 if world else len(RunFolder(request.run).summary["agents"])
    outcome = world.run(party, deadline) if world else run_in_process(agents + 1, party)[FUSION]
    if outcome is None:
        return None
    columns, facts = outcome
    text = csv_text(list(columns), zip(*(c.tolist() for c in columns.values()), strict=True))
    write_file(request.out.resolve(), text)  # through a link, which must not itself be replaced
    return facts


def _options(trained: Mapping[str, Any], request: Request, agent: str = "") -> ReadOptions:
    carried = {key: value for key, value in trained.items() if key in _CARRIED}
    own = [options for name, options in request.own_read if fold(name) == fold(agent)]
    return msgspec.convert(reduce(overlaid, own, overlaid(carried, request.read)), ReadOptions)


async def _agent(request: Request, link: Link, read: Any) -> None:
    told = (await link.receive(FUSION, WELCOME)).tobytes()
    if not told:  # left out: it has no row, and so is asked for none
        link.phase = "predict"
        link.send(FUSION, HAS, pack_mask(np.zeros(1, bool)))
        await link.receive(FUSION, WANTS)
        await driver.hand_in(link, [])
        return
    checksum, source = told[:_SEAL].hex(), int.from_bytes(told[_SEAL:])
    path = request.run / part_name(link.rank)
    part = models.loads(read_verified(path, checksum), str(path), request.trust)
    table = read(request.file(source), _options(part["read"], request, part["name"]), request.shared)
    count, places = len(table), np.arange(len(table))
    if request.ids:
        wanted = _roster(request, read, part["labels id"])
        count = len(wanted)
        places = align(table.ids(part["id"]), wanted, table, str(request.ids), may_lack_all=True)
        if lacking := int((places < 0).sum()):
            table.notes.append(f"{part['name']} lacks {lacking:,} of the {count:,} rows")
    elif not request.shared:
        link.send(FUSION, HELLO, zlib.compress(json.dumps(table.ids(part["id"]).tolist()).encode()))
        count, *own = np.frombuffer(
            zlib.decompress((await link.receive(FUSION, WELCOME)).tobytes()), "<i4"
        ).cumsum()
        places = np.full(count, -1)
        places[own] = np.arange(len(table))
    frame, _ = table.features(list(part["columns"]), part["columns"])
    _note_unseen(table, frame, part)
    link.phase, link.terms = "predict", Terms(classes=part["classes"])
    await answer(link, part["model"], Columns(frame, places).holding(np.arange(count)).rows(part["encoder"]))
    await driver.hand_in(link, table.notes)


def _note_unseen(table: Table, frame: pd.DataFrame, part: dict[str, Any]) -> None:
    for (name, column), known in zip(frame.items(), part["encoder"].columns, strict=True):
        if len(column) > 1 and column.isna().all() and part["columns"][name] != "ignored":
            table.notes.append(f"{table.name}: column {name!r} is empty, so every value counts as missing")
        if isinstance(known, TextColumn) and (
            count := (column.notna() & ~column.isin(known.categories)).sum()
        ):
            table.notes.append(
                f"{table.name}: column {name!r} has {count:,} value(s) of a rare or unseen category"
            )


def _roster(request: Request, read: Any, id: str) -> np.ndarray:
    return read(request.ids, _options({}, request)).ids(id)


async def _fusion(request: Request, post: Post, read: Any, world: mpi.World | None) -> Any:
    run = RunFolder(request.run)
    summary, study = run.summary, run.study()
    names = [agent["name"] for agent in summary["agents"]]
    check_ranks(len(names), world.size if world else len(names) + 1)
    sources, id = request.assign(names), study.data.id
    part = models.loads(run.read(part_name(FUSION)), str(run.path / part_name(FUSION)), request.trust)
    _check_layout(request, summary, sources, id, separate=bool(study.data.labels))
    _check_out(request, summary, study)
    link, notes = driver.connect(FUSION, len(names), post), list[str]()
    for rank in range(1, len(names) + 1):
        seal = bytes.fromhex(summary["files"][part_name(rank)])[:_SEAL]
        link.send(rank, WELCOME, seal + sources[rank].to_bytes(2) if rank in sources else b"")
    ids: np.ndarray | None
    if request.shared:
        table = read(request.file(0), _options(msgspec.to_builtins(study.data.read), request), True)
        count, ids = len(table), table.written(id) if id and fold(id) in map(fold, table.columns) else None
    else:
        ids = (
            _roster(request, read, str(id))
            if request.ids
            else await _union(link, sources, request, names, notes)
        )
        count = len(ids)
    link.phase, link.terms = "predict", Terms(classes=part["scale"].classes)
    combiner = part["combiner"]
    if combiner.host is not None and combiner.host + 1 not in sources:
        combiner.host = None
    prediction = await ask(link, combiner, part["scale"], count)
    ledger, news = await driver.collect(link)
    if nobody := int((~prediction.contributed.any(axis=1)).sum()):
        notes.append(
            f"{nobody:,} row(s) had no agent to answer, and got the training mean or commonest class"
        )
    columns = _columns(prediction, part["scale"], summary["classes"], names)
    columns = ({} if ids is None else {f"{id}_" if id in columns else str(id): ids}) | columns
    notes = list(dict.fromkeys([*(note for theirs in news for note in theirs), *notes]))
    return columns, {"rows": count, "bytes": ledger.bytes, "notes": notes}


def _check_layout(
    request: Request, summary: dict[str, Any], sources: dict[int, int], id: str | None, separate: bool
) -> None:
    if not request.shared and not id:
        raise InputError("the run was trained without --id, so files cannot be matched up; give one table")
    held = [name for rank in sources for name in set(map(fold, summary["agents"][rank - 1]["columns"]))]
    if request.shared and separate and (twice := sorted(name for name in held if held.count(name) > 1)):
        raise InputError(
            f"two agents' files had a column {twice[0]!r}, so one table cannot serve; use AGENT=FILE"
        )


def _check_out(request: Request, summary: dict[str, Any], study: Study) -> None:
    trained_on = [study.data.table, study.data.labels, *(agent.file for agent in study.agent)]
    kept = [Path(name) for name in trained_on if name]
    kept += [request.run / name for name in (SUMMARY, *summary["files"])]
    if request.out.resolve() in map(Path.resolve, kept):
        raise InputError(f"--out {request.out} is part of the run or of its training data; name a new file")
    if (suffix := request.out.suffix.lower()) in (*PARQUET, *WORKBOOKS, *UNREAD, ".gz", ".tsv"):
        raise InputError(f"predictions are written as CSV, so --out cannot end in {suffix}; use .csv")


async def _union(
    link: Link, sources: dict[int, int], request: Request, names: list[str], notes: list[str]
) -> np.ndarray:
    """Every ID in any file, in the order of the files on the command line. With no list, IDs must travel."""
    theirs = {}
    for rank in sources:
        theirs[rank] = np.array(
            json.loads(zlib.decompress((await link.receive(rank, HELLO)).tobytes())), object
        )
    everyone = np.concatenate(list(theirs.values()))
    where, ids = pd.factorize(everyone)
    holders, start = np.bincount(where), 0
    for rank, own in theirs.items():
        places, start = where[start : start + len(own)], start + len(own)
        others = np.delete(ids, places)
        if near := near_misses(own[holders[places] == 1], others):
            problem = (
                f"{near:,} of the {len(own):,} IDs in {request.file(sources[rank])} match another file's "
                "only but for letter case, leading zeros or a trailing .0, and IDs are compared as text. It "
                f"has {samples(own)}; the others have {len(others):,} more, such as {samples(others)}"
            )
            if (holders[places] == 1).all():
                raise InputError(f"no IDs in common: {problem}")
            notes.append(problem)
        elif len(others):
            notes.append(f"{names[rank - 1]} lacks {len(others):,} of the {len(ids):,} rows")
        # Steps between places are mostly 1, and deflate to almost nothing.
        link.send(rank, WELCOME, zlib.compress(np.diff(np.r_[0, len(ids), places]).astype("<i4").tobytes()))
    return ids


def _columns(
    prediction: Prediction, scale: Any, classes: list[str], names: list[str]
) -> dict[str, np.ndarray]:
    columns = {
        "prediction": np.array(classes, object)[prediction.outcomes] if classes else prediction.outcomes
    }
    if classes:
        shares = scale.probabilities(prediction.scores)
        columns |= {f"probability_{name}": share for name, share in zip(classes, shares.T, strict=True)}
    patterns, which = np.unique(prediction.contributed, axis=0, return_inverse=True)
    teams = np.array([";".join(np.array(names)[pattern]) for pattern in patterns], object)
    return columns | prediction.details | {"contributors": teams[which.ravel()]}
