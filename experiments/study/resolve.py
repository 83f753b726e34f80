"""Completing a study: name every agent with its columns and learner, and refuse what cannot run.

Only a shared table's header is read here, so a bad command is refused before any rank starts.
"""

import hashlib
import inspect
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from colonnade.agents.learners.learner import Learner
from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.data.tables.table import Table, read_header, read_table
from colonnade.experiments.run.network import parse_link
from colonnade.experiments.study.privacy import resolve_privacy
from colonnade.experiments.study.schema import AgentSpec, Data, LearnerSpec, Run, Study, as_tree, home_of
from colonnade.plugins import load_class, search_folder, suggestion
from colonnade.protocol import registry
from colonnade.protocol.session.job import check_agents
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire.codecs import Codec, parse_codec

DEFAULT_AGENTS = 5


def resolve(study: Study, ranks: int | None = None) -> Study:
    """The study with its agents spelt out. `ranks` sets their number where nothing else does."""
    if study.run.plugins:
        search_folder(study.run.plugins)
    data = study.data
    if bool(data.table) == bool(data.labels):
        raise InputError("[data] needs either `table` (one file for all) or `labels` (and a file an agent)")
    if data.agents is not None:
        check_agents(data.agents)
        if study.agent:
            raise InputError("give either `agents` in [data] or [[agent]] sections, not both")
    if data.rows and data.table not in builtin.FRIEDMAN:
        raise InputError(f"--rows applies only to {', '.join(builtin.FRIEDMAN)}")
    _check_protocol(study)
    parse_link(study.run.link)
    if data.table in builtin.NAMES:
        data = replace(data, target=data.target or builtin.TARGET)
    data, agents = (
        _sharing_a_table(data, study.agent, ranks) if data.table else _with_files(data, study.agent)
    )
    check_agents(len(agents))
    learners = data.learner if isinstance(data.learner, tuple) else (data.learner or Learner().source,)
    if len(learners) not in (1, len(agents)):
        raise InputError(
            f"{len(learners)} learners were given for {len(agents)} agents; give one, or one each"
        )
    agents = [
        replace(
            agent, name=agent.name or f"agent{i + 1}", learner=agent.learner or learners[i % len(learners)]
        )
        for i, agent in enumerate(agents)
    ]
    for name, count in Counter(str(agent.name).lower() for agent in agents).items():
        if count > 1 or "=" in name:
            raise InputError(
                f"each agent needs a name of its own, without '=', but {count} are called {name!r}"
            )
    for spec in {repr(agent.learner): agent.learner for agent in agents}.values():
        learner_of(spec).check()
    return resolve_privacy(replace(study, data=replace(data, agents=None, learner=None), agent=tuple(agents)))


def learner_of(spec: LearnerSpec | None) -> Learner:
    parameters = dict(spec) if isinstance(spec, dict) else {"name": spec}
    name = str(parameters.pop("name", None) or "boosted").strip()
    return Learner(name if ":" in name else name.lower(), parameters)


def protocol_name(study: Study, task: str) -> str:
    name = str(study.protocol.get("name", registry.DEFAULTS[task]))
    return name if ":" in name else name.lower()


def protocol_of(study: Study, task: str) -> Protocol:
    return registry.make_protocol(protocol_name(study, task), study.protocol_settings)


def codec_of(study: Study) -> Codec:
    return parse_codec(str(study.protocol.get("codec", "f32")))


def budget_of(study: Study) -> int | None:
    return registry.parse_budget(study.protocol.get("budget"))


def settings_identity(study: Study) -> dict[str, Any]:
    """All of a resolved study that can shape a result, flat. Files count by their content, not here."""
    # `as_tree` leaves out only a default that is the very same object, and a copied study has none.
    stated = {key for key in Data.__struct_fields__ if getattr(study.data, key) != getattr(Data(), key)}
    data = {
        key: value
        for key, value in as_tree(study).get("data", {}).items()
        if key in stated - {"labels", "test"}
    }
    if data.get("table") not in builtin.NAMES:
        data.pop("table", None)
    agents = [
        {key: value for key, value in agent.items() if key not in ("file", "test", "link")}
        for agent in as_tree(study)["agent"]
    ]
    protocol = {"protocol" if key == "name" else key: value for key, value in study.protocol.items()}
    flat = data | protocol | {"agents": agents, "seed": study.run.seed, "test_size": study.run.test_size}
    flat |= {"budget": budget_of(study), "plug-in source": _sources(study)}
    judging = ("split", "absent", "metric", "baseline", "audit")
    flat |= {
        key: getattr(study.run, key) for key in judging if getattr(study.run, key) != getattr(Run(), key)
    }
    # 10 and 10.0 are the same setting.
    whole = {key: int(value) for key, value in flat.items() if isinstance(value, float) and value % 1 == 0}
    return json.loads(json.dumps(flat | whole, default=str))


