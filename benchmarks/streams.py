"""The figures in docs/streams.md: python benchmarks/streams.py --data DIR

Each line trains on the first four fifths of a table's rows, and answers the rest as a batch and as a stream.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

TABLES = {  # the target, the column of time, how agents share the others, and a stream's bits
    "beijing_air": ("pm25_in_6h", "time", "--partition prefix", 192),
    "road_sensors": ("mean_speed_in_30min", "step", "--agents 207", 480),
}


def colonnade(*words: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "colonnade", *map(str, words), "--transport", "local", "--json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def shown(found: dict[str, Any]) -> str:
    return f"RMSE {found['metrics']['rmse']:.4g} for {found['predict_bits'] / 8:.1f} bytes a row"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="*", default=list(TABLES))
    parser.add_argument("--protocols", nargs="*", default=["stacking", "frugal"])
    parser.add_argument("--learner", default="linear")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    for table in given.tables:
        rows, (target, time, agents, bits) = pd.read_csv(given.data / f"{table}.csv"), TABLES[table]
        with tempfile.TemporaryDirectory() as folder:
            early, late, cut = Path(folder, "early.csv"), Path(folder, "late.csv"), round(0.8 * len(rows))
            rows[:cut].to_csv(early, index=False)
            rows[cut:].to_csv(late, index=False)
            for protocol in given.protocols:
                flags = f"--target {target} --drop {time} {agents} --protocol {protocol} --test-size 0"
                flags += f" --learner {given.learner} --seed {given.seed} --no-monitor"
                colonnade("run", early, *flags.split(), "--out", run := Path(folder, protocol))
                stream = colonnade("evaluate", run, late, "--stream", "--predict-bits", bits)
                print(
                    f"{table}, {protocol}: batch {shown(colonnade('evaluate', run, late))}; stream "
                    f"{shown(stream)}, {stream['bytes']['setup']:,} bytes of handshake, each agent heard "
                    f"within {stream['silent_rows']} rows",
                    flush=True,
                )


if __name__ == "__main__":
    main()
