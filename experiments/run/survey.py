"""What the fusion rank learns of the data before training: which rows to use, and what to tell the user."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from colonnade.errors import InputError
from colonnade.experiments.data.dataset import Dataset
from colonnade.experiments.data.matching import near_misses, same_length, samples
from colonnade.experiments.study.job import learner_of, protocol_name
from colonnade.experiments.tables import fold
from colonnade.plugins import suggestion
from colonnade.protocol.session.handshake import Handshake, places_of
from colonnade.protocol.session.job import Split
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.registry import settings_of
from colonnade.settings import Study

FEWEST_COMMON = 3  # rows: two to train on, and one to test


def check_overlap(dataset: Dataset, met: Handshake, present: np.ndarray, notes: list[str]) -> list[str]:
    """Refuse files that share no row, and add to the notes those on IDs that nearly match."""
    study, ids = dataset.study, dataset.labels.ids
    if study.data.align == "order":
        for at, (file, rows) in enumerate(
            zip((study.data.labels, study.data.test), dataset.labels.lengths, strict=False)
        ):
            theirs = zip(study.agent, met.profiles, strict=True)
            same_length({str(file): rows} | {str(agent.name): own["lengths"][at] for agent, own in theirs})
    if ids is None:
        return notes
    for agent, own, has in zip(study.agent, met.offered, present, strict=False):
        if near := near_misses(own[:0] if has.all() else own[places_of(own, np.asarray(ids)) < 0], ids[~has]):
            notes.append(
                f"{near:,} unmatched ID(s) of {agent.name} would match the labels' but for letter case, "
                "leading zeros or a trailing .0; IDs are compared as text"
            )
    lacking = not present.any(axis=1).all()
    common = int(present.all(axis=0).sum())
    if lacking or (study.data.keep != "all" and common < min(len(ids), FEWEST_COMMON)):
        held = "; ".join(
            f"{agent.name} has {mask.sum():,}" + (f", such as {samples(ids[mask])}" if mask.any() else "")
            for agent, mask in zip(study.agent, present, strict=True)
        )
        compared = (
            "Times must be the same, except with --align time" if ids.timed else "IDs are compared as text"
        )
        count = f"only {common}" if common else "no"
        advice = compared if lacking else "To train on every labelled row, use --keep all"
        raise InputError(
            f"{count} IDs are common to all agents. Of the {len(ids):,} labelled rows, {held}. "
            f"{'; '.join(notes).removesuffix('.') or advice}."
        )
    return notes


def make_survey(
    dataset: Dataset,
    settings: dict[str, Any],
    profiles: list[dict[str, Any]],
    present: np.ndarray,
    split: Split,
    protocol: Protocol,
) -> dict[str, Any]:
    study, labels, used = dataset.study, dataset.labels, np.r_[split.train, split.test]
    found = {name for profile in profiles for name in profile["named"]}
    everyone = not study.data.only  # otherwise a column may be in the file of an agent that is left out
    if everyone and (unknown := [name for name in study.data.drop if name not in found]):
        raise InputError(f"no agent's file has the column {unknown[0]!r}, which is to be dropped")
    for name in study.categories if everyone else ():
        if name not in found and fold(name) not in map(fold, dataset.tables[0].columns):
            columns = [column for profile in profiles for column in profile["columns"]]
            raise InputError(
                f"no file has the column {name!r}, which --text (read.text) names{suggestion(name, columns)}"
            )
    agents, hashes = [], dataset.hashes
    for spec, profile, mask in zip(study.agent, profiles, present, strict=True):
        rows = {"file": profile["rows"], "labelled": int(mask.sum()), "used": int(mask[used].sum())}
        facts = {key: profile[key] for key in ("columns", "missing", "window") if key in profile}
        agents.append({"name": spec.name, "learner": learner_of(spec.learner).source, "rows": rows} | facts)
        hashes |= {f"agent {spec.name}": profile["sha256"]} if spec.file else {}
    notes = [*labels.file_notes, *(note for profile in profiles for note in profile["notes"])]
    notes += labels.notes(coded for profile in profiles for coded in profile["coded"])
    return {
        "target": labels.target,
        "task": split.task,
        "reason": split.reason,
        "classes": split.classes,
        "protocol": protocol_name(study, split.task),
        "rows": {"labelled": len(labels), "train": len(split.train), "test": len(split.test)},
        "agents": agents,
        "notes": list(dict.fromkeys([*notes, *_notes(dataset, agents, split, protocol)])),
        "identity": {"settings": settings, "data": hashes},
    }


def _notes(dataset: Dataset, agents: list[dict[str, Any]], split: Split, protocol: Protocol) -> list[str]:
    study, labels, notes = dataset.study, dataset.labels, []
    name, used = protocol_name(study, split.task), len(split.train) + len(split.test)
    if labels.unlabelled:
        notes.append(
            f"{labels.unlabelled:,} row(s) have a missing label in {labels.target!r}, and are left out"
        )
    if labels.weightless:
        notes.append(f"{labels.weightless:,} row(s) have a weight of 0, and are left out")
    if used < len(labels):
        notes.append(
            f"{used:,} of {len(labels):,} labelled rows are common to all agents, and only they are used; "
            "--keep all uses every one"
        )
    for agent in agents if study.data.labels else ():
        rows = agent["rows"]
        if rows["used"] + labels.weightless < rows["file"] or rows["labelled"] < len(labels):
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
    return [*notes, *_privacy_notes(study, split)]


def _privacy_notes(study: Study, split: Split) -> Iterator[str]:
    data = study.data
    if data.align == "ids":
        yield "--align ids is not private: every agent sends all its IDs to the fusion rank; see --align psi"
    if data.label_epsilon is None:
        return
    public = [] if data.task else ["the task (state it with --task)"]
    if split.classes:
        public.append("the list of classes")
    elif not data.label_range:
        public.append(
            f"the training labels' range, {split.outcomes.min():g} to {split.outcomes.max():g} (state one "
            "with --label-range)"
        )
    noise = f"labels are randomized with ε = {data.label_epsilon:g}, which every new run spends again"
    yield noise + f"; what is read from the true labels counts as public: {' and '.join(public)}" * bool(
        public
    )
    if data.label_range and not split.classes:
        low, high = data.label_range
        if outside := int(((split.outcomes < low) | (split.outcomes > high)).sum()):
            yield (
                f"{outside:,} of the {len(split.outcomes):,} training labels lay outside --label-range "
                f"{low:g},{high:g}, and were clipped to it"
            )
