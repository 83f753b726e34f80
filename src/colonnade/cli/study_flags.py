"""The flags that describe a study, which `run` and `contributions` share."""

import inspect
import tomllib
from collections import defaultdict
from collections.abc import Callable
from copy import copy
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import Argument, Option

from colonnade.cli import options
from colonnade.cli.command import the_one
from colonnade.errors import InputError

if TYPE_CHECKING:
    from colonnade.experiments.study.schema import Study


def _flag(kind: Any, metavar: str, help: str, *names: str) -> Any:
    return Annotated[kind | None, Option(*names, metavar=metavar, help=help)]


def _switch(names: str, help: str) -> Any:
    return Annotated[bool | None, Option(names, help=help, show_default=False)]


# Under the headings of the help. A name is the study's key, except for those that `_study` translates.
_FLAGS: dict[str, dict[str, Any]] = {
    "Data": {
        "target": options.Target,
        "id": options.Id,
        "drop": options.Drop,
        "task": _flag(str, "regression|classification", "[default: inferred]"),
        "keep": _flag(str, "common|all", "The rows that all agents have, or every labelled row."),
        "weight": _flag(str, "COL|balanced", "The training rows' weights."),
        "rows": options.Rows,
        "many": _flag(str, "summarize", "Reduce an agent's several rows for one ID."),
    },
    "Agents": {
        "agents": options.Agents,
        "agent": options.Agent,
        "partition": options.Partition,
        "only": _flag(list[str], "AGENT", "An agent that takes part. Repeatable. [default: all]"),
        "learner": _flag(
            list[str],
            "NAME",
            "lightgbm, boosted, forest, tree, linear, spline, poly4, knn, svm or module:Class. Give one, or "
            "one for each agent. [default: lightgbm, or boosted without libgomp]",
        ),
    },
    "Protocol": {
        "protocol": _flag(
            str,
            "NAME",
            "icoa, graded-crowd, crowd, frugal, refit, stacking, averaging, solo, boost, splitnet, trees, "
            "pooled or module:Class. [default: icoa, or graded-crowd for classes]",
        ),
        "codec": _flag(
            str, "NAME", "f64, f32, f16, q1-q8, z1-z8, a1-a8, topP or module:Class, with +ef. [default: f32]"
        ),
        "budget": _flag(str, "20kB", "The most that training may cost."),
        "rounds": _flag(int, "R", "The most rounds."),
        "alpha": _flag(float, "A", "Exchange 1/A of the rows. [default: 1]"),
        "delta": _flag(str, "auto|NUMBER", "Minimax protection. [default: auto]"),
        "combiner": _flag(str, "weights|crowd", "After icoa or refit."),
        "topology": _flag(str, "star|peers", "Of icoa. [default: star]"),
        "update": _flag(str, "sequential|parallel", "icoa's agents one by one, or all at once."),
        "in_sample": _switch("--in-sample", "Fill the crowd's cells as its paper does."),
        "synthetic": _switch("--synthetic", "Add the crowd's synthetic features."),
        "min_support": _flag(int, "N", "Widen a crowd's cell that has fewer known outcomes."),
        "settings": _flag(list[str], "KEY=VALUE", "Any other setting of the protocol.", "--set"),
    },
    "Judging": {
        "metric": _flag(
            str,
            "NAME",
            "The one to lead with: error, auc, average_precision, log_loss, brier or balanced_accuracy; "
            "mse, rmse, mae or r2.",
        ),
        "baseline": _flag(str, "AGENT", "The agent to compare with. [default: the best]"),
        "test_size": _flag(float, "SHARE", "Rows held out. [default: 0.2]"),
        "split": _flag(str, "random|stratified|time:COL|group:COL", "Which rows. [default: random]"),
        "test": _flag(list[str], "FILE|AGENT=FILE", "The test rows, or each party's file of them."),
        "absent": _flag(float, "SHARE", "Of the agents, absent for each test row. [default: 0]"),
        "monitor": _switch("--monitor/--no-monitor", "Record the curves and each agent alone. [default: on]"),
        "link": options.Link,
    },
    "Labels and privacy": {
        "labels_at": _flag(str, "all|fusion", "Who holds the labels. [default: all]"),
        "label_holder": _flag(str, "AGENT", "The agent that sits with the fusion rank and its labels."),
        "align": _flag(str, "ids|psi", "How the label holder finds the common rows. [default: ids]"),
        "label_epsilon": _flag(float, "E", "Randomize the labels, for differential privacy."),
        "label_range": _flag(str, "LOW,HIGH", "Of a real target, for --label-epsilon."),
        "audit": _switch("--audit", "Measure what the traffic gives away."),
    },
    "Network": {
        "graph": _flag(str, "GRAPH", "chain, grid, tree:K, geometric:R or EDGES.csv."),
        "patience": _flag(float, "SECONDS", "How long a party waits, in virtual time."),
        "fault": _flag(list[str], "FAULT", "Repeatable."),
        "predict_bits": _flag(float, "B", "The most that a prediction may cost."),
        "lifetime": _flag(int, "N", "Predictions to add to training."),
        "guard": _switch("--guard", "Set aside agents that seem broken."),
        "masked": _switch("--masked", "Show only sums."),
    },
    "Options": {"seed": options.Seed, "transport": options.Transport, "deadline": options.Deadline},
}
_DATA = Annotated[str, Argument(metavar="DATA", help="A table, a study file, or a name such as friedman1.")]


