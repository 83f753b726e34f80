"""`colonnade report`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from colonnade.cli import options


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run folder or a sweep folder, finished or not.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write. [default: report, inside the folder]")
    ] = None,
    metric: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="What to show: any metric of a run, gap (the share of it closed), exposure or "
            "label_exposure. Repeat it for tables of both tasks. [default: the study's]",
        ),
    ] = None,
    versus: Annotated[
        str | None,
        Option(
            metavar="METHOD", help="The method from which paired differences are taken. [default: the first]"
        ),
    ] = None,
    bands: Annotated[bool, Option(help="Draw the 95% intervals.")] = True,
    front: Annotated[bool, Option(help="Draw the Pareto front.")] = True,
    labels: Annotated[bool, Option(help="Name the points.")] = True,
    link: options.Link = None,
    target_error: Annotated[
        float | None,
        Option(
            metavar="X",
            help="The score for which to count bytes. [default: 90% of the way from the best single agent "
            "to the best score]",
        ),
    ] = None,
    along: Annotated[
        str | None,
        Option(
            metavar="KEY", help="The swept setting whose values form a line. [default: budget, or the like]"
        ),
    ] = None,
) -> None:
    """Write a page, figures and tables for a run or a sweep."""
    from colonnade.experiments.report.publish import write_report
    from colonnade.experiments.report.tradeoff import Extras

    page, warnings = write_report(
        folder,
        out,
        link,
        target_error,
        metrics=metric or (),
        versus=versus,
        extras=Extras(bands, front, labels),
        along=along,
    )
    for warning in warnings:
        print(f"note: {warning}", file=sys.stderr)
    print(f"Wrote {page}")
