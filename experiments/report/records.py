"""Reading a run folder or a sweep folder, finished or not, into one record for each planned run.

Every file that a number could come from is checked against its run's checksums here, so a damaged run is
known before anything is averaged. Nothing here needs the data, the model or a plug-in.
"""

import csv
import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from colonnade.agents.learners import Learner
from colonnade.errors import InputError
from colonnade.experiments.report import naming
from colonnade.experiments.report.measures import Measure
from colonnade.experiments.run.network import described, modelled
from colonnade.experiments.store import folder
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.study.job import links_of
from colonnade.experiments.study.resolve import load_study
from colonnade.experiments.sweep.folder import PLANNED, Failure, Listed, SweepFolder, read_listing
from colonnade.experiments.sweep.plan import conditions_of
from colonnade.protocol.network.channels import Channel, Links
from colonnade.protocol.session import registry
from colonnade.settings import Data, ReadOptions, Study

_UNSTATED = ("seed", "protocol", "table", "metric", "monitor", "audit", "baseline")
# Who holds what, and what they may know. These leave the test rows as they are, but move the baselines.
PARTIES = (
    *("learner", "agents", "agent", "partition", "only", "weight", "absent"),
    *("labels_at", "label_holder", "align", "label_epsilon", "label_range"),
    *("graph", "fault", "patience", "lifetime", "rows_per_day", "batch_rows", "link", "edge_metres"),
    *("battery_joules", "sleep_uw", "radio_nj", "radio_near_pj", "radio_far_pj"),
)
# These change the test rows or the target, so errors cannot be compared across them.
PROBLEM = {*Data.__struct_fields__, *ReadOptions.__struct_fields__, "test_size", "split"} - set(PARTIES)
T = TypeVar("T")


class Step(NamedTuple):
    """How things stood as a round ended."""

    round: int
    train: float | None
    test: float | None
    bytes: float | None  # setup and train, so far


@dataclass(eq=False)
class Record:
    id: str
    settings: dict[str, Any]  # the swept ones
    status: str  # a summary's, or unfinished, failed, missing or damaged
    remark: str = ""
    folder: RunFolder | None = None  # of a sound, finished run
    history: list[Step] = field(default_factory=list)  # of the error
    led_history: list[Step] = field(default_factory=list)  # of the run's own metric
    times: dict[str, Any] = field(default_factory=dict)
    links: Links | None = None
    method: str = ""
    table: str = ""
    protocol: str = ""
    changed: dict[str, Any] = field(default_factory=dict)  # all that is not a default, swept or not
    streamed: bool = False  # whether its scores are those of its lifetime's stream, if it has one

    @property
    def summary(self) -> dict[str, Any]:
        summary = self.folder.summary if self.folder else {}
        life = self.streamed and summary.get("lifetime")
        return summary | {key: life[key] for key in ("test_error", "metrics")} if life else summary

    @property
    def lifetime(self) -> dict[str, Any]:
        return self.summary.get("lifetime") or {}

    @cached_property
    def stated(self) -> dict[str, Any]:
        """Every setting that a reader must be told of, as the study spells it."""
        stated = self.changed | self.settings
        if isinstance(stated.get("budget"), int) and "budget" not in self.settings:
            stated["budget"] = naming.size(stated["budget"])
        return {key: value for key, value in stated.items() if key not in _UNSTATED}

    @property
    def seed(self) -> int:
        return self.summary.get("seed", self.settings.get("seed", 0))

    @property
    def network(self) -> dict[str, Any]:
        return self.summary.get("network", {})

    @property
    def routed(self) -> bool:
        return _routed(self.network)

    @property
    def faults(self) -> list[str]:
        stated = self.stated.get("fault", ())
        texts = [text.strip() for text in ([stated] if isinstance(stated, str) else stated)]
        return [text for text in texts if text.lower() not in ("", "none")]

    @property
    def counts(self) -> bool:
        """Whether it goes into a mean. One divergence would swamp the other seeds."""
        return self.folder is not None and self.status != "diverged"

    @property
    def reference(self) -> str | None:
        """The end of the gap that its protocol marks."""
        kind = registry.built_in(self.protocol)
        return self.summary.get("reference", kind and kind.reference)

    @property
    def ships(self) -> bool:
        return self.summary.get("ships_attributes", self.reference == "pooled")

    def steps(self, measure: Measure) -> list[Step]:
        """A run follows only its error and its own metric from round to round."""
        if measure.is_error:
            return self.history
        return self.led_history if measure.name == self.summary.get("metric") else []


