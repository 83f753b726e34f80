"""Speed and scale against their targets. Prints a Markdown table; run it on an otherwise idle machine."""

import argparse
import json
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import growth
import numpy as np
import working
from measuring import COLONNADE, HERE, CommandFailed, Row, call, probe, run, side_by_side
from probes import clocked

from colonnade.protocol.wire import mpi

FIRST, SECOND = "d7a7b07", "e18d06a"  # the releases that speed is compared with
FAILED = "a command failed"
PAGE = HERE.parent / "docs/speed.md"


def california(data: Path, scratch: Path) -> Iterator[Row]:
    yield against_the_release(data / "california_housing.csv", "median_house_value", 1, scratch)


def churn(data: Path, scratch: Path) -> Iterator[Row]:
    """A count of mistakes on 1,000 test rows is too noisy to compare on one split."""
    yield against_the_release(data / "churn.csv", "churn", 3, scratch)


def frugal(data: Path, scratch: Path) -> Iterator[Row]:
    table, release = data / "california_housing.csv", installed(SECOND, scratch)
    flags = table, "--target=median_house_value", "--agents=4", "--protocol=frugal"
    warm_up = warm_up_on(table, "median_house_value", scratch)
    now, then = side_by_side(
        lambda: run(*flags, warm_up=warm_up).processor,
        lambda: run(*flags, warm_up=warm_up, path=release).processor,
    )
    yield (
        f"`frugal` with four agents and no budget on {table.stem} against {SECOND}, start-up aside",
        "no slower",
        f"{now:.1f} s, {then:.1f} s of processor time",
        now <= then,
    )


def installed(commit: str, scratch: Path) -> Path:
    source, release = scratch / "source.tar.gz", scratch / "release"
    call(["git", "-C", str(HERE.parent), "archive", "--prefix=colonnade/", "-o", str(source), commit])
    call([sys.executable, "-m", "pip", "install", "--no-deps", "--target", str(release), str(source)])
    return release


def warm_up_on(table: Path, target: str, scratch: Path) -> list[Any]:
    """The flags of a run on the table's first rows."""
    small = scratch / "small.csv"
    small.write_text("".join(table.read_text().splitlines(keepends=True)[:200]))
    return [small, f"--target={target}", "--agents=1"]


def against_the_release(table: Path, target: str, seeds: int, scratch: Path) -> Row:
    release = installed(FIRST, scratch)
    flags, warm_up = [table, f"--target={target}"], warm_up_on(table, target, scratch)
    turns = [
        [run(*flags, f"--seed={seed}", warm_up=warm_up, path=path) for path in (None, release)]
        for seed in range(seeds)
    ]
    now, then = np.mean([[each.processor for each in turn] for turn in turns], axis=0)
    error, before = np.mean([[each.summary["test_error"] for each in turn] for turn in turns], axis=0)
    return (
        f"A default run on {table.stem} against {FIRST}, start-up aside",
        "at least 3× faster; error at most 2% worse",
        f"{then / now:.1f}× ({now:.1f} s, {then:.1f} s of processor time); error {error / before - 1:+.1%}",
        then >= 3 * now and error <= 1.02 * before,
    )


def scale(data: Path, scratch: Path) -> Iterator[Row]:
    settings = {"learner": "poly4", "alpha": 100, "rounds": 10}
    flags = [f"--{key}={value}" for key, value in settings.items()] + ["--set", "tolerance=0"]
    whole, _ = call(
        [COLONNADE, "run", "friedman1", "--rows", "1250000", *flags, "--out", str(scratch / "large")]
    )
    large, small = (
        probe("run", "friedman1", settings | {"tolerance": 0, "rows": rows}, ranks=6)
        for rows in (1_250_000, 125_000)
    )
    yield (
        "Friedman-1, 1,000,000 training rows, five agents, `poly4`, α = 100, ten rounds, over MPI",
        "under 30 s and 500 MB a rank",
        f"{whole:.1f} s, {large['peak']:.0f} MB",
        whole < 30 and large["peak"] < 500,
    )
    seconds, memory = large["seconds"] / small["seconds"], large["growth"] / small["growth"]
    yield (
        "The same against 100,000 rows, start-up aside",
        "at most 12× the time and memory",
        f"{seconds:.1f}× the time ({large['seconds']:.1f} s, {small['seconds']:.2f} s), "
        f"{memory:.1f}× the memory ({large['growth']:.0f} MB, {small['growth']:.0f} MB)",
        max(seconds, memory) <= 12,
    )


