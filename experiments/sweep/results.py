"""`results.csv`: a row for each run of the present study that has finished or failed."""

from pathlib import Path
from typing import Any

from colonnade import metrics
from colonnade.experiments.run.summary import EXPOSURE_FIGURES, chief_views, worst_exposures
from colonnade.experiments.store.disk import csv_text, write_file
from colonnade.experiments.sweep.folder import PLANNED, RESULTS, Failure, Outcome, SweepFolder
from colonnade.experiments.sweep.plan import Plan, PlannedRun, as_text

_SETTINGS = ("protocol", "alpha", "delta", "codec", "budget", "learner", "agents", "seed")
_LABELS = ("method_label", "table_label")
_METRICS = [name for names in metrics.NAMES.values() for name in names if name != "error"]  # see `test_error`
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
    "predict_bits_per_row": "predict_bits",
    **{name: f"network.{name}" for name in ("virtual_seconds", "hop_bytes", "joules", "retries")},
    **{f"busiest_{name}": f"network.busiest.{name}" for name in ("name", "bytes", "joules")},
    **{f"lifetime_{name}": f"lifetime.{name}" for name in ("bytes", "joules", "days", "test_error")},
    "lifetime_latency": "lifetime.latency.mean",
    "modelled_link": "network.link",
    "modelled_training_seconds": "network.training_seconds",
    "modelled_prediction_seconds": "network.prediction_seconds",
    "ships_attributes": "ships_attributes",
    "transport": "transport",
    **{name: f"metrics.{name}" for name in _METRICS},
}
_DERIVED = (
    *("cost", "agents_lost", "exposure_columns", "exposure_labels"),
    *(f"exposure_{viewer}_{figure}" for viewer in ("fusion", "agents") for figure in EXPOSURE_FIGURES),
    "error",
)


def result_rows(folder: SweepFolder, plan: Plan) -> list[dict[str, Any]]:
    keys = _setting_keys(plan)
    outcomes = ((run, folder.outcome(run.id)) for run in plan.listed)
    header = _header(keys)
    return [dict(zip(header, _row(run, outcome, keys), strict=True)) for run, outcome in outcomes if outcome]


def write_results(folder: SweepFolder, plan: Plan) -> Path:
    """Reads and writes under one lock, so that whichever process writes last has seen every run."""
    with folder.lock(PLANNED, wait=True):
        if folder.holds(plan.listed):
            rows = [map(_cell, row.values()) for row in result_rows(folder, plan)]
            write_file(folder.path / RESULTS, csv_text(_header(_setting_keys(plan)), rows))
    return folder.path / RESULTS


def _setting_keys(plan: Plan) -> list[str]:
    given = (key for run in plan.listed for key in (*run.settings, *run.changed, *run.conditions))
    return list(dict.fromkeys([*_SETTINGS, *plan.study.lists, *given, "labels_at", "label_epsilon"]))


def _header(keys: list[str]) -> list[str]:
    taken = ("id", *_LABELS, *_MEASURES, *_DERIVED)
    return [
        "id",
        *_LABELS,
        *(f"setting_{key}" if key in taken else key for key in keys),
        *_MEASURES,
        *_DERIVED,
    ]


def _row(run: PlannedRun, outcome: Outcome, keys: list[str]) -> list[Any]:
    settings = run.conditions | run.settings | run.in_force
    cells = [run.id, run.method, run.table, *map(settings.get, keys)]
    found = (
        {"status": "failed", "error": outcome.error} if isinstance(outcome, Failure) else _measured(outcome)
    )
    return [*cells, *map(found.get, (*_MEASURES, *_DERIVED))]


def _measured(summary: dict[str, Any]) -> dict[str, Any]:
    found = {name: _at(summary, place) for name, place in _MEASURES.items()}
    found |= {"cost": summary["cost"], "agents_lost": len({lost["name"] for lost in summary["lost"]})}
    found["exposure_columns"], found["exposure_labels"] = worst_exposures(summary)
    for viewer, (_, figures) in chief_views(summary).items():
        found |= {f"exposure_{viewer}_{figure}": value for figure, value in figures.items()}
    return found


def _cell(value: Any) -> Any:
    return as_text(value) if isinstance(value, list | tuple | dict | bool) else value


def _at(summary: Any, place: str) -> Any:
    for key in place.split("."):
        summary = (summary or {}).get(key)
    return summary
