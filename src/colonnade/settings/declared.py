"""Every setting, declared once: its type, its default, and an `About` with all the rest.

Its flag, its key in a study file and in a sweep, its place in a run's identity, the estimators' parameter and
its line in the reference all follow. The help is built from this file, so it imports nothing slow.
"""

import math
import re
from functools import partial
from typing import Annotated, Any, Literal

from colonnade.settings.setting import About, Rule, Section, declared_in, key_name, literal

LearnerSpec = str | dict[str, Any]  # a name, or a table of `name` and the estimator's parameters
IN_MEMORY = "(given in Python)"  # ends a name that stands for a file

POSITIVE = Rule("a finite number above 0", lambda value: 0 < value < math.inf)
NOT_NEGATIVE = Rule("a finite number from 0 up", lambda value: 0 <= value < math.inf)
COUNT = Rule("a whole number from 1 to 10^15", lambda count: 1 <= count <= 10**15)
SHARE = Rule("a share from 0 to below 1", lambda value: 0 <= value < 1)

# Kinds of declaration. All but `Condition` are the estimators' parameters too.
Parameter = partial(About, estimator=True)
Condition = partial(About, condition=True)
OfLabels = partial(Parameter, condition=True)
Extra = partial(Parameter, condition=True, optional=True, anywhere=True)  # off unless it is given
Radio = partial(Parameter, condition=True, anywhere=True, rule=NOT_NEGATIVE)


def names_edges(graph: str) -> bool:
    """Whether a graph is a file, and not one of the shapes."""
    return not re.fullmatch(r"|none|star|chain|grid|(tree|geometric)(:.*)?", graph.strip().lower())


def names_radio(link: object) -> bool:
    """Whether a link is a real radio, whose energy and waits only the clock can tell."""
    return bool(re.match(r"\s*(lora|802\.15\.4)|.*,\s*tx\s*=", str(link).lower()))


def _learners(flags: list[str]) -> str | list[str]:
    names = ",".join(flags).split(",")
    return names if names[1:] else names[0]


class ReadOptions(Section, frozen=True):
    """How to read a table. These are checked against the file, in `experiments.tables`."""

    separator: Annotated[
        str | None, About("One character, tab or space.", "C", "detected", heading="Reading files")
    ] = None
    decimal: Annotated[str | None, About("The decimal mark: a point or a comma.", "C")] = None
    thousands: Annotated[str | None, About("The thousands separator.", "C")] = None
    encoding: Annotated[str | None, About("Such as cp1252 or utf-16.", "NAME", "UTF-8")] = None
    skip_rows: Annotated[int, About("Lines above the header.", "N")] = 0  # blank ones included
    skip_footer: Annotated[int, About("Rows below the data.", "N")] = 0  # blank ones not counted
    skip_lines: Annotated[tuple[int, ...], About("A line to leave out, such as a units row.", "N")] = ()
    sheet: Annotated[str | None, About("The worksheet.", "NAME")] = None
    date_format: Annotated[str | None, About("Such as %d/%m/%Y.", "F")] = None
    time_zone: Annotated[
        str | None, About("Of IDs that are times without an offset, such as Europe/London.", "ZONE", "UTC")
    ] = None
    missing: Annotated[tuple[str, ...], About("A further spelling of a missing value.", "WORD")] = ()
    text: Annotated[tuple[str, ...], About("A column of categories, whatever it looks like.", "COL")] = ()
    no_header: Annotated[
        bool, About("Name the columns by their numbers from 1.", flag="--no-header/--header")
    ] = False


