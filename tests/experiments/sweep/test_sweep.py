import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import ROOT, TESTS, command_line
from samples import houses

from colonnade.errors import InputError
from colonnade.experiments.run import launch
from colonnade.experiments.run.training import run_study
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.study.schema import load_study
from colonnade.experiments.sweep import SweepObserver, review, sweep
from colonnade.experiments.sweep.plan import make_plan

DATA = 'table = "friedman1"\nrows = 120\nlearner = "linear"\nagents = 2'
HOUSES = 'table = "houses.csv"\ntarget = "price"\nid = "id"\nlearner = "linear"\nagents = 2'
MOODY = 'name = "sweep_plugins:Moody"\nrounds = 2'


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """A working folder with the plug-ins, which every test imports afresh from its own copy."""
    shutil.copy(TESTS / "sweep_plugins.py", tmp_path)
    (tmp_path / "moody").touch()
    houses(80).to_csv(tmp_path / "houses.csv", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    yield
    (tmp_path / "moody").unlink(missing_ok=True)
    sys.modules.pop("sweep_plugins", None)


def study(lists, protocol="rounds = 2", data=DATA):
    Path("s.toml").write_text(f"[data]\n{data}\n[protocol]\n{protocol}\n[sweep]\n{lists}\n")
    return load_study(Path("s.toml"))


def planned(*arguments, **options):
    return [run.settings for run in make_plan(study(*arguments, **options)).runs]


def ids(*arguments, **options):
    return [run.id for run in make_plan(study(*arguments, **options)).runs]


def results(out="out"):
    with open(Path(out, "results.csv"), newline="") as file:
        return list(csv.DictReader(file))


def column(name, out="out"):
    return [row[name] for row in results(out)]


def logged(name):
    return [line.split() for line in Path(name).read_text().splitlines()] if Path(name).exists() else []


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.fixture
def start():
    """Start a sweep of s.toml in the background. Ending `timeout` ends all that it started."""
    jobs = []

    def start(*flags, ranks=None):
        line, environment = command_line("sweep", "s.toml", "--out", "out", *flags, ranks=ranks)
        jobs.append(subprocess.Popen(line, env=environment, stderr=subprocess.PIPE, text=True))
        return jobs[-1]

    yield start
    for job in jobs:
        job.terminate()
        job.wait()
        job.stderr.close()


# Planning


def test_a_protocol_is_run_only_for_the_settings_that_it_uses():
    lists = """protocol = ["averaging", "stacking", "frugal"]
        alpha = [1, 2]\ncodec = ["f32", "q4"]\nbudget = ["20kB", "none"]"""
    runs = planned(lists)
    assert runs[0] == {"protocol": "averaging"}
    assert [list(run) for run in runs[1:9]] == [["protocol", "alpha", "codec", "budget"]] * 8
    assert runs[9:] == [{"protocol": "frugal", "budget": "20kB"}, {"protocol": "frugal", "budget": "none"}]


def test_votes_have_no_codec_and_the_default_protocol_follows_the_task():
    plan = make_plan(study('codec = ["f32", "q4"]', "", 'table = "iris"'))
    assert [(run.id.split("-")[0], run.settings) for run in plan.runs] == [("crowd", {})]
    assert plan.notes == ["no protocol here has a use for codec"]


@pytest.mark.parametrize(
    "lists",
    [
        "alpha = [10, 10.0]",
        "delta = [0, 0.0]",
        'budget = ["20kB", 20000, 2e4, "0.02 MB"]',
        'codec = ["q4", "Q4"]',
        'protocol = ["icoa", "ICOA"]',
        'learner = ["tree", "Tree", { name = "tree" }, ["tree", "tree"]]',
        'agent = [[["x1"], ["x2"]], [["X1"], ["x2"]]]',
        "seed = [1, 1]",
    ],
)
def test_equivalent_spellings_are_one_run(lists):
    assert len(ids(lists, data='table = "friedman1"\nagents = 2')) == 1


def test_a_default_is_the_same_run_stated_or_not():
    stated = """protocol = ["icoa"]\nalpha = [1]\ndelta = ["auto"]\ncodec = ["f32"]\nbudget = ["none"]
        seed = [0]\nrows = [5000]\nagents = [5]\nlearner = ["lightgbm"]\ntask = ["regression"]
        keep = ["common"]\ntest_size = [0.2]\nskip_rows = [0]\n[slurm]\ntime = 5\n[run]\ndeadline = 9"""
    assert ids(stated, "", 'table = "friedman1"') == ids("", "", 'table = "friedman1"')


def test_whatever_shapes_a_result_makes_another_run():
    lists = (
        'seed = [0, 1]\ntest_size = [0.2, 0.3]\nmonitor = [true, false]\ntable = ["friedman1", "friedman2"]'
    )
    assert len(set(ids(f"{lists}\nagents = [1, 2]\nrows = [100, 120]"))) == 64


def test_identity_follows_the_content_of_data_and_plugins():
    lists = 'protocol = ["refit", "sweep_plugins:Moody"]'
    before = ids(lists, data=HOUSES)
    shutil.copy("houses.csv", "copy.csv")
    assert ids(lists, data=HOUSES.replace("houses", "copy")) == before
    with open("sweep_plugins.py", "a") as source:
        source.write("# edited\n")
    edited = ids(lists, data=HOUSES)
    assert edited[0] == before[0] and edited[1] != before[1]
    houses(81).to_csv("houses.csv", index=False)
    assert not set(ids(lists, data=HOUSES)) & set(edited)


def test_a_plugin_s_own_setting_does_not_multiply_other_protocols():
    runs = planned('protocol = ["refit", "sweep_plugins:Moody"]\nmood = ["calm", "other"]')
    assert [run.get("mood") for run in runs] == [None, "calm", "other"]


def test_a_protocol_is_left_out_of_tables_whose_task_it_does_not_do():
    plan = make_plan(study('table = ["iris", "friedman1"]\nprotocol = ["crowd"]', "", ""))
    assert [run.settings["table"] for run in plan.runs] == ["iris"]
    assert "does not do regression" in plan.notes[0]


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ("alhpa = [1]", "did you mean 'alpha'"),
        ("seeds = [1]", "did you mean 'seed'"),
        ('name = ["icoa"]', "did you mean 'protocol'"),
        ('protocol = ["sweep_plugins:Moody"]\nmod = ["calm"]', "did you mean 'mood'"),
        ("alpha = []", "'alpha' in [sweep] is empty"),
        ("alpha = 10", "alpha = [10]"),
        ("alpha = [1, 0.5]", "at least 1"),
        ("alpha = [1, 1000]", "96 training rows"),
        ('alpha = [1, "many"]', "'many'"),
        ('protocol = ["icoa", "icao"]', "did you mean 'icoa'"),
        ('protocol = ["icoa", "crowd"]', "does not do regression"),
        ('protocol = ["averaging"]\ncodec = ["q9"]', "unknown codec"),
        ('budget = ["20kB", "lots"]', "'lots'"),
        ('learner = ["linear", "tre"]', "did you mean 'tree'"),
        ("agents = [2, 6]", "with agents=6: there are more agents"),
        ("seed = [0, -1]", "seed"),
        ('topology = ["star", "ring"]', "star or peers"),
        ('transport = ["mpi"]', "belongs in [run]"),
        ('link = ["lan", "wan"]', "belongs in [run]"),
        ('[run]\nlink = "pigeon"', "'pigeon'"),
        (f"seed = {list(range(400))}\nrounds = {list(range(1, 400))}", "the limit is 100,000"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_list_is_refused_before_anything_is_written(lists, message):
    with pytest.raises(InputError, match=re.escape(message)):
        sweep(study(lists), Path("out"))
    assert not Path("out").exists()


def test_bad_data_is_one_message_and_not_a_failure_a_run():
    houses(80).assign(id="same").to_csv("houses.csv", index=False)
    with pytest.raises(InputError, match="'same'"):
        sweep(study("seed = [0, 1]", data=HOUSES), Path("out"))


def test_a_folder_of_something_else_is_left_alone(inline):
    study("seed = [0]")
    Path("study.toml").write_text("# mine")
    assert "is no sweep folder" in inline.refusal("sweep", "s.toml", "--out", ".")
    assert "is a file" in inline.refusal("sweep", "s.toml", "--out", "s.toml")
    assert "--out" in inline.refusal("sweep", "s.toml")
    assert "no run 'icoa-0'" in inline.refusal("sweep", "s.toml", "--out", "out", "--only", "icoa-0")
    assert Path("study.toml").read_text() == "# mine" and not Path("out").exists()


def test_the_example_study_plans():
    assert len(make_plan(load_study(ROOT / "examples" / "study.toml")).runs) == 39


# On workers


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
    alone = run_study(given.override({"protocol": "icoa", "alpha": 2}))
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
    first = sweep(study("seed = [0, 1, 2, 3, 4]", MOODY), Path("out"))
    paths = [first.folder.run_path(run.id) for run in first.runs]
    (paths[1] / "summary.json").unlink()
    (paths[2] / "ledger.csv").write_text("cut")
    shutil.rmtree(paths[3] / "model")
    Path("starts.log").unlink()
    study("seed = [0, 1, 2, 3, 5]", MOODY)
    listing = inline("sweep", "s.toml", "--out", "out", "--dry-run")
    states = [line.split()[1] for line in listing.splitlines()]
    assert states == ["done", "missing", "missing", "done", "missing"]
    inline("sweep", "s.toml", "--out", "out")
    assert sorted(seed for _, seed, _ in logged("starts.log")) == ["1", "2", "5"]
    assert column("seed") == ["0", "1", "2", "3", "5"]
    assert "1 run(s) in the folder are not of this study" in inline.stderr and paths[4].exists()
    assert re.search(r"\[1/3, \d:\d\d:\d\d left\] seed=\d: ", inline.stderr)


def test_a_dry_run_writes_nothing_and_only_does_one_run(inline):
    study("seed = [0, 1]")
    id = inline("sweep", "s.toml", "--out", "out", "--dry-run").split()[3]
    assert not Path("out").exists()
    inline("sweep", "s.toml", "--out", "out", "--only", id)
    assert column("seed") == ["1"] and len(json.loads(Path("out/runs.json").read_text())) == 2


def test_a_failure_spoils_nothing_else_and_is_tried_again(cli):
    study('mood = ["raise", "kill", "calm", "exit", "refuse", "diverge"]', MOODY)
    done = cli("sweep", "s.toml", "--out", "out", "--jobs", "1")
    assert done.returncode == 1 and "4 run(s) failed" in done.stderr and "Traceback" not in done.stderr
    assert column("status") == ["failed", "failed", "max_rounds", "failed", "failed", "diverged"]
    errors = column("error")
    assert errors[0] == 'RuntimeError: =1+1, "quoted"' and "signal 9" in errors[1]
    assert errors[2:] == ["", "SystemExit: 0", "this will not do", ""]
    assert "in fusion" in Path("out/failures", f"{column('id')[0]}.txt").read_text()
    assert len({pid for _, _, pid in logged("starts.log")}) == 2  # only a death costs a new worker
    Path("moody").unlink()
    Path("starts.log").unlink()
    assert cli("sweep", "s.toml", "--out", "out").returncode == 0  # though one run diverged
    assert sorted(mood for mood, _, _ in logged("starts.log")) == ["exit", "kill", "raise", "refuse"]
    assert column("error") == [""] * 6 and not os.listdir("out/failures")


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
    workers = [int(pid) for _, _, pid in logged("starts.log")]
    os.kill(int(Path(f"/proc/{workers[0]}/stat").read_text().rpartition(")")[2].split()[1]), how)
    assert "Traceback" not in job.communicate()[1] and job.returncode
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


@pytest.mark.parametrize("ranks", [None, pytest.param(3, marks=pytest.mark.mpi)])
def test_two_sweeps_on_one_folder_share_the_runs(start, ranks):
    study('mood = ["wait", "raise", "a", "b"]', MOODY)
    first = start("--jobs", "1")
    until(lambda: logged("starts.log"))
    second = start(ranks=ranks)
    until(lambda: len(list(Path("out/runs").glob("*/summary.json"))) == 2 and os.listdir("out/failures"))
    assert second.poll() is None  # it waits for the run that the first one has
    Path("moody").unlink()
    assert (first.wait(), second.wait()) == (1, 1)
    assert sorted(mood for mood, _, _ in logged("starts.log")) == ["a", "b", "raise", "wait"]
    assert [status == "failed" for status in column("status")] == [False, True, False, False]


def test_a_terminal_gets_a_bar_with_the_time_left(cli):
    study("seed = [0, 1]")
    done = cli("sweep", "s.toml", "--out", "out", env={launch.TERMINAL: "80", "TERM": "xterm"})
    assert re.search(r"2/2.*\d:\d\d:\d\d", done.stderr) and "[1/2" not in done.stderr


# On ranks


@pytest.mark.mpi
def test_groups_of_ranks_give_the_workers_results_and_outlive_failures(cli):
    learners = '["linear", { name = "sweep_plugins:Line", fail_after = 0 }]'
    given = study(f'learner = {learners}\nagents = [1, 2]\nmood = ["raise", "a", "b"]', MOODY)
    done = cli("sweep", "s.toml", "--out", "out", ranks=5)  # two pairs or one three, and ranks to spare
    assert done.returncode == 1 and "12 run(s): " in done.stdout, done.stderr
    assert done.stderr.count(" left] ") == 12 and len(logged("starts.log")) == 12
    assert column("transport") == ["", "mpi", "mpi"] * 2 + [""] * 6
    assert column("error")[7] == "ArithmeticError: this learner gives up"
    sweep(given, Path("local"))
    for name in ("id", "status", "test_error", "bytes_train", "bytes_total"):
        assert column(name) == column(name, "local")


@pytest.mark.mpi
def test_groups_work_side_by_side(start):
    study('agents = [1]\nmood = ["wait"]\nseed = [0, 1]', MOODY)
    job = start(ranks=4)
    until(lambda: len(logged("starts.log")) == 2)
    Path("moody").unlink()
    assert job.wait() == 0 and column("transport") == ["mpi"] * 2


@pytest.mark.mpi
@pytest.mark.parametrize(("lists", "message"), [("agents = [1, 3]", "use -n 4"), ("sed = [0]", "'seed'")])
def test_ranks_refuse_with_one_message(cli, lists, message):
    study(lists)
    done = cli("sweep", "s.toml", "--out", "out", ranks=2)
    assert done.returncode == 2 and done.stderr.count(message) == 1 and not Path("out").exists()


@pytest.mark.mpi
@pytest.mark.parametrize(("transport", "ranks"), [("mpi", None), ("local", 2)])
def test_the_transport_can_be_chosen_however_the_sweep_is_started(cli, transport, ranks):
    study("agents = [1]\nseed = [0, 1, 2]", MOODY)
    done = cli("sweep", "s.toml", "--out", "out", "--transport", transport, ranks=ranks)
    assert done.returncode == 0, done.stderr
    assert column("transport") == [transport] * 3 and len(logged("starts.log")) == 3


@pytest.mark.mpi
def test_a_run_that_kills_the_job_does_not_starve_the_rest(cli):
    study('agents = [1]\nmood = ["kill", "calm"]', MOODY)
    for _ in range(2):
        assert cli("sweep", "s.toml", "--out", "out", ranks=2).returncode != 0
    assert [mood for mood, _, _ in logged("starts.log")] == ["kill", "calm", "kill"]
