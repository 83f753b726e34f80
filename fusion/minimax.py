"""Weights that are safe against an uncertain covariance (Zheng, Kulkarni and Poor, equation 25).

Minimise aᵀAa + Σ_{i≠j} δᵢⱼ|aᵢ||aⱼ| subject to Σa = 1.

- A *face* gives each weight a sign: -1, 0 or +1. The objective is not convex, but on a face it is a
  quadratic, and the minimum is the stationary point of its own face.
- Up to `EXACT` agents every face is tried. Beyond that the problem contains maximum clique, so a search from
  many fixed starts returns the best local minimum that it finds, and reports only the unboundedness it meets.
- A tiny ridge picks the most even weights where the problem is flat. The last step takes it off again.
- An indefinite A may have a minimum that is finite and negative. That is returned like any other.
"""

from functools import cache
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

EXACT = 8
RIDGE = np.pi * 1e-11  # Irrational, so that no tidy input cancels it and leaves a face singular.


class Unbounded(ValueError):
    """The covariance is indefinite, and delta is too small to give the objective a minimum."""

    def __init__(self, message: str = "A is indefinite and delta too small: there is no minimum") -> None:
        super().__init__(message)


def minimax_weights(A: ArrayLike, delta: ArrayLike) -> np.ndarray:
    """The weights, summing to one, with the least error under the worst covariance within `delta` of `A`.

    `A` is the symmetric D×D covariance of the agents' residuals. `delta` is a non-negative number or a D×D
    matrix, in the units of `A`; its diagonal is ignored. Raises `Unbounded` when there is no minimum, and
    `ValueError` for malformed input.
    """
    A, delta = _checked(A, delta)
    if len(A) == 1:
        return np.ones(1)
    scale = np.abs(A).max() or delta.max() or 1.0
    A, delta = A / scale, delta / scale
    variance = np.maximum(A.diagonal(), 1e-12)
    ridged = A.copy()
    ridged[np.diag_indices(len(A))] = np.maximum(A.diagonal(), 0) + RIDGE * variance
    if not delta.any():
        a = _unprotected(ridged)
    elif len(A) <= EXACT:
        a = _enumerate(ridged, delta)
    else:
        a = _search(ridged, delta)
    # Along a direction with slope but no curvature, only the ridge has stopped the descent.
    if np.abs(a).max() > 1e6 and _value(A, delta, a) < -1:
        raise Unbounded
    return _polish(A, delta, a, np.sqrt(variance))


def worst_case(A: ArrayLike, delta: ArrayLike, weights: ArrayLike) -> float:
    """The error of `weights` under the worst covariance within `delta` of `A`."""
    A, delta = _checked(A, delta)
    a = np.asarray(weights, dtype=float)
    if a.shape != (len(A),) or not np.isfinite(a).all():
        raise ValueError(f"weights must be {len(A)} finite numbers")
    return float(_value(A, delta, a))