def takes_a_study(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add DATA and the flags. The command gets what they describe as its argument `study`."""

    @wraps(command)
    def with_flags(data: str, read: dict[str, Any], **arguments: Any) -> Any:
        given = {name: arguments.pop(name) for flags in _FLAGS.values() for name in flags}
        return command(study=_study(data, given | read), **arguments)

    by_name = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter("data", by_name, annotation=_DATA)] + [
        inspect.Parameter(name, by_name, default=None, annotation=_under(heading, flag))
        for heading, flags in _FLAGS.items()
        for name, flag in flags.items()
    ]
    own = [
        p.replace(kind=by_name) for p in inspect.signature(command).parameters.values() if p.name != "study"
    ]
    with_flags.__signature__ = inspect.Signature([*added, *own])  # type: ignore[attr-defined]
    return options.reads_tables(with_flags)


def _under(heading: str, flag: Any) -> Any:
    kind, option = get_args(flag)
    option = copy(option)  # other commands share it
    option.rich_help_panel = heading
    return Annotated[kind, option]


def _study(data: str, flags: dict[str, Any]) -> "Study":
    from colonnade.experiments.study.schema import open_study

    study = open_study(data)
    settings, tests = flags.pop("settings") or (), flags.pop("test") or ()
    learners = [name for given in flags["learner"] or () for name in given.split(",")]
    flags |= {
        "drop": flags["drop"] and [*study.data.drop, *flags["drop"]],
        "agent": options.column_lists(flags["agent"]),
        "id": flags["id"].split(",") if "," in (flags["id"] or "") else flags["id"],
        "learner": learners[0] if len(learners) == 1 else learners,
        "delta": flags["delta"] and _value(flags["delta"]),
        "label_range": flags["label_range"] and list(map(_value, flags["label_range"].split(","))),
    }
    given = defaultdict(list, {key: [value] for key, value in flags.items() if value not in (None, [])})
    for key, value in map(_setting, settings):
        given["protocol" if key == "name" else key].append(value)
    chosen = {key: the_one(f"--{key.replace('_', '-')}", values) for key, values in given.items()}
    files = defaultdict(list)
    for file in tests:
        files[file.partition("=")[0].lower() if "=" in file and not Path(file).exists() else ""].append(file)
    return study.override(chosen).tested_on([the_one("--test", same) for same in files.values()])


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
