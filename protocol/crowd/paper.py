"""The optimal crowd: each agent is one machine, and its votes sort known outcomes into cells.

With synthetic features, all the votes go back to the agent that voted best. It grows a forest on them and
its own columns, and that forest joins the crowd as one more machine.
"""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from colonnade import (
    FUSION,
    Agent,
    Combiner,
    Fusion,
    Integers,
    Kind,
    Model,
    PredictingAgent,
    PredictingFusion,
    Protocol,
    Verdict,
)
from colonnade.fusion.combiners import VotingCrowd
from colonnade.fusion.crowd import widening
from colonnade.fusion.crowd.cells import Cells
from colonnade.scores import decide, indicators

VOTES = Kind("votes", "up", "votes")
SYNTHETIC = Kind("synthetic features", "down", "votes", sampled=False)
ANSWER = Kind("answer", "up", "scalars")
SECOND_STEP = Kind("wanted rows", "down", "bytes")  # empty if the forest is to vote
ALL_VOTES = Kind("all answers", "down", "votes", sampled=False)

AnyParty = Agent | Fusion | PredictingAgent | PredictingFusion


class Crowd(Protocol):
    alpha: float = 1
    in_sample: bool = False  # the paper's form: a machine votes on rows that it was fitted to
    synthetic: bool = False
    min_support: int = 0  # above 0, a cell of fewer known outcomes is widened

    kinds: ClassVar[tuple[Kind, ...]] = (VOTES, SYNTHETIC, ANSWER, SECOND_STEP, ALL_VOTES)
    takes_codec = False
    tasks = ("classification",)

    def __post_init__(self) -> None:
        widening.check_support(self.min_support)

    async def agent(self, me: Agent) -> Model:
        size, _ = await me.plan(self.alpha, 1, lambda size, _: self._cost(me, size))
        rows, machine = me.sample(size), self._machine(me)
        model = self._vote(
            me, machine, me.outputs(machine, rows) if self.in_sample else self._held_out(me)[rows], rows
        )
        if self.synthetic and (votes := await me.receive(FUSION, SYNTHETIC)).size:
            features, outcomes = self._features(me, votes.reshape(size, -1)), me.labels[rows]
            lesson: dict[str, Any] = {"features": features, "learner": "forest", "classify": True}
            forest = me.fit(outcomes, rows, **lesson)
            if self.in_sample:
                scores = me.outputs(forest, rows, features)
            else:
                scores = me.cross_fit(outcomes, rows, folds=me.folds(rows), **lesson)[1]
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
    answer = widening.ask(cells, cells.patterns(), min_support)
    if np.ptp(answer.classes):
        return []
    same = "class" if np.ptp(answer.probabilities, axis=0).any() else "class and the same probabilities"
    return [
        f"the crowd's result is a constant: every cell gives the same {same}, because a vote names only "
        "the likeliest class; --protocol graded-crowd can rank the rows"
    ]
