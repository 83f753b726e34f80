"""What a finished run writes: its summary and its tables. Every byte figure comes from the ledger."""

import math
import platform
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from itertools import accumulate
from statistics import fmean
from typing import Any

import numpy as np

from colonnade.experiments.data import builtin
from colonnade.experiments.data.labels import Labels
from colonnade.experiments.data.matching import id_columns
from colonnade.experiments.run.lifetime import lifetime, lifetime_notes
from colonnade.experiments.run.network import network_summary, radio_notes
from colonnade.experiments.store import folder
from colonnade.experiments.store.disk import as_csv, csv_text
from colonnade.experiments.study.job import network_of, protocol_name
from colonnade.fusion.combiners import Combiner
from colonnade.metrics import NAMES
from colonnade.protocol.network.faults import FUSION_NAME
from colonnade.protocol.network.medium import Absence
from colonnade.protocol.predict.parts import Prediction, teams
from colonnade.protocol.session.job import Job, Scale, Split
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.registry import settings_of
from colonnade.protocol.training.attempt import Result
from colonnade.protocol.training.diagnostics import ENOUGH_ROWS, leak_notes
from colonnade.protocol.training.evaluation import Evaluation, RoundErrors
from colonnade.protocol.wire import LABELS, Entry, Event
from colonnade.settings import Study, as_toml
from colonnade.version import __version__

EXPOSURE_FIGURES = ("median", "worst", "floor")


