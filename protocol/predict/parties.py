"""`me`: what each half of a protocol's own exchange can know and do. docs/writing-a-protocol.md lists it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from colonnade.agents.coded import Coded
from colonnade.agents.model import Model, Rows, read_only
from colonnade.fusion.combiners import Outputs
from colonnade.protocol.predict.explanation import Combine, Explainer
from colonnade.protocol.predict.guard import Guard
from colonnade.protocol.predict.intervals import Calibration
from colonnade.protocol.predict.usual import Consensus
from colonnade.protocol.session.sums import Adder
from colonnade.protocol.wire import (
    Codec,
    Kind,
    Link,
    Rounded,
)


class PredictingParty:
    """What both halves have. Every name without an underscore is promised to plug-ins."""

    def __init__(
        self,
        link: Link,
        team: list[int],
        rows: Rows,
        places: np.ndarray,
        guard: Guard | None,
        still: np.ndarray,
        explainer: Explainer | None,
    ) -> None:
        """`places` are those of the rows in their batch."""
        self.rank, self.agents = link.rank, [agent + 1 for agent in team]
        self.n, self.classes, self.width = len(rows), link.terms.classes, link.terms.width
        self.receive, self.receive_any = link.receive, link.receive_any
        self.add_up = Adder(link, self.agents).add_up
        self._link, self._rows, self._guard, self._still = link, rows, guard, still[places]
        self._places, self._explainer = places, explainer
        self._findings = np.zeros((2, *self._still.shape), bool)  # see `Points.weigh`

    def send(
        self,
        to: int | Iterable[int],
        kind: Kind,
        values: ArrayLike | bytes,
        rows: np.ndarray | None = None,
        codec: str | Codec | None = None,
    ) -> np.ndarray:
        if isinstance(codec, Rounded) and self._link.phase == "monitor":  # where time matters more than bytes
            codec = replace(codec, entropy=False)
        return self._link.send(to, kind, values, rows, codec)

    def outputs(
        self, model: Model, rows: np.ndarray | None = None, features: np.ndarray | Coded | None = None
    ) -> np.ndarray:
        if features is None:
            return self._rows.outputs(model, rows)
        return self._rows.take(rows).beside(features).outputs(model)

    def doubted(self, consensus: Consensus | None, outputs: Outputs, heard: np.ndarray) -> np.ndarray:
        """Whom the guard sets aside, of those `heard`. Both are rows x agents, which count from 0 here.

        It is for the fusion rank, or for the agent that the models name as `checker`. With the guard off,
        nobody. The outputs are also watched for drift.
        """
        if self._explainer:
            self._explainer.drift.see(consensus, outputs, heard, self._explainer.numbers(self._places))
        if self._guard:
            self._findings = np.array(self._guard.evidence(consensus).weigh(outputs, heard, self._still))
        return np.asarray(self._findings[0])

    def explain(
        self,
        outputs: Outputs,
        used: np.ndarray | None,
        combine: Combine,
        calibration: Calibration | None = None,
    ) -> None:
        """The same party offers what reasons and intervals need. It costs nothing unless they are wanted."""
        if self._explainer and self._explainer.wanted.columns:
            if used is None:
                used = np.tile(np.isin(range(self._still.shape[1]), list(outputs)), (self.n, 1))
            self._explainer.explain(self._places, outputs, used, combine, calibration)

    def take(self, rows: np.ndarray) -> Self:
        """`me` with only these rows, to apply a model to."""
        some = copy(self)
        some.n, some._rows = len(rows), self._rows if len(rows) == self.n else self._rows.take(rows)
        return some


class PredictingAgent(PredictingParty):
    @property
    def present(self) -> np.ndarray:
        """Which of the rows this agent has: all of them, unless the protocol `carries_gaps`."""
        return read_only(self._rows.present)

    @property
    def X(self) -> np.ndarray:
        return read_only(self._rows.X)

    @property
    def coded(self) -> Coded:
        return Coded(read_only(self._rows.coded.values), self._rows.coded.widths)


class PredictingFusion(PredictingParty):
    async def gather(self, kind: Kind, agents: Sequence[int] | None = None) -> np.ndarray:
        return np.array([await self.receive(agent, kind) for agent in agents or self.agents])
