"""The figures of docs/privacy.md: python benchmarks/privacy.py --data DIR [noise] [exposure] [alignment]"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from colonnade.experiments.run.training import run_study
from colonnade.experiments.study.schema import open_study

SEEDS = range(3)
IDS = 100_000
TABLES = {
    "credit_default": {"target": "default", "drop": ["ID"]},
    "power_plant": {"target": "PE"},
    "california_housing": {"target": "median_house_value"},
}


def run(data: Path, table: str, **settings: Any) -> dict[str, Any]:
    common = {"agents": 4, "labels_at": "fusion", "monitor": False}
    return run_study(open_study(str(data / f"{table}.csv")).override(TABLES[table] | common | settings)) or {}


def noise(data: Path) -> None:
    for table, metrics in (("credit_default", ("auc", "brier")), ("power_plant", ("r2",))):
        for epsilon in (None, 4, 2, 1):
            runs = [run(data, table, protocol="stacking", label_epsilon=epsilon, seed=seed) for seed in SEEDS]
            means = {name: f"{np.mean([r['metrics'][name] for r in runs]):.4f}" for name in metrics}
            print(table, "ε", epsilon, means, "label bytes", runs[0]["label_bytes"], flush=True)


def exposure(data: Path) -> None:
    for settings in (
        {"protocol": "pooled"},
        {"protocol": "boost", "rounds": 3},
        {"protocol": "stacking"},
        {"protocol": "frugal", "budget": "10kB"},
    ):
        found = run(data, "california_housing", audit=True, **settings)["exposure"]
        columns = [score for agent in found["columns"].values() for score in agent.values()]
        print(
            settings, "columns", np.percentile(columns, [0, 50, 100]), "labels", max(found["labels"].values())
        )
    for epsilon in (None, 2):
        found = run(data, "credit_default", protocol="boost", rounds=2, audit=True, label_epsilon=epsilon)
        print("boost on credit_default, ε", epsilon, "labels", found["exposure"]["labels"], flush=True)


def alignment(data: Path) -> None:
    """The label holder and two agents, each of which shares nine tenths of its IDs with the holder."""
    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        for party, start in (("labels", 0), ("a", IDS // 10), ("b", -IDS // 10)):
            ids = [f"C{number:09}" for number in random.permutation(IDS) + start + IDS]
            pd.DataFrame({"id": ids, party: random.normal(size=IDS)}).to_csv(
                folder / f"{party}.csv", index=False
            )
        study = '[data]\nlabels = "labels.csv"\ntarget = "labels"\nid = "id"\nlearner = "linear"\n'
        (folder / "study.toml").write_text(study + '[[agent]]\nfile = "a.csv"\n[[agent]]\nfile = "b.csv"\n')
        for method in ("ids", "psi"):
            began, settings = (
                time.process_time(),
                {"align": method, "protocol": "averaging", "monitor": False},
            )
            found = run_study(open_study(str(folder / "study.toml")).override(settings)) or {}
            seconds = time.process_time() - began
            print(
                method, found["rows"], found["bytes_apart"], f"{seconds:.0f} s of processor time", flush=True
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (noise, exposure, alignment)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.data)
