"""The rows of `speed.py` that ask how a run bears many agents, rows, columns, categories and rounds."""

import resource
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from measuring import COLONNADE, HERE, Row, call, run, side_by_side

TINY = ["friedman1", "--rows=100", "--learner=linear", "--rounds=1"]  # loads all that a run needs


def normal_table(rows: int, columns: int) -> pd.DataFrame:
    """Independent normal columns, and `y`: their sum at unit variance, with noise of 0.3."""
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, columns)).round(4)
    y = X.sum(axis=1) / np.sqrt(columns) + 0.3 * random.normal(size=rows)
    return pd.DataFrame(X).add_prefix("x").assign(y=y.round(4))


def saved(table: pd.DataFrame, path: Path) -> Path:
    pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), path)
    return path


def agents_accuracy(data: Path, scratch: Path) -> Iterator[Row]:
    for agents in (40, 200):
        flags = saved(normal_table(2000, agents), scratch / "normal.csv"), "--target=y", "--learner=linear"
        icoa, frugal, boost = (
            run(*flags, f"--agents={agents}", f"--protocol={name}").summary["test_error"]
            for name in ("icoa", "frugal", "boost")
        )
        yield (
            f"{agents} agents with a normal column each, 2,000 rows, `linear`: `icoa`; `frugal`",
            "within 10% of `boost`'s error",
            f"{icoa / boost - 1:+.1%}; {frugal / boost - 1:+.1%} (`boost`'s MSE is {boost:.4f})",
            max(icoa, frugal) <= 1.1 * boost,
        )


def stations(data: Path, scratch: Path) -> Iterator[Row]:
    flags = data / "beijing_air.csv", "--target=pm25_in_6h", "--drop=time", "--split=time:time", "--agents=12"
    summaries = [run(*flags, f"--protocol={name}").summary for name in ("icoa", "frugal")]
    ratios = [summary["test_error"] / summary["best_agent"]["test_error"] for summary in summaries]
    yield (
        "beijing_air, a station to each of twelve agents, tested on the latest rows: `icoa`; `frugal`",
        "no worse than the best agent",
        "; ".join(f"{ratio - 1:+.1%}" for ratio in ratios),
        max(ratios) <= 1,
    )


def own_columns(data: Path, scratch: Path) -> Iterator[Row]:
    table, parties = saved(normal_table(300_000, 80), scratch / "all.csv"), scratch / "parties"
    call([COLONNADE, "split", str(table), "--target=y", "--agents=4", "--out", str(parties)])
    flags = "--learner=linear", "--alpha=100", "--rounds=2"
    shared = run(table, "--target=y", "--agents=4", *flags, ranks=5).peaks[1:]
    apart = run(parties / "study.toml", *flags, ranks=5).peaks[1:]
    ratio, one, own = max((one / own, one, own) for one, own in zip(shared, apart, strict=True))
    yield (
        "An agent's memory with one CSV file of 300,000 × 80, against a file of only its 20 columns",
        "at most 1.3×",
        f"{ratio:.2f}× ({one:.0f} MB, {own:.0f} MB)",
        ratio <= 1.3,
    )


def million_from_file(data: Path, scratch: Path) -> Iterator[Row]:
    from sklearn.datasets import make_friedman1

    X, y = make_friedman1(1_250_000, 5, noise=1, random_state=0)
    table = saved(pd.DataFrame(X).add_prefix("x").assign(y=y), scratch / "million.csv")
    flags = "--target=y", "--agents=5", "--learner=poly4", "--alpha=100", "--rounds=10", "--set=tolerance=0"
    peak = max(run(table, *flags, "--out", scratch / "million", ranks=6).peaks)
    yield (
        "The million-row run with its table in a CSV file",
        "under 500 MB a rank",
        f"{peak:.0f} MB",
        peak < 500,
    )


def categories(data: Path, scratch: Path) -> Iterator[Row]:
    random = np.random.default_rng(0)
    codes, effects = random.integers(2000, size=(10, 100_000)), random.normal(size=(10, 2000))
    table = pd.DataFrame(
        {f"c{j}": np.char.add("kind ", column.astype(str)) for j, column in enumerate(codes)}
    )
    table["y"] = np.take_along_axis(effects, codes, axis=1).sum(axis=0) + random.normal(size=len(table))
    done = run(saved(table, scratch / "text.csv"), "--target=y", "--out", scratch / "text")
    error = done.summary["test_error"] / table["y"].var()
    yield (
        "A default run on 100,000 rows of ten text columns with 2,000 categories each, all in one process",
        "at most 600 MB",
        f"{done.peaks[0]:.0f} MB; an MSE of {error:.2f} of the variance",
        done.peaks[0] <= 600,
    )


