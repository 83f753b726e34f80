"""One weight for each of several channels of outputs, fitted to labels.

`channels` is channels x rows x width, and labels are rows x width.
"""

import numpy as np

from colonnade.scores import log_loss, probabilities


def gram(channels: np.ndarray) -> np.ndarray:
    """The mean over rows of the channels' products."""
    flat = channels.reshape(len(channels), -1)
    return flat @ flat.T / channels.shape[1]


def mix(weights: np.ndarray, channels: np.ndarray) -> np.ndarray:
    return np.tensordot(weights, channels, 1)


def stack(
    channels: np.ndarray, y: np.ndarray, prior: np.ndarray, precision: np.ndarray, logistic: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and offset of least loss (squared or logistic), given a Gaussian prior on both.

    `prior` holds the weights and then the offset, and `precision` is its matrix in units of summed loss.
    """
    count, rows, width = channels.shape
    design = np.concatenate([channels, np.broadcast_to(np.eye(width)[:, None], (width, rows, width))])
    flat = design.reshape(len(design), -1)

    def loss(theta: np.ndarray) -> float:
        return float(
            log_loss(mix(theta, design), y).sum() + (theta - prior) @ precision @ (theta - prior) / 2
        )

    theta = prior
    for _ in range(30 if logistic else 1):
        scores = mix(theta, design)
        fitted = probabilities(scores) if logistic else scores
        slope = flat @ (y - fitted).ravel() - precision @ (theta - prior)
        step = np.linalg.lstsq(curvature(design, fitted if logistic else None) + precision, slope)[0]
        while logistic and loss(theta + step) > loss(theta) and np.abs(step).max() > 1e-6:
            step = step / 2
        theta = theta + step
        if np.abs(step).max() < 1e-5:
            break
    return theta[:count], theta[count:]


def curvature(channels: np.ndarray, shares: np.ndarray | None) -> np.ndarray:
    """The Hessian in the weights of the summed logistic loss at these probabilities, or of squared loss."""
    flat = channels.reshape(len(channels), -1)
    if shares is None:
        return flat @ flat.T
    means = (channels * shares).sum(axis=2)
    return (flat * shares.ravel()) @ flat.T - means @ means.T


def assistance(
    channels: np.ndarray, residual: np.ndarray, scores: np.ndarray, y: np.ndarray | None
) -> np.ndarray:
    """Gradient-assisted learning's non-negative weights times its step.

    For squared loss the weights' sum is the step. For classes (`y` given) it comes from a line search.
    """
    from scipy.optimize import minimize_scalar, nnls

    flat = channels.reshape(len(channels), -1)
    weights = nnls(flat.T, residual.ravel(), maxiter=100 * len(flat))[0]
    if y is None or not weights.any():
        return weights
    direction = mix(weights, channels)
    search = minimize_scalar(lambda s: log_loss(scores + s * direction, y).mean(), bounds=(0, 100))
    return weights * search.x
