"""From one table to a study with a file for each party."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.data.sources import Sources
from colonnade.experiments.data.tables.column import fold
from colonnade.experiments.data.tables.options import ReadOptions
from colonnade.experiments.store.disk import csv_text, write_file
from colonnade.experiments.study.resolve import plugin_names, resolve
from colonnade.experiments.study.schema import AgentSpec, Data, Study, as_toml


def split_table(study: Study, out: Path, random: bool) -> list[str]:
    """Write the labels, each agent's file and `study.toml`. Returns the notes from reading the table."""
    if not study.data.table:
        raise InputError("split takes one table, and this study has a file for each agent already")
    if out.exists() and (not out.is_dir() or os.listdir(out)):
        raise InputError(f"{out} exists and is not empty; choose another --out")
    study = resolve(study)
    sources, data = Sources(study), study.data
    table, groups = sources.table, [list(agent.columns or ()) for agent in study.agent]
    names = list(dict.fromkeys(name for group in groups for name in group))
    if random:
        dealt = dict(
            zip(names, np.random.default_rng(study.run.seed).permutation(names).tolist(), strict=True)
        )
        groups = [sorted((dealt[name] for name in group), key=table.columns.index) for group in groups]
    _ = sources.labels, table.features(names)  # refuse what a run would
    categories = tuple(name for name in map(table.find, data.read.text) if name in (data.target, *names))
    cells, id = table.raw(), data.id or "id"
    if not data.id:
        while id in map(fold, table.columns):
            id = f"row_{id}"
        cells[id] = np.arange(1, len(cells) + 1)
    files = {"labels.csv": _text(cells[[id, data.target]])}
    agents: list[AgentSpec] = []
    for agent, group in zip(study.agent, groups, strict=True):
        file = f"agent{len(agents) + 1}.csv"
        files[file] = _text(cells[[id, *group]])
        agents.append(AgentSpec(agent.name, file, learner=agent.learner))
    task = "classification" if data.table in builtin.CLASSIFIED else data.task
    labels = Data(
        labels="labels.csv", target=data.target, id=id, task=task, read=ReadOptions(text=categories)
    )
    run = replace(study.run, plugins=study.run.plugins if plugin_names(study) else None)
    files["study.toml"] = as_toml(Study(labels, tuple(agents), study.protocol, run))
    for name, text in files.items():
        write_file(out / name, text)
    return table.notes


def _text(cells: pd.DataFrame) -> str:
    return csv_text(list(cells.columns), cells.itertuples(index=False))