def wide_check(data: Path, scratch: Path) -> Iterator[Row]:
    table = saved(normal_table(1000, 2000), scratch / "columns.csv")
    seconds = run(table, "--target=y", "--check", warm_up=[*TINY, "--check"]).processor
    what = "`--check` on a CSV file of 1,000 rows and 2,000 columns, start-up aside"
    yield what, "at most 2 s", f"{seconds:.1f} s of processor time", seconds <= 2


def endless(data: Path, scratch: Path) -> Iterator[Row]:
    flags = "friedman1", "--learner=linear", "--alpha=10", "--rounds=1000000000", "--budget=20kB"
    seconds = run(*flags, warm_up=TINY).processor
    what = "A whole run with `--rounds 1000000000 --budget 20kB`, start-up aside"
    yield what, "under 1 s", f"{seconds:.2f} s of processor time", seconds < 1


def out_of_memory(data: Path, scratch: Path) -> Iterator[Row]:
    table, limit = scratch / "huge.parquet", 3 * 10**9
    zeros = pa.array(np.zeros(10_000_000))  # 3.2 GB in memory, and next to nothing on disk
    columns = {f"x{j}": zeros for j in range(39)} | {"y": np.arange(len(zeros)) % 99.5}
    pyarrow.parquet.write_table(pa.table(columns), table)
    done = subprocess.run(
        [
            "timeout",
            "600",
            COLONNADE,
            "run",
            str(table),
            "--target=y",
            "--learner=linear",
            "--transport=local",
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)),
        capture_output=True,
        text=True,
    )
    errors = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    named = len(errors) == 1 and table.name in errors[0] and "memory" in errors[0]
    yield (
        "A table of 3.2 GB in 3 GB of address space",
        "one message that names the file",
        f"status {done.returncode}; {len(errors)} message(s), {'naming' if named else 'not naming'} the file",
        named and "Traceback" not in done.stderr,
    )


def five_million(data: Path, scratch: Path) -> Iterator[Row]:
    def measured(rows: int) -> tuple[float, float]:
        folder, table = scratch / f"rows{rows}", normal_table(rows, 16).assign(id=np.arange(rows))
        folder.mkdir()
        table[["id", "y"]].to_parquet(folder / "labels.parquet")
        study = '[data]\nlabels = "labels.parquet"\ntarget = "y"\nid = "id"\n'
        for party in range(4):
            own = table[["id", *table.columns[4 * party : 4 * party + 4]]]
            own.sample(frac=1, random_state=party).to_parquet(folder / f"party{party}.parquet")
            study += f'[[agent]]\nfile = "party{party}.parquet"\n'
        (folder / "study.toml").write_text(study)
        flags = "--protocol=frugal", "--learner=linear", "--budget=100kB", "--out", folder / "run"
        done = run(folder / "study.toml", *flags, ranks=5)
        return done.processor, max(done.peaks)

    (small, _), (large, peak) = measured(500_000), measured(5_000_000)
    yield (
        "5,000,000 rows, a shuffled Parquet file of four columns for each of four parties, "
        "`frugal`, `linear`, 100 kB, over MPI",
        "under 1 GB a rank; at most 12× the time of 500,000",
        f"{peak:.0f} MB; {large / small:.1f}× ({large:.0f} s, {small:.0f} s of processor time)",
        peak < 1000 and large <= 12 * small,
    )


def rounds(data: Path, scratch: Path) -> Iterator[Row]:
    def seconds(count: int) -> float:
        flags = "--protocol=auction:Auction", "--learner=linear", f"--rounds={count}"
        out = tempfile.mkdtemp(dir=scratch)
        return run("friedman1", *flags, "--out", out, warm_up=TINY, path=HERE.parent / "examples").processor

    times = side_by_side(*(partial(seconds, count) for count in (50, 100, 200)))
    yield (
        "The example plug-in for 50, 100 and 200 rounds, `linear`, start-up aside",
        "in proportion: 200 take at most 5× the time of 50",
        f"{times[2] / times[0]:.1f}× ({', '.join(f'{each:.1f} s' for each in times)} of processor time)",
        times[2] <= 5 * times[0],
    )


GROUPS = (
    million_from_file,
    five_million,
    own_columns,
    categories,
    wide_check,
    out_of_memory,
    endless,
    rounds,
    agents_accuracy,
    stations,
)
