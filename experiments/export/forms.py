"""An agent's model in the few forms that the C code knows: lines, trees, codebooks, and a way to answer."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from colonnade.agents.corrections import CategoryEffects, TailLine
from colonnade.agents.learners import Constant, LogOdds
from colonnade.agents.learners.basis import BasisFit
from colonnade.agents.learners.lightgbm_trees import CodedFit, TreeSum
from colonnade.agents.model import Model
from colonnade.protocol.frugal.cells import Centres, ColumnTree
from colonnade.protocol.frugal.prediction import LARGEST, AgentModel, Symbol
from colonnade.protocol.predict.parts import AgentPart
from colonnade.protocol.wire import Codebook


class NoForm(Exception):
    """Why a model cannot be exported."""


class Split(NamedTuple):
    """A row goes right if it is above the threshold or, in a column of text, as its category says."""

    column: int
    threshold: float = 0.0
    listed: tuple[int, ...] = ()
    listed_go_right: bool = False


Tree = list[Split | float]  # in preorder; a number is a leaf


class Forest(NamedTuple):
    trees: list[Tree]
    direction: np.ndarray  # in which their sum moves the outputs


@dataclass(eq=False)
class Sum:
    """A model's outputs: an offset, and what each line, tail and forest adds."""

    widths: tuple[int, ...]  # of the coded columns
    offset: np.ndarray
    lines: dict[int, np.ndarray] = field(
        default_factory=dict
    )  # by column: a slope, or each category's effect
    tails: list[TailLine] = field(default_factory=list)
    forests: dict[bytes, Forest] = field(default_factory=dict)  # by direction

    @classmethod
    def of(cls, model: Model, widths: tuple[int, ...]) -> "Sum":
        total = cls(widths, model.offset.astype(float))
        for fit, mix in model.terms:
            total._add(fit, mix)
        return total

    def _add(self, fit: Any, mix: np.ndarray) -> None:
        match fit:
            case Constant():
                self.offset += fit.values @ mix
            case LogOdds(machine=Constant()):
                self.offset += fit.predict(np.zeros((1, 1)))[0] @ mix
            case LogOdds(machine=BasisFit()) if len(fit.seen) < fit.classes:
                raise NoForm("one of its linear fits saw no row of some class")
            case LogOdds(machine=BasisFit()):
                self._add(fit.machine, mix if fit.classes == 2 else mix - mix.mean(axis=0))
            case BasisFit() if not fit.basis.curved.any():
                slopes = fit.coefficients[1:] @ mix / fit.basis.scale[:, None]
                self.offset += fit.coefficients[0] @ mix - fit.basis.centre @ slopes
                for column, own in enumerate(np.split(slopes, np.cumsum(np.maximum(self.widths, 1))[:-1])):
                    self._add_line(column, own)
            case CategoryEffects():
                for column, table in zip(fit.columns, fit.tables, strict=True):
                    self._add_line(column, table[:-1] @ mix)
            case TailLine():
                self.tails.append(
                    TailLine(fit.widths, fit.tail, fit.reach, fit.intercept @ mix, fit.slope @ mix)
                )
            case CodedFit():
                mix = mix - mix.mean(axis=0) if fit.centred else mix
                self.offset += np.broadcast_to(fit.baseline, len(mix)) @ mix
                for trees, weights in zip(fit.sums, np.reshape(fit.scale, (-1, 1)) * mix, strict=True):
                    self._add_trees(trees, weights, fit.widths)
            case _:
                raise NoForm("its learner is neither linear nor lightgbm")

    def _add_line(self, column: int, effects: np.ndarray) -> None:
        short, long = sorted((self.lines.get(column, effects[:0]), effects), key=len)
        self.lines[column] = long + np.pad(short, ((0, len(long) - len(short)), (0, 0)))

    def _add_trees(self, trees: TreeSum, weights: np.ndarray, widths: tuple[int, ...]) -> None:
        if widths != self.widths:
            raise NoForm("its trees read other columns than the agent's own")
        if size := weights[np.abs(weights).argmax()]:
            direction = weights / size
            forest = self.forests.setdefault((direction.round(13) + 0.0).tobytes(), Forest([], direction))
            forest.trees.extend(_boosted_trees(trees, size, widths))


