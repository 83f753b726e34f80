"""Each agent's share of a prediction: its Shapley value, where a team is worth what it would predict alone.

The values are a fixed linear map of the teams' worths, by the weighted least squares of Charnes and others
(1988). With every team that is exact. With a sample it is KernelSHAP, and still exact where worths add up.
The sample depends only on the number of agents, so a row's reasons never depend on the other rows.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import combinations
from math import comb

import numpy as np

MOST_AGENTS = 256
EXACT_AGENTS = 8
TEAMS_AN_AGENT = 16  # of a sample, beside each agent alone and all but each


def shapley(agents: list[int], worth: Callable[[list[int]], np.ndarray], gain: np.ndarray) -> np.ndarray:
    """Rows x these agents. `worth` gives a team's for each row, and `gain` is what all add to nobody."""
    values = np.repeat(gain[:, None] / len(agents), len(agents), axis=1)
    for team, effects in zip(*_design(len(agents)), strict=True):
        values += worth(np.compress(team, agents).tolist())[:, None] * effects
    return values


@lru_cache(16)
def _design(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Teams as masks, and what each one's worth adds to each agent's value beyond an equal share."""
    sizes = np.arange(1, count)
    kernel = 1 / (sizes * (count - sizes))
    random, by_size = np.random.default_rng(count), dict[int, np.ndarray]()
    for size in range(1, count // 2 + 1):
        quota = max(round(TEAMS_AN_AGENT * count * kernel[size - 1] / kernel.sum()), 2)
        if size == 1 or count <= EXACT_AGENTS or comb(count, size) <= quota:
            teams = np.array([np.isin(range(count), team) for team in combinations(range(count), size)])
        else:
            teams = random.permuted(np.tile(np.arange(count) < size, (quota, 1)), axis=1)
        by_size[size] = teams
        by_size.setdefault(count - size, ~teams)
    if not by_size:
        return np.empty((0, count), bool), np.empty((0, count))
    # Teams are compared only with those of their size, since what size alone explains is shared equally.
    centred = np.vstack([teams - teams.mean(axis=0) for teams in by_size.values()])
    roots = np.concatenate(
        [np.full(len(teams), np.sqrt(kernel[size - 1] / len(teams))) for size, teams in by_size.items()]
    )[:, None]
    return np.vstack(list(by_size.values())), np.linalg.pinv(roots * centred, 1e-9).T * roots
