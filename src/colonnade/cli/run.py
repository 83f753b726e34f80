"""`colonnade run`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from colonnade.cli.study_flags import takes_a_study
from colonnade.errors import InputError
from colonnade.settings import Study


@takes_a_study
def run(
    context: Context,
    study: Study,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder. Without it nothing is kept.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    check: Annotated[bool, Option("--check", help="Describe each party's data, and train nothing.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the summary alone, as JSON.")] = False,
) -> int:
    """Train one model across the agents, and count the bytes."""
    from colonnade.experiments.run import launch
    from colonnade.experiments.store.staging import check_vacant
    from colonnade.experiments.study.resolve import resolve

    if (resume or overwrite) and not out:
        raise InputError("--resume and --overwrite need --out, the run folder")
    on_ranks = launch.choose(study.run.transport)
    world = launch.world() if launch.launched_size() else None
    with redirect_stdout(sys.stderr):  # what a user's module prints is no part of the result
        ranks = world.size if world else len(resolve(study).agent) + 1
    if out and not check and not (world and world.rank):
        check_vacant(out, resume, overwrite)
    if on_ranks and not world:
        return launch.relaunch(ranks, context.obj)

    from colonnade.cli import display, outcome
    from colonnade.cli.terminal import show_notes
    from colonnade.experiments.run.training import train

    launch.share_threads(ranks)
    if not (world and world.rank):
        display.note_ignored_sweep(study)
    with display.Watcher() as watcher, redirect_stdout(sys.stderr):
        result = train(study, out, world, resume=resume, overwrite=overwrite, check=check, observer=watcher)
    if result is None:
        return 0
    late = [note for note in result["notes"] if note not in watcher.told]
    if as_json:
        show_notes(() if check else late)
        print(json.dumps(result, indent=2))
    else:
        display.show_survey(result) if check else outcome.show_summary(result, late, out)
    return 0
