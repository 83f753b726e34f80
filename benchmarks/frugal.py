"""Error against bytes for frugal, boost and pooled. Exits with 1 if a target is missed.

    python benchmarks/frugal.py --data DIR --out runs/frugal

It writes results.csv, results.md and the figure. Each table and seed is kept as it finishes, under a
digest of the source and the data, so a second call does only what is missing.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from frugal_figure import draw
from frugal_results import Mean, Table, checks, markdown
from frugal_runs import FRIEDMAN, HEADLINE, TABLES, TIMED, Case, Point, measure, seconds, source_digest

from colonnade.experiments.store.disk import csv_text, write_file


def arguments(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the tables' folder")
    parser.add_argument("--out", type=Path, default=Path("runs/frugal"))
    parser.add_argument(
        "--tables", nargs="+", choices=TABLES, default=TABLES, metavar="NAME", help=", ".join(TABLES)
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5), metavar="N")
    parser.add_argument("--jobs", type=int, default=2, help="processes, of one thread each")
    given = parser.parse_args(words)
    if given.jobs < 1 or min(given.seeds) < 0:
        parser.error("--jobs must be at least 1, and a seed at least 0")
    missing = [f"{t}.csv" for t in given.tables if t != FRIEDMAN and not (given.data / f"{t}.csv").is_file()]
    if missing:
        parser.error(
            f"{given.data} lacks {', '.join(missing)}; name the folder with --data, or choose --tables"
        )
    return given


def main(words: Sequence[str] | None = None) -> int:
    given = arguments(words)
    points: dict[str, list[Point]] = {name: [] for name in given.tables}
    cases = [Case(name, seed) for seed in sorted(set(given.seeds)) for name in points]
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # the workers inherit these
    with ProcessPoolExecutor(given.jobs, get_context("spawn")) as pool:
        job = partial(measure, data=given.data, cache=given.out / "cache", source=source_digest())
        for done, (case, found) in enumerate(zip(cases, pool.map(job, cases), strict=True), 1):
            points[case.table] += found
            print(f"{done}/{len(cases)}: {case.table}, seed {case.seed}", file=sys.stderr)
        times = pool.submit(seconds, given.data).result() if TIMED in points else None

    tables = [Table.of(name, found) for name, found in points.items()]
    verdicts = list(checks(tables, times))
    rows = ([table.name, *each] for table in tables for each in table.means)
    write_file(given.out / "results.csv", csv_text(["table", *Mean._fields], rows))
    write_file(given.out / "results.md", text := markdown(tables, verdicts))
    draw([table for table in tables if table.name in HEADLINE] or tables, given.out / "frugal")
    print(text)
    return int(not all(verdict.holds for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
