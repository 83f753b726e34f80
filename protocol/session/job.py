"""What goes into a job: the terms that every party knows, the labels, and an agent's columns."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from colonnade.errors import InputError
from colonnade.metrics import NAMES, check_metric
from colonnade.plugins import stored_as
from colonnade.protocol.network import channels
from colonnade.protocol.network.faults import Fault
from colonnade.protocol.network.setup import Network
from colonnade.protocol.session import registry
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire import F32, HEADER, MAX_FRAME, SHORT_HEADER, SHORT_PAYLOAD, Codec
from colonnade.scores import indicators

MAX_CLASSES = 1000
FEWEST_SILENT_ROWS = 32  # of a stream, after which an agent that has said nothing is heard from
MAX_AGENTS = 1024
BATCH = 1000  # rows, over which a budget of bits bears the headers
LEAST_BITS = 2  # one agent's yes, no or absent


@stored_as("scale")
@dataclass(frozen=True, eq=False)
class Scale:
    """Between outcomes (real values, or class numbers) and the matrix `y` that protocols see.

    Real values are standardized, so that no codec overflows whatever their unit. Classes become
    indicators: one column for two classes, and a column each for more.
    """

    classes: int  # 0 for regression
    centre: float
    spread: float
    prior: np.ndarray  # the mean of y
    stray: float = 0.0  # with randomized classes, the chance that a label became one given other class
    floor: float | None = None  # that no real prediction falls below
    log_link: bool = False  # whether the agents' learners take their columns' effects to multiply

    @classmethod
    def fit(cls, outcomes: np.ndarray, classes: int, stray: float = 0.0) -> Scale:
        if classes > MAX_CLASSES:
            raise InputError(f"the target has {classes:,} classes, past the limit of {MAX_CLASSES:,}")
        if classes:
            counts = np.bincount(outcomes, minlength=classes).clip(0.5)  # a sample may miss a class
            return cls(classes, 0.0, 1.0, (counts / counts.sum())[int(classes == 2) :], stray)
        return cls(0, float(outcomes.mean()), float(outcomes.std()) if np.ptp(outcomes) else 1.0, np.zeros(1))

    def encode(self, outcomes: np.ndarray) -> np.ndarray:
        if self.classes:
            return indicators(outcomes, self.classes)
        return (outcomes[:, None] - self.centre) / self.spread

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """A column for every class. Scores of fitted indicators may stray outside [0, 1]."""
        if self.stray:
            return self._unrandomized(np.hstack([1 - scores, scores]) if self.classes == 2 else scores)
        shares = scores.clip(0, 1)
        if self.classes == 2:
            return np.hstack([1 - shares, shares])
        shares = np.where(shares.any(axis=1, keepdims=True), shares, 1.0)
        return shares / shares.sum(axis=1, keepdims=True)

    def _unrandomized(self, shares: np.ndarray) -> np.ndarray:
        """A model of randomized labels gives every class `stray` more than its due.

        Its estimates scatter about that floor, so they are bent towards zero and not cut off there. That
        keeps their order, and claims no certainty.
        """
        excess = shares - self.stray
        bent = excess + np.hypot(excess, self.stray / 4)
        return bent / bent.sum(axis=1, keepdims=True)

    def decode(self, scores: np.ndarray) -> np.ndarray:
        if self.classes:
            return self.probabilities(scores).argmax(axis=1)
        values = self.centre + self.spread * scores[:, 0]
        return values if self.floor is None else values.clip(self.floor)

    def error(self, predicted: np.ndarray, outcomes: np.ndarray) -> float:
        """The mean squared error, or the share misclassified."""
        return float(np.mean(predicted != outcomes if self.classes else np.square(predicted - outcomes)))


def check_agents(agents: int) -> None:
    if not 1 <= agents <= MAX_AGENTS:
        raise InputError(f"there must be from 1 to {MAX_AGENTS:,} agents, not {agents:,}")


def task_of(classes: int) -> str:
    return "classification" if classes else "regression"


@dataclass(frozen=True, eq=False)
class Job:
    """What every party knows without being told. Most fields are the study's keys of the same name."""

    protocol: Protocol | str | None = None  # by default the task's own
    settings: Mapping[str, Any] = field(default_factory=dict)  # of a protocol that is named
    seed: int = 0
    codec: Codec = F32
    budget: int | None = None
    monitor: bool = False
    metric: str | None = None
    test_size: float = 0.0
    keep: str = "common"
    absent: float = 0.0
    weighting: str | None = None  # "given" with the labels, or "balanced" over the classes
    labels_at: str = "all"
    holder: int | None = None  # the rank of the agent that sits with the fusion rank
    align: str = "known"  # see `handshake`
    label_epsilon: float | None = None
    label_range: tuple[float, float] | None = None
    audit: bool = False
    network: Network | None = None  # if the job runs under the clock
    sensor_faults: tuple[Fault, ...] = ()
    predict_bits: float | None = None
    lifetime: int | None = None
    deployed: Network | None = None  # on which the lifetime's rows are streamed
    rows_per_day: float = 24.0
    batch_rows: int = 1
    guard: bool = False
    calibration: float = 0.0
    masked: bool = False
    own_files: bool = False  # whether any agent has a file that the others cannot read
    seal: bytes = b""  # all that the parties must have in common, as a JSON object
    stated: Job | None = None  # the job as it was given, where this one's limits leave room for retries

    def as_planned(self) -> Job:
        """The job that protocols see. Its limits are short of what lost frames may add."""
        if self.network is None or (self.budget is None and self.predict_bits is None):
            return self
        budget, bits, loss = self.budget, self.predict_bits, self.network.loss
        return replace(
            self,
            budget=budget and channels.arriving(budget, loss),
            predict_bits=bits and (8 * channels.arriving(bits * BATCH / 8, loss) / BATCH if loss else bits),
            network=replace(self.network, limited=True),
            stated=self,
        )

    @property
    def given(self) -> Job:
        return self.stated or self

    def least_budget(self, planned: int) -> int:
        """The `--budget` of which a protocol can plan on so many bytes."""
        return channels.needed(planned, self.network.loss) if self.network else planned

    def least_bits(self, planned: float) -> float:
        """Likewise for `--predict-bits`."""
        lossy = self.network and self.network.loss
        return 8 * self.least_budget(math.ceil(planned * BATCH / 8)) / BATCH if lossy else planned

    def streamed_bits(self, bits: float, short: bool = True) -> float:
        """What a row of the lifetime costs on the air, if an agent sends so many bits for it in one frame.

        A frame of a few bytes has the `short` header, in most formats.
        """
        rows, link = (
            self.batch_rows,
            self.deployed.links.usual if self.deployed else channels.parse_link(None),
        )
        payload = math.ceil(bits * rows / 8) + 3 * (rows > 1)  # several rows' symbols have a count and an end
        frame = payload + (SHORT_HEADER if short and rows == 1 and payload <= SHORT_PAYLOAD else HEADER)
        return (
            8 * (link.expected_bytes(frame) + link.expected_bytes(SHORT_HEADER) / FEWEST_SILENT_ROWS) / rows
        )

    def budget_covers_lifetime(self, protocol: Protocol) -> bool:
        return bool(protocol.divides_lifetime and self.lifetime and self.budget) and self.predict_bits is None

    def protocol_for(self, classes: int) -> Protocol:
        if isinstance(self.protocol, Protocol):
            return self.protocol
        return registry.make_protocol(self.protocol or registry.DEFAULTS[task_of(classes)], self.settings)

    def lead_metric(self, classes: int) -> str:
        return self.metric or NAMES[task_of(classes)][0]

    def check(self, rows: int, classes: int) -> None:
        """Refuse what would fail only after the first fits."""
        if 4 * rows * (classes if classes > 2 else 1) > MAX_FRAME:
            raise InputError(
                f"scores for {rows:,} rows and {classes:,} classes would pass the limit "
                f"of {MAX_FRAME:,} bytes a frame; use fewer rows or classes"
            )
        task, protocol = task_of(classes), self.protocol_for(classes)
        if task not in protocol.tasks:
            advice = "" if classes else "; for the regression crowd, use --protocol icoa --combiner crowd"
            raise InputError(f"the protocol {type(protocol).__name__.lower()} does not do {task}{advice}")
        self._check_bits(protocol)
        check_metric(self.lead_metric(classes), task)
        if self.weighting == "balanced" and not classes:
            raise InputError("--weight balanced evens out classes, but the task is regression")
        if self.label_range and classes:
            raise InputError("--label-range is for a real target, but the task is classification")

    def _check_bits(self, protocol: Protocol) -> None:
        if self.predict_bits is None or protocol.keeps_predict_bits:
            return
        if protocol.predicts_itself():
            raise InputError(
                "this protocol predicts by an exchange of its own, which cannot be held to --predict-bits; "
                "leave that out, or choose another, such as frugal or stacking"
            )
        if self.predict_bits < LEAST_BITS:
            given, least = self.given.predict_bits, self.least_bits(LEAST_BITS)
            raise InputError(f"--predict-bits {given:g} pays for no answer; the least is {least:g}")


