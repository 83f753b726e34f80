"""Stored codes: learned from training rows, kept at both ends, and used for every prediction.

A code has a fixed set of symbols, so a row's symbol never depends on the other rows of its batch. Whatever
the rows are, a symbol takes at most `bits`, the logarithm of their number: that is what a hard budget is
planned with. Rows like those of training take `mean_bits`. A single symbol below 256 is a single byte.
"""

import math
import struct
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from colonnade.plugins import stored_as
from colonnade.protocol.wire import entropy
from colonnade.protocol.wire.codecs import Codec
from colonnade.protocol.wire.entropy import AdaptiveWriter, read_adaptively

MOST_LEVELS = 2**16
MOST_COUNTED = 256  # levels whose frequencies are kept; a longer table would cost more than it saves
MOST_PLACED = 32  # levels of a single value that are placed one by one; more are evenly spaced
LEARNED_FROM = 4096  # rows, at most
_SLACK = 0.001  # bits a symbol that the coder may lose to rounding
_TABLES = 3  # a message's frequencies are the stored ones, even ones, or its own
_STORED, _EVEN, _OWN = range(_TABLES)
_GRID = struct.Struct("<ff")  # the lowest coordinate, and the step between two


@stored_as("code")
@dataclass(frozen=True, eq=False)
class Code(Codec):
    """A codec for whole numbers below `levels`. `roots` are the square roots of their frequencies."""

    levels: int
    roots: np.ndarray | None = None

    @classmethod
    def learn(cls, symbols: ArrayLike, levels: int, weights: np.ndarray | None = None) -> "Code":
        """Both ends get the same code from the same symbols and weights. It can send those that they lack."""
        if not 1 <= levels <= MOST_LEVELS:
            raise ValueError(f"a code has from 1 to {MOST_LEVELS:,} levels, not {levels:,}")
        weights = None if weights is None else weights / weights.mean()
        counts = np.bincount(_checked(np.ravel(symbols), levels), weights, levels)
        return cls(levels, entropy.roots_of(counts + 0.5) if levels <= MOST_COUNTED else None)

    @property
    def bits(self) -> float:
        """The most that a symbol takes, on any rows."""
        return math.log2(self.levels) + _SLACK

    @property
    def mean_bits(self) -> float:
        """What a symbol takes on rows like those that the code was learned from."""
        shares = np.diff(self._starts) / self._starts[-1]
        return float(-shares @ np.log2(shares))

    def size(self, count: int) -> int:
        return len(entropy.varint(_TABLES * count + _OWN)) + math.ceil(count * self.bits / 8) + 1

    def encode(self, values: np.ndarray) -> bytes:
        symbols = _checked(values, self.levels)
        if len(symbols) < 2 and (symbols < 256).all():
            return symbols.astype(np.uint8).tobytes()
        counts = np.bincount(symbols, minlength=self.levels)
        own = entropy.roots_of(counts)
        tables = [
            (self._starts, b""),
            (np.arange(self.levels + 1), b""),
            (entropy.starts_of(own), own.tobytes()),
        ]

        def length(choice: int) -> float:
            starts, told = tables[choice]
            return 8 * len(told) + counts @ np.log2(starts[-1] / np.diff(starts).clip(1))

        def written(choice: int) -> bytes:
            starts, told = tables[choice]
            stream = entropy.write_with(starts, symbols).rjust(
                2, b"\0"
            )  # so that a single row is always shorter
            return entropy.varint(_TABLES * len(symbols) + choice) + told + stream

        data = written(min(range(_TABLES), key=length))
        return data if len(data) <= self.size(len(symbols)) else written(_EVEN)

    def decode(self, data: bytes) -> np.ndarray:
        if len(data) < 2:
            return np.frombuffer(data, np.uint8).astype(np.int64)
        head, at = entropy.read_varint(data, 0)
        count, choice = divmod(head, _TABLES)
        starts = np.arange(self.levels + 1) if choice == _EVEN else self._starts
        if choice == _OWN:
            starts, at = entropy.starts_of(np.frombuffer(data, np.uint8, self.levels, at)), at + self.levels
        return entropy.read_with(starts, data[at:], count)

    def to_bytes(self) -> bytes:
        """The code itself, for an end that cannot learn it."""
        return entropy.varint(self.levels) + (b"" if self.roots is None else self.roots.tobytes())

    @classmethod
    def from_bytes(cls, data: bytes | np.ndarray) -> "Code":
        levels, at = entropy.read_varint(data := bytes(data), 0)
        return cls(levels, np.frombuffer(data[at:], np.uint8).copy() if data[at:] else None)

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.arange(self.levels + 1) if self.roots is None else entropy.starts_of(self.roots)


