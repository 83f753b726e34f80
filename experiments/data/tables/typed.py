"""Sources whose columns have types: Parquet, LIBSVM and data frames. A type keeps its meaning."""

import bz2
import gzip
import io
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from colonnade.experiments.data.tables.files import LIBSVM, PARQUET, opened
from colonnade.experiments.data.tables.options import ReadOptions

LIBSVM_TARGET = "target"
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True)
class Stored:
    header: list[str]
    rows: int
    fetch: Callable[[int], Any]  # the column at a place in the header
    sparse: bool = False  # a numbered column that the file never mentions is all zeros


class TypedColumns(Mapping[str, Any]):
    """The cells under each name, fetched when asked for and not kept."""

    def __init__(self, names: dict[str, int], stored: Stored) -> None:
        self._names, self._stored = names, stored

    def __contains__(self, name: object) -> bool:
        return name in self._names or (self._stored.sparse and str(name).isdecimal())

    def __getitem__(self, name: str) -> Any:
        if name in self and name not in self._names:
            return np.zeros(self._stored.rows)
        return self._stored.fetch(self._names[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def is_libsvm(path: Path) -> bool:
    return Path(path.name.removesuffix(".gz").removesuffix(".bz2")).suffix.lower() in LIBSVM


def read_typed(path: Path) -> Stored | None:
    """None unless the name's ending is that of a typed format."""
    if path.suffix.lower() in PARQUET:
        return _parquet(path)
    return _libsvm(path) if is_libsvm(path) else None


def _parquet(path: Path) -> Stored:
    import pyarrow.parquet

    with opened(path, "Parquet"):
        file = pyarrow.parquet.ParquetFile(path)
        names, rows = file.schema_arrow.names, file.metadata.num_rows
        # pandas stores an index of evenly spaced numbers as a description, and any other as a column.
        described = {
            str(index["name"]): range(index["start"], index["stop"], index["step"])
            for index in (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
            if isinstance(index, dict) and index["name"] not in (None, *names)
        }
    header = names + [name for name, index in described.items() if len(index) == rows]

    def fetch(at: int) -> Any:
        if index := described.get(header[at]):
            return np.arange(index.start, index.stop, index.step)
        with opened(path, "Parquet"):
            return file.read([header[at]], use_threads=False).column(header[at])

    return Stored(header, rows, fetch)


def _libsvm(path: Path) -> Stored:
    """Each feature is named by the index that the file gives it, so that files agree whichever they use."""
    from scipy.sparse import csr_array
    from sklearn.datasets import load_svmlight_file

    with opened(path, "LIBSVM"):
        unzip: Any = {".gz": gzip.open, ".bz2": bz2.open}.get(path.suffix, open)
        with unzip(path, "rb") as file:
            text = file.read()
        labelled = not re.match(rb"(?:\s|#.*)*+[^\s:]*:", text)
        if not labelled:  # then an empty line is a row of zeros
            text = b"".join(b"0 " + line for line in text.splitlines(True) if line.lstrip()[:1] != b"#")
        matrix, target = load_svmlight_file(io.BytesIO(text), zero_based=True)
    used, places = np.unique(matrix.indices, return_inverse=True)
    columns = csr_array((matrix.data, places, matrix.indptr), (len(target), len(used))).tocsc()

    def fetch(at: int) -> np.ndarray:
        at -= labelled
        return target if at < 0 else columns[:, at : at + 1].toarray().ravel()

    return Stored([*[LIBSVM_TARGET] * labelled, *map(str, used)], len(target), fetch, sparse=True)


def as_arrow(cells: Any) -> pa.Array:
    """An Arrow, NumPy or pandas column as one array of its values."""
    array = cells
    if not isinstance(cells, pa.ChunkedArray):
        try:
            array = pa.array(cells, from_pandas=True)
        except (
            pa.ArrowInvalid,
            pa.ArrowTypeError,
            pa.ArrowNotImplementedError,
            OverflowError,
        ):  # mixed types
            array = pa.array(cells.astype(str).where(cells.notna()), pa.large_string(), from_pandas=True)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def is_time_span(array: pa.Array) -> bool:
    """A duration, or a time of day, which is the time since midnight."""
    return bool(pa.types.is_duration(array.type) or pa.types.is_time(array.type))


def seconds(array: pa.Array) -> pa.Array:
    ticks = array.view(pa.int32() if array.type.bit_width == 32 else pa.int64()).fill_null(0).to_numpy()
    whole, part = np.divmod(ticks, PER_SECOND[array.type.unit])  # so that every unit rounds alike
    missing = array.is_null().to_numpy(zero_copy_only=False)
    return pa.array(whole + part / PER_SECOND[array.type.unit], mask=missing)


def options_for(array: pa.Array, options: ReadOptions) -> ReadOptions:
    """Decimals and dates pass through text, which Arrow spells, whatever the user's own text is like."""
    if pa.types.is_decimal(array.type):
        return replace(options, decimal=".", thousands=None)
    return replace(options, date_format=None) if pa.types.is_temporal(array.type) else options


def plain(array: pa.Array) -> pa.Array:
    """The column as integers, float64 or trimmed text."""
    if pa.types.is_integer(array.type):
        return array
    if pa.types.is_floating(array.type):
        return array.cast(pa.float64())
    text = array.cast(pa.large_string())
    if pa.types.is_boolean(array.type):
        return pc.utf8_capitalize(text)
    if pa.types.is_decimal(array.type):  # as text, since a long ID would not survive float64
        return pc.replace_substring_regex(text, r"\.0+$", "")
    return pc.utf8_trim_whitespace(text)
