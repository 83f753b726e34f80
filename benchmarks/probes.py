"""The measured side of `speed.py`. Each probe runs in fresh processes, and prints one line of JSON.

Start-up is left out: a probe imports all that it needs, and its ranks meet, before its clock starts.
"""

import json
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np

from colonnade.experiments.run import launch


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def everyone(value: Any) -> list[Any]:
    """Every rank's value, and so a barrier too."""
    if not launch.launched_size():
        return [value]
    launch.world()
    from mpi4py import MPI

    return MPI.COMM_WORLD.allgather(value)


def clocked(function: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
    @wraps(function)
    def timed(*arguments: Any, **options: Any) -> Any:
        began = time.perf_counter()
        result = function(*arguments, **options)
        seconds.append(time.perf_counter() - began)
        return result

    return timed


def run(source: str, settings: dict[str, Any]) -> dict[str, Any]:
    """One run with its folder, as `colonnade run` makes it."""
    from colonnade.agents.learners.frozen import Trees
    from colonnade.experiments.run.training import train
    from colonnade.experiments.study.resolve import open_study

    learning: list[float] = []
    if settings.get("learner") == "boosted":
        from sklearn.ensemble import HistGradientBoostingRegressor as Boosting

        Boosting.fit, Trees.predict = clocked(Boosting.fit, learning), clocked(Trees.predict, learning)
    train(open_study("friedman1").override({"rows": 100, "learner": settings.get("learner"), "rounds": 1}))
    learning.clear()
    study, world = open_study(source).override(settings), launch.world() if launch.launched_size() else None
    with tempfile.TemporaryDirectory() as own:
        out, before = Path(everyone(own)[0]) / "run", peak_megabytes()
        began = time.perf_counter()
        summary = train(study, out, world) or {}
        seconds = time.perf_counter() - began
        memory = everyone((peak_megabytes(), peak_megabytes() - before))
    peak, growth = np.max(memory, axis=0)
    facts = {"rounds": summary.get("rounds"), "bytes": summary.get("bytes")}
    return {"seconds": seconds, "learning": sum(learning), "peak": peak, "growth": growth, **facts}


def idle() -> dict[str, Any]:
    """Rank 0 fits, while every other rank waits for it on the wire."""
    from colonnade.protocol.wire import Kind, Link

    world, done = launch.world(), Kind("done", "down", "control")
    everyone(None)

    async def party(rank: int, post: Any) -> dict[str, Any]:
        link = Link(rank, world.size, post, [done])
        if rank:
            await link.receive(0, done)
            return {}
        from colonnade.agents.learners import Learner

        X, seconds = np.random.default_rng(0).random((20_000, 3)), []
        for _ in range(16):
            clocked(Learner().regress, seconds)(X, np.sin(9 * X).sum(axis=1, keepdims=True), None, 0)
        link.send(range(1, world.size), done, [])
        return {"seconds": sum(seconds[1:])}

    return world.run(party, 600)


def crowd(machines: int, rows: int) -> dict[str, Any]:
    """Machines that are each right on four rows in five, and independently, which fills many cells."""
    from colonnade.fusion.cells import Cells

    random = np.random.default_rng(0)
    outcomes = random.integers(0, 2, 2 * rows, np.uint8)
    votes = np.column_stack([outcomes ^ (random.random(2 * rows) < 0.2) for _ in range(machines)])
    began = time.perf_counter()
    answer = Cells.fill(votes[:rows], outcomes[:rows], 2).ask(votes[rows:])
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "peak": peak_megabytes(), "error": np.mean(answer.classes != outcomes[rows:])}


if __name__ == "__main__":
    name, *arguments = json.loads(sys.argv[1])
    result = {"run": run, "idle": idle, "crowd": crowd}[name](*arguments)
    if not launch.launched_rank():
        print(json.dumps(result))
