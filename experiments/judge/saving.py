"""A fitted estimator as a run folder, which the commands open like any other."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from colonnade.agents.columns import Encoder, TextColumn
from colonnade.errors import InputError
from colonnade.estimators.across import VerticalEstimator
from colonnade.experiments.data.labels import Labels
from colonnade.experiments.data.tables.column import fold
from colonnade.experiments.run.job import as_run
from colonnade.experiments.run.summary import Finished
from colonnade.experiments.store import folder, parts
from colonnade.experiments.store.staging import Staging
from colonnade.experiments.study.resolve import settings_identity
from colonnade.protocol.session.driver import Report
from colonnade.protocol.session.job import Split, task_of
from colonnade.settings import AgentSpec, Data, Study
from colonnade.settings.declared import IN_MEMORY
from colonnade.settings.job import job_of
from colonnade.settings.study import as_toml, qualified


def save_run(model: VerticalEstimator, out: str | Path, *, overwrite: bool = False) -> None:
    """Write a fitted `ColonnadeRegressor` or `ColonnadeClassifier` as a run folder.

    `colonnade predict`, `evaluate` and `report` open it, and so does `open_run`. It has no test rows. The
    columns of an array are called by their numbers from 1, as those of a file without a header are.
    """
    if not isinstance(model, VerticalEstimator):
        raise InputError(
            f"only a ColonnadeRegressor or ColonnadeClassifier is a run, not {type(model).__name__}"
        )
    check_is_fitted(model)
    if (described := model._description) is None:
        raise InputError(
            "this estimator was pickled by a release that kept too little for a run; fit it again"
        )
    trained, classes = model._trained, [str(name) for name in getattr(model, "classes_", ())]
    kinds = _kinds(model, described["dtypes"])
    study, rows = _study(model, described, kinds, task_of(len(classes))), sum(described["counts"])
    files = {folder.part_name(0): parts.dump_fusion(trained.result.part)}
    for rank, (agent, own) in enumerate(zip(kinds, trained.agents, strict=True), 1):
        about = {"name": agent, "id": study.data.id, "labels id": study.data.id, "columns": kinds[agent]}
        about["many"] = model._recipes.get(agent)
        part = replace(own, encoder=_folded(own.encoder, list(kinds[agent])))
        files[folder.part_name(rank)] = parts.dump_agent(part, about | {"read": {}, "classes": len(classes)})
    survey: dict[str, Any] = {
        "target": study.data.target,
        "agents": [
            {"name": agent.name, "learner": agent.learner, "columns": kinds[str(agent.name)]}
            for agent in study.agent
        ],
        "notes": [],
        "identity": {"settings": settings_identity(study), "data": {}},
    }
    # A summary asks no more of the labels than how many there are of each class.
    outcomes = np.repeat(np.arange(len(described["counts"])), described["counts"])
    split = Split(np.arange(rows), np.arange(0), outcomes, None, classes)
    report = Report(trained.result, trained.ledger)
    run = Finished(study, survey, cast(Labels, None), split, job_of(study, described.get("edges")), report)
    files |= {name: text.encode() for name, text in (run.tables() | {folder.STUDY: as_toml(study)}).items()}
    summary, staging = run.summary(None, files), Staging(Path(out).expanduser(), False, overwrite)
    try:
        staging.begin(survey["identity"], as_toml(study))
        staging.finish(files, summary)
    finally:
        staging.release()


def _kinds(model: VerticalEstimator, dtypes: list[str]) -> dict[str, dict[str, str]]:
    """Each agent's columns, and how a file's cells are to be read to give what the estimator saw."""
    kinds, named = {}, hasattr(model, "feature_names_in_")
    for (agent, columns), places in zip(model._columns().items(), model.agents_, strict=True):
        names = [str(name if named else name + 1) for name in columns]
        _check_distinct(names, f"{agent} has the columns")
        if spans := [name for name, at in zip(names, places, strict=True) if dtypes[at] == "m"]:
            raise InputError(f"column {spans[0]!r} holds durations; to save the run, fit on it as numbers")
        kinds[agent] = {
            name: "text" if model._text[at] else "date" if dtypes[at] == "M" else "number"
            for name, at in zip(names, places, strict=True)
        }
    _check_distinct(list(kinds), "there are the agents")
    return kinds


def _study(model: VerticalEstimator, described: dict[str, Any], kinds: dict[str, Any], task: str) -> Study:
    taken = {fold(name) for columns in kinds.values() for name in columns}
    id = described["id"] or (None if "id" in taken else "id")
    data = Data(
        **{"labels" if model._party_columns else "table": IN_MEMORY},  # type: ignore[arg-type]
        target=str(described["target"] or "target"),
        id=id and str(id),
    )
    agents = tuple(
        AgentSpec(name=name, columns=tuple(columns), learner=learner)
        for (name, columns), learner in zip(kinds.items(), described["learners"], strict=True)
    )
    settings = {
        key: np.asarray(value).item() for key, value in described["settings"].items() if np.isscalar(value)
    }
    flags = described["flags"] | {"protocol": described["protocol"], "test_size": 0.0, "monitor": False}
    flags = {qualified(key): value for key, value in flags.items()}
    return as_run(Study(data, agents).override(flags | settings), task)


def _folded(encoder: Encoder, names: list[str]) -> Encoder:
    """Files' categories are read without regard to case and spacing, and estimators' are not."""
    columns = list(encoder.columns)
    for place, (name, column) in enumerate(zip(names, columns, strict=True)):
        if isinstance(column, TextColumn):
            _check_distinct([*column.categories, *column.rarer], f"column {name!r} has the categories")
            columns[place] = replace(
                column, categories=list(map(fold, column.categories)), rarer=tuple(map(fold, column.rarer))
            )
    return replace(encoder, columns=columns)


def _check_distinct(names: list[str], whose: str) -> None:
    counts = Counter(map(fold, names))
    if alike := sorted((name for name in names if counts[fold(name)] > 1), key=fold):
        raise InputError(
            f"{whose} {alike[0]!r} and {alike[1]!r}, which a run cannot tell apart, since it ignores case "
            "and spacing; merge or rename them, and fit again"
        )
