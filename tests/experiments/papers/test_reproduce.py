"""`colonnade reproduce`, on the shipped study files cut down to a few seconds."""

import csv
import json
from statistics import median
from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from colonnade.errors import ExpectedError
from colonnade.experiments.papers import crowd_study, icoa, icoa_results, sweeper
from colonnade.experiments.papers.crowd_results import SYNTHETIC, CrowdTrial, FoldMean, cases_of, trials_of
from colonnade.experiments.papers.crowd_study import Sample, draw
from colonnade.experiments.papers.icoa_results import Runs
from colonnade.experiments.study.job import learner_of
from colonnade.fusion.cells import Cells
from colonnade.protocol.crowd import Crowd
from colonnade.protocol.session.job import Holding, Job, Split
from colonnade.protocol.training.driver import simulate

FULL, QUICK = crowd_study.load(), crowd_study.load(quick=True)
CANCER, SPAM = FULL.table


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def unreachable(**_):
        raise URLError("no route")

    monkeypatch.setattr("sklearn.datasets.fetch_openml", unreachable)


def read(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def made_up(rows=160):
    """A table with the breast cancer file's ID and target, and classes that overlap."""
    random = np.random.default_rng(0)
    sick = np.arange(rows) % 2
    frame = pd.DataFrame(random.normal(size=(rows, 4)) + sick[:, None], columns=list("abcd")).round(3)
    return frame.assign(**{"sample_code_number": np.arange(rows) * 7 % 50, "class": 2 + 2 * sick})


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    made_up().to_csv(tmp_path / "data" / CANCER.file, index=False)
    return tmp_path / "data"


# The crowd


@pytest.mark.parametrize("kind", crowd_study.KINDS)
def test_each_crowd_has_its_size_all_three_families_and_the_smaller_crowds(kind):
    crowds = [FULL.machines(size, kind) for size in FULL.sizes]
    assert [len(crowd) for crowd in crowds] == [3, 10, 18]
    assert set(crowds[0]) < set(crowds[1]) < set(crowds[2])
    assert {name.split()[0] for name in crowds[0]} == {"forest", "kNN", "SVM"}
    for learner in map(learner_of, crowds[2].values()):
        learner.check()
        assert learner.regresses == (kind == "probability")


@pytest.mark.parametrize(("source", "rows", "columns"), [(CANCER, 200, 9), (SPAM, 1800, 57)])
def test_the_public_tables_give_the_papers_samples(shared_table, source, rows, columns):
    sample = draw(source, shared_table(source.file.removesuffix(".csv")).parent, FULL.folds, FULL.seed)
    assert sample.X.shape == (2 * rows, columns)
    assert np.isfinite(sample.X).all()
    assert np.bincount(2 * sample.folds + sample.outcomes).tolist() == [rows // 5] * 10


@pytest.mark.parametrize(
    ("source", "id", "classes"),
    [(CANCER, 15, {2: "benign", 4: "malignant"}), (SPAM, 44, {0: "0", 1: "1"})],
)
def test_openml_gives_the_same_sample_as_the_files(shared_table, monkeypatch, source, id, classes):
    path = shared_table(source.file.removesuffix(".csv"))
    frame = pd.read_csv(path, na_values="?").drop(columns=list(source.drop))
    target = frame.pop(source.target).map(classes).astype("category").rename("Class")
    served = {id: SimpleNamespace(data=frame.rename(columns=str.title), target=target)}
    monkeypatch.setattr("sklearn.datasets.fetch_openml", lambda data_id, **_: served[data_id])
    fetched, filed = draw(source, None, 5, 0), draw(source, path.parent, 5, 0)
    np.testing.assert_array_equal(fetched.X, filed.X)
    np.testing.assert_array_equal(fetched.outcomes, filed.outcomes)


def test_test_rows_do_not_set_the_scale():
    X = np.array([[2.0, 5], [4, 5], [3, 5], [102, 6]])
    known, _, tested, _ = Sample(X, np.array([0, 1, 0, 1]), np.array([0, 0, 0, 1])).cut(1)
    assert known.tolist() == [[0, 0], [1, 0], [0.5, 0]]
    assert tested.tolist() == [[50, 1]]


def crowd_trials(study, sample, folder, kind):
    tally = sweeper(folder, 1)(crowd_study.sweep_of(study, sample, folder / "folds"), "sweep")
    return [trial for trial in trials_of("made up", tally) if trial.kind == kind]


def test_sharing_fits_changes_no_crowd(data, tmp_path):
    sample = draw(replace(CANCER, rows=80), data, 2, 0)
    trials = crowd_trials(replace(QUICK, folds=1), sample, tmp_path, "probability")
    X, outcomes, test_X, test_outcomes = sample.cut(0)
    for trial in trials:
        assert (trial.answer().classes != test_outcomes).mean() == trial.error
        assert (SYNTHETIC in trial.votes) == trial.synthetic
    smallest = [trial for trial in trials if trial.size == 3]
    assert len(smallest) == 4
    for trial in smallest:
        job = Job(Crowd(in_sample=trial.in_sample, synthetic=trial.synthetic))
        training, testing = [pd.DataFrame(X)] * 3, [Holding(pd.DataFrame(test_X))] * 3
        alone = simulate(
            job,
            list(map(learner_of, QUICK.machines(3, "probability").values())),
            Split.last_rows(outcomes, len(outcomes), 2),
            training,
        )
        np.testing.assert_array_equal(alone.result.part.combiner.cells.words, trial.cells.words)
        np.testing.assert_array_equal(alone.result.part.combiner.cells.counts, trial.cells.counts)
        np.testing.assert_array_equal(alone.predict(testing).outcomes, trial.answer().classes)


def test_a_case_worked_by_hand():
    # In training, machine a is right on 11 rows of 12 and b on all. In the test it is a that is right.
    cells = Cells.fill([[0, 0]] * 10 + [[1, 1], [1, 0]], [0] * 10 + [1, 0], 2)
    votes, outcomes = {"a": np.array([0, 0, 1, 1]), "b": np.array([0, 0, 1, 0])}, np.array([0, 0, 1, 1])
    [case] = cases_of(
        CrowdTrial("t", "pure", 2, False, in_sample, fold, 0.25 * (not in_sample), cells, votes, outcomes)
        for fold in (0, 1)
        for in_sample in (False, True)
    )
    assert (case.best, case.crowd, case.favourite) == ("a", (25, 0), (25, 0))
    assert (case.holds(), case.holds(in_sample=True)) == (False, True)
    assert case.by_support() == [[4, 2, 0], [4, 0, 0]]


def test_one_standard_error_is_the_best_machines_and_includes_its_end():
    best = FoldMean.of([0.01, 0.03])
    assert best == pytest.approx((2, 1))
    assert FoldMean(3, 0).within(best)
    assert not FoldMean(3.01, 5).within(best)


def test_crowd_from_the_command_line(inline, monkeypatch, tmp_path, data):
    study = replace(QUICK, sizes=(3,), table=(replace(CANCER, rows=60),))
    monkeypatch.setattr(crowd_study, "load", lambda quick: study)
    shown = inline("reproduce", "crowd", "--quick", "--data", data, "--out", "out", "--jobs", 2)
    folder = tmp_path / "out" / "crowd-quick"
    rows = read(folder / "tables" / "errors.csv")
    assert len(rows) == 4
    sample = draw(study.table[0], data, study.folds, study.seed)
    here = cases_of(crowd_trials(study, sample, tmp_path / "apart", "pure"))
    for row, case in zip(rows[2:], here, strict=True):
        assert (float(row["crowd"]), float(row["crowd_se"])) == case.crowd
        assert f"{case.crowd.mean:.2f}" in shown
    histogram = [row for row in read(folder / "tables" / "cells.csv") if row["fold"] == "1"]
    assert sum(int(row["known_outcomes"]) * int(row["cells"]) for row in histogram) == 2 * 60
    drawn = {path.name for path in (folder / "figures").iterdir()}
    assert drawn == {
        f"{n}.{kind}" for n in ("overview", "figure-10", "figure-11") for kind in ("pdf", "png", "tex")
    }
    page = (folder / "report.html").read_text("utf-8")
    assert "Wolberg" in page and "quick trial" in page and "quick trial" in shown


def test_without_openml_the_error_names_the_option(inline):
    message = inline.refusal("reproduce", "crowd", "--out", "out")
    assert "no route" in message and "--data" in message and CANCER.file in message


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda frame: frame, "200 complete rows each, but has 80 and 80"),
        (lambda frame: frame.drop(columns="class"), "no column 'class'"),
        (lambda frame: frame.assign(**{"class": 2}), "1 class"),
        (lambda frame: frame.assign(a="high"), "'high'"),
        (lambda frame: frame.drop(columns=list("abcd")), "no columns to learn from"),
    ],
)
def test_a_wrong_table_is_refused(inline, data, spoil, words):
    spoil(made_up()).to_csv(data / CANCER.file, index=False)
    message = inline.refusal("reproduce", "crowd", "--data", data, "--out", "out")
    assert words in message and CANCER.file in message


