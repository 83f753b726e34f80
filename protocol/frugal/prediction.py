"""A trained model, and how it predicts.

Each agent sends the chair one frame of signals: cells, and where bits are free its outputs too. The chair
answers the fusion rank. Without the chair, each agent sends only its first signal, to the fusion rank, which
weighs them. A gap in a frame marks a row that its agent lacks, so absences cost no further frames.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from colonnade import (
    FUSION,
    Agent,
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
from colonnade.protocol.frugal.cells import ColumnTree, Tree
from colonnade.protocol.frugal.first_fit import evidence
from colonnade.protocol.frugal.messages import SIGNALS
from colonnade.protocol.frugal.surface import Surface
from colonnade.scores import probabilities

Heard = dict[int, tuple[np.ndarray, np.ndarray]]  # values for every row, and which rows are really there
Wanted = list[tuple[int, int]]  # a tree's number and its count of cells; 0 cells for the output itself

_GAP = -1024.0  # in a frame's first column; outputs stop just short of it


def stabilized(scores: np.ndarray, logistic: bool) -> np.ndarray:
    """With their variance stabilized, so that equal steps matter alike: for classes, probabilities' roots."""
    if not logistic:
        return scores
    roots = np.sqrt(probabilities(scores))
    return np.arcsin(roots) if scores.shape[1] == 1 else roots


@stored_as("frugal frame")
@dataclass(frozen=True, eq=False)
class Frame:
    """How so many values a row travel: as cells in stored codes, or else rounded to a step."""

    width: int
    step: float = 1.0
    coding: Coding | None = None

    @classmethod
    def of_cells(cls, counts: list[int], seen: list[np.ndarray] | None = None) -> "Frame":
        """With the frequencies of the cells `seen`, if both ends have seen some. The first has a gap too."""
        books = []
        for place, count in enumerate(counts):
            gap = int(place == 0)
            levels = int(count) + gap
            code = Code(levels) if seen is None else Code.learn(seen[place] + gap, levels)
            books.append(Codebook(code, -float(gap), 1.0))
        return cls(len(counts), coding=Coding(books))

    @classmethod
    def of(
        cls, wanted: Wanted, width: int, seen: list[np.ndarray] | None = None, step: float = 1.0
    ) -> "Frame":
        """For these signals, of which an output has `width` values. Under a budget of bits, all are cells."""
        counts = [count for _, count in wanted]
        return (
            cls.of_cells(counts, seen) if seen else cls(sum(1 if count else width for count in counts), step)
        )

    def send(self, me: PredictingAgent, to: int, values: np.ndarray, present: np.ndarray) -> None:
        values = values.clip(_GAP + 1, -_GAP - 1)
        if not present.all():  # the commonest values are the cheapest filling
            values[~present] = np.median(values[present], axis=0) if present.any() else 0
            values[~present, 0] = _GAP
        me.send(to, SIGNALS, values, codec=self.coding or Rounded(self.step, self.width))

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
    tree: Tree | None = None
    into: np.ndarray = field(
        default_factory=lambda: np.empty(0, int)
    )  # the cell that each of the tree's is merged into

    def of(self, me: PredictingAgent) -> np.ndarray:
        if isinstance(self.tree, ColumnTree):
            return self.into[self.tree.cells(me.coded.values), None]
        output = evidence(me.outputs(self.model), self.prior)
        if self.tree is None:
            return output
        return self.into[self.tree.cells(stabilized(output, self.prior is not None)), None]


@stored_as("frugal answer")
@dataclass(frozen=True, eq=False)
class ChairAnswer:
    """How the chair's scores travel: `stabilized`, as the nearest point of a codebook or the nearest step."""

    frame: Frame
    logistic: bool
    book: Codebook | None = None

    @classmethod
    def by(cls, book: Codebook, logistic: bool) -> "ChairAnswer":
        return cls(Frame.of_cells([book.code.levels]), logistic, book)

    def rounded(self, scores: np.ndarray) -> np.ndarray:
        even, step = stabilized(scores, self.logistic), self.frame.step
        return self.book.symbols(even)[:, None] if self.book else step * np.rint(even / step)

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
        return Frame.of_cells([len(self.tables[rank - 1])]) if self.tables else Frame(width)

    def firsts(self, heard: Heard, width: int) -> Heard:
        """From frames by rank, to values by agent."""
        return {
            rank - 1: (self.tables[rank - 1][said[:, 0].astype(int)] if self.tables else said[:, :width], has)
            for rank, (said, has) in heard.items()
        }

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


