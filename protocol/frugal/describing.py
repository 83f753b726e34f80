"""An agent's description of its rows, and the chair's copy of it.

A row is a cell of a small tree, and a step from that cell's mean to the row's output. The tree explains the
outputs and, a little, the columns, which may matter only beside another agent's. Several classes have no
steps. But where their outputs matter more than a tree can tell, the steps are clusters of those, and the tree
stays small and has no means.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from colonnade import Agent, Code, Codebook, Fusion, Grouped, Integers, Stepped
from colonnade.protocol.frugal import messages
from colonnade.protocol.frugal import tuning as tuned
from colonnade.protocol.frugal.cells import (
    Centres,
    ColumnTree,
    Ranks,
    as_numbers,
    boxes_of,
    category_places,
    grow,
    means,
)
from colonnade.protocol.frugal.first_fit import FirstFit, evidence, mean_evidence
from colonnade.protocol.frugal.labels import RowSample
from colonnade.protocol.frugal.prediction import AgentModel, AgentSignal, Frame, Symbol, fine_step, stabilized


class OwnRows:
    """An agent's outputs and columns on the sample, and how much each column matters to those outputs."""

    def __init__(self, me: Agent, sample: RowSample, fit: FirstFit) -> None:
        scores = fit.held_out[sample.places]
        if len(unlabelled := sample.rows[len(scores) :]):
            scores = np.vstack([scores, me.outputs(fit.model, unlabelled)])
        self.outputs, self.values = evidence(scores, fit.prior), me.coded.values[sample.rows]
        even = stabilized(self.outputs[: tuned.TREE_ROWS], me.width > 1)
        self.target = (
            (even - even.mean(axis=0)) / np.sqrt(even.var(axis=0).sum() + 1e-100) * bool(fit.strength)
        )
        line = self.target @ np.linalg.eigh(self.target.T @ self.target)[1][:, -1]
        grown = self.values[: len(line)]
        texts = zip(grown.T, me.coded.widths, strict=True)
        self.places = [category_places(column, line) if text else np.empty(0) for column, text in texts]
        self.X, gains = as_numbers(grown, self.places), np.zeros(len(self.places))
        for cut in grow(self.X[: tuned.JUDGED_ROWS], self.target[: tuned.JUDGED_ROWS], tuned.LEAVES)[0]:
            gains[cut.column] += cut.gain
        worth = (np.sqrt(gains / (gains.sum() + 1e-100)) + 0.1) * (np.ptp(self.X, axis=0) > 0)
        columns = np.argsort(-worth, kind="stable")[: min(tuned.MOST_COLUMNS, np.count_nonzero(worth))]
        self.ranks, self.worth = Ranks.learn(self.X, columns, self.places), worth[columns]

    def tree(self, leaves: int) -> ColumnTree:
        ranks, columns = self.ranks.of(self.values[: len(self.X)]), self.ranks.columns
        spread = ranks / (ranks.std(axis=0) + 1e-9) * np.sqrt(tuned.SPREAD * self.worth / self.worth.sum())
        cuts, children = grow(self.X[:, columns], np.hstack([self.target, spread]), leaves)
        places = [own if column in columns else own[:0] for column, own in enumerate(self.places)]
        thresholds = np.array([cut.threshold for cut in cuts])
        return ColumnTree(places, columns[[cut.column for cut in cuts]], thresholds, children)


@dataclass(frozen=True, eq=False)
class Description:
    """A symbol for each row of the sample, and what each symbol stands for."""

    rank: int
    symbols: np.ndarray
    table: np.ndarray  # the output
    boxes: np.ndarray

    @property
    def values(self) -> np.ndarray:
        return self.table[self.symbols]


