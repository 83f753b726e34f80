"""Sweeps under a launcher. Starting ranks is slow, so one job of four does many sweeps."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import PATIENCE, TESTS
from sweeping import MOODY, column, logged, study, until, workspace  # noqa: F401

from colonnade.cli import dispatch
from colonnade.experiments.run import launch
from colonnade.experiments.sweep import review, sweep

pytestmark = pytest.mark.mpi

MIXED = """learner = ["linear", { name = "sweep_plugins:Line", fail_after = 0 }]
    agents = [1, 2]\nmood = ["raise", "a"]"""  # two pairs at a time, or one three and a rank to spare
SWEEPS = {
    "mixed": MIXED,
    "abreast": 'agents = [1]\nmood = ["meet"]\nseed = [0, 1]',
    "too-few": "agents = [1, 4]",
    "misspelt": "sed = [0]",
    "local": 'seed = [0, 1, 2]\n[run]\ntransport = "local"',
    "shared": 'agents = [1]\nmood = ["taken", "a"]',
    "deadline": 'agents = [1]\nmood = ["hang"]\n[run]\ndeadline = 0.2',  # it ends the job
}
EACH_IN_TURN = """
import os, sys
from colonnade.__main__ import main
from colonnade.cli import dispatch
from colonnade.experiments.run import launch

for folder in sys.argv[1:]:
    os.chdir(folder)
    sys.argv = ["colonnade", "sweep", "s.toml", "--out", "out"]
    sys.stdout = sys.stderr = open("said", "a", buffering=1)
    try:
        main()
    except SystemExit as end:
        print(f"rank {launch.launched_rank()} ends with {end.code}")
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The folder that holds the sweeps' folders, and the job's exit status."""
    root = tmp_path_factory.mktemp("ranks")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(TESTS)
        for name, lists in SWEEPS.items():
            (root / name).mkdir()
            patch.chdir(root / name)
            shutil.copy(TESTS / "sweep_plugins.py", ".")
            Path("moody").touch()
            study(lists, MOODY)
        patch.chdir(root / "shared")
        other = review(study(SWEEPS["shared"], MOODY), Path("out"))
        program = [sys.executable, "-c", EACH_IN_TURN, *(str(root / name) for name in SWEEPS)]
        line, environment = launch.command(4, program)
        with other.folder.lock(other.runs[0].id):  # as another sweep would, which then fails at that run
            ranks = subprocess.Popen(["timeout", "-k", "5", str(PATIENCE), *line], env=environment)
            until(lambda: other.folder.outcome(other.runs[1].id) or ranks.poll() is not None)
            other.folder.fail(other.runs[0].id, "failed elsewhere")
        ranks.wait()
    sys.modules.pop("sweep_plugins", None)
    return root, ranks.returncode


@pytest.fixture
def said(job, monkeypatch):
    """Go to a sweep's folder, and get all that its ranks printed."""

    def said(name):
        monkeypatch.chdir(job[0] / name)
        return Path("said").read_text()

    return said


def test_groups_of_ranks_give_the_workers_results_and_outlive_failures(said):
    text = said("mixed")
    assert "rank 0 ends with 1" in text and "8 run(s): " in text
    assert text.count(" left] ") == 8 and len(logged("starts.log")) == 8
    assert column("transport") == ["", "mpi"] * 2 + [""] * 4
    assert column("error")[5] == "ArithmeticError: this learner gives up"
    sweep(study(MIXED, MOODY), Path("local"))
    for name in ("id", "status", "test_error", "bytes_train", "bytes_total"):
        assert column(name) == column(name, "local")


def test_groups_work_side_by_side(said):
    assert "rank 0 ends with 0" in said("abreast") and column("transport") == ["mpi"] * 2


@pytest.mark.parametrize(("name", "message"), [("too-few", "use -n 5"), ("misspelt", "'seed'")])
def test_ranks_refuse_with_one_message(said, name, message):
    assert "rank 0 ends with 2" in said(name) and said(name).count(message) == 1 and not Path("out").exists()


def test_ranks_can_each_do_whole_runs(said):
    assert "rank 0 ends with 0" in said("local")
    assert column("transport") == ["local"] * 3 and len(logged("starts.log")) == 3


def test_ranks_wait_for_a_run_that_another_sweep_has(said):
    assert "rank 0 ends with 1" in said("shared") and column("error") == ["failed elsewhere", ""]
    assert [mood for mood, _ in logged("starts.log")] == ["a"]


def test_a_deadline_ends_the_job_with_status_1(job, said):
    assert job[1] == 1 and "deadline passed" in said("deadline")


@pytest.mark.usefixtures("workspace")
def test_a_plain_start_can_launch_ranks_and_a_run_that_kills_them_then_goes_last():
    given = study('agents = [1]\nmood = ["calm", "kill", "later"]', MOODY)
    assert dispatch(["sweep", "s.toml", "--out", "out", "--transport", "mpi"]) == 1
    tally = review(given, Path("out"))
    assert [summary["transport"] for summary in tally.outcomes.values()] == ["mpi"]
    assert [task.run.settings["mood"] for task in tally.missing.values()] == ["later", "kill"]
