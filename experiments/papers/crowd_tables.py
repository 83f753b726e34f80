"""The tables of the crowd paper's reproduction. Errors are percents."""

from collections import Counter
from typing import Any

import numpy as np

from colonnade.experiments.papers import printed
from colonnade.experiments.papers.crowd_cases import MIN_SUPPORT, THIN, Case
from colonnade.experiments.papers.crowd_study import KINDS, CrowdStudy
from colonnade.experiments.report import naming
from colonnade.experiments.report.table import Heading, ResultTable

_CASE = (
    Heading("table", "Table"),
    Heading("machines", "Machines", str),
    Heading("kind", "Kind"),
    Heading("synthetic", "Synthetic"),
)
_COUNT = "{:,}".format


def errors(cases: list[Case]) -> ResultTable:
    columns = [
        *_CASE,
        *_estimate("crowd", "Crowd"),
        *_estimate("best", "Best"),
        Heading("best_machine", "Best machine"),
        Heading("within_one_se", "Within"),
        *_estimate("in_sample", "In sample"),
        Heading("in_sample_within_one_se", "Within"),
        *_estimate("widened", "Widened"),
        Heading("widened_within_one_se", "Within"),
        *_estimate("chosen_in_training", None),
        Heading("paper_figure", "Figure", str),
    ]
    rows = [
        [
            *_named(case),
            *(*case.crowd, *case.machines[case.best], case.best, _yes(case.holds())),
            *(*case.in_sample, _yes(case.holds(in_sample=True))),
            *(*case.widened, _yes(case.widened_holds), *case.favourite),
            printed.CROWD_FIGURES.get((case.table, case.size), [None])[0],
        ]
        for case in cases
    ]
    caption = (
        "Percent error over the folds, with standard errors. The best machine has the least test error, "
        "and Within says whether a crowd is at most that machine's standard error above it. "
        f"Widened is the crowd with --min-support {MIN_SUPPORT}, which departs from the paper."
    )
    return ResultTable("errors", caption, columns, rows)


def mistakes(cases: list[Case]) -> ResultTable:
    columns = [*_CASE, Heading("filled_cells", "Cells", "{:.0f}".format)]
    for group in ("thin", "other"):
        columns += [
            Heading(f"{group}_rows", f"{group.title()}: rows", _COUNT),
            Heading(f"{group}_crowd_mistakes", "crowd", _COUNT),
            Heading(f"{group}_best_mistakes", "best", _COUNT),
        ]
    rows = [
        [*_named(case), np.mean([len(trial.cells.counts) for trial in case.folds]), *thin, *other]
        for case in cases
        for thin, other in [case.by_support()]
    ]
    caption = (
        "Filled cells a fold; then all the test rows, with the mistakes of the crowd and its best machine, "
        f"in thin cells (fewer than {THIN} known outcomes) and in the others."
    )
    return ResultTable("mistakes", caption, columns, rows)


def cells(cases: list[Case]) -> ResultTable:
    columns = [*_CASE, Heading("fold", "Fold", str), Heading("known_outcomes", "Known outcomes", _COUNT)]
    rows = [
        [*_named(case), trial.fold + 1, *entry]
        for case in cases
        for trial in case.folds
        if not case.synthetic
        for entry in sorted(Counter(trial.cells.counts.sum(axis=1).tolist()).items())
    ]
    caption = "The histograms' numbers, for every fold: how many cells hold each count of known outcomes."
    return ResultTable("cells", caption, [*columns, Heading("cells", "Cells", _COUNT)], rows)


def machines(cases: list[Case]) -> ResultTable:
    rows = [[*_named(case), name, *own] for case in cases for name, own in case.machines.items()]
    columns = [*_CASE, Heading("machine", "Machine"), *_estimate("error", "Error")]
    return ResultTable("machines", "Each machine's percent error, with its standard error.", columns, rows)


def settings(study: CrowdStudy) -> ResultTable:
    rows = [
        [
            family.name,
            family.varies,
            *(", ".join(map(str, sorted(family.values[: family.crowds[size]]))) for size in study.sizes),
            *(naming.value(getattr(family, kind)).rpartition(":")[2] for kind in KINDS),
        ]
        for family in study.family
    ]
    columns = [
        Heading("family", "Family"),
        Heading("varies", "Varies"),
        *(Heading(f"crowd_of_{size}", f"Crowd of {size}") for size in study.sizes),
        *(Heading(kind, kind.title()) for kind in KINDS),
    ]
    return ResultTable("settings", "The machines. Other settings are scikit-learn's defaults.", columns, rows)


def _named(case: Case) -> list[Any]:
    return [case.table, case.size, case.kind, _yes(case.synthetic)]


def _estimate(key: str, title: str | None) -> list[Heading]:
    return [Heading(key, title, "{:.2f}".format), Heading(f"{key}_se", title and "SE", "{:.2f}".format)]


def _yes(truth: bool) -> str:
    return "yes" if truth else "no"
