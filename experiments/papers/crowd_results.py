"""From the crowd paper's runs to its cases, and their tables. Errors are percents."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from colonnade.experiments.papers.crowd_study import KINDS, CrowdStudy
from colonnade.experiments.report import naming
from colonnade.experiments.report.page import Heading, ResultTable
from colonnade.experiments.store.folder import CELLS, TEST, RunFolder
from colonnade.experiments.sweep.tally import Tally
from colonnade.fusion.cells import Answer, Cells, ask_widened
from colonnade.fusion.combiners import Combiner, Verdict, VotingCrowd
from colonnade.protocol.crowd import Crowd
from colonnade.protocol.session.parties import Fusion

SYNTHETIC = "synthetic forest"
THIN = 10  # a cell with fewer known outcomes than this, or with none, is thin
MIN_SUPPORT = 40  # of the widened crowd; chosen on other tables than the paper's
_CASE = (
    Heading("table", "Table"),
    Heading("machines", "Machines", str),
    Heading("kind", "Kind"),
    Heading("synthetic", "Synthetic"),
)
_COUNT = "{:,}".format
# The numbers of the crowd paper's figures of errors and of cells, by table and machines.
CROWD_FIGURES = {
    ("Breast cancer", 18): (2, 4),
    ("Spambase", 18): (3, 5),
    ("Breast cancer", 10): (6, 7),
    ("Spambase", 10): (8, 9),
    ("Breast cancer", 3): (10, 11),
    ("Spambase", 3): (12, 13),
}


class WatchedCrowd(Crowd):
    """The protocol `crowd`, whose test.csv also has every machine's vote."""

    async def fusion(self, me: Fusion) -> Combiner:
        return _ShowingVotes(**vars(await super().fusion(me)))


class _ShowingVotes(VotingCrowd):
    details = (*VotingCrowd.details, "votes")  # type: ignore[assignment]

    def combine(self, outputs: dict[int, np.ndarray]) -> Verdict:
        verdict = super().combine(outputs)
        verdict.details["votes"] = np.sum([own[:, 0].astype(int) << i for i, own in outputs.items()], 0)
        return verdict


@dataclass(frozen=True, eq=False)
class CrowdTrial:
    """One crowd on one fold."""

    table: str
    kind: str
    size: int
    synthetic: bool
    in_sample: bool
    fold: int
    error: float  # the share of the test rows that the protocol got wrong
    cells: Cells
    votes: dict[str, np.ndarray]  # each machine's on the test rows, in the order of the cells' patterns
    outcomes: np.ndarray  # of the test rows

    def mistakes(self, machine: str) -> np.ndarray:
        return self.votes[machine] != self.outcomes

    def answer(self, min_support: int = 0) -> Answer:
        return ask_widened(self.cells, np.column_stack(list(self.votes.values())), min_support)

    def favourite(self) -> str:
        """The machine whose votes on the training rows were most often right."""
        right = np.take_along_axis(self.cells.counts, self.cells.patterns(), axis=1).sum(axis=0)
        return list(self.votes)[right.argmax()]


class FoldMean(NamedTuple):
    """A percent error: the mean over the folds, and its standard error."""

    mean: float
    error: float

    @classmethod
    def of(cls, shares: Iterable[float]) -> "FoldMean":
        percents = 100 * np.fromiter(shares, float)
        return cls(float(percents.mean()), float(percents.std(ddof=1) / np.sqrt(len(percents))))

    def within(self, other: "FoldMean") -> bool:
        """At most one of the other's standard errors above it. Errors are counts, so exact ties occur."""
        return self.mean <= other.mean + other.error + 1e-9

    def __str__(self) -> str:
        return f"{self.mean:.2f} ± {self.error:.2f}"


@dataclass(frozen=True, eq=False)
class Case:
    table: str
    size: int
    kind: str
    synthetic: bool
    folds: list[CrowdTrial]  # with the cells filled out of fold
    in_sample_folds: list[CrowdTrial]  # in the paper's form

    @property
    def crowd(self) -> FoldMean:
        return FoldMean.of(trial.error for trial in self.folds)

    @property
    def in_sample(self) -> FoldMean:
        return FoldMean.of(trial.error for trial in self.in_sample_folds)

    @cached_property
    def widened(self) -> FoldMean:
        return FoldMean.of(np.mean(t.answer(MIN_SUPPORT).classes != t.outcomes) for t in self.folds)

    @property
    def widened_holds(self) -> bool:
        return self.widened.within(self.machines[self.best])

    @cached_property
    def machines(self) -> dict[str, FoldMean]:
        names = self.folds[0].votes
        return {name: FoldMean.of(trial.mistakes(name).mean() for trial in self.folds) for name in names}

    @property
    def best(self) -> str:
        """The machine of least test error. It is picked with hindsight, which the crowd does not have."""
        return min(self.machines, key=lambda name: round(self.machines[name].mean, 9))

    @property
    def favourite(self) -> FoldMean:
        """The error of picking one machine in each fold, by the training rows alone."""
        return FoldMean.of(trial.mistakes(trial.favourite()).mean() for trial in self.folds)

    def holds(self, in_sample: bool = False) -> bool:
        return (self.in_sample if in_sample else self.crowd).within(self.machines[self.best])

    def by_support(self) -> list[list[int]]:
        """Test rows, the crowd's mistakes and the best machine's: in thin cells, then in the others."""
        counts = np.zeros((2, 3), int)
        for trial in self.folds:
            answer = trial.answer()
            thin = (answer.distance > 0) | (answer.support < THIN)
            marks = np.array(
                [np.ones_like(thin), answer.classes != trial.outcomes, trial.mistakes(self.best)]
            )
            counts += [marks[:, thin].sum(axis=1), marks[:, ~thin].sum(axis=1)]
        return counts.tolist()


def trials_of(table: str, tally: Tally) -> Iterator[CrowdTrial]:
    for planned in tally.runs:
        run, (size, kind) = RunFolder(tally.folder.run_path(planned.id)), str(planned.method).split()
        synthetic, in_sample = planned.settings["synthetic"], planned.settings["in_sample"]
        tested, filled = (pd.read_csv(io.BytesIO(run.read(name))) for name in (TEST, CELLS))
        patterns, counts = np.hsplit(filled.to_numpy(), [-2])
        places, known = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), 2)
        machines = [*run.names, *[SYNTHETIC] * synthetic]
        votes = {name: tested["votes"].to_numpy() >> i & 1 for i, name in enumerate(machines)}
        case = table, kind, int(size), synthetic, in_sample, int(str(planned.table))
        cells = Cells.fill(patterns[places], known, 2)
        yield CrowdTrial(*case, run.summary["test_error"], cells, votes, tested["label"].to_numpy())


def cases_of(trials: Iterable[CrowdTrial]) -> list[Case]:
    cases: dict[tuple[str, int, str, bool], Case] = {}
    for trial in sorted(trials, key=lambda trial: trial.fold):
        key = (trial.table, trial.size, trial.kind, trial.synthetic)
        case = cases.setdefault(key, Case(*key, [], []))
        (case.in_sample_folds if trial.in_sample else case.folds).append(trial)
    return [cases[key] for key in sorted(cases)]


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
            CROWD_FIGURES.get((case.table, case.size), [None])[0],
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
