"""The job-array script, run by bash against stand-ins for Slurm's commands. tests/slurm has the real ones."""

import csv
import json
import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from colonnade.errors import ExpectedError
from colonnade.protocol.wire import mpi

DATA = '[data]\ntable = "friedman1"\nrows = 100\nlearner = "linear"\nagents = 2\n[protocol]\nrounds = 2\n'
AWKWARD = 'it\'s "100%a" $(touch pwned) `touch pwned` #1 é'


@pytest.fixture(autouse=True)
def command(tmp_path, monkeypatch):
    """Put a stand-in for one of Slurm's commands on the PATH. None of the real ones is ever reached."""
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setattr(mpi, "library", lambda: "MPICH 5.0.0")

    def command(name, body):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    command("scontrol", "exit 1")
    command("sbatch", 'echo "$@" > submitted; echo "42;cluster"')
    command("srun", f'printf \'%s\\0\' "$GREETING" "$@" > {shlex.quote(str(tmp_path / "srun.args"))}')
    return command


@pytest.fixture
def write(inline):
    def write(lists="", slurm="", *flags, out="out"):
        Path("s.toml").write_text(f"{DATA}[sweep]\n{lists}\n[slurm]\n{slurm}\n")
        inline("sweep", "s.toml", "--out", out, "--slurm", *flags)
        return Path(out, "sweep.sbatch").absolute()

    return write


def directives(script):
    """sbatch's quoting is the shell's, without expansion."""
    lines = [line for line in script.read_text().split("\n") if line.startswith("#SBATCH ")]
    return dict(word.partition("=")[::2] for line in lines for word in shlex.split(line, comments=False)[1:])


def run_task(script, task):
    environment = os.environ | {"SLURM_ARRAY_JOB_ID": "42", "SLURM_ARRAY_TASK_ID": str(task)}
    return subprocess.run(["bash", script], env=environment, cwd="/", capture_output=True, timeout=240)


def srun_arguments(script, task=0):
    assert run_task(script, task).returncode == 0
    return os.fsdecode(Path("srun.args").read_bytes()).split("\0")[:-1]


def tasks(script):
    last = int(directives(script)["--array"].partition("%")[0].partition("-")[2])
    lines = (srun_arguments(script, task) for task in range(last + 1))
    return [line[line.index("--only") + 1 :: 2] for line in lines]


def planned():
    return [run["id"] for run in json.loads(Path("out/runs.json").read_text())]


def test_resources_come_from_the_study(write):
    slurm = """partition = "short"\naccount = "lab"\ntime = "1:30:00"\nmem_per_cpu = "2G"\ncpus_per_task = 2
        at_once = 2\nconstraint = "a|b"\noptions = ["--exclusive", "--mail-type=END"]
        setup = ["export GREETING=hello"]"""
    script = write("seed = [0, 1, 2]", slurm)
    assert directives(script) == {
        "--job-name": "out",
        "--array": "0-2%2",
        "--ntasks": "3",
        "--cpus-per-task": "2",
        "--partition": "short",
        "--account": "lab",
        "--constraint": "a|b",
        "--time": "1:30:00",
        "--mem-per-cpu": "2G",
        "--output": f"{script.parent}/logs/%A_%a.log",
        "--open-mode": "append",
        "--requeue": "",
        "--exclusive": "",
        "--mail-type": "END",
    }
    assert srun_arguments(script)[:3] == ["hello", "--mpi=pmi2", "--cpus-per-task=2"]
    assert tasks(script) == [[id] for id in planned()]
    assert run_task(script, 3).returncode == 1  # and not the whole sweep
    assert not Path("submitted").exists()


def test_srun_is_told_the_library_s_own_interface(write, monkeypatch):
    monkeypatch.setattr(mpi, "library", lambda: "Open MPI 5.0.0")
    assert "--mpi=pmix" in srun_arguments(write())
    assert "--mpi=cray_shasta" in srun_arguments(write("", 'mpi = "cray_shasta"'))


def test_small_runs_share_a_task(write):
    script = write("agents = [1, 5]\nseed = [0, 1, 2, 3]")
    assert directives(script)["--ntasks"] == "6"
    assert list(map(len, tasks(script))) == [3, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("config", "slurm", "sizes"),
    [
        ("MaxArraySize            = 3", "", [3, 3, 1]),
        ("MaxArraySize = 9\nSchedulerParameters = bf_continue,max_array_tasks=2", "", [4, 3]),
        ("", "max_array_size = 4", [2, 2, 2, 1]),
        ("", "runs_per_task = 5", [5, 2]),
        ("", "ntasks = 7\nruns_per_task = 2", [4, 3]),
    ],
)
def test_every_run_is_in_one_task_within_the_array_s_limit(write, command, config, slurm, sizes):
    command("scontrol", f"echo '{config}'")
    found = tasks(write(f"seed = {list(range(7))}", slurm))
    assert list(map(len, found)) == sizes and [id for task in found for id in task] == planned()


