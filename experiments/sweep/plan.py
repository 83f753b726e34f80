"""From a study's [sweep] lists to its distinct runs, each checked and named for what it is.

Every combination is brought to one spelling first, so that equivalent ones share a name and are one run.
"""

import dataclasses
import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.data.tables.options import ReadOptions
from colonnade.experiments.run.network import parse_link
from colonnade.experiments.run.training import run_study
from colonnade.experiments.store.disk import file_hash
from colonnade.experiments.study.resolve import (
    budget_of,
    codec_of,
    learner_of,
    protocol_name,
    resolve,
    settings_identity,
)
from colonnade.experiments.study.schema import AgentSpec, Data, Run, Study
from colonnade.plugins import search_folder, suggestion
from colonnade.protocol import registry
from colonnade.protocol.session.parties import check_alpha
from colonnade.protocol.session.protocol import Protocol

MAX_COMBINATIONS = 100_000
_FIXED = ("transport", "deadline", "link", "plugins")  # they shape no model and no ledger
_KEYS = {"protocol", "codec", "budget", "agent"}.union(
    Data.__struct_fields__, Run.__struct_fields__, ReadOptions.__struct_fields__
) - {"read", *_FIXED}
_UNBUDGETED = ("solo", "averaging")  # they send the same few bytes whatever the budget


class PlannedRun(msgspec.Struct, frozen=True):
    id: str
    settings: dict[str, Any]  # the swept ones that its protocol uses, as the study spells them
    in_force: dict[str, Any]  # the main settings in one spelling, swept or not, with their defaults
    study: Study

    @property
    def ranks(self) -> int:
        return 1 if self.study.run.transport == "local" else len(self.study.agent) + 1

    def __str__(self) -> str:
        return describe(self.settings) or self.id


@dataclass(frozen=True, eq=False)
class Plan:
    study: Study
    runs: list[PlannedRun]
    notes: list[str]

    def select(self, ids: Iterable[str]) -> list[PlannedRun]:
        """The runs with these names, or all of them if none is named."""
        known = {run.id: run for run in self.runs}
        if unknown := [id for id in ids if id not in known]:
            raise InputError(
                f"the study has no run {unknown[0]!r}; a run's name changes with its settings, data and "
                "plug-in source, and --dry-run lists the present ones"
            )
        return [known[id] for id in dict.fromkeys(ids)] or self.runs


def make_plan(study: Study) -> Plan:
    """Refuses whatever can be seen not to work, in the settings or in the data, without training."""
    if study.run.plugins:
        search_folder(study.run.plugins)
    parse_link(study.run.link)
    _check_lists(study)
    planner, runs = _Planner(study), dict[str, PlannedRun]()
    for values in itertools.product(*study.sweep.values()):
        if run := planner.run(dict(zip(study.sweep, values, strict=True))):
            runs.setdefault(run.id, run)
    notes = planner.notes()
    notes += [
        f"no protocol here has a use for {key}"
        for key in study.sweep
        if not any(key in run.settings for run in runs.values())
    ]
    return Plan(study, list(runs.values()), notes)


def identify(study: Study, hash_of: Callable[[Path], str] = file_hash) -> str:
    """A run's name, from its settings and the content of its data and plug-ins, wherever those lie."""
    files = [study.data.table, study.data.labels, *(agent.file for agent in study.agent)]
    data = [hash_of(Path(file)) for file in files if file and file not in builtin.NAMES]
    identity = json.dumps([settings_identity(study), study.run.monitor, data], sort_keys=True)
    protocol = re.sub(r"[^a-z0-9]", "", study.protocol["name"].rpartition(":")[2].lower())
    return f"{protocol[:24] or 'run'}-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"


