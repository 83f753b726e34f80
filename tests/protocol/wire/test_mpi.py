"""Real ranks: starting them, and failing well. test_every_protocol.py has the outside count of the bytes."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import TESTS, command_line
from samples import houses, rows_of, write_parties

from colonnade.experiments.run import launch

pytestmark = pytest.mark.mpi
FRIEDMAN = ("run", "friedman1", "--agents", 3, "--learner", "poly4", "--rounds", 3)
CUED = ("run", "friedman1", "--rows", 400, "--agents", 2, "--learner", "linear,cued:Cued", "--alpha", 2)
CUED += ("--rounds", 5, "--out", "run")


@pytest.fixture(autouse=True)
def learners(tmp_path):
    shutil.copy(TESTS / "plugins.py", tmp_path / "cued.py")


def working_in(folder):
    """The processes whose working folder this is, the test's own aside."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            if link.readlink() == folder.resolve() and int(link.parent.name) != os.getpid():
                found.append(int(link.parent.name))
        except OSError:
            continue
    return found


def eventually(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.1)
    return False


def test_mpi_and_one_process_agree_on_frames_too_long_to_be_buffered(cli, inline):
    arguments = (*FRIEDMAN, "--topology", "peers", "--update", "parallel", "--combiner", "crowd")
    done = cli(*arguments, "--out", "mpi", "--json")
    assert done.returncode == 0, done.stderr
    over_mpi, local = json.loads(done.stdout), inline(*arguments, "--out", "local", "--json")
    assert (over_mpi["transport"], local["transport"]) == ("mpi", "local")
    del over_mpi["files"]["study.toml"], local["files"]["study.toml"]
    assert over_mpi["files"] == local["files"]  # the ledger, the order of messages, the history, the models


def test_the_launchers_world_is_used_for_training_and_prediction(cli, inline):
    houses().assign(price=lambda f: f["price"] > 0).to_csv("houses.csv", index=False)
    done = cli("run", "houses.csv", "--target", "price", "--id", "id", "--out", "run", "--json", ranks=3)
    assert len(json.loads(done.stdout)["agents"]) == 2
    assert cli("predict", "run", "houses.csv", "--out", "mpi.csv").returncode == 0
    inline("predict", "run", "houses.csv", "--out", "local.csv")
    assert rows_of("mpi.csv") == rows_of("local.csv")


@pytest.mark.parametrize(
    ("arguments", "ranks", "words"),
    [
        (FRIEDMAN, 2, "use -n 4"),
        (("run", "friedman1", "--colour"), 2, "--colour"),
        (("run", "p/study.toml", "--out", "run"), None, "repeated ID"),
        ((*FRIEDMAN, "--budget", "40B", "--out", "run"), 4, "the least that would do"),
    ],
)
def test_bad_input_on_any_rank_is_one_message(cli, tmp_path, arguments, ranks, words):
    write_parties(tmp_path / "p", lambda name, frame: frame.assign(id="same") if name == "shop" else frame)
    done = cli(*arguments, ranks=ranks)
    assert (done.returncode, done.stderr.count("error:"), done.stderr.count(words)) == (2, 1, 1), done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "run").exists()
    assert eventually(lambda: not working_in(tmp_path))


@pytest.mark.parametrize(
    ("cue", "words"),
    [
        ("raise", ["agent rank 2", "Traceback", "the third fit fails"]),
        ("exit", ["agent rank 2", "SystemExit"]),
        ("SIGKILL", ["killed"]),
        ("SIGSTOP", ["deadline", "the fusion rank (0) waits for 'residual' from agent rank 2"]),
    ],
)
def test_a_failing_rank_ends_the_job(cli, tmp_path, cue, words):
    done = cli(*CUED, "--deadline", 15 if cue == "SIGSTOP" else 200, env={"CUE": cue})
    assert done.returncode == 1
    assert all(word in done.stderr for word in words), done.stderr
    assert not (tmp_path / "run/summary.json").exists()
    assert eventually(lambda: not working_in(tmp_path))


def test_a_killed_job_leaves_no_orphan_and_resumes(cli, tmp_path):
    line, environment = command_line(*CUED)
    job = subprocess.Popen(line, env=environment | {"CUE": "hang"}, cwd=tmp_path, stderr=subprocess.DEVNULL)
    assert eventually((tmp_path / "hanging").exists)
    (command,) = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
    os.kill(int(command), signal.SIGKILL)
    job.wait()
    assert eventually(lambda: not working_in(tmp_path))

    def finish(*flags):
        (tmp_path / "fits.log").unlink()
        files = json.loads(cli(*CUED, "--json", *flags).stdout)["files"]
        fits = len((tmp_path / "fits.log").read_text().split())
        return fits, [files[name] for name in ("ledger.csv", "history.csv", "model/fusion.zip")]

    resumed, unbroken = finish("--resume"), finish("--overwrite")
    assert resumed[1] == unbroken[1]
    assert resumed[0] < unbroken[0]


def test_another_mpis_launcher_is_refused_with_the_fix(cli):
    theirs = {"PMI_SIZE": "4", "PMI_RANK": "0"} if launch.is_open_mpi() else {"OMPI_COMM_WORLD_SIZE": "4"}
    for environment in (theirs, {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}):
        done = cli(*FRIEDMAN, env=environment)
        assert done.returncode == 2
        assert "does not match" in done.stderr
        assert f"--mpi={launch.srun_setting()}" in done.stderr


def test_doctor(cli):
    done = cli("doctor")
    assert done.returncode == 0
    assert all(word in done.stdout for word in ("ok, 2 ranks", launch.launcher(), "Threads", "MPI4PY_LIBMPI"))
    assert cli("doctor", env={"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}).returncode == 1
