"""Answering from thin cells. Not the paper's rule, and so an option.

Every machine multiplies the cells, and a cell of a few outcomes mostly repeats their luck. A row whose
cell is too thin sets aside the vote of the machine that was least often right, which merges cells, and so
on until its cell holds enough known outcomes or only the best machine is left.
"""

from dataclasses import astuple

import numpy as np

from colonnade.errors import InputError
from colonnade.fusion.crowd.cells import Answer, Cells


def check_support(least: object) -> None:
    if not isinstance(least, int | np.integer) or least < 0:
        raise InputError(f"min_support must be a whole number from 0 up, not {least!r}")


def ask(cells: Cells, votes: np.ndarray, least: int) -> Answer:
    """With `least` at 0 this is the paper's crowd. An answer's `distance` counts the votes set aside."""
    answer = cells.ask(votes)
    if not least:
        return answer
    right = np.take_along_axis(cells.counts, cells.patterns(), axis=1).sum(axis=0, dtype=np.int64)
    columns, heeded = astuple(answer), np.ones(cells.machines, bool)
    thin = np.flatnonzero((answer.distance > 0) | (answer.support < least))
    for aside, machine in enumerate(np.argsort(-right, kind="stable")[:0:-1], 1):
        if not thin.size:
            break
        heeded[machine] = False
        wider = cells.among(heeded).ask(votes[thin][:, heeded])
        found = (wider.probabilities, wider.classes, wider.support, wider.distance + aside)
        for column, values in zip(columns, found, strict=True):
            column[thin] = values
        thin = thin[(wider.distance > 0) | (wider.support < least)]
    return Answer(*columns)
