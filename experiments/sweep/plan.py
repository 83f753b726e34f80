"""From a study's [sweep] to its distinct runs, each checked and named for what it is.

Every combination is brought to one spelling first, so that equivalent ones share a name and are one run.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePath
from typing import Any, TypeVar

from msgspec.structs import replace

from colonnade.agents.learners import Learner
from colonnade.errors import InputError
from colonnade.experiments.run.training import train
from colonnade.experiments.study.job import protocol_name
from colonnade.experiments.sweep.combinations import Combination, Combinations
from colonnade.experiments.sweep.folder import Listed
from colonnade.experiments.sweep.identity import SpeltProtocol, identify, spelt_parties, spelt_protocol
from colonnade.experiments.tables import file_hash
from colonnade.plugins import search_folder
from colonnade.protocol.session import registry
from colonnade.protocol.session.planning import check_alpha
from colonnade.protocol.training import masking
from colonnade.settings import SETTINGS, AgentSpec, Data, Run, Study, qualified

T = TypeVar("T")
# Numbers that "none" turns off. The results leave their cells empty then, so that their columns stay numbers.
_AMOUNTS = [
    name for name, own in SETTINGS.items() if own.about.optional and own.alternatives[0] in (int, float)
]


class PlannedRun(Listed, frozen=True, kw_only=True):
    in_force: dict[str, Any]  # the main settings in one spelling, swept or not, with their defaults
    study: Study
    title: str  # its labels, if the study gives any, and its swept settings

    @property
    def ranks(self) -> int:
        return 1 if self.study.run.transport == "local" else len(self.study.agent) + 1

    def __str__(self) -> str:
        return self.title or self.id


@dataclass(frozen=True, eq=False)
class Plan:
    study: Study
    listed: list[PlannedRun]  # a run is here once for each method and table that comes to it
    notes: list[str]
    refused: dict[str, str]  # why, by the method's label, where the plan was not strict

    @cached_property
    def runs(self) -> list[PlannedRun]:
        first: dict[str, PlannedRun] = {}
        for run in self.listed:
            first.setdefault(run.id, run)
        return list(first.values())

    def select(self, ids: Iterable[str]) -> list[PlannedRun]:
        """The runs with these names, or all of them if none is named."""
        known = {run.id: run for run in self.runs}
        if unknown := [id for id in ids if id not in known]:
            raise InputError(
                f"the study has no run {unknown[0]!r}; a run's name changes with its settings, data and "
                "plug-in source, and --dry-run lists the present ones"
            )
        return [known[id] for id in dict.fromkeys(ids)] or self.runs


def make_plan(study: Study, strict: bool = True) -> Plan:
    """Refuses whatever can be seen not to work, in the settings or in the data, without training.

    Unless `strict`, such a combination is only left out.
    """
    if study.run.plugins:
        search_folder(study.run.plugins)
    combinations, planner = Combinations(study), _Planner()
    distinct: dict[tuple[str, str, str], PlannedRun] = {}
    refused = {}
    for combination in combinations:
        try:
            if run := planner.run(combination):
                distinct.setdefault((combination.table.place, str(run.method), run.id), run)
        except InputError as error:
            if strict:
                title = _title(combination, combination.settings)
                raise InputError(f"with {title}: {error}" if title else str(error)) from error
            refused[str(combination.method.label)] = str(error)
    notes, runs = planner.notes(), _with_table_names(list(distinct.values()))
    if not runs and strict:
        raise InputError(f"nothing is left to run: {notes[-1]}")
    for key in study.lists:
        if key in combinations.overruled:
            notes.append(f"the list {key} in [sweep] is unused, since the methods or tables have their own")
        elif not any(key in run.settings for run in runs):
            notes.append(f"no protocol here has a use for {key}")
    return Plan(study, runs, notes + _privacy_spent(runs), refused)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


class _Planner:
    """Does each costly step once, however many combinations share it."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], Any] = {}
        self._hash = cache(file_hash)
        self._notes: list[str] = []
        self._rows: dict[tuple[str, str], set[int]] = {}  # how many of a labels file's rows the runs use
        self._tasks: dict[str, dict[str, bool]] = {}  # by protocol: whether it does each task that it met

    def run(self, combination: Combination) -> PlannedRun | None:
        """None where the combination cannot be, as when the protocol does not do the data's task."""
        given = combination.study()
        if given.data.label_epsilon and combination.settings.get("labels_at") == "all":
            self._notes.append("label_epsilon needs the labels at fusion, so it is left out under `all`")
            return None
        study = self._parties(given)
        survey = self._once(self._survey, _as_surveyed(study))
        name, task = protocol_name(given, survey["task"]), survey["task"]
        section = Study(protocol=given.protocol | {"name": name})
        spelt = self._once(spelt_protocol, section, "budget" in combination.settings)
        self._tasks.setdefault(name, {})[task] = task in registry.protocol_class(name).tasks
        if not self._tasks[name][task]:
            return None
        if study.run.masked:
            if spelt.protocol.masked_form() is None:
                self._notes.append(
                    f"the protocol {name} cannot be masked, so those combinations are left out"
                )
                return None
            masking.check(spelt.protocol, len(study.agent))
        if isinstance(spelt.section.get("alpha"), int | float):
            check_alpha(spelt.section["alpha"], survey["rows"]["train"])
        study = replace(study, data=replace(study.data, task=task), protocol=spelt.section)
        id = identify(study, self._hash)
        ignored = set(given.protocol) - set(spelt.in_force) - {"name"}
        self._remark(combination, spelt, ignored)
        ignored |= set(combination.set_aside) | ({"link"} if not study.clocked else set())
        kept = {key: value for key, value in combination.settings.items() if key not in ignored}
        if "graph" in kept:  # a file of edges goes by its name
            kept["graph"] = PurePath(kept["graph"]).name
        learners = [agent.learner for agent in study.agent]
        learner = learners[0] if all(other == learners[0] for other in learners) else learners
        main = {"protocol": name, "learner": learner, "agents": len(learners), "seed": study.run.seed}
        main["labels_at"] = study.data.labels_at or "all"
        amounts = {key: study.values[name] for name in _AMOUNTS for key in (name, qualified(name))}
        given = replace(given, data=replace(given.data, labels_at=study.data.labels_at))
        return PlannedRun(
            id,
            kept,
            combination.method.label or name,
            combination.table.label,
            name,
            spelt.changed | ({} if learner == Learner().source else {"learner": learner}),
            {"agents": len(learners)} | conditions_of(given),
            in_force=amounts | spelt.in_force | main,
            study=study,
            title=_title(combination, kept),
        )

    def notes(self) -> list[str]:
        notes = list(dict.fromkeys(self._notes))
        for name, tasks in self._tasks.items():
            for task in (task for task, does in tasks.items() if not does):
                if not any(tasks.values()):
                    raise InputError(f"the protocol {name} does not do {task}; take it out of the study")
                notes.append(f"the protocol {name} does not do {task}, so those combinations are left out")
        return notes

    def _once(self, step: Callable[..., T], *arguments: Any) -> T:
        key = (step.__name__, repr(arguments))
        if key not in self._known:
            self._known[key] = step(*arguments)
        return self._known[key]

    def _parties(self, given: Study) -> Study:
        """The seed reaches the agents only where it draws their columns or their network."""
        drawn = given.data.partition != Data().partition or given.clocked
        run = given.run if drawn else replace(given.run, seed=0)
        study = self._once(spelt_parties, Study(given.data, given.agent, run=run))
        return replace(study, run=replace(study.run, seed=given.run.seed))

    def _survey(self, study: Study) -> dict[str, Any]:
        survey = train(study, check=True)
        assert survey is not None
        self._notes += survey["notes"]
        if study.data.labels:
            sizes = self._rows.setdefault((study.data.labels, study.data.keep), set())
            sizes.add(survey["rows"]["train"] + survey["rows"]["test"])
            if len(sizes) > 1:
                self._notes.append(
                    "different agents have different rows in common, so their runs differ in their test rows "
                    'too; keep = "all" gives every run the same'
                )
        return survey

    def _remark(self, combination: Combination, spelt: SpeltProtocol, ignored: set[str]) -> None:
        method, name = combination.method, spelt.in_force["name"]
        if "protocol" in method.fixed and (idle := [key for key in method.keys if key in ignored]):
            self._notes.append(f"in {method.place}, {name} has no use for {' or '.join(idle)}")
        for key in set(combination.settings) & set(spelt.in_force):
            if qualified(key) != key:
                self._notes.append(
                    f'{name} takes the list {key} for its own setting; the other is "{qualified(key)}"'
                )
        if spelt.protocol.reference and "codec" in spelt.changed and "codec" not in method.keys:
            self._notes.append(
                f"the codec also applies to {name}, which reports take as a reference; to keep that exact, "
                "give `codec` in the other methods' own [[sweep.method]] sections"
            )


