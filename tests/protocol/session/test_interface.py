"""What plug-ins are promised: wide messages, their own codecs, models and exchanges, and secrets."""

import json
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from jobs import problem
from samples import houses, predictions, rows_of

from colonnade import FUSION, Codec, Integers, Kind, Model, Protocol, WeightedSum, check_protocol
from colonnade.agents.model import Rows
from colonnade.experiments.store import models
from colonnade.experiments.store.staging import Staging
from colonnade.protocol.wire import entropy
from colonnade.protocol.wire.link import ProtocolError

EMBEDDING = Kind("embedding", "up", width=8, codec="f16")
FIRST, CONTEXT, SECOND = Kind("first", "up"), Kind("context", "down"), Kind("second", "up")
LEVELS, NOTHING = Kind("levels", "up", "votes", width=2, codec=Integers(5)), Kind("nothing", "up", "control")
RUN = ("run", "houses.csv", "--target", "price", "--id", "id", "--agents", 3, "--learner", "linear")


class Tenths(Codec):
    def __init__(self):
        self.step = 0.1

    def encode(self, values):
        return np.rint(values / self.step).clip(-127, 127).astype(np.int8).tobytes()

    def decode(self, data):
        return np.frombuffer(data, np.int8) * self.step

    def size(self, count):
        return count


class Short(Tenths):
    def decode(self, data):
        return super().decode(data)[1:]


class Tensor:
    """As PyTorch's and JAX's arrays look from outside."""

    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __dlpack__(self):
        raise NotImplementedError


class Relay(Protocol):
    """Its model is arrays with a private draw in them, and its second answer needs all the first ones."""

    kinds = (EMBEDDING, LEVELS, NOTHING, FIRST, CONTEXT, SECOND)
    tasks = ("regression",)
    keeps_budget = True

    async def agent(self, me):
        me.send(FUSION, EMBEDDING, np.tile(me.X[:64, :1], 8))
        me.send(FUSION, *((LEVELS, [[0, 4]] * 3) if me.rank == 1 else (NOTHING, [])))
        centre = me.X.mean(axis=0)
        slopes = np.linalg.lstsq(me.X - centre, me.y)[0]
        return OrderedDict(centre=centre, slopes=Tensor(slopes), secret=me.private_random("shift").random())

    async def fusion(self, me):
        me.facts["shape"] = (await me.gather(EMBEDDING)).shape
        me.facts["said"] = [(await me.receive_any(rank, [LEVELS, NOTHING]))[1].shape for rank in me.agents]
        return {}

    async def predict_agent(self, me, model):
        own = (me.X - model["centre"]) @ np.asarray(model["slopes"])
        me.send(FUSION, FIRST, own)
        me.send(FUSION, SECOND, 1e-3 * model["secret"] * await me.receive(FUSION, CONTEXT))

    async def predict_fusion(self, me, model):
        total = me.send(me.agents, CONTEXT, (await me.gather(FIRST)).sum(axis=0))
        return total + (await me.gather(SECOND)).sum(axis=0)


class Line:
    def __init__(self, slopes):
        self.slopes = slopes

    def predict(self, X):
        return X @ self.slopes


class OwnModel(Protocol):
    tasks = ("regression",)

    async def agent(self, me):
        return Line(np.linalg.lstsq(me.X, me.y)[0])

    async def fusion(self, me):
        return WeightedSum(np.ones(len(me.agents)))


class Boastful(Protocol):
    scale: float = 1

    kinds = (FIRST,)

    async def agent(self, me):
        for _ in range((await self.plan(me))[1]):
            me.send(FUSION, FIRST, me.y)
        return self.scale * me.alone

    async def fusion(self, me):
        for _ in range((await self.plan(me))[1]):
            await me.gather(FIRST)
        me.status = "max_rounds"
        return WeightedSum([1, 0, 0])

    async def plan(self, me):
        return await me.plan(1, 5, lambda rows, rounds: 3 * rounds * me.size(FIRST, rows))


@pytest.mark.parametrize("protocol", [Relay, OwnModel])
def test_they_conform(protocol):
    check_protocol(protocol)


def test_wide_messages_and_an_exchange_are_counted():
    trained = problem().train(Relay())
    assert trained.result.facts == {"shape": (3, 64, 8), "said": [(3, 2), (0,), (0,)]}
    sizes = {(e.phase, e.kind): e.bytes for e in trained.ledger if 1 in (e.sender, e.receiver)}
    assert (sizes["train", "embedding"], sizes["train", "levels"]) == (6 + 64 * 8 * 2, 6 + 3)
    assert [sizes["predict", kind] for kind in ("first", "context", "second")] == [6 + 400 * 4] * 3


