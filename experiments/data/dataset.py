"""What each party reads. The fusion rank opens the labels; an agent its own files, and shared labels."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.data.columns import AgentColumns, ColumnReader
from colonnade.experiments.data.labels import Labels, roles
from colonnade.experiments.data.logs import LongLog
from colonnade.experiments.tables import Table, Times, key_names, open_table
from colonnade.plugins import suggestion
from colonnade.protocol.network.faults import FUSION_NAME
from colonnade.protocol.network.graphs import SHAPES, Edge
from colonnade.protocol.session.job import MAX_CLASSES
from colonnade.protocol.wire import FUSION
from colonnade.settings import AgentSpec, Long, ReadOptions, Study, names_edges


class TableFiles:
    """The tables of one job, each of which is opened once."""

    def __init__(self, frames: Mapping[str, pd.DataFrame] = {}) -> None:
        """`frames` are tables from Python, under the names that stand for their files."""
        self._frames = {Path(name): frame for name, frame in frames.items()}
        self._opened: dict[object, Table] = {}
        self._logs: dict[object, LongLog] = {}

    def open(
        self, file: str | Path, options: ReadOptions, empty_rows: bool = False, keep_totals: bool = False
    ) -> Table:
        """See `open_table`."""
        if (key := (path := Path(file), options, empty_rows, keep_totals)) not in self._opened:
            frame = self._frames.get(path)
            self._opened[key] = (
                open_table(*key) if frame is None else Table.from_frame(frame, str(file), options)
            )
        return self._opened[key]

    def log(self, table: Table, long: Long, key: str | None) -> LongLog:
        """One serves all the sensors in it."""
        if (found := (table.name, table.options, replace(long, of=None), key)) not in self._logs:
            self._logs[found] = LongLog(table, long, key)
        return self._logs[found]

    def with_labels(self, study: Study) -> Table:
        """The study's one table, or that of its labels."""
        data = study.data
        if data.table not in builtin.NAMES:
            return self.open(str(data.table or data.labels), data.read, is_by_order(study))
        if (key := (data.table, data.rows or builtin.ROWS, study.run.seed)) not in self._opened:
            self._opened[key] = builtin.table(*key)
        return self._opened[key]

    def edges(self, study: Study) -> list[Edge] | None:
        """Those in the study's file of edges, if any. An agent that `only` leaves out relays nothing."""
        if not (study.run.graph and names_edges(study.run.graph)):
            return None
        if not ((path := Path(study.run.graph)).exists() or path in self._frames):
            shapes = suggestion(path.name.partition(":")[0], SHAPES)
            raise InputError(f"--graph: there is no file {path}{shapes}; the shapes are {', '.join(SHAPES)}")
        nodes, edges = {FUSION_NAME, *map(str.lower, study.data.only)}, _edges(self.open(path, ReadOptions()))
        return [edge for edge in edges if not study.data.only or {edge[0].lower(), edge[1].lower()} <= nodes]

    def close(self) -> None:
        self._opened.clear()
        self._logs.clear()


def is_by_order(study: Study) -> bool:
    """Whether files are matched by their order, so that an empty row counts."""
    return bool(study.data.labels) and study.data.align == "order"


def _edges(table: Table) -> list[Edge]:
    """From a table with the columns `from`, `to` and perhaps `metres`."""
    table.want(table.columns)
    ends = [table.written(table.find(name)) for name in ("from", "to")]
    others = [name for name in table.columns if name not in map(table.find, ("from", "to"))]
    stated = [name for name in others if name.strip().lower() in ("metres", "meters")]
    if others and not stated:  # such as lengths under another name, which would be passed over in silence
        raise InputError(
            f"{table.name} has the column {others[0]!r}; edges have `from`, `to` and perhaps `metres`"
        )
    lengths = table.labels(stated[0]) if stated else pd.Series([None] * len(table), dtype=float)
    if lengths.dtype != float:
        raise InputError(f"{table.name}: the column {stated[0]!r} must hold numbers, without a unit")
    if any(not name for names in ends for name in names):
        raise InputError(f"{table.name} has an edge with an empty `from` or `to`")
    return [
        (one, other, None if pd.isna(length) else length)
        for one, other, length in zip(*ends, lengths, strict=True)
    ]


