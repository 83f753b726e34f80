"""The commands as functions of Python, with DataFrames for files."""

import dataclasses
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.estimators.inputs import as_list
from colonnade.experiments.data.matching import id_columns
from colonnade.experiments.data.tables.keys import JOINT
from colonnade.experiments.data.tables.table import Table
from colonnade.experiments.judge.evaluation import evaluate
from colonnade.experiments.judge.saving import save_run
from colonnade.experiments.run.predicting import Answers, predict
from colonnade.experiments.run.python_stream import RowStream
from colonnade.experiments.run.request import CONDITIONS, Request
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.study.schema import located, open_study
from colonnade.experiments.sweep import run_sweep
from colonnade.plugins import suggestion

__all__ = ["open_run", "run_study", "save_run"]

Frames: TypeAlias = pd.DataFrame | Mapping[str, pd.DataFrame]
_SWITCHES = ("monitor", "silence")


def run_study(
    study: str | Path,
    out: str | Path | None = None,
    *,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    jobs: int | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Run a study or its sweep, as `colonnade sweep` does, and return `results.csv`: a row for each run.

    `study` is a study file, a table file or a name such as "friedman1". `settings` are the flags of `run`, as
    in `test_size=0.3`, and `sweep` adds lists to its [sweep]. Without `out` nothing is kept. If every run
    fails, that is an `InputError`; otherwise a failed run has the status "failed", and its `error`.
    """
    test = settings.pop("test", None) or ()
    tests = [str(file) for file in ([test] if isinstance(test, str | Path) else test)]
    opened = open_study(str(study)).override({key: _setting(key, value) for key, value in settings.items()})
    for key, values in (sweep or {}).items():
        if isinstance(values, str) or not isinstance(values, Collection):
            raise InputError(f"sweep holds lists, as in {{{key!r}: [{values!r}]}}")
    lists = {key: [_setting(key, value) for value in values] for key, values in (sweep or {}).items()}
    rows = run_sweep(
        replace(opened.tested_on(tests), sweep=opened.sweep | lists),
        Path(out).expanduser() if out else None,
        jobs,
    )
    if rows and all(row["status"] == "failed" for row in rows):
        raise InputError(rows[0]["error"])
    return pd.DataFrame(rows)


def open_run(path: str | Path, *, trust: str | Collection[str] = ()) -> "StoredRun":
    """Open a run folder. `trust` names classes of yours that its model may hold, as "module:Class"."""
    return StoredRun(Path(path).expanduser(), as_list(trust))


class StoredRun:
    """A finished run. `summary` is its `summary.json`."""

    def __init__(self, path: Path, trust: list[str]) -> None:
        folder = RunFolder(path)
        self.path, self.summary, self._trust, data = path, folder.summary, trust, folder.study().data
        self._id, self._by_order = data.id, data.align == "order"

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
        are further flags of the command, such as `guard=True`, `fault="stuck:bank"` or `monitor=False`.
        """
        request, frames = self._request(X, without, threshold, conditions)
        answers = self._answers(request, frames)
        _warn(answers.facts["notes"])
        table = pd.DataFrame(answers.columns)
        if numbers := self._class_numbers():
            table["prediction"] = table["prediction"].map(numbers)
        if not isinstance(X, Mapping) or answers.ids is None:
            return table.set_axis((next(iter(X.values())) if isinstance(X, Mapping) else X).index)
        given: dict[str, Any] = {}  # each ID as it was given, by the text that it was matched as
        names = list(id_columns(str(self._id), answers.ids))
        for name, frame in frames.items():
            if set(names) <= set(frame.columns):
                own = zip(*(frame[column] for column in names), strict=True)
                ids = Table.from_frame(frame, name).identifiers(str(self._id), repeats=True)
                given |= dict(zip(np.asarray(ids), own, strict=True))
        keys = pd.DataFrame([given.get(id) or id.split(JOINT) for id in answers.ids], columns=names)
        return table.iloc[:, len(names) :].set_axis(keys.set_index(names).index)

    def stream(
        self, *, without: str | Collection[str] = (), threshold: float | None = None, **conditions: Any
    ) -> RowStream:
        """Open a stream, which answers one row at a time. `conditions` are as for `predict`.

        Its guard is on unless `guard=False`, and `predict_bits` has agents stay silent to meet that budget.
        """
        request = self._conditioned(
            Request(self.path, ["rows"], None, as_list(without)), threshold, conditions
        )
        return RowStream(request, [agent["name"] for agent in self.summary["agents"]], self._class_numbers())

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
        request, frames = self._request(X, without, threshold, conditions)
        target, labels = self.summary["target"], None
        if isinstance(X, Mapping) and self._by_order and y is not None:
            frames[str(labels := Path("y"))] = pd.DataFrame({target: pd.Series(y).to_numpy()})
        elif isinstance(X, Mapping):
            if not isinstance(y, pd.Series):
                raise InputError("with a frame for each party, y must be a Series with the IDs as its index")
            frames[str(labels := Path("y"))] = _with_ids(y.to_frame(target))
        elif y is not None:
            if len(y) != len(X):
                raise InputError(f"y has {len(y):,} labels for the {len(X):,} rows of X")
            frames[request.sources[0]] = X.assign(**{target: pd.Series(y).to_numpy()})
        found = evaluate(request, self._answers(request, frames), labels, _reader(frames))
        _warn(found["notes"])
        rows = [
            (value, *(found["intervals"][name] or (None, None))) for name, value in found["metrics"].items()
        ]
        return pd.DataFrame(rows, list(found["metrics"]), ["value", "low", "high"], dtype=float)

    def _request(
        self, X: Frames, without: str | Collection[str], threshold: float | None, conditions: dict[str, Any]
    ) -> tuple[Request, dict[str, pd.DataFrame]]:
        """A request whose files are the keys of these frames."""
        parties = X if isinstance(X, Mapping) else {"X": X}
        if not all(isinstance(frame, pd.DataFrame) for frame in parties.values()):
            raise InputError("X must be a DataFrame, or a dict with a DataFrame under each party's name")
        absent, sources, frames = as_list(without), ["X"], dict(parties)
        if isinstance(X, Mapping):
            given = {name.lower() for name in X}
            absent += [
                agent["name"] for agent in self.summary["agents"] if agent["name"].lower() not in given
            ]
            frames = {str(Path(f"X[{name!r}]")): _with_ids(frame) for name, frame in X.items()}
            sources = [f"{name}={file}" for name, file in zip(X, frames, strict=True)]
        return self._conditioned(Request(self.path, sources, None, absent), threshold, conditions), frames

    def _conditioned(self, request: Request, threshold: float | None, conditions: dict[str, Any]) -> Request:
        given = {key: _plain(value) for key, value in conditions.items() if value is not None}
        switches: dict[str, Any] = {key: bool(given.pop(key)) for key in _SWITCHES if key in given}
        if unknown := next((key for key in given if key not in CONDITIONS), None):
            known = [*CONDITIONS, *_SWITCHES]
            raise InputError(
                f"unknown argument {unknown!r}{suggestion(unknown, known)}; choose from {', '.join(known)}"
            )
        given |= {"fault": as_list(given["fault"])} if "fault" in given else {}
        given |= {"graph": str(given["graph"])} if "graph" in given else {}
        return dataclasses.replace(
            request, trust=self._trust, threshold=threshold, conditions=given, **switches
        )

    def _class_numbers(self) -> dict[str, Any]:
        """Classes that are all spelt as numbers are given back as numbers."""
        classes = self.summary["classes"]
        numbers = pd.to_numeric(pd.Series(classes, classes, dtype=object), errors="coerce")
        return numbers.to_dict() if numbers.notna().all() and numbers.is_unique else {}

    def _answers(self, request: Request, frames: dict[str, pd.DataFrame]) -> Answers:
        answers = predict(request, None, 0, _reader(frames))
        assert answers
        return answers


def _with_ids(frame: pd.DataFrame) -> pd.DataFrame:
    """An index without a name may be a mere count, so only one that has a name can hold the IDs."""
    return frame if {None, *frame.columns} & set(frame.index.names) else frame.reset_index()


def _reader(frames: dict[str, pd.DataFrame]) -> Any:
    return lambda path, options, *_, **__: Table.from_frame(frames[str(path)], str(path), options)


def _setting(key: str, value: Any) -> Any:
    """A file is named from the working folder, so that the run's study can be repeated from anywhere."""
    return located(key, _plain(value), Path.cwd())


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def _warn(notes: list[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)
