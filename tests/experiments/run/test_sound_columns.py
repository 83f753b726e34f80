"""Columns and targets that look odd and are sound, from the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import predictions
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import r2_score

from colonnade import ColonnadeClassifier, ColonnadeRegressor
from colonnade.protocol.session import registry

REGRESSING = [name for name in registry.NAMES if "regression" in registry.protocol_class(name).tasks]
LABELS_APART = ("boost", "frugal", "pooled", "splitnet")  # whose agents start without labels


@pytest.fixture
def run(inline):
    def run(table, *flags):
        table.round(4).to_csv("t.csv", index=False)
        return inline("run", "t.csv", "--target", "y", "--partition", "prefix", *flags, "--json")

    return run


def normal(rows, *columns):
    random = np.random.default_rng(100)
    return random, pd.DataFrame(random.normal(size=(rows, len(columns))), columns=columns)


def orders(rows=1500):
    random, table = normal(rows, "web_x", "ads_x")
    large = np.arange(rows) % 60 == 0
    table["shop_units"] = np.where(large, random.uniform(200, 600, rows), random.uniform(1, 10, rows))
    return table.assign(y=5 * table["shop_units"] + table["web_x"] + random.normal(0, 20, rows))


@pytest.mark.parametrize(
    "flags",
    [
        (),
        ("--learner", "linear"),
        *(("--learner", "linear", "--labels-at", "fusion", "--protocol", name) for name in LABELS_APART),
    ],
    ids=" ".join,
)
def test_large_orders_are_real(run, inline, flags):
    assert run(orders(), *flags, "--out", "run")["metrics"]["r2"] > 0.97
    found = inline("evaluate", "run", "t.csv", "--json")
    assert found["metrics"]["r2"] > 0.97 and not found["notes"]


@pytest.mark.parametrize("flags", [(), ("--labels-at", "fusion", "--protocol", "boost")], ids=" ".join)
def test_errors_are_clipped_though_they_are_many_or_beside_a_real_tail(run, flags):
    table = orders()
    table.loc[7, "shop_units"] = 1e9
    assert run(table, "--learner", "linear", *flags)["metrics"]["r2"] > 0.97

    random, table = normal(1500, "a_x", "b_x")
    table["y"] = table["a_x"] + table["b_x"] + random.normal(0, 0.1, len(table))
    table["a_x"] += 10
    table.loc[::100, "a_x"] *= 100  # slipped decimal points
    assert run(table, "--learner", "linear", *flags)["metrics"]["r2"] > 0.8


def skus(effect=2.0, count=400):
    random, table = normal(8 * count, "a_x")
    sku = random.permutation(len(table)) % count
    y = table["a_x"] + random.normal(0, effect, count)[sku] + random.normal(0, 0.2, len(table))
    return table.assign(b_sku=[f"s{number}" for number in sku], y=y)


@pytest.mark.parametrize("name", sorted({*REGRESSING} - {"solo", "averaging"}))
def test_text_of_many_values_is_used_by_every_protocol(run, inline, name):
    assert run(skus(), "--protocol", name, "--out", "run")["metrics"]["r2"] > 0.9
    pd.read_csv("t.csv")[:20].to_csv("new.csv", index=False)
    inline("predict", "run", "new.csv", "--out", "batch.csv")
    inline("predict", "run", "new.csv", "--stream", "--out", "stream.csv")
    assert predictions("stream.csv") == pytest.approx(predictions("batch.csv"), abs=1e-4)


@pytest.mark.parametrize("name", ["boost", "frugal", "pooled"])
def test_text_of_many_values_needs_no_labels_at_its_agent(run, name):
    assert run(skus(), "--protocol", name, "--labels-at", "fusion")["metrics"]["r2"] > 0.9


def test_text_of_many_values_tells_classes_and_does_no_harm_as_noise(run):
    assert run(skus().assign(y=lambda table: table["y"] > 0))["metrics"]["auc"] > 0.93
    noise = skus(effect=0)
    with_it, without = run(noise)["test_error"], run(noise.assign(b_sku="same"))["test_error"]
    assert with_it < 1.1 * without


@pytest.mark.parametrize("codes", [("K", 1, 2, 3), (0, 1, 2, "3+"), ("PK", "K", *range(1, 13))])
def test_a_few_codes_are_categories(run, codes):
    random, table = normal(400, "a_x")
    grade = random.integers(len(codes), size=len(table))
    table = table.assign(b_grade=np.array(codes, object)[grade], y=table["a_x"] + 3 * (grade % 2))
    summary = run(table, "--learner", "linear")
    assert summary["agents"][1]["columns"] == {"b_grade": "text"} and summary["metrics"]["r2"] > 0.99
    X, y = table.drop(columns="y"), table["y"]
    assert ColonnadeRegressor(2, "linear").fit(X, y).score(X, y) > 0.99
    assert len(ColonnadeClassifier(1, "linear").fit(X[["a_x"]], X["b_grade"].astype(str)).classes_) == len(
        codes
    )


def claims(rows):
    random, X = normal(rows, "a", "b", "c", "d")
    count = random.poisson(np.exp(-1.5 + 0.8 * X["a"] + 0.6 * X["c"]))
    return X, random.gamma(2 * count + 1e-9, 500) * (count > 0)


@pytest.mark.parametrize("name", REGRESSING)
def test_a_claim_is_never_negative(name):
    X, y = claims(8000)
    tweedie = TweedieRegressor(power=1.5, alpha=0)
    model = ColonnadeRegressor(2, tweedie, protocol=name).fit(X[:2000], y[:2000])
    assert model.predict(X).min() >= 0 and model.predict(X, without="agent1").min() >= 0
    if name in ("icoa", "stacking", "boost", "frugal"):
        pooled = r2_score(y[2000:], tweedie.fit(X[:2000], y[:2000]).predict(X[2000:]))
        assert model.score(X[2000:], y[2000:]) > pooled - 0.04


def test_trees_keep_a_target_s_sign_and_a_line_may_cross_zero():
    X = claims(600)[0]
    assert ColonnadeRegressor(2).fit(X, X["a"].clip(0) * X["c"].clip(0)).predict(X).min() == 0
    line = ColonnadeRegressor(2, "linear").fit(X, 10 + X["a"] + X["c"])
    assert line.predict(X.assign(a=-15.0, c=0.0)) == pytest.approx(-5, abs=0.1)


def test_no_row_to_predict_is_taken_for_a_total(run, inline):
    table = normal(60, "a_x", "a_z", "b_x", "b_z")[1]
    run(table.assign(y=table["a_x"], a_firm=["Shell", "Total"] * 30), "--learner", "linear", "--out", "run")
    rows = ["Total,1,1,0,2", "Shell,2,1,1,1", "Shell,1,2,0,1", "Shell,4,4,1,4"]
    Path("new.csv").write_text("\n".join(["a_firm,a_x,a_z,b_x,b_z", *rows]))
    for mode in ((), ("--stream",)):
        inline("predict", "run", "new.csv", *mode, "--out", "out.csv")
        assert predictions("out.csv") == pytest.approx([1, 2, 1, 4], abs=0.1)


def test_a_totals_row_is_answered_and_not_scored(run, inline):
    random, table = normal(60, "a_x", "b_x")
    table = (table + 5).round(2).assign(y=table["a_x"] + 20 + random.normal(0, 0.3, 60)).round(2)
    run(table, "--learner", "linear", "--out", "run")
    pd.concat([table, table.sum().to_frame().T]).round(2).to_csv("summed.csv", index=False)
    facts = inline("predict", "run", "summed.csv", "--out", "out.csv", "--json")
    assert facts["rows"] == 61 and any("line 62 looks like a totals row" in note for note in facts["notes"])
    plain, summed = (inline("evaluate", "run", file, "--json") for file in ("t.csv", "summed.csv"))
    assert summed["metrics"] == pytest.approx(plain["metrics"])


@pytest.mark.parametrize("flags", [(), ("--learner", "linear"), ("--protocol", "frugal")], ids=" ".join)
def test_two_columns_that_add_up_to_the_target_are_named(run, flags):
    random, table = normal(600, "a_x", "a_casual", "b_x", "b_members", "c_x")
    table["y"] = table["a_casual"] + 3 * table["b_members"]
    (note,) = run(table, *flags)["notes"]
    assert "'a_casual' of a with 'b_members' of b gives the target away" in note and "--drop" in note
    assert not run(table.assign(y=table["y"] + random.normal(0, 0.3, 600)), *flags)["notes"]


def test_a_model_that_is_all_but_exact_gets_the_note(run):
    table = normal(600, "a_x", "b_x", "c_x")[1]
    summary = run(
        table.assign(y=table.sum(axis=1)),
        "--learner",
        "linear",
        "--labels-at",
        "fusion",
        "--protocol",
        "pooled",
    )
    assert any("all but exact" in note and "--drop" in note for note in summary["notes"])


def test_no_note_or_error_quotes_a_cell_under_masks(run, inline):
    table = normal(300, "a_x", "b_x", "c_x", "c_z")[1]
    table = table.assign(y=table.sum(axis=1), c_z=np.where(np.arange(300) % 20, table["c_z"], -777))
    table.loc[7, "b_x"] = 123456
    table["a_x"] = table["a_x"].round(4).astype(str).mask(table.index == 3, "(4321)")
    flags = ("--learner", "linear", "--masked", "--protocol", "frugal", "--out", "run")
    notes = run(table, *flags)["notes"]
    assert all(any(f"{name!r}" in note for note in notes) for name in ("a_x", "b_x", "c_z"))
    for mode in ((), ("--stream",)):
        notes += inline("predict", "run", "t.csv", *mode, "--out", "out.csv", "--json")["notes"]
        notes.append(inline.stderr)
    table.loc[9, "a_x"] = "secret"
    table.to_csv("t.csv", index=False)
    notes.append(inline.refusal("predict", "run", "t.csv", "--out", "out.csv"))
    assert not [cell for cell in ("123456", "777", "4321", "secret") if cell in " ".join(notes)]


def test_large_orders_that_are_too_few_for_a_leaf_and_scatter_widely(run):
    random, table = normal(2000, "web_x", "shop_price")
    large = np.arange(2000) % 90 == 0
    table["shop_units"] = np.where(large, random.uniform(500, 700, 2000), random.uniform(1, 10, 2000))
    table["y"] = table["shop_units"] * (3 + table["shop_price"].clip(-1, 1)) + table["web_x"]
    assert run(table)["metrics"]["r2"] > 0.8


def test_a_category_that_was_seen_once_is_used_and_not_called_unseen(run, inline):
    random, table = normal(1500, "web_x")
    sku = random.integers(0, 600, 1500)
    table = table.assign(shop_sku=[f"S{n}" for n in sku], y=table["web_x"] + 3 * random.normal(size=600)[sku])
    run(table, "--learner", "linear", "--test-size", 0, "--out", "run")
    again = table.drop_duplicates("shop_sku", keep=False)
    again.assign(y=again["y"] - 0.99 * again["web_x"], web_x=0.01 * again["web_x"]).to_csv(
        "new.csv", index=False
    )
    found = inline("evaluate", "run", "new.csv", "--json")
    assert found["metrics"]["r2"] > 0.9 and not found["notes"]
