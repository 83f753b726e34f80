"""Scoring a stored run on new labelled rows. It predicts as `predict` does; only then are labels opened."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from colonnade.errors import InputError
from colonnade.experiments.data.matching import label_places
from colonnade.experiments.intervals import Scored, as_interval, deal, mean_margin, metric_interval, wilson
from colonnade.experiments.predict.batch import Answers
from colonnade.experiments.predict.outputs import KeptOutput
from colonnade.experiments.predict.request import Request
from colonnade.experiments.predict.stream import stream
from colonnade.experiments.tables import FEWEST_TERMS, Table, fold, key_names, spoken
from colonnade.metrics import measure
from colonnade.protocol.wire import World

BLOCKS, FEWER_BLOCKS, MANY_ROWS = 50, 25, 20_000
BINS = 10  # of probabilities, for their calibration
WINDOWS = 10  # of a stream, by default
WORSE, FEWEST_ROWS = 2.0, 20  # times the earlier error, on at least so many rows, for a note


def check_labels(request: Request, labels: Path | None) -> None:
    if labels is None and not request.shared:
        raise InputError("with AGENT=FILE, name the file of IDs and labels with --labels FILE")


def evaluate(
    request: Request,
    answers: Answers,
    labels: Path | None,
    table: Table | None = None,
    window: int | None = None,
) -> dict[str, Any]:
    """The metrics of the `answers` to a request. Without `labels`, they are in its one `table`.

    A stream's are also given `over_time`, for each `window` of rows.
    """
    summary, data, notes = request.run.summary, request.run.study.data, list(answers.facts["notes"])
    by_id = labels is not None and answers.ids is not None
    table = table or request.table(labels or request.file(0), request.options(), not by_id)
    table.want([summary["target"], *key_names(data.id)])
    if not labels and fold(summary["target"]) not in map(fold, table.columns):
        raise InputError(
            f"{table.name} has no column {summary['target']!r} to score against; add it, or name a file "
            "that has it with --labels FILE"
        )
    classes, outcomes = summary["classes"], _outcomes(table, summary["target"], summary["classes"])
    if len(table) > FEWEST_TERMS:  # a total's label would rule every metric
        outcomes = np.where(table.totals, np.nan, outcomes)
    many = summary["target"] if data.many else None
    ids = answers.read_ids or answers.ids
    places = label_places(table, ids, answers.facts["rows"], data.id if by_id else None, many)
    answered = pd.notna(answers.columns["prediction"])  # a stream's bad rows are not
    rows = np.flatnonzero((places >= 0) & ~np.isnan(outcomes[places]) & answered)
    if not len(rows):
        raise InputError(f"no row that was predicted has a label in {table.name}")
    if unlabelled := int(answered.sum()) - len(rows):
        notes.append(f"{unlabelled:,} of the {len(places):,} predicted rows have no label, and are left out")
    if unanswered := int((~np.isnan(outcomes)).sum()) - len(rows):
        notes.append(f"{unanswered:,} labelled row(s) of {table.name} were not predicted, and are left out")
    scored = _scored(answers, rows, outcomes[places[rows]], classes)
    blocks = deal(np.arange(len(rows)), BLOCKS if len(rows) < MANY_ROWS else FEWER_BLOCKS, 0)
    metrics = measure(scored.outcomes, scored.predicted, scored.probabilities)
    if classes and not np.ptp(scored.outcomes):
        notes.append("all these rows are of one class, so there is nothing to rank")
    lead = summary["metric"]
    found: dict[str, Any] = {key: value for key, value in answers.facts.items() if key != "notes"} | {
        "rows": len(rows),
        "metric": lead,
        "metrics": metrics,
        "intervals": {name: metric_interval(scored, name, blocks) for name in metrics},
        "threshold": request.threshold,
        "interval": request.interval,
    }
    if request.interval:
        covered, widths = _covered(answers, rows, scored.outcomes, classes)
        margin = mean_margin(widths) if len(rows) > 1 else np.nan
        found["coverage"], found["width"] = float(covered.mean()), float(widths.mean())
        metrics |= {name: found[name] for name in ("coverage", "width")}
        found["intervals"]["coverage"] = wilson(found["coverage"], len(rows))
        found["intervals"]["width"] = as_interval(found["width"] + margin * np.array([-1, 1]))
    if scored.probabilities is not None:
        found["calibration"] = _calibration(scored.outcomes, scored.probabilities)
    if "bad_rows" in answers.facts:
        window = window or math.ceil(len(places) / WINDOWS)
        found["over_time"] = _over_time(scored, rows, window, answers)
        notes += _worsening(scored, rows, window)
    return found | {"notes": list(dict.fromkeys([*notes, *table.notes]))}


def evaluate_stream(
    request: Request,
    world: World | None,
    deadline: float,
    labels: Path | None,
    window: int | None,
    note: Callable[[str], None],
) -> dict[str, Any] | None:
    """Answer the rows as a stream, and score them when it ends. Under MPI agents get None."""
    scores_here = not (world and world.rank)
    keeper = KeptOutput([request.run.summary["target"]] if scores_here and not labels else [], note)
    if (facts := stream(request, world, deadline, keeper)) is None:
        return None
    if not facts["rows"]:
        raise InputError("the stream had no rows to score")
    return evaluate(
        request, keeper.answers(facts), labels, keeper.labels(request.file(0), request.options()), window
    )


def _covered(
    answers: Answers, rows: np.ndarray, outcomes: np.ndarray, classes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row's interval holds its label, and its width: for classes, how many are plausible."""
    if not classes:
        lower, upper = (answers.columns[name][rows].astype(float) for name in ("lower", "upper"))
        return (lower <= outcomes) & (outcomes <= upper), upper - lower
    which, lists = pd.factorize(answers.columns["plausible"][rows])
    sets = np.array([[f";{name};" in f";{own};" for name in classes] for own in lists])[which]
    return sets[np.arange(len(rows)), outcomes] & (outcomes >= 0), sets.sum(axis=1)


