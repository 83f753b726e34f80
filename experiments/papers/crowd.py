"""The crowd paper, from its tables to its figures."""

import multiprocessing
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from colonnade.errors import ExpectedError
from colonnade.experiments.papers import crowd_figures as figures
from colonnade.experiments.papers import crowd_tables as tables
from colonnade.experiments.papers import printed
from colonnade.experiments.papers.crowd_cases import Case, cases_of
from colonnade.experiments.papers.crowd_data import draw
from colonnade.experiments.papers.crowd_runs import CrowdTrial, run_fold
from colonnade.experiments.papers.crowd_study import KINDS, CrowdStudy
from colonnade.experiments.papers.output import Progress, Reproduction
from colonnade.experiments.report import style
from colonnade.experiments.report.chapter import Chapter
from colonnade.experiments.run import launch


def reproduce(study: CrowdStudy, data: Path | None, jobs: int, progress: Progress) -> Reproduction:
    """The tables come from the folder `data`, or else from OpenML."""
    samples = {source.name: draw(source, data, study.folds, study.seed) for source in study.table}
    # The longest go first, so that the workers end together.
    tasks = [
        (study, name, samples[name], kind, fold)
        for name in sorted(samples, key=lambda name: -samples[name].X.size)
        for kind in KINDS
        for fold in range(study.folds)
    ]
    trials: list[CrowdTrial] = []
    progress("folds", 0, len(tasks))
    for done, some in enumerate(_run(tasks, jobs), 1):
        trials += some
        progress("folds", done, len(tasks))
    return present(study, cases_of(trials))


def present(study: CrowdStudy, cases: list[Case]) -> Reproduction:
    facts = {
        "Paper": printed.CROWD,
        **{s.name: f"{s.rows:,} + {s.rows:,} rows. Credit: {s.credit}" for s in study.table},
        "Folds": f"{study.folds}, from seed {study.seed}",
    }
    with style.look():
        sections = [_overview(cases), _why(cases), _machines(study, cases)]
        for (table, size), numbers in printed.CROWD_FIGURES.items():
            if some := [case for case in cases if (case.table, case.size) == (table, size)]:
                sections.append(_pair(f"{table}, {size} machines", some, *numbers))
    return Reproduction("The optimal crowd", facts, sections)


def _overview(cases: list[Case]) -> Chapter:
    held, in_sample = (sum(case.holds(form) for case in cases) for form in (False, True))
    section = Chapter("The crowd against its best machine")
    section.words += [
        f"The crowd is within one standard error of its best machine, or better, in {held} of {len(cases)} "
        f"cases. With the cells filled in sample, as in the paper, it is in {in_sample}. With thin cells "
        f"widened, which departs from the paper, it is in {sum(case.widened_holds for case in cases)}.",
        "The paper gives its errors only as plots, so the table names each plot and quotes no number.",
    ]
    caption = "Every crowd beside its best machine. Bars are one standard error."
    section.draw("overview", caption, figures.overview(cases))
    section.tabulate(tables.errors(cases))
    return section


def _why(cases: list[Case]) -> Chapter:
    section = Chapter("Where the mistakes fall")
    section.tabulate(tables.mistakes(cases), tables.cells(cases))
    return section


def _machines(study: CrowdStudy, cases: list[Case]) -> Chapter:
    section = Chapter("The machines", ["The paper does not list its machines' settings. These are ours."])
    section.tabulate(tables.settings(study), tables.machines(cases))
    return section


def _pair(title: str, cases: list[Case], errors: int, cells: int) -> Chapter:
    section = Chapter(title)
    caption = f"As Figure {errors}. Bars are one standard error, and the band is that of the best machine."
    section.draw(f"figure-{errors:02}", caption, figures.errors(title, cases))
    caption = (
        f"As Figure {cells}: the known outcomes in each cell of the first fold, without synthetic features."
    )
    section.draw(f"figure-{cells:02}", caption, figures.cells(title, [c for c in cases if not c.synthetic]))
    return section


def _run(tasks: list[Any], jobs: int) -> Iterator[list[CrowdTrial]]:
    if jobs == 1:
        yield from (run_fold(*task) for task in tasks)
        return
    pool = ProcessPoolExecutor(min(jobs, len(tasks)), multiprocessing.get_context("spawn"), _start_worker)
    try:
        for future in as_completed([pool.submit(run_fold, *task) for task in tasks]):
            yield future.result()
    except BrokenProcessPool as error:
        raise ExpectedError("a worker process was killed; if memory ran out, lower --jobs") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, and without a traceback
    launch.end_with_parent()
