"""The protocols against the papers' figures and one another, over five seeds."""

import math
from functools import cache
from statistics import mean

import numpy as np
import pandas as pd
import pytest
from conftest import DATA

from colonnade.experiments.benchmark import studies
from colonnade.experiments.run.training import train
from colonnade.experiments.study.resolve import open_study

pytestmark = pytest.mark.exhaustive

REGRESSION = ["california_housing", "concrete", "power_plant", "abalone", "wine_quality_white"]
AGENTS = {"credit_default": 2, "rare_class": 2, "sum_of_40": 40, "sum_of_200": 200}
CROWD = {"learner": "poly4", "alpha": 10, "combiner": "crowd"}


def made_up(table):
    """Normal columns, and the target `y`."""
    random = np.random.default_rng(0)
    if table.startswith("sum_of_"):
        X = random.normal(size=(2000, AGENTS[table]))
        y = X.sum(axis=1) / math.sqrt(X.shape[1]) + 0.3 * random.normal(size=len(X))
    elif table == "skewed":
        X = random.normal(size=(2000, 4))
        y = np.exp(X.sum(axis=1) / 2 + 0.7 * random.normal(size=len(X)))
    elif table == "rare_class":  # about one row in twenty
        X = random.normal(size=(5000, 4))
        y = (0.6 * X.sum(axis=1) + random.logistic(size=len(X)) > 3.5).astype(int)
    else:
        y = random.integers(30, size=3000)
        X = random.normal(size=(30, 12))[y] + 0.7 * random.normal(size=(len(y), 12))
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A summary for each seed."""

    @cache
    def summaries(table, **settings):
        source, keys = table, {"agents": 5 if table.startswith("friedman") else AGENTS.get(table, 4)}
        if public := studies.tables().get(table):
            if not public.file(DATA).exists():
                pytest.skip("the public tables are not beside the checkout")
            section = public.section(DATA)
            source, keys = section["table"], {} if public.prefix else keys
            keys |= {key: section[key] for key in ("target", "task", "drop", "agent") if key in section}
        elif not table.startswith("friedman"):
            made_up(table).to_csv(source := tmp_path_factory.mktemp("table") / "table.csv", index=False)
            keys |= {"target": "y", "task": "classification" if "class" in table else "regression"}
        study = open_study(str(source)).override(keys | settings | {"monitor": False})
        return [train(study.override({"seed": seed})) for seed in range(5)]

    return summaries


def error(summaries):
    return mean(summary["test_error"] for summary in summaries)


@pytest.mark.parametrize(
    ("number", "settings", "most"),
    [
        *((n, {"learner": "tree"}, most) for n, most in enumerate((0.0047, 0.0095, 0.0086), 1)),
        *(
            (1, {"learner": "poly4", "alpha": alpha}, most)
            for alpha, most in ((10, 0.0045), (50, 0.0052), (200, 0.0077), (800, 0.0098))
        ),
        *((n, CROWD, most) for n, most in enumerate((0.0019, 0.0005, 0.0025), 1)),
        (1, {"protocol": "frugal", "learner": "spline", "budget": "5kB"}, 0.0004),
    ],
    ids=str,
)
def test_the_worst_seed_on_a_friedman_problem(runs, number, settings, most):
    assert max(summary["test_error"] for summary in runs(f"friedman{number}", **settings)) <= most


@pytest.mark.parametrize(
    ("table", "ours", "rival", "most"),
    [
        ("california_housing", {"protocol": "icoa", "alpha": 10}, {"protocol": "solo"}, 0.85),
        *((table, {"protocol": "icoa"}, {"protocol": "solo"}, 1) for table in [*REGRESSION, "beijing_air"]),
        *((table, CROWD, CROWD | {"combiner": "weights"}, 1.02) for table in REGRESSION),
        ("spambase", {"protocol": "crowd"}, {"protocol": "solo"}, 1),
        *(
            (table, {"protocol": name, "learner": "linear"}, {"protocol": "boost", "learner": "linear"}, 1.1)
            for table in ("sum_of_40", "sum_of_200")
            for name in ("icoa", "frugal")
        ),
        *(("skewed", {"codec": codec}, {"codec": "f32"}, 1.1) for codec in ("q1", "q2", "q3")),
    ],
    ids=str,
)
def test_the_error_beside_a_rivals(runs, table, ours, rival, most):
    assert error(runs(table, **ours)) <= most * error(runs(table, **rival))


@pytest.mark.parametrize("protocol", ["icoa", "frugal"])
def test_twelve_stations_do_better_on_later_rows_than_the_best_one(shared_table, protocol):
    keys = {
        "target": "pm25_in_6h",
        "drop": ["time"],
        "split": "time:time",
        "agents": 12,
        "protocol": protocol,
    }
    summary = train(open_study(str(shared_table("beijing_air"))).override(keys))
    assert summary["test_error"] <= summary["best_agent"]["test_error"]


def test_a_vote_takes_one_bit_with_its_headers(runs):
    for summary in runs("spambase", protocol="crowd"):
        assert 8 * summary["bytes"]["train"] <= 1.02 * 4 * summary["rows"]["train"]


@pytest.mark.parametrize(
    "table", ["rare_class", "thirty_classes", "credit_default", "adult", "churn", "satellite", "digit_views"]
)
def test_the_default_classifier_matches_stacking_for_a_quarter_of_its_bytes(runs, table):
    both = [runs(table, protocol=name) for name in ("graded-crowd", "stacking")]
    if len(both[0][0]["classes"]) > 2:
        ours, theirs = map(error, both)
        noise = math.sqrt(theirs * (1 - theirs) / both[0][0]["rows"]["test"])
        assert ours <= max(1.1 * theirs, theirs + noise)
    else:
        ours, theirs = (mean(summary["metrics"]["auc"] for summary in each) for each in both)
        assert theirs - ours <= 0.01
    ours, theirs = (mean(summary["cost"] for summary in each) for each in both)
    assert ours <= 0.25 * theirs
