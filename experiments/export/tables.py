"""The two headers of an exported agent: what its caller needs, and the tables that agent.c reads.

Trees are packed as bits. A split names one of its column's thresholds, and those are whole numbers of a unit
that keeps them apart. Leaves have just the precision at which few frames can differ from Python's.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from colonnade.agents.columns import MARGIN, Encoder, NumberColumn, TextColumn
from colonnade.experiments.export.c_text import MARK, array, defines, structs
from colonnade.experiments.export.forms import Answer, Split, Sum, Tree
from colonnade.experiments.tables import fold
from colonnade.protocol.frugal.tuning import DOUBT
from colonnade.protocol.wire import HEADER, SHORT_HEADER, SHORT_PAYLOAD

RISK = 1e-4  # about, that a frame differs through the rounding of the leaves, or of one column's thresholds
MOST_DECIMALS = 6


class Bits:
    def __init__(self) -> None:
        self._parts, self.length = list[str](), 0

    def put(self, number: int, count: int) -> None:
        self._parts.append(f"{number:0{count}b}" if count else "")
        self.length += count

    def bytes(self) -> bytes:
        return np.packbits(np.frombuffer("".join(self._parts).encode(), np.uint8) & 1).tobytes()


class Column:
    """How the splits of one coded column are packed."""

    def __init__(self, splits: Sequence[Split], is_text: bool, bits: Bits) -> None:
        self.low, self.scale, self.first, self.threshold_bits = 0.0, 0.0, bits.length, 0
        self._places = {value: at for at, value in enumerate(sorted({split.threshold for split in splits}))}
        if is_text:
            self.place_bits = max(max(split.listed, default=0) for split in splits).bit_length()
            return
        self.place_bits = (len(self._places) - 1).bit_length()
        numbers = self._as_numbers(np.array(list(self._places)))
        self.threshold_bits = max(max(numbers).bit_length(), 1)
        for number in numbers:
            bits.put(number, self.threshold_bits)

    def _as_numbers(self, thresholds: np.ndarray) -> list[int]:
        """Twice the units from `low`, plus 1 if a value that is written like the threshold goes left."""
        for decimals in range(MOST_DECIMALS + 1):  # between readings with few decimals, they are exact
            scale = 2 * 10.0**decimals
            units = np.rint(thresholds * scale)
            if np.abs(thresholds * scale - units).max() < 1e-5 and np.abs(units).max() < 1e10:
                self.low, self.scale = units[0] / scale, scale
                return (2 * (units - units[0]) + (units / scale <= thresholds)).astype(int).tolist()
        gaps = np.diff(thresholds)
        gap = np.quantile(gaps, 0.25) if len(gaps) else abs(thresholds[0]) / 1e6
        self.low, self.scale = thresholds[0], min(1 / (RISK * gap), 2**50 / (np.ptp(thresholds) or gap))
        places = (thresholds - self.low) * self.scale
        written = np.array([float(f"{round(value, 20):.12g}") for value in thresholds.tolist()])
        left = written <= thresholds
        return (2 * np.where(left, np.ceil(places), np.floor(places)) + left).astype(int).tolist()

    def put(self, split: Split, bits: Bits) -> None:
        if self.threshold_bits:
            return bits.put(self._places[split.threshold], self.place_bits)
        bits.put(split.listed_go_right, 1)
        for category in split.listed:
            bits.put(1 << self.place_bits | category, 1 + self.place_bits)
        bits.put(0, 1)


class Packer:
    """Of all an agent's trees."""

    def __init__(self, trees: Iterable[Tree], widths: tuple[int, ...]) -> None:
        splits: dict[int, list[Split]] = {}
        for split in (node for tree in trees for node in tree if isinstance(node, Split)):
            splits.setdefault(split.column, []).append(split)
        self.bits, self.column_bits = Bits(), max(len(splits) - 1, 0).bit_length()
        self.columns = {
            column: Column(own, bool(widths[column]), self.bits) for column, own in splits.items()
        }
        self._places = {column: at for at, column in enumerate(splits)}

    def put(self, tree: Tree, leaves: list[int]) -> None:
        """Leaves that only count from 0 take no bits."""
        width = 0 if leaves == list(range(len(leaves))) else max(max(leaves).bit_length(), 1)
        self.bits.put(width, 6)
        unread = iter(leaves)
        for node in tree:
            if isinstance(node, Split):
                self.bits.put(1 << self.column_bits | self._places[node.column], 1 + self.column_bits)
                self.columns[node.column].put(node, self.bits)
            else:
                self.bits.put(0, 1)
                self.bits.put(next(unread), width)


def _leaves(tree: Tree) -> np.ndarray:
    return np.array([node for node in tree if not isinstance(node, Split)])


