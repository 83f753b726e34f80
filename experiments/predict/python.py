"""`predict`, `evaluate` and streams in Python, with DataFrames for files."""

import dataclasses
import threading
import warnings
import weakref
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from colonnade.errors import InputError
from colonnade.experiments.data.dataset import TableFiles
from colonnade.experiments.data.matching import id_columns
from colonnade.experiments.predict.batch import Answers, predict
from colonnade.experiments.predict.evaluation import evaluate
from colonnade.experiments.predict.feeds import Given, Turn
from colonnade.experiments.predict.outputs import StreamOutput
from colonnade.experiments.predict.request import CONDITIONS, Request, for_each_sensor
from colonnade.experiments.predict.stream import stream
from colonnade.experiments.run.summary import with_ids
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.tables import Row, Table, fold, key_columns
from colonnade.plugins import suggestion
from colonnade.settings import as_list, without_numpy

Frames: TypeAlias = pd.DataFrame | Mapping[str, pd.DataFrame]
_SWITCHES = ("monitor", "silence", "reasons")
_ROWS = (Mapping, pd.Series, pd.DataFrame)


def open_run(path: str | Path, *, trust: str | Collection[str] = ()) -> "StoredRun":
    """Open a run folder. `trust` names classes of yours that its model may hold, as "module:Class"."""
    return StoredRun(RunFolder(Path(path).expanduser(), as_list(trust)))


class StoredRun:
    """A finished run. `summary` is its `summary.json`."""

    def __init__(self, run: RunFolder) -> None:
        self._run, self.path, self.summary = run, run.path, run.summary

    def __repr__(self) -> str:
        return f"open_run({str(self.path)!r})"

    def predict(
        self,
        X: Frames,
        *,
        without: str | Collection[str] = (),
        threshold: float | None = None,
        **conditions: Any,
    ) -> pd.DataFrame:
        """The columns that `colonnade predict` writes, from one DataFrame or a dict with one for each party.

        One frame keeps its index. Parties are lined up by the run's ID, as a column or an index of that name,
        and the result is indexed by those IDs. A party that is not in the dict is absent. `conditions`
        are further flags of the command, such as `reasons=True`, `interval=0.9` or `fault="stuck:bank"`.
        """
        answers = answer_frames(
            request_for(self._run, X := self._by_party(X), without, threshold, conditions)
        )
        _warn(answers.facts["notes"])
        table, key = pd.DataFrame(answers.columns), self._run.study.data.id
        if numbers := self._class_numbers():
            table["prediction"] = table["prediction"].map(numbers)
        if isinstance(X, Mapping) and answers.ids is not None:
            return table.set_axis(as_given(answers.ids, map(_with_ids, X.values()), str(key)))
        table = pd.DataFrame(with_ids(dict(table.items()), key, answers.ids))
        return table.set_axis((next(iter(X.values())) if isinstance(X, Mapping) else X).index)

    def stream(
        self,
        tables: Frames | None = None,
        *,
        without: str | Collection[str] = (),
        threshold: float | None = None,
        **conditions: Any,
    ) -> "RowStream":
        """Open a stream, which answers one row at a time. `conditions` are as for `predict`.

        Its guard is on unless `guard=False`, and `predict_bits` has agents stay silent to meet that budget.
        Given `tables`, as for `predict`, it is one to `ask` by ID.
        """
        if conditions.setdefault("batch_rows", 1) != 1:
            raise InputError("a stream in Python answers each row at once; for several rows, call `predict`")
        if tables is None:
            request = _conditioned(
                Request(self._run, ["rows"], None, as_list(without)), threshold, conditions
            )
        else:
            tables = tables if isinstance(tables, Mapping) else _with_ids(tables)
            request = request_for(self._run, self._by_party(tables), without, threshold, conditions)
            request = dataclasses.replace(request, ask=Path("ask"))
        return RowStream(request, self._class_numbers())

    def evaluate(
        self,
        X: Frames,
        y: Any = None,
        *,
        without: str | Collection[str] = (),
        threshold: float | None = None,
        **conditions: Any,
    ) -> pd.DataFrame:
        """Each metric's `value`, and its 95% interval from `low` to `high`.

        `y` follows one frame's rows, which by default hold it. With a dict it is a Series by ID.
        """
        target, labels = self.summary["target"], None
        X = self._by_party(X)
        if isinstance(X, Mapping) and self._run.study.data.align != "order":
            if not isinstance(y, pd.Series):
                raise InputError("with a frame for each party, y must be a Series with the IDs as its index")
            labels = _with_ids(y.to_frame(target))
        elif isinstance(X, Mapping) and y is not None:
            labels = pd.DataFrame({target: pd.Series(y).to_numpy()})
        elif y is not None and isinstance(X, pd.DataFrame):
            if len(y) != len(X):
                raise InputError(f"y has {len(y):,} labels for the {len(X):,} rows of X")
            X = X.assign(**{target: pd.Series(y).to_numpy()})
        request = request_for(self._run, X, without, threshold, conditions, labels)
        table = None if labels is None else Table.from_frame(labels, "y", request.options())
        found = evaluate(request, answer_frames(request), Path("y") if table else None, table)
        _warn(found["notes"])
        rows = [
            (value, *(found["intervals"][name] or (None, None))) for name, value in found["metrics"].items()
        ]
        return pd.DataFrame(rows, list(found["metrics"]), ["value", "low", "high"], dtype=float)

    def _by_party(self, X: Frames) -> Frames:
        """A long log is the frame of each of its agents."""
        frames = {str(at): frame for at, frame in enumerate(X.values() if isinstance(X, Mapping) else [X])}
        given = [f"{name}={at}" for at, name in enumerate(X)] if isinstance(X, Mapping) else ["0"]
        sources = for_each_sensor(self._run, given)
        return (
            X
            if sources == given
            else {name: frames[at] for name, _, at in (own.rpartition("=") for own in sources)}
        )

    def _class_numbers(self) -> dict[str, Any]:
        """Classes that are all spelt as numbers are given back as numbers."""
        classes = self.summary["classes"]
        numbers = pd.to_numeric(pd.Series(classes, classes, dtype=object), errors="coerce")
        return numbers.to_dict() if numbers.notna().all() and numbers.is_unique else {}


