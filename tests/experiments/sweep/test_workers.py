import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from samples import houses
from sweeping import HOUSES, MOODY, Background, column, logged, results, study, until, workspace  # noqa: F401

from colonnade.experiments.run import launch
from colonnade.experiments.run.training import train
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.study.resolve import load_study, open_study
from colonnade.experiments.sweep import review, sweep
from colonnade.experiments.sweep.tally import SweepObserver

pytestmark = pytest.mark.usefixtures("workspace")


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.fixture(scope="module", autouse=True)
def imported(tmp_path_factory):
    """A run here imports once what each forked worker would import again."""
    train(
        open_study("friedman1").override({"rows": 30, "learner": "knn", "protocol": "solo"}),
        tmp_path_factory.mktemp("run"),
    )


@pytest.fixture
def start():
    jobs = []
    yield lambda *flags, **environment: jobs.append(Background(*flags, **environment)) or jobs[-1]
    for job in jobs:
        job.process.kill()
        job.process.join()


def test_the_folder_holds_the_study_its_runs_and_their_results():
    given = study('protocol = ["averaging", "icoa"]\nbudget = ["20kB", "none"]\nalpha = [2]')
    tally = sweep(given, Path("out"), jobs=2)
    listed, rows = json.loads(Path("out/runs.json").read_text()), results()
    assert load_study(Path("out/study.toml")) == given and not tally.failed
    assert listed[1]["id"] == rows[1]["id"]
    assert listed[1]["settings"] == {"protocol": "icoa", "budget": "20kB", "alpha": 2}
    assert sorted(os.listdir("out/runs")) == sorted(column("id"))
    assert [(row["alpha"], row["budget"]) for row in rows] == [("", ""), ("2", "20000"), ("2", "")]
    summary = RunFolder(Path("out/runs", rows[2]["id"])).summary
    alone = train(given.override({"protocol": "icoa", "alpha": 2}))
    assert float(rows[2]["test_error"]) == summary["test_error"] == alone["test_error"]
    assert int(rows[2]["bytes_train"]) == alone["bytes"]["train"]
    assert float(rows[2]["alpha_rows"]) == 2
    assert float(rows[2]["predict_bytes_per_row"]) == alone["predict_bytes_per_row"]
    assert float(rows[2]["modelled_training_seconds"]) == alone["network"]["training_seconds"] > 0


def test_all_runs_of_a_seed_have_the_same_split():
    lists = 'seed = [0, 1]\nprotocol = ["solo", "refit"]\nagents = [1, 3]'
    tally = sweep(study(lists, data=HOUSES), Path("out"))
    assert len({(s["seed"], s["test_variance"]) for s in tally.outcomes.values()}) == 2


def test_run_again_it_does_only_what_is_missing_or_damaged(inline):
    first = sweep(study(f"mood = {list('01234')}", MOODY), Path("out"))
    paths = [first.folder.run_path(run.id) for run in first.runs]
    (paths[1] / "summary.json").unlink()
    (paths[2] / "ledger.csv").write_text("cut")
    shutil.rmtree(paths[3] / "model")
    Path("starts.log").unlink()
    study(f"mood = {list('01235')}", MOODY)
    listing = inline("sweep", "s.toml", "--out", "out", "--dry-run")
    states = [line.split()[1] for line in listing.splitlines()]
    assert states == ["done", "missing", "missing", "done", "missing"]
    inline("sweep", "s.toml", "--out", "out")
    assert sorted(mood for mood, _ in logged("starts.log")) == ["1", "2", "5"]
    assert column("mood") == list("01235")
    assert "1 run(s) in the folder are not of this study" in inline.stderr and paths[4].exists()
    assert re.search(r"\[1/3, \d:\d\d:\d\d left\] mood=\d: ", inline.stderr)


def test_a_dry_run_writes_nothing_and_only_does_one_run(inline):
    study("seed = [0, 1]")
    id = inline("sweep", "s.toml", "--out", "out", "--dry-run").split()[3]
    assert not Path("out").exists()
    inline("sweep", "s.toml", "--out", "out", "--only", id)
    assert column("seed") == ["1"] and len(json.loads(Path("out/runs.json").read_text())) == 2


def test_a_failure_spoils_nothing_else_and_is_tried_again(start):
    study('mood = ["raise", "kill", "calm", "exit", "refuse", "diverge", "greedy"]', MOODY)
    status, said = start("--jobs", "1").wait()
    assert status == 1 and "5 run(s) failed" in said and "Traceback" not in said
    assert column("status") == ["failed", "failed", "max_rounds", "failed", "failed", "diverged", "failed"]
    errors = column("error")
    assert errors[0] == 'RuntimeError: =1+1, "quoted"' and "signal 9" in errors[1]
    assert errors[2:6] == ["", "SystemExit: 0", "this will not do", ""]
    assert errors[6].startswith("the run on friedman1 ran out of memory")
    assert "in fusion" in Path("out/failures", f"{column('id')[0]}.txt").read_text()
    assert len({pid for _, pid in logged("starts.log")}) == 2  # only a death costs a new worker
    Path("moody").unlink()
    Path("starts.log").unlink()
    assert start("--jobs", "1").wait()[0] == 0  # though one run diverged
    assert sorted(mood for mood, _ in logged("starts.log")) == [
        "exit",
        "greedy",
        "kill",
        "raise",
        "refuse",
    ]
    assert column("error") == [""] * 7 and not os.listdir("out/failures")


