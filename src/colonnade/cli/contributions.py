"""`colonnade contributions`."""

import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated

from typer import Option

from colonnade.cli.study_flags import takes_a_study
from colonnade.errors import InputError

if TYPE_CHECKING:
    from colonnade.settings import Study


@takes_a_study
def contributions(
    study: "Study",
    orders: Annotated[
        int, Option(metavar="N", help="Orders of joining to sample, where all subsets would be more work.")
    ] = 12,
    as_json: Annotated[bool, Option("--json", help="Print the values alone, as JSON.")] = False,
) -> int:
    """Say what each agent is worth, by training again on subsets of the agents."""
    from colonnade.cli import display, worth
    from colonnade.cli.terminal import show_notes
    from colonnade.experiments.contributions import contributions
    from colonnade.experiments.run import launch

    if study.run.transport != "local" and (launch.launched_size() or 1) > 1:
        raise InputError("contributions trains every subset in one process; start it without a launcher")
    display.note_ignored_sweep(study)
    if study.run.transport == "mpi":
        show_notes(["contributions trains in one process, which gives the same models and bytes as MPI"])
    with worth.SubsetWatcher() as watcher, redirect_stdout(sys.stderr):
        found = contributions(study, orders, watcher)
    show_notes(note for note in found["notes"] if note not in watcher.told)
    print(json.dumps(found, indent=2)) if as_json else worth.show_contributions(found)
    return 0
