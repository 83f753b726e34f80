"""A finished run folder, opened for reading.

`summary.json` is written last, so a folder without it is unfinished. It holds a checksum of itself and of
every other file, so that damage is an error and never a wrong number.
"""

import csv
import hashlib
import io
import json
import os
import tomllib
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from colonnade.errors import InputError
from colonnade.experiments.data.new_rows import Schema
from colonnade.experiments.store.models import load_part
from colonnade.experiments.tables import listed
from colonnade.migrations.runs import upgraded_step, upgraded_summary
from colonnade.plugins import search_folder
from colonnade.protocol.network.graphs import Edge
from colonnade.protocol.wire import Entry, Event
from colonnade.settings import Study, from_tree, names_edges

FORMAT = 4
SUMMARY, STUDY, LEDGER, HISTORY = "summary.json", "study.toml", "ledger.csv", "history.csv"
MESSAGES, CELLS, TEST = "messages.csv", "cells.csv", "test.csv"
UNFINISHED = "unfinished"  # the subfolder of a run that is under way, or was cut off
PROGRESS = "progress.csv"  # in that subfolder: the errors of the rounds so far


def part_name(rank: int) -> str:
    return f"model/agent-{rank}.zip" if rank else "model/fusion.zip"


def importance_name(rank: int) -> str:
    return f"model/agent-{rank}-importance.csv"


def checksum(summary: dict[str, Any]) -> str:
    rest = {key: value for key, value in summary.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()


def read_verified(path: Path, expected: str) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not hashlib.sha256(data).hexdigest().startswith(expected):
        raise InputError(f"{path} is damaged or from another run: its checksum is not the one in {SUMMARY}")
    return data


def sealed(summary: dict[str, Any], files: Mapping[str, bytes]) -> dict[str, Any]:
    """The summary with the checksums of these further files, and then its own."""
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    summary = summary | {"files": hashes | summary["files"]}
    return summary | {"checksum": checksum(summary)}


def _described(part: Path) -> str:
    try:
        schema = load_part(part.read_bytes(), str(part))[1]
    except (InputError, OSError):  # such as one with a class of the user's
        return f"an agent's part of the model, {part.name}"
    return (
        f"{schema['name']}'s part of the model ({part.name}, which reads {listed(list(schema['columns']))})"
    )


class RunFolder:
    """Nothing is read until it is asked for, since an agent may have no more of the folder than its part."""

    def __init__(self, path: Path, trust: Collection[str] = ()) -> None:
        self.path, self.trust = path, trust

    @cached_property
    def summary(self) -> dict[str, Any]:
        path = self.path
        if not (path / SUMMARY).is_file():
            under_way = any(own.is_file() or own.name != "model" for own in (path / UNFINISHED).glob("*"))
            if not under_way and (parts := sorted(path.glob(part_name(1).replace("1", "*")))):
                raise InputError(
                    f"{path} is a party's own folder of a finished run, and holds "
                    f"{' and '.join(map(_described, parts))}. Only the fusion rank's has {SUMMARY}; to "
                    "predict, start the command under a launcher, with each party in its own folder"
                )
            if (path / UNFINISHED).is_dir():
                raise InputError(f"the run in {path} is unfinished; repeat its command with --resume")
            raise InputError(f"{path} is not a run folder: it has no {SUMMARY}")
        try:
            summary: dict[str, Any] = json.loads((path / SUMMARY).read_bytes())
            newer, sound = summary["format"] > FORMAT, summary["checksum"] == checksum(summary)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(f"{path / SUMMARY} is damaged: {error}") from error
        if newer:
            raise InputError(f"{path} has format {summary['format']}; upgrade Colonnade to open it")
        if not sound:
            raise InputError(f"{path / SUMMARY} is damaged or was edited: its checksum does not match")
        return upgraded_summary(summary)

    @property
    def names(self) -> list[str]:
        return [agent["name"] for agent in self.summary["agents"]]

    def part(self, rank: int, checksum: str | None = None) -> tuple[Any, Schema]:
        """A party's part of the model. An agent is told the start of its `checksum`."""
        name = part_name(rank)
        data = self.read(name) if checksum is None else read_verified(self.path / name, checksum)
        if self.trust:
            search_folder(os.getcwd())
        return load_part(data, str(self.path / name), self.trust)

    def verify(self) -> None:
        """Check every file that a number could come from. A part of the model may be on its agent's disk."""
        for name in self.summary["files"]:
            if not name.startswith("model/"):
                self.read(name)

    def read(self, name: str) -> bytes:
        if name not in self.summary["files"]:
            raise InputError(f"the run in {self.path} did not keep {name}; run its {STUDY} again")
        return read_verified(self.path / name, self.summary["files"][name])

    @cached_property
    def study(self) -> Study:
        return from_tree(tomllib.loads(self.read(STUDY).decode()), f"{self.path / STUDY}: ")

    @property
    def has_study(self) -> bool:
        """An agent's own folder may hold only its part."""
        return "study" in vars(self) or (self.path / STUDY).is_file()

    def edges(self) -> list[Edge] | None:
        """Those of the study's file of edges, if it had one. The file itself may be gone."""
        if not names_edges(self.summary["graph"] or "none"):
            return None
        return [(edge["from"], edge["to"], edge["metres"]) for edge in self.summary["network"]["edges"]]

    def ledger(self) -> list[Entry]:
        return [
            Entry(phase, int(round), int(sender), int(receiver), kind, *map(int, counts))
            for phase, round, sender, receiver, kind, *counts in self._rows(LEDGER)[1:]
        ]

    def events(self) -> list[list[Event]]:
        """Each rank's frames in the order in which it sent and received them, `monitor` aside."""
        events: list[list[Event]] = [[] for _ in range(len(self.summary["agents"]) + 1)]
        for rank, action, peer, phase, round, kind, *counts in self._rows(MESSAGES)[1:]:
            event = Event(action == "send", int(peer), phase, int(round), kind, *map(int, counts))
            events[int(rank)].append(event)
        return events

    def history(self) -> list[dict[str, float | None]]:
        """`round`, the cost so far as `bytes`, and `train_` and `test_` with `error` and `metric`."""
        header, *rows = self._rows(HISTORY)
        steps = [dict(zip(header, (json.loads(cell or "null") for cell in row), strict=True)) for row in rows]
        return list(map(upgraded_step, steps))

    def cells(self) -> list[list[str]]:
        """The crowd's cells under a header: a vote for each machine, then a count for each class."""
        return self._rows(CELLS) if CELLS in self.summary["files"] else []

    def _rows(self, name: str) -> list[list[str]]:
        return list(csv.reader(io.StringIO(self.read(name).decode(), newline="")))
