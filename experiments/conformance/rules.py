"""The rules that every protocol must keep, or its results are wrong on one transport or the other.

A trial is one protocol on one made-up table, which the checks train afresh with one thing changed.
"""

import copy
import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from colonnade.agents.caches import FitCache, MemoryCache
from colonnade.agents.learners import Learner
from colonnade.errors import InputError
from colonnade.experiments.store import models
from colonnade.protocol.network.faults import FUSION_NAME, Fault
from colonnade.protocol.network.setup import Network
from colonnade.protocol.session.job import Holding, Job, Split
from colonnade.protocol.session.planning import PLAN
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.training.driver import Trained, simulate
from colonnade.protocol.wire import RETRY, parse_codec

AGENTS = 3
TEST_ROWS = 100

Check = Callable[["Trial"], None]
BASIC = ("training", "determinism")


class Nonconforming(AssertionError):
    """A rule that a protocol breaks."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Nonconforming(fault)


def described(error: Exception) -> str:
    return "; ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", [])])


def caches(agents: int) -> list[FitCache]:
    """One for each agent, and then the fusion rank's. Their secrets are fixed, so private draws repeat."""
    return [MemoryCache(secret=party) for party in range(agents + 1)]


@dataclass(frozen=True, eq=False)
class TrialTable:
    """Each agent's columns, and the outcomes. The last `TEST_ROWS` rows are for testing."""

    blocks: list[np.ndarray]
    outcomes: np.ndarray

    @classmethod
    def draw(cls, rows: int, classes: int, seed: int, agents: int = AGENTS, columns: int = 2) -> "TrialTable":
        """The outcome is a noisy sum of all the columns, of which the first count most."""
        random = np.random.default_rng(seed)
        X = random.normal(size=(rows + TEST_ROWS, columns * agents))
        y: np.ndarray = 50 + 10 * (X @ np.linspace(1, 0.2, X.shape[1]) + 0.3 * random.normal(size=len(X)))
        if classes:
            y = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
        return cls(np.hsplit(X, agents), y)


@dataclass(eq=False)
class Trial:
    protocol: Protocol
    learner: Learner
    rows: int
    classes: int
    seed: int = 0
    given: TrialTable | None = None  # in place of the table that the seed draws

    def __post_init__(self) -> None:
        self.table = self.given or TrialTable.draw(self.rows, self.classes, self.seed)
        self.frames = list(map(pd.DataFrame, self.table.blocks))
        self.testing = [Holding(pd.DataFrame(block[self.rows :])) for block in self.table.blocks]
        self.outcomes, self.test_outcomes = np.split(self.table.outcomes, [self.rows])
        self._caches = caches(len(self.frames))

    def faults(self, checks: Mapping[str, Check], basic: Collection[str] = ()) -> Iterator[str]:
        """After a `basic` check has failed, the others would only repeat its fault."""
        for name, check in checks.items():
            try:
                check(self)
            except Exception as error:
                yield f"{name}: {error if isinstance(error, Nonconforming) else described(error)}"
                if name in basic:
                    return

    def on(self, **changes: Any) -> "Trial":
        """The same trial on a table with other `blocks` or `outcomes`."""
        return replace(self, given=replace(self.table, **changes))

    def train(
        self, agents: int | None = None, test_outcomes: np.ndarray | None = None, **terms: Any
    ) -> Trained:
        """`terms` are fields of `Job`."""
        return self.simulate(Job(copy.deepcopy(self.protocol), **terms), agents, test_outcomes)

    def simulate(
        self, job: Job, agents: int | None = None, test_outcomes: np.ndarray | None = None
    ) -> Trained:
        agents = agents or len(self.frames)
        outcomes = self.table.outcomes if test_outcomes is None else np.r_[self.outcomes, test_outcomes]
        split, frames = Split.last_rows(outcomes, self.rows, self.classes), self.frames[:agents]
        return simulate(
            job, [self.learner] * agents, split, frames, [*self._caches[:agents], self._caches[-1]]
        )

    @cached_property
    def plain(self) -> Trained:
        return self.train()

    def scores(self, trained: Trained, holdings: list[Holding] | None = None) -> np.ndarray:
        return trained.predict(holdings or self.testing[: len(trained.parts)]).scores

    def holding(self, present: np.ndarray) -> list[Holding]:
        """The test rows, of which the agents have those that a rows x agents mask marks."""
        return [replace(holding, present=has) for holding, has in zip(self.testing, present.T, strict=True)]

    def error(self, trained: Trained, holdings: list[Holding] | None = None) -> float:
        """The squared error of the test rows' scores, over a constant's."""
        scale = trained.result.part.scale
        y = scale.encode(self.test_outcomes)
        return float(np.square(self.scores(trained, holdings) - y).sum() / np.square(scale.prior - y).sum())

    def answers(self, trained: Trained, holdings: list[Holding] | None = None) -> None:
        require(np.isfinite(self.scores(trained, holdings)).all(), "some predictions are not finite")


