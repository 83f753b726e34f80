"""`colonnade evaluate`, and the metrics that it shares with `run`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import houses, write_parties
from scipy.special import ndtr
from sklearn import metrics

from colonnade.experiments.intervals import Scored, deal, metric_interval
from colonnade.experiments.predict import evaluation

RUN = ("houses.csv", "--target", "price", "--id", "id", "--agent", "income", "--agent", "visits,colour")
QUICK = ("--learner", "linear", "--protocol", "stacking", "--out", "run")


@pytest.fixture(autouse=True)
def few_blocks(monkeypatch):
    monkeypatch.setattr(evaluation, "BLOCKS", 2)


def priced(classes, names=("low", "mid", "top")):
    table = houses()
    if classes:
        table["price"] = np.array(names)[np.digitize(table["price"], [2, 4][: classes - 1])]
    table.to_csv("houses.csv", index=False)
    return table


def by_scikit_learn(truth, said):
    shares, predicted = said.filter(like="probability_").to_numpy(), said["prediction"]
    if not shares.size:
        functions = {
            "mse": "mean_squared_error",
            "rmse": "root_mean_squared_error",
            "mae": "mean_absolute_error",
            "r2": "r2_score",
        }
        return {name: getattr(metrics, function)(truth, predicted) for name, function in functions.items()}
    two = shares.shape[1] == 2
    known, scores = (truth == "mid", shares[:, 1]) if two else (pd.get_dummies(truth), shares)
    how = {"pos_label": "mid"} if two else {"average": "macro"}
    curves = [metrics.roc_curve(truth == name, said[f"probability_{name}"]) for name in sorted(set(truth))]
    return {
        "precision": metrics.precision_score(truth, predicted, zero_division=0, **how),
        "recall": metrics.recall_score(truth, predicted, **how),
        "f1": metrics.f1_score(truth, predicted, **how),
        "ks": np.mean([np.abs(hits - alarms).max() for alarms, hits, _ in curves]),
        "error": 1 - metrics.accuracy_score(truth, predicted),
        "auc": metrics.roc_auc_score(truth, scores, multi_class="ovr"),
        "average_precision": metrics.average_precision_score(known, scores),
        "log_loss": metrics.log_loss(truth, shares),
        "brier": metrics.brier_score_loss(known if two else truth, scores),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
    }


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_every_metric_is_scikit_learns_on_the_output_of_predict(inline, classes):
    table = priced(classes).set_index("id")
    summary = inline("run", *RUN, "--learner", "linear", "--out", "run", "--json")
    tested = table.loc[pd.read_csv("run/test.csv", dtype=str)["id"]]
    tested.to_csv("tested.csv")
    for flags in [(), ("--without", "agent1", *("--threshold", 0.2) * (classes == 2))]:
        inline("predict", "run", "tested.csv", *flags, "--out", "p.csv")
        expected = by_scikit_learn(tested["price"].to_numpy(), pd.read_csv("p.csv"))
        found = inline("evaluate", "run", "tested.csv", *flags, "--json")
        assert found["metrics"] == pytest.approx(expected, rel=1e-9)
        assert (summary["metrics"] == pytest.approx(expected, rel=1e-9)) == (not flags)
        assert all(low <= found["metrics"][name] <= high for name, (low, high) in found["intervals"].items())


@pytest.mark.parametrize(
    ("trained", "spellings"),
    [
        (("0", "1"), [("0.0", "1.0"), ("FALSE", "TRUE"), (" 0", "+1")]),
        (("1.0", "2.0"), [("1", "2")]),
        (("No", "Yes"), [("no", "YES ")]),
        (("False", "True"), [("0", "1")]),
    ],
)
def test_labels_match_however_they_are_spelt(inline, trained, spellings):
    priced(2, trained)
    inline("run", *RUN, *QUICK)
    expected = inline("evaluate", "run", "houses.csv", "--json")["metrics"]
    for names in spellings:
        priced(2, names)
        assert inline("evaluate", "run", "houses.csv", "--json")["metrics"] == expected


def test_labels_that_do_not_match_are_explained(inline):
    table = priced(2)
    inline("run", *RUN, *QUICK)
    priced(2, ("low", "medium"))
    assert "'medium', which the run never saw. Its classes are" in inline.refusal(
        "evaluate", "run", "houses.csv"
    )
    table.assign(price=["odd", None, *table["price"][2:]]).to_csv("houses.csv", index=False)
    assert "On 199 rows" in inline("evaluate", "run", "houses.csv")
    assert "1 row(s) count as errors" in inline.stderr and "1 of the 200 predicted rows" in inline.stderr
    table.drop(columns="price").to_csv("bare.csv", index=False)
    assert "--labels FILE" in inline.refusal("evaluate", "run", "bare.csv")
    table.drop(columns="id").to_csv("no ids.csv", index=False)
    table[:9].to_csv("few.csv", index=False)
    assert "row by row" in inline.refusal("evaluate", "run", "no ids.csv", "--labels", "few.csv")
    table[table["price"] == "low"].to_csv("low.csv", index=False)
    assert inline("evaluate", "run", "low.csv", "--json")["metrics"]["auc"] is None


FILES = ("bank=p/bank.csv", "shop=p/shop.csv", "town=p/town.csv")


def test_a_file_for_each_party_is_matched_to_the_labels_by_id(inline):
    inline("run", write_parties(Path("p")), "--out", "run")
    houses()[:150].to_csv("all.csv", index=False)
    expected = inline("evaluate", "run", "all.csv", "--json")["metrics"]
    write_parties(Path("p"), lambda name, frame: frame[::-1] if name == "labels" else frame[:150])
    found = inline("evaluate", "run", *FILES, "--labels", "p/labels.csv", "--json")
    assert found["metrics"] == pytest.approx(expected) and "50 labelled row(s)" in found["notes"][0]
    assert "--labels FILE" in inline.refusal("evaluate", "run", *FILES)
    houses().assign(price="dear").to_csv("words.csv", index=False)
    assert "text such as 'dear'" in inline.refusal("evaluate", "run", *FILES, "--labels", "words.csv")


@pytest.mark.mpi
def test_over_mpi_the_fusion_rank_alone_prints_the_same(inline, cli):
    inline("run", write_parties(Path("p")), "--only", "bank", "--out", "run")
    arguments = ("evaluate", "run", FILES[0], "--labels", "p/labels.csv", "--json")
    assert json.loads(cli(*arguments, ranks=2).stdout)["metrics"] == inline(*arguments)["metrics"]


def test_intervals_cover_the_truth_about_as_often_as_they_claim():
    random, covered = np.random.default_rng(0), []
    for _ in range(40):
        outcomes, noise, blocks = (
            random.random(400) < 0.1,
            random.normal(size=400),
            deal(np.arange(400), 8, 0),
        )
        shares = ndtr(noise + outcomes)
        ranked = Scored(outcomes.astype(int), (shares > 0.5).astype(int), np.c_[1 - shares, shares])
        cases = [(ranked, "auc", ndtr(0.5**0.5)), (ranked, "error", 0.45 + 0.1 * ndtr(-1))]
        cases.append((Scored(noise, np.zeros(400), None), "mse", 1))
        covered.append(
            [
                low < truth < high
                for s, name, truth in cases
                for low, high in [metric_interval(s, name, blocks)]
            ]
        )
        assert np.ptp(metric_interval(cases[2][0], "mse", blocks)) < 0.7
    assert np.mean(covered, axis=0).min() >= 0.85
