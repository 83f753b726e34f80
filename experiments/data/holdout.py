"""Ways to choose about `count` test rows. Each gives a mask, and leaves some rows on both sides."""

import numpy as np


def stratified(values: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Evenly spaced rows in the order of their labels, so every class or range of values gets its share."""
    shuffled = random.permutation(len(values))
    order = shuffled[np.argsort(values[shuffled], kind="stable")]
    tested = np.zeros(len(values), bool)
    tested[order[(np.arange(count) * len(values) + random.integers(len(values))) // count]] = True
    return tested


def latest(times: np.ndarray, count: int) -> np.ndarray:
    """Rows of equal time stay on one side."""
    return _last_blocks(np.unique(times, return_inverse=True)[1], count)


def whole_groups(groups: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """`groups` are numbers from 0."""
    return _last_blocks(random.permutation(groups.max() + 1)[groups], count)


def _last_blocks(blocks: np.ndarray, count: int) -> np.ndarray:
    """The rows of the highest-numbered blocks, as near to `count` as whole blocks come."""
    after = len(blocks) - np.bincount(blocks).cumsum()[:-1]
    return np.asarray(blocks > np.abs(after - count).argmin())
