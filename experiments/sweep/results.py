"""`results.csv`: a row for each run of the present study that has finished or failed."""

from pathlib import Path
from typing import Any

from colonnade.experiments.store.disk import csv_text, write_file
from colonnade.experiments.sweep.folder import PLANNED, RESULTS, Failure, Outcome, SweepFolder
from colonnade.experiments.sweep.plan import Plan, PlannedRun, as_text

_SETTINGS = ("protocol", "alpha", "delta", "codec", "budget", "learner", "agents", "seed")
_MEASURES = {  # a column, and where a summary has it
    "status": "status",
    "test_error": "test_error",
    "train_error": "train_error",
    "best_agent_error": "best_agent.test_error",
    "rounds_run": "rounds",
    **{f"bytes_{phase}": f"bytes.{phase}" for phase in ("setup", "train", "predict", "monitor", "total")},
    "alpha_rows": "alpha.rows",
    "alpha_bytes": "alpha.bytes",
    "predict_bytes_per_row": "predict_bytes_per_row",
    "modelled_link": "network.link",
    "modelled_training_seconds": "network.training_seconds",
    "modelled_prediction_seconds": "network.prediction_seconds",
    "ships_attributes": "ships_attributes",
    "transport": "transport",
}


def write_results(folder: SweepFolder, plan: Plan) -> Path:
    """Reads and writes under one lock, so that whichever process writes last has seen every run."""
    with folder.lock(PLANNED, wait=True):
        if folder.holds(plan):
            keys = list(dict.fromkeys([*_SETTINGS, *plan.study.sweep]))
            outcomes = ((run, folder.outcome(run.id)) for run in plan.runs)
            rows = [_row(run, outcome, keys) for run, outcome in outcomes if outcome]
            names = [f"setting_{key}" if key in ("id", "error", *_MEASURES) else key for key in keys]
            write_file(folder.path / RESULTS, csv_text(["id", *names, *_MEASURES, "error"], rows))
    return folder.path / RESULTS


def _row(run: PlannedRun, outcome: Outcome, keys: list[str]) -> list[Any]:
    summary, error = (
        ({"status": "failed"}, outcome.error) if isinstance(outcome, Failure) else (outcome, None)
    )
    settings = run.settings | run.in_force
    cells = [run.id, *map(settings.get, keys), *(_at(summary, place) for place in _MEASURES.values()), error]
    return [as_text(cell) if isinstance(cell, list | tuple | dict | bool) else cell for cell in cells]


def _at(summary: Any, place: str) -> Any:
    for key in place.split("."):
        summary = (summary or {}).get(key)
    return summary
