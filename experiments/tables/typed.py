"""Sources whose columns have types: Parquet, LIBSVM and data frames. A type keeps its meaning."""

import bz2
import contextlib
import gzip
import io
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.tables.files import PARQUET, file_hash, is_libsvm, opened
from colonnade.experiments.tables.layout import index_note, named
from colonnade.settings import ReadOptions

LIBSVM_TARGET = "target"
_MIXED_TYPES = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError)
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class TypedColumns:
    """The cells under each name, fetched when asked for and not kept. It is read as `TextColumns` is."""

    lines, separator, hint, totals = None, None, "", ()

    def __init__(
        self,
        file: Path | str,
        header: list[str],
        rows: int,
        fetch: Callable[[int], Any],
        sparse: bool = False,
    ) -> None:
        """`fetch` gets a column by its place. If `sparse`, a numbered one that is absent is all 0."""
        is_frame = isinstance(file, str) and len(set(header)) == len(header)  # whose names are all meant
        self.names = {name: at for at, name in enumerate(header)} if is_frame else named(str(file), header)
        if not rows:
            raise InputError(f"{file} has no rows")
        self._file, self._rows, self._fetch, self._sparse = file, rows, fetch, sparse
        unnamed = sorted(set(range(len(header))) - set(self.names.values()))
        self.notes = [index_note(str(file), at) for at in unnamed]

    def __contains__(self, name: str) -> bool:
        return name in self.names or (self._sparse and name.isdecimal())

    def __getitem__(self, name: str) -> pa.Array:
        return _as_arrow(self._fetch(self.names[name]) if name in self.names else np.zeros(self._rows))

    def as_words(self, name: str) -> pa.Array:
        """For categories and IDs. Python spells a frame's values, so that a time's unit does not show."""
        cells = self._fetch(self.names[name]) if isinstance(self._file, str) else None
        if cells is None or cells.dtype.kind in "iu" or pd.api.types.infer_dtype(cells) == "string":
            return self[name]
        return pa.array(as_text_column(cells), pa.large_string(), from_pandas=True)

    def __len__(self) -> int:
        return self._rows

    @cached_property
    def sha256(self) -> str:
        return file_hash(self._file) if isinstance(self._file, Path) else ""


def read_typed(path: Path) -> TypedColumns | None:
    """None unless the name's ending is that of a typed format."""
    if path.suffix.lower() in PARQUET:
        return _parquet(path)
    return _libsvm(path) if is_libsvm(path) else None


def _parquet(path: Path) -> TypedColumns:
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

    return TypedColumns(path, header, rows, fetch)


def _libsvm(path: Path) -> TypedColumns:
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

    return TypedColumns(path, [*[LIBSVM_TARGET] * labelled, *map(str, used)], len(target), fetch, sparse=True)


def _as_arrow(cells: Any) -> pa.Array:
    """An Arrow, NumPy or pandas column as one array of its values."""
    array = cells if isinstance(cells, pa.ChunkedArray) else None
    with contextlib.suppress(*_MIXED_TYPES):
        array = pa.array(cells, from_pandas=True) if array is None else array
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if array is not None and pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if isinstance(cells, pd.Series) and (
        array is None or isinstance(array.type, pa.BaseExtensionType) or _holds_tuples(cells)
    ):
        return pa.array(
            as_text_column(cells), pa.large_string(), from_pandas=True
        )  # mixed types, tuples or intervals
    return array


def _holds_tuples(cells: pd.Series) -> bool:
    return cells.dtype.kind == "O" and isinstance(next(iter(cells.dropna()[:1]), None), tuple)


def time_kind(array: pa.Array) -> str | None:
    """Either "date" or "duration". A time of day is the time since midnight."""
    if pa.types.is_duration(array.type) or pa.types.is_time(array.type):
        return "duration"
    return "date" if pa.types.is_date(array.type) or pa.types.is_timestamp(array.type) else None


def days(array: pa.Array) -> pa.Array:
    """Of dates since 1970, or of durations."""
    if time_kind(array) == "duration":
        return pc.divide(seconds(array), 86_400.0)
    ticks = array.cast(pa.timestamp("us"), safe=False).view(pa.int64())
    return pc.divide(ticks.cast(pa.float64(), safe=False), 86_400e6)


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


def as_text_column(column: pd.Series) -> pd.Series:
    """A gap turns a column of whole numbers into floats, and 7.0 must remain the category 7."""
    codes, values = pd.factorize(column)
    names = [str(int(v) if isinstance(v, float | np.floating) and v % 1 == 0 else v) for v in values]
    return pd.Series(np.array([*names, None], object)[codes], dtype=object)
