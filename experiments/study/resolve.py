"""Completing a study: name every agent with its columns and learner, and refuse what cannot run.

Only a shared table's header is read here, so a bad command is refused before any rank starts. The exception
is a partition by correlation, which needs the training rows.
"""

import hashlib
import inspect
import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from colonnade.agents.learners.learner import Learner, default_note
from colonnade.agents.partitions import parse_partition
from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.data.roles import with_test_rows
from colonnade.experiments.data.tables.typed import LIBSVM_TARGET, is_libsvm
from colonnade.experiments.run.launch import launched_rank
from colonnade.experiments.run.links import links_of
from colonnade.experiments.study.agents import sharing_a_table, taking_part, with_files
from colonnade.experiments.study.privacy import resolve_privacy
from colonnade.experiments.study.schema import AgentSpec, Data, LearnerSpec, Run, Study, as_tree, home_of
from colonnade.plugins import load_class, search_folder
from colonnade.protocol import registry
from colonnade.protocol.session.job import check_agents
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire.codecs import Codec, parse_codec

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
    links_of(study)
    return taking_part(resolve_privacy(study))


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
        if key in stated - {"labels", "test", "only"}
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
    if (note := default_note()) and _NOTED not in os.environ and not launched_rank():
        os.environ[_NOTED] = "1"
        print(f"note: {note}", file=sys.stderr)
    return Learner().source
