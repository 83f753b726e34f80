"""One run of a study, on either transport: each party's inputs come from files, and go to the run folder."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from colonnade.agents.fitter import Journal
from colonnade.errors import InputError
from colonnade.experiments.data.labels import Labels
from colonnade.experiments.data.ranges import training_ranges
from colonnade.experiments.data.sources import Sources
from colonnade.experiments.run.job import as_run, sealed_job
from colonnade.experiments.run.summary import Finished
from colonnade.experiments.run.survey import check_overlap, make_survey
from colonnade.experiments.store import folder, parts
from colonnade.experiments.store.checkpoints import AgentCheckpoints, Checkpoints
from colonnade.experiments.store.disk import csv_text
from colonnade.experiments.store.staging import Staging
from colonnade.experiments.study.resolve import learner_of, plugin_names, resolve, settings_identity
from colonnade.protocol.session import driver
from colonnade.protocol.session.budget import check_alpha
from colonnade.protocol.session.handshake import Handshake
from colonnade.protocol.session.importance import importances
from colonnade.protocol.session.job import Columns, Job, Split, task_of
from colonnade.protocol.session.judging import Examinee, Reading
from colonnade.protocol.session.privacy import masking
from colonnade.protocol.wire import mpi
from colonnade.protocol.wire.kinds import FUSION
from colonnade.protocol.wire.link import Post
from colonnade.settings import Study
from colonnade.settings.study import as_toml


class Observer:
    """Told how a run is going, on the fusion rank."""

    def begun(self, survey: dict[str, Any]) -> None:
        """The data is read and the rows are agreed."""

    def advanced(self, round: int, rounds: int | None, error: float | None) -> None:
        """A round has ended, with this training error if the run is monitored."""

    def finished(self, run: Finished) -> None:
        """The run is over. `run` has what its summary has not, such as the test rows' scores."""


def run_study(
    study: Study,
    out: Path | None = None,
    world: mpi.World | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    check: bool = False,
    survive: bool = False,
    observer: Observer | None = None,
    journals: Sequence[Journal] = (),
    keep_model: bool = True,
    sources: Callable[[Study], Sources] = Sources,
) -> dict[str, Any] | None:
    """The summary, or with `check` the survey of the data. Under MPI every rank calls this; agents get None.

    Without `world` the run is in this process. For `survive`, see `World.run`. `journals`, one for each agent
    and perhaps then one for the fusion rank, let runs on the same rows and learners share their fits.
    """
    staging, observer = Staging(out, resume, overwrite) if out and not check else None, observer or Observer()

    def prepare() -> _Run:
        resolved = resolve(study, world.size if world else None)
        check_ranks(len(resolved.agent), world)
        files = sources(resolved)
        files.rank = world.rank if world else None
        return _Run(files, staging, check, observer, journals, keep_model)

    async def party(rank: int, post: Post) -> Any:
        # Under MPI a bad study must be found inside the job, so that the ranks end it by agreement.
        return await (shared or prepare()).party(rank, post)

    try:
        shared = None if world else prepare()
        outcome = driver.drive(
            party, len(shared.study.agent) + 1 if shared else 0, world, study.run.deadline, survive
        )
        if not isinstance(outcome, Finished):
            return outcome
        summary = _publish(outcome, staging, keep_model, mpi.library() if world else None)
        observer.finished(outcome)
        return summary
    except InputError:
        if staging:
            staging.discard()
        raise
    finally:
        if staging:
            staging.release()


def check_ranks(agents: int, world: mpi.World | None) -> None:
    if world and world.size != agents + 1:
        raise InputError(
            f"{agents} agent(s) and the fusion rank need {agents + 1} ranks, but the launcher started "
            f"{world.size}; use -n {agents + 1}, or start the command plainly and it launches its own"
        )


@dataclass(eq=False)
class _Run:
    sources: Sources
    staging: Staging | None
    check: bool
    observer: Observer
    journals: Sequence[Journal]
    keep_model: bool

    def __post_init__(self) -> None:
        self.study = self.sources.study
        self.job: Job = sealed_job(
            self.study, "" if self.study.data.labels_at else self.sources.labels.digest
        )

    async def party(self, rank: int, post: Post) -> Any:
        link = driver.connect(rank, len(self.study.agent), post, self.job.holder)
        if rank != FUSION:
            return await driver.train_agent(link, self.job, _AgentOnDisk(self, rank))
        site = _FusionOnDisk(self)
        report = await driver.train_fusion(link, self.job, site)
        if report is None:
            return site.instead
        return Finished(site.study, site.survey, self.sources.labels, site.split, self.job, report)

    def shared_fits(self, rank: int) -> Journal:
        place = rank - 1 if rank != FUSION else len(self.study.agent)
        return self.journals[place] if place < len(self.journals) else Journal()


