"""A secret order for the agreed rows, where private alignment keeps rows that some agent lacks.

In the order of the IDs, the gaps between an agent's own rows would tell it which IDs it lacks.
"""

from dataclasses import dataclass, replace

import numpy as np

from colonnade.agents.fitter import Journal
from colonnade.protocol.session.job import Job, Split
from colonnade.protocol.session.prediction import Prediction
from colonnade.protocol.session.privacy.noise import private_generator
from colonnade.protocol.session.streams import random_test_rows


@dataclass(frozen=True, eq=False)
class Shuffle:
    order: np.ndarray  # of the rows as agents see them: each one's place in the fusion rank's list
    asked: np.ndarray | None = None  # the same for just the rows to predict, among themselves

    @classmethod
    def for_training(
        cls, job: Job, split: Split, present: np.ndarray, journal: Journal
    ) -> tuple["Shuffle", Split]:
        """Also returns the split as the agents will have it. The same rows are tested."""
        agreed = np.union1d(split.train, split.test)
        if job.align != "psi" or present[:, agreed].all():
            return cls(agreed), split
        random = private_generator(journal.secret, "order of the rows")
        train, test = random.permutation(len(split.train)), random.permutation(len(split.test))
        tested = random_test_rows(len(agreed), job.test_size, job.seed)  # these places cost no bytes to tell
        if tested.sum() != len(test):
            tested = np.arange(len(agreed)) >= len(train)
        order = np.empty_like(agreed)
        order[~tested], order[tested] = split.train[train], split.test[test]
        return cls(order, test), replace(
            split,
            train=np.flatnonzero(~tested),
            test=np.flatnonzero(tested),
            outcomes=split.outcomes[train],
            test_outcomes=None if split.test_outcomes is None else split.test_outcomes[test],
            weights=None if split.weights is None else split.weights[train],
            groups=None if split.groups is None else split.groups[train],
        )

    @classmethod
    def for_prediction(cls, method: str, present: np.ndarray) -> "Shuffle":
        if method != "psi" or present.all():
            return cls(np.arange(present.shape[1]))
        order = private_generator(None).permutation(present.shape[1])
        return cls(order, order)

    def undone(self, said: Prediction) -> Prediction:
        """The prediction in the fusion rank's own order."""
        if self.asked is None:
            return said
        back = np.argsort(self.asked)
        columns = {name: getattr(said, name)[back] for name in ("outcomes", "scores", "contributed")}
        return replace(said, **columns, details={name: column[back] for name, column in said.details.items()})
