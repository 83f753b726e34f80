"""`colonnade run`."""

import json
import sys
import tomllib
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from colonnade.cli import options
from colonnade.errors import InputError


@options.reads_tables
def run(
    context: Context,
    data: Annotated[
        str, Argument(metavar="DATA", help="A table, a study file, or a name such as friedman1.")
    ],
    target: options.Target = None,
    id: options.Id = None,
    drop: options.Drop = None,
    task: Annotated[
        str | None, Option(metavar="regression|classification", help="[default: inferred]")
    ] = None,
    agents: options.Agents = None,
    agent: options.Agent = None,
    learner: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="tree, poly4, linear, spline, boosted, forest, knn, svm or module:Class. "
            "Give one, or one for each agent. [default: boosted]",
        ),
    ] = None,
    protocol: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="icoa, crowd, frugal, refit, stacking, averaging, solo, boost, pooled or module:Class. "
            "[default: icoa, or crowd for classes]",
        ),
    ] = None,
    combiner: Annotated[str | None, Option(metavar="weights|crowd", help="After icoa or refit.")] = None,
    topology: Annotated[str | None, Option(metavar="star|peers", help="Of icoa. [default: star]")] = None,
    update: Annotated[
        str | None, Option(metavar="sequential|parallel", help="icoa's agents one by one, or all at once.")
    ] = None,
    alpha: Annotated[float | None, Option(metavar="A", help="Exchange 1/A of the rows. [default: 1]")] = None,
    delta: Annotated[
        str | None, Option(metavar="auto|NUMBER", help="Minimax protection. [default: auto]")
    ] = None,
    rounds: Annotated[int | None, Option(metavar="R", help="The most rounds.")] = None,
    codec: Annotated[
        str | None,
        Option(metavar="NAME", help="f64, f32, f16, q1-q8, z1-z8 or topP, with +ef. [default: f32]"),
    ] = None,
    budget: Annotated[str | None, Option(metavar="20kB", help="The most setup and train bytes.")] = None,
    in_sample: Annotated[
        bool, Option("--in-sample", help="Fill the crowd's cells as its paper does.")
    ] = False,
    synthetic: Annotated[bool, Option("--synthetic", help="Add the crowd's synthetic features.")] = False,
    min_support: Annotated[
        int | None, Option(metavar="N", help="Widen a crowd's cell that has fewer known outcomes.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any other setting of the protocol.")
    ] = None,
    keep: Annotated[
        str | None, Option(metavar="common|all", help="The rows that all agents have, or every labelled row.")
    ] = None,
    rows: options.Rows = None,
    test_size: Annotated[float | None, Option(metavar="SHARE", help="Rows held out. [default: 0.2]")] = None,
    test: Annotated[
        list[str] | None,
        Option(
            metavar="FILE|AGENT=FILE",
            help="The test rows, or each party's file of them.",
        ),
    ] = None,
    split: Annotated[
        str | None, Option(metavar="random|stratified|time:COL|group:COL", help="[default: random]")
    ] = None,
    weight: Annotated[str | None, Option(metavar="COL|balanced", help="The training rows' weights.")] = None,
    partition: options.Partition = None,
    only: Annotated[
        list[str] | None, Option(metavar="AGENT", help="An agent that takes part. Repeatable. [default: all]")
    ] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="The metric to lead with, such as auc.")
    ] = None,
    baseline: Annotated[
        str | None, Option(metavar="AGENT", help="The agent to compare with. [default: the best]")
    ] = None,
    absent: Annotated[
        float | None, Option(metavar="SHARE", help="Of the agents, absent for each test row. [default: 0]")
    ] = None,
    labels_at: Annotated[
        str | None, Option(metavar="all|fusion", help="Who holds the labels. [default: all]")
    ] = None,
    label_holder: Annotated[
        str | None, Option(metavar="AGENT", help="The agent that sits with the fusion rank and its labels.")
    ] = None,
    align: Annotated[
        str | None,
        Option(metavar="ids|psi", help="How the label holder finds the common rows. [default: ids]"),
    ] = None,
    label_epsilon: Annotated[
        float | None, Option(metavar="E", help="Randomize the labels, for differential privacy.")
    ] = None,
    label_range: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="Of a real target, for --label-epsilon.")
    ] = None,
    audit: Annotated[bool, Option("--audit", help="Measure what the traffic gives away.")] = False,
    seed: options.Seed = None,
    transport: options.Transport = None,
    monitor: Annotated[
        bool | None, Option("--monitor/--no-monitor", help="Record error curves and the best single agent.")
    ] = None,
    deadline: options.Deadline = None,
    link: options.Link = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder. Without it nothing is kept.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    check: Annotated[bool, Option("--check", help="Describe each party's data, and train nothing.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the summary alone, as JSON.")] = False,
    *,
    read: dict[str, Any],
) -> int:
    """Train one model across the agents, and count the bytes."""
    from colonnade.experiments.run import launch
    from colonnade.experiments.store.staging import check_vacant
    from colonnade.experiments.study.resolve import resolve
    from colonnade.experiments.study.schema import open_study

    study = open_study(data)
    learners = [name for given in learner or () for name in given.split(",")]
    flags = {name: context.params[name] for name in _AS_GIVEN} | {
        "drop": [*study.data.drop, *drop] if drop else None,
        "agent": options.column_lists(agent),
        "learner": learners[0] if len(learners) == 1 else learners or None,
        "delta": delta and _value(delta),
        "in_sample": in_sample or None,
        "synthetic": synthetic or None,
        "min_support": min_support,
        "only": only or None,
        "label_range": label_range and list(map(_value, label_range.split(","))),
        "audit": audit or None,
    }
    study = study.override(flags | read | dict(map(_setting, settings or ())))
    study = study.tested_on(test or ())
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

    from colonnade.cli import display
    from colonnade.experiments.run.training import run_study

    launch.share_threads(ranks)
    with display.Watcher() as watcher, redirect_stdout(sys.stderr):
        result = run_study(
            study, out, world, resume=resume, overwrite=overwrite, check=check, observer=watcher
        )
    if result is not None and as_json:
        print(json.dumps(result, indent=2))
    elif result is not None:
        display.show_survey(result) if check else display.show_summary(result, out)
    return 0


_AS_GIVEN = (
    *(
        "target",
        "id",
        "task",
        "agents",
        "keep",
        "rows",
        "test_size",
        "seed",
        "transport",
        "monitor",
        "deadline",
        "link",
    ),
    *("split", "weight", "partition", "metric", "baseline", "absent"),
    *("labels_at", "label_holder", "align", "label_epsilon"),
    *("protocol", "combiner", "topology", "update", "alpha", "rounds", "codec", "budget"),
)


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, not {text!r}")
    return key.strip().replace("-", "_"), _value(value)


def _value(text: str) -> Any:
    """As a study file would read it, except that text needs no quotes."""
    try:
        return tomllib.loads(f"value = {'0' * text.startswith('.')}{text}")["value"]
    except tomllib.TOMLDecodeError:
        return text
