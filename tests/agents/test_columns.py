"""The encoder: which rows an agent answers for, and wild cells."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from colonnade.agents.columns import Encoder
from colonnade.migrations.runs import upgraded_part
from colonnade.protocol.predict.parts import AgentPart

NEW = pd.DataFrame({"size": [np.nan, 1, np.nan], "colour": [None, None, "red"], "unused": np.nan})


@pytest.mark.parametrize(
    ("sizes", "colours", "answers", "older_answers"),
    [
        ([1, 2, 3], ["red", "red", "blue"], False, False),
        ([1, 2, None], ["red", "red", "blue"], False, False),
        ([1, 2, None], ["red", None, "blue"], False, True),  # an older model knows only that each had gaps
        ([1, 2, None], ["red", "red", None], True, True),
    ],
)
def test_an_empty_row_is_absent_unless_training_had_one(sizes, colours, answers, older_answers):
    encoder = Encoder.fit(pd.DataFrame({"size": sizes, "colour": colours, "unused": np.nan}))
    assert encoder.rows(NEW).present.tolist() == [answers, True, True]
    assert encoder.rows(NEW, np.array([True, False, True])).present.tolist() == [answers, False, True]
    assert encoder.row([None] * 3).present.tolist() == [answers]
    older = upgraded_part(AgentPart(replace(encoder, saw_empty_rows=None), None))
    assert older.encoder.rows(NEW).present.tolist() == [older_answers, True, True]


def test_a_wild_cell_is_tamed_and_no_other_is_touched():
    values = np.r_[np.linspace(0, 1, 200), 1e12]
    frame = pd.DataFrame({"size": values})
    encoder = Encoder.fit(frame)
    coded = encoder.encode(frame)[:, 0]
    assert np.array_equal(coded[:-1], values[:-1]) and 1 <= coded[-1] < 1.1
    assert encoder.row([1e12]).X[0, 0] == coded[-1]