class _AgentOnDisk(driver.AgentSite):
    def __init__(self, run: _Run, rank: int) -> None:
        self.run, self.rank, self.spec = run, rank, run.study.agent[rank - 1]
        self.learner = learner_of(self.spec.learner)
        self.store: AgentCheckpoints | None = None

    def columns(self) -> Columns:
        columns = self.run.sources.columns(self.spec)
        self.profile, self.many = columns.profile, getattr(columns, "many", None)
        return columns

    def labels(self) -> Labels:
        return self.run.sources.labels

    def journal(self, classes: int, rows: np.ndarray) -> Journal:
        checkpoints = self._checkpoints(classes, rows)
        checkpoints.scope = hashlib.sha256(rows.tobytes()).hexdigest()
        return checkpoints

    def _checkpoints(self, classes: int, rows: np.ndarray) -> Checkpoints:
        run, shared = self.run, self.run.shared_fits(self.rank)
        if not (run.staging and run.keep_model):
            return Checkpoints(None, shared)
        inputs = [settings_identity(as_run(run.study, task_of(classes))), self.profile["sha256"]]
        inputs.append(None if self.spec.file else run.sources.hashes())
        identity = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode() + rows.tobytes()).hexdigest()
        self.store = AgentCheckpoints(run.staging, self.rank, identity, shared, plugin_names(run.study))
        return self.store

    def begin(self) -> None:
        self.run.sources.release()

    def keep(self, examinee: Examinee) -> dict[str, Any]:
        if self.store is None:
            return {}
        data, names, shares = self.run.study.data, list(self.profile["columns"]), importances(examinee)
        about = {
            "name": self.spec.name,
            "id": self.spec.id or data.id,
            "labels id": data.id,
            "columns": self.profile["columns"],
            "read": msgspec.to_builtins(self.spec.read or data.read),
            "classes": examinee.link.terms.classes,
            "ranges": training_ranges(names, examinee.part.encoder),
            "many": self.many,
            "importance": shares and dict(zip(names, shares, strict=True)),
        }
        table = csv_text(("column", "importance"), zip(names, shares or (), strict=False))
        return {"part": self.store.save(parts.dump_agent(examinee.part, about), table)}

    def finish(self) -> None:
        if self.store:
            self.store.finish()


class _FusionOnDisk(driver.FusionSite):
    def __init__(self, run: _Run) -> None:
        self.run, self.learners = run, [learner_of(agent.learner) for agent in run.study.agent]
        self.instead: dict[str, Any] | None = None  # what to return where there is nothing to train

    def labels(self) -> Labels:
        return self.run.sources.labels

    def begin(self, met: Handshake, present: np.ndarray, split: Callable[[], Split]) -> bool:
        run = self.run
        mismatches = check_overlap(run.sources, met, present)
        self.split = split()
        if isinstance(alpha := run.study.protocol.get("alpha"), int | float):
            check_alpha(alpha, len(self.split.train))
        self.study, protocol = (
            as_run(run.study, self.split.task),
            run.job.protocol_for(len(self.split.classes)),
        )
        if run.job.masked:
            masking.check(protocol, len(run.study.agent))
        settings = settings_identity(self.study)
        self.survey = make_survey(run.sources, settings, met.profiles, present, self.split, protocol)
        self.survey["notes"] += mismatches
        noisy = run.job.label_epsilon is not None
        identity, defaults = self.survey["identity"], self.study.protocol.keys() - run.study.protocol.keys()
        finished = run.staging and run.staging.begin(identity, as_toml(self.study), noisy, defaults)
        if finished or run.check:
            self.instead = finished.summary if finished else self.survey
            return False
        run.observer.begun(self.survey)
        return True

    def journal(self) -> Journal:
        staging, shared = self.run.staging, self.run.shared_fits(FUSION)
        if staging is None:
            return Checkpoints(None, shared)
        return Checkpoints(staging.fusion_folder, shared, plugin_names(self.run.study), self.run.keep_model)

    def advanced(self, round: int, rounds: int | None, curve: list[Reading]) -> None:
        if curve and self.run.staging:
            self.run.staging.record(curve[-1][:3])
        self.run.observer.advanced(round, rounds, curve[-1].train_error if curve else None)


def _publish(
    finished: Finished, staging: Staging | None, keep_model: bool, library: str | None
) -> dict[str, Any]:
    if staging is None:
        return finished.summary(library, {})
    texts = finished.tables() | {folder.STUDY: as_toml(finished.study)}
    files = {name: text.encode() for name, text in texts.items()}
    if keep_model:
        files[folder.part_name(FUSION)] = parts.dump_fusion(finished.report.result.part)
    summary = finished.summary(library, files)
    staging.finish(files, summary)
    return summary