def test_the_results_hold_every_metric_and_the_greatest_exposure():
    tally = sweep(study("audit = [true]", 'name = "boost"\nrounds = 2'), Path("out"), keep_models=False)
    (summary,), (row,) = tally.outcomes.values(), results()
    assert all(float(row[name]) == value for name, value in summary["metrics"].items()) and row["auc"] == ""
    columns = [score for own in summary["exposure"]["columns"].values() for score in own.values()]
    assert float(row["exposure_columns"]) == max(columns) and int(row["cost"]) == summary["cost"]
    assert float(row["exposure_labels"]) == max(summary["exposure"]["labels"].values())
    assert not list(Path("out").rglob("*.zip"))


def test_a_summary_from_another_host_is_seen_though_nfs_remembers_its_absence(monkeypatch):
    given = study("")
    waiting = review(given, Path("out"))
    sweep(given, Path("out"))
    opened, scandir, is_file = set(), os.scandir, Path.is_file
    monkeypatch.setattr(os, "scandir", lambda path: opened.add(path) or scandir(path))
    monkeypatch.setattr(Path, "is_file", lambda path: opened >= set(path.parents[:2]) and is_file(path))
    waiting.finish()
    assert not waiting.missing


def test_a_user_s_text_stays_text_in_the_results():
    sweep(study('status = ["=cmd()", "a,\\"b\\"\\nc"]', MOODY), Path("out"))
    assert column("setting_status") == ["'=cmd()", 'a,"b"\nc']


def test_data_that_changes_under_a_sweep_is_not_filed_under_the_old_name():
    class Meddler(SweepObserver):
        def begun(self, tally):
            houses(81).to_csv("houses.csv", index=False)

    tally = sweep(study("", data=HOUSES), Path("out"), observer=Meddler())
    assert "changed while the sweep ran" in tally.failed[0][1].error


def test_an_older_sweep_leaves_a_newer_study_s_results_alone():
    older = review(study("seed = [0]"), Path("out"))
    older.begin()
    sweep(study("seed = [1]"), Path("out"))
    older.finish()
    assert column("seed") == ["1"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_sweep_leaves_no_orphan(start, how):
    study('mood = ["wait"]\nseed = [0, 1]', MOODY)
    job = start("--jobs", "2")
    until(lambda: len(logged("starts.log")) == 2)
    workers = [int(pid) for _, pid in logged("starts.log")]
    os.kill(job.process.pid, how)
    status, said = job.wait()
    assert status and "Traceback" not in said
    until(lambda: not any(map(alive, workers)))
    assert results() == []  # neither run has failed


def test_a_killed_run_goes_on_from_its_checkpoints():
    class Killer(SweepObserver):
        def waiting(self):
            if stalled := logged("stalled"):
                os.kill(int(stalled[0][0]), signal.SIGKILL)
                Path("stalled").unlink()

    learner = '{ name = "sweep_plugins:Line", stall_after = 5 }'
    given = study(f"learner = [{learner}]", 'name = "refit"\nrounds = 4\ntolerance = 0')
    assert sweep(given, Path("out"), observer=Killer()).failed
    Path("moody").unlink()
    fits = []
    for out in ("out", "whole"):
        Path("fits.log").unlink()
        sweep(given, Path(out))
        fits.append(len(logged("fits.log")))
    assert 0 < fits[0] < fits[1] and results() == results("whole")


def test_two_sweeps_on_one_folder_share_the_runs(start):
    study('mood = ["wait", "raise", "a", "b"]', MOODY)
    first = start("--jobs", "1")
    until(lambda: logged("starts.log"))
    second = start("--jobs", "1")
    until(lambda: len(list(Path("out/runs").glob("*/summary.json"))) == 2 and os.listdir("out/failures"))
    assert second.process.is_alive()  # it waits for the run that the first one has
    Path("moody").unlink()
    assert (first.wait()[0], second.wait()[0]) == (1, 1)
    assert sorted(mood for mood, _ in logged("starts.log")) == ["a", "b", "raise", "wait"]
    assert [status == "failed" for status in column("status")] == [False, True, False, False]


def test_a_terminal_gets_a_bar_with_the_time_left(start):
    study("seed = [0, 1]")
    _, said = start("--jobs", "1", **{launch.TERMINAL: "80", "TERM": "xterm"}).wait()
    assert re.search(r"2/2.*\d:\d\d:\d\d", said) and "[1/2" not in said
