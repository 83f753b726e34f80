"""Speed and memory against their targets. Prints a Markdown table; run it on an otherwise idle machine."""

import argparse
import contextlib
import io
import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import made_up
import numpy as np
import xgboost_peer

from colonnade.experiments.run import launch
from colonnade.protocol.wire import mpi

HERE = Path(__file__).resolve().parent
ROWS = tomllib.loads((HERE / "speed.toml").read_text())
WORDS = ROWS.pop("words")
UNITS = {"seconds": "s", "processor": "s of processor time", "megabytes": "MB"}
COLONNADE = ["timeout", "1800", str(Path(sys.executable).with_name("colonnade"))]
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(HERE.parent / "examples")}
# A small process stands between, since a child inherits its parent's peak of memory.
METER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)"""
AS_OF = """import pathlib, sys, pandas
files = sorted(pathlib.Path(sys.argv[1]).parent.glob("*.csv"))
*sensors, rows = (pandas.read_csv(file, parse_dates=["time"], engine="pyarrow") for file in files)
for own in sensors:
    rows = pandas.merge_asof(rows, own, on="time", tolerance=pandas.Timedelta("2s"))"""
Result = tuple[str, bool]  # what was measured, and whether the target holds


class Words(dict[str, Any]):
    """What the names in a command stand for. A file is made when it is first named."""

    def __missing__(self, name: str) -> str:
        if name in WORDS:
            return WORDS[name].format_map(self)
        folder, (maker, *arguments) = Path(tempfile.mkdtemp(dir=self["scratch"])), name.split("_")
        if name == "out":
            return str(folder)
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return self.setdefault(name, getattr(made_up, maker)(self["data"], folder, *arguments))


def measured(command: str, words: Words) -> dict[str, float]:
    line, environment = [*COLONNADE, *command.format_map(words).split()], ENVIRONMENT
    if command == "bare ranks":
        line, environment = launch.command(6, [sys.executable, "-c", "import numpy, pandas, mpi4py.MPI"])
    if command.startswith("pandas"):
        line = [sys.executable, "-c", AS_OF, line[-1]]
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", METER, *line], env=environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return dict(zip(UNITS, [time.perf_counter() - began, *map(float, done.stdout.split())], strict=True))


def commands(row: dict[str, Any], words: Words) -> Result:
    """In turns, so that a drift in the machine's speed hits all alike."""
    lines, measure = [row[key] for key in ("command", "against", "less") if key in row], row["measure"]
    turns = [
        [measured(line, words)[measure] for line in lines] for _ in range(1 if measure == "megabytes" else 3)
    ]
    own, other, less, *_ = [*map(median, zip(*turns, strict=True)), 0, 0]
    if not other:
        return f"{own:.3g} {UNITS[measure]}", own <= row["most"]
    ratio = (own - less) / (other - less)
    return f"{ratio:.2f}×: {own - less:.3g} against {other - less:.3g} {UNITS[measure]}", ratio <= row["most"]


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    began, result = time.perf_counter(), function(*arguments)
    return time.perf_counter() - began, result


def row_by_row(arguments: list[str], opening: str, rows: list[str]) -> tuple[float, list[str]]:
    """The median milliseconds from writing a row to reading its answer, and the answers."""
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*COLONNADE, "predict", *arguments], env=ENVIRONMENT, text=True, bufsize=1, **pipes
    ) as job:

        def answer(row: str) -> str:
            job.stdin.write(row)
            return job.stdout.readline() or sys.exit(job.stderr.read())

        answer(opening), job.stdout.readline()
        waits, answers = zip(*(timed(answer, row) for row in rows), strict=True)
        job.communicate()
    return 1000 * median(waits), list(answers)


def ask(words: Words) -> Result:
    """One ID among a million, unsorted, over MPI: at most 10 ms, with the batch's answer"""
    run, files = (
        words["out"],
        [f"{n}={Path(words['parties_1000000']).with_name(f'{n}.parquet')}" for n in range(4)],
    )
    measured(f"run {{parties_20000}} --protocol frugal --budget 10kB --out {run}", words)
    ids = [f"{id}\n" for id in np.random.default_rng(0).choice(10**6, 1000, replace=False)]
    (listed := Path(words["out"], "ids.csv")).write_text("".join(["id\n", *ids]))
    measured(f"predict {run} {' '.join(files)} --ids {listed} --out {listed}.csv", words)
    batch = np.loadtxt(f"{listed}.csv", delimiter=",", skiprows=1, usecols=1)
    (plain, answers), (explained, _) = (
        row_by_row([run, *files, "--ask", "-", *flags], ids[0], ids)
        for flags in ([], ["--reasons", "--interval", "0.9"])
    )
    same = np.allclose(np.loadtxt(answers, delimiter=",", usecols=1), batch)
    return f"`frugal` {plain:.1f} ms; {explained:.1f} ms with reasons and an interval", plain <= 10 and same


def stream(words: Words) -> Result:
    """A streamed row of california_housing, from pipe to pipe: at most 1 ms in one process, and 5 over MPI"""
    header, first, *rows = Path(words["rows_2000"]).read_text().splitlines(keepends=True)

    def wait(protocol: str, transport: str) -> float:
        return row_by_row(
            [words[f"run_{protocol}"], "-", "--stream", "--transport", transport], header + first, rows
        )[0]

    found = {name: (wait(name, "local"), wait(name, "mpi")) for name in ("frugal", "icoa")}
    said = "; ".join(f"`{name}` {alone:.1f} ms, {ranks:.1f} ms" for name, (alone, ranks) in found.items())
    return said, all(alone <= 1 and ranks <= 5 for alone, ranks in found.values())


