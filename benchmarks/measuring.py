"""How the rows of `speed.py` start commands, and time them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from colonnade.experiments.run import launch

Row = tuple[str, str, str, bool]  # what, the target, the measure, and whether it holds
HERE = Path(__file__).resolve().parent
COLONNADE = str(Path(sys.executable).with_name("colonnade"))
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
REPEATS = 3


class CommandFailed(Exception):
    pass


@dataclass(frozen=True)
class Measured:
    seconds: float  # on the clock
    processor: float  # seconds, summed over the ranks
    peaks: list[float]  # megabytes, by rank
    output: str

    @property
    def summary(self) -> dict[str, Any]:
        return json.loads(self.output)


def call(line: list[str], environment: dict[str, str] | None = None) -> tuple[float, str]:
    began = time.perf_counter()
    done = subprocess.run(["timeout", "1800", *line], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise CommandFailed(f"{' '.join(line)} ended with {done.returncode}:\n{done.stderr}")
    return time.perf_counter() - began, done.stdout


def probe(*arguments: Any, ranks: int = 0) -> dict[str, Any]:
    """One of `probes.py`."""
    return json.loads(_script("probes.py", [json.dumps(arguments)], ranks, None))


def run(*flags: Any, ranks: int = 0, warm_up: list[Any] | None = None, path: Path | None = None) -> Measured:
    """`colonnade run`, in one process or on so many `ranks`, after a run with the flags `warm_up`.

    Modules, and even Colonnade itself, are looked for in `path` first.
    """
    return measured([["run", *each, "--json"] for each in (warm_up, flags) if each], ranks, path)


def measured(commands: list[list[Any]], ranks: int = 0, path: Path | None = None) -> Measured:
    """The last of these commands. The others only warm its processes up."""
    lines = [[*map(str, command), f"--transport={'mpi' if ranks else 'local'}"] for command in commands]
    with tempfile.TemporaryDirectory() as folder:
        _script("command_probe.py", [folder, json.dumps(lines)], ranks, path)
        each = [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(ranks or 1)]
    if path and (path / "colonnade").exists() and not Path(each[0]["package"]).is_relative_to(path):
        raise CommandFailed(f"{each[0]['package']} ran in place of the Colonnade in {path}")
    processor, peaks = sum(rank["processor"] for rank in each), [rank["peak"] for rank in each]
    return Measured(each[0]["seconds"], processor, peaks, each[0]["output"])


def side_by_side(*measures: Callable[[], float]) -> list[float]:
    """The median of each, taken in turns so that a drift in the machine's speed hits all alike."""
    turns = [[measure() for measure in measures] for _ in range(REPEATS)]
    return [median(each) for each in zip(*turns, strict=True)]


def _script(name: str, arguments: list[str], ranks: int, path: Path | None) -> str:
    line = [sys.executable, str(HERE / name), *arguments]
    line, environment = launch.command(ranks, line) if ranks else (line, dict(os.environ))
    if path:
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(path), environment.get("PYTHONPATH")]))
    return call(line, environment | ONE_THREAD)[1]
