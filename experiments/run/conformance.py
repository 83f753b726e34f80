"""`check_protocol`: what a user's protocol must do to work on both transports, tried on a small table."""

import copy
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from colonnade.agents.fitter import Journal
from colonnade.agents.learners.learner import Fit, Learner
from colonnade.errors import InputError
from colonnade.experiments.store import models
from colonnade.protocol.registry import make_protocol
from colonnade.protocol.session.budget import PLAN
from colonnade.protocol.session.job import Holding, Job
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.simulation import Examples, Trained, simulate
from colonnade.protocol.wire.codecs import parse_codec
from colonnade.protocol.wire.kinds import Kind

AGENTS = 3
TEST_ROWS = 100
CASES = {"regression": {"regression": 0}, "classification": {"two classes": 2, "three classes": 3}}


class Nonconforming(AssertionError):
    """A rule that a protocol breaks."""


def check_protocol(
    protocol: Protocol | type[Protocol] | str, *, learner: Any = "linear", rows: int = 300
) -> None:
    """Train `protocol` on small made-up tables, and raise `AssertionError` with every rule that it breaks.

    It is a protocol, its class, or "module:Class". `rows` is the number of training rows.
    """
    if isinstance(protocol, str):
        protocol = make_protocol(protocol, {})
    elif isinstance(protocol, type):
        protocol = protocol()
    if not isinstance(protocol, Protocol):
        raise InputError(f"{protocol!r} is not a colonnade.Protocol")
    Learner(learner).check()
    faults = list(_misdeclared(protocol))
    for task in () if faults else protocol.tasks:
        for case, classes in CASES[task].items():
            trial = ProtocolTrial(protocol, Learner(learner), rows, classes)
            faults += [f"{case}, {fault}" for fault in trial.faults()]
    if faults:
        raise AssertionError("\n- ".join([f"{type(protocol).__name__} does not conform:", *faults]))


def _misdeclared(protocol: Protocol) -> Iterator[str]:
    if not isinstance(protocol.kinds, tuple | list) or not all(isinstance(k, Kind) for k in protocol.kinds):
        yield "`kinds` must be a tuple of `Kind`; a single one needs its comma"
    if not protocol.tasks or not set(protocol.tasks) <= set(CASES):
        yield '`tasks` must be a tuple of "regression", "classification" or both'
    for half in ("agent", "fusion"):
        method = getattr(type(protocol), half)
        if method is getattr(Protocol, half) or not inspect.iscoroutinefunction(method):
            yield f"it needs `async def {half}(self, me)`"
    if protocol.predicts_itself() != (type(protocol).predict_agent is not Protocol.predict_agent):
        yield "it needs both `predict_agent` and `predict_fusion`, or neither"


class _TrialJournal(Journal):
    """One party's fits for all the checks, and a fixed secret, so that its private draws repeat."""

    def __init__(self, secret: int) -> None:
        self.secret, self._fits = secret, dict[str, Fit]()

    def recall(self, key: str, fit: Callable[[], Fit]) -> Fit:
        if key not in self._fits:
            self._fits[key] = fit()
        return self._fits[key]


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise Nonconforming(fault)