@stored_as("frugal layers")
@dataclass(frozen=True, eq=False)
class Layers:
    """What the chair adds to the weighted sum. Inputs go by their places, and the sum is the last of them."""

    located: list[int]  # the inputs whose cells are read
    learned: list[int]  # those whose values its learner reads
    curved: list[int]  # those whose values the surface reads
    learner: Model | None = None
    surface: Surface | None = None
    blend: np.ndarray = field(default_factory=lambda: np.zeros(3))  # of the sum, the learner and the surface
    offset: np.ndarray | float = 0.0

    def features(self, cells: list[np.ndarray], values: list[np.ndarray]) -> np.ndarray:
        return np.column_stack([*(cells[i] for i in self.located), *(values[i] for i in self.learned)])

    def signals(self, cells: list[np.ndarray], values: list[np.ndarray]) -> np.ndarray:
        places = [cells[i][:, None] for i in self.located] if values[0].shape[1] == 1 else []
        return np.array([*places, *(values[i] for i in self.curved)], float)

    def of(
        self,
        me: Agent | PredictingAgent,
        cells: list[np.ndarray],
        values: list[np.ndarray],
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        total = self.offset + self.blend[0] * values[-1]
        if self.learner:
            total += self.blend[1] * me.outputs(self.learner, rows, self.features(cells, values))
        if self.surface:
            total += self.blend[2] * self.surface(self.signals(cells, values))
        return total


@stored_as("frugal chair")
@dataclass(frozen=True, eq=False)
class ChairModel:
    frames: list[tuple[int, Frame]]  # of the other agents that are asked, by rank
    inputs: list[Input]
    weights: WeightedSum  # of the inputs
    layers: Layers | None
    stand_in: StandIn
    answer: ChairAnswer
    consensus: Consensus | None  # of the agents' first signals, for the guard

    async def aggregate(self, me: PredictingAgent, own: np.ndarray) -> None:
        heard = {rank: await frame.receive(me, rank) for rank, frame in self.frames if rank in me.agents}
        firsts = self.stand_in.firsts(heard, me.width) | {me.rank - 1: (own[:, : me.width], me.present)}
        trusted = np.zeros((me.n, len(self.stand_in.weights.weights)), bool)
        for agent, (_, has) in firsts.items():
            trusted[:, agent] = has
        trusted &= ~me.doubted(
            self.consensus, {agent: values for agent, (values, _) in firsts.items()}, trusted
        )
        heard = {rank: (said, trusted[:, rank - 1]) for rank, (said, _) in heard.items()}
        present = trusted[:, me.rank - 1]
        scores = self._scores(me, heard | {me.rank: (own, present)})
        if not present.all():  # as the fusion rank would answer, had the chair no row at all
            scores = np.where(present[:, None], scores, self.stand_in.scores(heard, me.n, me.width))
        self.answer.frame.send(me, FUSION, self.answer.rounded(scores), trusted.max(axis=1))

    def _scores(self, me: PredictingAgent, heard: Heard) -> np.ndarray:
        """Rows that lack any input get only the sum. The layers read cells' values, as in training."""
        cells, coarse, fine = [], [], Heard()
        for place, each in enumerate(self.inputs):
            if each.rank in heard:
                said, has = heard[each.rank]
                output = said[:, each.output : each.output + me.width]
                cells.append(said[:, each.cell].astype(int))
                coarse.append(output if each.table is None else each.table[cells[-1]])
                fine[place] = coarse[-1] if each.output < 0 else output, has
        total = _weighed(self.weights, fine, me.n)
        if not self.layers or len(fine) < len(self.inputs):
            return total
        whole = np.all([has for _, has in heard.values()], axis=0)
        summed = self.weights.total(dict(enumerate(coarse)))
        return total + whole[:, None] * self.layers.of(me, cells, [*coarse, summed])


@stored_as("frugal agent")
@dataclass(frozen=True, eq=False)
class AgentModel:
    signals: list[AgentSignal]  # none for an agent that is not asked
    frame: Frame
    chair: int = 0
    as_chair: ChairModel | None = None

    carries_gaps = True

    @property
    def checker(self) -> int:
        """The rank that holds the agents' outputs against each other."""
        return self.chair

    async def answer(self, me: PredictingAgent) -> None:
        if self.as_chair:
            await self.as_chair.aggregate(me, np.hstack([signal.of(me) for signal in self.signals]))
        elif self.signals and self.chair in me.agents:
            self.frame.send(me, self.chair, np.hstack([signal.of(me) for signal in self.signals]), me.present)
        elif self.signals:
            into = self.signals[0].into
            frame = Frame.of_cells([into[-1] + 1]) if len(into) else replace(self.frame, width=me.width)
            frame.send(me, FUSION, self.signals[0].of(me), me.present)


@stored_as("frugal fusion")
@dataclass(frozen=True, eq=False)
class FusionModel:
    stand_in: StandIn
    prior: np.ndarray  # the answer for a row that nobody has
    chair: int = 0
    answer: ChairAnswer | None = None

    carries_gaps = True

    @property
    def checker(self) -> int:
        """The rank that holds the agents' outputs against each other."""
        return self.chair

    @property
    def outline(self) -> WeightedSum:
        """Much what the model does, by which a stream tells which agents matter."""
        return self.stand_in.weights

    async def ask(self, me: PredictingFusion) -> np.ndarray:
        if self.answer and self.chair in me.agents:
            said, anybody = await self.answer.frame.receive(me, self.chair)
            return np.where(anybody[:, None], self.answer.meaning(said), self.prior)
        asked = [rank for rank in me.agents if self.outline.weights[rank - 1]]
        heard = {rank: await self.stand_in.frame(rank, me.width).receive(me, rank) for rank in asked}
        scores = self.stand_in.scores(heard, me.n, me.width)
        anybody = np.any([np.zeros(me.n, bool), *(has for _, has in heard.values())], axis=0)
        finished = (
            self.answer.meaning(self.answer.rounded(scores)) if self.answer else self.outline.finish(scores)
        )
        return np.where(anybody[:, None], finished, self.prior)
