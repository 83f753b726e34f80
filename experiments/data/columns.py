"""From an agent's tables to its columns: which they are, how rows are matched, and what the user is told.

The rows of a test file follow those of the training file, which alone settles the columns' kinds.
"""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from colonnade.errors import InputError
from colonnade.experiments.data import misleading
from colonnade.experiments.data.by_time import Window, latest, window_note, window_of
from colonnade.experiments.data.labels import Labels, id_mark, roles
from colonnade.experiments.data.logs import check_not_long
from colonnade.experiments.data.matching import Recipe, align, recipe_of, same_length, summarize
from colonnade.experiments.data.misleading import wild_notes
from colonnade.experiments.tables import Ids, Key, Table, Times, as_frame, check_styles, fold, key_names
from colonnade.protocol.session.job import Columns
from colonnade.settings import AgentSpec, Study

Arrays = dict[str, np.ndarray]
QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
UNQUOTED = re.compile(r"(?<=--missing )[^\s'\"]+|(?<=read as )[-+]?(?:[.\d][^\s,]*|inf\w*)")
OPTION_VALUE = re.compile(r"(?:\W|%[a-zA-Z]|cp1252|space)*")  # a separator, a date's format or an encoding


@dataclass(frozen=True, eq=False)
class AgentColumns(Columns):
    many: Recipe | None = None  # how the agent summarizes an ID's rows; it holds cells, so it stays at home
    window: Window | None = None  # how it aligns its readings by time


def ids_of(table: Table, key: Key, summarized: bool) -> Ids:
    """Those of the rows that a model sees."""
    return table.identifiers(key, repeats=True).grouped()[0] if summarized else table.identifiers(key)


def summaries_of(table: Table, cells: Arrays, key: Key, many: Recipe, keyed: bool, quote: bool) -> Arrays:
    """A row for each of `ids_of`. Without `keyed`, each of the table's rows gets that of its ID."""
    groups = table.identifiers(key, repeats=True).grouped()[1]
    summaries = summarize(cells, groups, many, quote)
    return summaries if keyed else {name: values[groups] for name, values in summaries.items()}


