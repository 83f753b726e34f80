import numpy as np
import pytest
from jobs import problem

from colonnade import CrowdClassifier, InputError
from colonnade.fusion.cells import Cells, ask_widened


@pytest.mark.parametrize(("classes", "least"), [(2, 1), (2, 15), (3, 6), (3, 1000)])
def test_against_a_plain_search(classes, least):
    random = np.random.default_rng(0)
    outcomes = random.integers(classes, size=300)
    wrong = random.random((300, 6)) < [0.5, 0.1, 0.7, 0.3, 0.6, 0.4]
    votes = np.where(wrong, random.integers(classes, size=(300, 6)), outcomes[:, None])
    queries = random.integers(classes, size=(80, 6))
    best_first = np.argsort(-(votes == outcomes[:, None]).sum(axis=0), kind="stable")
    answer = ask_widened(Cells.fill(votes, outcomes, classes), queries, least)
    for row, query in enumerate(queries):
        cells = [outcomes[(votes == query)[:, best_first[:kept]].all(axis=1)] for kept in range(6, 0, -1)]
        aside = next((i for i, known in enumerate(cells) if len(known) >= least), 5)
        assert (answer.distance[row], answer.support[row]) == (aside, len(cells[aside]))
        assert answer.probabilities[row] == pytest.approx(np.eye(classes)[cells[aside]].mean(axis=0))


def test_the_protocol_and_the_estimator_take_it():
    data = problem(rows=200, classes=2)
    plain, widened = (data.train("crowd", min_support=least).predict(data.testing) for least in (0, 30))
    assert plain.details["support"].min() < 30 <= widened.details["support"].min()
    X = np.random.default_rng(0).normal(size=(120, 3))
    assert CrowdClassifier(min_support=30, cv=2).fit(X, X[:, 0] > 0).evidence(X)["support"].min() >= 30
    with pytest.raises(InputError, match="min_support"):
        CrowdClassifier(min_support=-1).fit(X, X[:, 0] > 0)
