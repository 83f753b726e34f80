"""An estimator, its saved run and the command read the same data alike, however it is spelt."""

import datetime
import os
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import predictions

from colonnade import ColonnadeClassifier, ColonnadeRegressor, open_run, save_run
from colonnade.cli import dispatch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"learner": "linear", "protocol": "stacking"}
WORDS = ["EU", "eu", " EU ", "NA", "n/a", "None", "-", "007", "7", "7.0", "=1+1", "a,b", "é", "True", None]
NOISE = np.random.default_rng(0).normal(size=400)


def test_a_category_spelt_na_is_learnt_and_kept(inline):
    X = pd.DataFrame({"region": ["NA", "EU"] * 200, "size": NOISE})
    y = X["size"] + 5 * (X["region"] == "NA")
    save_run(model := ColonnadeRegressor(2, **QUICK).fit(X, y), "run")
    X.to_csv("new.csv", index=False)
    inline("predict", "run", "new.csv", "--out", "p.csv")
    assert predictions("p.csv") == model.predict(X).tolist() and model.score(X, y) > 0.99
    assert model.predict(X.assign(region=X["region"].str.lower())).tolist() == model.predict(X).tolist()


def test_padded_ids_are_the_same_ids(tmp_path):
    ids = pd.Index([f"c{number}" for number in range(200)], name="id")
    parties = {"bank": pd.DataFrame({"a": NOISE[:200]}, ids), "shop": pd.DataFrame({"b": NOISE[200:]}, ids)}
    save_run(
        model := ColonnadeRegressor(**QUICK).fit(parties, parties["bank"]["a"] + parties["shop"]["b"]),
        tmp_path / "run",
    )
    padded = parties | {"shop": parties["shop"].set_axis(ids + " ")}
    assert model.predict(padded).equals(model.predict(parties))
    assert open_run(tmp_path / "run").predict(padded)["prediction"].equals(model.predict(parties))


def test_parties_frames_train_as_their_files_do(inline):
    ids = np.random.default_rng(1).permutation(200)
    frames = {
        "bank": pd.DataFrame({"id": ids, "a": NOISE[:200]}),
        "shop": pd.DataFrame({"id": ids, "b": NOISE[200:]})[9:],
    }
    labels = pd.DataFrame({"id": ids, "y": NOISE[:200] - NOISE[200:] ** 2})
    for name, frame in (frames | {"labels": labels}).items():
        frame.to_csv(f"{name}.csv", index=False)
    Path("s.toml").write_text(
        '[data]\nlabels = "labels.csv"\n[[agent]]\nfile = "bank.csv"\n[[agent]]\nfile = "shop.csv"'
    )
    run = inline(
        "run",
        "s.toml",
        "--id",
        "id",
        "--target",
        "y",
        "--learner",
        "linear",
        "--alpha",
        3,
        "--test-size",
        0,
        "--json",
    )
    model = ColonnadeRegressor(learner="linear", id="id", alpha=3).fit(frames, labels)
    assert (model.weights_.tolist(), model.ledger_.cost) == (run["weights"], run["cost"])


@st.composite
def columns(draw, rows):
    """For training, and then other cells of the same kind."""
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    numbers = pd.Series(random.normal(size=rows)).where(random.random(rows) > draw(st.sampled_from([0, 0.2])))
    words = pd.Series(
        random.choice(np.array(draw(st.lists(st.sampled_from(WORDS), min_size=2)), object), rows)
    )
    return draw(
        st.sampled_from(
            [
                numbers,
                numbers.round().astype("Int64"),
                numbers.round().astype("category"),
                numbers > 0,
                pd.cut(numbers, 3),
                pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(numbers.round(3), "D"),
                words.fillna("EU").astype("category"),
                words.where(words.index > 0, "EU"),
            ]
        )
    )


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(columns(60), min_size=2, max_size=4), st.booleans())
def test_frames_files_and_streams_get_the_estimators_answers(tmp_path_factory, cells, timed):
    folder = tmp_path_factory.mktemp("run")
    X = pd.DataFrame({f"Col {at}": column for at, column in enumerate(cells)})
    X = X.assign(wait=pd.to_timedelta(np.arange(60) % 7, "h")) if timed else X
    y = sum(pd.factorize(column)[0] % 3 for _, column in X.items()) + NOISE[:60]
    model = ColonnadeRegressor(2, **QUICK).fit(X[:45], y[:45])
    save_run(model, folder / "run")
    expected, run = pytest.approx(model.predict(X).tolist(), abs=1e-6), open_run(folder / "run")
    assert run.predict(X)["prediction"].tolist() == expected
    with run.stream(guard=False) as stream:
        assert [stream.predict(X.iloc[[row]])["prediction"] for row in range(len(X))] == expected
    X = X.assign(wait=X["wait"].dt.total_seconds()) if timed else X
    X.astype({name: object for name in X if X[name].dtype == "category"}).map(as_typed).to_csv(
        folder / "new.csv", index=False
    )
    dispatch(
        [
            "predict",
            str(folder / "run"),
            str(folder / "new.csv"),
            "--out",
            str(folder / "p.csv"),
            "--transport",
            "local",
        ]
    )
    assert predictions(folder / "p.csv") == expected


