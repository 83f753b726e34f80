"""An estimator's parameters as a study, and `X` and `y` as its tables, which a run reads like files."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import compress
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs
from scipy.sparse import issparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_array

from colonnade.agents.learners import Learner, default_note
from colonnade.errors import InputError
from colonnade.estimators.base import (
    as_vector,
    checked_table,
    read_classes,
    read_seed,
    read_values,
    text_columns,
    typed,
)
from colonnade.experiments.data.labels import LEAST_GROUPS
from colonnade.experiments.study.partitions import parse_partition
from colonnade.experiments.tables import Ids, Table, fold
from colonnade.plugins import suggestion
from colonnade.protocol.session import registry
from colonnade.protocol.session.job import task_of
from colonnade.protocol.session.protocol import Protocol
from colonnade.settings import (
    IN_MEMORY,
    SETTINGS,
    AgentSpec,
    ReadOptions,
    Study,
    key_name,
    qualified,
    without_numpy,
)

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
TABLE, LABELS = f"X {IN_MEMORY}", f"y {IN_MEMORY}"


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
    graph = os.fspath(model.graph) if isinstance(model.graph, os.PathLike) else model.graph
    frames = {} if isinstance(graph, str | None) else {GRAPH: _edges(graph)}
    given |= {"id": None, "graph": GRAPH if frames else graph}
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
        edges = [(*edge, None) if len(edge) == 2 else tuple(edge) for edge in graph]
        return pd.DataFrame(edges, columns=["from", "to", "metres"]).astype({"metres": float})
    except (TypeError, ValueError) as error:
        raise InputError(
            "graph must be star, chain, grid, tree:K, geometric:R, or edges (from, to and perhaps metres) in "
            f"a list, a DataFrame or a CSV file: {error}"
        ) from error


@dataclass(eq=False)
class Tables:
    study: Study
    frames: dict[str, pd.DataFrame]
    classes: np.ndarray  # as they were given; the labels are places among these
    features: list[str]  # of one table


def of_one_table(model: Any, study: Study, X: Any, y: Any, beside: dict[str, Any]) -> Tables:
    if model.many:
        raise InputError('many="summarize" needs a DataFrame for each party, in a dict')
    if model.align == "time":
        raise InputError('align="time" needs a DataFrame for each party, in a dict')
    frame, text = _typed(one_table(model, X, reset=True))
    features = list(frame.columns)
    key = [
        _unused(str(name), features)
        for name in _id_columns(model.id) or [getattr(getattr(X, "index", None), "name", None) or "id"]
    ]
    labels, study, classes = _labels(model, study, y, frame, beside, [*features, *key])
    ids = pd.DataFrame(dict.fromkeys(key, np.arange(len(frame))))  # the rows keep their order
    count, agents = agents_of(model, features)
    data = structs.replace(
        study.data, table=TABLE, id=key_name(key), agents=count, read=ReadOptions(text=text)
    )
    frames = {TABLE: pd.concat([frame, labels, ids], axis=1)}
    return Tables(structs.replace(study, data=data, agent=agents), frames, classes, features)


def of_parties(model: Any, study: Study, X: Mapping[str, Any], y: Any, beside: dict[str, Any]) -> Tables:
    if model.agents is not None and not (
        isinstance(model.agents, Mapping) and set(model.agents) == set(_checked(X))
    ):
        raise InputError("with a frame for each party, agents is None, or lists each party's columns")
    key = _key(model, _checked(X), y)
    y, ids = labelled_ids(model, X, y, key)
    frames, agents, taken = {}, [], list(key)
    for party, frame in keyed_parties(model, X, key).items():
        chosen = model.agents[party] if model.agents else frame.columns.drop([*key, y.name], errors="ignore")
        if not (columns := tuple(map(str, chosen))) and not model.many:
            raise InputError(f"{party} has no columns to learn from")
        own, text = _typed(frame[[name for name in frame.columns if name in columns and name not in key]])
        frames[file := f"{party} {IN_MEMORY}"] = pd.concat([frame[key].reset_index(drop=True), own], axis=1)
        agents.append(AgentSpec(party, file, columns, read=ReadOptions(text=text)))
        taken += columns
    beside = {name: by_id(values, ids, y.index.names, key, name) for name, values in beside.items()}
    labels, study, classes = _labels(model, study, y, ids, beside, taken)
    frames[LABELS] = pd.concat([ids, labels], axis=1)
    data = structs.replace(study.data, labels=LABELS, id=key_name(key) or None, partition="blocks")
    return Tables(structs.replace(study, data=data, agent=tuple(agents)), frames, classes, [])


def one_table(model: Any, X: Any, reset: bool) -> pd.DataFrame:
    """As scikit-learn checks it. Columns without names of their own are numbered from 1, as a file's are."""
    frame = checked_table(model, _without_ids(X, model.id) if isinstance(X, pd.DataFrame) else X, reset)
    names = list(getattr(model, "feature_names_in_", ()))
    return frame.set_axis(
        names if len(set(names)) == frame.shape[1] else [str(at + 1) for at in range(frame.shape[1])], axis=1
    )


