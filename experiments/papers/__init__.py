"""The two papers' experiments: their study files, swept, and our results beside theirs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from colonnade.errors import ExpectedError
from colonnade.experiments.papers import crowd, crowd_study, icoa, icoa_results
from colonnade.experiments.report.page import Page, claim
from colonnade.experiments.sweep import sweep
from colonnade.experiments.sweep.tally import SweepObserver, Tally
from colonnade.settings import Study

QUICK = "This is a quick trial, with too little work for its numbers to be compared with the paper's."


def reproduce(
    paper: str, out: Path, quick: bool, data: Path | None, jobs: int, observer: SweepObserver | None = None
) -> tuple[Page, Path]:
    """The page, and where it is written. Each paper and depth has a subfolder, so that no results mix."""
    folder = out / (f"{paper}-quick" if quick else paper)
    claim(folder, "reproduce")
    run = sweeper(folder / "sweeps", jobs, observer)
    if paper == "crowd":
        page = crowd.reproduce(crowd_study.load(quick), data, folder / "folds", run)
    else:
        page = icoa.reproduce({name: icoa_results.load(name, quick) for name in icoa.STUDIES}, run)
    page = replace(page, warnings=[QUICK] * quick)
    return page, page.write(folder, claimed=True)


def sweeper(folder: Path, jobs: int, observer: SweepObserver | None = None) -> Callable[[Study, str], Tally]:
    """Does a study's missing runs, in the subfolder of the name that it is given. All must finish."""

    def run(study: Study, name: str) -> Tally:
        tally = sweep(study, folder / name, jobs, observer=observer, keep_models=False)
        for planned, failure in tally.failed:
            raise ExpectedError(
                f"the run {planned} failed: {failure.error}; see {tally.folder.failure_path(planned.id)}. "
                "The same command tries it again, and keeps the finished runs."
            )
        return tally

    return run
