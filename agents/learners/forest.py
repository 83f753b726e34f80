"""scikit-learn's decision trees and forests, frozen into a few flat arrays.

Storing a forest as estimators takes about as long as growing it, and ties the file to one scikit-learn.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from colonnade.storable import stored_as

_STRIDE = 4  # levels descended before the rows that have reached a leaf are set aside


@stored_as("forest")
@dataclass(frozen=True, eq=False)
class Forest:
    roots: np.ndarray
    feature: np.ndarray  # of each node
    threshold: np.ndarray
    children: np.ndarray  # nodes x 2; a leaf is both of its own children
    values: np.ndarray  # nodes x outputs: a value, or each class's share

    @classmethod
    def freeze(cls, fitted: Any) -> "Forest":
        trees = [tree.tree_ for tree in getattr(fitted, "estimators_", [fitted])]
        sizes = np.array([tree.node_count for tree in trees])
        roots = np.cumsum(sizes) - sizes
        children = np.concatenate([np.c_[tree.children_left, tree.children_right] for tree in trees])
        own = np.arange(len(children))[:, None]
        return cls(
            roots.astype(np.int32),
            np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]),
            np.where(children < 0, own, children + np.repeat(roots, sizes)[:, None]).astype(np.int32),
            np.concatenate([tree.value[:, 0] for tree in trees]),
        )

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        means = np.zeros((len(X), self.values.shape[1]))
        chunk = max(1, 30_000 // len(self.roots))  # stays in the processor's cache
        for start in range(0, len(X), chunk):
            # scikit-learn compares float32 values with the thresholds.
            for leaves in self._leaves(X[start : start + chunk].astype(np.float32)):
                means[start : start + chunk] += self.values.take(leaves, axis=0)
        return means / len(self.roots)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.predict_proba(X)[:, 0]

    def _leaves(self, X: np.ndarray) -> np.ndarray:
        """Trees x rows."""
        cells, children = X.ravel(), self.children.ravel()
        leaves = np.repeat(self.roots, len(X))
        node, moving = leaves, np.arange(len(leaves))
        row = np.tile(np.arange(len(X)) * X.shape[1], len(self.roots))
        while len(moving):
            for _ in range(_STRIDE):
                right = cells.take(row + self.feature.take(node)) > self.threshold.take(node)
                node = children.take(2 * node + right)
            leaves[moving] = node
            inner = np.flatnonzero(children.take(2 * node) != node)
            node, moving, row = node.take(inner), moving.take(inner), row.take(inner)
        return leaves.reshape(len(self.roots), -1)