def test_bad_usage_is_refused(inline, tmp_path):
    assert "'icoa', 'crowd'" in inline.refusal("reproduce", "gal", "--out", "out")
    assert "--jobs" in inline.refusal("reproduce", "icoa", "--out", "out", "--jobs", 0)
    assert "not a folder" in inline.refusal("reproduce", "crowd", "--out", "out", "--data", "absent")
    assert f"no {CANCER.file}" in inline.refusal("reproduce", "crowd", "--out", "out", "--data", tmp_path)


# The folder


def test_quick_and_full_results_lie_apart_and_other_files_are_safe(inline, tmp_path):
    (tmp_path / "icoa").mkdir()
    (tmp_path / "icoa" / "report.html").write_text("mine")
    for flags in ([], ["--quick"], []):  # a folder is claimed before the work, which here cannot begin
        assert "OpenML" in inline.refusal("reproduce", "crowd", "--out", tmp_path, *flags)
    assert {path.name for path in tmp_path.iterdir()} == {"icoa", "crowd", "crowd-quick"}
    assert "not from this command" in inline.refusal("reproduce", "icoa", "--out", tmp_path)
    assert "is a file" in inline.refusal("reproduce", "icoa", "--out", tmp_path / "icoa" / "report.html")
    assert [path.read_text() for path in (tmp_path / "icoa").iterdir()] == ["mine"]


