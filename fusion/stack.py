"""One weight for each of several channels of outputs, fitted to labels.

`channels` is channels x rows x width, and labels are rows x width. An argument called `weights` holds one for
each row, or is `None` where all rows count alike.
"""

import numpy as np

from colonnade.scores import class_emphasis, log_loss, probabilities

__all__ = ["assistance", "curvature", "gram", "mix", "stack", "weigh"]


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
