"""`colonnade export`: one agent's part of a run as C, with test vectors."""

from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.errors import InputError
from colonnade.experiments.data.logs import is_long
from colonnade.experiments.data.new_rows import OwnRows, Schema
from colonnade.experiments.export.c_text import MARK
from colonnade.experiments.export.forms import Answer, NoForm
from colonnade.experiments.export.tables import agent_header, frame_bytes, model_header
from colonnade.experiments.export.vectors import Cells, PythonAgent, made_up_rows, vectors_header
from colonnade.experiments.predict.request import Request
from colonnade.experiments.store.disk import write_file
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.tables import open_rows, rows_of
from colonnade.protocol.frugal.messages import SIGNALS
from colonnade.protocol.predict.exchange import ANSWER
from colonnade.protocol.predict.parts import AgentPart, is_masked, takes_part
from colonnade.protocol.session import registry
from colonnade.settings import Long

FIXED = ("agent.c", "check.c", "Makefile")  # the same for every agent


def export(request: Request, agent: str, out: Path, rows_file: Path | None = None) -> dict[str, Any]:
    """Write the files, and return what there is to tell. The vectors are `rows_file`'s rows, or made up."""
    run, rank = request.run, request.rank(agent)
    part, schema = run.part(rank)
    name, kinds, encoder = schema["name"], schema["columns"], part.encoder
    try:
        _check(run, rank, part, schema)
        answer = Answer.of(part)
        python = PythonAgent(part, rank, len(run.names), schema["classes"])
        rows = (
            _read(request, rows_file, part, schema) if rows_file else made_up_rows(encoder, [*kinds.values()])
        )
        kind = python.link.number(SIGNALS if part.exchange else ANSWER)
        assert kind is not None
        files = {
            "model.h": model_header(encoder, answer, kind, _small_output(part, answer, [*kinds.values()]))
        }
    except NoForm as reason:
        raise InputError(f"{name} cannot be exported: {reason}") from None
    frames = list(map(python.frame, rows))
    files |= {
        "agent.h": agent_header(name, kinds, encoder, answer),
        "vectors.h": vectors_header(rows, frames),
    }
    files |= {file: resources.files(__package__).joinpath(file).read_text("utf-8") for file in FIXED}
    for path in (out / file for file in files):
        if path.exists() and not (path.is_file() and MARK.encode() in path.read_bytes()[:40]):
            raise InputError(f"{path} exists, and is not from an export; name another folder with --out")
    for file, text in files.items():
        write_file(out / file, text.encode())
    sizes = [len(frame) for frame in frames if frame] or [frame_bytes(answer)]
    return {
        "agent": name,
        "readings": list(kinds),
        "vectors": len(rows),
        "frame_bytes": [min(sizes), max(sizes)],
    }


def _check(run: RunFolder, rank: int, part: AgentPart, schema: Schema) -> None:
    protocol = registry.built_in(run.summary["protocol"])
    if not (protocol and protocol.exports):
        able = ", ".join(name for name in registry.NAMES if registry.protocol_class(name).exports)
        raise NoForm(f"there is C for the answers of {able}, and not of {run.summary['protocol']}")
    if is_masked(part):
        raise NoForm("a masked answer needs keys and cryptography")
    if not takes_part(rank, part):
        raise NoForm("the model never asks it, so it has nothing to send")
    if part.own:
        raise NoForm("it holds the labels, and answers at the fusion rank with a second model")
    if schema.get("many"):
        raise NoForm("it summarizes all the rows of an ID (--many), which a stream cannot wait for")


def _read(request: Request, file: Path, part: AgentPart, schema: Schema) -> list[Cells]:
    options = request.options(schema["read"], schema["name"])
    own, rows = OwnRows(schema, part.encoder, options, str(file)), list[Cells]()
    wanted, long = [name for name, kind in schema["columns"].items() if kind != "ignored"], schema.get("long")
    if long and is_long((table := request.table(file, options)).columns, Long(**long)):
        table = request.files.log(table, Long(**long), schema["id"]).table(
            long.get("of"), bool(schema["window"])
        )
        source = rows_of(table, wanted, np.arange(len(table)))
    else:
        source = open_rows(file, options, wanted)
    for row in source:
        if row.problem:
            raise InputError(row.problem)
        rows.append(own.values(row))
    if not rows:
        raise InputError(f"{file} has no rows")
    return rows


def _small_output(part: AgentPart, answer: Answer, kinds: list[str]) -> float:
    """The size of a small output."""
    values = np.vstack(
        [part.encoder.row(cells).coded.values for cells in made_up_rows(part.encoder, kinds)[:200]]
    )
    return float(np.quantile(np.abs(answer.model.predict(Coded(values, part.encoder.widths))), 0.1)) or 1.0