def overhead(data: Path, scratch: Path) -> Iterator[Row]:
    settings = {"target": "median_house_value", "agents": 4, "alpha": 10, "learner": "boosted"}
    timed = probe("run", str(data / "california_housing.csv"), settings)
    outside = 1 - timed["learning"] / timed["seconds"]
    what = "Time outside the learners' fit and predict: California, `boosted`, α = 10, start-up aside"
    yield what, "under 15%", f"{outside:.1%} of {timed['seconds']:.1f} s", outside < 0.15


def parallel(data: Path, scratch: Path) -> Iterator[Row]:
    job = ("run", "friedman1", {"rows": 20_000, "alpha": 10, "rounds": 10, "update": "parallel"})
    one, ranks = side_by_side(lambda: probe(*job)["seconds"], lambda: probe(*job, ranks=6)["seconds"])
    yield (
        "Five `lightgbm` agents updating all at once, over MPI against one single-threaded process",
        "at least 1.4× faster",
        f"{one / ranks:.2f}× ({ranks:.1f} s, {one:.1f} s)",
        one / ranks >= 1.4,
    )


def idle(data: Path, scratch: Path) -> Iterator[Row]:
    alone, watched = side_by_side(
        lambda: probe("idle", ranks=1)["seconds"], lambda: probe("idle", ranks=17)["seconds"]
    )
    measure = f"{watched / alone - 1:+.1%} ({watched:.2f} s, {alone:.2f} s)"
    yield "One rank working while 16 wait", "slowed by at most 15%", measure, watched <= 1.15 * alone


def many_agents(data: Path, scratch: Path) -> Iterator[Row]:
    X = np.random.default_rng(0).normal(size=(2500, 256))
    header = ",".join([*(f"x{i}" for i in range(256)), "y"])
    np.savetxt(scratch / "wide.csv", np.c_[X, X.sum(axis=1)], "%.4f", ",", header=header, comments="")
    flags = [
        str(scratch / "wide.csv"),
        "--target=y",
        "--learner=linear",
        "--alpha=10",
        "--rounds=3",
        "--json",
    ]
    each, times = set(), []
    for agents, transport in ((4, "local"), (32, "mpi"), (256, "local")):
        seconds, output = call([COLONNADE, "run", *flags, f"--agents={agents}", f"--transport={transport}"])
        summary = json.loads(output)
        each.add(summary["bytes"]["train"] / summary["rounds"] / agents)
        times.append(seconds)
    yield (
        "32 agents over MPI; 256 in one process (2,000 rows, α = 10, three rounds)",
        "complete; bytes a round linear in D",
        f"{times[1]:.0f} s; {times[2]:.0f} s; {' or '.join(f'{size:,.0f}' for size in each)} bytes a round "
        "an agent at D = 4, 32 and 256",
        len(each) == 1,
    )


def minimax(data: Path, scratch: Path) -> Iterator[Row]:
    from scipy.optimize import minimize

    from colonnade.fusion import minimax_weights
    from colonnade.fusion.minimax import worst_case

    random, seconds, size = np.random.default_rng(0), [], 64

    def instance() -> tuple[np.ndarray, float]:
        R = random.normal(size=(200, 4)) @ random.normal(size=(4, size)) + random.normal(size=(200, size))
        A = R.T @ R / len(R)
        return A, np.linalg.eigvalsh(A)[0] * random.uniform(1.5, 10)  # past λ_min, so not convex

    def over_slsqp(A: np.ndarray, delta: float, ours: np.ndarray) -> float:
        def risk(a: np.ndarray) -> float:
            return worst_case(A, delta, a / a.sum())

        constraint = {"type": "eq", "fun": lambda a: a.sum() - 1}
        starts = random.dirichlet(np.ones(size), 10)
        return risk(ours) / min(minimize(risk, a, method="SLSQP", constraints=constraint).fun for a in starts)

    instances = [instance() for _ in range(10)]
    minimax_weights(np.eye(size), 0.5)
    # All are timed before SLSQP runs: SciPy's BLAS threads spin on after it, and take the cores from NumPy's.
    weights = [clocked(minimax_weights, seconds)(*case) for case in instances]
    excess = [over_slsqp(*case, ours) - 1 for case, ours in zip(instances, weights, strict=True)]
    yield (
        "Minimax weights, D = 64, non-convex, ten instances",
        "under 50 ms; never worse than SLSQP from ten starts",
        f"{1000 * max(seconds):.0f} ms at most; objective {min(excess):+.2%} to {max(excess):+.2%} against "
        "SLSQP's",
        max(seconds) < 0.05 and max(excess) < 1e-9,
    )


def crowd(data: Path, scratch: Path) -> Iterator[Row]:
    timed = probe("crowd", 18, 1_000_000)
    yield (
        "Crowd, 18 machines, a million rows and a million queries",
        "under 2 s and 500 MB",
        f"{timed['seconds']:.2f} s, {timed['peak']:.0f} MB",
        timed["seconds"] < 2 and timed["peak"] < 500,
    )


