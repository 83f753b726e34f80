"""Changes to the parties' files that must leave a run exactly as it was. These go the command line's way."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from colonnade.experiments.run.conformance.trial import Check, ProtocolTrial, journals, require
from colonnade.experiments.run.training import run_study
from colonnade.experiments.study.schema import from_tree
from colonnade.protocol.registry import NAMES, name_of, settings_of
from colonnade.protocol.session.protocol import Protocol

Tables = list[pd.DataFrame]  # the labels' and then each agent's, by ID
COMPARED = ("train_error", "test_error", "status", "rounds")


def _tables(trial: ProtocolTrial) -> Tables:
    outcomes = trial.table.outcomes
    labels = pd.DataFrame({"y": np.char.add("class ", outcomes.astype(str)) if trial.classes else outcomes})
    labels["weight"] = 1 + np.arange(len(labels)) % 2
    return [labels, *(pd.DataFrame(b).add_prefix(f"x{i}_") for i, b in enumerate(trial.table.blocks))]


@contextmanager
def _named(protocol: Protocol) -> Iterator[str]:
    """A name by which a study finds the protocol's class, even one that was defined inside a function."""
    if (name := name_of(protocol)) in NAMES:
        yield name
        return
    vars(sys.modules[__name__])["OnTrial"] = type(protocol)
    try:
        yield f"{__name__}:OnTrial"
    finally:
        del vars(sys.modules[__name__])["OnTrial"]


def _run(trial: ProtocolTrial, tables: Tables) -> dict[str, Any]:
    settings = {key: value for key, value in settings_of(trial.protocol).items() if value is not None}
    # A study names its learner, so an estimator gives way to the simplest.
    learner = trial.learner.source if isinstance(trial.learner.source, str) else "linear"
    with TemporaryDirectory() as folder, _named(trial.protocol) as name:
        paths = [str(Path(folder, f"party{number}.csv")) for number in range(len(tables))]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index_label="id")
        tree = {
            "data": {"labels": paths[0], "id": "id", "target": "y", "weight": "weight", "learner": learner},
            "agent": [{"file": path} for path in paths[1:]],
            "protocol": {"name": name} | settings,
            "run": {"monitor": False},
        }
        summary = run_study(from_tree(tree, "the trial"), journals=journals(len(tables) - 1)) or {}
    return {key: summary[key] for key in COMPARED} | {"training bytes": summary["bytes"]["train"]}


@lru_cache(1)
def _usual(trial: ProtocolTrial) -> dict[str, Any]:
    return _run(trial, _tables(trial))


def _unchanged(trial: ProtocolTrial, tables: Tables) -> None:
    usual, found = _usual(trial), _run(trial, tables)
    for key, value in usual.items():
        same = np.isclose(value, found[key], rtol=1e-6) if isinstance(value, float) else value == found[key]
        require(same, f"its {key.replace('_', ' ')} goes from {value} to {found[key]}")


def _weightless_rows(trial: ProtocolTrial) -> None:
    tables = _tables(trial)
    junk = [table[:30].set_axis(len(table) + np.arange(30)) for table in tables]
    junk[0] = junk[0].assign(weight=0, y=junk[0]["y"].iloc[0] if trial.classes else 1e6)
    junk[1:] = [3 * table + 5 for table in junk[1:]]
    _unchanged(trial, [pd.concat([a[:50], b, a[50:]]) for a, b in zip(tables, junk, strict=True)])


def _shuffled_files(trial: ProtocolTrial) -> None:
    labels, *agents = _tables(trial)
    random = np.random.default_rng(trial.seed)
    _unchanged(trial, [labels, *(table.sample(frac=1, random_state=random) for table in agents)])


def _renamed_classes(trial: ProtocolTrial) -> None:
    if trial.classes:
        labels, *agents = _tables(trial)
        _unchanged(trial, [labels.assign(y=labels["y"].str.replace("class ", "Sorte ü, ")), *agents])


CHECKS: dict[str, Check] = {
    "rows of weight 0": _weightless_rows,
    "shuffled party files": _shuffled_files,
    "renamed classes": _renamed_classes,
}
