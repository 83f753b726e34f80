"""The study: everything that a run is told, from a study file, from flags, or from both."""

import os
import tomllib
import typing
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import tomli_w
from msgspec import Meta
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.data.tables.options import ReadOptions, overlaid
from colonnade.plugins import suggestion

LearnerSpec = str | dict[str, Any]  # a name, or a table of `name` and the estimator's parameters


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Data(Section, frozen=True):
    table: str | None = None  # one file that all agents share, or a built-in name
    labels: str | None = None  # the labels' file, where each agent has a file of its own
    target: str | None = None
    id: str | tuple[str, ...] | None = None  # a tuple only for a key of several columns
    drop: tuple[str, ...] = ()
    task: Literal["regression", "classification"] | None = None
    agents: int | None = None  # contiguous blocks of the table's columns
    learner: LearnerSpec | tuple[LearnerSpec, ...] | None = None  # for all agents, or one for each
    keep: Literal["common", "all"] = "common"
    rows: Annotated[int, Meta(ge=4, le=100_000_000)] | None = None  # of a Friedman problem
    read: ReadOptions = ReadOptions()
    test: str | None = None  # test rows, in a file like `table` or `labels`
    weight: str | None = None  # a column beside the target, or "balanced"
    partition: str = "blocks"  # how `agents` share a table's columns out
    only: tuple[str, ...] = ()  # the agents that take part; by default all
    labels_at: Literal["all", "fusion"] | None = None  # by default "all", unless a key below needs "fusion"
    label_holder: str | None = None  # the agent that sits with the fusion rank
    align: Literal["ids", "psi", "order"] | None = None
    label_epsilon: Annotated[float, Meta(gt=0)] | None = None
    label_range: tuple[float, float] | None = None  # of a real target, for `label_epsilon`
    many: Literal["summarize"] | None = None  # what an agent does with several rows for one ID


class AgentSpec(Section, frozen=True):
    name: str | None = None
    file: str | None = None
    columns: tuple[str, ...] | None = None
    learner: LearnerSpec | None = None
    id: str | tuple[str, ...] | None = None  # where its file has another name for the ID column
    drop: tuple[str, ...] = ()
    read: ReadOptions | None = None
    test: str | None = None  # its columns of the test rows
    link: str | None = None  # its own, in place of the run's


class Run(Section, frozen=True):
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    test_size: Annotated[float, Meta(ge=0, lt=1)] = 0.2
    split: str = "random"  # or stratified, time:COL, group:COL
    metric: str | None = None  # the one to lead with
    baseline: str | None = None  # an agent to compare with, in place of the best
    absent: Annotated[float, Meta(ge=0, lt=1)] = 0.0  # the share of the agents that miss each test row
    audit: bool = False
    transport: Literal["mpi", "local"] | None = None
    monitor: bool = True
    deadline: Annotated[float, Meta(gt=0)] = 6 * 3600.0
    link: str | None = None  # on which communication time is modelled; it shapes no result
    plugins: str | None = None  # a folder with users' modules; by default the study file's
    graph: str | None = None
    patience: Annotated[float, Meta(gt=0)] | None = None
    fault: tuple[str, ...] = ()
    predict_bits: Annotated[float, Meta(gt=0)] | None = None
    lifetime: Annotated[int, Meta(ge=1)] | None = None
    guard: bool = False
    masked: bool = False


Count = Annotated[int, Meta(ge=1)]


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


class Study(Section, frozen=True):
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

    def override(self, settings: Mapping[str, Any]) -> "Study":
        """The study with settings named as flags and sweeps name them. None leaves a setting as it is.

        `protocol` is the protocol's name, `agent` holds lists of columns or [[agent]] sections, and any name
        that belongs to no section is a setting of the protocol.
        """
        tree = as_tree(self)
        data, run, protocol = (tree.setdefault(section, {}) for section in ("data", "run", "protocol"))
        given = {key: value for key, value in settings.items() if value is not None}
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
        if read := {key: given.pop(key) for key in ReadOptions.__struct_fields__ if key in given}:
            for holder in [data, *(agent for agent in tree.get("agent", ()) if "read" in agent)]:
                holder["read"] = overlaid(holder.get("read", {}), read)
        for key, value in given.items():
            if key in Data.__struct_fields__:
                data[key] = [value] if key in ("only", "drop") and isinstance(value, str) else value
            elif key in Run.__struct_fields__:
                run[key] = [value] if key == "fault" and isinstance(value, str) else value
            else:
                protocol["name" if key == "protocol" else key] = value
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


