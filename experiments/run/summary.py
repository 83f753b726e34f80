"""What a finished run writes: its summary and its tables. Every byte figure comes from the ledger."""

import hashlib
import math
import platform
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from itertools import accumulate
from typing import Any

import numpy as np

from colonnade import __version__
from colonnade.estimators.findings import named_absences, named_exposure
from colonnade.experiments.data import builtin
from colonnade.experiments.data.labels import Labels
from colonnade.experiments.run.answers import answer_columns, as_csv, with_ids
from colonnade.experiments.run.lifetime import lifetime
from colonnade.experiments.run.network import network_summary
from colonnade.experiments.store import folder
from colonnade.experiments.store.disk import csv_text
from colonnade.fusion.combiners import Combiner
from colonnade.metrics import NAMES
from colonnade.protocol.registry import settings_of
from colonnade.protocol.session.constant import ENOUGH_ROWS
from colonnade.protocol.session.driver import Report
from colonnade.protocol.session.job import Job, Split
from colonnade.protocol.session.judging import Judgement, Reading
from colonnade.protocol.session.leaks import leak_notes
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire.ledger import LABELS, Entry, Event
from colonnade.settings import Study
from colonnade.settings.job import network_of, protocol_name


@dataclass(frozen=True, eq=False)
class Finished:
    study: Study
    survey: dict[str, Any]
    labels: Labels
    split: Split
    job: Job
    report: Report

    def summary(self, library: str | None, files: dict[str, bytes]) -> dict[str, Any]:
        """`library` is the MPI library of the run, if any."""
        result, ledger, split, job = self.report.result, self.report.ledger, self.split, self.job
        protocol, tested = job.protocol_for(len(split.classes)), split.test_outcomes
        judged, codec = result.judgement or Judgement(), str(self.study.protocol.get("codec", "f32"))
        alone = [self._alone(i, judged) for i in range(len(self.study.agent))]
        row_bytes = None if tested is None else ledger.bytes["predict"] / len(tested)
        network = job.network or network_of(self.study)
        names = network.names
        columns = {agent["name"]: list(agent["columns"]) for agent in self.survey["agents"]}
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
            "metric": job.lead_metric(len(split.classes)),
            "metrics": judged.test or None,
            "constant": judged.constant or None,
            "class_shares": np.bincount(split.outcomes) / len(split.train) if split.classes else None,
            "best_agent": alone[next(iter(judged.alone))] if len(judged.alone) == len(alone) else None,
            "baseline": next((agent for agent in alone if agent["name"] == self._baseline), None),
            "alpha": self._alpha(protocol),
            "bytes": ledger.bytes,
            "cost": ledger.cost,
            "bytes_apart": ledger.apart,
            "label_bytes": sum(e.bytes for e in ledger if e.kind.startswith(LABELS) and ledger.charges(e)),
            "predict_bytes_per_row": row_bytes,
            "predict_bits": row_bytes and 8 * row_bytes,
            "predict_bits_budget": job.predict_bits,
            "network": network_summary(ledger.events, network, result.usage, result.predict_usage),
            "lost": named_absences(result.lost, names),
            "task": split.task,
            "target": self.survey["target"],
            "classes": split.classes,
            "settings": settings_of(protocol),
            "codec": codec if ":" in codec else codec.lower(),
            "budget": job.budget,
            "seed": job.seed,
            "absent": job.absent,
            "graph": self.study.run.graph,
            "faults": self.study.run.fault,
            "patience": self.study.run.patience,
            "guard": job.guard,
            "masked": job.masked,
            "labels_at": job.labels_at,
            "label_holder": self.study.data.label_holder,
            "align": self.study.data.align,
            "label_epsilon": job.label_epsilon,
            "exposure": result.exposure and named_exposure(result.exposure, columns),
            "ships_attributes": protocol.ships_attributes(),
            "reference": protocol.reference,
        }
        summary["lifetime"] = lifetime(summary, self.study.run)
        if protocol.corrects_at_end and result.curve:
            summary["weights_test_error"] = result.curve[-1].test_error
        summary |= {key: value for key, value in result.facts.items() if key not in summary}
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        summary |= {
            "agents": [agent | own for agent, own in zip(self.survey["agents"], alone, strict=True)],
            "notes": [
                *self.survey["notes"],
                *result.notes,
                *self._leak_notes(judged),
                *(judged.guard.notes(names) if judged.guard else ()),
            ],
            "identity": self.survey["identity"],
            "versions": _versions(library),
            "files": hashes
            | {name: sha for news in self.report.news for name, sha in news.get("part", {}).items()},
        }
        summary = _plain(summary)
        return summary | {"checksum": folder.checksum(summary)}

    def tables(self) -> dict[str, str]:
        result, ledger = self.report.result, self.report.ledger
        messages = (
            (rank, "send" if event.sent else "receive", *event[1:])
            for rank, events in enumerate(ledger.events)
            for event in events
            if event.phase != "monitor"
        )
        tables = {
            folder.LEDGER: csv_text(Entry._fields, ledger),
            folder.MESSAGES: csv_text(("rank", "action", *Event._fields[1:]), messages),
            folder.HISTORY: csv_text((*Reading._fields[:3], "bytes", *Reading._fields[3:]), self._history()),
        }
        if tested := self.test_rows():
            tables[folder.TEST] = as_csv(tested)
        if isinstance(result.combiner, Combiner):
            ranks = result.part.members or range(1, len(self.study.agent) + 1)
            names = [str(self.study.agent[rank - 1].name) for rank in ranks]
            if cells := result.combiner.cell_table(names, self.split.classes):
                tables[folder.CELLS] = csv_text(*cells)
        return tables

    def test_rows(self) -> dict[str, np.ndarray]:
        """Each test row's ID (or its number among the table's rows), label and prediction, as columns."""
        result, labels, test, classes = self.report.result, self.labels, self.split.test, self.split.classes
        if not (result.judgement and result.judgement.prediction):
            return {}
        names, known = [str(agent.name) for agent in self.study.agent], np.asarray(self.split.test_outcomes)
        if classes:
            known = np.where(known < 0, labels.values[test], np.array(classes, object)[known])
        columns = {"label": known} | answer_columns(result.judgement.prediction, result.scale, classes, names)
        return with_ids(columns, self.study.data.id or "row", labels.named(test))

    @property
    def _baseline(self) -> str | None:
        return self.study.run.baseline or self.study.data.label_holder

    def _leak_notes(self, judged: Judgement) -> Iterator[str]:
        """Where no single column has had such a note. A made-up problem may well be exact."""
        agents, tested = self.survey["agents"], len(self.split.test) >= ENOUGH_ROWS
        if self.study.data.table in builtin.NAMES or any(
            "the target away" in n for n in self.survey["notes"]
        ):
            return
        pair = [f"{list(agents[i]['columns'])[at]!r} of {agents[i]['name']}" for i, at in judged.exact_pair]
        squared = "brier" if self.split.classes else "mse"
        yield from leak_notes(
            pair, judged.test.get(squared) if tested else None, judged.constant.get(squared)
        )

    def _alone(self, agent: int, judged: Judgement) -> dict[str, Any]:
        metrics = judged.alone.get(agent)
        error = metrics and metrics[NAMES[self.split.task][0]]
        return {"name": self.study.agent[agent].name, "test_error": error, "metrics": metrics}

    def _history(self) -> list[list[Any]]:
        """What is sent after the last round counts with it, so that the last line is the finished model."""
        result, ledger, spent = self.report.result, self.report.ledger, Counter[int]()
        for entry in filter(ledger.charges, ledger):
            spent[min(entry.round, result.rounds)] += entry.bytes
        so_far = list(accumulate(spent[round] for round in range(result.rounds + 1)))
        judged, lead = result.judgement or Judgement(), self.job.lead_metric(len(self.split.classes))
        last = Reading(
            result.rounds,
            result.train_error,
            result.test_error,
            judged.train.get(lead),
            judged.test.get(lead),
        )
        known = {reading.round: reading for reading in (*result.curve, last)}
        readings = (known.get(r, Reading(r, None, None, None, None)) for r in range(1, result.rounds + 1))
        return _plain([[*reading[:3], so_far[reading.round], *reading[3:]] for reading in readings])

    def _alpha(self, protocol: Protocol) -> dict[str, float | None]:
        rows, width, ledger = len(self.split.train), len(self.report.result.scale.prior), self.report.ledger
        widths = {
            kind.name: kind.row_width(width)
            for kind in protocol.kinds
            if kind.sampled and kind.form in ("rows", "votes")
        }
        sent = (event for events in ledger.events for event in events if event.sent)
        samples = [e for e in sent if e.phase == "train" and e.kind in widths and e.values]
        alpha = {"nominal": getattr(protocol, "alpha", None), "rows": None, "bytes": None}
        if samples:
            alpha["rows"] = rows * len(samples) / sum(e.values / widths[e.kind] for e in samples)
            alpha["bytes"] = sum(8 * rows * widths[e.kind] for e in samples) / ledger.bytes["train"]
        return alpha


@cache
def _versions(library: str | None) -> dict[str, str | None]:
    libraries = {
        name: metadata.version(name)
        for name in ("numpy", "scipy", "scikit-learn", "lightgbm", "pandas", "mpi4py")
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
