"""The protocols' accuracy against their targets, as Markdown tables. Exits with 1 if a target is missed.

    python benchmarks/accuracy.py --data DIR

Without `--data` only the made-up tables run. Every run is in one process, whose models and ledger are
those of MPI.
"""

import argparse
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from colonnade.experiments.run.training import train
from colonnade.experiments.study.resolve import open_study

REGRESSION = {
    "california_housing": "median_house_value",
    "concrete": "compressive_strength",
    "power_plant": "PE",
    "abalone": "rings",
    "wine_quality_white": "quality",
}
CLASSIFICATION = {
    "spambase": "spam",
    "credit_default": "default",
    "adult": "income",
    "churn": "churn",
    "satellite": "classes",
    "digit_views": "digit",
}
TARGETS = REGRESSION | CLASSIFICATION | {"beijing_air": "pm25_in_6h"}
OWN_SETTINGS: dict[str, dict[str, Any]] = {
    "credit_default": {"agents": 2, "drop": "ID"},
    "beijing_air": {"drop": "time"},
    "rare_class": {"agents": 2},
    "sum_of_40": {"agents": 40},
    "sum_of_200": {"agents": 200},
}
BY_PREFIX = ("digit_views", "beijing_air")  # an agent for each prefix of the columns' names
PARTS = ("friedman", "tables", "agents", "classifier", "comparison")
BOTH = ("concrete", "spambase")
COMPARED: list[tuple[dict[str, Any], tuple[str, ...]]] = [
    *(({"protocol": name}, BOTH) for name in ("solo", "averaging", "stacking")),
    ({"protocol": "crowd"}, ("spambase",)),
    ({"protocol": "graded-crowd"}, ("spambase",)),
    ({"protocol": "refit"}, ("concrete",)),
    ({"protocol": "icoa"}, BOTH),
    ({"protocol": "icoa", "codec": "q4"}, ("concrete",)),
]


class Row(NamedTuple):
    table: str
    settings: str
    measure: str
    target: float  # the most allowed
    measured: float


@dataclass(frozen=True)
class Bench:
    data: Path | None
    seeds: Sequence[int]
    scratch: Path  # for the made-up tables

    def runs(self, table: str, **settings: Any) -> list[dict[str, Any]]:
        """A summary for each seed."""
        if table.startswith("friedman"):
            source, settings = table, settings | {"agents": 5}
        else:
            path = (self.data if self.data and table in TARGETS else self.scratch) / f"{table}.csv"
            if not path.exists():
                made_up(table).to_csv(path, index=False)
            source, target = str(path), TARGETS.get(table, "y")
            task = "classification" if table in CLASSIFICATION or "class" in table else "regression"
            agents = {"agent": _by_prefix(path, target)} if table in BY_PREFIX else {"agents": 4}
            settings |= {"target": target, "task": task} | agents | OWN_SETTINGS.get(table, {})
        return [_run(source, tuple(sorted(settings.items())), seed) for seed in self.seeds]

    def errors(self, table: str, **settings: Any) -> list[float]:
        return [summary["test_error"] for summary in self.runs(table, **settings)]

    def friedman(self) -> Iterator[Row]:
        cases: list[tuple[int, dict[str, Any], float]] = [
            *((n, {"learner": "tree"}, most) for n, most in enumerate((0.0047, 0.0095, 0.0086), 1)),
            *(
                (1, {"learner": "poly4", "alpha": alpha}, most)
                for alpha, most in ((10, 0.0045), (50, 0.0052), (200, 0.0077), (800, 0.0098))
            ),
            *(
                (n, {"learner": "poly4", "alpha": 10, "combiner": "crowd"}, most)
                for n, most in enumerate((0.0019, 0.0005, 0.0025), 1)
            ),
            (1, {"protocol": "frugal", "learner": "spline", "budget": "5kB"}, 0.0004),
        ]
        for number, settings, most in cases:
            table = f"friedman{number}"
            yield Row(table, _flags(settings), "MSE, worst seed", most, max(self.errors(table, **settings)))

    def tables(self) -> Iterator[Row]:
        def against_best(table: str, most: float, **settings: Any) -> Row:
            ratio = mean(self.errors(table, **settings)) / mean(self.errors(table, protocol="solo"))
            return Row(table, _flags(settings), "error over the best agent's", most, ratio)

        yield against_best("california_housing", 0.85, protocol="icoa", alpha=10)
        for table in REGRESSION:
            yield against_best(table, 1, protocol="icoa")
        for table in REGRESSION:
            alone = {"learner": "poly4", "alpha": 10}
            both = alone | {"combiner": "crowd"}
            ratio = mean(self.errors(table, **both)) / mean(self.errors(table, **alone))
            yield Row(table, _flags(both), "error over the weights' alone", 1.02, ratio)
        yield against_best("spambase", 1, protocol="crowd")
        bits = max(
            8 * s["bytes"]["train"] / (4 * s["rows"]["train"])
            for s in self.runs("spambase", protocol="crowd")
        )
        yield Row("spambase", "`--protocol crowd`", "bits a row an agent, with headers", 1.02, bits)

    def agents(self) -> Iterator[Row]:
        """ICOA among many agents, and with few bits."""

        def against(table: str, most: float, rival: dict[str, Any], **settings: Any) -> Row:
            ratio = mean(self.errors(table, **settings)) / mean(self.errors(table, **settings | rival))
            return Row(table, _flags(settings), f"error over that with {_flags(rival)}", most, ratio)

        for table in ("sum_of_40", "sum_of_200"):
            yield against(table, 1.1, {"protocol": "boost"}, protocol="icoa", learner="linear")
        for codec in ("q1", "q2", "q3"):
            yield against("skewed", 1.1, {"codec": "f32"}, protocol="icoa", codec=codec)
        if self.data:
            yield against("beijing_air", 1, {"protocol": "solo"}, protocol="icoa")

    def classifier(self) -> Iterator[Row]:
        """The default classifier against stacking."""
        public = ("credit_default", "adult", "churn", "satellite", "digit_views") if self.data else ()
        for table in ("rare_class", "thirty_classes", *public):
            both = [self.runs(table, protocol=name) for name in ("graded-crowd", "stacking")]
            flags = "`--protocol graded-crowd`"
            if table in ("thirty_classes", "satellite", "digit_views"):
                ours, theirs = (mean(s["test_error"] for s in runs) for runs in both)
                noise = math.sqrt(theirs * (1 - theirs) / both[0][0]["rows"]["test"])
                yield Row(
                    table,
                    flags,
                    f"error, where stacking has {theirs:.4f}",
                    max(1.1 * theirs, theirs + noise),
                    ours,
                )
            else:
                ours, theirs = (mean(s["metrics"]["auc"] for s in runs) for runs in both)
                yield Row(table, flags, f"AUC below stacking's {theirs:.3f}", 0.01, theirs - ours)
            ours, theirs = (mean(s["cost"] for s in runs) for runs in both)
            yield Row(table, flags, "bytes over stacking's", 0.25, ours / theirs)

    def comparison(self) -> Iterator[list[str]]:
        for settings, tables in COMPARED:
            cells = [_flags(settings)]
            for table in BOTH:
                if table not in tables:
                    cells += ["", ""]
                    continue
                runs = self.runs(table, **settings)
                error = mean(s["test_error"] / (s["test_variance"] or 1) for s in runs)
                cells += [f"{error:.3f}", f"{mean(s['bytes']['train'] for s in runs):,.0f}"]
            yield cells


