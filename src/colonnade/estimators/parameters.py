"""From an estimator's parameters to a study, or to a message saying which one is wrong."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import pandas as pd

from colonnade.agents.learners.learner import Learner, default_note
from colonnade.errors import InputError
from colonnade.estimators.base import read_seed
from colonnade.experiments.study.partitions import parse_partition
from colonnade.plugins import suggestion
from colonnade.protocol.session import registry
from colonnade.protocol.session.protocol import Protocol
from colonnade.settings import IN_MEMORY, SETTINGS, AgentSpec, Study, names_edges, qualified, without_numpy

PARAMETERS = {name: setting for name, setting in SETTINGS.items() if setting.about.estimator}
GRAPH = f"graph {IN_MEMORY}"
# What a message says that only a user of the command can do, and what an estimator's user would.
_IN_PYTHON = {
    rf" {re.escape(IN_MEMORY)}| \(in a study file: [^)]*\)": "",
    r"name (it|them) with --missing": r"make \1 NaN",
    r"use --missing ([^\s,]*[^\s,.])": r"make \1 NaN",
    r" with --drop( '[^']*'| [^\s,]*[^\s,.])?": "",
    r", or let agents share columns with --agent": ", or list each agent's columns",
    r"--(keep|many|align) (all|summarize|order|ids|psi)": r'\1="\2"',
}


def in_python(message: str) -> str:
    """A run's messages name flags, which an estimator's user knows as parameters."""
    for pattern, wording in _IN_PYTHON.items():
        message = re.sub(pattern, wording, message)
    flags = {setting.flag: name for name, setting in PARAMETERS.items()} | {"--agents": "agents"}
    return re.sub(r"--[a-z-]+", lambda found: flags.get(found[0], found[0]), message)


@contextmanager
def naming_parameters() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (in_python(str(error)),)
        raise


def study_of(model: Any) -> tuple[Study, dict[str, pd.DataFrame]]:
    """The parameters as a study with no data yet, each checked as its flag is; and any table of edges."""
    if not isinstance(model.weight, str | None) or model.weight not in (None, "balanced"):
        raise InputError(
            f"weight must be None or 'balanced', not {model.weight!r}; rows' own weights go to fit, as "
            "sample_weight"
        )
    given = {name: getattr(model, name) for name, own in PARAMETERS.items() if own.section != "protocol"}
    is_shape = model.graph is None or (isinstance(model.graph, str) and not names_edges(model.graph))
    frames = {} if is_shape else {GRAPH: _edges(model.graph)}
    given |= {"id": None, "graph": model.graph if is_shape else GRAPH}
    settings = {qualified(name): checked(name, value) for name, value in given.items()}
    settings |= {"codec": str(model.codec), "budget": registry.parse_budget(model.budget)}
    settings |= {"seed": read_seed(model.random_state), "monitor": False, "test_size": 0.0}
    return Study().override(settings), frames


def checked(name: str, value: Any) -> Any:
    """A parameter's value as a study holds it. None stands for the default."""
    setting, value = SETTINGS[name], without_numpy(value)
    if value is None:
        return setting.default
    return setting.checked(bool(value) if setting.kind is bool and value in (0, 1) else value)


def agents_of(model: Any, columns: list[str]) -> tuple[int | None, tuple[AgentSpec, ...]]:
    """For one table: how many agents share its columns, or else each one's."""
    agents, learners = model.agents, model.learner
    if agents is None and isinstance(learners, list | tuple | Mapping) and len(learners) > 1:
        agents = None if parse_partition(str(model.partition)).method == "prefix" else len(learners)
    if agents is None or isinstance(agents, Integral):
        return agents if agents is None else int(agents), ()
    if model.partition != "blocks":
        raise InputError("partition shares the columns out among a count of agents, not among listed ones")
    groups = list(agents.values()) if isinstance(agents, Mapping) else agents
    if not _is_list(groups) or not all(_is_list(group) and len(group) for group in groups):
        raise InputError(f"agents must be a count, or a list of columns for each agent, not {agents!r}")
    known = list(getattr(model, "feature_names_in_", []))
    groups = [tuple(columns[_position(column, known, len(columns))] for column in group) for group in groups]
    names = map(str, agents) if isinstance(agents, Mapping) else [None] * len(groups)
    return None, tuple(AgentSpec(name, columns=group) for name, group in zip(names, groups, strict=True))


def learners_of(given: Any, agents: list[str]) -> list[Learner]:
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in agents]:
            near = suggestion(str(unknown[0]), agents)
            raise InputError(f"learner: there is no agent {unknown[0]!r}{near}; they are {', '.join(agents)}")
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


def protocol_of(model: Any, task: str) -> Protocol:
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
    return kind(**own) if isinstance(chosen, type) else replace(chosen, **own)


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


def _edges(graph: Any) -> pd.DataFrame:
    if isinstance(graph, pd.DataFrame):
        return graph
    try:
        if isinstance(graph, str | os.PathLike):
            return pd.read_csv(graph, dtype=str, keep_default_na=False)
        edges = [(*edge, None) if len(edge) == 2 else tuple(edge) for edge in graph]
        return pd.DataFrame(edges, columns=["from", "to", "metres"]).astype({"metres": float})
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            "graph must be star, chain, grid, tree:K, geometric:R, or edges (from, to and perhaps metres) in "
            f"a list, a DataFrame or a CSV file: {error}"
        ) from error
