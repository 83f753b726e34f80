"""The labels as a party holds them: in an agreed order, split by the seed, and read as a task.

The task and the classes come from the training rows alone, so no test row's label can shape a model.
"""

import hashlib
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from colonnade.errors import InputError
from colonnade.experiments.data.tables.table import Table
from colonnade.experiments.study.schema import Data
from colonnade.protocol.session.job import Split
from colonnade.protocol.session.scale import MAX_CLASSES
from colonnade.protocol.session.streams import random_test_rows

FEW_CODES = 10  # up to this many whole numbers, counting from 0 or 1, are taken for classes


class Labels:
    """The labelled rows, in the order of their IDs if they have any, so that no file's order matters."""

    def __init__(self, table: Table, data: Data) -> None:
        self._table, self._data = table, data
        self.target = table.find(str(data.target))
        values = table.labels(self.target).to_numpy()
        self.rows = np.flatnonzero(pd.notna(values))  # in the file
        self.ids: np.ndarray | None = None
        if data.id:
            ids = table.ids(data.id)[self.rows]
            order = np.array(sorted(range(len(ids)), key=lambda i: (len(ids[i]), ids[i])), int)
            self.rows, self.ids = self.rows[order], ids[order]
        self.values = values[self.rows]
        self.unlabelled = len(values) - len(self.rows)
        if not len(self.rows):
            raise InputError(f"{table.name}: the target {self.target!r} is empty")

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def digest(self) -> str:
        values = "\0".join(self.values).encode() if self.values.dtype == object else self.values.tobytes()
        return hashlib.sha256(
            values + b"\0" + "\0".join(() if self.ids is None else self.ids).encode()
        ).hexdigest()

    def split(self, kept: np.ndarray, test_size: float, seed: int) -> Split:
        rows = np.flatnonzero(kept)
        chosen = random_test_rows(len(rows), test_size, seed)
        tested = int(chosen.sum())
        if len(rows) - tested < 2:
            raise InputError(
                f"{len(rows)} labelled row(s) with --test-size {test_size:g} leave fewer than 2 to train on"
            )
        train, test = rows[~chosen], rows[chosen]
        known, held = self.values[train], self.values[test]
        distinct = np.unique(pd.unique(known) if known.dtype == object else known)  # text sorts slowly
        classify, reason = self._task(distinct, len(train))
        if not classify:
            return Split(train, test, known, held if tested else None, [], reason)
        number: Callable[[np.ndarray], np.ndarray] = pd.Index(distinct, dtype=distinct.dtype).get_indexer
        outcomes = number(known)
        first = self.rows[train[np.unique(outcomes, return_index=True)[1]]]
        names = distinct if known.dtype == object else self._table.spelled(self.target).to_numpy()[first]
        return Split(train, test, outcomes, number(held) if tested else None, list(map(str, names)), reason)

    def _task(self, distinct: np.ndarray, rows: int) -> tuple[bool, str]:
        where, count, task = f"{self._table.name}: the target {self.target!r}", len(distinct), self._data.task
        text = distinct.dtype == object
        if count == 1:
            gaps = f"; {self.unlabelled:,} more row(s) have a label that is read as missing, such as NA or ?"
            raise InputError(
                f"{where} has only one class or value, {distinct[0]}, in the training rows"
                + (gaps if self.unlabelled else "")
            )
        if text and task == "regression":
            raise InputError(f"{where} holds text such as {distinct[0]!r}, so the task cannot be regression")
        if not text and np.abs(distinct).max() > 1e100:
            raise InputError(f"{where} holds a value past 1e100, whose squared error cannot be computed")
        if not text and np.ptp(distinct) < 1e-100:
            raise InputError(f"{where} varies by less than 1e-100, so its squared error cannot be computed")
        codes = not text and count <= FEW_CODES and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
        classify = task == "classification" if task else bool(text or count == 2 or codes)
        if classify and (count > MAX_CLASSES or count > max(20, rows / 2)):
            raise InputError(
                f"{where} has {count:,} classes in {rows:,} training rows; the limit is {MAX_CLASSES:,}, and "
                "half the rows. Is it the right column, and the right --task?"
            )
        found = f"the target is {'text with' if text else 'numeric with'} {count:,} distinct values"
        return classify, "as given" if task else f"inferred: {found}; see --task"
