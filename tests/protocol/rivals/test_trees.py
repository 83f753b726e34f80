import numpy as np
import pandas as pd
import pytest
from jobs import Problem, problem, spent, training
from sklearn.tree import DecisionTreeRegressor

from colonnade import InputError
from colonnade.protocol.rivals.trees import VerticalTrees
from colonnade.protocol.rivals.trees_masks import Masks


def test_one_tree_is_the_tree_of_the_pooled_columns():
    task = problem(rows=250)
    trained = task.train("trees", rounds=1, depth=3, rate=1, ridge=0, leaf_rows=10)
    X, y = np.hstack(task.blocks)[:250], task.outcomes[:250]
    central = DecisionTreeRegressor(max_depth=3, min_samples_leaf=10).fit(X, y).predict(X)
    own = Problem([np.vstack([block[:250]] * 2) for block in task.blocks], np.r_[y, y], 250)
    assert y.mean() + y.std() * own.scores(trained)[:, 0] == pytest.approx(central)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_agents_that_keep_their_own_gradients_grow_the_same_trees_for_less(classes):
    task = problem(classes=classes)
    sent, own = (task.train("trees", codec="f64", rounds=4, own_gradients=flag) for flag in (False, True))
    assert task.scores(own) == pytest.approx(task.scores(sent))
    assert {entry.round for entry in training(sent) if entry.kind == "gradients"} == {2, 3, 4}
    assert spent(own) < spent(sent) / 3


def test_one_split_parts_any_set_of_categories():
    codes = np.random.default_rng(0).integers(12, size=600)
    task = Problem([pd.DataFrame({"town": [f"town {code}" for code in codes]})], codes % 2 * 1.0, 400)
    assert task.error("trees", rounds=1, depth=1, rate=1) < 0.001


@pytest.mark.parametrize("absent", [0, 0.3])
def test_each_monitored_error_is_that_of_a_run_that_ends_there(absent):
    task, settings = problem(), {"rate": 0.5, "absent": absent}
    curve = task.train("trees", rounds=3, monitor=True, **settings).result.curve
    ends = [task.train("trees", rounds=rounds, **settings).result.test_error for rounds in (1, 2, 3)]
    assert [reading.test_error for reading in curve] == pytest.approx(ends)


def test_without_an_agent_rows_go_both_ways():
    task = problem()
    trained, y = task.train("trees", rounds=8), task.outcomes
    guesses = y[:300].mean() + y[:300].std() * task.scores(trained, without=[2])[:, 0]
    assert trained.result.test_error < np.square(guesses - y[300:]).mean() < 0.4 * task.guess


def test_it_stops_when_held_out_rows_gain_no_more():
    result = problem(agents=2, rows=600, noise=3).train("trees", rate=0.5, patience=3).result
    assert result.status == "converged" and result.facts["trees"] == result.rounds - 3


@pytest.mark.parametrize("labels_at", ["all", "fusion"])
def test_a_budget_buys_several_trees_and_is_not_passed(labels_at):
    task = problem(rows=2000)
    trained = task.train("trees", codec="q2", budget=5000, labels_at=labels_at)
    assert 3500 < spent(trained) <= 5000 and trained.result.status == "budget"
    assert trained.result.rounds >= 4 and trained.result.test_error < 0.3 * task.guess


@pytest.mark.parametrize("share", [0, 0.01, 0.1, 0.3, 0.5, 0.95, 1])
def test_masks_arrive_whole_in_about_their_entropy(share):
    random = np.random.default_rng(0)
    for lengths in ((1,), (3, 1, 8), (40, 9, 200), (9000, 1, 3000)):
        codec, values = Masks(lengths), (random.random(sum(lengths)) < share).astype(float)
        data = codec.encode(values)
        assert np.array_equal(codec.decode(data), values) and len(data) <= codec.size(len(values))
    entropy = -sum(p * np.log2(p) for p in (values.mean(), 1 - values.mean()) if p)
    assert len(data) <= 1.05 * entropy * len(values) / 8 + 6


def test_it_grows_as_many_trees_as_keep_gaining():
    result = problem(agents=2, rows=500, noise=0).train("trees", depth=1, rate=0.5, bins=16).result
    assert result.status == "converged" and result.facts["trees"] > 100


def test_a_budget_of_bits_is_refused_with_what_to_use():
    with pytest.raises(InputError, match=r"cannot be held to --predict-bits.*frugal"):
        problem().train("trees", predict_bits=16)


def test_a_bad_setting_is_named():
    with pytest.raises(InputError, match="'depth' of trees must be 1 to 12"):
        VerticalTrees(depth=0)
