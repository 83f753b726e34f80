import asyncio
import datetime
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import colonnade
from colonnade import ColonnadeClassifier, ColonnadeRegressor, CrowdClassifier, CrowdRegressor, InputError
from colonnade.protocol.icoa import Icoa

REGRESSORS = [
    ColonnadeRegressor(2, "linear", rounds=3),
    CrowdRegressor([Ridge(), ("tree", DecisionTreeRegressor(max_depth=4))], cv=2),
]
CLASSIFIERS = [
    ColonnadeClassifier(learner="tree", protocol="crowd"),
    CrowdClassifier([LinearSVC(), ("tree", DecisionTreeClassifier(max_depth=4)), Ridge()], cv=2),
]


def name(estimator):
    return type(estimator).__name__


def table(rows=200, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.normal(size=(rows, 2)), columns=["age", "income"], index=np.arange(rows)[::-1])
    X["town"], X["zone"] = (
        random.choice(["Ayr", "Bath", "Cork"], rows),
        pd.Categorical(random.choice(3, rows)),
    )
    y = X.age + 0.5 * X.income + 3 * (X.town == "Bath")
    X.loc[X.index[::25], ["income", "town"]] = np.nan
    return X, y


def task(estimator, y):
    return y if name(estimator).endswith("Regressor") else (y > 1.5).map({True: "yes", False: "no"})


class Column(ClassifierMixin, BaseEstimator):
    """Votes as one column says."""

    def __init__(self, position):
        self.position = position

    def fit(self, X, y):
        return self

    def predict(self, X):
        return X[:, self.position].astype(int)


def test_the_public_names_cost_nothing_until_used():
    script = "import sys, colonnade; assert 'numpy' not in sys.modules; colonnade.fusion.minimax_weights"
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0
    assert all(getattr(colonnade, public) is not None for public in colonnade.__all__)
    assert set(colonnade.__all__) <= set(dir(colonnade)) and not hasattr(colonnade, "Icoa")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        ColonnadeRegressor(learner="linear", protocol="stacking"),
        CrowdRegressor([Ridge()], cv=2),
        ColonnadeClassifier(learner="linear"),
        CrowdClassifier([Ridge(), DecisionTreeClassifier(max_depth=4)], cv=2),
    ],
    ids=name,
)
def test_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 40
    assert [
        (r["check_name"], r["exception"]) for r in results if r["status"] not in ("passed", "skipped")
    ] == []


@pytest.mark.parametrize("kind", [ColonnadeRegressor, ColonnadeClassifier, CrowdClassifier, CrowdRegressor])
def test_the_defaults_learn_a_table_with_text_and_gaps(kind):
    (X, y), (later, known), estimator = table(120), table(seed=1), kind()
    if "cv" in estimator.get_params():
        estimator.set_params(cv=2)
    X, later = X.iloc[:, [0, 2]], later.iloc[:, [0, 2]].copy()
    later.iloc[1] = np.nan, "Derry"
    assert estimator.fit(X, task(estimator, y)).score(later, task(estimator, known)) > 0.65


@pytest.mark.parametrize("estimator", REGRESSORS + CLASSIFIERS, ids=name)
def test_it_survives_pickle_a_pipeline_and_a_running_event_loop(estimator):
    X, y = table()

    async def cell():
        pipeline = make_pipeline(FunctionTransformer(), clone(estimator)).fit(X, task(estimator, y))
        return pickle.loads(pickle.dumps(pipeline)).predict(X)

    assert asyncio.run(cell()).tolist() == clone(estimator).fit(X, task(estimator, y)).predict(X).tolist()


@pytest.mark.parametrize("estimator", REGRESSORS + CLASSIFIERS, ids=name)
def test_a_batchs_dtypes_change_no_answer(estimator):
    X, y = table()
    X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(200), "D")
    y = y + 2 * (X.zone == 1)
    fitted = clone(estimator).fit(X, task(estimator, y))
    retyped = X.astype({"zone": float, "town": "category", "income": "Float64", "age": object})
    assert fitted.predict(retyped).tolist() == fitted.predict(X).tolist()
    assert fitted.predict(X[:1].assign(income=None, town=np.nan)).tolist() == fitted.predict(X[:1]).tolist()


def test_an_array_of_objects_is_read_like_the_frame():
    X, y = table()
    X = X.drop(columns="zone")
    expected = clone(REGRESSORS[0]).fit(X, y).predict(X)
    assert clone(REGRESSORS[0]).fit(X.to_numpy(), y).predict(X.to_numpy()).tolist() == expected.tolist()


