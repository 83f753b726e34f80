"""A DataFrame for each party: lining their rows up by ID. As in files, IDs are compared as text."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from colonnade.agents.summaries import Recipe, learn_recipe, summarize_frame
from colonnade.errors import InputError
from colonnade.estimators.inputs import as_text
from colonnade.plugins import suggestion


def are_parties(X: object) -> bool:
    return isinstance(X, Mapping) and not issparse(X)  # one kind of sparse matrix is a dict


@dataclass(frozen=True, eq=False)
class Parties:
    frames: dict[str, pd.DataFrame]  # each has its IDs as its index
    by_order: bool = False  # whether the IDs are only the rows' numbers

    @classmethod
    def read(cls, X: Mapping[Any, Any], id: Any, recipes: Mapping[str, Recipe] = {}) -> "Parties":
        """The IDs are in the column or columns `id`, or else in each frame's index.

        A party that has a recipe is summarized by it, to one row for each ID.
        """
        frames = {name: _indexed(frame, id, name) for name, frame in _checked(X).items()}
        for name in frames.keys() & recipes.keys():
            alike = frames[name].index.take(_firsts(frames[name].index))
            frames[name] = summarize_frame(frames[name].set_axis(alike), recipes[name])
        frames = {name: _by_id(frame, None, name, True) for name, frame in frames.items()}
        if id is None:
            _check_for_id_column(list(frames.values()))
        return cls(frames)

    @classmethod
    def in_order(cls, X: Mapping[Any, Any], id: Any) -> "Parties":
        if len({len(frame) for frame in _checked(X).values()}) > 1:
            lengths = ", ".join(f"{name} has {len(frame):,}" for name, frame in X.items())
            raise InputError(f'align="order" needs as many rows at each party, but {lengths}')
        return cls({name: without_ids(frame, id).reset_index(drop=True) for name, frame in X.items()}, True)

    @staticmethod
    def recipes(X: Mapping[Any, Any], id: Any) -> dict[str, Recipe]:
        """How to summarize each party that has several rows for an ID."""
        frames = {name: _indexed(frame, id, name) for name, frame in _checked(X).items()}
        return {name: learn_recipe(own) for name, own in frames.items() if _keys(own.index).has_duplicates}

    def all_ids(self) -> pd.Index:
        """Every ID that any party has, in the order of first appearance."""
        first, *others = (frame.index for frame in self.frames.values())
        ids = first.append(others)
        return ids[~_keys(ids).duplicated()]

    def places(self, ids: pd.Index) -> dict[str, np.ndarray]:
        """Where each of these IDs is among each party's rows, or -1."""
        return {name: _keys(frame.index).get_indexer(_keys(ids)) for name, frame in self.frames.items()}

    def usable(self, ids: pd.Index, keep: str) -> np.ndarray:
        """Which of the labelled IDs to train on."""
        has = {name: places >= 0 for name, places in self.places(ids).items()}
        kept = np.all(list(has.values()), axis=0) | (keep == "all")
        if not kept.any() or not all(mask.any() for mask in has.values()):
            held = "; ".join(
                f"{name} has {mask.sum():,}, and IDs such as {self.frames[name].index[:2].tolist()}"
                for name, mask in has.items()
            )
            raise InputError(
                f"no IDs are common to y and all parties. Of y's {len(ids):,}, such as "
                f"{ids[:2].tolist()}, {held}"
            )
        if not kept.all():
            warnings.warn(
                f"{kept.sum():,} of {len(ids):,} labelled rows are common to all parties, and only they are "
                'used; keep="all" uses every one',
                stacklevel=4,
            )
        return np.asarray(kept)

    def joined(self, ids: pd.Index, columns: Mapping[str, Sequence[Any]]) -> pd.DataFrame:
        """These parties' columns side by side. What a party lacks, or all if it is absent, is missing."""
        places, blocks = self.places(ids), []
        for party, names in columns.items():
            frame = self.frames.get(party, pd.DataFrame(columns=list(names), dtype=float))
            if lacking := [name for name in names if name not in frame.columns]:
                near = suggestion(str(lacking[0]), map(str, frame.columns))
                raise InputError(f"{party} has no column {lacking[0]!r}{near}")
            rows = places.get(party, np.full(len(ids), -1))
            blocks.append(frame[list(names)].reset_index(drop=True).reindex(rows).reset_index(drop=True))
        counts = Counter(str(name) for names in columns.values() for name in names)
        titles = [f"{p}.{n}" if counts[str(n)] > 1 else str(n) for p, names in columns.items() for n in names]
        return pd.concat(blocks, axis=1).set_axis(titles, axis=1)

    def labels(self, y: Any, id: Any) -> pd.Series:
        """`y` with its IDs as its index. An array will do only where all parties have the same rows."""
        if self.by_order and y is not None:
            rows = len(next(iter(self.frames.values())))
            if len(y) != rows:
                raise InputError(
                    f'align="order" needs a label for each of {rows:,} rows, but y has {len(y):,}'
                )
            y, id = without_ids(pd.DataFrame(y), id).reset_index(drop=True), None
        if isinstance(y, pd.Series | pd.DataFrame):
            frame = _by_id(pd.DataFrame(y), id, "y")
            if frame.shape[1] != 1:
                raise InputError(f"y must have one column besides its IDs, not {frame.shape[1]}")
            return frame.iloc[:, 0].rename(y.name if isinstance(y, pd.Series) else frame.columns[0])
        first, *others = (frame.index for frame in self.frames.values())
        if y is None or len(y) != len(first) or not all(first.equals(other) for other in others):
            raise InputError("y must be a Series with the IDs as its index, so that it can be lined up")
        return pd.Series(list(y), index=first)


