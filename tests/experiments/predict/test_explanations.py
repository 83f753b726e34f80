"""What comes with an answer: reasons, intervals and word of drift, in batches and in streams."""

from itertools import combinations
from math import comb
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import TESTS

from colonnade import InputError, open_run
from colonnade.cli import dispatch
from colonnade.protocol.predict.reasons import shapley
from colonnade.protocol.session import registry

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
AGENTS = ["a", "b", "c", "useless"]
NOISY_HOLDER = "--label-holder a --label-epsilon 8 --label-range -9,9"
UNCALIBRATED = ("solo", "averaging", "refit", "boost", "trees", "pooled")  # with a linear learner
CHAIRS = ["frugal", "frugal --graph star", "frugal --budget 4kB --predict-bits 24"]


def table(rows, seed, classes=0):
    """The noise is greater where `a` is. With classes, they are ranges of the same target."""
    random = np.random.default_rng(100 + seed)
    X = pd.DataFrame(random.normal(size=(rows, 4)).round(3), columns=[f"{name}_x" for name in AGENTS])
    y = 2 * X["a_x"] + X["b_x"] + X["c_x"] * (1 + X["b_x"] / 2) + random.normal(0, 0.2 + (X["a_x"] > 0))
    names = np.array(["low", "high"] if classes == 2 else ["low", "mid", "high"])
    return X.assign(y=names[np.digitize(y, [0] if classes == 2 else [-1, 1])] if classes else y.round(3))