@dataclass(eq=False)
class ProtocolTrial:
    """One protocol on one task. Each check trains it afresh, with one thing changed."""

    protocol: Protocol
    learner: Learner
    rows: int
    classes: int

    def __post_init__(self) -> None:
        random = np.random.default_rng(0)
        X = random.normal(size=(self.rows + TEST_ROWS, 2 * AGENTS))
        y: np.ndarray = 50 + 10 * (X @ np.linspace(1, 0.2, X.shape[1]) + 0.3 * random.normal(size=len(X)))
        if self.classes:
            y = np.searchsorted(np.quantile(y, np.arange(1, self.classes) / self.classes), y)
        blocks = np.hsplit(X, AGENTS)
        self.training = [pd.DataFrame(block[: self.rows]) for block in blocks]
        self.testing = [Holding(pd.DataFrame(block[self.rows :])) for block in blocks]
        self.outcomes, self.test_outcomes = y[: self.rows], y[self.rows :]
        self._journals = [_TrialJournal(party) for party in range(AGENTS + 1)]

    def faults(self) -> Iterator[str]:
        checks: dict[str, Callable[[], None]] = {
            "training": self._learns,
            "determinism": self._repeats,
            "monitoring": self._ignores_monitoring,
            "test labels": self._ignores_test_labels,
            "a lossy codec": lambda: self._answers(self._train(codec=parse_codec("q4"))),
            "labels at the fusion rank": lambda: self._answers(self._train(labels_at="fusion")),
            "one agent": lambda: self._answers(self._train(agents=1)),
            "an absent agent": self._does_without,
            "batches": self._answers_each_row_alone,
            "budget": self._keeps_budget,
            "storage": self._is_stored,
        }
        for name, check in checks.items():
            try:
                check()
            except Exception as error:
                yield f"{name}: {error if isinstance(error, Nonconforming) else _described(error)}"
                if name in ("training", "determinism"):  # the other checks would only repeat this fault
                    return

    def _train(self, agents: int = AGENTS, test_outcomes: np.ndarray | None = None, **terms: Any) -> Trained:
        return self._simulate(Job(copy.deepcopy(self.protocol), **terms), agents, test_outcomes)

    def _simulate(self, job: Job, agents: int = AGENTS, test_outcomes: np.ndarray | None = None) -> Trained:
        known = Examples(
            self.outcomes, self.classes, self.test_outcomes if test_outcomes is None else test_outcomes
        )
        testing = [holding.frame for holding in self.testing[:agents]]
        journals = [*self._journals[:agents], self._journals[AGENTS]]
        return simulate(job, [self.learner] * agents, known, self.training[:agents], testing, journals)

    @cached_property
    def _plain(self) -> Trained:
        return self._train()

    def _scores(self, trained: Trained, holdings: list[Holding] | None = None) -> np.ndarray:
        return trained.predict(holdings or self.testing[: len(trained.parts)]).scores

    def _answers(self, trained: Trained, holdings: list[Holding] | None = None) -> None:
        _require(np.isfinite(self._scores(trained, holdings)).all(), "some predictions are not finite")

    def _unchanged(self, other: Trained, fault: str) -> None:
        first, second = ([e for e in run.ledger if e.phase == "train"] for run in (self._plain, other))
        _require(first == second and np.array_equal(self._scores(self._plain), self._scores(other)), fault)

    def _learns(self) -> None:
        self._answers(self._plain)
        scale = self._plain.result.scale
        error, guess = (
            self._plain.result.test_error,
            scale.error(scale.decode(scale.prior[None]), self.test_outcomes),
        )
        _require(
            error is not None and error < guess,
            f"its test error, {error:.3g}, is no better than a constant's, {guess:.3g}; "
            "the combiner's result must be in the units of `me.y`",
        )

    def _repeats(self) -> None:
        self._unchanged(
            self._train(),
            "two runs differ; take all randomness from `me.random`, `me.sample` or `me.private_random`",
        )
        job = Job(copy.deepcopy(self.protocol))
        before = repr(vars(job.protocol))
        self._simulate(job)
        _require(
            repr(vars(job.protocol)) == before,
            "training changes the protocol object, which ranks do not share under MPI; "
            "keep state in local variables, and send what the other half needs",
        )

    def _ignores_monitoring(self) -> None:
        try:
            watched = self._train(monitor=True)
        except Exception as error:
            advice = "every party must call `end_round` at the same points, with a model that can predict"
            raise Nonconforming(f"{advice} ({_described(error)})") from error
        self._unchanged(watched, "the model changes when errors are monitored")

    def _ignores_test_labels(self) -> None:
        other = self._train(test_outcomes=self.test_outcomes[::-1], monitor=True)
        same = np.array_equal(self._scores(other), self._scores(self._train(monitor=True)))
        _require(same, "the model changes with the test rows' labels")

    def _does_without(self) -> None:
        for absent in range(AGENTS):
            holdings = list(self.testing)
            holdings[absent] = replace(holdings[absent], present=np.zeros(TEST_ROWS, bool))
            self._answers(self._plain, holdings)

    def _answers_each_row_alone(self) -> None:
        few = self._scores(self._plain, [Holding(holding.frame[:3]) for holding in self.testing])
        same = np.allclose(few, self._scores(self._plain)[:3], atol=1e-5)
        _require(same, "a row's prediction depends on the other rows of its batch")

    def _keeps_budget(self) -> None:
        ample = self._train(budget=10 * self._plain.ledger.bytes["train"] + 10_000)
        plans = any(entry.kind == PLAN.name for entry in ample.ledger)
        for budget in (ample.ledger.cost * 9 // 10, ample.ledger.cost // 3, ample.ledger.cost // 20, 0):
            try:
                trained = self._train(budget=budget)
            except InputError as refusal:
                least = re.search(r"least that would do is (\d+)", str(refusal))
                _require(least or not plans, f"it sends more than the cost that it gave to `plan`: {refusal}")
                if not (least and plans):
                    continue
                trained = self._train(budget=(budget := int(least[1])))
            _require(trained.ledger.cost <= budget, f"it spends {trained.ledger.cost} bytes of {budget}")
            self._answers(trained)

    def _is_stored(self) -> None:
        result, parts = self._plain.result, self._plain.parts
        try:
            json.dumps(result.facts)
        except TypeError as error:
            raise Nonconforming(f"the facts for the summary must be plain JSON: {error}") from error
        held = (self.protocol, result.combiner, *(model for _, model in parts))
        modules = {type(each).__module__ for each in held} & set(sys.modules)
        own = [
            kind
            for module in modules
            for kind in vars(sys.modules[module]).values()
            if isinstance(kind, type)
        ]
        trust = [f"{kind.__module__}:{kind.__name__}" for kind in (*own, type(self.learner.source))]
        combiner, parts = models.loads(models.dumps((result.combiner, parts)), "the model", trust)
        stored = Trained(replace(result, combiner=combiner), parts, self._plain.ledger)
        self._unchanged(stored, "the model predicts otherwise once it is stored and opened")


def _described(error: Exception) -> str:
    return "; ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", [])])