@dataclass(frozen=True, eq=False)
class Results:
    path: Path
    study: Study
    network: Channel
    records: list[Record]
    swept: bool
    along: str | None = None  # the setting that the reader wants along the lines

    def as_streamed(self) -> "Results":
        return dataclasses.replace(
            self, records=[dataclasses.replace(r, streamed=True) for r in self.records]
        )

    @property
    def methods(self) -> list[str]:
        """In the study's order, but with the ends of the gap last: as a rule those are drawn as baselines."""
        return list(
            dict.fromkeys(run.method for run in sorted(self.records, key=lambda run: bool(run.reference)))
        )


def read_results(path: Path, link: str | None) -> Results:
    """`link` takes the place of the study's."""
    if not path.is_dir():
        problem = "is a file" if path.exists() else "does not exist"
        raise InputError(f"{path} {problem}; name the folder that a run or a sweep wrote with --out")
    if (path / PLANNED).exists():
        study = load_study(path / folder.STUDY)
        links, sweep, listing = links_of(study, link), SweepFolder(path), read_listing(path)
        records = [_planned(sweep, listed, study, link) for listed in listing]
        _name(records, listing, study)
        return Results(path, study, links.usual, records, swept=True)
    name, begun = path.resolve().name, path / folder.UNFINISHED / folder.STUDY
    if not (path / folder.SUMMARY).exists() and not begun.exists():
        raise InputError(
            f"{path} is not a run folder or a sweep folder: it has no {folder.SUMMARY} or {PLANNED}"
        )
    finished = RunFolder(path) if (path / folder.SUMMARY).exists() else None
    study = finished.study if finished else load_study(begun)
    links = links_of(study, link)
    record = _finished(name, {}, finished, links) if finished else _unfinished(name, {}, path)
    _name([record], [Listed(name, {})], study)
    return Results(path, study, links.usual, [record], swept=False)


def _name(records: list[Record], listing: list[Listed], study: Study) -> None:
    """Where a run is listed without its labels and changes, as a single run is, the study tells them."""
    sources = [str(r.settings.get("table", study.data.table or study.data.labels)) for r in records]
    tables = naming.short_paths(sources)
    ran = {source: r.summary["protocol"] for source, r in zip(sources, records, strict=True) if r.folder}
    for record, listed, source in zip(records, listing, sources, strict=True):
        usual = study.protocol.get("name") or ran.get(source, "default protocol")
        name = listed.protocol or str(record.settings.get("protocol", usual))
        record.protocol = name if ":" in name else name.lower()
        record.method, record.table = listed.method or record.protocol, listed.table or tables[source]
        record.changed = listed.conditions | listed.changed if listed.protocol else _changed(study, record)


