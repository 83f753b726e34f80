"""The network model, on cases worked by hand. On LINK a byte takes one second, and latency is ten."""

import json

import numpy as np
import pytest

from colonnade.cli import dispatch
from colonnade.errors import InputError
from colonnade.experiments.run.network import duration, modelled
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.study.job import links_of
from colonnade.protocol.network.channels import PRESETS, Channel, Links, parse_link
from colonnade.protocol.wire.ledger import Event
from colonnade.settings.declared import AgentSpec, Data, Run
from colonnade.settings.study import Study

LINK = Channel(bandwidth=8, latency=10)


def seconds(events, link):
    return modelled(events, link)["training_seconds"]


def send(peer, size, phase="train"):
    return Event(True, peer, phase, 1, "kind", 0, size)


def receive(peer, phase="train"):
    return Event(False, peer, phase, 1, "kind", 0, 0)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        pytest.param([[], []], 0, id="silence"),
        pytest.param([[send(1, 5)], [receive(0)]], 10 + 5, id="one frame"),
        pytest.param([[send(1, 5), send(1, 7)], [receive(0)] * 2], 10 + 5 + 7, id="latency is paid once"),
        pytest.param(
            [[send(1, 5), receive(1)], [receive(0), send(0, 7)]], (10 + 5) + (10 + 7), id="a reply waits"
        ),
        pytest.param([[send(1, 5), receive(1)], [send(0, 7), receive(0)]], 10 + 7, id="full duplex"),
        pytest.param(
            [[send(1, 4), send(2, 4), send(3, 4)], *[[receive(0)]] * 3], 10 + 3 * 4, id="a broadcast queues"
        ),
        pytest.param(
            [[receive(1), receive(2), receive(3)], *[[send(0, 4)]] * 3], 10 + 3 * 4, id="a gather queues"
        ),
        pytest.param(
            [[send(1, 5)], [receive(0)], [send(3, 9)], [receive(2)]], 10 + 9, id="separate pairs overlap"
        ),
        # Rank 2's frame is in over 10..13, long before it is asked for. Rank 1 hears at 11, and its
        # answer is in over 21..23.
        pytest.param(
            [[send(1, 1), receive(1), receive(2)], [receive(0), send(0, 2)], [send(0, 3)]],
            23,
            id="frames queue as they arrive, not as they are asked for",
        ),
        # The same, but rank 2's frame holds the receiver over 10..40, so the answer is in over 40..42.
        pytest.param(
            [[send(1, 1), receive(1), receive(2)], [receive(0), send(0, 2)], [send(0, 30)]],
            42,
            id="a long frame holds up a later one",
        ),
        # The agents hear at 14 and 18. Their answers reach rank 0 at 24 and 28, and are in at 30 and 36.
        pytest.param(
            [[send(1, 4), send(2, 4), receive(1), receive(2)], *[[receive(0), send(0, 6)]] * 2],
            36,
            id="a round of a star, all at once",
        ),
        pytest.param(
            [[send(1, 4), receive(1), send(2, 4), receive(2)], *[[receive(0), send(0, 6)]] * 2],
            2 * (14 + 16),
            id="a round of a star, one by one",
        ),
    ],
)
def test_cases_worked_by_hand(events, expected):
    assert seconds(events, LINK) == expected


STAR = [[send(1, 4), send(2, 4), receive(1), receive(2)], *[[receive(0), send(0, 6)]] * 2]
SLOW = Channel(bandwidth=4, latency=100)


@pytest.mark.parametrize(
    ("events", "links", "time", "size"),
    [
        # Rank 2's frame leaves at 4 and is in at 4 + 100 + 8. Its answer takes 100 + 12 more.
        pytest.param(STAR, Links(LINK, {2: SLOW}), 224, 20, id="one slow party"),
        # Rank 1 hears at 108 and answers by 220. Rank 2's answer left later, but was in at 38.
        pytest.param(STAR, Links(LINK, {1: SLOW}), 220, 20, id="a quick answer overtakes a slow one"),
        pytest.param(STAR, Links(SLOW, {1: LINK, 2: LINK}), 36, 20, id="own links replace the run's"),
        pytest.param([[], [send(2, 4)], [receive(1)]], Links(LINK, {2: SLOW}), 108, 4, id="peers"),
        pytest.param(STAR, Links(LINK, {1: SLOW}, holder=1), 14 + 16, 10, id="in-house traffic is free"),
        pytest.param(
            [[send(2, 4)], [send(2, 4)], [receive(0), receive(1)], []],
            Links(LINK, {1: SLOW}, holder=1),
            10 + 4 + 4,
            8,
            id="the holder uses the fusion rank's connection",
        ),
    ],
)
def test_links_of_their_own(events, links, time, size):
    found = modelled(events, links)
    assert (found["training_seconds"], found["training_bytes"]) == (time, size)


@pytest.mark.parametrize(
    ("options", "frame", "size", "time"),
    [
        ("header=2", 5, 7, 10 + 7),
        ("packet=10,header=2", 16, 20, 10 + 20),
        ("packet=10,header=2", 17, 23, 10 + 23),
        # One packet takes two tries on average, and so one more round trip.
        ("loss=50%", 5, 10, 10 + 10 + 20),
        ("header=3,loss=0.2", 5, 10, 10 + 10 + 20 / 4),
        # The later of two takes 2 + 2 - 4/3 tries, since the earlier takes 1 / (1 - 1/4).
        ("packet=10,header=2,loss=50%", 16, 40, 10 + 40 + 20 * 5 / 3),
    ],
)
def test_packets_and_loss_worked_by_hand(options, frame, size, time):
    found = modelled([[send(1, frame)], [receive(0)]], parse_link(f"8bit/s,10s,{options}"))
    assert (found["training_bytes"], found["training_seconds"]) == pytest.approx((size, time))