def cobra(data: Path, scratch: Path) -> Iterator[Row]:
    from pycobra.classifiercobra import ClassifierCobra
    from sklearn.datasets import make_classification

    from colonnade import CrowdClassifier

    X, y = make_classification(2500, random_state=0)
    theirs = ClassifierCobra(random_state=0).fit(X[:2000], y[:2000])  # it keeps half the rows for its cells
    ours = CrowdClassifier(list(theirs.estimators_.values())).fit(X[:2000], y[:2000])
    machines: list[float] = []
    for machine in [*theirs.estimators_.values(), *ours.estimators_]:
        machine.predict = clocked(machine.predict, machines)

    def own_time(model: Any) -> float:
        machines.clear()
        whole: list[float] = []
        clocked(model.predict, whole)(X[2000:])
        return whole[0] - sum(machines)

    slow, fast = side_by_side(lambda: own_time(theirs), lambda: own_time(ours))
    yield (
        f"`CrowdClassifier.predict` against pycobra, {len(ours.estimators_)} machines, 2,000 rows, 500 "
        "queries, the machines' predictions aside",
        "at least 100× faster",
        f"{slow / fast:,.0f}× ({1000 * fast:.1f} ms, {slow:.1f} s)",
        slow / fast >= 100,
    )


def sweep(data: Path, scratch: Path) -> Iterator[Row]:
    study = scratch / "sweep.toml"
    study.write_text(
        '[data]\ntable = "friedman1"\n[protocol]\nrounds = 4\n'
        "[sweep]\nalpha = [10, 50]\nseed = [0, 1, 2, 3, 4, 5]\n"
    )

    def timed(jobs: int) -> float:
        return call(
            [COLONNADE, "sweep", str(study), "--out", tempfile.mkdtemp(dir=scratch), f"--jobs={jobs}"]
        )[0]

    one, two = side_by_side(lambda: timed(1), lambda: timed(2))
    measure = f"{one / two:.2f}× ({two:.1f} s, {one:.1f} s)"
    yield "A sweep of 12 runs, `--jobs 2` against 1", "at least 1.7× faster", measure, one / two >= 1.7


def start(data: Path, scratch: Path) -> Iterator[Row]:
    make = ["make", "-C", str(HERE.parent), "run"]
    helped, made = side_by_side(lambda: call([COLONNADE, "--help"])[0], lambda: call(make)[0])
    what = "`colonnade --help`; `make run` once installed"
    yield what, "under 0.5 s; under 20 s", f"{helped:.2f} s; {made:.1f} s", helped < 0.5 and made < 20


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, {memory:.0f} "
        f"GiB; Python {platform.python_version()}, NumPy {np.__version__}, {mpi.library()}"
    )


def rows_of(group: Callable[[Path, Path], Iterator[Row]], data: Path) -> Iterator[Row]:
    """A command that fails costs its own row, and not those after it."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            yield from group(data, Path(scratch))
        except CommandFailed as error:
            print(error, file=sys.stderr)
            yield f"`{group.__name__}`", "completes", FAILED, False


def write_row(name: str, figures: str) -> None:
    """Into the last cell of the manual's row of this name, if it has one."""
    row = re.compile(rf"^(\| `{name}` \|[^|]*\|).*", re.MULTILINE)
    text = row.sub(lambda found: f"{found[1]} {figures} |", PAGE.read_text())
    PAGE.write_text(re.sub(r"(?<=\nMeasured on ).*", lambda _: f"{hardware()}.", text))


def main() -> int:
    groups = (
        california,
        churn,
        frugal,
        scale,
        *working.GROUPS,
        *growth.GROUPS,
        overhead,
        parallel,
        idle,
        many_agents,
        minimax,
        crowd,
        cobra,
        sweep,
        start,
    )
    named = {group.__name__: group for group in groups}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of public tables")
    parser.add_argument("--only", nargs="+", choices=list(named))
    parser.add_argument("--write", action="store_true", help="measure the manual's rows, and rewrite them")
    options, missed = parser.parse_args(), 0
    shown = re.findall(r"^\| `(\w+)` \|", PAGE.read_text(), re.MULTILINE)
    print(
        f"{hardware()}\n\n| `--only` | What | Target | Measured | Holds |\n|---|---|---|---|---|", flush=True
    )
    for name in options.only or (shown if options.write else named):
        figures = []
        for what, target, figure, holds in rows_of(named[name], options.data):
            print(f"| `{name}` | {what} | {target} | {figure} | {'yes' if holds else '**no**'} |", flush=True)
            figures.append(figure)
            missed += not holds
        if options.write and FAILED not in figures:
            write_row(name, "; ".join(figures))
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
