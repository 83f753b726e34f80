"""A run's rows, held in memory so that any subset of its agents can be trained again on just those rows."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from colonnade.agents.fitter import Journal
from colonnade.agents.learners.learner import Fit, Learner
from colonnade.experiments.data.sources import Sources
from colonnade.experiments.judge.intervals import Scored
from colonnade.experiments.judge.shapley import Subset
from colonnade.experiments.run.summary import Finished
from colonnade.experiments.study.resolve import learner_of
from colonnade.protocol.session.driver import Result
from colonnade.protocol.session.handshake import places_of
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.scale import Scale
from colonnade.protocol.session.simulation import Examples, simulate
from colonnade.protocol.session.streams import generator

KEPT_FITS = 128  # for each agent. Its fits to the labels recur in every subset, and most others never do.


class RecentFits(Journal):
    """One agent's fits on one set of rows."""

    def __init__(self) -> None:
        self._fits = OrderedDict[str, Fit]()

    def recall(self, key: str, fit: Callable[[], Fit]) -> Fit:
        self._fits[key] = found = self._fits.pop(key) if key in self._fits else fit()
        if len(self._fits) > KEPT_FITS:
            self._fits.popitem(last=False)
        return found


class OneSecret(Journal):
    """The fusion rank's, so that labels are randomized alike for every subset."""

    lends_secret = True


@dataclass(eq=False)
class Retraining:
    job: Job
    learners: list[Learner]
    examples: Examples
    training: list[pd.DataFrame]
    testing: list[pd.DataFrame]
    secret: OneSecret
    diverged: int = field(default=0, init=False)  # of its trainings so far

    def __post_init__(self) -> None:
        self._fits = [RecentFits() for _ in self.learners]

    @classmethod
    def of(cls, run: Finished, sources: Sources, secret: OneSecret) -> "Retraining":
        split, labels, training, testing = run.split, run.labels, [], []
        for agent in sources.study.agent:
            columns = sources.columns(agent)
            places = labels.rows if columns.places is None else columns.places
            if columns.ids is not None:
                places = places_of(np.asarray(labels.ids), np.asarray(columns.ids))
            training.append(columns.holding(places[split.train]).frame)
            testing.append(columns.holding(places[split.test]).frame)
        examples = Examples(
            split.outcomes, len(split.classes), split.test_outcomes, split.weights, split.groups
        )
        learners = [learner_of(agent.learner) for agent in sources.study.agent]
        return cls(
            replace(run.job, monitor=False, audit=False), learners, examples, training, testing, secret
        )

    def scored(self, subset: Subset) -> Scored:
        """The test rows as these agents predict them. With no agent, that is the best constant."""
        known, classes = np.asarray(self.examples.test_outcomes), self.examples.classes
        if not subset:
            scale = Scale.fit(self.examples.outcomes, classes)
            scores = np.tile(scale.prior, (len(known), 1))
            return Scored(known, scale.decode(scores), scale.probabilities(scores) if classes else None)
        ranks = {agent + 1: rank for rank, agent in enumerate(subset, 1)}
        job = replace(self.job, holder=ranks.get(self.job.holder or 0))
        if self.is_holder_alone(subset):
            job = replace(job, label_epsilon=None, label_range=None)
        trained = simulate(
            job,
            [self.learners[agent] for agent in subset],
            self.examples,
            [self.training[agent] for agent in subset],
            [self.testing[agent] for agent in subset],
            [*(self._fits[agent] for agent in subset), self.secret],
        )
        return self.scored_by(trained.result)

    def is_holder_alone(self, subset: Subset) -> bool:
        """The label holder needs no noise to keep its labels from itself."""
        return self.job.label_epsilon is not None and subset == ((self.job.holder or 0) - 1,)

    def scored_by(self, result: Result) -> Scored:
        assert result.judgement and result.judgement.prediction
        self.diverged += result.status == "diverged"
        said, known = result.judgement.prediction, np.asarray(self.examples.test_outcomes)
        shares = result.scale.probabilities(said.scores) if self.examples.classes else None
        return Scored(known, said.outcomes, shares)

    def halves(self) -> Iterator["Retraining"]:
        """The same on each half of the training rows, with a seed and a secret of its own."""
        examples, sides = self.examples, self._sides()
        for side in (0, 1):
            rows = np.flatnonzero(sides == side)
            half = replace(
                examples,
                outcomes=examples.outcomes[rows],
                weights=None if examples.weights is None else examples.weights[rows],
                groups=None if examples.groups is None else pd.factorize(examples.groups[rows])[0],
            )
            job = replace(self.job, seed=int(generator(self.job.seed, "half", side).integers(2**31)))
            training = [frame.take(rows) for frame in self.training]
            yield Retraining(job, self.learners, half, training, self.testing, OneSecret())

    def _sides(self) -> np.ndarray:
        examples, random = self.examples, generator(self.job.seed, "halves")
        if examples.groups is not None:
            return np.asarray(random.permutation(examples.groups.max() + 1)[examples.groups] % 2)
        order = random.permutation(len(examples.outcomes))
        if examples.classes and self.job.label_epsilon is None:  # under noise, no label may choose rows
            order = order[examples.outcomes[order].argsort(kind="stable")]
        return np.asarray(order.argsort() % 2)
