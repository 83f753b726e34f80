"""`colonnade run` and `predict` on one table."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import TESTS
from samples import houses, predictions, rows_of

from colonnade.errors import InputError
from colonnade.experiments.run import launch
from colonnade.experiments.store.folder import RunFolder
from colonnade.protocol.session import registry
from colonnade.protocol.session.job import Job

TABLE = ("houses.csv", "--target", "price", "--id", "id")
HOUSES = (*TABLE, "--agents", 3, "--learner", "linear")
QUICK = ("--learner", "linear", "--protocol", "averaging")


@pytest.fixture(autouse=True)
def table(tmp_path):
    houses().to_csv(tmp_path / "houses.csv", index=False)


def test_the_run_folder_agrees_with_itself(inline):
    summary = inline("run", *HOUSES, "--alpha", 4, "--rounds", 3, "--out", "run", "--json")
    assert summary == json.loads(Path("run/summary.json").read_text())
    assert (summary["rows"], summary["rounds"]) == ({"train": 160, "test": 40}, 3)
    assert [list(a["columns"]) for a in summary["agents"]] == [
        ["income", "debt"],
        ["visits", "colour"],
        ["area"],
    ]
    ledger = rows_of("run/ledger.csv")
    assert list(ledger[0]) == ["phase", "round", "sender", "receiver", "kind", "messages", "values", "bytes"]
    for phase in ("setup", "train", "predict", "monitor"):
        assert (
            summary["bytes"][phase] == sum(int(row["bytes"]) for row in ledger if row["phase"] == phase) > 0
        )
    residuals = sum(
        int(row["messages"]) for row in ledger if row["kind"].endswith("residual") and row["phase"] == "train"
    )
    assert summary["alpha"] == {
        "nominal": 4,
        "rows": 4,
        "bytes": residuals * 160 * 8 / summary["bytes"]["train"],
    }
    last = RunFolder(Path("run")).history()[-1]
    assert last["bytes"] == summary["bytes"]["setup"] + summary["bytes"]["train"]
    assert last["test_error"] == summary["test_error"] < summary["best_agent"]["test_error"]
    assert not Path("run/unfinished").exists()


def test_the_stored_study_repeats_the_run(inline):
    first = inline("run", *HOUSES, "--alpha", 4, "--codec", "q4", "--rounds", 2, "--out", "run", "--json")
    assert inline("run", "run/study.toml", "--out", "again", "--json") == first


def test_the_closing_table_and_the_log(inline):
    shown = inline("run", *HOUSES, "--rounds", 2)
    assert all(word in shown for word in ("best single agent", "Weight", "monitor", "Measured α"))
    assert "regression" in inline.stderr
    assert "round 2 of 2" in inline.stderr
    assert "\x1b" not in inline.stderr


@pytest.mark.parametrize("protocol", registry.NAMES)
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_stored_model_predicts_as_the_run_did(inline, protocol, task):
    frame = houses()
    if task == "classification":
        frame["price"] = np.array(["low", "mid", "top"])[np.digitize(frame["price"], [-2, 2])]
    frame.to_csv("houses.csv", index=False)
    if task not in registry.protocol_class(protocol).tasks:
        assert "--combiner crowd" in inline.refusal("run", *HOUSES, "--protocol", protocol)
        return
    flags = ("--protocol", protocol, "--rounds", 1, "--combiner", "crowd", "--test-size", 0)
    flags += ("--synthetic",) * (protocol == "crowd")
    summary = inline("run", *HOUSES, *flags, "--out", "run", "--json")
    inline("predict", "run", "houses.csv", "--out", "all.csv")
    if task == "regression":
        error = np.mean((predictions("all.csv") - frame["price"]) ** 2)
    else:
        error = np.mean([row["prediction"] for row in rows_of("all.csv")] != frame["price"])
    assert error == pytest.approx(summary["train_error"], rel=1e-9)
    assert (summary["test_error"], summary["ships_attributes"]) == (None, protocol in ("pooled", "hybrid"))

    frame[::-7].iloc[:, ::-1].rename(columns=str.upper).to_csv("few.csv", index=False, sep=";")
    inline("predict", "run", "few.csv", "--out", "few out.csv")
    assert [row["prediction"] for row in rows_of("few out.csv")] == [
        row["prediction"] for row in rows_of("all.csv")[::-7]
    ]
    inline("predict", "run", "houses.csv", "--without", "agent1", "--out", "less.csv")
    assert all("agent1" not in row["contributors"] for row in rows_of("less.csv"))


@pytest.mark.parametrize(
    "learner", ["tree", "poly4", "spline", "boosted", "lightgbm", "forest", "knn", "svm"]
)
def test_every_named_learner_is_stored_and_opened_without_trust(inline, learner):
    flags = (
        "--agent",
        "income,colour,area",
        "--learner",
        learner,
        "--protocol",
        "averaging",
        "--test-size",
        0,
    )
    summary = inline("run", "houses.csv", "--target", "price", *flags, "--out", "run", "--json")
    inline("predict", "run", "houses.csv", "--out", "p.csv")
    assert np.mean((predictions("p.csv") - houses()["price"]) ** 2) == pytest.approx(summary["train_error"])


def test_test_labels_and_monitoring_shape_no_model(inline):
    from colonnade.experiments.data.dataset import Dataset
    from colonnade.experiments.study.resolve import open_study

    flags = (*HOUSES, "--alpha", 2, "--rounds", 2, "--combiner", "crowd", "--json")
    first = inline("run", *flags, "--out", "first")
    quiet = inline("run", *flags, "--no-monitor", "--out", "quiet")
    labels = Dataset(open_study("first/study.toml")).labels
    frame = houses()
    frame.loc[labels.rows[labels.split(np.ones(200, bool), 0.2, 0).test], "price"] = 1e6
    frame.to_csv("houses.csv", index=False)
    changed = inline("run", *flags, "--out", "changed")
    assert changed["test_error"] > 1e9
    for other in (quiet, changed):
        assert other["bytes"]["train"] == first["bytes"]["train"]
        assert all(
            other["files"][name] == sha for name, sha in first["files"].items() if name.startswith("model")
        )


def test_classes_come_back_as_they_were_written(inline):
    frame = houses().assign(price=lambda f: np.where(f["price"] > 0, "+1", "-1"))
    frame.to_csv("houses.csv", index=False)
    summary = inline("run", *HOUSES, "--out", "run", "--json")
    assert (summary["task"], summary["protocol"], summary["classes"]) == (
        "classification",
        registry.DEFAULTS["classification"],
        ["-1", "+1"],
    )
    assert sum(int(row["count_-1"]) + int(row["count_+1"]) for row in rows_of("run/cells.csv")) == 160
    inline("predict", "run", "houses.csv", "--out", "p.csv")
    rows = rows_of("p.csv")
    assert list(rows[0]) == [
        "id",
        "prediction",
        "probability_-1",
        "probability_+1",
        "support",
        "distance",
        "contributors",
    ]
    assert {row["prediction"] for row in rows} == {"-1", "+1"}
    assert [row["id"] for row in rows] == list(frame["id"])
    assert inline("run", *HOUSES, "--task", "regression", "--json")["protocol"] == "icoa"


def test_a_label_that_looks_like_a_formula_stays_text(inline):
    houses().assign(price=lambda f: np.where(f["price"] > 0, "=SUM(A1)", "plain")).to_csv(
        "houses.csv", index=False
    )
    inline("run", *HOUSES, "--protocol", "averaging", "--out", "run")
    inline("predict", "run", "houses.csv", "--out", "p.csv")
    assert {row["prediction"] for row in rows_of("p.csv")} == {"'=SUM(A1)", "plain"}
    inline("split", *HOUSES[:7], "--out", "parties")
    assert {row["price"] for row in rows_of("parties/labels.csv")} == {"'=SUM(A1)", "plain"}
    assert inline("run", "parties/study.toml", "--check", "--json")["classes"] == ["=SUM(A1)", "plain"]


def test_a_training_files_layout_is_not_imposed_on_new_files(inline):
    Path("noted.csv").write_text(houses().to_csv(index=False) + "end of export\n")
    inline("run", "noted.csv", *HOUSES[1:], "--skip-footer", 1, "--out", "run")
    inline("predict", "run", "houses.csv", "--out", "p.csv")
    assert len(rows_of("p.csv")) == 200


def test_missing_labels_are_left_out_and_announced(inline):
    houses().assign(price=lambda f: f["price"].where(f.index >= 10)).to_csv("houses.csv", index=False)
    assert sum(inline("run", *HOUSES, "--json")["rows"].values()) == 190
    assert "10 row(s) have a missing label" in inline.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("absent.csv", "--target", "price"), "absent.csv"),
        (("friedman",), "did you mean"),
        (("houses.csv",), "--target"),
        (("houses.csv", "--target", "prize"), "Did you mean 'price'"),
        ((*HOUSES, "--alpha", 0.5), "--alpha must be at least 1"),
        ((*HOUSES, "--alpha", "nan"), "--alpha must be at least 1"),
        ((*HOUSES, "--alpha", 161), "160 training rows"),
        ((*HOUSES, "--alpha", 161, "--protocol", "solo"), "160 training rows"),
        ((*HOUSES, "--alpha", "ten"), "'--alpha'"),
        ((*TABLE, "--agents", 6), "more agents (6) than feature columns (5)"),
        ((*TABLE, "--agents", 0), "from 1 to 1,024"),
        ((*TABLE, "--agents", 5000), "from 1 to 1,024"),
        ((*HOUSES, "--agent", "income"), "not both"),
        (("houses.csv", "--target", "price", "--agent", "income,price"), "the target"),
        ((*HOUSES, "--learner", "tree"), "2 learners were given for 3 agents"),
        (("friedman1", "--learner", "forrest"), "did you mean 'forest'"),
        (("friedman1", "--learner", "nowhere:Thing"), "cannot import"),
        ((*HOUSES, "--protocol", "icao"), "did you mean 'icoa'"),
        ((*HOUSES, "--codec", "q9"), "unknown codec"),
        ((*HOUSES, "--budget", "lots"), "--budget"),
        ((*HOUSES, "--budget", "30B"), "the least that would do"),
        ((*HOUSES, "--delta", "-1"), "--delta"),
        ((*HOUSES, "--rounds", 0), "--rounds"),
        ((*HOUSES, "--test-size", 1), "--test-size"),
        ((*HOUSES, "--seed", -1), "--seed"),
        ((*HOUSES, "--task", "ranking"), "regression or classification"),
        ((*HOUSES, "--task", "classification"), "classes in 160 training rows"),
        ((*HOUSES, "--set", "tolerence=0"), "did you mean 'tolerance'"),
        (("houses.csv", "--target", "colour", "--task", "regression"), "holds text"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(inline, arguments, words):
    assert words in inline.refusal("run", *arguments, "--out", "run")
    assert not Path("run").exists()


def test_a_one_class_target_is_refused(inline):
    houses().assign(price="same").to_csv("houses.csv", index=False)
    assert "only one class" in inline.refusal("run", *HOUSES)


def test_a_refusal_is_one_line_with_status_2(cli):
    done = cli("run", "absent.csv", "--target", "price")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_without_an_mpi_library_it_runs_in_one_process_and_says_so(cli):
    missing = {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}
    done = cli("run", *HOUSES, "--protocol", "solo", "--test-size", 0, "--json", env=missing)
    assert json.loads(done.stdout)["transport"] == "local"
    assert done.stderr.count("No MPI library") == 1
    assert cli("run", *HOUSES, "--transport", "mpi", env=missing).returncode == 2


def test_help_imports_nothing_heavy(cli):
    done = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "predict" in done.stdout
    assert "numpy" not in done.stderr


def test_a_users_class_opens_only_with_trust(inline, monkeypatch):
    shutil.copy(TESTS / "plugins.py", "own_learners.py")
    monkeypatch.setattr(sys, "path", list(sys.path))
    inline("run", *HOUSES[:7], "--learner", "own_learners:Plain", "--rounds", 2, "--out", "run")
    assert "--trust own_learners:Plain" in inline.refusal("predict", "run", "houses.csv", "--out", "p.csv")
    inline("predict", "run", "houses.csv", "--out", "p.csv", "--trust", "own_learners:Plain")
    assert np.corrcoef(predictions("p.csv"), houses()["price"])[0, 1] > 0.95


def test_a_job_too_large_for_a_frame_is_refused_before_any_fit():
    job = Job(registry.make_protocol("crowd", {}))
    with pytest.raises(InputError, match="bytes a frame"):
        job.check(rows=300_000, classes=1000)


def test_more_ranks_than_fit_in_memory_are_refused(monkeypatch):
    monkeypatch.setattr(launch, "RANK_MEMORY", 1e15)
    with pytest.raises(InputError, match="--transport local"):
        launch.relaunch(2, ["doctor"])


@pytest.mark.parametrize(("ending", "rows"), [("csv", 5), ("xlsx", 4)])
def test_a_row_with_no_value_keeps_its_place(inline, ending, rows):
    houses().to_csv("all.csv", index=False)
    inline("run", "all.csv", "--target", "price", "--drop", "id", *QUICK, "--out", "run")
    new = houses().reindex([-1, 0, -1, 1, -1])
    new.to_parquet("new.parquet", index=False)
    (new.to_csv if ending == "csv" else new.to_excel)(f"new.{ending}", index=False)
    inline("predict", "run", "new.parquet", "--out", "expected.csv")
    inline("predict", "run", f"new.{ending}", "--out", "found.csv")
    assert predictions("found.csv") == pytest.approx(predictions("expected.csv")[:rows])
    assert "every value missing, the first on line 2" in inline.stderr


def test_reading_flags_add_to_those_of_training(inline):
    houses().to_csv("all.csv", index=False)
    reading = ("--missing", "-999", "--thousands", ",")
    inline(
        "run",
        "all.csv",
        "--target",
        "price",
        "--agent",
        "income,debt",
        *reading,
        "--learner",
        "linear",
        "--out",
        "run",
    )
    Path("new.csv").write_text("income;debt\n-999;1,5\nunknown;1,5\nNA;1,5\n")
    inline("predict", "run", "new.csv", "--missing", "unknown", "--decimal", ",", "--out", "found.csv")
    assert len(set(predictions("found.csv"))) == 1


def test_a_target_too_small_to_square_is_refused(inline):
    houses().assign(price=lambda frame: frame.price * 1e-200).to_csv("all.csv", index=False)
    assert "1e-100" in inline.refusal("run", "all.csv", "--target", "price")


def test_a_talkative_learner_leaves_the_json_alone(inline):
    Path("talk.toml").write_text(
        '[data]\ntable = "friedman1"\nrows = 40\nagents = 1\n[protocol]\nname = "solo"\n'
        '[data.learner]\nname = "sklearn.linear_model:BayesianRidge"\nverbose = true\n'
    )
    assert inline("run", "talk.toml", "--json")["protocol"] == "solo"
    assert "Convergence" in inline.stderr


def test_pipes_are_refused_and_links_are_followed(inline):
    os.mkfifo("pipe.csv")
    assert "is a pipe" in inline.refusal("run", "pipe.csv", "--target", "price")
    houses().to_csv("all.csv", index=False)
    inline("run", "all.csv", "--target", "price", "--id", "id", *QUICK, "--out", "run")
    assert "a device" in inline.refusal("predict", "run", "all.csv", "--out", "pipe.csv")
    Path("link.csv").symlink_to("real.csv")
    inline("predict", "run", "all.csv", "--out", "link.csv")
    assert len(predictions("real.csv")) == 200
