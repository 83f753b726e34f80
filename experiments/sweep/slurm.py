"""A sweep's missing runs as a Slurm job array.

Each array task is the ordinary sweep command, held to its own runs by `--only`. So a task that Slurm
requeues resumes them, and each task refreshes `results.csv` as it ends.
"""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from colonnade.errors import ExpectedError, InputError
from colonnade.experiments import launchers
from colonnade.experiments.run import launch
from colonnade.experiments.store.disk import write_file, writing
from colonnade.experiments.store.folder import STUDY
from colonnade.experiments.sweep.plan import PlannedRun
from colonnade.experiments.sweep.tally import Tally
from colonnade.protocol.wire import mpi
from colonnade.settings import Slurm

SCRIPT, LOGS = "sweep.sbatch", "logs"
DEFAULT_ARRAY_SIZE = 1001  # Slurm's own MaxArraySize
_PATIENCE = 120  # seconds for Slurm's controller to answer
_AS_GIVEN = ("partition", "account", "qos", "constraint", "time", "mem", "mem_per_cpu", "nodes")
_OURS = ("array", "ntasks", "cpus-per-task", "wrap")  # the script's body depends on these
# A job inherits its submitter's variables. From inside another job, these would bind the new `srun` to that
# job's CPUs and memory, and give it that job's shape.
_OF_A_JOB = (
    *("SLURM_CPU_BIND", "SLURM_CPU_BIND_LIST", "SLURM_CPU_BIND_TYPE", "SLURM_CPU_BIND_VERBOSE"),
    *("SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU", "SLURM_MEM_PER_NODE"),
    *launchers.VARIABLES,
)
_OF_A_SITE = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")  # how to reach the controller
# sbatch lets a variable override a script's directive. Most are named after their option; these are not.
_MEMORY_VARIABLES = ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU")  # any of which rules out the others
_VARIABLES = {
    "array": ("ARRAY_INX",),
    "cpu-freq": ("CPU_FREQ_REQ",),
    "requeue": ("NO_REQUEUE",),
    "no-requeue": ("REQUEUE",),
    "switches": ("REQ_SWITCH", "WAIT4SWITCH"),
    "time": ("TIMELIMIT",),
    **dict.fromkeys(("mem", "mem-per-cpu", "mem-per-gpu"), _MEMORY_VARIABLES),
}
_TIME = r"(\d+-)?\d+(:\d+){0,2}|(?i:unlimited|infinite)"
_MEMORY = r"(?i)\d+([kmgt]b?)?"


@dataclass(frozen=True)
class Script:
    path: Path
    tasks: int
    overriding: list[str]  # the variables of this environment that would override its directives


def write_script(tally: Tally) -> Script | None:
    """Begin the sweep's folder and write the script there. None if no run is missing."""
    study, out = tally.plan.study, tally.folder.path
    slurm, runs = study.slurm or Slurm(), [task.run for task in tally.missing.values()]
    _check(slurm)
    if study.run.transport == "mpi" and not mpi.library():
        raise InputError(launch.NO_MPI)
    on_ranks = study.run.transport != "local" and mpi.library() is not None
    ranks = _ranks(slurm, runs) if on_ranks else None
    tally.begin()
    if not runs:
        with writing(out / SCRIPT):
            (out / SCRIPT).unlink(missing_ok=True)
        return None
    tasks = _tasks(runs, slurm, ranks)
    with writing(out / LOGS):
        (out / LOGS).mkdir(exist_ok=True)  # Slurm makes no folder for a log, and fails the task in silence
    write_file(out / SCRIPT, text := _script(slurm, out, tasks, ranks))
    return Script(out / SCRIPT, len(tasks), _overriding(text))


