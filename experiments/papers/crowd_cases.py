"""From folds to cases: each crowd's mean error, and how it stands to its best machine."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from colonnade.experiments.papers.crowd_runs import CrowdTrial

THIN = 10  # a cell with fewer known outcomes than this, or with none, is thin
MIN_SUPPORT = 40  # of the widened crowd; chosen on other tables than the paper's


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


def cases_of(trials: Iterable[CrowdTrial]) -> list[Case]:
    cases: dict[tuple[str, int, str, bool], Case] = {}
    for trial in sorted(trials, key=lambda trial: trial.fold):
        key = (trial.table, trial.size, trial.kind, trial.synthetic)
        case = cases.setdefault(key, Case(*key, [], []))
        (case.in_sample_folds if trial.in_sample else case.folds).append(trial)
    return [cases[key] for key in sorted(cases)]
