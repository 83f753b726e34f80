"""How earlier formats' `frugal`, `splitnet` and `pooled` models predict. They must not change.

Format 3 has only `Layers` here. In format 2, where a weighted sum is enough for `frugal`, every agent answers
the fusion rank, in one step. Otherwise they send their signals to the chair, which answers for all in a
second step. Advisers get the chair's scores and some signals, and answer with corrections in a third. If an
agent that this needs is absent, the others' own models stand in, in one step.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from colonnade import FUSION, Kind, Model, PredictingAgent, PredictingFusion, WeightedSum, stored_as
from colonnade.fusion.kernel_ridge import KernelRidge
from colonnade.fusion.stack import mix
from colonnade.protocol.frugal import Frugal
from colonnade.protocol.frugal.first_fit import evidence
from colonnade.protocol.rivals.splitnet import Bottom, SplitNet, Top, kinds_of

STAND_IN = Kind("stand-in", "down", "control")  # whether to answer alone; nothing, to go on as usual
SIGNAL = Kind("signal", "across", codec="f16")
SCORES = Kind("scores", "up", codec="f16")

DOUBT = 0.03  # as these models were trained


@stored_as("frugal surface")
@dataclass(frozen=True, eq=False)
class Surface:
    """Signals are given as signals x rows x width."""

    stretch: np.ndarray  # of each signal
    centres: np.ndarray  # signals x centres x width
    heights: np.ndarray  # centres x width

    def __call__(self, signals: np.ndarray) -> np.ndarray:
        stretch = self.stretch.repeat(signals.shape[2])
        return KernelRidge(stretch, stretch * np.hstack([*self.centres]), self.heights).predict(
            np.hstack([*signals])
        )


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

    def of(self, me: PredictingAgent, cells: list[np.ndarray], values: list[np.ndarray]) -> np.ndarray:
        total, places = self.offset + self.blend[0] * values[-1], [cells[i][:, None] for i in self.located]
        if self.learner:
            features = np.hstack([*places, *(values[i] for i in self.learned)])
            total += self.blend[1] * me.outputs(self.learner, features=features)
        if self.surface:
            signals = [*places * (values[0].shape[1] == 1), *(values[i] for i in self.curved)]
            total += self.blend[2] * self.surface(np.array(signals, float))
        return total


@stored_as("frugal signal")
@dataclass(frozen=True, eq=False)
class Signal:
    """What an agent says of a row: `own` times the evidence of its own model, plus a further model."""

    own: float
    further: Model

    def of(self, me: PredictingAgent, own: np.ndarray | float) -> np.ndarray:
        return self.own * own + me.outputs(self.further)


@stored_as("frugal second model")
@dataclass(frozen=True, eq=False)
class SecondModel:
    """The chair's model of the labels from its columns, the others' signals and perhaps its `main` one."""

    model: Model
    main: Signal | None


@stored_as("frugal adviser")
@dataclass(frozen=True, eq=False)
class Adviser:
    """An agent's correction, from its own columns and so many signals. The last is the chair's scores."""

    model: Model
    signals: int
    afresh: bool  # the model does not read those scores, and the correction is how far it differs from them

    def correction(self, me: PredictingAgent, context: list[np.ndarray]) -> np.ndarray:
        reads, undone = (context[:-1], context[-1]) if self.afresh else (context, 0.0)
        return me.outputs(self.model, features=np.hstack(reads)) - undone


@stored_as("frugal desk")
@dataclass(frozen=True, eq=False)
class Desk:
    """The chair's part. Signals are numbered as in `senders`, and their weighted sum is number -1."""

    senders: list[int]  # a rank for each signal; the chair's own are among them
    weights: np.ndarray  # of each signal
    offset: np.ndarray
    surface: Surface | None
    curved: list[int]  # the signals that the surface reads
    blend: np.ndarray  # the weights of the sum, the surface, and the chair's second fit
    contexts: list[tuple[int, list[int]]]  # by rank, what the second fit and each adviser read


