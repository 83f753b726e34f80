"""The clock, on cases worked by hand. On the link a byte takes one second, and latency is ten."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from jobs import problem
from outside_count import by_pair, counted_launch
from samples import rows_of

from colonnade import FUSION, InputError, Kind, Protocol, WeightedSum
from colonnade.agents.learners import Learner
from colonnade.experiments.data.dataset import TableFiles
from colonnade.experiments.run.network import replay
from colonnade.protocol.network.channels import Links, parse_link
from colonnade.protocol.network.clock import clocked
from colonnade.protocol.network.radios import FirstOrder
from colonnade.protocol.network.setup import make_network
from colonnade.protocol.wire.link import Link
from colonnade.protocol.wire.transport import Deadlock, run_in_process
from colonnade.settings.study import Study

WORD = Kind("word", "any", "control")  # with one small value, a frame of 7 bytes
HOP = 10 + 7
NAMES = ["a", "b", "c"]


def play(fusion, agent, link="8bit/s,10s", **settings):
    """What the fusion rank's half returns, and what the stretch took."""
    network = make_network(NAMES, links=Links(parse_link(link)), **{"faults": ["loss:0"]} | settings)

    async def party(rank, post):
        own = Link(rank, 4, post, [WORD])
        own.phase = "predict"
        return await clocked(own, network, (agent if rank else fusion)(own))

    return run_in_process(4, party)[FUSION]


async def answer_after_a_while(link):
    for value in (1, 2):
        link.idle({1: 100, 2: 0, 3: 30}[link.rank])
        link.send(FUSION, WORD, [10 * link.rank + value])


def test_first_replies_come_in_the_order_of_virtual_time():
    async def fusion(link):
        return [(int((await link.receive_first([1, 2, 3], WORD))[1][0]), link.now) for _ in range(6)]

    heard = [(21, 17), (22, 24), (31, 47), (32, 77), (11, 117), (12, 217)]
    assert play(fusion, answer_after_a_while)[0] == heard


def test_a_gather_returns_whoever_answered_and_a_late_frame_is_dropped():
    async def fusion(link):
        first = await link.gather_within(WORD, [1, 2, 3], 47)
        return {rank: int(said[0]) for rank, said in first.items()}, link.now, await link.receive(1, WORD)

    first, when, later = play(fusion, answer_after_a_while)[0]
    assert (first, when, later.tolist()) == ({2: 21, 3: 31}, 47, [12])


def test_without_patience_only_one_who_will_never_answer_is_given_up():
    async def agent(link):
        if link.rank != 2:
            link.idle(1e6)
            link.send(FUSION, WORD, [1])

    assert list(play(lambda link: link.gather_within(WORD, [1, 2, 3]), agent)[0]) == [1, 3]


def test_a_deadlock_is_named():
    with pytest.raises(Deadlock, match="agent rank 3 waits for the fusion rank"):
        play(lambda link: link.receive(1, WORD), lambda link: link.receive(FUSION, WORD))


async def last_speaks(link):
    if link.rank == 3:
        link.send(FUSION, WORD, [1])


def test_hops_time_and_joules_on_a_chain():
    _, usage = play(
        lambda link: link.receive(3, WORD), last_speaks, graph="chain", first_order=FirstOrder(metres=100)
    )
    assert (usage.seconds, usage.hop_bytes, usage.bytes) == (3 * HOP, 21, [7, 14, 14, 7])
    hearing, sending = 56 * 50e-9, 56 * (50e-9 + 0.0013e-12 * 100**4)
    assert usage.joules == pytest.approx([hearing, hearing + sending, hearing + sending, sending])


def test_a_slow_party_stretches_its_hops():
    _, usage = play(lambda link: link.receive(3, WORD), last_speaks, graph="chain", faults=["slow:b:5"])
    assert usage.seconds == HOP + 2 * 5 * HOP


def test_a_lost_frame_is_sent_again_a_round_trip_later():
    _, usage = play(lambda link: link.receive(3, WORD), last_speaks, graph="chain", faults=["loss:0.7"])
    assert usage.retries > 0
    assert (usage.seconds, usage.hop_bytes) == (3 * HOP + usage.retries * (HOP + 10), 7 * (3 + usage.retries))


def test_frames_are_lost_as_often_as_stated():
    network = make_network(NAMES, faults=["loss:20%"])
    retries = np.array([network.retries(("train", 1, 0, place), 0) for place in range(20_000)])
    assert [(retries > count).mean() for count in (0, 1)] == pytest.approx([0.2, 0.04], abs=0.008)