def _unchanged(trial: Trial, other: Trained, fault: str) -> None:
    first, second = ([e for e in run.ledger if e.phase == "train"] for run in (trial.plain, other))
    require(first == second and np.array_equal(trial.scores(trial.plain), trial.scores(other)), fault)


def _learns(trial: Trial) -> None:
    trial.answers(trial.plain)
    scale, error = trial.plain.result.part.scale, trial.plain.result.test_error
    guess = scale.error(scale.decode(scale.prior[None]), trial.test_outcomes)
    require(
        error is not None and error < guess,
        f"its test error, {error:.3g}, is no better than a constant's, {guess:.3g}; "
        "the combiner's result must be in the units of `me.y`",
    )


def _repeats(trial: Trial) -> None:
    _unchanged(
        trial,
        trial.train(),
        "two runs differ; take all randomness from `me.random`, `me.sample` or `me.private_random`",
    )
    job = Job(copy.deepcopy(trial.protocol))
    before = repr(vars(job.protocol))
    trial.simulate(job)
    require(
        repr(vars(job.protocol)) == before,
        "training changes the protocol object, which ranks do not share under MPI; "
        "keep state in local variables, and send what the other half needs",
    )


def _ignores_monitoring(trial: Trial) -> None:
    try:
        watched = trial.train(monitor=True)
    except Exception as error:
        advice = "every party must call `end_round` at the same points, with a model that can predict"
        raise Nonconforming(f"{advice} ({described(error)})") from error
    _unchanged(trial, watched, "the model changes when errors are monitored")


def _ignores_test_labels(trial: Trial) -> None:
    other = trial.train(test_outcomes=trial.test_outcomes[::-1], monitor=True)
    same = np.array_equal(trial.scores(other), trial.scores(trial.train(monitor=True)))
    require(same, "the model changes with the test rows' labels")


def _does_without(trial: Trial) -> None:
    for absent in range(AGENTS):
        trial.answers(trial.plain, trial.holding(np.tile(np.arange(AGENTS) != absent, (TEST_ROWS, 1))))


def _answers_each_row_alone(trial: Trial) -> None:
    def same(rows: np.ndarray) -> bool:
        found = trial.scores(trial.plain, [Holding(holding.frame.take(rows)) for holding in trial.testing])
        return np.allclose(found, trial.scores(trial.plain)[rows], atol=1e-5)

    require(same(np.arange(3)), "a row's prediction depends on the other rows of its batch")
    require(
        same(np.random.default_rng(0).permutation(TEST_ROWS)),
        "a batch depends on the order of its rows; leave repeats to the silence of a stream, and keep no "
        "state between rows or calls",
    )


