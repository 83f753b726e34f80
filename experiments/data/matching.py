"""Lining one file's IDs up with another's. IDs are text, and a near miss is announced."""

import heapq
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.errors import InputError
from colonnade.experiments.data.tables.ids import Ids
from colonnade.experiments.data.tables.table import Table


def align(
    own: Ids | np.ndarray,
    wanted: Ids | np.ndarray | None,
    table: Table,
    other: str,
    may_lack_all: bool = False,
) -> np.ndarray:
    """Where each wanted ID is among a table's own, or -1."""
    assert wanted is not None
    own, wanted = _as_ids(own), _as_ids(wanted)
    places = own.places_of(wanted)
    spare = np.ones(len(own), bool)
    spare[places[places >= 0]] = False
    near = near_misses(own[spare], wanted[places < 0])
    hint = "but for letter case, leading zeros or a trailing .0; IDs are compared as text"
    if (places < 0).all() and (near or not may_lack_all):
        raise InputError(
            f"no IDs in common: {table.name} has {len(own):,}, such as {samples(own)}, and {other} has "
            f"{len(wanted):,}, such as {samples(wanted)}."
            + (f" {near:,} would match {hint}." if near else "")
        )
    if near:
        table.notes.append(f"{table.name}: {near:,} unmatched ID(s) would match {other} {hint}")
    return places


def near_misses(some: Ids | np.ndarray, others: Ids | np.ndarray) -> int:
    some, others = _as_ids(some), _as_ids(others)
    if not len(some) or not len(others) or (some.whole and others.whole):
        return 0
    return int(pc.sum(pc.is_in(some.loosely().unique(), others.loosely())).as_py())


def samples(ids: Iterable[str]) -> str:
    return ", ".join(map(repr, heapq.nsmallest(3, ids, key=lambda id: (len(id), id))))


def _as_ids(ids: Ids | np.ndarray) -> Ids:
    return ids if isinstance(ids, Ids) else Ids(pa.array(ids, pa.large_string()))
