"""From an agent's tables to its columns: which they are, how rows are matched, and what the user is told.

The rows of a test file follow those of the training file, which alone settles the columns' kinds.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from colonnade.agents.summaries import Recipe, recipe_of, summarize
from colonnade.agents.wild import wild_notes
from colonnade.errors import InputError
from colonnade.experiments.data import misleading
from colonnade.experiments.data.discretion import blanked, discreetly
from colonnade.experiments.data.labels import Labels, id_mark
from colonnade.experiments.data.matching import align, same_length
from colonnade.experiments.data.roles import roles
from colonnade.experiments.data.tables.column import fold
from colonnade.experiments.data.tables.ids import Ids
from colonnade.experiments.data.tables.keys import Key, key_names
from colonnade.experiments.data.tables.table import Table, as_frame
from colonnade.experiments.store.disk import file_hash
from colonnade.protocol.session.job import Columns
from colonnade.settings import AgentSpec, Study

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class ReadColumns(Columns):
    many: Recipe | None = None  # how the agent summarizes an ID's rows; it holds cells, so it stays at home


def cases_of(
    table: Table, arrays: Arrays, key: Key | None, many: Recipe | None, keyed: bool, quote: bool = True
) -> tuple[Arrays, Ids | None]:
    """What a model sees of a table's columns, and with `keyed` the IDs of those rows.

    With a recipe each ID has one row of summaries. Without `keyed` it is repeated for each of the ID's rows,
    so that the result still follows the table.
    """
    if not many:
        return arrays, table.identifiers(key) if keyed and key else None
    assert key
    ids, groups = table.identifiers(key, repeats=True).grouped()
    summaries = summarize(arrays, groups, many, quote)
    return (summaries, ids) if keyed else ({name: own[groups] for name, own in summaries.items()}, None)


class OwnColumns:
    def __init__(self, study: Study, agent: AgentSpec, labels: Labels | None) -> None:
        """An agent without `labels` lets no cell into a note or an error."""
        self._study, self._data, self._agent, self._labels = study, study.data, agent, labels
        self._id = agent.id or study.data.id
        matched = study.data.align in ("ids", "psi")  # with the fusion rank's IDs, which it does not have
        self._offers, self._keyed = matched, matched or bool(agent.file and study.data.align != "order")

    def read(self, tables: Callable[[], tuple[Table, Table | None]]) -> Columns:
        agent, labels = self._agent, self._labels
        sayable = {*key_names(self._id), *(agent.columns or ()), *agent.drop}
        with contextlib.nullcontext() if labels else discreetly(sayable):
            files = [table for table in tables() if table]
            table = files[0]
            sayable |= {name for file in files for name in file.columns}
            repeats = self._repeats(table)
            cells, kinds = table.arrays(self._names(table, repeats))
            many = recipe_of(cells, kinds) if repeats else None
            read = [cells, *(test.arrays(list(kinds), kinds)[0] for test in files[1:])]
            cases = [
                cases_of(file, own, self._id, many, self._keyed, quote=bool(labels))
                for file, own in zip(files, read, strict=True)
            ]
            ids = [own for _, own in cases if own]
            places = self._places(labels, files, ids) if labels else None
            arrays = cases[0][0]
            if files[1:]:
                arrays = {name: np.r_[values, cases[1][0][name]] for name, values in arrays.items()}
            frame, notes = as_frame(arrays, len(next(iter(arrays.values())))), list(table.notes)
            notes += misleading.counter_notes(table.name, cells, kinds)
            coded = misleading.coded_columns(cells, kinds, quote=bool(labels))
            if labels and places is not None:
                own = slice(labels.own)
                notes += misleading.leak_notes(table.name, cases[0][0], places[own], labels.values[own])
            plain = {name for name, kind in kinds.items() if kind == "number"} - {name for name, _ in coded}
            for file, values, start in zip(files, read, (0, len(table)), strict=False):
                used = None if many or places is None else places - start
                notes += self._wild_notes(file, {n: own for n, own in values.items() if n in plain}, used)
            notes += [note for test in files[1:] for note in test.notes]
        if many:
            kinds = {name: "text" if values.dtype == object else "number" for name, values in arrays.items()}
            notes.append(f"{table.name}: its rows are reduced to {len(kinds):,} summaries for each ID")
        counted, folded = (
            slice(None) if places is None else places[places >= 0],
            set(map(fold, table.columns)),
        )
        profile = {
            "rows": len(frame),
            "columns": kinds,
            "missing": {name: int(pd.isna(values)[counted].sum()) for name, values in arrays.items()},
            "notes": notes if labels else [blanked(note, sayable) for note in notes],
            "coded": coded,
            "sha256": "+".join(file_hash(Path(file)) for file in (agent.file, agent.test) if file) or None,
            "named": [name for name in (*self._data.drop, *self._study.categories) if fold(name) in folded],
        }
        if self._data.align == "order":
            profile["lengths"] = list(map(len, files))
        offered = self._offered(ids) if self._offers else None
        if offered is not None and len(offered) > len(frame):  # each row is offered twice
            frame = pd.concat([frame, frame], ignore_index=True)
        return ReadColumns(frame, places, offered, profile, many=many)

    def _repeats(self, table: Table) -> bool:
        """Whether the agent summarizes. One whose training file has each ID once keeps its columns."""
        if not (self._data.many and self._id):
            return False
        return not table.identifiers(self._id, repeats=True).is_distinct()

    def _wild_notes(self, table: Table, columns: Arrays, used: np.ndarray | None) -> list[str]:
        """On the `used` rows, where those are known. Any that lies outside the table is another file's."""
        rows = np.arange(len(table)) if used is None else np.sort(used[(used >= 0) & (used < len(table))])
        if len(rows) < len(table):
            columns = {name: values[rows] for name, values in columns.items()}
        return wild_notes(
            table.name, columns, lambda name, wild: table.places(name, rows[wild]), quote=bool(self._labels)
        )

    def _names(self, table: Table, repeats: bool) -> list[str]:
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
        if not kept and not repeats:  # a list of events still has their count
            raise InputError(f"{table.name} has no columns to learn from, besides its ID")
        return kept

    def _in_own_file(self, table: Table) -> list[str]:
        agent, unwanted = self._agent, set(map(fold, self._data.drop))
        names = table.columns if agent.columns is None else dict.fromkeys(map(table.find, agent.columns))
        key = table.key(self._id) if self._keyed or table.has(self._id) else []
        asked_for = names if agent.columns and key[1:] else ()  # a part of a key, such as the day, may tell
        dropped = {*map(table.find, agent.drop), *(name for name in key if name not in asked_for)}
        return [name for name in names if name not in dropped and fold(name) not in unwanted]

    def _places(self, labels: Labels, files: list[Table], ids: list[Ids]) -> np.ndarray:
        """Where each labelled row is among the agent's, or -1."""
        if not self._agent.file:
            return labels.rows
        names = [str(self._data.labels), str(self._data.test)]
        if not self._keyed:
            for file, name, length in zip(files, names, labels.lengths, strict=False):
                same_length({name: length, file.name: len(file)})
            self._check_order(labels, files[0])
            return labels.rows
        places = align(ids[0], labels.own_ids, files[0], names[0])
        if labels.test_ids is None:
            return places
        if not files[1:]:
            return np.r_[places, ids[0].places_of(labels.test_ids)]
        tested = align(ids[1], labels.test_ids, files[1], names[1])
        return np.r_[places, np.where(tested < 0, -1, tested + len(ids[0]))]

    def _check_order(self, labels: Labels, table: Table) -> None:
        """Files that have IDs after all can show that their order is not the same."""
        if not labels.own_ids or (ids := table.written_ids(self._id)) is None:
            return
        rows = labels.rows[: labels.own]
        if (differs := ids[rows] != np.asarray(labels.own_ids)).any():
            where = table.places(table.key(self._id)[0], rows[differs])
            raise InputError(
                f"{table.name} has other IDs than {self._data.labels} in {differs.sum():,} row(s) ({where}), "
                "so their order is not the same; leave out --align order, to match the rows by their IDs"
            )

    def _offered(self, ids: list[Ids]) -> np.ndarray:
        """The IDs by which its rows are matched, where it has no list of the labelled ones."""
        mark = id_mark(self._study)
        if ids[1:] or (self._data.test and mark):  # without a test file, any of its rows may be a test row
            return np.asarray(ids[0].followed_by(ids[-1], mark))
        return np.asarray(ids[0])
