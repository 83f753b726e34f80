"""Sweeps: the product of a study's lists, run once each into one folder."""

import tempfile
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from msgspec import structs
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.run import launch
from colonnade.experiments.study.resolve import located, open_study
from colonnade.experiments.sweep.folder import SweepFolder
from colonnade.experiments.sweep.groups import run_on_groups
from colonnade.experiments.sweep.plan import make_plan
from colonnade.experiments.sweep.results import result_rows
from colonnade.experiments.sweep.tally import SweepObserver, Tally
from colonnade.experiments.sweep.workers import run_on_workers
from colonnade.protocol.wire import World
from colonnade.settings import Study, without_numpy


def review(study: Study, out: Path, only: Sequence[str] = (), observer: SweepObserver | None = None) -> Tally:
    """What a sweep into `out` has done and has left to do. Nothing is written."""
    return Tally(SweepFolder(Path(out)), make_plan(study), only, observer)


def sweep(
    study: Study,
    out: Path,
    jobs: int = 1,
    *,
    only: Sequence[str] = (),
    observer: SweepObserver | None = None,
    keep_models: bool = True,
    strict: bool = True,
) -> Tally:
    """Do the study's missing runs, or those of them named in `only`, on `jobs` worker processes.

    A run's failure is not raised: see `Tally.failed`. Without `keep_models` a run writes no model and no
    checkpoints, which is much quicker for short runs. For `strict` see `make_plan`.
    """
    if jobs < 1:
        raise InputError(f"--jobs must be at least 1, not {jobs}")
    tally = Tally(SweepFolder(Path(out)), make_plan(study, strict), only, observer)
    tasks = [replace(task, keep_model=keep_models) for task in tally.begin()]
    try:
        run_on_workers(tally, tasks, jobs)
    finally:
        tally.finish()
    return tally


def run_sweep(study: Study, out: Path | None = None, jobs: int | None = None) -> list[dict[str, Any]]:
    """Do the study's missing runs, and return the rows of `results.csv`. Without `out` nothing is kept.

    A run that failed has the status "failed", and its reason under "error". The plan's notes are warnings.
    """
    with tempfile.TemporaryDirectory(prefix="colonnade-") as passing:
        jobs = launch.cores() if jobs is None else jobs
        tally = sweep(study, out or Path(passing), jobs, keep_models=out is not None)
        for note in tally.notes:
            warnings.warn(note, stacklevel=2)
        return result_rows(tally.folder, tally.plan)


def sweep_on_ranks(
    study: Study, out: Path, world: World, *, only: Sequence[str] = (), observer: SweepObserver | None = None
) -> Tally | None:
    """The same over MPI. Every rank calls this, and all but the first get None."""
    return run_on_groups(world, SweepFolder(Path(out)), lambda: review(study, out, only, observer))


def run_study(
    study: str | Path,
    out: str | Path | None = None,
    *,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    jobs: int | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Run a study or its sweep, as `colonnade sweep` does, and return `results.csv`: a row for each run.

    `study` is a study file, a table file or a name such as "friedman1". `settings` are the flags of `run`, as
    in `test_size=0.3`, and `sweep` adds lists to its [sweep]. Without `out` nothing is kept. If every run
    fails, that is an `InputError`; otherwise a failed run has the status "failed", and its `error`.
    """
    test = settings.pop("test", None) or ()
    tests = [str(file) for file in ([test] if isinstance(test, str | Path) else test)]
    opened = open_study(str(study)).override({key: _setting(key, value) for key, value in settings.items()})
    for key, values in (sweep or {}).items():
        if isinstance(values, str) or not isinstance(values, Collection):
            raise InputError(f"sweep holds lists, as in {{{key!r}: [{values!r}]}}")
    lists = {key: [_setting(key, value) for value in values] for key, values in (sweep or {}).items()}
    rows = run_sweep(
        structs.replace(opened.tested_on(tests), sweep=opened.sweep | lists),
        Path(out).expanduser() if out else None,
        jobs,
    )
    if rows and all(row["status"] == "failed" for row in rows):
        raise InputError(rows[0]["error"])
    return pd.DataFrame(rows)


def _setting(key: str, value: Any) -> Any:
    """A file is named from the working folder, so that the run's study can be repeated from anywhere."""
    return located(key, without_numpy(value), Path.cwd())
