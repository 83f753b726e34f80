"""How to read a table. Each option is a flag of the same name, and a key in a study file's `read` table."""

import json
import shlex
from typing import Any

import msgspec

from colonnade.errors import InputError
from colonnade.plugins import suggestion
from colonnade.settings import ReadOptions
from colonnade.settings.study import READ_LISTS as LISTS
from colonnade.settings.study import overlaid

__all__ = ["LISTS", "ReadOptions", "addressed", "option", "overlaid", "resolved"]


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
