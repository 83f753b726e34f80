"""The cells of a long log, which has a row for each reading, as the columns of one sensor."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from colonnade.experiments.tables.text_columns import TextColumns
from colonnade.experiments.tables.typed import TypedColumns


class LongColumns:
    """It is read as `TextColumns` is."""

    totals = ()

    def __init__(
        self,
        whole: TextColumns | TypedColumns,
        rows: Mapping[str, tuple[str, np.ndarray]],
        held: dict[str, pa.Array],
    ) -> None:
        """`rows` has for each name a column of the log, and its row for each of these, or -1 for none.

        The first has no gap. `held` keeps the log's columns for its other sensors.
        """
        self.whole, self._rows, self._held = whole, rows, held
        self.names = {name: at for at, name in enumerate(rows)}
        self.separator, self.hint, self.notes = whole.separator, whole.hint, whole.notes
        self.lines = self.lines_of(next(iter(rows)))

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> pa.Array:
        source, rows = self._rows[name]
        if source not in self._held:
            self._held[source] = self.whole[source]
        cells = self._held[source].take(pa.array(rows, mask=rows < 0))
        return cells if self.whole.lines is None else cells.fill_null("")

    def as_words(self, name: str) -> pa.Array:
        if isinstance(self.whole, TextColumns):
            return self[name]
        source, rows = self._rows[name]
        return self.whole.as_words(source).take(pa.array(rows, mask=rows < 0))

    def __len__(self) -> int:
        return len(next(iter(self._rows.values()))[1])

    def lines_of(self, name: str) -> np.ndarray | None:
        return None if self.whole.lines is None else np.asarray(self.whole.lines[self._rows[name][1]])

    @property
    def sha256(self) -> str:
        return self.whole.sha256
