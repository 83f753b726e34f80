"""Under label noise, the label holder also has a model of the true labels. Its answers never leave its site.

They are blended with the joint model's there, so that partners who add nothing cost nothing. `holder.py` fits
both.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from colonnade.agents.model import Model, Rows
from colonnade.protocol.session.scale import Scale
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.link import Link
from colonnade.scores import probabilities
from colonnade.storable import stored_as

if TYPE_CHECKING:
    from colonnade.protocol.session.prediction import Prediction

OWN_ANSWER = Kind("holder's own answer", "up", "scalars")  # for each row, whether it has it, and its outputs
_RAREST = 1e-6  # a probability, so that every log-odds is finite


@stored_as("holder's model")
@dataclass(frozen=True, eq=False)
class OwnModel:
    model: Model
    classes: int
    stray: float
    blended: bool  # or it is only the baseline

    def scores(self, rows: Rows) -> np.ndarray:
        return as_scores(rows.outputs(self.model), self.classes, self.stray)

    def answer(self, link: Link, rows: Rows) -> None:
        if self.blended and rows.present.any():
            link.send(FUSION, OWN_ANSWER, np.c_[rows.present, rows.outputs(self.model)])


@stored_as("blend")
@dataclass(frozen=True, eq=False)
class Blend:
    holder: int  # its rank among the model's members
    joint_share: float

    async def hear(self, link: Link, has: np.ndarray) -> np.ndarray | None:
        """`has` is rows x members."""
        if not has[:, self.holder - 1].any():
            return None
        own = await link.receive_within(self.holder, OWN_ANSWER)
        return None if own is None else own.reshape(len(has), -1)

    def apply(self, scale: Scale, own: np.ndarray | None, said: Prediction) -> Prediction:
        if own is None:
            return said
        has, used = own[:, 0] > 0, said.contributed.copy()
        share = self.joint_share * used.any(axis=1, keepdims=True)
        outputs = (1 - share) * own[:, 1:] + share * as_outputs(said.scores, scale)
        scores = np.where(has[:, None], as_scores(outputs, scale.classes, scale.stray), said.scores)
        used[has] &= self.joint_share > 0
        used[has, self.holder - 1] = True
        outcomes = np.where(has, scale.decode(scores), said.outcomes)
        return replace(said, outcomes=outcomes, scores=scores, contributed=used)


def as_outputs(scores: np.ndarray, scale: Scale) -> np.ndarray:
    """A joint model's scores as a model of the true labels would give them: values, or centred log-odds."""
    if not scale.classes:
        return scores
    logs = np.log(scale.probabilities(scores).clip(_RAREST))
    return np.diff(logs) if scale.classes == 2 else logs - logs.mean(axis=1, keepdims=True)


def as_scores(outputs: np.ndarray, classes: int, stray: float) -> np.ndarray:
    """The scores that `Scale.probabilities`, in correcting for the noise, turns into these outputs' own."""
    if not classes:
        return outputs
    shares = probabilities(outputs)
    shares = (np.hstack([1 - shares, shares]) if classes == 2 else shares).clip(_RAREST)
    kept, bend = 1 - classes * stray, (stray / 4) ** 2
    bent = shares * (kept + np.sqrt(kept**2 + bend * (1 / shares).sum(axis=1, keepdims=True)))
    return (stray + (bent**2 - bend) / (2 * bent))[:, int(classes == 2) :]
