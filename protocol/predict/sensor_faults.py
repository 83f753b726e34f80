"""Broken sensors: what `--fault stuck`, `drift` and `noisy` do to an agent's columns on rows to predict.

`stuck` holds every column at its value in the first row, or every column of numbers at V. `drift` moves the
numbers by SD standard deviations of training, evenly over the first `RAMP` rows. `noisy` adds that much
Gaussian noise. A row is broken the same way in a batch as in a stream.
"""

from collections.abc import Sequence

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.protocol.network.faults import Fault
from colonnade.protocol.predict.parts import AgentPart
from colonnade.protocol.seeds import generator

RAMP = 100  # rows


class SensorFaults:
    """Call it with an agent's rows in their order, all at once or a few at a time."""

    def __init__(self, faults: Sequence[Fault], rank: int, seed: int, part: AgentPart) -> None:
        self._faults = [fault for fault in faults if rank in fault.ranks]
        self._numbers = part.encoder.number_places if self._faults else np.zeros(0, int)
        self._noise = [generator(seed, "sensor noise", rank, k) for k in range(len(self._faults))]
        self._spread = np.zeros(0) if part.habits is None else part.habits.spread
        self._first: np.ndarray | None = None
        self._seen = 0
        for fault in self._faults:
            if fault.kind != "stuck" and part.habits is None:
                raise InputError(
                    f"--fault {fault.kind} is in standard deviations of training, which this model was "
                    "stored without; train it again, or use stuck"
                )
            if fault.amount is not None and not len(self._numbers):
                raise InputError(f"--fault {fault.kind} changes numbers, and agent {rank} has only text")

    def __call__(self, rows: Rows) -> Rows:
        if not self._faults:
            return rows
        values, places = rows.coded.values.astype(float), self._seen + np.arange(1, len(rows) + 1)
        self._seen += len(rows)
        for fault, noise in zip(self._faults, self._noise, strict=True):
            if fault.amount is None:
                if self._first is None and rows.present.any():
                    self._first = values[rows.present.argmax()].copy()
                values[:] = values if self._first is None else self._first
            elif fault.kind == "stuck":
                values[:, self._numbers] = fault.amount
            elif fault.kind == "drift":
                values[:, self._numbers] += fault.amount * np.outer(
                    places.clip(max=RAMP) / RAMP, self._spread
                )
            else:
                values[:, self._numbers] += fault.amount * noise.normal(
                    0, self._spread, (len(rows), len(self._spread))
                )
        return Rows(Coded(values, rows.coded.widths), rows.present)