def describe(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={as_text(value)}" for key, value in settings.items())


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _check_lists(study: Study) -> None:
    names = [*study.sweep.get("protocol", ()), *filter(None, [study.protocol.get("name")])]
    kinds = [registry.protocol_class(str(name)) for name in names]
    registry.check_settings(study.protocol_settings, kinds)
    known = _KEYS.union(*map(registry.setting_types, [*map(registry.protocol_class, registry.NAMES), *kinds]))
    for key, values in study.sweep.items():
        if key in _FIXED:
            raise InputError(f"{key!r} changes no result, so it cannot be swept; it belongs in [run]")
        if key not in known:
            near = " (did you mean 'protocol'?)" if key == "name" else suggestion(key, known)
            raise InputError(f"unknown key {key!r} in [sweep]{near}")
        if not values:
            raise InputError(f"the list {key!r} in [sweep] is empty, which leaves nothing to run")
        for value in values if key not in _KEYS else ():
            registry.check_settings({key: value}, kinds)
    if (count := math.prod(map(len, study.sweep.values()))) > MAX_COMBINATIONS:
        raise InputError(f"[sweep] has {count:,} combinations; the limit is {MAX_COMBINATIONS:,}")


class _Planner:
    """Does each costly step once, however many combinations share it."""

    def __init__(self, study: Study) -> None:
        self._base = replace(study, sweep={})
        self._swept = set(study.sweep)
        self._known: dict[tuple[str, str], Any] = {}
        self._hash = cache(file_hash)
        self._notes: list[str] = []
        self._tasks: dict[str, dict[str, bool]] = {}  # by protocol: whether it does each task that it met

    def run(self, settings: dict[str, Any]) -> PlannedRun | None:
        """None where the protocol does not do the data's task."""
        try:
            given = self._base.override(settings)
            parties = self._once(_parties, Study(given.data, given.agent, run=Run(plugins=given.run.plugins)))
            survey = self._once(self._survey, _without_learners(parties, given.run.test_size))
            name, task = protocol_name(given, survey["task"]), survey["task"]
            protocol, in_force = self._once(self._protocol, Study(protocol=given.protocol | {"name": name}))
            self._tasks.setdefault(name, {})[task] = task in registry.protocol_class(name).tasks
            if not self._tasks[name][task]:
                return None
            if isinstance(protocol.get("alpha"), int | float):
                check_alpha(protocol["alpha"], survey["rows"]["train"])
        except InputError as error:
            raise InputError(f"with {describe(settings)}: {error}" if settings else str(error)) from error
        study = Study(replace(parties.data, task=task), parties.agent, protocol, given.run)
        ignored = set(given.protocol) - set(in_force)
        kept = {key: value for key, value in settings.items() if key not in ignored}
        learners = [agent.learner for agent in study.agent]
        alike = all(learner == learners[0] for learner in learners)
        in_force = in_force | {"protocol": name, "agents": len(learners), "seed": study.run.seed}
        in_force["learner"] = learners[0] if alike else learners
        return PlannedRun(identify(study, self._hash), kept, in_force, study)

    def notes(self) -> list[str]:
        notes = list(dict.fromkeys(self._notes))
        for name, tasks in self._tasks.items():
            for task in (task for task, does in tasks.items() if not does):
                if not any(tasks.values()):
                    raise InputError(f"the protocol {name} does not do {task}; take it out of the study")
                notes.append(f"the protocol {name} does not do {task}, so those combinations are left out")
        return notes

    def _once(self, step: Callable[[Study], Any], study: Study) -> Any:
        key = (step.__name__, repr(study))
        if key not in self._known:
            self._known[key] = step(study)
        return self._known[key]

    def _survey(self, study: Study) -> dict[str, Any]:
        survey = run_study(study, check=True)
        assert survey is not None
        self._notes += survey["notes"]
        return survey

    def _protocol(self, study: Study) -> tuple[dict[str, Any], dict[str, Any]]:
        """The [protocol] section without defaults or ignored settings, and every setting that is in force."""
        name = study.protocol["name"]
        kind = registry.protocol_class(name)
        types = registry.setting_types(kind)
        own = {key: value for key, value in study.protocol_settings.items() if key in types}
        registry.make_protocol(name, own)
        codec_of(study)
        codec, budget = str(study.protocol.get("codec", "f32")).strip().lower(), budget_of(study)
        defaults = _defaults(kind)
        in_force = {"name": name} | {key: _typed(own[key], types[key]) for key in own}
        in_force = {key: defaults.get(key) for key in types} | in_force
        if _takes_codec(name, kind, codec):
            in_force["codec"], defaults["codec"] = codec, "f32"
        if name not in _UNBUDGETED or "budget" not in self._swept:
            in_force["budget"] = budget
        stated = {key: value for key, value in in_force.items() if value != defaults.get(key)}
        return stated, in_force


def _parties(study: Study) -> Study:
    """The data and the agents, resolved and in one spelling."""
    study = resolve(study)

    def spelt(agent: AgentSpec) -> AgentSpec:
        learner = learner_of(agent.learner)
        table = {"name": learner.source} | learner.parameters
        return replace(agent, learner=table if learner.parameters else learner.source)

    rows = None if study.data.rows == builtin.ROWS else study.data.rows
    return replace(study, data=replace(study.data, rows=rows), agent=tuple(map(spelt, study.agent)))


def _without_learners(study: Study, test_size: float) -> Study:
    """All that a survey of the data depends on."""
    agents = tuple(replace(agent, learner=None) for agent in study.agent)
    return Study(study.data, agents, {"name": "solo"}, Run(test_size=test_size))


def _takes_codec(name: str, kind: type[Protocol], codec: str) -> bool:
    forms = {message.form for message in kind.kinds}
    if forms & {"rows", "attributes"}:
        return name != "frugal"  # it picks its own for each message
    # f64 widens scalars too. That may be all that a user's protocol sends; `solo` sends one an agent.
    return codec == "f64" and "scalars" in forms and name not in registry.NAMES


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
