"""Whether `splitnet` and `trees` are at full strength with default settings. Exits with 1 if not.

    python benchmarks/rivals.py --data DIR

Four agents hold contiguous blocks of columns, and each seed is one 80/20 split. An error is the squared
error over a constant's; for classes, that of the probabilities.
"""

import argparse
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from colonnade.agents.learners import Learner
from colonnade.protocol.session.job import Job, Split
from colonnade.protocol.session.registry import make_protocol
from colonnade.protocol.training.driver import simulate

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


def judge_trees(table: str, cases: list[Case]) -> tuple[str, bool]:
    error, alone, pooled = (
        np.mean([c.of_protocol(name) for c in cases]) for name in ("trees", "solo", "pooled")
    )
    here, elsewhere = ((worst - error) / (worst - best) for worst, best in ((alone, pooled), ENDS[table]))
    line = f"{error:.4f}, solo {alone:.4f}, pooled {pooled:.4f}: {here:.0%} of the gap"
    return f"{line}, and {elsewhere:.0%} of the fixed one", min(here, elsewhere) >= 0.85


def judge_splitnet(table: str, cases: list[Case]) -> tuple[str, bool]:
    error, mlp = np.mean([(case.of_protocol("splitnet"), case.of_mlp()) for case in cases], axis=0)
    return f"{error:.4f}, MLP {mlp:.4f}: {error / mlp - 1:+.0%}", error <= 1.1 * mlp


def main() -> int:
    checks = {"trees": (judge_trees, ENDS), "splitnet": (judge_splitnet, NETWORK_TABLES)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the tables' folder")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1], metavar="N")
    parser.add_argument("--rivals", nargs="+", choices=checks, default=list(checks))
    given, verdicts = parser.parse_args(), []
    if missing := [f"{table}.csv" for table in TARGETS if not (given.data / f"{table}.csv").is_file()]:
        parser.error(f"{given.data} lacks {', '.join(missing)}; name the folder with --data")
    for rival in given.rivals:
        judge, tables = checks[rival]
        for table in tables:
            line, holds = judge(table, [Case.read(given.data, table, seed) for seed in given.seeds])
            print(f"{rival} on {table}: {line}{'' if holds else ' (MISSED)'}", flush=True)
            verdicts.append(holds)
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