def _agent_sections(agents: Any) -> list[dict[str, Any]]:
    if not isinstance(agents, list | tuple):
        raise InputError('`agent` holds lists of columns, such as [["a", "b"], ["c"]]; a count is `agents`')
    return [dict(agent) if isinstance(agent, dict) else {"columns": agent} for agent in agents]


def open_study(source: str) -> Study:
    """The study of a command's DATA: a study file, a table file or a built-in name."""
    if source.lower().endswith(".toml"):
        return load_study(Path(source))
    return _located(Study(Data(table=source)), Path.cwd())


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
    return _located(from_tree(tree, f"{path}: "), path.absolute().parent)


def as_tree(study: Study) -> dict[str, Any]:
    return msgspec.to_builtins(study)


def as_toml(study: Study) -> str:
    return tomli_w.dumps(as_tree(study))


def from_tree(tree: dict[str, Any], where: str) -> Study:
    _check_keys(tree, Study, "", where)
    for key, values in tree["sweep"].items() if isinstance(tree.get("sweep"), dict) else ():
        if not isinstance(values, list | tuple):
            if key in ("method", "data") and isinstance(values, dict):
                raise InputError(f"{where}write [[sweep.{key}]], with double brackets, above each one")
            raise InputError(f"{where}[sweep] holds lists, as in {key} = [{values!r}]")
    try:
        return msgspec.convert(tree, Study)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at ")
        key = place.strip("`").removeprefix("$.").replace("`", "")
        value = _at(tree, key)
        flag = f"--{key.rpartition('.')[2].replace('_', '-')}"
        choices = _choices(key)
        problem = f"choose {' or '.join(choices)}" if choices else problem[0].lower() + problem[1:]
        raise InputError(f"{where}{key if where else flag} cannot be {value!r}: {problem}") from error


def _at(tree: Any, key: str) -> Any:
    for step in key.replace("]", "").replace("[", ".").split("."):
        try:
            tree = tree[int(step)] if isinstance(tree, list | tuple) else tree[step]
        except (KeyError, ValueError, TypeError):
            break
    return tree


def _choices(key: str) -> list[str]:
    section, _, name = key.partition(".")
    hint = typing.get_type_hints({"data": Data, "run": Run}.get(section, Section)).get(name)
    literals = [part for part in (hint, *typing.get_args(hint)) if typing.get_origin(part) is Literal]
    return [choice for literal in literals for choice in typing.get_args(literal)]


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
    sections = {
        "[data]": Data.__struct_fields__,
        "[run]": Run.__struct_fields__,
        "[data.read]": ReadOptions.__struct_fields__,
        "[protocol]": ("alpha", "delta", "rounds", "codec", "budget", "combiner", "topology"),
    }
    return next((f"; it belongs in {name}" for name, keys in sections.items() if key in keys), "")


def _located(study: Study, folder: Path) -> Study:
    """With absolute paths, so that the study means the same wherever it is run or saved."""

    def place(key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [place(key, item) for item in value]
        if isinstance(value, dict) and key in ("data", "agent", "agents", "method", "sweep"):
            return {inner: place(inner, item) for inner, item in value.items()}
        if key not in ("table", "labels", "file", "test") or not value or not isinstance(value, str):
            return value
        built_in = key == "table" and value.lower() in builtin.NAMES and not (folder / value).is_file()
        return value.lower() if built_in else str(folder / os.path.expanduser(value))

    def located(section: Any, *keys: str) -> Any:
        return replace(section, **{key: place(key, getattr(section, key)) for key in keys})

    plugins = str(folder / os.path.expanduser(study.run.plugins or ""))
    return replace(
        study,
        data=located(study.data, "table", "labels", "test"),
        agent=tuple(located(agent, "file", "test") for agent in study.agent),
        run=replace(study.run, plugins=plugins),
        sweep=place("sweep", study.sweep),
    )
