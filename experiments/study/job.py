"""From a study whose agents are spelt out to its job, and to the identity of its run."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from colonnade.agents.learners import Learner
from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.data.by_time import duration
from colonnade.experiments.tables import file_hash, key_columns
from colonnade.metrics import check_metric
from colonnade.plugins import load_class, source_files, suggestion
from colonnade.protocol.network.channels import Links, parse_link
from colonnade.protocol.network.graphs import Edge
from colonnade.protocol.network.radios import FirstOrder
from colonnade.protocol.network.setup import Network, make_network
from colonnade.protocol.privacy import psi_library
from colonnade.protocol.session import registry
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire import Codec, parse_codec
from colonnade.settings import (
    IN_MEMORY,
    SETTINGS,
    Data,
    LearnerSpec,
    Study,
    as_tree,
    qualified,
)

_NEED_FUSION = ("label_epsilon", "label_holder", "align")
_BY_ID = ("ids", "psi")  # the ways to align that exchange IDs


def settled(study: Study) -> Study:
    """The study with the settings checked that depend on one another, and with what they imply.

    Afterwards `labels_at` is "fusion" or None, and `align` is set wherever IDs must be matched.
    """
    data, run = study.data, study.run
    asking = [
        SETTINGS[key].flag for key in _NEED_FUSION if getattr(data, key) not in (None, "", "order", "time")
    ]
    if asking and data.labels_at == "all":
        raise InputError(
            f"{asking[0]} needs --labels-at fusion: under `all` every party reads the labels and IDs"
        )
    private = bool(asking) or data.labels_at == "fusion"
    _check_times(data)
    if data.align in _BY_ID and not data.id:
        raise InputError("--align matches rows by their IDs, so it needs --id")
    if data.align == "order" and data.many:
        raise InputError("--many needs IDs to say which rows belong together, and --align order has none")
    if data.align == "psi":
        psi_library()
    if data.label_range and not data.label_epsilon:
        raise InputError("--label-range bounds the noise of --label-epsilon, and has no use without it")
    if run.metric:
        check_metric(run.metric.lower(), data.task)
    data = replace(
        data,
        labels_at="fusion" if private else None,
        align=data.align or ("ids" if private and data.labels else None),
        label_holder=agent_named(study, data.label_holder, "--label-holder"),
    )
    baseline = agent_named(study, run.baseline, "--baseline")
    run = replace(
        run,
        baseline=baseline,
        metric=run.metric and run.metric.lower(),
        graph=None if (run.graph or "none").strip().lower() == "none" else run.graph,
        fault=tuple(fault for fault in run.fault if fault.strip().lower() != "none"),
    )
    return replace(study, data=data, run=run)


def _check_times(data: Data) -> None:
    given = [SETTINGS[key].flag for key in ("max_age", "skew") if duration(data, key) is not None]
    if given and data.align != "time":
        raise InputError(f"{given[0]} goes with --align time")
    if data.align == "time" and len(key_columns(data.id)) != 1:
        raise InputError("--align time needs --id, the one column that holds each row's time")
    if data.align == "time" and data.many:
        raise InputError("--align time takes the latest reading and --many summarizes all; give one of them")


def job_of(study: Study, edges: Sequence[Edge] | None = None, **more: Any) -> Job:
    """The job of a `settled` study. A field of `Job` that has a setting's name gets that setting's value."""
    data, names = study.data, [agent.name for agent in study.agent]
    fields, network = {field.name for field in dataclasses.fields(Job)}, network_of(study, edges)
    terms: dict[str, Any] = {key: value for key, value in study.values.items() if key in fields}
    terms |= {
        "protocol": study.protocol.get("name") and str(study.protocol["name"]),
        "settings": study.protocol_settings,
        "codec": codec_of(study),
        "budget": budget_of(study),
        "weighting": data.weight and ("balanced" if data.weight.lower() == "balanced" else "given"),
        "labels_at": data.labels_at or "all",
        "holder": names.index(data.label_holder) + 1 if data.label_holder else None,
        "align": data.align
        if data.align in _BY_ID
        else "rows"
        if data.labels_at and data.align != "time"
        else "known",
        "own_files": any(agent.file for agent in study.agent),
        "network": network if network.timed else None,
        "deployed": network_of(as_deployed(study, True), edges) if study.run.lifetime else None,
        "sensor_faults": network.sensor_faults,
    }
    return Job(**terms | more)


def as_deployed(study: Study, streams: bool) -> Study:
    """The conditions of a later prediction. Of the faults, those that belong to the network last.

    A stream is guarded, and keeps the run's patience. A batch does not, as its frames grow with its rows.
    """
    run = study.run
    lasting = tuple(
        fault for fault in run.fault if fault.partition(":")[0].strip().lower() in ("loss", "slow")
    )
    patience = run.patience if streams else None
    return replace(study, run=replace(run, fault=lasting, patience=patience, guard=run.guard or streams))


def network_of(study: Study, edges: Sequence[Edge] | None = None) -> Network:
    """`edges` are those of the study's file of edges, which the caller reads."""
    run, names = study.run, [str(agent.name) for agent in study.agent]
    first_order = FirstOrder(
        run.edge_metres, run.radio_nj / 1e9, run.radio_near_pj / 1e12, run.radio_far_pj / 1e12
    )
    graph = run.graph if edges is None else edges
    sleep = run.sleep_uw and run.sleep_uw / 1e6
    network = make_network(
        names, run.seed, links_of(study), graph, run.fault, run.patience, first_order, sleep
    )
    return dataclasses.replace(network, limited=run.predict_bits is not None)


