"""`--check --party NAME`: one party reads its own file as a run would, and opens no other."""

from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from colonnade.experiments.data.columns import ColumnReader
from colonnade.experiments.data.dataset import Dataset, TableFiles
from colonnade.experiments.study.job import agent_named
from colonnade.experiments.study.resolve import resolve
from colonnade.protocol.network.faults import FUSION_NAME
from colonnade.settings import AgentSpec, Study


def check_party(study: Study, name: str) -> dict[str, Any]:
    """What the file holds, with the notes on it. The fusion rank's file is that of the labels."""
    # Another party's long log would be opened to name its sensors, and the network may name those too.
    agents = tuple(own if Path(own.file or "").exists() else replace(own, long=None) for own in study.agent)
    run = replace(study.run, graph=None, fault=(), baseline=None, masked=False)
    study = resolve(replace(study, agent=agents, run=run), files=(files := TableFiles()))
    if name.lower() == FUSION_NAME and FUSION_NAME not in (str(own.name).lower() for own in study.agent):
        return _of_labels(Dataset(study, files, 0))
    name = str(agent_named(study, name, "--party"))
    rank, agent = next((rank, own) for rank, own in enumerate(study.agent, 1) if own.name == name)
    profile = _profile(Dataset(study, files, rank), agent)
    found = {key: profile[key] for key in ("rows", "columns", "missing", "notes")}
    return {"name": name, "file": agent.file or study.data.table} | found


def _profile(dataset: Dataset, agent: AgentSpec) -> dict[str, Any]:
    """As if it were to offer its IDs, which checks them. Nothing leaves the party, so it may quote cells."""
    data, tables = dataset.study.data, dataset.tables_of(agent)
    align = "ids" if agent.file and data.align not in ("order", "time") else data.align
    alone = replace(dataset.study, data=replace(data, labels_at=None, align=align))
    times = [table.times(str(agent.id or data.id)) for table in tables if data.align == "time"]
    return ColumnReader(alone, agent, None, times).read(lambda: tables).profile


def _of_labels(dataset: Dataset) -> dict[str, Any]:
    labels, study = dataset.labels, dataset.study
    split = labels.split(np.ones(len(labels), bool), study.run.test_size, study.run.seed)
    return {
        "name": FUSION_NAME,
        "file": study.data.labels or study.data.table,
        "rows": len(labels) + labels.unlabelled,
        "columns": {labels.target: f"{len(split.classes)} classes" if split.classes else "number"},
        "missing": {labels.target: labels.unlabelled},
        "notes": [*labels.file_notes, *labels.notes(())],
    }
