"""The files that `speed.toml` names. Each function fills a new folder, and returns a command's words."""

from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from colonnade.cli import dispatch


def _table(rows: int, columns: int) -> pd.DataFrame:
    """Independent normal columns, and `y`: their sum at unit variance, with noise of 0.3."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns))
    return pd.DataFrame(X).add_prefix("x").assign(y=X.sum(1) / columns**0.5 + random.normal(0, 0.3, rows))


def _saved(table: pd.DataFrame, folder: Path) -> str:
    pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), folder / "table.csv")
    return str(folder / "table.csv")


def normal(data: Path, folder: Path, rows: str, columns: str) -> str:
    return f"{_saved(_table(int(rows), int(columns)).round(4), folder)} --target y"


def split(data: Path, folder: Path, rows: str, columns: str) -> str:
    dispatch(f"split {normal(data, folder, rows, columns)} --agents 4 --out {folder}/parties".split())
    return f"{folder}/parties/study.toml"


def parties(data: Path, folder: Path, rows: str) -> str:
    table = _table(int(rows), 16).round(4).assign(id=np.arange(int(rows)))
    table[["id", "y"]].to_parquet(folder / "labels.parquet")
    study = '[data]\nlabels = "labels.parquet"\ntarget = "y"\nid = "id"\n'
    for party in range(4):
        own = table[["id", *table.columns[4 * party : 4 * party + 4]]]
        own.sample(frac=1, random_state=party).to_parquet(folder / f"{party}.parquet")
        study += f'[[agent]]\nfile = "{party}.parquet"\n'
    (folder / "study.toml").write_text(study)
    return f"{folder}/study.toml"


def logs(data: Path, folder: Path, readings: str) -> str:
    """Four sensors that are read each second, on clocks that are a little off, and a label every ten."""
    table, random = _table(int(readings) // 4, 4).round(4), np.random.default_rng(0)
    study = '[data]\nlabels = "y.csv"\ntarget = "y"\nid = "time"\nalign = "time"\n'
    for name in table:
        off = random.integers(-80, 80, len(table)) * (name != "y")
        times = np.datetime_as_string(np.datetime64("2024-01-01", "ms") + 1000 * table.index.to_numpy() + off)
        own = pd.DataFrame({"time": times, name: table[name]})
        own[:: 10 if name == "y" else 1].to_csv(folder / f"{name}.csv", index=False)
        study += f'[[agent]]\nfile = "{name}.csv"\n' * (name != "y")
    (folder / "study.toml").write_text(study)
    return f"{folder}/study.toml"


def text(data: Path, folder: Path, rows: str) -> str:
    random = np.random.default_rng(0)
    codes, effects = random.integers(2000, size=(10, int(rows))), random.normal(size=(10, 2000))
    table = pd.DataFrame(np.char.add("kind ", codes.T.astype(str))).add_prefix("c")
    table["y"] = np.take_along_axis(effects, codes, axis=1).sum(axis=0) + random.normal(size=len(table))
    return f"{_saved(table, folder)} --target y"


def two(data: Path, folder: Path, _: str) -> str:
    table = pd.read_csv(data / "body_sensors.csv")
    return _saved(table.assign(activity=pd.factorize(table["activity"], sort=True)[0] % 2), folder)


def sweep(data: Path, folder: Path, seeds: str) -> str:
    lists = f"alpha = [10, 50]\nseed = {list(range(int(seeds)))}\n"
    (folder / "study.toml").write_text(f'[data]\ntable = "friedman1"\n[sweep]\n{lists}')
    return f"{folder}/study.toml"


def run(data: Path, folder: Path, protocol: str) -> str:
    flags = f"--target median_house_value --agents 4 --protocol {protocol} --transport local --out {folder}"
    dispatch(["run", str(data / "california_housing.csv"), *flags.split()])
    return str(folder)


def rows(data: Path, folder: Path, count: str) -> str:
    header, *lines = (data / "california_housing.csv").read_text().splitlines(keepends=True)
    (folder / "rows.csv").write_text(header + "".join(islice(cycle(lines), int(count))))
    return f"{folder}/rows.csv"
