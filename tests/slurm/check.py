"""Sweeps and the example scripts on a real Slurm. `trial.sh` starts one and runs this."""

import csv
import json
import os
import re
import shutil
import subprocess
import sysconfig
import time
from pathlib import Path

import pytest

from colonnade.experiments.run import launch

TESTS = Path(__file__).parents[1]
EXAMPLES = TESTS.parent / "examples"
DATA = '[data]\ntable = "friedman1"\nrows = 300\nlearner = "poly4"\nagents = 2\n[protocol]\nrounds = 4\n'

pytestmark = pytest.mark.skipif("IN_TRIAL_NAMESPACE" not in os.environ, reason="run by trial.sh")


def slurm(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=True, **options).stdout


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, slurm("squeue")
        time.sleep(0.5)


def submit(cli, out, *flags):
    done = cli("sweep", "s.toml", "--out", out, "--submit", *flags)
    assert done.returncode == 0, done.stderr
    return re.search(r"Submitted as job (\d+)", done.stdout)[1]


def states(job):
    """Of each array task, once the job has left the queue."""
    until(lambda: not slurm("squeue", "--noheader"))
    return sorted(
        slurm("squeue", "--noheader", "--array", "--states=all", "--format=%T", "--job", job).split()
    )


def results(out):
    with open(out / "results.csv", newline="") as file:
        return list(csv.DictReader(file))


def measures(out):
    return [(row["id"], row["test_error"], row["bytes_train"]) for row in results(out)]


def test_an_array_gives_the_local_results_whatever_the_names(cli, tmp_path):
    name = 'it\'s "100%a" $HOME #1 `x` \\ y'
    (tmp_path / "s.toml").write_text(
        f'{DATA}[sweep]\nprotocol = ["averaging", "icoa"]\nagents = [1, 3]\n'
        f'[slurm]\njob_name = {json.dumps(name)}\ntime = 5\nmem_per_cpu = "400M"\nat_once = 1\n'
        f"options = [{json.dumps(f'--comment={name}')}]\n"
    )
    out = tmp_path / 'it\'s "100%a" $HOME #1 `x`'
    job = submit(cli, out)
    shown = slurm("scontrol", "show", "job", f"{job}_2")
    assert f"JobName={name}\n" in shown and f"Comment={name}" in shown
    assert "TimeLimit=00:05:00" in shown and "NumTasks=4" in shown and "MinMemoryCPU=400M" in shown
    assert states(job) == ["COMPLETED"] * 3  # the two runs of one agent share a task
    assert sorted(log.name for log in (out / "logs").iterdir()) == [f"{job}_{task}.log" for task in range(3)]
    assert [row["transport"] for row in results(out)] == ["mpi"] * 4
    assert cli("sweep", "s.toml", "--out", "local").returncode == 0
    assert measures(out) == measures(tmp_path / "local")
    assert "nothing to submit" in cli("sweep", "s.toml", "--out", out, "--submit").stdout


def test_a_failed_run_alone_is_submitted_again(cli, tmp_path):
    shutil.copy(TESTS / "sweep_plugins.py", tmp_path)
    (tmp_path / "moody").touch()
    (tmp_path / "s.toml").write_text(
        f'{DATA}name = "sweep_plugins:Moody"\n[sweep]\nmood = ["calm", "raise"]\n'
    )
    out = tmp_path / "line\r\n#SBATCH --hold\nback\\slash"
    assert states(submit(cli, out)) == ["COMPLETED", "FAILED"]
    assert [row["status"] == "failed" for row in results(out)] == [False, True]
    (tmp_path / "moody").unlink()
    assert states(submit(cli, out, "--transport", "local")) == ["COMPLETED"]
    assert [row["transport"] for row in results(out)] == ["mpi", "local"]
    assert len(list((out / "logs").iterdir())) == 3


def test_a_requeued_task_resumes(cli, tmp_path):
    shutil.copy(TESTS / "sweep_plugins.py", tmp_path)
    (tmp_path / "moody").touch()
    learner = '{ name = "sweep_plugins:Line", stall_after = 5 }'
    (tmp_path / "s.toml").write_text(f'{DATA}name = "refit"\ntolerance = 0\n[sweep]\nlearner = [{learner}]\n')
    job = submit(cli, "out")
    until((tmp_path / "stalled").exists)
    slurm("scontrol", "requeue", job)  # what pre-emption does
    until(lambda: slurm("squeue", "--noheader", "--format=%T").strip() == "PENDING")
    (tmp_path / "moody").unlink()
    (tmp_path / "fits.log").unlink()
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now+5")  # Slurm would wait two minutes
    assert states(job) == ["COMPLETED"]
    resumed = len((tmp_path / "fits.log").read_text().split())
    (tmp_path / "fits.log").unlink()
    assert cli("sweep", "s.toml", "--out", "whole").returncode == 0
    assert resumed < len((tmp_path / "fits.log").read_text().split())
    assert measures(tmp_path / "out") == measures(tmp_path / "whole")
    assert (tmp_path / "out" / "logs" / f"{job}_0.log").read_text().count("1 to do") == 2


def test_more_runs_than_an_array_may_have_tasks(cli, tmp_path):
    (tmp_path / "s.toml").write_text(f"{DATA}[sweep]\nseed = {list(range(1500))}\n")
    assert "in 750 array task(s)" in cli("sweep", "s.toml", "--out", "out", "--slurm").stdout
    slurm("sbatch", "--test-only", tmp_path / "out" / "sweep.sbatch")


def test_slurm_s_refusal_is_passed_on(cli, tmp_path):
    (tmp_path / "s.toml").write_text(f'{DATA}[slurm]\npartition = "nowhere"\n')
    done = cli("sweep", "s.toml", "--out", "out", "--submit")
    assert done.returncode == 1 and "nowhere" in done.stderr and "Traceback" not in done.stderr


def test_the_example_scripts(tmp_path):
    (tmp_path / "s.toml").write_text(f"{DATA}[sweep]\nseed = [0, 1, 2]\n")
    environment = os.environ | {
        "PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}",
        "SLURM_MPI_TYPE": launch.srun_setting(),
    }
    for line in (
        [EXAMPLES / "run.sbatch", "one run"],
        ["--ntasks=6", EXAMPLES / "sweep.sbatch", "s.toml", "a sweep"],
    ):
        job = slurm("sbatch", "--parsable", *line, cwd=tmp_path, env=environment).strip()
        assert states(job) == ["COMPLETED"]
    assert json.loads((tmp_path / "one run" / "summary.json").read_text())["transport"] == "mpi"
    assert [row["transport"] for row in results(tmp_path / "a sweep")] == ["mpi"] * 3