class Offer(NamedTuple):
    """What both ends hold of a description before any row has travelled."""

    boxes: np.ndarray  # by cell
    table: np.ndarray  # by cell
    steps: np.ndarray
    row_bytes: float = 0.0
    pairs: int = 0  # of a cell and a step, that any row has

    @classmethod
    def of(
        cls, boxes: np.ndarray, values: np.ndarray, clustered: bool, row_bytes: float = 0, pairs: int = 0
    ) -> "Offer":
        """`values` are the cells' means, unless it is `clustered`, and then the steps."""
        nothing = np.zeros((len(boxes), values.shape[1]))
        table, steps = (nothing, values) if clustered else np.split(values, [len(boxes)])
        steps = steps if len(steps) else nothing[:1]
        if not clustered:  # most rows take no step, so its rounding would shift them all
            steps = steps - steps[abs(steps).sum(axis=1).argmin()]
        return cls(boxes, table, steps, row_bytes, pairs)

    @classmethod
    async def receive(cls, me: Agent | Fusion, rank: int) -> "Offer":
        values = _in_order(me, await me.receive(rank, messages.TABLE, Stepped()))
        pairs, rate, clustered = messages.read(await me.receive(rank, messages.OFFER), 3)
        boxes = np.empty((1, 0))
        if len(columns := await me.receive(rank, messages.CUT_COLUMNS)):
            codec = _ranks_codec(columns)
            boxes = boxes_of(columns, await me.receive(rank, messages.CUT_RANKS, codec), codec.levels)
        return cls.of(boxes, values, bool(clustered), rate / messages.PARTS, pairs)

    def codecs(self, sample: RowSample) -> list[Grouped]:
        """For the cells and for the steps. Of one that has a single level, nothing travels."""
        return [Grouped(len(levels), sample.groups) for levels in (self.boxes, self.steps)]

    def size(self, sample: RowSample, rows: np.ndarray) -> int:
        """`rows` holds the cells above the steps."""
        pairs = zip(self.codecs(sample), rows, strict=True)
        return sum(len(codec.encode(own)) for codec, own in pairs if codec.levels > 1)

    async def receive_rows(self, me: Agent | Fusion, rank: int, sample: RowSample) -> np.ndarray:
        parts = [
            await me.receive(rank, kind, codec) if codec.levels > 1 else np.zeros(1)
            for kind, codec in zip((messages.CELLS, messages.STEPS), self.codecs(sample), strict=True)
        ]
        return np.array(np.broadcast_arrays(*parts), int)

    def described(self, rank: int, rows: np.ndarray) -> tuple[Description, np.ndarray]:
        """With a symbol for each pair that these rows have. Also returns each symbol's cell."""
        pairs, symbols = np.unique(rows[0] * len(self.steps) + rows[1], return_inverse=True)
        cells, steps = np.divmod(pairs, len(self.steps))
        return Description(rank, symbols, self.table[cells] + self.steps[steps], self.boxes[cells]), cells


def _table_order(me: Agent | Fusion, size: int) -> np.ndarray:
    """Cells in their own order drift, which misleads the adaptive coder."""
    return me.random("table order").permutation(size)


def _in_order(me: Agent | Fusion, shuffled: np.ndarray) -> np.ndarray:
    return shuffled[_table_order(me, len(shuffled)).argsort()].reshape(-1, me.width)


def _ranks_codec(columns: np.ndarray) -> Grouped:
    return Grouped(int(np.clip(len(columns), 16, tuned.MOST_LEAVES)), columns[columns > 0] - 1)


