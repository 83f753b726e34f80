"""`colonnade predict`, and `colonnade evaluate`, which predicts in the same way and scores the answers."""

import json
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Context, Option

from colonnade.cli import options
from colonnade.errors import InputError

if TYPE_CHECKING:
    from colonnade.experiments.predict.request import Request
    from colonnade.protocol.wire import World

Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Files = Annotated[
    list[str],
    Argument(
        metavar="DATA|AGENT=FILE...",
        help="One table, or a file an agent. With --stream, - is standard input.",
    ),
]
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
    Literal["ids", "psi", "order"] | None,
    Option(help="How the files' rows are matched. [default: as in training]"),
]
Threshold = Annotated[
    float | None, Option(metavar="P", help="Predict the second of two classes from this probability up.")
]
Many = Annotated[Literal["summarize"] | None, options.option("many", usual="as in training")]
Stream = Annotated[bool, Option("--stream", help="Answer the rows one at a time, as they come.")]
Silence = Annotated[
    bool,
    Option(
        "--silence/--no-silence", help="Whether a stream's agents may stay silent to meet --predict-bits."
    ),
]
Monitor = Annotated[bool, Option("--monitor/--no-monitor", help="Gather the agents' notes on their files.")]

# The study's keys that a call may set anew, with what they are by default.
_CONDITIONS = {
    "predict_bits": "for a batch the run's, and for a stream none",
    "guard": "on in a stream, and else as in the run",
    "fault": "the run's loss and slow",
    "graph": "the run's",
    "patience": "in a stream, the run's",
    "link": "the run's",
    "rows_per_day": "the run's",
}
_under_conditions = options.takes(_CONDITIONS, "conditions", usual=_CONDITIONS)


@options.reads_tables
@_under_conditions
def predict(
    context: Context,
    run: Folder,
    data: Files,
    out: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Where the predictions go. [default for a stream: standard output]"),
    ] = None,
    without: Without = None,
    ids: Roster = None,
    trust: Trust = None,
    own_read: OwnRead = None,
    align: Align = None,
    many: Many = None,
    threshold: Threshold = None,
    transport: options.Transport = None,
    deadline: options.Deadline = None,
    as_json: Annotated[bool, Option("--json", help="Print the rows, bytes and notes as JSON.")] = False,
    stream: Stream = False,
    silence: Silence = True,
    monitor: Monitor = True,
    *,
    conditions: dict[str, Any],
    read: dict[str, Any],
) -> int:
    """Predict new rows with a run's model."""
    from colonnade.cli.terminal import show_notes
    from colonnade.experiments.predict import batch, outputs
    from colonnade.experiments.predict.request import STANDARD
    from colonnade.experiments.predict.stream import stream as answer_stream

    if not (out or stream):
        raise InputError("name the file for the predictions with --out FILE.csv")
    out, stdout = None if stream and str(out) == STANDARD else out, sys.stdout
    request = _request(locals(), out)

    def work(world: "World | None", deadline: float) -> dict[str, Any] | None:
        if not stream:
            answers = batch.predict(request, world, deadline)
            return answers.facts if answers else None
        with ExitStack() as files:
            return answer_stream(request, world, deadline, outputs.CsvOutput(out or stdout, files, _note))

    if isinstance(facts := _on_ranks(context, request, transport, deadline, work), int):
        return facts
    show_notes(facts["notes"])
    wrote = f"Wrote {facts['rows']:,} predictions to {out or 'standard output'} ({_cost(facts)})."
    print(json.dumps(facts, indent=2) if as_json else wrote, file=sys.stdout if out else sys.stderr)
    return 0


