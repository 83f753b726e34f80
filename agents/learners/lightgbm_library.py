"""LightGBM's C interface.

Its Python package imports scikit-learn, which costs every rank a second and tens of megabytes, so only
the package's shared library is loaded.
"""

from __future__ import annotations

import ctypes
import json
import runpy
import weakref
import zlib
from collections.abc import Mapping
from ctypes import byref, c_int, c_int64, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from colonnade.errors import InputError

_TYPES = {"float32": 0, "float64": 1}
_FIELDS = {"label": np.float32, "weight": np.float32, "init_score": np.float64}


@cache
def library() -> ctypes.CDLL:
    """Raises OSError where the system lacks libgomp."""
    package = find_spec("lightgbm")
    if package is None or package.origin is None:
        raise OSError("the package lightgbm is not installed")
    loaded = runpy.run_path(str(Path(package.origin).with_name("libpath.py")))["_LIB"]
    loaded.LGBM_GetLastError.restype = ctypes.c_char_p
    return loaded


@cache
def parameter_names() -> dict[str, str]:
    """Each parameter's main name, under that name and under each of its aliases."""
    aliases = json.loads(_text("DumpParamAliases", 1 << 16))
    return {alias: name for name, others in aliases.items() for alias in (name, *others)}


class Dataset:
    """Binned rows."""

    def __init__(self, function: str, *arguments: Any) -> None:
        self.handle = c_void_p()
        _call(function, *arguments, byref(self.handle))
        weakref.finalize(self, library().LGBM_DatasetFree, self.handle)

    @classmethod
    def binned(cls, values: np.ndarray, parameters: Mapping[str, Any]) -> Dataset:
        values = np.ascontiguousarray(values, float)
        matrix = _pointer(values), _TYPES["float64"], *values.shape, 1
        return cls("DatasetCreateFromMat", *matrix, _joined(parameters), None)

    def subset(self, rows: np.ndarray, parameters: Mapping[str, Any], **fields: np.ndarray | None) -> Dataset:
        """The ascending `rows`, in the same bins, with their `label`, `weight` and `init_score`."""
        rows = np.ascontiguousarray(rows, np.int32)
        subset = Dataset("DatasetGetSubset", self.handle, _pointer(rows), len(rows), _joined(parameters))
        for name, given in fields.items():
            if given is not None:
                flat = np.asarray(given, _FIELDS[name]).ravel("F")
                kind = _TYPES[flat.dtype.name]
                _call("DatasetSetField", subset.handle, name.encode(), _pointer(flat), len(flat), kind)
        return subset


class Booster:
    """Trees in the growing. It keeps its outputs on the `watched` rows up to date.

    The library drops a tree that finds no split, and calls the fit finished. That is so only where every tree
    sees the same columns, rows and thresholds. Where they are drawn by chance, a round has so many `draws`.
    """

    def __init__(
        self, training: Dataset, watched: Dataset | None, parameters: Mapping[str, Any], draws: int = 1
    ) -> None:
        self.handle, self._draws, self._seed = c_void_p(), draws, parameters["seed"]
        self._kept = [0]  # how many rounds the library holds, after each number of ours
        self._datasets = training, watched  # the library reads them for as long as the booster lives
        _call("BoosterCreate", training.handle, _joined(parameters), byref(self.handle))
        weakref.finalize(self, library().LGBM_BoosterFree, self.handle)
        if watched:
            _call("BoosterAddValidData", self.handle, watched.handle)

    @property
    def rounds(self) -> int:
        return len(self._kept) - 1

    def set_rate(self, rate: float) -> None:
        """A reset starts the thresholds of `extra_trees` again from their seed, so that gets a new one."""
        seed = zlib.crc32(f"{self._seed} {self.rounds}".encode()) >> 2
        changes = {"learning_rate": rate, "extra_seed": seed, "verbosity": -1, "num_threads": 1}
        _call("BoosterResetParameter", self.handle, _joined(changes))

    def grow_to(self, rounds: int) -> None:
        kept = c_int()
        while self.rounds < rounds:
            grew = any(self._grow_one() for _ in range(self._draws))
            _call("BoosterGetCurrentIteration", self.handle, byref(kept))
            self._kept += [kept.value] * (1 if grew or self._draws > 1 else rounds - self.rounds)

    def _grow_one(self) -> bool:
        splitless = c_int()
        _call("BoosterUpdateOneIter", self.handle, byref(splitless))
        return not splitless

    def watched_outputs(self, rows: int, width: int) -> np.ndarray:
        """Values, or for classes probabilities."""
        outputs = np.empty((width, rows))
        _call("BoosterGetPredict", self.handle, 1, byref(c_int64()), _pointer(outputs))
        return outputs.T

    def text(self, rounds: int, trees_a_round: int) -> str:
        """The first `rounds` in LightGBM's model format."""
        kept = self._kept[rounds]
        return _text(
            "BoosterSaveModelToString", (1 << 16) + 8192 * kept * trees_a_round, self.handle, 0, kept, 0
        )


def _call(function: str, *arguments: Any) -> None:
    if getattr(library(), f"LGBM_{function}")(*arguments):
        raise InputError(f"learner 'lightgbm': {library().LGBM_GetLastError().decode().strip()}")


def _text(function: str, room: int, *arguments: Any) -> str:
    buffer, needed = np.empty(room, np.uint8), c_int64()
    _call(function, *arguments, c_int64(room), byref(needed), _pointer(buffer))
    if needed.value > room:
        return _text(function, needed.value, *arguments)
    return buffer[: needed.value - 1].tobytes().decode()


def _pointer(array: np.ndarray) -> c_void_p:
    return c_void_p(array.ctypes.data)


def _joined(parameters: Mapping[str, Any]) -> bytes:
    def spelled(value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    return " ".join(f"{name}={spelled(value)}" for name, value in parameters.items()).encode()
