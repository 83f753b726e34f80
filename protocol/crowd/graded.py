"""The graded crowd: the paper's exchange, with votes of a few bits that say how sure a machine is.

The fusion rank draws its cells towards a smooth model where they are thin; see `fusion.graded_crowd`.
"""

from dataclasses import dataclass

import numpy as np

from colonnade import FUSION, Agent, Coded, Combiner, Fusion, InputError, Integers, Kind, Model, stored_as
from colonnade.fusion.crowd.grades import graded, grid_for, log_odds_of
from colonnade.fusion.graded_crowd import smoothed_crowd
from colonnade.protocol.crowd.paper import ALL_VOTES, ANSWER, SECOND_STEP, SYNTHETIC, AnyParty, Crowd
from colonnade.scores import decide

GRID = Kind("grid", "up", "scalars", codec="f32")  # the log-odds at which the grades start, and their step
GRADES = Kind("graded votes", "up")


@stored_as("grader")
@dataclass(frozen=True, eq=False)
class Grader:
    """A machine that answers with its grades."""

    steps: Model  # its log-odds, in steps from its grid's start
    levels: int
    widths: tuple[int, ...]  # of its columns, as in `Coded`

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.predict_coded(Coded.from_indicators(X, self.widths))

    def predict_coded(self, rows: Coded) -> np.ndarray:
        return graded(self.steps.predict(rows), self.levels).astype(float)


class GradedCrowd(Crowd):
    vote_bits: int = 5  # of a grade; a vote has one for two classes, and one a class for more

    kinds = (GRID, GRADES, SYNTHETIC, ANSWER, SECOND_STEP, ALL_VOTES)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.vote_bits not in range(2, 9):
            raise InputError(f"vote_bits must be a whole number from 2 to 8, not {self.vote_bits!r}")

    def _vote(self, me: Agent, machine: Model, scores: np.ndarray, rows: np.ndarray) -> Model:
        start, step = me.send(FUSION, GRID, grid_for(scores, 2**self.vote_bits))
        me.send(FUSION, GRADES, self._answer((scores - start) / step), rows, self._codec(me))
        steps = (machine + -start) * (1 / step)
        if self.synthetic:  # the exchange grades them
            return steps
        return Model.of(Grader(steps, 2**self.vote_bits, me.coded.widths), me.width).rounded(1)

    async def fusion(self, me: Fusion) -> Combiner:
        size, _ = await me.plan(self.alpha, 1, lambda size, _: self._cost(me, size))
        rows, host = me.sample(size), None
        outcomes, weights = me.labels[rows], None if me.weights is None else me.weights[rows]
        grids, grades = [], []

        async def hear(agent: int) -> None:
            grids.append(await me.receive(agent, GRID))
            grades.append((await me.receive(agent, GRADES)).astype(np.uint8))

        for agent in me.agents:
            await hear(agent)
        me.hold_outputs(grades)
        if self.synthetic:
            right = np.array(
                [decide(log_odds_of(*vote)) == outcomes for vote in zip(grades, grids, strict=True)]
            )
            host = int((right @ (np.ones(size) if weights is None else weights)).argmax())
            self._send_to_host(me, host, np.hstack(grades))
            await hear(host + 1)
        return smoothed_crowd(grades, np.array(grids), outcomes, me.classes, weights, host, self.min_support)

    def _machine(self, me: Agent) -> Model:
        return me.best_alone[0]

    def _held_out(self, me: Agent) -> np.ndarray:
        return me.best_alone[1]

    def _answer(self, outputs: np.ndarray) -> np.ndarray:
        return graded(outputs, 2**self.vote_bits)

    def _codec(self, me: AnyParty) -> Integers:
        return Integers(2**self.vote_bits)

    def _features(self, me: AnyParty, votes: np.ndarray) -> np.ndarray:
        return votes.astype(float)

    def _size_of_votes(self, me: Agent | Fusion, size: int) -> tuple[int, int]:
        return me.size(GRID, 2) + me.size(GRADES, size, self._codec(me)), size * me.width
