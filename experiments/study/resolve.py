"""From a study file to a whole study: name every agent with its columns and learner, or refuse it."""

import os
import sys
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from colonnade.agents.learners import Learner, default_note
from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.data.dataset import Dataset, TableFiles
from colonnade.experiments.data.labels import roles, with_test_rows
from colonnade.experiments.launchers import placement
from colonnade.experiments.study.job import (
    agent_named,
    budget_of,
    codec_of,
    learner_of,
    network_of,
    protocol_of,
    settled,
)
from colonnade.experiments.study.partitions import by_prefix, parse_partition, share_out
from colonnade.experiments.tables import LIBSVM_TARGET, Table, is_libsvm
from colonnade.plugins import search_folder, suggestion
from colonnade.protocol.session import registry
from colonnade.protocol.session.job import check_agents
from colonnade.protocol.session.protocol import Protocol
from colonnade.settings import SETTINGS, AgentSpec, Data, Study, claims, from_tree, home_of, key_name

_HOLDERS = ("", "data", "run", "agent", "agents", "method", "sweep")  # the tables in which a path can be
_NOTED = "COLONNADE_LEARNER_NOTED"  # in the environment, so that ranks do not repeat their parent's note
DEFAULT_AGENTS = 5


def open_study(source: str) -> Study:
    """The study of a command's DATA: a study file, a table file or a built-in name."""
    if source.lower().endswith(".toml"):
        return load_study(Path(source))
    return _study({"data": {"table": source}}, Path.cwd(), "")


def load_study(path: Path) -> Study:
    try:
        tree = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the study file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Text needs straight quotes, as in budget = "20kB", and '
            "paths need forward slashes."
        ) from error
    return _study(tree, path.absolute().parent, f"{path}: ")


def located(key: str, value: Any, folder: Path) -> Any:
    """With absolute paths, so that a study means the same wherever it is run or saved."""
    if isinstance(value, list | tuple):
        return [located(key, item, folder) for item in value]
    if isinstance(value, dict) and key in _HOLDERS:
        return {inner: located(inner, item, folder) for inner, item in value.items()}
    is_file = SETTINGS[key].about.file if key in SETTINGS else bool if key == "file" else None
    if not (isinstance(value, str) and is_file and is_file(value)):
        return value
    built_in = key == "table" and value.lower() in builtin.NAMES and not (folder / value).is_file()
    return value.lower() if built_in else str(folder / os.path.expanduser(value))


def _study(tree: dict[str, Any], folder: Path, where: str) -> Study:
    if all(isinstance(tree.setdefault(name, {}), dict) for name in ("data", "protocol", "run")):
        tree["run"]["plugins"] = located("plugins", tree["run"].get("plugins") or ".", folder)
        _put_in_place(tree, where)
    return from_tree(located("", tree, folder), where)


def _put_in_place(tree: dict[str, Any], where: str) -> None:
    """Move each key that may be written anywhere to its own section."""
    for key, setting in SETTINGS.items():
        for section in {"data", "protocol", "run"} - {setting.section} if setting.about.anywhere else ():
            if key not in tree[section] or (section == "protocol" and _claimed(tree, key)):
                continue
            if key in tree[setting.section]:
                raise InputError(f"{where}{key} is in both [{section}] and [{setting.section}]; drop one")
            tree[setting.section][key] = tree[section].pop(key)


def _claimed(tree: dict[str, Any], key: str) -> bool:
    """Whether any protocol that the study may run has this key as a setting of its own."""

    def protocols(value: Any, named: bool) -> list[Any]:
        if isinstance(value, dict):
            return [name for key, item in value.items() for name in protocols(item, key == "protocol")]
        if isinstance(value, list):
            return [name for item in value for name in protocols(item, named)]
        return [value] * named

    names = [tree["protocol"].get("name"), *protocols(tree.get("sweep"), False)]
    return any(claims(name, key, str(tree["run"]["plugins"])) for name in names)


def resolve(study: Study, ranks: int | None = None, files: TableFiles | None = None) -> Study:
    """The study with its agents spelt out. `ranks` sets their number where nothing else does."""
    files = files or TableFiles()
    if study.run.plugins:
        search_folder(study.run.plugins)
    study = with_test_rows(study)
    _check_data(study)
    _check_protocol(study)
    data = study.data
    if data.table in builtin.NAMES:
        data = replace(data, target=data.target or builtin.TARGET)
    elif data.table and is_libsvm(Path(data.table)):
        data = replace(data, target=data.target or LIBSVM_TARGET)
    study = replace(study, data=data)
    study = sharing_a_table(study, files, ranks) if data.table else with_files(study, files)
    check_agents(len(study.agent))
    data = replace(study.data, agents=None, learner=None, partition=Data().partition)
    study = replace(study, data=data, agent=_named_with_learners(study))
    study = taking_part(settled(study))
    network_of(study, files.edges(study))
    return study


def _check_protocol(study: Study) -> None:
    codec_of(study), budget_of(study)
    named = [registry.protocol_class(str(study.protocol["name"]))] if "name" in study.protocol else []
    check_protocol_section(study, named + _swept_protocols(study))
    protocol_of(study, study.data.task or "regression")


def check_protocol_section(study: Study, kinds: list[type[Protocol]]) -> None:
    """`kinds` are the protocols that may run, whose settings it can hold beside the built-in ones'."""
    for key in study.protocol_settings:
        try:
            registry.check_settings({key: study.protocol[key]}, kinds)
        except InputError as error:
            if home_of(key) and "[protocol]" not in home_of(key):
                raise InputError(f"unknown key {key!r} in [protocol]{home_of(key)}") from error
            raise


