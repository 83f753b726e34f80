"""For intervals: the answers for training rows that the model has not seen, kept as training ends."""

from dataclasses import replace

import numpy as np

from colonnade.protocol.predict.exchange import scores_of
from colonnade.protocol.predict.intervals import Calibration, Misses
from colonnade.protocol.predict.parts import FusionPart
from colonnade.protocol.session.parties import Fusion


def from_held_outputs(me: Fusion, part: FusionPart) -> FusionPart:
    """It costs no bytes. Noised labels would say nothing true of the misses."""
    part = replace(part, misses=Misses.of(np.zeros(0) if me.classes else abs(me.y[:, 0])).thinned())
    if me._held is None or me._held_out is None or me._known.noisy or part.exchange:
        return part
    (rows, scores), exact = me._held_out, dict(enumerate(me._held))
    kept = Calibration.of(
        me.labels[rows], np.zeros((len(rows), me.width)) if scores is None else scores, exact
    )
    outputs = exact = kept.outputs_of(kept.agents)
    if part.codings:
        outputs = {i: coding.rounded(exact[i]) for i, coding in enumerate(part.codings) if coding.books}
    if not outputs:
        return part
    found = scores_of(part, outputs)
    if scores is not None:
        found = kept.scores + (found - scores_of(part, exact) if part.codings else 0)
    return replace(part, calibration=Calibration.of(kept.labels, found, outputs))
