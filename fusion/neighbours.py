"""The crowd for regression (COBRA): known values, found through the machines' predictions.

- A row counts when every used machine's prediction for it is within ε of its prediction for the query.
  Where that gives too few rows, ε widens for that query until there are enough.
- `consensus` takes the plain mean of the rows that count, including all that tie at the edge.
- `correction` fits a plane through them, weighted by distance, and never leaves the range of their values.
- Equal points are stored once, with their count and mean, so masses of them cost nothing.
- Every choice is made by leave-one-out on a fixed sample of the rows. `correction` leaves a row's exact
  copies out with it, or a table with repeated rows would seem to predict its own noise.
- An answer never depends on the rest of its batch.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from colonnade.plugins import stored_as

BLOCK = 1 << 19  # Numbers gathered from the neighbours at once.
COORDINATES = 6  # A correction uses no more: beyond this, no row is near any other.
SIZES = (16, 32, 64)  # The rows that a correction's neighbourhood may hold.
RIDGES = (0.01, 0.3)  # Damping of its plane's slope, as a share of the neighbourhood's variance.
LUCK = 20  # The search for a correction can fit about this many rows' worth of pure noise.
EVIDENCE = 3.5  # Standard errors by which a correction must agree with the residuals left out.


@stored_as("neighbours")
@dataclass(frozen=True, eq=False)
class Neighbours:
    """Make one with `consensus` or `correction`."""

    points: np.ndarray  # Distinct, in the used coordinates, and scaled.
    means: np.ndarray  # (points, k): the mean value at each.
    counts: np.ndarray  # The rows at each.
    scales: np.ndarray  # (M,): what each machine's prediction is multiplied by; zero if it is not used.
    epsilon: float = 0.0
    least: int = 1  # ε widens until this many rows count.
    ridge: float = 0.0  # Above zero, fit a plane with this damping in place of the plain mean.
    shrinkage: float = 1.0
    gain: float = 0.0  # A correction's leave-one-out share of squared residual removed.

    def predict(self, points: ArrayLike) -> np.ndarray:
        """The (q, k) values for (q, M) predictions of the machines."""
        points = _table("points", points)
        if points.shape[1] != len(self.scales):
            raise ValueError(
                f"expected the predictions of {len(self.scales)} machines, not {points.shape[1]}"
            )
        queries = _scaled(points, self.scales)
        first, row = _distinct(queries)
        values = np.empty((len(first), self.means.shape[1]))
        step = max(1, BLOCK // ((self.least + 1) * (queries.shape[1] + values.shape[1])))
        for start in range(0, len(first), step):
            block = queries[first[start : start + step]]
            if self.ridge:
                # A plane says nothing about what lies beyond the known points.
                block = np.clip(block, self._tree.mins, self._tree.maxes)
                values[start : start + step] = self._near(block, self.least).planes(self.least, self.ridge)[0]
            else:
                values[start : start + step] = self._mean(block)
        return self.shrinkage * values[row]

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import cKDTree

        return cKDTree(self.points, leafsize=32, balanced_tree=False)

    def _near(self, queries: np.ndarray, rows: int) -> "_Near":
        """Enough of the nearest points to hold `rows` rows, and one more."""
        distance, index = self._tree.query(queries, range(1, min(rows + 1, len(self.points)) + 1), p=np.inf)
        offsets = self.points.take(index, axis=0) - queries[:, None]
        return _Near(distance, offsets, self.counts[index].astype(float), self.means.take(index, axis=0))

    def _mean(self, queries: np.ndarray) -> np.ndarray:
        near = self._near(queries, self.least)
        radius = np.maximum(near.radius(self.least), self.epsilon)
        values = near.mean(radius)
        # Where even the last point fetched counts, others may too.
        wide = np.flatnonzero(near.distance[:, -1] <= radius)
        sizes = self._tree.query_ball_point(queries[wide], radius[wide], p=np.inf, return_length=True)
        blocks = sizes.cumsum() * values.shape[1] // BLOCK
        for part in np.split(wide, np.flatnonzero(np.diff(blocks)) + 1) if len(wide) else []:
            balls = self._tree.query_ball_point(queries[part], radius[part], p=np.inf, return_sorted=True)
            index = np.fromiter(chain.from_iterable(balls), np.intp)
            starts = np.cumsum([0, *map(len, balls[:-1])])
            counts = self.counts[index, None].astype(float)
            values[part] = np.add.reduceat(self.means[index] * counts, starts) / np.add.reduceat(
                counts, starts
            )
        return values


@dataclass(frozen=True, eq=False)
class _Near:
    """For each query, some points in order of distance."""

    distance: np.ndarray
    offsets: np.ndarray
    counts: np.ndarray
    means: np.ndarray

    def without(self, values: np.ndarray, copies: np.ndarray) -> "_Near":
        """Take each query's own rows out of the nearest point, which is its own."""
        rest = self.counts[:, 0] - copies
        self.means[:, 0] += (self.means[:, 0] - values) * (copies / np.maximum(rest, 1))[:, None]
        self.counts[:, 0] = rest
        return self

    def radius(self, rows: int) -> np.ndarray:
        """The least ε within which there are this many rows, or all of them."""
        last = (self.counts[:, : rows + 1].cumsum(axis=1)[:, :-1] < rows).sum(axis=1)
        return self.distance[np.arange(len(last)), last]

    def mean(self, radius: np.ndarray) -> np.ndarray:
        weights = self.counts * (self.distance <= radius[:, None])
        return (weights[:, None] @ self.means)[:, 0] / weights.sum(axis=1, keepdims=True)

    def planes(self, rows: int, *ridges: float) -> list[np.ndarray]:
        """For each ridge, the height at the query of a plane through the nearest `rows` rows."""
        radius = self.radius(rows)[:, None]
        distance, offsets, counts, means = (
            each[:, : rows + 1] for each in (self.distance, self.offsets, self.counts, self.means)
        )
        # The weight falls nearly to zero at the edge, so it matters little which of tied points were fetched.
        radius = np.where(radius > 0, radius, 1e-100)
        weights = counts * (distance <= radius) * (1.01 - np.minimum(distance / radius, 1) ** 2)
        weights /= weights.sum(axis=1, keepdims=True)
        centre, level = weights[:, None] @ offsets, weights[:, None] @ means
        centred = offsets - centre
        weighted = centred.transpose(0, 2, 1) * weights[:, None]
        spread, slope = weighted @ centred, weighted @ (means - level)
        unit = radius[:, :, None] ** 2 * np.eye(offsets.shape[2]) / 4
        counted = np.where(weights[:, :, None] > 0, means, level)
        low, high = counted.min(axis=1), counted.max(axis=1)
        heights = (level - centre @ np.linalg.solve(spread + ridge * unit, slope) for ridge in ridges)
        return [np.clip(height[:, 0], low, high) for height in heights]


