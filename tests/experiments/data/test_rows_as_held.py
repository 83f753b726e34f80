"""Keys of several columns, files in the same order, several rows for an ID, weights of 0 and wild cells."""

import numpy as np
import pandas as pd
import pytest
from samples import customers, halves, houses, keyed, write_study

from colonnade.experiments.data.matching import recipe_of, summarize

QUICK = ("--learner", "linear", "--protocol", "stacking")
PRIVATE = [(), ("--labels-at", "fusion")]


def outcome(summary):
    return summary["train_error"], summary["test_error"], summary["rows"], summary["classes"]


@pytest.mark.parametrize("flags", [*PRIVATE, ("--align", "psi")])
def test_a_key_of_two_columns_joins_the_files(inline, flags):
    if "psi" in flags:
        pytest.importorskip("private_set_intersection")
    files = halves(keyed(), "store", "day")
    write_study(["store", "day"], bank=files["bank"], shop=files["shop"].iloc[::-1, ::-1])
    summary = inline("run", "study.toml", *QUICK, *flags, "--json")
    assert summary["metrics"]["r2"] > 0.98
    assert [list(agent["columns"]) for agent in summary["agents"]] == [
        ["income", "debt"],
        ["area", "colour", "visits"],
    ]


def test_a_key_serves_one_table_and_its_split(inline):
    keyed().drop(columns="id").to_csv("all.csv", index=False)
    flags = (
        "all.csv",
        "--target",
        "price",
        "--id",
        "store,day",
        "--agent",
        "income,debt,day",
        "--agent",
        "area",
    )
    inline("split", *flags, "--out", "parts")
    whole = inline("run", *flags, *QUICK, "--json")
    assert outcome(inline("run", "parts/study.toml", *QUICK, "--json")) == outcome(whole)
    refusal = inline.refusal("run", *flags[:4], "store")
    assert "--many summarize" in refusal and "--id COL,COL" in refusal


def test_a_column_whose_name_has_a_comma_is_still_one_id(inline):
    houses().rename(columns={"id": "lot, number"}).to_csv("all.csv", index=False)
    summary = inline("run", "all.csv", "--target", "price", "--id", "lot, number", *QUICK, "--json")
    assert summary["metrics"]["r2"] > 0.9


@pytest.mark.parametrize("flags", PRIVATE)
def test_files_in_the_same_order_are_one_table(inline, flags):
    table = houses().drop(columns="id")
    table.loc[3, ["income", "debt", "price"]] = table.loc[7, ["visits", "colour", "area"]] = np.nan
    table.to_csv("all.csv", index=False)
    write_study(**halves(table))
    assert "--align order" in inline.refusal("run", "study.toml")
    summary = inline("run", "study.toml", "--align", "order", *QUICK, *flags, "--json")
    agents = ("--agent", "income,debt", "--agent", "visits,colour,area")
    whole = inline("run", "all.csv", "--target", "price", *agents, *QUICK, *flags, "--json")
    assert outcome(summary) == outcome(whole) and summary["labels_at"] == whole["labels_at"]


@pytest.mark.parametrize("flags", PRIVATE)
def test_files_in_order_must_be_of_one_length_and_test_files_too(inline, flags):
    files, order = halves(houses()), ("run", "study.toml", "--align", "order", *QUICK, *flags)
    write_study(bank=files["bank"][:150], shop=files["shop"][:151])
    assert "same number of rows" in inline.refusal(*order)
    files["shop"][:150].to_csv("shop.csv", index=False)
    files["bank"][150:].to_csv("more.csv", index=False)
    files["shop"][151:].to_csv("visits.csv", index=False)
    assert "--test shop=FILE" in inline.refusal(*order, "--test", "more.csv")
    tests = ("--test", "more.csv", "--test", "shop=visits.csv")
    assert "has 49" in inline.refusal(*order, *tests)
    files["shop"][150:].to_csv("visits.csv", index=False)
    assert inline(*order, *tests, "--json")["metrics"]["r2"] > 0.98


def test_order_keeps_a_lone_columns_gap_and_notices_other_ids(inline):
    table = houses()
    write_study(bank=table[["income", "price"]], town=table[["area"]].drop(5).reindex(table.index))
    assert inline("run", "study.toml", "--align", "order", *QUICK, "--json")["rows"]["train"] == 160
    write_study("id", bank=table[["id", "income", "price"]], town=table[["id", "area"]][::-1])
    assert "order is not the same" in inline.refusal("run", "study.toml", "--align", "order")