@dataclass(frozen=True, eq=False)
class Split:
    """The agreed rows with their labels, cut in two. `train` and `test` are places among the labelled."""

    train: np.ndarray
    test: np.ndarray
    outcomes: np.ndarray  # of the training rows: real values, or class numbers
    test_outcomes: np.ndarray | None  # a class that training lacks is -1, so it always counts as an error
    classes: list[str]  # as they are written; none for regression
    reason: str = "as given"  # why this task
    weights: np.ndarray | None = None  # of the training rows, where the job's weighting is "given"
    groups: np.ndarray | None = None  # a number from 0 for each training row; no fold cuts a group

    @classmethod
    def last_rows(
        cls, outcomes: np.ndarray, rows: int, classes: int, weights: np.ndarray | None = None
    ) -> Split:
        """With the first so many `rows` for training, less any of weight 0, and the others for testing."""
        train, test = np.split(np.arange(len(outcomes)), [rows])
        train, weights = (train, None) if weights is None else (train[weights > 0], weights[weights > 0])
        names, tested = list(map(str, range(classes))), outcomes[test] if len(test) else None
        return cls(train, test, outcomes[train], tested, names, weights=weights)

    def among_its_rows(self) -> Split:
        """With places among just the rows that it uses."""
        used = np.union1d(self.train, self.test)
        return replace(self, train=used.searchsorted(self.train), test=used.searchsorted(self.test))

    @property
    def task(self) -> str:
        return task_of(len(self.classes))


