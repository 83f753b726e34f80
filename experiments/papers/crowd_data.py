"""The crowd paper's rows: from a folder or from OpenML, to a balanced sample cut into folds."""

import warnings
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

import numpy as np
import pandas as pd

from colonnade.errors import InputError
from colonnade.experiments.papers.crowd_study import TableSource
from colonnade.experiments.tables import Table, read_table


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
