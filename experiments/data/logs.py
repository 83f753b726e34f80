"""A long log, with a row for each sensor and time, as a table for each sensor."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from colonnade.errors import InputError
from colonnade.experiments.data.misleading import ENOUGH, SAMPLE
from colonnade.experiments.tables import Key, Table, fold
from colonnade.settings import Long


def is_long(columns: Sequence[str], long: Long) -> bool:
    """New rows may also come wide, as one sensor's own file."""
    return any(fold(name) in map(fold, columns) for name in (long.agent, long.column) if name)


class LongLog:
    def __init__(self, table: Table, long: Long, key: Key | None) -> None:
        if not (long.agent or long.column) or (long.column and not (long.value and key)):
            raise InputError(
                f"{table.name}: `long` needs `agent`, or `column` with `value` and an ID, as in long = "
                '{ agent = "sensor", column = "quantity", value = "reading" }'
            )
        self._table, self._key, self._held = table, key, dict[str, pa.Array]()
        self._agent, self._column, value = (
            name and table.find(name) for name in (long.agent, long.column, long.value)
        )
        self._ids = table.key(key)
        named = [name for name in (*self._ids, self._agent, self._column, value) if name]
        if len(set(named)) < len(named):
            raise InputError(f"{table.name}: the ID and each key of `long` must name columns of their own")
        self._values = [value] if value else [name for name in table.columns if name not in named]
        table.want([*named, *self._values])

    @cached_property
    def _sensors(self) -> tuple[list[str], np.ndarray]:
        return self._table.sorted_by(self._agent) if self._agent else ([""], np.zeros(len(self._table), int))

    @cached_property
    def _quantities(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """Their names, and for each row the number of its quantity and of its ID."""
        ids = self._table.identifiers(str(self._key), repeats=True)
        return *self._table.sorted_by(str(self._column)), ids.grouped()[1]

    @property
    def sensors(self) -> list[str]:
        return self._sensors[0]

    def table(self, sensor: str | None, last_counts: bool) -> Table:
        """With `last_counts`, a quantity may be read twice at one time."""
        names, codes = self._sensors
        if self._agent and fold(str(sensor)) not in map(fold, names):
            raise InputError(f"{self._table.name} has no row whose {self._agent!r} is {sensor!r}")
        rows = np.flatnonzero(
            codes == (list(map(fold, names)).index(fold(str(sensor))) if self._agent else 0)
        )
        if not self._column:
            return self._table.widened(
                {name: (name, rows) for name in (*self._ids, *self._values)}, self._held
            )
        quantities, quantity, groups = self._quantities
        _, first, place = np.unique(groups[rows], return_index=True, return_inverse=True)
        columns = {name: (name, rows[first]) for name in self._ids}
        for code in np.unique(quantity[rows]).tolist():
            own, found = quantity[rows] == code, np.full(len(first), -1)
            if fold(quantities[code]) in map(fold, self._ids):
                raise InputError(f"{self._table.name}: the quantity {quantities[code]!r} has the ID's name")
            np.maximum.at(found, place[own], rows[own])
            if not last_counts and np.count_nonzero(found >= 0) < own.sum():
                self._check_repeats(rows[own], found[place[own]])
            columns[quantities[code]] = self._values[0], found
        return self._table.widened(columns, self._held)

    def _check_repeats(self, rows: np.ndarray, kept: np.ndarray) -> None:
        cells = self._table.written(self._values[0])
        if (differs := cells[rows] != cells[kept]).any():
            pair = np.array([rows[differs][0], kept[differs][0]])
            raise InputError(
                f"{self._table.name} has two readings of one quantity for one ID "
                f"({self._table.places(self._values[0], pair)}). Remove one, or with --align time the last "
                "counts."
            )


def check_not_long(file: str, times: np.ndarray, cells: Mapping[str, np.ndarray]) -> None:
    """Refuse readings that come in bunches, in which one column takes each of its values once.

    Aligned by time, each row would get whichever sensor was read last.
    """
    order = times.argsort(kind="stable")[:SAMPLE]
    steps = np.diff(times[order])
    bunched = steps <= 0.1 * steps.mean() if len(steps) >= ENOUGH else np.zeros(1, bool)
    if not 0.4 < bunched.mean() < 1:
        return
    for name, values in cells.items():
        codes, distinct = pd.factorize(values[order])
        few = len(distinct) <= 1.5 / (1 - bunched.mean()) and codes.min() >= 0
        if few and np.diff(codes)[bunched].astype(bool).mean() > 0.95:
            raise InputError(
                f"{file} seems to have a row for each {name!r} and time. Give its [[agent]] long = {{ agent "
                f"= {json.dumps(name)} }}, or if that names a quantity, `column` for it and `value` for the "
                "readings."
            )
