"""The optimal crowd: each agent is one machine, and its votes sort known outcomes into cells.

With synthetic features, all the votes go back to the agent that voted best. It grows a forest on them and
its own columns, and that forest joins the crowd as one more machine.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from colonnade import (
    FUSION,
    Agent,
    Coded,
    Combiner,
    Fusion,
    InputError,
    Integers,
    Kind,
    Model,
    PredictingAgent,
    PredictingFusion,
    Protocol,
    Verdict,
    stored_as,
)
from colonnade.fusion.cells import Cells, ask_widened, check_support
from colonnade.fusion.combiners import VotingCrowd
from colonnade.fusion.graded_crowd import grades_of, grid_for, log_odds_of, smoothed_crowd
from colonnade.scores import decide, indicators

VOTES = Kind("votes", "up", "votes")
SYNTHETIC = Kind("synthetic features", "down", "votes", sampled=False)
ANSWER = Kind("answer", "up", "scalars")
SECOND_STEP = Kind("wanted rows", "down", "bytes")  # empty if the forest is to vote
ALL_VOTES = Kind("all answers", "down", "votes", sampled=False)

AnyParty = Agent | Fusion | PredictingAgent | PredictingFusion
GRID = Kind("grid", "up", "scalars", codec="f32")  # the log-odds at which the grades start, and their step
GRADES = Kind("graded votes", "up")


class Crowd(Protocol):
    alpha: float = 1
    in_sample: bool = False  # the paper's form: a machine votes on rows that it was fitted to
    synthetic: bool = False
    min_support: int = 0  # above 0, a cell of fewer known outcomes is widened

    kinds: ClassVar[tuple[Kind, ...]] = (VOTES, SYNTHETIC, ANSWER, SECOND_STEP, ALL_VOTES)
    takes_codec = False
    tasks = ("classification",)

    def __post_init__(self) -> None:
        check_support(self.min_support)

    async def agent(self, me: Agent) -> Model:
        size, _ = await me.plan(self.alpha, 1, lambda size, _: self._cost(me, size))
        rows, machine = me.sample(size), self._machine(me)
        model = self._vote(
            me, machine, me.outputs(machine, rows) if self.in_sample else self._held_out(me)[rows], rows
        )
        if self.synthetic and (votes := await me.receive(FUSION, SYNTHETIC)).size:
            features, outcomes = self._features(me, votes.reshape(size, -1)), me.labels[rows]
            training: dict[str, Any] = {"features": features, "learner": "forest", "classify": True}
            forest = me.fit(outcomes, rows, **training)
            if self.in_sample:
                scores = me.outputs(forest, rows, features)
            else:
                scores = me.cross_fit(outcomes, rows, folds=me.folds(rows), **training)[1]
            return replace(model, sequel=self._vote(me, forest, scores, rows))
        return model

    async def fusion(self, me: Fusion) -> Combiner:
        size, _ = await me.plan(self.alpha, 1, lambda size, _: self._cost(me, size))
        rows, host = me.sample(size), None
        counted = np.arange(size) if me.weights is None else _in_proportion(me.weights[rows])
        outcomes = me.labels[rows][counted]
        votes = (await me.gather(VOTES)).T
        if self.synthetic:
            host = int((votes[counted] == outcomes[:, None]).sum(axis=0).argmax())
            self._send_to_host(me, host, votes)
            votes = np.column_stack([votes, await me.receive(host + 1, VOTES)])
        me.hold_outputs(votes.T[: len(me.agents)])
        if not self.in_sample:
            me.calibrate(rows)
        cells = Cells.fill(votes[counted], outcomes, me.classes)
        me.facts["notes"] = _notes_on_constancy(cells, self.min_support)
        return VotingCrowd(cells, votes.shape[1], host, self.min_support)

    def predicts_itself(self) -> bool:
        """Without the forest's second step, a vote is an answer like any other."""
        return self.synthetic

    async def predict_agent(self, me: PredictingAgent, model: Model) -> None:
        me.send(FUSION, ANSWER, self._answer(me.outputs(model)), codec=self._codec(me))
        if model.sequel is not None and not (await me.receive(FUSION, SECOND_STEP)).size:
            features = self._features(me, (await me.receive(FUSION, ALL_VOTES)).reshape(me.n, -1))
            me.send(
                FUSION,
                ANSWER,
                self._answer(me.outputs(model.sequel, features=features)),
                codec=self._codec(me),
            )

    async def predict_fusion(self, me: PredictingFusion, crowd: VotingCrowd) -> Verdict:
        votes = {agent - 1: (await me.receive(agent, ANSWER)).reshape(me.n, -1) for agent in me.agents}
        if crowd.host is not None and crowd.host + 1 in me.agents:
            complete = len(me.agents) == crowd.machines - 1  # the forest needs every vote
            me.send(crowd.host + 1, SECOND_STEP, b"" if complete else b"\0")
            if complete:
                me.send(crowd.host + 1, ALL_VOTES, np.hstack(list(votes.values())), codec=self._codec(me))
                votes[len(votes)] = (await me.receive(crowd.host + 1, ANSWER)).reshape(me.n, -1)
        agents = {agent - 1: votes[agent - 1] for agent in me.agents}

        def combine(team: dict[int, np.ndarray], rows: np.ndarray | None) -> Verdict:
            return crowd.combine(
                {i: own[rows] for i, own in votes.items()} if team.keys() == agents.keys() else team
            )

        me.explain(agents, None, combine)
        return crowd.combine(votes)

    def _send_to_host(self, me: Fusion, host: int, votes: np.ndarray) -> None:
        for agent in me.agents:
            me.send(agent, SYNTHETIC, votes if agent == host + 1 else [], codec=self._codec(me))

    def _cost(self, me: Agent | Fusion, size: int) -> int:
        count, (each, values) = len(me.agents), self._size_of_votes(me, size)
        returned = me.size(SYNTHETIC, count * values, self._codec(me)) + (count - 1) * me.size(SYNTHETIC, 0)
        return count * each + self.synthetic * (returned + each)

    # The rest says what a machine and a vote are. The graded crowd has its own.

    def _machine(self, me: Agent) -> Model:
        return me.alone

    def _held_out(self, me: Agent) -> np.ndarray:
        return me.held_out

    def _vote(self, me: Agent, machine: Model, scores: np.ndarray, rows: np.ndarray) -> Model:
        """Send a machine's votes for `rows`, on which it gave `scores`. Returns it as it will predict."""
        me.send(FUSION, VOTES, decide(scores), rows)
        return machine.replying("votes")

    def _answer(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def _codec(self, me: AnyParty) -> Integers:
        return Integers(me.classes)

    def _features(self, me: AnyParty, votes: np.ndarray) -> np.ndarray:
        return indicators(votes, me.classes)

    def _size_of_votes(self, me: Agent | Fusion, size: int) -> tuple[int, int]:
        """The bytes that one machine sends, and the whole numbers among them."""
        return me.size(VOTES, size), size


def _in_proportion(weights: np.ndarray) -> np.ndarray:
    """As many places as there are weights, each repeated in proportion to its own."""
    marks = (np.arange(len(weights)) + 0.5) * weights.mean()
    return np.searchsorted(weights.cumsum(), marks) if weights.any() else np.arange(len(weights))


def _notes_on_constancy(cells: Cells, min_support: int) -> list[str]:
    answer = ask_widened(cells, cells.patterns(), min_support)
    if np.ptp(answer.classes):
        return []
    same = "class" if np.ptp(answer.probabilities, axis=0).any() else "class and the same probabilities"
    return [
        f"the crowd's result is a constant: every cell gives the same {same}, because a vote names only "
        "the likeliest class; --protocol graded-crowd can rank the rows"
    ]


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
        return grades_of(self.steps.predict(rows), self.levels).astype(float)


class GradedCrowd(Crowd):
    """The paper's exchange, with votes of a few bits that say how sure a machine is.

    The fusion rank draws its cells towards a smooth model where they are thin; see `fusion.graded_crowd`.
    """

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
        if not self.in_sample:
            me.calibrate(rows)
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
        return grades_of(outputs, 2**self.vote_bits)

    def _codec(self, me: AnyParty) -> Integers:
        return Integers(2**self.vote_bits)

    def _features(self, me: AnyParty, votes: np.ndarray) -> np.ndarray:
        return votes.astype(float)

    def _size_of_votes(self, me: Agent | Fusion, size: int) -> tuple[int, int]:
        return me.size(GRID, 2) + me.size(GRADES, size, self._codec(me)), size * me.width


__path__: list[str] = []  # earlier releases stored classes from modules within this one
