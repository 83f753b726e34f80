"""What a launcher's environment variables say: whether this process is one of its ranks, and which.

Variables are inherited, so the innermost launcher must be believed first. An `mpiexec` may run inside a Slurm
step, and an interactive shell passes on the variables of its own step to every command.
"""

import os
from typing import NamedTuple

from colonnade.errors import InputError

_MPIEXEC = ("OMPI_COMM_WORLD_SIZE", "PRTE_LAUNCHED", "MPI_LOCALNRANKS", "PMI_ID", "PALS_RANKID")
_RANKS = ("OMPI_COMM_WORLD_RANK", "PALS_RANKID", "PMI_ID", "PMI_RANK", "PMIX_RANK")
_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
_SIZES_HERE = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE")
_OF_A_STEP = ("SLURM_STEP_NUM_TASKS", "SLURM_STEP_ID", "SLURM_PTY_PORT")
_INTERACTIVE_STEP = 0xFFFFFFFA  # Slurm's number for the shell that `salloc` starts on a node

# All that makes a process take itself for a rank, or sends an MPI library looking for a launcher.
VARIABLES = tuple(
    dict.fromkeys((*_MPIEXEC, *_RANKS, *_SIZES, *_SIZES_HERE, *_OF_A_STEP, "PMI_FD", "PMI_PORT"))
)
TERMINAL = "COLONNADE_TERMINAL"  # the width of the terminal behind the launcher, which hides it from ranks


class Placement(NamedTuple):
    rank: int
    size: int  # at least; PALS, plain PMIx and `mpiexec -pmi-port` state none, and then only MPI knows


def placement() -> Placement | None:
    """None for a plain start."""
    rank, size, step = number(*_RANKS), number(*_SIZES), number("SLURM_STEP_NUM_TASKS")
    if not any(name in os.environ for name in _MPIEXEC):
        if step == 1 or size == 1 or _in_slurm_shell() or (rank, size, step) == (None, None, None):
            return None
        rank, size = number("SLURM_PROCID") if rank is None else rank, size or step
    elif "PRTE_LAUNCHED" in os.environ or "PMI_ID" in os.environ:
        size = number("OMPI_COMM_WORLD_SIZE")  # any PMI_SIZE is an outer step's
    return Placement(rank or 0, size or max((rank or 0) + 1, ranks_here() or 1))


def ranks_here() -> int | None:
    """The ranks on this host, where the launcher says."""
    return number(*_SIZES_HERE)


def number(*names: str) -> int | None:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdigit()), None)


def _in_slurm_shell() -> bool:
    """`srun --pty bash` may ask for many tasks, but a command that is typed there is none of them.

    The tasks of a further `srun` inherit SLURM_PTY_PORT from that shell, but not its terminal.
    """
    if number("SLURM_STEP_ID") == _INTERACTIVE_STEP:
        return True
    if "SLURM_PTY_PORT" not in os.environ or number("SLURM_TASK_PID") == os.getpid():
        return False
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))
    except OSError:
        return False
    return True


def check_ranks(agents: int, ranks: int | None) -> None:
    if ranks and ranks != agents + 1:
        raise InputError(
            f"{agents} agent(s) and the fusion rank need {agents + 1} ranks, but the launcher started "
            f"{ranks}; use -n {agents + 1}, or start the command plainly and it launches its own"
        )
