"""The optimal crowd over any estimators, all of which see the same table. Nothing travels here."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils.parallel import Parallel, delayed

from colonnade.agents.columns import Encoder
from colonnade.agents.folds import Splits, cross_fit, splits_of
from colonnade.agents.learners import seeded
from colonnade.errors import InputError
from colonnade.estimators import machines
from colonnade.estimators.base import TableEstimator, favouring, read_classes, read_seed, read_values
from colonnade.estimators.machines import Values, Votes
from colonnade.fusion.cells import Answer, Cells, ask_widened, check_support
from colonnade.fusion.neighbours import consensus
from colonnade.scores import indicators


class _Crowd(TableEstimator):
    def __init__(
        self,
        estimators: Sequence[Any] | None,
        cv: Any,
        in_sample: bool,
        synthetic: bool,
        n_jobs: int | None,
        random_state: Any,
    ) -> None:
        self.estimators = estimators
        self.cv = cv
        self.in_sample = in_sample
        self.synthetic = synthetic
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _members(self) -> list[tuple[str, Any]]:
        return machines.named(self.estimators)

    def _relist(self, members: list[tuple[str, Any]]) -> None:
        self.estimators = members

    def _teach(self, X: Any, frame: pd.DataFrame, outcomes: np.ndarray, reader: Values | Votes) -> np.ndarray:
        """Fit the machines. Returns their outputs for the training rows, which the crowd is filled with."""
        seed, members = read_seed(self.random_state), self._checked_members(len(frame))
        splits = [] if self.in_sample else self._splits(frame, outcomes, seed)
        target = indicators(outcomes, outcomes.max() + 1) if is_classifier(self) else outcomes[:, None]
        self._reader, self._encoder = reader, Encoder.fit(frame, target)
        self._as_given = [machines.picks_columns(estimator) for _, estimator in members]
        encoded = self._encode(frame)

        def task(estimator: Any, table: Any) -> Any:
            return delayed(_machine_and_outputs)(
                reader, seeded(clone(estimator, safe=False), seed), table, outcomes, splits
            )

        pairs = zip(members, self._as_given, strict=True)
        found = Parallel(self.n_jobs)(task(e, _indexable(X) if given else encoded) for (_, e), given in pairs)
        self.estimators_ = [machine for machine, _ in found]
        self.named_estimators_ = dict(zip(dict(members), self.estimators_, strict=True))
        outputs, self._forest = np.column_stack([output for _, output in found]), None
        if self.synthetic:
            forest = seeded(machines.forest(is_classifier(self)), seed)
            extended = np.hstack([encoded, reader.features(outputs)])
            self._forest, further = _machine_and_outputs(reader, forest, extended, outcomes, splits)
            outputs = np.column_stack([outputs, further])
        return outputs

    def _outputs(self, X: Any) -> np.ndarray:
        encoded = self._encode(self._table(X))
        pairs = zip(self.estimators_, self._as_given, strict=True)
        outputs = np.column_stack(
            [self._reader.output(m, _indexable(X) if given else encoded) for m, given in pairs]
        )
        if self._forest is None:
            return outputs
        extended = np.hstack([encoded, self._reader.features(outputs)])
        return np.column_stack([outputs, self._reader.output(self._forest, extended)])

    def _encode(self, frame: pd.DataFrame) -> np.ndarray:
        # A complete table of numbers is its own encoding, and a pass by columns would dominate `predict`.
        if not any(self._text) and all(column.width == 1 for column in self._encoder.columns):
            values = frame.to_numpy()
            if not np.isnan(values).any():
                return values
        return self._encoder.encode(frame)

    def _checked_members(self, rows: int) -> list[tuple[str, Any]]:
        if self.estimators is None:
            return machines.three_families(rows, is_classifier(self))
        members = self._members()
        if not members:
            raise InputError(f"estimators must be a list of one or more, not {self.estimators!r}")
        taken = set(self.get_params(deep=False))
        for name, estimator in members:
            if name in taken or "__" in name:
                raise InputError(f"the estimator name {name!r} is taken, or holds a double underscore")
            taken.add(name)
            if isinstance(estimator, type) or not (
                hasattr(estimator, "fit") and hasattr(estimator, "predict")
            ):
                raise InputError(f"{estimator!r} is not an estimator instance with `fit` and `predict`")
            if (
                not is_classifier(self)
                and hasattr(estimator, "__sklearn_tags__")
                and is_classifier(estimator)
            ):
                raise InputError(f"{name!r} is a classifier, but CrowdRegressor needs regressors")
        return members

    def _splits(self, frame: pd.DataFrame, outcomes: np.ndarray, seed: int) -> Splits:
        rows = len(outcomes)
        if not isinstance(self.cv, Integral):
            splits = list(check_cv(self.cv, outcomes, classifier=is_classifier(self)).split(frame, outcomes))
            if sorted(row for _, held in splits for row in held) != list(range(rows)):
                raise InputError("cv must hold every row out exactly once")
            return splits
        if int(self.cv) < 2:
            raise InputError(f"cv must be at least 2, not {self.cv}; for no folds, set in_sample=True")
        # Dealing the rows out in order of outcome stratifies them, however rare a class is.
        order = np.random.default_rng(seed).permutation(rows)
        folds = order[outcomes[order].argsort(kind="stable")].argsort() % int(self.cv)
        return splits_of(folds)


class CrowdClassifier(ClassifierMixin, _Crowd):
    """The optimal crowd: a row gets the known outcomes of the rows on which all machines voted as on it.

    An empty cell pools the nearest filled ones. A tie goes to the class with most of the row's own votes,
    then to the commoner class, then to the first in `classes_`.

    Parameters
    ----------
    estimators : list of estimators, bare or as (name, estimator)
        Pure classifiers, probability machines and regressors, in any mix. By default a random forest,
        nearest neighbours and a support vector machine. Tune one as `name__key`. Machines see text and
        gaps encoded as numbers, except that one with a `ColumnTransformer` sees the table as given.
    cv : int or splitter
        The folds whose held-out votes fill the cells.
    in_sample : bool
        Fill the cells with the machines' votes on their own training rows, as the paper does.
    synthetic : bool
        Add a forest that sees the columns and every machine's vote.
    min_support : int
        Above 0, a row whose cell has fewer known outcomes sets aside the worst machines' votes until it has
        that many. Try 40 for a crowd of ten or more.
    n_jobs : int
        How many machines are fitted at once.
    random_state : int, RandomState or None
        Seeds the folds, and any machine that has no seed of its own.

    Attributes
    ----------
    estimators_, named_estimators_ : the machines, fitted to all the rows
    classes_ : the labels, as they were given
    cell_counts_ : the known outcomes of each class in each filled cell
    """

    def __init__(
        self,
        estimators: Sequence[Any] | None = None,
        *,
        cv: Any = 5,
        in_sample: bool = False,
        synthetic: bool = False,
        min_support: int = 0,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(estimators, cv, in_sample, synthetic, n_jobs, random_state)
        self.min_support = min_support

    def fit(self, X: Any, y: Any) -> Self:
        check_support(self.min_support)
        frame = self._learn_table(X)
        classes, codes = read_classes(y, frame)
        self._cells = Cells.fill(self._teach(X, frame, codes, Votes.among(classes)), codes, len(classes))
        self.classes_, self.cell_counts_ = classes, self._cells.counts
        return self

    def predict(self, X: Any) -> np.ndarray:
        decisions = self._ask(X).classes
        return self.classes_[decisions]

    def predict_proba(self, X: Any) -> np.ndarray:
        answer = self._ask(X)
        return favouring(answer.probabilities, answer.classes)

    def evidence(self, X: Any) -> pd.DataFrame:
        """For each row, the known outcomes behind it (`support`) and the `distance` to their cells."""
        answer = self._ask(X)
        columns = {"support": answer.support, "distance": answer.distance}
        return pd.DataFrame(columns, index=X.index if isinstance(X, pd.DataFrame) else None)

    def _ask(self, X: Any) -> Answer:
        votes = self._outputs(X)
        return ask_widened(self._cells, votes, self.min_support)


class CrowdRegressor(RegressorMixin, _Crowd):
    """The crowd for regression (COBRA): the mean known outcome of the rows that all machines predict alike.

    It has the parameters of `CrowdClassifier`, with regressors for machines and `epsilon` for `min_support`.

    Parameters
    ----------
    epsilon : float
        A row counts when every machine's prediction for it is this near to its prediction for the query;
        where none does, the nearest count. By default it widens for each query until it takes in a number
        of rows that is chosen by leave-one-out.

    Attributes
    ----------
    estimators_, named_estimators_ : the machines, fitted to all the rows
    """

    def __init__(
        self,
        estimators: Sequence[Any] | None = None,
        *,
        epsilon: float | None = None,
        cv: Any = 5,
        in_sample: bool = False,
        synthetic: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(estimators, cv, in_sample, synthetic, n_jobs, random_state)
        self.epsilon = epsilon

    def fit(self, X: Any, y: Any) -> Self:
        frame = self._learn_table(X)
        values = read_values(y, frame)
        self._neighbours = consensus(self._teach(X, frame, values, Values()), values[:, None], self.epsilon)
        return self

    def predict(self, X: Any) -> np.ndarray:
        points = self._outputs(X)
        return self._neighbours.predict(points)[:, 0]


def _machine_and_outputs(
    reader: Values | Votes, estimator: Any, X: Any, outcomes: np.ndarray, splits: Splits
) -> tuple[Any, np.ndarray]:
    """The machine fitted to all the rows, and each row's output: held out, or with no splits in sample."""
    machine = reader.fit(estimator, X, outcomes)
    if not splits:
        return machine, reader.output(machine, X)
    _, outputs = cross_fit(
        splits,
        lambda kept, _: reader.fit(estimator, X.take(kept, axis=0), outcomes[kept]),
        lambda fold, held: reader.output(fold, X.take(held, axis=0)),
    )
    return machine, outputs


def _indexable(X: Any) -> Any:
    return X if isinstance(X, pd.DataFrame) else np.asarray(X)
