"""Target encoding for the rivals that use no learner, so that text of many values serves them too.

`me.X` has indicators for only the commonest categories. An agent that has more, and knows the labels, adds a
column: the output of a linear fit, which uses them all. For a training row it is the held-out output.
"""

from dataclasses import dataclass

import numpy as np

from colonnade import Agent, Coded, Model, stored_as


def encoded_columns(me: Agent) -> tuple[np.ndarray, Model | None]:
    """The agent's columns to train on, and the model of any that were added."""
    widths = np.array(me.coded.widths)
    if not (me.knows_labels(me.rank) and (me.coded.values[:, widths > 0] >= widths[widths > 0]).any()):
        return me.X, None
    model, held_out = me.cross_fit(me.labels, learner="linear", classify=True)
    return np.hstack([me.X, held_out]), model


def with_encoding(rows: Coded, encoding: Model | None) -> np.ndarray:
    """The same columns of new rows."""
    return rows.indicators() if encoding is None else np.hstack([rows.indicators(), encoding.predict(rows)])


@stored_as("after encoding")
@dataclass(frozen=True, eq=False)
class AfterEncoding:
    """A fit to such columns."""

    widths: tuple[int, ...]
    encoding: Model
    fit: Model

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.predict_coded(Coded.from_indicators(X, self.widths))

    def predict_coded(self, rows: Coded) -> np.ndarray:
        return self.fit.predict(with_encoding(rows, self.encoding))
