"""Spelling out a study's agents: their files or their columns of one table, and which of them take part."""

from pathlib import Path

import numpy as np
import pandas as pd
from msgspec.structs import replace

from colonnade.agents.partitions import by_prefix, parse_partition, share_out
from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.data.roles import roles
from colonnade.experiments.data.sources import Sources
from colonnade.experiments.data.tables.keys import key_columns
from colonnade.experiments.data.tables.table import Table, read_header, read_table
from colonnade.plugins import suggestion
from colonnade.settings import AgentSpec, Data, Study
from colonnade.settings.job import agent_named
from colonnade.settings.setting import key_name

DEFAULT_AGENTS = 5


def with_files(study: Study) -> Study:
    data, agents = study.data, study.agent
    if not data.target:
        raise InputError("with a labels file, [data] needs `target`, the name of that column")
    if not data.id and data.align != "order":
        raise InputError(
            "with a labels file, [data] needs `id`, the name of that column; for files with the same rows in "
            "the same order, use --align order"
        )
    _check_many(data)
    if not agents or not all(agent.file for agent in agents):
        raise InputError("with a labels file, there must be [[agent]] sections, each with its `file`")
    stems = [Path(str(agent.file)).name.partition(".")[0] for agent in agents]
    usable = len({stem.lower() for stem in stems}) == len(stems) and "=" not in "".join(stems)
    names = stems if usable else [""] * len(agents)
    named = (replace(agent, name=agent.name or name) for agent, name in zip(agents, names, strict=True))
    return replace(study, agent=tuple(named))


def sharing_a_table(study: Study, ranks: int | None) -> Study:
    data, agents = study.data, study.agent
    if any(agent.file or agent.id or agent.read for agent in agents):
        raise InputError("agents have a `file`, `id` or `read` of their own only with `labels` in [data]")
    columns = _Header(data)
    if not data.target:
        raise InputError(f"say which column to predict with --target; the columns are {columns}")
    _check_many(data)
    target, key = columns.find(data.target), list(map(columns.find, key_columns(data.id, columns.names)))
    id = key_name(key) or None
    if target in key:
        raise InputError(f"{target!r} cannot be both the target and the ID")
    drop = tuple(map(columns.find, data.drop))
    study = replace(study, data=replace(data, target=target, id=id, drop=drop))
    unused = {target, *key, *drop, *map(columns.find, roles(study).values())}
    features = [name for name in columns.names if name not in unused]
    resolved = []
    for number, agent in enumerate(agents or _partitioned(study, features, ranks), 1):
        named = features if agent.columns is None else list(dict.fromkeys(map(columns.find, agent.columns)))
        if barred := [name for name in named if name in (target, id)]:
            raise InputError(f"agent {number} cannot hold {barred[0]!r}, which is the target or the ID")
        left_out = {*drop, *map(columns.find, agent.drop)}
        if not (kept := tuple(name for name in named if name not in left_out)):
            raise InputError(f"agent {number} has no columns")
        resolved.append(replace(agent, columns=kept, drop=()))
    return replace(study, agent=tuple(resolved))


def taking_part(study: Study) -> Study:
    """Just the agents in `only`, each as it is in the whole study. One left out loses its roles too."""
    data, run = study.data, study.run
    if not data.only:
        return study
    wanted = {agent_named(study, name, "--only") for name in data.only}
    agents = tuple(agent for agent in study.agent if agent.name in wanted)
    if not agents:
        raise InputError("--only takes the name of an agent")
    holder, baseline = (name if name in wanted else None for name in (data.label_holder, run.baseline))
    data = replace(data, only=tuple(str(agent.name) for agent in agents), label_holder=holder)
    return replace(study, data=data, agent=agents, run=replace(run, baseline=baseline))


def _check_many(data: Data) -> None:
    if data.many and (not data.id or data.align == "order"):
        raise InputError(
            "--many summarize gathers the rows of each ID, so it needs --id, and not --align order"
        )


def _partitioned(study: Study, features: list[str], ranks: int | None) -> list[AgentSpec]:
    data = study.data
    if (partition := parse_partition(data.partition)).method == "prefix":
        named = by_prefix(features, data.agents).items()
        return [AgentSpec(name, columns=tuple(features[at] for at in group)) for name, group in named]
    by_ranks = ranks - 1 if ranks and not data.only else 0
    count = data.agents or by_ranks or min(len(features), DEFAULT_AGENTS)
    if not 1 <= count <= len(features):
        raise InputError(
            f"there are more agents ({max(count, 1)}) than feature columns ({len(features)}); lower "
            "--agents, or let agents share columns with --agent"
        )
    groups = share_out(partition, len(features), count, study.run.seed, lambda: _training(study, features))
    return [AgentSpec(columns=tuple(features[column] for column in group)) for group in groups]


def _training(study: Study, features: list[str]) -> pd.DataFrame:
    """These columns of the rows that the run will train on."""
    whole = AgentSpec("all", columns=tuple(features))
    sources = Sources(replace(study, data=replace(study.data, labels_at=None, align=None), agent=(whole,)))
    labels = sources.labels
    split = labels.split(np.ones(len(labels), bool), study.run.test_size, study.run.seed)
    return sources.table.features(features)[0].take(labels.rows[split.train])


class _Header:
    def __init__(self, data: Data) -> None:
        self._data, name = data, str(data.table)
        if name in builtin.NAMES:
            self._whole: Table | None = Table.from_frame(builtin.load(name, 4, 0), name)
            self.names = self._whole.columns
            return
        if not Path(name).suffix and not Path(name).exists():
            near = suggestion(Path(name).name, builtin.NAMES)
            raise InputError(f"there is no file {name}{near}; built in are {', '.join(builtin.NAMES)}")
        if Path(name).is_fifo():
            raise InputError(f"{name} is a pipe, and a table is read more than once; save it to a file")
        self._whole, self.names = None, read_header(Path(name), data.read)

    def find(self, name: str) -> str:
        if name in self.names:
            return name
        # Only the whole table can say why a name is missing, as when a title was taken for the header.
        self._whole = self._whole or read_table(Path(str(self._data.table)), self._data.read)
        return self._whole.find(name)

    def __str__(self) -> str:
        return ", ".join(self.names[:20]) + (", ..." if len(self.names) > 20 else "")
