"""The regressor and the classifier: a run behind `fit` and `predict`, whose tables are DataFrames."""

import inspect
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
from msgspec import structs
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_is_fitted

from colonnade.errors import InputError
from colonnade.estimators.base import TableEstimator, as_vector, check_finite, favouring
from colonnade.estimators.frames import (
    PARAMETERS,
    are_parties,
    by_id,
    checked,
    in_python,
    keyed_parties,
    labelled_ids,
    learners_of,
    naming_parameters,
    of_one_table,
    of_parties,
    one_table,
    places_among,
    protocol_of,
    study_of,
)
from colonnade.experiments.predict.batch import Answers
from colonnade.experiments.predict.python import answer_frames, as_given, request_for
from colonnade.experiments.run.summary import Finished
from colonnade.experiments.run.training import Training, load
from colonnade.experiments.store.staging import RunInMemory
from colonnade.experiments.tables import key_columns
from colonnade.metrics import HIGHER_IS_BETTER, measure
from colonnade.migrations.pickles import upgraded_estimator
from colonnade.plugins import class_name
from colonnade.protocol.network.faults import OF_SENSORS
from colonnade.protocol.session import registry
from colonnade.protocol.session.job import Scale
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire import FUSION, Event, Ledger, drive
from colonnade.settings import Study, as_list, key_name

Without = str | Collection[str]
BESIDE_LABELS = ("sample_weight", "groups")
# Notes that only repeat what the parameters say.
_ON_PARAMETERS = re.compile(
    r"^(the protocol|--align ids|labels are randomized)|reduced to|a weight of 0|holds durations"
    r"|takes the latest readings"
)


def _with_declared(signature: inspect.Signature) -> inspect.Signature:
    """With `**declared` spelt out, since scikit-learn finds the parameters in the signature."""
    declared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=setting.default)
        for name, setting in PARAMETERS.items()
    ]
    return signature.replace(parameters=[*list(signature.parameters.values())[:-1], *declared])


