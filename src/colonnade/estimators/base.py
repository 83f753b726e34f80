"""What the four estimators share: tables with text and gaps, and a list of members that can be tuned."""

import inspect
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from colonnade.estimators.inputs import read_table, text_columns, typed


class TableEstimator(BaseEstimator):
    """Each of `_members` is a parameter under its name, and its own parameters are `name__key`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A parameter that is newer than the pickle gets its default."""
        parameters = inspect.signature(type(self)).parameters.values()
        super().__setstate__({p.name: p.default for p in parameters if p.default is not p.empty} | state)

    def _members(self) -> list[tuple[str, Any]]:
        """The list's members by name. It must not fail, as parameters are only checked at `fit`."""
        raise NotImplementedError

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = super().get_params(deep)
        for name, member in self._members() if deep else ():
            params.setdefault(name, member)
            if hasattr(member, "get_params") and not isinstance(member, type):
                params |= {f"{name}__{key}": value for key, value in member.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        own = {key: params.pop(key) for key in self.get_params(deep=False) if key in params}
        super().set_params(**own)
        members = self._members()
        if any(name in params for name, _ in members):
            self._relist([(name, params.pop(name, member)) for name, member in members])
        return super().set_params(**params)

    def _relist(self, members: list[tuple[str, Any]]) -> None:
        raise NotImplementedError

    def _learn_table(self, X: Any) -> pd.DataFrame:
        frame = read_table(self, X, reset=True)
        self._text = text_columns(frame)
        return typed(frame, self._text)

    def _table(self, X: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return typed(read_table(self, X, reset=False), self._text)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def favouring(probabilities: np.ndarray, decisions: np.ndarray) -> np.ndarray:
    """Raise the winner of a tie by the last bit, since scikit-learn expects `predict` to be the argmax."""
    rows = np.flatnonzero(probabilities.argmax(axis=1) != decisions)
    probabilities[rows, decisions[rows]] = np.nextafter(probabilities[rows].max(axis=1), 1)
    return probabilities
