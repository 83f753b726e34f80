"""Reading a run folder or a sweep folder, finished or not, into one record for each planned run.

Every file that a number could come from is checked against its run's checksums here, so a damaged run is
known before anything is averaged. Nothing here needs the data, the model or a plug-in.
"""

import csv
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from colonnade.errors import InputError
from colonnade.experiments.run.links import Network, parse_link
from colonnade.experiments.run.network import modelled
from colonnade.experiments.store import folder
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.study.schema import Study, load_study
from colonnade.experiments.sweep.folder import PLANNED, Failure, SweepFolder


class Step(NamedTuple):
    """How things stood as a round ended."""

    round: int
    train_error: float | None
    test_error: float | None
    bytes: float | None  # setup and train, so far


@dataclass(eq=False)
class Record:
    id: str
    settings: dict[str, Any]  # the swept ones
    status: str  # a summary's, or unfinished, failed, missing or damaged
    remark: str = ""
    folder: RunFolder | None = None  # of a sound, finished run
    history: list[Step] = field(default_factory=list)
    times: dict[str, Any] = field(default_factory=dict)

    @property
    def summary(self) -> dict[str, Any]:
        return self.folder.summary if self.folder else {}

    @property
    def spent(self) -> int:
        return self.summary["bytes"]["setup"] + self.summary["bytes"]["train"]

    @property
    def counts(self) -> bool:
        """Whether it goes into a mean. One divergence would swamp the other seeds."""
        return self.folder is not None and self.status != "diverged"


@dataclass(frozen=True, eq=False)
class Results:
    path: Path
    study: Study
    network: Network
    records: list[Record]
    swept: bool


class _Planned(msgspec.Struct):
    id: str
    settings: dict[str, Any]


def read_results(path: Path, link: str | None) -> Results:
    """`link` takes the place of the study's."""
    if not path.is_dir():
        problem = "is a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}; name the folder that a run or a sweep wrote with --out")
    if (path / PLANNED).exists():
        study = load_study(path / folder.STUDY)
        network = parse_link(study.run.link if link is None else link)
        records = [_planned(SweepFolder(path), planned, network) for planned in _plan(path / PLANNED)]
        return Results(path, study, network, records, swept=True)
    name, begun = path.resolve().name, path / folder.UNFINISHED / folder.STUDY
    if not (path / folder.SUMMARY).exists() and not begun.exists():
        raise InputError(
            f"{path} is not a run folder or a sweep folder: it has no {folder.SUMMARY} or {PLANNED}"
        )
    finished = RunFolder(path) if (path / folder.SUMMARY).exists() else None
    study = finished.study() if finished else load_study(begun)
    network = parse_link(study.run.link if link is None else link)
    record = _finished(name, {}, finished, network) if finished else _unfinished(name, {}, path)
    return Results(path, study, network, [record], swept=False)


def _plan(path: Path) -> list[_Planned]:
    try:
        plan = msgspec.json.decode(path.read_bytes(), type=list[_Planned])
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is damaged ({error}); repeat the sweep's command to restore it") from error
    if not plan or any(Path(planned.id).name != planned.id for planned in plan):
        raise InputError(f"{path} is damaged; repeat the sweep's command to restore it")
    return plan


def _planned(sweep: SweepFolder, planned: _Planned, network: Network) -> Record:
    path = sweep.run_path(planned.id)
    if (path / folder.SUMMARY).exists():
        try:
            return _finished(planned.id, planned.settings, RunFolder(path), network)
        except InputError as error:
            return Record(planned.id, planned.settings, "damaged", str(error).replace(f"{sweep.path}/", ""))
    if isinstance(failure := sweep.outcome(planned.id), Failure):
        return Record(planned.id, planned.settings, "failed", failure.error)
    if (path / folder.UNFINISHED).is_dir():
        return _unfinished(planned.id, planned.settings, path)
    return Record(planned.id, planned.settings, "missing", "not started")


def _finished(id: str, settings: dict[str, Any], run: RunFolder, network: Network) -> Record:
    for name in run.summary["files"]:
        if not name.startswith("model/"):  # a part of the model may be on its agent's disk
            run.read(name)
    times = run.summary.get("network", {})
    if (times.get("bits_per_second"), times.get("latency_seconds")) != (network.bandwidth, network.latency):
        times = modelled(run.events(), network)
    history = [Step._make(row[key] for key in Step._fields) for row in run.history()]
    return Record(id, settings, run.summary["status"], "", run, history, times)


def _unfinished(id: str, settings: dict[str, Any], path: Path) -> Record:
    try:
        _, *rows = csv.reader((path / folder.UNFINISHED / folder.PROGRESS).read_text("utf-8").splitlines())
        history = [Step(int(round), _finite(train), _finite(test), None) for round, train, test in rows]
    except FileNotFoundError:
        return Record(id, settings, "unfinished", "no round is on record")
    except (OSError, ValueError, csv.Error):
        return Record(id, settings, "unfinished", f"its {folder.PROGRESS} is damaged, and was left out")
    return Record(id, settings, "unfinished", f"{len(history)} round(s) so far", history=history)


def _finite(cell: str) -> float | None:
    return float(cell) if cell and math.isfinite(float(cell)) else None
