"""What makes two runs the same run: one spelling for their settings, and a name that follows from it."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from colonnade.experiments.data import builtin
from colonnade.experiments.study.job import budget_of, codec_of, learner_of, settings_identity
from colonnade.experiments.study.resolve import resolve
from colonnade.experiments.tables import file_hash
from colonnade.protocol.session import registry
from colonnade.protocol.session.protocol import Protocol
from colonnade.settings import AgentSpec, Study


def identify(study: Study, hash_of: Callable[[Path], str] = file_hash) -> str:
    """A run's name, from its settings and the content of its data and plug-ins, wherever those lie.

    A key at its default adds nothing, so that a name outlives the arrival of new keys.
    """
    identity = [settings_identity(study), study.run.monitor, _data_hashes(study, hash_of)]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    protocol = re.sub(r"[^a-z0-9]", "", study.protocol["name"].rpartition(":")[2].lower())
    return f"{protocol[:24] or 'run'}-{digest[:12]}"


def _data_hashes(study: Study, hash_of: Callable[[Path], str]) -> list[str]:
    files = [study.data.table, study.data.labels, *(agent.file for agent in study.agent)]
    tests = enumerate([study.data.test, *(agent.test for agent in study.agent)])
    return [
        *(hash_of(Path(file)) for file in files if file and file not in builtin.NAMES),
        *(f"test {party}: {hash_of(Path(file))}" for party, file in tests if file),
    ]


def spelt_parties(study: Study) -> Study:
    """The study with its data and agents resolved, and in one spelling."""
    study = resolve(study)

    def spelt(agent: AgentSpec) -> AgentSpec:
        learner = learner_of(agent.learner)
        table = {"name": learner.source} | learner.parameters
        return replace(agent, learner=table if learner.parameters else learner.source)

    rows = None if study.data.rows == builtin.ROWS else study.data.rows
    return replace(study, data=replace(study.data, rows=rows), agent=tuple(map(spelt, study.agent)))


@dataclass(frozen=True)
class SpeltProtocol:
    protocol: Protocol
    in_force: dict[str, Any]  # `name`, and every setting that it has a use for
    section: dict[str, Any]  # [protocol] as it is run: those of them that are not at their defaults

    @property
    def changed(self) -> dict[str, Any]:
        idle = ("name",) if self.protocol.takes_budget else ("name", "budget")
        return {key: value for key, value in self.section.items() if key not in idle}


def spelt_protocol(study: Study, budget_is_swept: bool) -> SpeltProtocol:
    name = study.protocol["name"]
    kind = registry.protocol_class(name)
    types = registry.setting_types(kind)
    own = {key: value for key, value in study.protocol_settings.items() if key in types}
    protocol = registry.make_protocol(name, own)
    codec_of(study)
    codec, budget = str(study.protocol.get("codec", "f32")).strip(), budget_of(study)
    codec = codec if ":" in codec else codec.lower()
    defaults = _defaults(kind)
    in_force = {key: defaults.get(key) for key in types} | {"name": name}
    in_force |= {key: _typed(own[key], types[key]) for key in own}
    if _takes_codec(protocol, codec):
        in_force["codec"], defaults["codec"] = codec, "f32"
    if protocol.takes_budget or not budget_is_swept:
        in_force["budget"] = budget
    stated = {key: value for key, value in in_force.items() if value != defaults.get(key)}
    return SpeltProtocol(protocol, in_force, stated)


def _takes_codec(protocol: Protocol, codec: str) -> bool:
    """A codec is for rows of real values. f64 also widens scalars, which may be all that a protocol sends."""
    coded = {"rows", "attributes", "scalars"} if codec == "f64" else {"rows", "attributes"}
    return protocol.takes_codec and any(kind.form in coded for kind in protocol.kinds)


def _typed(value: Any, expected: Any) -> Any:
    """The value as the protocol will see it, where a study file can say that."""
    converted = msgspec.convert(value, expected, strict=False)
    if type(converted) is float and converted.is_integer() and abs(converted) < 2**53:
        return int(converted)
    return converted if type(converted) in (bool, int, float, str) else value


def _defaults(kind: type[Protocol]) -> dict[str, Any]:
    defaults = {}
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        value = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if isinstance(value, int | float | str | tuple | list | dict):
            defaults[field.name] = list(value) if isinstance(value, tuple) else value
    return defaults
