"""A whole job behind `fit` and `predict`: the columns are dealt out to agents, who talk in one process."""

import inspect
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from colonnade.agents.wild import wild_notes
from colonnade.errors import InputError
from colonnade.estimators import inputs, terms
from colonnade.estimators.base import TableEstimator
from colonnade.estimators.findings import named_absences, named_exposure
from colonnade.estimators.parties import Parties, are_parties, beside, without_ids
from colonnade.protocol import registry
from colonnade.protocol.network.faults import OF_SENSORS, parse_faults
from colonnade.protocol.session.answers.guard import FusionGuard
from colonnade.protocol.session.job import Holding, task_of
from colonnade.protocol.session.prediction import Prediction
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.simulation import Examples, simulate
from colonnade.settings import Study
from colonnade.settings.job import job_of

Without = str | Collection[str]
BESIDE_LABELS = ("sample_weight", "groups")


def _with_declared(signature: inspect.Signature) -> inspect.Signature:
    """With `**declared` spelt out, since scikit-learn finds the parameters in the signature."""
    declared = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=setting.default)
        for name, setting in terms.PARAMETERS.items()
    ]
    return signature.replace(parameters=[*list(signature.parameters.values())[:-1], *declared])


class VerticalEstimator(TableEstimator):
    __metadata_request__fit: ClassVar = dict.fromkeys(BESIDE_LABELS)
    # What an estimator lacks if it was pickled before these were kept.
    _party_columns: dict[str, list[Any]] | None = None  # where `fit` was given a frame for each party
    _description: dict[str, Any] | None = None
    _recipes: Mapping[str, Any] = {}  # how each party with several rows for an ID reduces them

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
        for name, setting in terms.PARAMETERS.items():
            setattr(self, name, declared.pop(name, setting.default))
        if declared:
            raise TypeError(f"{type(self).__name__}() got an unexpected keyword argument {min(declared)!r}")

    __init__.__signature__ = _with_declared(inspect.signature(__init__))  # type: ignore[attr-defined]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "agents_" in state:
            numbered = [f"agent{i + 1}" for i in range(len(state["agents_"]))]
            state = {"agent_names_": numbered, "exposure_": None, "network_": None, "lost_": []} | state
        super().__setstate__(state)

    def _members(self) -> list[tuple[str, Any]]:
        if isinstance(self.learner, Mapping):
            return list(self.learner.items())
        listed = self.learner if isinstance(self.learner, list | tuple) else []
        return [(f"agent{rank}", learner) for rank, learner in enumerate(listed, 1)]

    def _relist(self, members: list[tuple[str, Any]]) -> None:
        self.learner = dict(members) if isinstance(self.learner, Mapping) else [item for _, item in members]

    def _train(self, X: Any, y: Any, extras: dict[str, Any]) -> np.ndarray:
        """Returns the classes, of which regression has none."""
        if unknown := set(extras) - set(BESIDE_LABELS):
            raise TypeError(f"fit() takes {' and '.join(BESIDE_LABELS)}, not {min(unknown)!r}")
        with terms.naming_parameters():
            study = terms.study_of(self)
        self._recipes = {}
        extras, self._party_columns = {k: v for k, v in extras.items() if v is not None}, None
        if are_parties(X):
            X, y, extras = self._line_up(X, y, extras)
        elif self.many:
            raise InputError('many="summarize" needs a DataFrame for each party, in a dict')
        elif isinstance(X, pd.DataFrame):
            X = without_ids(X, self.id)
        frame, seed = self._learn_table(X), inputs.read_seed(self.random_state)
        frame, classes, examples = inputs.read_examples(frame, y, is_classifier(self), **extras)
        if examples.weights is not None and self.weight:
            raise InputError('give either sample_weight or weight="balanced", not both')
        groups = self._party_groups() or terms.column_groups(self, frame, seed)
        learners = terms.learners_of(self.learner, list(groups))
        protocol = terms.protocol_of(self, task_of(len(classes)))
        with terms.naming_parameters():
            study = terms.with_agents(study, list(groups), seed)
            edges = terms.edges_of(self.graph)
            job = job_of(study, edges, protocol=protocol)
        self._trained = simulate(job, learners, examples, [frame.iloc[:, at] for at in groups.values()])
        result = self._trained.result
        self.agent_names_, self.agents_ = list(groups), list(groups.values())
        self.ledger_, self.status_, self.rounds_ = self._trained.ledger, result.status, result.rounds
        self.weights_ = np.array(result.facts["weights"]) if "weights" in result.facts else None
        self._description = self._describe(
            X, y, study, protocol, examples, [learner.source for learner in learners]
        )
        self._description["edges"] = edges
        self.exposure_ = result.exposure and named_exposure(result.exposure, self._columns())
        self.network_ = result.usage and result.usage.summary(self.agent_names_)
        self.lost_ = named_absences(result.lost, self.agent_names_)
        titles = map(str, getattr(self, "feature_names_in_", range(self.n_features_in_)))
        columns = {name: own.to_numpy() for name, (_, own) in zip(titles, frame.items(), strict=True)}
        wild = wild_notes("X", columns, quote=not job.masked)
        for note in (
            *(note.replace("name it with --missing", "make it NaN") for note in wild),
            *result.notes,
        ):
            warnings.warn(note, stacklevel=3)
        return classes

    def _line_up(self, X: Mapping[str, Any], y: Any, extras: dict[str, Any]) -> tuple[Any, Any, Any]:
        parties = self._parties(X, learning=True)
        labels = parties.labels(y, self.id)
        if self.agents is not None and not (isinstance(self.agents, Mapping) and set(self.agents) == set(X)):
            raise InputError("with a frame for each party, agents is None, or lists each party's columns")
        chosen: Any = self.agents or {}
        self._party_columns = {
            party: list(chosen.get(party, [name for name in frame.columns if name != labels.name]))
            for party, frame in parties.frames.items()
        }
        if empty := [party for party, names in self._party_columns.items() if not names]:
            raise InputError(f"{empty[0]} has no columns to learn from")
        kept = parties.usable(labels.index, self.keep)
        extras = {name: beside(values, labels.index, name)[kept] for name, values in extras.items()}
        ids = labels.index[kept]
        return parties.joined(ids, self._party_columns).set_axis(ids), labels[kept], extras

    def _parties(self, X: Mapping[str, Any], learning: bool = False) -> Parties:
        if self.align == "order":
            return Parties.in_order(X, self.id)
        if learning and self.many:
            self._recipes = Parties.recipes(X, self.id)
        return Parties.read(X, self.id, self._recipes)

    def _party_groups(self) -> dict[str, list[int]]:
        places = iter(range(self.n_features_in_))
        return {party: [next(places) for _ in names] for party, names in (self._party_columns or {}).items()}

    def _columns(self) -> dict[str, list[Any]]:
        """Each agent's columns, as it calls them."""
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        pairs = zip(self.agent_names_, self.agents_, strict=True)
        return self._party_columns or {agent: [names[at] for at in group] for agent, group in pairs}

    def _describe(
        self, X: Any, y: Any, study: Study, protocol: Protocol, examples: Examples, learners: list[Any]
    ) -> dict[str, Any]:
        """What a run folder says of its run, in plain values, so that later `set_params` cannot change it."""
        framed = isinstance(X, pd.DataFrame)
        stated = {
            setting.name: value for setting, value in study.shaping().items() if setting.name != "partition"
        }
        return {
            "protocol": registry.name_of(protocol),
            "settings": registry.settings_of(protocol),
            "flags": stated | study.protocol,
            "learners": [
                s if isinstance(s, str) else f"{type(s).__module__}:{type(s).__name__}" for s in learners
            ],
            "target": getattr(y, "name", None),
            "id": study.data.id or (X.index.name if framed else None),
            "dtypes": [dtype.kind for dtype in X.dtypes] if framed else ["f"] * self.n_features_in_,
            "counts": np.bincount(examples.outcomes).tolist() if examples.classes else [len(examples)],
        }

    def _ask(self, X: Any, without: Without) -> tuple[Prediction, pd.Index | None]:
        """The answers and, where each party gave a frame, the IDs that they are for."""
        check_is_fitted(self)
        agents, columns = self.agent_names_, self._columns()
        away = {agents[terms.place_of(name, agents, "without")] for name in inputs.as_list(without)}
        ids, has = None, {}
        if are_parties(X):
            away |= set(agents) - {agents[terms.place_of(name, agents, "X")] for name in X}
        if len(away) == len(agents):
            raise InputError("no agent is left to answer")
        if are_parties(X):
            parties = self._parties({name: X[name] for name in X if name not in away})
            ids = parties.all_ids()
            has = {name: places >= 0 for name, places in parties.places(ids).items()}
            text = [self._text[at] for group in self.agents_ for at in group]
            frame, places = inputs.typed(parties.joined(ids, columns), text), iter(range(len(text)))
            tables = [frame.iloc[:, [next(places) for _ in group]] for group in self.agents_]
        else:
            frame = self._table(self._completed(X, away))
            tables = [frame.iloc[:, group] for group in self.agents_]
        # Under keep="all" a party's lack of a row is something that its model has learnt from.
        has = {} if self._description and self._description["flags"].get("keep") == "all" else has
        has |= dict.fromkeys(away, np.zeros(len(frame), bool))
        holdings = [Holding(table, has.get(agent)) for agent, table in zip(agents, tables, strict=True)]
        guard = FusionGuard(self._trained.result.part.consensus) if self.guard else None
        seed = self._description["flags"].get("seed", 0) if self._description else 0
        with terms.naming_parameters():
            faults = parse_faults(terms.checked("fault", self.fault), agents, seed) if self.fault else ()
        answer = self._trained.predict(holdings, guard, [f for f in faults if f.kind in OF_SENSORS], seed)
        for note in guard.notes(agents) if guard else ():
            warnings.warn(note, stacklevel=3)
        return answer, ids

    def _completed(self, X: Any, away: set[str]) -> Any:
        """A frame need not have the columns of absent agents, nor the order in which parties were joined."""
        if not (isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_")):
            return X
        if not (away or self._party_columns):
            return without_ids(X, self.id)
        pairs = zip(self.agent_names_, self.agents_, strict=True)
        needed = [self.feature_names_in_[at] for agent, group in pairs if agent not in away for at in group]
        if lacking := [name for name in needed if name not in X.columns]:
            raise InputError(f"X has no column {lacking[0]!r}; add it, or predict without its agent")
        return X[list(dict.fromkeys(needed))].reindex(columns=self.feature_names_in_)
