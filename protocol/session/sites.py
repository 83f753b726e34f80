"""Sites: where a party's inputs come from and its results go."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from colonnade.agents.fitter import Journal
from colonnade.agents.learners.learner import Learner
from colonnade.protocol.session.handshake import Handshake
from colonnade.protocol.session.job import Columns, LabelledRows, Split
from colonnade.protocol.session.judging import Examinee, Reading


class AgentSite:
    """Where an agent's inputs come from and its results go."""

    learner: Learner

    def columns(self) -> Columns:
        raise NotImplementedError

    def labels(self) -> LabelledRows:
        """Asked for only where every party holds the labels."""
        raise NotImplementedError

    def journal(self, classes: int, rows: np.ndarray) -> Journal:
        """`rows` are the places of the training rows among the agent's own."""
        return Journal()

    def begin(self) -> None:
        """The rows are settled. Neither the columns nor the labels are asked for again."""

    def keep(self, examinee: Examinee) -> dict[str, Any]:
        """Store `examinee.part`. Returns what the fusion rank should hear of that."""
        return {}

    def finish(self) -> None:
        """Every party has handed in."""


class FusionSite:
    learners: Sequence[Learner]  # the agents'; the fusion rank fits with the first

    def labels(self) -> LabelledRows:
        raise NotImplementedError

    def begin(self, met: Handshake, present: np.ndarray, split: Callable[[], Split]) -> bool:
        """Whether to train. `present` says which labelled rows each agent has."""
        return True

    def journal(self) -> Journal:
        return Journal()

    def advanced(self, round: int, rounds: int | None, curve: list[Reading]) -> None:
        """A round has ended."""
