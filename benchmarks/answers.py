"""Intervals and drift on every public table: python benchmarks/answers.py --data DIR [--table NAME]...

A table is shuffled, and a quarter of it is new. MAPIE calibrates its split interval on those very rows.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from mapie.regression import SplitConformalRegressor
from sklearn.linear_model import LinearRegression

from colonnade import open_run
from colonnade.experiments.benchmark import studies
from colonnade.experiments.run.training import train
from colonnade.experiments.study.resolve import open_study
from colonnade.experiments.tables import read_table
from colonnade.protocol.predict.drift import Drift
from colonnade.settings import ReadOptions

TABLES = studies.tables()
METHODS: dict[str, Any] = {"default": {}, "frugal": {"protocol": "frugal", "budget": "10kB"}}
STREAMS, STREAM_ROWS, FEWEST_ROWS = 50, 5000, 1000


def trained(name: str, rows: pd.DataFrame, method: str, data: Path, folder: Path) -> Any:
    rows.to_csv(folder / "rows.csv", index=False)
    keys = (
        TABLES[name].section(data) | METHODS[method] | {"split": "random", "test_size": 0, "monitor": False}
    )
    del keys["table"]
    study = open_study(str(folder / "rows.csv")).override(keys if "agent" in keys else {"agents": 4} | keys)
    train(study, folder / "run", overwrite=True)
    return open_run(folder / "run")


def watched(run: Any, rows: pd.DataFrame) -> tuple[pd.DataFrame, Any]:
    """The answers, and a function that shows what the agents sent for some of the rows to a fresh watch."""
    with patch.object(Drift, "see", autospec=True) as see:
        answers = run.predict(rows)

    def found(some: np.ndarray) -> dict[int, int]:
        drift = Drift()
        for (_, consensus, outputs, heard, _), _ in see.call_args_list:
            drift.see(
                consensus, {i: own[some] for i, own in outputs.items()}, heard[some], np.arange(len(some)) + 1
            )
        return drift.found

    return answers, found


def shuffled(name: str, method: str, data: Path, folder: Path) -> dict[str, float]:
    rows = read_table(TABLES[name].file(data), ReadOptions()).raw().sample(frac=1, random_state=0)
    run, new = trained(name, rows[len(rows) // 4 :], method, data, folder), rows[: len(rows) // 4]
    (answers, found), random = watched(run, new), np.random.default_rng(0)
    streams = (random.choice(len(new), STREAM_ROWS, len(new) < STREAM_ROWS) for _ in range(STREAMS))
    figures = {"false alarms": float(sum(bool(found(some)) for some in streams))}
    if len(new) < FEWEST_ROWS:
        return figures
    agents = [agent["name"] for agent in run.summary["agents"]]
    lacking = [(), *agents]
    whole, *others = (run.evaluate(new, interval=0.9, without=own)["value"] for own in lacking)
    figures["real targets" if "rmse" in whole else "classes"] = whole["coverage"]
    figures["without one agent"] = min(own["coverage"] for own in others)
    if "rmse" in whole:
        said, labels = answers[["prediction"]], new[run.summary["target"]].astype(float)
        same = LinearRegression().fit(said, said["prediction"])
        ends = SplitConformalRegressor(same, 0.9).conformalize(said, labels).predict_interval(said)[1]
        figures["width over MAPIE's"] = whole["width"] / np.diff(ends, axis=1).mean()
    return figures


def gas(method: str, data: Path, folder: Path) -> None:
    """Trained on batches 1 to 3. The error is that of the last 50 rows, against one in fifty."""
    rows = pd.read_csv(TABLES["gas_drift"].file(data))
    run, new = trained("gas_drift", rows[rows["batch"] <= 3], method, data, folder), rows[rows["batch"] > 3]
    answers, found = watched(run, new)
    alarm = next(count for count in range(10, len(new), 10) if found(np.arange(count)))
    doubled = ((answers["prediction"] != new["gas"]).rolling(50).sum() > 2).argmax() + 1
    print(
        method, f"notes at row {alarm} a drift from {found(np.arange(alarm))}; the error doubles at {doubled}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public tables")
    parser.add_argument("--table", action="append", choices=TABLES)
    parser.add_argument("--method", action="append", choices=METHODS)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        for method in given.method or METHODS:
            results = {
                name: shuffled(name, method, given.data, Path(scratch)) for name in given.table or TABLES
            }
            table = pd.DataFrame(results).T
            print(
                method, pd.concat([table, table.agg(["min", "mean", "max"])]).round(3).to_string(), flush=True
            )
            gas(method, given.data, Path(scratch))