def test_lora_cuts_frames_into_packets_and_keeps_its_duty_cycle():
    async def agent(link):
        for _ in range(2 * (link.rank == 1)):
            link.send(FUSION, WORD, [1] * 294)

    async def fusion(link):
        return [(await link.receive(1, WORD), link.now)[1] for _ in range(2)]

    times, usage = play(fusion, agent, "lora")
    first, whole = 0.399616, 0.399616 + 0.128256  # at SF7, packets of 255 bytes and 71
    assert times == pytest.approx([0.1 + whole + 99 * first, 0.1 + 101 * whole + 99 * first])
    assert (usage.hop_bytes, usage.overhead_bytes) == (600, 52)


EMPTY, ONE_WORD = 0.046336, 0.056576  # seconds at SF7, for packets of 13 bytes and 20
TX, RX, WINDOWS = 3.3 * 29e-3, 3.3 * 11e-3, 0.012288 + 0.033024


@pytest.mark.parametrize("graph", [None, "star", "chain", "grid"])
def test_lorawan_agents_speak_through_the_gateway(graph):
    async def agent(link):
        if link.rank == 1:
            link.send(2, WORD, [1])
        elif link.rank == 2:
            await link.receive(1, WORD)

    async def fusion(link):
        pass

    _, usage = play(fusion, agent, "lora", graph=graph)
    assert usage.edges == {(0, 1): 7, (0, 2): 7}
    assert usage.joules[1:] == pytest.approx([TX * ONE_WORD + RX * WINDOWS, TX * EMPTY + RX * ONE_WORD, 0])
    assert usage.seconds == pytest.approx(2 * (0.1 + ONE_WORD) + EMPTY + 1)


@pytest.mark.parametrize("in_time", [True, False])
def test_a_downlink_waits_for_an_uplink_or_pays_for_one(in_time):
    async def agent(link):
        if link.rank == 1:
            link.send(FUSION, WORD, [1])
            await link.receive(FUSION, WORD)

    async def fusion(link):
        await link.receive(1, WORD)
        link.idle(0 if in_time else 2)
        link.send(1, WORD, [1])

    _, usage = play(fusion, agent, "lora")
    sent = ONE_WORD if in_time else 100 * ONE_WORD + EMPTY  # the empty uplink keeps the duty cycle too
    assert usage.seconds == pytest.approx(sent + 1 + 0.1 + ONE_WORD)
    asking = 0 if in_time else TX * EMPTY + RX * WINDOWS
    assert usage.joules[1] == pytest.approx((TX + RX) * ONE_WORD + asking)
    assert usage.overhead_bytes == 13 * (3 - in_time)


def test_a_fits_time_depends_on_its_learner():
    network = make_network(NAMES, links=Links(parse_link("1000Gbit/s,0s")), faults=["loss:0"])
    linear, trees = (
        problem().train("averaging", name, network=network).result.usage.seconds
        for name in ("linear", "lightgbm")
    )
    assert trees == pytest.approx(20 * linear, rel=0.01)
    many = Learner("sklearn.ensemble:RandomForestRegressor", {"n_estimators": 300})
    assert many.seconds_a_value(100) == pytest.approx(3 * Learner("forest").seconds_a_value(100))


def test_the_replay_and_the_clock_are_one_model(monkeypatch):
    monkeypatch.setattr("colonnade.agents.learners.Learner.seconds_a_value", lambda *_: 0)
    network = make_network(NAMES, links=Links(parse_link("sensor")), graph="grid")
    trained = problem().train("icoa", rounds=2, topology="peers", network=network)
    replayed, timed = replay(trained.ledger.events, network), trained.result.usage
    assert (replayed.seconds, replayed.bytes) == (pytest.approx(timed.seconds), timed.bytes)


class Quickest(Protocol):
    """Uses only the agent that answers first."""

    kinds = (WORD,)

    async def agent(self, me):
        model = me.alone
        me.send(FUSION, WORD, [me.rank])
        return model

    async def fusion(self, me):
        first, _ = await me.receive_first(me.agents, WORD)
        rest = await me.gather_within(WORD, 1, [agent for agent in me.agents if agent != first])
        me.facts["heard"] = [first, *rest]
        return WeightedSum(np.eye(len(me.agents))[first - 1])


def test_a_protocol_sees_the_clock_only_where_there_is_one():
    slowed = make_network(NAMES, faults=["slow:a:2", "slow:b:1000"])
    heard = [problem().train(Quickest(), network=network).result.facts["heard"] for network in (None, slowed)]
    assert heard == [[1, 2, 3], [3, 1]]


