"""The crowd paper's experiment as a sweep: its machines, and its rows, balanced and cut into folds."""

import tomllib
import warnings
from dataclasses import dataclass
from http.client import HTTPException
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.store.disk import as_csv, write_file
from colonnade.experiments.tables import Table, read_table
from colonnade.settings import Section, Study, from_tree

KINDS = ("probability", "pure")  # of machine, in the order of the paper's panels


class TableSource(Section, frozen=True):
    name: str
    credit: str
    file: str
    target: str
    openml: int
    rows: int  # of each class
    drop: tuple[str, ...] = ()


class Family(Section, frozen=True):
    name: str
    pure: dict[str, Any]
    probability: dict[str, Any]
    varies: str
    values: tuple[int | float | str, ...]
    crowds: dict[int, int]
    quick: dict[str, Any] = msgspec.field(default_factory=dict)  # settings that --quick changes


class Quick(Section, frozen=True):
    sizes: tuple[int, ...]
    folds: int
    rows: int


class CrowdStudy(Section, frozen=True):
    seed: int
    sizes: tuple[int, ...]  # of the crowds, rising
    folds: int
    table: tuple[TableSource, ...]
    family: tuple[Family, ...]
    quick: Quick

    def machines(self, size: int, kind: str) -> dict[str, dict[str, Any]]:
        """One crowd's learners by name. Each crowd holds all of a smaller one's."""
        return {
            f"{family.name} {value}": getattr(family, kind) | {family.varies: value}
            for family in self.family
            for value in sorted(family.values[: family.crowds[size]])
        }


def load(quick: bool = False) -> CrowdStudy:
    text = resources.files(__package__).joinpath("crowd.toml").read_text("utf-8")
    study = msgspec.convert(tomllib.loads(text), CrowdStudy, str_keys=True)
    if not quick:
        return study
    return replace(
        study,
        sizes=study.quick.sizes,
        folds=study.quick.folds,
        table=tuple(replace(source, rows=study.quick.rows) for source in study.table),
        family=tuple(
            replace(family, pure=family.pure | family.quick, probability=family.probability | family.quick)
            for family in study.family
        ),
    )


@dataclass(frozen=True, eq=False)
class Sample:
    X: np.ndarray
    outcomes: np.ndarray  # 0 or 1
    folds: np.ndarray

    def cut(self, fold: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Training columns and outcomes, then the test's. The training rows alone set the scale of [0, 1]."""
        tested = self.folds == fold
        known = self.X[~tested]
        span = np.ptp(known, axis=0)
        X = (self.X - known.min(axis=0)) / np.where(span, span, 1)
        return X[~tested], self.outcomes[~tested], X[tested], self.outcomes[tested]


def draw(source: TableSource, folder: Path | None, folds: int, seed: int) -> Sample:
    """`source.rows` complete rows of each class, with both classes spread evenly over the folds."""
    table, target, dropped = _from_folder(source, folder) if folder else _from_openml(source)
    names = [name for name in table.columns if name not in (target, *dropped)]
    if not names:
        raise InputError(f"{table.name} has no columns to learn from")
    frame, labels = table.features(names, dict.fromkeys(names, "number"))[0], table.labels(target)
    complete = (frame.notna().all(axis=1) & labels.notna()).to_numpy()
    classes, outcomes, counts = np.unique(labels[complete], return_inverse=True, return_counts=True)
    if len(classes) != 2 or counts.min() < source.rows:
        found = " and ".join(f"{n:,}" for n in counts) if len(classes) == 2 else f"{len(classes)} class(es)"
        raise InputError(
            f"{table.name} is not the paper's table: {target!r} needs two classes of at least "
            f"{source.rows:,} complete rows each, but has {found}"
        )
    random = np.random.default_rng(seed)
    rows = np.concatenate([random.permutation(np.flatnonzero(outcomes == c))[: source.rows] for c in (0, 1)])
    order = random.permutation(len(rows))  # or kNN would settle equal distances in favour of the first class
    return Sample(frame[complete].to_numpy(float)[rows[order]], outcomes[rows[order]], order % folds)


def sweep_of(study: CrowdStudy, sample: Sample, folder: Path) -> Study:
    """Every crowd on every fold, with a machine for an agent. The folds' files are written into `folder`."""
    columns, folds = [f"x{place}" for place in range(sample.X.shape[1])], []
    for fold in range(study.folds):
        X, outcomes, test_X, test_outcomes = sample.cut(fold)
        paths = {key: str(folder.absolute() / f"{key}-{fold}.csv") for key in ("table", "test")}
        for path, rows, known in zip(paths.values(), (X, test_X), (outcomes, test_outcomes), strict=True):
            write_file(Path(path), as_csv(dict(zip([*columns, "outcome"], [*rows.T, known], strict=True))))
        folds.append({"label": str(fold)} | paths)
    crowds = []
    for kind, size in product(KINDS, study.sizes):
        machines = study.machines(size, kind).items()
        agents = [{"name": name, "columns": columns, "learner": learner} for name, learner in machines]
        crowds.append({"label": f"{size} {kind}", "agent": agents})
    tree = {
        "data": {"target": "outcome", "task": "classification"},
        "protocol": {"name": f"{__package__}.crowd_results:WatchedCrowd"},
        "run": {"seed": study.seed, "monitor": False},
        "sweep": {"synthetic": [False, True], "in_sample": [False, True], "data": folds, "method": crowds},
    }
    return from_tree(tree, "the crowd's study: ")


def _from_folder(source: TableSource, folder: Path) -> tuple[Table, str, list[str]]:
    if not folder.is_dir():
        raise InputError(f"--data must be a folder that holds {source.file}, but {folder} is not a folder")
    if not (folder / source.file).is_file():
        raise InputError(f"{folder} has no {source.file}; add it, or leave --data out to use OpenML")
    table = read_table(folder / source.file)
    return table, table.find(source.target), [table.find(name) for name in source.drop]


def _from_openml(source: TableSource) -> tuple[Table, str, list[str]]:
    from sklearn.datasets import fetch_openml

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # each retry warns, and the error below says it once
            bunch = fetch_openml(data_id=source.openml, as_frame=True, n_retries=1)
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(
            f"cannot fetch {source.name} (data set {source.openml}) from OpenML: {error}. Without OpenML, "
            f"give --data DIR, a folder that holds {source.file} with its classes in {source.target!r}"
        ) from error
    # OpenML's columns are taken by role, not by name. Any of them may come as categories.
    frame = bunch.data.astype(float).assign(**{source.target: pd.Series(bunch.target, dtype=object)})
    return Table.from_frame(frame, f"OpenML's data set {source.openml}"), source.target, []