def test_the_expectations_are_those_of_packets_lost_at_random():
    tries = np.random.default_rng(0).geometric(0.7, (40_000, 25))
    link = parse_link("8bit/s,1000s,packet=10,header=2,loss=30%")
    sent = 10 * tries.sum(axis=1)
    times = sent + 1000 * (2 * tries.max(axis=1) - 1)
    found = modelled([[send(1, 200)], [receive(0)]], link)
    assert found["training_bytes"] == pytest.approx(sent.mean(), rel=0.005)
    assert found["training_seconds"] == pytest.approx(times.mean(), rel=0.005)


def test_a_short_frame_waits_behind_a_long_one_that_is_sent_again():
    link = parse_link("8bit/s,1000s,packet=1,loss=50%")
    assert seconds([[send(1, 2), send(1, 1)], [receive(0)] * 2], link) == pytest.approx(13_000 / 3 + 4 + 2)


def test_a_study_names_the_links_and_the_holder():
    agents = (AgentSpec("Bank"), AgentSpec("farm", link="lora"))
    study = Study(Data(label_holder="bank"), agents, run=Run(link="lan"))
    assert links_of(study) == Links(PRESETS["lan"], {2: PRESETS["lora"]}, holder=1)
    assert links_of(study, "wan") == Links(PRESETS["wan"], {2: PRESETS["lora"]}, holder=1)
    with pytest.raises(InputError, match="the link of farm must be one of"):
        links_of(Study(agent=(AgentSpec("farm", link="slow"),)))


def test_phases_are_timed_apart_and_monitoring_orders_nothing():
    events = [
        [send(1, 1, "setup"), send(2, 900, "monitor"), receive(2), receive(1, "predict")],
        [receive(0, "setup"), send(0, 3, "predict")],
        [receive(0, "monitor"), send(0, 2)],
    ]
    times = modelled(events, LINK)
    assert (times["label"], times["training_seconds"], times["prediction_seconds"]) == ("modelled", 12, 13)


def test_a_long_exchange():
    trips = 50_000
    events = [[send(1, 1), receive(1)] * trips, [receive(0), send(0, 2)] * trips]
    assert seconds(events, LINK) == trips * (11 + 12)


def test_a_frame_that_nobody_sent_is_no_time():
    with pytest.raises(ValueError, match="rank 1 never sent"):
        seconds([[receive(1)], []], LINK)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (None, "wan (100 Mbit/s, 20 ms)"),
        (" LAN", "lan (1 Gbit/s, 0.1 ms)"),
        ("250kbit/s,10ms", "250 kbit/s, 10 ms"),
        ("1.5 Mbps, 2 s", "1.5 Mbit/s, 2 s"),
        ("1MB/s,50us", "8 Mbit/s, 0.05 ms"),
        ("1Mb/s,0ms", "1 Mbit/s, 0 ms"),
        ("3e2bit/s,.5s", "300 bit/s, 500 ms"),
        (
            "sensor, packet=127B, header=25 bytes, loss=5%",
            "sensor (250 kbit/s, 10 ms, 127 B packets, 25 B headers, 5% loss)",
        ),
    ],
)
def test_links_are_read(text, shown):
    assert str(parse_link(text)) == shown


@pytest.mark.parametrize(
    "text",
    [
        *("", "wifi", "250,10", "1Mbit/s", "0bit/s,1ms", "-1bit/s,1ms", "1e999bit/s,1s", "1bit/s,1e999s"),
        *("loss=5%", "lan,loss=5", "lan,loss=100%", "lan,loss=0,5", "lan,loss=1%,loss=2%", "lan,mtu=9"),
        *("lan,packet=0", "lan,packet=20,header=20", "lan,header=-1", "lan,duty=0", "lan,duty=2"),
    ],
)
def test_bad_links_are_refused(text):
    with pytest.raises(InputError, match="--link"):
        parse_link(text)


def test_durations():
    shown = [duration(value) for value in (0, 2e-5, 0.01234, 0.9999, 90, 600, 36_000, 864_000)]
    assert shown == ["0 s", "20 µs", "12.3 ms", "1000 ms", "90 s", "10 min", "10 h", "10 days"]


def run(out, *flags):
    fixed = ["friedman1", "--rows", "200", "--learner", "linear", "--rounds", "2", "--transport", "local"]
    dispatch(["run", *fixed, "--out", str(out), *flags])
    return json.loads((out / "summary.json").read_text())


@pytest.mark.parametrize("topology", ["star", "peers"])
def test_a_run_has_one_time_whether_monitored_or_read_back(tmp_path, capsys, topology):
    watched = run(tmp_path / "a", "--topology", topology, "--link", "sensor")
    assert "Modelled time on sensor (250 kbit/s, 10 ms): " in capsys.readouterr().out
    unwatched = run(tmp_path / "b", "--topology", topology, "--link", "sensor", "--no-monitor")
    read_back = modelled(RunFolder(tmp_path / "a").events(), PRESETS["sensor"])
    assert watched["network"] == unwatched["network"]
    assert read_back == {key: watched["network"][key] for key in read_back}
    assert read_back["training_seconds"] > read_back["prediction_seconds"] > 0


def test_the_link_is_checked_first_and_is_no_part_of_a_run(tmp_path):
    with pytest.raises(InputError, match="--link"):
        run(tmp_path / "a", "--link", "fast")
    assert not (tmp_path / "a").exists()
    slow, fast = run(tmp_path / "a", "--link", "sensor"), run(tmp_path / "b", "--link", "lan")
    assert slow["identity"] == fast["identity"]
    assert slow["network"]["training_seconds"] > fast["network"]["training_seconds"]
