"""The `linear`, `poly4` and `spline` learners: penalized linear models on a fixed basis of each column.

Curved bases hold their value beyond the training range, so a far row cannot blow a prediction up.
Columns of two values (indicators) enter as they are.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement

import numpy as np
from threadpoolctl import ThreadpoolController

from colonnade.agents.caches import Recent, digest
from colonnade.plugins import stored_as

_CHUNK, _CELLS = 50_000, 2_000_000  # the most rows, and rows x terms, that are expanded at a time
_CROSSED = 3  # up to this many columns, poly4 has every cross term too


_WIDE = 64  # columns from which a decomposition is worth keeping
_pools = cache(ThreadpoolController)


@contextmanager
def _one_thread() -> Iterator[None]:
    """BLAS shares a sum out among its threads, so their number would decide a fit's last bits."""
    with _pools().limit(limits=1, user_api="blas"):
        yield


@stored_as("basis")
@dataclass(frozen=True, eq=False)
class Basis:
    family: str
    centre: np.ndarray
    scale: np.ndarray
    curved: np.ndarray  # which columns get more than a straight line
    knots: list[np.ndarray]  # of each curved column, in scaled units; the ends are its training range

    @classmethod
    def fit(cls, family: str, X: np.ndarray) -> "Basis":
        low, high, centre = X.min(axis=0), X.max(axis=0), X.mean(axis=0)
        squares, curved = np.zeros(X.shape[1]), np.zeros(X.shape[1], bool)
        for rows in _chunks(*X.shape):
            squares += np.square(X[rows] - centre).sum(axis=0)
            if family != "linear":
                curved |= ((low < X[rows]) & (high > X[rows])).any(axis=0)
        scale = np.where(high > low, np.sqrt(squares / len(X)), 1.0)
        levels = np.linspace(0, 1, int(np.clip(len(X) ** 0.36, 3, 24)))
        knots = [
            (np.unique(np.quantile(X[:, j], levels)) if family == "spline" else np.array([low[j], high[j]]))
            for j in np.flatnonzero(curved)
        ]
        knots = [(k - c) / s for k, c, s in zip(knots, centre[curved], scale[curved], strict=True)]
        return cls(family, centre, scale, curved, knots)

    def expand(self, X: np.ndarray) -> np.ndarray:
        """The design matrix, with the constant first."""
        Z = (X - self.centre) / self.scale
        held = [
            np.clip(z, knots[0], knots[-1]) for z, knots in zip(Z.T[self.curved], self.knots, strict=True)
        ]
        terms = self._splines(held) if self.family == "spline" else _quartics(held)
        return np.ascontiguousarray(np.vstack([np.ones(len(X)), Z.T[~self.curved], *terms])).T

    def _splines(self, columns: list[np.ndarray]) -> Iterator[np.ndarray]:
        from scipy.interpolate import BSpline

        for column, knots in zip(columns, self.knots, strict=True):
            yield from BSpline.design_matrix(column, np.pad(knots, 3, "edge"), 3).toarray().T

    def roughness(self, terms: int) -> np.ndarray:
        """The penalty's matrix: second differences within each spline."""
        penalty = np.zeros((terms, terms))
        start = 1 + int((~self.curved).sum())
        penalty[range(1, start), range(1, start)] = 1
        for knots in self.knots:
            block = slice(start, start + len(knots) + 2)
            bends = np.diff(np.eye(len(knots) + 2), 2, axis=0)
            penalty[block, block] = bends.T @ bends + 1e-3 * np.eye(len(knots) + 2)
            start = block.stop
        return penalty


def _quartics(columns: list[np.ndarray]) -> Iterator[np.ndarray]:
    for group in [columns] if len(columns) <= _CROSSED else [[column] for column in columns]:
        powers: dict[tuple[int, ...], np.ndarray] = {}
        for degree in range(1, 5):
            for term in combinations_with_replacement(range(len(group)), degree):
                powers[term] = group[term[-1]] * powers[term[:-1]] if degree > 1 else group[term[0]]
        yield from powers.values()


