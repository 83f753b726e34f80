"""A study's [sweep] spelt out: every table with every method, and every value of the lists that apply.

The nearer word wins: a method's own beats a table's, which beats a list in [sweep], which beats the rest of
the study. Nothing here reads data.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.study.resolve import check_protocol_section
from colonnade.plugins import suggestion
from colonnade.protocol.session import registry
from colonnade.settings import SETTINGS, Data, Study, claims, names_radio, overlaid, qualified

MAX_COMBINATIONS = 100_000
_OURS = {key: setting for name, setting in SETTINGS.items() for key in (name, qualified(name))}
_KEYS = {"protocol", "codec", "budget", "agent", "read"} | {
    k for k in _OURS if _OURS[k].section != "protocol"
}
_CLOCKING = ("graph", "fault", "patience", "run.patience", "lifetime")
_OFF = ("none", math.inf)  # what turns an optional setting off, since TOML has no null


@dataclass(frozen=True)
class Choice:
    """One [[sweep.method]] or [[sweep.data]], or the lists that are common to all."""

    place: str  # as a message names it
    label: str | None = None
    fixed: dict[str, Any] = field(default_factory=dict)
    lists: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def keys(self) -> list[str]:
        return [*self.fixed, *self.lists]

    def values(self, key: str) -> list[Any]:
        return [self.fixed[key]] if key in self.fixed else self.lists.get(key, [])

    def over(self, farther: "Choice") -> "Choice":
        """Both together, with this one's word wherever they speak of the same thing."""
        hidden = {rival for key in self.keys for rival in _displaced_by(key)}
        fixed = {key: value for key, value in farther.fixed.items() if key not in hidden}
        lists = {key: values for key, values in farther.lists.items() if key not in hidden}
        return Choice(self.place, self.label, fixed | self.fixed, lists | self.lists)


@dataclass(frozen=True)
class Combination:
    table: Choice
    method: Choice
    settings: dict[str, Any]  # a value from each list
    _fixed: dict[str, Any]
    _base: Study

    @property
    def set_aside(self) -> list[str]:
        """The keys that this combination leaves without a meaning, though others may need them."""
        given = self._fixed | self.settings
        align = given.get("align", self._base.data.align)
        by_id = align not in ("order", "time")
        unheld = ["label_holder", *["align"] * by_id] if given.get("labels_at") == "all" else []
        unheld += ["max_age", "skew"] * (align != "time" and "align" in given)
        return unheld + (["label_range"] if given.get("label_epsilon") in _OFF else [])

    def study(self) -> Study:
        study, given = self._base, self._fixed | self.settings
        if read := given.pop("read", None):  # like [data.read], it leaves a party's own options alone
            study = study.override({"read": overlaid(msgspec.to_builtins(study.data.read), read)})
        name = given.get("protocol", study.protocol.get("name"))
        optional = [key for key in given if key in _OURS and _OURS[key].about.optional]
        off = [key for key in optional if given[key] in _OFF and not claims(name, key, study.run.plugins)]
        study = study.override({key: given[key] for key in given if key not in (*off, *self.set_aside)})
        for setting in map(_OURS.__getitem__, [*off, *self.set_aside]):
            section = replace(getattr(study, setting.section), **{setting.name: setting.default})
            study = replace(study, **{setting.section: section})
        return study


class Combinations:
    """Making one refuses unknown keys, empty lists and labels that are given twice."""

    def __init__(self, study: Study) -> None:
        self._base = replace(study, sweep={})
        self.common = Choice("[sweep]", lists=study.lists)
        self.tables = _told_apart(_choices(study, "data"))
        self.methods = _joined(_choices(study, "method"))
        _check_keys(study, [self.common, *self.tables, *self.methods])
        self._pairs = [
            (table, method, method.over(table.over(self.common)))
            for table in self.tables
            for method in self.methods
        ]
        count = sum(math.prod(map(len, whole.lists.values())) for _, _, whole in self._pairs)
        if count > MAX_COMBINATIONS:
            raise InputError(f"[sweep] has {count:,} combinations; the limit is {MAX_COMBINATIONS:,}")

    @property
    def overruled(self) -> list[str]:
        """The common lists that every run has a nearer word for."""
        return [
            key
            for key, values in self.common.lists.items()
            if not any(whole.lists.get(key) is values for _, _, whole in self._pairs)
        ]

    def __iter__(self) -> Iterator[Combination]:
        for table, method, whole in self._pairs:
            base = _making_way(self._base, {*table.keys, *method.keys})
            for values in itertools.product(*whole.lists.values()):
                yield Combination(
                    table, method, dict(zip(whole.lists, values, strict=True)), whole.fixed, base
                )


