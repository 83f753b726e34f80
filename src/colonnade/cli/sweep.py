"""`colonnade sweep`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from colonnade.errors import InputError


def sweep(
    context: Context,
    study_file: Annotated[str, Argument(metavar="STUDY.toml", help="A study with [sweep] lists.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The sweep folder. Only missing runs are done.")
    ] = None,
    jobs: Annotated[int | None, Option(metavar="N", min=1, help="Runs at once. [default: the cores]")] = None,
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
    from colonnade.experiments.study.schema import load_study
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
