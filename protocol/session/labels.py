"""What each party knows of the training labels, and how it comes to know it.

By default every party reads them. With the labels at the fusion rank, all that an agent learns is sent and
counted: the task, the split unless it follows from the seed, and the labels if its protocol reads them.
Randomized labels take the true ones' place here, so that no protocol can reach a true one.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from colonnade.errors import InputError
from colonnade.protocol import privacy
from colonnade.protocol.seeds import generator, random_test_rows
from colonnade.protocol.session.job import Job, Scale, Split
from colonnade.protocol.session.planning import LEAST_SAMPLE, affordable
from colonnade.protocol.wire import (
    F64,
    FUSION,
    HEADER,
    LABELS,
    Codec,
    Integers,
    Kind,
    Link,
    Quantized,
    decode,
    disclose,
    enclose,
    encode,
    pack_mask,
    unpack_mask,
)
from colonnade.scores import indicators

TASK = Kind(f"{LABELS}task", "down", "control")  # the classes, then whether each of the next two follows
TEST_ROWS = Kind(f"{LABELS}test rows", "down", "bytes")
BUNDLES = Kind(f"{LABELS}folds", "down", "scalars")
WEIGHTS = Kind(f"{LABELS}weights", "down", "scalars")
VALUES = Kind(f"{LABELS}values", "down", "scalars")
KINDS = (TASK, TEST_ROWS, BUNDLES, WEIGHTS, VALUES)
BUNDLE_COUNT = 15  # groups are dealt into so many bundles, which make three folds or five
LABEL_SHARE = 0.5  # of a budget, at most, for a protocol that needs the labels of every row that it uses
LEAST_BITS = 4  # for real labels, however coarse the run's codec
_HEAD = struct.Struct("<H")  # how many values are listed
_MOST_LEVELS = 2**16


@dataclass(frozen=True, eq=False)
class KnownLabels:
    """What a party knows of the training rows."""

    rows: int
    offered: int  # the rows that there would be if the budget could pay for all their labels
    classes: int
    informed: tuple[int, ...] | None  # the agents that know every label; None where all have read them
    labels: np.ndarray | None = None  # class numbers, or a column of standardized values
    weights: np.ndarray | None = None
    bundles: np.ndarray | None = None  # rows of one bundle stay in one fold
    noisy: bool = False  # whether the labels are randomized
    least_budget: Callable[[int], int] | None = None  # that leaves so many bytes, where labels take a share

    @property
    def width(self) -> int:
        return self.classes if self.classes > 2 else 1

    def take(self, rows: np.ndarray) -> KnownLabels:
        if len(rows) == self.rows:
            return self
        labels, weights, bundles = (
            own if own is None else own[rows] for own in (self.labels, self.weights, self.bundles)
        )
        return replace(
            self,
            rows=len(rows),
            offered=self.offered - self.rows + len(rows),
            labels=labels,
            weights=None if weights is None else weights / weights.mean(),
            bundles=None if bundles is None else np.unique(bundles, return_inverse=True)[1],
        )

    @property
    def y(self) -> np.ndarray | None:
        """The labels as standardized values, or as class indicators."""
        return (
            indicators(self.labels, self.classes) if self.classes and self.labels is not None else self.labels
        )


@dataclass(frozen=True, eq=False)
class Labelling:
    """The fusion rank's view: what protocols may know, and what only judging may."""

    known: KnownLabels
    scale: Scale
    outcomes: np.ndarray  # the true ones, of the rows that are trained on


def read(job: Job, split: Split) -> Labelling:
    """For a party that holds the labels in the open."""
    return _labelling(job, split, split.outcomes, Scale.fit(split.outcomes, len(split.classes)))


async def learn(link: Link, job: Job, rows: int) -> tuple[KnownLabels, np.ndarray, np.ndarray]:
    """An agent's side, with the labels at the fusion rank. Also returns its training and its test rows."""
    classes, told_split, grouped = np.r_[await link.receive(FUSION, TASK), 0, 0, 0][:3].tolist()
    if told_split:
        tested = unpack_mask(await link.receive(FUSION, TEST_ROWS), rows)
    else:
        tested = random_test_rows(rows, job.test_size, job.seed)
    train, test = np.flatnonzero(~tested), np.flatnonzero(tested)
    bundles = (await link.receive(FUSION, BUNDLES)).astype(int) if grouped else None
    informed = _informed(job, classes, link.parties)
    known = KnownLabels(len(train), len(train), classes, informed, bundles=bundles)
    if link.rank not in informed:
        return known, train, test
    values = await link.receive(FUSION, VALUES, label_codec(classes, _bits(job)))
    weights = await link.receive(FUSION, WEIGHTS, label_codec(0)) if job.weighting == "given" else None
    used = _ration(job, len(train), len(values))
    return _with_labels(job, known, used, values, weights), train[used], test