def beside(values: Any, ids: pd.Index, name: str) -> np.ndarray:
    """A value for each of y's rows: by ID from a Series, and otherwise in y's order."""
    if not isinstance(values, pd.Series):
        if len(values) != len(ids):
            raise InputError(f"{name} has {len(values):,} values for the {len(ids):,} rows of y")
        return np.asarray(values)
    # A column of the frame that holds y's IDs has a mere count as its index, which must not pass for IDs.
    if values.index.names != ids.names:
        raise InputError(f"{name} must have y's IDs as its index, or be an array in y's order")
    places = _keys(_by_id(values.to_frame(), None, name).index).get_indexer(_keys(ids))
    if (places < 0).any():
        raise InputError(f"{name} lacks {(places < 0).sum():,} of y's IDs")
    return np.asarray(values.to_numpy()[places])


def _checked(X: Mapping[Any, Any]) -> Mapping[str, pd.DataFrame]:
    if not X or not all(isinstance(k, str) and isinstance(v, pd.DataFrame) for k, v in X.items()):
        raise InputError("a dict for X must hold a DataFrame under each party's name")
    return X


def _firsts(ids: pd.Index) -> np.ndarray:
    """For each row, the first that has its ID, however that is typed."""
    codes = _keys(ids).factorize(use_na_sentinel=False)[0]
    return np.unique(codes, return_index=True)[1][codes]


def id_columns(id: Any) -> list[Any]:
    return id if isinstance(id, list) else list(id) if isinstance(id, tuple) else [] if id is None else [id]


def without_ids(frame: pd.DataFrame, id: Any) -> pd.DataFrame:
    """With its ID columns, if it has them, as its index."""
    columns = [id] if not isinstance(id, list) and id in frame.columns else id_columns(id)
    return frame.set_index(columns) if columns and all(name in frame.columns for name in columns) else frame


def _keys(ids: pd.Index) -> pd.Index:
    """A key of several columns is a tuple, and is missing if any of its parts is."""
    parts = [as_text(ids.get_level_values(level).to_series()) for level in range(ids.nlevels)]
    keys = parts[0] if len(parts) == 1 else [None if None in key else key for key in zip(*parts, strict=True)]
    return pd.Index(keys, dtype=object, tupleize_cols=False)


def _indexed(frame: pd.DataFrame, id: Any, owner: str) -> pd.DataFrame:
    frame, columns = without_ids(frame, id), id_columns(id)
    if not columns or frame.index.name == id:
        return frame
    if sorted(map(str, frame.index.names)) != sorted(map(str, columns)):
        raise InputError(f"{owner} has no column or index {id!r}, which holds the IDs")
    return frame.reorder_levels(columns) if columns[1:] else frame


def _by_id(frame: pd.DataFrame, id: Any, owner: str, party: bool = False) -> pd.DataFrame:
    frame = _indexed(frame, id, owner)
    keys = _keys(frame.index)
    if keys.hasnans or keys.has_duplicates:
        fault = "a row without an ID" if keys.hasnans else f"the ID {keys[keys.duplicated()][0]} twice"
        advice = ', unless the party is fitted with many="summarize"' * (party and not keys.hasnans)
        raise InputError(f"{owner} has {fault}; each row needs an ID of its own{advice}")
    return frame


def _check_for_id_column(frames: list[pd.DataFrame]) -> None:
    """Frames as they come from files are indexed by a count, which would pair up the wrong rows."""
    if len(frames) < 2 or any(frame.index.names[0] for frame in frames):
        return
    for name in frames[0].columns:
        held = [frame[name] for frame in frames if name in frame.columns]
        ids = len(held) == len(frames) and all(c.ndim == 1 and c.is_unique for c in held)
        if ids and not all(column.equals(held[0]) for column in held) and held[0].isin(held[1]).any():
            raise InputError(
                f"every party has a column {name!r} that looks like IDs, but rows are matched by the index; "
                f"give id={name!r}, or make it the index"
            )
