"""Every registered protocol, under changes to the data that should not matter."""

import pytest

from colonnade.agents.learners.learner import Learner
from colonnade.experiments.run.conformance import INVARIANCES
from colonnade.experiments.run.conformance.trial import ProtocolTrial
from colonnade.protocol.registry import NAMES, make_protocol

BRIEF = {"splitnet": {"rounds": 6, "local_steps": 5}, "trees": {"rounds": 8, "depth": 3}}


def cases():
    for name in NAMES:
        for classes in (0, 2, 3) if "regression" in make_protocol(name, {}).tasks else (2, 3):
            yield pytest.param(name, classes, 0, marks=[pytest.mark.exhaustive] * (classes == 3))
            yield pytest.param(name, classes, 1, marks=pytest.mark.exhaustive)


def faults(name, classes, seed=0, only=INVARIANCES):
    protocol = make_protocol(name, BRIEF.get(name, {"rounds": 3}))
    trial = ProtocolTrial(protocol, Learner("linear"), 300, classes, seed)
    return list(trial.faults({check: INVARIANCES[check] for check in only}))


@pytest.mark.parametrize(("name", "classes", "seed"), list(cases()))
def test_what_should_not_matter_does_not(name, classes, seed):
    assert faults(name, classes, seed) == []
