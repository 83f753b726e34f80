"""Prediction by vertical trees. Agents keep the splits, and the fusion rank the trees' shapes and leaves.

Each agent says which way each row goes at each of its splits, in one step. No threshold travels, nor which
column a split is on. At a node of an absent agent a row goes both ways, in the training rows' shares.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from colonnade import FUSION, Kind, Model, PredictingAgent, PredictingFusion
from colonnade.protocol.rivals.target_encoding import with_encoding
from colonnade.protocol.rivals.trees_growing import Features, Split, binned
from colonnade.protocol.rivals.trees_masks import Masks
from colonnade.scores import probabilities

REPEATS = Kind("repeated splits", "up", "control")
TURNS = Kind("turns", "up", "scalars")
NEWEST_TURNS = Kind("newest turns", "up", "bytes")
KINDS = (REPEATS, TURNS, NEWEST_TURNS)

MANY_ROWS = 32  # from here on, it pays to say which splits are the same, and answer for each only once
AT_ONCE = 1_000_000  # turns in a message, to bound memory

# For each node: its `owner` (0 at a leaf), which `split` of that agent's it is, its left `child` (the right
# is next), its training rows' `mass`, and its `value`.
Tree = dict[str, np.ndarray]


def agent_part(features: Features, splits: list[Split]) -> dict[str, Any]:
    table = np.array([np.r_[feature, np.packbits(left)] for feature, left in splits] or np.zeros((0, 2)), int)
    distinct, places = np.unique(table, axis=0, return_inverse=True)
    sides = distinct[:, 1:].astype(np.uint8)
    return {"features": features, "on": distinct[:, 0], "sides": sides, "places": places.ravel()}


def tell_turns(me: PredictingAgent, part: dict[str, Any]) -> None:
    answered = part["places"]
    if len(answered) and me.n >= MANY_ROWS:
        # In the order of first use, which says nothing of the columns or the thresholds.
        answered = answered[np.sort(np.unique(answered, return_index=True)[1])]
        me.send(FUSION, REPEATS, answered.argsort()[part["places"]])
    X = with_encoding(me.coded, part.get("encoding"))
    bins, sides = binned(X, part["features"]), np.unpackbits(part["sides"], axis=1)
    for some in _portions(answered, me.n):
        turns = np.array([sides[split].take(bins[part["on"][split]]) for split in some])
        me.send(FUSION, TURNS, turns, np.arange(me.n), Masks((me.n,) * len(some)))


async def follow_turns(me: PredictingFusion, forest: dict[str, Any]) -> np.ndarray:
    said, splits = {}, {}
    for agent in me.agents:
        places = np.arange(sum(int((tree["owner"] == agent).sum()) for tree in forest["trees"]))
        if len(places) and me.n >= MANY_ROWS:
            places = await me.receive(agent, REPEATS)
        told = [np.empty((0, me.n), bool)]
        for some in _portions(np.unique(places), me.n):
            told.append((await me.receive(agent, TURNS, Masks((me.n,) * len(some)))).reshape(-1, me.n) > 0)
        said[agent - 1], splits[agent - 1] = np.vstack(told).T, places

    def combine(team: dict[int, np.ndarray], _: object = None) -> np.ndarray:
        turns = {agent + 1: [own[:, place] for place in splits[agent]] for agent, own in team.items()}
        scores = np.tile(forest["start"], (len(next(iter(team.values()))), 1))
        for tree in forest["trees"]:
            _add(tree, turns, scores)
        return probabilities(scores) if me.classes else scores

    me.explain(said, None, combine)
    return combine(said)


def _portions(splits: np.ndarray, rows: int) -> list[np.ndarray]:
    step = max(AT_ONCE // rows, 1)
    step -= step == rows > 1  # an audit tells rows from splits by their number
    return [splits[start : start + step] for start in range(0, len(splits), step)]


def _add(tree: Tree, turns: Mapping[int, Any], scores: np.ndarray) -> None:
    owners, splits, children, mass = (tree[key].tolist() for key in ("owner", "split", "child", "mass"))
    waiting = [(0, np.arange(len(scores)), 1.0)]
    while waiting:
        node, rows, share = waiting.pop()
        child = children[node]
        if not owners[node]:
            scores[rows] += share * tree["value"][node]
        elif owners[node] in turns:
            left = turns[owners[node]][splits[node]][rows]
            waiting += [(child, rows.compress(left), share), (child + 1, rows.compress(~left), share)]
        else:
            waiting += [(side, rows, share * mass[side] / mass[node]) for side in (child, child + 1)]


@dataclass(eq=False)
class NewestSplits:
    """An agent's model while errors are monitored. Asking about every tree after each would take too long,
    so it answers for the newest, and names the rows by a checksum for `RunningScores` to add them to."""

    features: Features
    encoding: Model | None
    splits: Sequence[Split] = ()
    bins: dict[bytes, np.ndarray] = field(default_factory=dict)

    def tell(self, me: PredictingAgent) -> None:
        name = zlib.crc32(np.ascontiguousarray(me.X).data).to_bytes(4)
        if name not in self.bins:
            self.bins[name] = binned(with_encoding(me.coded, self.encoding), self.features)
        turns = [np.packbits(left.take(self.bins[name][feature])).tobytes() for feature, left in self.splits]
        me.send(FUSION, NEWEST_TURNS, b"".join([name, *turns]))


@dataclass(eq=False)
class RunningScores:
    """The fusion rank's model while errors are monitored."""

    start: np.ndarray
    trees: list[Tree]
    known: dict[object, tuple[int, np.ndarray]] = field(default_factory=dict)  # trees added, and their sum

    async def follow(self, me: PredictingFusion) -> np.ndarray:
        told = {agent: await me.receive(agent, NEWEST_TURNS) for agent in me.agents}
        name = (me.n, *((agent, data[:4].tobytes()) for agent, data in told.items()))
        added, scores = self.known.get(name) or (0, np.tile(self.start, (me.n, 1)))
        if added < len(self.trees):
            tree, turns = self.trees[-1], {}
            for agent, data in told.items():
                bits = np.unpackbits(data[4:].reshape(-1, (me.n + 7) // 8), axis=1).view(bool)
                turns[agent] = dict(zip(tree["split"][tree["owner"] == agent].tolist(), bits, strict=True))
            _add(tree, turns, scores)
            self.known[name] = len(self.trees), scores
        return probabilities(scores) if me.classes else scores