def submit_script(script: Script) -> str:
    """Returns the job's number."""
    if not shutil.which("sbatch"):
        raise InputError(
            f"sbatch is not on the PATH; the script is written, so submit {script.path} yourself"
        )
    command = ["sbatch", "--parsable", str(script.path)]
    environment = {name: value for name, value in _outside_any_job().items() if name not in script.overriding}
    answer = subprocess.run(command, env=environment, capture_output=True, text=True)
    if answer.returncode:
        raise ExpectedError(f"Slurm refused {script.path}; see the study's [slurm]:\n{answer.stderr.strip()}")
    sys.stderr.write(answer.stderr)
    return answer.stdout.strip().partition(";")[0]


def _overriding(script: str) -> list[str]:
    options = re.findall(r"^#SBATCH --([a-z0-9-]+)", script, re.MULTILINE)
    endings = {name for option in options for name in _VARIABLES.get(option, [option.replace("-", "_")])}
    return sorted(os.environ.keys() & {f"SBATCH_{ending.upper()}" for ending in endings})


def _outside_any_job() -> dict[str, str]:
    inside = "SLURM_JOB_ID" in os.environ
    return {
        name: value
        for name, value in os.environ.items()
        if name in _OF_A_SITE or not (name in _OF_A_JOB or (inside and name.startswith("SLURM_")))
    }


def _check(slurm: Slurm) -> None:
    texts = [(key, getattr(slurm, key)) for key in (*_AS_GIVEN, "job_name", "mpi")]
    for key, value in [*texts, *(("options", option) for option in slurm.options)]:
        if isinstance(value, str) and not (value.isprintable() and value.strip()):
            raise InputError(f"{key} in [slurm] must be one line of text, not {value!r}")
    for key, form, example in (
        ("time", _TIME, 'minutes, "2:30:00" or "1-12"'),
        ("mem", _MEMORY, 'megabytes or "4G"'),
        ("mem_per_cpu", _MEMORY, 'megabytes or "4G"'),
    ):
        if (value := getattr(slurm, key)) and not re.fullmatch(form, str(value)):
            raise InputError(f"{key} in [slurm] must be such as {example}, not {value!r}")
    if slurm.mem and slurm.mem_per_cpu:
        raise InputError("give either mem or mem_per_cpu in [slurm], not both")
    for option in slurm.options:
        if not re.fullmatch(r"--[a-z][a-z0-9-]*(=.*)?", option):
            raise InputError(f'each of the options in [slurm] is "--name" or "--name=value", not {option!r}')
        if option[2:].partition("=")[0] in _OURS:
            raise InputError(
                f"the options in [slurm] cannot hold {option!r}; the script sets that from the keys ntasks, "
                "cpus_per_task, runs_per_task, max_array_size and at_once"
            )


def _ranks(slurm: Slurm, runs: list[PlannedRun]) -> int:
    needed = max((run.ranks for run in runs), default=1)
    if slurm.ntasks and slurm.ntasks < needed:
        raise InputError(
            f"ntasks in [slurm] is {slurm.ntasks}, but a run of {needed - 1} agent(s) needs {needed} ranks"
        )
    return slurm.ntasks or needed


def _tasks(runs: list[PlannedRun], slurm: Slurm, ranks: int | None) -> list[list[str]]:
    """Each array task's runs. All tasks are of one size, so smaller runs go side by side to fill theirs."""
    alike = defaultdict[int, list[str]](list)
    for run in runs:
        alike[run.ranks].append(run.id)
    turns: list[list[str]] = []
    for size, ids in alike.items():
        width = ranks // size if ranks else _cpus(slurm)
        turns += [ids[start : start + width] for start in range(0, len(ids), width)]
    each = max(slurm.runs_per_task, math.ceil(len(turns) / (slurm.max_array_size or _array_limit())))
    return [
        [id for turn in turns[start : start + each] for id in turn] for start in range(0, len(turns), each)
    ]


def _cpus(slurm: Slurm) -> int:
    """Without MPI an array task is one process, which gets all that was asked for."""
    return (slurm.ntasks or 1) * slurm.cpus_per_task