def _forests(total: Sum, packer: Packer, resolution: float) -> tuple[list[list[Any]], np.ndarray]:
    """Their rows, and the offset with each tree's least leaf in it. A frame tells `resolution` apart."""
    rows, offset = [], total.offset.copy()
    count = sum(len(forest.trees) for forest in total.forests.values())
    for trees, direction in total.forests.values():
        leaves = list(map(_leaves, trees))
        unit = max(
            4 * RISK * resolution / math.sqrt(count * len(offset)), sum(map(np.ptp, leaves)) / 2**52, 1e-300
        )
        offset += math.fsum(own.min() for own in leaves) * direction
        rows.append([unit * direction, packer.bits.length, sum(len(tree) > 1 for tree in trees)])
        for tree, own in zip(trees, leaves, strict=True):
            if len(tree) > 1:
                packer.put(tree, np.rint((own - own.min()) / unit).astype(int).tolist())
    return rows, offset


def _resolution(answer: Answer, small: float) -> float:
    """A float32 is finer the nearer it is to zero, and some outputs are much nearer than a `small` one."""
    if answer.books:
        return min(small / 2**8, *(book.step or np.inf for book in answer.books))
    return answer.step / 4 or small / 2**25


def _readings(encoder: Encoder) -> tuple[str, dict[str, Any]]:
    """Their tables, and the switches that say which fields those have."""
    texts = [own for own in encoder.columns if isinstance(own, TextColumn)]
    excesses = any(isinstance(own, NumberColumn) and own.tail for own in encoder.columns)
    rows, names = [], bytearray()
    for column in encoder.columns:
        bounds, tail, words = [-np.inf, np.inf, 0.0, 0.0], None, []
        if isinstance(column, TextColumn):
            usual, flagged, words = column.coded_cell(None)[0], False, [*column.categories, *column.rarer]
        else:
            usual, flagged, tail = column.median, column.flagged, column.tail
            if fences := column.fences:
                margin = MARGIN * (fences.most - fences.least)
                bounds = [fences.low, fences.high, fences.least - margin, fences.most + margin]
        row: list[Any] = [float(usual), *bounds]
        row += ([tail.low, tail.high, 1] if tail else [0.0, 0.0, 0]) * excesses
        rows.append([*row, flagged, *[len(names), len(words)] * bool(texts)])
        names += b"".join(word.encode(errors="replace").replace(b"\0", b"?") + b"\0" for word in words)
    fields = "double usual, low, high, least, most" + ", tail_low, tail_high; char excess" * excesses
    fields += "; char flagged;" + " uint32_t names, categories;" * bool(texts)
    text = structs("reading", fields, "readings_are", rows) + array("unsigned char names[]", names)
    capitals = _capitals(names.decode())
    return text + (array("unsigned char capitals[]", capitals + b"\0") if capitals else ""), {
        "CATEGORIES": bool(texts),
        "CAPITALS": bool(capitals),
        "EXCESSES": excesses,
        "ANSWERS_EMPTY_ROWS": bool(encoder.saw_empty_rows),
    }


def _capitals(names: str) -> bytes:
    """Each letter beyond A to Z that has a lower case in these names, and then that."""
    letters = {own for letter in names for own in (letter.upper(), letter.title()) if len(own) == 1} | {
        *"ßẞςİ"
    }
    pairs = sorted((own, fold(own)) for own in letters if not own.isascii())
    return b"".join(f"{own}\0{lower}\0".encode() for own, lower in pairs if own != lower and lower in names)


def _lines(total: Sum) -> str:
    starts = np.cumsum([0, *map(len, total.lines.values())])
    lines = [
        [column, len(own) * bool(total.widths[column]), start]
        for (column, own), start in zip(total.lines.items(), starts, strict=False)
    ]
    tails = [
        [*map(float, own.tail[1:]), *own.reach, own.intercept, own.slope, own.tail[0]] for own in total.tails
    ]
    of_tail = "double low, high, least, most, intercept[OUTPUTS], slope[OUTPUTS]; uint32_t column;"
    return (
        structs("line", "uint32_t column, categories, first;", "lines", lines)
        + array("double effects[][OUTPUTS]", (row for own in total.lines.values() for row in own))
        + structs("tail", of_tail, "tails", tails)
    )


def _books(answer: Answer) -> str:
    starts = np.cumsum([0, *(book.points.size for book in answer.books)])
    rows = [
        [book.low, book.step, book.temperature, book.levels, book.width, start, book.roots]
        for book, start in zip(answer.books, starts, strict=False)
    ]
    points = [point for book in answer.books for point in book.points.astype(np.float32).ravel()]
    return (
        structs("book", "double low, step, temperature; uint32_t levels, width, first, roots;", "books", rows)
        + array("float points[]", points)
        + array("float means[][OUTPUTS]", () if answer.means is None else answer.means.astype(np.float32))
    )


