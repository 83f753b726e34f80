"""The ICOA paper's runs by setting, and tables of them beside its own. Errors are mean squared errors."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import resources
from math import isnan, nan
from statistics import median
from typing import Any

import numpy as np
from msgspec.structs import replace

from colonnade.experiments.data import builtin
from colonnade.experiments.report.page import Heading, ResultTable
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.study.resolve import load_study
from colonnade.experiments.sweep.tally import Tally
from colonnade.fusion.covariance import optimal_delta
from colonnade.protocol.wire import Entry
from colonnade.settings import Study

QUICK_ROUNDS = 8
# Test MSE on Friedman-1, -2 and -3.
TABLE_1 = {
    "icoa": {"friedman1": 0.0047, "friedman2": 0.0095, "friedman3": 0.0086},
    "refit": {"friedman1": 0.0047, "friedman2": 0.0101, "friedman3": 0.0096},
    "averaging": {"friedman1": 0.0277, "friedman2": 0.0355, "friedman3": 0.0312},
}
# Test MSE by δ, then α. NaN is the paper's own mark for a run that did not converge.
TABLE_2 = {
    delta: dict(zip((1, 10, 50, 200, 800), errors, strict=True))
    for delta, errors in {
        0: (0.0037, nan, nan, nan, nan),
        0.05: (0.0044, 0.0045, nan, nan, nan),
        0.5: (0.0051, 0.0056, 0.0052, nan, nan),
        0.75: (0.0071, 0.0071, 0.0073, 0.0077, nan),
        1: (0.0086, 0.0086, 0.0086, 0.0090, 0.0098),
        2: (0.0112, 0.0111, 0.0112, 0.0114, 0.0113),
    }.items()
}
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
_SEEDS = (Heading("diverged", "Diverged", str), Heading("seeds", "Seeds", str))
_ALPHA = Heading("alpha", "α", str)


@dataclass(frozen=True, eq=False)
class Runs:
    """Finished runs, each with the swept settings that its protocol has a use for."""

    each: list[tuple[dict[str, Any], RunFolder]]

    def where(self, **wanted: Any) -> "Runs":
        return Runs([run for run in self.each if wanted.items() <= run[0].items()])

    def values(self, key: str) -> list[Any]:
        return list(dict.fromkeys(settings[key] for settings, _ in self.each if key in settings))

    def __iter__(self) -> Iterator[RunFolder]:
        return (folder for _, folder in self.each)

    def __len__(self) -> int:
        return len(self.each)

    @property
    def errors(self) -> list[float]:
        """The test errors of the runs that did not diverge."""
        return [run.summary["test_error"] for run in self if _sound(run)]

    @property
    def diverged(self) -> int:
        return len(self) - len(self.errors)

    @property
    def spread(self) -> tuple[float, float, float] | tuple[None, None, None]:
        """The median of those errors, the lowest and the highest."""
        errors = self.errors
        return (median(errors), min(errors), max(errors)) if errors else (None, None, None)

    @property
    def bounded(self) -> int:
        """How many runs kept to their own equation 28. One that diverged did not."""
        return sum(_sound(run) and run.summary["test_error"] <= run.summary["bound"] for run in self)

    def at_best_delta(self) -> "Runs":
        """For each α, the runs of the fixed δ that diverged least, and then had the least test error."""
        best = []
        for alpha in self.values("alpha"):
            fixed = [self.where(alpha=alpha, delta=d) for d in self.values("delta") if d != "auto"]
            best += min(fixed, key=lambda runs: (runs.diverged, runs.spread[0] or math.inf)).each
        return Runs(best)


def errors_by_round(run: RunFolder) -> np.ndarray:
    """The training errors, then the test errors. One that overflowed is infinite."""
    history = run.history()
    errors = np.array([[step[key] for step in history] for key in ("train_error", "test_error")], float)
    return np.where(np.isnan(errors), np.inf, errors)


def steady_round(run: RunFolder) -> list[Entry]:
    """The second round's training traffic. The first has an opening exchange besides."""
    return [entry for entry in run.ledger() if entry.phase == "train" and entry.round == 2]


def _sound(run: RunFolder) -> bool:
    return run.summary["status"] != "diverged" and run.summary["test_error"] is not None


def load(name: str, quick: bool = False) -> Study:
    with resources.as_file(resources.files(__package__) / f"{name}.toml") as path:
        study = load_study(path)
    # These studies have no plug-ins, so the package's own folder stays off the import path.
    study = replace(study, run=replace(study.run, plugins=None))
    if not quick:
        return study
    lists = {key: values[:1] if key == "seed" else values for key, values in study.sweep.items()}
    rounds = min(study.protocol.get("rounds", QUICK_ROUNDS), QUICK_ROUNDS)
    return replace(study, sweep=lists, protocol=study.protocol | {"rounds": rounds})


def runs_of(tally: Tally) -> Runs:
    return Runs([(planned.settings, RunFolder(tally.folder.run_path(planned.id))) for planned in tally.runs])


def at_optimal_delta(study: Study) -> Study:
    """Each of the study's values of α with its own δ, from equation 27."""
    rows = (study.data.rows or builtin.ROWS) * (1 - study.run.test_size)
    methods = [
        {"alpha": [alpha], "delta": [optimal_delta(1, rows / alpha)]} for alpha in study.sweep["alpha"]
    ]
    return replace(study, sweep={"seed": study.sweep["seed"], "method": methods})


def best_of_table_2(alpha: int) -> float:
    """The least error at this α, over the values of δ that converged."""
    return min(row[alpha] for row in TABLE_2.values() if not isnan(row[alpha]))


def _error(value: float) -> str:
    return "NaN" if math.isnan(value) else f"{value:.4f}" if value < 10 else f"{value:.1e}"


_PAPER = Heading("paper", "Paper", _error)
_SPREAD = (
    Heading("median", "Ours", _error),
    Heading("lowest", "Lowest", _error),
    Heading("highest", "Highest", _error),
)


def table_1(runs: Runs) -> ResultTable:
    rows = []
    for problem in runs.values("table"):
        for name, settings in METHODS.items():
            own, paper = runs.where(table=problem, **settings), TABLE_1[settings["protocol"]][problem]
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
    return best_of_table_2(alpha) if isinstance(delta, str) else TABLE_2[delta][alpha]
