"""`results.csv`: a row for each run of the present study that has finished or failed."""

from pathlib import Path
from typing import Any

from colonnade import metrics
from colonnade.experiments.store.disk import csv_text, write_file
from colonnade.experiments.sweep.folder import RESULTS, Failure, Outcome, SweepFolder
from colonnade.experiments.sweep.listing import PLANNED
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
    "modelled_link": "network.link",
    "modelled_training_seconds": "network.training_seconds",
    "modelled_prediction_seconds": "network.prediction_seconds",
    "ships_attributes": "ships_attributes",
    "transport": "transport",
    **{name: f"metrics.{name}" for name in _METRICS},
}
_DERIVED = ("cost", "exposure_columns", "exposure_labels", "error")


def result_rows(folder: SweepFolder, plan: Plan) -> list[dict[str, Any]]:
    keys = _setting_keys(plan)
    outcomes = ((run, folder.outcome(run.id)) for run in plan.listed)
    header = _header(keys)
    return [dict(zip(header, _row(run, outcome, keys), strict=True)) for run, outcome in outcomes if outcome]


def write_results(folder: SweepFolder, plan: Plan) -> Path:
    """Reads and writes under one lock, so that whichever process writes last has seen every run."""
    with folder.lock(PLANNED, wait=True):
        if folder.holds(plan):
            rows = [map(_cell, row.values()) for row in result_rows(folder, plan)]
            write_file(folder.path / RESULTS, csv_text(_header(_setting_keys(plan)), rows))
    return folder.path / RESULTS


def cost_of(summary: dict[str, Any]) -> int:
    """The bytes that a budget limits. Format 1 does not state them."""
    return summary.get("cost", summary["bytes"]["setup"] + summary["bytes"]["train"])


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
    if isinstance(outcome, Failure):
        measures = ["failed" if name == "status" else None for name in _MEASURES]
        return [*cells, *measures, None, None, None, outcome.error]
    columns = [score for own in (_at(outcome, "exposure.columns") or {}).values() for score in own.values()]
    exposure = [_greatest(columns), _greatest(list((_at(outcome, "exposure.labels") or {}).values()))]
    return [*cells, *(_at(outcome, place) for place in _MEASURES.values()), cost_of(outcome), *exposure, None]


def _greatest(scores: list[float | None]) -> float | None:
    return max((score for score in scores if score is not None), default=None)


def _cell(value: Any) -> Any:
    return as_text(value) if isinstance(value, list | tuple | dict | bool) else value


def _at(summary: Any, place: str) -> Any:
    for key in place.split("."):
        summary = (summary or {}).get(key)
    return summary
