"""Ways to choose about `count` test rows. Each gives a mask, and leaves some rows on both sides."""

import numpy as np


def stratified(values: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Evenly spaced rows in the order of their labels, so every class or range of values gets its share."""
    shuffled = random.permutation(len(values))
    order = shuffled[np.argsort(values[shuffled], kind="stable")]
    tested = np.zeros(len(values), bool)
    tested[order[(np.arange(count) * len(values) + random.integers(len(values))) // count]] = True
    return tested


def last_blocks(blocks: np.ndarray, count: int) -> np.ndarray:
    """The rows of the highest-numbered times or groups, as near to `count` as whole ones come."""
    after = len(blocks) - np.bincount(blocks).cumsum()[:-1]
    return np.asarray(blocks > np.abs(after - count).argmin())
