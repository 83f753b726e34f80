import numpy as np
import pandas as pd
import pytest
from jobs import Problem

from colonnade import InputError
from colonnade.agents.columns import Encoder
from colonnade.protocol.network.faults import Fault
from colonnade.protocol.session.answers.consensus import Consensus
from colonnade.protocol.session.answers.guard import AgentGuard, FusionGuard
from colonnade.protocol.session.answers.habits import Habits
from colonnade.protocol.session.answers.sensors import RAMP, Breaker
from colonnade.protocol.session.prediction import AgentPart

random = np.random.default_rng(0)
NAMES = list("abcde")


def stations(rows):
    """Five that see one signal, each through its own noise."""
    signal = random.normal(size=(rows, 1))
    return signal, [signal + 0.2 * random.normal(size=(rows, 1)) for _ in NAMES]


def table(rows):
    reading = random.normal(size=rows).round(2)
    return pd.DataFrame(
        {"reading": reading, "rain": (random.random(rows) < 0.3) * reading**2, "site": "north"}
    )


@pytest.fixture(scope="module")
def part():
    encoder = Encoder.fit(training := table(1000))
    return AgentPart(encoder, None, habits=Habits.learn(encoder, encoder.rows(training)))


def doubts(part, frame, stream):
    return AgentGuard(part.habits, stream).doubts(part.encoder.rows(frame))


def test_a_stream_sees_a_column_stand_still_and_takes_the_agent_back(part):
    frame = table(300)
    frame.loc[100:199, "reading"] = 1.5
    doubted = doubts(part, frame, stream=True)
    assert doubted[110:200].all() and not doubted[:101].any() and not doubted[200:].any()
    np.testing.assert_array_equal(doubts(part, frame[:150], stream=True), doubted[:150])
    assert not doubts(part, frame, stream=False).any()


def test_gaps_and_dry_spells_are_not_stuck_but_a_wild_value_is_doubted(part):
    frame = table(300)
    frame.loc[:200, "reading"], frame.loc[250:270, "rain"], frame.loc[290, "reading"] = np.nan, 0, 999
    assert np.flatnonzero(doubts(part, frame, stream=True)).tolist() == [290]


def test_a_stream_sets_aside_an_agent_that_drifts_and_takes_it_back():
    consensus, outputs = (
        Consensus.learn(dict(enumerate(stations(1000)[1]))),
        dict(enumerate(stations(700)[1])),
    )
    outputs[3][100:500] += 1
    heard = np.ones((700, 5), bool)
    doubted = FusionGuard(consensus, stream=True).doubts(outputs, heard)
    assert doubted[320:500, 3].all() and not doubted[550:].any() and doubted.sum() == doubted[100:, 3].sum()
    assert FusionGuard(consensus).doubts(outputs, heard).sum() < 200  # row by row, it is seldom far enough


@pytest.mark.parametrize("name", ["stacking", "averaging", "icoa", "boost", "pooled", "frugal"])
def test_a_batch_is_guarded_row_by_row_and_sound_rows_are_left_alone(name):
    signal, blocks = stations(700)
    case = Problem(blocks, signal[:, 0] + 0.2 * random.normal(size=700), 400)
    broken = (Fault("stuck", (2,), 5.0),)
    sound, open_, guarded = (
        case.train(
            name, guard=guard, sensor_faults=faults, **({"rounds": 2} if name in ("icoa", "boost") else {})
        ).result
        for guard, faults in ((True, ()), (False, broken), (True, broken))
    )
    assert sound.judgement.prediction.contributed.any(axis=1).all() and not sound.judgement.guard.notes(NAMES)
    assert (
        guarded.test_error < min(2.5 * sound.test_error, open_.test_error / 3) and open_.status != "diverged"
    )
    (note,) = guarded.judgement.guard.notes(NAMES)
    assert "set b aside" in note and guarded.judgement.prediction.contributed[:, 1].mean() < 0.05


@pytest.mark.parametrize("fault", [("stuck", None), ("stuck", 7.0), ("drift", 2.0), ("noisy", 2.0)])
def test_a_fault_strikes_a_batch_as_it_does_a_stream(part, fault):
    (kind, amount), rows = fault, part.encoder.rows(table(3 * RAMP))
    whole, stream = (Breaker([Fault(kind, (1,), amount)], 1, 0, part) for _ in range(2))
    broken, clean = whole(rows).coded.values, rows.coded.values
    singly = [stream(rows.take(np.array([row]))).coded.values for row in range(len(rows))]
    np.testing.assert_array_equal(np.vstack(singly), broken)
    change = (broken - clean)[RAMP:, 0]
    if kind == "stuck":
        assert (broken[:, 0] == (amount or clean[0, 0])).all()
    else:
        assert (change.mean() if kind == "drift" else change.std()) == pytest.approx(2, rel=0.15)
    assert Breaker([Fault(kind, (2,), amount)], 1, 0, part)(rows) is rows


def test_a_model_stored_without_habits_goes_on_unguarded(part):
    old = AgentPart(part.encoder, None)
    assert not doubts(old, table(20).assign(reading=999), stream=True).any()
    with pytest.raises(InputError, match="stored without"):
        Breaker([Fault("drift", (1,), 1)], 1, 0, old)
