"""The baseline that breaks the premise: agents ship their columns, and one central model is trained.

Without a budget, or with one that has room, every row travels: numbers in the run's codec, and categories
exactly. Otherwise each column is cut at its quantiles into a few entropy-coded levels, and rows travel until
the budget is spent. The cuts stay with the agent, which answers with the same levels at prediction.
"""

from typing import NamedTuple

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
)
from colonnade.protocol.rivals.pooled_parts import Central, Packing, ranks_categories
from colonnade.protocol.rivals.pooled_parts import Shipment as Shipment  # where format 1's pickles find it

OFFER = Kind("width", "up", "control")
REQUEST = Kind("request", "down", "control")  # bits (0 for values), and up to which row
COLUMNS = Kind("attributes", "up", "attributes")

ROW_ORDER = 3  # the random stream for the order in which rows travel
LEAST_SAMPLE = 8  # rows
ROWS_A_LEVEL = 16  # with fewer, further rows are worth more than finer levels
FOLDS = 5
LEAST_BITS, TRIAL_BITS, MOST_BITS = 2, 4, 8
INDICATORS = 100  # of a text column, for a learner that needs them, as an agent's has


class Offer(NamedTuple):
    """What an agent has to ship."""

    columns: int
    percent: int  # of their nominal size that its levels take once entropy-coded
    texts: int = 0  # columns of categories
    categories: int = 0  # the most in any of them


class Pooled(Protocol):
    bits: int | None = None  # of a column's levels where the budget binds; by default chosen to suit it

    kinds = (OFFER, REQUEST, COLUMNS)
    keeps_budget = True
    reads_labels = False
    reference = "pooled"

    def __post_init__(self) -> None:
        if self.bits is not None and not 1 <= self.bits <= MOST_BITS:
            raise InputError(f"pooled's bits must be from 1 to {MOST_BITS}, not {self.bits}")

    async def agent(self, me: Agent) -> Model:
        order, start, packing = me.random(ROW_ORDER).permutation(me.n), 0, Packing.exact(me)
        offer = _offer(me, packing)
        me.send(FUSION, OFFER, offer if offer.texts else offer[:2])
        while (request := await me.receive(FUSION, REQUEST)).size:
            bits, stop = request.tolist()
            if bits and not start:
                packing = Packing.coarse(me, 2**bits)
            rows, start = order[start:stop], stop
            values = packing.predict_coded(me.coded.take(rows)).T
            for columns, codec in _frames(me, offer, bits):
                me.send(FUSION, COLUMNS, values[columns], rows, codec=codec)
        return Model.of(packing, offer.columns)

    async def fusion(self, me: Fusion) -> Combiner:
        offers = {agent: Offer(*(await me.receive(agent, OFFER)).tolist()) for agent in me.agents}
        columns = sum(offer.columns for offer in offers.values())
        # A request, its answer's header and rounding, and the request that ends it all.
        overhead = len(offers) * (me.size(REQUEST, 2) + me.size(COLUMNS, 0) + 1 + me.size(REQUEST, 0))
        me.require(overhead + int(np.ceil(columns * min(LEAST_SAMPLE, me.n) * (self.bits or LEAST_BITS) / 8)))
        fits = overhead + sum(_whole_size(me, offer) for offer in offers.values()) <= me.left
        bits = 0 if fits else self.bits or _bits_for(8 * (me.left - overhead), me.n, list(offers.values()))
        parts, start = [], 0
        while start < me.n:
            # Entropy coding leaves room for further rows, but each lot must fit without it.
            more = int(8 * (me.left - overhead) / (bits * columns)) if bits else me.n
            if more < min(LEAST_SAMPLE, me.n - start):
                me.status = "budget"
                break
            stop = min(me.n, start + more)
            me.send(me.agents, REQUEST, [bits, stop])
            frames = [
                await me.receive(i, COLUMNS, codec)
                for i in offers
                for _, codec in _frames(me, offers[i], bits)
            ]
            parts.append(np.vstack([frame.reshape(-1, stop - start) for frame in frames], dtype=float).T)
            start = stop
        me.send(me.agents, REQUEST, [])
        me.facts |= {"rows_shipped": start, "bits": bits or None}
        return _central(me, np.vstack(parts), offers, bits)


def _offer(me: Agent, exact: Packing) -> Offer:
    levels = Packing.coarse(me, 2**TRIAL_BITS).predict_coded(me.coded).astype(int)
    shares = np.unique(levels, return_counts=True)[1] / levels.size
    percent = int(np.ceil(100 * (-shares @ np.log2(shares)) / TRIAL_BITS))
    categories = [len(table) for table, width in zip(exact.tables, exact.widths, strict=True) if width]
    return Offer(len(exact.widths), max(percent, 1), exact.texts, max(categories, default=0))


def _frames(me: Agent | Fusion, offer: Offer, bits: int) -> list[tuple[slice, Codec]]:
    """Which of an agent's columns travel together, and how."""
    if bits:
        return [(slice(0, offer.columns), Integers(2**bits, entropy=True))]
    numbers = offer.columns - offer.texts
    frames = [
        (slice(0, numbers), me.codec),
        (slice(numbers, offer.columns), Integers(offer.categories, entropy=True)),
    ]
    return [(columns, codec) for columns, codec in frames if columns.stop > columns.start]


def _whole_size(me: Fusion, offer: Offer) -> int:
    return sum(
        me.size(COLUMNS, me.n * (part.stop - part.start), codec) for part, codec in _frames(me, offer, 0)
    )


def _bits_for(room: float, rows: int, offers: list[Offer]) -> int:
    """The finest levels that are worth their rows, or that leave room for all the rows anyway."""
    columns, coded = sum(offer.columns for offer in offers), sum(o.columns * o.percent / 100 for o in offers)

    def worthwhile(bits: int) -> bool:
        shipped = room / (bits * coded)
        return room >= bits * columns * min(LEAST_SAMPLE, rows) and shipped >= min(
            rows, ROWS_A_LEVEL * 2**bits
        )

    return max(filter(worthwhile, range(LEAST_BITS, MOST_BITS + 1)), default=LEAST_BITS)


def _central(me: Fusion, X: np.ndarray, offers: dict[int, Offer], bits: int) -> Central:
    """The full-strength model of the rows that came."""
    text: list[bool] = []
    for agent, offer in offers.items():
        texts = 0 if bits and ranks_categories(me, agent) else offer.texts
        text += [False] * (offer.columns - texts) + [True] * texts
    widths = tuple(
        min(int(most) + 1, INDICATORS) * each for most, each in zip(X.max(axis=0), text, strict=True)
    )
    rows, features = me.random(ROW_ORDER).permutation(me.n)[: len(X)], Coded(X, widths)
    if me.stops_early:
        folds = me.folds(rows, FOLDS)
        model, _ = me.cross_fit(
            me.labels[rows], rows, features=features, classify=True, folds=folds, stop_early=True
        )
    else:
        model = me.fit(me.labels[rows], rows, features=features, classify=True)
    stops = np.cumsum([offer.columns for offer in offers.values()])
    medians = np.split(np.where(text, 0, np.median(X, axis=0)), stops[:-1])
    return Central(model.replying("probabilities") if me.classes else model, medians, widths)
