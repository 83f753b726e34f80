"""Frugal's exchanges: what the fusion rank can ask of an agent, the answer, and the most that it can cost.

`Seller` is an agent's side and `Buyer` the fusion rank's, with the same method for the same exchange. The
sample is always the first rows of one shared order. A seller sends only its models' outputs, each for rows
that the fit did not see.
"""

import numpy as np

from colonnade import FUSION, Agent, Combiner, Fusion, Kind, Model
from colonnade.fusion.stack import mix
from colonnade.protocol.frugal.board import Board, Source, common_ground, significance
from colonnade.protocol.frugal.strength import Calibration, calibrate, origin, strength

STRENGTH = Kind("strength", "up", "scalars")
CLASSIFIER = Kind("classifier's strength", "up", "scalars")  # from a learner that cannot fit a correction
SHOW = Kind("show", "down", "control")  # bits, and up to which row
CORRECT = Kind("correct", "down", "control")  # bits
REFIT = Kind("refit", "down", "control")  # bits
FACTOR = Kind("factor", "down", "control")  # bits, and whether a new target follows
TARGET = Kind("target", "down")
PARTNER = Kind("partner's factor", "down")
HINT = Kind("hint", "down", "scalars")
OUTPUTS = Kind("held-out outputs", "up")
DECLINE = Kind("decline", "up", "control")
END_ROUND = Kind("end of round", "down", "control")
RECIPE = Kind("recipe", "down", "scalars")
ORDERS = (SHOW, CORRECT, REFIT, FACTOR, END_ROUND, RECIPE)
KINDS = (STRENGTH, CLASSIFIER, *ORDERS, TARGET, PARTNER, HINT, OUTPUTS, DECLINE)

LEAST_STRENGTH = 1e-4  # below this an agent's own model is noise
OFFER = 1.5  # standard errors by which a correction must agree with its target to be worth sending
FLOOR = 0.02  # of a factor's mean weight, added to every row's so that none is divided by zero


def _codec(bits: int) -> str:
    return f"z{int(bits)}"


def _order(me: Agent | Fusion) -> np.ndarray:
    return me.random(3).permutation(me.n)


class Seller:
    def __init__(self, me: Agent) -> None:
        self.me, self.order, self.folds = me, _order(me), me.folds()
        self.logistic = bool(me.classes)
        self.start = origin(me.prior, self.logistic)
        y = me.y[self.order]

        def calibrated(outputs: np.ndarray) -> Calibration:
            return calibrate(outputs[self.order], y, self.start, self.logistic)

        model, held_out = me.cross_fit(me.labels, classify=True, stop_early=lambda z: calibrated(z).loss)
        slope, shift, _ = calibrated(held_out)
        self.own = slope * held_out + shift
        self.models = [slope * model + shift]
        self.sent = [self.own[:0]]  # each model's outputs, as the fusion rank has them
        self.residual = self.own[:0]  # what a product is being fitted to

    def meet(self) -> None:
        kind = STRENGTH if self.me.regresses else CLASSIFIER
        self.me.send(FUSION, kind, [strength(self.own, self.me.y)], codec="f16")

    def show(self, bits: int, stop: int) -> None:
        rows = self.order[len(self.sent[0]) : stop]
        self.sent[0] = np.vstack([self.sent[0], self._send(self.own[rows], bits)])

    async def correct(self, bits: int) -> None:
        target = await self.me.receive(FUSION, TARGET)
        self._offer(*self._fit(target), target, bits)

    async def refit(self, bits: int) -> None:
        remainder, hint = await self.me.receive(FUSION, TARGET), await self.me.receive(FUSION, HINT)
        if len(self.sent[0]) < len(remainder):
            self.sent[0] = np.zeros_like(remainder)  # it was dropped after the pilot
        blend, removed = np.split(hint, [len(self.models)])
        known = common_ground(self.sent, self.me.y[self.order[: len(remainder)]], self.start, self.logistic)
        residual, mine = remainder + mix(removed, known), mix(blend, known[:-1])
        model, outputs = self._fit(residual + mine)
        self._offer(model + self._blended(-blend), outputs - mine, residual, bits)

    async def factor(self, bits: int, fresh: int) -> None:
        if fresh:
            self.residual = await self.me.receive(FUSION, TARGET)
        partner = await self.me.receive(FUSION, PARTNER)
        weights = partner**2 + FLOOR * np.mean(partner**2) + 1e-100
        self._sell(*self._fit(self.residual * partner / weights, weights[:, 0]), bits)

    async def end_round(self) -> None:
        recipe = np.empty(0)
        if self.me.monitored:
            with self.me.monitoring():
                recipe = await self.me.receive(FUSION, RECIPE)
        await self.finish(recipe)

    async def finish(self, recipe: np.ndarray) -> Model:
        blend, factors = np.split(recipe, [len(self.models)])
        model = self._blended(blend) if recipe.size else self.models[0]
        for factor in factors:
            model = model.beside(self.models[int(factor)])
        model = model.replying("halves")
        await self.me.end_round(model)
        return model

    def _blended(self, blend: np.ndarray) -> Model:
        parts = (weight * model for weight, model in zip(blend, self.models, strict=True))
        return sum(parts, Model.zero(len(self.start)))

    def _fit(self, target: np.ndarray, weights: np.ndarray | None = None) -> tuple[Model, np.ndarray]:
        rows = self.order[: len(target)]
        return self.me.cross_fit(target, rows, weights=weights, stop_early=True)

    def _offer(self, model: Model, outputs: np.ndarray, residual: np.ndarray, bits: int) -> None:
        if significance(residual, outputs) > OFFER:
            self._sell(model, outputs, bits)
        else:
            self.me.send(FUSION, DECLINE, [])

    def _sell(self, model: Model, outputs: np.ndarray, bits: int) -> None:
        self.models.append(model)
        self.sent.append(self._send(outputs, bits))

    def _send(self, outputs: np.ndarray, bits: int) -> np.ndarray:
        """Rescaled for the noise of rounding, so that a weight fitted to what arrives suits the model too."""
        rounded = self.me.send([], OUTPUTS, outputs, codec=_codec(bits)).ravel()
        scale = rounded @ outputs.ravel() / (rounded @ rounded + 1e-100)
        return self.me.send(FUSION, OUTPUTS, scale * outputs, codec=_codec(bits))


