"""What a run shows: progress on standard error, and its tables on standard output."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from colonnade.cli.terminal import Barred, aligned, printable, progress_bar
from colonnade.experiments.run.network import duration
from colonnade.experiments.run.training import Observer


class Watcher(Barred, Observer):
    def begun(self, survey: dict[str, Any]) -> None:
        print(printable("\n".join(_opening(survey))), file=sys.stderr, flush=True)
        self._bar = progress_bar()
        if self._bar:
            self._task = self._bar.add_task(f"{survey['protocol']} rounds", total=None, note="")
            self._bar.start()

    def advanced(self, round: int, rounds: int | None, error: float | None) -> None:
        note = "" if error is None else f"training error {error:.4g}"
        if self._bar:
            self._bar.update(self._task, completed=round, total=rounds, note=note)
        else:
            line = f"round {round}{f' of {rounds}' if rounds else ''}{note and ': '}{note}"
            print(line, file=sys.stderr, flush=True)


def show_survey(survey: dict[str, Any]) -> None:
    lines, labelled = _opening(survey), survey["rows"]["labelled"]
    for agent in survey["agents"]:
        rows = agent["rows"]
        lines += [
            f"\n{agent['name']}: {rows['file']:,} rows; overlap {rows['labelled']:,} of the {labelled:,} "
            f"labelled; {rows['used']:,} used",
            *aligned(
                [("  column", "type", "missing")]
                + [
                    (f"  {name}", kind, f"{agent['missing'][name]:,}")
                    for name, kind in agent["columns"].items()
                ],
                "<<>",
            ),
        ]
    print(printable("\n".join([*lines, "\nThe data is ready to train on."])))


def show_summary(summary: dict[str, Any], out: Path | None) -> None:
    agents, best = summary["agents"], summary["best_agent"]
    where = f"over MPI, {len(agents) + 1} ranks" if summary["transport"] == "mpi" else "in one process"
    marked = " (ships attributes)" if summary["ships_attributes"] else ""
    name = f"{summary['protocol']}{marked}"
    errors = [("Test error" if summary["test_error"] is not None else "Error", _measure(summary), "")]
    if best:
        errors.append((f"  best single agent ({best['name']})", _number(best["test_error"]), ""))
    if "weights_test_error" in summary:
        errors.append((f"  {name}, weights alone", *_against(summary["weights_test_error"], best)))
        name += ", then the crowd"
    if summary["test_error"] is not None:
        errors.append((f"  {name}", *_against(summary["test_error"], best)))
    errors.append(("  on the training rows", _number(summary["train_error"]), ""))
    if summary.get("bound") is not None and not summary["classes"]:  # it bounds a squared error
        errors.append(("  minimax bound (equation 28)", _number(summary["bound"]), ""))
    weights = summary.get("weights") or [None] * len(agents)
    parties = [("Agent", "Learner", "Weight", "Alone", "Columns")] + [
        (
            agent["name"],
            agent["learner"],
            _number(weight),
            _number(agent["test_error"]),
            _few(agent["columns"]),
        )
        for agent, weight in zip(agents, weights, strict=False)
    ]
    phases = [("Bytes", *summary["bytes"]), ("", *(f"{count:,}" for count in summary["bytes"].values()))]
    lines = [
        f"\n{summary['protocol']}{marked} {where}: {summary['status']} after {summary['rounds']} round(s)\n",
        *aligned(errors, "<><"),
        "",
        *aligned(parties, "<<>><"),
        "",
        *aligned(phases, "<>>>>>"),
        *_rates(summary),
        f"\nRun folder: {out}"
        if out
        else "\nNothing was stored. Add --out DIR to keep the model and the ledger.",
    ]
    print(printable("\n".join(lines)))


def _opening(survey: dict[str, Any]) -> list[str]:
    rows = survey["rows"]
    return [
        f"Task: {survey['task']} of {survey['target']!r} ({survey['reason']})",
        f"Rows: {rows['train']:,} to train, {rows['test']:,} to test; {len(survey['agents'])} agent(s)",
        *(f"note: {note}" for note in survey["notes"]),
    ]


def _rates(summary: dict[str, Any]) -> list[str]:
    alpha, lines = summary["alpha"], [""]
    if summary["budget"] is not None:
        spent = summary["bytes"]["setup"] + summary["bytes"]["train"]
        lines.append(f"Budget: {spent:,} of {summary['budget']:,} bytes spent")
    if alpha["rows"] is not None:
        nominal = "" if alpha["nominal"] is None else f" (nominal {alpha['nominal']:g})"
        lines.append(f"Measured α: {alpha['rows']:.4g} by rows, {alpha['bytes']:.4g} by bytes{nominal}")
    if summary["predict_bytes_per_row"] is not None:
        lines.append(f"Prediction: {summary['predict_bytes_per_row']:.3g} bytes a row")
    network = summary["network"]
    times = [f"{duration(network['training_seconds'])} to train"]
    if summary["rows"]["test"]:
        times.append(f"{duration(network['prediction_seconds'])} to test")
    return [*lines, f"Modelled time on {network['link']}: {', '.join(times)} (communication only)"]


def _measure(summary: dict[str, Any]) -> str:
    return "misclassified" if summary["classes"] else "MSE"


def _against(error: float | None, best: dict[str, Any] | None) -> tuple[str, str]:
    if error is None or not best or not best["test_error"]:
        return _number(error), ""
    change = error / best["test_error"] - 1
    return _number(error), f"{abs(change):.1%} {'above' if change > 0 else 'below'} the best single agent"


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def _few(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names) if len(names) <= 3 else f"{names[0]}, {names[1]} and {len(names) - 2} more"
