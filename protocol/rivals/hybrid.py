"""The obvious hybrid of `stacking` and `pooled`: local fits, and a sample of the columns.

Each agent fits all of its rows at home, which costs nothing. For as many rows as the budget buys, it ships
its columns as `pooled` does, and its held-out outputs beside them. The fusion rank stacks the outputs, and
learns from the columns what the stack lacks. It ships attributes, in training and in prediction.
"""

from dataclasses import dataclass

import numpy as np

from colonnade import FUSION, Agent, Codec, Coded, Combiner, Fusion, Model, WeightedSum, stored_as
from colonnade.fusion.stack import mix
from colonnade.protocol.rivals.coding import ANSWER_STEP
from colonnade.protocol.rivals.pooled import FOLDS, ColumnSample, Pooled
from colonnade.protocol.rivals.stacking import FEWEST_ROWS, OUTPUTS, blend, weighted_sum


@stored_as("hybrid")
@dataclass(eq=False)
class CorrectedStack(Combiner):
    """An agent answers with its columns and then its outputs. With one absent, the stack answers alone."""

    base: WeightedSum
    width: int  # of an agent's outputs
    widths: tuple[int, ...]  # of all the agents' columns, as in `Coded`
    kept: float = 1.0  # the stack's weight beside the two models
    central: Model | None = None  # of the columns
    correction: Model | None = None  # of the columns, the outputs and the stack's total

    def combine(self, outputs: dict[int, np.ndarray]) -> np.ndarray:
        own = {agent: outputs[agent][:, -self.width :] for agent in sorted(outputs)}
        total = self.base.total(own)
        if self.central and self.correction and len(outputs) == len(self.base.weights):
            columns = Coded(np.hstack([outputs[agent][:, : -self.width] for agent in own]), self.widths)
            features = columns.beside(Coded.of(np.hstack([*own.values(), total])))
            total = self.kept * total + self.central.predict(columns) + self.correction.predict(features)
        return self.base.finish(total)

    def describe(self) -> dict[str, object]:
        return self.base.describe() | {"combiner": "weights + central model" if self.central else "weights"}


class Hybrid(Pooled):
    kinds = (*Pooled.kinds, OUTPUTS)  # type: ignore[assignment]
    reads_labels = True
    reference = None

    async def agent(self, me: Agent) -> Model:
        (local, held_out), columns = me.best_alone, await super().agent(me)
        return columns.beside(local + -held_out.mean(axis=0)).rounded(columns.step and ANSWER_STEP)

    async def fusion(self, me: Fusion) -> Combiner:
        sample = await self._collect(me)
        rows, outputs = sample.rows, np.array(sample.beside)
        me.hold_outputs(np.hstack(pair) for pair in zip(sample.blocks, outputs, strict=True))
        base = weighted_sum(me, outputs, rows)
        if len(rows) < FEWEST_ROWS:
            me.calibrate(rows)
            return CorrectedStack(base, me.width, sample.columns.widths)
        return _corrected(me, sample, base)

    def _send_beside(self, me: Agent, rows: np.ndarray, bits: int) -> None:
        held_out = me.best_alone[1]
        me.send(FUSION, OUTPUTS, held_out[rows] - held_out.mean(axis=0), rows, _codec(me, bits))

    async def _receive_beside(self, me: Fusion, agent: int, bits: int) -> np.ndarray:
        return await me.receive(agent, OUTPUTS, _codec(me, bits))

    def _size_beside(self, me: Fusion, rows: int, bits: int) -> int:
        return me.size(OUTPUTS, rows, _codec(me, bits))


def _codec(me: Agent | Fusion, bits: int) -> str | Codec:
    """An output says more than a column, so it gets a bit more than the columns' levels."""
    return f"a{min(bits + 1, 8)}" if bits else me.codec


def _corrected(me: Fusion, sample: ColumnSample, base: WeightedSum) -> CorrectedStack:
    """Many rows favour `pooled`'s own model, and few a fit to the stack's residual, so both count."""
    rows, folds, total = sample.rows, me.folds(sample.rows, FOLDS), base.total(dict(enumerate(sample.beside)))
    central, of_columns = me.cross_fit(
        me.labels[rows], rows, features=sample.columns, classify=True, folds=folds, stop_early=True
    )
    correction, of_both = Model.zero(me.width), np.zeros_like(total)
    if me.regresses:
        features = sample.columns.beside(Coded.of(np.hstack([*sample.beside, total])))
        correction, of_both = me.cross_fit(
            me.y[rows] - base.finish(total), rows, features=features, folds=folds, stop_early=True
        )
    shares, offset = blend(me, scores := np.array([total, of_columns, of_both]), rows)
    me.calibrate(rows, base.finish(offset + mix(shares, scores)))
    return CorrectedStack(
        base, me.width, sample.columns.widths, shares[0], shares[1] * central + offset, shares[2] * correction
    )
