"""From a protocol's name and a user's settings to a protocol, or to a message saying what is wrong."""

import dataclasses
import math
import re
import typing
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from functools import cache
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from colonnade.errors import InputError
from colonnade.plugins import class_name, load_class, suggestion
from colonnade.protocol.session.protocol import Protocol

_BUILT_IN = {
    "solo": "rivals.baselines:Solo",
    "averaging": "rivals.baselines:Averaging",
    "stacking": "rivals.stacking:Stacking",
    "refit": "rivals.baselines:Refit",
    "icoa": "icoa:Icoa",
    "crowd": "crowd:Crowd",
    "graded-crowd": "crowd:GradedCrowd",
    "boost": "rivals.boost:Boost",
    "splitnet": "rivals.splitnet:SplitNet",
    "trees": "rivals.trees:VerticalTrees",
    "pooled": "rivals.pooled:Pooled",
    "hybrid": "rivals.hybrid:Hybrid",
    "frugal": "frugal:Frugal",
}
NAMES = tuple(_BUILT_IN)
DEFAULTS = {"regression": "icoa", "classification": "graded-crowd"}
_type_hints: Callable[[type], dict[str, Any]] = cache(typing.get_type_hints)
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def protocol_class(name: str) -> type[Protocol]:
    if name.lower() in NAMES:
        return load_class(f"colonnade.protocol.{_BUILT_IN[name.lower()]}")
    if ":" not in name:
        raise InputError(
            f"unknown protocol {name!r}{suggestion(name, NAMES)}; choose {', '.join(NAMES)} or module:Class"
        )
    found = load_class(name)
    if not issubclass(found, Protocol):
        raise InputError(f"{name!r} is not a subclass of colonnade.Protocol")
    return found


def built_in(name: str) -> type[Protocol] | None:
    """For the traits of a stored run's protocol, without importing any user's module."""
    return protocol_class(name) if name.lower() in NAMES else None


def name_of(protocol: Protocol) -> str:
    """The name that `protocol_class` finds it by."""
    path = class_name(type(protocol))
    return next((name for name, home in _BUILT_IN.items() if path == f"colonnade.protocol.{home}"), path)


def setting_types(kind: type) -> dict[str, Any]:
    """The settings that a user can give, with their types."""
    hints = _type_hints(kind)
    fields = dataclasses.fields(kind)
    return {field.name: hints[field.name] for field in fields if field.init}


def check_settings(settings: Mapping[str, Any], kinds: list[type[Protocol]]) -> None:
    """Refuse a setting that neither a built-in protocol nor one of `kinds` has, or that none could take."""

    def known() -> Iterator[str]:  # one by one, so that a run imports no more protocols than it must
        return (key for kind in chain(kinds, map(protocol_class, NAMES)) for key in setting_types(kind))

    for key, value in settings.items():
        if key not in known():
            near = suggestion(key, {*known(), "name", "codec", "budget"})
            raise InputError(f"unknown protocol setting {key!r}{near}")
        least = {"alpha": 1, "rounds": 1, "tolerance": 0}.get(key)
        if least is not None and isinstance(value, int | float) and not least <= value < math.inf:
            raise InputError(f"--{key} must be at least {least}, not {value:g}")


def make_protocol(name: str, settings: Mapping[str, Any]) -> Protocol:
    """Settings that only other protocols have are ignored."""
    kind = protocol_class(name)
    check_settings(settings, [kind])
    values: dict[str, Any] = {}
    for key, expected in setting_types(kind).items():
        if key in settings:
            value = settings[key].item() if isinstance(settings[key], np.generic) else settings[key]
            try:
                values[key] = msgspec.convert(value, expected, strict=False)
            except msgspec.ValidationError as error:
                raise InputError(f"the setting {key!r} of {name} cannot be {value!r}: {error}") from error
    try:
        return kind(**values)
    except TypeError as error:
        raise InputError(f"the protocol {name}: {error}") from error


def settings_of(protocol: Protocol) -> dict[str, Any]:
    return {key: getattr(protocol, key) for key in setting_types(type(protocol))}


def parse_budget(budget: float | str | None) -> int | None:
    """Bytes, from a number or from text such as "20kB" (20,000) or "1.5 MiB". "none" is no limit."""
    if budget is None or str(budget).strip().lower() == "none":
        return None
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d{1,2})?|\.\d+) *(|[kmg]i?)b?", str(budget).strip().lower())
    if not match:
        raise InputError(f"--budget must be a number of bytes such as 500, 20kB or 1.5MB, not {budget!r}")
    return int(Decimal(match[1]) * _UNITS[match[2]])
