"""scikit-learn's boosted trees and forests, frozen into a few flat arrays.

Those are written in a moment, so a checkpoint costs next to nothing, and they open under any later
scikit-learn. Boosted trees need no walk: each split that a row fails strikes out the leaves to its left, and
the row's leaf is the first one standing (QuickScorer; Lucchese et al., 2015).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from colonnade.plugins import stored_as

MAX_LEAVES = 64  # one bit each
_WALKS = 16_000  # rows x trees at a time, with few trees, so that their nodes stay in the processor's cache
_STRIDE = 4  # levels descended before the rows that have reached a leaf are set aside


def boosted_settings(rows: int) -> dict[str, Any]:
    """Trees that grow with the rows that they see: small samples overfit large ones."""
    return {
        "max_iter": 100,
        "max_leaf_nodes": int(np.clip(np.sqrt(rows) / 4, 4, 31)),
        "min_samples_leaf": int(np.clip(rows // 80, 2, 20)),
        "early_stopping": False,
    }


@stored_as("trees")
@dataclass(frozen=True, eq=False)
class Trees:
    feature: np.ndarray  # of each split
    threshold: np.ndarray
    tree: np.ndarray
    standing: np.ndarray  # the leaves left standing for a row above the threshold, as bits
    leaves: np.ndarray  # trees x leaves; tree t adds to output t mod len(baseline)
    baseline: np.ndarray

    @classmethod
    def freeze(cls, fitted: Any) -> "Trees":
        trees = [predictor.nodes for stage in fitted._predictors for predictor in stage]
        sizes = np.array([len(nodes) for nodes in trees])
        nodes, tree = np.concatenate(trees), np.repeat(np.arange(len(trees)), sizes)
        root = (np.cumsum(sizes) - sizes)[tree]
        leaf = nodes["is_leaf"].astype(bool)
        # Nodes lie in preorder, so the leaves before a node are exactly the leaves to its left.
        before = np.cumsum(leaf) - leaf
        first, last = before - before[root], before[root + nodes["right"]] - before[root]
        leaves = np.zeros((len(trees), first.max() + 1))
        leaves[tree[leaf], first[leaf]] = nodes["value"][leaf]
        one = np.uint64(1)
        struck = (one << last[~leaf].astype(np.uint64)) - (one << first[~leaf].astype(np.uint64))
        return cls(
            nodes["feature_idx"][~leaf].astype(np.int32),
            nodes["num_threshold"][~leaf],
            tree[~leaf].astype(np.int32),
            (~struck).astype(np.uint32 if leaves.shape[1] <= 32 else np.uint64),
            leaves,
            np.ravel(fitted._baseline_prediction).astype(float),
        )

    @cached_property
    def _tables(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """For each feature, its thresholds and what stands in every tree once the first k are passed."""
        tables = []
        for feature in np.unique(self.feature):
            splits = self.feature == feature
            thresholds, place = np.unique(self.threshold[splits], return_inverse=True)
            table = ~np.zeros((len(thresholds) + 1, len(self.leaves)), self.standing.dtype)
            np.bitwise_and.at(table, (place + 1, self.tree[splits]), self.standing[splits])
            tables.append((feature, thresholds, np.bitwise_and.accumulate(table)))
        return tables

    def predict(self, X: np.ndarray) -> np.ndarray:
        trees, width = len(self.leaves), len(self.baseline)
        starts = np.arange(trees) * self.leaves.shape[1] - 1
        scores = np.empty((len(X), width))
        chunk = max(1, 50_000 // trees)  # stays in the processor's cache
        for start in range(0, len(X), chunk):
            rows = X[start : start + chunk]
            standing = ~np.zeros((len(rows), trees), self.standing.dtype)
            for feature, thresholds, table in self._tables:
                standing &= table[thresholds.searchsorted(rows[:, feature])]
            values = self.leaves.take(starts + np.bitwise_count(standing ^ (standing - 1)))
            scores[start : start + chunk] = values.reshape(len(rows), -1, width).sum(axis=1)
        return scores + self.baseline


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
        return cls.of_trees(getattr(fitted, "estimators_", [fitted]))

    @classmethod
    def of_trees(cls, fitted: list[Any]) -> "Forest":
        """The mean of scikit-learn's decision trees."""
        trees = [tree.tree_ for tree in fitted]
        sizes = np.array([tree.node_count for tree in trees])
        roots = np.cumsum(sizes) - sizes
        children = np.concatenate([np.c_[tree.children_left, tree.children_right] for tree in trees])
        own = np.arange(len(children))[:, None]
        return cls(
            roots.astype(np.int32),
            np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
            np.concatenate([tree.threshold for tree in trees]),
            np.where(children < 0, own, children + np.repeat(roots, sizes)[:, None]).astype(np.int32),
            np.concatenate([tree.value.reshape(tree.node_count, -1) for tree in trees]),
        )

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(X), self.values.shape[1]))
        for start in range(0, len(X), _WALKS):
            rows = X[start : start + _WALKS].astype(np.float32)  # as scikit-learn compares them
            total, trees = sums[start : start + _WALKS], _WALKS // len(rows)
            for first in range(0, len(self.roots), trees):
                values = self.values.take(self._leaves(rows, slice(first, first + trees)), axis=0)
                values[0] += total
                total[:] = values.cumsum(axis=0)[-1]  # in one order, whatever the batch
        return sums / len(self.roots)

    def predict(self, X: np.ndarray) -> np.ndarray:
        """As scikit-learn's, so a single output is a vector."""
        means = self.predict_proba(X)
        return means[:, 0] if means.shape[1] == 1 else means

    @cached_property
    def _indices(self) -> list[np.ndarray]:
        """In the type that NumPy would otherwise convert them to at every step."""
        return [each.ravel().astype(np.intp) for each in (self.roots, self.feature, self.children)]

    def _leaves(self, X: np.ndarray, trees: slice) -> np.ndarray:
        """Trees x rows."""
        cells, (roots, feature, children) = X.ravel(), self._indices
        leaves = np.repeat(roots[trees], len(X))
        node, moving = leaves, np.arange(len(leaves))
        row = np.tile(np.arange(len(X)) * X.shape[1], len(roots[trees]))
        while len(moving):
            for _ in range(_STRIDE):
                right = cells.take(row + feature.take(node)) > self.threshold.take(node)
                node = children.take(2 * node + right)
            leaves[moving] = node
            inner = np.flatnonzero(children.take(2 * node) != node)
            node, moving, row = node.take(inner), moving.take(inner), row.take(inner)
        return leaves.reshape(-1, len(X))
