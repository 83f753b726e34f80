"""What an agent can tell the chair about the sample's rows, and what the chair holds of it.

An agent has one or more fits, and each fit has two trees. One cuts its output, and so rounds it. The other
cuts the agent's columns, and so also says where the row lies: two rows with one output may react differently
to another agent's columns. Tree 2k is that on the columns of fit k, and tree 2k + 1 that on its output.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from colonnade import Agent
from colonnade.protocol.frugal import tuning as tuned
from colonnade.protocol.frugal.cells import ColumnTree, OutputTree, Tree, means, merged
from colonnade.protocol.frugal.first_fit import FirstFit, evidence
from colonnade.protocol.frugal.labels import Goal, RowSample
from colonnade.protocol.frugal.prediction import AgentModel, AgentSignal, Frame, Wanted, stabilized

COLUMNS, OUTPUT = range(2)


@dataclass(frozen=True, eq=False)
class Description:
    """The cells of one tree for the sample's first rows. The chair's own has a cell for each row."""

    rank: int
    number: int
    cells: np.ndarray
    table: np.ndarray  # the mean output in each cell
    births: np.ndarray | None = None  # as in `Tree`; without them, cells cannot be merged

    @property
    def values(self) -> np.ndarray:
        return self.table[self.cells]

    @property
    def fit(self) -> int:
        return self.number // 2

    @property
    def cuts_columns(self) -> bool:
        return self.number % 2 == COLUMNS

    def first(self, rows: int) -> "Description":
        return replace(self, cells=self.cells[:rows])

    def cut_to(self, count: int) -> "Description":
        assert self.births is not None
        into, sizes = merged(self.births, count), np.bincount(self.cells, minlength=len(self.table)) + 0.5
        births = self.births[self.births < count - 1]
        return replace(self, cells=into[self.cells], table=means(into, self.table, sizes), births=births)


class OwnFit(NamedTuple):
    signal: AgentSignal
    outputs: np.ndarray  # for the sample, each from a model that did not see its row


def step_for(spread: float, width: int) -> float:
    """To which an agent rounds outputs of this standard deviation, where bits are free. Cells stay exact."""
    return tuned.CLASS_STEP if width > 1 else float(np.clip(spread / tuned.FINE_STEPS, tuned.FINEST_STEP, 1))


class Describer:
    """An agent's fits and trees."""

    def __init__(self, me: Agent, sample: RowSample, own: FirstFit) -> None:
        self.me, self.sample = me, sample
        scores = own.held_out[sample.places]
        if len(unlabelled := sample.rows[len(scores) :]):
            scores = np.vstack([scores, me.outputs(own.model, unlabelled)])
        self.fits = [OwnFit(AgentSignal(own.model, own.prior), evidence(scores, own.prior))]
        self.trees: dict[int, tuple[Tree, np.ndarray]] = {}  # by number, with the sample's finest cells

    def grow(self, number: int, count: int) -> tuple[Tree, np.ndarray]:
        """A new tree of at most so many cells, and its table."""
        signal, outputs = self.fits[number // 2]
        target = stabilized(outputs, signal.prior is not None)
        coded = self.me.coded.take(self.sample.rows) if number % 2 == COLUMNS else None
        tree, grown = (
            OutputTree.grow(target, count)
            if coded is None
            else ColumnTree.grow(coded, target, min(count, tuned.MOST_CELLS[0]))
        )
        cells = tree.cells(target if coded is None else coded.values)
        self.trees[number] = tree, cells
        return tree, means(np.r_[cells, grown], np.vstack([outputs, outputs[: len(grown)]]))

    def cells(self, number: int, count: int) -> np.ndarray:
        tree, finest = self.trees[number]
        return merged(tree.births, count)[finest]

    def refit(self, residual: np.ndarray, hessian: np.ndarray) -> bool:
        """Fit what the chair gets wrong, and keep the fit if rows that it did not see bear it out."""
        me, sample = self.me, self.sample
        if not me.regresses:
            return False
        model, outputs = me.cross_fit(
            residual,
            sample.rows,
            weights=hessian * sample.weights(len(residual)),
            folds=sample.folds,
            stop_early=True,
        )
        goal = Goal.of(residual, hessian * sample.goal(len(residual)).weights, False)
        outputs = goal.levelled(outputs, sample.folds)
        centre = np.average(outputs, 0, goal.weights)
        agreement = goal.weights * (residual * (outputs - centre))[:, 0]
        if found := bool(agreement.sum() > tuned.EVIDENCE * np.linalg.norm(agreement) + 1e-9):
            self.fits.append(OwnFit(AgentSignal(model + -centre, None), outputs - centre))
        return found

    def model(self, wanted: Wanted, chair: int, sent: dict[int, int] | None = None) -> AgentModel:
        """Under a budget of bits, `sent` says for how many rows the chair has each tree's cells."""
        signals = [self.fits[number // 2].signal for number, _ in wanted]
        for place, (number, count) in enumerate(wanted):
            if count:
                tree = self.trees[number][0]
                signals[place] = replace(signals[place], tree=tree, into=merged(tree.births, count))
        seen = [self.cells(number, count)[: sent[number]] for number, count in wanted] if sent else None
        step = step_for(self.fits[0].outputs.std(), self.me.width)
        return AgentModel(signals, Frame.of(wanted, self.me.width, seen, step), chair)