def _keeps_budget(trial: Trial) -> None:
    ample = trial.train(budget=10 * trial.plain.ledger.bytes["train"] + 10_000)
    plans = any(entry.kind == PLAN.name for entry in ample.ledger)
    for budget in (ample.ledger.cost * 9 // 10, ample.ledger.cost // 3, ample.ledger.cost // 20, 0):
        try:
            trained = trial.train(budget=budget)
        except InputError as refusal:
            least = re.search(r"least that would do is (\d+)", str(refusal))
            require(least or not plans, f"it sends more than the cost that it gave to `plan`: {refusal}")
            if not (least and plans):
                continue
            trained = trial.train(budget=(budget := int(least[1])))
        require(trained.ledger.cost <= budget, f"it spends {trained.ledger.cost} bytes of {budget}")
        trial.answers(trained)


def _is_stored(trial: Trial) -> None:
    result = trial.plain.result
    try:
        json.dumps(result.facts)
    except TypeError as error:
        raise Nonconforming(f"the facts for the summary must be plain JSON: {error}") from error
    held = (trial.protocol, result.part.combiner, *(part.model for part in trial.plain.parts))
    modules = {type(each).__module__ for each in held} & set(sys.modules)
    own = [
        kind for module in modules for kind in vars(sys.modules[module]).values() if isinstance(kind, type)
    ]
    trust = [f"{kind.__module__}:{kind.__name__}" for kind in (*own, type(trial.learner.source))]
    agents = [(part.encoder, part.model) for part in trial.plain.parts]
    combiner, agents = models.loads(models.dumps((result.part.combiner, agents)), "the model", trust)
    pairs = zip(trial.plain.parts, agents, strict=True)
    parts = [replace(part, encoder=encoder, model=model) for part, (encoder, model) in pairs]
    stored = Trained(replace(result, part=replace(result.part, combiner=combiner)), parts)
    _unchanged(trial, stored, "the model predicts otherwise once it is stored and opened")


RULES: dict[str, Check] = {
    "training": _learns,
    "determinism": _repeats,
    "monitoring": _ignores_monitoring,
    "test labels": _ignores_test_labels,
    "a lossy codec": lambda trial: trial.answers(trial.train(codec=parse_codec("q4"))),
    "labels at the fusion rank": lambda trial: trial.answers(trial.train(labels_at="fusion")),
    "one agent": lambda trial: trial.answers(trial.train(agents=1)),
    "an absent agent": _does_without,
    "batches": _answers_each_row_alone,
    "budget": _keeps_budget,
    "storage": _is_stored,
}


@dataclass(frozen=True, eq=False)
class _Losing(Network):
    """A network that loses one frame, once."""

    frame: tuple[object, ...] = ()

    def retries(self, frame: tuple[object, ...], hop: int) -> int:
        return int(frame == self.frame)


def _names(trial: Trial) -> tuple[str, ...]:
    return tuple(f"agent{rank}" for rank in range(1, len(trial.frames) + 1))


def _train(trial: Trial, network: Network, moment: str, **terms: object) -> Trained:
    try:
        trained = trial.simulate(replace(Job(copy.deepcopy(trial.protocol), network=network), **terms))  # type: ignore[arg-type]
        trial.answers(trained)
    except Exception as error:
        require(False, f"{moment}: {described(error)}")
    return trained


def crashed_runs(trial: Trial, **terms: object) -> Iterator[tuple[int, str, Trained]]:
    """A run for each party and each number of frames that it can crash after. `terms` are the job's."""
    names = _names(trial)
    for rank, name in enumerate((FUSION_NAME, *names)):
        for frames in range(10**6):
            moment = f"with {name} crashed after {frames} frame(s)"
            trained = _train(
                trial, Network(names, faults=(Fault("crash", (rank,), frames),)), moment, **terms
            )
            if trained.result.usage is None or rank not in trained.result.usage.crashed:
                break
            yield rank, moment, trained


def crashes(trial: Trial) -> None:
    for rank, moment, trained in crashed_runs(trial):
        result = trained.result
        if result.status == "stopped":
            require(result.notes, f"{moment}, the run stops and does not say why")
        else:
            require([lost.rank for lost in result.lost] == [rank], f"{moment}, the run misses that")


def lost_frames(trial: Trial) -> None:
    names, idle = _names(trial), (Fault("loss", (), 0),)
    clean = _train(trial, Network(names, faults=idle), "under the clock")
    sent = Counter(
        (event.phase, rank, event.peer)
        for rank, events in enumerate(clean.ledger.events)
        for event in events
        if event.sent and event.phase != "monitor"
    )
    expected = trial.scores(clean)
    for (phase, sender, receiver), count in sent.items():
        for place in range(count):
            moment = f"with frame {place + 1} of {phase} from rank {sender} to rank {receiver} lost"
            network = _Losing(names, faults=idle, frame=(phase, sender, receiver, place))
            trained = _train(trial, network, moment)
            retries = sum(entry.messages for entry in trained.ledger if entry.kind.startswith(RETRY))
            require(retries == 1, f"{moment}, {retries} retries are counted")
            require(np.array_equal(trial.scores(trained), expected), f"{moment}, the model is another")


FAULTS: dict[str, Check] = {"crashes": crashes, "lost frames": lost_frames}