def _checked(A: ArrayLike, delta: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    A, delta = np.asarray(A, dtype=float), np.asarray(delta, dtype=float)
    if A.ndim != 2 or A.shape[0] != A.shape[1] or not A.size:
        raise ValueError(f"A must be a non-empty square matrix, not of shape {A.shape}")
    if not np.isfinite(A).all():
        raise ValueError("A must be finite")
    rounding = 1e-6 * np.abs(A).max()
    if np.abs(A - A.T).max() > rounding:
        raise ValueError("A must be symmetric")
    if A.diagonal().min() < -rounding:
        raise ValueError("A must have no negative variance on its diagonal")
    if delta.shape not in ((), A.shape):
        raise ValueError(f"delta must be a number or of shape {A.shape}, not {delta.shape}")
    if delta.ndim:
        delta = np.where(np.eye(len(A), dtype=bool), 0, delta)
    if not np.isfinite(delta).all() or delta.min() < 0:
        raise ValueError("delta must be finite and non-negative")
    return A / 2 + A.T / 2, (delta / 2 + delta.T / 2) * (1 - np.eye(len(A)))


def _value(A: np.ndarray, delta: np.ndarray, a: np.ndarray) -> np.ndarray:
    """The objective, for one vector of weights or a stack of them."""
    size = np.abs(a)
    return (a @ A * a + size @ delta * size).sum(axis=-1)


def _face(A: np.ndarray, delta: np.ndarray, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The agents that have weight, and the quadratic that the objective is near `a`."""
    used = np.flatnonzero(a)
    signs = np.sign(a[used])
    return used, A[used][:, used] + delta[used][:, used] * signs * signs[:, None]


def _polish(A: np.ndarray, delta: np.ndarray, a: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Solve the face of `a` without the ridge. The least-norm solution shares ties evenly."""
    used, H = _face(A, delta, a)
    sd = sd[used]
    system = np.zeros((len(used) + 1,) * 2)
    system[:-1, :-1] = H / sd / sd[:, None]
    system[-1, :-1] = system[:-1, -1] = sd.min() / sd
    exact = np.zeros(len(a))
    exact[used] = np.linalg.lstsq(system, np.eye(len(system))[-1], rcond=1e-13)[0][:-1] * sd.min() / sd
    rounding = 1e-14 * _value(np.abs(A), delta, np.abs(a))
    if (
        abs(exact.sum() - 1) < 1e-6
        and _value(A, delta, exact / exact.sum()) <= _value(A, delta, a) + rounding
    ):
        a = exact
    return a / a.sum()


def _step(H: np.ndarray, a: np.ndarray) -> tuple[np.ndarray, bool]:
    """A step that keeps Σa: to the minimum of aᵀHa and True, or down a concave direction and False."""
    # Eliminating the agent of least variance keeps the small entries of H clear of the large ones.
    pivot = H.diagonal().argmin()
    shifted = H - H[pivot]
    slope = shifted @ a
    reduced = shifted - shifted[:, [pivot]]
    reduced[pivot, pivot] = 1
    try:
        np.linalg.cholesky(reduced)
        step, convex = -np.linalg.solve(reduced, slope), True
    except np.linalg.LinAlgError:
        step, convex = np.linalg.eigh(reduced)[1][:, 0], False
        step *= -1 if step @ slope > 0 else 1
    step[pivot] -= step.sum()
    return step, convex


def _unprotected(A: np.ndarray) -> np.ndarray:
    a = np.eye(len(A))[A.diagonal().argmin()]
    step, convex = _step(A, a)
    if not convex:
        raise Unbounded
    return a + step


@cache
def _faces(agents: int) -> np.ndarray:
    """Every face but zero, up to a change of all signs, which leaves its quadratic the same."""
    return np.array(list(product((1.0, 0.0, -1.0), repeat=agents)))[: 3**agents // 2]


def _stationary(H: np.ndarray, constraints: np.ndarray, totals: list[float]) -> np.ndarray:
    """For each quadratic of a stack, its stationary point subject to constraints @ a = totals."""
    agents, size = H.shape[1], H.shape[1] + len(totals)
    system = np.zeros((len(H), size, size))
    system[:, :agents, :agents] = H
    system[:, agents:, :agents] = constraints
    system[:, :agents, agents:] = constraints.transpose(0, 2, 1)
    target = np.array([0.0] * agents + totals)[:, None]
    try:
        return np.linalg.solve(system, target)[:, :agents, 0]
    except np.linalg.LinAlgError:
        # A singular face has its minimum on its boundary too, so it can be left out.
        return np.linalg.solve(system[np.linalg.slogdet(system)[0] != 0], target)[:, :agents, 0]


def _enumerate(A: np.ndarray, delta: np.ndarray) -> np.ndarray:
    """The exact minimum. A point that strays from its face is still feasible, so all are simply compared."""
    signs = _faces(len(A))
    used, pairs = np.abs(signs), signs[:, :, None] * signs[:, None, :]
    H = A * np.abs(pairs) + delta * pairs + np.eye(len(A)) * (1 - used[:, None, :])
    if np.linalg.eigvalsh(A)[0] < 0:
        # Unbounded means negative somewhere on Σa = 0, and by scaling, somewhere with Σ|a| = 1 as well.
        mixed = signs.min(axis=1) < 0
        mixed &= signs.max(axis=1) > 0
        rays = _stationary(H[mixed], np.stack([used, signs], axis=1)[mixed], [0.0, 1.0])
        if (_value(A, delta, rays) < -1e-14 * _value(np.abs(A), delta, np.abs(rays))).any():
            raise Unbounded
    points = _stationary(H, used[:, None, :], [1.0])
    # Charging each point its rounding error keeps the far-off points of nearly singular faces from winning.
    return points[_value(A, delta + 1e-15 * np.abs(A), points).argmin()]


def _search(A: np.ndarray, delta: np.ndarray) -> np.ndarray:
    """Relax many starts at once, finish the best few exactly, and start again from around the winner."""
    agents = len(A)
    rng = np.random.default_rng(0)
    alone = np.eye(agents)[np.argsort(A.diagonal(), kind="stable")[:64]]
    even = np.full(agents, 1 / agents)
    step, convex = _step(A, even)
    if not convex:
        # The way to minus infinity is hidden from starts near the simplex, so look for it from far away.
        spread = A.diagonal() + A.diagonal()[:, None] - 2 * (A - delta)
        pair = np.eye(agents)[list(divmod(spread.argmin(), agents))]
        for ray in (pair[0] - pair[1], step):
            _descend(A, delta, even + 1e3 * ray)
    starts = np.vstack([alone, even, even + step, rng.dirichlet(np.full(agents, 0.2), 62)])
    best = alone[0]
    finish = 3 if agents <= 128 else 1  # Each step of a finish is cubic in the agents that have weight.
    for _ in range(2):
        points = _relax(A, delta, starts)
        points = points[np.argsort(_value(A, delta, points), kind="stable")]
        _, first = np.unique(np.sign(points).astype(np.int8).view(f"V{agents}"), return_index=True)
        found = np.array([best, *(_descend(A, delta, a) for a in points[np.sort(first)[:finish]])])
        best = found[_value(A, delta, found).argmin()]
        starts = best * (rng.random((96, agents)) < 0.7)
        starts += np.abs(best).max() * (rng.random(starts.shape) < 2 / agents)
    return best


def _relax(A: np.ndarray, delta: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Coordinate descent on objective(u)/2 - Σu, which needs no constraint: its minima are multiples of a."""
    u = starts.T.copy()
    own = 1 / A.diagonal()
    others, penalty = (A - np.diag(A.diagonal())) * own[:, None], delta * own[:, None]
    with np.errstate(all="ignore"):  # An indefinite A can send a start to infinity; it then stays as it was.
        for _ in range(12):
            u *= u.sum(axis=0) / np.abs(_value(A, delta, u.T))
            size = np.abs(u)
            for i in range(len(A)):
                pull, threshold = own[i] - others[i].dot(u), penalty[i].dot(size)
                size[i] = np.maximum(np.abs(pull) - threshold, 0)
                u[i] = np.copysign(size[i], pull)
        points = np.ascontiguousarray((u / u.sum(axis=0)).T)
        return points[np.isfinite(_value(A, delta, points))]


def _descend(A: np.ndarray, delta: np.ndarray, a: np.ndarray) -> np.ndarray:
    """An active-set descent to a local minimum: solve the face, drop weights that reach zero, then add."""
    a = a.copy()
    for _ in range(10 * len(A)):
        used, H = _face(A, delta, a)
        here = a[used]
        step, convex = _step(H, here) if len(used) > 1 else (np.zeros(1), True)
        zero_at = np.divide(-here, step, out=np.full(len(used), np.inf), where=here * step < 0)
        stops = np.sort(zero_at[zero_at < (1 if convex else np.inf)])
        if len(stops):
            # Going on past the first zero, with such weights held there, drops many in one step.
            lengths = np.append(stops, 1)[:, None] if convex else stops[:, None]
            path = np.where(zero_at <= lengths, 0, here + lengths * step)
            path = path[path.sum(axis=1) > 1e-3]
            path /= path.sum(axis=1, keepdims=True)
            a[used] = path[(path @ H * path).sum(axis=1).argmin()]
            continue
        if not convex:
            raise Unbounded
        a[used] = here + step
        value = _value(A, delta, a)
        pull = value - A @ a
        excess = np.abs(pull) - delta @ np.abs(a)
        enter = (a == 0) & (excess > 1e-14 * (np.abs(A) @ np.abs(a)))
        if not enter.any():
            break
        step = np.where(enter, np.copysign(excess, pull) / A.diagonal(), 0)
        trials = a + 0.25 ** np.arange(12)[:, None] * (step - step.sum() * a)
        a = trials[_value(A, delta, trials).argmin()]
    return a
