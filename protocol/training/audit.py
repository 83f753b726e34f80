"""What the traffic gives away, measured from the frames that were really sent.

Every party keeps the per-row values that it sends, leaving out `monitor` traffic. Afterwards an `Onlooker`
tries to rebuild each agent's columns from them, and the labels. The audit's own frames are `monitor` traffic.

To see all that a viewer could do, its view and the truth must meet. Where the parties share one table, a
sample of both goes to the fusion rank. Where each has a file of its own, no column moves: each agent scores
what it can know of every view, which is its own messages, what the fusion rank sent it, and the masked sums.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from colonnade.protocol.seeds import generator
from colonnade.protocol.session import handshake
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.labels import VALUES, KnownLabels
from colonnade.protocol.training.exposure import (
    MOST_ROWS,
    Evidence,
    Message,
    Onlooker,
    as_numbers,
    by_viewer,
    travelled,
)
from colonnade.protocol.wire import FUSION, Kind, Link
from colonnade.scores import indicators

PAPERS = Kind("audit: papers", "any", "bytes")
MOST_KEPT = 30_000_000  # values of a party's messages that are kept for the audit: the first so many


class Transcript:
    """The per-row values that one party sends, for training rows and for test rows."""

    def __init__(self, link: Link, rows: int, test_rows: int) -> None:
        self.link, self.train_rows, self.test_rows = link, rows, test_rows
        self.train: list[Message] = []
        self.test: list[Message] = []
        self._kept = 0
        link.tap = self._note

    def _note(
        self, receivers: tuple[int, ...], kind: Kind, values: np.ndarray, rows: np.ndarray | None
    ) -> None:
        testing = self.link.phase == "predict"
        if self.link.phase == "monitor" or not receivers or not values.size or not values.ndim:
            return
        if (self.link.phase == "setup" and kind != VALUES) or kind.form in ("bytes", "control"):
            return
        if rows is not None:
            rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else np.asarray(rows)
        elif testing or kind.form in ("rows", "votes", "attributes"):
            rows = self._guess_rows(values, testing)
        if rows is None or (self._kept > MOST_KEPT and not testing):
            return
        if len(values) != len(rows):
            values = values.T  # a column after another
        if len(values) == len(rows):
            self._kept += values.size
            sender = self.link.ranks[self.link.rank]
            message = Message(
                sender, receivers, kind.name, rows, values.reshape(len(rows), -1).astype(np.float32)
            )
            (self.test if testing else self.train).append(message)

    def _guess_rows(self, values: np.ndarray, testing: bool) -> np.ndarray | None:
        """A message that does not name its rows has them all, or those of the latest sample."""
        count = self.test_rows if testing else self.train_rows
        if count in (len(values), values.shape[-1]):
            return np.arange(count)
        return None if testing else self.link.last_sample


@dataclass(frozen=True, eq=False)
class _Papers:
    """What one party hands another for the audit."""

    messages: Sequence[Message] = ()
    arrays: Sequence[np.ndarray] = ()

    def send(self, link: Link, to: int) -> None:
        parts = [np.asarray(part) for message in self.messages for part in message]
        file = io.BytesIO()
        np.savez_compressed(file, len(parts), *parts, *self.arrays)
        link.send(to, PAPERS, file.getvalue())

    @classmethod
    async def receive(cls, link: Link, source: int) -> "_Papers":
        count, *parts = np.load(io.BytesIO((await link.receive(source, PAPERS)).tobytes())).values()
        fields = (parts[start : start + 5] for start in range(0, count, 5))
        return cls(
            [Message(int(by), tuple(to.tolist()), str(kind), *rest) for by, to, kind, *rest in fields],
            parts[count:],
        )


async def as_agent(
    job: Job, sent: Transcript, known: KnownLabels, frames: Sequence[pd.DataFrame | None]
) -> None:
    """`frames` are this agent's columns for the training rows, and for the test rows if there are any."""
    link, scores, stages = sent.link, [], []
    for own, frame in zip((sent.train, sent.test), frames, strict=True):
        if frame is None:
            continue
        heard = (await _Papers.receive(link, FUSION)).messages
        shown = [*own, *(message for message in heard if FUSION in message.receivers)]
        view = Onlooker.of(shown, len(frame), job.seed)
        scores.append([view.r2(as_numbers(c.iloc[view.rows])) if view else 0.0 for _, c in frame.items()])
        _Papers(arrays=[travelled(own, len(frame))]).send(link, FUSION)
        (rows,) = (await _Papers.receive(link, FUSION)).arrays
        columns = [as_numbers(column.iloc[rows]) for _, column in frame.items()]
        if job.own_files:
            labels = _labels_known(known, heard) if own is sent.train else np.empty((len(frame), 0))
            messages = _within([*own, *heard], rows, len(frame))
            stages.append(Evidence(messages, {link.rank: columns}, _informed(known, link, labels[rows])))
            across = [message for message in own if set(message.receivers) - {FUSION}]
            _Papers(_within(across, rows, len(frame)) if own is sent.train else ()).send(link, FUSION)
        else:
            _Papers(_within(own, rows, len(frame)), columns).send(link, FUSION)
    viewers = by_viewer(stages, link.parties, job.holder, job.seed)
    mine = [[viewer, theirs[link.rank]] for viewer, theirs in viewers.items() if link.rank in theirs]
    handshake.tell(link, [np.max(scores, axis=0).round(4).tolist(), mine])


