"""The guard's figures in docs/predicting.md: python benchmarks/guard.py --data DIR [--protocol NAME]

Each line streams the test rows with one agent stuck, and compares that with leaving the agent out.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import colonnade

STUCK_AT = (0, 200, 500, 999)
AIR, BODY = "beijing_air", "body_sensors"
TARGETS = {AIR: ("pm25_in_6h", "time"), BODY: ("activity", "person")}


def trained(data: Path, table: str, folder: Path, protocol: str, seed: int) -> tuple[Path, pd.DataFrame]:
    """A run on the first four fifths of the hours, or all but two people, and the other rows."""
    rows, (target, order) = pd.read_csv(data / f"{table}.csv"), TARGETS[table]
    tested = rows.index >= 0.8 * len(rows) if table == AIR else rows[order].isin(rows[order].unique()[-2:])
    rows[~tested].drop(columns=order).to_csv(file := folder / f"{table}.csv", index=False)
    flags = f"--target {target} --partition prefix --protocol {protocol} --learner linear --seed {seed}"
    flags += " --test-size 0 --transport local --no-monitor"
    command = [sys.executable, "-m", "colonnade", "run", file, *flags.split(), "--out", folder / table]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder / table, rows[tested].drop(columns=order)


def score(answers: pd.DataFrame, truth: pd.Series) -> float:
    """The RMSE, or the share of wrong classes."""
    said, known = answers["prediction"].to_numpy(), truth.to_numpy()
    return float(
        np.sqrt(np.mean(np.square(said - known))) if known.dtype.kind == "f" else np.mean(said != known)
    )


def streamed(run: Path, rows: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The answers, and the agents that the guard named."""
    stored = colonnade.open_run(run)
    with stored.stream() as stream:
        answers = pd.DataFrame([stream.predict(row) for row in rows.to_dict("records")])
    notes = " ".join(note for note in stream.summary["notes"] if "guard" in note)
    return answers, [agent["name"] for agent in stored.summary["agents"] if agent["name"] in notes]


def breakages(table: str, rows: pd.DataFrame, agent: str) -> Iterator[tuple[str, pd.DataFrame]]:
    if table == AIR:
        yield from ((f"PM2.5 at {value}", rows.assign(**{f"{agent}_pm25": value})) for value in STUCK_AT)
    else:
        own = rows.filter(like=f"{agent}_").iloc[0]
        yield "at its first reading", rows.assign(**own)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--protocol", default="frugal")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", help="the agents to break; by default each in turn")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for table, (target, _) in TARGETS.items():
        with tempfile.TemporaryDirectory() as folder:
            run, rows = trained(given.data, table, Path(folder), given.protocol, given.seed)
            stored, truth = colonnade.open_run(run), rows.pop(target)
            answers, named = streamed(run, rows)
            unguarded = score(stored.predict(rows), truth)
            print(f"{table}, sound: {unguarded:.4g}, guarded {score(answers, truth):.4g}, named {named}")
            for agent in (agent["name"] for agent in stored.summary["agents"]):
                if given.only is not None and agent not in given.only:
                    continue
                without = score(stored.predict(rows, without=agent), truth)
                for how, broken in breakages(table, rows, agent):
                    answers, named = streamed(run, broken)
                    print(
                        f"  {agent} {how}: {score(stored.predict(broken), truth):.4g}, guarded "
                        f"{score(answers, truth):.4g}, left out {without:.4g}, named {named}",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
