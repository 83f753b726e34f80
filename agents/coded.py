"""Encoded rows in their compact form, where text is a column of category numbers; and a fit to rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True, eq=False)
class Coded:
    """Categories are numbered from the commonest, so a column's first `width` are those with indicators."""

    values: np.ndarray  # rows x columns
    widths: tuple[int, ...]  # how many indicators each column stands for; 0 for a column of numbers

    @classmethod
    def of(cls, X: np.ndarray | Coded) -> Coded:
        """A plain matrix counts as columns of numbers."""
        return X if isinstance(X, Coded) else cls(X, (0,) * X.shape[1])

    @classmethod
    def from_indicators(cls, X: np.ndarray, widths: tuple[int, ...]) -> Coded:
        """A row with none of a column's indicators gets the number -1, which is no category's."""
        if X.shape[1] != sum(width or 1 for width in widths):
            raise ValueError(f"rows of {X.shape[1]} columns were given to a fit of other columns")
        if not any(widths):
            return cls(X, widths)
        blocks = np.split(X, np.cumsum([width or 1 for width in widths])[:-1], axis=1)
        columns = [
            block @ np.arange(1, width + 1) - 1 if width else block[:, 0]
            for block, width in zip(blocks, widths, strict=True)
        ]
        return cls(np.column_stack(columns), widths)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def breadth(self) -> int:
        """How many columns the matrix of indicators has."""
        return sum(width or 1 for width in self.widths)

    def take(self, rows: np.ndarray | slice | None) -> Coded:
        return self if rows is None else Coded(self.values[rows], self.widths)

    def beside(self, other: Coded) -> Coded:
        return Coded(np.hstack([self.values, other.values], dtype=float), self.widths + other.widths)

    def indicators(self) -> np.ndarray:
        """The matrix that other learners read: numbers as they are, and categories as columns of 0 and 1."""
        if not any(self.widths):
            return self.values
        X, start = np.empty((len(self), self.breadth)), 0
        for column, width in zip(self.values.T, self.widths, strict=True):
            X[:, start : start + (width or 1)] = (
                column[:, None] == np.arange(width) if width else column[:, None]
            )
            start += width or 1
        return X


class Fit(Protocol):
    def predict(self, X: np.ndarray) -> np.ndarray: ...