class VerticalEstimator(TableEstimator):
    __metadata_request__fit: ClassVar = dict.fromkeys(BESIDE_LABELS)

    if TYPE_CHECKING:

        def __getattr__(self, parameter: str) -> Any: ...

    def __init__(
        self,
        agents: int | Sequence[Sequence[str | int]] | Mapping[str, Sequence[str | int]] | None = None,
        learner: Any = None,
        *,
        protocol: str | Protocol | type[Protocol] | None = None,
        settings: dict[str, Any] | None = None,
        random_state: Any = 0,
        **declared: Any,
    ) -> None:
        self.agents = agents
        self.learner = learner
        self.protocol = protocol
        self.settings = settings
        self.random_state = random_state
        for name, setting in PARAMETERS.items():
            setattr(self, name, declared.pop(name, setting.default))
        if declared:
            raise TypeError(f"{type(self).__name__}() got an unexpected keyword argument {min(declared)!r}")

    __init__.__signature__ = _with_declared(inspect.signature(__init__))  # type: ignore[attr-defined]

    def _members(self) -> list[tuple[str, Any]]:
        if isinstance(self.learner, Mapping):
            return list(self.learner.items())
        listed = self.learner if isinstance(self.learner, list | tuple) else []
        return [(f"agent{rank}", learner) for rank, learner in enumerate(listed, 1)]

    def _relist(self, members: list[tuple[str, Any]]) -> None:
        self.learner = dict(members) if isinstance(self.learner, Mapping) else [item for _, item in members]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_run" in state:
            events = [list(map(tuple, own)) for own in self.ledger_.events]
            state |= {"_run": self._run.packed(), "ledger_": (events, self.ledger_.holder)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_run" in state:
            events, holder = state["ledger_"]
            ledger = Ledger([list(map(Event._make, own)) for own in events], holder)
            state = state | {"_run": RunInMemory.unpacked(state["_run"]), "ledger_": ledger}
        super().__setstate__(upgraded_estimator(state) if "_trained" in state else state)

    def _train(self, X: Any, y: Any, beside: dict[str, Any]) -> np.ndarray:
        """Returns the classes, of which regression has none."""
        if unknown := set(beside) - set(BESIDE_LABELS):
            raise TypeError(f"fit() takes {' and '.join(BESIDE_LABELS)}, not {min(unknown)!r}")
        beside = {name: values for name, values in beside.items() if values is not None}
        with naming_parameters():
            study, edges = study_of(self)
            tables = (of_parties if are_parties(X) else of_one_table)(self, study, X, y, beside)
            training = self._training(tables.study, tables.frames | edges)
            run: Finished = drive(training.party, training.agents + 1, None)
        classes = tables.classes[list(map(int, run.split.classes))]
        run = replace(run, split=replace(run.split, classes=list(map(str, classes))))
        summary, result = run.summary(), run.result
        model: list[Any] = [(result.part, {}), *(part for _, part in sorted(training.model.items()))]
        self._run = RunInMemory(run.study, summary, run.files(), model)

        self.agent_names_ = self._run.names
        self.agents_ = self._positions(
            tables.features, [list(agent["columns"]) for agent in summary["agents"]]
        )
        self.ledger_, self.status_, self.rounds_ = result.ledger, result.status, result.rounds
        self.weights_ = np.array(result.facts["weights"]) if "weights" in result.facts else None
        self.exposure_, self.lost_ = summary["exposure"], summary["lost"]
        self.network_ = result.usage and result.usage.summary(self.agent_names_)
        _warn(note for note in summary["notes"] if not _ON_PARAMETERS.search(note))
        return classes

    def _training(self, study: Study, frames: dict[str, pd.DataFrame]) -> Training:
        """A study can only name its learners and protocol, so the objects are put in afterwards."""
        protocol = protocol_of(self, str(study.data.task))
        dataset = load(study.override({"learner": "linear"}), frames=frames)
        study = dataset.study
        learners = learners_of(self.learner, [str(agent.name) for agent in study.agent])
        names = (
            own.source if isinstance(own.source, str) else class_name(type(own.source)) for own in learners
        )
        agents = tuple(
            structs.replace(agent, learner=name) for agent, name in zip(study.agent, names, strict=True)
        )
        section = study.protocol | {"name": registry.name_of(protocol)}
        training = Training(dataset.for_study(structs.replace(study, agent=agents, protocol=section)))
        training.learners, training.job = learners, replace(training.job, protocol=protocol)
        return training

    def _positions(self, features: list[str], columns: list[list[str]]) -> list[list[int]]:
        """Of each agent's columns. Parties' stand side by side, under titles that tell them apart."""
        if features:
            places = {name: at for at, name in enumerate(features)}
            return [[places[name] for name in own] for own in columns]
        counts = Counter(name for own in columns for name in own)
        pairs = [(party, name) for party, own in zip(self.agent_names_, columns, strict=True) for name in own]
        self.feature_names_in_ = np.array(
            [f"{party}.{name}" if counts[name] > 1 else name for party, name in pairs], object
        )
        self.n_features_in_ = len(pairs)
        return [[at for at, pair in enumerate(pairs) if pair[0] == party] for party in self.agent_names_]

    def _ask(
        self, X: Any, without: Without, scored: pd.DataFrame | None = None
    ) -> tuple[Answers, pd.Index | None]:
        """The answers and, where each party gave a frame, the IDs that they are for.

        `scored` has the IDs of the labels that they will be held against.
        """
        check_is_fitted(self)
        run, key = self._run, self._key
        with naming_parameters():
            key = key if are_parties(X) else []
            frames = keyed_parties(self, X, key) if are_parties(X) else self._new_table(X, without)
            for frame in frames.values() if isinstance(frames, Mapping) else [frames]:
                check_finite(frame)
            # The network was that of training, so only the sensors' faults act here.
            faults = [
                fault
                for fault in checked("fault", self.fault)
                if fault.strip().lower().startswith(OF_SENSORS)
            ]
            conditions = {
                "guard": checked("guard", self.guard),
                "fault": faults,
                "graph": "none",
                "link": "wan",
            }
            if trained := run.study.run.predict_bits:  # fewer take effect with the next fit
                conditions["predict_bits"] = self.predict_bits and max(self.predict_bits, trained)
            request = request_for(run, frames, without, None, conditions, scored)
            as_trained = request.shared or run.study.data.align == "time"
            answers = answer_frames(replace(request, align=None if as_trained else "ids" if key else "order"))
        _warn(answers.facts["notes"])
        if not are_parties(X):
            return answers, None
        if answers.ids is None:
            return answers, pd.RangeIndex(answers.facts["rows"])
        ids = as_given(answers.ids, frames.values(), key_name(key))
        if self.id is not None:
            return answers, ids
        names = next(iter(X.values())).index.names
        return answers, (pd.MultiIndex.from_tuples(ids) if ids.nlevels < len(names) else ids).set_names(names)

    @property
    def _key(self) -> list[str]:
        return [] if self.align == "order" else key_columns(self._run.study.data.id, [str(self.id)])

    def _new_table(self, X: Any, without: Without) -> pd.DataFrame | dict[str, pd.DataFrame]:
        """A frame need not have the columns of absent agents, nor the order in which parties were joined."""
        is_named = isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_")
        if not (is_named and (without or self._run.study.data.labels)):
            return one_table(self, X, reset=False)
        titles = {
            agent["name"]: dict(zip(self.feature_names_in_[places], agent["columns"], strict=True))
            for agent, places in zip(self._run.summary["agents"], self.agents_, strict=True)
        }
        if all(title == name for own in titles.values() for title, name in own.items()):
            return X
        # Two parties had a column of one name, which the table tells apart as `party.name`.
        present = {party: own for party, own in titles.items() if party not in as_list(without)}
        return {party: X.filter(list(own)).rename(columns=own) for party, own in present.items()}


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(in_python(note), stacklevel=4)


class ColonnadeRegressor(RegressorMixin, VerticalEstimator):
    """Regression across agents that each hold some of the columns, with every byte counted.

    `X` is one table, or a dict with a DataFrame for each party. Those are lined up with `y` by their index,
    or by the column `id`.

    Parameters
    ----------
    agents : int, or a list or dict with the column names or positions of each agent
        A count shares the columns out by `partition`; lists may overlap. By default, one agent for each
        party or listed learner, or else up to five.
    learner : name, "module:Class" or estimator, or a list or dict with one for each agent
        By default `lightgbm`, or `boosted` where that cannot load. Estimators are cloned. Tune one as
        `learner__key`, those of a list as `agent1__key` and so on, and those of a dict as `name__key`.
    protocol : name, "module:Class", or a `Protocol` or its class
        By default `icoa`.
    alpha, delta, rounds, combiner, topology : as the flags of `colonnade run`
        None leaves the protocol's own value. A protocol ignores those that it lacks.
    settings : dict
        Any other settings of the protocol.
    codec : str
        How real values travel, such as "f16" or "q4+ef".
    budget : int or str
        The most bytes that training may send, such as "20kB".
    partition, id, keep, many, align, max_age, skew : as the flags
    labels_at, label_holder, label_epsilon, label_range : as the flags
    audit, masked, predict_bits, lifetime, batch_rows, calibration : as the flags
    guard, fault, patience, link, and the radio's : as the flags
    graph : a shape such as "chain", or edges (from, to and perhaps metres) in a list, DataFrame or CSV file
    weight : "balanced" or None
        Evens out the classes. For weights of your own, see `fit`.
    metric : str
        What `score` returns, such as "auc". A loss is negated, so that higher is always better.
    random_state : int, RandomState or None
        Seeds the samples, the folds, and any learner that has no seed of its own.

    Attributes
    ----------
    ledger_ : the traffic of `fit`; `ledger_.bytes` has it by phase, and `pandas.DataFrame(ledger_)` in full
    agent_names_, agents_ : each agent's name, and the positions of its columns
    exposure_ : with `audit`, how well each column and the labels can be told from the traffic
    network_, lost_ : with a graph, faults or patience, the time, bytes and joules of `fit`; who was lost
    weights_ : each agent's weight, or None if the combiner has none
    status_, rounds_ : why and when training ended
    """

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """`fit_params` may hold `sample_weight`, and `groups`, whose rows cross-fitting keeps together.

        A weight scales a row's loss, and zero leaves the row out. It is not a count of copies: those would
        be sent and counted one by one, and fall into different folds.
        """
        self._train(X, y, fit_params)
        return self

    def predict(self, X: Any, *, without: Without = ()) -> Any:
        """An array; or for a dict of parties, a Series by ID. `without` names absent agents."""
        answers, ids = self._ask(X, without)
        said = answers.columns["prediction"]
        return said if ids is None else pd.Series(said, ids, name="prediction")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or the `metric`."""
        return _score(self, X, y, sample_weight)


class ColonnadeClassifier(ClassifierMixin, VerticalEstimator):
    """Classification across agents that each hold some of the columns, with every byte counted.

    It has the parameters and attributes of `ColonnadeRegressor`, and `classes_`. The default protocol is
    `graded-crowd`.
    """

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """`fit_params` may hold `sample_weight` and `groups`, as for `ColonnadeRegressor`."""
        self.classes_ = self._train(X, y, fit_params)
        return self

    def predict(self, X: Any, *, without: Without = (), threshold: float | None = None) -> Any:
        """An array; or for a dict of parties, a Series by ID. `without` names absent agents.

        With a `threshold`, the second of two classes is predicted from that probability up.
        """
        answers, ids = self._ask(X, without)
        shares, decisions = self._probabilities(answers)
        if threshold is not None:
            if len(self.classes_) != 2 or not 0 <= threshold <= 1:
                raise InputError("a threshold is a probability from 0 to 1, and is for two classes")
            decisions = (shares[:, 1] >= threshold).astype(int)
        said = self.classes_[decisions]
        return said if ids is None else pd.Series(said, ids, name="prediction")

    def predict_proba(self, X: Any, *, without: Without = ()) -> Any:
        """An array; or for a dict of parties, a DataFrame by ID with a column for each class."""
        answers, ids = self._ask(X, without)
        shares = favouring(*self._probabilities(answers))
        return shares if ids is None else pd.DataFrame(shares, ids, self.classes_)

    def evidence(self, X: Any, *, without: Without = ()) -> pd.DataFrame:
        """For each row, the known outcomes behind it (`support`) and the `distance` to their cells."""
        answers, ids = self._ask(X, without)
        if not (details := answers.prediction and answers.prediction.details):
            raise InputError(
                "only the protocol crowd, plain or graded, keeps the known outcomes behind its answers"
            )
        return pd.DataFrame(details, index=X.index if isinstance(X, pd.DataFrame) else ids)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, or the `metric`."""
        return _score(self, X, y, sample_weight)

    def _probabilities(self, answers: Answers) -> tuple[np.ndarray, np.ndarray]:
        """Also returns each row's class number."""
        assert answers.prediction
        scale: Scale = self._run.part(FUSION)[0].scale
        return scale.probabilities(answers.prediction.scores), answers.prediction.outcomes


def save_run(model: VerticalEstimator, out: str | Path, *, overwrite: bool = False) -> None:
    """Write a fitted `ColonnadeRegressor` or `ColonnadeClassifier` as a run folder.

    `colonnade predict`, `evaluate` and `report` open it, and so does `open_run`. It has no test rows. The
    columns of an array are called by their numbers from 1, as those of a file without a header are.
    """
    if not isinstance(model, VerticalEstimator):
        raise InputError(
            f"only a ColonnadeRegressor or ColonnadeClassifier is a run, not {type(model).__name__}"
        )
    check_is_fitted(model)
    model._run.save(Path(out).expanduser(), overwrite)


def _class_numbers(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """As Python compares them, so that True is 1. A label that is no class gets -1."""
    known, given = classes.tolist(), labels.tolist()
    if not {isinstance(label, str) for label in given} & {isinstance(label, str) for label in known}:
        raise InputError(f"y has labels such as {given[0]!r}, but the classes are such as {known[0]!r}")
    numbers = {label: number for number, label in enumerate(known)}
    return np.array([numbers.get(label, -1) for label in given])


def _score(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    check_is_fitted(model)
    y, ids = labelled_ids(model, X, y, key := model._key) if are_parties(X) else (y, None)
    answers, rows = model._ask(X, (), ids)[0], cast(Any, slice(None))
    if ids is not None:
        rows = places_among(answers.ids, ids, key, "X") if key else rows
        if sample_weight is not None:
            sample_weight = by_id(sample_weight, ids, y.index.names, key, "sample_weight")
    predicted, shares = answers.prediction.outcomes[rows], None
    if is_classifier(model):
        y = _class_numbers(model.classes_, as_vector(y, predicted))
        shares = favouring(*model._probabilities(answers))[rows]
    if model.metric is None:
        usual = accuracy_score if is_classifier(model) else r2_score
        return float(usual(y, predicted, sample_weight=sample_weight))
    if sample_weight is not None:
        raise InputError("a metric counts all rows alike; to weigh them, use a scorer of scikit-learn's")
    y = np.ravel(y)
    metric = model.metric.lower()
    value = measure(y, predicted, shares, [metric])[metric]
    return np.nan if value is None else value if metric in HIGHER_IS_BETTER else -value