def _table(
    me: Agent, own: OwnRows, sample: RowSample, fit: FirstFit, leaves: int, coded: bool, room: float
) -> tuple[ColumnTree, np.ndarray, bool]:
    """The tree, the values of an `Offer`, and whether those are clusters."""
    outputs, is_read = own.outputs, me.width <= tuned.MOST_CLASSES
    wide, crowded = len(own.worth) > tuned.FEW_COLUMNS, len(me.agents) > tuned.MOST_READ
    if me.width > 1 and (not is_read or (coded and (wide or crowded))):
        even = stabilized(outputs, True)
        clusters = Codebook.learn(even, min(leaves, tuned.MOST_SYMBOLS)).symbols(even)
        centres = mean_evidence(np.unique(clusters, return_inverse=True)[1], outputs)
        return own.tree(1 + is_read * leaves // tuned.ROWS_A_LEAF), centres, True
    # Among many agents rows are dear, and a few boxes say little of many columns. The steps then do the work.
    tree = own.tree(
        1 + leaves // 4 if wide and crowded and me.width == 1 and leaves <= tuned.LEAVES else leaves
    )
    cells, final = tree.cells(own.values), evidence(me.outputs(fit.model, sample.rows), fit.prior)
    # Where cells are a true copy of the model, its own outputs serve, and are free of the folds' differences.
    outputs = final if (final - means(cells, final)[cells]).var() < 0.01 * final.var() else outputs
    table = mean_evidence(cells, outputs)
    if me.width > 1:
        return tree, table, False
    step = tuned.STEP * np.sqrt(4 if me.classes else max(1 - fit.strength, 0.01))
    step *= 1 if coded else np.clip(np.sqrt(tuned.AMPLE / room), 0.25, 1)
    taken = np.rint((outputs - table[cells]) / step).clip(-(leaves // 2), leaves // 2)
    return tree, np.vstack([table, step * np.unique(taken)[:, None]]), False


async def describe(
    me: Agent, sample: RowSample, fit: FirstFit, chair: int, room: float, coded: bool
) -> AgentModel:
    """An agent's side of the exchange. It has about so many bytes."""
    own = OwnRows(me, sample, fit)
    leaves = messages.leaves_for(room, me.n, me.width, coded)
    tree, values, clustered = _table(me, own, sample, fit, leaves, coded, room)
    shuffled = values.ravel()[_table_order(me, values.size)]
    values = _in_order(
        me, me.send(chair, messages.TABLE, shuffled, codec=messages.table_codec(values, leaves))
    )
    offer = Offer.of(np.empty((len(tree.columns) + 1, 0)), values, clustered)
    output = AgentSignal(fit.model, fit.prior)
    symbol = Symbol(output, tree, offer.table, Centres(stabilized(offer.steps, me.width > 1)))
    rows = np.array(symbol.parts(own.values, own.outputs))
    pairs = len(offer.described(me.rank, rows)[1])
    likely = rows[:, : int(min(8 * room / np.log2(pairs + 1), len(sample.rows)))]
    rate = messages.PARTS * offer.size(sample, likely) / likely.shape[1] + 1 if np.isfinite(room) else 0
    me.send(chair, messages.OFFER, messages.words(pairs, rate, clustered))
    columns, ranks = tree.shape(
        own.X, (codec := _ranks_codec(np.ones(2 * len(tree.columns) + 1, int))).levels
    )
    me.send(
        chair,
        messages.CUT_COLUMNS,
        columns[: len(ranks) and None],
        codec=Integers(int(columns.max()) + 1, True),
    )
    if len(ranks):
        me.send(chair, messages.CUT_RANKS, ranks, codec=_ranks_codec(columns))

    order, words = await me.receive_any(chair, [messages.ROWS, messages.VERDICT])
    if order == messages.ROWS:
        count, most = messages.read(words, 2)
        while most and count > 1 and (size := offer.size(sample, rows[:, :count])) > most:
            count = max(int(0.99 * count * most / size), 1)
        for kind, codec, part in zip(
            (messages.CELLS, messages.STEPS), offer.codecs(sample), rows, strict=True
        ):
            if codec.levels > 1:
                me.send(chair, kind, part[:count], sample.rows[:count], codec)
        words = await me.receive(chair, messages.VERDICT)

    wanted, count, bits, direct_bits = messages.read(words, 4)
    model = AgentModel(
        [output], Frame(me.width, fine_step(fit.strength, me.width)), chair, fusion_chairs=not chair
    )
    if not wanted:
        return replace(model, signals=[], asked=False)
    if not coded:
        cell = replace(output, tree=tree, into=model.frame.step * np.arange(len(offer.table)))
        return (
            model
            if wanted == 1
            else replace(model, signals=[output, cell], frame=replace(model.frame, width=me.width + 1))
        )
    listed, cells = offer.described(me.rank, rows[:, :count])
    merged = await me.receive(chair, messages.SYMBOLS)
    code = Code.learn(merged[listed.symbols], merged.max() + 1, sample.drawn(count))
    frame = Frame.of_code(code, bits / messages.PARTS, means(merged, listed.table))
    symbol = replace(symbol, into=merged[_nearest_listed(offer, listed, cells)])
    return replace(model, signals=[symbol], frame=frame, direct_bits=direct_bits / messages.PARTS)


def _nearest_listed(offer: Offer, listed: Description, cells: np.ndarray) -> np.ndarray:
    """For every pair, one that the sample had: of the nearest output, and best of the same cell."""
    nearest, spread = [], listed.table.var(axis=0).sum() + 1e-100
    for cell, mean in enumerate(offer.table):
        distances = np.square((mean + offer.steps)[:, None] - listed.table).sum(axis=2) / spread
        nearest.append((distances + (cells != cell) + abs(cells - cell) / len(offer.table)).argmin(axis=1))
    return np.concatenate(nearest)
