from dataclasses import dataclass
from itertools import count

import numpy as np
import pytest
from conftest import ROOT
from jobs import problem, spent

from colonnade import FUSION, Combiner, Kind, Protocol, WeightedSum, check_protocol
from colonnade.protocol.icoa import Icoa

OUTPUTS = Kind("outputs", "up")
CALLS = count()


class Sound(Protocol):
    kinds = (OUTPUTS,)
    tasks = ("regression",)

    async def agent(self, me):
        model = me.fit(me.y)
        me.send(FUSION, OUTPUTS, me.outputs(model))
        return model

    async def fusion(self, me):
        await me.gather(OUTPUTS)
        return self.combiner(me)

    def combiner(self, me):
        return WeightedSum(np.ones(len(me.agents)))


@dataclass
class Sum(Combiner):
    flaw: str = ""
    extra: object = None

    def combine(self, outputs):
        total = (
            outputs[0] + sum(outputs.values()) - outputs[0] if self.flaw == "first" else sum(outputs.values())
        )
        return total - total.mean() if self.flaw == "batch" else total


def combining(make):
    class Variant(Sound):
        def combiner(self, me):
            return make(me)

    return Variant


class Undeclared(Sound):
    kinds = ()


class Bare(Sound):
    kinds = OUTPUTS


class Silent(Sound):
    async def agent(self, me):
        return me.fit(me.y)


class Sharing(Sound):
    async def agent(self, me):
        self.last = me.rank
        return await super().agent(me)


class Lopsided(Sound):
    async def agent(self, me):
        model = await super().agent(me)
        await me.end_round(model)
        await me.end_round(model)
        return model


class Understating(Sound):
    async def agent(self, me):
        await me.plan(1, 1, lambda rows, rounds: rows)
        return await super().agent(me)

    async def fusion(self, me):
        await me.plan(1, 1, lambda rows, rounds: rows)
        return await super().fusion(me)


class Overclaiming(Sound):
    tasks = ("classification",)

    async def agent(self, me):
        me.send(FUSION, OUTPUTS, me.y[:, 0])
        return me.fit(me.y) + -me.y.mean(axis=0) * (me.rank > 1)


@pytest.mark.parametrize("protocol", [Sound, combining(lambda me: Sum()), Icoa(topology="peers", rounds=2)])
def test_a_sound_protocol_passes(protocol):
    assert check_protocol(protocol) is None


@pytest.mark.parametrize(
    ("protocol", "fault"),
    [
        (Protocol, "needs `async def agent"),
        (Bare, "`kinds` must be a tuple"),
        (Undeclared, "training: .*not among the protocol's `kinds`"),
        (Silent, "training: .*waits for 'outputs' from agent rank 1"),
        (Sharing, "determinism: training changes the protocol object"),
        (Lopsided, "monitoring: every party must call `end_round`"),
        (Understating, "budget: it sends more than the cost"),
        (Overclaiming, "three classes, training: .*a row has 3 value"),
        (combining(lambda me: WeightedSum([1, 1, 1], 50)), "training: .*units of `me.y`"),
        (combining(lambda me: WeightedSum([1, 1, 1], 1e-9 * next(CALLS))), "determinism: two runs differ"),
        (combining(lambda me: WeightedSum([1, 1, 1], 0.01 * me.monitored)), "monitoring: the model changes"),
        (combining(lambda me: WeightedSum([1, 1, me.agents[2] / 3])), "one agent: IndexError"),
        (combining(lambda me: Sum("first")), "an absent agent: KeyError"),
        (combining(lambda me: Sum("batch")), "batches: a row's prediction depends"),
        (combining(lambda me: Sum(extra=lambda: 0)), "storage: "),
    ],
)
def test_each_fault_is_named(protocol, fault):
    with pytest.raises(AssertionError, match=fault):
        check_protocol(protocol)


def test_the_example_conforms_learns_and_keeps_a_budget(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    check_protocol("auction:Auction")
    data = problem()
    assert data.error("auction:Auction") < 0.06
    short = data.train("auction:Auction", budget=20_000)
    assert spent(short) <= 20_000 and short.result.test_error < 0.2 * data.guess
