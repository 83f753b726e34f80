"""`colonnade reproduce`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from colonnade.errors import InputError


def reproduce(
    paper: Annotated[Literal["icoa", "crowd"], Argument(metavar="icoa|crowd", help="Which paper.")],
    out: Annotated[
        Path, Option(metavar="DIR", help="Results go to a subfolder: icoa, crowd, icoa-quick or crowd-quick.")
    ],
    quick: Annotated[
        bool, Option("--quick", help="A trial of under a minute, too small to judge by.")
    ] = False,
    data: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="For crowd: a folder with breast_cancer_wisconsin.csv and spambase.csv. [default: OpenML]",
        ),
    ] = None,
    jobs: Annotated[int | None, Option(metavar="N", min=1, help="Runs at once. [default: the cores]")] = None,
) -> None:
    """Repeat a paper's experiments, and show our results beside its own."""
    from colonnade.experiments.run import launch

    if launch.launched_size():
        raise InputError("reproduce runs on one machine; start it plainly, and give the cores with --jobs")

    from colonnade.cli import reproduce_display as display
    from colonnade.experiments.papers import crowd, crowd_study, icoa, icoa_runs, output

    folder, jobs = output.claim(out, paper, quick), jobs or launch.cores()
    with display.progress() as progress:
        if paper == "crowd":
            result = crowd.reproduce(crowd_study.load(quick), data, jobs, progress)
        else:
            studies = {name: icoa_runs.load(name, quick) for name in icoa.STUDIES}
            result = icoa.reproduce(studies, folder, jobs, progress)
    display.show(result, result.write(folder, quick), quick)
