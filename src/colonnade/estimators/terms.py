"""From an estimator's parameters to the terms of its job, or to a message saying which one is wrong."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import pandas as pd

from colonnade.agents.learners.learner import Learner, default_note
from colonnade.agents.partitions import parse_partition, share_out
from colonnade.errors import InputError
from colonnade.plugins import suggestion
from colonnade.protocol import registry
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire.codecs import parse_codec

if TYPE_CHECKING:
    from colonnade.estimators.across import VerticalEstimator

AGENTS = 5  # by default, where there are that many columns
FLAGS = ("alpha", "delta", "rounds", "combiner", "topology")
_CHOICES = {"keep": ("common", "all"), "weight": (None, "balanced"), "labels_at": (None, "all", "fusion")}


def column_groups(model: "VerticalEstimator", frame: pd.DataFrame, seed: int) -> dict[str, list[int]]:
    """Each agent's name, and the positions of its columns."""
    agents: Any = model.agents
    width, partition = frame.shape[1], parse_partition(str(model.partition))
    if agents is None:
        listed = len(model.learner) if isinstance(model.learner, list | tuple | Mapping) else 0
        agents = listed if listed > 1 else min(AGENTS, width)
    if isinstance(agents, Integral):
        if not 1 <= int(agents) <= width:
            raise InputError(
                f"there must be from 1 agent to one for each of {width} feature(s), not {agents}"
            )
        agents = share_out(partition, width, int(agents), seed, lambda: frame)
    elif partition.method != "blocks":
        raise InputError("partition shares the columns out among a count of agents, not among listed ones")
    groups = list(agents.values()) if isinstance(agents, Mapping) else agents
    if not _is_list(groups) or not all(_is_list(group) and len(group) for group in groups):
        raise InputError(f"agents must be a count, or a list of columns for each agent, not {agents!r}")
    names = list(getattr(model, "feature_names_in_", []))
    groups = [[_position(column, names, width) for column in group] for group in groups]
    called = agents if isinstance(agents, Mapping) else [f"agent{i + 1}" for i in range(len(groups))]
    return dict(zip(map(str, called), groups, strict=True))


def learners_of(given: Any, agents: list[str]) -> list[Learner]:
    if isinstance(given, Mapping):
        for name in given:
            place_of(name, agents, "learner")
        given = [given.get(name) for name in agents]
    sources = given if isinstance(given, list | tuple) else [given]
    if len(sources) not in (1, len(agents)):
        raise InputError(f"there are {len(sources)} learners for {len(agents)} agents; give one, or one each")
    if any(source is None for source in sources) and (note := default_note()):
        warnings.warn(note, stacklevel=4)
    learners = [Learner() if source is None else Learner(source) for source in sources]
    for learner in learners:
        learner.check()
    return learners * (len(agents) // len(learners))


def place_of(name: object, agents: list[str], parameter: str) -> int:
    if name not in agents:
        near = suggestion(str(name), agents)
        raise InputError(f"{parameter}: there is no agent {name!r}{near}; they are {', '.join(agents)}")
    return agents.index(str(name))


def check_choices(model: "VerticalEstimator") -> None:
    for key, choices in _CHOICES.items():
        if not isinstance(value := getattr(model, key), str | None) or value not in choices:
            advice = "; rows' own weights go to fit, as sample_weight" if key == "weight" else ""
            raise InputError(f"{key} must be {' or '.join(map(repr, choices))}, not {value!r}{advice}")


def job_of(model: "VerticalEstimator", task: str, agents: list[str], seed: int) -> Job:
    epsilon, bounds, holder = model.label_epsilon, model.label_range, model.label_holder
    private = epsilon is not None or holder is not None
    if private and model.labels_at == "all":
        raise InputError('label_epsilon and label_holder need labels_at="fusion"')
    if epsilon is not None and not (isinstance(epsilon, Real) and 1e-3 <= float(epsilon) < math.inf):
        raise InputError(f"label_epsilon must be a finite number from 0.001 up, not {epsilon!r}")
    if bounds is not None and not (
        epsilon and len(bounds) == 2 and -math.inf < bounds[0] < bounds[1] < math.inf
    ):
        raise InputError(f"label_range goes with label_epsilon, and is (low, high), not {bounds!r}")
    return Job(
        _protocol(model, task),
        seed,
        parse_codec(str(model.codec)),
        registry.parse_budget(model.budget),
        metric=model.metric,
        weighting=model.weight,
        labels_at="fusion" if private else model.labels_at or "all",
        holder=None if holder is None else place_of(holder, agents, "label_holder") + 1,
        label_epsilon=None if epsilon is None else float(epsilon),
        label_range=None if bounds is None else (float(bounds[0]), float(bounds[1])),
        audit=bool(model.audit),
    )


def _protocol(model: "VerticalEstimator", task: str) -> Protocol:
    flags = {key: getattr(model, key) for key in FLAGS if getattr(model, key) is not None}
    settings, chosen = dict(model.settings or {}) | flags, model.protocol or registry.DEFAULTS[task]
    # scikit-learn takes any `alpha` for a penalty, and its estimator checks set it to 0.01.
    if isinstance(model.alpha, Real) and 0 < float(model.alpha) < 1:
        warnings.warn(
            f"alpha={model.alpha} asks for more rows than there are, so all are used; "
            "alpha is the compression rate (1 row in alpha travels), not a penalty",
            stacklevel=5,
        )
        settings["alpha"] = 1
    if isinstance(chosen, str):
        return registry.make_protocol(chosen, settings)
    kind = chosen if isinstance(chosen, type) else type(chosen)
    if not issubclass(kind, Protocol):
        raise InputError(f"protocol must be a name, module:Class or a colonnade.Protocol, not {chosen!r}")
    registry.check_settings(
        settings if isinstance(chosen, type) else registry.settings_of(chosen) | settings, [kind]
    )
    own = {key: settings[key] for key in registry.setting_types(kind) if key in settings}
    return kind(**own) if isinstance(chosen, type) else replace(chosen, **own)  # type: ignore[type-var]


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | dict)


def _position(column: object, names: list[str], width: int) -> int:
    if isinstance(column, Integral) and not isinstance(column, bool) and -width <= int(column) < width:
        return int(column) % width
    if not isinstance(column, str):
        raise InputError(f"agents: {column!r} is no position among the {width} columns")
    if column not in names:
        advice = suggestion(column, names) if names else "; names need a DataFrame"
        raise InputError(f"agents: there is no column {column!r}{advice}")
    return names.index(column)
