"""95% intervals for what is measured on a sample of rows, by the jackknife.

The rows are dealt into blocks, and a statistic is measured again without each block in turn. That serves any
metric and any difference of metrics alike, in a few dozen passes where a bootstrap would take a thousand.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from colonnade.metrics import SHARES, measure
from colonnade.protocol.seeds import generator

Interval = list[float] | None


@dataclass(frozen=True, eq=False)
class Scored:
    """Rows' true outcomes and what a model said of them, as `measure` takes them."""

    outcomes: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray | None

    def measure(self, name: str, rows: np.ndarray | slice = slice(None)) -> float:
        """NaN where the rows leave the metric undefined."""
        shares = None if self.probabilities is None else self.probabilities[rows]
        value = measure(self.outcomes[rows], self.predicted[rows], shares, [name])[name]
        return np.nan if value is None else value

    def jackknife(self, name: str, blocks: np.ndarray) -> np.ndarray:
        """The metric without each block."""
        if not blocks.any():
            return np.full(2, np.nan)
        return np.array([self.measure(name, blocks != block) for block in range(blocks.max() + 1)])


def deal(groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A block for each row, of up to `count`. `groups` numbers from 0 the rows that must stay together."""
    return np.asarray(generator(seed, "jackknife blocks").permutation(groups.max() + 1)[groups] % count)


def jackknife_margin(without: np.ndarray) -> np.ndarray:
    """Half an interval's width, from a statistic without each block along the last axis."""
    blocks = without.shape[-1]
    return np.asarray(special.stdtrit(blocks - 1, 0.975) * np.sqrt((blocks - 1) * without.var(axis=-1)))


def mean_margin(draws: np.ndarray) -> np.ndarray:
    """Half an interval's width for the mean of independent draws along the last axis."""
    return np.asarray(jackknife_margin(draws) / (draws.shape[-1] - 1))


def as_interval(ends: Sequence[float] | np.ndarray) -> Interval:
    return [float(end) for end in ends] if np.isfinite(ends).all() else None


def metric_interval(scored: Scored, name: str, blocks: np.ndarray) -> Interval:
    """None where the rows are too few to tell, as with one row of a class or no mistake to learn from."""
    value = scored.measure(name)
    if name == "error":
        return wilson(value, len(blocks))
    # The margin is laid out on a scale where errors are nearly symmetric, which also keeps it in range.
    margins = np.array([-1, 1]) * jackknife_margin(scored.jackknife(name, blocks))
    with np.errstate(all="ignore"):
        if name in SHARES:
            return as_interval(special.expit(special.logit(value) + margins / (value * (1 - value))))
        if name == "r2":
            return as_interval(1 - (1 - value) * np.exp(-margins / (1 - value)))
        return as_interval(value * np.exp(margins / value))


def wilson(share: float, rows: int) -> Interval:
    """Wilson's interval for a share, which is sound even where it is zero."""
    pull = special.ndtri(0.975) ** 2 / rows
    margin = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return as_interval(((share + pull / 2 + np.array([-margin, margin])) / (1 + pull)).clip(0, 1))
