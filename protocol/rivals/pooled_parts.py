"""What `pooled` stores: how an agent turns its columns into what it ships, and the central model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from colonnade import Agent, Codec, Coded, Combiner, Fusion, Integers, Model, Rounded, stored_as

FEW_ROWS = 10  # a category's mean label is shrunk as if so many rows had the overall mean


@dataclass(frozen=True)
class Levels(Codec):
    """Rows of whole numbers below `levels`. Where that is shorter, each column has frequencies of its own."""

    levels: int
    columns: int

    def encode(self, values: np.ndarray) -> Any:
        codecs = Integers(self.levels, entropy=True), Rounded(1, self.columns)
        return min((codec.encode(values) for codec in codecs), key=lambda payload: len(payload.data))

    def size(self, count: int) -> int:
        return Integers(self.levels).size(count)


@stored_as("packing")
@dataclass(frozen=True, eq=False)
class Packing:
    """From an agent's columns to what it ships: first those of numbers, and then those of categories."""

    widths: tuple[int, ...]  # of the agent's columns, as in `Coded`
    order: list[int]  # in which they are shipped
    texts: int  # how many of them travel as categories
    tables: list[
        np.ndarray
    ]  # for text, what each category becomes; for numbers, the cuts or a mean and spread
    cut: bool

    @classmethod
    def exact(cls, me: Agent) -> "Packing":
        """Numbers are standardized for the codec's sake. No category at all is shipped as the last one."""
        coded = me.coded
        tables = [
            np.arange(int(column.max()) + 2) if width else np.array([column.mean(), column.std() or 1.0])
            for column, width in zip(coded.values.T, coded.widths, strict=True)
        ]
        text = np.array(coded.widths) > 0
        return cls(coded.widths, text.argsort(kind="stable").tolist(), int(text.sum()), tables, cut=False)

    @classmethod
    def coarse(cls, me: Agent, levels: int) -> "Packing":
        """Each column in so many levels. Categories are ranked by their mean label where they can be, and
        then count as numbers; otherwise the rarer ones share the last level.
        """
        exact, ranked = cls.exact(me), ranks_categories(me, me.rank)
        tables = []
        for column, width, table in zip(me.coded.values.T, exact.widths, exact.tables, strict=True):
            if not width:
                tables.append(_cuts(column, levels))
            elif ranked:
                codes = column.astype(int) % len(table)
                sums = np.bincount(codes, me.y[:, 0] - me.y.mean(), len(table))
                means = sums / (np.bincount(codes, minlength=len(table)) + FEW_ROWS)
                tables.append(_cuts(means[codes], levels).searchsorted(means))
            else:
                tables.append(table.clip(max=levels - 1))
        return cls(exact.widths, exact.order, 0 if ranked else exact.texts, tables, cut=True)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.predict_coded(Coded.from_indicators(X, self.widths))

    def predict_coded(self, rows: Coded) -> np.ndarray:
        return np.column_stack([self._shipped(rows.values[:, j], j) for j in self.order]).astype(float)

    def _shipped(self, column: np.ndarray, j: int) -> np.ndarray:
        table = self.tables[j]
        if self.widths[j]:
            return table[column.astype(int).clip(max=len(table) - 1)]
        return table.searchsorted(column) if self.cut else (column - table[0]) / table[1]


@stored_as("shipment")
@dataclass(frozen=True, eq=False)
class Shipment:
    """What format 1 has in place of a `Packing`. It reads the indicators, and ships only numbers."""

    projection: np.ndarray
    shift: np.ndarray
    cuts: list[np.ndarray]

    def predict(self, X: np.ndarray) -> np.ndarray:
        Z = X @ self.projection - self.shift
        if not self.cuts:
            return Z
        return np.column_stack([cuts.searchsorted(z) for cuts, z in zip(self.cuts, Z.T, strict=True)])


@stored_as("central")
@dataclass(eq=False)
class Central(Combiner):
    model: Model
    medians: list[np.ndarray]  # stand in for an absent agent's columns; for categories, the commonest
    widths: tuple[int, ...] = ()  # as in `Coded`; format 1 has only numbers

    def combine(self, outputs: dict[int, np.ndarray]) -> np.ndarray:
        count = len(next(iter(outputs.values())))
        blocks = [outputs.get(i, np.tile(median, (count, 1))) for i, median in enumerate(self.medians)]
        X = np.hstack(blocks, dtype=float)
        return self.model.predict(Coded(X, self.widths) if self.widths else X)

    def describe(self) -> dict[str, object]:
        return {"combiner": "central model"}


def ranks_categories(me: Agent | Fusion, agent: int) -> bool:
    """Three classes or more give categories no one order."""
    return me.knows_labels(agent) and me.width == 1


def _cuts(column: np.ndarray, levels: int) -> np.ndarray:
    """Midpoints between values, so that a rounding error cannot move a row across a cut."""
    values = np.unique(column)
    if len(values) > levels:
        # Past a mass of equal values, such as zeros, quantiles of the other rows keep their detail.
        common = values[np.bincount(values.searchsorted(column)).argmax()]
        quantiles = np.quantile(
            column[column != common], np.arange(1, levels - 1) / (levels - 1), method="lower"
        )
        places = np.unique(values.searchsorted(np.r_[quantiles, common]))
    else:
        places = np.arange(len(values))
    places = places[places < len(values) - 1]
    return (values[places] + values[places + 1]) / 2