# ICOA


def test_the_studies_cover_every_printed_number_with_seeds_from_zero():
    studies = {name: icoa_results.load(name) for name in icoa.STUDIES}
    one, two = studies["table1"].sweep, studies["table2"].sweep
    assert {protocol: list(row) for protocol, row in icoa_results.TABLE_1.items()} == dict.fromkeys(
        one["protocol"], one["table"]
    )
    assert two["delta"] == [*icoa_results.TABLE_2, "auto"]
    assert two["alpha"] == list(icoa_results.TABLE_2[0]) == studies["figure5"].sweep["alpha"]
    assert [icoa_results.best_of_table_2(a) for a in two["alpha"]] == [0.0037, 0.0045, 0.0052, 0.0077, 0.0098]
    assert all(s.sweep["seed"] == [0, 1, 2, 3, 4] for name, s in studies.items() if name != "figure2")


def test_a_divergence_is_counted_and_never_averaged():
    def run(delta, error, status="converged"):
        summary = {"status": status, "test_error": error, "bound": 0.02}
        return {"alpha": 10, "delta": delta}, SimpleNamespace(summary=summary)

    runs = Runs(
        [
            *(run(0, 0.001), run(0, 0.01, "diverged"), run(0.5, None, "diverged"), run(0.5, 9, "diverged")),
            *(run(1, 0.01), run(1, 0.05), run("auto", 0.002), run("auto", 0.004)),
        ]
    )
    ours = [row[2] for row in icoa_results.table_2(runs).rows if row[1] == "ours"]
    assert ours == ["0.0010 (1)", "diverged", "0.0300", "0.0030"]
    assert (runs.diverged, runs.bounded) == (3, 4)
    assert runs.at_best_delta().values("delta") == [1]


def small(name, quick, load=icoa_results.load):
    study = load(name, quick).override({"rows": 1000, "rounds": 3})
    lists = {"table": ["friedman2"], "alpha": [1, 200], "agents": [2, 4]}
    lists |= {"delta": [0, "auto"], "seed": [0, 1, 2]} if name == "table2" else {}
    return replace(study, sweep={key: lists.get(key, values) for key, values in study.sweep.items()})


def test_icoa_from_the_command_line(inline, monkeypatch, tmp_path):
    monkeypatch.setattr(icoa_results, "load", small)
    shown = inline("reproduce", "icoa", "--quick", "--out", "out", "--jobs", 1)
    folder = tmp_path / "out" / "icoa-quick"
    drawn = {path.name for path in (folder / "figures").iterdir()}
    assert drawn == {f"figure-{n}.{kind}" for n in range(1, 6) for kind in ("pdf", "png", "tex")}
    assert "0.0101" in shown and "0.0101" in (folder / "tables" / "table-1.tex").read_text("utf-8")

    swept = folder / "sweeps" / "table2"
    summaries = [json.loads(path.read_text()) for path in swept.glob("runs/*/summary.json")]
    pooled = [s for s in summaries if (s["settings"]["delta"], s["settings"]["alpha"]) == ("auto", 200)]
    bound = read(folder / "tables" / "figure-5.csv")
    [row] = [row for row in bound if (row["delta"], row["alpha"]) == ("auto", "200")]
    assert len(pooled) == int(row["seeds"]) == 3
    assert float(row["test_error"]) == median(s["test_error"] for s in pooled)
    assert int(row["held"]) == sum(s["test_error"] <= s["bound"] for s in pooled)
    assert float(bound[-1]["delta"]) == pytest.approx(1.96 / np.sqrt(800 / 200))

    traffic = read(folder / "tables" / "figure-2.csv")
    assert [int(row["residuals"]) for row in traffic if row["agents"] == "4"] == [0, 5, 12, 8]

    again = sweeper(swept.parent, 1)(small("table2", True), "table2")
    assert again.reused == len(again.runs) == 12  # nothing is run twice


def test_a_failed_run_stops_the_reproduction(tmp_path):
    # With more neighbours than rows, the learner passes every check and fails only when it is used.
    study = small("figure5", True).override({"learner": {"name": "knn", "n_neighbors": 5000}})
    with pytest.raises(ExpectedError, match=r"alpha=1 seed=0 failed.*n_neighbors"):
        sweeper(tmp_path, 1)(study, "sweep")
