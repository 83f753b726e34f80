"""What the traffic gives away, measured from the frames that were really sent.

An onlooker is imagined who sees a party's per-row values, and knows the truth for some rows. It fits the
truth from those values, with a linear model and with trees, and the better of the two is scored on the other
rows. A cleverer onlooker would do better, so a score is a lower bound. Each party audits what it sent against
the truth that it holds, so only scores travel. `monitor` traffic is left out.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from colonnade.agents.fitter import Fitter
from colonnade.agents.learners.learner import Learner
from colonnade.agents.model import Rows
from colonnade.metrics import measure
from colonnade.protocol.session.label_codecs import VALUES
from colonnade.protocol.session.parties import Knowledge
from colonnade.protocol.session.streams import generator
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.link import Link

MOST_KEPT = 30_000_000  # values of a party's messages that are kept for the audit: the first so many
MOST_SENDINGS = 64  # of one kind's values for the same row
MOST_ROWS, LEAST_ROWS = 4000, 12  # for the onlooker, who knows two in three
TREE_FEATURES = 16  # the trees see only the values that are most like the truth, to be quick
CATEGORIES = 10  # of a text column, the commonest are rebuilt
REBUILT = 0.995  # past this R², trees can add nothing worth their time


class Message(NamedTuple):
    receivers: tuple[int, ...]
    kind: str
    rows: np.ndarray
    values: np.ndarray  # a row for each


class Transcript:
    """The per-row values that one party sends, for training rows and for test rows."""

    def __init__(self, link: Link, rows: int, last_sample: Callable[[], np.ndarray | None]) -> None:
        self.link, self.train_rows, self.test_rows = link, rows, 0
        self.train: list[Message] = []
        self.test: list[Message] = []
        self._last_sample, self._kept = last_sample, 0
        link.tap = self._note

    def _note(
        self, receivers: tuple[int, ...], kind: Kind, values: np.ndarray, rows: np.ndarray | None
    ) -> None:
        testing = self.link.phase == "predict"
        if self.link.phase == "monitor" or not values.size or not values.ndim:
            return
        if (self.link.phase == "setup" and kind != VALUES) or (testing and self.link.rank == FUSION):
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
            message = Message(receivers, kind.name, rows, values.reshape(len(rows), -1).astype(np.float32))
            (self.test if testing else self.train).append(message)

    def _guess_rows(self, values: np.ndarray, testing: bool) -> np.ndarray | None:
        """A message that does not name its rows has them all, or those of the latest sample."""
        count = self.test_rows if testing else self.train_rows
        if count in (len(values), values.shape[-1]):
            return np.arange(count)
        return None if testing else self._last_sample()


def of_columns(sent: Transcript, train: pd.DataFrame, test: pd.DataFrame | None, seed: int) -> list[float]:
    """For each of an agent's columns, the R² with which it can be rebuilt, in training or at prediction."""
    scores = np.zeros(train.shape[1])
    for messages, frame in ((sent.train, train), (sent.test, test)):
        if frame is not None and (view := _Onlooker.of(messages, len(frame), seed)):
            found = [view.r2(_as_numbers(column.iloc[view.rows])) for _, column in frame.items()]
            scores = np.maximum(scores, found)
    return scores.round(4).tolist()


def of_labels(sent: Transcript, knowledge: Knowledge, outcomes: np.ndarray, seed: int) -> list[float]:
    """For each agent, the AUC or R² with which the true labels can be told from what it was given."""
    scores, known, classes = [], [], knowledge.classes
    if knowledge.informed is None:  # it has read them
        known = [Message((), "labels", np.arange(len(outcomes)), outcomes[:, None].astype(float))]
    for agent in range(1, sent.link.parties):
        view = _Onlooker.of(known or [m for m in sent.train if agent in m.receivers], len(outcomes), seed)
        if view is None:
            scores.append(0.5 if classes else 0.0)
        else:
            truth = outcomes[view.rows]
            scores.append(round(view.auc(truth, classes) if classes else view.r2(truth[:, None]), 4))
    return scores