def _boosted_trees(trees: TreeSum, size: float, widths: tuple[int, ...]) -> Iterator[Tree]:
    """A split strikes out the leaves to its left, so in preorder it stands just before the first of those."""
    starts = trees.tree.searchsorted(np.arange(len(trees.leaves) + 1))
    listed: dict[int, list[int]] = {}
    for category, split in zip(trees.category.tolist(), trees.category_split.tolist(), strict=True):
        listed.setdefault(split, []).append(category)
    struck, columns, thresholds = (~trees.standing).tolist(), trees.feature.tolist(), trees.threshold.tolist()
    for leaves, start, stop in zip((size * trees.leaves).tolist(), starts, starts[1:], strict=False):
        nodes: list[tuple[int, int, Split | float]] = [(at, 0, leaves[at]) for at in range(stop - start + 1)]
        for at in range(start, stop):
            threshold = 0.0 if widths[columns[at]] else thresholds[at]
            first = (struck[at] & -struck[at]).bit_length() - 1
            nodes.append((first, -struck[at], Split(columns[at], threshold, tuple(listed.get(at, ())))))
        yield [node for _, _, node in sorted(nodes, key=lambda node: node[:2])]


def _cell_tree(tree: ColumnTree) -> Tree:
    """Its leaves are the cells' numbers."""
    nodes: Tree = []
    unread = [0 if len(tree.columns) else -1]
    while unread:
        if (at := unread.pop()) < 0:
            nodes.append(float(-1 - at))
            continue
        column, threshold = int(tree.columns[at]), float(tree.thresholds[at])
        if len(right := tree.ranks[column] > threshold):  # the last is for any other category
            listed = np.flatnonzero(right != right[-1]).tolist()
            nodes.append(Split(column, 0.0, tuple(listed), not right[-1]))
        else:
            nodes.append(Split(column, threshold))
        unread += tree.children[at, ::-1].tolist()
    return nodes


class Book(NamedTuple):
    """The symbol of some outputs is that of the nearest level."""

    levels: int
    width: int
    points: np.ndarray  # for one output, the bounds between the levels; none if those are a `step` apart
    low: float = 0.0
    step: float = 0.0
    temperature: float = 0.0  # if set, the outputs are first made probabilities
    roots: bool = False  # and then their roots

    @classmethod
    def of(cls, book: Codebook) -> "Book":
        if book.places is None:
            return cls(book.code.levels, 1, np.empty(0), book.low, book.step)
        if book.width == 1:
            return cls.around(book.points, False)
        return cls(
            book.code.levels,
            book.width,
            book.as_compared(book.points),
            temperature=book.temperature * book.odds,
        )

    @classmethod
    def around(cls, centres: np.ndarray, stabilized: bool) -> "Book":
        if centres.shape[1] > 1:
            return cls(
                len(centres), centres.shape[1], centres, temperature=float(stabilized), roots=stabilized
            )
        bounds = (centres[1:, 0] + centres[:-1, 0]) / 2
        return cls(len(centres), 1, 2 * np.log(np.tan(bounds)) if stabilized else bounds)


@dataclass(frozen=True, eq=False)
class Answer:
    """How the model's outputs become a payload: as floats, as the symbols of `books`, or by `pairs`."""

    model: Model
    prior: np.ndarray | None = None  # of the classes, if the outputs' evidence takes their place
    step: float = 0.0  # to which floats are rounded
    largest: float = float(np.finfo(np.float32).max)
    cells: Tree = field(default_factory=list)  # the row's cell follows the floats, or is half of a pair
    books: list[Book] = field(default_factory=list)
    means: np.ndarray | None = None  # of the cells; the book is for the step from those
    pairs: np.ndarray | None = None  # the symbol of each cell and step

    @classmethod
    def of(cls, part: AgentPart) -> "Answer":
        if isinstance(model := part.model, AgentModel):
            return cls._frugal(model)
        if not isinstance(model, Model) or model.reply != "values":
            raise NoForm("an earlier release trained it, in a form that has no C; train it again")
        step = model.step and 2.0 ** np.floor(np.log2(model.step))
        return cls(model, step=step, books=list(map(Book.of, part.coding.books)) if part.coding else [])

    @classmethod
    def _frugal(cls, model: AgentModel) -> "Answer":
        if model.as_chair:
            raise NoForm(
                "it is the chair, which combines the other agents' frames; train on a real radio or with "
                "--graph star, and the fusion rank does that"
            )
        first, last = model.signals[0], model.signals[-1]
        if isinstance(first, Symbol):  # a frame's symbol 0 is a gap
            book = Book.around(first.steps.centres, first.table.shape[1] > 1)
            output, cells = first.output, _cell_tree(first.tree)
            return cls(
                output.model, output.prior, cells=cells, books=[book], means=first.table, pairs=first.into + 1
            )
        if isinstance(first.tree, Centres):
            book = Book.around(first.tree.centres, first.prior is not None)
            return cls(
                first.model, first.prior, books=[book], means=np.zeros((1, book.width)), pairs=first.into + 1
            )
        if first.tree or model.frame.coding:
            raise NoForm("an earlier release trained it, in a form that has no C; train it again")
        cells = _cell_tree(last.tree) if isinstance(last.tree, ColumnTree) else []
        return cls(first.model, first.prior, model.frame.step, LARGEST, cells)
