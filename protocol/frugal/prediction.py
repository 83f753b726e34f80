"""A trained model, and how it predicts.

Each agent sends the chair one frame: its output and its cell, or under a limit of bits a symbol. The chair
answers the fusion rank, unless it is that. Without the chair, each agent sends only its first signal, to the
fusion rank, which weighs them. A gap in a frame marks a row that its agent lacks, so absences cost no further
frames.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from colonnade import (
    FUSION,
    Calibration,
    Code,
    Codebook,
    Coding,
    Consensus,
    Model,
    PredictingAgent,
    PredictingFusion,
    Rounded,
    WeightedSum,
    stored_as,
)
from colonnade.fusion.combiners import Outputs
from colonnade.migrations import former_class
from colonnade.protocol.frugal import tuning as tuned
from colonnade.protocol.frugal.cells import Centres, ColumnTree, Ranks, squared_distances
from colonnade.protocol.frugal.first_fit import evidence
from colonnade.protocol.frugal.messages import SIGNALS
from colonnade.scores import probabilities

Heard = dict[int, tuple[np.ndarray, np.ndarray]]  # values for every row, and which rows are really there

BATCH = 1000  # rows, from which a limit of bits holds
_CHUNK = 65_536  # rows that are corrected at a time
LARGEST = 1023.0  # of the values in a frame
_GAP = -LARGEST - 1  # in a frame's first column


def stabilized(scores: np.ndarray, logistic: bool) -> np.ndarray:
    """With their variance stabilized, so that equal steps matter alike: for classes, probabilities' roots."""
    if not logistic:
        return scores
    roots = np.sqrt(probabilities(scores))
    return np.arcsin(roots) if scores.shape[1] == 1 else roots


def fine_step(variance: float, width: int) -> float:
    """The power of two to which outputs of that variance are rounded, where bits are free."""
    step = np.sqrt(np.clip(variance, 1e-5, 64)) / tuned.FINE_STEPS
    return 0.25 if width > 1 else float(2 ** np.floor(np.log2(step)))


