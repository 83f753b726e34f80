"""A lifetime against a real stream, against the data sheets, and on links that cannot keep up."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from outside_count import by_pair, counted_launch
from samples import rows_of

from colonnade import InputError, open_run
from colonnade.protocol.network.channels import parse_link
from colonnade.protocol.session import registry

TESTED, DAY = 60, 86_400
RUN = ("run", "log.csv", "--target", "y", "--id", "t", "--agents", 4, "--learner", "linear", "--no-monitor")
LIFE = ("--split", "time:t", "--lifetime", 6000, "--rows-per-day", 288, "--out", "run", "--overwrite")


def write(classes=False):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(5 * TESTED, 4)).round(3), columns=list("abcd"))
    y = (table @ [1, 0.8, 0.6, 0.4] + random.normal(0, 0.2, len(table))).round(3)
    table = table.assign(t=range(len(table)), y=np.where(y > 0, "high", "low") if classes else y)
    table.to_csv("log.csv", index=False)
    table[-TESTED:].to_csv("new.csv", index=False)


def life_of(inline, *flags, protocol="stacking"):
    write("regression" not in registry.protocol_class(protocol).tasks)
    summary = inline(*RUN, *LIFE, "--protocol", protocol, *flags, "--json")
    return summary, summary["lifetime"]


def streamed(inline, *flags, file="new.csv"):
    facts = inline("predict", "run", file, "--stream", *flags, "--out", "out.csv", "--json")
    return facts, pd.read_csv("out.csv")


@pytest.mark.parametrize(
    "size, milliseconds",
    [(4, [51.5, 92.7, 164.9, 329.7, 659.5, 1318.9]), (51, [118.0, 215.6, 390.1, 698.4, 1560.6, 2793.5])],
)
def test_time_on_air_is_that_of_semtechs_calculator(size, milliseconds):
    found = [1000 * parse_link(f"lora:SF{factor}").length(size) for factor in range(7, 13)]
    assert found == pytest.approx(milliseconds, abs=0.051)


def test_each_radio_has_its_packets():
    links = [*(f"LoRa:sf{factor}" for factor in range(7, 13)), "802.15.4"]
    assert [link.packet - link.header for link in map(parse_link, links)] == [242, 242, 115, 51, 51, 51, 116]
    slowest = parse_link("lora:SF12")
    assert slowest.length(55) == pytest.approx(slowest.length(51) + slowest.length(4))
    for wrong in ("lora:SF6", "lora:13", "lora:", "wan,tx=5mW", "lora,radio=other", "lora,tx=1e999W"):
        with pytest.raises(InputError, match="--link"):
            parse_link(wrong)


@pytest.mark.parametrize(
    "link, rows, daily",
    [
        # A row is a packet of 13 + 2 + 4 bytes. The SX1276 draws 29 mA for it, and 11 mA in both windows.
        ("lora", 288, 288 * 3.3 * (29e-3 * 0.0515 + 11e-3 * (0.0123 + 0.033)) + 5e-6 * DAY),
        ("lora:SF12", 24, 24 * 3.3 * (29e-3 * 1.319 + 11e-3 * (0.262 + 0.033)) + 5e-6 * DAY),
        # The CC2420 draws 17.4 mA for 17 + 2 + 4 bytes of 32 µs, and 18.8 mA until it is acknowledged.
        ("802.15.4", 8640, 8640 * 3 * (17.4e-3 * 23 * 32e-6 + 18.8e-3 * 864e-6) + 5e-6 * DAY),
    ],
)
def test_battery_life_is_that_of_the_data_sheets(inline, link, rows, daily):
    write()
    flags = (*RUN, "--protocol", "stacking", "--lifetime", 1000, "--link", link, "--rows-per-day", rows)
    life = inline(*flags, "--json")["lifetime"]
    assert life["days"] == pytest.approx(27_000 / daily, rel=0.01)
    assert life["radio"] in inline(*flags) and "27,000 J" in inline.stdout


@pytest.mark.parametrize("factor, on_air, window, ratio", [(7, 51.5, 12.3, 2.5), (12, 1319, 262, 1.07)])
def test_battery_life_beside_an_independent_model(inline, factor, on_air, window, ratio):
    """That of Casals and others (2017), with Ye's currents for an SX1276, but at our power and sleep.

    It differs by the 2.4 s for which its board is awake around an uplink, so ours last so many times as long.
    """
    states = [(168.2, 1.4), (on_air, 29), (1000, 1.4), (window, 10.8), (1000 - window, 1.4), (268, 1.4)]
    states += [((2**factor + 32) / 125, 10.8)]
    awake = sum(ms * ma for ms, ma in states if ma == 1.4) * 3.3e-6
    uplink = sum(ms * ma for ms, ma in states) * 3.3e-6
    days = life_of(inline, "--link", f"lora:SF{factor}", "--sleep-uw", 0)[1]["days"]
    assert days * 288 * uplink / 27_000 == pytest.approx(ratio, rel=0.02)
    assert days * 288 * (uplink - awake) / 27_000 == pytest.approx(1, rel=0.2)


def test_leachs_model_stays_by_name(inline):
    _, life = life_of(inline, "--link", "lora,radio=leach")
    assert (life["radio"], life["battery_joules"], life["sleep_uw"]) == ("LEACH's first-order model", 0.5, 0)
    summary, life = life_of(inline, "--link", "lora,tx=400mW", "--radio-nj", 10, "--graph", "chain")
    assert "400 mW" in life["radio"]
    assert all(any(word in note for note in summary["notes"]) for word in ("radio=leach", "is a star"))


CASES = [(name, "--link lora") for name in registry.NAMES] + [
    ("frugal", "--link 802.15.4 --graph chain --predict-bits 24 --batch-rows 6"),
    ("frugal", "--link 802.15.4 --graph chain --masked"),
    ("frugal", "--link lora --label-holder agent2"),
    ("averaging", "--link sensor --graph grid --fault loss:0.2 --sleep-uw 3"),
    ("stacking", "--link lora:SF9 --patience 600 --fault crash:agent2:0"),
    ("trees", "--link lora --batch-rows 20"),
]


@pytest.mark.parametrize("protocol, flags", CASES)
def test_a_lifetime_costs_what_a_real_stream_does(inline, protocol, flags):
    summary, life = life_of(inline, *flags.split(), protocol=protocol)
    facts, answers = streamed(inline)
    assert life["bytes"] - summary["cost"] == pytest.approx(100 * facts["bytes"]["predict"], rel=0.01)
    spent = life["joules"] - summary["network"]["joules"]
    assert spent == pytest.approx(100 * facts["network"]["joules"], rel=0.02)
    assert life["latency"] == pytest.approx(facts["network"]["latency"], rel=0.01)
    truth = pd.read_csv("new.csv")["y"]
    wrong = answers["prediction"] != truth if summary["classes"] else (answers["prediction"] - truth) ** 2
    assert life["test_error"] == pytest.approx(wrong.mean())


def test_the_error_is_the_streams_where_that_is_not_the_batchs(inline):
    write()
    table = pd.read_csv("log.csv")
    table[list("abcd")] = (table[list("abcd")] / 10).add(table["y"], axis=0)  # so that the guard can tell
    table.to_csv("log.csv", index=False)
    table[-TESTED:].to_csv("new.csv", index=False)
    summary = inline(*RUN, *LIFE, "--protocol", "stacking", "--fault", "stuck:agent1:50", "--json")
    life, answers = summary["lifetime"], streamed(inline, "--fault", "stuck:agent1:50")[1]
    assert life["test_error"] == pytest.approx(
        ((answers["prediction"] - pd.read_csv("new.csv")["y"]) ** 2).mean()
    )
    assert life["test_error"] < 0.9 * summary["test_error"]


def test_on_a_real_radio_frugal_combines_at_the_gateway(inline):
    chairs = [
        life_of(inline, "--link", link, protocol="frugal")[0]["chair"] for link in ("lora", "802.15.4", "wan")
    ]
    assert chairs == [0, 0, 1]


def test_rows_that_are_sent_together_last_longer_and_wait(inline):
    single, batched = (life_of(inline, "--link", "lora", "--batch-rows", rows)[1] for rows in (1, 12))
    assert batched["days"] > 2 * single["days"] and batched["test_error"] == pytest.approx(
        single["test_error"]
    )
    assert batched["latency"]["mean"] == pytest.approx(5.5 * 300, abs=1) and single["latency"]["most"] < 1
    assert life_of(inline, "--batch-rows", 100)[1]["rows"] == 100  # more than there are test rows


@pytest.mark.parametrize("protocol", registry.NAMES)
def test_a_stream_in_batches_gives_the_answers_of_single_rows(inline, protocol):
    life_of(inline, protocol=protocol)
    new = pd.read_csv("new.csv", dtype=str)
    new.loc[[3, 20, 21, 22], "b"], new.loc[[0, 9], "c"], new.loc[7:13, "d"] = None, "broken", "worse"
    lines = new.to_csv(index=False).splitlines()
    Path("new.csv").write_text("\n".join([*lines[:30], "1,2,3,4,5,6,7,8", *lines[30:]]))
    (_, single), (facts, batched) = (streamed(inline, "--no-guard", "--batch-rows", rows) for rows in (1, 7))
    pd.testing.assert_frame_equal(single, batched)
    assert facts["bad_rows"] == batched["prediction"].isna().sum() == 9


def test_what_cannot_be_sent_in_batches_is_refused(inline):
    life_of(inline, "--batch-rows", 5)
    assert "--batch-rows 1" in inline.refusal("predict", "run", "new.csv", "--stream", "--predict-bits", 99)
    assert "--stream" in inline.refusal("predict", "run", "new.csv", "--batch-rows", 2, "--out", "out.csv")
    with pytest.raises(InputError, match="each row at once"):
        open_run("run").stream(batch_rows=2)
    with open_run("run").stream() as stream:
        assert stream.predict(dict.fromkeys("abcd", 1))["prediction"] > 1


def test_rows_queue_on_a_link_that_cannot_keep_up(inline):
    assert not life_of(inline, "--link", "lora")[1]["queues"]
    facts, answers = streamed(inline, "--rows-per-day", DAY)
    assert np.diff(answers["latency"])[1:] == pytest.approx(100 * 0.051456 - 1)  # by the duty cycle
    assert any("cannot keep up" in note for note in facts["notes"])
    for flags in (("--rows-per-day", DAY / 5.2), ("--rows-per-day", DAY / 2, "--batch-rows", 6)):
        facts, answers = streamed(inline, *flags)  # which it just can
        assert not facts["notes"] and answers["latency"].max() < 12
    write()
    summary = inline(*RUN, "--lifetime", 10, "--link", "lora", "--rows-per-day", DAY, "--json")
    assert summary["lifetime"]["queues"] and any("cannot keep up" in note for note in summary["notes"])


def test_a_budget_says_when_its_lifetime_leaves_too_little(inline):
    write()
    table = pd.read_csv("log.csv")
    table.assign(y=np.exp(table["a"]), a=np.exp(table["a"])).to_csv("log.csv", index=False)
    flags = (*RUN[:-1], "--protocol", "frugal", "--lifetime", 1000, "--batch-rows", 60, "--json", "--budget")
    poor = inline(*flags, 500)
    assert poor["lifetime"]["in_budget"] and any("worse than agent1 alone" in note for note in poor["notes"])
    write()
    assert not inline(*flags, 9000)["notes"]


def test_a_report_recommends_by_the_stream(inline):
    write()
    Path("s.toml").write_text(
        '[data]\ntable = "log.csv"\ntarget = "y"\nid = "t"\nagents = 4\nlearner = "linear"\n'
        '[run]\nlink = "lora"\nlifetime = 100\nrows_per_day = 40000\n[sweep]\nbatch_rows = [1, 10]\n'
        'method = [{ protocol = "stacking" }, { protocol = "frugal", budget = "20kB" }]\n'
    )
    inline("sweep", "s.toml", "--out", "out", "--jobs", 1)
    inline("report", "out", "--along", "batch_rows", "--target-error", 0.5)
    page = Path("out/report/report.html").read_text()
    assert "last longest with frugal" in page and "with the lifetime in its budget" in page
    assert "Rows are sent 10 at a time" in page and "27000 J" not in page and "27,000 J, with SX1276" in page
    days = {
        (row["sent_together"], bool(row["battery_days"])) for row in rows_of("out/report/tables/lifetime.csv")
    }
    assert {(float(rows), lasts) for rows, lasts in days} == {(1, False), (10, True)}


@pytest.mark.mpi
def test_over_mpi_the_ledger_has_the_lifetimes_stream(inline):
    flags = ("--link", "802.15.4", "--graph", "chain", "--batch-rows", 4)
    _, life = life_of(inline, *flags, protocol="frugal")
    _, seen = counted_launch(
        5, [sys.executable, "-m", "colonnade", *RUN, *LIFE, "--protocol", "frugal", *flags]
    )
    assert seen == by_pair(rows_of("run/ledger.csv"))
    assert json.loads(Path("run/summary.json").read_text())["lifetime"] == life
