"""All that frugal sends. The words of an order are listed beside it.

A `notch` names a step of rounding, and `most` is the bytes that the answer may take.
"""

import numpy as np

from colonnade import Kind

# Between the fusion rank and the agents.
LABELS_FOLLOW = Kind("labels follow", "down", "control")  # up to which row, and whether weights do too
ROW_WEIGHTS = Kind("row weights", "down", "scalars")
STRENGTH = Kind("strength", "up", "scalars", codec="f16")
CHAIR = Kind("chair", "down", "control")  # its rank, if there is to be one; to itself, also the bytes left
STRENGTHS = Kind("strengths", "down", "scalars", codec="f16")  # negative for an agent that is left out
INTERIM = Kind("interim weights", "up", "scalars", codec="f16")
FINAL = Kind("final weights", "up", "scalars", codec="f16")

# The chair's orders to another agent.
SHOW = Kind("show", "across", "control")  # notch, most, up to which row, and which signal if not the main one
REFIT = Kind("refit", "across", "control")  # notch, most, the main signal's weight; then a target or scores
FACTOR = Kind("factor", "across", "control")  # notch, most; a target follows
PROBE = Kind("probe", "across", "control")  # notch, most, up to which row
ADVISE = Kind("advise", "across", "control")  # notch, most, rows of context, its signals, rows of the answer
END_ROUND = Kind("end of round", "across", "control")
DONE = Kind("done", "across", "control")  # its role, as `Role.words` has it
ORDERS = (SHOW, REFIT, FACTOR, PROBE, ADVISE, END_ROUND, DONE)

TARGET = Kind("target", "across")
CONTEXT = Kind("context", "across")
OUTPUTS = Kind("held-out outputs", "across")
DECLINE = Kind("decline", "across", "control")

# Prediction.
STAND_IN = Kind("stand-in", "down", "control")  # whether to answer alone; nothing, to go on as usual
SIGNAL = Kind("signal", "across", codec="f16")
SCORES = Kind("scores", "up", codec="f16")

KINDS = (
    *(LABELS_FOLLOW, ROW_WEIGHTS, STRENGTH, CHAIR, STRENGTHS, INTERIM, FINAL),
    *(*ORDERS, TARGET, CONTEXT, OUTPUTS, DECLINE, STAND_IN, SIGNAL, SCORES),
)

LEAST_SHOW = 40  # bytes, for an order and an answer of a few rows
WEIGHTS_BITS = 5  # for a row's weight, at most
WEIGHT_UNIT = 256  # an order holds whole numbers, so a signal's weight goes in so many parts
MOST_BYTES = 2**28 - 1  # that an order can name


def notch_of(step: float) -> int:
    """Eight to a doubling, and one byte for all but the coarsest."""
    return int(np.clip(round(112 + 8 * np.log2(step + 1e-30)), 0, 255))


def step_of(notch: int) -> float:
    return float(2 ** ((notch - 112) / 8))
