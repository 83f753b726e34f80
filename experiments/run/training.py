"""One run of a study, on either transport: resolve it, read the data, drive the job, and store it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from colonnade.agents.caches import FitCache
from colonnade.errors import InputError
from colonnade.experiments.data import by_time
from colonnade.experiments.data.dataset import Dataset, TableFiles
from colonnade.experiments.data.matching import Recipe, TimeMatcher
from colonnade.experiments.data.new_rows import Schema, training_ranges
from colonnade.experiments.launchers import check_ranks
from colonnade.experiments.run.summary import Finished
from colonnade.experiments.run.survey import check_overlap, make_survey
from colonnade.experiments.store.disk import csv_text
from colonnade.experiments.store.folder import part_name, sealed
from colonnade.experiments.store.models import dump_part
from colonnade.experiments.store.staging import AgentCheckpoints, Checkpoints, Staging
from colonnade.experiments.study.job import as_run, job_of, learner_of, plugin_names, settings_identity
from colonnade.experiments.study.resolve import resolve
from colonnade.protocol.session.handshake import LABELS_TERM, ask_for_times, hand_in
from colonnade.protocol.session.job import Job, Split, task_of
from colonnade.protocol.session.planning import check_alpha
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.training import masking
from colonnade.protocol.training.driver import AgentDriver, FusionDriver
from colonnade.protocol.training.evaluation import RoundErrors, importances
from colonnade.protocol.wire import FUSION, Post, World, drive, mpi
from colonnade.settings import AgentSpec, Study, as_toml


class Observer:
    """Told how a run is going, on the fusion rank."""

    def begun(self, survey: dict[str, Any]) -> None:
        """The data is read and the rows are agreed."""

    def advanced(self, round: int, rounds: int | None, error: float | None) -> None:
        """A round has ended, with this training error if the run is monitored."""

    def finished(self, run: Finished) -> None:
        """The run is over. `run` has what its summary has not, such as the test rows' scores."""
        self.run = run

    def retrained(self, done: int, total: int) -> None:
        """For `contributions`: so many subsets of the agents have been trained on."""


def train(
    source: Study | Dataset,
    out: Path | None = None,
    world: World | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    survive: bool = False,
    **options: Any,
) -> dict[str, Any] | None:
    """The summary, or with `check` the survey of the data. Under MPI every rank calls this; agents get None.

    Without `world` the run is in this process. For `survive` see `World.run`, and for `options`, `Training`.
    """
    staging = Staging(out, resume, overwrite) if out and not options.get("check") else None

    @cache
    def prepared() -> Training:
        dataset = source if isinstance(source, Dataset) else load(source, world)
        check_ranks(len(dataset.study.agent), world.size if world else None)
        return Training(dataset, staging, world, **options)

    async def party(rank: int, post: Post) -> Any:
        # Under MPI a bad study must be found inside the job, so that the ranks end it by agreement.
        return await prepared().party(rank, post)

    try:
        deadline = (source.study if isinstance(source, Dataset) else source).run.deadline
        outcome = drive(party, world.size if world else prepared().agents + 1, world, deadline, survive)
        return prepared().publish(outcome) if isinstance(outcome, Finished) else outcome
    except InputError:
        if staging:
            staging.discard()
        raise
    finally:
        if staging:
            staging.release()


def load(
    study: Study, world: World | None = None, frames: Mapping[str, pd.DataFrame] = {}, keep: bool = False
) -> Dataset:
    """The resolved study, with its files open."""
    files = TableFiles(frames)
    return Dataset(
        resolve(study, world.size if world else None, files), files, world.rank if world else None, keep
    )