class Buyer:
    """Agents are numbered from 0 here, as on the board."""

    def __init__(self, me: Fusion, board: Board, regressors: list[int]) -> None:
        self.me, self.board, self.regressors = me, board, regressors
        self.y = me.y[_order(me)]

    @classmethod
    async def meet(cls, me: Fusion) -> "Buyer":
        me.require(len(me.agents) * (me.size(STRENGTH, 1, "f16") + me.size(RECIPE, 0)))
        said = [await me.receive_any(rank, [STRENGTH, CLASSIFIER]) for rank in me.agents]
        strengths = np.concatenate([values for _, values in said])
        strengths[strengths < LEAST_STRENGTH] = 0
        board = Board(strengths, origin(me.prior, bool(me.classes)), bool(me.classes))
        return cls(me, board, [i for i, (kind, _) in enumerate(said) if kind == STRENGTH])

    @property
    def left(self) -> float:
        """The bytes still to spend. Those of the recipes are set aside: each model's weight and place."""
        models = (len(sent) for sent in self.board.sent)
        return self.me.left - sum(self.me.size(RECIPE, 2 * count * (count > 1)) for count in models)

    def price_of_show(self, rows: int, bits: int) -> int:
        return self.me.size(SHOW, 2) + self.me.size(OUTPUTS, rows, _codec(bits))

    async def show(self, bits: np.ndarray, stop: int) -> None:
        """Extend the sample with the own outputs of each agent that has any `bits`."""
        asked = np.flatnonzero(bits).tolist()
        for i in asked:
            self.me.send(i + 1, SHOW, [bits[i], stop])
        own = {i: await self.me.receive(i + 1, OUTPUTS) for i in asked}
        self.board.extend(self.y[len(self.board.y) : stop], own)

    def price_of_fit(self, agent: int, *bits: int) -> int:
        """Of a correction, refit or factor whose messages of rows have these bits."""
        me, models = self.me, len(self.board.sent[agent])
        rows = sum(me.size(TARGET, len(self.board.y), _codec(each)) for each in bits)
        longer_recipe = me.size(RECIPE, 4) - me.size(RECIPE, 0)
        return rows + me.size(FACTOR, 2) + me.size(HINT, 2 * models + 1, "f16") + longer_recipe

    async def correct(self, agent: int, down: int, up: int) -> float:
        """Have an agent fit the residual. Returns the share of the loss that this removes."""
        self.me.send(agent + 1, CORRECT, [up])
        self.me.send(agent + 1, TARGET, self.board.remainder(agent)[0], codec=_codec(down))
        return await self._consider(agent)

    async def refit(self, agent: int, down: int, up: int) -> float:
        """Have it fit the residual plus its own contribution, so that its earlier fits' noise can go too."""
        remainder, removed = self.board.remainder(agent)
        self.me.send(agent + 1, REFIT, [up])
        self.me.send(agent + 1, TARGET, remainder, codec=_codec(down))
        self.me.send(agent + 1, HINT, np.r_[self.board.blend(agent), removed], codec="f16")
        return await self._consider(agent)

    async def factor(self, agent: int, partner: np.ndarray, bits: int, fresh: bool) -> Source:
        """Have it fit the u for which u times `partner` is nearest to the residual."""
        self.me.send(agent + 1, FACTOR, [bits, fresh])
        if fresh:
            self.me.send(agent + 1, TARGET, self.board.residual, codec=_codec(bits))
        self.me.send(agent + 1, PARTNER, partner / (partner.std() + 1e-12), codec=_codec(bits))
        return self.board.hold(agent, await self.me.receive(agent + 1, OUTPUTS))

    def price_of_round(self) -> int:
        return self.board.agents * self.me.size(END_ROUND, 0)

    async def end_round(self) -> None:
        self.me.send(self.me.agents, END_ROUND, [])
        if self.me.monitored:
            with self.me.monitoring():
                self._send_recipes()
        await self.me.end_round(self.board.combiner())

    async def finish(self, combiner: Combiner) -> Combiner:
        self._send_recipes()
        await self.me.end_round(combiner)
        return combiner

    def _send_recipes(self) -> None:
        for i in range(self.board.agents):
            self.me.send(i + 1, RECIPE, self.board.recipe(i))

    async def _consider(self, agent: int) -> float:
        kind, outputs = await self.me.receive_any(agent + 1, [OUTPUTS, DECLINE])
        return self.board.admit(self.board.hold(agent, outputs)) if kind == OUTPUTS else 0.0