def as_typed(cell):
    """A file has 7 for a category that pandas holds as 7.0."""
    return str(int(cell)) if isinstance(cell, float) and cell % 1 == 0 else cell


@pytest.mark.parametrize(
    "values",
    [
        [datetime.time(6), datetime.time(7)],
        pd.Categorical(pd.to_timedelta([1, 2], "D")),
        pd.Categorical(pd.to_datetime(["2020-01-01", "2020-01-02"])),
        pd.Categorical([1e-5, 1e22]),
    ],
    ids=["time", "duration", "date", "float"],
)
def test_categories_of_any_type_are_spelt_alike_in_fit_and_predict(values):
    which = np.arange(400) % 2
    X, y = pd.DataFrame({"kind": pd.Series(values)[which].array, "size": NOISE}), NOISE + 5 * which
    assert ColonnadeRegressor(2, **QUICK).fit(X, y).score(X, y) > 0.99


@pytest.mark.parametrize("spelt", [lambda times: times.as_unit("s"), lambda times: times.astype(str)])
def test_times_are_the_same_ids_in_any_unit(spelt):
    times = pd.date_range("2020", periods=200, freq="h").as_unit("ns")
    bank, shop = pd.DataFrame({"a": NOISE[:200]}, times), pd.DataFrame({"b": NOISE[200:]}, spelt(times))
    parties, y = {"bank": bank, "shop": shop}, (bank["a"] + NOISE[200:]).rename("y")
    model = ColonnadeRegressor(**QUICK).fit(parties, y)
    assert len(model.predict(parties)) == 200 and model.score(parties, y) > 0.99


def test_parties_with_a_column_of_one_name_answer_from_their_joined_table():
    parties = {"bank": pd.DataFrame({"x": NOISE[:200]}), "shop": pd.DataFrame({"x": NOISE[200:]})}
    model = ColonnadeRegressor(**QUICK).fit(parties, NOISE[:200] - 2 * NOISE[200:])
    joined = pd.DataFrame({"shop.x": NOISE[200:], "bank.x": NOISE[:200]})
    assert model.predict(joined).tolist() == model.predict(parties).tolist()
    alone = model.predict({"bank": parties["bank"]}, without="shop")
    assert model.predict(joined[["bank.x"]], without="shop").tolist() == alone.tolist()


def test_a_score_takes_equal_labels_of_another_type_and_refuses_text_for_numbers():
    X, y = NOISE.reshape(200, 2), NOISE[::2] > 0
    model = ColonnadeClassifier(2, **QUICK).fit(X, y)
    assert model.score(X, y.astype(int)) == model.score(X, y) > 0.9
    with pytest.raises(ValueError, match="the classes are such as False"):
        model.score(X, y.astype(str))


def test_a_row_of_no_weight_needs_no_label():
    X, y, weights = NOISE.reshape(200, 2), NOISE[::2], np.arange(200) > 9
    whole, gapped = (
        ColonnadeRegressor(2, **QUICK).fit(X, labels, sample_weight=weights).predict(X)
        for labels in (y, np.where(weights, y, np.nan))
    )
    assert whole.tolist() == gapped.tolist()


def test_fewer_bits_wait_for_the_next_fit_and_infinity_is_refused_in_any_column():
    X = pd.DataFrame(NOISE.reshape(200, 2), columns=["a", "b"])
    model = ColonnadeRegressor(2, predict_bits=32, **QUICK).fit(X, X["a"])
    before = model.predict(X).tolist()
    assert model.set_params(predict_bits=16).predict(X).tolist() == before
    with pytest.raises(ValueError, match="infinite"):
        model.predict(X.assign(b=np.inf).astype(object))


def test_a_named_pipe_is_read_once_even_if_an_unused_column_may_be_a_total(inline):
    X = pd.DataFrame(NOISE.reshape(200, 2), columns=["a", "b"])
    save_run(model := ColonnadeRegressor(2, **QUICK).fit(X, X["a"]), "run")
    os.mkfifo("pipe")
    text = X.assign(amount=[*[1] * 199, 500]).to_csv(index=False)
    threading.Thread(target=Path("pipe").write_text, args=[text], daemon=True).start()
    inline("predict", "run", "pipe", "--out", "p.csv")
    assert predictions("p.csv") == model.predict(X).tolist()
