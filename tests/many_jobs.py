"""Many jobs on one set of ranks, since starting ranks costs far more than a small job.

    mpiexec -n 4 python many_jobs.py train|predict CASES.json

Under `--labels-at fusion` the agents' ranks are given a path at which there is no labels' file.
"""

import json
import sys
from pathlib import Path

from colonnade.experiments.predict.batch import predict
from colonnade.experiments.predict.request import Request
from colonnade.experiments.run import launch
from colonnade.experiments.run.training import train
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.study.resolve import open_study


def study_of(settings, rank=0):
    study = open_study("parties/study.toml").override(settings)
    return study.override({"labels": "/nowhere/labels.csv"}) if rank and study.data.labels_at else study


def request_of(name, out):
    files = [f"{agent}=parties/{agent}.csv" for agent in ("bank", "shop", "town")]
    return Request(
        RunFolder(Path("mpi", name), ["oneshot:OneShot", "oneshot:Embedding", "oneshot:Top"]),
        files,
        Path(out),
    )


if __name__ == "__main__":
    world, sent = launch.world(), 0
    from mpi4py import MPI

    for name, settings in json.loads(Path(sys.argv[2]).read_text()).items():
        if sys.argv[1] == "train":
            train(study_of(settings, world.rank), Path("mpi", name), world, resume=True)
        elif answers := predict(request_of(name, f"mpi/{name}.csv"), world, 60):
            sent += answers.facts["bytes"]["total"]
        MPI.COMM_WORLD.Barrier()
    if sent:
        print(sent)
