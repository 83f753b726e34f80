"""`frugal` on tables that it was not developed on, for docs/frugal.md. Prints a Markdown table."""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

from colonnade.experiments.run.training import run_study
from colonnade.experiments.study.schema import open_study

SEEDS = range(3)
BUDGETS: list[dict[str, str]] = [{"budget": "1kB"}, {"budget": "10kB"}, {"budget": "100kB"}, {}]
TABLES: dict[str, dict[str, Any]] = {
    "credit_default": {"target": "default", "task": "classification", "drop": ["ID"]},
    "wine_quality_white": {"target": "quality", "task": "regression"},
    "qsar_biodegradation": {"target": "class", "task": "classification"},
    "abalone": {"target": "rings", "task": "regression"},
    "breast_cancer_wisconsin": {"target": "class", "task": "classification", "drop": ["sample_code_number"]},
}


def error(data: Path, table: str, **settings: Any) -> float:
    """The MSE or the Brier score, as a mean over the seeds."""
    study = open_study(str(data / f"{table}.csv"))
    common = TABLES[table] | {"agents": 4, "monitor": False} | settings
    metric = "mse" if common["task"] == "regression" else "brier"
    summaries = [run_study(study.override(common | {"seed": seed})) or {} for seed in SEEDS]
    return fmean(summary["metrics"][metric] for summary in summaries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public tables")
    data = parser.parse_args().data
    print("| Table | `solo` | `pooled` | 1 kB | 10 kB | 100 kB | No budget |\n|---|--:|--:|--:|--:|--:|--:|")
    for table in TABLES:
        solo, pooled = (error(data, table, protocol=name) for name in ("solo", "pooled"))
        errors = [error(data, table, protocol="frugal", **budget) for budget in BUDGETS]
        gaps = " | ".join(f"{100 * (solo - each) / (solo - pooled):.0f}" for each in errors)
        print(f"| {table} | {solo:.4f} | {pooled:.4f} | {gaps} |", flush=True)


if __name__ == "__main__":
    main()
