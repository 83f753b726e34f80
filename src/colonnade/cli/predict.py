"""`colonnade predict`, and `colonnade evaluate`, which predicts in the same way and scores the answers."""

import json
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Context, Option

from colonnade.cli import options
from colonnade.cli.terminal import aligned, number, printable, show_notes, span
from colonnade.errors import InputError
from colonnade.settings import Run

if TYPE_CHECKING:
    from colonnade.experiments.predict.request import Request
    from colonnade.protocol.wire import World

# The study's keys that a call may set anew, with what they are by default.
_CONDITIONS = {
    "predict_bits": "for a batch the run's, and for a stream none",
    "guard": "on in a stream, and else as in the run",
    "fault": "the run's loss and slow",
    "graph": "the run's",
    "patience": "in a stream, the run's",
    "link": "the run's",
    "rows_per_day": "the run's",
    "batch_rows": "the run's",
    "sleep_uw": "the run's",
}


@dataclass(frozen=True)
class _Call:
    request: "Request"
    stream: bool
    transport: str | None
    deadline: float
    arguments: list[str]

    def on_ranks(self, work: "Callable[[World | None], dict[str, Any] | None]") -> dict[str, Any] | int:
        """The fusion rank gets the work's result. An agent, or whoever launched the ranks, gets a status."""
        from colonnade.experiments.predict.feeds import input_for_ranks
        from colonnade.experiments.run import launch

        on_ranks = launch.choose(self.transport)
        world = launch.world() if launch.launched_size() else None
        ranks = world.size if world else len(self.request.run.names) + 1
        if on_ranks and not world:
            self.request.assign()
            with input_for_ranks(self.request) as environment:
                return launch.relaunch(ranks, self.arguments, environment)
        launch.share_threads(ranks)
        with redirect_stdout(sys.stderr):  # what a user's learner prints is no part of the result
            return work(world) or 0


@options.reads_tables
@options.takes(_CONDITIONS, "conditions", usual=_CONDITIONS)
def _call(
    context: Context,
    run: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    data: Annotated[
        list[str],
        Argument(
            metavar="DATA|AGENT=FILE...",
            help="One table, or a file an agent. With --stream, - is standard input.",
        ),
    ],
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
        Literal["ids", "psi", "order", "time"] | None,
        Option(help="How the files' rows are matched. [default: as in training]"),
    ] = None,
    many: Annotated[Literal["summarize"] | None, options.option("many", usual="as in training")] = None,
    threshold: Annotated[
        float | None, Option(metavar="P", help="Predict the second of two classes from this probability up.")
    ] = None,
    interval: Annotated[
        float | None,
        Option(metavar="SHARE", help="Add a range, or the plausible classes, that is right so often."),
    ] = None,
    transport: Annotated[Literal["mpi", "local"] | None, options.option("transport")] = None,
    deadline: Annotated[float, options.option("deadline")] = Run().deadline,
    stream: Annotated[bool, Option("--stream", help="Answer the rows one at a time, as they come.")] = False,
    silence: Annotated[
        bool, Option(help="Whether a stream's agents may stay silent to meet --predict-bits.")
    ] = True,
    monitor: Annotated[bool, Option(help="Gather the agents' notes on their files.")] = True,
    *,
    conditions: dict[str, Any],
    read: dict[str, Any],
) -> _Call:
    """From the flags that both commands have."""
    from colonnade.experiments.predict.request import Request, for_each_sensor
    from colonnade.experiments.store.folder import RunFolder
    from colonnade.experiments.tables import addressed

    if not deadline > 0:
        raise InputError(f"--deadline must be above 0, not {deadline:g}")
    folder, own = RunFolder(run, trust or ()), list(map(addressed, own_read or ()))
    request = Request(
        folder,
        for_each_sensor(folder, data),
        without=without or (),
        ids=ids,
        read=read,
        own_read=own,
        align=align,
        threshold=threshold,
        monitor=monitor,
        conditions=conditions,
        silence=silence,
        many=many,
        interval=interval,
    )
    return _Call(request, stream, transport, deadline, context.obj)


