"""Telling a launcher's ranks from a plain start, and ending with one message."""

import os
import sys

import pytest

from colonnade.__main__ import main
from colonnade.experiments import launchers
from colonnade.experiments.run import launch

SHELL = "SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 PMI_SIZE=1 PMI_RANK=0 PMI_FD=9"
WIDE_SHELL = "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=0 PMI_SIZE=4 PMI_RANK=0 SLURM_PTY_PORT=5000"


@pytest.fixture
def environment(monkeypatch):
    def use(text):
        for name, _, value in (word.partition("=") for word in text.split()):
            monkeypatch.setenv(name, value)

    return use


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", None),
        ("SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0", None),  # a batch script
        (SHELL, None),
        ("SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0", None),
        ("SLURM_STEP_ID=4294967290 PMI_SIZE=4 PMI_RANK=0", None),  # salloc's shell
        ("SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=2", (2, 4)),
        ("OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_RANK=1", (1, 3)),
        ("PMI_SIZE=1 PMI_RANK=0 MPI_LOCALNRANKS=1", (0, 1)),
        (f"{SHELL} PMI_SIZE=3 PMI_RANK=2 MPI_LOCALNRANKS=3", (2, 3)),
        (f"{SHELL} PMI_ID=1 PMI_PORT=host:1 MPI_LOCALNRANKS=3", (1, 3)),
        (f"{SHELL} OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_RANK=1", (1, 3)),
        ("PALS_RANKID=5 PALS_LOCAL_SIZE=4", (5, 6)),
        ("PMIX_RANK=0", (0, 1)),
        ("PMIX_RANK=2", (2, 3)),
    ],
)
def test_the_innermost_launcher_is_believed(environment, variables, expected):
    environment(variables)
    assert launchers.placement() == expected


def test_a_shell_of_many_tasks_is_told_from_its_further_steps_by_the_terminal(environment, monkeypatch):
    environment(WIDE_SHELL)
    monkeypatch.setattr(os, "ctermid", lambda: "/no/terminal")
    assert launch.launched_size() == 4
    monkeypatch.setattr(os, "ctermid", lambda: os.devnull)
    assert launch.launched_size() is None
    environment(f"SLURM_TASK_PID={os.getpid()}")  # srun --pty colonnade
    assert launch.launched_size() == 4


@pytest.mark.mpi
def test_ranks_started_from_a_shell_do_not_inherit_its_launcher(environment):
    environment(f"{SHELL} OPENBLAS_NUM_THREADS=4")
    given = launch.command(2, ["true"])[1]
    assert not {"PMI_SIZE", "PMI_FD", "SLURM_STEP_NUM_TASKS"} & set(given)
    assert given["OPENBLAS_NUM_THREADS"] == "1"


@pytest.mark.mpi
@pytest.mark.skipif(launch.is_open_mpi(), reason="a flag of MPICH's launcher")
def test_ranks_whose_launcher_states_no_size_are_one_job(cli):
    done = cli("doctor", "--exchange", ranks=3, flags=["-pmi-port"])
    assert done.returncode == 0 and done.stdout.count("ok, 3 ranks") == 1
    assert cli("doctor", ranks=2, flags=["-pmi-port"]).stdout.count("MPI library:") == 1


def test_running_out_of_memory_is_one_message(monkeypatch, capsys):
    def dispatch(arguments):
        raise MemoryError("Unable to allocate 8 GiB")

    monkeypatch.setattr("colonnade.cli.dispatch", dispatch)
    monkeypatch.setattr(sys, "argv", ["colonnade", "run", "big.csv", "--target", "y"])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert capsys.readouterr().err.startswith("error: colonnade run big.csv ran out of memory (Unable")
