"""What each party knows of the training labels, and how it comes to know it.

By default every party reads them. With the labels at the fusion rank, all that an agent learns is sent and
counted: the task, the split unless it follows from the seed, and the labels if its protocol reads them.
Randomized labels take the true ones' place here, so that no protocol can reach a true one.
"""

from dataclasses import dataclass, replace

import numpy as np

from colonnade.agents.fitter import Journal
from colonnade.errors import InputError
from colonnade.protocol.session.budget import LEAST_SAMPLE
from colonnade.protocol.session.job import Job, Split
from colonnade.protocol.session.label_codecs import VALUES, label_codec
from colonnade.protocol.session.masks import pack_mask, unpack_mask
from colonnade.protocol.session.parties import Knowledge
from colonnade.protocol.session.privacy import noise
from colonnade.protocol.session.privacy.blend import OWN_ANSWER
from colonnade.protocol.session.rationing import affordable
from colonnade.protocol.session.scale import Scale
from colonnade.protocol.session.streams import generator, random_test_rows
from colonnade.protocol.wire.codecs import F64, Integers, Quantized, encode
from colonnade.protocol.wire.frames import HEADER
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.ledger import LABELS
from colonnade.protocol.wire.link import Link

TASK = Kind(f"{LABELS}task", "down", "control")  # the classes, then whether each of the next two follows
TEST_ROWS = Kind(f"{LABELS}test rows", "down", "bytes")
BUNDLES = Kind(f"{LABELS}folds", "down", "scalars")
WEIGHTS = Kind(f"{LABELS}weights", "down", "scalars")
KINDS = (TASK, TEST_ROWS, BUNDLES, WEIGHTS, VALUES, OWN_ANSWER)

BUNDLE_COUNT = 15  # groups are dealt into so many bundles, which make three folds or five
LABEL_SHARE = 0.5  # of a budget, at most, for a protocol that needs the labels of every row that it uses
LEAST_BITS = 4  # for real labels, however coarse the run's codec


@dataclass(frozen=True, eq=False)
class Labelling:
    """The fusion rank's view: what protocols may know, and what only judging may."""

    knowledge: Knowledge
    scale: Scale
    outcomes: np.ndarray  # the true ones, of the rows that are trained on


def read(job: Job, split: Split) -> Labelling:
    """For a party that holds the labels in the open."""
    return _labelling(job, split, split.outcomes, Scale.fit(split.outcomes, len(split.classes)))


async def learn(link: Link, job: Job, rows: int) -> tuple[Knowledge, np.ndarray, np.ndarray]:
    """An agent's side, with the labels at the fusion rank. Also returns its training and its test rows."""
    classes, told_split, grouped = np.r_[await link.receive(FUSION, TASK), 0, 0, 0][:3].tolist()
    if told_split:
        tested = unpack_mask(await link.receive(FUSION, TEST_ROWS), rows)
    else:
        tested = random_test_rows(rows, job.test_size, job.seed)
    train, test = np.flatnonzero(~tested), np.flatnonzero(tested)
    bundles = (await link.receive(FUSION, BUNDLES)).astype(int) if grouped else None
    informed = _informed(job, classes, link.parties)
    knowledge = Knowledge(len(train), len(train), classes, informed, bundles=bundles)
    if link.rank not in informed:
        return knowledge, train, test
    values = await link.receive(FUSION, VALUES, label_codec(classes, _bits(job)))
    weights = await link.receive(FUSION, WEIGHTS, label_codec(0)) if job.weighting == "given" else None
    used = _ration(job, len(train), len(values))
    return _with_labels(job, knowledge, used, values, weights), train[used], test


def share(link: Link, job: Job, split: Split, journal: Journal) -> Labelling:
    """The fusion rank's side."""
    classes, agents = len(split.classes), range(1, link.parties)
    outcomes, stray = _randomized(job, split, journal)
    view = _labelling(job, split, outcomes, Scale.fit(outcomes, classes, stray))
    informed = _informed(job, classes, link.parties)
    knowledge = replace(view.knowledge, informed=informed)
    tested = np.isin(np.union1d(split.train, split.test), split.test)
    seeded = np.array_equal(tested, random_test_rows(len(tested), job.test_size, job.seed))
    link.send(agents, TASK, np.trim_zeros([classes, int(not seeded), int(split.groups is not None)], "b"))
    if not seeded:
        link.send(agents, TEST_ROWS, pack_mask(tested))
    if knowledge.bundles is not None:
        link.send(agents, BUNDLES, knowledge.bundles, codec=Integers(BUNDLE_COUNT, entropy=True))
    if not informed:
        return replace(view, knowledge=knowledge)

    values = outcomes if classes else view.scale.encode(outcomes)[:, 0]
    messages = [(VALUES, values, label_codec(classes, _bits(job)))]
    if split.weights is not None:
        messages.append((WEIGHTS, split.weights / split.weights.mean(), label_codec(0)))

    def price(count: int) -> int:
        rows, paying = _ration(job, len(values), count), len(set(informed) - {job.holder})
        return paying * sum(HEADER + len(encode(codec, column[rows]).data) for _, column, codec in messages)

    count, before = len(values), link.spent
    if job.budget is not None and job.protocol_for(classes).reads_labels:
        count = affordable(price, count, LABEL_SHARE * (job.budget - before))
        knowledge = replace(
            knowledge, least_budget=lambda more: before + more + max(more, price(LEAST_SAMPLE))
        )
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
        return replace(view, knowledge=knowledge)
    # The fusion rank goes on from the labels as they arrived, so that all parties' residuals agree.
    knowledge = _with_labels(job, knowledge, used, arrived[0], arrived[1] if arrived[1:] else None)
    return Labelling(knowledge, view.scale, split.outcomes[used])


def _randomized(job: Job, split: Split, journal: Journal) -> tuple[np.ndarray, float]:
    epsilon, classes = job.label_epsilon, len(split.classes)
    if epsilon is None:
        return split.outcomes, 0.0
    random = noise.private_generator(journal.secret, "label noise")
    if classes:
        stray = noise.stray_chance(epsilon, classes)
        return noise.randomize_classes(split.outcomes, classes, epsilon, random), stray
    bounds = job.label_range or (float(split.outcomes.min()), float(split.outcomes.max()))
    return noise.randomize_values(split.outcomes, bounds, epsilon, random), 0.0


def _labelling(job: Job, split: Split, outcomes: np.ndarray, scale: Scale) -> Labelling:
    bundles, count = None, len(outcomes)
    if split.groups is not None:
        order = generator(job.seed, "bundles").permutation(split.groups.max() + 1)
        bundles = np.unique(order[split.groups], return_inverse=True)[1] % BUNDLE_COUNT
    knowledge = Knowledge(count, count, scale.classes, None, bundles=bundles)
    values = outcomes if scale.classes else scale.encode(outcomes)[:, 0]
    knowledge = _with_labels(job, knowledge, np.arange(count), values, split.weights)
    return Labelling(knowledge, scale, split.outcomes)


def _with_labels(
    job: Job, knowledge: Knowledge, used: np.ndarray, values: np.ndarray, weights: np.ndarray | None
) -> Knowledge:
    """`values` are class numbers or standardized values, for the `used` rows."""
    labels = values.astype(int) if knowledge.classes else values[:, None]
    if job.weighting == "balanced":
        weights = 1 / np.bincount(labels)[labels]
    return replace(
        knowledge,
        rows=len(used),
        noisy=job.label_epsilon is not None,
        labels=labels,
        weights=None if weights is None else weights / weights.mean(),
        bundles=None if knowledge.bundles is None else knowledge.bundles[used],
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
