"""How to read a table. Each option is a flag of the same name, and a key in a study file's `read` table."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

import msgspec

from colonnade.errors import InputError
from colonnade.plugins import suggestion


class ReadOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    skip_rows: int = 0  # lines above the header, blank ones included
    skip_footer: int = 0  # rows below the data, blank ones not counted
    skip_lines: tuple[int, ...] = ()  # line numbers from 1, such as a units row
    sheet: str | None = None
    date_format: str | None = None
    missing: tuple[str, ...] = ()  # further spellings of a missing value
    text: tuple[str, ...] = ()  # columns that are categories whatever they look like
    no_header: bool = False  # the columns are named by their numbers from 1


LISTS = ("skip_lines", "missing", "text")


def overlaid(options: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Options under flags. A list grows, since a message offers only the one item that it found wanting."""
    other = {"decimal": "thousands", "thousands": "decimal"}  # one mark cannot be both
    kept = {key: value for key, value in options.items() if flags.get(other.get(key, "")) != value}
    return kept | {
        key: [*kept.get(key, ()), *(item for item in value if item not in kept.get(key, ()))]
        if key in LISTS and isinstance(value, list | tuple)
        else value
        for key, value in flags.items()
    }


def addressed(text: str) -> tuple[str, dict[str, Any]]:
    """`AGENT.KEY=VALUE`, as the agent and the one option that is meant for its file alone."""
    address, equals, value = text.partition("=")
    agent, _, key = address.rpartition(".")
    key, keys = key.replace("-", "_"), ReadOptions.__struct_fields__
    if not equals or not agent:
        raise InputError(f"--read takes AGENT.KEY=VALUE, such as bank.encoding=cp1252, not {text!r}")
    if key not in keys:
        raise InputError(f"--read {text}: no option {key!r}{suggestion(key, keys)}; use {', '.join(keys)}")
    try:
        options = msgspec.convert({key: [value] if key in LISTS else value}, ReadOptions, strict=False)
    except msgspec.ValidationError:
        expected = "true or false" if key == "no_header" else "a whole number"
        raise InputError(f"--read {text}: {key} must be {expected}") from None
    return agent, {key: getattr(options, key)}


def option(name: str, value: str | int) -> str:
    """An option as a message offers it: ready to paste into a shell or a study file."""
    setting = [value] if name in LISTS else value
    flag = f"--{name.replace('_', '-')} {shlex.quote(str(value))}"
    if name == "no_header":
        flag = "--no-header" if value else "--header"
    return f"{flag} (in a study file: read.{name} = {json.dumps(setting, ensure_ascii=False)})"


def resolved(options: ReadOptions, file: str) -> ReadOptions:
    """The options checked, with the separator as a character and the decimal mark that they imply."""
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(options.separator or "", options.separator)
    decimal = options.decimal or {".": ",", ",": "."}.get(options.thousands or "")
    rules = {
        "separator": (
            separator is None or (len(separator) == 1 and separator not in '"\r\n\0'),
            "one character, 'tab' or 'space'",
        ),
        "decimal": (options.decimal in (None, ".", ","), "'.' or ','"),
        "thousands": (
            options.thousands in {None, ".", ",", " ", "'", "_"} - {options.decimal or ""},
            "a point, comma, space, apostrophe or underscore, and not the decimal mark",
        ),
        "skip_rows": (options.skip_rows >= 0, "0 or more"),
        "skip_footer": (options.skip_footer >= 0, "0 or more"),
        "skip_lines": (all(line >= 1 for line in options.skip_lines), "line numbers, which start at 1"),
        "date_format": (options.date_format is None or "%" in options.date_format, "like %d/%m/%Y"),
    }
    for name, (holds, expected) in rules.items():
        if not holds:
            raise InputError(
                f"{file}: --{name.replace('_', '-')} (read.{name}) must be {expected}, "
                f"not {getattr(options, name)!r}"
            )
    return msgspec.structs.replace(options, separator=separator, decimal=decimal)