@pytest.mark.parametrize(
    ("graph", "uplinks"),
    [("star", [0] * 5), ("Chain", [0, 1, 2, 3, 4]), ("tree:3", [0, 0, 0, 1, 1]), ("tree", [0, 0, 1, 1, 2])],
)
def test_shapes(graph, uplinks):
    assert list(make_network(list("abcde"), graph=graph).graph.uplinks[1:]) == uplinks


def test_a_geometric_graph_joins_those_in_range_and_follows_the_seed():
    names = [f"s{number}" for number in range(40)]
    one, again, other = (make_network(names, seed, graph="geometric:0.3").graph for seed in (0, 0, 1))
    assert one.metres == again.metres != other.metres and not one.cut_off
    near = np.triu(np.linalg.norm(one.places[:, None] - one.places, axis=2) <= 30, 1)
    assert set(one.metres) == set(map(tuple, np.argwhere(near).tolist()))


def test_a_file_of_edges_as_people_save_it(tmp_path):
    (tmp_path / "e.csv").write_text("Links\n\nFrom;To;Metres\nFusion;A;12,5\n\nb;a;\nc;b;3\nc;a;400\n")
    graph = make_network(
        NAMES, graph=TableFiles().edges(Study().override({"graph": str(tmp_path / "e.csv")}))
    ).graph
    assert graph.metres == {(0, 1): 12.5, (1, 2): 50, (2, 3): 3, (1, 3): 400}
    assert graph.uplinks[1:] == (0, 1, 1)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"graph": "tree:0"}, "tree:K"),
        ({"graph": "geometric"}, "range"),
        ({"graph": "geometric:0.001"}, "out of reach"),
        ({"graph": [("fusion", "a"), ("b", "c")]}, "no route from b and 1 more"),
        ({"graph": [("fusion", "x")]}, "'x'"),
        ({"graph": [("fusion", "a", 1), ("a", "fusion", 2)]}, "two different lengths"),
        ({"faults": ["crush:a:1"]}, "crash"),
        ({"faults": ["crash:a"]}, "crash:WHO:N"),
        ({"faults": ["crash:z:1"]}, "WHO is"),
        ({"faults": ["crash:1:1"]}, "WHO is"),
        ({"faults": ["loss:1"]}, "up to 0.99"),
        ({"faults": ["loss:0.1", "loss:0.2"]}, "once"),
        ({"faults": ["slow:a:nan"]}, "slow:WHO:K"),
        ({"patience": 0}, "above 0"),
    ],
)
def test_bad_networks_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        make_network(NAMES, **settings)


def test_a_share_of_the_agents_is_drawn_from_the_seed():
    names = [f"s{number}" for number in range(12)]
    drawn = [tuple(make_network(names, seed, faults=["crash:0.25:2"]).crashes) for seed in (0, 0, 1)]
    assert drawn[0] == drawn[1] != drawn[2] and len(drawn[0]) == 3


RUN = ["run", "friedman1", "--rows", 200, "--agents", 3, "--learner", "linear", "--rounds", 2]


def test_hop_bytes_and_joules_on_a_chain_follow_from_the_messages(inline):
    network = inline(*RUN, "--topology", "peers", "--graph", "chain", "--out", "run", "--json")["network"]
    sent = [
        row for row in rows_of("run/messages.csv") if row["action"] == "send" and row["phase"] != "predict"
    ]
    hop_bytes = sum(int(row["bytes"]) * abs(int(row["rank"]) - int(row["peer"])) for row in sent)
    assert network["hop_bytes"] == hop_bytes
    assert network["joules"] == pytest.approx(8 * hop_bytes * (2 * 50e-9 + 10e-12 * 50**2))


@pytest.mark.mpi
def test_ranks_agree_with_one_process_on_a_failing_network(inline):
    faults = ["loss:0.2", "offline:0.3", "crash:agent1:3", "slow:agent3:2"]
    flags = [*RUN, "--topology", "peers", "--graph", "grid", "--patience", 2]
    flags += [word for fault in faults for word in ("--fault", fault)]
    local = inline(*flags, "--out", "local", "--json")
    _, seen = counted_launch(4, [sys.executable, "-m", "colonnade", *flags, "--out", "mpi"])
    over_mpi = json.loads(Path("mpi/summary.json").read_text())
    del over_mpi["files"]["study.toml"], local["files"]["study.toml"]
    assert over_mpi["transport"] == "mpi" and "agent1" in [lost["name"] for lost in local["lost"]]
    assert all(over_mpi[key] == local[key] for key in ("files", "network", "lost"))
    assert seen == by_pair(rows_of("mpi/ledger.csv"))