class Data(Section, frozen=True):
    table: Annotated[
        str | None,
        About("One table for all agents, or a built-in name.", flag=False, file=bool, heading="Data"),
    ] = None
    labels: Annotated[
        str | None, About("The labels' file, where each agent has its own.", flag=False, file=bool)
    ] = None
    target: Annotated[str | None, About("The column to predict.", "COL")] = None
    id: Annotated[str | None, Parameter("The columns that identify a row.", "COL,COL", join=key_name)] = None
    drop: Annotated[tuple[str, ...], About("A column to leave out.", "COL")] = ()
    task: Annotated[
        Literal["regression", "classification"] | None, About("What is predicted.", usual="inferred")
    ] = None
    rows: Annotated[
        int | None,
        Condition(
            "Rows of a Friedman problem.",
            "N",
            "5000",
            rule=Rule("from 4 to 100,000,000", lambda rows: 4 <= rows <= 10**8),
        ),
    ] = None
    keep: Annotated[
        Literal["common", "all"],
        Parameter("The rows that all agents have, or every labelled row.", condition=True),
    ] = "common"
    many: Annotated[
        Literal["summarize"] | None, Extra("Reduce an agent's several rows for one ID to their summaries.")
    ] = None
    weight: Annotated[
        str | None, Parameter("The training rows' weights.", "COL|balanced", condition=True, optional=True)
    ] = None
    test: Annotated[
        str | None,
        Condition(
            "The test rows, or each party's file of them.", "FILE|AGENT=FILE", repeated=True, file=bool
        ),
    ] = None
    read: ReadOptions = ReadOptions()

    agents: Annotated[
        int | None, About("How many agents share the columns.", "N", "up to 5", heading="Agents")
    ] = None
    partition: Annotated[
        str,
        Parameter(
            "How they share them out.", "blocks|random|prefix|importance:A|correlation:B", condition=True
        ),
    ] = "blocks"
    only: Annotated[tuple[str, ...], Condition("An agent that takes part.", "AGENT", "all")] = ()
    learner: Annotated[
        LearnerSpec | tuple[LearnerSpec, ...] | None,
        About(
            "lightgbm, boosted, forest, tree, linear, spline, poly4, knn, svm or module:Class. Give one, or "
            "one for each agent.",
            "NAME",
            "lightgbm, or boosted without libgomp",
            parse=_learners,
            repeated=True,
        ),
    ] = None

    labels_at: Annotated[
        Literal["all", "fusion"] | None,
        OfLabels("Who holds the labels.", usual="all", heading="Labels and privacy"),
    ] = None
    label_holder: Annotated[
        str | None,
        OfLabels("The agent that sits with the fusion rank and its labels.", "AGENT", optional=True),
    ] = None
    align: Annotated[
        Literal["ids", "psi", "order", "time"] | None,
        OfLabels("How the parties' rows are matched.", usual="ids"),
    ] = None
    max_age: Annotated[
        str | float | None,
        Extra(
            "With --align time: how old a reading may be, such as 90s or 2h.", "DURATION", "twice its spacing"
        ),
    ] = None
    skew: Annotated[
        str | float | None,
        Extra("And how long after its row it may be stamped.", "DURATION", "a tenth of the least spacing"),
    ] = None
    label_epsilon: Annotated[
        float | None,
        OfLabels(
            "Randomize the labels, for differential privacy.",
            "E",
            optional=True,
            rule=Rule("a finite number from 0.001 up", lambda epsilon: 1e-3 <= epsilon < math.inf),
        ),
    ] = None
    label_range: Annotated[
        tuple[float, float] | None,
        OfLabels(
            "Of a real target, for that noise.",
            "LOW,HIGH",
            parse=lambda text: list(map(literal, text.split(","))),
            rule=Rule("LOW,HIGH with LOW below HIGH", lambda ends: -math.inf < ends[0] < ends[1] < math.inf),
        ),
    ] = None


class Long(Section, frozen=True):
    """The columns of a log with a row for each reading."""

    agent: str | None = None  # which names the sensor; each becomes an agent
    column: str | None = None  # which names the quantity; each becomes a column
    value: str | None = None  # without it, every other column holds readings
    of: str | None = None  # the one sensor that is meant


class AgentSpec(Section, frozen=True):
    """An [[agent]] section. A key that [data] or [run] also has takes its place for this agent."""

    name: str | None = None
    file: str | None = None
    columns: tuple[str, ...] | None = None
    learner: LearnerSpec | None = None
    id: str | None = None
    drop: tuple[str, ...] = ()
    read: ReadOptions | None = None
    test: str | None = None
    link: str | None = None
    long: Long | None = None


class ProtocolKeys(Section, frozen=True):
    """Those keys of [protocol] that have flags. A protocol's own fields give their checks and defaults."""

    protocol: Annotated[  # `name` in the section
        str | None,
        About(
            "icoa, graded-crowd, crowd, frugal, refit, stacking, averaging, solo, boost, splitnet, trees, "
            "hybrid, pooled or module:Class.",
            "NAME",
            "icoa, or graded-crowd for classes",
            heading="Protocol",
        ),
    ] = None
    codec: Annotated[
        str, Parameter("f64, f32, f16, q1-q8, z1-z8, a1-a8, topP or module:Class, with +ef.", "NAME")
    ] = "f32"
    budget: Annotated[str | None, Parameter("The most that training may cost.", "20kB")] = None
    rounds: Annotated[int | None, Parameter("The most rounds.", "R")] = None
    alpha: Annotated[float | None, Parameter("Exchange 1/A of the rows.", "A", "1")] = None
    delta: Annotated[str | None, Parameter("Minimax protection.", "auto|NUMBER", "auto", parse=literal)] = (
        None
    )
    combiner: Annotated[str | None, Parameter("After icoa or refit.", "weights|crowd")] = None
    topology: Annotated[str | None, Parameter("Of icoa.", "star|peers", "star")] = None
    update: Annotated[str | None, About("icoa's agents in turn, or at once.", "sequential|parallel")] = None
    in_sample: Annotated[bool, About("Fill the crowd's cells as its paper does.")] = False
    synthetic: Annotated[bool, About("Add the crowd's synthetic features.")] = False
    min_support: Annotated[int | None, About("Widen a crowd's cell with fewer known outcomes.", "N")] = None