@pytest.mark.parametrize("flags", PRIVATE)
def test_a_party_summarizes_its_rows_of_an_id(inline, flags):
    bank, payments = customers()
    write_study("id", bank=bank, cards=payments)
    assert "--many summarize" in inline.refusal("run", "study.toml", *flags)
    summary = inline("run", "study.toml", "--many", "summarize", *QUICK, *flags, "--json")
    assert summary["metrics"]["r2"] > 0.9 and list(summary["agents"][0]["columns"]) == ["age"]
    assert ("bets" in str(summary)) == (not flags)
    payments[::-1].to_csv("cards.csv", index=False)
    assert outcome(inline("run", "study.toml", "--many", "summarize", *QUICK, *flags, "--json")) == outcome(
        summary
    )


def test_one_long_table_is_summarized_if_its_labels_agree(inline):
    bank, payments = customers()
    (table := payments.merge(bank)).to_csv("long.csv", index=False)
    flags = (
        "run",
        "long.csv",
        "--target",
        "price",
        "--id",
        "id",
        "--many",
        "summarize",
        "--agents",
        1,
        *QUICK,
    )
    summary = inline(*flags, "--json")
    assert summary["metrics"]["r2"] > 0.99 and summary["rows"]["train"] == 120
    table.assign(price=table["amount"]).to_csv("long.csv", index=False)
    assert "rows with the same ID differ in 'price'" in inline.refusal(*flags)


def test_the_summaries_of_numbers_dates_and_text():
    columns = {"paid": np.array([1, 5, 3, np.nan]), "day": np.array([1, 8, 4, np.nan])}
    columns["shop"] = np.array(["b", None, "a", "b"], object)
    recipe = recipe_of(columns, {"paid": "number", "day": "date", "shop": "text"})
    found = pd.DataFrame(summarize(columns, np.array([0, 1, 0, 0]), recipe), ["x", "y"])
    assert found.loc["x"].tolist() == [3, 2, 4, 1, 3, 1, 1, 4, 3, "b", 2, 1 / 3, 2 / 3]
    assert found.loc["y"].dropna().tolist() == [1, 5, 5, 5, 5, 0, 8, 8, 0, 0, 0, 0]


@pytest.mark.parametrize("flags", PRIVATE)
@pytest.mark.parametrize("classes", [False, True])
def test_rows_of_weight_zero_are_as_if_they_were_not_there(inline, flags, classes):
    table = houses().assign(w=np.arange(200) % 4, when=np.arange(200.0))
    if classes:
        table["price"] = np.where(table["price"] > 0, "high", "low")
    table.loc[table["w"] == 0, ["income", "colour", "price", "when"]] = [
        1e9,
        "grey",
        "odd" if classes else 1e6,
        None,
    ]
    found = []
    for rows in (table, table[table["w"] > 0]):
        files = halves(rows, "id")
        write_study("id", bank=files["bank"].join(rows[["w", "when"]]), shop=files["shop"])
        found.append(
            inline("run", "study.toml", "--weight", "w", "--split", "time:when", *QUICK, *flags, "--json")
        )
    assert outcome(found[0]) == outcome(found[1]) and found[0]["bytes"]["train"] == found[1]["bytes"]["train"]
    assert "50 row(s) have a weight of 0, and are left out" in found[0]["notes"]


def test_a_row_of_weight_zero_may_hold_anything(inline):
    table = houses().assign(w=np.arange(200) % 2).astype(object)
    table.loc[table["w"] == 0, ["price", "income", "colour"]] = "void"
    table.to_csv("all.csv", index=False)
    table[table["w"] > 0].to_csv("some.csv", index=False)
    flags = ("--target", "price", "--id", "id", "--weight", "w", *QUICK, "--json")
    assert outcome(inline("run", "all.csv", *flags)) == outcome(inline("run", "some.csv", *flags))


@pytest.mark.parametrize("flags", PRIVATE)
def test_a_wild_cell_is_noted_and_does_not_erase_its_column(inline, flags):
    table = houses()
    table.loc[10, "income"] = 4.25e11
    table[:150].to_csv("train.csv", index=False)
    table[150:].to_csv("test.csv", index=False)
    data = ("train.csv", "--test", "test.csv", "--target", "price", "--id", "id", "--agents", 2)
    summary = inline("run", *data, "--learner", "linear", "--protocol", "pooled", *flags, "--json")
    (note,) = [note for note in summary["notes"] if "wild" in note]
    assert summary["metrics"]["r2"] > 0.95
    assert "'income' has 1 wild cell(s)" in note and "line 12" in note and ("4.25e+11" in note) == (not flags)