@options.reads_tables
@_under_conditions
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
    many: Many = None,
    threshold: Threshold = None,
    transport: options.Transport = None,
    deadline: options.Deadline = None,
    as_json: Annotated[bool, Option("--json", help="Print the metrics and intervals as JSON.")] = False,
    stream: Stream = False,
    window: Annotated[
        int | None, Option(metavar="ROWS", min=1, help="For a stream's error over time. [default: a tenth]")
    ] = None,
    silence: Silence = True,
    monitor: Monitor = True,
    *,
    conditions: dict[str, Any],
    read: dict[str, Any],
) -> int:
    """Score a run's model on new labelled rows, with 95% intervals."""
    from colonnade.cli.terminal import show_notes
    from colonnade.experiments.predict import batch, evaluation

    if window and not stream:
        raise InputError("--window goes with --stream, whose rows have an order")
    request = _request(locals(), None)
    evaluation.check_labels(request, labels)

    def work(world: "World | None", deadline: float) -> dict[str, Any] | None:
        if stream:
            return evaluation.evaluate_stream(request, world, deadline, labels, window, _note)
        answers = batch.predict(request, world, deadline)
        return evaluation.evaluate(request, answers, labels) if answers else None

    if isinstance(found := _on_ranks(context, request, transport, deadline, work), int):
        return found
    show_notes(found["notes"])
    print(json.dumps(found, indent=2) if as_json else "\n".join(_scores(found)))
    return 0


def _request(flags: dict[str, Any], out: Path | None) -> "Request":
    """From the flags that both commands have."""
    from colonnade.experiments.predict.request import Request
    from colonnade.experiments.store.folder import RunFolder
    from colonnade.experiments.tables import addressed

    same = ("ids", "read", "align", "many", "threshold", "monitor", "conditions", "silence")
    return Request(
        RunFolder(flags["run"], flags["trust"] or ()),
        flags["data"],
        out,
        flags["without"] or (),
        own_read=[addressed(text) for text in flags["own_read"] or ()],
        **{name: flags[name] for name in same},
    )


def _on_ranks(
    context: Context,
    request: "Request",
    transport: str | None,
    deadline: float | None,
    work: "Callable[[World | None, float], dict[str, Any] | None]",
) -> dict[str, Any] | int:
    """The fusion rank gets the work's result. An agent, or a process that launched the ranks, its status."""
    from colonnade.experiments.predict.feeds import input_for_ranks
    from colonnade.experiments.run import launch
    from colonnade.settings import Run

    if deadline is not None and not deadline > 0:
        raise InputError(f"--deadline must be above 0, not {deadline:g}")
    on_ranks = launch.choose(transport)
    world = launch.world() if launch.launched_size() else None
    names = [] if world else request.run.names
    if on_ranks and not world:
        request.assign()
        with input_for_ranks(request) as environment:
            return launch.relaunch(len(names) + 1, context.obj, environment)
    launch.share_threads(world.size if world else len(names) + 1)
    with redirect_stdout(sys.stderr):  # what a user's learner prints is no part of the result
        return work(world, deadline or Run().deadline) or 0


def _note(message: str) -> None:
    from colonnade.cli.terminal import show_notes

    show_notes([message])


def _cost(facts: dict[str, Any]) -> str:
    cost, network = f"{facts['predict_bits'] / 8:.3g} bytes a row", facts.get("network")
    if network and "latency" in network:
        return f"{cost}, each answered in {network['latency']['mean']:.3g} virtual seconds on average"
    return f"{cost}, in {network['virtual_seconds']:.3g} virtual seconds" if network else cost


def _scores(found: dict[str, Any]) -> list[str]:
    from colonnade.cli.terminal import aligned, number, printable, span
    from colonnade.metrics import TITLES

    lead = found["metric"]
    table = [(f"On {found['rows']:,} rows", "", "95% interval")] + [
        (f"  {TITLES[name]}", number(found["metrics"][name]), span(found["intervals"][name]))
        for name in sorted(found["metrics"], key=lambda name: name != lead)
    ]
    if "over_time" not in found:
        return aligned(table, "<><")
    windows = [("Over time", TITLES[lead], "")] + [
        (
            f"  rows {window['from']:,} to {window['to']:,}",
            number(window["metrics"].get(lead)),
            printable(f"from {window['id']}") if window["id"] else "",
        )
        for window in found["over_time"]
    ]
    return [*aligned(table, "<><"), "", *aligned(windows, "<><"), "", f"The stream took {_cost(found)}."]
