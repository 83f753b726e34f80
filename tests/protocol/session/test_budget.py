import re

import numpy as np
import pytest
from jobs import problem, spent

from colonnade import FUSION, InputError, Kind, Model, Protocol, WeightedSum
from colonnade.protocol.session import planning
from colonnade.protocol.session.registry import NAMES

PLANNERS = [
    ("stacking", {}, 0),
    ("stacking", {}, 3),
    ("crowd", {}, 3),
    ("refit", {"rounds": 3}, 0),
    ("refit", {"rounds": 3, "combiner": "crowd"}, 3),
    ("icoa", {"rounds": 3}, 0),
    ("icoa", {"rounds": 3, "alpha": 2, "combiner": "crowd"}, 3),
    ("icoa", {"rounds": 3, "update": "parallel"}, 0),
    ("icoa", {"rounds": 3, "topology": "peers"}, 0),
    ("icoa", {"rounds": 3, "topology": "peers", "alpha": 2, "update": "parallel", "combiner": "crowd"}, 2),
]
RESIDUAL = Kind("residual", "any")


class Relay(Protocol):
    """Knows nothing of budgets, and talks where the fusion rank cannot see."""

    rounds: int = 6

    kinds = (RESIDUAL,)

    async def agent(self, me):
        model = Model.zero(1)
        for _ in range(self.rounds):
            residual = await me.receive(me.rank - 1, RESIDUAL)
            model += (part := me.fit(residual))
            me.send((me.rank + 1) % (len(me.agents) + 1), RESIDUAL, residual - me.outputs(part))
            try:
                await me.end_round(model)
            except Exception:
                pytest.fail("the end of the budget is no error of the protocol's")
        return model

    async def fusion(self, me):
        residual, combiner = me.y, WeightedSum(np.ones(len(me.agents)))
        for _ in range(self.rounds):
            me.send(1, RESIDUAL, residual)
            residual = await me.receive(me.agents[-1], RESIDUAL)
            await me.end_round(combiner)
        return combiner


class Once(Protocol):
    kinds = (RESIDUAL,)

    async def agent(self, me):
        me.send(FUSION, RESIDUAL, me.y)
        return me.fit(me.y)

    async def fusion(self, me):
        await me.gather(RESIDUAL)
        return WeightedSum(np.full(3, 1 / 3))


def least_budget(data, protocol, budget=0, **settings):
    with pytest.raises(InputError, match="too small for any exchange") as caught:
        data.train(protocol, budget=budget, **settings)
    return int(re.search(r"least that would do is (\d+) bytes", str(caught.value))[1])


@pytest.mark.parametrize("codec", ["f64", "f32", "q3", "z3+ef", "top20"])
@pytest.mark.parametrize(("name", "settings", "classes"), PLANNERS, ids=str)
def test_no_budget_is_exceeded_and_the_least_named_works(name, settings, classes, codec):
    data, settings = problem(rows=120, classes=classes), settings | {"codec": codec}
    least = least_budget(data, name, **settings)
    assert least_budget(data, name, least - 1, **settings) == least
    for budget in (least, int(1.7 * least), 8 * least):
        trained = data.train(name, budget=budget, **settings)
        assert spent(trained) <= budget
        assert trained.result.test_error < (1.2 if budget == least else 1) * data.guess
        assert trained.result.status == "budget" or budget > least


@pytest.mark.parametrize("name", ["stacking", "refit", "icoa"])
def test_an_ample_budget_changes_no_prediction(name):
    data = problem()
    free, ample = data.train(name), data.train(name, budget=10**7)
    np.testing.assert_array_equal(data.scores(free), data.scores(ample))
    assert ample.result.status == free.result.status


def test_protocols_that_send_next_to_nothing():
    data = problem()
    assert spent(data.train("averaging", budget=48)) == 48  # the handshake
    assert spent(data.train("solo", budget=78)) == least_budget(data, "solo") == 78


@pytest.mark.parametrize("name", NAMES)
def test_no_built_in_protocol_pays_for_pacing(name):
    ledger = problem(classes=2).train(name, budget=3000).ledger
    assert not {entry.kind for entry in ledger} & {planning.TALLY.name, planning.ONWARD.name}


@pytest.mark.parametrize("monitor", [False, True])
@pytest.mark.parametrize(("budget", "rounds"), [(5000, 1), (15_000, 3), (19_000, 3), (20_000, 4)])
def test_a_protocol_without_a_plan_stops_with_the_last_round_that_fits(budget, rounds, monitor):
    data = problem()
    trained = data.train(Relay(), budget=budget, monitor=monitor)
    assert spent(trained) <= budget and (trained.result.status, trained.result.rounds) == ("budget", rounds)
    np.testing.assert_array_equal(data.scores(trained), data.scores(data.train(Relay(rounds=rounds))))


@pytest.mark.parametrize("budget", [100, 2000, 4000])
def test_it_is_refused_where_its_first_round_does_not_fit(budget):
    with pytest.raises(InputError, match=f"past the budget of {budget:,}; raise --budget"):
        problem().train(Relay(), budget=budget)


def test_a_single_exchange_that_does_not_fit_is_refused():
    data = problem()
    with pytest.raises(InputError, match="past the budget of 1,000"):
        data.train(Once(), budget=1000)
    assert least_budget(data, Once(), 2000) == spent(data.train(Once(), budget=3666))
