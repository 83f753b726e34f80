"""From a resolved study to the terms of its job."""

import hashlib
import json

from msgspec.structs import replace

from colonnade.experiments.study.resolve import edges_of, settings_identity
from colonnade.protocol.registry import settings_of
from colonnade.protocol.session.job import Job
from colonnade.settings import Study
from colonnade.settings.job import job_of, protocol_name, protocol_of


def sealed_job(study: Study, labels_digest: str) -> Job:
    """`labels_digest` is of the labels that every party holds, if any."""
    agreed = json.dumps([settings_identity(study), study.run.monitor, labels_digest], sort_keys=True)
    return job_of(study, edges_of(study), all_metrics=True, seal=hashlib.sha256(agreed.encode()).digest())


def as_run(study: Study, task: str) -> Study:
    """The study with every default written out, so that it repeats this run whatever the defaults become."""
    in_force = settings_of(protocol_of(study, task))
    settings = {key: value for key, value in in_force.items() if isinstance(value, int | float | str)}
    given = {key: value for key, value in study.protocol.items() if key in (*in_force, "codec", "budget")}
    protocol = {"name": protocol_name(study, task), "codec": "f32"} | settings | given
    return replace(study, data=replace(study.data, task=task), protocol=protocol, sweep={}, slurm=None)