def request_for(
    run: RunFolder,
    X: Frames,
    without: str | Collection[str],
    threshold: float | None,
    conditions: dict[str, Any],
    labels: pd.DataFrame | None = None,
) -> Request:
    """One whose files are these frames. A party that has none is absent. `labels` are to be scored."""
    parties = X if isinstance(X, Mapping) else {"X": X}
    if not all(isinstance(frame, pd.DataFrame) for frame in parties.values()):
        raise InputError("X must be a DataFrame, or a dict with a DataFrame under each party's name")
    absent, sources, frames = as_list(without), ["X"], dict(parties)
    if isinstance(X, Mapping):
        absent += [name for name in run.names if name.lower() not in map(str.lower, X)]
        frames = {f"X[{name!r}]": _with_ids(frame) for name, frame in X.items()}
        sources = [f"{name}={file}" for name, file in zip(X, frames, strict=True)]
    files = TableFiles(frames | ({} if labels is None else {"y": labels}))
    request = Request(run, sources, None, absent, files=files)
    return _conditioned(request.at_times_of(None if labels is None else Path("y")), threshold, conditions)


def answer_frames(request: Request) -> Answers:
    answers = predict(request)
    assert answers
    return answers


def text_ids(frame: pd.DataFrame, key: str, name: str = "X") -> np.ndarray:
    """As rows are matched by them."""
    return np.asarray(Table.from_frame(frame, name).identifiers(key, repeats=True))


def as_given(ids: np.ndarray, frames: Iterable[pd.DataFrame], key: str) -> pd.Index:
    """An index of these IDs, each of the type that it has in the first frame with it."""
    names = list(id_columns(key, ids))
    keyed = [frame[names] for frame in frames if set(names) <= set(frame.columns)]
    known = pd.Index([id for frame in keyed for id in text_ids(frame, key)], dtype=object)
    places = known.drop_duplicates().get_indexer(ids)
    if (places < 0).any():  # a party has its IDs under another name
        return pd.DataFrame(id_columns(key, ids)).set_index(names).index
    return pd.concat(keyed)[~known.duplicated()].take(places).set_index(names).index


def _conditioned(request: Request, threshold: float | None, conditions: dict[str, Any]) -> Request:
    given = {key: without_numpy(value) for key, value in conditions.items() if value is not None}
    switches: dict[str, Any] = {key: bool(given.pop(key)) for key in _SWITCHES if key in given}
    if not isinstance(interval := given.pop("interval", None), int | float | None):
        raise InputError(f"interval is a share between 0 and 1, such as 0.9, not {interval!r}")
    if unknown := next((key for key in given if key not in CONDITIONS), None):
        known = [*CONDITIONS, *_SWITCHES, "interval"]
        raise InputError(
            f"unknown argument {unknown!r}{suggestion(unknown, known)}; choose from {', '.join(known)}"
        )
    given |= {"fault": as_list(given["fault"])} if "fault" in given else {}
    given |= {"graph": str(given["graph"])} if "graph" in given else {}
    return dataclasses.replace(request, threshold=threshold, conditions=given, interval=interval, **switches)


def _with_ids(frame: pd.DataFrame) -> pd.DataFrame:
    """An index without a name may be a mere count, so only one that has a name can hold the IDs."""
    return frame if {None, *frame.columns} & set(frame.index.names) else frame.reset_index()


