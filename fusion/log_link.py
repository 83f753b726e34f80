"""A weighted sum turned into a product, for targets whose causes multiply, such as counts and claims.

If each agent's term raises the mean by some share, and the agents' columns are independent, the mean given
all of them is the product of those factors. A Poisson regression on the factors' logarithms finds a power for
each, which allows for agents that overlap.
"""

from dataclasses import dataclass

import numpy as np

from colonnade.fusion.combiners import Combiner, Outputs, WeightedSum
from colonnade.storable import stored_as

LEAST_FACTOR = 0.1  # a term that takes more of the mean away is mostly the sum's own error
FEWEST_ROWS = 100


@stored_as("log-link sum")
@dataclass(eq=False)
class LogLinkSum(Combiner):
    """With an agent absent, the weighted sum answers."""

    base: WeightedSum
    zero: float  # the target's, in the units of the labels
    mean: float  # of the target, above that zero
    centres: np.ndarray  # of the agents' outputs
    powers: np.ndarray  # of their factors, and last the logarithm of a common one

    def logarithms(self, outputs: np.ndarray) -> np.ndarray:
        """From rows x agents, each agent's factor as a logarithm, and then a column of ones."""
        factors = 1 + self.base.weights * (outputs - self.centres) / self.mean
        return np.column_stack([np.log(factors.clip(LEAST_FACTOR)), np.ones(len(outputs))])

    def combine(self, outputs: Outputs) -> np.ndarray:
        if len(outputs) < len(self.centres):
            return self.base.combine(outputs)
        logarithms = self.logarithms(np.hstack([outputs[agent] for agent in sorted(outputs)]))
        return self.zero + self.mean * np.exp((logarithms * self.powers).sum(axis=1, keepdims=True))

    def describe(self) -> dict[str, object]:
        return self.base.describe() | {"combiner": "product"}


def multiplied(
    base: WeightedSum, outputs: np.ndarray, y: np.ndarray, zero: float, weights: np.ndarray | None
) -> Combiner:
    """The product, if its Poisson deviance on these rows is clearly below the sum's. Otherwise the sum."""
    from sklearn.linear_model import PoissonRegressor

    target = (y - zero).clip(0)
    mean = float(np.average(target, weights=weights))
    if len(y) < FEWEST_ROWS or not mean or not 1 < outputs.shape[1] == len(base.weights):
        return base
    product = LogLinkSum(base, zero, mean, np.average(outputs, axis=0, weights=weights), np.zeros(0))
    fitted = PoissonRegressor(alpha=1 / len(y)).fit(
        product.logarithms(outputs)[:, :-1], target / mean, weights
    )
    product.powers = np.r_[fitted.coef_, fitted.intercept_]

    def losses(combiner: Combiner) -> np.ndarray:
        means = np.asarray(combiner.combine(dict(enumerate(outputs.T[:, :, None]))))[:, 0] - zero
        means = means.clip(LEAST_FACTOR**2 * mean)
        return (means - target * np.log(means)) * (1 if weights is None else weights)

    gains = losses(base) - losses(product)
    return product if gains.mean() > gains.std() / np.sqrt(len(gains)) else base
