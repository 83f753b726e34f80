"""The standard benchmark: tables and methods that ship in the package, with the results that we measured.

It runs as four sweeps. Each has a folder with its study file, and skips what that holds.

1. The ends of the gap are measured on every table and split.
2. Where there is a gap, every setting of a method runs on the first split.
3. Its best there, for each table and limits, runs on the other splits.
4. At 10 kB, that setting runs once more on the first split, with an audit.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from colonnade.errors import ExpectedError, InputError
from colonnade.experiments.benchmark import measured, studies
from colonnade.experiments.benchmark.measured import Ends, Exposure, Limits, Measurement, Measurements
from colonnade.experiments.benchmark.page import benchmark_page
from colonnade.experiments.benchmark.standings import Standings, has_gap
from colonnade.experiments.benchmark.studies import Contender, PublicTable, Settings
from colonnade.experiments.report import naming
from colonnade.experiments.report.page import Page, claim
from colonnade.experiments.store.disk import write_file
from colonnade.experiments.sweep import sweep
from colonnade.experiments.sweep.folder import Failure
from colonnade.experiments.sweep.tally import SweepObserver, Tally
from colonnade.experiments.tables import file_hash
from colonnade.plugins import search_folder
from colonnade.protocol.training.exposure import STAGES
from colonnade.settings import Study

Summary = dict[str, Any]
QUICK = "This is a quick trial on two small tables and one seed. Its numbers are not the benchmark's."
QUICK_TABLES, SEEDS = 2, 3


class Trial(NamedTuple):
    """One run."""

    table: str
    keys: Settings
    seed: int = 0

    @property
    def label(self) -> str:
        told = {key: value for key, value in self.keys.items() if key != "monitor"}
        return f"{self.table}: {naming.settings(told | {'seed': self.seed})}"


class Sweeps:
    def __init__(
        self, data: Path, tables: Sequence[PublicTable], seeds: int, run: Callable[[Study, str], Tally]
    ) -> None:
        """`run` does a study in the folder of that name."""
        self.tables, self.seeds, self._run = {table.name: table for table in tables}, seeds, run
        self.sha256 = {table.name: file_hash(table.file(data)) for table in tables}
        self.crashes: list[str] = []
        self._sections = {table.name: table.section(data) for table in tables}
        self._summaries: dict[str, Summary] = {}  # by a trial's label
        self._failures: dict[str, Failure] = {}

    def ends(self) -> dict[str, Ends]:
        both = {"protocol": "solo"}, Contender("pooled", "pooled", [], apart=True).keys(Limits("none"), {})
        places = list(product(self.tables, range(self.seeds)))
        self._sweep("ends", [Trial(table, keys, seed) for table, seed in places for keys in both])
        found = {table: Ends(self.sha256[table], [], [], []) for table in self.tables}
        for table, seed in places:
            alone, whole = (self._summaries.get(Trial(table, keys, seed).label) for keys in both)
            if not (alone and whole):
                reason = next(iter(self._failures.values())).error
                raise ExpectedError(f"the two ends of the gap on {table} were not measured: {reason}")
            found[table].constant.append(squared_error(alone["constant"]))
            found[table].alone.append(squared_error(alone["best_agent"]["metrics"]))
            found[table].pooled.append(squared_error(whole["metrics"]))
        return found

    def cells(
        self, methods: Sequence[Contender], limits: Sequence[Limits], ends: Mapping[str, Ends]
    ) -> list[Measurement]:
        """On the tables of `ends`. A cell in which a run crashed is left out, since it was not measured."""
        tasks = {method: method.entrant().tasks for method in methods}
        grids = {
            (method, at, table): [Trial(table, method.keys(at, each)) for each in method.grid(at)]
            for table, method, at in product(ends, methods, limits)
            if self.tables[table].task in tasks[method] and method.grid(at)
        }
        self._sweep("grids", [trial for grid in grids.values() for trial in grid])
        cells, chosen = [], []
        for (method, at, table), grid in grids.items():
            failures = [self._failures[trial.label] for trial in grid if trial.label in self._failures]
            if any(failure.crashed for failure in failures):
                continue
            cells.append(cell := Measurement(method.label, table, at))
            most = at.bits if at.bits and method.unbounded else math.inf
            ran = [trial for trial in grid if self._error(trial) < math.inf]
            kept = [trial for trial in ran if self._summaries[trial.label]["predict_bits"] <= most]
            if not kept:
                cell.refusal = "takes more bits" if ran else failures[0].error if failures else "diverged"
            else:
                best = min(kept, key=self._error)
                cell.settings = method.grid(at)[grid.index(best)]
                chosen.append((cell, [best._replace(seed=seed) for seed in range(self.seeds)]))
        self._sweep("seeds", [trial for _, trials in chosen for trial in trials[1:]])
        for cell, trials in chosen:
            self._fill(cell, trials, ends[cell.table])
        return cells

    def audit(self, methods: Mapping[str, Contender], cells: Iterable[Measurement]) -> None:
        """Fills in these cells' exposure, on the tables that four agents share in blocks."""
        cells = [cell for cell in cells if cell.errors and not self.tables[cell.table].prefix]
        trials = [
            Trial(c.table, methods[c.method].keys(c.limits, c.settings | {"audit": True})) for c in cells
        ]
        self._sweep("audits", trials)
        for cell, trial in zip(cells, trials, strict=True):
            if summary := self._summaries.get(trial.label):
                cell.exposure = exposure(summary)

    def _sweep(self, name: str, trials: Sequence[Trial]) -> None:
        """A setting that a budget or a table rules out is refused, which is no fault. A crash is noted."""
        if not trials:
            return
        runs = {each.label: self._sections[each.table] | each.keys | {"seed": each.seed} for each in trials}
        tally = self._run(studies.study_of(runs), name)
        self._failures |= {label: Failure(reason) for label, reason in tally.plan.refused.items()}
        for run in tally.plan.listed:
            if isinstance(outcome := tally.outcomes[run.id], Failure):
                self._failures[str(run.method)] = outcome
            else:
                self._summaries[str(run.method)] = outcome
        self.crashes += [f"{run}: {failure.error}" for run, failure in tally.failed if failure.crashed]

    def _error(self, trial: Trial) -> float:
        summary = self._summaries.get(trial.label)
        return squared_error(summary["metrics"]) if summary else math.inf

    def _fill(self, cell: Measurement, trials: Sequence[Trial], ends: Ends) -> None:
        for trial, constant in zip(trials, ends.constant, strict=False):
            if self._error(trial) == math.inf:
                return
            # A constant's error on the test rows is the same only if the rows are. Where a budget cuts the
            # labels short, the constant itself is another.
            summary = self._summaries[trial.label]
            shared = summary["labels_at"] == "all"
            if shared and not math.isclose(squared_error(summary["constant"]), constant, rel_tol=2e-5):
                raise InputError(
                    f"this installation splits {cell.table} otherwise than the shipped results did, on "
                    f"seed {trial.seed}; add --afresh to measure every method here"
                )
            cell.errors.append(self._error(trial))
            cell.bytes.append(summary["cost"])
            cell.bits.append(round(summary["predict_bits"], 1))