@options.shares(_call, "call")
def predict(
    call: _Call,
    out: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Where the predictions go. [default for a stream: standard output]"),
    ] = None,
    ask: Annotated[
        Path | None,
        Option(metavar="FILE|-", help="A stream of IDs, which each agent looks up in its own table."),
    ] = None,
    reasons: Annotated[bool, Option("--reasons", help="Add each agent's share of each prediction.")] = False,
    as_json: Annotated[
        bool, Option("--json", help="Print the rows, bytes, drift and notes as JSON.")
    ] = False,
) -> int:
    """Predict new rows with a run's model."""
    from colonnade.experiments.predict import batch, stream
    from colonnade.experiments.predict.outputs import CsvOutput
    from colonnade.experiments.predict.request import STANDARD

    call = replace(call, stream=call.stream or bool(ask))
    if not (out or call.stream):
        raise InputError("name the file for the predictions with --out FILE.csv")
    out, stdout = None if call.stream and str(out) == STANDARD else out, sys.stdout
    call = replace(call, request=replace(call.request, out=out, ask=ask, reasons=reasons))

    def work(world: "World | None") -> dict[str, Any] | None:
        if not call.stream:
            answers = batch.predict(call.request, world, call.deadline)
            return answers.facts if answers else None
        with ExitStack() as files:
            return stream.stream(call.request, world, call.deadline, CsvOutput(out or stdout, files, _note))

    if isinstance(facts := call.on_ranks(work), int):
        return facts
    show_notes(facts["notes"])
    wrote = f"Wrote {facts['rows']:,} predictions to {out or 'standard output'} ({_cost(facts)})."
    print(json.dumps(facts, indent=2) if as_json else wrote, file=sys.stdout if out else sys.stderr)
    return 0


@options.shares(_call, "call")
def evaluate(
    call: _Call,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="The IDs and labels. [default: those in the one table]")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the metrics and intervals as JSON.")] = False,
    window: Annotated[
        int | None, Option(metavar="ROWS", min=1, help="For a stream's error over time. [default: a tenth]")
    ] = None,
) -> int:
    """Score a run's model on new labelled rows, with 95% intervals."""
    from colonnade.experiments.predict import batch, evaluation

    if window and not call.stream:
        raise InputError("--window goes with --stream, whose rows have an order")
    evaluation.check_labels(call.request, labels)
    call = replace(call, request=call.request.at_times_of(labels))

    def work(world: "World | None") -> dict[str, Any] | None:
        if call.stream:
            return evaluation.evaluate_stream(call.request, world, call.deadline, labels, window, _note)
        answers = batch.predict(call.request, world, call.deadline)
        return evaluation.evaluate(call.request, answers, labels) if answers else None

    if isinstance(found := call.on_ranks(work), int):
        return found
    show_notes(found["notes"])
    print(json.dumps(found, indent=2) if as_json else "\n".join(_scores(found)))
    return 0


def _note(message: str) -> None:
    show_notes([message])


def _cost(facts: dict[str, Any]) -> str:
    cost, network = f"{facts['predict_bits'] / 8:.3g} bytes a row", facts.get("network")
    if network and "latency" in network:
        waited = f"each answered in {network['latency']['mean']:.3g} virtual seconds on average"
        return f"{cost}, {waited}, and {network['joules']:.3g} J in all by {network['radio']}"
    return f"{cost}, in {network['virtual_seconds']:.3g} virtual seconds" if network else cost


def _scores(found: dict[str, Any]) -> list[str]:
    from colonnade.metrics import TITLES

    lead = found["metric"]
    table = [(f"On {found['rows']:,} rows", "", "95% interval")] + [
        (f"  {TITLES.get(name, name)}", number(found["metrics"][name]), span(found["intervals"][name]))
        for name in sorted(found["metrics"], key=lambda name: name != lead)
    ]
    lines = aligned(table, "<><")
    if found["interval"] and "calibration" in found:
        bins = [("Calibration", "predicted", "observed", "95% interval")] + [
            (
                f"  {own['rows']:,} rows",
                number(own["predicted"]),
                number(own["observed"]),
                span(own["interval"]),
            )
            for own in found["calibration"]
        ]
        lines += ["", *aligned(bins, "<>><")]
    if "over_time" not in found:
        return lines
    windows = [("Over time", TITLES[lead], "")] + [
        (
            f"  rows {window['from']:,} to {window['to']:,}",
            number(window["metrics"].get(lead)),
            printable(f"from {window['id']}") if window["id"] else "",
        )
        for window in found["over_time"]
    ]
    return [*lines, "", *aligned(windows, "<><"), "", f"The stream took {_cost(found)}."]
