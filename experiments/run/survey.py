"""What the fusion rank learns of the data before training: which rows to use, and what to tell the user."""

from typing import Any

import numpy as np

from colonnade.errors import InputError
from colonnade.experiments.data.labels import Labels, Split
from colonnade.experiments.data.sources import Sources, samples
from colonnade.experiments.data.tables.column import fold
from colonnade.experiments.study.resolve import learner_of, protocol_name
from colonnade.experiments.study.schema import Study
from colonnade.plugins import suggestion
from colonnade.protocol.registry import settings_of
from colonnade.protocol.session.protocol import Protocol


def kept_rows(study: Study, labels: Labels, present: np.ndarray) -> np.ndarray:
    """`present` is agents x labelled rows."""
    kept = np.asarray(present.all(axis=0)) | (study.data.keep == "all")
    if not kept.any() and labels.ids is not None:
        held = "; ".join(
            f"{agent.name} has {mask.sum():,}, such as {samples(labels.ids[mask])}"
            for agent, mask in zip(study.agent, present, strict=True)
        )
        raise InputError(
            f"no IDs are common to all agents. Of the {len(labels):,} labelled rows, {held}. "
            "To train on every labelled row, use --keep all."
        )
    return kept


def make_survey(
    sources: Sources,
    settings: dict[str, Any],
    profiles: list[dict[str, Any]],
    present: np.ndarray,
    split: Split,
    protocol: Protocol,
) -> dict[str, Any]:
    study, labels, used = sources.study, sources.labels, np.r_[split.train, split.test]
    found = {name for profile in profiles for name in profile["named"]}
    if unknown := [name for name in study.data.drop if name not in found]:
        raise InputError(f"no agent's file has the column {unknown[0]!r}, which is to be dropped")
    for name in study.categories:
        if name not in found and fold(name) not in map(fold, sources.table.columns):
            columns = [column for profile in profiles for column in profile["columns"]]
            raise InputError(
                f"no file has the column {name!r}, which --text (read.text) names{suggestion(name, columns)}"
            )
    agents, hashes = [], sources.hashes()
    for spec, profile, mask in zip(study.agent, profiles, present, strict=True):
        rows = {"file": profile["rows"], "labelled": profile["labelled"], "used": int(mask[used].sum())}
        facts = {key: profile[key] for key in ("columns", "missing")}
        agents.append({"name": spec.name, "learner": learner_of(spec.learner).source, "rows": rows} | facts)
        hashes |= {f"agent {spec.name}": profile["sha256"]} if spec.file else {}
    notes = [*sources.table.notes, *(note for profile in profiles for note in profile["notes"])]
    return {
        "target": labels.target,
        "task": split.task,
        "reason": split.reason,
        "classes": split.classes,
        "protocol": protocol_name(study, split.task),
        "rows": {"labelled": len(labels), "train": len(split.train), "test": len(split.test)},
        "agents": agents,
        "notes": list(dict.fromkeys([*notes, *_notes(sources, agents, split, protocol)])),
        "identity": {"settings": settings, "data": hashes},
    }


def _notes(sources: Sources, agents: list[dict[str, Any]], split: Split, protocol: Protocol) -> list[str]:
    study, labels, notes = sources.study, sources.labels, []
    name, used = protocol_name(study, split.task), len(split.train) + len(split.test)
    if labels.unlabelled:
        notes.append(
            f"{labels.unlabelled:,} row(s) have a missing label in {labels.target!r}, and are left out"
        )
    if used < len(labels):
        notes.append(
            f"{used:,} of {len(labels):,} labelled rows are common to all agents, and only they are used; "
            "--keep all uses every one"
        )
    for agent in agents if study.data.labels else ():
        rows = agent["rows"]
        if rows["used"] < rows["file"] or rows["labelled"] < len(labels):
            notes.append(
                f"{agent['name']} lost {rows['file'] - rows['used']:,} of its {rows['file']:,} rows, and "
                f"lacks {len(labels) - rows['labelled']:,} of the labelled ones"
            )
    if split.classes and split.test_outcomes is not None and (unseen := (split.test_outcomes < 0).sum()):
        notes.append(f"{unseen:,} test row(s) are of a class that no training row has, and count as errors")
    if ignored := [key for key in study.protocol_settings if key not in settings_of(protocol)]:
        notes.append(f"the protocol {name} has no use for {' or '.join(ignored)}")
    if protocol.ships_attributes():
        notes.append(f"the protocol {name} ships the agents' attributes, which breaks the premise")
    return notes