def squared_error(metrics: Mapping[str, Any]) -> float:
    error = metrics.get("brier", metrics.get("mse"))
    return math.inf if error is None else float(f"{error:.6g}")


def exposure(summary: Summary) -> Exposure | None:
    viewers = summary["exposure"]["viewers"]
    by_agent = []
    for name in (agent["name"] for agent in summary["agents"]):
        seen = {viewer: own[name] for viewer, own in viewers.items() if name in own}
        seen = {viewer: found for viewer, found in seen.items() if found["worst"] is not None}
        if "fusion" in seen:
            views = seen["fusion"], max(seen.values(), key=lambda found: found["worst"])
            figures = [view[key] for view in views for key in ("worst", "floor")]
            by_agent.append(
                [*figures, *(max(view[stage] or 0 for view in seen.values()) for stage in STAGES)]
            )
    return Exposure(*(round(fmean(own), 3) for own in zip(*by_agent, strict=True))) if by_agent else None


def run_benchmark(
    data: Path,
    out: Path,
    protocols: Sequence[str] = (),
    *,
    grid: Mapping[str, list[Any]] = {},
    only: Sequence[str] = (),
    quick: bool = False,
    afresh: bool = False,
    jobs: int = 1,
    observer: SweepObserver | None = None,
    seeds: int | None = None,
) -> tuple[Page, bool]:
    """Measure `protocols` and draw them among the shipped results. With none, or `afresh`, measure all.

    `grid` lists values to try for their settings, and `only` names the tables, if not all.
    Returns the page, which is written, and whether any run crashed.
    """
    afresh = afresh or not protocols
    search_folder(str(Path.cwd()))
    named = (studies.methods() if afresh else {}) | {
        own.label: own for own in studies.entered(protocols, grid)
    }
    methods, entrants = list(named.values()), {label: method.entrant() for label, method in named.items()}
    tables = studies.chosen_tables(only)[: QUICK_TABLES if quick else None]
    if missing := [table.file(data).name for table in tables if not table.file(data).is_file()]:
        raise InputError(
            f"{data} lacks {', '.join(missing)}; --data names the folder of the benchmark's tables, and "
            "--table chooses among them"
        )
    earlier = None if afresh else measured.shipped().on(table.name for table in tables)
    seeds = seeds or (1 if quick else earlier.seeds if earlier else SEEDS)

    def run(study: Study, name: str) -> Tally:
        return sweep(study, out / name, jobs, observer=observer, keep_models=False, strict=False)

    sweeps = Sweeps(data, tables, seeds, run)
    if earlier:
        _check_comparable(earlier, sweeps, data)
    claim(out, "benchmark")
    earlier = earlier or Measurements(sweeps.ends())
    gaps = {table: ends for table, ends in earlier.tables.items() if has_gap(ends)}
    if not gaps:
        raise InputError(f"on no table in {data} does pooled data do better than one agent: there is no gap")
    cells = sweeps.cells(methods, measured.EVERY, gaps)
    sweeps.audit(named, [cell for cell in cells if cell.limits == measured.AUDITED])
    results = earlier.joined(entrants, cells)
    write_file(out / measured.RESULTS, results.text())
    warnings = [QUICK] * quick + _warnings(methods, results, sweeps.crashes)
    page = benchmark_page(Standings(results), list(named), warnings)
    page.write(out, claimed=True)
    return page, bool(sweeps.crashes)


def _check_comparable(earlier: Measurements, sweeps: Sweeps, data: Path) -> None:
    if other := [name for name, ends in earlier.tables.items() if ends.sha256 != sweeps.sha256[name]]:
        raise InputError(
            f"the shipped results were measured on another {', '.join(other)} than {data} has, so the two "
            "cannot be compared; add --afresh to measure every method on yours"
        )
    if sweeps.seeds > earlier.seeds:
        raise InputError(f"the shipped results have {earlier.seeds} seed(s); for more, add --afresh")


def _warnings(methods: Sequence[Contender], results: Measurements, crashes: Sequence[str]) -> list[str]:
    found = [f"{len(crashes):,} run(s) crashed, and the first was {first}" for first in crashes[:1]]
    for label in (method.label for method in methods):
        own = [cell for cell in results.cells if cell.method == label]
        if len(tasks := results.methods[label].tasks) == 1:
            found.append(f"{label} does only {tasks[0]}, so it is compared on those tables alone.")
        ran = {cell.table for cell in own if cell.errors}
        if refused := {cell.table: cell.refusal for cell in own if cell.table not in ran}:
            reason = next(iter(refused.values()))
            found.append(f"{label} has no result on {', '.join(refused)}, and closes nothing there: {reason}")
    return found