def made_up(table: str) -> pd.DataFrame:
    """Normal columns, and the target `y`."""
    random = np.random.default_rng(0)
    if table.startswith("sum_of_"):
        X = random.normal(size=(2000, int(table.removeprefix("sum_of_"))))
        y = X.sum(axis=1) / math.sqrt(X.shape[1]) + 0.3 * random.normal(size=len(X))
    elif table == "skewed":
        X = random.normal(size=(2000, 4))
        y = np.exp(X.sum(axis=1) / 2 + 0.7 * random.normal(size=len(X)))
    elif table == "rare_class":  # about one row in twenty
        X = random.normal(size=(5000, 4))
        y = (0.6 * X.sum(axis=1) + random.logistic(size=len(X)) > 3.5).astype(int)
    else:
        y = random.integers(30, size=3000)
        X = random.normal(size=(30, 12))[y] + 0.7 * random.normal(size=(len(y), 12))
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def _by_prefix(path: Path, target: str) -> tuple[tuple[str, ...], ...]:
    names = [name for name in pd.read_csv(path, nrows=0) if "_" in name and name != target]
    prefixes = dict.fromkeys(name.partition("_")[0] for name in names)
    return tuple(tuple(name for name in names if name.startswith(f"{prefix}_")) for prefix in prefixes)


@cache
def _run(source: str, settings: tuple[tuple[str, Any], ...], seed: int) -> dict[str, Any]:
    study = open_study(source).override(dict(settings, seed=seed, transport="local", monitor=False))
    return train(study) or {}


def _flags(settings: dict[str, Any]) -> str:
    return "`" + " ".join(f"--{key} {value}" for key, value in settings.items()) + "`"


def _print(*cells: str, header: bool = False) -> None:
    print("| " + " | ".join(cells) + " |" + ("\n" + "|---" * len(cells) + "|") * header, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, help=f"a folder with {'.csv, '.join(TARGETS)}.csv")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    if options.data and (lacking := [t for t in TARGETS if not (options.data / f"{t}.csv").is_file()]):
        parser.error(f"{options.data} has no {lacking[0]}.csv")
    with TemporaryDirectory() as scratch:
        parts = [part for part in options.parts if options.data or part not in ("tables", "comparison")]
        return report(Bench(options.data, options.seeds, Path(scratch)), parts)


def report(bench: Bench, parts: list[str]) -> int:
    missed = False
    _print("Table", "Settings", "Measure", "At most", "Measured", header=True)
    for row in (row for part in parts if part != "comparison" for row in getattr(bench, part)()):
        missed |= row.measured > row.target
        measured = f"{row.measured:.5f}" if row.target < 0.1 else f"{row.measured:.3f}"
        _print(*row[:3], f"{row.target:.3g}", measured + " **missed**" * (row.measured > row.target))
    if "comparison" in parts:
        print()
        _print("Settings", "concrete: MSE over variance", "bytes", "spambase: error", "bytes", header=True)
        for cells in bench.comparison():
            _print(*cells)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
