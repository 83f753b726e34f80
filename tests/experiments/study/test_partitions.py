"""Sharing columns out. The scores here are worked out apart from the search's own."""

import itertools

import numpy as np
import pandas as pd
import pytest

from colonnade.errors import InputError
from colonnade.experiments.study.partitions import parse_partition, share_out


def clustered(columns, clusters, rows=300):
    random = np.random.default_rng(0)
    causes = random.normal(size=(rows, clusters))[:, random.permutation(columns) % clusters]
    return pd.DataFrame(causes + random.uniform(0.2, 1, columns) * random.normal(size=(rows, columns)))


def shared(text, frame, agents, seed=0):
    return share_out(parse_partition(text), frame.shape[1], agents, seed, lambda: frame)


def score(matrix, groups):
    def spread(one, other):
        values = np.linalg.svd(matrix[np.ix_(one, other)], compute_uv=False)
        return values.std(ddof=1) / np.sqrt(len(values))

    return np.mean(
        [spread(one, other) - spread(one, one) for one, other in itertools.permutations(groups, 2)]
    )


@pytest.mark.parametrize("text", ["blocks", "random", "importance:1e-9", "importance:5", "correlation:0.5"])
@pytest.mark.parametrize(("columns", "agents"), [(1, 1), (2, 2), (4, 3)])
def test_every_column_has_one_agent_and_every_agent_a_column(text, columns, agents):
    frame = pd.DataFrame({"a": [1.0, 2, np.nan, 4], "b": ["x", None, "y", "x"], "c": 1.0, "d": np.nan})
    groups = shared(text, frame.iloc[:, :columns], agents)
    assert len(groups) == agents and all(groups)
    assert sorted(itertools.chain(*groups)) == list(range(columns))


@pytest.mark.parametrize("text", ["random", "importance:1", "correlation:0.5"])
def test_each_seed_has_its_own_draw(text):
    frame = clustered(9, 3)
    assert shared(text, frame, 3, 1) == shared(text, frame, 3, 1) != shared(text, frame, 3, 2)


def test_a_small_a_makes_one_agent_dominant():
    frame = pd.DataFrame(columns=range(100))
    largest = [
        np.mean([max(map(len, shared(f"importance:{a}", frame, 4, seed))) for seed in range(30)])
        for a in (0.01, 0.3, 3, 1000)
    ]
    assert largest == sorted(largest, reverse=True) and largest[0] > 90 and largest[-1] < 33


def test_the_score_goes_with_b_from_the_least_of_all_partitions_to_the_greatest():
    frame = clustered(10, 2)
    matrix, columns = frame.corr("spearman").to_numpy(), set(range(10))
    every = [score(matrix, [own, list(columns - set(own))]) for own in itertools.combinations(columns, 5)]
    for b in (0, 0.3, 0.7, 1):
        aim, found = min(every) + b * np.ptp(every), score(matrix, shared(f"correlation:{b}", frame, 2))
        assert abs(found - aim) <= np.abs(np.subtract(every, aim)).min() + 0.05 * np.ptp(every)


def test_the_score_is_linear_in_b_on_a_wide_table():
    frame = clustered(26, 4)
    matrix = frame.corr("spearman").to_numpy()
    found = [shared(f"correlation:{b}", frame, 4) for b in (0, 0.4, 1)]
    least, between, greatest = (score(matrix, groups) for groups in found)
    assert all(sorted(map(len, groups)) == [6, 6, 7, 7] for groups in found)
    assert (between - least) / (greatest - least) == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize(
    "text", ["randm", "random:1", "importance", "importance:0", "importance:nan", "correlation:1.1", ""]
)
def test_a_bad_partition_is_refused(text):
    with pytest.raises(InputError, match="correlation:B with B from 0 to 1"):
        parse_partition(text)
