"""Streams: the batch's answers a row at a time, silence, bad rows, failing agents, and real ranks."""

import json
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import TESTS, command_line
from outside_count import counted_launch
from samples import houses, predictions, rows_of, write_parties

from colonnade import FUSION, InputError, Kind, check_protocol
from colonnade.cli import dispatch
from colonnade.experiments.predict.python import open_run
from colonnade.protocol.predict.silence import _encoded
from colonnade.protocol.rivals.baselines import Averaging
from colonnade.protocol.session import registry
from colonnade.protocol.wire import Integers, frames

STORED = sorted(path.parent for path in (TESTS / "stored").glob("format-?/*/summary.json"))
FILES = ("bank=p/bank.csv", "shop=p/shop.csv", "town=p/town.csv")
NOISY_HOLDER = "--label-holder agent1 --label-epsilon 4 --label-range -3,3"
TRAINED_ON = 300
FIRST_ROUND = 2  # rows, within which a limit of about half the cost has paid for a frame from every agent


def exhaustive(value):
    return pytest.param(value, marks=pytest.mark.exhaustive)


def sensors(rows, classes=False):
    """Four sensors of one quantity, which wanders slowly."""
    random, time = np.random.default_rng(100), np.arange(rows)
    level = np.sin(time / 17) + np.sin(time / 41)
    table = pd.DataFrame({name: level + random.normal(0, 0.05, rows) for name in "abcd"}).round(4)
    y = (level + random.normal(0, 0.2, rows)).round(4)
    return table.assign(t=time, y=np.where(y > 0, "high", "low") if classes else y)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Each run is trained once."""
    folder = tmp_path_factory.mktemp("runs")

    def run(protocol="stacking", *flags):
        out = folder / "-".join([protocol, *flags]).replace(":", "")
        if not out.exists():
            classes = "regression" not in registry.protocol_class(protocol).tasks
            sensors(TRAINED_ON, classes).to_csv(table := folder / f"{classes}.csv", index=False)
            study = ["--target", "y", "--id", "t", "--agents", "4", "--learner", "linear", "--no-monitor"]
            study += ["--protocol", protocol, "--test-size", "0", "--transport", "local", *flags]
            assert dispatch(["run", str(table), *study, "--out", str(out)]) == 0
        return out

    return run


@pytest.fixture
def new(inline, trained, capsys):
    """Writes so many later rows to new.csv, and returns a function that streams them."""

    def write(rows, protocol="stacking", *training):
        run = trained(protocol, *training)
        capsys.readouterr()
        sensors(TRAINED_ON + rows)[TRAINED_ON:].to_csv("new.csv", index=False)

        def stream(*flags, file="new.csv", mode=("--stream",)):
            facts = inline("predict", run, file, *mode, *flags, "--out", "out.csv", "--json")
            return pd.read_csv("out.csv"), facts

        return stream

    return write


def same(first, second):
    pd.testing.assert_frame_equal(first, second, rtol=1e-5, atol=1e-6)


def cases(*quick):
    """Every protocol, and the runs that predict in some other way. All but the `quick` are exhaustive."""
    others = [
        "averaging --masked",
        "frugal --masked",
        "averaging --graph chain",
        "stacking --predict-bits 16",
    ]
    others += ["frugal --predict-bits 24", "boost --fault crash:agent2:1"]
    others += [f"{name} {NOISY_HOLDER}" for name in ("stacking", "frugal")]
    return [
        pytest.param(case.split(), id=case, marks=() if case in quick else pytest.mark.exhaustive)
        for case in (*registry.NAMES, *others)
    ]


@pytest.mark.parametrize("case", cases("frugal", "averaging --masked", "stacking --predict-bits 16"))
def test_every_protocol_gives_the_batchs_answers_and_keeps_a_budget_by_silence(new, case):
    stream = new(40, *case)
    gaps = pd.read_csv("new.csv")
    gaps.loc[3:5, "a"] = gaps.loc[5:6, "c"] = None
    gaps[:10].to_csv("gaps.csv", index=False)
    batch = stream(file="gaps.csv", mode=())[0]
    same(stream("--no-guard", "--no-silence", file="gaps.csv")[0][batch.columns], batch)
    if "--masked" not in case:
        bits = max(stream("--no-silence", file="gaps.csv")[1]["predict_bits"] / 2, 24)
        answers, facts = stream("--predict-bits", bits)
        assert facts["predict_bits"] <= bits
        assert answers["prediction"].notna().all()


@pytest.mark.parametrize("case", cases("frugal", "averaging --graph chain"))
def test_every_row_is_answered_on_a_failing_network(new, case):
    stream = new(12, *case)
    faults = ("--fault", "offline:0.15", "--fault", "slow:agent3:500", "--fault", "crash:agent1:8")
    healthy, _ = stream(mode=())
    for more in [("--patience", 1), *[("--patience", 1, "--predict-bits", 60)] * ("--masked" not in case)]:
        answers, _ = stream(*faults, "--graph", "tree:2", *more)
        assert len(answers) == 12 and answers["prediction"].notna().all()
        # The labels' mean would be an answer too. These are from agents, and near a healthy batch's.
        teams = answers["contributors"].fillna("")
        heard, column = teams != "", "probability_high" if "probability_high" in answers else "prediction"
        assert heard.sum() >= 6
        assert (answers[column] - healthy[column])[heard].abs().mean() < 0.15
        assert answers[column][heard].nunique() > 1
        if "--predict-bits" not in more:  # under silence an agent's last values stand in
            assert not teams.str.contains("agent3").any() and not teams[8:].str.contains("agent1").any()


def test_a_large_team_is_told_only_who_came_or_went(inline):
    table = pd.DataFrame(np.random.default_rng(100).normal(size=(60, 20))).add_prefix("x")
    table.assign(y=table.sum(axis=1)).to_csv("t.csv", index=False)
    flags = ("--agents", 20, "--protocol", "splitnet", "--rounds", 1, "--no-monitor")
    inline("run", "t.csv", "--target", "y", *flags, "--out", "run")
    table[:5].mask(np.eye(5, 20, dtype=bool)).to_csv("new.csv", index=False)
    inline("predict", "run", "new.csv", "--out", "batch.csv")
    inline("predict", "run", "new.csv", "--stream", "--no-guard", "--out", "stream.csv")
    same(pd.read_csv("stream.csv"), pd.read_csv("batch.csv"))


def test_a_thin_budget_asks_only_the_most_telling_agents(inline):
    random = np.random.default_rng(100)
    table = pd.DataFrame(random.normal(size=(200, 12))).ewm(span=30).mean().add_prefix("x")
    table.assign(y=table["x3"] + table["x10"] + random.normal(0, 0.01, 200)).to_csv("t.csv", index=False)
    flags = ("--agents", 12, "--learner", "linear", "--protocol", "stacking", "--no-monitor")
    inline("run", "t.csv", "--target", "y", *flags, "--out", "run")
    table[:4].to_csv("new.csv", index=False)
    inline("predict", "run", "new.csv", "--stream", "--predict-bits", 48, "--out", "out.csv")
    asked = rows_of("out.csv")[-1]["contributors"].split(";")  # the first rows pay for one after another
    assert len(asked) == 4 and {"agent4", "agent11"} <= set(asked)
    assert "only 4 of the 12 agents" in inline.stderr


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_stored_runs_of_every_format_stream_as_they_predicted(inline, stored, monkeypatch):
    monkeypatch.syspath_prepend(TESTS / "stored" / "format-1")
    flags = ("--stream", "--no-silence", "--out", "p.csv", "--trust", "capped:Cap")
    inline("predict", stored, stored.parent / "new.csv", *flags)
    for row, expected in zip(rows_of("p.csv"), rows_of(stored.with_suffix(".csv")), strict=True):
        for name, cell in expected.items():
            assert row[name] == cell or float(row[name]) == pytest.approx(float(cell), rel=1e-5)


def test_silence_costs_little_error_and_no_answer_depends_on_a_later_row(new):
    stream = new(200)
    truth = pd.read_csv("new.csv")["y"]
    (loud, full), (quiet, facts) = stream(), stream("--predict-bits", 40)
    assert facts["predict_bits"] <= 40 < full["predict_bits"] / 4
    assert np.std(quiet["prediction"] - truth) < 1.15 * np.std(loud["prediction"] - truth)
    assert not facts["notes"]
    pd.read_csv("new.csv")[:57].to_csv("cut.csv", index=False)
    assert stream("--predict-bits", 40, file="cut.csv")[0].equals(quiet[:57])

    pd.read_csv("new.csv").sample(100, random_state=0).to_csv("shuffled.csv", index=False)
    assert "silence kept back" in stream("--predict-bits", 24, file="shuffled.csv")[1]["notes"][0]


@pytest.mark.parametrize(
    ("protocol", "bits"), [("stacking", 64), pytest.param("splitnet", 320, marks=pytest.mark.exhaustive)]
)
def test_a_dead_agent_is_told_from_a_silent_one_within_the_stated_rows(new, inline, protocol, bits):
    stream, crash = new(60, protocol), ("--fault", "crash:agent2:10")
    answers, facts = stream("--predict-bits", bits, *crash)
    counted = answers["contributors"].str.contains("agent2")
    assert counted[FIRST_ROUND:11].all() and not counted[10 + facts["silent_rows"] :].any()
    assert answers["contributors"][FIRST_ROUND:].str.contains("agent1;.*agent3;agent4").all()
    assert "agent2 has not been heard for 32 rows" in inline.stderr
    # With no silence, its first missing answer shows it.
    assert stream(*crash)[0]["contributors"].str.contains("agent2").tolist() == [True] * 10 + [False] * 50


def test_a_dead_agent_is_found_where_each_can_speak_only_seldom(new, inline):
    answers, facts = new(100, "splitnet")("--predict-bits", 64, "--fault", "crash:agent2:10")
    counted = answers["contributors"].str.contains("agent2")
    assert counted[:11].any() and 10 + facts["silent_rows"] < 100
    assert not counted[10 + facts["silent_rows"] :].any()
    assert f"agent2 has not been heard for {facts['silent_rows']} rows" in inline.stderr


def test_a_dead_chair_is_replaced_under_a_limit(new, trained):
    chair = json.loads((trained("frugal") / "summary.json").read_text())["chair"]
    answers, facts = new(100, "frugal")("--predict-bits", 64, "--fault", f"crash:agent{chair}:10")
    late = slice(20 + facts["silent_rows"], None)
    assert not answers["contributors"][late].str.contains(f"agent{chair}").any()
    assert np.std((answers["prediction"] - pd.read_csv("new.csv")["y"])[late]) < 0.3
    assert facts["predict_bits"] <= 64


@pytest.mark.parametrize("protocol", ["stacking", "frugal"])
def test_an_old_value_does_not_stand_in_for_rows_in_no_order(new, protocol):
    stream = new(400, protocol)
    (table := pd.read_csv("new.csv").sample(frac=1, random_state=0)).to_csv("new.csv", index=False)
    assert (
        np.var(stream("--predict-bits", 12)[0]["prediction"] - table["y"].to_numpy()) < 0.9 * table["y"].var()
    )


@pytest.mark.parametrize("case", cases("frugal --predict-bits 24", "frugal --masked"))
def test_a_stream_gives_the_batchs_answers_unasked_and_says_what_a_row_costs(new, inline, case):
    stream = new(20, *case)
    batch, (answers, facts) = stream(mode=())[0], stream()
    same(answers[batch.columns], batch)
    assert inline.stderr.startswith(f"note: a row costs about {facts['row_bits']:,} bits")
    assert facts["row_bits"] == pytest.approx(facts["predict_bits"], rel=0.25)


def test_a_masked_stream_is_refused_a_limit_that_it_might_pass(new, trained, inline):
    stream = new(40, "frugal", "--masked")
    gaps = pd.read_csv("new.csv")
    gaps.loc[::2, "a"] = None
    gaps.to_csv("new.csv", index=False)
    refusal = inline.refusal(
        "predict", trained("frugal", "--masked"), "new.csv", "--stream", "--predict-bits", 99
    )
    answers, facts = stream("--predict-bits", least := int(refusal.split()[-1]))
    assert answers.equals(stream()[0]) and least / 2 < facts["predict_bits"] <= least


def test_the_size_of_a_masked_frame_does_not_depend_on_its_mask():
    sizes = {len(frames.pack_short(1, _encoded(np.array([at]), Integers(2**15), True))) for at in (3, 30_000)}
    assert len(sizes) == 1


def test_notes_are_written_when_they_arise(trained):
    rows = sensors(3).to_dict("records")
    with open_run(trained()).stream() as stream:
        stream.predict(rows[0])
        with pytest.warns(UserWarning, match="far outside the training range in column 'b'"):
            stream.predict(rows[1] | {"b": 1e6})
        stream.predict(rows[1] | {"b": 2e6})  # and only once
        with pytest.warns(UserWarning, match="row 4: 1 row.* no agent to answer"):
            stream.predict(dict.fromkeys("abcd"))
        with pytest.warns(UserWarning, match="2 of 4 row|no agent to answer"):
            stream.close()


def test_heartbeats_are_counted(new):
    _, facts = new(70, "solo")()
    asked, spare = 70 * (2 + 4), 3 * (3 + 2 * 2)  # each of three is told once, and heard on two rows
    assert facts["bytes"]["predict"] == asked + spare


def test_the_network_sets_each_answers_latency_and_patience_bounds_it(new):
    stream, link = new(6), ("--link", "8kbit/s,10ms")
    plain, (chain, facts) = stream()[0], stream("--graph", "chain", *link)
    same(chain.drop(columns="latency"), plain)
    assert chain["latency"].tolist() == pytest.approx([4 * (0.010 + 0.006)] * 6)  # the last agent's hops
    assert facts["network"]["hop_bytes"] == 6 * 6 * (1 + 2 + 3 + 4)
    lossy, counted = stream("--graph", "chain", "--fault", "loss:0.3", *link)
    assert lossy["latency"].mean() > chain["latency"].mean() and counted["network"]["retries"] > 0

    slow = ("--fault", "slow:agent4:100", *link)
    waiting, hurried = stream(*slow)[0], stream(*slow, "--patience", 0.1)[0]
    assert waiting["latency"].min() > 3 * hurried["latency"].max()
    same(hurried.drop(columns="latency"), stream("--without", "agent4")[0])
    batch, facts = stream("--graph", "chain", "--fault", "crash:agent1:2", *link, mode=())
    assert batch["contributors"].str.contains("agent1").sum() == 2 and facts["network"]["virtual_seconds"] > 0


def test_a_stuck_sensor_is_set_aside_and_named_unless_the_guard_is_off(new, inline):
    stream, stuck = new(40), ("--fault", "stuck:agent3:50")
    guarded, facts = stream(*stuck)
    assert "set agent3 aside" in facts["notes"][0] and "the guard has set agent3 aside" in inline.stderr
    without = stream("--without", "agent3")[0]
    same(guarded[3:], without[3:])  # one row is no lasting evidence
    same(without, stream(*stuck, "--guard", mode=())[0])
    same(stream(*stuck, "--no-guard")[0], broken := stream(*stuck, mode=())[0])
    assert (broken["prediction"] - without["prediction"]).abs().min() > 1


def test_a_bad_row_gets_a_message_and_an_empty_answer(new, inline):
    stream = new(6)
    sound, lines = stream()[0], Path("new.csv").read_text().splitlines()
    lines[1], lines[4] = "1,2", "warm" + lines[4][lines[4].index(",") :]
    Path("bad.csv").write_text("\n".join(lines))
    answers, facts = stream(file="bad.csv")
    assert answers["prediction"].isna().tolist() == [True, False, False, True, False, False]
    assert answers["prediction"].dropna().equals(sound["prediction"].drop([0, 3]))
    assert (facts["bad_rows"], answers["t"][3]) == (2, sound["t"][3])
    assert all(words in inline.stderr for words in ("line 2: '1,2' has 2 cell", "line 5", "'warm'"))
    Path("none.csv").write_text(lines[0])
    assert stream(file="none.csv")[0].empty


def test_parties_files_are_matched_as_they_come(inline):
    inline("run", write_parties(Path("p")), "--out", "run")
    kept = {"bank": slice(12), "shop": slice(3, 12), "town": slice(0, 12, 2)}
    write_parties(Path("p"), lambda name, frame: frame[kept.get(name, slice(12))])
    Path("wanted.csv").write_text("id\n002\n007\n099\n")
    for flags in [(), ("--ids", "wanted.csv")]:
        inline("predict", "run", *FILES, *flags, "--out", "batch.csv")
        facts = inline("predict", "run", *FILES, *flags, "--stream", "--out", "stream.csv", "--json")
        same(pd.read_csv("stream.csv"), pd.read_csv("batch.csv"))
        assert bool(facts["alignment_bytes"]) != bool(flags)
    stream = ("predict", "run", *FILES, "--stream", "--out", "stream.csv")
    assert "p/town.csv ends after 6" in inline.refusal(*stream, "--align", "order")
    assert "--ids" in inline.refusal(*stream, "--align", "psi")
    write_parties(Path("p"), lambda name, frame: frame[::-1] if name == "shop" else frame)
    assert "those of p/shop.csv do not rise" in inline.refusal(*stream)


def test_evaluate_gives_the_error_over_time(new, trained, inline):
    answers = new(120)()[0]
    table = pd.read_csv("new.csv")
    table.loc[90:, "y"] += 1
    table.to_csv("new.csv", index=False)
    found = inline("evaluate", trained(), "new.csv", "--stream", "--window", 30, "--json")
    errors = np.square(answers["prediction"] - table["y"]).to_numpy().reshape(4, 30).mean(axis=1)
    assert [window["metrics"]["mse"] for window in found["over_time"]] == pytest.approx(errors)
    assert found["metrics"]["mse"] == pytest.approx(errors.mean())
    assert "train again" in found["notes"][0]


def test_without_monitoring_the_answers_are_the_same_and_nothing_else_is_sent(new):
    stream = new(5)
    for mode, markers in [((), 0), (("--stream",), 4)]:  # a byte tells each agent that the stream has ended
        (answers, facts), (quiet, less) = stream(mode=mode), stream("--no-monitor", mode=mode)
        assert answers.equals(quiet)
        total = facts["bytes"]["setup"] + facts["bytes"]["predict"] + markers
        assert less["bytes"] == facts["bytes"] | {"monitor": markers, "total": total}


def test_a_stream_in_python_takes_rows_of_any_shape(inline):
    inline("run", write_parties(Path("p")), "--out", "run")
    (table := houses()[:4]).to_csv("new.csv", index=False)
    inline("predict", "run", "new.csv", "--out", "all.csv")
    inline("predict", "run", "new.csv", "--without", "town", "--out", "some.csv")
    with open_run("run").stream() as stream:
        rows = [
            table.iloc[0],
            table.iloc[1].to_dict(),
            table[2:3],
            {"bank": table.iloc[3], "shop": table[3:]},
        ]
        said = [stream.predict(row)["prediction"] for row in rows]
        assert said == pytest.approx([*predictions("all.csv")[:3], predictions("some.csv")[3]])
        with pytest.warns(UserWarning, match="row 5.*'income'"):
            assert stream.predict({"visits": 1, "colour": "red", "area": 1})["prediction"] is None
        with pytest.raises(InputError, match="one row at a time"):
            stream.predict(table)
        with pytest.warns(UserWarning, match="1 bad row|town lacks 1"):
            assert stream.close()["rows"] == 5
    with pytest.raises(InputError, match="closed"):
        stream.predict(rows[0])
    with pytest.raises(InputError, match="no agent 'mall'"):
        open_run("run").stream(without="mall")


@pytest.mark.parametrize(
    "conditions", [{}, exhaustive({"graph": "chain", "fault": "loss:0.1"})], ids=["plain", "timed"]
)
def test_memory_does_not_grow_with_the_rows(trained, conditions):
    rows, held = sensors(160).to_dict("records"), []
    with open_run(trained()).stream(predict_bits=64, **conditions) as stream:
        tracemalloc.start()
        for number, row in enumerate(rows, 1):
            stream.predict(row)
            held += [tracemalloc.get_traced_memory()[0]] * (number % 80 == 0)
        tracemalloc.stop()
    assert held[1] - held[0] < 80 * 200  # a list of one row's frames would take 2,000 bytes


class LooksBack(Averaging):
    """Mixes each row's output with the one before."""

    kinds = (Kind("smoothed", "up"),)
    tasks = ("regression",)

    async def predict_agent(self, me, model):
        outputs = me.outputs(model)
        me.send(FUSION, self.kinds[0], 0.9 * outputs + 0.1 * np.r_[outputs[:1], outputs[:-1]])

    async def predict_fusion(self, me, model):
        return (await me.gather(self.kinds[0])).mean(axis=0)


