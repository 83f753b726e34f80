"""What makes a method's messages as short as `frugal`'s, where the run's codec asks for short ones."""

import numpy as np

from colonnade import Agent, Codec, Fusion, Kind, Model

ANSWER_STEP = 1 / 64  # of the labels' spread, or in log-odds: it adds 2e-5 of their variance to an error

FINE_BITS = 4
_ROWS = Kind("rows", "any")


def is_coarse(me: Agent | Fusion) -> bool:
    """Whether the run's codec is any but plain floats."""
    return me.size(_ROWS, 1000) not in [me.size(_ROWS, 1000, codec) for codec in ("f16", "f32", "f64")]


def briefly(me: Agent, model: Model) -> Model:
    """A model that was trained through a coarse codec gains nothing from answering in float32."""
    return model.rounded(ANSWER_STEP) if is_coarse(me) else model


def given_labels(me: Agent | Fusion, rows: np.ndarray) -> Codec:
    """The run's codec for values of these rows, between two parties that both know the labels."""
    y = me.y[rows].reshape(-1, 1)
    return me.codec.given(groups=y[:, 0].astype(int)) if me.classes else me.codec.given(known=y)


def calibrate(me: Fusion, rows: np.ndarray, scores: np.ndarray | None = None) -> None:
    """Unless the held outputs came in so few bits that their rounding, given the labels, gives those away."""
    if getattr(me.codec, "bits", FINE_BITS) >= FINE_BITS:
        me.calibrate(rows, scores)