@dataclass(eq=False)
class Training:
    dataset: Dataset
    staging: Staging | None = None
    world: World | None = None
    check: bool = False  # whether only to survey the data
    observer: Observer = field(default_factory=Observer)
    caches: Sequence[FitCache] = ()  # the agents' and perhaps the fusion rank's, for runs that share fits
    keep_model: bool = True
    keeps_rows: bool = False  # whether the parties are to train again on the same rows

    def __post_init__(self) -> None:
        study = self.study = self.dataset.study
        self.agents, self.learners = len(study.agent), [learner_of(agent.learner) for agent in study.agent]
        self.job = job_of(study, self.dataset.files.edges(study), seal=self._seal() if self.world else b"")
        self.model: dict[int, tuple[Any, Schema]] = {}  # the parts of the agents in this process
        self.rows: dict[int, tuple[pd.DataFrame, Split | None]] = {}  # if kept; see `AgentDriver.agreed`

    async def party(self, rank: int, post: Post) -> Finished | dict[str, Any] | None:
        return await (self._fusion(post) if rank == FUSION else self._agent(rank, post))

    def publish(self, finished: Finished) -> dict[str, Any]:
        """Write the fusion rank's files, and return the summary."""
        files = finished.files() if self.staging else {}
        if self.staging and self.keep_model:
            files[part_name(FUSION)] = dump_part(finished.result.part)
        summary = sealed(finished.summary(mpi.library() if self.world else None), files)
        if self.staging:
            self.staging.finish(files, summary)
        self.observer.finished(finished)
        return summary

    async def _agent(self, rank: int, post: Post) -> None:
        dataset, job, spec = self.dataset, self.job, self.study.agent[rank - 1]
        driver = AgentDriver(job, rank, self.agents, post)
        times = by_time.unpack(await ask_for_times(driver.link, job.seal)) if self._tells_times else []
        columns = dataset.columns(spec, times)
        if (kept := await driver.greet(columns)) is None:
            return
        profile, recipe, window = columns.profile, columns.many, columns.window
        del columns
        split = dataset.labels.split(kept, job.test_size, job.seed) if job.labels_at == "all" else None
        self.rows |= {rank: driver.agreed(split)} if self.keeps_rows else {}
        rows = await driver.take_rows(split)
        del split
        store = self._agent_store(rank, driver.known.classes, profile["sha256"], rows)
        checkpoints = store or Checkpoints(None, self._shared_cache(rank - 1))
        checkpoints.scope = hashlib.sha256(rows.tobytes()).hexdigest()
        dataset.release()

        evaluator = await driver.train(self.learners[rank - 1], checkpoints)
        part, names, news = evaluator.part, list(profile["columns"]), {}
        schema = described(self.study, spec, profile["columns"], driver.known.classes, recipe)
        schema |= {"window": window, "long": msgspec.to_builtins(spec.long)} if window or spec.long else {}
        schema["ranges"] = training_ranges(names, part.encoder)
        self.model[rank] = part, schema
        if store:
            shares = importances(evaluator)
            schema["importance"] = shares and dict(zip(names, shares, strict=True))
            table = csv_text(("column", "importance"), zip(names, shares or (), strict=False))
            news["part"] = store.save(dump_part(part, schema), table)
        await hand_in(driver.link, news)
        if store:
            store.finish()

    async def _fusion(self, post: Post) -> Finished | dict[str, Any]:
        """Where there is nothing to train, it returns the survey or the finished run's summary."""
        dataset, job, staging, labels = self.dataset, self.job, self.staging, self.dataset.labels
        driver = FusionDriver(job, FUSION, self.agents, post)
        data, times = self.study.data, by_time.pack(labels.times) if self._tells_times else b""
        files = [
            ("the labels", data.read),
            *((str(own.name), own.read or data.read) for own in self.study.agent),
        ]
        matcher = TimeMatcher(dict(enumerate(files)))
        kept = await driver.hear(labels.rows, labels.ids, matcher, times)
        mismatches = check_overlap(dataset, driver.met, driver.present, matcher.notes)
        split = labels.split(kept, job.test_size, job.seed)
        protocol = self._checked_protocol(driver.job, split)
        study = as_run(self.study, split.task, protocol)
        survey = make_survey(
            dataset, settings_identity(study), driver.met.profiles, driver.present, split, protocol
        )
        survey["notes"] += mismatches
        noisy, defaults = job.label_epsilon is not None, study.protocol.keys() - self.study.protocol.keys()
        earlier = staging and staging.begin(survey["identity"], as_toml(study), noisy, defaults)
        if earlier or self.check:
            await driver.dismiss()
            return earlier.summary if earlier else survey

        self.observer.begun(survey)
        folder, trust = staging.fusion_folder if staging else None, plugin_names(self.study)
        checkpoints = Checkpoints(folder, self._shared_cache(self.agents), trust, self.keep_model)
        result = await driver.train(split, self.learners, checkpoints, self._round_ended)
        self.split, self.back = driver.split, driver.back  # see `handshake.secret_order`
        return Finished(study, survey, split, job, result, labels)

    @property
    def _tells_times(self) -> bool:
        return self.study.data.align == "time" and self.job.labels_at != "all"

    def _checked_protocol(self, job: Job, split: Split) -> Protocol:
        job.check(len(split.train), len(split.classes))
        if isinstance(alpha := self.study.protocol.get("alpha"), int | float):
            check_alpha(alpha, len(split.train))
        protocol = job.protocol_for(len(split.classes))
        if job.masked:
            masking.check(protocol, self.agents)
        return protocol

    def _round_ended(self, round: int, rounds: int | None, errors: RoundErrors | None) -> None:
        if errors and self.staging:
            self.staging.record(errors[:3])
        self.observer.advanced(round, rounds, errors.train_error if errors else None)

    def _seal(self) -> bytes:
        """All that the ranks must have in common, under the names that a message gives them."""
        terms: dict[str, Any] = settings_identity(self.study) | {"monitor": self.study.run.monitor}
        for number, agent in enumerate(terms.pop("agents"), 1):
            terms |= {f"{key} of agent {number}": value for key, value in agent.items()}
        labels = {} if self.study.data.labels_at else {LABELS_TERM: self.dataset.labels.digest}
        return json.dumps(terms | labels, sort_keys=True).encode()

    def _shared_cache(self, place: int) -> FitCache:
        return self.caches[place] if place < len(self.caches) else FitCache()

    def _agent_store(
        self, rank: int, classes: int, own_hash: str | None, rows: np.ndarray
    ) -> AgentCheckpoints | None:
        if not (self.staging and self.keep_model):
            return None
        study = as_run(self.study, task_of(classes), self.job.protocol_for(classes))
        inputs = [settings_identity(study), own_hash, None if own_hash else self.dataset.hashes]
        identity = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode() + rows.tobytes()).hexdigest()
        return AgentCheckpoints(
            self.staging, rank, identity, self._shared_cache(rank - 1), plugin_names(study)
        )


def described(
    study: Study, agent: AgentSpec, kinds: dict[str, str], classes: int, many: Recipe | None
) -> Schema:
    """What an agent keeps beside its model, to read new rows as it read those of training."""
    return {
        "name": agent.name,
        "id": agent.id or study.data.id,
        "labels id": study.data.id,
        "columns": kinds,
        "read": msgspec.to_builtins(agent.read or study.data.read),
        "classes": classes,
        "many": many,
    }
