"""Sensor logs as they are: times in any spelling, clocks and rates that differ, and long logs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from colonnade import ColonnadeRegressor, InputError, open_run
from colonnade.experiments.data.by_time import duration
from colonnade.settings.declared import Data

ROWS = 240
HOURS = pd.date_range("2024-10-20", periods=ROWS, freq="h", tz="UTC")  # London's clocks go back on the 27th
ISO = "%Y-%m-%dT%H:%M:%SZ"
A, B, C = np.random.default_rng(0).normal(size=(3, ROWS)).round(3)
Y = (A + 2 * B - C).round(3)
FILES = ["north=north.csv", "south=south.csv"]
SPELLINGS = {
    "offset": lambda times: times.tz_convert("Etc/GMT-2").map(pd.Timestamp.isoformat),
    "london": lambda times: times.tz_convert("Europe/London").map(pd.Timestamp.isoformat),
    "plain": lambda times: times.strftime("%Y-%m-%d %H:%M"),
    "fractions": lambda times: times.strftime("%Y-%m-%d %H:%M:%S.000+00:00"),
    "day first": lambda times: times.strftime("%d/%m/%Y %H:%M"),
    "worded": lambda times: times.strftime("%d %b %Y %I:%M %p"),
}


def write(name, times, **columns):
    times = times.strftime(ISO) if isinstance(times, pd.DatetimeIndex) else times
    pd.DataFrame({"time": times, **columns}).to_csv(name, index=False)


def study(*agents, data=""):
    agents = agents or ('file = "north.csv"', 'file = "south.csv"')
    text = f'[data]\nlabels = "labels.csv"\ntarget = "y"\nid = "time"\nlearner = "linear"\n{data}\n'
    text += '[protocol]\nname = "stacking"\n[run]\nsplit = "time:time"\n'
    Path("study.toml").write_text(text + "".join(f"[[agent]]\n{agent}\n" for agent in agents))
    return "study.toml"


def logs(north=HOURS, south=HOURS, labels=HOURS):
    write("labels.csv", labels, y=Y), write("north.csv", north, a=A), write("south.csv", south, b=B, c=C)
    return study()


def off(seed):
    return HOURS + pd.to_timedelta(np.random.default_rng(seed).integers(-5, 6, ROWS), "s")


def is_whole(summary):
    return sum(summary["rows"].values()) == ROWS and summary["metrics"]["r2"] > 0.98


def answers(inline, *arguments):
    inline("predict", "run", *arguments, "--out", "out.csv")
    return pd.read_csv("out.csv", dtype={"time": str})


def same_in_a_stream(inline, *arguments):
    batch = answers(inline, *arguments)
    pd.testing.assert_frame_equal(answers(inline, *arguments, "--stream", "--no-guard"), batch, atol=1e-5)
    return batch


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("flags", [[], ["--labels-at", "fusion"], ["--align", "psi"]], ids=" ".join)
def test_the_same_instants_match_however_they_are_written(inline, spelling, flags):
    if "psi" in flags:
        pytest.importorskip("private_set_intersection")
    clean = inline("run", logs(), *flags, "--json")
    found = inline("run", logs(south=SPELLINGS[spelling](HOURS)), *flags, "--out", "run", "--json")
    assert is_whole(found) and found["metrics"] == clean["metrics"]
    said = answers(inline, *FILES)
    assert said.time.tolist() == list(HOURS.strftime(ISO)) and set(said.contributors) == {"north;south"}
    scored = inline("evaluate", "run", *FILES[::-1], "--labels", "labels.csv", "--json")
    assert scored["rows"] == ROWS and scored["metrics"]["r2"] > 0.98


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("ids", [[], ["--ids", "labels.csv"]])
def test_and_so_they_do_in_a_stream(inline, spelling, ids):
    inline("run", logs(south=SPELLINGS[spelling](HOURS)), "--out", "run")
    if spelling == "day first":
        assert "--date-format" in inline.refusal("predict", "run", *FILES, *ids, "--stream")
        ids = [*ids, "--date-format", "%d/%m/%Y %H:%M"]
    assert set(same_in_a_stream(inline, *FILES, *ids).contributors) == {"north;south"}


def test_the_labels_keep_their_spelling_and_it_does_not_move_the_split(inline):
    clean = inline("run", logs(), "--split", "random", "--json")
    written = SPELLINGS["worded"](HOURS)
    found = inline("run", logs(labels=written), "--split", "random", "--out", "run", "--json")
    assert found["metrics"] == clean["metrics"] and set(pd.read_csv("run/test.csv").time) < set(written)


def test_a_time_beside_another_column_of_the_key_is_an_instant_too(inline):
    times, site = HOURS[: ROWS // 2].repeat(2), ["x", "z"] * (ROWS // 2)
    write("labels.csv", times, site=site, y=Y), write("north.csv", times, site=site, a=A)
    write("south.csv", SPELLINGS["offset"](times), site=site, b=B, c=C)
    for flags in ([], ["--labels-at", "fusion"]):
        assert is_whole(inline("run", study(), "--id", "time,site", *flags, "--json"))


def test_dates_in_doubt_still_match_their_like_and_are_named_beside_others(inline):
    early = pd.date_range("2024-03-01", periods=ROWS, freq="h")
    written = early.strftime("%d/%m/%Y %H:%M")
    assert is_whole(inline("run", logs(written, written, written), "--split", "random", "--json"))
    assert "--date-format" in inline.refusal("run", logs(early, written, early))
    assert is_whole(inline("run", "study.toml", "--date-format", "%d/%m/%Y %H:%M", "--json"))


@pytest.mark.parametrize("flags", [[], ["--labels-at", "fusion"], ["--align", "time"]], ids=" ".join)
def test_local_times_need_their_zone_beside_offsets(inline, flags):
    local = HOURS.tz_convert("Asia/Tokyo").strftime("%Y-%m-%d %H:%M")
    logs(north=local, south=SPELLINGS["offset"](HOURS), labels=SPELLINGS["london"](HOURS))
    assert "--time-zone" in inline.refusal("run", "study.toml", *flags)
    assert is_whole(
        inline("run", "study.toml", *flags, "--time-zone", "Asia/Tokyo", "--out", "run", "--json")
    )
    assert len(same_in_a_stream(inline, *FILES)) == ROWS
    assert "Europe/London, or UTC" in inline.refusal("run", "study.toml", "--time-zone", "Mars")


def test_one_instant_twice_in_a_file_is_a_repeat(inline):
    times = list(HOURS.strftime(ISO))
    times[1] = "2024-10-20T02:00:00+02:00"
    assert "1 repeated ID" in inline.refusal("run", logs(north=times))


@pytest.mark.parametrize("flags", [[], ["--labels-at", "fusion"], ["--keep", "all"]], ids=" ".join)
def test_clocks_that_disagree_are_refused_until_they_are_aligned(inline, flags):
    clean = inline("run", logs(), *flags, "--json")
    assert "--align time" in inline.refusal("run", logs(off(1), off(2)), *flags)
    found = inline("run", "study.toml", *flags, "--align", "time", "--out", "run", "--json")
    assert is_whole(found) and found["metrics"] == clean["metrics"]
    assert (found["bytes_apart"]["alignment"] > 0) == ("fusion" in flags)
    for ids in ([], ["--ids", "labels.csv"]):
        said = same_in_a_stream(inline, *FILES, *ids)
        assert np.abs(said.prediction - Y).max() < 0.5
    for stream in ([], ["--stream"]):
        scored = inline("evaluate", "run", *FILES, "--labels", "labels.csv", *stream, "--json")
        assert scored["rows"] == ROWS and scored["metrics"]["r2"] > 0.98


def test_events_that_only_some_files_have_are_no_sign_of_a_bad_clock(inline):
    random = np.random.default_rng(0)
    events = HOURS[0] + pd.to_timedelta(np.sort(random.choice(10**6, 2 * ROWS, replace=False)), "s")
    logs(*(events[np.sort(random.choice(2 * ROWS, ROWS, replace=False))] for _ in range(3)))
    assert inline("run", "study.toml", "--json")["rows"]["train"] > 30


def plant(rows=ROWS):
    """Readings every 15, 30 and 60 minutes."""
    table = pd.DataFrame({"time": pd.date_range("2024-05-01", periods=rows, freq="15min").astype(str)})
    table = table.assign(
        fast_flow=A, mid_level=B[::2].repeat(2), slow_state=np.where(C[::4] > 0, "on", "off").repeat(4)
    )
    table["y"] = table.fast_flow + table.mid_level + 2 * (table.slow_state == "on")
    table.loc[table.index % 2 > 0, "mid_level"], table.loc[table.index % 4 > 0, "slow_state"] = None, None
    table.to_csv("plant.csv", index=False)
    return [
        "plant.csv",
        "--target",
        "y",
        "--partition",
        "prefix",
        "--split",
        "time:time",
        "--learner",
        "linear",
        "--protocol",
        "stacking",
    ]


@pytest.mark.parametrize("flags", [[], ["--labels-at", "fusion"]], ids=" ".join)
def test_slower_sensors_in_one_table_give_their_latest_readings(inline, flags):
    assert sum("--align time" in note for note in inline("run", *plant(), *flags, "--json")["notes"]) == 2
    assert is_whole(
        inline("run", *plant(), *flags, "--id", "time", "--align", "time", "--out", "run", "--json")
    )
    batch, table = same_in_a_stream(inline, "plant.csv"), pd.read_csv("plant.csv")
    assert np.abs(batch.prediction - table.y).max() < 0.5
    np.testing.assert_allclose(open_run("run").predict(table[::-1]).prediction[::-1], batch.prediction)
    with open_run("run").stream(guard=False) as stream:
        said = [stream.predict(row)["prediction"] for row in table[:12].to_dict("records")]
        with pytest.warns(UserWarning, match="before that of an earlier row"):
            assert stream.predict(table.iloc[3])["prediction"] is None
    np.testing.assert_allclose(said, batch.prediction[:12], atol=1e-5)


def test_values_that_are_missing_by_chance_get_no_such_note(inline):
    lost = np.random.default_rng(1).random(ROWS) < 0.6
    write("gaps.csv", HOURS, a=np.where(lost, np.nan, A), b=B, y=Y)
    assert "--align time" not in json.dumps(
        inline("run", "gaps.csv", "--target", "y", "--id", "time", "--check", "--json")
    )


def test_a_slower_file_gets_a_note_and_then_serves_every_row(inline):
    logs(), write("north.csv", HOURS[::4], a=A[::4])
    assert any("--align time" in note for note in inline("run", "study.toml", "--json")["notes"])
    found = inline("run", "study.toml", "--align", "time", "--json")
    assert sum(found["rows"].values()) == ROWS
    assert found["agents"][0]["window"] == {"skew": 360, "max_age": {"a": 8 * 3600}, "dates": True}


@pytest.mark.parametrize("numbers", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_a_row_takes_the_latest_reading_in_its_window_and_none_later(inline, numbers, seed):
    random = np.random.default_rng(seed)

    def spelt(seconds):
        return seconds if numbers else HOURS[0] + pd.to_timedelta(seconds, "s")

    rows, read = 100 * np.arange(ROWS), np.sort(random.integers(100 * ROWS, size=2 * ROWS))
    values = np.where(random.random(len(read)) < 0.2, np.nan, random.normal(size=len(read)).round(3))
    usable = (read >= rows[:, None] - 120) & (read <= rows[:, None] + 7) & ~np.isnan(values)
    latest = np.array([values[own][-1] if own.any() else np.nan for own in usable])
    write("labels.csv", spelt(rows), y=np.nan_to_num(latest)), write("north.csv", spelt(read), a=values)
    inline(
        "run",
        study('file = "north.csv"'),
        "--align",
        "time",
        "--skew",
        "7",
        "--max-age",
        "120",
        "--out",
        "run",
    )
    said = same_in_a_stream(inline, FILES[0], "--ids", "labels.csv")
    has = said.contributors.notna()
    assert (has == ~np.isnan(latest)).all() and np.abs(said.prediction - latest)[has].max() < 0.1
    same_in_a_stream(inline, FILES[0])
    write("north.csv", spelt(read), a=np.where(read > rows[99] + 7, 9.0, values))
    pd.testing.assert_frame_equal(answers(inline, FILES[0], "--ids", "labels.csv")[:100], said[:100])


def test_a_fast_sensor_is_not_read_ahead_of_slow_labels(inline):
    minutes = pd.date_range(HOURS[0], periods=60 * ROWS, freq="min")
    logs(), write("north.csv", minutes, a=np.roll(A.repeat(60), -59))  # the next hour's, from one minute on
    assert is_whole(inline("run", "study.toml", "--align", "time", "--json"))


def test_a_test_file_is_aligned_by_its_own_readings_or_by_the_one_file(inline):
    logs(off(1), off(2))
    write("labels.csv", HOURS[:200], y=Y[:200]), write("later.csv", HOURS[200:], y=Y[200:])
    write("north.csv", off(1)[:200], a=A[:200]), write("north later.csv", off(1)[200:], a=A[200:])
    tests = ["--split", "random", "--test", "later.csv", "--test", "north=north later.csv", "--align", "time"]
    for flags in ([], ["--labels-at", "fusion"]):
        assert is_whole(inline("run", "study.toml", *tests, *flags, "--json"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--skew 5s", "--skew goes with --align time"),
        ("--align time --max-age soon", "such as 0, 90s"),
        ("--align time --skew=-1", "such as 0, 90s"),
        ("--align time --many summarize", "give one of them"),
        ("--align time --id time,y", "the one column"),
        ("--align time --max-age 0 --skew 0", "no reading at any time of the labels"),
    ],
)
def test_what_cannot_be_aligned_is_refused(inline, flags, message):
    assert message in inline.refusal("run", logs(HOURS + pd.Timedelta("1s")), *flags.split())


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90s", 90),
        ("1.5 Hours", 5400),
        ("15min", 900),
        ("5m", 300),
        ("20ms", 0.02),
        ("2 days", 172800),
        (3, 3),
    ],
)
def test_durations_are_read_as_people_write_them(text, seconds):
    assert duration(Data(skew=text), "skew") == seconds


def test_dates_and_numbers_are_not_set_side_by_side(inline):
    assert "plain numbers" in inline.refusal("run", logs(north=np.arange(ROWS)), "--align", "time")
    steps = [np.arange(ROWS)] * 3
    assert "in their unit" in inline.refusal("run", logs(*steps), "--align", "time", "--skew", "5s")
    inline("run", "study.toml", "--align", "time", "--out", "run")
    logs()
    for stream in ([], ["--stream"]):
        assert "trained on times that are numbers" in inline.refusal(
            "predict", "run", *FILES, *stream, "--out", "o.csv"
        )


def test_a_stream_refuses_readings_out_of_order(inline):
    inline("run", logs(), "--align", "time", "--out", "run")
    write("north.csv", HOURS[::-1], a=A[::-1])
    assert np.abs(answers(inline, *FILES).prediction - Y).max() < 0.5
    assert "needs them in order" in inline.refusal("predict", "run", *FILES, "--stream")


def test_an_estimator_aligns_its_parties_by_time():
    X = {"north": pd.DataFrame({"a": A}, off(1)), "south": pd.DataFrame({"b": B, "c": C}, off(2))}
    y, model = pd.Series(Y, HOURS), ColonnadeRegressor(learner="linear", protocol="stacking")
    with pytest.raises(InputError, match="clocks"):
        model.fit(X, y)
    assert model.set_params(align="time", skew="10s").fit(X, y).score(X, y) > 0.98
    assert np.abs(model.predict(X).to_numpy() - Y).max() < 0.5
    exact = {
        "north": X["north"].set_axis(HOURS.tz_convert("Asia/Tokyo")),
        "south": X["south"].set_axis(HOURS),
    }
    assert model.set_params(align=None, skew=None).fit(exact, y).score(exact, y) > 0.98


def long_log(times=(HOURS,) * 3, quantities=False):
    write("labels.csv", HOURS, y=Y)
    readings = zip(("attic", "Yard", "cellar"), "abc", (A, B, C), times, strict=True)
    parts = [
        pd.DataFrame({"sensor": sensor, "quantity": name, "reading": values, "time": own.strftime(ISO)})
        for sensor, name, values, own in readings
    ]
    log = pd.concat(parts).sample(frac=1, random_state=0)
    log = log.replace("cellar", "yard") if quantities else log.drop(columns="quantity")
    log.to_csv("log.csv", index=False)
    return log


@pytest.mark.parametrize(
    ("long", "columns"),
    [
        (
            'agent = "sensor", value = "reading"',
            {"attic": ["reading"], "cellar": ["reading"], "Yard": ["reading"]},
        ),
        ('agent = "Sensor"', {"attic": ["reading"], "cellar": ["reading"], "Yard": ["reading"]}),
        ('column = "sensor", value = "reading"', {"log": ["attic", "cellar", "Yard"]}),
        ('agent = "sensor", column = "quantity", value = "reading"', {"attic": ["a"], "Yard": ["b", "c"]}),
    ],
)
@pytest.mark.parametrize("flags", [[], ["--labels-at", "fusion"], ["--align", "time"]], ids=" ".join)
def test_a_long_log_becomes_agents(inline, long, columns, flags):
    log = long_log((off(1), off(2), off(3)) if "time" in flags else (HOURS,) * 3, "quantity" in long)
    found = inline("run", study(f'file = "log.csv"\nlong = {{ {long} }}'), *flags, "--out", "run", "--json")
    assert is_whole(found) and {agent["name"]: list(agent["columns"]) for agent in found["agents"]} == columns
    assert inline("run", "run/study.toml", "--json")["metrics"] == found["metrics"]
    said = same_in_a_stream(inline, "log.csv", "--ids", "labels.csv")
    assert np.abs(said.prediction - Y).max() < 0.5
    assert len(answers(inline, "log=log.csv")) == len(open_run("run").predict(log)) == ROWS
    assert open_run("run").evaluate(log, pd.Series(Y, HOURS.rename("time"))).value["r2"] > 0.98
    assert (
        inline("export", "run", "--agent", next(iter(columns)), "--rows", "log.csv", "--out", "c", "--json")[
            "vectors"
        ]
        >= ROWS
    )


def test_without_long_such_a_log_is_refused_by_that_name(inline):
    long_log()
    assert (
        "long = {" in (message := inline.refusal("run", study('file = "log.csv"')))
        and "--many" not in message
    )
    for times in ((HOURS,) * 3, (off(1), off(2), off(3))):
        long_log(times)
        assert 'long = { agent = "sensor"' in inline.refusal("run", "study.toml", "--align", "time")


def test_bursts_and_cycles_of_one_sensor_are_no_long_log(inline):
    random, bursts = np.random.default_rng(0), HOURS.repeat(5)
    logs(), write("north.csv", bursts, a=A.repeat(5), state=random.choice(["on", "off"], len(bursts)))
    write("south.csv", HOURS, b=B, c=C, shift=["early", "late", "night"] * (ROWS // 3))
    assert is_whole(inline("run", "study.toml", "--align", "time", "--json"))


def test_a_long_logs_quantities_have_their_own_kinds_and_its_errors_their_lines(inline):
    log = long_log(quantities=True).astype({"reading": object})
    door = log.quantity == "c"
    log.loc[door, "reading"] = np.where(log.reading[door] > 0, "open", "shut")
    log.to_csv("log.csv", index=False)
    study('file = "log.csv"\nlong = { agent = "sensor", column = "quantity", value = "reading" }')
    assert inline("run", "study.toml", "--json")["agents"][1]["columns"] == {"b": "number", "c": "text"}
    row = np.flatnonzero(log.quantity == "b")[50]
    pd.concat([log, log.iloc[[row]].assign(reading=7)]).to_csv("log.csv", index=False)
    assert f"two readings of one quantity for one ID (line {row + 2}, " in inline.refusal("run", "study.toml")
    log.iloc[row, 2] = "1.5 V"
    log.to_csv("log.csv", index=False)
    assert f"column 'b', line {row + 2}: '1.5 V'" in inline.refusal("run", "study.toml")


def test_new_rows_of_a_long_log_may_come_wide_but_not_as_one_column_for_all(inline):
    long_log()
    inline("run", study('file = "log.csv"\nlong = { agent = "sensor" }'), "--out", "run")
    for name, values in (("attic", A), ("yard", B), ("cellar", C)):
        write(f"{name}.csv", HOURS, reading=values)
    said = same_in_a_stream(inline, "attic=attic.csv", "yard=yard.csv", "cellar=cellar.csv")
    assert np.abs(said.prediction - Y).max() < 0.5
    assert "no column 'sensor'" in inline.refusal("predict", "run", "attic.csv", "--out", "out.csv")


def test_ranks_align_at_home_as_one_process_does(cli, inline):
    long_log((off(1), off(2), off(3)))
    flags = [
        study('file = "log.csv"\nlong = { agent = "sensor" }'),
        "--align",
        "time",
        "--labels-at",
        "fusion",
    ]
    local = inline("run", *flags, "--json")
    on_ranks = json.loads(cli("run", *flags, "--out", "run", "--json").stdout)
    assert (on_ranks["metrics"], on_ranks["cost"]) == (local["metrics"], local["cost"])
    batch = answers(inline, "log.csv")
    for stream in ([], ["--stream", "--no-guard"]):
        assert cli("predict", "run", "log.csv", *stream, "--out", "ranks.csv").returncode == 0
        pd.testing.assert_frame_equal(pd.read_csv("ranks.csv"), batch, atol=1e-5, check_dtype=False)
