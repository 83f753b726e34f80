import numpy as np
import pytest
from jobs import problem, training

from colonnade import Integers, Kind, Model, Protocol, WeightedSum
from colonnade.protocol.network.setup import make_network


def exposure(data, name, **settings):
    return data.train(name, audit=True, **settings).result.exposure


@pytest.mark.parametrize("budget", [None, 1500])
def test_pooled_gives_its_columns_away(budget):
    assert np.min(exposure(problem(), "pooled", budget=budget)["columns"]) > 0.95 - 0.05 * bool(budget)


def test_a_column_that_the_model_ignores_is_not_exposed():
    data = problem(rows=2000)
    noisy = np.c_[data.blocks[0], np.random.default_rng(5).normal(size=2400)]
    (used, ignored), *_ = exposure(data.held_by(noisy, *data.blocks[1:]), "stacking")["columns"]
    assert used > 0.95 and ignored < 0.05


def test_answers_count_where_training_sends_nothing():
    assert np.min(exposure(problem(), "averaging")["columns"]) > 0.95


def test_residuals_give_the_labels_away_unless_they_are_randomized():
    data = problem(rows=2000, classes=2)
    assert min(exposure(data, "boost", rounds=2, labels_at="fusion")["labels"]) > 0.99
    assert max(exposure(data, "boost", rounds=1, labels_at="fusion", label_epsilon=1)["labels"]) < 0.8
    assert exposure(data, "pooled", labels_at="fusion")["labels"] == [0.5] * 3
    assert exposure(data, "pooled")["labels"] == [1] * 3  # every agent has read them


def test_sampled_and_rationed_rows_are_traced():
    found = exposure(problem(rows=2000), "stacking", budget=2000, codec="q6", labels_at="fusion")
    assert min(found["labels"]) > 0.95


def test_an_audit_changes_no_model():
    data = problem(classes=3)
    plain, audited = data.train("icoa", alpha=2, rounds=2), data.train("icoa", alpha=2, rounds=2, audit=True)
    assert training(plain) == training(audited)
    np.testing.assert_array_equal(data.scores(plain), data.scores(audited))


class Whisper(Protocol):
    """Agent 1 gives agent 2 its column as shuffled cells, and the labels; the fusion rank hears nothing."""

    kinds = (Kind("cells", "across", "votes", codec=Integers(100)), Kind("labels", "across"))
    reads_labels = False

    async def agent(self, me):
        cells, labels = self.kinds
        if me.rank == 1:
            ranks = me.X[:, 0].argsort().argsort() * 100 // me.n
            me.send(2, cells, me.random("cells").permutation(100)[ranks], np.arange(me.n))
            me.send(2, labels, me.y)
        elif me.rank == 2:
            await me.receive(1, cells)
            await me.receive(1, labels)
        return Model.zero(1)

    async def fusion(self, me):
        return WeightedSum(np.ones(3))


@pytest.mark.parametrize("own_files", [False, True])
def test_what_agents_tell_one_another_is_seen_and_cells_are_categories(own_files):
    found = exposure(problem(rows=900), Whisper(), labels_at="fusion", holder=1, own_files=own_files)
    told, untold = found["viewers"][2][1], found["viewers"][3][1]
    assert told["worst"] > 0.97 and told["floor"] < 0.1 and untold["worst"] == untold["floor"]
    assert found["labels"][1] > 0.99 and found["labels"][2] == 0


class Late(Whisper):
    """Sends nothing in training, and answers with a column."""

    async def agent(self, me):
        return me.fit(me.X[:, :1], learner="linear")


def test_training_and_prediction_are_measured_apart():
    early = exposure(problem(rows=900), Whisper(), labels_at="fusion", holder=1)["viewers"][2][1]
    late = exposure(problem(rows=900), Late())["viewers"][0][2]
    assert early["training"] > 0.97 and early["prediction"] is None
    assert late["prediction"] == late["worst"] > 0.97 and late["training"] <= late["floor"] < 0.7


def test_the_floor_is_what_the_labels_and_ones_own_columns_tell():
    data = problem(rows=400)
    data = data.held_by(data.blocks[0], data.blocks[0] ** 3, data.blocks[2])
    viewers = exposure(data, "stacking")["viewers"]
    assert viewers[2][1]["floor"] > 0.95 and 0.3 < viewers[0][1]["floor"] < 0.7 < viewers[0][1]["worst"]
    assert [sorted(viewers[viewer]) for viewer in range(4)] == [[1, 2, 3], [2, 3], [1, 3], [1, 2]]


@pytest.mark.parametrize("masked", [False, True])
def test_a_relay_sees_the_sum_behind_it_unless_that_is_masked(masked):
    network = make_network(["a", "b", "c", "d"], graph="chain")
    seen = exposure(problem(4), "averaging", network=network, masked=masked)["viewers"][3][4]
    assert seen["worst"] == seen["floor"] if masked else seen["worst"] > 0.99


def test_no_column_leaves_a_party_with_its_own_file():
    data = problem(rows=200)
    data = data.held_by(
        np.c_[data.blocks[0], np.random.default_rng(0).normal(size=(600, 4))], *data.blocks[1:]
    )
    pooled, apart = (
        sum(
            e.bytes
            for e in data.train("averaging", audit=True, own_files=own).ledger
            if e.sender == 1 and e.kind.startswith("audit")
        )
        for own in (False, True)
    )
    assert apart < 3000 and pooled > 600 * 5 * 6