@dataclass(frozen=True, eq=False)
class Holding:
    """An agent's columns for some rows, and which of those rows it really has."""

    frame: pd.DataFrame
    present: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Columns:
    """All of an agent's rows."""

    frame: pd.DataFrame
    places: np.ndarray | None = None  # if it knows the job's list of rows: where each is in `frame`, or -1
    ids: np.ndarray | None = None  # if it does not: the IDs of its own
    profile: dict[str, Any] = field(default_factory=dict)  # what the user is told of them
    compared: np.ndarray | None = None  # those IDs in the spelling of all parties, if they have times

    def holding(self, places: np.ndarray, answers_all: bool = False) -> Holding:
        """With `answers_all`, a row that it lacks is one whose values are all missing."""
        present = places >= 0
        if present.all():
            return Holding(self.frame.take(places))
        return Holding(self.frame.reset_index(drop=True).reindex(places), None if answers_all else present)


def check_spent(size: int, rows: int, bits: float | None) -> None:
    """Refuse a batch that met more loss, or under masks more absences, than its model was planned for."""
    if bits is not None and rows >= BATCH and 8 * size > bits * rows:
        raise InputError(
            f"with their retries and absences these rows need {math.ceil(8 * size / rows)} bits each, past "
            f"--predict-bits {bits:g}; allow that many, or train with the same --fault loss and --absent"
        )
