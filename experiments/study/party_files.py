"""From one table to a study with a file for each party."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.data.dataset import Dataset, TableFiles
from colonnade.experiments.data.labels import roles
from colonnade.experiments.store.disk import csv_text, write_file
from colonnade.experiments.study.job import plugin_names
from colonnade.experiments.study.partitions import parse_partition, shuffled
from colonnade.experiments.study.resolve import resolve
from colonnade.experiments.tables import fold
from colonnade.settings import AgentSpec, ReadOptions, Study, as_toml


def split_table(study: Study, out: Path, random: bool) -> list[str]:
    """Write the labels, each agent's file and `study.toml`. Returns the notes from reading the table."""
    _check(study, out, random)
    study = resolve(study, files=(tables := TableFiles()))
    dataset, data = Dataset(study, tables), study.data
    table, groups = dataset.tables[0], [list(agent.columns or ()) for agent in study.agent]
    names = list(dict.fromkeys(name for group in groups for name in group))
    if random:
        dealt = {
            name: names[at] for name, at in zip(names, shuffled(len(names), study.run.seed), strict=True)
        }
        groups = [sorted((dealt[name] for name in group), key=table.columns.index) for group in groups]
    table.want(table.columns)
    _ = dataset.labels, table.features(names)  # refuse what a run would
    labelled = [str(data.target), *map(table.find, roles(study).values())]
    categories = tuple(name for name in map(table.find, data.read.text) if name in (*labelled, *names))
    cells, key = table.raw(), table.key(data.id)
    if not key:
        id = "id"
        while id in map(fold, table.columns):
            id = f"row_{id}"
        cells[id], key = np.arange(1, len(cells) + 1), [id]
    files = {"labels.csv": _text(cells[list(dict.fromkeys([*key, *labelled]))])}
    agents: list[AgentSpec] = []
    for agent, group in zip(study.agent, groups, strict=True):
        file = f"agent{len(agents) + 1}.csv"
        files[file] = _text(cells[list(dict.fromkeys([*key, *group]))])
        listed = tuple(group) if set(group) & set(key) else None  # else a key's column is no feature
        agents.append(AgentSpec(agent.name, file, listed, learner=agent.learner, link=agent.link))
    task = "classification" if data.table in builtin.CLASSIFIED else data.task
    parted = replace(data, table=None, rows=None, drop=(), only=(), read=ReadOptions(text=categories))
    parted = replace(parted, labels="labels.csv", id=data.id or key[0], task=task)
    run = replace(study.run, plugins=study.run.plugins if plugin_names(study) else None)
    files["study.toml"] = as_toml(Study(parted, tuple(agents), study.protocol, run))
    for name, text in files.items():
        write_file(out / name, text)
    return table.notes


def _check(study: Study, out: Path, random: bool) -> None:
    if not study.data.table:
        raise InputError("split takes one table, and this study has a file for each agent already")
    if study.data.test:
        raise InputError("split cuts one table; take `test` out of the study, and split that file by itself")
    if random and parse_partition(study.data.partition).method != "blocks":
        raise InputError("give either --random or --partition, not both")
    if out.exists() and (not out.is_dir() or os.listdir(out)):
        raise InputError(f"{out} exists and is not empty; choose another --out")


def _text(cells: pd.DataFrame) -> str:
    return csv_text(list(cells.columns), cells.itertuples(index=False))
