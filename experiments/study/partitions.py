"""Sharing one table's columns out among agents: in blocks, by name, at random, by importance or correlation.

The last two follow VertiBench (Wu, Hou and He, 2024). Columns are known by place, and no label is seen.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from colonnade.errors import InputError
from colonnade.plugins import suggestion

_METHODS = ("blocks", "prefix", "random", "importance", "correlation")
_STREAM = zlib.crc32(b"partition")
_MOST_ROWS = 20_000  # they give a correlation to about 0.007
_MOST_SWAPS = 600  # that one search tries
_WORK = 4e8  # for one search, in multiplications: wide blocks get fewer swaps


class Partition(NamedTuple):
    method: str
    parameter: float = 0.0


def parse_partition(text: str) -> Partition:
    method, colon, given = (part.strip().lower() for part in text.partition(":"))
    try:
        value = float(given)
    except ValueError:
        value = math.nan
    sound = {"importance": 0 < value < math.inf, "correlation": 0 <= value <= 1}.get(method, not colon)
    if method not in _METHODS or not sound:
        near = "" if method in _METHODS else suggestion(method, _METHODS)
        raise InputError(
            f"--partition cannot be {text!r}{near}: choose blocks, prefix, random, importance:A with A above "
            "0, or correlation:B with B from 0 to 1"
        )
    return Partition(method, value if colon else 0.0)


def share_out(
    partition: Partition, columns: int, agents: int, seed: int, training: Callable[[], pd.DataFrame]
) -> list[list[int]]:
    """Each agent's columns, in the table's order. `training` gives the training rows, if they are needed."""
    random = np.random.default_rng([seed, _STREAM])
    if partition.method == "blocks" or agents == 1:
        owners = _in_blocks(np.arange(columns), agents)
    elif partition.method == "random":
        owners = _in_blocks(shuffled(columns, seed), agents)
    elif partition.method == "importance":
        owners = random.choice(agents, columns, p=random.dirichlet([partition.parameter] * agents))
        owners[random.choice(columns, agents, replace=False)] = np.arange(agents)
    else:
        owners = by_correlation(spearman(training(), random), agents, partition.parameter, random)
    return [np.flatnonzero(owners == agent).tolist() for agent in range(agents)]


def by_prefix(names: Sequence[str], agents: int | None = None) -> dict[str, list[int]]:
    """An agent for each start of a name, up to its first underscore. A count of `agents` must agree."""
    spellings, groups = dict[str, str](), dict[str, list[int]]()
    for place, name in enumerate(names):
        prefix = name.partition("_")[0] or name
        groups.setdefault(spellings.setdefault(prefix.lower(), prefix), []).append(place)
    if agents not in (None, len(groups)):
        raise InputError(f"--partition prefix finds {len(groups)} agent(s), not {agents}; leave out --agents")
    return groups


def shuffled(columns: int, seed: int) -> np.ndarray:
    """The seed's own stream, which `split --random` has always used."""
    return np.random.default_rng(seed).permutation(columns)


def spearman(frame: pd.DataFrame, random: np.random.Generator) -> np.ndarray:
    """Text is ranked alphabetically, and a missing value takes the middle rank."""
    if len(frame) > _MOST_ROWS:
        frame = frame.take(random.choice(len(frame), _MOST_ROWS, replace=False))
    ranks = np.empty(frame.shape)
    for place, (_, column) in enumerate(frame.items()):
        own = (column if column.dtype.kind == "f" else column.astype(object)).rank()
        ranks[:, place] = (own - own.mean()).fillna(0)
    ranks /= np.linalg.norm(ranks, axis=0).clip(1e-12)
    matrix = ranks.T @ ranks
    np.fill_diagonal(matrix, 1)
    return matrix.round(9)  # the last bits vary with the number of threads


