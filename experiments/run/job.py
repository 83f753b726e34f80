"""From a resolved study to the terms of its job."""

import hashlib
import json
from functools import cache

from msgspec.structs import replace

from colonnade.experiments.study.resolve import (
    budget_of,
    codec_of,
    protocol_name,
    protocol_of,
    settings_identity,
)
from colonnade.experiments.study.schema import Study
from colonnade.protocol.registry import settings_of
from colonnade.protocol.session.job import Job


def job_of(study: Study, labels_digest: str) -> Job:
    """`labels_digest` is of the labels that every party holds, if any."""
    data, run = study.data, study.run
    agreed = json.dumps([settings_identity(study), run.monitor, labels_digest], sort_keys=True)
    names = [agent.name for agent in study.agent]
    return Job(
        cache(lambda task: protocol_of(study, task)),
        seed=run.seed,
        codec=codec_of(study),
        budget=budget_of(study),
        monitor=run.monitor,
        metric=run.metric,
        all_metrics=True,
        test_size=run.test_size,
        keep=data.keep,
        absent=run.absent,
        weighting=data.weight and ("balanced" if data.weight.lower() == "balanced" else "given"),
        labels_at=data.labels_at or "all",
        holder=names.index(data.label_holder) + 1 if data.label_holder else None,
        align=data.align if data.align in ("ids", "psi") else "rows" if data.labels_at else "known",
        label_epsilon=data.label_epsilon,
        label_range=data.label_range,
        audit=run.audit,
        seal=hashlib.sha256(agreed.encode()).digest(),
    )


def as_run(study: Study, task: str) -> Study:
    """The study with every default written out, so that it repeats this run whatever the defaults become."""
    in_force = settings_of(protocol_of(study, task))
    settings = {key: value for key, value in in_force.items() if isinstance(value, int | float | str)}
    given = {key: value for key, value in study.protocol.items() if key in (*in_force, "codec", "budget")}
    protocol = {"name": protocol_name(study, task), "codec": "f32"} | settings | given
    return replace(study, data=replace(study.data, task=task), protocol=protocol, sweep={}, slurm=None)
