"""The study: everything that a run is told, from a study file, from flags, or from an estimator."""

import typing
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import msgspec
import tomli_w
from msgspec import Meta
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.plugins import search_folder, suggestion
from colonnade.settings.declared import IN_MEMORY, READING, SETTINGS, AgentSpec, Data, Run, names_radio
from colonnade.settings.setting import Section, Setting

Count = Annotated[int, Meta(ge=1)]
READ_LISTS = tuple(key for key in READING if SETTINGS[key].item)


class Slurm(Section, frozen=True):
    """How a sweep asks for its job array. The first block are sbatch's own options, for each array task."""

    job_name: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    time: str | Count | None = None
    mem: str | Count | None = None
    mem_per_cpu: str | Count | None = None
    nodes: str | Count | None = None
    ntasks: Count | None = None  # by default the ranks of the largest run
    cpus_per_task: Count = 1

    runs_per_task: Count = 1  # one after another
    max_array_size: Count | None = None  # by default the cluster's
    at_once: Count | None = None  # array tasks
    mpi: str | None = None  # srun's --mpi; by default the installed library's
    options: tuple[str, ...] = ()  # further options of sbatch, one an item
    setup: tuple[str, ...] = ()  # lines of shell to run first


class Study(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    data: Data = Data()
    agent: tuple[AgentSpec, ...] = ()
    protocol: dict[str, Any] = {}  # name, codec, budget, and the protocol's own settings
    run: Run = Run()
    sweep: dict[str, list[Any]] = {}  # lists of values, and the [[sweep.method]] and [[sweep.data]] sections
    slurm: Slurm | None = None

    def sections(self, name: str) -> list[dict[str, Any]]:
        """The sweep's "method" or "data" sections. A plain list so named is a protocol's setting."""
        items = self.sweep.get(name, []) if name in ("method", "data") else []
        return items if all(isinstance(item, dict) for item in items) else []

    @property
    def lists(self) -> dict[str, list[Any]]:
        """The lists that are swept for every method and table."""
        return {key: values for key, values in self.sweep.items() if not self.sections(key)}

    @property
    def protocol_settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.protocol.items() if key not in ("name", "codec", "budget")}

    @property
    def categories(self) -> list[str]:
        """The columns that any file's options name as text."""
        reads = [self.data.read, *(agent.read for agent in self.agent if agent.read)]
        return list(dict.fromkeys(name for read in reads for name in read.text))

    @property
    def in_memory(self) -> bool:
        """Whether it is an estimator's, whose tables are DataFrames."""
        return str(self.data.table or self.data.labels).endswith(IN_MEMORY)

    @property
    def clocked(self) -> bool:
        """Whether it, or its lifetime, may run in virtual time, where the links shape the result."""
        run, links = self.run, [self.run.link, *(agent.link for agent in self.agent)]
        return bool(run.graph or run.patience or run.fault or run.lifetime) or any(map(names_radio, links))

    @property
    def values(self) -> dict[str, Any]:
        """The settings of [data] and [run], by name."""
        return msgspec.structs.asdict(self.data) | msgspec.structs.asdict(self.run)

    def shaping(self) -> dict[Setting, Any]:
        """Those of its `values` that are not at their defaults, and can change the result."""
        values = ((SETTINGS[key], value) for key, value in self.values.items() if key in SETTINGS)
        return {
            setting: value
            for setting, value in values
            if value != setting.default
            and (setting.about.identity or (setting.name == "link" and self.clocked))
        }

    def override(self, settings: Mapping[str, Any]) -> "Study":
        """The study with settings named as flags and sweeps name them. None leaves a setting as it is.

        `protocol` is the protocol's name, `agent` holds lists of columns or [[agent]] sections, and any name
        that belongs to no section is a setting of the protocol. See also `claims`.
        """
        tree = as_tree(self)
        data, run, protocol = (tree.setdefault(section, {}) for section in ("data", "run", "protocol"))
        given = {key: value for key, value in settings.items() if value is not None}
        if "protocol" in given:
            protocol["name"] = given.pop("protocol")
        for key in [key for key in given if claims(protocol.get("name"), key, self.run.plugins)]:
            protocol[key] = given.pop(key)
        given = {_UNQUALIFIED.get(key, key): value for key, value in given.items()}
        if {"agents", "agent"} <= set(given):
            raise InputError("give either --agents or --agent, not both")
        if {"agents", "agent"} & set(given):
            if not (self.data.labels and self.agent):
                data.pop("agents", None)
                tree["agent"] = _agent_sections(given.pop("agent", ()))
            elif given.pop("agents", None) != len(self.agent):
                raise InputError(
                    f"the study has {len(self.agent)} agents with a file each, so --agents and --agent "
                    "cannot regroup its columns"
                )
        if read := {key: given.pop(key) for key in READING if key in given}:
            for holder in [data, *(agent for agent in tree.get("agent", ()) if "read" in agent)]:
                holder["read"] = overlaid(holder.get("read", {}), read)
        for key, value in given.items():
            holder = (
                data if key in Data.__struct_fields__ else run if key in Run.__struct_fields__ else protocol
            )
            holder[key] = value
        for agent in tree.get("agent", ()) if "learner" in given else ():
            agent.pop("learner", None)
        return from_tree(tree, "")

    def tested_on(self, files: Sequence[str]) -> "Study":
        """The study with the files of `--test`: FILE for the table or the labels, and AGENT=FILE."""
        data, agents = self.data, list(self.agent)
        names = [(agent.name or Path(agent.file or "").name.partition(".")[0]).lower() for agent in agents]
        for given in files:
            name, equals, file = given.partition("=")
            if not equals or Path(given).exists():
                data = replace(data, test=str(Path(given).expanduser().absolute()))
            elif name.lower() in names and self.data.labels:
                place = names.index(name.lower())
                agents[place] = replace(agents[place], test=str(Path(file).expanduser().absolute()))
            else:
                raise InputError(f"--test {given}: no agent with a file of its own is called {name!r}")
        return replace(self, data=data, agent=tuple(agents))


