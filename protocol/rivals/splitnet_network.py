"""One party's part of a split network, and the optimizer that trains it."""

from dataclasses import dataclass

import numpy as np

from colonnade import Combiner, stored_as
from colonnade.scores import probabilities

Weights = dict[str, np.ndarray]


def forward(weights: Weights, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outputs and the hidden units: a linear map beside one layer of ReLUs, which may be empty."""
    hidden = X @ weights["inner"]
    hidden += weights["thresholds"]
    np.maximum(hidden, 0, out=hidden)
    return hidden @ weights["outer"] + X @ weights["direct"] + weights["offset"], hidden


@stored_as("bottom network")
@dataclass(frozen=True, eq=False)
class Bottom:
    """An agent's finished network, from its columns to its embedding."""

    centre: np.ndarray
    spread: np.ndarray
    weights: Weights

    def predict(self, X: np.ndarray) -> np.ndarray:
        return forward(self.weights, (X - self.centre) / self.spread)[0]


@stored_as("top network")
@dataclass(eq=False)
class Top(Combiner):
    """Without an agent, it averages over some of that agent's embeddings in training. Their mean alone would
    leave it as sure of a class as if it had heard everyone."""

    weights: Weights
    stand_ins: np.ndarray  # some rows x agents x width
    logistic: bool

    def combine(self, outputs: dict[int, np.ndarray]) -> np.ndarray:
        rows, complete = len(next(iter(outputs.values()))), len(outputs) == self.stand_ins.shape[1]

        def scores(stand_in: np.ndarray) -> np.ndarray:
            embeddings = np.tile(stand_in, (rows, 1, 1))
            for agent, embedding in outputs.items():
                embeddings[:, agent] = embedding
            total, _ = forward(self.weights, embeddings.reshape(rows, -1))
            return probabilities(total) if self.logistic else total

        return np.mean([scores(each) for each in self.stand_ins[: 1 if complete else None]], axis=0)


class NeuralNetwork:
    """Trained by AdamW, at a rate that falls in a straight line to zero over `steps`."""

    def __init__(
        self, shape: tuple[int, int, int], random: np.random.Generator, rate: float, decay: float, steps: int
    ) -> None:
        inputs, hidden, outputs = shape
        per_input, per_unit = max(inputs, 1) ** -0.5, max(hidden, 1) ** -0.5
        # Each array's shape, its first values' spread, and its pace. A layer with many inputs takes
        # smaller steps, so that one rate suits an agent with two columns and one with two hundred.
        layout = {
            "inner": ((inputs, hidden), per_input, per_input),
            "thresholds": ((hidden,), 0.5, per_input),
            "outer": ((hidden, outputs), 0.1 * per_unit, per_unit),
            "direct": ((inputs, outputs), 0.1 * per_input, per_input),
            "offset": ((outputs,), 0.0, per_input),
        }
        first = {name: random.normal(0, spread, shape) for name, (shape, spread, _) in layout.items()}
        sizes = [array.size for array in first.values()]
        self._values = np.concatenate([array.ravel() for array in first.values()])
        self._slope, self._mean, self._square, self._sum = np.zeros((4, len(self._values)))
        self._shapes = {name: array.shape for name, array in first.items()}
        self._ends = np.cumsum(sizes)[:-1]
        self.weights, self.gradients = self._named(self._values), self._named(self._slope)
        self._pace = rate * np.repeat([pace for _, _, pace in layout.values()], sizes)
        self._decay = decay * np.repeat([array.ndim == 2 for array in first.values()], sizes)
        self._steps, self._taken, self._summed = steps, 0, 0

    def _named(self, flat: np.ndarray) -> Weights:
        parts = zip(self._shapes.items(), np.split(flat, self._ends), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def recent_mean(self) -> Weights:
        """The mean of the weights since the last call, which lacks the jitter of single steps."""
        mean = self._named(self._sum / self._summed)
        self._sum[:], self._summed = 0, 0
        return mean

    def forward(self, X: np.ndarray) -> np.ndarray:
        outputs, self._hidden = forward(self.weights, X)
        self._inputs = X
        return outputs

    def backward(self, slopes: np.ndarray) -> None:
        """Set `gradients` to those of the latest rows' mean loss, given each row's slope in its outputs."""
        self._slopes, self._inner_slopes = slopes, (slopes @ self.weights["outer"].T) * (self._hidden > 0)
        self.gradients["inner"][:] = self._inputs.T @ self._inner_slopes
        self.gradients["thresholds"][:] = self._inner_slopes.sum(axis=0)
        self.gradients["outer"][:] = self._hidden.T @ slopes
        self.gradients["direct"][:] = self._inputs.T @ slopes
        self.gradients["offset"][:] = slopes.sum(axis=0)
        self._slope /= len(slopes)

    def input_slopes(self) -> np.ndarray:
        """After `backward`, each row's slope in its inputs."""
        return self._inner_slopes @ self.weights["inner"].T + self._slopes @ self.weights["direct"].T

    def step(self) -> None:
        left = 1 - self._taken / self._steps
        self._taken += 1
        self._mean += 0.1 * (self._slope - self._mean)
        self._square += 0.01 * (np.square(self._slope) - self._square)
        size = np.sqrt(self._square / (1 - 0.99**self._taken)) + 1e-8
        direction = self._mean / (1 - 0.9**self._taken) / size
        self._values -= left * self._pace * (direction + self._decay * self._values)
        self._sum += self._values
        self._summed += 1