def test_doubtful_columns_are_named():
    (X, y), estimator = table(), clone(REGRESSORS[0])
    with pytest.raises(InputError, match="'age' holds infinite"):
        estimator.fit(X.assign(age=np.inf), y)
    with pytest.raises(InputError, match=r"'age' holds numbers, but also text.*'\?'"):
        estimator.fit(X.assign(age=["?", *X.age[1:]]), y)
    with pytest.warns(UserWarning, match="'age' is text, though most of it reads as numbers"):
        estimator.fit(X.assign(age=["?", *map(str, X.age[1:])]), y)
    with pytest.raises(ValueError, match="feature names"):
        estimator.predict(X.iloc[:, ::-1])


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=name)
@pytest.mark.parametrize(
    "labels",
    [
        ["b", "a", "c"],
        [True, False],
        [4, 2],
        [0.5, 1.5],
        ["low", 2],
        [(1, 2), (0, 1)],
        [datetime.date(2020, 1, 2), datetime.date(2020, 1, 1)],
    ],
    ids=str,
)
def test_labels_come_back_as_they_were_given(estimator, labels):
    codes = np.arange(60) % len(labels)
    X, y = np.eye(3)[codes], pd.Series([labels[code] for code in codes])
    fitted = clone(estimator).fit(X, y)
    assert [(type(v), v) for v in fitted.predict(X).tolist()] == [(type(v), v) for v in y.tolist()]
    assert fitted.classes_[fitted.predict_proba(X).argmax(axis=1)].tolist() == y.tolist()


@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=name)
def test_one_class_and_missing_labels_are_refused_but_a_rare_class_is_not(estimator):
    X = table(30)[0]
    for y, message in [(["a"] * 30, "only one class"), (["a", "b", None] * 10, "missing")]:
        with pytest.raises(InputError, match=message):
            clone(estimator).fit(X, y)
    assert clone(estimator).fit(X, ["a"] * 29 + ["b"]).predict_proba(X).shape == (30, 2)


@pytest.mark.parametrize(
    ("estimator", "key", "values"),
    [
        (ColonnadeRegressor(2, Ridge(), protocol="averaging"), "learner__alpha", [1e6, 1]),
        (ColonnadeRegressor(learner=["linear", Ridge()], protocol="refit"), "agent2__alpha", [1e6, 1]),
        (ColonnadeRegressor(learner=["linear", "tree"], protocol="refit"), "agent2", [Ridge(1e6), "linear"]),
        (ColonnadeRegressor(2, "linear"), "protocol", ["solo", Icoa(rounds=3)]),
        (CrowdRegressor([DecisionTreeRegressor()]), "decisiontreeregressor__max_depth", [1, 5]),
        (CrowdRegressor([("one", Ridge())]), "one", [DecisionTreeRegressor(max_depth=1), Ridge()]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_grid_search_reaches_every_member(estimator, key, values):
    before = repr(estimator)
    search = GridSearchCV(estimator, {key: values}, cv=2, error_score="raise").fit(*table())
    assert search.best_index_ == 1 and repr(estimator) == before


def test_column_groups_by_count_name_or_position():
    X, y = table()
    assert ColonnadeRegressor(3, "linear").fit(X, y).agents_ == [[0, 1], [2], [3]]
    overlapping = ColonnadeRegressor([X.columns[:2], ["age", -2]], "linear").fit(X, y)
    assert overlapping.agents_ == [[0, 1], [0, 2]] and overlapping.score(X, y) > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agents": 5}, r"more agents \(5\) than feature columns \(4\)"),
        ({"agents": [["agee"]]}, "did you mean 'age'"),
        ({"agents": [[4]]}, "no position"),
        ({"agents": ["age", "town"]}, "a list of columns for each agent"),
        ({"agents": [[0], []]}, "a list of columns for each agent"),
        ({"agents": 3, "learner": ["linear", "tree"]}, "2 learners for 3 agents"),
        ({"learner": LogisticRegression()}, "is a classifier"),
        ({"learner": Ridge}, "instance"),
        ({"protocol": Ridge()}, "protocol must be"),
        ({"protocol": Icoa(rounds=-1)}, "rounds must be at least 1"),
        ({"settings": {"tolerence": 0}}, "did you mean 'tolerance'"),
        ({"codec": "q9"}, "unknown codec"),
        ({"budget": 10}, "least that would do"),
    ],
)
def test_bad_parameters_are_explained(settings, message):
    with pytest.raises(InputError, match=message):
        ColonnadeRegressor(**{"learner": "linear"} | settings).fit(*table())


def test_settings_reach_the_protocol_and_the_ledger_shows_it():
    X, y = table()
    given = Icoa(alpha=2, rounds=3, tolerance=0)
    by_object = ColonnadeRegressor(2, "linear", protocol=given, alpha=4, codec="f16").fit(X, y)
    by_name = ColonnadeRegressor(2, "linear", alpha=4, rounds=3, settings={"tolerance": 0}, codec="f16").fit(
        X, y
    )
    assert list(by_object.ledger_) == list(by_name.ledger_) and given.alpha == 2
    residuals = pd.DataFrame(by_name.ledger_).query("kind == 'residual'")
    assert set(residuals.bytes / residuals.messages) == {6 + 2 * 50}
    assert (by_name.status_, by_name.rounds_, by_name.weights_.shape) == ("max_rounds", 3, (2,))
    short = by_name.set_params(budget="1kB").fit(X, y)
    assert short.status_ == "budget" and short.ledger_.bytes["train"] <= 1000


def test_alpha_is_not_a_penalty():
    with pytest.warns(UserWarning, match="compression rate"):
        ColonnadeRegressor(2, "linear", alpha=0.01).fit(*table())


def test_only_the_crowd_has_evidence():
    X, y = table()
    evidence = clone(CLASSIFIERS[0]).fit(X, y > 1).evidence(X)
    assert evidence.index.equals(X.index) and evidence.support.min() >= 1 and evidence.distance.min() == 0
    with pytest.raises(InputError, match="only the protocol crowd"):
        ColonnadeClassifier(2, "linear", protocol="averaging").fit(X, y > 1).evidence(X)


def test_the_papers_example_an_empty_cell_and_a_tie():
    X = np.array([[0, 1]] * 4 + [[0, 0]] * 3 + [[1, 1]] * 2)
    crowd = CrowdClassifier([Column(0), Column(1)], in_sample=True).fit(X, [0, 0, 0, 1, 0, 0, 0, 0, 1])
    queries = [[0, 1], [1, 0], [1, 1]]
    np.testing.assert_allclose(crowd.predict_proba(queries), [[3 / 4, 1 / 4], [4 / 5, 1 / 5], [1 / 2, 1 / 2]])
    assert crowd.evidence(queries).to_dict("list") == {"support": [4, 5, 2], "distance": [0, 1, 0]}
    assert (
        crowd.predict(queries).tolist() == crowd.predict_proba(queries).argmax(axis=1).tolist() == [0, 0, 1]
    )
    assert list(crowd.named_estimators_) == ["column-1", "column-2"]


def test_cells_are_filled_out_of_fold_unless_asked():
    X, y = np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) % 2
    memorizer = [KNeighborsClassifier(1)]
    assert CrowdClassifier(memorizer, in_sample=True).fit(X, y).cell_counts_.tolist() == [[100, 0], [0, 100]]
    for cv in (5, KFold(4)):
        assert CrowdClassifier(memorizer, cv=cv).fit(X, y).cell_counts_.min() > 30