def links_of(study: Study, link: str | None = None) -> Links:
    """`link` takes the place of the run's. An agent with a link of its own keeps it."""
    own, holder = {}, None
    for rank, agent in enumerate(study.agent, 1):
        if agent.link is not None:
            own[rank] = parse_link(agent.link, f"the link of {agent.name or f'agent {rank}'}")
        if agent.name and agent.name.lower() == (study.data.label_holder or "").lower():
            holder = rank
    return Links(parse_link(study.run.link if link is None else link), own, holder)


def protocol_name(study: Study, task: str) -> str:
    name = str(study.protocol.get("name", registry.DEFAULTS[task]))
    return name if ":" in name else name.lower()


def protocol_of(study: Study, task: str) -> Protocol:
    return registry.make_protocol(protocol_name(study, task), study.protocol_settings)


def codec_of(study: Study) -> Codec:
    return parse_codec(str(study.protocol.get("codec", "f32")))


def budget_of(study: Study) -> int | None:
    return registry.parse_budget(study.protocol.get("budget"))


def agent_named(study: Study, name: str | None, flag: str) -> str | None:
    """The agent's name as the study spells it."""
    names = [str(agent.name) for agent in study.agent]
    if not name or name in names:
        return name
    folded = {own.lower(): own for own in names}
    if name.lower() not in folded:
        raise InputError(
            f"{flag}: there is no agent {name!r}{suggestion(name, folded)}; they are {', '.join(names)}"
        )
    return folded[name.lower()]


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
            value = value if value.endswith(IN_MEMORY) else f"SHA-256 {file_hash(Path(value))}"
        if setting.name not in ("only", "monitor"):  # `agents` says the first; resuming may change the other
            flat[setting.name] = value
    if study.run.lifetime:  # even at its default, as format 3 costed a lifetime otherwise
        flat["batch_rows"] = study.run.batch_rows
    if study.data.read != Data().read:
        flat["read"] = msgspec.to_builtins(study.data.read)
    idle = ("file", "test") if study.clocked else ("file", "test", "link")
    agents = [{key: own[key] for key in own if key not in idle} for own in as_tree(study)["agent"]]
    flat |= {"agents": agents, "seed": study.run.seed, "test_size": study.run.test_size}
    flat = {qualified(key) if key in study.protocol else key: value for key, value in flat.items()}
    flat = {"protocol" if key == "name" else key: value for key, value in study.protocol.items()} | flat
    flat |= {"budget": budget_of(study), "plug-in source": {} if study.in_memory else _sources(study)}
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


def as_run(study: Study, task: str, protocol: Protocol) -> Study:
    """The study with every default written out, so that it repeats this run whatever the defaults become."""
    in_force = registry.settings_of(protocol)
    settings = {key: value for key, value in in_force.items() if isinstance(value, int | float | str)}
    given = {key: value for key, value in study.protocol.items() if key in (*in_force, "codec", "budget")}
    section = {"name": protocol_name(study, task), "codec": "f32"} | settings | given
    return replace(study, data=replace(study.data, task=task), protocol=section, sweep={}, slurm=None)