def plugin_names(study: Study) -> list[str]:
    names = {str(study.protocol.get("name")), str(study.protocol.get("codec")).removesuffix("+ef")}
    names |= {*(learner_of(agent.learner).source for agent in study.agent)}
    return sorted(name for name in names if ":" in name)


def _sources(study: Study) -> dict[str, str]:
    files = {name: inspect.getfile(load_class(name)) for name in plugin_names(study)}
    return {name: hashlib.sha256(Path(file).read_bytes()).hexdigest() for name, file in files.items()}


def _check_protocol(study: Study) -> None:
    codec_of(study), budget_of(study)
    named = [registry.protocol_class(str(study.protocol["name"]))] if "name" in study.protocol else []
    for key in study.protocol_settings:
        try:
            registry.check_settings({key: study.protocol[key]}, named + _swept_protocols(study))
        except InputError as error:
            if home_of(key) and "[protocol]" not in home_of(key):
                raise InputError(f"unknown key {key!r} in [protocol]{home_of(key)}") from error
            raise
    protocol_of(study, study.data.task or "regression")


def _swept_protocols(study: Study) -> list[type[Protocol]]:
    return [registry.protocol_class(str(name)) for name in study.sweep.get("protocol", ())]


def _with_files(data: Data, agents: tuple[AgentSpec, ...]) -> tuple[Data, list[AgentSpec]]:
    for key in ("target", "id"):
        if not getattr(data, key):
            raise InputError(f"with a labels file, [data] needs `{key}`, the name of that column")
    if not agents or not all(agent.file for agent in agents):
        raise InputError("with a labels file, there must be [[agent]] sections, each with its `file`")
    stems = [Path(str(agent.file)).name.partition(".")[0] for agent in agents]
    usable = len({stem.lower() for stem in stems}) == len(stems) and "=" not in "".join(stems)
    names = stems if usable else [""] * len(agents)
    return data, [replace(agent, name=agent.name or name) for agent, name in zip(agents, names, strict=True)]


def _sharing_a_table(
    data: Data, agents: tuple[AgentSpec, ...], ranks: int | None
) -> tuple[Data, list[AgentSpec]]:
    if any(agent.file or agent.id or agent.read for agent in agents):
        raise InputError("agents have a `file`, `id` or `read` of their own only with `labels` in [data]")
    columns = _Header(data)
    if not data.target:
        raise InputError(f"say which column to predict with --target; the columns are {columns}")
    target, id = columns.find(data.target), data.id and columns.find(data.id)
    if id == target:
        raise InputError(f"{target!r} cannot be both the target and the ID")
    drop = tuple(map(columns.find, data.drop))
    features = [name for name in columns.names if name not in {target, id, *drop}]
    if not agents:
        count = data.agents or (ranks - 1 if ranks and ranks > 1 else min(len(features), DEFAULT_AGENTS))
        if not 1 <= count <= len(features):
            raise InputError(
                f"there are more agents ({max(count, 1)}) than feature columns ({len(features)}); lower "
                "--agents, or let agents share columns with --agent"
            )
        blocks = np.array_split(np.array(features, object), count)
        agents = tuple(AgentSpec(columns=tuple(block)) for block in blocks)
    resolved = []
    for number, agent in enumerate(agents, 1):
        named = features if agent.columns is None else list(dict.fromkeys(map(columns.find, agent.columns)))
        if barred := [name for name in named if name in (target, id)]:
            raise InputError(f"agent {number} cannot hold {barred[0]!r}, which is the target or the ID")
        left_out = {*drop, *map(columns.find, agent.drop)}
        if not (kept := tuple(name for name in named if name not in left_out)):
            raise InputError(f"agent {number} has no columns")
        resolved.append(replace(agent, columns=kept, drop=()))
    return replace(data, target=target, id=id, drop=drop), resolved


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