def keyed_parties(model: Any, X: Mapping[str, Any], key: list[str]) -> dict[str, pd.DataFrame]:
    """Each party's frame, with its IDs as the columns `key`."""
    if key and model.id is None:
        _check_for_id_column(list(_checked(X).values()))
    return {party: _keyed(frame, model.id, key, party) for party, frame in _checked(X).items()}


def labelled_ids(model: Any, X: Mapping[str, Any], y: Any, key: list[str]) -> tuple[pd.Series, pd.DataFrame]:
    """The labels, and their IDs. An array will do only where all parties have the same rows."""
    if not isinstance(y, pd.Series | pd.DataFrame):
        first, *others = (_without_ids(frame, model.id).index for frame in X.values())
        if y is None or (key and (len(y) != len(first) or not all(map(first.equals, others)))):
            raise InputError("y must be a Series with the IDs as its index, so that it can be lined up")
        y = pd.Series(list(y), first if key else None)
    frame = _without_ids(pd.DataFrame(y), model.id)
    ids = _keyed(frame.iloc[:, :0], model.id, key, "y")
    if frame.shape[1] != 1:
        raise InputError(f"y must have one column besides its IDs, not {frame.shape[1]}")
    return frame.iloc[:, 0].rename(y.name if isinstance(y, pd.Series) else frame.columns[0]), ids


def by_id(values: Any, ids: pd.DataFrame, index_names: list[Any], key: list[str], name: str) -> np.ndarray:
    """A value for each of y's rows: by ID from a Series, and otherwise in y's order."""
    if not (key and isinstance(values, pd.Series)):
        if len(values) != len(ids):
            raise InputError(f"{name} has {len(values):,} values for the {len(ids):,} rows of y")
        return np.asarray(values)
    # A column of the frame that holds y's IDs has a mere count as its index, which must not pass for IDs.
    if values.index.names != index_names:
        raise InputError(f"{name} must have y's IDs as its index, or be an array in y's order")
    own = Table.from_frame(_keyed(values.to_frame().iloc[:, :0], None, key, name), name).identifiers(
        key_name(key)
    )
    return np.asarray(values.to_numpy()[places_among(np.asarray(own), ids, key, name)])


def places_among(own: np.ndarray, ids: pd.DataFrame, key: list[str], owner: str) -> np.ndarray:
    """Where each of y's IDs is among an owner's."""
    wanted = Table.from_frame(ids, "y").identifiers(key_name(key), repeats=True)
    if ((places := Ids.of_text(own, ReadOptions()).places_of(wanted)) < 0).any():
        raise InputError(f"{owner} lacks {(places < 0).sum():,} of y's IDs")
    return places


def _labels(
    model: Any, study: Study, y: Any, rows: pd.DataFrame, beside: dict[str, Any], taken: list[str]
) -> tuple[pd.DataFrame, Study, np.ndarray]:
    """The labels with their weights and groups, the study that names those columns, and the classes."""
    target = _unused(str(getattr(y, "name", None) or "target"), taken)
    y = _without_unweighted_gaps(y, beside.get("sample_weight"))
    classes, outcomes = read_classes(y, rows) if is_classifier(model) else (np.zeros(0), read_values(y, rows))
    columns, settings = {target: outcomes}, {"target": target, "task": task_of(len(classes))}
    weights = np.ones(len(outcomes))
    if "sample_weight" in beside:
        if model.weight:
            raise InputError('give either sample_weight or weight="balanced", not both')
        weights = check_array(
            beside["sample_weight"], dtype=float, ensure_2d=False, input_name="sample_weight"
        )
        if weights.shape != outcomes.shape or weights.min() < 0 or np.count_nonzero(weights) < 2:
            raise InputError(
                "sample_weight needs a number for each row: none below zero, and two or more above"
            )
        if len(classes) and not np.ptp(outcomes[weights > 0]):
            raise InputError("the rows whose sample_weight is above zero are all of one class")
        settings["weight"] = _unused("sample_weight", [*taken, target])
        columns[settings["weight"]] = weights
    if "groups" in beside:
        groups = pd.factorize(as_vector(beside["groups"], rows))[0]
        if groups[weights > 0].min() < 0 or len(set(groups[weights > 0])) < LEAST_GROUPS:
            raise InputError(f"groups needs a value for every row, and {LEAST_GROUPS} or more distinct ones")
        columns[name := _unused("groups", [*taken, target])] = groups
        settings["split"] = f"group:{name}"
    return pd.DataFrame(columns), study.override(settings), classes


