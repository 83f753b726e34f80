"""The protocols' accuracy against their targets, as Markdown tables. Exits with 1 if a target is missed.

    python benchmarks/accuracy.py --data DIR

Without `--data` only the Friedman problems run. Every run is in one process, whose models and ledger are
those of MPI.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from colonnade.experiments.run.training import run_study
from colonnade.experiments.study.schema import open_study

REGRESSION = {
    "california_housing": "median_house_value",
    "concrete": "compressive_strength",
    "power_plant": "PE",
    "abalone": "rings",
    "wine_quality_white": "quality",
}
TARGETS = REGRESSION | {"spambase": "spam"}
BOTH = ("concrete", "spambase")
COMPARED: list[tuple[dict[str, Any], tuple[str, ...]]] = [
    *(({"protocol": name}, BOTH) for name in ("solo", "averaging", "stacking")),
    ({"protocol": "crowd"}, ("spambase",)),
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

    def runs(self, table: str, **settings: Any) -> list[dict[str, Any]]:
        """A summary for each seed."""
        if self.data and table in TARGETS:
            task = "regression" if table in REGRESSION else "classification"
            source, settings = (
                str(self.data / f"{table}.csv"),
                settings | {"target": TARGETS[table], "agents": 4, "task": task},
            )
        else:
            source, settings = table, settings | {"agents": 5}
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


@cache
def _run(source: str, settings: tuple[tuple[str, Any], ...], seed: int) -> dict[str, Any]:
    study = open_study(source).override(dict(settings, seed=seed, transport="local", monitor=False))
    return run_study(study) or {}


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
    options = parser.parse_args()
    if options.data and (lacking := [t for t in TARGETS if not (options.data / f"{t}.csv").is_file()]):
        parser.error(f"{options.data} has no {lacking[0]}.csv")
    bench, missed = Bench(options.data, options.seeds), False
    _print("Table", "Settings", "Measure", "At most", "Measured", header=True)
    for rows in (bench.friedman(), bench.tables() if bench.data else ()):
        for row in rows:
            missed |= row.measured > row.target
            measured = f"{row.measured:.5f}" if row.target < 0.1 else f"{row.measured:.3f}"
            _print(*row[:3], f"{row.target:g}", measured + " **missed**" * (row.measured > row.target))
    if bench.data:
        print()
        _print("Settings", "concrete: MSE over variance", "bytes", "spambase: error", "bytes", header=True)
        for cells in bench.comparison():
            _print(*cells)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