def claims(protocol: object, key: str, plugins: str | None) -> bool:
    """Whether a protocol has a setting of its own with the name of one of ours, as `trees` has `patience`.

    The bare name then means the protocol's, and `qualified` gives ours.
    """
    if not (isinstance(protocol, str) and qualified(key) != key):
        return False
    from colonnade.protocol.session import registry

    if plugins:
        search_folder(plugins)
    return key in registry.setting_types(registry.protocol_class(protocol))


def qualified(key: str) -> str:
    """The name of a setting in a form that no protocol `claims`, such as `run.patience`."""
    setting = SETTINGS.get(key)
    return f"{setting.section}.{key}" if setting and setting.section != "protocol" else key


_UNQUALIFIED = {qualified(name): name for name in SETTINGS}


def overlaid(options: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Reading options under flags. A list grows, since a message offers only the item that was wanting."""
    other = {"decimal": "thousands", "thousands": "decimal"}  # one mark cannot be both
    kept = {key: value for key, value in options.items() if flags.get(other.get(key, "")) != value}
    return kept | {
        key: [*kept.get(key, ()), *(item for item in value if item not in kept.get(key, ()))]
        if key in READ_LISTS and isinstance(value, list | tuple)
        else value
        for key, value in flags.items()
    }


def _agent_sections(agents: Any) -> list[dict[str, Any]]:
    if not isinstance(agents, list | tuple):
        raise InputError('`agent` holds lists of columns, such as [["a", "b"], ["c"]]; a count is `agents`')
    return [dict(agent) if isinstance(agent, dict) else {"columns": agent} for agent in agents]


def as_tree(study: Study) -> dict[str, Any]:
    return msgspec.to_builtins(study)


def as_toml(study: Study) -> str:
    return tomli_w.dumps(as_tree(study))


def from_tree(tree: dict[str, Any], where: str) -> Study:
    """`where` begins each message. Without it, a message names the flag."""
    _check_keys(tree, Study, "", where)
    for key, values in tree["sweep"].items() if isinstance(tree.get("sweep"), dict) else ():
        if not isinstance(values, list | tuple):
            if key in ("method", "data") and isinstance(values, dict):
                raise InputError(f"{where}write [[sweep.{key}]], with double brackets, above each one")
            raise InputError(f"{where}[sweep] holds lists, as in {key} = [{values!r}]")
    tree = dict(tree)
    for section in ("data", "run"):
        if isinstance(tree.get(section), dict):
            tree[section] = tree[section] | {
                key: SETTINGS[key].checked(value, where and f"{where}{section}.{key}")
                for key, value in tree[section].items()
                if key in SETTINGS
            }
    for agent in tree["agent"] if isinstance(tree.get("agent"), list | tuple) else ():
        if isinstance(agent, dict) and "id" in agent:
            agent["id"] = SETTINGS["id"].checked(agent["id"], f"{where}an agent's id")
    try:
        return msgspec.convert(tree, Study)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at ")
        key = place.strip("`").removeprefix("$.").replace("`", "")
        called = where + key if where else f"--{key.rpartition('.')[2].replace('_', '-')}"
        raise InputError(
            f"{called} cannot be {_at(tree, key)!r}: {problem[0].lower()}{problem[1:]}"
        ) from error


def _at(tree: Any, key: str) -> Any:
    for step in key.replace("]", "").replace("[", ".").split("."):
        try:
            tree = tree[int(step)] if isinstance(tree, list | tuple) else tree[step]
        except (KeyError, ValueError, TypeError):
            break
    return tree


_hints = cache(typing.get_type_hints)  # a sweep checks a study for each of its combinations


def _check_keys(tree: Any, kind: type[msgspec.Struct], section: str, where: str) -> None:
    if isinstance(tree, list | tuple):
        for item in tree:
            _check_keys(item, kind, section, where)
        return
    hints = _hints(kind)
    for key, value in tree.items() if isinstance(tree, dict) else ():
        if key not in hints:
            place = f"in [{section}]" if section else "at the top"
            raise InputError(f"{where}unknown key {key!r} {place}{home_of(key) or suggestion(key, hints)}")
        for inner in (hints[key], *typing.get_args(hints[key])):
            if isinstance(inner, type) and issubclass(inner, msgspec.Struct):
                _check_keys(value, inner, f"{section}.{key}".lstrip("."), where)


def home_of(key: str) -> str:
    """Where a key that was put in the wrong section belongs, as the end of a message."""
    return f"; it belongs in [{SETTINGS[key].section}]" if key in SETTINGS and key != "protocol" else ""