def _changed(study: Study, record: Record) -> dict[str, Any]:
    """A plug-in's defaults cannot be known without its code, so all its stated settings count."""
    given = {key: value for key, value in study.protocol.items() if key != "name"}
    defaults: dict[str, Any] = {"codec": "f32", "budget": "none"}
    if kind := registry.built_in(record.protocol):
        defaults |= {field.name: field.default for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
        unused = {"codec"} if not kind.takes_codec else set()
        given = {key: value for key, value in given.items() if key in defaults and key not in unused}
    changed = {key: value for key, value in given.items() if value != defaults.get(key)}
    learners = [agent.learner or study.data.learner for agent in study.agent] or [study.data.learner]
    if any(learner not in (None, Learner().source) for learner in learners):
        changed["learner"] = learners[0] if all(each == learners[0] for each in learners) else learners
    changed |= conditions_of(study)
    return {key: value for key, value in changed.items() if key not in study.sweep}


def _planned(sweep: SweepFolder, planned: Listed, study: Study, link: str | None) -> Record:
    path = sweep.run_path(planned.id)
    if (path / folder.SUMMARY).exists():
        try:
            run = RunFolder(path)
            links = _relinked(run.study, study, link or planned.settings.get("link"))
            return _finished(planned.id, planned.settings, run, links)
        except InputError as error:
            return Record(planned.id, planned.settings, "damaged", str(error).replace(f"{sweep.path}/", ""))
    if isinstance(failure := sweep.outcome(planned.id), Failure):
        return Record(planned.id, planned.settings, "failed", failure.error)
    if (path / folder.UNFINISHED).is_dir():
        return _unfinished(planned.id, planned.settings, path)
    return Record(planned.id, planned.settings, "missing", "not started")


def _relinked(ran: Study, study: Study, link: str | None) -> Links:
    """A link is no part of a run's identity, so the sweep's study may have changed it since the run."""
    stated = {str(agent.name).lower(): agent.link for agent in study.agent if agent.name}
    agents = tuple(replace(a, link=stated.get(str(a.name).lower(), a.link)) for a in ran.agent)
    return links_of(replace(ran, agent=agents, run=study.run), link)


def _finished(id: str, settings: dict[str, Any], run: RunFolder, links: Links) -> Record:
    run.verify()
    times = run.summary["network"]
    # A graph's hops and a clock's waits belong to the run's own links; these times are a plain star's.
    if _routed(times) or not described(links).items() <= times.items():
        times = modelled(run.events(), links)
    rows = run.history()
    history, led = (
        [Step._make(row[key] for key in ("round", f"train_{of}", f"test_{of}", "bytes")) for row in rows]
        for of in ("error", "metric")
    )
    return Record(id, settings, run.summary["status"], "", run, history, led, times, links)


def _routed(network: dict[str, Any]) -> bool:
    """Whether a run had a clock or a graph, so that its time is more than a replay of its frames."""
    return bool(network.get("clock") or network.get("edges"))


def _unfinished(id: str, settings: dict[str, Any], path: Path) -> Record:
    try:
        _, *rows = csv.reader((path / folder.UNFINISHED / folder.PROGRESS).read_text("utf-8").splitlines())
        history = [Step(int(round), _finite(train), _finite(test), None) for round, train, test, *_ in rows]
    except FileNotFoundError:
        return Record(id, settings, "unfinished", "no round is on record")
    except (OSError, ValueError, csv.Error):
        return Record(id, settings, "unfinished", f"its {folder.PROGRESS} is damaged, and was left out")
    return Record(id, settings, "unfinished", f"{len(history)} round(s) so far", history=history)


def _finite(cell: str) -> float | None:
    return float(cell) if cell and math.isfinite(float(cell)) else None


def groups(items: Iterable[T], name: Callable[[T], str]) -> dict[str, list[T]]:
    found = defaultdict(list)
    for item in items:
        found[name(item)].append(item)
    return found


def keys_of(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record.stated))


def varied(records: Sequence[Record], swept: bool = False) -> list[str]:
    """The settings that differ among these runs. With `swept`, only those that a list gave them all."""
    keys = [key for key in keys_of(records) if not swept or all(key in run.settings for run in records)]
    return [key for key in keys if len({naming.value(record.stated.get(key)) for record in records}) > 1]


def label(record: Record, keys: Iterable[str]) -> str:
    return naming.settings({key: record.stated[key] for key in keys if key in record.stated})
