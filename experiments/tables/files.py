"""Opening a table's file: its formats and options, and one message for each way in which that fails.

Each option is a flag of the same name, and a key in a study file's `read` table.
"""

import contextlib
import hashlib
import json
import shlex
import zoneinfo
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from colonnade.errors import ExpectedError, InputError
from colonnade.plugins import suggestion
from colonnade.settings import READ_LISTS, ReadOptions

PARQUET = (".parquet", ".pq")
LIBSVM = (".svm", ".libsvm", ".svmlight")
WORKBOOKS = (".xlsx", ".xlsm")
UNREAD = (".xls", ".xlsb", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".zst", ".json", ".jsonl", ".feather")
STANDARD_INPUT = "standard input"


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
        options = msgspec.convert({key: [value] if key in READ_LISTS else value}, ReadOptions, strict=False)
    except msgspec.ValidationError:
        expected = "true or false" if key == "no_header" else "a whole number"
        raise InputError(f"--read {text}: {key} must be {expected}") from None
    return agent, {key: getattr(options, key)}


def option(name: str, value: str | int) -> str:
    """An option as a message offers it: ready to paste into a shell or a study file."""
    setting = [value] if name in READ_LISTS else value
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
        "time_zone": (options.time_zone is None or _is_zone(options.time_zone), "like Europe/London, or UTC"),
    }
    for name, (holds, expected) in rules.items():
        if not holds:
            raise InputError(
                f"{file}: --{name.replace('_', '-')} (read.{name}) must be {expected}, "
                f"not {getattr(options, name)!r}"
            )
    return msgspec.structs.replace(options, separator=separator, decimal=decimal)


def _is_zone(name: str) -> bool:
    try:
        return bool(zoneinfo.ZoneInfo(name))
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return False


def is_libsvm(path: Path) -> bool:
    return Path(path.name.removesuffix(".gz").removesuffix(".bz2")).suffix.lower() in LIBSVM


def is_text(path: Path) -> bool:
    return not (path.suffix.lower() in (*PARQUET, *WORKBOOKS, *UNREAD) or is_libsvm(path))


@contextlib.contextmanager
def within_memory(file: object) -> Iterator[None]:
    """Running out of memory while working on this file becomes one message."""
    try:
        yield
    except MemoryError:
        raise ExpectedError(
            f"ran out of memory on {file}. Use fewer rows or columns, or more memory; over MPI, a rank holds "
            "only its own agent's columns."
        ) from None


@contextlib.contextmanager
def opened(path: Path | None, kind: str, damage: Any = Exception) -> Iterator[None]:
    """Libraries raise all sorts of exceptions on a damaged file; each becomes one message."""
    try:
        if path and path.is_dir():
            raise InputError(f"{path} is a folder, not a table file")
        if path and path.stat().st_size == 0 and path.is_file():
            raise InputError(f"{path} is empty")
        yield
    except (InputError, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except damage as error:
        raise InputError(f"{path} cannot be read as {kind}: {' '.join(str(error).split())}") from None


def file_hash(path: Path) -> str:
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