class _Onlooker:
    def __init__(self, rows: np.ndarray, seen: np.ndarray, seed: int) -> None:
        self.rows, self.seed, self.known = rows, seed, 2 * len(rows) // 3
        self.seen = (seen - seen.mean(axis=0)) / seen.std(axis=0)
        self._basis = np.linalg.svd(self.seen[: self.known], full_matrices=False)

    @classmethod
    def of(cls, messages: list[Message], count: int, seed: int) -> "_Onlooker | None":
        """None where too few rows travelled to score any."""
        travelled = np.zeros(count, bool)
        for message in messages:
            travelled[message.rows] = True
        rows = generator(seed, "audit").permutation(np.flatnonzero(travelled))[:MOST_ROWS]
        if len(rows) < LEAST_ROWS:
            return None
        seen = _tabulate(messages, rows, count)
        seen = seen[:, np.ptp(seen, axis=0) > 1e-9 * np.abs(seen).max(axis=0)]
        return cls(rows, seen, seed) if seen.size else None

    def r2(self, truth: np.ndarray) -> float:
        held, best = truth[self.known :], 0.0
        if spread := np.square(held - held.mean(axis=0)).sum():
            for fit in (self._linear, self._trees):
                if best < REBUILT:
                    best = max(best, 1 - np.square(held - fit(truth)).sum() / spread)
        return float(best)

    def auc(self, codes: np.ndarray, classes: int) -> float:
        truth, held = np.eye(classes)[codes], codes[self.known :]
        guesses = [self._linear(truth), self._trees(truth[:, int(classes == 2) :])]
        guesses[1] = np.hstack([-guesses[1], guesses[1]]) if classes == 2 else guesses[1]
        return max(0.5, *(measure(held, held, guess, ["auc"])["auc"] or 0.5 for guess in guesses))

    def _linear(self, truth: np.ndarray) -> np.ndarray:
        """Ridge regression, with the penalty that leaving each known row out prefers."""
        left, sizes, right = self._basis
        mean = truth[: self.known].mean(axis=0)
        centred = truth[: self.known] - mean
        projected = left.T @ centred

        def left_out_error(penalty: float) -> float:
            share = sizes**2 / (sizes**2 + penalty)
            leverage = np.square(left) @ share
            return np.square(
                (centred - left @ (share[:, None] * projected)) / (1 - leverage + 1e-9)[:, None]
            ).sum()

        penalty = min(self.known * np.logspace(-8, 1, 7), key=left_out_error)
        return mean + self.seen[self.known :] @ right.T @ (
            (sizes / (sizes**2 + penalty))[:, None] * projected
        )

    def _trees(self, truth: np.ndarray) -> np.ndarray:
        known = truth[: self.known]
        likeness = np.square(self.seen[: self.known].T @ (known - known.mean(axis=0))).sum(axis=1)
        rows = Rows(self.seen[:, np.argsort(-likeness, kind="stable")[:TREE_FEATURES]])
        model = Fitter(rows, Learner(), self.seed).fit(known, np.arange(self.known))
        return rows.outputs(model, np.arange(self.known, len(truth)))


def _tabulate(messages: list[Message], rows: np.ndarray, count: int) -> np.ndarray:
    """For these rows, a block of columns for each kind's first sending, another for its second, and so on."""
    place = np.full(count, -1)
    place[rows] = np.arange(len(rows))
    times: defaultdict[tuple[str, int], np.ndarray] = defaultdict(lambda: np.zeros(len(rows), int))
    blocks: dict[tuple[str, int, int], np.ndarray] = {}
    for message in messages:
        wanted, width = place[message.rows] >= 0, message.values.shape[1]
        at, values, sent = place[message.rows][wanted], message.values[wanted], times[message.kind, width]
        for time in np.unique(sent[at]):
            if time * width < MOST_SENDINGS * 4 and time < MOST_SENDINGS:
                block = blocks.setdefault((message.kind, width, time), np.full((len(rows), width), np.nan))
                block[at[sent[at] == time]] = values[sent[at] == time]
        sent[at] += 1
    table = np.hstack(list(blocks.values()))
    return np.where(np.isnan(table), np.nanmean(table, axis=0), table)


def _as_numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "biuf":
        values = column.astype(float)
        return np.nan_to_num(values.fillna(values.median()).to_numpy(float))[:, None]
    codes = pd.factorize(column, use_na_sentinel=False)[0]
    return (codes[:, None] == np.argsort(-np.bincount(codes), kind="stable")[:CATEGORIES]).astype(float)
