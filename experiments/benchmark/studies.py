"""What the benchmark runs: the tables of `tables.toml`, and the methods of `methods.toml`."""

import itertools
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Any

from colonnade.errors import InputError
from colonnade.experiments.benchmark.measured import BUDGETS, Entrant, Limits
from colonnade.experiments.study.job import codec_of
from colonnade.experiments.tables import open_table
from colonnade.plugins import suggestion
from colonnade.protocol.session import registry
from colonnade.settings import ReadOptions, Study, from_tree
from colonnade.version import __version__

AGENTS, LEARNER = 4, "lightgbm"
Settings = dict[str, Any]


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath(name).read_text("utf-8"))


@dataclass(frozen=True)
class PublicTable:
    name: str
    target: str
    task: str
    group: str = "Development"
    prefix: str | None = None
    split: str | None = None
    drop: Sequence[str] = ()

    def file(self, data: Path) -> Path:
        return data.absolute() / f"{self.name}.csv"

    def section(self, data: Path) -> Settings:
        """Its keys in a sweep."""
        section: Settings = {"table": str(self.file(data)), "target": self.target, "task": self.task}
        section |= {"drop": list(self.drop)} if self.drop else {}
        section |= {"split": self.split} if self.split else {}
        section |= {"metric": "brier"} if self.task == "classification" else {}
        if self.prefix:
            agents: dict[str, list[str]] = {}
            for column in open_table(self.file(data), ReadOptions()).columns:
                if column not in (self.target, *self.drop):
                    start = re.match(self.prefix, column)
                    agents.setdefault(start[0] if start else column, []).append(column)
            section["agent"] = list(agents.values())
        return section


def tables() -> dict[str, PublicTable]:
    return {name: PublicTable(name, **keys) for name, keys in _read("tables.toml")["tables"].items()}


def chosen_tables(names: Sequence[str]) -> list[PublicTable]:
    """All of them, if none is named."""
    known, wanted = tables(), [Path(name).stem.lower() for name in names]
    for name in wanted:
        if name not in known:
            raise InputError(
                f"the benchmark has no table {name!r}{suggestion(name, known)}; it has {', '.join(known)}"
            )
    return [table for name, table in known.items() if name in wanted or not wanted]


def least_gap() -> float:
    return _read("tables.toml")["least_gap"]


@dataclass(frozen=True, eq=False)
class Contender:
    label: str
    protocol: str
    lines: list[Settings]
    apart: bool = False  # its agents never use the labels, so one run serves wherever those are
    unbounded: bool = False  # it takes no limit of bits

    def grid(self, limits: Limits) -> list[Settings]:
        """Its settings to choose from within these limits, if it is entered there."""
        found = []
        for line in self.lines:
            lists = {key: value if isinstance(value, list) else [value] for key, value in line.items()}
            budgets, places = lists.pop("budget"), lists.pop("labels_at", [limits.labels_at])
            if limits.budget in budgets and limits.labels_at in places:
                found += [dict(zip(lists, each, strict=True)) for each in itertools.product(*lists.values())]
        return [settings for place, settings in enumerate(found) if settings not in found[:place]]

    def keys(self, limits: Limits, settings: Settings) -> Settings:
        """Those that make a study this method's."""
        keys: Settings = {"protocol": self.protocol, "monitor": False} | settings
        keys |= {"budget": limits.budget} if limits.budget != "none" else {}
        keys |= {"predict_bits": limits.bits} if limits.bits and not self.unbounded else {}
        return keys | ({"labels_at": "fusion"} if self.apart or limits.labels_at == "fusion" else {})

    def entrant(self) -> Entrant:
        protocol = registry.make_protocol(self.protocol, {})
        return Entrant(
            __version__,
            list(protocol.tasks),
            protocol.ships_attributes(),
            masked=any(line.get("masked") for line in self.lines),
            tuned=any(len(self.grid(Limits(budget))) > 1 for budget in BUDGETS),
        )


def methods() -> dict[str, Contender]:
    found: dict[str, Contender] = {}
    for line in _read("methods.toml")["methods"]:
        protocol = line.pop("protocol")
        label, traits = line.pop("label", protocol), [line.pop(key, False) for key in ("apart", "unbounded")]
        found.setdefault(label, Contender(label, protocol, [], *traits)).lines.append(line)
    return found


def entered(names: Sequence[str], grid: Mapping[str, list[Any]]) -> list[Contender]:
    """Each of these protocols tries the values of `grid`, for those of its keys that it has."""
    found = [_usual(name if ":" in name else name.lower()) for name in names]
    keys = {key for method in found for key in _settings(method.protocol)}
    for key in grid:
        if not found:
            raise InputError("--set gives a grid to the protocol that --protocol names, so name one")
        if key not in keys:
            others = f"{suggestion(key, keys)}; it has {', '.join(sorted(keys))}" if keys else ""
            raise InputError(f"{' or '.join(names)} has no setting {key!r} to try{others}")
    return [_trying(method, grid) for method in found]


def _settings(protocol: str) -> set[str]:
    kind = registry.protocol_class(protocol)
    return {*["codec"] * kind.takes_codec, *registry.setting_types(kind)}


def _usual(name: str) -> Contender:
    """A method of the benchmark keeps its own settings. Any other gets the newcomer's."""
    if name in methods():
        return methods()[name]
    if registry.protocol_class(name).reference == "alone":
        raise InputError(f"{name} is where the gap begins, so it closes none of it; enter another protocol")
    known, lines = {"budget", *_settings(name)}, _read("methods.toml")["newcomer"]
    return Contender(name, name, [{key: line[key] for key in line if key in known} for line in lines])


def _trying(method: Contender, grid: Mapping[str, list[Any]]) -> Contender:
    """A value that no run could take is refused here, where a sweep would only leave its runs out."""
    own = {key: values for key, values in grid.items() if key in _settings(method.protocol)}
    for key, values in own.items():
        for value in values:
            study = Study().override({"protocol": method.protocol, key: value})
            codec_of(study)
            registry.make_protocol(method.protocol, study.protocol_settings)
    return replace(method, lines=[line | own for line in method.lines])


def study_of(runs: Mapping[str, Settings]) -> Study:
    """A sweep with a method for each of these runs, by its label."""
    tree = {
        "data": {"agents": AGENTS, "learner": LEARNER},
        "run": {"transport": "local", "plugins": str(Path.cwd())},
        "sweep": {"method": [keys | {"label": label} for label, keys in runs.items()]},
    }
    return from_tree(tree, "the benchmark's study: ")
