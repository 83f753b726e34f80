"""Caches of a party's fits. A run's checkpoints are a further one, on disk."""

import hashlib
import math
import pickle
import secrets
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from colonnade.agents.coded import Fit

FIT_BYTES = 200e6
T = TypeVar("T")


class FitCache:
    """What a party keeps so that it can resume: its fits, and its secret. This one keeps no fit."""

    def recall(self, key: str, fit: Callable[[], Fit]) -> Fit:
        """`key` is a digest of what the fit is fitted to."""
        return fit()

    def commit(self) -> None:
        """Called as each round ends."""

    @cached_property
    def secret(self) -> int:
        """The seed of the party's private randomness."""
        return secrets.randbits(128)


class Recent(Generic[T]):
    """Items up to a total size. Whatever was used longest ago goes first."""

    def __init__(self, limit: float) -> None:
        self._limit, self._size = limit, 0.0
        self._items = OrderedDict[str, tuple[T, float]]()

    def get(self, key: str) -> T | None:
        if key not in self._items:
            return None
        self._items.move_to_end(key)
        return self._items[key][0]

    def put(self, key: str, item: T, size: float) -> None:
        self._size += size - self._items.pop(key, (None, 0))[1]
        self._items[key] = item, size
        while self._size > self._limit and len(self._items) > 1:
            self._size -= self._items.popitem(last=False)[1][1]


class MemoryCache(FitCache):
    """Several may keep their `fits` together. `scope` is all that a fit depends on beyond its key."""

    def __init__(
        self, fits: Recent[Fit] | None = None, scope: object = "", secret: int | None = None
    ) -> None:
        self._fits, self._scope = fits or Recent(FIT_BYTES), hashlib.sha256(repr(scope).encode()).hexdigest()
        if secret is not None:
            self.secret = secret

    def recall(self, key: str, fit: Callable[[], Fit]) -> Fit:
        if (found := self._fits.get(self._scope + key)) is None:
            found = fit()
            if (size := _size_in_memory(found)) <= FIT_BYTES:
                self._fits.put(self._scope + key, found, size)
        return found


def _size_in_memory(fit: Fit) -> float:
    arrays: list[pickle.PickleBuffer] = []
    try:
        rest = pickle.dumps(fit, 5, buffer_callback=arrays.append)
    except (pickle.PicklingError, TypeError, AttributeError):  # a user's estimator of unknown size
        return math.inf
    return 2000 + len(rest) + sum(memoryview(array).nbytes for array in arrays)


def digest(start: bytes, *arrays: np.ndarray | None) -> str:
    hashed = hashlib.sha256(start)
    for array in arrays:
        hashed.update(b"" if array is None else np.ascontiguousarray(array).data)
    return hashed.hexdigest()
