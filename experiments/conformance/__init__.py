"""`check_protocol`: what a user's protocol must do to work on both transports, tried on small tables.

A check is a function of a `Trial` that raises where the protocol fails it.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from colonnade.agents.learners import Learner
from colonnade.errors import InputError
from colonnade.experiments.conformance.invariances import INVARIANCES
from colonnade.experiments.conformance.rules import BASIC, FAULTS, RULES, Trial
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.registry import make_protocol
from colonnade.protocol.wire import Kind

CASES = {"regression": {"regression": 0}, "classification": {"two classes": 2, "three classes": 3}}


def check_protocol(
    protocol: Protocol | type[Protocol] | str,
    *,
    learner: Any = "linear",
    rows: int = 300,
    invariances: bool = False,
    faults: bool = False,
    seed: int = 0,
) -> None:
    """Train `protocol` on small made-up tables, and raise `AssertionError` with every rule that it breaks.

    It is a protocol, its class, or "module:Class". `rows` is the number of training rows, and `seed` draws
    them. With `invariances`, changes to the data that should not matter must not: rows of weight 0, useless
    columns, a wild cell, other units, renamed classes, shuffled files, and any set of absent agents. With
    `faults`, each party is crashed at each of its frames, and each frame is lost in turn.
    """
    if isinstance(protocol, str):
        protocol = make_protocol(protocol, {})
    elif isinstance(protocol, type):
        protocol = protocol()
    if not isinstance(protocol, Protocol):
        raise InputError(f"{protocol!r} is not a colonnade.Protocol")
    Learner(learner).check()
    checks = RULES | (INVARIANCES if invariances else {}) | (FAULTS if faults else {})
    broken = list(_misdeclared(protocol))
    for task in () if broken else protocol.tasks:
        for case, classes in CASES[task].items():
            trial = Trial(protocol, Learner(learner), rows, classes, seed)
            broken += [f"{case}, {fault}" for fault in trial.faults(checks, BASIC)]
    if broken:
        raise AssertionError("\n- ".join([f"{type(protocol).__name__} does not conform:", *broken]))


def _misdeclared(protocol: Protocol) -> Iterator[str]:
    kind = type(protocol)
    if not isinstance(protocol.kinds, tuple | list) or not all(isinstance(k, Kind) for k in protocol.kinds):
        yield "`kinds` must be a tuple of `Kind`; a single one needs its comma"
    if not protocol.tasks or not set(protocol.tasks) <= set(CASES):
        yield '`tasks` must be a tuple of "regression", "classification" or both'
    for half in ("agent", "fusion"):
        method = getattr(kind, half)
        if method is getattr(Protocol, half) or not inspect.iscoroutinefunction(method):
            yield f"it needs `async def {half}(self, me)`"
    if (kind.predict_fusion is Protocol.predict_fusion) != (kind.predict_agent is Protocol.predict_agent):
        yield "it needs both `predict_agent` and `predict_fusion`, or neither"
