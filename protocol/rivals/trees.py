"""Vertical boosted trees: SecureBoost (Cheng and others, 2021) and FedTree, without their encryption.

A round is one tree, grown a level at a time. The fusion rank sends gradients. For each node every agent
offers its best split's gain; the winner keeps the split and says which rows go left, and the others are told.
Scores accumulate, so they live on one fixed sample of rows.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from colonnade import (
    FUSION,
    Agent,
    Codec,
    Fusion,
    InputError,
    Integers,
    Kind,
    PredictingAgent,
    PredictingFusion,
    Protocol,
)
from colonnade.protocol.rivals import trees_prediction as prediction
from colonnade.protocol.rivals.target_encoding import encoded_columns
from colonnade.protocol.rivals.trees_growing import (
    Nodes,
    Split,
    Splitter,
    TreeBooster,
    binned,
    curvature,
    describe,
)
from colonnade.protocol.rivals.trees_masks import Masks

DEEPEST = 12

ROW_WEIGHTS = Kind("row weights", "down", width=1, codec="f16", sampled=False)
GRADIENTS = Kind("gradients", "down")
ONWARD = Kind("onward", "down", "control")  # in their place, to an agent that has them: the rate, in 1/1000
GAINS = Kind("gains", "up", "scalars", width=2**DEEPEST, codec="f16")  # as square roots, for their range
WINNERS = Kind("winners", "down", "control")  # a rank for each node, or 0 for a leaf
LEFT = Kind("left rows", "any", "votes", sampled=False, codec=Masks())
STOP = Kind("stop", "down", "control")  # how many trees to keep
ALL_ROWS = Kind("all rows", "down", "control")  # from the next tree on, none is held out

LEAST_HELD_OUT = 50  # rows; fewer would stop at random
USUAL_TREES = 100  # where nothing is held out to stop them; the rate is at least that of so many
MOST_TREES = 5000
LEAST_GAIN = 2e-3  # the share of the held-out loss that `patience` further trees must remove


@dataclass(frozen=True, eq=False)
class TreeGrowth:
    """What every party works out from the plan."""

    rows: np.ndarray
    held: int  # the last so many rows are held out
    most: int  # trees
    depth: int


class VerticalTrees(Protocol):
    alpha: float = 1
    rounds: int | None = None  # by default, as many trees as held-out rows bear out
    depth: int = 8
    rate: float | None = None  # by default, the fewer trees the higher
    bins: int = 255
    leaf_rows: int = 5
    ridge: float = 1.0
    tried_columns: int = 32  # the most that an agent searches for one tree
    patience: int = 15  # trees without a gain on held-out rows; 0 holds none out
    own_gradients: bool = False  # agents that have the labels work them out, as in XGBoost's column split

    kinds = (ROW_WEIGHTS, GRADIENTS, ONWARD, GAINS, WINNERS, LEFT, STOP, *prediction.KINDS, ALL_ROWS)
    reads_labels = False

    def __post_init__(self) -> None:
        ranges = {"depth": (1, DEEPEST), "rate": (0.001, 2), "bins": (2, 4096), "ridge": (0, 10**9)}
        ranges |= {"leaf_rows": (1, 10**9), "tried_columns": (1, 10**9), "patience": (0, 10**9)}
        for name, (least, most) in ranges.items():
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise InputError(f"the setting {name!r} of trees must be {least} to {most:,}, not {value}")

    async def agent(self, me: Agent) -> dict[str, Any]:
        plan = await self._plan(me)
        X, encoding = encoded_columns(me)
        features = describe(X[plan.rows], me.categories, self.bins)
        bins, newest = binned(X[plan.rows], features), prediction.NewestSplits(features, encoding)
        booster = TreeBooster(me, plan.rows, self.ridge) if me.knows_labels(me.rank) else None
        weights = booster.weights if booster else np.ones(len(plan.rows))
        grown, fitted = list[list[Split]](), len(plan.rows) - plan.held
        last = None  # gradients that came
        while True:
            kind, values = await me.receive_any(
                FUSION, [ROW_WEIGHTS, GRADIENTS, ONWARD, ALL_ROWS, STOP], _codec(me, last)
            )
            last = values if kind == GRADIENTS else None
            if kind == STOP:
                splits = [each for tree in grown[: values[0]] for each in tree]
                return prediction.agent_part(features, splits) | {"encoding": encoding}
            if kind == ROW_WEIGHTS:
                weights = values[:, 0]
                continue
            if kind == ALL_ROWS:
                fitted = len(plan.rows)
                continue
            if booster:
                booster.fitted = fitted
            gradients = booster.gradients() if booster and kind == ONWARD else values
            statistics = np.zeros((2 + me.width, len(plan.rows)))
            statistics[0, :fitted] = weights[:fitted] > 0
            statistics[1, :fitted] = curvature(gradients, me.classes).mean(axis=1) * weights[:fitted]
            statistics[2:, :fitted] = gradients.T * weights[:fitted]
            tried = me.random("tried columns", me.rank, len(grown)).permutation(len(features))
            splitter = Splitter(bins, features, np.sort(tried[: self.tried_columns]), statistics)
            nodes, newest.splits = await self._offer_splits(me, plan, splitter, bins)
            grown.append(newest.splits)
            if booster and self.own_gradients:
                booster.add(nodes, values[0] / 1000)
            await me.end_round(newest)

    async def fusion(self, me: Fusion) -> dict[str, Any]:
        plan, trees, losses = await self._plan(me), list[prediction.Tree](), []
        booster = TreeBooster(me, plan.rows, self.ridge)
        start = booster.start + booster.shift
        cost, running = self._tree_cost(me, len(plan.rows)), prediction.RunningScores(start, trees)
        rate = round(
            1000 * (self.rate or min(1.5 / min(self.rounds or USUAL_TREES, me.left / cost) ** 0.5, 0.9))
        )
        booster.fitted, most = len(plan.rows) - plan.held, plan.most
        heard: dict[int, np.ndarray] = {}
        if me.weights is not None:
            me.send([a for a in me.agents if not me.knows_labels(a)], ROW_WEIGHTS, booster.weights, plan.rows)
        won, me.status = np.zeros(len(me.agents) + 1, int), "max_rounds"
        while len(trees) < most:
            if me.left < cost + len(me.agents) * (me.size(STOP, 1) + bool(plan.held) * me.size(ALL_ROWS, 0)):
                me.status = "budget"
                break
            able = [a for a in me.agents if me.knows_labels(a) and (self.own_gradients or not trees)]
            me.send(able, ONWARD, [rate * self.own_gradients])
            if others := [agent for agent in me.agents if agent not in able]:
                self._send_gradients(me, others, booster, plan, heard)
            nodes, owners = await self._choose_splits(me, plan)
            values, mass = booster.add(nodes, rate / 1000)
            splits = np.zeros_like(owners)
            for node, owner in enumerate(owners):
                splits[node], won[owner] = won[owner], won[owner] + 1
            child = np.array(nodes.child)
            trees.append({"owner": owners, "split": splits, "child": child, "mass": mass, "value": values})
            await me.end_round(running)
            if booster.fitted < len(plan.rows):
                losses.append(booster.held_out_loss())
                trial = (self.rounds or USUAL_TREES) // 2
                if len(trees) <= trial and len(losses) - 1 - np.argmin(losses) >= self.patience:
                    me.status, trees = "converged", trees[: np.argmin(losses) + 1]
                    break
                # A run that outlasts the trial is short of rows rather than overfitted, so it ends on all.
                if len(trees) >= trial and (self.rounds or self._stalled(losses)):
                    me.send(me.agents, ALL_ROWS, [])
                    booster.fitted, heard = len(plan.rows), {}
                    if not self.rounds:
                        me.status, most = "converged", len(trees) + max(len(trees) // 4, trial)
        me.send(me.agents, STOP, [len(trees)])
        me.facts |= {"trees": len(trees), "depth": plan.depth, "rate": rate / 1000}
        return {"start": start, "trees": trees}

    def _send_gradients(
        self,
        me: Fusion,
        agents: list[int],
        booster: TreeBooster,
        plan: TreeGrowth,
        heard: dict[int, np.ndarray],
    ) -> None:
        """`heard` holds the gradients that each agent got last. Agents that got the same share a frame."""
        before = {id(heard.get(agent)): heard.get(agent) for agent in agents}
        for last in before.values():
            alike = [agent for agent in agents if heard.get(agent) is last]
            sent = me.send(
                alike, GRADIENTS, booster.gradients(), plan.rows[: booster.fitted], _codec(me, last)
            )
            heard |= dict.fromkeys(alike, sent)

    def _stalled(self, losses: list[float]) -> bool:
        earlier = min(losses[: -self.patience], default=math.inf)
        return min(losses[-self.patience :]) >= (1 - LEAST_GAIN) * earlier

    async def _offer_splits(
        self, me: Agent, plan: TreeGrowth, splitter: Splitter, bins: np.ndarray
    ) -> tuple[Nodes, list[Split]]:
        nodes, kept = Nodes(len(plan.rows)), list[Split]()
        for level in range(1, plan.depth + 1):
            me.send(FUSION, GAINS, np.sqrt(splitter.gains(self.ridge, self.leaf_rows)))
            winners, masks = await me.receive(FUSION, WINNERS), dict[int, np.ndarray]()
            for node in np.flatnonzero(winners == me.rank).tolist():
                feature, left = splitter.split(node)
                masks[node] = left.take(bins[feature].take(nodes.rows[nodes.first + node]))
                kept.append((feature, left))
            _send_masks(me, FUSION, plan, nodes, winners == me.rank, masks)
            if not winners.any() or not self._is_told(me, me.rank, level, plan.depth):
                break
            nodes.divide(
                masks | await _receive_masks(me, FUSION, nodes, (winners > 0) & (winners != me.rank))
            )
            if level < plan.depth:
                splitter.descend(np.flatnonzero(winners), nodes.level)
        return nodes, kept

    async def _choose_splits(self, me: Fusion, plan: TreeGrowth) -> tuple[Nodes, np.ndarray]:
        nodes, owners = Nodes(len(plan.rows)), []
        for level in range(1, plan.depth + 1):
            gains, masks = await me.gather(GAINS), dict[int, np.ndarray]()
            winners = np.where(gains.max(axis=0) > 0, gains.argmax(axis=0) + 1, 0)
            me.send(me.agents, WINNERS, winners, codec=Integers(len(me.agents) + 1))
            if not winners.any():
                break
            for agent in me.agents:
                masks |= await _receive_masks(me, agent, nodes, winners == agent)
            for agent in me.agents:
                if self._is_told(me, agent, level, plan.depth):
                    _send_masks(me, agent, plan, nodes, (winners > 0) & (winners != agent), masks)
            owners += winners.tolist()
            nodes.divide(masks)
        return nodes, np.array(owners + [0] * len(nodes.level))

    async def predict_agent(self, me: PredictingAgent, model: Any) -> None:
        if isinstance(model, prediction.NewestSplits):
            model.tell(me)
        else:
            prediction.tell_turns(me, model)

    async def predict_fusion(self, me: PredictingFusion, model: Any) -> np.ndarray:
        if isinstance(model, prediction.RunningScores):
            return await model.follow(me)
        return await prediction.follow_turns(me, model)

    def _is_told(self, me: Agent | Fusion, agent: int, level: int, depth: int) -> bool:
        """The last level's masks matter only to an agent that keeps the scores itself."""
        return level < depth or (self.own_gradients and me.knows_labels(agent))

    async def _plan(self, me: Agent | Fusion) -> TreeGrowth:
        """A budget is shared between rows and trees: the sample shrinks until enough trees are sure to fit.

        Masks mostly cost less than their worst, so the fusion rank then goes on while another tree fits.
        """
        count, left = len(me.agents), max(me.left, 0)
        enough = min(
            (left / count / 60) ** 0.45, left / 2 / self._tree_cost(me, 16), self.rounds or USUAL_TREES
        )
        weighed = sum(not me.knows_labels(agent) for agent in me.agents) * (me.weights is not None)

        def cost(size: int, _: int) -> int:
            once = count * (me.size(STOP, 1) + me.size(ALL_ROWS, 0)) + weighed * me.size(ROW_WEIGHTS, size)
            return once + math.ceil(max(enough, 1) * self._tree_cost(me, size))

        size, _ = await me.plan(self.alpha, self.rounds or MOST_TREES, cost)
        stops = (
            size == me.sample_size(self.alpha)
            and size // 10 >= LEAST_HELD_OUT
            and 0 < 2 * self.patience < (self.rounds or MOST_TREES)
        )
        rows = me.sample(size)
        held = me.folds(rows, 10) == 0 if stops else np.zeros(size, bool)
        held &= held.mean() < 0.5  # a few large groups may leave too little to fit
        most = self.rounds or (MOST_TREES if held.any() else USUAL_TREES)
        return TreeGrowth(np.r_[rows[~held], rows[held]], int(held.sum()), most, self._depth(size))

    def _depth(self, size: int) -> int:
        """A small sample cannot fill a deep tree, whose levels would cost their headers all the same."""
        return min(self.depth, max(1, (size // 16).bit_length() - 1))

    def _tree_cost(self, me: Agent | Fusion, size: int) -> int:
        count, depth = len(me.agents), self._depth(size)
        able = self.own_gradients * sum(map(me.knows_labels, me.agents))
        total = able * me.size(ONWARD, 1) + (count - able) * max(me.size(GRADIENTS, size), me.size(ONWARD, 1))
        for level in range(1, depth + 1):
            nodes = 2 ** (level - 1)
            told = count if level < depth else able
            total += count * (me.size(GAINS, nodes) + me.size(WINNERS, nodes, Integers(count + 1)))
            # A row's bit goes up once, and down to all but the agent that sent it.
            total += (min(nodes, count) + told) * me.size(LEFT, 1) + (1 + min(told, count - 1)) * size // 8
        return total


def _codec(me: Agent | Fusion, last: np.ndarray | None) -> Codec:
    """One tree changes the gradients little, so a codec that can will send only what is new in them."""
    return me.codec if last is None else me.codec.given(known=last.reshape(-1, 1))


def _send_masks(
    me: Agent | Fusion,
    to: int,
    plan: TreeGrowth,
    nodes: Nodes,
    chosen: np.ndarray,
    masks: dict[int, np.ndarray],
) -> None:
    if members := nodes.rows_in(chosen):
        values = np.concatenate([masks[node] for node in np.flatnonzero(chosen).tolist()])
        me.send(to, LEFT, values, plan.rows[np.concatenate(members)], Masks(tuple(map(len, members))))


async def _receive_masks(
    me: Agent | Fusion, source: int, nodes: Nodes, chosen: np.ndarray
) -> dict[int, np.ndarray]:
    if not (lengths := tuple(map(len, nodes.rows_in(chosen)))):
        return {}
    values = await me.receive(source, LEFT, Masks(lengths)) > 0
    return dict(zip(np.flatnonzero(chosen).tolist(), np.split(values, np.cumsum(lengths)[:-1]), strict=True))
