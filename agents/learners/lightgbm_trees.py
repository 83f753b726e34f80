"""LightGBM's trees as a few flat arrays, which predict without LightGBM.

As for `boosted`, no tree is walked: each split that sends a row right strikes out the leaves to its left,
and the row's leaf is the first one standing.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.plugins import stored_as

MAX_LEAVES = 64  # one bit each
_BLOCK = 256  # trees looked up together
_CELLS = 50_000  # rows x trees at a time, which stay in the processor's cache

Lookup = tuple[np.ndarray, np.ndarray]  # a table of what stands in each tree, and each row's line of it


@stored_as("lightgbm output")
@dataclass(frozen=True, eq=False)
class TreeSum:
    """The trees that add up to one output. Splits lie in the order of their trees."""

    feature: np.ndarray  # of each split
    threshold: np.ndarray  # unused in a split of categories
    tree: np.ndarray
    standing: np.ndarray  # the leaves left standing for a row that goes right, as bits
    leaves: np.ndarray  # trees x leaves
    category: np.ndarray  # each category that goes left at some split
    category_split: np.ndarray  # and that split

    @classmethod
    def parse(cls, trees: list[str]) -> TreeSum:
        """From each tree's section of LightGBM's model format."""
        text = "".join(trees)
        sizes = _numbers(text, "num_leaves")
        inner = np.arange(sizes.max() - 1) < sizes[:, None] - 1  # trees x splits
        children = np.full((2, *inner.shape), -1)
        children[:, inner] = _numbers(text, "left_child"), _numbers(text, "right_child")
        first, last, place = _leaf_order(children, inner)
        real = np.arange(sizes.max()) < sizes[:, None]
        leaves = np.zeros(real.shape)
        leaves[real.nonzero()[0], place[real]] = _numbers(text, "leaf_value", float)
        one = np.uint64(1)
        struck = (one << last[inner].astype(np.uint64)) - (one << first[inner].astype(np.uint64))
        category, nth = _categories(text)
        return cls(
            _numbers(text, "split_feature").astype(np.int32),
            _numbers(text, "threshold", float),
            inner.nonzero()[0].astype(np.int32),
            (~struck).astype(np.min_scalar_type(2 ** int(sizes.max()) - 1)),
            leaves,
            category.astype(np.int16),
            np.flatnonzero(_numbers(text, "decision_type") & 1)[nth].astype(np.int32),
        )

    def total(self, rows: Coded) -> np.ndarray:
        total = np.zeros(len(rows))
        for start in range(0, len(self.leaves), _BLOCK):
            leaves = self.leaves[start : start + _BLOCK]
            lookups = list(self._lookups(rows, start, len(leaves)))
            offsets = np.arange(len(leaves)) * leaves.shape[1] - 1
            chunk = _CELLS // len(leaves)
            for row in range(0, len(rows), chunk):
                part = slice(row, row + chunk)
                standing = ~np.zeros((len(total[part]), len(leaves)), self.standing.dtype)
                for table, lines in lookups:
                    standing &= table.take(lines[part], axis=0)
                total[part] += leaves.take(offsets + np.bitwise_count(standing ^ (standing - 1))).sum(axis=1)
        return total

    def shuffled(self, rows: Coded, groups: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Groups x rows: how the total changes as one group of columns at a time is put in this order.

        `groups` has each column's. What a tree's other groups strike out is known from running unions, so all
        groups together cost little more than one.
        """
        changes = np.zeros((groups.max() + 1, len(rows)))
        if not len(self.feature):
            return changes
        values = rows.values.T[self.feature]
        right = (values > self.threshold[:, None]) | (np.take(rows.widths, self.feature) > 0)[:, None]
        category, row = np.nonzero(values[self.category_split] == self.category[:, None])
        right[self.category_split[category], row] = False

        pairs = self.tree * len(changes) + groups[self.feature]
        by_pair = pairs.argsort()
        pairs, firsts = np.unique(pairs[by_pair], return_index=True)
        tree, group = np.divmod(pairs, len(changes))
        slot = 1 + np.arange(len(pairs)) - tree.searchsorted(tree)
        struck = np.zeros((slot.max() + 2, len(self.leaves), len(rows)), self.standing.dtype)
        struck[slot, tree] = np.bitwise_or.reduceat((~self.standing[:, None] * right)[by_pair], firsts)
        before, after = np.bitwise_or.accumulate(struck), np.bitwise_or.accumulate(struck[::-1])[::-1]

        def reached(struck: np.ndarray) -> np.ndarray:
            return self.leaves[tree[:, None], np.bitwise_count(struck ^ (struck + 1)) - 1]

        moved = before[slot - 1, tree] | after[slot + 1, tree] | struck[slot, tree][:, order]
        np.add.at(changes, group, reached(moved) - reached(before[-1, tree]))
        return changes

    def _lookups(self, rows: Coded, start: int, trees: int) -> Iterator[Lookup]:
        low, high = self.tree.searchsorted([start, start + trees])
        for feature in np.unique(self.feature[low:high]):
            splits = low + np.flatnonzero(self.feature[low:high] == feature)
            lookup = self._by_category if rows.widths[feature] else self._by_threshold
            table, lines = lookup(rows.values[:, feature], splits, self.tree[splits] - start, trees)
            yield table, lines.astype(np.min_scalar_type(len(table)))

    def _by_threshold(self, column: np.ndarray, splits: np.ndarray, tree: np.ndarray, trees: int) -> Lookup:
        """Line k is for a row above the first k thresholds."""
        thresholds, place = np.unique(self.threshold[splits], return_inverse=True)
        table = ~np.zeros((len(thresholds) + 1, trees), self.standing.dtype)
        np.bitwise_and.at(table, (place + 1, tree), self.standing[splits])
        return np.bitwise_and.accumulate(table), thresholds.searchsorted(column)

    def _by_category(self, column: np.ndarray, splits: np.ndarray, tree: np.ndarray, trees: int) -> Lookup:
        """A line for each category that ever goes left, and a last one for all the others."""
        ours = np.isin(self.category_split, splits, kind="table")
        named, line = np.unique(self.category[ours], return_inverse=True)
        by_split = np.tile(self.standing[splits], (len(named) + 1, 1))
        by_split[line, splits.searchsorted(self.category_split[ours])] = np.iinfo(by_split.dtype).max
        splitting, firsts = np.unique(tree, return_index=True)
        table = ~np.zeros((len(by_split), trees), by_split.dtype)
        table[:, splitting] = np.bitwise_and.reduceat(by_split, firsts, axis=1)
        lines = np.full(named.max(initial=0) + 2, len(named))
        lines[named] = np.arange(len(named))
        return table, lines[column.astype(int).clip(-1, len(lines) - 1)]


