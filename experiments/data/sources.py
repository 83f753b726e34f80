"""What each party reads. The fusion rank opens the labels; an agent its own file, and shared labels."""

import re
from functools import cached_property
from pathlib import Path

import numpy as np

from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.data.labels import Labels
from colonnade.experiments.data.tables.column import fold
from colonnade.experiments.data.tables.table import Table, read_table
from colonnade.experiments.store.disk import file_hash
from colonnade.experiments.study.schema import AgentSpec, Study
from colonnade.protocol.session.handshake import places_of
from colonnade.protocol.session.job import Columns


class Sources:
    """A resolved study's files, each read at most once in a process."""

    def __init__(self, study: Study) -> None:
        self.study, self._data = study, study.data
        self._name = str(self._data.table or self._data.labels)

    @cached_property
    def table(self) -> Table:
        """The file that holds the labels."""
        if self._name in builtin.NAMES:
            frame = builtin.load(self._name, self._data.rows or builtin.ROWS, self.study.run.seed)
            return Table.from_frame(frame, self._name)
        return read_table(Path(self._name), self._data.read)

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.table, self._data)

    def hashes(self) -> dict[str, str]:
        content = self.labels.digest if self._name in builtin.NAMES else file_hash(Path(self._name))
        return {"table" if self._data.table else "labels": content}

    def columns(self, agent: AgentSpec) -> Columns:
        """An agent's columns, with a profile for the user. They are aligned if it holds the labels."""
        private, ids, places = bool(self._data.labels_at), None, None
        if agent.file:
            table = read_table(Path(agent.file), agent.read or self._data.read)
            id = table.find(agent.id or str(self._data.id))
            ids, names = table.ids(id), self._own_names(agent, table, id)
            if not private:
                ids, places = None, align(np.asarray(ids), self.labels.ids, table, self.table.name)
        else:
            table, names = self.table, list(agent.columns or ())
            ids = table.ids(str(self._data.id)) if self._data.align else None
            places = None if private else self.labels.rows
        frame, kinds = table.features(names)
        named = [*self._data.drop, *self.study.categories]
        used = slice(None) if places is None else places[places >= 0]
        missing = {name: int(frame[name].isna().to_numpy()[used].sum()) for name in names}
        profile = {
            "rows": len(table),
            "columns": kinds,
            "missing": missing,
            "notes": without_cells(table) if private else table.notes,
            "sha256": file_hash(Path(agent.file)) if agent.file else None,
            "named": [name for name in named if fold(name) in map(fold, table.columns)],
        }
        return Columns(frame, places, ids, profile)

    def _own_names(self, agent: AgentSpec, table: Table, id: str) -> list[str]:
        names = (
            table.columns if agent.columns is None else list(dict.fromkeys(map(table.find, agent.columns)))
        )
        dropped = {id, *map(table.find, agent.drop)}
        dropped |= {name for name in names if fold(name) in map(fold, self._data.drop)}
        for name in set(names) - dropped:
            if fold(name) == fold(str(self._data.target)):
                table.notes.append(f"{table.name}: column {name!r} has the target's name, and is left out")
                dropped.add(name)
        if not (kept := [name for name in names if name not in dropped]):
            raise InputError(f"{table.name} has no columns to learn from, besides its ID")
        return kept


def align(
    own: np.ndarray, wanted: np.ndarray | None, table: Table, other: str, may_lack_all: bool = False
) -> np.ndarray:
    """Where each wanted ID is among a table's own. IDs are text, and a near miss is announced."""
    assert wanted is not None
    places = places_of(wanted, own)
    near = near_misses(np.delete(own, places[places >= 0]), wanted[places < 0])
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


def without_cells(table: Table) -> list[str]:
    """The table's notes, fit to leave its party: whatever they quote is blanked, except a column's name."""
    names = set(map(repr, table.columns))
    quoted = re.compile(r"""(?<!\w)('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
    return [quoted.sub(lambda match: match[0] if match[0] in names else "…", note) for note in table.notes]


def near_misses(some: np.ndarray, others: np.ndarray) -> int:
    def loose(ids: np.ndarray) -> set[str]:
        return {id.casefold().removesuffix(".0").lstrip("0") for id in ids}

    return len(loose(some) & loose(others)) if len(some) and len(others) else 0


def samples(ids: np.ndarray) -> str:
    return ", ".join(map(repr, sorted(ids, key=lambda id: (len(id), id))[:3]))