@dataclass(frozen=True, eq=False)
class Finished:
    study: Study
    survey: dict[str, Any]
    split: Split
    job: Job
    result: Result
    labels: Labels | None = None  # needed only where there are test rows

    def summary(self, library: str | None = None) -> dict[str, Any]:
        """`library` is the MPI library of the run, if any."""
        result, ledger, split, job = self.result, self.result.ledger, self.split, self.job
        protocol, tested = job.protocol_for(len(split.classes)), split.test_outcomes
        evaluation, codec = result.evaluation, str(self.study.protocol.get("codec", "f32"))
        alone = [self._alone(i, evaluation) for i in range(len(self.study.agent))]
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
            "metrics": evaluation.test or None,
            "constant": evaluation.constant or None,
            "class_shares": np.bincount(split.outcomes) / len(split.train) if split.classes else None,
            "best_agent": alone[next(iter(evaluation.alone))]
            if len(evaluation.alone) == len(alone)
            else None,
            "baseline": next((agent for agent in alone if agent["name"] == self._baseline), None),
            "alpha": self._alpha(protocol),
            "bytes": ledger.bytes,
            "cost": ledger.cost,
            "bytes_apart": ledger.apart,
            "label_bytes": sum(e.bytes for e in ledger if e.kind.startswith(LABELS) and ledger.charges(e)),
            "predict_bytes_per_row": row_bytes,
            "predict_bits": row_bytes and 8 * row_bytes,
            "predict_bits_budget": job.predict_bits,
            "network": network_summary(ledger.events, network, result.usage, evaluation.usage),
            "lost": _named_absences(result.lost, names),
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
            "exposure": result.exposure and _named_exposure(result.exposure, columns),
            "ships_attributes": protocol.ships_attributes(),
            "reference": protocol.reference,
        }
        in_budget = job.budget_covers_lifetime(protocol)
        summary["lifetime"] = job.deployed and lifetime(
            summary, self.study.run, job.deployed, evaluation, in_budget
        )
        if protocol.corrects_at_end and result.curve:
            summary["weights_test_error"] = result.curve[-1].test_error
        summary |= {key: value for key, value in result.facts.items() if key not in summary}
        summary |= {
            "agents": [agent | own for agent, own in zip(self.survey["agents"], alone, strict=True)],
            "notes": [
                *self.survey["notes"],
                *result.notes,
                *self._leak_notes(evaluation),
                *lifetime_notes(summary),
                *radio_notes(self.study.run, network),
                *(evaluation.guard.notes(names) if evaluation.guard else ()),
            ],
            "identity": self.survey["identity"],
            "versions": _versions(library),
            "files": {name: sha for news in result.news for name, sha in news.get("part", {}).items()},
        }
        return _plain(summary)

    def files(self) -> dict[str, bytes]:
        """All but the summary and the model."""
        result, ledger = self.result, self.result.ledger
        messages = (
            (rank, "send" if event.sent else "receive", *event[1:])
            for rank, events in enumerate(ledger.events)
            for event in events
            if event.phase != "monitor"
        )
        tables = {
            folder.STUDY: as_toml(self.study),
            folder.LEDGER: csv_text(Entry._fields, ledger),
            folder.MESSAGES: csv_text(("rank", "action", *Event._fields[1:]), messages),
            folder.HISTORY: csv_text(
                (*RoundErrors._fields[:3], "bytes", *RoundErrors._fields[3:]), self._history()
            ),
        }
        if tested := self.test_rows():
            tables[folder.TEST] = as_csv(tested)
        if isinstance(result.part.combiner, Combiner):
            ranks = result.part.members or range(1, len(self.study.agent) + 1)
            names = [str(self.study.agent[rank - 1].name) for rank in ranks]
            if cells := result.part.combiner.cell_table(names, self.split.classes):
                tables[folder.CELLS] = csv_text(*cells)
        return {name: text.encode() for name, text in tables.items()}

    def test_rows(self) -> dict[str, np.ndarray]:
        """Each test row's ID (or its number among the table's rows), label and prediction, as columns."""
        result, labels, test, classes = self.result, self.labels, self.split.test, self.split.classes
        if not (labels and result.evaluation.prediction):
            return {}
        names, known = [str(agent.name) for agent in self.study.agent], np.asarray(self.split.test_outcomes)
        if classes:
            known = np.where(known < 0, labels.values[test], np.array(classes, object)[known])
        columns = {"label": known} | answer_columns(
            result.evaluation.prediction, result.part.scale, classes, names
        )
        return with_ids(columns, self.study.data.id or "row", labels.named(test))

    @property
    def _baseline(self) -> str | None:
        return self.study.run.baseline or self.study.data.label_holder

    def _leak_notes(self, evaluation: Evaluation) -> Iterator[str]:
        """Where no single column has had such a note. A made-up problem may well be exact."""
        agents, tested = self.survey["agents"], len(self.split.test) >= ENOUGH_ROWS
        if self.study.data.table in builtin.NAMES or any(
            "the target away" in n for n in self.survey["notes"]
        ):
            return
        pair = [
            f"{list(agents[i]['columns'])[at]!r} of {agents[i]['name']}" for i, at in evaluation.exact_pair
        ]
        squared = "brier" if self.split.classes else "mse"
        yield from leak_notes(
            pair, evaluation.test.get(squared) if tested else None, evaluation.constant.get(squared)
        )

    def _alone(self, agent: int, evaluation: Evaluation) -> dict[str, Any]:
        metrics = evaluation.alone.get(agent)
        error = metrics and metrics[NAMES[self.split.task][0]]
        return {"name": self.study.agent[agent].name, "test_error": error, "metrics": metrics}

    def _history(self) -> list[list[Any]]:
        """What is sent after the last round counts with it, so that the last line is the finished model."""
        result, ledger, spent = self.result, self.result.ledger, Counter[int]()
        for entry in filter(ledger.charges, ledger):
            spent[min(entry.round, result.rounds)] += entry.bytes
        so_far = list(accumulate(spent[round] for round in range(result.rounds + 1)))
        evaluation, lead = result.evaluation, self.job.lead_metric(len(self.split.classes))
        last = RoundErrors(
            result.rounds,
            result.train_error,
            result.test_error,
            evaluation.train.get(lead),
            evaluation.test.get(lead),
        )
        known = {reading.round: reading for reading in (*result.curve, last)}
        readings = (known.get(r, RoundErrors(r, None, None, None, None)) for r in range(1, result.rounds + 1))
        return _plain([[*reading[:3], so_far[reading.round], *reading[3:]] for reading in readings])

    def _alpha(self, protocol: Protocol) -> dict[str, float | None]:
        rows, width, ledger = len(self.split.train), len(self.result.part.scale.prior), self.result.ledger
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


