"""The tables of the ICOA paper's reproduction. Errors are mean squared errors."""

import math
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np

from colonnade.experiments.papers import printed
from colonnade.experiments.papers.icoa_runs import Runs, errors_by_round, steady_round
from colonnade.experiments.report.table import Heading, ResultTable

METHODS: dict[str, dict[str, Any]] = {
    "ICOA, δ = 0": {"protocol": "icoa", "delta": 0},
    "ICOA, δ = auto": {"protocol": "icoa", "delta": "auto"},
    "Residual refitting": {"protocol": "refit"},
    "Averaging": {"protocol": "averaging"},
}
# With the paper's count of residuals a round, for D agents. It has none for a star.
TOPOLOGIES: dict[str, tuple[dict[str, Any], Callable[[int], int | None]]] = {
    "Averaging": ({"protocol": "averaging"}, lambda D: 0),
    "Residual refitting": ({"protocol": "refit"}, lambda D: D),
    "ICOA, peers": ({"topology": "peers"}, lambda D: D * (D - 1)),
    "ICOA, star": ({"topology": "star"}, lambda D: None),
}


def _error(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value:.4f}" if value < 10 else f"{value:.1e}"


_PAPER = Heading("paper", "Paper", _error)
_SPREAD = (
    Heading("median", "Ours", _error),
    Heading("lowest", "Lowest", _error),
    Heading("highest", "Highest", _error),
)
_SEEDS = (Heading("diverged", "Diverged", str), Heading("seeds", "Seeds", str))
_ALPHA = Heading("alpha", "α", str)


def table_1(runs: Runs) -> ResultTable:
    rows = []
    for problem in runs.values("table"):
        for name, settings in METHODS.items():
            own, paper = runs.where(table=problem, **settings), printed.TABLE_1[settings["protocol"]][problem]
            rows.append([f"Friedman-{problem[-1]}", name, paper, *own.spread, own.diverged, len(own)])
    columns = [Heading("problem", "Problem"), Heading("method", "Method"), _PAPER, *_SPREAD, *_SEEDS]
    return ResultTable(
        "table-1", "Test MSE with regression trees. Ours is the median over the seeds.", columns, rows
    )


def table_2(runs: Runs) -> ResultTable:
    """In the paper's own layout."""

    def ours(own: Runs) -> str:
        middle = own.spread[0]
        return "diverged" if middle is None else _error(middle) + f" ({own.diverged})" * bool(own.diverged)

    alphas, rows = runs.values("alpha"), []
    for delta in runs.values("delta"):
        label = "paper, best δ" if delta == "auto" else "paper"
        rows.append([str(delta), label, *(_error(_printed(delta, alpha)) for alpha in alphas)])
        rows.append([str(delta), "ours", *(ours(runs.where(alpha=alpha, delta=delta)) for alpha in alphas)])
    columns = [Heading("delta", "δ"), Heading("source", "Source")]
    columns += [Heading(f"alpha_{alpha}", f"α = {alpha}", str) for alpha in alphas]
    caption = (
        "Test MSE on Friedman-1 with quartic learners. Ours is the median over the seeds that did not "
        "diverge, with the number that did in brackets. NaN is the paper's mark for divergence."
    )
    return ResultTable("table-2", caption, columns, rows)


def table_2_in_full(runs: Runs) -> ResultTable:
    rows = []
    for delta in runs.values("delta"):
        for alpha in runs.values("alpha"):
            own = runs.where(alpha=alpha, delta=delta)
            alone = sum(
                np.count_nonzero(np.abs(np.array(r.summary["weights"], float)) > 1e-6) == 1 for r in own
            )
            cost = [
                median(r.summary["rounds"] for r in own),
                median(r.summary["bytes"]["train"] for r in own),
            ]
            rows.append(
                [delta, alpha, _printed(delta, alpha), *own.spread, own.diverged, len(own), alone, *cost]
            )
    columns = [
        *(Heading("delta", "δ"), _ALPHA, _PAPER, *_SPREAD, *_SEEDS),
        Heading("one_agent", "On one agent", str),
        Heading("rounds", "Rounds", "{:g}".format),
        Heading("train_bytes", "Training bytes", "{:,.0f}".format),
    ]
    caption = (
        "Table 2 with its spread, the seeds that ended with all the weight on one agent, and median costs."
    )
    return ResultTable("table-2-in-full", caption, columns, rows)


def curves(name: str, groups: dict[str, Runs]) -> ResultTable:
    rows = []
    for label, runs in groups.items():
        marks = []
        for run in runs:
            train, test = errors_by_round(run)
            marks.append([train[-1], test.min(), test[-1], test[len(test) // 2 :].max()])
        rows.append([label, *np.median(marks, axis=0).tolist(), runs.diverged, len(runs)])
    columns = [
        Heading("method", "Method"),
        Heading("last_train", "Training, last", _error),
        Heading("least_test", "Test, least", _error),
        Heading("last_test", "Test, last", _error),
        Heading("worst_late_test", "Test, worst in second half", _error),
    ]
    return ResultTable(name, "MSE along the curves: medians over all the seeds.", [*columns, *_SEEDS], rows)


def traffic(groups: dict[str, Runs]) -> ResultTable:
    rows = []
    for name, runs in groups.items():
        for run in runs:
            agents, entries = len(run.summary["agents"]), steady_round(run)
            residuals = sum(entry.messages for entry in entries if entry.kind.endswith("residual"))
            rows.append([name, agents, TOPOLOGIES[name][1](agents), residuals, sum(e.bytes for e in entries)])
    columns = [
        Heading("method", "Method"),
        Heading("agents", "Agents", str),
        Heading("paper_residuals", "Paper", str),
        Heading("residuals", "Ours", str),
        Heading("bytes", "Bytes", "{:,}".format),
    ]
    caption = (
        "Residuals sent in a round, and all its bytes. Our ring has one more hop, through the fusion rank."
    )
    return ResultTable("figure-2", caption, columns, rows)


def bound(groups: dict[str, Runs]) -> ResultTable:
    rows = []
    for name, runs in groups.items():
        for alpha in runs.values("alpha"):
            own = runs.where(alpha=alpha)
            delta, limit = own.values("delta")[0], median(run.summary["bound"] for run in own)
            rows.append([name, alpha, delta, limit, own.spread[0], own.bounded, own.diverged, len(own)])
    columns = [
        *(Heading("method", "Method"), _ALPHA),
        Heading("delta", "δ", lambda delta: delta if delta == "auto" else f"{delta:.3g}"),
        *(Heading("bound", "Bound", _error), Heading("test_error", "Test MSE", _error)),
        *(Heading("held", "Held", str), *_SEEDS),
    ]
    caption = "Equation 28 and the test error, as medians, and the seeds that kept to their own bound."
    return ResultTable("figure-5", caption, columns, rows)


def _printed(delta: float | str, alpha: int) -> float:
    return printed.best_of_table_2(alpha) if isinstance(delta, str) else printed.TABLE_2[delta][alpha]
