from dataclasses import fields
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade.fusion import cells as module
from colonnade.fusion.cells import Cells


def assert_plain(cells, votes, outcomes, queries):
    """Compare with the rules, applied one query at a time."""
    answer = cells.ask(queries)
    overall = np.bincount(outcomes, minlength=cells.classes)
    for i, query in enumerate(queries):
        apart = (votes != query).sum(axis=1)
        counts = np.bincount(outcomes[apart == apart.min()], minlength=cells.classes)
        winner = max(np.flatnonzero(counts), key=lambda c: (counts[c], (query == c).sum(), overall[c], -c))
        assert (answer.classes[i], answer.support[i], answer.distance[i]) == (
            winner,
            counts.sum(),
            apart.min(),
        )
        np.testing.assert_array_equal(answer.probabilities[i], counts / counts.sum())


def sample(rng, rows, machines, classes, noise):
    outcomes = rng.integers(classes, size=rows)
    wrong = rng.random((rows, machines)) < noise
    return np.where(wrong, rng.integers(classes, size=wrong.shape), outcomes[:, None]), outcomes


def test_the_papers_example():
    votes = np.array([[0, 1]] * 4 + [[0, 0]] * 3 + [[1, 1]] * 2 + [[1, 0]] * 2)
    outcomes = np.array([0, 0, 0, 1, 0, 0, 1, 1, 1, 0, 0])
    answer = Cells.fill(votes, outcomes, 2).ask([[0, 1]])
    assert answer.probabilities.tolist() == [[3 / 4, 1 / 4]]
    assert (answer.classes[0], answer.support[0], answer.distance[0]) == (0, 4, 0)

    emptied = Cells.fill(votes[4:], outcomes[4:], 2).ask([[0, 1]])
    assert emptied.probabilities.tolist() == [[2 / 5, 3 / 5]]
    assert (emptied.classes[0], emptied.support[0], emptied.distance[0]) == (1, 5, 1)


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(
    seed=st.integers(0, 1000),
    rows=st.integers(1, 80),
    machines=st.sampled_from([0, 1, 2, 3, 5, 8, 22, 64, 65, 300]),
    classes=st.sampled_from([1, 2, 3, 4, 5, 1000]),
    noise=st.sampled_from([0.02, 0.3, 1]),
)
def test_any_crowd_follows_the_rules(seed, rows, machines, classes, noise):
    rng = np.random.default_rng(seed)
    votes, outcomes = sample(rng, rows, machines, classes, noise)
    queries = sample(rng, 15, machines, classes, noise)[0]
    cells = Cells.fill(votes, outcomes, classes)
    assert_plain(cells, votes, outcomes, queries)
    mask = rng.random(machines) < 0.6
    assert_plain(cells.among(mask), votes[:, mask], outcomes, queries[:, mask])


@pytest.mark.parametrize(
    ("machines", "classes", "noise"), [(9, 2, 0.4), (5, 3, 0.5), (70, 2, 0.03), (8, 5, 0.3)]
)
def test_probes_follow_the_rules(machines, classes, noise):
    rng = np.random.default_rng(0)
    votes, outcomes = sample(rng, 200, machines, classes, noise)
    with patch.multiple(module, SWEEP=0, PROBE=0.02, BLOCK=500):
        assert_plain(
            Cells.fill(votes, outcomes, classes),
            votes,
            outcomes,
            sample(rng, 60, machines, classes, noise)[0],
        )


@pytest.mark.parametrize(("machines", "classes"), [(10, 2), (6, 3)])
def test_an_answer_does_not_depend_on_its_batch(machines, classes):
    rng = np.random.default_rng(1)
    cells = Cells.fill(*sample(rng, 1000, machines, classes, 0.4), classes)
    queries = rng.integers(classes, size=(4000, machines))
    with patch.object(Cells, "_sweep", autospec=True, side_effect=Cells._sweep) as sweep:
        together = cells.ask(queries)
        alone = [cells.ask(query[None]) for query in queries[:150]]
    assert sweep.call_count == 1  # So two different searches are being compared.
    for field in fields(together):
        each = np.concatenate([getattr(answer, field.name) for answer in alone])
        np.testing.assert_array_equal(getattr(together, field.name)[:150], each)


def test_ties_go_to_own_votes_then_the_commoner_class_then_the_lowest():
    votes = [[1, 1, 0]] * 2 + [[0, 1, 2]] * 2 + [[2, 2, 2]] * 2 + [[0, 0, 0]] * 2
    cells = Cells.fill(votes, [0, 1, 1, 2, 0, 1, 2, 2], 3)
    assert cells.counts.sum(axis=0).tolist() == [2, 3, 3]
    assert cells.ask([[1, 1, 0], [2, 2, 2], [0, 1, 2]]).classes.tolist() == [1, 1, 1]
    assert Cells.fill([[0], [0], [1]], [0, 1, 1], 2).ask([[0]]).classes.tolist() == [0]


def test_distance_counts_machines_and_not_bits():
    answer = Cells.fill([[7, 0], [1, 1]], [5, 6], 8).ask([[0, 0]])
    assert (answer.classes[0], answer.distance[0]) == (5, 1)


def test_patterns_name_the_counts_and_the_fields_are_the_whole_state():
    votes, outcomes = sample(np.random.default_rng(2), 50, 70, 3, 0.02)
    filled = Cells.fill(votes.astype(np.uint8), outcomes.astype(np.uint8), 3)
    cells = Cells(**{field.name: getattr(filled, field.name) for field in fields(filled)})
    for pattern, counts in zip(cells.patterns(), cells.counts, strict=True):
        assert counts.tolist() == np.bincount(outcomes[(votes == pattern).all(axis=1)], minlength=3).tolist()
    assert cells.among(np.zeros(70, bool)).counts.tolist() == [np.bincount(outcomes).tolist()]
    assert cells.ask(votes[:0]).probabilities.shape == (0, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Cells.fill([[2]], [0], 2), "votes must be integers"),
        (lambda: Cells.fill([[0.5]], [0], 2), "votes must be integers"),
        (lambda: Cells.fill([[0]], [-1], 2), "outcomes must be integers"),
        (lambda: Cells.fill([0], [0], 2), "2-dimensional"),
        (lambda: Cells.fill([[0]], [0, 1], 2), "2 outcomes"),
        (lambda: Cells.fill([[0]], [0], 0), "positive"),
        (lambda: Cells.fill(np.zeros((0, 2), int), [], 2), "at least one"),
        (lambda: Cells.fill([[0]], [0], 2).ask([[0, 1]]), "1 machines"),
        (lambda: Cells.fill([[0]], [0], 2).among([0]), "mask"),
    ],
)
def test_malformed_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