class Dataset:
    def __init__(
        self, study: Study, files: TableFiles | None = None, rank: int | None = None, keep: bool = False
    ) -> None:
        """The study is resolved. `rank` is the one party of this process, if it has only one.

        With `keep`, what has been read is kept for further runs.
        """
        self.study, self.files, self._rank, self._keeps = study, files or TableFiles(), rank, keep
        self._columns: dict[str | None, AgentColumns] = {}
        self._private = bool(study.data.labels_at)

    def for_study(self, study: Study) -> "Dataset":
        """For one that reads the same: all that has been read so far comes along."""
        dataset = copy(self)
        dataset.study = study
        return dataset

    @cached_property
    def tables(self) -> list[Table]:
        """The file that holds the labels, and then its test file if it has one."""
        data = self.study.data
        tables = [self.files.with_labels(self.study)]
        tables += [self.files.open(data.test, data.read, is_by_order(self.study))] if data.test else []
        here = (
            self.study.agent if self._rank is None else self.study.agent[max(self._rank - 1, 0) : self._rank]
        )
        labels = [] if self._private and self._rank else [str(data.target), *roles(self.study).values()]
        for table in tables:
            table.want([*key_names(data.id), *labels])
            for agent in here:
                if agent.file in (None, data.labels):
                    self._want(table, agent)
        return tables

    @cached_property
    def labels(self) -> Labels:
        table, *test = (table.afresh(table.notes) for table in self.tables)
        labels = Labels(table, self.study, *test)
        if self._rank == FUSION and len(pd.unique(labels.values[: 10 * MAX_CLASSES])) > MAX_CLASSES:
            table.forget()  # only classes' names would still be taken from the cells
        pa.default_memory_pool().release_unused()
        return labels

    @property
    def hashes(self) -> dict[str, str]:
        """Of the labels' files."""
        data, (table, *test) = self.study.data, self.tables
        content = self.labels.digest if data.table in builtin.NAMES else table.sha256
        return {"table" if data.table else "labels": content} | ({"test": test[0].sha256} if test else {})

    def columns(self, agent: AgentSpec, times: Sequence[Times] = ()) -> AgentColumns:
        """With a profile for the user. They are lined up, if the agent has the labels or their `times`."""
        if agent.name in self._columns:
            return self._columns[agent.name]
        labels = None if self._private else self.labels
        reader = ColumnReader(self.study, agent, labels, labels.times if labels else times)
        columns = reader.read(lambda: self.tables_of(agent))
        self._columns |= {agent.name: columns} if self._keeps else {}
        if agent.file and agent.file != self.study.data.labels and not agent.long:
            for table in self._own_tables(agent):
                table.forget()
        pa.default_memory_pool().release_unused()
        return columns

    def release(self) -> None:
        """Let go of the labels and the files, if no other party is in this process."""
        if self._rank and not self._keeps:
            for name in ("labels", "tables"):
                vars(self).pop(name, None)
            self.files.close()
            pa.default_memory_pool().release_unused()

    def tables_of(self, agent: AgentSpec) -> list[Table]:
        if agent.file:
            return [table.afresh(table.notes) for table in self._own_tables(agent)]
        # An agent that does not read the labels does not know their weights.
        void = None if self._private or self.study.data.many else self.labels.void
        table, *test = (table.afresh() for table in self.tables)
        return [table.voiding(void), *test]

    def _own_tables(self, agent: AgentSpec) -> list[Table]:
        options, by_order = agent.read or self.study.data.read, is_by_order(self.study)
        tables = [self.files.open(file, options, by_order) for file in (agent.file, agent.test) if file]
        if long := agent.long:
            logs = (self.files.log(table, long, agent.id or self.study.data.id) for table in tables)
            return [log.table(long.of, self.study.data.align == "time") for log in logs]
        for table in tables:
            self._want(table, agent)
        return tables

    def _want(self, table: Table, agent: AgentSpec) -> None:
        table.want([*(agent.columns or table.columns), *key_names(agent.id or self.study.data.id)])