def test_names_and_paths_stay_text(write):
    name = json.dumps(f"{AWKWARD} \\")
    script = write("", f"job_name = {name}\noptions = [{json.dumps(f'--comment={AWKWARD}')}]", out=AWKWARD)
    found = directives(script)
    assert (found["--job-name"], found["--comment"]) == (json.loads(name), AWKWARD)
    assert found["--output"] == str(script.parent).replace("%", "%%") + "/logs/%A_%a.log"
    assert str(script.parent) in srun_arguments(script) and not Path("pwned").exists()


@pytest.mark.parametrize("out", ["a\r\n#SBATCH --hold\ntouch pwned'", "back\\slash"])
def test_a_path_that_no_directive_can_hold_still_gets_its_log(write, out):
    script = write(out=out)
    assert "--hold" not in directives(script) and b"\r" not in script.read_bytes()
    assert str(script.parent) in srun_arguments(script) and not Path("pwned").exists()
    assert os.listdir(script.parent / "logs") == ["42_0.log"]


def test_tasks_fill_the_results_and_only_missing_runs_are_written_again(write, inline, monkeypatch):
    monkeypatch.setattr(mpi, "library", lambda: None)
    script = write("seed = [0, 1, 2]", "cpus_per_task = 2\ntime = 5")
    assert directives(script)["--ntasks"] == "1" and "srun" not in script.read_text()
    assert run_task(script, 1).returncode == 0
    with open("out/results.csv", newline="") as file:
        assert [row["seed"] for row in csv.DictReader(file)] == ["2"]
    assert "slurm" not in tomllib.loads(Path("out/runs", planned()[2], "study.toml").read_text())
    script = write("seed = [0, 1, 2]", "time = 9")
    assert [id in script.read_text() for id in planned()] == [True, True, False]
    write("seed = [2]", "", "--submit")
    assert "nothing to submit" in inline.stdout and not script.exists() and not Path("submitted").exists()


def test_submitting(write, inline, command, monkeypatch):
    script = write("", "", "--submit")
    assert "job 42\n" in inline.stdout and Path("submitted").read_text() == f"--parsable {script}\n"
    command("sbatch", "echo 'invalid partition' >&2; exit 1")
    with pytest.raises(ExpectedError, match="invalid partition"):
        write("", "", "--submit")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent / "nothing"))
    assert "sbatch is not on the PATH" in inline.refusal("sweep", "s.toml", "--out", "out", "--submit")


def test_a_job_s_own_variables_do_not_reach_the_job_that_it_submits(write, command, monkeypatch):
    inherited = {"SLURM_CPU_BIND": "mask_cpu:0x3", "SLURM_MEM_PER_NODE": "900", "PMI_SIZE": "1"}
    for name, value in (inherited | {"SLURM_JOB_ID": "7", "SLURM_NTASKS_PER_NODE": "1"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SLURM_CONF", "site.conf")
    command("sbatch", "env > sbatch.env; echo 42")
    command("srun", "env > srun.env")
    assert run_task(write("", "", "--submit"), 0).returncode == 0  # as if submitted by hand
    submitted, started = (
        {line.partition("=")[0] for line in Path(name).read_text().splitlines()}
        for name in ("sbatch.env", "srun.env")
    )
    assert {name for name in submitted if name.startswith(("SLURM_", "PMI_"))} == {"SLURM_CONF"}
    assert not started & set(inherited)


@pytest.mark.parametrize(
    ("slurm", "message"),
    [
        ('partiton = "a"', "did you mean 'partition'"),
        ('account = "a\\n#SBATCH --hold"', "one line of text"),
        ('time = "2 hours"', '"2:30:00"'),
        ('mem = "1.5G"', '"4G"'),
        ('mem = "1G"\nmem_per_cpu = "1G"', "not both"),
        ("ntasks = 2", "needs 3 ranks"),
        ("at_once = 0", "at_once"),
        ('options = ["-p short"]', "--name=value"),
        ('options = ["--array=0-9"]', "cannot hold"),
    ],
)
def test_bad_resources_are_refused(inline, slurm, message):
    Path("s.toml").write_text(f"{DATA}[slurm]\n{slurm}\n")
    assert message in inline.refusal("sweep", "s.toml", "--out", "out", "--slurm")
    assert not Path("out").exists()


def test_the_study_s_options_beat_the_shell_s_variables(write, inline, command, monkeypatch):
    command("sbatch", "env > submitted; echo 42")
    given = {"PARTITION": "long", "TIMELIMIT": "5", "MEM_PER_NODE": "1G", "ARRAY_INX": "0", "GRES": "gpu:1"}
    for name, value in (given | {"ACCOUNT": "lab"}).items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    slurm = 'partition = "short"\ntime = 90\nmem_per_cpu = "2G"\noptions = ["--gres=gpu:2"]'
    write("", slurm, "--submit")
    passed = [line for line in Path("submitted").read_text().split("\n") if line.startswith("SBATCH_")]
    assert passed == ["SBATCH_ACCOUNT=lab"] and "SBATCH_TIMELIMIT" in inline.stderr
    write("", slurm)
    assert all(f"-u SBATCH_{name} " in inline.stdout for name in given)
