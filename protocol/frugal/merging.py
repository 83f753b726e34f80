"""Under a limit of bits: cells that move the chair's answer alike share a symbol.

A cell's effect is the answer that it gives in a few contexts of the other agents. The two symbols that lose
least for a bit saved are joined, whoever's they are, and the chair's answer gets bits at the same price. Bits
are entropies; a `Frame` keeps the limit on rows that are unlike the sample.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from colonnade import Code, Codebook
from colonnade.protocol.frugal import messages
from colonnade.protocol.frugal import tuning as tuned
from colonnade.protocol.frugal.cells import means, squared_distances
from colonnade.protocol.frugal.combining import Combining, Fitted
from colonnade.protocol.frugal.describing import Description
from colonnade.protocol.frugal.first_fit import mean_evidence
from colonnade.protocol.frugal.prediction import BATCH, ChairAnswer, stabilized
from colonnade.scores import probabilities

MARGIN = 0.1  # bits by which a batch's mean may pass the entropy: three standard errors


def _information(shares: np.ndarray) -> np.ndarray:
    return np.asarray(-shares * np.log2(shares + 1e-100))


def bits_of(shares: np.ndarray, rows: int, margin: float = MARGIN) -> float:
    """That a sender needs, with its headers, for symbols of these shares among so many rows."""
    unseen = (
        (len(shares) - 1) / rows / np.log(2)
    )  # new rows cost more than those that a code was learned from
    coarsest = 8 * (len(shares) + 8) / BATCH  # a frame of one symbol, with frequencies of its own
    return messages.HEADER_BITS + max(float(_information(shares).sum()) + unseen + margin, coarsest)


class Merges:
    """One agent's symbols, as they are joined."""

    def __init__(self, effects: np.ndarray, shares: np.ndarray, rows: int) -> None:
        self.effects, self.shares, self.rows, self.into = effects, shares, rows, np.arange(len(shares))
        self._price()

    @property
    def bits(self) -> float:
        """An agent with one symbol is not asked."""
        return bits_of(self.shares, self.rows) if len(self.shares) > 1 else 0.0

    def join(self, price: float) -> None:
        """The cheapest two symbols, and any other two that are each other's cheapest at this price."""
        own = np.arange(len(self.shares))
        joined = (self._partner[self._partner] == own) & (self._partner < own) & (self._prices <= price)
        joined = joined if joined.any() else own == self._prices.argmin()
        into = np.unique(np.where(joined, self._partner, own), return_inverse=True)[1]
        self.effects, self.shares = means(into, self.effects, self.shares), np.bincount(into, self.shares)
        self.into = into[self.into]
        self._price()

    def _price(self) -> None:
        shares, distances = self.shares, squared_distances(self.effects)
        both = shares[:, None] + shares
        saved = _information(shares)[:, None] + _information(shares) - _information(both)
        prices = distances.clip(0) * np.outer(shares, shares) / both / (saved + 1e-100)
        np.fill_diagonal(prices, np.inf)
        self._partner, self._prices = prices.argmin(axis=1), prices.min(axis=1)
        self.price = float(self._prices.min())


class Rounding(NamedTuple):
    """A codebook for the chair's answer."""

    book: Codebook
    bits: float
    least_bits: float  # without the margin
    loss: float


def _even_steps(values: np.ndarray) -> Iterator[Codebook]:
    """Ever finer. Once they are entropy-coded, even steps lose least."""
    for levels in np.unique(np.geomspace(2, tuned.MOST_SYMBOLS, 24).astype(int)).tolist():
        step = np.ptp(values) / levels + 1e-9
        yield Codebook(Code(levels), values.min() + step / 2, step)


def _lattices(shares: np.ndarray) -> Iterator[Codebook]:
    """Ever finer: several classes' probabilities are rounded to wholes, halves, thirds and so on.

    The commonest results are the points. Most of their coordinates are 0, so they are short to send.
    """
    found, grid = [], min(max(int(4 * np.sqrt(shares.shape[1])), 16), 255)
    for parts in (1, 2, 3, 5, 8, 12, 20):
        points = np.rint(parts * shares).astype(np.uint8)
        points[np.arange(len(points)), shares.argmax(axis=1)] |= ~points.any(axis=1)
        cells = np.unique(points, axis=0, return_inverse=True)[1].ravel()
        found.append(means(cells, shares)[np.argsort(-np.bincount(cells), kind="stable")])
    sizes = np.r_[np.geomspace(2, tuned.MOST_SYMBOLS, 14).astype(int), len(found[0])]
    for levels in np.unique(sizes.clip(2, tuned.MOST_SYMBOLS)):
        common = next((each for each in found if len(each) >= levels), found[-1])[:levels]
        places = np.unique(np.rint(grid * np.sqrt(common)).astype(np.uint8), axis=0)
        yield Codebook(Code(len(places)), 0.0, 1 / grid, places)


