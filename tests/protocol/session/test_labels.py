"""Labels at the fusion rank: what they cost, who gets them, and their randomization."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
from jobs import problem, training

from colonnade import FUSION, InputError, Kind, Model, Protocol, WeightedSum
from colonnade.protocol import privacy
from colonnade.protocol.session.labels import RoundedLabels
from colonnade.protocol.training import driver
from colonnade.protocol.wire.link import ProtocolError

PRIVATE = {"labels_at": "fusion"}


def label_bytes(trained):
    return {entry.receiver: entry.bytes for entry in trained.ledger if entry.kind == "labels: values"}


@pytest.fixture
def frames_from_fusion(monkeypatch):
    sent, connect = [], driver.connect

    def tapped(rank, agents, post, holder=None):
        def posting(to, frame):
            sent.extend([(to, frame)] * (rank == FUSION))
            post(to, frame)

        return connect(rank, agents, posting, holder)

    monkeypatch.setattr(driver, "connect", tapped)
    return sent


@pytest.mark.parametrize("name", ["icoa", "crowd", "stacking"])
@pytest.mark.parametrize("classes", [2, 3])
def test_classes_give_the_same_model_wherever_the_labels_are(name, classes):
    data = problem(classes=classes)
    shared, private = data.train(name, rounds=3), data.train(name, rounds=3, **PRIVATE)
    np.testing.assert_array_equal(data.scores(shared), data.scores(private))
    assert training(shared) == training(private)
    assert (label_bytes(shared), set(label_bytes(private))) == ({}, {1, 2, 3})


@pytest.mark.parametrize("share", [0.5, 0.38, 0.24, 0.05, 0.01])
def test_two_classes_cost_little_more_than_their_entropy(share):
    data = problem(agents=1, rows=20_000, classes=2)
    data = replace(data, outcomes=(np.random.default_rng(0).random(20_400) < share).astype(int))
    p = data.outcomes[:20_000].mean()
    entropy = -20_000 * (p * math.log2(p) + (1 - p) * math.log2(1 - p)) / 8
    assert label_bytes(data.train("averaging", **PRIVATE))[1] <= 1.05 * entropy + 6


def test_real_labels_take_a_byte_or_less_and_cost_no_accuracy():
    data = problem(rows=2000)
    private = data.train("stacking", **PRIVATE)
    assert max(label_bytes(private).values()) < 1.01 * 2000 + 20
    assert private.result.test_error == pytest.approx(data.train("stacking").result.test_error, rel=0.01)


def test_rounding_keeps_a_tail_and_a_few_values():
    skewed = np.r_[np.random.default_rng(0).lognormal(size=999), 500]
    assert abs(RoundedLabels(8).decode(RoundedLabels(8).encode(skewed)) - skewed).max() < skewed.std() / 63
    few = np.tile([-1.5, 0.25, 7], 100)
    np.testing.assert_array_equal(RoundedLabels(4).decode(RoundedLabels(4).encode(few)), few)


@pytest.mark.parametrize("name", ["boost", "pooled", "splitnet", "trees"])
def test_a_protocol_that_needs_no_labels_gets_none(name):
    data = problem(classes=2)
    trained = data.train(name, rounds=3, monitor=True, **PRIVATE)
    assert label_bytes(trained) == {} and trained.result.evaluation.alone == {}
    assert trained.result.test_error < 0.8 * data.guess


def test_the_holders_agent_has_the_labels_and_its_traffic_is_apart():
    trained = problem(classes=2).train("boost", rounds=2, monitor=True, holder=2, budget=11_000, **PRIVATE)
    ledger = trained.ledger
    assert set(label_bytes(trained)) == {2} and list(trained.result.evaluation.alone) == [1]
    own = [e for e in ledger if 2 in (e.sender, e.receiver) and e.phase in ("setup", "train")]
    assert ledger.apart["in_house"] == sum(e.bytes for e in own if not e.kind.startswith("alignment"))
    assert ledger.cost + sum(ledger.apart.values()) == ledger.bytes["setup"] + ledger.bytes["train"]
    assert ledger.apart["in_house"] > 1200 and ledger.cost <= 11_000


@pytest.mark.parametrize("classes", [0, 2])
def test_a_small_budget_buys_the_labels_of_some_rows(classes):
    data = problem(rows=4000, classes=classes)
    trained = data.train("stacking", budget=1000, codec="q4", **PRIVATE)
    assert trained.ledger.cost <= 1000 and trained.result.status == "budget"
    assert "pays for the labels of" in trained.result.notes[0]
    assert trained.result.test_error < 0.4 * data.guess
    for budget in (0, 150, 250):
        with pytest.raises(InputError) as refusal:
            data.train("stacking", budget=budget, **PRIVATE)
        least = (
            int(re.search(r"least that would do is (\d+)", str(refusal.value))[1]) if budget == 250 else 500
        )
        assert data.train("stacking", budget=least, **PRIVATE).ledger.cost <= least


class SomeRows(Protocol):
    peek: bool = False

    reads_labels = False

    async def agent(self, me):
        rows = me.sample(50)
        labels = me.y[rows] if self.peek else await me.receive_labels(rows)
        return me.fit(labels, rows) if me.rank == 1 else Model.zero(1)

    async def fusion(self, me):
        before = me.left
        me.send_labels(me.agents, me.sample(50))
        me.facts["paid"], me.facts["price"] = before - me.left, me.labels_size(me.sample(50))
        return WeightedSum([1, 0, 0])

    kinds = (Kind("unused", "up"),)
    keeps_budget = True


class ShuffledRows(SomeRows):
    async def agent(self, me):
        rows = me.random("rows").permutation(me.n)
        me.send(FUSION, self.kinds[0], await me.receive_labels(rows))
        return Model.zero(me.width)

    async def fusion(self, me):
        rows = me.random("rows").permutation(me.n)
        sent, heard = me.send_labels(me.agents, rows), await me.gather(self.kinds[0])
        me.facts["agree"] = bool(
            (heard.reshape(3, -1) == me.labels[rows]).all() and (sent == me.labels[rows]).all()
        )
        return WeightedSum([1, 0, 0])


def test_the_labels_of_a_sorted_table_are_cheap_in_whatever_order_they_are_asked_for():
    data = problem(rows=2000, classes=2)
    data = replace(data, outcomes=np.r_[np.sort(data.outcomes[:2000]), data.outcomes[2000:]])
    trained = data.train(ShuffledRows(), **PRIVATE)
    assert trained.result.facts["agree"]
    assert max(label_bytes(trained).values()) < 2000 / 8 / 4


def test_a_protocol_can_ask_for_the_labels_of_some_rows():
    data = problem()
    shared, private = (data.train(SomeRows(), budget=999, **where) for where in ({}, PRIVATE))
    assert (shared.result.facts["paid"], private.result.facts["paid"]) == (
        0,
        3 * private.result.facts["price"],
    )
    assert private.result.test_error == pytest.approx(shared.result.test_error, rel=0.01)
    with pytest.raises(ProtocolError, match="reads_labels = False"):
        data.train(SomeRows(peek=True), **PRIVATE)


@pytest.mark.parametrize("name", ["icoa", "boost", "frugal", "trees", "splitnet"])
def test_no_test_label_changes_a_frame_from_the_fusion_rank(name, frames_from_fusion):
    data = problem(classes=2)
    data.train(name, rounds=2, monitor=True, **PRIVATE)
    first = frames_from_fusion.copy()
    frames_from_fusion.clear()
    replace(data, outcomes=np.r_[data.outcomes[:300], 1 - data.outcomes[300:]]).train(
        name, rounds=2, monitor=True, **PRIVATE
    )
    assert frames_from_fusion == first


@pytest.mark.parametrize("classes", [0, 3])
@pytest.mark.parametrize("name", ["icoa", "stacking", "boost", "frugal", "trees", "splitnet", "pooled"])
def test_given_the_randomized_labels_no_frame_depends_on_the_true_ones(
    name, classes, frames_from_fusion, monkeypatch
):
    data = problem(classes=classes)
    for function in ("randomize_classes", "randomize_values"):
        monkeypatch.setattr(privacy, function, lambda *_: data.outcomes[:300])
    terms = PRIVATE | {"rounds": 2, "monitor": True, "label_epsilon": 1, "holder": 1, "budget": 9000}
    terms |= {"weighting": "balanced"} if classes else {}
    data.train(name, **terms)
    first = [(to, frame) for to, frame in frames_from_fusion if to != 1]  # the holder's agent is at home
    frames_from_fusion.clear()
    replace(data, outcomes=np.sort(data.outcomes) * (1 if classes else 3)).train(name, **terms)
    assert [(to, frame) for to, frame in frames_from_fusion if to != 1] == first


@pytest.mark.parametrize(("classes", "epsilon"), [(2, 0.5), (2, 2), (5, 1), (5, 4)])
def test_the_share_of_flipped_labels_agrees_with_epsilon(classes, epsilon):
    noisy = privacy.randomize_classes(np.ones(200_000, int), classes, epsilon, np.random.default_rng(0))
    expected = np.where(np.arange(classes) == 1, math.exp(epsilon), 1) / (math.exp(epsilon) + classes - 1)
    np.testing.assert_allclose(np.bincount(noisy) / len(noisy), expected, atol=0.004)


@pytest.mark.parametrize("epsilon", [1, 4])
def test_randomized_values_are_unbiased_and_private(epsilon):
    random = np.random.default_rng(0)
    low, inside, far = (
        privacy.randomize_values(np.full(300_000, v), (10, 20), epsilon, random) for v in (10, 13, 1e9)
    )
    assert (inside.mean(), far.mean()) == pytest.approx((13, 20), abs=0.06)
    (grid, some), (same, others) = np.unique(low, return_counts=True), np.unique(far, return_counts=True)
    np.testing.assert_array_equal(grid, same)
    assert abs(np.log(some / others)).max() == pytest.approx(epsilon, abs=0.06)


def test_probabilities_come_out_calibrated():
    data = problem(rows=20_000)
    data = replace(data, classes=2, outcomes=(data.outcomes > np.quantile(data.outcomes, 0.9)).astype(int))
    trained = data.train("boost", learner="spline", rounds=5, label_epsilon=1.5, **PRIVATE)
    said = trained.result.part.scale.probabilities(data.scores(trained))[:, 1]
    assert said.mean() == pytest.approx(data.outcomes[20_000:].mean(), abs=0.04)
    assert data.scores(trained).mean() > 0.2  # as the randomized labels would have it


def test_the_noise_is_not_the_shared_seeds():
    data = problem(classes=2)
    first, second = (data.scores(data.train("stacking", label_epsilon=1, **PRIVATE)) for _ in range(2))
    assert not np.array_equal(first, second)
