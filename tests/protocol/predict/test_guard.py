import numpy as np
import pandas as pd
import pytest
from jobs import Problem

from colonnade import InputError
from colonnade.agents.columns import Encoder
from colonnade.protocol.network.faults import Fault
from colonnade.protocol.predict.guard import LASTING, RAMP, AgentGuard, Points, SensorFaults
from colonnade.protocol.predict.parts import AgentPart
from colonnade.protocol.predict.usual import ColumnRuns, Consensus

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
    return AgentPart(encoder, None, habits=ColumnRuns.learn(encoder, encoder.rows(training)))


def still(part, frame):
    return AgentGuard(part.habits).still(part.encoder.rows(frame))


def weighed(outputs, consensus=None, standing=None):
    """Whom a stream sets aside and whom it doubts, as masks of rows x agents."""
    points = Points(consensus or Consensus.learn(dict(enumerate(stations(1000)[1]))))
    heard = np.ones((len(outputs[0]), len(outputs)), bool)
    standing = ~heard if standing is None else standing
    found = [
        points.weigh({i: own[[row]] for i, own in enumerate(outputs)}, heard[[row]], standing[[row]])
        for row in range(len(heard))
    ]
    return np.concatenate(found, axis=1)


def test_a_column_is_seen_to_stand_still_and_to_move_again(part):
    frame = table(300)
    frame.loc[100:199, "reading"] = 1.5
    found = still(part, frame)
    assert found[110:200].all() and not found[:101].any() and not found[200:].any()
    np.testing.assert_array_equal(still(part, frame[:150]), found[:150])


def test_gaps_and_dry_spells_do_not_stand_still(part):
    frame = table(300)
    frame.loc[:200, "reading"], frame.loc[250:270, "rain"] = np.nan, 0
    assert not still(part, frame).any()


def test_an_agent_that_drifts_is_set_aside_and_taken_back():
    outputs = stations(800)[1]
    outputs[3][100:500] += 1
    aside, _ = weighed(outputs)
    assert aside[320:500, 3].all() and not aside[510 + LASTING :].any()
    assert aside.sum() == aside[99 + LASTING :, 3].sum()


def test_rare_events_that_one_agent_sees_are_kept():
    outputs = stations(700)[1]
    outputs[3][::10] += 20
    outputs[1][300:380] += 20
    assert not weighed(outputs).any()


def test_two_agents_that_move_together_bear_each_other_out():
    outputs = stations(400)[1]
    outputs[0] += 3
    outputs[1] += 3
    assert not weighed(outputs)[0].any()


def test_a_value_at_which_a_column_rested_in_training_may_stand_for_longer():
    training, frame = table(1000), table(100)
    training.loc[[300, 301, 302, 700, 701], "reading"] = frame.loc[20:40, "reading"] = -9
    encoder = Encoder.fit(training)
    assert not still(
        AgentPart(encoder, None, habits=ColumnRuns.learn(encoder, encoder.rows(training))), frame
    ).any()


def test_an_agent_that_nobody_can_vouch_against_is_kept_and_doubted():
    training, outputs = (list(random.normal(size=(5, rows, 1))) for rows in (1000, 300))
    outputs[2] += 10
    aside, doubted = weighed(outputs, Consensus.learn(dict(enumerate(training))))
    assert not aside.any() and doubted[2 * LASTING :, 2].all() and doubted.sum() == doubted[:, 2].sum()


@pytest.mark.parametrize("broken", [3, 4, 5])
def test_most_agents_are_never_set_aside(broken):
    outputs, standing = stations(200)[1], np.tile(np.arange(5) < broken, (200, 1))
    for agent in range(broken):
        outputs[agent][:] = 10 * (agent + 1)
    assert weighed(outputs, standing=standing)[0].sum(axis=1).max() <= 2


@pytest.mark.parametrize("name", ["stacking", "averaging", "icoa", "boost", "pooled", "frugal"])
def test_a_batch_is_guarded_and_sound_rows_are_left_alone(name):
    signal, blocks = stations(700)
    case = Problem(blocks, signal[:, 0] + 0.2 * random.normal(size=700), 400)
    broken = (Fault("stuck", (2,), 5.0),)
    sound, open_, guarded = (
        case.train(
            name, guard=guard, sensor_faults=faults, **({"rounds": 2} if name in ("icoa", "boost") else {})
        ).result
        for guard, faults in ((True, ()), (False, broken), (True, broken))
    )
    assert sound.evaluation.prediction.contributed.any(axis=1).all() and not sound.evaluation.guard.notes(
        NAMES
    )
    assert (
        guarded.test_error < min(2.5 * sound.test_error, open_.test_error / 3) and open_.status != "diverged"
    )
    (note,) = guarded.evaluation.guard.notes(NAMES)
    assert "set b aside" in note and guarded.evaluation.prediction.contributed[:, 1].mean() < 0.05


@pytest.mark.parametrize("fault", [("stuck", None), ("stuck", 7.0), ("drift", 2.0), ("noisy", 2.0)])
def test_a_fault_strikes_a_batch_as_it_does_a_stream(part, fault):
    (kind, amount), rows = fault, part.encoder.rows(table(3 * RAMP))
    whole, stream = (SensorFaults([Fault(kind, (1,), amount)], 1, 0, part) for _ in range(2))
    broken, clean = whole(rows).coded.values, rows.coded.values
    singly = [stream(rows.take(np.array([row]))).coded.values for row in range(len(rows))]
    np.testing.assert_array_equal(np.vstack(singly), broken)
    change = (broken - clean)[RAMP:, 0]
    if kind == "stuck":
        assert (broken[:, 0] == (amount or clean[0, 0])).all()
    else:
        assert (change.mean() if kind == "drift" else change.std()) == pytest.approx(2, rel=0.15)
    assert SensorFaults([Fault(kind, (2,), amount)], 1, 0, part)(rows) is rows


def test_a_model_stored_without_habits_goes_on_unguarded(part):
    old = AgentPart(part.encoder, None)
    assert not still(old, table(20).assign(reading=999)).any()
    with pytest.raises(InputError, match="stored without"):
        SensorFaults([Fault("drift", (1,), 1)], 1, 0, old)
