"""Models made quick for one row at a time.

A model is a mix of many small fits, and for one row nearly all its time goes on calling them. So fits of the
same kind are joined into one. Its outputs differ from theirs only in the order of a sum.
"""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.learners.basis import BasisFit
from colonnade.agents.learners.lightgbm_trees import CodedFit
from colonnade.agents.model import Model


def join_fits(part: object) -> None:
    """Change every model within an opened part of a run, which must not be stored afterwards."""
    for model in _models(part, set()):
        trees = [term for term in model.terms if isinstance(term[0], CodedFit)]
        lines = [
            term for term in model.terms if isinstance(term[0], BasisFit) and not term[0].basis.curved.any()
        ]
        if len({cast(CodedFit, fit).widths for fit, _ in trees}) > 1:
            trees = []
        joined: list[Any] = [
            kind(terms) for kind, terms in ((JoinedTrees, trees), (JoinedLines, lines)) if terms
        ]
        gone = {id(term) for term in (*trees, *lines)}
        others = [term for term in model.terms if id(term) not in gone]
        model.terms[:] = [*((fit, np.eye(len(model.offset))) for fit in joined), *others]


def _models(thing: object, seen: set[int]) -> Iterator[Model]:
    if id(thing) in seen or isinstance(thing, type):
        return
    seen.add(id(thing))
    if isinstance(thing, Model):
        yield thing
        within: Any = [
            thing.sequel,
            *(fit for fit, _ in thing.terms if not isinstance(fit, CodedFit | BasisFit)),
        ]
    elif isinstance(thing, list | tuple):
        within = thing
    else:
        within = (thing if isinstance(thing, dict) else getattr(thing, "__dict__", {})).values()
    for each in within:
        yield from _models(each, seen)


class JoinedLines:
    """Linear fits, which standardize their columns each in its own way."""

    def __init__(self, terms: list[Any]) -> None:
        self._centre = terms[0][0].basis.centre
        self._at_centre = sum(fit.predict(self._centre[None])[0] @ mix for fit, mix in terms)
        self._slopes = sum(fit.coefficients[1:] @ mix / fit.basis.scale[:, None] for fit, mix in terms)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return (X - self._centre) @ self._slopes + self._at_centre


class JoinedTrees:
    """Every split of every tree is tested at once. As in `TreeSum`, each strikes out leaves."""

    def __init__(self, terms: list[Any]) -> None:
        self.widths: tuple[int, ...] = terms[0][0].widths
        sums, weights, self._constant = [], [], 0.0
        for fit, mix in terms:
            mix = mix - mix.mean(axis=0) if fit.centred else mix
            self._constant += np.broadcast_to(fit.baseline, len(mix)) @ mix
            sums += fit.sums
            weights += list(np.broadcast_to(fit.scale, len(mix))[:, None] * mix)

        def joined(name: str) -> np.ndarray:
            return np.concatenate([getattr(each, name) for each in sums])

        trees, splits = ([len(getattr(each, name)) for each in sums] for name in ("leaves", "feature"))
        self._weights = np.repeat(weights, trees, axis=0)
        self._leaves = np.concatenate([each.leaves.ravel() for each in sums])
        room = np.repeat([each.leaves.shape[1] for each in sums], trees)
        self._before_first = room.cumsum() - room - 1
        self._feature = joined("feature").astype(np.intp)
        self._threshold = np.where(np.take(self.widths, self._feature) > 0, -np.inf, joined("threshold"))
        self._struck = np.concatenate([~each.standing for each in sums])
        tree = joined("tree") + np.repeat(np.cumsum(trees) - trees, splits)
        self._splitting, self._first_splits = np.unique(tree, return_index=True)
        self._category = joined("category")
        earlier = np.repeat(np.cumsum(splits) - splits, [len(each.category) for each in sums])
        self._category_split = joined("category_split") + earlier
        self._category_feature = self._feature[self._category_split]

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.predict_coded(Coded.from_indicators(X, self.widths))

    def predict_coded(self, rows: Coded) -> np.ndarray:
        return np.array([self._of(row) for row in rows.values])

    def _of(self, row: np.ndarray) -> np.ndarray:
        right = row.take(self._feature) > self._threshold
        if len(self._category):
            right[self._category_split[row.take(self._category_feature) == self._category]] = False
        struck = np.zeros(len(self._weights), self._struck.dtype)
        struck[self._splitting] = np.bitwise_or.reduceat(self._struck * right, self._first_splits)
        places = self._before_first + np.bitwise_count(struck ^ (struck + 1))
        return self._leaves.take(places) @ self._weights + self._constant
