"""`add_up`, with masks and without."""

import numpy as np
import pytest
from jobs import problem

from colonnade import FUSION, InputError, Kind, Model, Protocol, WeightedSum
from colonnade.protocol import privacy
from colonnade.protocol.network.setup import make_network
from colonnade.protocol.session.sums import _LongIntegers
from colonnade.protocol.wire.link import ProtocolError

ROWS, COUNTS, SHARE = Kind("rows", "up"), Kind("counts", "up", "scalars"), Kind("share", "up")


def network(agents, **terms):
    return make_network([f"agent{rank}" for rank in range(1, agents + 1)], **terms)


class Columns(Protocol):
    """Adds up the agents' first columns, in training and in an exchange of its own."""

    bits: int | None = None
    size: float = 1.0

    kinds = (ROWS, COUNTS, SHARE)
    maskable = True

    async def agent(self, me):
        await me.add_up(ROWS, self.size * me.X[:, :1], bits=self.bits)
        await me.add_up(COUNTS, [me.rank, -0.25])
        return Model.zero(1)

    async def fusion(self, me):
        left, sizes = me.left, me.sum_size(ROWS, me.n, self.bits) + me.sum_size(COUNTS, 2)
        me.facts |= {"rows": await me.add_up(ROWS, bits=self.bits), "counts": await me.add_up(COUNTS)}
        me.facts["unforeseen"] = left - me.left - sizes
        return {}

    async def predict_agent(self, me, model):
        await me.add_up(SHARE, me.X[:, :1])

    async def predict_fusion(self, me, model):
        return await me.add_up(SHARE)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("graph", [None, "chain", "tree:2"])
def test_the_fusion_rank_gets_the_sum_and_knows_its_cost(graph, masked):
    data = problem(5, rows=50)
    terms = {"network": graph and network(5, graph=graph), "masked": masked, "budget": 10**6}
    protocol = Columns()
    protocol.keeps_budget = True
    trained, total = data.train(protocol, **terms), sum(data.blocks)
    facts = trained.result.facts
    np.testing.assert_allclose(facts["rows"], total[:50], atol=1e-5)
    np.testing.assert_allclose(data.scores(trained), total[50:], atol=1e-5)
    assert facts["counts"].tolist() == [15, -1.25] and facts["unforeseen"] == 0
    receivers = [entry.receiver for entry in trained.ledger if entry.kind == "rows"]
    assert len(receivers) == 5 and receivers.count(FUSION) == {None: 5, "chain": 1, "tree:2": 2}[graph]


@pytest.mark.parametrize("bits", [1, 4, 8, 20])
@pytest.mark.parametrize("size", [1e-4, 1, 1e6])
def test_masks_change_no_sum(bits, size):
    data = problem(4, rows=60)
    plain, masked = (
        data.train(Columns(bits=bits, size=size), masked=masked).result.facts["rows"]
        for masked in (False, True)
    )
    np.testing.assert_array_equal(plain, masked)
    assert np.abs(masked / size - sum(data.blocks)[:60]).max() < 30 / 2**bits


def test_a_relay_forwards_one_frame_for_averaging():
    data = problem(12, rows=40)
    star, chain = data.train("averaging"), data.train("averaging", network=network(12, graph="chain"))
    assert chain.result.test_error == pytest.approx(star.result.test_error, rel=1e-5)
    answers = [(e.sender, e.receiver) for e in chain.ledger if e.phase == "predict" and e.values >= 400]
    assert answers == [(rank, rank - 1) for rank in range(1, 13)]


@pytest.mark.parametrize("name", ["averaging", "boost"])
def test_absences_are_made_up_for_on_a_graph_as_in_a_star(name):
    data, terms = problem(4, rows=60, classes=3), {"absent": 0.3, "rounds": 2}
    star, chain = data.train(name, **terms), data.train(name, network=network(4, graph="chain"), **terms)
    scores = [trained.result.evaluation.prediction.scores for trained in (star, chain)]
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_long_integers_keep_every_bit():
    for bits in (17, 31, 52):
        values, codec = np.array([0, 1, 2**bits - 1, 2 ** (bits - 1) + 5, 7], float), _LongIntegers(bits)
        assert len(codec.encode(values)) == codec.size(5)
        np.testing.assert_array_equal(codec.decode(codec.encode(values)), values)


def test_neighbours_are_mutual_and_few():
    for agents in (3, 4, 5, 12, 200, 1024):
        near = [set(privacy.neighbours(range(agents), place)) for place in range(agents)]
        assert all(place in near[other] for place in range(agents) for other in near[place])
        assert 2 <= len(near[0]) <= np.log2(agents) + 4


class Uneven(Protocol):
    kinds, maskable = (COUNTS,), True

    async def agent(self, me):
        await me.add_up(COUNTS, [1.0] * me.rank)
        return Model.zero(1)

    async def fusion(self, me):
        await me.add_up(COUNTS)


class Lone(Uneven):
    kinds = (ROWS,)

    async def agent(self, me):
        me.send(FUSION, ROWS, me.X[:, :1])

    async def fusion(self, me):
        await me.gather(ROWS)


class Weighted(Uneven):
    async def agent(self, me):
        return me.alone

    async def fusion(self, me):
        return WeightedSum(np.array(me.agents))


@pytest.mark.parametrize(
    ("protocol", "words"),
    [
        (Uneven(), "unequal sizes"),
        (Columns(size=1e12), "must lie within"),
        (Lone(), "on its own"),
        (Weighted(), "equal weights"),
    ],
)
def test_misuse_is_named(protocol, words):
    with pytest.raises((ProtocolError, InputError), match=words):
        problem(rows=20).train(protocol, masked=True)
