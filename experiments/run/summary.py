"""What a finished run writes: its summary and its tables. Every byte figure comes from the ledger."""

import hashlib
import math
import platform
from collections import Counter
from dataclasses import dataclass
from importlib import metadata
from itertools import accumulate
from typing import Any

import numpy as np

from colonnade import __version__
from colonnade.experiments.data.labels import Split
from colonnade.experiments.run.network import modelled, parse_link
from colonnade.experiments.store import folder
from colonnade.experiments.store.disk import csv_text
from colonnade.experiments.study.resolve import protocol_name
from colonnade.experiments.study.schema import Study
from colonnade.fusion.combiners import VotingCrowd
from colonnade.protocol.registry import settings_of
from colonnade.protocol.session.driver import Job, Result
from colonnade.protocol.wire.ledger import Entry, Event, Ledger


@dataclass(frozen=True, eq=False)
class Finished:
    study: Study
    survey: dict[str, Any]  # see `runs`
    split: Split
    job: Job
    result: Result
    ledger: Ledger
    parts: list[str | None]  # the checksum of each agent's part, if it stored one

    def summary(self, library: str | None, files: dict[str, bytes]) -> dict[str, Any]:
        """`library` is the MPI library of the run, if any."""
        result, split, job = self.result, self.split, self.job
        own = result.own_errors or [None] * len(self.parts)
        agents = [
            agent | {"test_error": error} for agent, error in zip(self.survey["agents"], own, strict=True)
        ]
        best = agents[result.ranking[0]] if result.ranking else None
        tested = split.test_outcomes
        answers = sum(e.bytes for e in self.ledger if e.phase == "predict" and e.round == 0)
        summary = {
            "format": folder.FORMAT,
            "status": result.status,
            "protocol": protocol_name(self.study, split.task),
            "transport": "mpi" if library else "local",
            "rounds": result.rounds,
            "rows": {"train": len(split.train), "test": len(split.test)},
            "test_error": result.test_error,
            "train_error": result.train_error,
            "test_variance": None if tested is None or split.classes else tested.var(),
            "best_agent": best and {"name": best["name"], "test_error": best["test_error"]},
            "alpha": self._alpha(),
            "bytes": self.ledger.bytes,
            "predict_bytes_per_row": None if tested is None else answers / len(tested),
            "network": modelled(self.ledger.events, parse_link(self.study.run.link)),
            "task": split.task,
            "target": self.survey["target"],
            "classes": split.classes,
            "settings": settings_of(job.protocol),
            "codec": str(self.study.protocol.get("codec", "f32")).lower(),
            "budget": job.budget,
            "seed": job.seed,
            "ships_attributes": job.protocol.ships_attributes(),
        }
        if getattr(job.protocol, "combiner", None) == "crowd" and result.curve:
            summary["weights_test_error"] = result.curve[-1][2]
        summary |= {key: value for key, value in result.facts.items() if key not in summary}
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        summary |= {
            "agents": agents,
            "notes": self.survey["notes"],
            "identity": self.survey["identity"],
            "versions": _versions(library),
            "files": hashes | {folder.part_name(rank): sha for rank, sha in enumerate(self.parts, 1) if sha},
        }
        summary = _plain(summary)
        return summary | {"checksum": folder.checksum(summary)}

    def tables(self) -> dict[str, str]:
        messages = (
            (rank, "send" if event.sent else "receive", *event[1:])
            for rank, events in enumerate(self.ledger.events)
            for event in events
            if event.phase != "monitor"
        )
        tables = {
            folder.LEDGER: csv_text(Entry._fields, self.ledger),
            folder.MESSAGES: csv_text(("rank", "action", *Event._fields[1:]), messages),
            folder.HISTORY: csv_text(("round", "train_error", "test_error", "bytes"), self._history()),
        }
        if isinstance(crowd := self.result.combiner, VotingCrowd):
            classes = np.array(self.split.classes, object)
            machines = [*(agent.name for agent in self.study.agent), "synthetic"][: crowd.machines]
            header = [*(f"vote_{name}" for name in machines), *(f"count_{name}" for name in classes)]
            tables[folder.CELLS] = csv_text(
                header, np.hstack([classes[crowd.cells.patterns()], crowd.cells.counts])
            )
        return tables

    def _history(self) -> list[list[Any]]:
        """A closing exchange counts with the last round, so that the last line is the finished model."""
        result, spent = self.result, Counter[int]()
        for entry in self.ledger:
            spent[min(entry.round, result.rounds)] += entry.bytes * (entry.phase in ("setup", "train"))
        so_far = list(accumulate(spent[round] for round in range(result.rounds + 1)))
        errors: dict[int, tuple[Any, Any]] = {round: (train, test) for round, train, test in result.curve}
        errors[result.rounds] = (result.train_error, result.test_error)
        return _plain([[r, *errors.get(r, (None, None)), so_far[r]] for r in range(1, result.rounds + 1)])

    def _alpha(self) -> dict[str, float | None]:
        rows, width = len(self.split.train), len(self.result.scale.prior)
        widths = {
            kind.name: width if kind.form == "rows" else 1
            for kind in self.job.protocol.kinds
            if kind.sampled and kind.form in ("rows", "votes")
        }
        sent = (event for events in self.ledger.events for event in events if event.sent)
        samples = [e for e in sent if e.phase == "train" and e.kind in widths and e.values]
        alpha = {"nominal": getattr(self.job.protocol, "alpha", None), "rows": None, "bytes": None}
        if samples:
            alpha["rows"] = rows * len(samples) / sum(e.values / widths[e.kind] for e in samples)
            alpha["bytes"] = sum(8 * rows * widths[e.kind] for e in samples) / self.ledger.bytes["train"]
        return alpha


def _versions(library: str | None) -> dict[str, str | None]:
    libraries = {
        name: metadata.version(name) for name in ("numpy", "scipy", "scikit-learn", "pandas", "mpi4py")
    }
    return {"colonnade": __version__, "python": platform.python_version(), **libraries, "mpi": library}


def _plain(value: Any) -> Any:
    """As strict JSON can hold it: a number that is not finite becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