def _calibration(outcomes: np.ndarray, shares: np.ndarray) -> list[dict[str, Any]]:
    """Rows of like probability, of the positive or else the likeliest class, and how often that was true."""
    named = np.ones(len(shares), int) if shares.shape[1] == 2 else shares.argmax(axis=1)
    chances, count = shares[np.arange(len(shares)), named], int(np.clip(len(shares) // FEWEST_ROWS, 1, BINS))
    bins = np.quantile(chances, np.arange(1, count) / count).searchsorted(chances)
    return [
        {
            "rows": int(own.sum()),
            "predicted": float(chances[own].mean()),
            "observed": (observed := float((outcomes == named)[own].mean())),
            "interval": wilson(observed, int(own.sum())),
        }
        for own in bins == np.unique(bins)[:, None]
    ]


def _over_time(scored: Scored, rows: np.ndarray, window: int, answers: Answers) -> list[dict[str, Any]]:
    """Rows count from 1. A window with no label is left out."""
    windows = []
    for some in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(rows // window)) + 1):
        start = int(rows[some[0]] // window * window)
        shares = None if scored.probabilities is None else scored.probabilities[some]
        windows.append(
            {
                "from": start + 1,
                "to": min(start + window, answers.facts["rows"]),
                "id": None if answers.ids is None else spoken(answers.ids[rows[some[0]]]),
                "rows": len(some),
                "metrics": measure(scored.outcomes[some], scored.predicted[some], shares),
            }
        )
    return windows


def _worsening(scored: Scored, rows: np.ndarray, window: int) -> list[str]:
    """Whether the last window's error is both far and clearly above that of the rows before it."""
    misses = scored.outcomes - scored.predicted
    losses = np.square(misses) if scored.probabilities is None else (misses != 0).astype(float)
    before, last = np.split(losses, [rows.searchsorted(rows[-1] - window, "right")])
    if min(len(before), len(last)) < FEWEST_ROWS or last.mean() <= WORSE * before.mean():
        return []
    if last.mean() - before.mean() < 3 * np.sqrt(last.var() / len(last) + before.var() / len(before)):
        return []
    error = "mean squared error" if scored.probabilities is None else "error rate"
    return [
        f"the {error} of the last {len(last):,} rows is {last.mean():.4g}, against {before.mean():.4g} "
        "before them; it may be time to train again"
    ]


def _scored(answers: Answers, rows: np.ndarray, outcomes: np.ndarray, classes: list[str]) -> Scored:
    said = answers.columns["prediction"][rows]
    if not classes:
        return Scored(outcomes, said.astype(float), None)
    shares = np.column_stack([answers.columns[f"probability_{name}"][rows] for name in classes]).astype(float)
    return Scored(outcomes.astype(int), pd.Index(classes, dtype=object).get_indexer(said), shares)


def _outcomes(table: Table, target: str, classes: list[str]) -> np.ndarray:
    """Real values or class numbers, with NaN for no label and -1 for a class that the run never saw."""
    values = table.labels(target)
    if not classes and values.dtype == object and values.notna().any():
        words = values.dropna()
        word = words.iloc[pd.to_numeric(words, errors="coerce").isna().argmax()]
        raise InputError(
            f"{table.name}: {target!r} holds text such as {word!r}, but the run predicts numbers"
        )
    if not classes:
        return np.asarray(values.to_numpy(float))
    codes, spellings = pd.factorize(table.spelled(target).where(values.notna()))
    as_read = values.to_numpy()[np.unique(codes, return_index=True)[1][int((codes < 0).any()) :]]
    numbers = [_class_number(*label, classes) for label in zip(spellings, as_read, strict=True)]
    outcomes = np.array([*numbers, np.nan])[codes]
    if unknown := [spelling for spelling, number in zip(spellings, numbers, strict=True) if number < 0]:
        found = f"{table.name}: {target!r} has the label(s) {_some(unknown)}, which the run never saw"
        # Where a known class is missing as well, it has more likely been spelt anew than joined by another.
        if len(set(numbers) - {-1}) < min(len(classes), 2):
            raise InputError(f"{found}. Its classes are {_some(classes)}; spell the labels like them")
        table.notes.append(f"{found}; their {(outcomes < 0).sum():,} row(s) count as errors")
    return np.asarray(outcomes)


def _class_number(spelling: str, value: float | str, classes: list[str]) -> int:
    """The class so spelt, else the one that differs by case or spacing, else the one of the same value."""
    number = value if isinstance(value, float) else _number(value)
    for same in (
        spelling.__eq__,
        lambda name: fold(name) == fold(spelling),
        lambda name: _number(name) == number,
    ):
        if len(found := [place for place, name in enumerate(classes) if same(name)]) == 1:
            return found[0]
    return -1


def _number(text: str) -> float:
    """Spreadsheets and data frames write true and false, and 1 and 0, for one another."""
    try:
        return float({"true": "1", "false": "0"}.get(fold(text), text.replace(",", ".")))
    except ValueError:
        return np.nan


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