@stored_as("frugal agent share")
@dataclass(frozen=True, eq=False)
class AgentShare:
    """An agent's part. With no `chair`, its signals go to the fusion rank."""

    agents: int
    own: Model
    prior: np.ndarray | None
    signals: list[Signal]
    chair: int = 0
    in_context: Adviser | SecondModel | None = None
    desk: Desk | None = None

    async def answer(self, me: PredictingAgent) -> None:
        words = (await me.receive(FUSION, STAND_IN)).tolist() if len(me.agents) < self.agents else []
        signals = [Signal(1.0, Model.zero(me.width))] * words[0] if len(words) else self.signals
        main = self.in_context.main if isinstance(self.in_context, SecondModel) else None
        needs_own = any(signal.own for signal in (*signals, main) if signal)
        own = evidence(me.outputs(self.own), self.prior, DOUBT) if needs_own else 0.0
        said = [signal.of(me, own) for signal in signals]
        if len(words) or not self.chair:
            for values in said:
                me.send(FUSION, SCORES, values)
        elif self.desk:
            me.send(FUSION, SCORES, await self._aggregate(me, self.desk, said, own))
        else:
            for values in said:
                me.send(self.chair, SIGNAL, values)
            if isinstance(adviser := self.in_context, Adviser):
                context = [await me.receive(self.chair, SIGNAL) for _ in range(adviser.signals)]
                me.send(FUSION, SCORES, adviser.correction(me, context))

    async def _aggregate(
        self, me: PredictingAgent, desk: Desk, said: list[np.ndarray], own: np.ndarray | float
    ) -> np.ndarray:
        mine = iter(said)
        signals = np.array(
            [next(mine) if rank == me.rank else await me.receive(rank, SIGNAL) for rank in desk.senders]
        )
        signals = signals.reshape(len(desk.senders), me.n, me.width)
        summed = mix(desk.weights, signals)
        signals = np.array([*signals, summed])
        total = desk.offset + desk.blend[0] * summed
        contexts = {rank: list(signals[read]) for rank, read in desk.contexts}
        if desk.surface:
            total += desk.blend[1] * desk.surface(signals[desk.curved])
        if isinstance(second := self.in_context, SecondModel):
            context = contexts.pop(me.rank) + ([second.main.of(me, own)] if second.main else [])
            scores = me.outputs(second.model, features=np.hstack(context))
            total += desk.blend[2] * evidence(scores, self.prior, DOUBT)
        for rank, context in contexts.items():
            for values in (*context, total):
                me.send(rank, SIGNAL, values)
        return total


@stored_as("frugal fusion share")
@dataclass(frozen=True, eq=False)
class FusionShare:
    """The fusion rank's part."""

    usual: WeightedSum  # of the answers that it gets with every `needed` agent present
    stand_in: WeightedSum  # of the agents' own models
    needed: list[int] = field(default_factory=list)  # ranks
    layered: bool = False  # whether there is more than a weighted sum
    everyone: bool = False  # whether agents of no weight answer too, not having been told

    async def ask(self, me: PredictingFusion) -> np.ndarray:
        present, combiner = [rank - 1 for rank in me.agents], self.usual
        asked = present if self.everyone else np.flatnonzero(combiner.weights).tolist()
        if standing_in := not set(self.needed) <= set(me.agents):
            combiner, asked = self.stand_in, self.stand_in.choose(present)
        for agent in present if len(present) < len(combiner.weights) else ():
            me.send(agent + 1, STAND_IN, [agent in asked] if standing_in else [])
        outputs = {agent: await me.receive(agent + 1, SCORES) for agent in asked}
        total = combiner.total(outputs) if outputs else np.tile(combiner.offset, (me.n, 1))
        return combiner.finish(total)


class EarlierFrugal(Frugal):
    kinds = (*Frugal.kinds, STAND_IN, SIGNAL, SCORES)  # type: ignore[assignment]


class EarlierSplitNet(SplitNet):
    async def predict_agent(self, me: PredictingAgent, model: dict[str, Any]) -> None:
        embedding = Bottom(model["centre"], model["spread"], model["weights"]).predict(me.X)
        me.send(FUSION, kinds_of(model["kind"])[0], embedding, np.arange(me.n), "f16")

    async def predict_fusion(self, me: PredictingFusion, model: dict[str, Any]) -> np.ndarray:
        embeddings = {agent - 1: await me.receive(agent, kinds_of(model["kind"])[0]) for agent in me.agents}
        return Top(model["weights"], model["means"][None], bool(me.classes)).combine(embeddings)


@stored_as("shipment")
@dataclass(frozen=True, eq=False)
class Shipment:
    """What format 1 has in place of a `Packing`. It reads the indicators, and ships only numbers."""

    projection: np.ndarray
    shift: np.ndarray
    cuts: list[np.ndarray]

    def predict(self, X: np.ndarray) -> np.ndarray:
        Z = X @ self.projection - self.shift
        if not self.cuts:
            return Z
        return np.column_stack([cuts.searchsorted(z) for cuts, z in zip(self.cuts, Z.T, strict=True)])
