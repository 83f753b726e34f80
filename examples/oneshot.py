"""One-shot embeddings, after FedOnce (Wu, Li and He, 2022). Each agent sends a few values a row, once.

They are learned without labels: here as principal components, where the paper trains a network.

From this folder: colonnade run friedman1 --agents 2 --protocol oneshot:OneShot --out runs/oneshot
"""

from dataclasses import dataclass

import numpy as np

from colonnade import FUSION, Agent, Combiner, Fusion, Kind, Model, Protocol


@dataclass
class Embedding:
    """An agent's model. Any object with `predict` will do, and one that holds only arrays can be stored."""

    centre: np.ndarray
    directions: np.ndarray

    def predict(self, X: np.ndarray) -> np.ndarray:
        return (X - self.centre) @ self.directions


@dataclass
class Top(Combiner):
    """The fusion rank's model. Embeddings are centred, so zeros stand in for an absent agent's."""

    model: Model
    agents: int

    def combine(self, outputs: dict[int, np.ndarray]) -> np.ndarray:
        zeros = np.zeros_like(next(iter(outputs.values())))
        return self.model.predict(np.hstack([outputs.get(agent, zeros) for agent in range(self.agents)]))


class OneShot(Protocol):
    alpha: float = 1
    components: int = 3

    reads_labels = False

    @property
    def kinds(self) -> tuple[Kind]:
        return (Kind("embedding", "up", width=self.components),)

    async def agent(self, me: Agent) -> Embedding:
        rows = await self.rows(me)
        centre, spread = me.X.mean(axis=0), np.where(np.ptp(me.X, axis=0) > 0, me.X.std(axis=0), 1)
        axes = np.linalg.svd((me.X - centre) / spread, full_matrices=False).Vh
        leading = axes.T @ np.eye(len(axes), self.components)  # padded with zeros, if there are too few
        model = Embedding(centre, leading / spread[:, None])
        me.send(FUSION, self.kinds[0], model.predict(me.X[rows]), rows)
        return model

    async def fusion(self, me: Fusion) -> Top:
        rows = await self.rows(me)
        embeddings = np.hstack(list(await me.gather(self.kinds[0])))
        model = me.fit(me.labels[rows], rows, features=embeddings, classify=True)
        return Top(model.replying("probabilities") if me.classes else model, len(me.agents))

    async def rows(self, me: Agent | Fusion) -> np.ndarray:
        size, _ = await me.plan(self.alpha, 1, lambda size, _: len(me.agents) * me.size(self.kinds[0], size))
        return me.sample(size)