@stored_as("basis fit")
@dataclass(frozen=True, eq=False)
class BasisFit:
    basis: Basis
    coefficients: np.ndarray  # terms x outputs

    def predict(self, X: np.ndarray) -> np.ndarray:
        if len(X) == 1:  # too little for BLAS to share out, and a stream cannot spare the time to limit it
            return self.basis.expand(X) @ self.coefficients
        with _one_thread():
            chunks = _chunks(len(X), len(self.coefficients))
            return np.vstack([self.basis.expand(X[rows]) @ self.coefficients for rows in chunks])


Decomposition = tuple[Basis, np.ndarray, np.ndarray]
_DECOMPOSED = Recent[Decomposition](100e6)


@_one_thread()
def regress(family: str, X: np.ndarray, target: np.ndarray, weights: np.ndarray | None) -> BasisFit:
    """Least squares, with the penalty that generalized cross-validation prefers."""
    weights = np.ones(len(X)) if weights is None else weights / weights.mean()
    if X.shape[1] < _WIDE:
        basis, share, rotation = _decomposed(family, X, weights)
    else:  # round after round fits the same rows to a new target
        key = f"{family} {X.shape} {digest(b'', X, weights)}"
        basis, share, rotation = found = _DECOMPOSED.get(key) or _decomposed(family, X, weights)
        _DECOMPOSED.put(key, found, rotation.nbytes)
    moments = np.zeros((len(share), target.shape[1]))
    for rows in _chunks(len(X), len(share)):
        moments += (basis.expand(X[rows]).T * weights[rows]) @ target[rows]

    projected = rotation.T @ moments
    gains = 1 / (share + np.logspace(-4, 4, 17)[:, None] * (1 - share))
    explained = (2 * gains - share * gains**2) @ np.square(projected).sum(axis=1)
    unexplained = np.maximum((weights @ np.square(target)).sum() - explained, 0)
    freedom = np.maximum(len(X) - 1.2 * gains @ share, 1e-9)  # above 1, since plain GCV undersmooths
    best = gains[np.argmin((unexplained + 1e-12) / freedom**2)]
    return BasisFit(basis, rotation @ (best[:, None] * projected))


def _decomposed(family: str, X: np.ndarray, weights: np.ndarray) -> Decomposition:
    """One rotation makes the Gram matrix and the penalty diagonal, so all strengths are tried at once."""
    basis = Basis.fit(family, X)
    terms = basis.expand(X[:1]).shape[1]
    gram = np.zeros((terms, terms))
    for rows in _chunks(len(X), terms):
        design = basis.expand(X[rows])
        gram += (design.T * weights[rows]) @ design
    sizes = np.diag(gram) / len(X) + 1e-12
    penalty = basis.roughness(terms) if family == "spline" else np.diag(sizes * (np.arange(terms) > 0))
    inverse_root = np.linalg.inv(np.linalg.cholesky(gram + penalty + np.diag(sizes) * len(X) * 1e-12))
    share, rotation = np.linalg.eigh(inverse_root @ gram @ inverse_root.T)
    return basis, share.clip(0, 1), inverse_root.T @ rotation


@_one_thread()
def classify(family: str, X: np.ndarray, codes: np.ndarray, weights: np.ndarray | None = None) -> BasisFit:
    """Logistic regression on the basis; the outputs are log-odds."""
    from sklearn.linear_model import LogisticRegression

    basis = Basis.fit(family, X)
    design = basis.expand(X)
    scale = np.maximum(design.std(axis=0), 1.0)
    weights = None if weights is None else weights / weights.mean()
    design /= scale
    fitted = LogisticRegression(max_iter=2000).fit(design, codes, sample_weight=weights)
    coefficients = (fitted.coef_ / scale).T
    coefficients[0] += fitted.intercept_
    return BasisFit(basis, coefficients)


def _chunks(rows: int, terms: int) -> list[slice]:
    size = max(1, min(_CHUNK, _CELLS // max(terms, 1)))
    return [slice(start, start + size) for start in range(0, max(rows, 1), size)]
