"""An agent's step in ICOA: the gradient, the back-search, and the projection by refitting.

With u = A⁻¹1, a = u / Σu and the ensemble's residual e = Ra, the paper's gradient of η = 1ᵀA⁻¹1 is
∂η/∂fᵢ = (2/N) η² aᵢ e. So an agent needs only e and its own weight, and with the weights held its best
target is fᵢ + e/aᵢ, which is where the back-search starts.
"""

import numpy as np

from colonnade import Agent, Model

TRIES = 3  # of the back-search, each at half the step
FOLDS = 3  # of a cross-fitted model


def direction(combined: np.ndarray, weight: float) -> np.ndarray:
    """The full step along the gradient, on the rows where e is known."""
    return combined / weight


def literal_direction(own: np.ndarray, combined: np.ndarray, weight: float, rows: np.ndarray) -> np.ndarray:
    """The full step for the paper's estimate of A, whose diagonal is exact and whose rest is sampled.

    `own` is this agent's residual on every row.
    """
    step = own.copy()
    step[rows] += (direction(combined, weight) - own[rows]) * len(own) / len(rows)
    return step


def descend(me: Agent, model: Model, step: np.ndarray, rows: np.ndarray, share: float) -> Model:
    """Refit to a `share` of the step on `rows`, backing off until the refit lowers the error there.

    On a sample the share is one of weight: the sampled rows pull to the full step, and the rest hold the
    model where it is. Scaling the step up by α instead lets a flexible learner overshoot on those rows.
    """
    before = me.outputs(model)
    for _ in range(TRIES):
        target, weights = before.copy(), None
        if len(rows) == len(before):
            target += share * step
        else:
            target[rows] += step
            weights = np.full(len(before), 1 - share)
            weights[rows] += share * len(before) / len(rows)
        candidate = me.fit(target, weights=weights)
        after = me.outputs(candidate)
        centre = after.mean(axis=0)
        if np.square(before[rows] + step - after[rows] + centre).sum() < np.square(step).sum():
            return candidate + -centre
        share /= 2
    return model


def cross_fitted(me: Agent, target: np.ndarray, folds: np.ndarray) -> tuple[Model, np.ndarray]:
    """The mean of the folds' models, and each row's output from the one that did not see it. Both centred."""
    model, held_out = me.cross_fit(target, folds=folds)
    centre = held_out.mean(axis=0)
    return model + -centre, held_out - centre


def descend_held_out(
    me: Agent, model: Model, held_out: np.ndarray, step: np.ndarray, share: float, folds: np.ndarray
) -> tuple[Model, np.ndarray]:
    """`descend` for a step that is known on every row, judged on rows that a fit did not see.

    In sample, a flexible learner's every refit looks like progress while the agents fit each other's noise.
    Held out, the search has a closed form: the old model or the refit, each at its best length.
    """
    target = held_out + share * step

    def shortened(model: Model, outputs: np.ndarray) -> tuple[Model, np.ndarray]:
        length = float(np.clip(np.vdot(outputs, target) / (np.vdot(outputs, outputs) + 1e-100), 0, 2))
        return length * model, length * outputs

    options = shortened(model, held_out), shortened(*cross_fitted(me, target, folds))
    return min(options, key=lambda option: np.square(held_out + step - option[1]).sum())
