"""One weight for each of several channels of outputs, fitted to labels.

`channels` is channels x rows x width, and labels are rows x width. An argument called `weights` holds one for
each row, or is `None` where all rows count alike.
"""

from dataclasses import dataclass

import numpy as np

from colonnade.scores import class_emphasis, log_loss, probabilities

__all__ = ["Goal", "assistance", "curvature", "gram", "mix", "stack", "weigh"]
STRAYS = np.logspace(-5, 1, 13)  # variances of a weight about its guess, of which the likeliest is taken
LEAST_HESSIAN = 0.01  # keeps a Newton step finite on a row that the scores are sure of


def weigh(values: np.ndarray, weights: np.ndarray | None, power: float = 1) -> np.ndarray:
    """Values of rows x width, or channels of them, each row times a power of its weight."""
    return values if weights is None else values * (weights**power)[:, None]


def gram(channels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """The mean over rows of the channels' products."""
    flat = weigh(channels, weights, 0.5).reshape(len(channels), -1)
    return flat @ flat.T / (channels.shape[1] if weights is None else weights.sum() or 1)


def mix(weights: np.ndarray, channels: np.ndarray) -> np.ndarray:
    return np.tensordot(weights, channels, 1)


def stack(
    channels: np.ndarray,
    y: np.ndarray,
    prior: np.ndarray,
    precision: np.ndarray,
    logistic: bool,
    weights: np.ndarray | None = None,
    by_class: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """The channels' weights and offset of least loss (squared or logistic), given a Gaussian prior on both.

    `prior` holds the weights and then the offset, and `precision` is its matrix in units of summed loss.
    With `by_class`, what the rows' weights give to whole classes goes to the offset; see `class_emphasis`.
    """
    count, rows, width = channels.shape
    design = np.concatenate([channels, np.broadcast_to(np.eye(width)[:, None], (width, rows, width))])
    flat = design.reshape(len(design), -1)
    weights, shift = class_emphasis(y, weights) if logistic and by_class else (weights, np.zeros(width))

    def loss(theta: np.ndarray) -> float:
        penalty = (theta - prior) @ precision @ (theta - prior) / 2
        return float(_losses(mix(theta, design) - shift, y, weights).sum() + penalty)

    theta = prior
    for _ in range(30 if logistic else 1):
        scores = mix(theta, design) - shift
        fitted = probabilities(scores) if logistic else scores
        slope = flat @ weigh(y - fitted, weights).ravel() - precision @ (theta - prior)
        step = np.linalg.lstsq(curvature(design, fitted if logistic else None, weights) + precision, slope)[0]
        while logistic and loss(theta + step) > loss(theta) and np.abs(step).max() > 1e-6:
            step = step / 2
        theta = theta + step
        if np.abs(step).max() < 1e-5:
            break
    return theta[:count], theta[count:]


def curvature(
    channels: np.ndarray, shares: np.ndarray | None, weights: np.ndarray | None = None
) -> np.ndarray:
    """The Hessian in the weights of the summed logistic loss at these probabilities, or of squared loss."""
    channels = weigh(channels, weights, 0.5)
    flat = channels.reshape(len(channels), -1)
    if shares is None:
        return flat @ flat.T
    means = (channels * shares).sum(axis=2)
    return (flat * shares.ravel()) @ flat.T - means @ means.T


def assistance(
    channels: np.ndarray,
    residual: np.ndarray,
    scores: np.ndarray,
    y: np.ndarray | None,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Gradient-assisted learning's non-negative weights times its step.

    For squared loss the weights' sum is the step. For classes (`y` given) it comes from a line search.
    """
    from scipy.optimize import minimize_scalar, nnls

    flat = weigh(channels, weights, 0.5).reshape(len(channels), -1)
    shares = nnls(flat.T, weigh(residual, weights, 0.5).ravel(), maxiter=100 * len(flat))[0]
    if y is None or not shares.any():
        return shares
    direction = mix(shares, channels)
    search = minimize_scalar(lambda s: _losses(scores + s * direction, y, weights).mean(), bounds=(0, 100))
    return shares * search.x


def _losses(scores: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return log_loss(scores, y) * (1 if weights is None else weights)


@dataclass(frozen=True, eq=False)
class Goal:
    """Labels with their loss, and the weights that few rows can bear out. Scores are values or log-odds."""

    y: np.ndarray
    weights: np.ndarray  # how much each row counts; their mean is 1
    logistic: bool

    @classmethod
    def of(cls, y: np.ndarray, weights: np.ndarray | None, logistic: bool) -> "Goal":
        even = weights is None or not weights.any()
        return cls(y, np.ones(len(y)) if weights is None or even else weights / weights.mean(), logistic)

    def take(self, rows: slice) -> "Goal":
        return Goal.of(self.y[rows], self.weights[rows], self.logistic)

    def loss(self, scores: np.ndarray) -> float:
        """The mean squared error, or the mean deviance."""
        each = 2 * log_loss(scores, self.y) if self.logistic else np.square(self.y - scores).sum(axis=1)
        return float(self.weights @ each / len(each)) + 1e-12

    def newton(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the scores get wrong, in their own units, and the loss's curvature on each row."""
        if not self.logistic:
            return self.y - scores, np.ones(len(scores))
        shares = probabilities(scores)
        hessian = (shares * (1 - shares)).mean(axis=1) + LEAST_HESSIAN
        return (self.y - shares) / hessian[:, None], hessian

    def levelled(self, held_out: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """Held-out scores as they would be if every fold's fit had the level of a fit to all rows.

        A fit without a fold errs against that fold's mean label. Every agent's does so alike, so the error of
        their sum would grow with their number.
        """
        residual, hessian = self.newton(held_out)
        counted = self.weights * hessian
        misses = np.column_stack([np.bincount(folds, counted * column) for column in residual.T])
        sizes = (np.bincount(folds, counted)[:, None] + 1e-9) * len(np.unique(folds))
        return held_out + (misses / sizes)[folds]

    def weigh(
        self, channels: np.ndarray, guess: np.ndarray, start: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weights and an offset, drawn to a multiple of the guess as far as the rows leave room for doubt."""
        count, width = len(channels), self.y.shape[1]
        summed = mix(guess, channels)
        noise = 1.0 if self.logistic else self.loss(start + summed)
        loosely = noise * np.r_[1, np.full(width, 0.1)]
        scale, offset = stack(
            summed[None],
            self.y,
            np.r_[1, start],
            np.diag(loosely),
            self.logistic,
            self.weights,
            by_class=True,
        )
        if count == 1:
            return scale * guess, offset
        # How far the weights stray from it is found by marginal likelihood, with the loss as a parabola.
        scores = offset + scale * summed
        fitted = probabilities(scores) if self.logistic else scores
        centred = channels - np.average(channels, 1, self.weights)[:, None]
        sizes, axes = np.linalg.eigh(curvature(centred, fitted if self.logistic else None, self.weights))
        slopes = axes.T @ (centred.reshape(count, -1) @ (self.weights[:, None] * (self.y - fitted)).ravel())
        noise, sizes = 1.0 if self.logistic else self.loss(scores), sizes.clip(0)
        ridges = noise / STRAYS[:, None]
        explained = (slopes**2 / (sizes + ridges)).sum(axis=1)
        if not self.logistic:  # the noise is what each ridge leaves
            explained = -self.y.size * np.log((1 - explained / noise / self.y.size).clip(1e-12))
        ridge = ridges[np.argmax(explained - np.log1p(sizes / ridges).sum(axis=1)), 0]
        precision = np.diag(np.r_[np.full(count, ridge), np.full(width, 0.1 * noise)])
        precision[:count, :count] -= 0.99 * ridge * np.outer(guess, guess) / (guess @ guess + 1e-100)
        return stack(
            channels,
            self.y,
            np.r_[scale * guess, offset],
            precision,
            self.logistic,
            self.weights,
            by_class=True,
        )
