"""What each party reads. The fusion rank opens the labels; an agent its own files, and shared labels."""

from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa

from colonnade.experiments.data import builtin
from colonnade.experiments.data.labels import Labels
from colonnade.experiments.data.own_columns import OwnColumns
from colonnade.experiments.data.roles import roles
from colonnade.experiments.data.tables.keys import key_names
from colonnade.experiments.data.tables.table import Table, read_table
from colonnade.experiments.store.disk import file_hash
from colonnade.protocol.session.job import Columns
from colonnade.protocol.session.scale import MAX_CLASSES
from colonnade.protocol.wire.kinds import FUSION
from colonnade.settings import AgentSpec, Study


class Sources:
    """A resolved study's files. Of the one with the labels, a process holds what its parties need."""

    rank: int | None = None  # the one party of this process, if it has only one

    def __init__(self, study: Study) -> None:
        self.study, self._data = study, study.data
        self._name = str(self._data.table or self._data.labels)
        self._private = bool(self._data.labels_at)
        self._by_order = bool(self._data.labels) and self._data.align == "order"  # so an empty row counts

    @cached_property
    def table(self) -> Table:
        """The file that holds the labels."""
        if self._name in builtin.NAMES:
            frame = builtin.load(self._name, self._data.rows or builtin.ROWS, self.study.run.seed)
            return Table.from_frame(frame, self._name)
        return read_table(Path(self._name), self._data.read, self._by_order, self._wanted())

    @cached_property
    def test_table(self) -> Table | None:
        if not self._data.test:
            return None
        return read_table(Path(self._data.test), self._data.read, self._by_order, self._wanted())

    def _wanted(self) -> list[str]:
        data, agents = self._data, self.study.agent
        here = agents if self.rank is None else agents[max(self.rank - 1, 0) : self.rank]
        own = [name for agent in here if not agent.file for name in agent.columns or ()]
        labels = [] if self._private and self.rank else [data.target, *roles(self.study).values()]
        return [*own, *key_names(data.id), *filter(None, labels)]

    @cached_property
    def labels(self) -> Labels:
        labels = Labels(self.table, self.study, self.test_table)
        self.table.notes += self.test_table.notes if self.test_table else ()
        if self.rank == FUSION and len(pd.unique(labels.values[: 10 * MAX_CLASSES])) > MAX_CLASSES:
            self.table.forget()  # only classes' names would still be taken from the cells
        pa.default_memory_pool().release_unused()
        return labels

    def release(self) -> None:
        """Let go of the labels and their file, if no other party is in this process."""
        if self.rank and self._name not in builtin.NAMES:
            for name in ("labels", "table", "test_table"):
                vars(self).pop(name, None)
            pa.default_memory_pool().release_unused()

    def hashes(self) -> dict[str, str]:
        content = self.labels.digest if self._name in builtin.NAMES else file_hash(Path(self._name))
        test = {"test": file_hash(Path(self._data.test))} if self._data.test else {}
        return {"table" if self._data.table else "labels": content} | test

    def columns(self, agent: AgentSpec) -> Columns:
        """An agent's columns, with a profile for the user. They are aligned if it holds the labels."""
        own = OwnColumns(self.study, agent, None if self._private else self.labels)
        columns = own.read(lambda: self._tables(agent))
        pa.default_memory_pool().release_unused()
        return columns

    def _tables(self, agent: AgentSpec) -> tuple[Table, Table | None]:
        if not agent.file:
            # An agent that does not read the labels does not know their weights.
            void = None if self._private or self._data.many else self.labels.void
            return self.table.afresh().voiding(void), self.test_table and self.test_table.afresh()
        options = agent.read or self._data.read
        wanted = agent.columns and [*agent.columns, *key_names(agent.id or self._data.id)]
        table = read_table(Path(agent.file), options, self._by_order, wanted)
        return table, read_table(Path(agent.test), options, self._by_order, wanted) if agent.test else None