def by_correlation(matrix: np.ndarray, agents: int, share: float, random: np.random.Generator) -> np.ndarray:
    """Each column's agent, in blocks of equal size whose score is `share` of the way from least to greatest.

    The score is low where related columns stay together, and high where they are dealt round. Those two
    arrangements start the searches for its extremes, and a path of swaps between these leads to the aim.
    """
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    columns, search = len(matrix), _Search(matrix, agents, random)
    distances = squareform(1 - np.abs(matrix).clip(0, 1), checks=False)
    order = hierarchy.leaves_list(hierarchy.linkage(distances, "average"))
    dealt = np.empty(columns, int)
    dealt[order] = np.arange(columns) % agents
    starts = [_in_blocks(np.roll(order, turn * columns // (4 * agents)), agents) for turn in range(4)]
    starts += [dealt, *(_in_blocks(random.permutation(columns), agents) for _ in range(4))]
    starts.sort(key=search.score)
    least, greatest = search.improve(starts[0], -1), search.improve(starts[-1], 1)
    low, high = search.score(least), search.score(greatest)
    aim = low + share * (high - low)
    path = _path(least, greatest, random)
    while len(path) > 2:
        middle = len(path) // 2
        path = path[middle:] if search.score(path[middle]) < aim else path[: middle + 1]
    nearest = min(path, key=lambda owners: abs(search.score(owners) - aim))
    return random.permutation(agents)[search.improve(nearest, aim, (high - low) / 200)]


def _in_blocks(order: np.ndarray, agents: int) -> np.ndarray:
    owners = np.empty(len(order), int)
    for agent, block in enumerate(np.array_split(order, agents)):
        owners[block] = agent
    return owners


def _path(start: np.ndarray, end: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """Partitions from one to the other, each a swap away from the last."""
    path = [start]
    for column in random.permutation(len(start)):
        if (owners := path[-1])[column] != end[column]:
            other = random.choice(np.flatnonzero((owners == end[column]) & (owners != end)))
            path.append(_swapped(owners, column, other))
    return path


def _swapped(owners: np.ndarray, one: int, other: int) -> np.ndarray:
    owners = owners.copy()
    owners[[one, other]] = owners[[other, one]]
    return owners


class _Search:
    """The score is the mean, over ordered pairs of agents, of the pair's spread less the first one's own."""

    def __init__(self, matrix: np.ndarray, agents: int, random: np.random.Generator) -> None:
        self._agents, self._random, self._width = agents, random, math.ceil(len(matrix) / agents)
        self._matrix = np.pad(matrix, (0, 1))  # a column of zeros fills the narrower blocks

    def score(self, owners: np.ndarray) -> float:
        return self._total(self._spreads(owners, np.arange(self._agents)))

    def improve(self, owners: np.ndarray, aim: float, near_enough: float = 0) -> np.ndarray:
        """Go round the pairs of columns, and keep each swap that brings the score nearer to `aim`."""
        spreads, pairs = self._spreads(owners, np.arange(self._agents)), np.triu_indices(len(owners), 1)
        tries = min(_MOST_SWAPS, int(_WORK / self._agents / (self._width + 12) ** 3))
        order = self._random.choice(len(pairs[0]), min(tries, len(pairs[0])), replace=False)
        in_vain = 0
        for pair in np.resize(order, tries):
            off, (one, other) = abs(self._total(spreads) - aim), (side[pair] for side in pairs)
            if off <= near_enough or in_vain == len(order):
                break
            in_vain += 1
            if owners[one] != owners[other]:
                trial, changed, both = _swapped(owners, one, other), spreads.copy(), owners[[one, other]]
                changed[both] = self._spreads(trial, both)
                changed[:, both] = changed[both].T.copy()
                if abs(self._total(changed) - aim) < off - 1e-7:
                    owners, spreads, in_vain = trial, changed, 0
        return owners

    def _spreads(self, owners: np.ndarray, some: np.ndarray) -> np.ndarray:
        """For each of `some` with each agent, the spread of their block's singular values.

        That is their sample standard deviation over the root of their count, and 0 for a single one.
        """
        sizes = np.bincount(owners)
        held = np.full((self._agents, self._width), -1)
        held[np.arange(self._width) < sizes[:, None]] = np.argsort(owners, kind="stable")
        blocks = self._matrix[held[some][:, None, :, None], held[None, :, None, :]]
        squares = np.linalg.eigvalsh(blocks @ blocks.swapaxes(-1, -2)).clip(0)
        count = np.minimum(sizes[some][:, None], sizes)
        real = np.arange(self._width) >= self._width - count[..., None]  # the filling's zeros come first
        return np.asarray(np.sqrt(squares).std(axis=-1, where=real) / np.sqrt(np.maximum(count - 1, 1)))

    def _total(self, spreads: np.ndarray) -> float:
        return float((spreads.sum() - self._agents * spreads.trace()) / (self._agents * (self._agents - 1)))