def _without_unweighted_gaps(y: Any, weights: Any) -> Any:
    """A row of no weight is left out, so it needs no label. Another row's stands in until then."""
    if y is None or weights is None or np.asarray(weights).shape != (labels := np.asarray(y)).shape:
        return y
    gaps = pd.isna(labels) & (np.asarray(weights) == 0)
    return np.where(gaps, labels[gaps.argmin()], labels) if gaps.any() else y


def _typed(frame: pd.DataFrame) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The frame with all but its categories and times as floats, and the names of the categories."""
    frame, text = frame.reset_index(drop=True), tuple(compress(frame.columns, text_columns(frame)))
    others = [name for name, dtype in frame.dtypes.items() if name not in text and dtype.kind not in "mM"]
    numbers = typed(frame[others], [False] * len(others)).set_axis(others, axis=1)
    return pd.concat([numbers, frame.drop(columns=others)], axis=1)[frame.columns], text


def _key(model: Any, X: Mapping[str, pd.DataFrame], y: Any) -> list[str]:
    """The names of the ID's columns."""
    if model.id is not None or model.align == "order":
        return [] if model.align == "order" else list(map(str, _id_columns(model.id)))
    index = (y if isinstance(y, pd.Series | pd.DataFrame) else next(iter(X.values()))).index
    names = [str(name) for frame in X.values() for name in frame.columns]
    for name in index.names:
        names.append(_unused(str(name or "id"), names))
    return names[-index.nlevels :]


def _keyed(frame: pd.DataFrame, id: Any, key: list[str], owner: str) -> pd.DataFrame:
    frame = _without_ids(frame, id).rename(columns=str)
    if not key:
        return frame.reset_index(drop=True)
    if id is not None and sorted(map(str, frame.index.names)) != sorted(key):
        raise InputError(f"{owner} has no column or index {id!r}, which holds the IDs")
    if len(key) == 1:  # an upgraded estimator does not know how many levels its IDs had
        frame = frame.set_axis(frame.index.to_flat_index())
    if frame.index.nlevels != len(key):
        raise InputError(f"{owner} has an index of {frame.index.nlevels} level(s), and an ID has {len(key)}")
    names = key if id is None else list(map(str, frame.index.names))
    return frame.drop(columns=key, errors="ignore").rename_axis(names).reset_index()


def _id_columns(id: Any) -> list[Any]:
    return list(id) if isinstance(id, list | tuple) else [] if id is None else [id]


def _without_ids(frame: pd.DataFrame, id: Any) -> pd.DataFrame:
    """With its ID columns, if it has them, as its index."""
    columns = _id_columns(id)
    return frame.set_index(columns) if columns and all(name in frame.columns for name in columns) else frame


def _unused(name: str, taken: Iterable[str]) -> str:
    folded = set(map(fold, taken))
    while fold(name) in folded:
        name += "_"
    return name


def _checked(X: Mapping[Any, Any]) -> Mapping[str, pd.DataFrame]:
    if not X or not all(isinstance(k, str) and isinstance(v, pd.DataFrame) for k, v in X.items()):
        raise InputError("a dict for X must hold a DataFrame under each party's name")
    return X


def are_parties(X: object) -> bool:
    return isinstance(X, Mapping) and not issparse(X)  # one kind of sparse matrix is a dict


def _check_for_id_column(frames: list[pd.DataFrame]) -> None:
    """Frames as they come from files are indexed by a count, which would pair up the wrong rows."""
    if len(frames) < 2 or any(frame.index.names[0] for frame in frames):
        return
    for name in frames[0].columns:
        held = [frame[name] for frame in frames if name in frame.columns]
        ids = len(held) == len(frames) and all(c.ndim == 1 and c.is_unique for c in held)
        if ids and not all(column.equals(held[0]) for column in held) and held[0].isin(held[1]).any():
            raise InputError(
                f"every party has a column {name!r} that looks like IDs, but rows are matched by the index; "
                f"give id={name!r}, or make it the index"
            )
