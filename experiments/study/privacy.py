"""Completing and checking a study's keys for where the labels are, and those that name an agent."""

import math

from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.study.schema import Study
from colonnade.metrics import check_metric
from colonnade.plugins import suggestion
from colonnade.protocol.session import psi

_NEED_FUSION = ("label_epsilon", "label_holder", "align")


def resolve_privacy(study: Study) -> Study:
    """Afterwards `labels_at` is "fusion" or None, and `align` is set wherever IDs must be matched."""
    data, run = study.data, study.run
    asking = [
        f"--{key.replace('_', '-')}" for key in _NEED_FUSION if getattr(data, key) not in (None, "order")
    ]
    if asking and data.labels_at == "all":
        raise InputError(
            f"{asking[0]} needs --labels-at fusion: under `all` every party reads the labels and IDs"
        )
    private = bool(asking) or data.labels_at == "fusion"
    if data.align in ("ids", "psi") and not data.id:
        raise InputError("--align matches rows by their IDs, so it needs --id")
    if data.align == "psi":
        psi.library()
    _check_noise(study)
    if run.metric:
        check_metric(run.metric.lower(), data.task)
    data = replace(
        data,
        labels_at="fusion" if private else None,
        align=data.align or ("ids" if private and data.labels else None),
        label_holder=agent_named(study, data.label_holder, "--label-holder"),
    )
    baseline = agent_named(study, run.baseline, "--baseline")
    return replace(
        study, data=data, run=replace(run, baseline=baseline, metric=run.metric and run.metric.lower())
    )


def _check_noise(study: Study) -> None:
    epsilon, bounds = study.data.label_epsilon, study.data.label_range
    if bounds and not epsilon:
        raise InputError("--label-range bounds the noise of --label-epsilon, and has no use without it")
    if bounds and not -math.inf < bounds[0] < bounds[1] < math.inf:
        raise InputError(f"--label-range takes LOW,HIGH with LOW below HIGH, not {bounds[0]:g},{bounds[1]:g}")
    if epsilon and not 1e-3 <= epsilon < math.inf:
        raise InputError(f"--label-epsilon must be a finite number from 0.001 up, not {epsilon:g}")


def agent_named(study: Study, name: str | None, flag: str) -> str | None:
    names = {str(agent.name).lower(): str(agent.name) for agent in study.agent}
    if name and name.lower() not in names:
        raise InputError(
            f"{flag}: there is no agent {name!r}{suggestion(name, names)}; "
            f"they are {', '.join(names.values())}"
        )
    return name and names[name.lower()]
