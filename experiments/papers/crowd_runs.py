"""One fold of the crowd paper's experiment: every crowd, run as the protocol `crowd` on shared columns."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd
import sklearn  # noqa: F401  (loads OpenMP, or the limit on threads below would miss it)
from threadpoolctl import threadpool_limits

from colonnade.agents.caches import FitCache
from colonnade.agents.learners.learner import Fit
from colonnade.experiments.papers.crowd_data import Sample
from colonnade.experiments.papers.crowd_study import CrowdStudy
from colonnade.fusion.combiners import VotingCrowd
from colonnade.fusion.crowd import widening
from colonnade.fusion.crowd.cells import Answer, Cells
from colonnade.protocol.crowd.paper import Crowd
from colonnade.protocol.session.job import Job, Split
from colonnade.protocol.training.simulation import Trained, simulate
from colonnade.scores import indicators

SYNTHETIC = "synthetic forest"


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
        return widening.ask(self.cells, np.column_stack(list(self.votes.values())), min_support)

    def favourite(self) -> str:
        """The machine whose votes on the training rows were most often right."""
        right = np.take_along_axis(self.cells.counts, self.cells.patterns(), axis=1).sum(axis=0)
        return list(self.votes)[right.argmax()]


def run_fold(study: CrowdStudy, table: str, sample: Sample, kind: str, fold: int) -> list[CrowdTrial]:
    # With more threads, workers would fight for cores, and kNN could settle equal distances another way.
    with threadpool_limits(1):
        return _trials(study, table, sample, kind, fold)


def _trials(study: CrowdStudy, table: str, sample: Sample, kind: str, fold: int) -> list[CrowdTrial]:
    X, outcomes, test_X, test_outcomes = sample.cut(fold)
    training, testing = pd.DataFrame(X), pd.DataFrame(test_X)
    caches = {name: _Shared() for name in study.machines(study.sizes[-1], kind)}
    trials = []
    # The first crowd is the largest, out of fold and without synthetic features: just the fits to share.
    for size, synthetic, in_sample in product(reversed(study.sizes), (False, True), (False, True)):
        machines = study.machines(size, kind)
        trained = simulate(
            Job(Crowd(in_sample=in_sample, synthetic=synthetic), seed=study.seed),
            list(machines.values()),
            Split.last_rows(np.r_[outcomes, test_outcomes], len(outcomes), 2),
            [pd.concat([training, testing])] * size,
            [caches[name] for name in machines],
        )
        for cache in caches.values():
            cache.closed = True
        crowd, error = trained.result.part.combiner, trained.result.test_error
        assert isinstance(crowd, VotingCrowd) and error is not None
        votes = dict(zip([*machines, *[SYNTHETIC] * synthetic], _votes(trained, testing).T, strict=True))
        trials.append(
            CrowdTrial(
                table, kind, size, synthetic, in_sample, fold, error, crowd.cells, votes, test_outcomes
            )
        )
    return trials


def _votes(trained: Trained, table: pd.DataFrame) -> np.ndarray:
    """Every machine's vote on each row, the synthetic forest's last."""
    parts = [(part.encoder.rows(table), part.model) for part in trained.parts]
    votes = np.hstack([rows.outputs(model) for rows, model in parts])
    further = [rows.beside(indicators(votes, 2)).outputs(m.sequel) for rows, m in parts if m.sequel]
    return np.hstack([votes, *further]).astype(int)


class _Shared(FitCache):
    """One machine's fits on one fold, for all the crowds that it sits in.

    It is closed before any synthetic forest is grown, since no two crowds have the same one.
    """

    def __init__(self) -> None:
        self.closed = False
        self._fits: dict[str, Fit] = {}

    def recall(self, key: str, fit: Callable[[], Fit]) -> Fit:
        if key not in self._fits and not self.closed:
            self._fits[key] = _Remembering(fit())
        return self._fits[key] if key in self._fits else fit()


@dataclass(frozen=True, eq=False)
class _Remembering:
    """Each crowd asks about the same rows, and kNN and SVMs spend most of their time answering."""

    fit: Fit
    answers: dict[bytes, np.ndarray] = field(default_factory=dict)

    def predict(self, X: np.ndarray) -> np.ndarray:
        key = hashlib.sha256(X.tobytes()).digest()
        if key not in self.answers:
            self.answers[key] = self.fit.predict(X)
        return self.answers[key]