def _warn(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)


class _Replies(StreamOutput):
    """From the thread of a stream's parties: one for each row, and for the opening and the closing."""

    def __init__(self) -> None:
        self.queue, self.notes = SimpleQueue[Any](), list[str]()

    def opened(self, row_bits: int, besides: str = "") -> None:
        self.queue.put(row_bits)

    def answered(self, answer: dict[str, Any], turn: Turn) -> None:
        self.queue.put(answer)

    def note(self, message: str) -> None:
        self.notes.append(message)

    def serve(self, request: Request, rows: SimpleQueue[Given | None]) -> None:
        try:
            self.queue.put(stream(request, None, 0, self, iter(rows.get, None)))
        except BaseException as error:
            self.queue.put(error)


class RowStream:
    """From `StoredRun.stream`. `row_bits` is about what a row will cost.

    Once it is closed, `summary` has what `colonnade predict --json` prints.
    """

    def __init__(self, request: Request, classes: dict[str, Any]) -> None:
        self.summary: dict[str, Any] | None = None
        self._ranks, self._classes = (
            {fold(name): rank for rank, name in enumerate(request.run.names, 1)},
            classes,
        )
        self._key = key_columns(request.run.study.data.id) if request.ask else []
        self._rows, self._replies, self._count = SimpleQueue[Given | None](), _Replies(), 0
        self._end = weakref.finalize(self, self._rows.put, None)
        self._end.atexit = False
        threading.Thread(target=self._replies.serve, args=[request, self._rows], daemon=True).start()
        self.row_bits: int = self._reply()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def predict(self, row: Mapping[Any, Any] | pd.Series | pd.DataFrame) -> dict[str, Any]:
        """The columns that `colonnade predict` writes for one row. A bad row gets a warning, and Nones.

        The row is a dict, a Series or a DataFrame of one row; or a dict with one of those for each party that
        has it. In place of its row, a party may give the bytes that its exported code made of that.
        """
        if self._key:
            raise InputError("this stream has the parties' tables, so `ask` it by ID")
        return self._answer(self._given(row, f"row {self._count + 1}"))

    def ask(self, id: Any) -> dict[str, Any]:
        """The same for the row of this ID in the parties' tables. An ID of several columns is a tuple."""
        cells = id if isinstance(id, tuple) else (id,)
        if not self._key:
            raise InputError(
                "to ask by ID, open the stream with the parties' tables: `stream({name: frame})`"
            )
        if len(cells) != len(self._key):
            raise InputError(f"an ID has a value for each of {', '.join(self._key)}, but this is {id!r}")
        answer = self._answer(Row(f"ID {self._count + 1}", dict(zip(self._key, cells, strict=True))))
        return answer | dict(zip(answer, cells, strict=False))

    def _answer(self, given: Given) -> dict[str, Any]:
        if not self._end.alive:
            raise InputError("the stream is closed; open another with `stream()`")
        self._rows.put(given)
        self._count += 1
        answer: dict[str, Any] = self._reply(5)
        return answer | {"prediction": self._classes.get(answer["prediction"], answer["prediction"])}

    def close(self) -> dict[str, Any] | None:
        """End the stream, and return its `summary`."""
        if self._end.alive:
            self._end()
            self.summary = self._reply()
            self._replies.notes += (self.summary or {})["notes"]
            self._warn()
        return self.summary

    def _given(self, row: Any, place: str) -> Given:
        if not (isinstance(row, Mapping) and isinstance(next(iter(row.values()), b""), (*_ROWS, bytes))):
            return Row(place, _cells(row))
        if unknown := [name for name in row if fold(str(name)) not in self._ranks]:
            raise InputError(f"the run has no agent {unknown[0]!r}; its agents are {', '.join(self._ranks)}")
        given = {
            name: own if isinstance(own, bytes) else Row(place, _cells(own)) for name, own in row.items()
        }
        return {self._ranks[fold(str(name))]: own for name, own in given.items() if own}

    def _reply(self, level: int = 4) -> Any:
        try:
            if isinstance(reply := self._replies.queue.get(), BaseException):
                raise reply
        except BaseException:  # after an interrupt too, or the next row would get this one's answer
            self._end()
            raise
        self._warn(level)
        return reply

    def _warn(self, level: int = 3) -> None:
        notes, self._replies.notes = self._replies.notes, []
        for note in notes:
            warnings.warn(note, stacklevel=level)


def _cells(row: Any) -> Mapping[str, Any]:
    if not isinstance(row, _ROWS) or (isinstance(row, pd.DataFrame) and len(row) != 1):
        raise InputError("a stream takes one row at a time: a dict, a Series or a DataFrame of one row")
    cells = row.to_dict("records")[0] if isinstance(row, pd.DataFrame) else row
    return {str(name): cell for name, cell in cells.items()}