def _array_limit() -> int:
    """The most tasks in one array, by the cluster's word if it can be had."""
    try:
        config = subprocess.run(
            ["scontrol", "show", "config"], capture_output=True, text=True, timeout=_PATIENCE
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        config = ""
    limits = re.findall(r"(?:^MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config, re.MULTILINE)
    return max(1, min(map(int, limits), default=DEFAULT_ARRAY_SIZE))


def _script(slurm: Slurm, out: Path, tasks: list[list[str]], ranks: int | None) -> str:
    logs = str(out / LOGS)
    # A directive cannot hold a line break, and a backslash in a log's name turns Slurm's %A and %a off.
    nameable = logs.isprintable() and "\\" not in logs
    directives = {
        "job_name": slurm.job_name or "".join(c if c.isprintable() else " " for c in out.name),
        "array": f"0-{len(tasks) - 1}" + (f"%{slurm.at_once}" if slurm.at_once else ""),
        "ntasks": ranks or 1,
        "cpus_per_task": slurm.cpus_per_task if ranks else _cpus(slurm),
        **{key: getattr(slurm, key) for key in _AS_GIVEN},
        "output": f"{logs.replace('%', '%%')}/%A_%a.log" if nameable else os.devnull,
        "open_mode": "append",
    }
    options = [f"--{key.replace('_', '-')}={value}" for key, value in directives.items() if value is not None]
    command = [sys.executable, "-P", "-m", "colonnade", "sweep", str(out / STUDY), "--out", str(out)]
    if ranks:
        # Some versions of srun do not take the job's CPUs a task for their own.
        srun = [f"--mpi={slurm.mpi or launch.srun_setting()}", f"--cpus-per-task={slurm.cpus_per_task}"]
        command = ["srun", *srun, "--kill-on-bad-exit=1", *command]
    else:
        command += ["--jobs", str(_cpus(slurm))]
    log = f'exec >>{_word(logs)}/"${{SLURM_ARRAY_JOB_ID}}_${{SLURM_ARRAY_TASK_ID}}.log" 2>&1'
    library = os.environ.get("MPI4PY_LIBMPI")
    lines = [
        "#!/bin/bash",
        *map(_directive, [*options, "--requeue", *slurm.options]),
        "",
        "# Written by `colonnade sweep --slurm`, which writes it anew for whatever is missing then.",
        "set -e",
        *([] if nameable else [log]),
        f"cd {_word(os.getcwd())}",  # plug-ins may lie in the working folder
        f"unset {' '.join(_OF_A_JOB)}",  # for a script that is submitted by hand
        "export SLURM_EXPORT_ENV=ALL",  # or, where a site exports nothing, the ranks would miss the setup
        *([f"export MPI4PY_LIBMPI={_word(library)}"] if library else []),
        *slurm.setup,
        "",
        "runs=(",
        *(f"  '{' '.join(ids)}'" for ids in tasks),
        ")",
        "task=${SLURM_ARRAY_TASK_ID:?submit this script with sbatch}",
        "only=()",
        'for id in ${runs[task]:?no such array task}; do only+=(--only "$id"); done',
        f'exec {" ".join(map(_word, command))} "${{only[@]}}"',
    ]
    return "\n".join(lines) + "\n"


def _directive(option: str) -> str:
    """sbatch reads these lines itself: it expands nothing, and a backslash escapes even inside quotes."""
    name, equals, value = option.partition("=")
    if not re.fullmatch(r"[\w%+,./:=@-]*", value, re.ASCII):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"#SBATCH {name}{equals}{value}"


def _word(text: str) -> str:
    """One word of shell on one line. sbatch refuses a script with a DOS line break, even in quotes."""
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + re.sub(r"[^\w./-]", lambda m: _escaped(m[0]), text, flags=re.ASCII) + "'"


def _escaped(character: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in os.fsencode(character))