def _as_surveyed(study: Study) -> Study:
    """All that a survey of the data depends on. Who holds which of one table's columns is no part of it."""
    data, run = replace(study.data, label_holder=None), study.run
    if data.align == "psi":  # it is slow, and finds the same rows
        data = replace(data, labels_at=None, align=None, label_epsilon=None, label_range=None)
    if data.table:
        held = sorted({name for agent in study.agent for name in agent.columns or ()})
        agents: tuple[AgentSpec, ...] = (AgentSpec(columns=tuple(held), learner="linear"),)
        data = replace(data, only=(), labels_at=None)
    else:
        agents = tuple(replace(agent, learner="linear") for agent in study.agent)
    surveyed = Run(test_size=run.test_size, split=run.split, metric=run.metric)
    return Study(data, agents, {"name": "solo"}, surveyed)


def conditions_of(study: Study) -> dict[str, Any]:
    """A file goes by its name."""
    found = {}
    for setting, value in study.shaping().items():
        if setting.about.condition:
            named = PurePath(value).name if setting.about.file else value
            found[setting.name] = list(value) if isinstance(value, tuple) else named
    return found


def _title(combination: Combination, settings: dict[str, Any]) -> str:
    table, method = combination.table, combination.method
    file = table.fixed.get("table") or table.fixed.get("labels")
    names = [table.label or (file and Path(str(file)).name), method.label or method.fixed.get("protocol")]
    swept = " ".join(f"{key}={as_text(value)}" for key, value in settings.items())
    return ": ".join(str(part) for part in (*names, swept) if part)


def _with_table_names(runs: list[PlannedRun]) -> list[PlannedRun]:
    """A table without a label goes by its file's name, or by its path where that would be taken twice."""

    def file(run: PlannedRun) -> str:
        return str(run.study.data.table or run.study.data.labels)

    users = defaultdict[str, set[str]](set)
    for run in runs:
        users[run.table or PurePath(file(run)).stem].add(run.table or file(run))
    names = {path: name if len(paths) == 1 else path for name, paths in users.items() for path in paths}
    return [replace(run, table=run.table or names[file(run)]) for run in runs]


def _privacy_spent(runs: list[PlannedRun]) -> list[str]:
    spent = defaultdict[str, dict[str, float]](dict)  # by labels' file, and then by run
    for run in runs:
        if epsilon := run.study.data.label_epsilon:
            spent[str(run.study.data.table or run.study.data.labels)][run.id] = epsilon
    if not spent:
        return []
    most = max(spent.values(), key=lambda each: sum(each.values()))
    return [
        "each run randomizes the labels anew and spends its own ε (label_epsilon); together, "
        f"{len(most):,} run(s) on the same labels spend up to ε = {sum(most.values()):g}"
    ]
