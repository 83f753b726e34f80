"""Models on disk. Reading a file runs no code from it.

A file is a zip archive of `model.json` (the structure), `arrays.bin` (its arrays, end to end) and, if it
holds any scikit-learn estimator or user's object, `estimators.skops`. Our own classes go by the names
that `stored_as` gives them.
"""

import dataclasses
import io
import json
import math
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from colonnade.errors import InputError
from colonnade.experiments.data.new_rows import Schema
from colonnade.migrations.runs import EXCHANGES, RETIRED, is_stored_class, stored_class, upgraded_part
from colonnade.plugins import CLASSES
from colonnade.protocol.predict.parts import AgentPart, FusionPart
from colonnade.protocol.predict.summed import Masked
from colonnade.protocol.session import registry
from colonnade.protocol.session.protocol import Protocol

# skops itself trusts scikit-learn's estimators and NumPy's arrays. These are the estimators' inner parts.
_INNER = {
    "sklearn._loss._loss": "CyAbsoluteError CyHalfBinomialLoss CyHalfGammaLoss CyHalfMultinomialLoss "
    "CyHalfPoissonLoss CyHalfSquaredError CyHuberLoss CyPinballLoss",
    "sklearn._loss.link": "IdentityLink Interval LogLink LogitLink MultinomialLogit",
    "sklearn._loss.loss": "AbsoluteError HalfBinomialLoss HalfGammaLoss HalfMultinomialLoss HalfPoissonLoss "
    "HalfSquaredError HuberLoss PinballLoss",
    "sklearn.calibration": "_CalibratedClassifier _SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.gaussian_process.kernels": "ConstantKernel DotProduct Matern Product RBF Sum WhiteKernel",
    "sklearn.metrics._dist_metrics": "ChebyshevDistance64 EuclideanDistance64 ManhattanDistance64 "
    "MinkowskiDistance64",
    "sklearn.neighbors._ball_tree": "BallTree",
    "sklearn.neighbors._kd_tree": "KDTree",
    "sklearn.neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
    "sklearn.tree._tree": "Tree",
    "sklearn.utils._bunch": "Bunch",
    "numpy": "dtype",
}
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, LookupError, TypeError, ValueError)
TRUSTED = {f"{module}.{name}" for module, names in _INNER.items() for name in names.split()}


def dumps(value: Any, apart: list[Any] | None = None) -> bytes:
    """Estimators and users' objects are put in the list `apart`, if there is one, and not in the file."""
    arrays, foreign = io.BytesIO(), [] if apart is None else apart
    names = {kind: name for name, kind in CLASSES.items()}

    def pack(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (bool, int, float, str):
            return value
        if type(value) is list:
            return list(map(pack, value))
        if type(value) is tuple:
            return {"tuple": list(map(pack, value))}
        if type(value) in (dict, OrderedDict) and all(type(key) is str for key in value):
            return {"dict": {key: pack(item) for key, item in value.items()}}
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):  # PyTorch's, or JAX's
            value = np.asarray(value)
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            # The order in memory is kept, since it decides the last bit of a matrix product.
            order = "F" if value.flags.f_contiguous and not value.flags.c_contiguous else "C"
            place = [value.dtype.str, value.shape, order, arrays.tell()]
            arrays.write(value.tobytes(order))  # type: ignore[arg-type]
            return {"array": place}
        if type(value) in names:
            fields = {field.name: pack(getattr(value, field.name)) for field in dataclasses.fields(value)}
            return {"object": [names[type(value)], fields]}
        foreign.append(value)
        return {"estimator": len(foreign) - 1}

    members = {"model.json": json.dumps(pack(value)).encode(), "arrays.bin": arrays.getvalue()}
    if foreign and apart is None:
        members["estimators.skops"] = _dump_foreign(foreign)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data)  # undated, so equal models are equal files
    return file.getvalue()