def consensus(points: ArrayLike, values: ArrayLike, epsilon: float | None = None) -> Neighbours:
    """COBRA over n known (n, k) `values`, at the machines' (n, M) predictions for them.

    With `epsilon`, the rows within it count, or else the nearest. With None, ε is for each query the least
    that takes in `least` rows, and that number is chosen by leave-one-out.
    """
    points, values = _rows(points, values, "values")
    if not len(points):
        raise ValueError("a crowd needs at least one known value")
    if epsilon is not None and not epsilon >= 0:
        raise ValueError(f"epsilon must be non-negative, not {epsilon}")
    crowd = _gather(points, values, np.ones(points.shape[1]))
    if epsilon is not None or len(points) == 1:
        return replace(crowd, epsilon=float(epsilon or 0))
    sizes = np.unique(np.geomspace(1, min(len(points) - 1, 256), 17).round().astype(int)).tolist()
    probes = _sample(len(points))[:2000]
    errors = np.zeros(len(sizes))
    step = max(1, BLOCK // (sizes[-1] * (points.shape[1] + values.shape[1])))
    for part in np.split(probes, range(step, len(probes), step)):
        near = crowd._near(points[part], sizes[-1]).without(values[part], np.ones(len(part)))
        errors += [((near.mean(near.radius(size)) - values[part]) ** 2).sum() for size in sizes]
    return replace(crowd, least=sizes[errors.argmin()])


def correction(points: ArrayLike, residuals: ArrayLike) -> Neighbours | None:
    """The crowd over an ensemble's (n, k) `residuals`, at the agents' (n, M) contributions.

    It predicts what to add to the ensemble. None means that these rows show no clear improvement.
    """
    points, residuals = _rows(points, residuals, "residuals")
    first, row = _distinct(np.hstack([points, residuals]))
    if len(first) < 30 or not residuals.any():
        return None
    copies = np.bincount(row)[row]
    unit = residuals / np.abs(residuals).max()

    def left_out(scales: np.ndarray, probes: np.ndarray, rows: int) -> _Near:
        near = _gather(points, unit, scales)._near(_scaled(points[probes], scales), rows)
        return near.without(unit[probes], copies[probes])

    def errors(scales: np.ndarray) -> np.ndarray:
        return _shrunk(left_out(scales, few, 24).planes(24, 0.05)[0], unit[few], copies[few])[0]

    # Where rows are plentiful, the coordinates are chosen on some and judged on others.
    order = first[_sample(len(first))]
    few, many = order[:500], order[-1600:]
    scales = _initial_scales(points[order[:4000]], unit[order[:4000]])
    if not scales.any():
        return None
    best = errors(scales)
    # Try dropping each coordinate, twice over, since one that is useless can hide another. Then shrink.
    # Few rows cannot fill many dimensions, so there a coordinate has to show that it is needed.
    doubt = 0.7 if len(few) == len(order) else 0
    for factor, margin in ((0, 0), (0, -doubt), (0.4, 0.5)):
        for column in sorted(np.flatnonzero(scales), key=lambda column: -scales[column]):
            trial = scales.copy()
            trial[column] *= factor
            if np.count_nonzero(scales) > 1 and _beats(found := errors(trial), best, margin):
                best, scales = found, trial

    near = left_out(scales, many, SIZES[-1])
    options = [
        (*_shrunk(fit, unit[many], copies[many]), fit, size, ridge)
        for size in reversed(SIZES)
        for ridge, fit in zip(RIDGES, near.planes(size, *RIDGES), strict=True)
    ]
    # A smaller neighbourhood is luckier as well as noisier, so it has to win clearly.
    best, shrinkage, fit, size, ridge = options[0]
    for option in options[1:]:
        if _beats(option[0], best, 1):
            best, shrinkage, fit, size, ridge = option
    # The winner of a search looks better than it is, so it is shrunk further by the share that luck explains.
    total = (copies[many] @ unit[many] ** 2).sum()
    luck = LUCK * best.mean()
    if total - best.sum() <= luck:
        return None
    shrinkage = min(shrinkage * float(1 - luck / (total - best.sum())), 1.0)
    gain = float(1 - (copies[many] @ (unit[many] - shrinkage * fit) ** 2).sum() / total)
    # The more coordinates there were to choose from, the more luck can do.
    evidence = EVIDENCE + 0.3 * np.log(max(points.shape[1] / COORDINATES, 1))
    if not _convincing(shrinkage * fit, unit[many], copies[many], evidence):
        return None
    return replace(
        _gather(points, residuals, scales), least=size, ridge=ridge, shrinkage=shrinkage, gain=gain
    )


def _initial_scales(points: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Unit variance for the most promising coordinates, and zero for the rest."""
    span = np.ptp(points, axis=0)
    used = np.flatnonzero(span)
    z = (points[:, used] - points[0, used]) / span[used]
    sd = z.std(axis=0)
    scales = np.zeros(points.shape[1])
    scales[used] = 1 / (sd * span[used])
    if len(used) > COORDINATES:
        # What an additive fit leaves seldom shows in one coordinate, so each is ranked by its best product.
        z = np.clip((z - z.mean(axis=0)) / sd, -3, 3)
        partners = np.column_stack([z, np.ones(len(z))])
        centred = residuals - residuals.mean(axis=0)
        products = sum((partners.T @ (z * column[:, None])) ** 2 for column in centred.T)
        noise = (partners**2).T @ (z**2 * (centred**2).sum(axis=1, keepdims=True))
        promise = (products / np.maximum(noise, 1e-300)).max(axis=0)
        scales[used[np.argsort(-promise, kind="stable")[COORDINATES:]]] = 0
    return scales


def _shrunk(fit: np.ndarray, residuals: np.ndarray, copies: np.ndarray) -> tuple[np.ndarray, float]:
    """Each row's squared error with `fit` best shrunk, and its best multiple, which may be above one."""
    agreement, size = (copies @ (fit * residuals)).sum(), (copies @ fit**2).sum()
    multiple = float(max(agreement, 0) / size) if size else 0.0
    return copies * ((residuals - min(multiple, 1) * fit) ** 2).sum(axis=1), multiple


def _beats(errors: np.ndarray, rival: np.ndarray, margin: float) -> bool:
    """Whether `errors` total less than the rival's, by `margin` standard errors."""
    excess = errors - rival
    return bool(excess.sum() <= -margin * excess.std() * np.sqrt(len(excess)))


def _convincing(fit: np.ndarray, residuals: np.ndarray, copies: np.ndarray, evidence: float) -> bool:
    """Whether the gain is more than luck, and more than a few outliers that happen to be neighbours."""
    saved = copies * (fit * (2 * residuals - fit)).sum(axis=1)
    agreement = copies * (fit * residuals).sum(axis=1)
    # Capping the largest terms keeps a real effect with heavy tails from hiding in its own variance.
    cap = np.quantile(np.abs(agreement), 0.95)
    agreement = np.clip(agreement, -cap, cap)
    # Two neighbours predict each other, which counts their product twice and doubles the variance.
    error = np.sqrt(2 * (agreement**2).sum())
    return bool(agreement.sum() > evidence * error and np.sort(saved)[:-3].sum() > 0)


def _table(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, dtype=float)
    if array.ndim != 2 or not array.shape[1]:
        raise ValueError(f"{name} must be a matrix with at least one column, not of shape {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    return array


def _rows(points: ArrayLike, values: ArrayLike, name: str) -> tuple[np.ndarray, np.ndarray]:
    points, values = _table("points", points), _table(name, values)
    if len(points) != len(values):
        raise ValueError(f"there are {len(points)} points but {len(values)} {name}")
    return points, values


def _sample(rows: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)


def _scaled(points: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return points[:, scales > 0] * scales[scales > 0]


def _distinct(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One row of each group of equal rows, and each row's group. Several times faster than `np.unique`."""
    group = np.zeros(len(table), np.int64)
    for column in table.T:
        values, rank = np.unique(column, return_inverse=True)
        group = np.unique(group * len(values) + rank, return_inverse=True)[1] if group.any() else rank
        if group.max(initial=-1) + 1 == len(table):
            break
    member = np.empty(group.max(initial=-1) + 1, np.intp)
    member[group] = np.arange(len(table))
    return member, group


def _gather(points: np.ndarray, values: np.ndarray, scales: np.ndarray) -> Neighbours:
    points = _scaled(points, scales)
    first, group = _distinct(points)
    counts = np.bincount(group)
    means = np.column_stack([np.bincount(group, column) / counts for column in values.T])
    return Neighbours(points[first], means, counts, scales)
