"""`colonnade benchmark`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from colonnade.errors import InputError


def benchmark(
    data: Annotated[Path, Option(metavar="DIR", help="The folder that holds the benchmark's tables.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write. Only missing runs are done.")],
    protocol: Annotated[
        list[str] | None,
        Option(
            metavar="module:Class",
            help="Run only this, and draw it among the shipped results. Repeatable. [default: measure all]",
        ),
    ] = None,
    quick: Annotated[bool, Option("--quick", help="A trial on two small tables and one seed.")] = False,
    afresh: Annotated[
        bool, Option("--afresh", help="Beside --protocol, measure the other methods too.")
    ] = False,
    jobs: Annotated[int | None, Option(metavar="N", min=1, help="Runs at once. [default: the cores]")] = None,
    seeds: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Splits of each table. [default: 3; with --protocol, as shipped]"),
    ] = None,
) -> int:
    """Compare protocols by the accuracy that they get for their bytes, on the standard tables."""
    from colonnade.cli.sweep_display import SweepWatcher
    from colonnade.cli.terminal import aligned, printable
    from colonnade.experiments.benchmark import run_benchmark
    from colonnade.experiments.run import launch
    from colonnade.experiments.sweep.tally import Tally

    if launch.launched_size():
        raise InputError("the benchmark starts its own workers, so start it plainly and not under a launcher")

    class Passes(SweepWatcher):
        def begun(self, tally: Tally) -> None:
            self.__exit__()  # the bar of the pass before
            super().begun(tally)

    with Passes() as watcher:
        done = run_benchmark(
            data,
            out,
            protocol or (),
            quick=quick,
            afresh=afresh,
            jobs=jobs or launch.cores(),
            observer=watcher,
            seeds=seeds,
        )
    for chapter in done.chapters:
        for table in chapter.tables:
            if table.name.startswith("limits"):
                columns, rows = table.shown()
                titles = [f"{column.group} {column.title}".strip() for column in columns]
                lines = aligned([titles, *rows], "".join(">" if column.show else "<" for column in columns))
                print(printable("\n".join([table.caption, *lines, *table.notes[1:2], ""])))
    for warning in done.warnings:
        print(f"note: {warning}", file=sys.stderr)
    print(f"Wrote {done.page}")
    return int(done.crashed)