async def as_fusion(
    job: Job, sent: Transcript, known: KnownLabels, outcomes: Sequence[np.ndarray | None]
) -> dict[str, Any]:
    """`outcomes` are the true ones, of the training rows and of the test rows if there are any."""
    link, stages, labels = sent.link, [], []
    agents, classes = range(1, link.parties), known.classes
    for own, truth in zip((sent.train, sent.test), outcomes, strict=True):
        if truth is None:
            continue
        for agent in agents:
            theirs = {FUSION, agent} if job.own_files else {FUSION}  # a sum is addressed to this rank itself
            _Papers([message for message in own if theirs & set(message.receivers)]).send(link, agent)
        senders = travelled(own, len(truth)).astype(int)
        for agent in agents:
            senders += (await _Papers.receive(link, agent)).arrays[0]
        order = generator(job.seed, "audit").permutation(len(truth))
        rows = generator(job.seed, "audit").permutation(
            order[np.argsort(-senders[order], kind="stable")][:MOST_ROWS]
        )
        for agent in agents:
            _Papers(arrays=[rows]).send(link, agent)
        papers = {agent: await _Papers.receive(link, agent) for agent in agents}
        across = [message for theirs in papers.values() for message in theirs.messages]
        messages, true_labels = [*_within(own, rows, len(truth)), *across], _as_columns(truth[rows], classes)
        if own is sent.train:
            whole = [*own, *(message._replace(rows=rows[message.rows]) for message in across)]
            labels = [_of_labels(whole, agent, known, truth, job.seed) for agent in agents]
        if not job.own_files:
            columns = {agent: list(theirs.arrays) for agent, theirs in papers.items()}
            priors = _informed(known, link, true_labels)
            if known.informed is not None:  # no test label was sent, and those of training may be noised
                given = _informed(known, link, _labels_known(known, ())[rows]) if own is sent.train else {}
                priors = given | {FUSION: true_labels}
            stages.append(Evidence(messages, columns, priors))
    news = [await handshake.told(link, agent) for agent in agents]
    viewers = by_viewer(stages, link.parties, job.holder, job.seed)
    for agent, (_, theirs) in zip(agents, news, strict=True):
        for viewer, scores in theirs:
            viewers[viewer][agent] = scores
    return {"columns": [columns for columns, _ in news], "labels": labels, "viewers": viewers}


def _within(messages: Sequence[Message], rows: np.ndarray, count: int) -> list[Message]:
    """The messages about only these of so many rows, which are numbered anew in their order."""
    place = np.full(count, -1)
    place[rows] = np.arange(len(rows))
    kept = ((message, place[message.rows] >= 0) for message in messages)
    return [m._replace(rows=place[m.rows][mask], values=m.values[mask]) for m, mask in kept if mask.any()]


def _as_columns(outcomes: np.ndarray, classes: int) -> np.ndarray:
    return indicators(outcomes, classes) if classes else outcomes.reshape(-1, 1).astype(float)


def _labels_known(known: KnownLabels, heard: Sequence[Message]) -> np.ndarray:
    """To an agent, of every training row. Those that it was not sent count as typical."""
    if known.labels is not None:
        return _as_columns(known.labels, known.classes)
    labels = np.full((known.rows, known.width), np.nan)
    for message in (message for message in heard if message.kind == VALUES.name):
        labels[message.rows] = _as_columns(message.values[:, 0], known.classes)
    return (
        labels[:, :0]
        if np.isnan(labels).all()
        else np.where(np.isnan(labels), np.nanmean(labels, axis=0), labels)
    )


def _informed(known: KnownLabels, link: Link, labels: np.ndarray) -> dict[int, np.ndarray]:
    """These labels, for each party that has them from the start."""
    ranks = range(link.parties) if known.informed is None else (FUSION, *known.informed)
    return dict.fromkeys(ranks, labels)


def _of_labels(
    messages: Sequence[Message], agent: int, known: KnownLabels, outcomes: np.ndarray, seed: int
) -> float:
    """The AUC or R² with which the true labels can be told from what any party gave this agent."""
    given, classes = [message for message in messages if agent in message.receivers], known.classes
    if known.informed is None:  # it has read them
        given = [Message(FUSION, (), "labels", np.arange(len(outcomes)), outcomes[:, None].astype(float))]
    if (view := Onlooker.of(given, len(outcomes), seed)) is None:
        return 0.5 if classes else 0.0
    truth = outcomes[view.rows]
    return round(view.auc(truth, classes) if classes else view.r2(truth[:, None]), 4)
