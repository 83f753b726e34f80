"""A whole job behind `fit` and `predict`: the columns are dealt out to agents, who talk in one process."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin

from colonnade.agents.learners.learner import Learner
from colonnade.errors import InputError
from colonnade.estimators.base import TableEstimator, favouring
from colonnade.estimators.inputs import read_classes, read_seed, read_values
from colonnade.plugins import suggestion
from colonnade.protocol import registry
from colonnade.protocol.session.job import Holding, Job, task_of
from colonnade.protocol.session.prediction import Prediction
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.simulation import Examples, simulate
from colonnade.protocol.wire.codecs import parse_codec

AGENTS = 5  # by default, where there are that many columns
FLAGS = ("alpha", "delta", "rounds", "combiner", "topology")


class _Colonnade(TableEstimator):
    def __init__(
        self,
        agents: int | Sequence[Sequence[str | int]] | None = None,
        learner: Any = "boosted",
        *,
        protocol: str | Protocol | type[Protocol] | None = None,
        alpha: float | None = None,
        delta: float | str | None = None,
        rounds: int | None = None,
        combiner: str | None = None,
        topology: str | None = None,
        settings: dict[str, Any] | None = None,
        codec: str = "f32",
        budget: int | str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.agents = agents
        self.learner = learner
        self.protocol = protocol
        self.alpha = alpha
        self.delta = delta
        self.rounds = rounds
        self.combiner = combiner
        self.topology = topology
        self.settings = settings
        self.codec = codec
        self.budget = budget
        self.random_state = random_state

    def _members(self) -> list[tuple[str, Any]]:
        listed = self.learner if isinstance(self.learner, list | tuple) else []
        return [(f"agent{rank}", learner) for rank, learner in enumerate(listed, 1)]

    def _relist(self, members: list[tuple[str, Any]]) -> None:
        self.learner = [learner for _, learner in members]

    def _train(self, frame: pd.DataFrame, outcomes: np.ndarray, classes: int) -> None:
        groups = self._groups(frame.shape[1])
        learners = self._learners(len(groups))
        job = Job(
            self._protocol(task_of(classes)),
            read_seed(self.random_state),
            parse_codec(str(self.codec)),
            registry.parse_budget(self.budget),
        )
        tables = [frame.iloc[:, group] for group in groups]
        self._trained = simulate(job, learners, Examples(outcomes, classes), tables)
        result = self._trained.result
        self.agents_, self.ledger_ = groups, self._trained.ledger
        self.status_, self.rounds_ = result.status, result.rounds
        self.weights_ = np.array(result.facts["weights"]) if "weights" in result.facts else None

    def _ask(self, X: Any) -> Prediction:
        frame = self._table(X)
        return self._trained.predict([Holding(frame.iloc[:, group]) for group in self.agents_])

    def _groups(self, width: int) -> list[list[int]]:
        agents: Any = self.agents
        if agents is None:
            agents = len(self._members()) if len(self._members()) > 1 else min(AGENTS, width)
        if isinstance(agents, Integral):
            if not 1 <= int(agents) <= width:
                raise InputError(
                    f"there must be from 1 agent to one for each of {width} feature(s), not {agents}"
                )
            return [block.tolist() for block in np.array_split(np.arange(width), int(agents))]
        if not _is_list(agents) or not all(_is_list(group) and len(group) for group in agents):
            raise InputError(f"agents must be a count, or a list of columns for each agent, not {agents!r}")
        names = list(getattr(self, "feature_names_in_", []))
        return [[_position(column, names, width) for column in group] for group in agents]

    def _learners(self, agents: int) -> list[Learner]:
        sources = self.learner if isinstance(self.learner, list | tuple) else [self.learner]
        if len(sources) not in (1, agents):
            raise InputError(f"there are {len(sources)} learners for {agents} agents; give one, or one each")
        learners = [Learner(source) for source in sources]
        for learner in learners:
            learner.check()
        return learners * (agents // len(learners))

    def _protocol(self, task: str) -> Protocol:
        flags = {key: getattr(self, key) for key in FLAGS if getattr(self, key) is not None}
        settings, chosen = dict(self.settings or {}) | flags, self.protocol or registry.DEFAULTS[task]
        # scikit-learn takes any `alpha` for a penalty, and its estimator checks set it to 0.01.
        if isinstance(self.alpha, Real) and 0 < float(self.alpha) < 1:
            warnings.warn(
                f"alpha={self.alpha} asks for more rows than there are, so all are used; "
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


class ColonnadeRegressor(RegressorMixin, _Colonnade):
    """Regression across agents that each hold some of the columns, with every byte counted.

    Parameters
    ----------
    agents : int, or a list of column names or positions for each agent
        A count cuts the columns into contiguous blocks; lists may overlap. By default, one agent for each
        listed learner, or else up to five.
    learner : name, "module:Class" or estimator, or a list with one for each agent
        Estimators are cloned. Tune one as `learner__key`, and those of a list as `agent1__key` and so on.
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
    random_state : int, RandomState or None
        Seeds the samples, the folds, and any learner that has no seed of its own.

    Attributes
    ----------
    ledger_ : the traffic of `fit`; `ledger_.bytes` has it by phase, and `pandas.DataFrame(ledger_)` in full
    agents_ : the positions of each agent's columns
    weights_ : each agent's weight, or None if the combiner has none
    status_, rounds_ : why and when training ended
    """

    def fit(self, X: Any, y: Any) -> Self:
        frame = self._learn_table(X)
        self._train(frame, read_values(y, frame), 0)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._ask(X).outcomes


class ColonnadeClassifier(ClassifierMixin, _Colonnade):
    """Classification across agents that each hold some of the columns, with every byte counted.

    It has the parameters and attributes of `ColonnadeRegressor`, and `classes_`. The default protocol is
    `crowd`.
    """

    def fit(self, X: Any, y: Any) -> Self:
        frame = self._learn_table(X)
        classes, codes = read_classes(y, frame)
        self._train(frame, codes, len(classes))
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        decisions = self._ask(X).outcomes
        return self.classes_[decisions]

    def predict_proba(self, X: Any) -> np.ndarray:
        answer = self._ask(X)
        return favouring(self._trained.result.scale.probabilities(answer.scores), answer.outcomes)

    def evidence(self, X: Any) -> pd.DataFrame:
        """For each row, the known outcomes behind it (`support`) and the `distance` to their cells."""
        details = self._ask(X).details
        if not details:
            raise InputError("only the protocol crowd keeps the known outcomes behind its answers")
        return pd.DataFrame(details, index=X.index if isinstance(X, pd.DataFrame) else None)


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