def test_a_regressor_votes_at_one_half():
    X, y = np.arange(10.0)[:, None], np.repeat(["no", "yes"], 5)
    crowd = CrowdClassifier([LinearRegression()], in_sample=True).fit(X, y)
    assert crowd.predict([[-50], [4.4], [4.6], [50]]).tolist() == ["no", "no", "yes", "yes"]


@pytest.mark.parametrize(("kind", "machine"), [(CrowdClassifier, LinearSVC()), (CrowdRegressor, Ridge())])
def test_the_synthetic_forest_finds_what_the_machines_miss(kind, machine):
    X = np.random.default_rng(0).normal(size=(400, 2))
    y = (np.abs(X[:, 0]) > 0.7).astype(int)
    crowds = (kind([machine], cv=2, synthetic=s).fit(X[:200], y[:200]) for s in (False, True))
    plain, synthetic = (crowd.score(X[200:], y[200:]) for crowd in crowds)
    assert synthetic > 0.85 > plain


def test_machines_may_pick_columns_and_weigh_classes_by_name():
    X, y = table()
    picker = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["town"]), ("passthrough", ["age"])),
        LogisticRegression(class_weight={"yes": 2, "no": 1}),
    )
    crowd = CrowdClassifier([picker, ColonnadeClassifier([["age"], ["town"]], "tree")], cv=2)
    assert crowd.fit(X, task(crowd, y)).score(X, task(crowd, y)) > 0.85


def test_epsilon_sets_which_rows_count():
    X = np.arange(10.0)[:, None]
    crowd = CrowdRegressor([LinearRegression()], epsilon=2.2, in_sample=True).fit(X, X[:, 0])
    np.testing.assert_allclose(crowd.predict([[0], [5], [100]]), [1, 5, 9])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimators": []}, "one or more"),
        ({"estimators": [Ridge]}, "not an estimator instance"),
        ({"estimators": [("a", Ridge()), ("a", Ridge())]}, "is taken"),
        ({"estimators": [LinearSVC()]}, "needs regressors"),
        ({"cv": 1}, "in_sample=True"),
        ({"cv": ShuffleSplit(random_state=0)}, "exactly once"),
    ],
)
def test_a_bad_crowd_is_explained(settings, message):
    with pytest.raises(InputError, match=message):
        CrowdRegressor(**settings).fit(*table())
