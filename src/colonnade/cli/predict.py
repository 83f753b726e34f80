"""`colonnade predict`, and `colonnade evaluate`, which predicts in the same way and scores the answers."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Context, Option

from colonnade.cli import options
from colonnade.errors import InputError

if TYPE_CHECKING:
    from colonnade.experiments.run.predicting import Answers
    from colonnade.experiments.run.request import Request

Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Files = Annotated[list[str], Argument(metavar="DATA|AGENT=FILE...", help="One table, or a file an agent.")]
Without = Annotated[list[str] | None, Option(metavar="AGENT", help="An absent agent. Repeatable.")]
Roster = Annotated[Path | None, Option(metavar="FILE", help="The IDs to answer for. With it, no ID travels.")]
Trust = Annotated[
    list[str] | None, Option(metavar="module:Class", help="A class of yours that the model may hold.")
]
OwnRead = Annotated[
    list[str] | None,
    Option("--read", metavar="AGENT.KEY=VALUE", help="A reading option for one file. Repeatable."),
]
Align = Annotated[
    Literal["ids", "psi"] | None, Option(help="How the files' rows are matched. [default: as in training]")
]
Threshold = Annotated[
    float | None, Option(metavar="P", help="Predict the second of two classes from this probability up.")
]


@options.reads_tables
def predict(
    context: Context,
    run: Folder,
    data: Files,
    out: Annotated[Path, Option(metavar="FILE.csv", help="Where the predictions go.")],
    without: Without = None,
    ids: Roster = None,
    trust: Trust = None,
    own_read: OwnRead = None,
    align: Align = None,
    threshold: Threshold = None,
    transport: options.Transport = None,
    deadline: options.Deadline = None,
    as_json: Annotated[bool, Option("--json", help="Print the rows, bytes and notes as JSON.")] = False,
    *,
    read: dict[str, Any],
) -> int:
    """Predict new rows with a run's model."""
    from colonnade.cli.terminal import show_notes
    from colonnade.experiments.data.tables.options import addressed
    from colonnade.experiments.run.request import Request

    own = [addressed(text) for text in own_read or ()]
    request = Request(run, data, out, without or (), ids, read, trust or (), own, align, threshold)
    answers = _answers(context, request, transport, deadline)
    if isinstance(answers, int):
        return answers
    facts = answers.facts
    show_notes(facts["notes"])
    sent = f"{facts['bytes']['predict'] / facts['rows']:.3g} bytes a row"
    print(
        json.dumps(facts, indent=2) if as_json else f"Wrote {facts['rows']:,} predictions to {out} ({sent})."
    )
    return 0


@options.reads_tables
def evaluate(
    context: Context,
    run: Folder,
    data: Files,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="The IDs and labels. [default: those in the one table]")
    ] = None,
    without: Without = None,
    ids: Roster = None,
    trust: Trust = None,
    own_read: OwnRead = None,
    align: Align = None,
    threshold: Threshold = None,
    transport: options.Transport = None,
    deadline: options.Deadline = None,
    as_json: Annotated[bool, Option("--json", help="Print the metrics and intervals as JSON.")] = False,
    *,
    read: dict[str, Any],
) -> int:
    """Score a run's model on new labelled rows, with 95% intervals."""
    from colonnade.cli.terminal import aligned, number, show_notes, span
    from colonnade.experiments.data.tables.options import addressed
    from colonnade.experiments.judge import evaluation
    from colonnade.experiments.run.request import Request
    from colonnade.metrics import TITLES

    own = [addressed(text) for text in own_read or ()]
    request = Request(run, data, None, without or (), ids, read, trust or (), own, align, threshold)
    evaluation.check_labels(request, labels)
    answers = _answers(context, request, transport, deadline)
    if isinstance(answers, int):
        return answers
    found = evaluation.evaluate(request, answers, labels)
    show_notes(found["notes"])
    names = sorted(found["metrics"], key=lambda name: name != found["metric"])
    table = [(f"On {found['rows']:,} rows", "", "95% interval")] + [
        (f"  {TITLES[name]}", number(found["metrics"][name]), span(found["intervals"][name]))
        for name in names
    ]
    print(json.dumps(found, indent=2) if as_json else "\n".join(aligned(table, "<><")))
    return 0


def _answers(
    context: Context, request: "Request", transport: str | None, deadline: float | None
) -> "Answers | int":
    """The fusion rank gets the answers. An agent, or a process that launched the ranks, gets its status."""
    from colonnade.experiments.run import launch, predicting
    from colonnade.experiments.store.folder import RunFolder
    from colonnade.experiments.study.schema import Run

    if deadline is not None and not deadline > 0:
        raise InputError(f"--deadline must be above 0, not {deadline:g}")
    on_ranks = launch.choose(transport)
    world = launch.world() if launch.launched_size() else None
    names = [] if world else [agent["name"] for agent in RunFolder(request.run).summary["agents"]]
    if on_ranks and not world:
        request.assign(names)
        return launch.relaunch(len(names) + 1, context.obj)
    launch.share_threads(world.size if world else len(names) + 1)
    with redirect_stdout(sys.stderr):  # what a user's learner prints is no part of the result
        return predicting.predict(request, world, deadline or Run().deadline) or 0