@stored_as("lightgbm fit")
@dataclass(frozen=True, eq=False)
class CodedFit:
    """A fit that reads categories by their numbers."""

    sums: list[TreeSum]  # one for each output
    widths: tuple[int, ...]  # of the columns that it was fitted to, as in `Coded`
    baseline: np.ndarray
    scale: np.ndarray
    centred: bool  # as the log-odds of three classes or more are

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.predict_coded(Coded.from_indicators(X, self.widths))

    def predict_coded(self, rows: Coded) -> np.ndarray:
        outputs = np.column_stack([each.total(rows) for each in self.sums]) * self.scale + self.baseline
        return outputs - outputs.mean(axis=1, keepdims=True) if self.centred else outputs

    def shuffled(self, rows: Coded, groups: np.ndarray, order: np.ndarray) -> np.ndarray:
        """As for a `TreeSum`, with a last axis of outputs."""
        changes = np.stack([each.shuffled(rows, groups, order) for each in self.sums], -1) * self.scale
        return changes - changes.mean(axis=-1, keepdims=True) if self.centred else changes


def sections(model: str) -> list[str]:
    """Each tree's part of a model's text."""
    return model[: model.index("\nend of trees")].split("\nTree=")[1:]


def _numbers(text: str, key: str, kind: type = int) -> np.ndarray:
    return np.fromstring(" ".join(re.findall(f"\n{key}=(.+)", text)), kind, sep=" ")


def _leaf_order(children: np.ndarray, inner: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counting from the left: where each split's left leaves begin and end, and each leaf's place.

    LightGBM numbers a split after its parent, and calls leaf k the child -1 - k. Such a child therefore
    indexes the arrays below from their far end, beyond the splits.
    """
    (left, right), (trees, splits) = children, inner.shape
    each = np.arange(trees)
    below = np.ones((trees, 2 * splits + 1), int)  # how many leaves
    for split in reversed(range(splits)):
        below[:, split] = below[each, left[:, split]] + below[each, right[:, split]]
    first, last = np.zeros_like(below), np.zeros(inner.shape, int)
    for split in range(splits):
        have = np.flatnonzero(inner[:, split])
        first[have, left[have, split]] = first[have, split]
        last[have, split] = first[have, split] + below[have, left[have, split]]
        first[have, right[have, split]] = last[have, split]
    return first[:, :splits], last, first[:, ::-1][:, : splits + 1]


def _categories(text: str) -> tuple[np.ndarray, np.ndarray]:
    """Each category that goes left, and at which of the splits of categories. The text has them as bits."""
    steps = np.diff(_numbers(text, "cat_boundaries"))
    lengths = steps[steps > 0]  # in words; the boundaries start again from 0 in each tree
    bits = np.flatnonzero(
        np.unpackbits(_numbers(text, "cat_threshold").astype("<u4").view("u1"), bitorder="little")
    )
    starts = 32 * (np.cumsum(lengths) - lengths)
    nth = starts.searchsorted(bits, "right") - 1
    return bits - starts[nth], nth