class Run(Section, frozen=True):
    audit: Annotated[
        bool, Parameter("Measure what the traffic gives away.", heading="Labels and privacy")
    ] = False
    masked: Annotated[bool, Extra("Mask the agents' outputs, so that only sums are seen.")] = False

    metric: Annotated[
        str | None,
        Parameter(
            "The one to lead with: error, auc, average_precision, log_loss, brier, balanced_accuracy, "
            "precision, recall, f1 or ks; mse, rmse, mae or r2.",
            "NAME",
            heading="Judging",
            condition=True,
        ),
    ] = None
    baseline: Annotated[str | None, About("The agent to compare with.", "AGENT", "the best")] = None
    test_size: Annotated[float, Condition("Rows held out.", "SHARE", rule=SHARE)] = 0.2
    split: Annotated[str, Condition("Which rows.", "random|stratified|time:COL|group:COL")] = "random"
    absent: Annotated[float, Condition("Of the agents, absent for each test row.", "SHARE", rule=SHARE)] = 0.0
    monitor: Annotated[
        bool, About("Record the curves and each agent alone.", usual="on", flag="--monitor/--no-monitor")
    ] = True

    predict_bits: Annotated[
        float | None,
        Extra(
            "The most bits that a prediction may cost, on average.", "B", heading="Predicting", rule=POSITIVE
        ),
    ] = None
    lifetime: Annotated[int | None, Extra("Predictions to cost together with training.", "N", rule=COUNT)] = (
        None
    )
    rows_per_day: Annotated[
        float, Condition("How often rows come, for streams and batteries.", "N", rule=POSITIVE, anywhere=True)
    ] = 24.0
    batch_rows: Annotated[
        int,
        Extra(
            "Rows that a stream, and so a lifetime, sends together.",
            "N",
            optional=False,
            rule=Rule("a whole number from 1 to 100,000", lambda rows: 1 <= rows <= 100_000),
        ),
    ] = 1
    guard: Annotated[
        bool, Extra("Set aside an agent whose outputs seem broken.", flag="--guard/--no-guard")
    ] = False
    calibration: Annotated[
        float, Extra("Training rows to keep back, so that any protocol has intervals.", "SHARE", rule=SHARE)
    ] = 0.0

    graph: Annotated[
        str | None,
        Extra(
            "Who can reach whom.",
            "star|chain|grid|tree:K|geometric:R|EDGES.csv",
            "all hear one another",
            heading="Network",
            file=names_edges,
        ),
    ] = None
    fault: Annotated[
        tuple[str, ...],
        Extra(
            "crash:WHO:N, offline:P, loss:P, slow:WHO:K, stuck:WHO[:V], drift:WHO:SD or noisy:WHO:SD. WHO is "
            "an agent, or a share of them.",
            "FAULT",
        ),
    ] = ()
    patience: Annotated[
        float | None, Extra("The virtual time for which a party waits.", "SECONDS", rule=POSITIVE)
    ] = None
    link: Annotated[
        str | None,
        Parameter(
            "lora[:SF7..SF12], 802.15.4, sensor, mobile, wan, lan, or such as 250kbit/s,10ms; then any of "
            "packet=127B,header=25B,loss=5%,duty=1%,tx=96mW,rx=36mW,radio=leach.",
            "LINK",
            "wan",
            condition=True,
            identity=False,  # except under a clock or with a lifetime: see `Study.shaping`
        ),
    ] = None
    edge_metres: Annotated[float, Radio("The length of an edge that states none.", "M")] = 50.0
    battery_joules: Annotated[
        float | None,
        Radio("An agent's battery.", "J", "27,000, or in LEACH's model 0.5", rule=POSITIVE, estimator=False),
    ] = None
    sleep_uw: Annotated[
        float | None, Radio("Microwatts of an agent that sleeps.", "UW", "5, or in LEACH's model 0")
    ] = None
    radio_nj: Annotated[float, Radio("In LEACH's model, nanojoules to send or receive a bit.", "NJ")] = 50.0
    radio_near_pj: Annotated[float, Radio("Its picojoules a bit and m², over short edges.", "PJ")] = 10.0
    radio_far_pj: Annotated[float, Radio("Its picojoules a bit and m⁴, over long edges.", "PJ")] = 0.0013

    seed: Annotated[
        int,
        About(
            "Seeds every random choice.",
            "N",
            heading="Options",
            rule=Rule("a whole number from 0 to 4294967295", lambda seed: 0 <= seed < 2**32),
        ),
    ] = 0
    transport: Annotated[
        Literal["mpi", "local"] | None, About("Ranks, or one process.", usual="mpi", identity=False)
    ] = None
    deadline: Annotated[
        float,
        About(
            "The longest real time for which a rank waits.",
            "SECONDS",
            identity=False,
            rule=Rule("above 0", lambda seconds: seconds > 0),
        ),
    ] = 6 * 3600.0
    plugins: Annotated[
        str | None,
        About("A folder with your modules.", usual="the study file's", flag=False, identity=False, file=bool),
    ] = None


SETTINGS = {
    setting.name: setting
    for section, kind in (
        ("data", Data),
        ("protocol", ProtocolKeys),
        ("run", Run),
        ("data.read", ReadOptions),
    )
    for setting in declared_in(kind, section)
}
READING = ReadOptions.__struct_fields__