@dataclass(frozen=True, eq=False)
class Grouped(Codec):
    """A codec for whole numbers below `levels`, each in a group that both ends know, such as its row's class.

    Each group's frequencies are learned as the message goes. There may be fewer numbers than `groups`.
    """

    levels: int
    groups: np.ndarray

    def size(self, count: int) -> int:
        return len(entropy.varint(2 * count + 1)) + math.ceil(count * Code(self.levels).bits / 8) + 1

    def encode(self, values: np.ndarray) -> bytes:
        symbols = _checked(values, self.levels)
        stream = AdaptiveWriter(symbols, self.levels, self.groups[: len(symbols)])
        if len(data := entropy.varint(2 * len(symbols)) + stream.written()) <= self.size(len(symbols)):
            return data
        return entropy.varint(2 * len(symbols) + 1) + entropy.write_with(np.arange(self.levels + 1), symbols)

    def decode(self, data: bytes) -> np.ndarray:
        head, at = entropy.read_varint(data, 0)
        if head % 2:
            return entropy.read_with(np.arange(self.levels + 1), data[at:], head // 2)
        return read_adaptively(data[at:], self.levels, self.groups[: head // 2])


def _checked(values: np.ndarray, levels: int) -> np.ndarray:
    symbols = values.astype(np.int64)
    if len(symbols) and not (symbols.min() >= 0 and symbols.max() < levels and (symbols == values).all()):
        raise ValueError(f"expected whole numbers from 0 to {levels - 1}")
    return symbols


@stored_as("codebook")
@dataclass(frozen=True, eq=False)
class Codebook(Codec):
    """A codec for rows of real values. Each row travels as one symbol: that of the nearest point.

    The points lie on a grid, so that they are short to send: `low + step * places`. Without `places` they are
    single values, a step apart.
    """

    code: Code
    low: float
    step: float
    places: np.ndarray | None = None  # levels x width, a byte each
    odds: bool = False  # rows hold a score for each class, and are near if their likelier classes are alike

    @classmethod
    def learn(cls, values: ArrayLike, levels: int, odds: bool = False) -> "Codebook":
        """At most so many points, placed to lose little of these rows in squared error."""
        rows = np.asarray(values, float)
        rows = rows.reshape(len(rows), -1)
        some = rows[:: math.ceil(len(rows) / LEARNED_FROM)]
        distinct = np.unique(some)[:, None] if rows.shape[1] == 1 else np.unique(some, axis=0)
        whole = not (rows % 1).any()  # votes and categories stay whole
        if rows.shape[1] == 1 and min(levels, len(distinct)) > MOST_PLACED:
            book = _evenly_spaced(rows, min(levels, MOST_LEVELS), whole)
        else:
            points = distinct if len(distinct) <= levels else _means(some, levels, odds)
            low, step = _as_sent(points.min(), np.ptp(points) / 255, whole)
            places = np.unique(np.rint((points - low) / step).clip(0, 255).astype(np.uint8), axis=0)
            book = cls(Code(len(places)), low, step, places, odds)
        return replace(book, code=Code.learn(book.symbols(some), book.code.levels))

    @cached_property
    def points(self) -> np.ndarray:
        """Levels x width."""
        places = np.arange(self.code.levels)[:, None] if self.places is None else self.places
        return self.low + self.step * places.astype(float)

    @property
    def width(self) -> int:
        return 1 if self.places is None else self.places.shape[1]

    @property
    def bits(self) -> float:
        """The most that a row takes."""
        return self.code.bits

    def symbols(self, values: ArrayLike) -> np.ndarray:
        """The number of the point nearest to each row."""
        rows = np.asarray(values, float).reshape(-1, self.width)
        if self.places is None:
            return np.rint((rows[:, 0] - self.low) / self.step).clip(0, self.code.levels - 1).astype(np.int64)
        return _nearest(self.as_compared(rows), self._compared_points)

    def as_compared(self, rows: np.ndarray) -> np.ndarray:
        return _softened(rows, self.temperature) if self.odds else rows

    @cached_property
    def _compared_points(self) -> np.ndarray:
        return self.as_compared(self.points)

    @cached_property
    def temperature(self) -> float:
        return _temperature(self.points)

    def rounded(self, values: ArrayLike) -> np.ndarray:
        """The rows as they will arrive."""
        return self.points[self.symbols(values)]

    def size(self, count: int) -> int:
        return self.code.size(count // self.width)

    def encode(self, values: np.ndarray) -> bytes:
        return self.code.encode(self.symbols(values))

    def decode(self, data: bytes) -> np.ndarray:
        return self.points[self.code.decode(data)].ravel()

    def to_bytes(self) -> bytes:
        """The codebook itself, for the other end."""
        code, places = self.code.to_bytes(), b"" if self.places is None else self.places.tobytes()
        return _GRID.pack(self.low, self.step) + entropy.varint(2 * len(code) + self.odds) + code + places

    @classmethod
    def from_bytes(cls, data: bytes | np.ndarray) -> "Codebook":
        head, at = entropy.read_varint(data := bytes(data), _GRID.size)
        length, odds = divmod(head, 2)
        code, places = Code.from_bytes(data[at : at + length]), np.frombuffer(data[at + length :], np.uint8)
        low, step = _GRID.unpack_from(data)
        return cls(
            code, low, step, places.reshape(code.levels, -1).copy() if places.size else None, bool(odds)
        )

    @staticmethod
    def most_bytes(levels: int, width: int) -> int:
        """The longest that `to_bytes` can be, after `learn` with so many levels."""
        placed = min(levels, MOST_PLACED) if width == 1 else levels * width
        return _GRID.size + 5 + min(levels, MOST_COUNTED) + placed


def _as_sent(low: float, step: float, whole: bool) -> tuple[float, float]:
    if whole:
        low, step = round(low), math.ceil(step)
    low, step = _GRID.unpack(_GRID.pack(*np.clip([low, step], -1e38, 1e38)))
    return low, step or 1.0


def _evenly_spaced(rows: np.ndarray, levels: int, whole: bool) -> Codebook:
    """Steps over the range that loses least. Fine steps reach past the rows, since new ones may lie there."""
    least, most = rows.min(), rows.max()
    levels = min(levels, int(most - least) + 1) if whole else levels
    spare = 0 if whole else (most - least) * min(levels / 1024, 0.5)
    ranges = np.vstack([[least - spare, most + spare], np.quantile(rows, [[0.001, 0.999], [0.01, 0.99]])])
    books = [
        Codebook(Code(levels), *_as_sent(low, (high - low) / (levels - 1), whole)) for low, high in ranges
    ]
    return min(books, key=lambda book: np.square(book.rounded(rows) - rows).sum())


def _temperature(odds: np.ndarray) -> float:
    return 2 * float(odds.std(axis=1).mean()) or 1.0


def _softened(odds: np.ndarray, temperature: float) -> np.ndarray:
    """Probabilities, flattened so that the runners-up count too, since another agent may favour them."""
    shares = np.exp((odds - odds.max(axis=1, keepdims=True)) / temperature)
    return shares / shares.cumsum(axis=1)[:, -1:]


def _means(values: np.ndarray, count: int, odds: bool) -> np.ndarray:
    """Lloyd's k-means. It starts from rows drawn by their squared distance from earlier ones."""
    rows = _softened(values, _temperature(values)) if odds else values
    random, points = np.random.default_rng(0), np.empty((count, rows.shape[1]))
    distances = np.square(rows - rows.mean(axis=0)).sum(axis=1) + rows.var(axis=0).sum()
    for point in points:
        reach = distances.cumsum()
        point[:] = rows[reach.searchsorted(random.random() * reach[-1])]
        distances = np.minimum(distances, np.square(rows - point).sum(axis=1))
    nearest = np.zeros(0, int)
    for _ in range(40 if rows.shape[1] == 1 else 10):
        points = points[np.lexsort(points.T)]
        before, nearest = nearest, _nearest(rows, points)
        if np.array_equal(before, nearest):
            break
        points = _centres(nearest, rows)
    return _centres(nearest, values)


def _centres(cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of the cells that have any rows."""
    counts = np.bincount(cells)
    sums = np.column_stack([np.bincount(cells, column) for column in rows.T])
    return sums[counts > 0] / counts[counts > 0, None]


def _nearest(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Single values must be in order. No matrix product, whose last bit would depend on the batch."""
    if points.shape[1] == 1:
        return ((points[1:, 0] + points[:-1, 0]) / 2).searchsorted(rows[:, 0])
    from scipy.spatial.distance import cdist

    parts = np.array_split(rows, 1 + len(rows) * len(points) // 2**22)
    return np.concatenate([cdist(part, points, "sqeuclidean").argmin(axis=1) for part in parts])


@stored_as("coding")
@dataclass(frozen=True, eq=False)
class Coding(Codec):
    """How an agent answers under a budget: a codebook for each run of its outputs' columns, in order."""

    books: list[Codebook]

    @property
    def width(self) -> int:
        return sum(book.width for book in self.books)

    @property
    def levels(self) -> list[int]:
        return [book.code.levels for book in self.books]

    def symbols(self, outputs: np.ndarray) -> np.ndarray:
        """Rows x books."""
        stops = np.cumsum([book.width for book in self.books])[:-1]
        parts = np.hsplit(outputs.reshape(-1, self.width), stops)
        return np.column_stack([book.symbols(part) for book, part in zip(self.books, parts, strict=True)])

    def values(self, symbols: np.ndarray) -> np.ndarray:
        return np.hstack([book.points[column] for book, column in zip(self.books, symbols.T, strict=True)])

    def rounded(self, outputs: np.ndarray) -> np.ndarray:
        return self.values(self.symbols(outputs))

    def size(self, count: int) -> int:
        return sum(self.books[j].code.size(count // self.width) + 4 for j in self._told)

    def encode(self, values: np.ndarray) -> bytes:
        symbols = self.symbols(values)
        if len(symbols) == 1:
            return self._as_number(symbols[0].tolist()).to_bytes(self._row_bytes)
        parts = [self.books[j].code.encode(symbols[:, j]) for j in self._told]
        return joined(parts) if len(symbols) else b""

    def decode(self, data: bytes) -> np.ndarray:
        if not data:
            return np.empty(0)
        if len(data) == self._row_bytes:
            return self.values(np.array([self._as_symbols(int.from_bytes(data))])).ravel()
        parts = zip(self._told, parted(data, len(self._told)), strict=True)
        told = np.column_stack([self.books[j].code.decode(part) for j, part in parts])
        symbols = np.zeros((len(told), len(self.books)), np.int64)
        symbols[:, self._told] = told
        return self.values(symbols).ravel()

    def to_bytes(self) -> bytes:
        return entropy.varint(len(self.books)) + joined([book.to_bytes() for book in self.books])

    @classmethod
    def from_bytes(cls, data: bytes | np.ndarray) -> "Coding":
        count, at = entropy.read_varint(data := bytes(data), 0)
        return cls([Codebook.from_bytes(part) for part in parted(data[at:], count)])

    @cached_property
    def _row_bytes(self) -> int:
        """A single row is one number in mixed radix. Several take over two bytes a book, so are longer."""
        return max(1, ((math.prod(self.levels) - 1).bit_length() + 7) // 8)

    def _as_number(self, symbols: list[int]) -> int:
        number = 0
        for symbol, levels in zip(symbols[::-1], self.levels[::-1], strict=True):
            number = number * levels + symbol
        return number

    def _as_symbols(self, number: int) -> list[int]:
        symbols = []
        for levels in self.levels:
            number, symbol = divmod(number, levels)
            symbols.append(symbol)
        return symbols

    @cached_property
    def _told(self) -> list[int]:
        """A book of one point has nothing to tell, though some book must tell how many rows there are."""
        return [j for j, levels in enumerate(self.levels) if levels > 1] or [0]


def joined(parts: list[bytes]) -> bytes:
    """Each part but the last goes after its length."""
    return b"".join(entropy.varint(len(part)) + part for part in parts[:-1]) + parts[-1]


def parted(data: bytes, count: int) -> list[bytes]:
    parts, at = [], 0
    for _ in range(count - 1):
        length, at = entropy.read_varint(data, at)
        parts.append(data[at : (at := at + length)])
    return [*parts, data[at:]]
