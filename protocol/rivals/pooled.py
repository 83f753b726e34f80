"""The baseline that breaks the premise: agents ship their columns, and one central model is trained.

Without a budget, or with one that has room, every row travels: numbers in the run's codec, and categories
exactly. Otherwise each column is cut at its quantiles into a few entropy-coded levels, and rows travel until
the budget is spent. The cuts stay with the agent, which answers with the same levels at prediction.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from colonnade import (
    FUSION,
    Agent,
    Codec,
    Coded,
    Combiner,
    Fusion,
    InputError,
    Integers,
    Kind,
    Model,
    Protocol,
    Rounded,
    stored_as,
)
from colonnade.migrations import former_class
from colonnade.protocol.rivals.coding import briefly
from colonnade.scores import probabilities

FEW_ROWS = 10  # a category's mean label is shrunk as if so many rows had the overall mean
OFFER = Kind("width", "up", "control")
REQUEST = Kind("request", "down", "control")  # bits (0 for values), and up to which row
COLUMNS = Kind("attributes", "up", "attributes")
ROW_ORDER = 3  # the random stream for the order in which rows travel
LEAST_SAMPLE = 8  # rows
ROWS_A_LEVEL = 16  # with fewer, further rows are worth more than finer levels
FOLDS = 5
LEAST_BITS, TRIAL_BITS, MOST_BITS = 2, 4, 8
INDICATORS = 100  # of a text column, for a learner that needs them, as an agent's has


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


class Offer(NamedTuple):
    """What an agent has to ship."""

    columns: int
    percent: int  # of their nominal size that its levels take once entropy-coded
    texts: int = 0  # columns of categories
    categories: int = 0  # the most in any of them


class ColumnSample(NamedTuple):
    """What has come."""

    rows: np.ndarray
    columns: Coded
    blocks: list[np.ndarray]  # the same values, by agent
    beside: list[np.ndarray]  # by agent


class Pooled(Protocol):
    bits: int | None = None  # of a column's levels where the budget binds; by default chosen to suit it

    kinds = (OFFER, REQUEST, COLUMNS)
    keeps_budget = True
    reads_labels = False
    reference: ClassVar[str | None] = "pooled"

    def __post_init__(self) -> None:
        if self.bits is not None and not 1 <= self.bits <= MOST_BITS:
            raise InputError(f"the setting 'bits' must be from 1 to {MOST_BITS}, not {self.bits}")

    async def agent(self, me: Agent) -> Model:
        order, start, packing = me.random(ROW_ORDER).permutation(me.n), 0, Packing.exact(me)
        offer = _offer(me, packing)
        me.send(FUSION, OFFER, offer if offer.texts else offer[:2])
        while (request := await me.receive(FUSION, REQUEST)).size:
            bits, stop = request.tolist()
            if bits and not start:
                packing = Packing.coarse(me, 2**bits)
            rows, start = order[start:stop], stop
            values = packing.predict_coded(me.coded.take(rows))
            for columns, codec in _frames(me, offer, bits):
                me.send(FUSION, COLUMNS, values[:, columns], rows, codec=codec)
            self._send_beside(me, rows, bits)
        model = Model.of(packing, offer.columns)
        return model.rounded(1) if packing.cut else briefly(me, model)

    async def fusion(self, me: Fusion) -> Combiner:
        sample = await self._collect(me)
        rows, features = sample.rows, sample.columns
        me.hold_outputs(sample.blocks)
        if me.stops_early:
            folds = me.folds(rows, FOLDS)
            model, held_out = me.cross_fit(
                me.labels[rows], rows, features=features, classify=True, folds=folds, stop_early=True
            )
            me.calibrate(rows, probabilities(held_out) if me.classes else held_out)
        else:
            model = me.fit(me.labels[rows], rows, features=features, classify=True)
        stops = np.cumsum([block.shape[1] for block in sample.blocks])
        medians = np.split(np.where(features.widths, 0, np.median(features.values, axis=0)), stops[:-1])
        return Central(model.replying("probabilities") if me.classes else model, medians, features.widths)

    async def _collect(self, me: Fusion) -> ColumnSample:
        offers = {agent: Offer(*(await me.receive(agent, OFFER)).tolist()) for agent in me.agents}
        columns, least = sum(offer.columns for offer in offers.values()), min(LEAST_SAMPLE, me.n)
        # A request, its answer's header and rounding, and the request that ends it all.
        overhead = len(offers) * (me.size(REQUEST, 2) + me.size(COLUMNS, 0) + 1 + me.size(REQUEST, 0))

        def cost(rows: int, bits: int, entropy_coded: bool = False) -> int:
            counted = sum(o.columns * o.percent / 100 for o in offers.values()) if entropy_coded else columns
            return (
                overhead
                + math.ceil(counted * rows * bits / 8)
                + len(offers) * self._size_beside(me, rows, bits)
            )

        def worth_its_rows(bits: int) -> bool:
            return max(cost(least, bits), cost(min(me.n, ROWS_A_LEVEL * 2**bits), bits, True)) <= me.left

        me.require(cost(least, self.bits or LEAST_BITS))
        fits = cost(me.n, 0) + sum(_whole_size(me, offer) for offer in offers.values()) <= me.left
        finest = max(filter(worth_its_rows, range(LEAST_BITS, MOST_BITS + 1)), default=LEAST_BITS)
        bits, start = 0 if fits else self.bits or finest, 0
        blocks, beside = ({agent: list[np.ndarray]() for agent in offers} for _ in range(2))
        while start < me.n:
            # Entropy coding leaves room for further rows, but each lot must fit without it.
            more = bisect_right(range(1, me.n - start + 1), me.left, key=lambda rows: cost(rows, bits))
            if more < min(LEAST_SAMPLE, me.n - start):
                me.status = "budget"
                break
            me.send(me.agents, REQUEST, [bits, start := start + more])
            for agent, offer in offers.items():
                frames = [await me.receive(agent, COLUMNS, codec) for _, codec in _frames(me, offer, bits)]
                blocks[agent].append(np.hstack([frame.reshape(more, -1) for frame in frames], dtype=float))
                beside[agent].append(await self._receive_beside(me, agent, bits))
        me.send(me.agents, REQUEST, [])
        me.facts |= {"rows_shipped": start, "bits": bits or None}
        X = np.hstack([np.vstack(lots) for lots in blocks.values()])
        return ColumnSample(
            me.random(ROW_ORDER).permutation(me.n)[:start],
            Coded(X, _widths(me, X, offers, bits)),
            np.hsplit(X, np.cumsum([offer.columns for offer in offers.values()])[:-1]),
            [np.concatenate(lots) for lots in beside.values()],
        )

    # The rest says what travels beside each lot of rows: here nothing, and in `hybrid` the agents' outputs.

    def _send_beside(self, me: Agent, rows: np.ndarray, bits: int) -> None:
        pass

    async def _receive_beside(self, me: Fusion, agent: int, bits: int) -> np.ndarray:
        return np.empty(0)

    def _size_beside(self, me: Fusion, rows: int, bits: int) -> int:
        return 0


def _offer(me: Agent, exact: Packing) -> Offer:
    levels = Packing.coarse(me, 2**TRIAL_BITS).predict_coded(me.coded).astype(int)
    shares = np.concatenate([np.unique(column, return_counts=True)[1] for column in levels.T]) / me.n
    percent = int(np.ceil(100 * (-shares @ np.log2(shares)) / levels.shape[1] / TRIAL_BITS))
    categories = [len(table) for table, width in zip(exact.tables, exact.widths, strict=True) if width]
    return Offer(len(exact.widths), max(percent, 1), exact.texts, max(categories, default=0))


def _frames(me: Agent | Fusion, offer: Offer, bits: int) -> list[tuple[slice, Codec]]:
    """Which of an agent's columns travel together, and how."""
    if bits:
        return [(slice(0, offer.columns), Levels(2**bits, offer.columns))]
    numbers = offer.columns - offer.texts
    frames = [
        (slice(0, numbers), me.codec),
        (slice(numbers, offer.columns), Levels(offer.categories, offer.texts)),
    ]
    return [(columns, codec) for columns, codec in frames if columns.stop > columns.start]


def _whole_size(me: Fusion, offer: Offer) -> int:
    return sum(
        me.size(COLUMNS, me.n * (part.stop - part.start), codec) for part, codec in _frames(me, offer, 0)
    )


def _widths(me: Fusion, X: np.ndarray, offers: dict[int, Offer], bits: int) -> tuple[int, ...]:
    """As in `Coded`, for the columns that came."""
    text: list[bool] = []
    for agent, offer in offers.items():
        texts = 0 if bits and ranks_categories(me, agent) else offer.texts
        text += [False] * (offer.columns - texts) + [True] * texts
    return tuple(
        min(int(most) + 1, INDICATORS) * each for most, each in zip(X.max(axis=0), text, strict=True)
    )


__getattr__ = former_class  # earlier releases stored classes from here