def minimax(words: Words) -> Result:
    """Minimax weights for 64 agents, non-convex: under 50 ms, and never worse than SLSQP from ten starts"""
    from scipy.optimize import minimize

    from colonnade.fusion.minimax import minimax_weights, worst_case

    random, cases = np.random.default_rng(0), []
    for _ in range(10):
        R = random.normal(size=(200, 4)) @ random.normal(size=(4, 64)) + random.normal(size=(200, 64))
        A = R.T @ R / len(R)
        cases.append((A, np.linalg.eigvalsh(A)[0] * random.uniform(1.5, 10)))  # past λ_min, so not convex

    def excess(A: np.ndarray, delta: float, ours: np.ndarray) -> float:
        def risk(a: np.ndarray) -> float:
            return worst_case(A, delta, a / a.sum())

        starts, unit = random.dirichlet(np.ones(64), 10), {"type": "eq", "fun": lambda a: a.sum() - 1}
        return risk(ours) / min(minimize(risk, a, method="SLSQP", constraints=unit).fun for a in starts) - 1

    minimax_weights(np.eye(64), 0.5)
    # All are timed before SLSQP runs: SciPy's BLAS threads spin on after it, and take the cores from NumPy's.
    seconds, weights = zip(*(timed(minimax_weights, *case) for case in cases), strict=True)
    worst = max(excess(*case, ours) for case, ours in zip(cases, weights, strict=True))
    return f"{1000 * max(seconds):.0f} ms; objective at worst {worst:+.2%}", max(
        seconds
    ) < 0.05 and worst < 1e-9


def crowd(words: Words) -> Result:
    """A crowd of 18 machines, with a million rows and a million queries: under 2 s"""
    from colonnade.fusion.cells import Cells

    random, rows = np.random.default_rng(0), 1_000_000
    outcomes = random.integers(0, 2, 2 * rows, np.uint8)
    votes = np.column_stack([outcomes ^ (random.random(2 * rows) < 0.2) for _ in range(18)])
    seconds, _ = timed(lambda: Cells.fill(votes[:rows], outcomes[:rows], 2).ask(votes[rows:]))
    return f"{seconds:.2f} s", seconds < 2


def cobra(words: Words) -> Result:
    """`CrowdClassifier.predict` against pycobra, the machines' own time aside: 100 times as fast"""
    from pycobra.classifiercobra import ClassifierCobra
    from sklearn.datasets import make_classification

    from colonnade import CrowdClassifier

    X, y = make_classification(2500, random_state=0)
    theirs = ClassifierCobra(random_state=0).fit(X[:2000], y[:2000])
    ours = CrowdClassifier(list(theirs.estimators_.values())).fit(X[:2000], y[:2000])
    machines: list[float] = []

    def clocked(predict: Callable[..., Any], rows: np.ndarray) -> Any:
        seconds, answers = timed(predict, rows)
        machines.append(seconds)
        return answers

    def own_time(model: Any) -> float:
        machines.clear()
        return timed(model.predict, X[2000:])[0] - sum(machines)

    for machine in [*theirs.estimators_.values(), *ours.estimators_]:
        machine.predict = partial(clocked, machine.predict)
    slow, fast = (median(own_time(model) for _ in range(3)) for model in (theirs, ours))
    return f"{1000 * fast:.1f} ms against {slow:.1f} s", slow >= 100 * fast


def xgboost(words: Words) -> Result:
    """`frugal` at 10 kB against XGBoost's column split: a third of the time, a thousandth of the bytes"""
    table = words["data"] / "california_housing.csv"
    theirs, ours = xgboost_peer.compare(table, Path(words["out"]), COLONNADE, ENVIRONMENT)
    said = [
        f"{seconds:.1f} s, {size / 1e3:,.0f} kB, RMSE {rmse:,.0f}" for seconds, size, rmse in (ours, theirs)
    ]
    return " against ".join(said), all(ours * [3, 1000, 1] <= theirs)


def main() -> int:
    others = {each.__name__: each for each in (stream, ask, minimax, crowd, cobra, xgboost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public tables")
    parser.add_argument("--only", nargs="+", choices=[*ROWS, *others])
    parser.add_argument("--write", action="store_true", help="measure the manual's rows, and rewrite them")
    given, page, missed = parser.parse_args(), HERE.parent / "docs/speed.md", False
    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    machine = [*model, f"{launch.cores()} cores", f"NumPy {np.__version__}", str(mpi.library())]
    text = re.sub(r"(?<=\nMeasured on ).*", ", ".join(machine) + ".", page.read_text())
    print(*machine, "\n\n| `--only` | What | Measured | Holds |\n|---|---|---|---|")
    for name in given.only or (re.findall(r"\n\| `(\w+)` \|", text) if given.write else [*ROWS, *others]):
        with tempfile.TemporaryDirectory() as scratch:
            words, row = Words(data=given.data.resolve(), scratch=scratch), ROWS.get(name)
            found, holds = commands(row, words) if row else others[name](words)
        what = f"{row['what']}: at most {row['most']}" if row else others[name].__doc__
        print(f"| `{name}` | {what} | {found} | {'yes' if holds else '**no**'} |", flush=True)
        text, missed = re.sub(rf"(\| `{name}` \|[^|]*\|).*", rf"\1 {found} |", text), missed or not holds
    if given.write:
        page.write_text(text)
    return missed


if __name__ == "__main__":
    sys.exit(main())
