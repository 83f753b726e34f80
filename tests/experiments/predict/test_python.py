"""Opening and saving runs, and running studies, from Python."""

import numpy as np
import pandas as pd
import pytest
from conftest import TESTS
from samples import COLUMNS, houses, predictions, write_parties
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_squared_error

from colonnade import ColonnadeClassifier, ColonnadeRegressor, CrowdRegressor, InputError
from colonnade.estimators.vertical import save_run
from colonnade.experiments.predict.python import open_run
from colonnade.experiments.sweep import run_study

AGENTS = {name: columns for name, columns in COLUMNS.items() if name != "labels"}


def test_a_stored_run_answers_frames_as_predict_answers_files(inline, tmp_path):
    inline("run", write_parties(tmp_path / "p"), "--out", "run")
    table = houses().set_index("id")
    table.to_csv("all.csv")
    inline("predict", "run", "all.csv", "--without", "town", "--out", "p.csv")
    run = open_run("run")
    assert run.predict(table, without="town")["prediction"].tolist() == predictions("p.csv")
    parties = {"bank": table[AGENTS["bank"]][::-1], "shop": table[AGENTS["shop"]].reset_index()}
    assert run.predict(parties)["prediction"][table.index].tolist() == predictions("p.csv")
    expected = mean_squared_error(table["price"], predictions("p.csv"))
    for scores in (
        run.evaluate(parties, table["price"]),
        run.evaluate(table, without="town"),
        run.evaluate(table.drop(columns="price"), list(table["price"]), without="town"),
    ):
        assert scores.low["mse"] < scores.value["mse"] == pytest.approx(expected)


def test_a_run_of_format_1_is_opened_and_scored():
    stored = TESTS / "stored" / "format-1"
    new, then = pd.read_csv(stored / "new.csv"), pd.read_csv(stored / "icoa.csv")["prediction"]
    scores = open_run(stored / "icoa").evaluate(new, then + 2)
    assert scores.value["mse"] == pytest.approx(4, rel=1e-4)


@pytest.mark.parametrize("protocol", ["icoa", "frugal", "pooled"])
def test_a_saved_regressor_predicts_alike_on_the_command_line(inline, protocol):
    table = houses().assign(
        colour=lambda f: f["colour"].str.title().where(f.index % 9 > 0),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(200), "D"),
    )
    table["price"] += np.arange(200) / 50
    X = table.drop(columns=["id", "price"])
    model = ColonnadeRegressor(AGENTS | {"diary": ["day"]}, "linear", protocol=protocol, rounds=3)
    save_run(model.fit(X, table["price"]), "run")
    table.to_csv("all.csv", index=False)
    inline("predict", "run", "all.csv", "--out", "p.csv")
    assert predictions("p.csv") == pytest.approx(model.predict(X))
    assert inline("evaluate", "run", "all.csv", "--json")["metrics"]["r2"] == pytest.approx(
        model.score(X, table["price"])
    )
    assert open_run("run").summary["cost"] == model.ledger_.cost


def test_a_classifier_of_parties_is_saved_with_its_ids_and_classes(inline):
    table = houses().set_axis(pd.RangeIndex(1, 201, name="customer")).assign(old=lambda f: f["area"] > 0)
    parties = {name: table[columns] for name, columns in (AGENTS | {"town": ["old"]}).items()}
    model = ColonnadeClassifier(label_holder="bank", rounds=2).fit(parties, (table["price"] > 0).astype(int))
    save_run(model, "run")
    said = open_run("run").predict(parties)
    assert said["prediction"].equals(model.predict(parties))
    assert said["probability_1"].to_numpy() == pytest.approx(model.predict_proba(parties)[1].to_numpy())
    with pytest.raises(InputError, match="already holds a run"):
        save_run(model, "run")
    save_run(model, "run", overwrite=True)
    inline("report", "run")


def test_an_array_is_saved_as_a_file_without_a_header(inline):
    X, y = houses()[["income", "debt"]].to_numpy(), houses()["price"].to_numpy()
    model = ColonnadeRegressor(2, Ridge(), protocol="averaging").fit(X, y)
    save_run(model, "run")
    np.savetxt("new.csv", X, delimiter=",")
    inline("predict", "run", "new.csv", "--no-header", "--out", "p.csv")
    assert predictions("p.csv") == pytest.approx(model.predict(X))


def test_only_a_run_is_saved(tmp_path):
    with pytest.raises(InputError, match="not CrowdRegressor"):
        save_run(CrowdRegressor(), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_study_and_a_sweep_become_frames(inline):
    flags = {"rows": 100, "agents": 2, "learner": "linear", "rounds": 2}
    swept = run_study("friedman1", sweep={"alpha": np.array([1, 4])}, jobs=1, **flags)
    alone = inline(
        "run", "friedman1", *(f"--{key}={value}" for key, value in flags.items()), "--alpha", 4, "--json"
    )
    assert swept.set_index("alpha")["test_error"][4] == alone["test_error"] and len(swept) == 2
    with pytest.raises(InputError, match="sweep holds lists"):
        run_study("friedman1", sweep={"alpha": 4})