def share(link: Link, job: Job, split: Split, secret: int) -> Labelling:
    """The fusion rank's side."""
    classes, agents = len(split.classes), range(1, link.parties)
    outcomes, stray = _randomized(job, split, secret)
    view = _labelling(job, split, outcomes, Scale.fit(outcomes, classes, stray))
    informed = _informed(job, classes, link.parties)
    known = replace(view.known, informed=informed)
    tested = np.isin(np.union1d(split.train, split.test), split.test)
    seeded = np.array_equal(tested, random_test_rows(len(tested), job.test_size, job.seed))
    link.send(agents, TASK, np.trim_zeros([classes, int(not seeded), int(split.groups is not None)], "b"))
    if not seeded:
        link.send(agents, TEST_ROWS, pack_mask(tested))
    if known.bundles is not None:
        link.send(agents, BUNDLES, known.bundles, codec=Integers(BUNDLE_COUNT, entropy=True))
    if not informed:
        return replace(view, known=known)

    values = outcomes if classes else view.scale.encode(outcomes)[:, 0]
    messages = [(VALUES, values, label_codec(classes, _bits(job)))]
    if split.weights is not None:
        messages.append((WEIGHTS, split.weights / split.weights.mean(), label_codec(0)))

    def price(count: int) -> int:
        rows, paying = _ration(job, len(values), count), len(set(informed) - {job.holder})
        return paying * sum(HEADER + len(encode(codec, column[rows]).data) for _, column, codec in messages)

    count, before = len(values), link.budget.spent
    if job.budget is not None and job.protocol_for(classes).reads_labels:
        count = affordable(price, count, LABEL_SHARE * (job.budget - before))
        known = replace(known, least_budget=lambda more: before + more + max(more, price(LEAST_SAMPLE)))
        if before + price(count) > job.budget:
            raise InputError(
                f"a budget of {job.given.budget:,} bytes is too small to send the labels of {count} rows, "
                f"which alone needs {job.least_budget(before + price(count)):,}; raise --budget"
            )
    used = _ration(job, len(values), count)
    arrived = [
        link.send(informed, kind, column[used], np.arange(count), codec) for kind, column, codec in messages
    ]
    if not job.protocol_for(classes).reads_labels:  # only the holder's agent was told
        return replace(view, known=known)
    # The fusion rank goes on from the labels as they arrived, so that all parties' residuals agree.
    known = _with_labels(job, known, used, arrived[0], arrived[1] if arrived[1:] else None)
    return Labelling(known, view.scale, split.outcomes[used])


def _randomized(job: Job, split: Split, secret: int) -> tuple[np.ndarray, float]:
    epsilon, classes = job.label_epsilon, len(split.classes)
    if epsilon is None:
        return split.outcomes, 0.0
    random = privacy.private_generator(secret, "label noise")
    if classes:
        stray = privacy.stray_chance(epsilon, classes)
        return privacy.randomize_classes(split.outcomes, classes, epsilon, random), stray
    bounds = job.label_range or (float(split.outcomes.min()), float(split.outcomes.max()))
    return privacy.randomize_values(split.outcomes, bounds, epsilon, random), 0.0


def _labelling(job: Job, split: Split, outcomes: np.ndarray, scale: Scale) -> Labelling:
    bundles, count = None, len(outcomes)
    if split.groups is not None:
        order = generator(job.seed, "bundles").permutation(split.groups.max() + 1)
        bundles = np.unique(order[split.groups], return_inverse=True)[1] % BUNDLE_COUNT
    known = KnownLabels(count, count, scale.classes, None, bundles=bundles)
    values = outcomes if scale.classes else scale.encode(outcomes)[:, 0]
    known = _with_labels(job, known, np.arange(count), values, split.weights)
    return Labelling(known, scale, split.outcomes)


def _with_labels(
    job: Job, known: KnownLabels, used: np.ndarray, values: np.ndarray, weights: np.ndarray | None
) -> KnownLabels:
    """`values` are class numbers or standardized values, for the `used` rows."""
    labels = values.astype(int) if known.classes else values[:, None]
    if job.weighting == "balanced":
        weights = 1 / np.bincount(labels)[labels]
    return replace(
        known,
        rows=len(used),
        noisy=job.label_epsilon is not None,
        labels=labels,
        weights=None if weights is None else weights / weights.mean(),
        bundles=None if known.bundles is None else known.bundles[used],
    )


def _informed(job: Job, classes: int, parties: int) -> tuple[int, ...]:
    everyone = job.protocol_for(classes).reads_labels
    return tuple(rank for rank in range(1, parties) if everyone or rank == job.holder)


def _bits(job: Job) -> int:
    if isinstance(job.codec, Quantized):
        return max(job.codec.bits, LEAST_BITS)
    return 64 if job.codec == F64 else 8


def _ration(job: Job, rows: int, count: int) -> np.ndarray:
    """Which training rows are used where only `count` of their labels can be paid for."""
    if count >= rows:
        return np.arange(rows)
    return np.sort(generator(job.seed, "rationed labels").permutation(rows)[:count])


def label_codec(classes: int, bits: int = 8) -> Codec:
    if classes:
        return Integers(classes, entropy=True)
    return F64 if bits >= 64 else RoundedLabels(bits)


@dataclass(frozen=True)
class RoundedLabels(Codec):
    """Entropy-coded levels: a list of the values if they are few, or else an even grid.

    The grid has 2**bits steps to eight standard deviations, and runs on to the farthest value, so a skewed
    target loses nothing at its tail.
    """

    bits: int

    def encode(self, values: np.ndarray) -> bytes:
        table, levels = np.unique(values, return_inverse=True)
        listed = len(table) if len(table) <= min(2**self.bits - 1, 255, len(values) // 8 + 2) else 0
        if not listed:
            step = max(8 * values.std() / 2**self.bits, np.ptp(values) / (_MOST_LEVELS - 2))
            table, levels = np.array([table[0], step]), np.rint((values - table[0]) / step)
        coded = Integers(int(levels.max()) + 1, entropy=True).encode(levels)
        return _HEAD.pack(listed) + table.astype("<f4").tobytes() + enclose(coded)

    def decode(self, data: bytes) -> np.ndarray:
        (listed,) = _HEAD.unpack_from(data)
        table = np.frombuffer(data, "<f4", listed or 2, _HEAD.size).astype(float)
        levels = decode(disclose(data[_HEAD.size + 4 * len(table) :]))
        return table[levels] if listed else table[0] + table[1] * levels