def _displaced_by(key: str) -> tuple[str, ...]:
    sources, groupings = ("table", "labels"), ("agent", "agents")
    if key == "agent":
        return (*groupings, "partition")
    return sources if key in sources else groupings if key in groupings else (key,)


def _making_way(study: Study, keys: set[str]) -> Study:
    """The study without what a table's own files and agents replace."""
    data, agents = study.data, study.agent
    if "table" in keys and data.labels:
        agents = ()
    if keys & {"table", "labels"}:
        data = replace(data, table=None, labels=None, test=None)
    if "agent" in keys:
        data, agents = replace(data, agents=None, partition=Data().partition), ()
    return replace(study, data=data, agent=agents)


def _choices(study: Study, section: str) -> list[Choice]:
    """A study without such sections has one choice, which says nothing."""
    choices = []
    for number, given in enumerate(study.sections(section), 1):
        given = dict(given)
        label = given.pop("label", None)
        if label is not None and not (isinstance(label, str) and label.strip() and label.isprintable()):
            raise InputError(f"the label of [[sweep.{section}]] {number} must be one line of text")
        if _nested(given.get("agents")) and "agent" not in given:
            given["agent"] = given.pop("agents")
        lists = {key: list(value) for key, value in given.items() if _is_swept(key, value)}
        fixed = {key: value for key, value in given.items() if key not in lists}
        choices.append(Choice(f"[[sweep.{section}]] {repr(label) if label else number}", label, fixed, lists))
    return choices or [Choice("[sweep]")]


def _told_apart(tables: list[Choice]) -> list[Choice]:
    names = Counter(
        table.label or str(table.fixed.get("table", table.fixed.get("labels"))) for table in tables
    )
    for name, count in names.items():
        if count > 1:
            raise InputError(
                f"{count} [[sweep.data]] sections are called {name!r}; give each its own `label`"
            )
    return tables


def _joined(methods: list[Choice]) -> list[Choice]:
    """Sections with one name are parts of one method, so whatever differs between them counts as swept."""

    def name(method: Choice) -> str:
        return method.label or str(method.values("protocol"))

    named = defaultdict[str, list[Choice]](list)
    for method in methods:
        named[name(method)].append(method)

    def joined(method: Choice) -> Choice:
        parts = named[name(method)]
        if any(part.values("protocol") != method.values("protocol") for part in parts):
            raise InputError(f"two protocols are called {method.label!r}; give each its own `label`")
        swept = [key for key in method.fixed if any(part.values(key) != method.values(key) for part in parts)]
        fixed = {key: value for key, value in method.fixed.items() if key not in swept}
        return Choice(
            method.place, method.label, fixed, {key: method.values(key) for key in swept} | method.lists
        )

    return list(map(joined, methods))


def _is_swept(key: str, value: Any) -> bool:
    """A list is swept. Where one value is a list already, it takes a list of those."""
    if key == "agent":
        return _nested(value) and all(map(_nested, value))
    return _nested(value) if key in _OURS and _OURS[key].takes_list else isinstance(value, list | tuple)


def _nested(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, list | tuple | dict) for item in value)


def _check_keys(study: Study, choices: list[Choice]) -> None:
    names = [name for choice in choices for name in choice.values("protocol")]
    names += filter(None, [study.protocol.get("name")])
    kinds = list(dict.fromkeys(registry.protocol_class(str(name)) for name in names))
    check_protocol_section(study, kinds)
    known = _KEYS.union(*map(registry.setting_types, [*map(registry.protocol_class, registry.NAMES), *kinds]))
    clocked = study.clocked or any(key in _CLOCKING for choice in choices for key in choice.keys)
    clocked |= any(names_radio(link) for choice in choices for link in choice.values("link"))
    for choice in choices:
        for key in choice.keys:
            if key in _OURS and not _OURS[key].about.identity and not (key == "link" and clocked):
                unless = " without a real radio, a graph, faults, patience or a lifetime" * (key == "link")
                raise InputError(
                    f"{key!r} changes no result{unless}, so it cannot be swept; it belongs in [run]"
                )
            if key not in known:
                near = suggestion(key, known | {"label"})
                near = " (did you mean 'protocol'?)" if key == "name" else near
                if key in ("method", "methods", "data", "tables"):
                    near = "; each method is a [[sweep.method]] section, and each table a [[sweep.data]]"
                raise InputError(f"unknown key {key!r} in {choice.place}{near}")
            if key == "read" and not all(isinstance(value, dict) for value in choice.values(key)):
                raise InputError(f'`read` in {choice.place} holds options, as in read = {{separator = ";"}}')
            if not choice.values(key):
                raise InputError(f"the list {key!r} in {choice.place} is empty, which leaves nothing to run")
            for value in choice.values(key) if key not in _KEYS else ():
                registry.check_settings({key: value}, kinds)
