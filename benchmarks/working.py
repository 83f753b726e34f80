"""The rows of `speed.py` for a model at work: under the virtual clock, with many classes, and in a stream."""

import os
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
from growth import TINY, normal_table, saved
from measuring import COLONNADE, ONE_THREAD, CommandFailed, Row, measured, run, side_by_side

TIMED_ROWS = 2000


def california(data: Path, *flags: Any) -> list[Any]:
    return [data / "california_housing.csv", "--target=median_house_value", "--agents=4", *flags]


def clock(data: Path, scratch: Path) -> Iterator[Row]:
    """A patience that never runs out starts the clock, and leaves the model as it is."""
    warm_up = ["friedman1", "--rows=200", "--agents=4", "--rounds=1"]

    def seconds(ranks: int, *flags: str) -> float:
        done = run(*california(data, *flags), ranks=ranks, warm_up=warm_up)
        return done.seconds if ranks else done.processor  # a rank's waiting is part of its time

    for ranks, where in ((0, "in one process"), (5, "over MPI")):
        plain, timed = side_by_side(partial(seconds, ranks), partial(seconds, ranks, "--patience=1e9"))
        yield (
            f"What the virtual clock adds to a default run on california_housing, {where}, start-up aside",
            "at most 10%",
            f"{timed / plain - 1:+.0%} on {plain:.1f} s {where}",
            timed <= 1.1 * plain,
        )


def thousand_agents(data: Path, scratch: Path) -> Iterator[Row]:
    tables = {count: saved(normal_table(300, count), scratch / f"{count}.csv") for count in (100, 1000)}
    network = "--graph=grid", "--fault=loss:0.05", "--fault=crash:0.02:1", "--fault=slow:0.1:10"

    def seconds(agents: int, protocol: str) -> float:
        flags = "--target=y", "--learner=linear", f"--protocol={protocol}", "--rounds=2", *network
        return run(tables[agents], f"--agents={agents}", *flags, warm_up=[*TINY, *network]).processor

    for protocol in ("averaging", "boost"):
        few, many = side_by_side(*(partial(seconds, agents, protocol) for agents in tables))
        yield (
            f"`{protocol}` with 1,000 agents against 100, on a grid with loss, crashes and slow agents",
            "at most 15× the time",
            f"`{protocol}` {many:.0f} s, {many / few:.1f}×",
            many <= 15 * few,
        )


def classes(data: Path, scratch: Path) -> Iterator[Row]:
    table = pd.read_csv(data / "body_sensors.csv")
    halves = table.assign(activity=pd.factorize(table["activity"], sort=True)[0] % 2)
    flags = "--target=activity", "--task=classification", "--partition=prefix", "--split=group:person"

    def seconds(file: Path) -> float:
        return run(file, *flags, "--protocol=frugal", warm_up=["iris", "--protocol=frugal"]).processor

    files = data / "body_sensors.csv", saved(halves, scratch / "two.csv")
    many, two = side_by_side(*(partial(seconds, file) for file in files))
    yield (
        "`frugal` on body_sensors: its 19 classes against the same dealt into two, start-up aside",
        "at most 3× the time",
        f"{many:.1f} s, {many / two:.1f}×",
        many <= 3 * two,
    )


def stream(data: Path, scratch: Path) -> Iterator[Row]:
    header, *rows = (data / "california_housing.csv").read_text().splitlines(keepends=True)
    for protocol in ("frugal", "icoa"):
        run(*california(data, f"--protocol={protocol}", "--out", scratch / protocol))
        alone, ranks = (
            1000 * median(_waits(scratch / protocol, transport, header, rows[:TIMED_ROWS]))
            for transport in ("local", "mpi")
        )
        yield (
            f"A row of a stream, from pipe to pipe: `{protocol}`, four agents; in one process, and over MPI",
            "a median of at most 2 ms and 5 ms",
            f"`{protocol}` {alone:.1f} ms, {ranks:.1f} ms",
            alone <= 2 and ranks <= 5,
        )


def _waits(folder: Path, transport: str, header: str, rows: list[str]) -> list[float]:
    """For each row, the seconds from writing it to reading its answer. The next is written only then."""
    line = ["timeout", "600", COLONNADE, "predict", str(folder), "-", "--stream", f"--transport={transport}"]
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(line, env=os.environ | ONE_THREAD, text=True, bufsize=1, **pipes) as process:
        waits = []
        process.stdin.write(header + rows[0])
        answer = process.stdout.readline() and process.stdout.readline()
        for row in rows[1:] if answer else ():
            began = time.perf_counter()
            process.stdin.write(row)
            process.stdout.readline()
            waits.append(time.perf_counter() - began)
        _, errors = process.communicate()
    if process.returncode or not answer:
        raise CommandFailed(f"{' '.join(line)} ended with {process.returncode}:\n{errors}")
    return waits


def stream_memory(data: Path, scratch: Path) -> Iterator[Row]:
    header, *rows = (data / "california_housing.csv").read_text().splitlines(keepends=True)
    run(*california(data, "--protocol=frugal", "--out", scratch / "run"))

    def peak(count: int) -> float:
        (file := scratch / f"{count}.csv").write_text(header + "".join(islice(cycle(rows), count)))
        return measured([["predict", scratch / "run", file, "--stream", "--out", scratch / "out.csv"]]).peaks[
            0
        ]

    few, many = peak(10_000), peak(100_000)
    yield (
        "Memory of a stream of 100,000 rows against 10,000: `frugal`, four agents, in one process",
        "within 10%",
        f"{many:.0f} MB, {many / few:.2f}×",
        many <= 1.1 * few,
    )


GROUPS = (clock, thousand_agents, classes, stream, stream_memory)