def payload_bytes(answer: Answer) -> int:
    """At most."""
    if answer.pairs is not None:
        return 1
    if answer.books:
        return max(1, ((math.prod(book.levels for book in answer.books) - 1).bit_length() + 7) // 8)
    return 4 * (len(answer.model.offset) + bool(answer.cells))


def model_header(encoder: Encoder, answer: Answer, kind: int, small: float) -> str:
    """`kind` is the number of its frames' kind, and `small` the size of a small output."""
    total = Sum.of(answer.model, encoder.widths)
    trees = [answer.cells, *(tree for forest in total.forests.values() for tree in forest.trees)]
    packer, (readings, switches) = Packer(trees, total.widths), _readings(encoder)
    forests, offset = _forests(total, packer, _resolution(answer, small))
    switches |= {"CELLS": bool(answer.cells), "CELL_TREE": packer.bits.length}
    if answer.cells:
        packer.put(answer.cells, _leaves(answer.cells).astype(int).tolist())
    if answer.pairs is not None:
        switches |= {"PAIR_TABLE": packer.bits.length, "PAIR_BITS": int(answer.pairs.max()).bit_length()}
        for symbol in answer.pairs.tolist():
            packer.bits.put(int(symbol), switches["PAIR_BITS"])
    has_splits = bool(forests or answer.cells)
    switches |= {
        "KIND": kind,
        "COLUMNS": len(total.widths),
        "COLUMN_BITS": packer.column_bits,
        "OUTPUTS": len(offset),
        "LINES": bool(total.lines),
        "TAILS": bool(total.tails),
        "FORESTS": bool(forests),
        "SPLITS": has_splits,
        "PACKED": has_splits or answer.pairs is not None,
        "EVIDENCE": answer.prior is not None,
        "DOUBT": DOUBT,
        "BOOKS": bool(answer.books),
        "POINTS": any(book.points.size for book in answer.books),
        "PAIRS": answer.pairs is not None,
        "SYMBOL_BYTES": payload_bytes(answer),
        "ROUNDS": bool(answer.step),
        "STEP": float(answer.step),
        "HALVES": 2**-14 <= answer.step <= 16,
        "LARGEST": answer.largest,
    }
    columns = [
        [own.low, own.scale, own.first, at, own.threshold_bits, own.place_bits]
        for at, own in packer.columns.items()
    ]
    of_column = (
        "double low, scale; uint32_t thresholds; uint16_t place; unsigned char threshold_bits, place_bits;"
    )
    return "".join(
        [
            f"/* {MARK} What was trained, for agent.c alone. */\n\n#include <stdint.h>\n\n",
            defines(switches),
            readings,
            array("double offset[]", offset),
            array("double prior[]", () if answer.prior is None else answer.prior.clip(1e-6, 1 - 1e-6)),
            _lines(total),
            _books(answer),
            structs("forest", "double unit[OUTPUTS]; uint32_t first, trees;", "forests", forests),
            structs("column", of_column, "columns", (columns or [[0] * 6]) * has_splits),
            array("unsigned char packed[]", packer.bits.bytes() + b"\0" * switches["PACKED"]),
        ]
    )


def frame_bytes(answer: Answer) -> int:
    """At most."""
    return (size := payload_bytes(answer)) + (SHORT_HEADER if size <= SHORT_PAYLOAD else HEADER)


_UNITS = {
    "date": "days since 1970, in UTC",
    "duration": "seconds",
    "text": "from colonnade_category",
    "ignored": "unused: give COLONNADE_MISSING",
}


def agent_header(name: str, kinds: dict[str, str], encoder: Encoder, answer: Answer) -> str:
    """`kinds` are those of the agent's columns, by name."""
    readings = [
        defines({f"COLONNADE_READING_{at}": column})[:-1] + f" /* {_UNITS.get(kind, 'a number')} */\n"
        for at, (column, kind) in enumerate(kinds.items())
    ]
    has_text = any(isinstance(column, TextColumn) for column in encoder.columns)
    sizes = {"COLONNADE_READINGS": len(kinds), "COLONNADE_FRAME_BYTES": frame_bytes(answer)}
    return f"""/* {MARK} */

#ifndef COLONNADE_AGENT_H
#define COLONNADE_AGENT_H

{defines({"COLONNADE_AGENT": name} | sizes)}#define COLONNADE_MISSING (0.0 / 0.0)

/* The readings, in order. One that is not finite is missing. */
{"".join(readings)}
/* Writes the frame for one row, and returns its size: 0 if the agent lacks the row, and sends nothing. */
unsigned colonnade_frame(const double readings[COLONNADE_READINGS],
                         unsigned char frame[COLONNADE_FRAME_BYTES]);
{_OF_TEXT * has_text}
#endif
"""


_OF_TEXT = """
#define COLONNADE_HAS_TEXT

/* The value of a reading that is text, in UTF-8. Spaces and letter case do not matter, but an accent must be
 * one character with its letter. Null and "" are missing. */
double colonnade_category(unsigned reading, const char *text);
"""
