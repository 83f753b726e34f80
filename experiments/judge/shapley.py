"""Which subsets of the agents to train, and how their values make each agent's worth.

Every figure is a weighted sum of the subsets' values, so the same weights give its uncertainty too.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from colonnade.protocol.session.streams import generator

Subset = tuple[int, ...]  # agents from 0, in order
Step = tuple[int, Subset, float]  # an agent, the subset that it joins, and the weight of what that gains


@dataclass(frozen=True, eq=False)
class Design:
    subsets: list[Subset]  # the empty one first, and that of all agents last
    draws: list[list[Step]]  # independent estimates of the Shapley values; a single one is exact

    @classmethod
    def of(cls, agents: int, orders: int, seed: int) -> "Design":
        """All subsets where they are no more than `orders` orders of joining could need; else a sample.

        Each order comes with its reverse, so that of two agents that know the same, each is first as often.
        """
        if 2**agents <= orders * (agents - 1) + agents + 2:
            draws = [_all_steps(agents)]
        else:
            random = generator(seed, "orders of joining")
            drawn = (random.permutation(agents).tolist() for _ in range((orders + 1) // 2))
            draws = [[*_steps(order), *_steps(order[::-1])] for order in drawn]
        steps = [step for draw in (*draws, _last_steps(agents)) for step in draw]
        subsets = {subset for agent, before, _ in steps for subset in (before, _with(before, agent))}
        return cls(sorted(subsets, key=lambda subset: (len(subset), subset)), draws)

    @property
    def exact(self) -> bool:
        return len(self.draws) == 1

    def each_draw(self, values: np.ndarray) -> np.ndarray:
        """Each draw's Shapley values, along a new last axis. `values` has a row for each subset."""
        return np.stack([self._gains(draw, values) for draw in self.draws], axis=-1)

    def shapley(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.each_draw(values).mean(axis=-1))

    def left_out(self, values: np.ndarray) -> np.ndarray:
        return self._gains(_last_steps(len(self.subsets[-1])), values)

    def _gains(self, steps: list[Step], values: np.ndarray) -> np.ndarray:
        value, gains = dict(zip(self.subsets, values, strict=True)), defaultdict[int, float](float)
        for agent, before, weight in steps:
            gains[agent] += weight * (value[_with(before, agent)] - value[before])
        return np.array([gains[agent] for agent in self.subsets[-1]])


def _with(subset: Subset, agent: int) -> Subset:
    return tuple(sorted((*subset, agent)))


def _others(agents: int, agent: int) -> Subset:
    return tuple(other for other in range(agents) if other != agent)


def _all_steps(agents: int) -> list[Step]:
    return [
        (agent, before, 1 / (agents * comb(agents - 1, size)))
        for agent in range(agents)
        for size in range(agents)
        for before in combinations(_others(agents, agent), size)
    ]


def _steps(order: list[int]) -> list[Step]:
    return [(agent, tuple(sorted(order[:place])), 0.5) for place, agent in enumerate(order)]


def _last_steps(agents: int) -> list[Step]:
    return [(agent, _others(agents, agent), 1.0) for agent in range(agents)]