def loads(data: bytes, name: str, trust: Collection[str] = (), apart: Sequence[Any] = ()) -> Any:
    """The value stored in the file called `name`. `trust` names users' own classes that it may hold."""

    def unpack(node: Any) -> Any:
        if not isinstance(node, dict):
            return list(map(unpack, node)) if isinstance(node, list) else node
        ((form, body),) = node.items()
        match form:
            case "tuple":
                return tuple(map(unpack, body))
            case "dict":
                return {key: unpack(item) for key, item in body.items()}
            case "array":
                dtype, shape, order, start = body
                flat = np.frombuffer(members["arrays.bin"], dtype, math.prod(shape), start)
                return flat.copy().reshape(shape, order=order)
            case "object":
                kind, fields = body
                kept = {key: unpack(item) for key, item in fields.items() if key not in RETIRED.get(kind, ())}
                return stored_class(kind)(**kept)
        return foreign[body]

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {member: archive.read(member) for member in archive.namelist()}
        blob = members.get("estimators.skops")
        foreign = _load_foreign(blob, name, trust) if blob else apart
        return unpack(json.loads(members["model.json"]))
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{name} is damaged, or is no model of this release: {error}") from error


def _dump_foreign(objects: list[Any]) -> bytes:
    import skops.io

    try:
        return skops.io.dumps(objects)
    except (TypeError, skops.io.exceptions.UnsupportedTypeException) as error:
        raise InputError(
            f"a {type(objects[0]).__name__} cannot be stored without pickle ({error}); run without --out, "
            "or keep only arrays, numbers and estimators in it"
        ) from error


def _load_foreign(blob: bytes, name: str, trust: Collection[str]) -> list[Any]:
    import skops.io

    held = skops.io.get_untrusted_types(data=blob)
    trusted = TRUSTED | {kind.replace(":", ".") for kind in trust}
    if unknown := sorted(path for path in held if path not in trusted and not is_stored_class(path)):
        flags = " ".join(f"--trust {':'.join(kind.rsplit('.', 1))}" for kind in unknown)
        raise InputError(
            f"{name} holds classes that are not on the trusted list, and opening it would run their code. "
            f"If they are yours, add {flags}"
        )
    try:
        return skops.io.loads(blob, trusted=held)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{name} needs a class that is not installed or in the working folder: {error}"
        ) from error


def dump_part(
    part: AgentPart | FusionPart, schema: Schema | None = None, apart: list[Any] | None = None
) -> bytes:
    """For `apart`, see `dumps`."""
    fields = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    return dumps((schema or {}) | fields | {"exchange": _named(part.exchange, apart is not None)}, apart)


def load_part(
    data: bytes, file: str, trust: Collection[str] = (), apart: Sequence[Any] = ()
) -> tuple[Any, Schema]:
    """The part, and what else its file says. A field that is newer than the file gets its default."""
    schema = loads(data, file, trust, apart)
    kind = AgentPart if "encoder" in schema else FusionPart
    fields = {
        field.name: schema.pop(field.name) for field in dataclasses.fields(kind) if field.name in schema
    }
    fields["exchange"] = _opened(fields.get("exchange"), file, trust)
    part: Any = kind(**fields)
    return upgraded_part(part), schema


def _named(exchange: Protocol | None, keeps_objects: bool) -> Any:
    if exchange is None or (keeps_objects and not type(exchange).__module__.startswith("colonnade.")):
        return exchange
    if isinstance(exchange, Masked):
        return {"masked": _named(exchange.own, keeps_objects)}
    return {"protocol": registry.name_of(exchange), "settings": registry.settings_of(exchange)}


def _opened(stored: Any, file: str, trust: Collection[str]) -> Protocol | None:
    if not isinstance(stored, dict):
        return stored
    if "masked" in stored:
        return Masked(own=_opened(stored["masked"], file, trust))
    name = stored["protocol"]
    if name not in (*registry.NAMES, *trust) and name.partition(":")[0] != EXCHANGES:
        raise InputError(
            f"{file} predicts by the protocol {name}, and opening it would run that code. "
            f"If it is yours, add --trust {name}"
        )
    return registry.protocol_class(name)(**stored["settings"])
