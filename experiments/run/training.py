"""One run of a study, on either transport: read, meet, train, test, and write the run folder."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from colonnade.agents.fitter import Journal
from colonnade.errors import InputError
from colonnade.experiments.data.labels import Split
from colonnade.experiments.data.sources import Sources
from colonnade.experiments.run.summary import Finished
from colonnade.experiments.run.survey import kept_rows, make_survey
from colonnade.experiments.store import folder, models
from colonnade.experiments.store.staging import Checkpoints, Staging
from colonnade.experiments.study.resolve import (
    budget_of,
    codec_of,
    learner_of,
    protocol_name,
    protocol_of,
    resolve,
    settings_identity,
)
from colonnade.experiments.study.schema import Study, as_toml
from colonnade.protocol.registry import settings_of
from colonnade.protocol.session import driver, handshake
from colonnade.protocol.session.parties import check_alpha
from colonnade.protocol.wire import mpi
from colonnade.protocol.wire.in_process import run_in_process
from colonnade.protocol.wire.kinds import FUSION
from colonnade.protocol.wire.link import Link, Post


class Observer:
    """Told how a run is going, on the fusion rank."""

    def begun(self, survey: dict[str, Any]) -> None:
        """The data is read and the rows are agreed."""

    def advanced(self, round: int, rounds: int | None, error: float | None) -> None:
        """A round has ended, with this training error if the run is monitored."""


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
) -> dict[str, Any] | None:
    """The summary, or with `check` the survey of the data. Under MPI every rank calls this; agents get None.

    Without `world` the run is in this process. For `survive`, see `World.run`. With neither `world`
    nor `out`, `journals` (one for each agent) let runs on the same rows and learners share their fits.
    """
    draft = Staging(out, resume, overwrite) if out and not check else None
    try:
        if world is None:
            run = _Run(Sources(resolve(study)), draft, check, observer or Observer(), journals)
            outcome = run_in_process(len(run.study.agent) + 1, run.party)[FUSION]
        else:

            async def party(rank: int, post: Post) -> Any:
                resolved = resolve(study, world.size)
                check_ranks(len(resolved.agent), world.size)
                return await _Run(Sources(resolved), draft, check, observer or Observer()).party(rank, post)

            outcome = world.run(party, study.run.deadline, survive)
        if isinstance(outcome, Finished):
            return _publish(outcome, draft, mpi.library() if world else None)
        return outcome
    except InputError:
        if draft:
            draft.discard()
        raise
    finally:
        if draft:
            draft.release()


def check_ranks(agents: int, ranks: int) -> None:
    if ranks != agents + 1:
        raise InputError(
            f"{agents} agent(s) and the fusion rank need {agents + 1} ranks, but the launcher started "
            f"{ranks}; use -n {agents + 1}, or start the command plainly and it launches its own"
        )


@dataclass(eq=False)
class _Run:
    sources: Sources
    draft: Staging | None
    check: bool
    observer: Observer
    journals: Sequence[Journal] = ()

    def __post_init__(self) -> None:
        self.study = self.sources.study
        self.settings = settings_identity(self.study)

    async def party(self, rank: int, post: Post) -> Any:
        link = driver.connect(rank, len(self.study.agent), post)
        agreed = json.dumps(
            [self.settings, self.study.run.monitor, self.sources.labels.digest], sort_keys=True
        )
        seal = hashlib.sha256(agreed.encode()).digest()
        return await (self._fusion(link, seal) if rank == FUSION else self._agent(link, seal))

    def _job(self, kept: np.ndarray) -> tuple[Split, driver.Job]:
        study, run = self.study, self.study.run
        split = self.sources.labels.split(kept, run.test_size, run.seed)
        terms = (len(split.classes), run.seed, codec_of(study), budget_of(study), run.monitor)
        return split, driver.Job(protocol_of(study, split.task), split.outcomes, *terms)

    async def _agent(self, link: Link, seal: bytes) -> None:
        spec = self.study.agent[link.rank - 1]
        columns, profile = self.sources.columns(spec)
        kept = await handshake.greet(link, seal, columns.places >= 0, profile)
        if not kept.any():
            return
        split, job = self._job(kept)
        learner, store = learner_of(spec.learner), None
        if self.draft:
            inputs = [
                settings_identity(_as_run(self.study, split, job)),
                self.sources.hashes(),
                profile["sha256"],
            ]
            identity = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode() + kept.tobytes())
            replacing = self.draft.resume or self.draft.overwrite
            store = Checkpoints(self.draft.out, link.rank, identity.hexdigest(), replacing, [learner.source])
        training, testing = (
            columns.holding(split.train),
            columns.holding(split.test) if split.test.size else None,
        )
        del columns
        journal = store or (self.journals[link.rank - 1] if self.journals else None)
        encoder, model = await driver.train_agent(link, job, learner, training, testing, journal)
        part = {
            "name": spec.name,
            "id": spec.id or self.study.data.id,
            "labels id": self.study.data.id,
            "columns": profile["columns"],
            "read": msgspec.to_builtins(spec.read or self.study.data.read),
            "classes": job.classes,
            "encoder": encoder,
            "model": model,
        }
        await driver.hand_in(link, store.save(part) if store else None)
        if store:
            store.finish()

    async def _fusion(self, link: Link, seal: bytes) -> Any:
        present, profiles = await handshake.hear(link, seal, len(self.sources.labels))
        kept = kept_rows(self.study, self.sources.labels, present)
        split, job = self._job(kept)
        job.check()
        if isinstance(alpha := self.study.protocol.get("alpha"), int | float):
            check_alpha(alpha, len(split.train))
        study = _as_run(self.study, split, job)
        survey = make_survey(self.sources, settings_identity(study), profiles, present, split, job.protocol)
        finished = self.draft.begin(survey["identity"], as_toml(study)) if self.draft else None
        if finished or self.check:
            handshake.welcome(link, np.zeros_like(kept))
            return finished.summary if finished else survey
        self.observer.begun(survey)
        handshake.welcome(link, kept)
        record = self.draft.record if self.draft else None
        result = await driver.train_fusion(link, job, split.test_outcomes, self.observer.advanced, record)
        return Finished(study, survey, split, job, result, *await driver.collect(link))


def _as_run(study: Study, split: Split, job: driver.Job) -> Study:
    """The study with every default written out, so that it repeats this run whatever the defaults become."""
    settings = {
        key: value for key, value in settings_of(job.protocol).items() if isinstance(value, int | float | str)
    }
    given = {
        key: value
        for key, value in study.protocol.items()
        if key in settings_of(job.protocol) or key in ("codec", "budget")
    }
    protocol = {"name": protocol_name(study, split.task), "codec": "f32"} | settings | given
    return replace(study, data=replace(study.data, task=split.task), protocol=protocol, sweep={}, slurm=None)


def _publish(finished: Finished, draft: Staging | None, library: str | None) -> dict[str, Any]:
    if draft is None:
        return finished.summary(library, {})
    texts = finished.tables() | {folder.STUDY: as_toml(finished.study)}
    files = {name: text.encode() for name, text in texts.items()}
    result = finished.result
    files[folder.part_name(FUSION)] = models.dumps({"combiner": result.combiner, "scale": result.scale})
    summary = finished.summary(library, files)
    draft.finish(files, summary)
    return summary