@stored_as("frugal frame")
@dataclass(frozen=True, eq=False)
class Frame:
    """How so many values a row travel: as symbols in a stored code, or else rounded to a step."""

    width: int
    step: float = 1.0
    coding: Coding | None = None
    bits: float = 0.0  # the sender's limit for a row of a batch
    places: np.ndarray | None = None  # of its symbols, so that it can tell which are alike

    @classmethod
    def of_code(cls, code: Code, bits: float = 0.0, places: np.ndarray | None = None) -> "Frame":
        """For its symbols, and before them a gap."""
        roots = None if code.roots is None else np.r_[np.uint8(1), code.roots]
        return cls(1, 1.0, Coding([Codebook(Code(int(code.levels) + 1, roots), -1.0, 1.0)]), bits, places)

    def send(self, me: PredictingAgent, to: int, values: np.ndarray, present: np.ndarray) -> None:
        values = np.minimum(np.maximum(values, -LARGEST), LARGEST)
        if not present.all():  # the commonest values are the cheapest filling
            values[~present] = np.median(values[present], axis=0) if present.any() else 0
            values[~present, 0] = _GAP
        if self.bits and len(values) >= BATCH:
            values = self._within_limit(values[:, 0].astype(int), present)[:, None]
        me.send(to, SIGNALS, values, codec=self.coding or Rounded(self.step, self.width))

    def _within_limit(self, symbols: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Rows unlike those of training may cost more. Then rare symbols give way to like, common ones."""
        assert self.coding and self.places is not None
        distances = squared_distances(self.places)
        for price in (distances.mean() + 1e-100) * 2 ** np.arange(-12, 8, 0.5):
            if 8 * len(self.coding.encode(symbols)) <= self.bits * len(symbols):
                return symbols
            lengths = -np.log2(np.bincount(symbols[present], minlength=len(distances)) + 1e-100)
            symbols[present] = (distances + price * lengths).argmin(axis=1)[symbols[present]]
        return np.full(len(symbols), _GAP)

    async def receive(
        self, me: PredictingAgent | PredictingFusion, source: int
    ) -> tuple[np.ndarray, np.ndarray]:
        values = (await me.receive(source, SIGNALS, self.coding)).reshape(me.n, self.width)
        present = values[:, 0] > (-1 if self.coding else _GAP)
        return values * present[:, None].astype(float), present


@stored_as("frugal output or cell")
@dataclass(frozen=True, eq=False)
class AgentSignal:
    """A model's output, or with a tree the row's cell."""

    model: Model
    prior: np.ndarray | None  # of the classes, if the output is to be the evidence of the model's log-odds
    tree: ColumnTree | Centres | None = None
    into: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # what is sent for each cell

    def of(self, me: PredictingAgent) -> np.ndarray:
        if isinstance(self.tree, ColumnTree):
            return self.into[self.tree.cells(me.coded.values), None]
        output = evidence(me.outputs(self.model), self.prior)
        if self.tree is None:
            return output
        return self.into[self.tree.cells(stabilized(output, self.prior is not None)), None]


@stored_as("frugal symbol")
@dataclass(frozen=True, eq=False)
class Symbol:
    """That of a row's cell, and of the step from the cell's mean to the row's output."""

    output: AgentSignal
    tree: ColumnTree
    table: np.ndarray  # by cell
    steps: Centres
    into: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # by cell, and within that by step

    def parts(self, columns: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = self.tree.cells(columns)
        return cells, self.steps.cells(stabilized(outputs - self.table[cells], outputs.shape[1] > 1))

    def of(self, me: PredictingAgent) -> np.ndarray:
        cells, steps = self.parts(me.coded.values, self.output.of(me))
        return self.into[cells * len(self.steps.centres) + steps, None]


@stored_as("frugal answer")
@dataclass(frozen=True, eq=False)
class ChairAnswer:
    """How the chair's scores travel: `stabilized`, as the nearest point of a codebook or the nearest step."""

    frame: Frame
    logistic: bool
    book: Codebook | None = None

    @classmethod
    def by(cls, book: Codebook, logistic: bool, bits: float = 0.0) -> "ChairAnswer":
        return cls(Frame.of_code(book.code, bits, book.points), logistic, book)

    def rounded(self, scores: np.ndarray) -> np.ndarray:
        even, step = stabilized(scores, self.logistic), self.frame.step
        return self.book.symbols(even)[:, None] if self.book else step * np.rint(even / step)

    def told(self, scores: np.ndarray) -> np.ndarray:
        """As the fusion rank gets them."""
        return self.meaning(self.rounded(scores))

    def meaning(self, rounded: np.ndarray) -> np.ndarray:
        """In the units of the labels. No class is ruled out by rounding."""
        even = self.book.points[rounded[:, 0].astype(int)] if self.book else rounded
        if not self.logistic:
            return even
        roots = np.hstack([np.cos(even), np.sin(even)]) if even.shape[1] == 1 else even
        shares = np.square(roots) + ((self.book.step if self.book else self.frame.step) / 4) ** 2
        return (shares / shares.sum(axis=1, keepdims=True))[:, -even.shape[1] :]


def _weighed(weights: WeightedSum, heard: Heard, rows: int) -> np.ndarray:
    """On each row, those that are there make up for the others."""
    total = np.zeros((rows, 1)) + weights.offset
    if not heard:
        return total
    there = np.column_stack([present for _, present in heard.values()])
    if there.all():
        return weights.total({key: values for key, (values, _) in heard.items()})
    teams, which = np.unique(there, axis=0, return_inverse=True)
    for number, team in enumerate(teams):
        theirs = which.ravel() == number
        if said := {key: heard[key][0][theirs] for key, has in zip(heard, team, strict=True) if has}:
            total[theirs] = weights.total(said)
    return total


@stored_as("frugal stand-in")
@dataclass(frozen=True, eq=False)
class StandIn:
    """The weighted sum of the agents' first signals, for rows that the chair lacks."""

    weights: WeightedSum  # by agent from 0; one of weight 0 sends nothing
    tables: list[np.ndarray] = field(default_factory=list)  # by agent, if those signals are cells

    def frame(self, rank: int, width: int) -> Frame:
        return Frame.of_code(Code(len(self.tables[rank - 1]))) if self.tables else Frame(width)

    def firsts(self, heard: Heard, width: int) -> Heard:
        """From frames by rank, to values by agent."""
        return {
            rank - 1: (self.tables[rank - 1][said[:, 0].astype(int)] if self.tables else said[:, :width], has)
            for rank, (said, has) in heard.items()
        }

    def apart(self, firsts: Heard, rows: int) -> tuple[Outputs, np.ndarray]:
        """The values, and who has each row as rows x agents."""
        present = np.zeros((rows, len(self.weights.weights)), bool)
        for agent, (_, has) in firsts.items():
            present[:, agent] = has
        return {agent: values for agent, (values, _) in firsts.items()}, present

    def scores(self, heard: Heard, rows: int, width: int) -> np.ndarray:
        return _weighed(self.weights, self.firsts(heard, width), rows)


@stored_as("frugal input")
@dataclass(frozen=True, eq=False)
class Input:
    """Where in an agent's frame the chair finds a description's cell and its output. -1 is nowhere."""

    rank: int
    cell: int
    output: int
    table: np.ndarray | None  # each cell's value
    unit: float = 1.0  # in which cells are counted


@stored_as("frugal corrections")
@dataclass(frozen=True, eq=False)
class Corrections:
    """What the chair adds to the weighted sum. Inputs go by their places, and the sum is the last of them."""

    read: list[int]
    boxes: list[np.ndarray]  # of the cells of those that are read
    ranks: Ranks | None  # of the chair's own columns
    spread: np.ndarray  # some values of the sum, above the size of its residual there
    share: float = 0.0  # of the sum
    learner: Model = field(default_factory=lambda: Model.zero(1))
    of_residual: Model = field(default_factory=lambda: Model.zero(1))

    @cached_property
    def _boxes(self) -> list[np.ndarray]:
        """The last is the box of an agent that is absent."""
        return [np.vstack([own, own.mean(axis=0)]) for own in self.boxes]

    def features(
        self, me: Any, cells: list[np.ndarray], values: list[np.ndarray], rows: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """For the learner, beside the chair's columns; and for the fits to the residual.

        The learner gets no outputs. Those come from fits that saw the other folds' labels, so beside the
        columns they give those labels away, and the learner would seem better on held-out rows than it is.
        """
        boxes = [own[cells[place]] for place, own in zip(self.read, self._boxes, strict=True) if own.size]
        told = np.hstack([values[-1][:, :0], *boxes])
        columns = [self.ranks.of(me.coded.take(rows).values)] if self.ranks else []
        return told, np.hstack([*columns, told, *(values[place] for place in self.read), values[-1]])

    def of(
        self, me: Any, cells: list[np.ndarray], values: list[np.ndarray], rows: np.ndarray | None = None
    ) -> np.ndarray:
        """`rows` are training rows, if `me` is not predicting."""
        if len(summed := values[-1]) > _CHUNK:
            every = np.arange(len(summed)) if rows is None else rows
            parts = (slice(start, start + _CHUNK) for start in range(0, len(summed), _CHUNK))
            return np.vstack(
                [self.of(me, [c[at] for c in cells], [v[at] for v in values], every[at]) for at in parts]
            )
        features, wider = self.features(me, cells, values, rows)
        smooth = np.interp(summed, *self.spread) * self.of_residual.predict(wider)
        return np.asarray(self.share * summed + me.outputs(self.learner, rows, features) + smooth)


@stored_as("frugal chair")
@dataclass(frozen=True, eq=False)
class ChairModel:
    frames: list[tuple[int, Frame]]  # of the other agents that are asked, by rank
    inputs: list[Input]
    weights: WeightedSum  # of the inputs
    layers: Corrections | None
    stand_in: StandIn
    answer: ChairAnswer
    consensus: Consensus | None  # of the agents' first signals, for the guard
    calibration: Calibration | None = None
    stakes: np.ndarray | None = None  # the share of the corrections that is lost without each input
    coarse: Sequence[tuple[int, np.ndarray]] = ()  # by rank, all the outputs that the consensus knows

    async def aggregate(
        self, me: PredictingAgent | PredictingFusion, own: Heard
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores, and the rows that anybody had. `own` is what the chair says, if it is an agent."""
        heard = {rank: await frame.receive(me, rank) for rank, frame in self.frames if rank in me.agents}
        firsts = self.stand_in.firsts(heard, me.width)
        firsts |= {rank - 1: (said[:, : me.width], has) for rank, (said, has) in own.items()}
        outputs, trusted = self.stand_in.apart(firsts, me.n)
        known = {
            rank - 1: table[Centres(stabilized(table, True)).cells(stabilized(outputs[rank - 1], True))]
            for rank, table in self.coarse
            if rank in heard
        }
        trusted &= ~me.doubted(self.consensus, outputs | known, trusted)
        heard, own = (
            {rank: (said, trusted[:, rank - 1]) for rank, (said, _) in each.items()} for each in (heard, own)
        )
        scores = self._scores(me, heard | own)
        for _, present in own.values():
            if not present.all():  # as the fusion rank would answer, had the chair no row at all
                scores = np.where(present[:, None], scores, self.stand_in.scores(heard, me.n, me.width))
        me.explain(outputs, trusted, partial(self._of_team, me, heard | own), self.calibration)
        return scores, trusted.max(axis=1)

    def _of_team(
        self, me: PredictingAgent | PredictingFusion, heard: Heard, team: Outputs, rows: np.ndarray | None
    ) -> np.ndarray:
        """What the fusion rank would answer. Rows of training have no corrections."""
        if me.rank != FUSION and me.rank - 1 not in team:
            scores = self.stand_in.weights.total(team)
        elif rows is None:
            places = {each.rank - 1: place for place, each in enumerate(self.inputs)}
            scores = self.weights.total({places[agent]: values for agent, values in team.items()})
        else:
            theirs = {agent + 1: (heard[agent + 1][0][rows], np.ones(len(rows), bool)) for agent in team}
            scores = self._scores(me.take(rows), theirs)
        return self.stand_in.weights.finish(scores) if me.rank == FUSION else self.answer.told(scores)

    def _scores(self, me: PredictingAgent | PredictingFusion, heard: Heard) -> np.ndarray:
        """Rows that lack much of what the corrections need get only the sum."""
        cells, coarse, fine = [], [], Heard()
        stakes, lost = np.ones(len(self.inputs)) if self.stakes is None else self.stakes, np.zeros(me.n)
        for place, each in enumerate(self.inputs):
            width = max(each.cell, each.output) + me.width + 1
            said, has = heard.get(each.rank) or (np.zeros((me.n, width)), np.zeros(me.n, bool))
            output = said[:, each.output : each.output + me.width]
            cells.append(np.rint(said[:, each.cell] / each.unit).astype(int))
            coarse.append(output if each.table is None else each.table[cells[-1]])
            if each.rank in heard:
                fine[place] = coarse[-1] if each.output < 0 else output, has
            if not has.all():
                cells[-1], coarse[-1] = np.where(has, cells[-1], -1), coarse[-1] * has[:, None]
                lost += stakes[place] * ~has
        total, kept = _weighed(self.weights, fine, me.n), lost < 0.5
        if not (self.layers and kept.any()):
            return total
        summed = self.weights.total(dict(enumerate(coarse)))
        summed = np.where(lost[:, None] > 0, total, summed) if lost.any() else summed
        return total + kept[:, None] * self.layers.of(me, cells, [*coarse, summed])


@stored_as("frugal agent")
@dataclass(frozen=True, eq=False)
class AgentModel:
    signals: list[AgentSignal | Symbol]  # none for an agent that is not asked
    frame: Frame
    chair: int = 0
    as_chair: ChairModel | None = None
    fusion_chairs: bool = False
    asked: bool = True
    direct_bits: float = 0.0  # its limit where the chair is absent

    carries_gaps = True

    @property
    def checker(self) -> int:
        """The rank that holds the agents' outputs against each other."""
        return self.chair

    async def answer(self, me: PredictingAgent) -> None:
        if self.as_chair:
            said = np.hstack([signal.of(me) for signal in self.signals])
            scores, anybody = await self.as_chair.aggregate(me, {me.rank: (said, me.present)})
            self.as_chair.answer.frame.send(me, FUSION, self.as_chair.answer.rounded(scores), anybody)
        elif self.signals and (self.fusion_chairs or self.chair in me.agents):
            self.frame.send(me, self.chair, np.hstack([signal.of(me) for signal in self.signals]), me.present)
        elif self.signals:
            frame = replace(self.frame, width=me.width)
            if len(into := self.signals[0].into):
                frame = Frame.of_code(Code(into.max() + 1), self.direct_bits, self.frame.places)
            frame.send(me, FUSION, self.signals[0].of(me), me.present)


@stored_as("frugal fusion")
@dataclass(frozen=True, eq=False)
class FusionModel:
    stand_in: StandIn
    prior: np.ndarray  # the answer for a row that nobody has
    chair: int = 0
    answer: ChairAnswer | None = None
    as_chair: ChairModel | None = None
    unasked: tuple[int, ...] = ()  # ranks
    calibration: Calibration | None = None

    carries_gaps = True

    @classmethod
    def of(
        cls, stand_in: StandIn, prior: np.ndarray, chair: int = 0, answer: ChairAnswer | None = None
    ) -> "FusionModel":
        unasked = np.flatnonzero(stand_in.weights.weights == 0) + 1
        return cls(stand_in, prior, chair, answer, unasked=tuple(unasked.tolist()))

    @property
    def checker(self) -> int:
        """The rank that holds the agents' outputs against each other."""
        return self.chair

    @property
    def outline(self) -> WeightedSum:
        """Much what the model does, by which a stream tells which agents matter."""
        return self.stand_in.weights

    async def ask(self, me: PredictingFusion) -> np.ndarray:
        if self.as_chair:
            scores, answered = await self.as_chair.aggregate(me, {})
            return np.where(answered[:, None], self.outline.finish(scores), self.prior)
        if self.answer and self.chair in me.agents:
            said, answered = await self.answer.frame.receive(me, self.chair)
            return np.where(answered[:, None], self.answer.meaning(said), self.prior)
        asked = [rank for rank in me.agents if self.outline.weights[rank - 1]]
        heard = {rank: await self.stand_in.frame(rank, me.width).receive(me, rank) for rank in asked}
        firsts = self.stand_in.firsts(heard, me.width)
        scores, (outputs, used) = _weighed(self.outline, firsts, me.n), self.stand_in.apart(firsts, me.n)
        me.explain(outputs, used, lambda team, _: self._finished(self.outline.total(team)), self.calibration)
        return np.where(used.max(axis=1, keepdims=True), self._finished(scores), self.prior)

    def _finished(self, scores: np.ndarray) -> np.ndarray:
        return self.answer.told(scores) if self.answer else self.outline.finish(scores)


__getattr__ = former_class  # earlier releases stored classes from here
