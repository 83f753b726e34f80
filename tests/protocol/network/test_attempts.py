"""Training that loses agents, for every protocol."""

import numpy as np
import pytest
from jobs import problem

from colonnade import FUSION, InputError, Kind, Protocol, WeightedSum
from colonnade.agents.learners import Learner
from colonnade.experiments.conformance import rules
from colonnade.experiments.conformance.rules import Trial
from colonnade.protocol.network.channels import Links, parse_link
from colonnade.protocol.network.setup import make_network
from colonnade.protocol.session.registry import NAMES, make_protocol

SIX = ("icoa", "crowd", "frugal", "averaging", "stacking", "boost")
OUTPUTS = Kind("outputs", "up")


def network(*faults, **more):
    return make_network(["a", "b", "c", "d"], faults=faults, **more)


def case(name):
    return problem(4, 120, classes=2 * (name == "crowd"))


def frames(trained):
    return [entry for entry in trained.ledger if entry.phase in ("setup", "train")]


def trial(name, rounds):
    protocol = make_protocol(name, {"rounds": rounds, "depth": 2})
    return Trial(protocol, Learner("linear"), 60, 0 if "regression" in protocol.tasks else 2)


@pytest.mark.parametrize("name", NAMES)
def test_each_party_crashes_at_each_frame_and_each_frame_is_lost(name):
    assert list(trial(name, 1).faults(rules.FAULTS)) == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("terms", [{}, {"budget": 3000}, {"labels_at": "fusion"}, {"monitor": True}], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_crashes_over_more_rounds_and_other_terms(name, terms):
    for rank, moment, trained in rules.crashed_runs(trial(name, 3), **terms):
        assert (trained.result.status == "stopped") == (rank == FUSION), moment
        assert trained.ledger.cost <= terms.get("budget", np.inf), moment


@pytest.mark.parametrize("name", SIX)
def test_the_model_is_that_of_a_clean_run_without_the_crashed_agent(name):
    whole = case(name)
    struck = whole.train(name, rounds=3, monitor=True, network=network(f"crash:a:{int(name != 'averaging')}"))
    rest = whole.held_by(*whole.blocks[1:])
    clean = rest.train(name, rounds=3, monitor=True)
    np.testing.assert_array_equal(whole.scores(struck), rest.scores(clean))
    assert struck.result.curve == clean.result.curve
    assert [(lost.rank, lost.back) for lost in struck.result.lost] == [(1, None)]
    assert not struck.predict(whole.testing).contributed[:, 0].any()
    how = "went on" if name == "frugal" else "started again"
    assert f"{how} without a" in struck.result.notes[-1] and struck.result.status == "degraded"


@pytest.mark.parametrize("patience", [None, 1])
@pytest.mark.parametrize("frames_sent", range(5))
def test_frugal_needs_no_new_start_for_an_agent_that_is_lost_before_its_rows(frames_sent, patience):
    whole = problem(4, 400)
    assert whole.train("frugal").result.facts["chair"] != 4
    struck = whole.train("frugal", budget=3000, network=network(f"crash:d:{frames_sent}", patience=patience))
    assert "new start" not in {entry.kind for entry in struck.ledger} and struck.ledger.cost <= 3000
    assert [lost.rank for lost in struck.result.lost] == [4] and struck.result.status == "degraded"
    clean = whole.held_by(*whole.blocks[:3]).train("frugal", budget=3000)
    assert struck.result.test_error < 1.05 * clean.result.test_error


def test_frugal_goes_on_without_its_chair():
    whole = problem(4, 400)
    chair = whole.train("frugal").result.facts["chair"]
    struck = whole.train("frugal", network=network(f"crash:{'abcd'[chair - 1]}:2")).result
    assert [lost.rank for lost in struck.lost] == [chair]
    assert struck.facts["chair"] != chair and struck.test_error < 0.6 * whole.guess


@pytest.mark.parametrize("name", SIX)
def test_loss_and_absences_cost_time_and_bytes_but_not_the_model(name):
    whole = case(name)
    clean = whole.train(name, rounds=3, network=network("loss:0"))
    assert frames(clean) == frames(whole.train(name, rounds=3))
    for struck in (network("loss:0.3"), network("offline:0.6"), network("offline:0.6", patience=1)):
        trained = whole.train(name, rounds=3, network=struck)
        np.testing.assert_array_equal(whole.scores(trained), whole.scores(clean))
        assert trained.ledger.cost > clean.ledger.cost
        assert trained.result.usage.seconds > clean.result.usage.seconds
        assert all(lost.at < lost.back for lost in trained.result.lost)
        assert bool(trained.result.lost) == bool(struck.offline)


def test_patience_leaves_a_slow_agent_out_and_no_patience_waits_for_it():
    whole = case("boost")
    waiting = whole.train("boost", rounds=4, network=network("slow:b:1000")).result
    hasty = whole.train("boost", rounds=4, network=network("slow:b:1000", patience=0.5)).result
    assert not waiting.lost and [lost.rank for lost in hasty.lost] == [2]
    assert hasty.usage.seconds < waiting.usage.seconds / 20


class Stumbling(Protocol):
    """The second of four agents dawdles at first. The other three take long enough for it to return."""

    kinds = (OUTPUTS,)

    async def agent(self, me):
        if len(me.agents) == 4 and me.rank == 2 and me.now < 1:
            me._link.idle(3)
        for _ in range(10):
            me._link.idle(0.5)
            me.send(FUSION, OUTPUTS, me.y[:1])
            await me.receive(FUSION, self.kinds[1])
        return me.alone

    async def fusion(self, me):
        for _ in range(10):
            await me.gather(OUTPUTS)
            me.send(me.agents, self.kinds[1], [])
        return WeightedSum(np.ones(len(me.agents)))

    kinds += (Kind("go on", "down", "control"),)


def test_an_agent_that_answers_late_is_taken_back():
    trained = case("").train(Stumbling(), network=network(patience=1))
    (lost,) = trained.result.lost
    assert lost.rank == 2 and 2 < lost.at < lost.back
    assert trained.predict(case("").testing).contributed.all()


def test_a_dead_relay_cuts_off_a_chain_but_not_a_grid():
    lost = {
        graph: [
            a.rank for a in case("").train("stacking", network=network("crash:c:0", graph=graph)).result.lost
        ]
        for graph in ("chain", "grid")
    }
    assert lost == {"chain": [3, 4], "grid": [3]}


@pytest.mark.parametrize(("fault", "words"), [("crash:100%:0", "every agent"), ("crash:fusion:1", "fusion")])
def test_with_nobody_left_the_run_stops_and_predicts_a_constant(fault, words):
    trained = case("").train("boost", rounds=3, monitor=True, network=network(fault))
    assert trained.result.status == "stopped" and words in trained.result.notes[0]
    assert not case("").scores(trained).any()


class NeedsFour(Protocol):
    async def agent(self, me):
        return [me.alone][len(me.agents) != 4]

    async def fusion(self, me):
        return WeightedSum(np.ones(4))


def test_a_plug_in_that_cannot_do_with_fewer_agents_stops_with_the_reason():
    result = case("").train(NeedsFour(), network=network("crash:c:0")).result
    assert result.status == "stopped" and "could not start again with 3" in result.notes[0]
    assert "IndexError: list index out of range (in agent, line" in result.notes[0]


@pytest.mark.parametrize("name", SIX)
def test_patience_allows_for_the_time_that_healthy_agents_frames_take(name):
    slow_radio = network(links=Links(parse_link("lora")), patience=2)
    trained = case(name).train(name, rounds=2, network=slow_radio)
    assert not trained.result.lost and trained.result.evaluation.prediction.contributed.all(axis=0).sum() > 1
    assert name == "averaging" or trained.result.usage.seconds > 10


@pytest.mark.parametrize("name", SIX)
def test_agents_that_are_often_offline_all_stay(name):
    trained = case(name).train(name, rounds=2, network=network("offline:0.5", patience=0.2))
    np.testing.assert_array_equal(
        case(name).scores(trained), case(name).scores(case(name).train(name, rounds=2))
    )
    assert trained.result.status != "degraded"


@pytest.mark.parametrize("frames_sent", [0, 1])
@pytest.mark.parametrize("name", ["stacking", "boost", "frugal", "icoa"])
def test_a_budget_holds_through_a_crash(name, frames_sent):
    whole = problem(4, 600)
    trained = whole.train(name, budget=4000, network=network(f"crash:d:{frames_sent}"))
    assert trained.ledger.cost <= 4000 and trained.result.test_error < 0.5 * whole.guess


def test_the_least_budget_that_is_named_allows_for_the_reserve():
    with pytest.raises(InputError, match="least that would do") as refusal:
        case("").train("stacking", budget=150, network=network(patience=5))
    least = int(str(refusal.value).split()[-2])
    assert case("").train("stacking", budget=least, network=network(patience=5)).ledger.cost <= least


def test_no_curve_is_drawn_from_models_that_needed_the_monitor():
    timed = case("").train("icoa", rounds=3, topology="peers", monitor=True, network=network("loss:0")).result
    plain = case("").train("icoa", rounds=3, topology="peers", monitor=True).result
    assert (timed.curve, timed.train_error) == ([], plain.train_error)


@pytest.mark.parametrize("name", ["icoa", "frugal"])
def test_monitoring_changes_neither_time_nor_model(name):
    struck = network("slow:b:30", "loss:0.2", "offline:0.2", patience=0.4)
    watched, unwatched = (
        case(name).train(name, rounds=3, monitor=on, network=struck) for on in (True, False)
    )
    assert frames(watched) == frames(unwatched)
    assert watched.result.usage.seconds == unwatched.result.usage.seconds
