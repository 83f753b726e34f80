"""`splitnet` and `trees` are at full strength with default settings. `make accuracy` shows the figures.

Four agents hold contiguous blocks of columns, and each seed is one 80/20 split. An error is the squared
error over a constant's; for classes, that of the probabilities.
"""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from colonnade.agents.learners import Learner
from colonnade.protocol.session.job import Job, Split
from colonnade.protocol.session.registry import make_protocol
from colonnade.protocol.training.driver import simulate

pytestmark = pytest.mark.exhaustive

AGENTS = 4
TARGETS = {
    "power_plant": ("PE", 0),
    "churn": ("churn", 2),
    "spambase": ("spam", 2),
    "bike_hourly": ("cnt", 0),
}
# The best agent's error and the pooled one, from a separate implementation on other splits.
ENDS = {"power_plant": (0.081, 0.028), "churn": (0.684, 0.336), "bike_hourly": (0.360, 0.043)}
NETWORK_TABLES = ("power_plant", "churn", "spambase")


@dataclass(frozen=True, eq=False)
class Case:
    X: pd.DataFrame
    y: np.ndarray  # standardized values, or 0 and 1
    classes: int
    train: np.ndarray
    test: np.ndarray
    seed: int

    @classmethod
    def read(cls, folder: Path, table: str, seed: int) -> "Case":
        X, (target, classes) = pd.read_csv(folder / f"{table}.csv"), TARGETS[table]
        y = pd.factorize(X.pop(target), sort=True)[0] if classes else X.pop(target).to_numpy(float)
        train, test = train_test_split(np.arange(len(y)), test_size=0.2, random_state=seed)
        return cls(X, y if classes else (y - y[train].mean()) / y[train].std(), classes, train, test, seed)

    def error(self, scores: np.ndarray) -> float:
        known = self.y[self.test]
        return float(np.square(scores - known).sum() / np.square(self.y[self.train].mean() - known).sum())

    def of_protocol(self, name: str) -> float:
        blocks = [self.X[names] for names in np.array_split(self.X.columns, AGENTS)]
        rows = np.r_[self.train, self.test]
        trained = simulate(
            Job(make_protocol(name, {}), seed=self.seed),
            [Learner()] * AGENTS,
            Split.last_rows(self.y[rows], len(self.train), self.classes),
            [block.iloc[rows] for block in blocks],
        )
        return self.error(trained.result.evaluation.prediction.scores[:, 0])

    def of_mlp(self) -> float:
        X = pd.get_dummies(self.X).to_numpy(float)
        X = StandardScaler().fit(X[self.train]).transform(X)
        model = (MLPClassifier if self.classes else MLPRegressor)(random_state=self.seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), threadpool_limits(1):
            model.fit(X[self.train], self.y[self.train])
        return self.error(
            model.predict_proba(X[self.test])[:, 1] if self.classes else model.predict(X[self.test])
        )


def cases(shared_table, table):
    return [Case.read(shared_table(table).parent, table, seed) for seed in (0, 1)]


@pytest.mark.parametrize("table", ENDS)
def test_trees_close_most_of_the_gap(shared_table, table):
    errors = [
        [case.of_protocol(name) for name in ("trees", "solo", "pooled")]
        for case in cases(shared_table, table)
    ]
    print(table, "trees, solo and pooled, by seed:", np.round(errors, 4).tolist())
    error, *ends = np.mean(errors, axis=0)
    for worst, best in (ends, ENDS[table]):
        assert (worst - error) / (worst - best) >= 0.85


@pytest.mark.parametrize("table", NETWORK_TABLES)
def test_splitnet_matches_a_network_on_pooled_columns(shared_table, table):
    errors = [(case.of_protocol("splitnet"), case.of_mlp()) for case in cases(shared_table, table)]
    print(table, "splitnet and MLP, by seed:", np.round(errors, 4).tolist())
    error, mlp = np.mean(errors, axis=0)
    assert error <= 1.1 * mlp