def test_an_exchange_is_stored_and_resumes_with_its_private_draws(inline, monkeypatch):
    houses().to_csv("houses.csv", index=False)
    flags, name, cut = ("--out", "run", "--json", "--protocol"), f"{__name__}:Relay", []

    def finish(staging, files, summary):
        cut.append(summary["files"])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(BaseException):  # noqa: B017
        patch.setattr(Staging, "finish", finish)
        inline(*RUN, *flags, name)
    assert inline(*RUN, *flags, name, "--resume")["files"] == cut[0]
    assert not list(Path("run").rglob("secret"))
    assert (
        inline(*RUN, *flags, name, "--overwrite")["files"]["model/agent-1.zip"] != cut[0]["model/agent-1.zip"]
    )

    asking = ("predict", "run", "houses.csv", "--out", "p.csv")
    assert f"--trust {name}" in inline.refusal(*asking)
    inline(*asking, "--trust", name)
    said = {row["id"]: row["prediction"] for row in rows_of("p.csv")}
    assert all(
        float(said[row["id"]]) == pytest.approx(float(row["prediction"])) for row in rows_of("run/test.csv")
    )
    everyone = predictions("p.csv")
    inline(*asking, "--trust", name, "--without", "agent2")
    assert rows_of("p.csv")[0]["contributors"] == "agent1;agent3" and predictions("p.csv") != everyone


def test_tensors_are_stored_as_plain_arrays():
    stored = models.loads(models.dumps(OrderedDict(w=Tensor(np.eye(2, dtype="f4")))), "model")
    np.testing.assert_array_equal(stored["w"], np.eye(2, dtype="f4"), strict=True)


@pytest.mark.parametrize("feedback", ["", "+ef"])
def test_a_users_codec_serves_any_protocol(inline, feedback):
    houses().to_csv("houses.csv", index=False)
    codec = f"{__name__}:Tenths{feedback}"
    summary = inline(*RUN, "--protocol", "stacking", "--codec", codec, "--budget", "9kB", "--json")
    assert (summary["codec"], summary["bytes"]["train"]) == (codec, 3 * (6 + 160))
    assert summary["metrics"]["r2"] > 0.95 and json.dumps(summary)


def test_a_codec_that_loses_values_is_caught():
    with pytest.raises(ProtocolError, match="as many finite values"):
        problem().train("stacking", codec=f"{__name__}:Short")


def test_a_plan_cut_short_is_the_status_budget():
    data = problem()
    assert [data.train(Boastful(), budget=b).result.status for b in (8000, 80_000)] == [
        "budget",
        "max_rounds",
    ]


def test_a_model_far_worse_than_a_constant_is_never_called_converged(inline):
    houses().to_csv("houses.csv", index=False)
    for flags in ((), ("--no-monitor", "--test-size", 0)):
        summary = inline(*RUN, "--protocol", f"{__name__}:Boastful", "--set", "scale=9", "--json", *flags)
        assert summary["status"] == "diverged" and "that of a constant" in summary["notes"][-1]


def test_a_growing_model_costs_each_fit_once():
    calls = []

    class Counted:
        def predict(self, X):
            return X

    class Mix(np.ndarray):
        def __rmatmul__(self, outputs):
            calls.append(1)
            return outputs

    rows, model = Rows(np.ones((4, 1))), Model.zero(1)
    for round in range(1, 201):
        model = model + Model([(Counted(), np.eye(1).view(Mix))], np.ones(1))
        assert rows.outputs(model)[0, 0] == 2 * round
    assert len(calls) <= 201


@pytest.mark.parametrize("seed", range(30))
def test_range_coding_returns_the_values(seed):
    random = np.random.default_rng(seed)
    shares = random.dirichlet(np.full(random.integers(1, 300), random.choice([0.02, 1])))
    values = random.choice(len(shares), random.choice([1, 2, 30, 3000]), p=shares)
    np.testing.assert_array_equal(entropy.decode(entropy.encode(values)), values)
    assert len(entropy.encode(values)) < 1.02 * entropy.estimate(values) + 4


@pytest.mark.parametrize("name", ["answer", "hello", "plan", "finished"])
def test_a_kind_may_have_a_name_that_the_session_uses(name):
    kind = Kind(name, "up")

    class Namesake(Protocol):
        kinds = (kind,)

        async def agent(self, me):
            me.send(FUSION, kind, me.held_out)
            return me.alone

        async def fusion(self, me):
            return WeightedSum(np.linalg.lstsq((await me.gather(kind))[:, :, 0].T, me.y[:, 0])[0])

    assert problem().error(Namesake(), monitor=True) < 0.2
