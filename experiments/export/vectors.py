"""Test vectors: rows, and the frames that the Python agent sends for them in a stream."""

import contextlib
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from colonnade.agents.columns import Encoder, NumberColumn, TextColumn
from colonnade.agents.one_row import join_fits
from colonnade.experiments.export.c_text import MARK, structs
from colonnade.experiments.tables import fold
from colonnade.protocol.predict.exchange import answer, ready
from colonnade.protocol.predict.parts import AgentPart
from colonnade.protocol.predict.silence import KINDS, SILENT, Silence
from colonnade.protocol.wire import Link

Cells = Sequence[Any]  # a float or text for each column, or None
MADE_UP = 2000  # rows
ODD = 0.03  # the share of their cells that is missing, and again that is wild or unseen


def made_up_rows(encoder: Encoder, kinds: Sequence[str]) -> list[Cells]:
    """From the columns' ranges and categories, so they show no row of anybody's data."""
    random = np.random.default_rng(0)

    def cells(column: NumberColumn | TextColumn) -> list[Any]:
        luck = random.random(MADE_UP)
        if isinstance(column, TextColumn):
            words = np.array([word or None for word in (*column.categories, *column.rarer)], object)
            values = np.where(luck < ODD, "an unseen category", random.choice(words, MADE_UP))
        else:
            ends = (column.fences.least, column.fences.most) if column.fences else (-1.0, 1.0)
            reach = random.random(MADE_UP) ** 2 * np.where(luck < ODD, 100, 1)
            values = (column.median + reach * (random.choice(ends, MADE_UP) - column.median)).astype(object)
        return list(np.where(luck > 1 - ODD, None, values))  # type: ignore[call-overload]

    pairs = zip(encoder.columns, kinds, strict=True)
    columns = [[None] * MADE_UP if kind == "ignored" else cells(column) for column, kind in pairs]
    return [[None] * len(kinds), *list(zip(*columns, strict=True))[1:]]


class PythonAgent:
    """One that is asked for every row, along with all the others."""

    def __init__(self, part: AgentPart, rank: int, agents: int, classes: int) -> None:
        self._part, self._sent = deepcopy(part), list[bytes]()
        self.link = Link(rank, agents + 1, lambda _, frame: self._sent.append(frame), KINDS)
        self._silence = Silence(self.link)
        join_fits(self._part)
        ready(self.link, classes, part.exchange)

    def frame(self, cells: Cells) -> bytes:
        if not (row := self._part.encoder.row(cells)).present[0]:
            return b""
        self._sent.clear()
        self._silence.begin_row([])
        exchange = answer(self.link, self._part, row)
        with contextlib.suppress(StopIteration):
            exchange.send(None)
            exchange.send(SILENT)
        return self._sent[-1]


def _spelt(text: str, in_capitals: bool) -> str:
    capitals = "".join(letter.upper() if len(letter.upper()) == 1 else letter for letter in text)
    return capitals if in_capitals and fold(capitals) == text else text


def vectors_header(rows: Sequence[Cells], frames: Sequence[bytes]) -> str:
    """Every other row has its text in capitals, as a sensor may."""
    vectors = [
        [
            [cell if isinstance(cell, float) else np.nan for cell in cells],
            [_spelt(cell, number % 2 == 1) if isinstance(cell, str) else 0 for cell in cells],
            frame,
            len(frame),
        ]
        for number, (cells, frame) in enumerate(zip(rows, frames, strict=True))
    ]
    fields = (
        "double numbers[COLONNADE_READINGS]; const char *texts[COLONNADE_READINGS], *frame; unsigned size;"
    )
    return f"/* {MARK} Rows, and the frames that Python sends. */\n" + structs(
        "vector", fields, "vectors", vectors
    )
