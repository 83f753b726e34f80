"""Upgrading a pickled estimator of formats 1 to 3. It held its model's objects, and no run."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from colonnade.errors import InputError
from colonnade.experiments.data.matching import Recipe
from colonnade.experiments.data.new_rows import Schema
from colonnade.experiments.run.summary import Finished
from colonnade.experiments.run.training import described
from colonnade.experiments.store.staging import RunInMemory
from colonnade.experiments.study.job import as_run, job_of, settings_identity
from colonnade.experiments.tables import fold
from colonnade.migrations.runs import implied_exchange, upgraded_part
from colonnade.protocol.predict.parts import AgentPart, FusionPart
from colonnade.protocol.session.job import Split, task_of
from colonnade.protocol.training.attempt import Result
from colonnade.protocol.training.evaluation import Evaluation
from colonnade.protocol.wire import Ledger
from colonnade.settings import IN_MEMORY, AgentSpec, Study, qualified, without_numpy


def upgraded_estimator(state: dict[str, Any]) -> dict[str, Any]:
    numbered = [f"agent{rank}" for rank in range(1, len(state["agents_"]) + 1)]
    state = {"agent_names_": numbered, "exposure_": None, "network_": None, "lost_": []} | state
    public = {key: value for key, value in state.items() if not key.startswith("_")}
    return public | {"_run": _run(state, state.get("_description") or {})}


def _run(state: dict[str, Any], description: dict[str, Any]) -> RunInMemory:
    trained, classes = state["_trained"], list(map(str, state.get("classes_", ())))
    old, kinds = vars(trained.result), _kinds(state, description)
    fusion = old.get("kept") or FusionPart(old["combiner"], old["scale"], old.get("exchange"))
    fusion = replace(fusion, exchange=fusion.exchange or implied_exchange(fusion))
    study = _study(state, description, kinds)
    model: list[tuple[Any, Schema]] = [(upgraded_part(fusion), {})]
    parts = vars(trained).get("whole_parts") or [
        AgentPart(encoder, own, fusion.exchange) for encoder, own in trained.parts
    ]
    for agent, part, own in zip(study.agent, parts, kinds, strict=True):
        schema = described(
            study, agent, own, len(classes), _recipe(state.get("_recipes", {}).get(agent.name))
        )
        model.append((upgraded_part(part), schema))

    agents = [
        {"name": spec.name, "learner": spec.learner, "columns": own}
        for spec, own in zip(study.agent, kinds, strict=True)
    ]
    survey: dict[str, Any] = {
        "target": study.data.target,
        "agents": agents,
        "notes": [],
        "classes": classes,
        "files": {},
    }
    if description:
        with contextlib.suppress(InputError):  # its protocol may have no name to be found by
            run = _finished(study, description, survey, fusion, old, trained.ledger)
            return RunInMemory(run.study, run.summary(), run.files(), model)
    return RunInMemory(study, survey, {}, model)


def _kinds(state: dict[str, Any], description: dict[str, Any]) -> list[dict[str, str]]:
    """Each agent's columns, and how to read them so that it sees what it saw."""
    titles = state.get("feature_names_in_", range(1, state["n_features_in_"] + 1))
    parties, kinds = list((state.get("_party_columns") or {}).values()), []
    for agent, places in enumerate(state["agents_"]):
        names = parties[agent] if parties else [titles[at] for at in places]
        dtypes = [description["dtypes"][at] if description else "m" for at in places]
        own = [
            "verbatim" if state["_text"][at] else {"M": "date", "m": "days"}.get(dtype, "number")
            for at, dtype in zip(places, dtypes, strict=True)
        ]
        kinds.append(dict(zip(map(str, names), own, strict=True)))
    return kinds


def _recipe(recipe: Recipe | None) -> Recipe | None:
    if recipe is None:
        return None
    columns = {name: "verbatim" if kind == "text" else kind for name, kind in recipe["columns"].items()}
    return {
        "columns": columns,
        "categories": recipe["categories"],
    }


def _study(state: dict[str, Any], description: dict[str, Any], kinds: list[dict[str, str]]) -> Study:
    id = description.get("id") or ("id_" if any("id" in map(fold, own) for own in kinds) else "id")
    source = {"labels" if state.get("_party_columns") else "table": IN_MEMORY}
    learners = description.get("learners", [None] * len(kinds))
    agents = zip(state["agent_names_"], kinds, learners, strict=True)
    study = Study(
        agent=tuple(AgentSpec(name, columns=tuple(own), learner=learner) for name, own, learner in agents)
    )
    flags = description.get("flags", {}) | source | {"test_size": 0.0, "monitor": False}
    flags |= {"target": str(description.get("target") or "target"), "id": str(id)}
    return study.override({qualified(key): value for key, value in flags.items()})


def _finished(
    study: Study,
    description: dict[str, Any],
    survey: dict[str, Any],
    part: FusionPart,
    old: dict[str, Any],
    ledger: Ledger,
) -> Finished:
    settings = {
        key: without_numpy(value) for key, value in description["settings"].items() if np.isscalar(value)
    }
    study = structs.replace(study, protocol=study.protocol | settings | {"name": description["protocol"]})
    job, counts = job_of(study, description.get("edges")), description["counts"]
    study = as_run(study, task_of(part.scale.classes), job.protocol_for(part.scale.classes))
    # A summary asks no more of the labels than how many there are of each class.
    split = Split(
        np.arange(sum(counts)),
        np.arange(0),
        np.repeat(np.arange(len(counts)), counts),
        None,
        survey["classes"],
    )
    kept = {key: old[key] for key in ("notes", "lost", "usage", "exposure") if key in old}
    result = Result(part, old["status"], old["rounds"], old["facts"], Evaluation(), ledger=ledger, **kept)
    return Finished(
        study, survey | {"identity": {"settings": settings_identity(study), "data": {}}}, split, job, result
    )
