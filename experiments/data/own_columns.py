"""From an agent's tables to its columns: which they are, how rows are matched, and what the user is told.

The rows of a test file follow those of the training file, which alone settles the columns' kinds.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from colonnade.errors import InputError
from colonnade.experiments.data import misleading
from colonnade.experiments.data.discretion import blanked, discreetly
from colonnade.experiments.data.labels import Labels, id_mark
from colonnade.experiments.data.matching import align
from colonnade.experiments.data.roles import roles
from colonnade.experiments.data.tables.column import fold
from colonnade.experiments.data.tables.table import Table, as_frame
from colonnade.experiments.store.disk import file_hash
from colonnade.experiments.study.schema import AgentSpec, Study
from colonnade.protocol.session.job import Columns


class OwnColumns:
    def __init__(self, study: Study, agent: AgentSpec, labels: Labels | None) -> None:
        """An agent without `labels` lets no cell into a note or an error."""
        self._study, self._data, self._agent, self._labels = study, study.data, agent, labels
        self._id = agent.id or str(study.data.id)

    def read(self, tables: Callable[[], tuple[Table, Table | None]]) -> Columns:
        agent, labels = self._agent, self._labels
        sayable = {self._id, *(agent.columns or ()), *agent.drop}
        with contextlib.nullcontext() if labels else discreetly(sayable):
            table, test = tables()
            sayable |= {*table.columns, *(test.columns if test else ())}
            names = self._names(table)
            places = self._places(labels, table, test) if labels else None
            ids = self._offered(table, test) if self._data.align else None
            arrays, kinds = table.arrays(names)
            notes = [*table.notes, *misleading.counter_notes(table.name, arrays, kinds)]
            coded = misleading.coded_columns(arrays, kinds, quote=bool(labels))
            if labels and places is not None:
                own = slice(labels.own)
                notes += misleading.leak_notes(table.name, arrays, places[own], labels.values[own])
            if test:
                arrays = {
                    name: np.r_[arrays[name], more] for name, more in test.arrays(names, kinds)[0].items()
                }
                notes += test.notes
        frame, folded = as_frame(arrays, len(table) + len(test or ())), set(map(fold, table.columns))
        used = slice(None) if places is None else places[places >= 0]
        profile = {
            "rows": len(frame),
            "columns": kinds,
            "missing": {name: int(pd.isna(values)[used].sum()) for name, values in arrays.items()},
            "notes": notes if labels else [blanked(note, sayable) for note in notes],
            "coded": coded,
            "sha256": "+".join(file_hash(Path(file)) for file in (agent.file, agent.test) if file) or None,
            "named": [name for name in (*self._data.drop, *self._study.categories) if fold(name) in folded],
        }
        if ids is not None and len(ids) > len(frame):  # each row is offered twice
            frame = pd.concat([frame, frame], ignore_index=True)
        return Columns(frame, places, ids, profile)

    def _names(self, table: Table) -> list[str]:
        agent, beside = self._agent, {fold(name): role for role, name in roles(self._study).items()}
        kept = []
        for name in self._in_own_file(table) if agent.file else agent.columns or ():
            where, role = f"{table.name}: column {name!r}", beside.get(fold(name))
            if agent.file and fold(name) == fold(str(self._data.target)):
                table.notes.append(f"{where} has the target's name, and is left out")
            elif role and agent.columns is None:
                table.notes.append(
                    f"{where} has the {role} column's name, and is left out. To learn from it, list it in "
                    f"the `columns` of {agent.name}."
                )
            else:
                kept.append(name)
                if role:
                    table.notes.append(f"{where} is the {role} column, and a feature of {agent.name} too")
        if not kept:
            raise InputError(f"{table.name} has no columns to learn from, besides its ID")
        return kept

    def _in_own_file(self, table: Table) -> list[str]:
        agent, unwanted = self._agent, set(map(fold, self._data.drop))
        names = table.columns if agent.columns is None else dict.fromkeys(map(table.find, agent.columns))
        dropped = set(map(table.find, (self._id, *agent.drop)))
        return [name for name in names if name not in dropped and fold(name) not in unwanted]

    def _places(self, labels: Labels, table: Table, test: Table | None) -> np.ndarray:
        """Where each labelled row is among the agent's, or -1."""
        if not self._agent.file:
            return labels.rows
        own = table.identifiers(self._id)
        places = align(own, labels.own_ids, table, str(self._data.labels))
        if labels.test_ids is None:
            return places
        if test is None:
            return np.r_[places, own.places_of(labels.test_ids)]
        tested = align(test.identifiers(self._id), labels.test_ids, test, str(self._data.test))
        return np.r_[places, np.where(tested < 0, -1, tested + len(table))]

    def _offered(self, table: Table, test: Table | None) -> np.ndarray:
        """The IDs by which its rows are matched, where it has no list of the labelled ones."""
        ids, mark = table.identifiers(self._id), id_mark(self._study)
        if test:
            ids = ids.followed_by(test.identifiers(self._id), mark)
        elif self._data.test and mark:  # any of its rows may be a test row
            ids = ids.followed_by(ids, mark)
        return np.asarray(ids)