def roundings(combining: Combining, fitted: Fitted, room: int) -> list[Rounding]:
    """Of several sizes, each of which travels in so many bytes."""
    logistic, drawn = combining.goal.logistic, combining.sample.drawn(len(fitted.scores))
    even, exact, found = stabilized(fitted.scores, logistic), fitted.weights.finish(fitted.scores), []
    for book in _even_steps(even) if even.shape[1] == 1 else _lattices(exact[: tuned.TREE_ROWS]):
        if messages.book_bytes(book) > room:
            break
        book = Codebook.from_bytes(book.to_bytes())
        symbols, levels = book.symbols(even), book.code.levels
        book = replace(book, code=Code.learn(symbols, levels, drawn))
        lost = np.square(ChairAnswer.by(book, logistic).meaning(symbols[:, None]) - exact).sum(axis=1)
        shares = np.bincount(symbols, drawn, levels) / drawn.sum()
        found.append(
            Rounding(
                book,
                bits_of(shares, len(drawn)),
                bits_of(shares, len(drawn), 0),
                float(np.average(lost, weights=drawn)),
            )
        )
    return found


def merged(
    combining: Combining,
    held: list[Description],
    fitted: Fitted,
    bits: float,
    most: int,
    answers: list[Rounding],
) -> dict[int, Merges]:
    """By place, for the agents that are still asked. With one of the `answers`, they fit these bits."""
    drawn, paths = combining.sample.drawn(len(fitted.scores)), dict[int, Merges]()
    for place, each in enumerate(held):
        if each.rank != combining.me.rank:
            shares = np.bincount(each.symbols, drawn) / drawn.sum()
            paths[place] = path = Merges(_effects(combining, held, fitted, place), shares, len(drawn))
            while len(path.shares) > most:
                path.join(path.price * (2 if len(path.shares) > 2 * most else 1))
    price = 0.0
    while paths := {place: path for place, path in paths.items() if path.bits}:
        answer = min(answers, key=lambda each: each.loss + price * each.bits).bits if answers else 0
        if (excess := sum(path.bits for path in paths.values()) + answer - bits) <= 0:
            break
        cheapest = min(paths.values(), key=lambda path: path.price)
        price = max(price, cheapest.price)
        cheapest.join(1.5 * price * (excess > 1))
    return paths


def joined(each: Description, into: np.ndarray, drawn: np.ndarray) -> Description:
    sizes = np.bincount(each.symbols, drawn)
    return Description(
        each.rank, into[each.symbols], mean_evidence(into, each.table, sizes), means(into, each.boxes, sizes)
    )


def _effects(combining: Combining, held: list[Description], fitted: Fitted, place: int) -> np.ndarray:
    """Symbols x values, so that a squared distance is the mean one between two symbols' answers."""
    me, drawn, count = combining.me, combining.sample.drawn(len(fitted.scores)), len(held[place].table)
    tries = tuned.CONTEXTS * min(me.width, 4)
    odds = drawn / drawn.sum()
    if me.classes:  # where the others are sure, no symbol moves the answer
        rest = probabilities(fitted.scores - fitted.weights.weights[place] * held[place].values)
        odds = odds * ((rest * (1 - rest)).sum(axis=1) + 1e-4)
        odds /= odds.sum()
    chosen = me.random("contexts").choice(len(drawn), tries, p=odds)
    contexts = np.tile(chosen, count)
    symbols = [each.symbols[contexts] for each in held]
    symbols[place] = np.arange(count).repeat(tries)
    values = [each.table[own] for each, own in zip(held, symbols, strict=True)]
    scores = fitted.weights.total(dict(enumerate(values)))
    if fitted.corrections:
        scores = scores + fitted.corrections.of(
            me, symbols, [*values, scores], combining.sample.rows[contexts]
        )
    counted = np.sqrt((drawn / drawn.sum() / odds)[contexts, None] / tries)
    return (fitted.weights.finish(scores) * counted).reshape(count, -1)
