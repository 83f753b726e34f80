"""Runs that a sweep folder holds from earlier studies, or from other versions of Colonnade."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from colonnade.experiments.store.folder import FORMAT
from colonnade.experiments.sweep.folder import Outcome, SweepFolder
from colonnade.experiments.sweep.identity import identify
from colonnade.experiments.sweep.plan import Plan, PlannedRun
from colonnade.version import __version__


def apart_from_earlier(plan: Plan, folder: SweepFolder) -> Plan:
    """The plan, with a new name for each run whose name is held by a run with other settings.

    A name leaves out the protocol's defaults, which another version may have had otherwise. Stating the ones
    that differ renames the run, so the earlier run is neither used nor lost.
    """

    def apart(run: PlannedRun) -> PlannedRun:
        summary = folder.outcome(run.id)
        made_with = summary["settings"] if isinstance(summary, dict) and _other_version(summary) else {}
        moved = {
            key: now
            for key, then in made_with.items()
            if key not in run.study.protocol and (now := run.in_force.get(key)) not in (None, then)
        }
        if not moved:
            return run
        study = replace(run.study, protocol=run.study.protocol | moved)
        return replace(run, id=identify(study), study=study)

    return Plan(plan.study, list(map(apart, plan.listed)), plan.notes)


def notes_on_earlier(plan: Plan, folder: SweepFolder, reused: Mapping[str, Outcome]) -> list[str]:
    versions = Counter(_other_version(summary) for summary in reused.values() if isinstance(summary, dict))
    notes = [
        f"{count:,} finished run(s) were made by {version}, and are used as they are; this is version "
        f"{__version__}, so to have every run from one version, use a new folder"
        for version, count in versions.items()
        if version
    ]
    if stale := folder.stale(plan):
        note = f"{len(stale):,} run(s) in the folder are not of this study; they are kept, but unused"
        summary = folder.outcome(min(stale))
        if isinstance(summary, dict) and (version := _other_version(summary)):
            learners = " and ".join(dict.fromkeys(agent["learner"] for agent in summary["agents"]))
            note += (
                f". Some are from {version}, whose defaults may differ: one has the protocol "
                f"{summary['protocol']} and the learner {learners}, which the study can name"
            )
        notes.append(note)
    return notes


def _other_version(summary: dict[str, Any]) -> str | None:
    version = summary["versions"]["colonnade"]
    if version != __version__:
        return f"Colonnade {version}"
    return None if summary["format"] == FORMAT else f"a Colonnade of format {summary['format']}"