class ColumnReader:
    def __init__(
        self, study: Study, agent: AgentSpec, labels: Labels | None, wanted: Sequence[Times] = ()
    ) -> None:
        """`wanted` are the times of the labelled rows, and of a test file's, if rows are matched by those."""
        self._wanted = wanted
        self._study, self._data, self._agent, self._labels = study, study.data, agent, labels
        self._quotes = not redacts(study)  # whether a note or an error may hold a cell
        self._id = agent.id or study.data.id or ""
        matched = study.data.align in ("ids", "psi")  # with the fusion rank's IDs, which it does not have
        self._offers, self._keyed = matched, matched or bool(agent.file and study.data.align != "order")

    def read(self, tables: Callable[[], list[Table]]) -> AgentColumns:
        agent, labels = self._agent, self._labels
        quotable = {*key_names(self._id), *(agent.columns or ()), *agent.drop}
        with contextlib.nullcontext() if self._quotes else redacting(quotable):
            files = tables()
            quotable |= {name for file in files for name in file.columns}
            repeats = self._repeats(files[0])
            names = self._names(files[0], repeats)
            # Rows are matched before any column is read, so that the two never hold memory together.
            places = self._places(labels, files, repeats) if labels and not self._wanted else None
            ids = self._offered(files, repeats) if self._offers else None
            times = [file.times(self._id) for file in files if self._wanted]
            first, kinds = files[0].arrays(names)
            parts = [first, *(test.arrays(names, kinds)[0] for test in files[1:])]
            coded = misleading.coded_columns(first, kinds, quote=self._quotes)
            notes = [note for file in files for note in file.notes]
            notes += misleading.counter_notes(files[0].name, first, kinds)
            plain = {name for name, kind in kinds.items() if kind == "number"} - {name for name, _ in coded}
            notes += self._wild_notes(files, parts, plain, None if repeats else places)
            if window := window_of(times[0], first, self._wanted[0], self._data) if times else None:
                check_not_long(files[0].name, times[0].values, first)
                parts, places = self._by_time(files, times, parts, window)
                notes.append(window_note(files[0].name, window))
            elif not repeats:
                notes += misleading.slow_notes(files[0].name, first)
            if many := recipe_of(first, kinds) if repeats else None:
                parts = [
                    summaries_of(file, cells, self._id, many, self._keyed, quote=self._quotes)
                    for file, cells in zip(files, parts, strict=True)
                ]
                kinds = {name: "text" if own.dtype == object else "number" for name, own in parts[0].items()}
                notes.append(f"{files[0].name}: its rows are reduced to {len(kinds):,} summaries for each ID")
            if labels and places is not None:
                own = slice(labels.own)
                notes += misleading.leak_notes(files[0].name, parts[0], places[own], labels.values[own])
        arrays = {name: np.r_[parts[0][name], parts[1][name]] for name in kinds} if parts[1:] else parts[0]
        frame = as_frame(arrays, len(next(iter(arrays.values()))))
        used, folded = (
            slice(None) if places is None else places[places >= 0],
            set(map(fold, files[0].columns)),
        )
        profile = {
            "rows": len(frame),
            "columns": kinds,
            "missing": {name: int(pd.isna(values)[used].sum()) for name, values in arrays.items()},
            "notes": notes if self._quotes else [redacted(note, quotable) for note in notes],
            "coded": coded,
            "sha256": "+".join(file.sha256 for file in files) if agent.file else None,
            "named": [name for name in (*self._data.drop, *self._study.categories) if fold(name) in folded],
        }
        profile |= {"window": window} if window else {}
        if self._data.align == "order":
            profile["lengths"] = list(map(len, files))
        if ids is not None and len(ids) > len(frame):  # each row is offered twice
            frame = pd.concat([frame, frame], ignore_index=True)
        compared = np.asarray(ids.timed) if ids and ids.timed and self._data.align == "psi" else None
        return AgentColumns(
            frame, places, None if ids is None else np.asarray(ids), profile, compared, many, window
        )

    def _by_time(
        self, files: list[Table], times: list[Times], parts: list[Arrays], window: Window
    ) -> tuple[list[Arrays], np.ndarray]:
        """Without a test file of its own, its one file serves the test rows too."""
        aligned, places, before = [], [], 0
        for at, wanted in enumerate(self._wanted):
            own = min(at, len(files) - 1)
            check_styles({files[own].name: times[own].styles, "the labels": wanted.styles})
            cells, found = latest(times[own], parts[own], wanted, window)
            if (found < 0).all():
                raise InputError(
                    f"{files[own].name} has no reading at any time of the labels. Check both files' clocks "
                    "and time zones, or raise --max-age or --skew."
                )
            aligned.append(cells)
            places.append(np.where(found < 0, -1, found + before))
            before += found.max() + 1
        return aligned, np.concatenate(places)

    def _repeats(self, table: Table) -> bool:
        """Whether the agent summarizes. One whose training file has each ID once keeps its columns."""
        if not (self._data.many and self._id):
            return False
        return not table.identifiers(self._id, repeats=True).is_distinct()

    def _wild_notes(
        self, files: list[Table], parts: list[Arrays], names: set[str], places: np.ndarray | None
    ) -> Iterator[str]:
        """On the rows that are used, where those are known."""
        used = np.full(sum(map(len, files)) + 1, places is None)  # the last stands for -1
        if places is not None:
            used[places] = True
        for file, cells, own in zip(files, parts, np.split(used[:-1], [len(files[0])]), strict=False):
            columns = {name: values for name, values in cells.items() if name in names}
            yield from wild_notes(file.name, columns, own, file.places, quote=self._quotes)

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

    def _places(self, labels: Labels, files: list[Table], repeats: bool) -> np.ndarray:
        """Where each labelled row is among the agent's, or -1."""
        if not self._agent.file:
            return labels.rows
        names = [str(self._data.labels), str(self._data.test)]
        if not self._keyed:
            for file, name, length in zip(files, names, labels.lengths, strict=False):
                same_length({name: length, file.name: len(file)})
            self._check_order(labels, files[0])
            return labels.rows
        ids = [ids_of(file, self._id, repeats) for file in files]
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
        own = Ids.of_text(ids[rows], table.options)
        pair = (
            (own.timed, labels.own_ids.timed) if own.timed and labels.own_ids.timed else (own, labels.own_ids)
        )
        if (differs := np.asarray(pair[0]) != np.asarray(pair[1])).any():
            where = table.places(table.key(self._id)[0], rows[differs])
            raise InputError(
                f"{table.name} has other IDs than {self._data.labels} in {differs.sum():,} row(s) ({where}), "
                "so their order is not the same; leave out --align order, to match the rows by their IDs"
            )

    def _offered(self, files: list[Table], repeats: bool) -> Ids:
        """The IDs by which its rows are matched, where it has no list of the labelled ones."""
        ids, mark = [ids_of(file, self._id, repeats) for file in files], id_mark(self._study)
        if ids[1:] or (self._data.test and mark):  # without a test file, any of its rows may be a test row
            return ids[0].followed_by(ids[-1], mark)
        return ids[0]


def redacts(study: Study) -> bool:
    """Whether an agent quotes no cell or ID of its file: under masks, or with the labels apart."""
    return bool(study.data.labels_at or study.run.masked)


def redacted(message: str, names: Collection[str]) -> str:
    """The message with whatever it quotes redacted, except these names and the values of options."""

    def blank(match: re.Match[str]) -> str:
        kept = match[0][1:-1] in names or match[0] in spelled or OPTION_VALUE.fullmatch(match[0])
        return match[0] if kept else "…"

    spelled = set(map(repr, names))
    return QUOTED.sub(blank, UNQUOTED.sub("…", message))


@contextlib.contextmanager
def redacting(names: Collection[str]) -> Iterator[None]:
    """An error is shown by the fusion rank, so it keeps the line and the column, but no cell or ID."""
    try:
        yield
    except InputError as error:
        raise InputError(redacted(str(error), names)) from None
