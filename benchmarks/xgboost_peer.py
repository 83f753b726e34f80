"""XGBoost's column split beside `frugal`: counted on the loopback of a new network namespace."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

PARAMETERS, TREES, PARTIES = {"max_depth": 6, "eta": 0.1, "tree_method": "hist", "nthread": 1}, 200, 4
OVER_TCP = "MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp FI_TCP_IFACE=lo"


def isolated(command: list[str], environment: dict[str, str]) -> tuple[float, int]:
    """The seconds that it takes, and the bytes on its loopback."""
    script = f'ip link set lo up && {OVER_TCP} "$@" >&2 && grep lo: /proc/self/net/dev'
    line, began = ["unshare", "-rn", "sh", "-c", script, "sh", *command], time.perf_counter()
    done = subprocess.run(line, env=environment, capture_output=True, text=True, check=True)
    return time.perf_counter() - began, int(done.stdout.split(":")[1].split()[0])


def compare(table: Path, folder: Path, colonnade: list[str], environment: dict[str, str]) -> np.ndarray:
    """Seconds and bytes of training, as medians of three turns, and the RMSE: XGBoost's above `frugal`'s."""
    import pandas as pd

    rows, target = pd.read_csv(table).sample(frac=1, random_state=0), "median_house_value"
    test, train = rows[: len(rows) // 5], rows[len(rows) // 5 :]
    test.to_csv(folder / "test.csv", index=False), train.to_csv(folder / "train.csv", index=False)
    X = rows.drop(columns=target).apply(lambda own: own if own.dtype.kind in "if" else own.factorize()[0])
    blocks = np.array_split(X.to_numpy(float), PARTIES, axis=1)
    np.savez(file := folder / "rows.npz", *blocks, y=rows[target].to_numpy(), tested=len(test))
    flags = f"--target {target} --agents {PARTIES} --protocol frugal --budget 10kB --test-size 0 --no-monitor"
    ours, theirs = (
        [*colonnade, "run", str(folder / "train.csv"), *flags.split()],
        [sys.executable, __file__, str(file)],
    )
    turns = [[isolated(line, environment) for line in (theirs, ours)] for _ in range(3)]
    isolated(theirs, environment | {"ERROR_FILE": str(folder / "rmse")})
    isolated([*ours, "--test", str(folder / "test.csv"), "--out", str(folder / "run")], environment)
    errors = (
        (folder / "rmse").read_text(),
        json.loads((folder / "run/summary.json").read_text())["metrics"]["rmse"],
    )
    return np.column_stack([np.median(turns, axis=0), np.array(errors, float)])


def party(file: str, tracker: str = "", rank: str = "") -> None:
    """Without a rank, this starts the parties."""
    import xgboost

    if not rank:
        (server := xgboost.RabitTracker(PARTIES, "127.0.0.1", sortby="task")).start()
        command = [sys.executable, __file__, file, json.dumps(server.worker_args())]
        sys.exit(max(each.wait() for each in [subprocess.Popen([*command, str(n)]) for n in range(PARTIES)]))
    arrays, by_column = np.load(file), {"data_split_mode": xgboost.core.DataSplitMode.COL, "nthread": 1}
    (test, train), (truth, y) = (np.split(arrays[name], [arrays["tested"]]) for name in (f"arr_{rank}", "y"))
    with xgboost.collective.CommunicatorContext(**json.loads(tracker), dmlc_task_id=rank):
        model = xgboost.train(PARAMETERS, xgboost.DMatrix(train, y, **by_column), TREES)
        if out := os.environ.get("ERROR_FILE"):
            misses = model.predict(xgboost.DMatrix(test, **by_column)) - truth
            Path(out).write_text(str(np.sqrt(np.square(misses).mean())))


if __name__ == "__main__":
    party(*sys.argv[1:])
