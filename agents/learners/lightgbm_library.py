"""LightGBM's C interface.

Its Python package imports scikit-learn, which costs every rank a second and tens of megabytes, so only
the package's shared library is loaded.
"""

from __future__ import annotations

import ctypes
import json
import runpy
import weakref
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
    """Trees in the growing. It keeps its outputs on the `watched` rows up to date."""

    def __init__(self, training: Dataset, watched: Dataset | None, parameters: Mapping[str, Any]) -> None:
        self.handle, self.rounds, self._exhausted = c_void_p(), 0, c_int(0)
        self._datasets = training, watched  # the library reads them for as long as the booster lives
        _call("BoosterCreate", training.handle, _joined(parameters), byref(self.handle))
        weakref.finalize(self, library().LGBM_BoosterFree, self.handle)
        if watched:
            _call("BoosterAddValidData", self.handle, watched.handle)

    def set_rate(self, rate: float) -> None:
        _call(
            "BoosterResetParameter",
            self.handle,
            _joined({"learning_rate": rate, "verbosity": -1, "num_threads": 1}),
        )

    def grow_to(self, rounds: int) -> None:
        """It stops short once no split is left to make."""
        while self.rounds < rounds and not self._exhausted:
            _call("BoosterUpdateOneIter", self.handle, byref(self._exhausted))
            self.rounds += 1

    def watched_outputs(self, rows: int, width: int) -> np.ndarray:
        """Values, or for classes probabilities."""
        outputs = np.empty((width, rows))
        _call("BoosterGetPredict", self.handle, 1, byref(c_int64()), _pointer(outputs))
        return outputs.T

    def text(self, rounds: int, trees: int) -> str:
        """The first `rounds` in LightGBM's model format. They hold about so many `trees`."""
        return _text("BoosterSaveModelToString", (1 << 16) + 8192 * trees, self.handle, 0, rounds, 0)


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