def _swept_protocols(study: Study) -> list[type[Protocol]]:
    return [registry.protocol_class(str(name)) for name in study.sweep.get("protocol", ())]


def _check_data(study: Study) -> None:
    data = study.data
    if bool(data.table) == bool(data.labels):
        raise InputError("[data] needs either `table` (one file for all) or `labels` (and a file an agent)")
    if data.agents is not None:
        check_agents(data.agents)
        if study.agent:
            raise InputError("give either `agents` in [data] or [[agent]] sections, not both")
    if parse_partition(data.partition).method != "blocks" and (study.agent or data.labels):
        raise InputError(
            "--partition shares one table's columns among a number of agents (--agents), but here each agent "
            "has its columns already"
        )
    if data.rows and data.table not in builtin.FRIEDMAN:
        raise InputError(f"--rows applies only to {', '.join(builtin.FRIEDMAN)}")


def _named_with_learners(study: Study) -> tuple[AgentSpec, ...]:
    given, count = study.data.learner, len(study.agent)
    learners = given if isinstance(given, tuple) else (given,)
    if len(learners) not in (1, count):
        raise InputError(f"{len(learners)} learners were given for {count} agents; give one, or one each")
    agents = tuple(
        replace(
            agent,
            name=agent.name or f"agent{i + 1}",
            learner=agent.learner or learners[i % len(learners)] or _default_learner(),
        )
        for i, agent in enumerate(study.agent)
    )
    for name, count in Counter(str(agent.name).lower() for agent in agents).items():
        if count > 1 or "=" in name:
            raise InputError(
                f"each agent needs a name of its own, without '=', but {count} are called {name!r}"
            )
    for spec in {repr(agent.learner): agent.learner for agent in agents}.values():
        learner_of(spec).check()
    return agents


def _default_learner() -> str:
    if (note := default_note()) and _NOTED not in os.environ and not ((place := placement()) and place.rank):
        os.environ[_NOTED] = "1"
        print(f"note: {note}", file=sys.stderr)
    return Learner().source


def with_files(study: Study, files: TableFiles) -> Study:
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
    spelt = zip(agents, named, strict=True)
    return replace(
        study, agent=tuple(own for given, agent in spelt for own in _sensors(agent, given.name, data, files))
    )


def _sensors(agent: AgentSpec, prefix: str | None, data: Data, files: TableFiles) -> list[AgentSpec]:
    """The agents that a section stands for: itself, or one for each sensor of its long log."""
    if not (long := agent.long) or not long.agent:
        return [agent]
    if long.of:
        return [replace(agent, name=prefix or long.of)]
    table = files.open(str(agent.file), agent.read or data.read, data.align == "order")
    sensors = files.log(table, long, agent.id or data.id).sensors
    check_agents(len(sensors))
    return [
        replace(agent, name=f"{prefix}_{own}" if prefix else own, long=replace(long, of=own))
        for own in sensors
    ]


def sharing_a_table(study: Study, files: TableFiles, ranks: int | None) -> Study:
    data, agents = study.data, study.agent
    if any(agent.file or agent.id or agent.read or agent.long for agent in agents):
        raise InputError(
            "agents have a `file`, `id`, `read` or `long` of their own only with `labels` in [data]"
        )
    table = _opened(study, files)
    if not data.target:
        columns = ", ".join(table.columns[:20]) + (", ..." if table.columns[20:] else "")
        raise InputError(f"say which column to predict with --target; the columns are {columns}")
    _check_many(data)
    target, key = table.find(data.target), table.key(data.id)
    id = key_name(key) or None
    if target in key:
        raise InputError(f"{target!r} cannot be both the target and the ID")
    drop = tuple(map(table.find, data.drop))
    study = replace(study, data=replace(data, target=target, id=id, drop=drop))
    unused = {target, *key, *drop, *map(table.find, roles(study).values())}
    features = [name for name in table.columns if name not in unused]
    resolved = []
    for number, agent in enumerate(agents or _partitioned(study, files, features, ranks), 1):
        named = features if agent.columns is None else list(dict.fromkeys(map(table.find, agent.columns)))
        if barred := [name for name in named if name in (target, id)]:
            raise InputError(f"agent {number} cannot hold {barred[0]!r}, which is the target or the ID")
        left_out = {*drop, *map(table.find, agent.drop)}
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


def _partitioned(study: Study, files: TableFiles, features: list[str], ranks: int | None) -> list[AgentSpec]:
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
    groups = share_out(
        partition, len(features), count, study.run.seed, lambda: _training(study, files, features)
    )
    return [AgentSpec(columns=tuple(features[column] for column in group)) for group in groups]


def _training(study: Study, files: TableFiles, features: list[str]) -> pd.DataFrame:
    """These columns of the rows that the run will train on."""
    whole = AgentSpec("all", columns=tuple(features))
    dataset = Dataset(
        replace(study, data=replace(study.data, labels_at=None, align=None), agent=(whole,)), files
    )
    labels = dataset.labels
    split = labels.split(np.ones(len(labels), bool), study.run.test_size, study.run.seed)
    return dataset.tables[0].afresh().features(features)[0].take(labels.rows[split.train])


def _opened(study: Study, files: TableFiles) -> Table:
    path = Path(name := str(study.data.table))
    if not (name in builtin.NAMES or study.in_memory or path.suffix or path.exists()):
        near = suggestion(path.name, builtin.NAMES)
        raise InputError(f"there is no file {name}{near}; built in are {', '.join(builtin.NAMES)}")
    if path.is_fifo():
        raise InputError(f"{name} is a pipe, and each party reads the table; save it to a file")
    return files.with_labels(study)
