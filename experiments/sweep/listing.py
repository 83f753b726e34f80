"""`runs.json`: the runs of a sweep folder's present study, with all that a legend or a caption needs."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from colonnade.errors import InputError

PLANNED = "runs.json"


class Listed(msgspec.Struct, frozen=True):
    """Two methods or tables that come to the same run each list it. Format 1 has `id` and `settings` only."""

    id: str
    settings: dict[str, Any]  # the swept ones that its protocol uses, as the study spells them
    method: str | None = None  # its label, or else the protocol's name
    table: str | None = None  # its label, or else the file's name
    protocol: str | None = None
    changed: dict[str, Any] = {}  # the method's settings that differ from its defaults, swept or not
    conditions: dict[str, Any] = {}  # the number of agents, and how the data's use differs from the default


def listing_text(runs: Iterable[Listed]) -> str:
    listed = [{key: getattr(run, key) for key in Listed.__struct_fields__} for run in runs]
    return json.dumps(listed, indent=1, default=str) + "\n"


def read_listing(folder: Path) -> list[Listed]:
    path = folder / PLANNED
    try:
        listed = msgspec.convert(json.loads(path.read_bytes()), list[Listed])
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is damaged ({error}); repeat the sweep's command to restore it") from error
    if not listed or any(Path(run.id).name != run.id for run in listed):
        raise InputError(f"{path} is damaged; repeat the sweep's command to restore it")
    return listed
