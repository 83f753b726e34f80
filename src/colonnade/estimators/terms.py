"""From an estimator's parameters to the terms of its job, or to a message saying which one is wrong."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from msgspec import structs

from colonnade.agents.learners.learner import Learner, default_note
from colonnade.agents.partitions import by_prefix, parse_partition, share_out
from colonnade.errors import InputError
from colonnade.estimators.parties import id_columns
from colonnade.plugins import suggestion
from colonnade.protocol import registry
from colonnade.protocol.network.graphs import Edge
from colonnade.protocol.session.protocol import Protocol
from colonnade.settings import SETTINGS, AgentSpec, Study
from colonnade.settings.declared import IN_MEMORY, names_edges
from colonnade.settings.job import settled
from colonnade.settings.study import qualified

if TYPE_CHECKING:
    from colonnade.estimators.across import VerticalEstimator

AGENTS = 5  # by default, where there are that many columns
PARAMETERS = {name: setting for name, setting in SETTINGS.items() if setting.about.estimator}


def column_groups(model: "VerticalEstimator", frame: pd.DataFrame, seed: int) -> dict[str, list[int]]:
    """Each agent's name, and the positions of its columns."""
    agents: Any = model.agents
    width, partition = frame.shape[1], parse_partition(str(model.partition))
    names = list(getattr(model, "feature_names_in_", []))
    if partition.method == "prefix" and (agents is None or isinstance(agents, Integral)):
        return by_prefix(list(map(str, names or range(width))), None if agents is None else int(agents))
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


@contextmanager
def naming_parameters() -> Iterator[None]:
    """The shared checks name flags, which an estimator's user knows as parameters."""
    try:
        yield
    except InputError as error:
        flags = {setting.flag: name for name, setting in PARAMETERS.items()}
        error.args = (re.sub(r"--[a-z-]+", lambda found: flags.get(found[0], found[0]), str(error)),)
        raise


def study_of(model: "VerticalEstimator") -> Study:
    """The parameters as a study, each checked as its flag is. It has no agents yet."""
    given = {name: getattr(model, name) for name, own in PARAMETERS.items() if own.section != "protocol"}
    if not isinstance(model.weight, str | None) or model.weight not in (None, "balanced"):
        raise InputError(
            f"weight must be None or 'balanced', not {model.weight!r}; rows' own weights go to fit, as "
            "sample_weight"
        )
    given["id"] = model.id if model.id is None else list(map(str, id_columns(model.id)))
    given["graph"] = model.graph if edges_of(model.graph) is None else IN_MEMORY
    plain = {qualified(name): checked(name, value) for name, value in given.items()}
    costs = {"codec": str(model.codec), "budget": registry.parse_budget(model.budget)}
    return Study().override(plain | costs | {"monitor": False, "test_size": 0.0})


def checked(name: str, value: Any) -> Any:
    """A parameter's value as a study holds it. None stands for the default."""
    setting, value = SETTINGS[name], _plain(value)
    if value is None:
        return setting.default
    return setting.checked(bool(value) if setting.kind is bool and value in (0, 1) else value)


def with_agents(study: Study, names: list[str], seed: int) -> Study:
    study = study.override({"seed": seed})
    return settled(structs.replace(study, agent=tuple(AgentSpec(name=name) for name in names)))


def edges_of(graph: Any) -> list[Edge] | None:
    """From a list, a DataFrame or a CSV file of `from`, `to` and perhaps `metres`. A shape has none."""
    if graph is None or (isinstance(graph, str) and not names_edges(graph)):
        return None
    try:
        if isinstance(graph, str | os.PathLike):
            graph = pd.read_csv(graph, dtype=str, keep_default_na=False, na_values=[""])
        if isinstance(graph, pd.DataFrame):
            graph = graph[["from", "to", *graph.columns.drop(["from", "to"])]]
            if set(graph.columns[2:]) - {"metres"}:
                raise KeyError(graph.columns[2:].tolist())
            graph = graph.to_numpy(object).tolist()
        return [
            (str(one), str(other), None if metres is None or pd.isna(metres) else float(metres))
            for one, other, metres in ((*edge, None) if len(edge) == 2 else edge for edge in graph)
        ]
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            "graph must be star, chain, grid, tree:K, geometric:R, or edges (from, to and perhaps metres) in "
            f"a list, a DataFrame or a CSV file: {error}"
        ) from error


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def protocol_of(model: "VerticalEstimator", task: str) -> Protocol:
    own_flags = [name for name, setting in PARAMETERS.items() if setting.section == "protocol"]
    given = {key: getattr(model, key) for key in own_flags if key not in ("codec", "budget")}
    flags = {key: value for key, value in given.items() if value is not None}
    settings, chosen = dict(model.settings or {}) | flags, model.protocol or registry.DEFAULTS[task]
    # scikit-learn takes any `alpha` for a penalty, and its estimator checks set it to 0.01.
    if isinstance(model.alpha, Real) and 0 < float(model.alpha) < 1:
        warnings.warn(
            f"alpha={model.alpha} asks for more rows than there are, so all are used; "
            "alpha is the compression rate (1 row in alpha travels), not a penalty",
            stacklevel=4,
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
