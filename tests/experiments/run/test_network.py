"""The network model, on cases worked by hand. On LINK a byte takes one second, and latency is ten."""

import json

import pytest

from colonnade.cli import dispatch
from colonnade.errors import InputError
from colonnade.experiments.run.network import PRESETS, Network, duration, modelled, parse_link, seconds
from colonnade.experiments.store.folder import RunFolder
from colonnade.protocol.wire.ledger import Event

LINK = Network(bandwidth=8, latency=10)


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
    ],
)
def test_links_are_read(text, shown):
    assert str(parse_link(text)) == shown


@pytest.mark.parametrize(
    "text", ["", "wifi", "250,10", "1Mbit/s", "0bit/s,1ms", "-1bit/s,1ms", "1e999bit/s,1s", "1bit/s,1e999s"]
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
    assert watched["network"] == unwatched["network"] == read_back
    assert read_back["training_seconds"] > read_back["prediction_seconds"] > 0


def test_the_link_is_checked_first_and_is_no_part_of_a_run(tmp_path):
    with pytest.raises(InputError, match="--link"):
        run(tmp_path / "a", "--link", "fast")
    assert not (tmp_path / "a").exists()
    slow, fast = run(tmp_path / "a", "--link", "lora"), run(tmp_path / "b", "--link", "lan")
    assert slow["identity"] == fast["identity"]
    assert slow["network"]["training_seconds"] > fast["network"]["training_seconds"]
