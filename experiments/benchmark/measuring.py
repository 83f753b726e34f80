"""Running the benchmark's sweep, in three passes that each skip what the folder already holds.

1. Every setting is run on the first seed.
2. Each method's best there, for each table, place of the labels and budget, is run on the other seeds.
3. The settings that the tables show are run once more on the first seed, with an audit.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.benchmark import collecting
from colonnade.experiments.benchmark.collecting import SettingRuns
from colonnade.experiments.benchmark.measured import Measurement, Measurements
from colonnade.experiments.benchmark.standings import BUDGETS, PLACES, UNLIMITED, Standings
from colonnade.experiments.benchmark.studies import natural_tables
from colonnade.experiments.report.measures import EXPOSURE, LABEL_EXPOSURE, Measure
from colonnade.experiments.study.schema import Study
from colonnade.experiments.sweep import SweepObserver, Tally
from colonnade.experiments.sweep.folder import Failure, SweepFolder
from colonnade.experiments.sweep.identity import identify
from colonnade.experiments.sweep.plan import Plan, PlannedRun, make_plan
from colonnade.experiments.sweep.workers import run_on_workers


@dataclass(eq=False)
class Campaign:
    study: Study
    hashes: Mapping[str, str]  # of the tables' files
    out: Path
    jobs: int = 1
    observer: SweepObserver | None = None
    earlier: Measurements | None = None  # to which the study's methods are added
    crashes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.plan, self.folder = make_plan(self.study), SweepFolder(self.out / "sweep")
        self.seeds, natural = list(self.study.sweep["seed"]), natural_tables()
        self.trials = [
            trial
            for trial in collecting.trials_of(self.plan.listed)
            if not (trial.table in natural and trial.settings and trial.runs[0].study.run.monitor)
        ]

    def measure(self) -> Measurements:
        self.run(self.plan, self.folder, [trial.runs[0] for trial in self.trials])
        self.check_splits(1)
        self.run(self.plan, self.folder, [run for trial in self.finalists() for run in trial.runs])
        self.check_splits(len(self.seeds))
        measured = self.collected()
        self.audit(measured)
        return measured

    def warnings(self, measured: Measurements) -> list[str]:
        found = [
            f"{len(self.crashes):,} run(s) crashed, and the first was {first}" for first in self.crashes[:1]
        ]
        have = {(entry.method, entry.table) for entry in measured.entries}
        for method in measured.methods:
            if lacking := [table for table in measured.tables if (method, table) not in have]:
                found.append(f"{method} has no result on {', '.join(lacking)}, and closes nothing there.")
        return found

    def run(self, plan: Plan, folder: SweepFolder, runs: Sequence[PlannedRun]) -> None:
        """A setting that a budget or a table rules out is refused, which is no fault. A crash is noted."""
        if not runs:
            return
        tally = Tally(folder, plan, [run.id for run in runs], self.observer)
        tasks = [replace(task, keep_model=False) for task in tally.begin()]
        try:
            run_on_workers(tally, tasks, self.jobs)
        finally:
            tally.finish()
        self.crashes += [f"{run}: {failure.error}" for run, failure in tally.failed if _crashed(failure)]

    def finalists(self) -> list[SettingRuns]:
        """A method with one setting for each budget keeps them all."""
        entrants = collecting.entrants(self.trials, self.folder)
        best: dict[tuple[str, str, str, float], tuple[float, SettingRuns]] = {}
        budgets = {*BUDGETS, UNLIMITED, *(trial.settings.get("budget", UNLIMITED) for trial in self.trials)}
        for trial in self.trials:
            for entry in trial.entries(self.folder, 1):
                for budget in (at for at in budgets if entry.bytes[0] <= at):
                    key = (trial.method, trial.table, trial.labels_at, budget)
                    if key not in best or entry.errors[0] < best[key][0]:
                        best[key] = (entry.errors[0], trial)
        chosen = {trial for _, trial in best.values()}
        tuned = [method for method, entrant in entrants.items() if entrant.tuned]
        started = [trial for trial in self.trials if trial.summaries(self.folder, 1)]
        return [trial for trial in started if trial in chosen or trial.method not in tuned]

    def check_splits(self, seeds: int) -> None:
        """A constant's error on the test rows is the same only if the rows are."""
        for trial in self.trials if self.earlier else ():
            assert self.earlier
            known = self.earlier.tables[trial.table].constant
            for summary, constant in zip(trial.summaries(self.folder, seeds), known, strict=False):
                if not math.isclose(collecting.squared_error(summary["constant"]), constant, rel_tol=2e-5):
                    raise InputError(
                        f"this installation splits {trial.table} otherwise than the shipped results did, on "
                        f"seed {summary['seed']}; add --afresh to measure every method here"
                    )

    def collected(self) -> Measurements:
        seeds, methods = len(self.seeds), collecting.entrants(self.trials, self.folder)
        entries = [e for t in self.trials if t.method in methods for e in t.entries(self.folder, seeds)]
        if not entries:
            raise InputError(f"no setting finished on every seed; see {self.folder.path / 'failures'}")
        tables = (
            self.earlier.tables
            if self.earlier
            else {
                table: collecting.ends_of(
                    [t for t in self.trials if t.table == table],
                    self.folder,
                    seeds,
                    sha256,
                    table in natural_tables(),
                )
                for table, sha256 in self.hashes.items()
            }
        )
        fresh = Measurements(self.seeds, tables, methods, entries)
        return replace(fresh, entries=Standings(fresh).useful())

    def audit(self, measured: Measurements) -> None:
        """Fills in the exposure of the entries that are shown, and what they send at prediction."""
        first = {(t.method, t.table, t.labels_at): t.runs[0] for t in self.trials}
        entries = list({id(entry): entry for entry in _shown(Standings(measured))}.values())
        entries.sort(key=lambda entry: list(measured.tables).index(entry.table))
        runs = [_audited(first[entry.method, entry.table, entry.labels_at], entry) for entry in entries]
        folder = SweepFolder(self.out / "audit")
        self.run(Plan(self.study, runs, []), folder, runs)
        for entry, run in zip(entries, runs, strict=True):
            if isinstance(summary := folder.outcome(run.id), dict):
                entry.predict_bytes = entry.predict_bytes or round(summary["predict_bytes_per_row"], 1)
                entry.column_exposure = Measure(EXPOSURE).of(summary)
                entry.label_exposure = Measure(LABEL_EXPOSURE).of(summary)


def _crashed(failure: Failure) -> bool:
    return "Traceback" in failure.record or failure.error.startswith("its ")


def _shown(standings: Standings) -> Iterable[Measurement]:
    for method in standings.measured.methods:
        for labels_at in PLACES:
            for budget in BUDGETS:
                yield from filter(None, standings.mean(method, labels_at, budget).entries)


def _audited(run: PlannedRun, entry: Measurement) -> PlannedRun:
    settings = {
        "rounds" if key == collecting.STOPPED else key: value for key, value in entry.settings.items()
    }
    study = replace(run.study, protocol={"name": run.study.protocol["name"]} | settings)
    study = study.override({"audit": True, "monitor": False})
    title = f"{entry.table}: audit of {entry.method}, labels at {entry.labels_at}"
    return replace(
        run, id=identify(study), study=study, settings=entry.settings, changed=entry.settings, title=title
    )
