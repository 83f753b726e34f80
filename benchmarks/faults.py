"""What failures cost on the two sensor tables: crashed agents, lost frames, and one slow agent.

python benchmarks/faults.py --data DIR [--learner lightgbm] [--budget 20kB] [--table NAME]
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from colonnade.agents.caches import FitCache
from colonnade.experiments.run.training import train
from colonnade.experiments.study.resolve import open_study

TABLES = {  # the target, the column that splits the rows, and the error that is compared
    "beijing_air": ("pm25_in_6h", "time:time", "mse"),
    "body_sensors": ("activity", "group:person", "brier"),
}
PROTOCOLS = ("averaging", "stacking", "boost", "icoa", "crowd", "frugal")
ROUNDS = 10


class Remembered(FitCache):
    """Fits that the runs share, which changes no result and no virtual time."""

    def __init__(self) -> None:
        self.fits: dict[str, Any] = {}

    def recall(self, key: str, fit: Callable[[], Any]) -> Any:
        if key not in self.fits:
            self.fits[key] = fit()
        return self.fits[key]


def measure(table: Path, protocol: str, **common: Any) -> str:
    target, split, metric = TABLES[table.stem]
    columns: dict[str, list[str]] = {}
    for name in pd.read_csv(table, nrows=0).columns.drop([target, split.partition(":")[2]]):
        columns.setdefault(name.partition("_")[0], []).append(name)
    caches = {name: Remembered() for name in columns}

    def run(without: set[str] | None = None, **settings: Any) -> dict[str, Any]:
        names = [name for name in columns if name not in (without or ())]
        settings |= {"agent": [{"name": name, "columns": columns[name]} for name in names]}
        settings |= {"target": target, "split": split, "protocol": protocol, "rounds": ROUNDS}
        settings |= {"task": "regression" if metric == "mse" else "classification", "monitor": False}
        study = open_study(str(table)).override(settings | common)
        summary = train(study, caches=[caches[name] for name in names])
        assert summary is not None
        return summary

    def ratio(one: dict[str, Any], other: dict[str, Any]) -> str:
        return f"{one['metrics'][metric] / other['metrics'][metric]:.3f}"

    clean, lossy = run(fault=["loss:0"]), run(fault=["loss:0.1"])
    crashed = run(fault=[f"crash:0.25:{int(protocol != 'averaging')}"])
    smaller = run({lost["name"] for lost in crashed["lost"]})
    # The patience is what one round of the healthy run took.
    slow, patience = (
        [f"slow:{next(iter(columns))}:100"],
        clean["network"]["virtual_seconds"] / clean["rounds"],
    )
    waiting, hasty = (
        run(fault=slow, patience=wait)["network"]["virtual_seconds"] for wait in (None, patience)
    )
    cells = (
        *(table.stem, f"`{protocol}`", len(crashed["lost"]), ratio(crashed, smaller)),
        *(ratio(lossy, clean), f"{lossy['cost'] / clean['cost']:.2f}", f"{waiting / hasty:.1f}"),
    )
    return "| " + " | ".join(map(str, cells)) + " |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--learner", default="linear")
    parser.add_argument("--budget")
    parser.add_argument("--table", choices=TABLES, action="append")
    parser.add_argument("--protocol", choices=PROTOCOLS, action="append")
    given = parser.parse_args()
    print("| Table | Protocol | Crashed | Error | Error under loss | Bytes under loss | Time saved |")
    for name in given.table or TABLES:
        for protocol in given.protocol or PROTOCOLS:
            if protocol != "crowd" or name == "body_sensors":  # it only classifies
                row = measure(
                    given.data / f"{name}.csv", protocol, learner=given.learner, budget=given.budget
                )
                print(row, flush=True)
