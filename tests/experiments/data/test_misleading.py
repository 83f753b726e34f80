"""Data that will mislead gets one note with its remedy, and ordinary data gets none."""

import numpy as np
import pandas as pd
import pytest

from colonnade.agents.columns import Encoder
from colonnade.experiments.data.misleading import (
    class_notes,
    code_notes,
    coded_columns,
    counter_notes,
    leak_notes,
)
from colonnade.experiments.data.new_rows import range_notes, training_ranges

N = 400
RANDOM = np.random.default_rng(0)
NORMAL, NOISE = RANDOM.normal(10, 1, (2, N))
SKEWED = np.round(np.exp(RANDOM.normal(4, 1.5, N)))
ROWS = np.arange(N)


def notes(values, **options):
    frame, kinds = {"x": np.asarray(values, float)}, {"x": "number"}
    return counter_notes("t.csv", frame, kinds) + code_notes(coded_columns(frame, kinds, **options))


def coded(values, code):
    return np.where(ROWS % 20 == 0, code, values)


@pytest.mark.parametrize(("values", "code"), [(NORMAL, -200), (SKEWED, -200), (NORMAL, 999), (NORMAL, -99.9)])
def test_a_code_for_missing_values_is_noted(values, code):
    (note,) = notes(coded(values, code))
    assert f"--missing {code} " in note
    (note,) = notes(coded(values, code), quote=False)
    assert "--missing" in note and str(abs(code)) not in note


@pytest.mark.parametrize("values", [ROWS + 10_000, ROWS[::-1] * 10, RANDOM.permutation(N), ROWS[NOISE > 9]])
def test_a_row_counter_is_noted(values):
    (note,) = notes(values)
    assert "counts the rows" in note and "--drop x" in note


@pytest.mark.parametrize(
    "values",
    [NORMAL, SKEWED, np.sort(SKEWED), np.where(NOISE > 9, 0, SKEWED), coded(0, 1000), np.r_[NORMAL, 1e6]],
    ids=["normal", "skewed", "sorted", "mostly zero", "two values", "one outlier"],
)
def test_ordinary_columns_get_no_note(values):
    assert not notes(values)


@pytest.mark.parametrize("classes", [False, True])
def test_a_column_that_gives_the_target_away_is_noted(classes):
    truth = np.sort(NORMAL)  # as in a file that is sorted by its target
    outcomes = (truth > 10).astype(int) if classes else truth
    frame = {"copy": -np.exp(truth), "good": truth + 0.2 * NOISE, "flat": 0.0 * ROWS, "id": 1.0 * ROWS}
    if classes:
        frame["gap"] = np.where(outcomes, NOISE, np.nan)
        frame["word"] = np.array([f"{y}{n % 30}" for n, y in enumerate(outcomes)], dtype=object)
    found = [note.split("'")[1] for note in leak_notes("t.csv", frame, ROWS, outcomes)]
    assert found == (["copy", "gap", "word"] if classes else ["copy"])


def test_classes_that_differ_by_stray_punctuation_are_noted():
    (note,) = class_notes("t.csv", "y", ["<=50K", ">50K", ">50K."])
    assert "'>50K' and '>50K.'" in note
    assert not class_notes("t.csv", "y", ["A", "A+", "A-", "C++", "C", ".5", "5"])


def test_values_far_outside_the_training_range_are_noted():
    frame = pd.DataFrame({"x": NORMAL, "flat": 0.0, "empty": np.nan, "word": "a"})
    ranges = training_ranges(frame.columns, Encoder.fit(frame))
    assert ranges == {"x": [NORMAL.min(), NORMAL.max()]}
    assert not range_notes("t.csv", pd.DataFrame({"x": np.r_[NOISE * 1.2, 50, np.nan]}), ranges)
    (note,) = range_notes("t.csv", pd.DataFrame({"x": NOISE + 5000}), ranges)
    assert "400 of 400 row(s)" in note and "'x'" in note
    assert "1 of 401" in range_notes("t.csv", pd.DataFrame({"x": np.r_[NOISE, -200]}), ranges)[0]
