"""Running the benchmark, in passes that each skip what the folder already holds.

1. The ends of the gap are measured on every table and split.
2. Where there is a gap, every setting of a method runs on the first split.
3. Its best there, for each table and limits, runs on the other splits.
4. At the headline's limits, that setting runs once more on the first split, with an audit.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from colonnade.errors import ExpectedError, InputError
from colonnade.experiments.benchmark import studies
from colonnade.experiments.benchmark.limits import Limits
from colonnade.experiments.benchmark.measured import Ends, Exposure, Measurement
from colonnade.experiments.benchmark.studies import Contender, PublicTable, Settings
from colonnade.experiments.report import naming
from colonnade.experiments.sweep.folder import Failure, SweepFolder
from colonnade.experiments.sweep.identity import identify
from colonnade.experiments.sweep.plan import Plan, PlannedRun, make_plan
from colonnade.experiments.sweep.tally import SweepObserver, Tally
from colonnade.experiments.sweep.workers import run_on_workers
from colonnade.experiments.tables import file_hash

Summary = dict[str, Any]


class Campaign:
    def __init__(
        self,
        data: Path,
        tables: Sequence[PublicTable],
        seeds: int,
        out: Path,
        jobs: int = 1,
        observer: SweepObserver | None = None,
    ) -> None:
        self.tables, self.seeds, self.jobs, self.observer = {t.name: t for t in tables}, seeds, jobs, observer
        self._hashes = {table.file(data): file_hash(table.file(data)) for table in tables}
        self._plan, self._folder = (
            make_plan(studies.solo_study(data, tables, seeds)),
            SweepFolder(out / "sweep"),
        )
        self._solo = {(str(run.table), run.study.run.seed): run for run in self._plan.listed}
        self.sha256 = dict(zip(self.tables, self._hashes.values(), strict=True))
        self.crashes: list[str] = []

    def ends(self) -> dict[str, Ends]:
        method = Contender("pooled", "pooled", [], apart=True)
        pooled = {place: self._planned(method, Limits("none"), {}, *place) for place in self._solo}
        self._run([*self._solo.values(), *pooled.values()])
        found = {table: Ends(self.sha256[table], [], [], []) for table in self.tables}
        for table, ends in found.items():
            for seed in range(self.seeds):
                alone, whole = (self._summary(runs[table, seed]) for runs in (self._solo, pooled))
                if not (alone and whole):
                    raise ExpectedError(
                        f"the two ends of the gap on {table} were not measured; see {self._folder.path}"
                    )
                ends.constant.append(squared_error(alone["constant"]))
                ends.alone.append(squared_error(alone["best_agent"]["metrics"]))
                ends.pooled.append(squared_error(whole["metrics"]))
        return found

    def cells(
        self, methods: Sequence[Contender], limits: Sequence[Limits], ends: Mapping[str, Ends]
    ) -> list[Measurement]:
        """On the tables of `ends`. A cell in which a run crashed is left out, since it was not measured."""
        tasks = {method: method.entrant().tasks for method in methods}
        grids = {
            (method, at, table): [(each, self._planned(method, at, each, table)) for each in method.grid(at)]
            for table in ends
            for method in methods
            for at in limits
            if self.tables[table].task in tasks[method] and method.grid(at)
        }
        self._run([run for grid in grids.values() for _, run in grid])
        cells, chosen = [], []
        for (method, at, table), grid in grids.items():
            failures = [
                found for _, run in grid if isinstance(found := self._folder.outcome(run.id), Failure)
            ]
            if any(map(_crashed, failures)):
                continue
            errors = [(_error(self._summary(run)), place) for place, (_, run) in enumerate(grid)]
            error, best = min(errors)
            if error == math.inf:
                cells.append(
                    Measurement(
                        method.label, table, at, refusal=failures[0].error if failures else "diverged"
                    )
                )
                continue
            cells.append(cell := Measurement(method.label, table, at, grid[best][0]))
            runs = [self._planned(method, at, cell.settings, table, seed) for seed in range(self.seeds)]
            chosen.append((cell, runs))
        self._run([run for _, runs in chosen for run in runs[1:]])
        for cell, runs in chosen:
            self._fill(cell, runs, ends[cell.table])
        return cells

    def audit(self, methods: Sequence[Contender], cells: Iterable[Measurement]) -> None:
        """Fills in these cells' exposure, on the tables that four agents share in blocks."""
        named = {method.label: method for method in methods}
        cells = [cell for cell in cells if cell.errors and not self.tables[cell.table].prefix]
        runs = [
            self._planned(named[c.method], c.limits, c.settings | {"audit": True}, c.table) for c in cells
        ]
        self._run(runs)
        for cell, run in zip(cells, runs, strict=True):
            if summary := self._summary(run):
                cell.exposure = exposure(summary)

    def _planned(
        self, method: Contender, limits: Limits, settings: Settings, table: str, seed: int = 0
    ) -> PlannedRun:
        solo, keys = self._solo[table, seed], method.keys(limits, settings)
        study = solo.study.override(keys)
        told = {key: value for key, value in keys.items() if key not in ("protocol", "monitor")}
        return replace(
            solo,
            id=identify(study, lambda path: self._hashes.get(path) or file_hash(path)),
            study=study,
            method=method.label,
            protocol=method.protocol,
            settings=told | {"seed": seed},
            changed=told,
            in_force=solo.in_force | keys,
            title=f"{table}: {method.label}: {naming.settings(told | {'seed': seed})}",
        )

    def _run(self, runs: Sequence[PlannedRun]) -> None:
        """A setting that a budget or a table rules out is refused, which is no fault. A crash is noted."""
        if not runs:
            return
        tally = Tally(self._folder, Plan(self._plan.study, list(runs), []), (), self.observer)
        tasks = [replace(task, keep_model=False) for task in tally.begin()]
        try:
            run_on_workers(tally, tasks, self.jobs)
        finally:
            tally.finish()
        self.crashes += [f"{run}: {failure.error}" for run, failure in tally.failed if _crashed(failure)]

    def _summary(self, run: PlannedRun) -> Summary | None:
        return outcome if isinstance(outcome := self._folder.outcome(run.id), dict) else None

    def _fill(self, cell: Measurement, runs: Sequence[PlannedRun], ends: Ends) -> None:
        for summary, constant in zip(map(self._summary, runs), ends.constant, strict=False):
            if not summary or _error(summary) == math.inf:
                return
            # A constant's error on the test rows is the same only if the rows are. Where a budget cuts the
            # labels short, the constant itself is another.
            shared = summary["labels_at"] == "all"
            if shared and not math.isclose(squared_error(summary["constant"]), constant, rel_tol=2e-5):
                raise InputError(
                    f"this installation splits {cell.table} otherwise than the shipped results did, on "
                    f"seed {summary['seed']}; add --afresh to measure every method here"
                )
            cell.errors.append(_error(summary))
            cell.bytes.append(summary["cost"])
            cell.bits.append(round(8 * summary["predict_bytes_per_row"], 1))


def squared_error(metrics: Mapping[str, Any]) -> float:
    error = metrics.get("brier", metrics.get("mse"))
    return math.inf if error is None else float(f"{error:.6g}")


def _error(summary: Summary | None) -> float:
    return squared_error(summary["metrics"]) if summary else math.inf


def exposure(summary: Summary) -> Exposure | None:
    viewers = summary["exposure"]["viewers"]
    to_fusion, to_anyone = [], []
    for name in (agent["name"] for agent in summary["agents"]):
        seen = {viewer: own[name] for viewer, own in viewers.items() if name in own}
        seen = {viewer: found for viewer, found in seen.items() if found["worst"] is not None}
        if "fusion" in seen:
            to_fusion.append(seen["fusion"])
            to_anyone.append(max(seen.values(), key=lambda found: found["worst"]))
    if not to_fusion:
        return None
    return Exposure(
        *(
            round(fmean(each[key] for each in own), 3)
            for own in (to_fusion, to_anyone)
            for key in ("worst", "floor")
        )
    )


def _crashed(failure: Failure) -> bool:
    return "Traceback" in failure.record or failure.error.startswith("its ")
