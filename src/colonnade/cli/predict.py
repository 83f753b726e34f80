"""`colonnade predict`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from colonnade.cli import options
from colonnade.errors import InputError


@options.reads_tables
def predict(
    context: Context,
    run: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    data: Annotated[list[str], Argument(metavar="DATA|AGENT=FILE...", help="One table, or a file an agent.")],
    out: Annotated[Path, Option(metavar="FILE.csv", help="Where the predictions go.")],
    without: Annotated[list[str] | None, Option(metavar="AGENT", help="An absent agent. Repeatable.")] = None,
    ids: Annotated[
        Path | None, Option(metavar="FILE", help="The IDs to answer for. With it, no ID travels.")
    ] = None,
    trust: Annotated[
        list[str] | None, Option(metavar="module:Class", help="A class of yours that the model may hold.")
    ] = None,
    own_read: Annotated[
        list[str] | None,
        Option("--read", metavar="AGENT.KEY=VALUE", help="A reading option for one file. Repeatable."),
    ] = None,
    align: Annotated[
        Literal["ids", "psi"] | None,
        Option(help="How the files' rows are matched. [default: as in training]"),
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="P", help="Predict the second of two classes from this probability up.")
    ] = None,
    transport: options.Transport = None,
    deadline: options.Deadline = None,
    as_json: Annotated[bool, Option("--json", help="Print the rows, bytes and notes as JSON.")] = False,
    *,
    read: dict[str, Any],
) -> int:
    """Predict new rows with a run's model."""
    from colonnade.experiments.data.tables.options import addressed
    from colonnade.experiments.run import launch, predicting
    from colonnade.experiments.run.request import Request
    from colonnade.experiments.store.folder import RunFolder
    from colonnade.experiments.study.schema import Run

    if deadline is not None and not deadline > 0:
        raise InputError(f"--deadline must be above 0, not {deadline:g}")
    own = [addressed(text) for text in own_read or ()]
    request = Request(run, data, out, without or (), ids, read, trust or (), own, align, threshold)
    on_ranks = launch.choose(transport)
    world = launch.world() if launch.launched_size() else None
    names = [] if world else [agent["name"] for agent in RunFolder(run).summary["agents"]]
    if on_ranks and not world:
        request.assign(names)
        return launch.relaunch(len(names) + 1, context.obj)
    launch.share_threads(world.size if world else len(names) + 1)
    with redirect_stdout(sys.stderr):  # what a user's learner prints is no part of the result
        answers = predicting.predict(request, world, deadline or Run().deadline)
    if answers is None:
        return 0
    facts = answers.facts
    for note in facts["notes"]:
        print(f"note: {note}", file=sys.stderr)
    sent = f"{facts['bytes']['predict'] / facts['rows']:.3g} bytes a row"
    print(
        json.dumps(facts, indent=2) if as_json else f"Wrote {facts['rows']:,} predictions to {out} ({sent})."
    )
    return 0
