"""The opposite of the invariances: every protocol must leave alone sound data that looks like a fault."""

import math

import numpy as np
import pandas as pd
import pytest

from colonnade import ColonnadeClassifier, ColonnadeRegressor, open_run, save_run
from colonnade.protocol.session.registry import NAMES, make_protocol

TRAINING, LATER, MOST_HARM = 600, 150, 1.02
BRIEF = {"splitnet": {"rounds": 6, "local_steps": 5}, "trees": {"rounds": 8, "depth": 3}}
QUICK = ("icoa", "frugal", "graded-crowd")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def rare_events(random, X, later):
    """One agent alone sees them, and the later ones are larger."""
    X["a"] += np.where(later, 70, 30) * (np.arange(len(X)) % 60 == 7)
    return 0


def bursts(random, X, later):
    """These last, and training had none."""
    X["a"] += 12 * later * (np.arange(len(X)) % 75 < 15)
    return 0


def heavy_tails(random, X, later):
    X["a"] += np.exp(1.8 * random.normal(size=len(X)))
    return 0


def rightly_constant(random, X, later):
    """The months of training are shuffled, and the later rows are of one."""
    X["month"] = np.where(later, 12, random.integers(1, 13, len(X)))
    return X["month"] / 2


def shift_that_all_see(random, X, later):
    X[["a", "b", "c", "d"]] += 12.0 * (np.arange(len(X)) >= TRAINING + 30)[:, None]
    return 0


TRAITS = (rare_events, bursts, heavy_tails, rightly_constant, shift_that_all_see)


def draw(trait, shared, classes, seed):
    """With `shared` the agents see much the same, so that each can be held against the others."""
    random, later = np.random.default_rng(seed), np.arange(TRAINING + LATER) >= TRAINING
    common, own = random.normal(size=(len(later), 1)), random.normal(size=(len(later), 4))
    X = pd.DataFrame(common + 0.3 * own if shared else own, columns=list("abcd"))
    y = trait(random, X, later) + X[list("abcd")].sum(axis=1) + random.normal(0, 0.5, len(X))
    y = (y > y[~later].quantile(0.7)).astype(int) if classes else y
    return X[~later], y[~later], X[later], y[later]


def trained(name, X, y, classes):
    estimator = ColonnadeClassifier if classes else ColonnadeRegressor
    agents = [list(X.columns.difference(list("bcd"))), ["b"], ["c"], ["d"]]
    return estimator(agents, "linear", protocol=make_protocol(name, BRIEF.get(name, {"rounds": 3}))).fit(X, y)


def squared_error(answers, y):
    return np.square(np.asarray(answers.get("probability_1", answers["prediction"])) - y.to_numpy()).mean()


def cases(traits):
    for name in NAMES:
        tasks = make_protocol(name, {}).tasks
        for trait in traits:
            for classes in (False, True) if "regression" in tasks else (True,):
                for shared, seed in ((True, 0), (False, 0), (True, 1)):
                    quick = name in QUICK and shared and not seed and not (classes and "regression" in tasks)
                    yield pytest.param(
                        name,
                        (trait, shared, classes, seed),
                        id=f"{name}-{trait.__name__}-{shared}-{classes}-{seed}",
                        marks=() if quick else pytest.mark.exhaustive,
                    )


@pytest.mark.parametrize(("name", "table"), list(cases(TRAITS)))
def test_a_default_stream_is_as_accurate_as_the_batch(name, table, tmp_path):
    X, y, new, truth = draw(*table)
    save_run(trained(name, X, y, table[2]), tmp_path / "run")
    run = open_run(tmp_path / "run")
    with run.stream() as stream:
        answers = pd.DataFrame([stream.predict(row) for row in new.to_dict("records")])
    assert squared_error(answers, truth) <= MOST_HARM * squared_error(run.predict(new), truth) + 1e-6


@pytest.mark.parametrize(("name", "table"), list(cases((rare_events, heavy_tails, shift_that_all_see))))
def test_the_handling_of_outliers_costs_next_to_nothing(name, table, monkeypatch):
    X, y, new, truth = draw(*table)

    def error():
        model = trained(name, X, y, table[2])
        said = np.asarray(model.predict_proba(new))[:, 1] if table[2] else model.predict(new)
        return squared_error({"prediction": said}, truth)

    handled = error()
    for setting in ("GAP", "REACH"):  # no setting turns it off
        monkeypatch.setattr(f"colonnade.agents.columns.{setting}", math.inf)
    assert handled <= MOST_HARM * error() + 1e-6