def test_check_protocol_catches_a_batch_that_depends_on_its_order():
    with pytest.raises(AssertionError, match="order"):
        check_protocol(LooksBack, rows=60)


@pytest.mark.mpi
def test_ranks_give_the_same_answers_and_the_ledger_is_what_mpi_carried(new, trained):
    flags = ("--predict-bits", 48, "--graph", "chain", "--fault", "loss:0.1", "--fault", "crash:agent4:5")
    answers, facts = new(50, "frugal")(*flags)
    command = ["-m", "colonnade", "predict", trained("frugal"), "new.csv", "--stream", "--out", "mpi.csv"]
    printed, seen = counted_launch(5, [sys.executable, *command, *flags, "--json"])
    assert pd.read_csv("mpi.csv").equals(answers)
    assert json.loads(printed) == facts
    assert sum(size for key, size in seen.items() if key[2] == "bytes") == facts["bytes"]["total"]


@pytest.mark.parametrize("transport", [exhaustive("local"), pytest.param("mpi", marks=pytest.mark.mpi)])
def test_each_row_of_standard_input_is_answered_before_the_next_is_written(inline, transport):
    shutil.copytree(TESTS / "stored" / "format-2" / "stacking", "run")
    header, *rows = (TESTS / "stored" / "format-2" / "new.csv").read_text().splitlines(keepends=True)
    line, environment = command_line("predict", "run", "-", "--stream", "--transport", transport)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(line, env=environment, text=True, bufsize=1, **pipes) as job:
        job.stdin.write(header + rows[0])
        said = [job.stdout.readline(), job.stdout.readline()]
        job.stdin.write("no,row\n")
        assert not job.stdout.readline().strip(",\n")
        for row in rows[1:]:
            job.stdin.write(row)
            said.append(job.stdout.readline())
        assert "standard input, line 3" in job.communicate()[1] and job.returncode == 0
    Path("out.csv").write_text("".join(said))
    assert predictions("out.csv") == pytest.approx(
        predictions(TESTS / "stored" / "format-2" / "stacking.csv")
    )