def cases(quick, exhaustive):
    marked = [pytest.param(own, marks=pytest.mark.exhaustive) for own in exhaustive if own not in quick]
    return pytest.mark.parametrize("method", [*quick, *marked])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Each run is trained once. Returns it, with the number of classes that it took."""
    folder = tmp_path_factory.mktemp("runs")

    def run(method, classes=0):
        protocol, *flags = method.split()
        classes = classes or 2 * ("regression" not in registry.protocol_class(protocol).tasks)
        if not (out := folder / f"{method}-{classes}".replace(" ", "")).exists():
            table(2000, 0, classes).to_csv(file := folder / f"{classes}.csv", index=False)
            study = (
                "--target y --partition prefix --learner linear --no-monitor --test-size 0 --transport local"
            )
            assert (
                dispatch(
                    ["run", str(file), *study.split(), "--protocol", protocol, *flags, "--out", str(out)]
                )
                == 0
            )
        return open_run(out), classes

    return run


def worth(answers, whole):
    if "probability_low" not in answers:
        return answers["prediction"].to_numpy()
    shares = answers.filter(like="probability_").rename(
        columns=lambda name: name.removeprefix("probability_")
    )
    named = whole["prediction"] if len(shares.columns) > 2 else [shares.columns[1]] * len(shares)
    return shares.to_numpy()[np.arange(len(shares)), shares.columns.get_indexer(named)]


@pytest.mark.parametrize("classes", [0, pytest.param(2, marks=pytest.mark.exhaustive), 3])
@cases(
    ["stacking", "frugal"],
    [
        *(name for name in registry.NAMES if name != "solo"),
        *CHAIRS,
        "frugal --budget 130",
        "stacking --predict-bits 24",
        "stacking --set meta=learner",
        "icoa --graph chain",
        "crowd --synthetic",
    ],
)
def test_reasons_are_the_shapley_values_of_what_each_team_would_answer(trained, method, classes):
    run, classes = trained(method, classes)
    new = table(40, 1, classes)
    whole = run.predict(new, reasons=True)
    plain = run.predict(new)
    pd.testing.assert_frame_equal(whole[plain.columns], plain, atol=1e-6)
    assert whole.filter(like="reason_").sum(axis=1).to_numpy() == pytest.approx(
        worth(whole, whole), abs=1e-12
    )
    asked = whole["contributors"][0].split(";")
    teams = [team for size in range(1, len(asked) + 1) for team in combinations(asked, size)]
    worths = {
        frozenset(team): worth(run.predict(new, without=set(AGENTS) - set(team)), whole) for team in teams
    }
    worths[frozenset()] = whole["reason_base"].to_numpy()
    for name in AGENTS:
        others = [team for team in worths if name not in team and name in asked]
        gains = [(worths[team | {name}] - worths[team]) / comb(len(asked) - 1, len(team)) for team in others]
        assert whole[f"reason_{name}"].to_numpy() == pytest.approx(sum(gains) / len(asked), abs=1e-4)


@cases(["icoa", "frugal"], ["stacking", "graded-crowd", *CHAIRS])
def test_a_useless_agent_gets_next_to_nothing(trained, method):
    run, classes = trained(method)
    sizes = run.predict(table(500, 1, classes), reasons=True).filter(like="reason_").abs().mean()
    assert sizes["reason_useless"] < 0.05 * sizes["reason_a"]


def test_the_base_is_the_answer_of_nobody_and_an_absent_agent_has_no_share(trained):
    run, _ = trained("frugal")
    answers = run.predict(table(5, 1), reasons=True, without="a")
    assert answers["reason_base"].to_numpy() == pytest.approx(table(2000, 0)["y"].mean())
    assert not answers["reason_a"].any() and answers["reason_b"].all()


def test_sampled_reasons_add_up_and_are_near_the_exact_ones():
    random, count = np.random.default_rng(0), 12
    parts, pairs = random.normal(size=(count, 30)), random.normal(size=(count, count, 30)) / 10

    def value(team):
        return np.tanh(parts[team].sum(axis=0) / 3) + pairs[np.ix_(team, team)].sum(axis=(0, 1))

    found = shapley(list(range(count)), value, value(list(range(count))))
    worths = {
        team: value(list(team)) for size in range(count + 1) for team in combinations(range(count), size)
    }
    exact = sum(
        (worths[tuple(sorted((0, *team)))] - own) / comb(count - 1, len(team)) / count
        for team, own in worths.items()
        if 0 not in team
    )
    assert found.sum(axis=1) == pytest.approx(value(list(range(count))))
    assert np.std(found[:, 0] - exact) < 0.1 * np.std(exact)


def test_only_a_chair_pays_for_reasons_and_intervals(trained, inline):
    table(1000, 1).to_csv("new.csv", index=False)

    def cost(method, *flags):
        path = trained(method)[0].path
        inline._capsys.readouterr()
        return inline("predict", path, "new.csv", "--out", "out.csv", "--json", *flags)["bytes"]

    for method in ("stacking", "frugal --graph star"):
        assert cost(method, "--reasons", "--interval", 0.9) == cost(method)
    plain = cost(limited := CHAIRS[2])["predict"]
    assert cost(limited, "--reasons")["predict"] == plain + 6 + 4 * 4 * 1000
    assert plain < cost(limited, "--interval", 0.9)["predict"] < plain + 1000
    lossy = ("predict", trained(limited)[0].path, "new.csv", "--out", "out.csv", "--fault", "loss:0.6")
    assert "past --predict-bits 24" in inline.refusal(*lossy)
    assert "past --predict-bits 24" in inline.refusal(*lossy, "--interval", 0.9)


@cases(
    ["frugal", "icoa"],
    [*CHAIRS, "graded-crowd", "trees --calibration 0.2", f"frugal {NOISY_HOLDER} --calibration 0.2"],
)
def test_a_stream_explains_as_a_batch_does(trained, method):
    run, classes = trained(method)
    new, wanted = table(12, 1, classes).rename_axis("id"), {"reasons": True, "interval": 0.8, "guard": False}
    lacking = [[], ["a"], ["b"], ["a", "b"]] * 3
    with run.stream(**wanted) as stream:
        for at, absent in enumerate(lacking):
            row = {name: new.iloc[at] for name in AGENTS if name not in absent}
            batch = run.predict(new[at : at + 1], without=absent, **wanted).iloc[0].to_dict()
            said = stream.predict(row)
            assert {name: said[name] for name in batch} == pytest.approx(batch, abs=1e-5)


def test_reasons_count_the_label_holder_s_own_model(trained):
    for protocol in ("stacking", "frugal"):
        run, _ = trained(f"{protocol} {NOISY_HOLDER}")
        answers = run.predict(new := table(200, 1), reasons=True)
        assert answers.filter(like="reason_").sum(axis=1).to_numpy() == pytest.approx(answers["prediction"])
        assert np.corrcoef(answers["reason_a"], new["a_x"])[0, 1] > 0.95


@pytest.mark.parametrize("classes", [0, 3])
@cases(
    ["icoa", "frugal", "averaging --calibration 0.3"],
    [
        *(f"{name} --calibration 0.3" if name in UNCALIBRATED else name for name in registry.NAMES),
        *CHAIRS,
        "stacking --predict-bits 24",
        "stacking --set meta=learner",
        "boost --set full_strength=true",
        "icoa --alpha 10 --budget 30kB --calibration 0.3",
        "frugal --masked --calibration 0.3",
        "frugal --labels-at fusion --budget 10kB",
        f"stacking {NOISY_HOLDER} --calibration 0.3",
    ],
)
def test_intervals_cover_with_every_agent_and_without_any_one(trained, method, classes):
    run, classes = trained(method.replace(" --label-range -9,9", "") if classes else method, classes)
    new = table(4000, 1, classes)
    whole = run.evaluate(new, interval=0.9)["value"]
    assert 0.87 <= whole["coverage"] <= (1 if classes else 0.93)
    for name in AGENTS:
        fewer = run.evaluate(new, interval=0.9, without=name)["value"]
        assert fewer["coverage"] >= 0.85
        assert name != "a" or fewer["width"] > whole["width"]


@cases(["icoa", "frugal"], CHAIRS)
def test_an_interval_is_wider_where_the_row_is_harder_and_no_wider_on_average(trained, method):
    answers = trained(method)[0].predict(new := table(4000, 1), interval=0.9)
    widths = answers["upper"] - answers["lower"]
    assert answers["prediction"].between(answers["lower"], answers["upper"]).all()
    assert widths[new["a_x"] > 0.5].mean() > 1.4 * widths[new["a_x"] < -0.5].mean()
    assert widths.mean() < 2 * np.quantile(abs(answers["prediction"] - new["y"]), 0.9)


def test_calibration_keeps_rows_from_the_protocol_and_counts_their_answers(trained):
    plain, kept = (trained(method)[0].summary for method in ("averaging", "averaging --calibration 0.3"))
    assert kept["calibration_rows"] == 600 and kept["cost"] - plain["cost"] > 4 * 4 * 600
    assert trained("icoa --alpha 10 --budget 30kB --calibration 0.3")[0].summary["cost"] <= 30_000


def test_evaluate_tabulates_calibration(trained, inline):
    path = trained("graded-crowd")[0].path
    inline._capsys.readouterr()
    table(2000, 1, 2).to_csv("new.csv", index=False)
    found = inline("evaluate", path, "new.csv", "--interval", 0.95, "--json")
    inline("predict", path, "new.csv", "--interval", 0.95, "--out", "out.csv")
    sets = pd.read_csv("out.csv")["plausible"].str.split(";")
    assert found["coverage"] == np.mean(
        [y in own for y, own in zip(table(2000, 1, 2)["y"], sets, strict=True)]
    )
    assert found["width"] == sets.map(len).mean() > 1
    bins = pd.DataFrame(found["calibration"])
    assert bins["rows"].sum() == 2000 and (abs(bins["predicted"] - bins["observed"]) < 0.1).all()
    assert "observed" in inline("evaluate", path, "new.csv", "--interval", 0.95, "--stream")


def test_what_cannot_be_had_is_refused_with_the_reason(trained):
    def refusal(method, stream=False, **wanted):
        run = trained(method)[0]
        with pytest.raises(InputError) as caught:
            run.stream(**wanted) if stream else run.predict(table(5, 1), **wanted)
        return str(caught.value)

    for method in ("averaging", "frugal --budget 130", f"frugal {NOISY_HOLDER}"):
        assert "--calibration 0.1" in refusal(method, interval=0.9)
        assert "--calibration 0.1" in refusal(method, stream=True, interval=0.9)
    assert "--masked" in refusal("averaging --masked", reasons=True)
    with pytest.raises(InputError, match="again without it"):
        trained("averaging --masked --calibration 0.2 --fault crash:b:1")
    assert "such as 0.9, not 90" in refusal("icoa", interval=90)
    assert "too few for --interval 0.9999" in refusal("icoa", interval=0.9999)
    assert "--no-silence" in refusal("icoa", stream=True, interval=0.9, predict_bits=60)


@pytest.mark.parametrize(
    "folder", sorted(TESTS.glob("stored/format-3/*/summary.json")), ids=lambda at: at.parent.name
)
def test_an_earlier_release_s_model_has_no_intervals_and_says_so(folder, inline):
    assert "--calibration" in inline.refusal(
        "predict", folder.parent, "new.csv", "--interval", 0.9, "--out", "o.csv"
    )


@pytest.mark.parametrize(
    "file", sorted(TESTS.glob("stored/format-4/*.explained.csv")), ids=lambda at: at.name
)
def test_a_stored_model_explains_as_it_did(file, inline):
    run = file.with_name(file.name.partition(".")[0])
    inline("predict", run, file.with_name("new.csv"), "--reasons", "--interval", 0.8, "--out", "o.csv")
    pd.testing.assert_frame_equal(pd.read_csv("o.csv"), pd.read_csv(file), atol=1e-4)


def drift(inline, run, rows, *flags):
    inline._capsys.readouterr()
    rows.to_csv("new.csv", index=False)
    return inline("predict", run.path, "new.csv", "--out", "out.csv", "--json", *flags)["drift"]


@cases(
    ["icoa", "frugal"],
    [
        *(name for name in registry.NAMES if name not in ("solo", "averaging", "trees")),
        *CHAIRS,
        "averaging --guard",
    ],
)
def test_drift_names_the_agent_and_the_row_and_changes_no_answer(trained, inline, method):
    run, classes = trained(method)
    assert drift(inline, run, table(5000, 1, classes)) == []
    new = table(500, 2, classes)
    new.loc[300:, "b_x"] += 2
    (found,) = drift(inline, run, new)
    assert found["name"] == "b" and 280 <= found["from_row"] <= 320
    answers = pd.read_csv("out.csv")
    assert drift(inline, run, new, "--stream", "--no-guard") == [found]
    noted = next(line for line in inline.stderr.splitlines() if "drift" in line)
    assert (
        int(noted.split()[2].rstrip(":")) <= (490 if method in ("refit", "crowd") else 400)
        and f"from row {found['from_row']}, what b sends" in noted
    )
    assert drift(inline, run, new[400:410]) == []
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), answers[400:410].reset_index(drop=True))


@cases(["icoa", "frugal"], ["stacking", "graded-crowd", *CHAIRS])
def test_a_feed_that_freezes_at_a_usual_value_has_drifted(trained, inline, method):
    run, classes = trained(method)
    new = table(300, 2, classes)
    new.loc[200:, "a_x"] = 0.1
    (found,) = drift(inline, run, new)
    assert found["name"] == "a" and 190 <= found["from_row"] <= 202


def test_drift_counts_bad_rows_and_sees_noise(trained, inline):
    run, new = trained("icoa")[0], table(600, 2)
    new.loc[300:, "c_x"] *= 3
    (found,) = drift(inline, run, new)
    assert found["name"] == "c"
    spoilt = pd.concat([new[:3].assign(a_x="?!"), new]).to_csv(index=False).replace("?!,", "1,2,", 2)
    Path("spoilt.csv").write_text(spoilt)
    facts = inline("predict", run.path, "spoilt.csv", "--stream", "--no-guard", "--out", "o.csv", "--json")
    assert facts["bad_rows"] == 3 and abs(facts["drift"][0]["from_row"] - found["from_row"] - 3) <= 10


def test_sound_rows_that_resemble_drift_raise_no_alarm(trained, inline):
    new = table(2000, 1)
    assert drift(inline, trained("icoa")[0], pd.concat([new.nlargest(1, "a_x")] * 500)) == []
    level = np.sin(np.arange(6000) / 60) + np.sin(np.arange(6000) / 170)
    noise = np.random.default_rng(0).normal(0, 0.1, (6000, 5))
    seasons = pd.DataFrame(level[:, None] + noise, columns=[*"abcd", "y"]).round(3)
    for earlier, later in [
        (seasons[:3000], seasons[3000:]),
        (new.sort_values("y"), table(2000, 2).sort_values("y")),
    ]:
        earlier.to_csv("t.csv", index=False)
        inline(
            "run",
            "t.csv",
            "--target",
            "y",
            "--agents",
            4,
            "--learner",
            "linear",
            "--out",
            "run",
            "--overwrite",
        )
        assert drift(inline, open_run("run"), later) == []


@pytest.mark.exhaustive
def test_the_gas_sensors_drift_is_noted_before_the_error_doubles(inline, shared_table):
    rows = pd.read_csv(shared_table("gas_drift"))
    early, late = (part.drop(columns="batch") for _, part in rows.groupby(rows["batch"] > 3))
    early.to_csv("t.csv", index=False)
    summary = inline("run", "t.csv", "--target", "gas", "--partition", "prefix", "--out", "run", "--json")
    wrong = (open_run("run").predict(late)["prediction"] != late["gas"]).to_numpy()
    doubled = np.argmax(pd.Series(wrong).rolling(50).sum() > 50 * 2 * max(summary["test_error"], 0.02))
    assert drift(inline, open_run("run"), late[:doubled])
