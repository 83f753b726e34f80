"""Small whole jobs in one process, for the tests of protocols."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from colonnade.agents.learners import Learner
from colonnade.protocol.network.setup import Network
from colonnade.protocol.session.job import Holding, Job, Split
from colonnade.protocol.session.registry import make_protocol
from colonnade.protocol.training.driver import simulate
from colonnade.protocol.wire.codecs import parse_codec


@dataclass(frozen=True)
class Problem:
    blocks: list  # each agent's columns
    outcomes: np.ndarray
    rows: int  # the first are for training
    classes: int = 0

    @property
    def testing(self):
        return [Holding(pd.DataFrame(block[self.rows :])) for block in self.blocks]

    @property
    def guess(self):
        """The error of the best constant."""
        known = self.outcomes[self.rows :]
        return 1 - np.bincount(known).max() / len(known) if self.classes else known.var()

    def held_by(self, *blocks):
        return replace(self, blocks=list(blocks))

    def train(self, protocol, learner="linear", codec="f32", weights=None, caches=None, **settings):
        """`settings` are the protocol's, or fields of `Job` such as `budget`, `monitor` and `labels_at`."""
        terms = {field.name: settings.pop(field.name) for field in fields(Job) if field.name in settings}
        if isinstance(protocol, str):
            protocol = make_protocol(protocol, settings)
        if terms.get("lifetime"):
            terms.setdefault("deployed", terms.get("network") or Network(("",) * len(self.blocks)))
        job = Job(protocol, codec=parse_codec(codec), **terms)
        split, frames = (
            Split.last_rows(self.outcomes, self.rows, self.classes, weights),
            list(map(pd.DataFrame, self.blocks)),
        )
        return simulate(job, [Learner(learner)] * len(frames), split, frames, caches or ())

    def error(self, protocol, **settings):
        """The test error, over that of the best constant."""
        return self.train(protocol, **settings).result.test_error / self.guess

    def scores(self, trained, without=()):
        absent = np.zeros(len(self.outcomes) - self.rows, bool)
        holdings = [replace(h, present=absent) if i in without else h for i, h in enumerate(self.testing)]
        return trained.predict(holdings).scores


def problem(agents=3, rows=300, classes=0, noise=0.2, seed=0):
    """A sum of one column from each agent. The columns are correlated, so that agents must cooperate."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows + 400, agents)) + 0.4 * random.normal(size=(rows + 400, 1))
    y = X @ np.linspace(1, 0.6, agents)
    y = 100 + 7 * (y / y.std() + noise * random.normal(size=len(y)))
    if classes:
        y = np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)
    return Problem(np.hsplit(X, agents), y, rows, classes)


def spent(trained):
    return trained.ledger.cost


def streamed_bytes(trained):
    """Of a row, as a lifetime sends it."""
    streamed = trained.result.evaluation.streamed
    return streamed.bytes / streamed.rows


def training(trained):
    return [entry for entry in trained.ledger if entry.phase == "train"]
