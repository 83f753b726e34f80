"""Completing a study: name every agent with its columns and learner, and refuse what cannot run.

Only a shared table's header is read here, so a bad command is refused before any rank starts. The exception
is a partition by correlation, which needs the training rows.
"""

import hashlib
import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from colonnade.agents.learners.learner import Learner, default_note
from colonnade.agents.partitions import parse_partition
from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.data.edges import read_edges
from colonnade.experiments.data.roles import with_test_rows
from colonnade.experiments.data.tables.typed import LIBSVM_TARGET, is_libsvm
from colonnade.experiments.launchers import placement
from colonnade.experiments.store.disk import file_hash
from colonnade.experiments.study.agents import sharing_a_table, taking_part, with_files
from colonnade.plugins import load_class, search_folder, source_files, suggestion
from colonnade.protocol import registry
from colonnade.protocol.network.faults import FUSION_NAME
from colonnade.protocol.network.graphs import SHAPES, Edge
from colonnade.protocol.session.job import check_agents
from colonnade.protocol.session.protocol import Protocol
from colonnade.settings import AgentSpec, Data, LearnerSpec, Study
from colonnade.settings.declared import IN_MEMORY, names_edges
from colonnade.settings.job import budget_of, codec_of, network_of, protocol_name, protocol_of, settled
from colonnade.settings.study import as_tree, home_of, qualified

__all__ = ["edges_of", "learner_of", "plugin_names", "protocol_name", "resolve", "settings_identity"]

_NOTED = (
    "COLONNADE_LEARNER_NOTED"  # in the environment, so that the ranks do not repeat what their parent said
)


def resolve(study: Study, ranks: int | None = None) -> Study:
    """The study with its agents spelt out. `ranks` sets their number where nothing else does."""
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
    study = sharing_a_table(study, ranks) if data.table else with_files(study)
    check_agents(len(study.agent))
    data = replace(study.data, agents=None, learner=None, partition=Data().partition)
    study = replace(study, data=data, agent=_named_with_learners(study))
    study = taking_part(settled(study))
    network_of(study, edges_of(study))
    return study


def edges_of(study: Study) -> list[Edge] | None:
    """Those in the study's file of edges, if it has one. An agent that `only` leaves out relays nothing."""
    if not (study.run.graph and names_edges(study.run.graph)):
        return None
    path = Path(study.run.graph)
    if not path.exists():
        shapes = suggestion(path.name.partition(":")[0], SHAPES)
        raise InputError(f"--graph: there is no file {path}{shapes}; the shapes are {', '.join(SHAPES)}")
    nodes = {FUSION_NAME, *(name.lower() for name in study.data.only)}
    return [
        edge
        for edge in read_edges(path)
        if not study.data.only or {edge[0].strip().lower(), edge[1].strip().lower()} <= nodes
    ]


def learner_of(spec: LearnerSpec | None) -> Learner:
    parameters = dict(spec) if isinstance(spec, dict) else {"name": spec}
    name = str(parameters.pop("name", None) or "boosted").strip()
    return Learner(name if ":" in name else name.lower(), parameters)


def settings_identity(study: Study) -> dict[str, Any]:
    """All of a resolved study that can shape a result, flat. The data's files count by their content.

    A setting at its default adds nothing, so that an identity outlives the arrival of new settings.
    """
    flat: dict[str, Any] = {}
    for setting, value in study.shaping().items():
        if setting.about.file and setting.about.file(value) and value not in builtin.NAMES:
            if setting.section == "data":  # a party may not see these, so each hashes its own
                continue
            value = value if value == IN_MEMORY else f"SHA-256 {file_hash(Path(value))}"
        if setting.name not in (
            "only",
            "monitor",
        ):  # `agents` says the first, and resuming may change the other
            flat[setting.name] = value
    if study.data.read != Data().read:
        flat["read"] = msgspec.to_builtins(study.data.read)
    idle = ("file", "test") if study.clocked else ("file", "test", "link")
    agents = [{key: own[key] for key in own if key not in idle} for own in as_tree(study)["agent"]]
    flat |= {"agents": agents, "seed": study.run.seed, "test_size": study.run.test_size}
    flat = {qualified(key) if key in study.protocol else key: value for key, value in flat.items()}
    flat = {"protocol" if key == "name" else key: value for key, value in study.protocol.items()} | flat
    flat |= {"budget": budget_of(study), "plug-in source": _sources(study)}
    # 10 and 10.0 are the same setting.
    whole = {key: int(value) for key, value in flat.items() if isinstance(value, float) and value % 1 == 0}
    return json.loads(json.dumps(flat | whole, default=str))


def plugin_names(study: Study) -> list[str]:
    names = {str(study.protocol.get("name")), str(study.protocol.get("codec")).removesuffix("+ef")}
    names |= {*(learner_of(agent.learner).source for agent in study.agent)}
    return sorted(name for name in names if ":" in name)


def _sources(study: Study) -> dict[str, str]:
    files = {name: source_files(load_class(name)) for name in plugin_names(study)}
    return {
        name: hashlib.sha256(b"".join(map(Path.read_bytes, own))).hexdigest() for name, own in files.items()
    }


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