def _named_absences(lost: Iterable[Absence], agents: Sequence[str]) -> list[dict[str, Any]]:
    """Only an agent that was taken back has a time for that."""
    return [
        {"name": agents[rank - 1], "at": at} | ({} if back is None else {"back": back})
        for rank, at, back in lost
    ]


def _named_exposure(found: Mapping[str, Any], columns: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """`columns` are each agent's."""
    parties, pairs = [FUSION_NAME, *columns], zip(columns.items(), found["columns"], strict=True)
    return {
        "columns": {agent: dict(zip(names, scores, strict=True)) for (agent, names), scores in pairs},
        "labels": dict(zip(columns, found["labels"], strict=True)),
        "viewers": {
            parties[viewer]: {parties[rank]: figures for rank, figures in seen.items()}
            for viewer, seen in found.get("viewers", {}).items()
        },
    }


def answer_columns(
    prediction: Prediction, scale: Scale, classes: list[str], agents: list[str]
) -> dict[str, np.ndarray]:
    said = np.array(classes, object)[prediction.outcomes] if classes else prediction.outcomes
    columns = {"prediction": said}
    if classes:
        shares = scale.probabilities(prediction.scores)
        columns |= {f"probability_{name}": share for name, share in zip(classes, shares.T, strict=True)}
    if (bounds := prediction.bounds) is not None:
        columns |= (
            {"plausible": _listed(bounds, classes)}
            if classes
            else {"lower": bounds[:, 0], "upper": bounds[:, 1]}
        )
    if prediction.reasons is not None:
        columns |= dict(zip(reason_names(agents), prediction.reasons.T, strict=True))
    return columns | prediction.details | {"contributors": _listed(prediction.contributed, agents)}


def reason_names(agents: list[str]) -> list[str]:
    return [f"reason_{name}" for name in ("base", *agents)]


def _listed(mask: np.ndarray, names: list[str]) -> np.ndarray:
    """For each row, the names of its columns that are set."""
    lists = np.empty(len(mask), object)
    for places, rows in teams(mask):
        lists[rows] = ";".join(names[place] for place in places)
    return lists


def with_ids(
    columns: dict[str, np.ndarray], name: str | None, ids: np.ndarray | None
) -> dict[str, np.ndarray]:
    keys = {} if ids is None else id_columns(str(name), ids)
    return {f"{key}_" if key in columns else key: cells for key, cells in keys.items()} | columns


def chief_views(summary: dict[str, Any]) -> dict[str, tuple[str, dict[str, float]]]:
    """Under "fusion" that rank, and under "agents" the one that sees most, if the audit measured them.

    Each has its name, and its figures as means over the agents that it sees.
    """
    views = {}
    for viewer, agents in ((summary["exposure"] or {}).get("viewers") or {}).items():
        if seen := [own for own in agents.values() if own and None not in map(own.get, EXPOSURE_FIGURES)]:
            views[viewer] = {figure: fmean(own[figure] for own in seen) for figure in EXPOSURE_FIGURES}
    chief = {"fusion": (FUSION_NAME, views.pop(FUSION_NAME))} if FUSION_NAME in views else {}
    if views:
        chief["agents"] = max(views.items(), key=lambda view: view[1]["worst"] - view[1]["floor"])
    return chief


def worst_exposures(summary: Mapping[str, Any]) -> tuple[float | None, float | None]:
    """Of any column, and of the labels, if the audit measured them."""
    exposure = summary["exposure"] or {"columns": {}, "labels": {}}

    def worst(scores: Iterable[float | None]) -> float | None:
        return max((score for score in scores if score is not None), default=None)

    columns = (score for own in exposure["columns"].values() for score in own.values())
    return worst(columns), worst(exposure["labels"].values())
