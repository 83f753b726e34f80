"""Keys, row order, summaries and empty rows, through `predict`, `evaluate`, `contributions` and Python."""

import numpy as np
import pandas as pd
import pytest
from samples import customers, halves, houses, keyed, rows_of, write_study

from colonnade import open_run

QUICK = ("--learner", "linear", "--protocol", "stacking")
FILES = ("bank=bank.csv", "shop=shop.csv")


def by_key():
    files = halves(keyed(), "store", "day")
    write_study(["store", "day"], bank=files["bank"], shop=files["shop"][::-1])
    return (), ["store", "day"]


def by_order():
    write_study(**halves(houses()))
    return ("--align", "order"), []


def by_summaries():
    bank, payments = customers()
    write_study("id", bank=bank, shop=payments)
    return ("--many", "summarize"), ["id"]


@pytest.mark.parametrize("held", [by_key, by_order, by_summaries])
def test_every_command_takes_rows_as_training_did(inline, held):
    flags, key = held()
    inline("run", "study.toml", *flags, *QUICK, "--out", "run")
    inline("predict", "run", *FILES, "--out", "new.csv")
    new, tested, bank = map(pd.read_csv, ("new.csv", "run/test.csv", "bank.csv"))
    assert new[key].equals(bank[key]) and set(new["contributors"]) == {"bank;shop"}
    again = tested[key].merge(new) if key else new.iloc[tested["row"] - 1]
    assert again["prediction"].to_numpy() == pytest.approx(tested["prediction"].to_numpy())

    scored = inline("evaluate", "run", *FILES, "--labels", "bank.csv", "--json")
    assert scored["rows"] == len(bank)
    assert scored["metrics"]["mse"] == pytest.approx(np.square(new["prediction"] - bank["price"]).mean())
    worth = inline("contributions", "study.toml", *flags, *QUICK, "--json")
    assert all(agent["left_out"] > 0.5 for agent in worth["agents"])

    frames = {"bank": bank, "shop": pd.read_csv("shop.csv")}
    assert open_run("run").predict(frames)["prediction"].to_numpy() == pytest.approx(
        new["prediction"].to_numpy()
    )
    labels = (bank.set_index(key) if key else bank)["price"]
    assert open_run("run").evaluate(frames, labels)["value"]["mse"] == pytest.approx(scored["metrics"]["mse"])


def test_files_of_other_lengths_are_refused_at_prediction(inline):
    inline("run", "study.toml", *by_order()[0], *QUICK, "--out", "run")
    pd.read_csv("shop.csv")[1:].to_csv("shop.csv", index=False)
    assert "bank.csv has 200, shop.csv has 199" in inline.refusal(
        "predict", "run", *FILES, "--out", "new.csv"
    )


def test_summaries_serve_a_test_file_psi_and_one_long_table(inline):
    pytest.importorskip("private_set_intersection")
    bank, payments = customers()
    write_study("id", bank=bank[:100], shop=payments[payments["id"] < 100])
    bank[100:].to_csv("later.csv", index=False)
    payments[payments["id"] >= 100].to_csv("paid.csv", index=False)
    flags = ("--many", "summarize", "--test", "later.csv", "--test", "shop=paid.csv", "--align", "psi")
    summary = inline("run", "study.toml", *flags, *QUICK, "--out", "run", "--json")
    bank[100:].merge(payments).to_csv("long.csv", index=False)
    for sources in (["bank=later.csv", "shop=paid.csv", "--labels", "later.csv"], ["long.csv"]):
        scored = inline("evaluate", "run", *sources, "--json")
        assert scored["rows"] == 50 and scored["metrics"] == pytest.approx(summary["metrics"])
    assert "--many" in inline.refusal("predict", "run", "long.csv", "--stream")


@pytest.mark.parametrize("stream", [(), ("--stream", "--no-guard")])
def test_an_agent_with_only_empty_cells_is_absent(inline, stream):
    houses().to_csv("all.csv", index=False)
    houses(5).assign(visits=None, colour="NA").to_csv("new.csv", index=False)
    agents = ("--agent", "income,debt", "--agent", "visits,colour", "--agent", "area")
    inline("run", "all.csv", "--target", "price", *agents, *QUICK, "--out", "run")
    inline("predict", "run", "new.csv", *stream, "--out", "empty.csv")
    inline("predict", "run", "new.csv", *stream, "--without", "agent2", "--out", "without.csv")
    assert rows_of("empty.csv") == rows_of("without.csv")
    assert rows_of("empty.csv")[0]["contributors"] == "agent1;agent3"


@pytest.mark.mpi
@pytest.mark.exhaustive
@pytest.mark.parametrize("private", [(), ("--labels-at", "fusion")])
@pytest.mark.parametrize("held", [by_key, by_order, by_summaries])
def test_ranks_match_rows_as_one_process_does(inline, cli, held, private):
    flags = ("run", "study.toml", *held()[0], *private, *QUICK)
    inline(*flags, "--out", "here")
    inline("predict", "here", *FILES, "--out", "here.csv")
    for line in ((*flags, "--out", "there"), ("predict", "there", *FILES, "--out", "there.csv")):
        done = cli(*line, ranks=3)
        assert done.returncode == 0, done.stderr
    assert rows_of("here.csv") == rows_of("there.csv") and rows_of("here/test.csv") == rows_of(
        "there/test.csv"
    )
