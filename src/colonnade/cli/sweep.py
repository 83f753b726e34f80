"""The commands of many runs: `sweep`, `report`, `benchmark` and `reproduce`."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from colonnade.cli import options
from colonnade.cli.terminal import show_notes
from colonnade.errors import InputError
from colonnade.settings import literal

Jobs = Annotated[int | None, Option(metavar="N", min=1, help="Runs at once. [default: the cores]")]


def sweep(
    context: Context,
    study_file: Annotated[str, Argument(metavar="STUDY.toml", help="A study with [sweep] lists.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The sweep folder. Only missing runs are done.")
    ] = None,
    jobs: Jobs = None,
    transport: Annotated[
        Literal["mpi", "local"] | None,
        Option(help="Ranks, or one process a run. [default: mpi under a launcher or Slurm, else local]"),
    ] = None,
    only: Annotated[list[str] | None, Option(metavar="ID", help="Do this run alone. Repeatable.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the runs, and write nothing.")] = False,
    slurm: Annotated[bool, Option("--slurm", help="Write a job-array script for the missing runs.")] = False,
    submit: Annotated[bool, Option("--submit", help="Write that script and submit it.")] = False,
) -> int:
    """Run every combination of a study's lists."""
    slurm, ids = slurm or submit, only or []
    if not (out or dry_run):
        raise InputError("name the sweep folder with --out, or list the runs with --dry-run")
    if slurm and dry_run:
        raise InputError("give either --dry-run or --slurm; without --submit, --slurm only writes the script")
    if slurm and jobs:
        raise InputError("--jobs does not apply to Slurm; set `at_once` in the study's [slurm] section")
    if not study_file.lower().endswith(".toml"):
        raise InputError(f"a sweep needs a study file, ending in .toml, with [sweep] lists; not {study_file}")

    from colonnade.cli import sweep_display as display
    from colonnade.experiments import sweep as sweeps
    from colonnade.experiments.run import launch
    from colonnade.experiments.study.resolve import load_study
    from colonnade.experiments.sweep.groups import on_first
    from colonnade.experiments.sweep.plan import make_plan

    study = load_study(Path(study_file)).override({"run.transport": transport})
    world = launch.world() if launch.launched_size() else None

    def list_runs() -> None:
        if out:
            tally = sweeps.review(study, out, ids)
            display.show_plan(tally.notes, tally.runs, tally.folder)
        else:
            plan = make_plan(study)
            display.show_plan(plan.notes, plan.select(ids), None)

    if dry_run or not out:
        on_first(world, list_runs) if world else list_runs()
        return 0
    if slurm:
        if world:
            raise InputError("--slurm writes one script, so start it plainly and not under a launcher")
        from colonnade.experiments.sweep.slurm import submit_script, write_script

        tally = sweeps.review(study, out, ids)
        script = write_script(tally)
        display.show_script(tally, script, submit_script(script) if script and submit else None)
        return 0
    if not world and study.run.transport == "mpi" and launch.choose("mpi"):
        missing = sweeps.review(study, out, ids).missing.values()
        if missing:
            ranks = max(task.run.ranks for task in missing) * min(jobs or 1, len(missing))
            return launch.relaunch(ranks, context.obj)
    with display.SweepWatcher() as watcher:
        if world:
            launch.share_threads(world.size)
            done = sweeps.sweep_on_ranks(study, out, world, only=ids, observer=watcher)
        else:
            done = sweeps.sweep(study, out, jobs or launch.cores(), only=ids, observer=watcher)
    if done:
        display.show_tally(done)
    return 1 if done and (done.failed or done.missing) else 0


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
    size: Annotated[
        str | None, Option(metavar="W,H", help="A figure of one panel, in inches. [default: 6.5 wide]")
    ] = None,
    xlim: Annotated[str | None, Option(metavar="LOW,HIGH", help="The axis of bytes, as in 1kB,1MB.")] = None,
    ylim: Annotated[str | None, Option(metavar="LOW,HIGH", help="The axis of the score.")] = None,
) -> None:
    """Write a page, figures and tables for a run or a sweep."""
    from colonnade.experiments.report import write_report
    from colonnade.experiments.report.tradeoff import Extras
    from colonnade.protocol.session.registry import parse_budget

    inches, sizes = _pair("--size", size, "3.3,2.5"), _pair("--xlim", xlim, "1kB,1MB", parse_budget)
    scores = _pair("--ylim", ylim, "0.1,0.5")
    if inches and not 1.5 <= min(inches) <= max(inches) <= 20:
        raise InputError(f"--size is in inches, from 1.5 to 20 each way; not {size}")
    if sizes and not sizes[0]:
        raise InputError("--xlim starts above 0, since the axis of bytes is logarithmic")
    for flag, limits in {"--xlim": sizes, "--ylim": scores}.items():
        if limits and limits[0] >= limits[1]:
            raise InputError(f"{flag} takes the lower limit first, and then a higher one")
    page, warnings = write_report(
        folder,
        out,
        link,
        target_error,
        metrics=metric or (),
        versus=versus,
        extras=Extras(bands, front, labels, sizes, scores),
        size=inches,
        along=along,
    )
    show_notes(warnings)
    print(f"Wrote {page}")


def _pair(
    flag: str, text: str | None, example: str, parse: Callable[[str], float | None] = float
) -> tuple[float, float] | None:
    if text is None:
        return None
    with suppress(ValueError, InputError):
        first, second = map(parse, re.split("[,x×]", text))
        if first is not None and second is not None and math.isfinite(first + second):
            return first, second
    raise InputError(f"{flag} takes two numbers, as in {example}; not {text!r}")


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
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=V,V", help="Values to try for a setting of that protocol. Repeatable."),
    ] = None,
    table: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this table. Repeatable. [default: all]")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="A trial on two small tables and one seed.")] = False,
    afresh: Annotated[
        bool, Option("--afresh", help="Beside --protocol, measure the other methods too.")
    ] = False,
    jobs: Jobs = None,
    seeds: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Splits of each table. [default: 3; with --protocol, as shipped]"),
    ] = None,
) -> int:
    """Compare protocols by the accuracy that they get for their bytes, on the standard tables."""
    from colonnade.cli import sweep_display as display
    from colonnade.experiments.benchmark import run_benchmark
    from colonnade.experiments.report.page import PAGE

    workers, grid = _workers("the benchmark", jobs), defaultdict[str, list[object]](list)
    for key, values in map(options.assignment, settings or ()):
        grid[key] += [literal(value.strip()) for value in values.split(",")]
    with display.SweepWatcher(noting=False) as watcher:
        page, crashed = run_benchmark(
            data,
            out,
            protocol or (),
            grid=grid,
            only=table or (),
            quick=quick,
            afresh=afresh,
            jobs=workers,
            observer=watcher,
            seeds=seeds,
        )
    display.show_benchmark(page, out / PAGE)
    return int(crashed)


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
    jobs: Jobs = None,
) -> None:
    """Repeat a paper's experiments, and show our results beside its own."""
    from colonnade.cli import sweep_display as display
    from colonnade.experiments import papers

    workers = _workers("reproduce", jobs)
    with display.SweepWatcher(noting=False) as watcher:
        page, path = papers.reproduce(paper, out, quick, data, workers, watcher)
    display.show_reproduction(page, path)


def _workers(command: str, jobs: int | None) -> int:
    from colonnade.experiments.run import launch

    if launch.launched_size():
        raise InputError(f"{command} starts its own workers, so start it plainly and not under a launcher")
    return jobs or launch.cores()
