"""What the estimators share with the command line: parties, weights, groups, thresholds and privacy."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from samples import COLUMNS, houses
from sklearn.metrics import log_loss, mean_absolute_error, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import estimator_checks

from colonnade import (
    ColonnadeClassifier,
    ColonnadeRegressor,
    InputError,
    Protocol,
    WeightedSum,
    open_run,
    save_run,
)

AGENTS = {name: columns for name, columns in COLUMNS.items() if name != "labels"}
TABLE = houses().set_index("id")
X, PRICE = TABLE.drop(columns="price"), TABLE["price"]
QUICK = {"learner": "linear", "protocol": "stacking"}


def parties(table=X):
    return {
        name: table[columns].sample(frac=1, random_state=ord(name[0])) for name, columns in AGENTS.items()
    }


def test_parties_are_lined_up_by_id():
    joined = ColonnadeRegressor(AGENTS, **QUICK).fit(X, PRICE)
    apart = ColonnadeRegressor(**QUICK).fit(parties(), PRICE)
    assert apart.agent_names_ == joined.agent_names_ == ["bank", "shop", "town"]
    for said in (apart.predict(parties())[X.index], joined.predict(parties())[X.index], apart.predict(TABLE)):
        assert np.asarray(said) == pytest.approx(joined.predict(X))
    assert apart.score(parties(), PRICE[::-1]) == pytest.approx(joined.score(X, PRICE))


def test_a_key_may_have_several_columns(tmp_path):
    keys = pd.DataFrame({"store": np.arange(len(X)) // 10, "day": np.arange(len(X)) % 10}, X.index)
    files = {name: frame.join(keys).reset_index(drop=True) for name, frame in parties().items()}
    files["shop"] = files["shop"].astype({"store": str}).set_index(["day", "store"])
    model = ColonnadeRegressor(id=["store", "day"], **QUICK).fit(files, keys.assign(price=PRICE))
    expected = ColonnadeRegressor(AGENTS, **QUICK).fit(X, PRICE).predict(X)
    assert model.predict(files).loc[pd.MultiIndex.from_frame(keys)].to_numpy() == pytest.approx(expected)
    assert model.score(files, keys.assign(price=PRICE)) > 0.5
    whole = ColonnadeRegressor(AGENTS, id=["store", "day"], **QUICK).fit(X.join(keys), PRICE)
    assert whole.predict(X.join(keys)) == pytest.approx(expected)
    save_run(model, tmp_path / "run")
    assert open_run(tmp_path / "run").predict(X.join(keys))["prediction"].to_numpy() == pytest.approx(
        expected
    )


def test_rows_may_be_matched_by_their_order():
    frames = {name: X[own].set_axis(range(at, at + len(X))) for at, (name, own) in enumerate(AGENTS.items())}
    model = ColonnadeRegressor(align="order", **QUICK).fit(frames, PRICE)
    expected = ColonnadeRegressor(AGENTS, **QUICK).fit(X, PRICE)
    assert model.predict(frames).to_numpy() == pytest.approx(expected.predict(X))
    assert model.score(frames, PRICE) == pytest.approx(expected.score(X, PRICE))
    with pytest.raises(InputError, match="shop has 199"):
        model.fit(frames | {"shop": frames["shop"][1:]}, PRICE)


def test_several_rows_for_an_id_are_summarized_on_request(tmp_path):
    random = np.random.default_rng(100)
    ids = X.index.repeat(random.integers(1, 6, len(X)))
    paid = pd.DataFrame({"amount": random.normal(size=len(ids))}, ids).sample(frac=1, random_state=100)
    y = paid.groupby("id")["amount"].mean() + paid.groupby("id").size()
    frames = {"bank": X[AGENTS["bank"]], "till": paid}
    with pytest.raises(InputError, match='many="summarize"'):
        ColonnadeRegressor(**QUICK).fit(frames, y)
    model = ColonnadeRegressor(many="summarize", **QUICK).fit(frames, y)
    assert model.score(frames, y) > 0.99
    save_run(model, tmp_path / "run")
    stored = open_run(tmp_path / "run").predict({name: own.reset_index() for name, own in frames.items()})
    assert np.sort(stored["prediction"]) == pytest.approx(np.sort(model.predict(frames)))


def test_a_wild_cell_is_warned_of():
    with pytest.warns(UserWarning, match="'income' has 1 wild cell.*NaN"):
        ColonnadeRegressor(AGENTS, **QUICK).fit(X.assign(income=[1e12, *X["income"][1:]]), PRICE)


def test_ids_may_be_a_column_and_are_not_overlooked():
    files = {name: frame.reset_index() for name, frame in parties().items()}
    with pytest.raises(InputError, match="give id='id'"):
        ColonnadeRegressor(**QUICK).fit(files, PRICE.reset_index(drop=True))
    model = ColonnadeRegressor(id="id", **QUICK)
    with pytest.raises(InputError, match="y has no column or index 'id'"):
        model.fit(files, PRICE.reset_index(drop=True))
    assert model.fit(files, PRICE.reset_index()).score(files, PRICE) > 0.95


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda shop: pd.concat([shop, shop[:1]]), "shop: the ID column 'id' has 1 repeated ID"),
        (lambda shop: shop.set_axis(shop.index + "x"), "no IDs in common: shop"),
        (lambda shop: shop[[]], "shop has no columns"),
        (lambda shop: shop.to_numpy(), "a DataFrame under each party's name"),
    ],
)
def test_bad_parties_are_explained(change, message):
    with pytest.raises(InputError, match=message):
        ColonnadeRegressor(**QUICK).fit(parties() | {"shop": change(parties()["shop"])}, PRICE)


def test_being_unknown_to_a_party_is_learnt_under_keep_all():
    known = np.arange(200) % 2 == 0
    some, price = parties() | {"town": X.loc[known, ["area"]]}, PRICE + 10 * ~known
    with pytest.warns(UserWarning, match="100 of 200 labelled rows"):
        common = ColonnadeRegressor(**QUICK).fit(some, price)
    assert (
        common.score(some, price)
        < 0.5
        < 0.9
        < common.set_params(keep="all").fit(some, price).score(some, price)
    )


def test_three_ways_to_predict_without_a_party_agree():
    model = ColonnadeRegressor(AGENTS, {"bank": "linear", "shop": "spline", "town": "linear"}, rounds=2)
    expected = model.fit(X, PRICE).predict(X, without="shop")
    assert np.abs(expected - model.predict(X)).mean() > 0.5
    assert model.predict(X.drop(columns=AGENTS["shop"]), without=["shop"]) == pytest.approx(expected)
    rest = {name: frame for name, frame in parties().items() if name != "shop"}
    assert model.predict(rest)[X.index].to_numpy() == pytest.approx(expected)
    with pytest.raises(InputError, match="did you mean 'shop'"):
        model.predict(X, without="shops")


def test_weights_move_the_fit_and_zero_leaves_a_row_out():
    first, model = np.arange(200) < 100, ColonnadeRegressor(AGENTS, **QUICK)
    price = PRICE + 10 * first
    without = model.fit(X[~first], price[~first], sample_weight=np.ones(100)).predict(X)
    assert model.fit(X, price, sample_weight=~first).predict(X).tolist() == without.tolist()
    weights = pd.Series(np.where(first, 9, 1), X.index)
    heavy = ColonnadeRegressor(**QUICK).fit(parties(), price, sample_weight=weights[::-1])
    assert (heavy.predict(X) - PRICE).mean() == pytest.approx(9, abs=0.5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("check", ["pandas_series", "not_an_array", "list", "shape", "not_overwritten"])
def test_scikit_learns_checks_of_weights(check):
    for model in (ColonnadeRegressor(**QUICK), ColonnadeClassifier(**QUICK)):
        getattr(estimator_checks, f"check_sample_weights_{check}")(type(model).__name__, model)


def test_weights_can_be_routed():
    with sklearn.config_context(enable_metadata_routing=True):
        model = ColonnadeRegressor(AGENTS, **QUICK).set_fit_request(sample_weight=True)
        model.set_score_request(sample_weight=False)
        weights = np.arange(200) % 2
        scores = cross_val_score(
            model, X, PRICE + 50 * (1 - weights), cv=2, params={"sample_weight": weights}
        )
    assert scores.max() < -0.5  # it fitted only the rows that were not shifted


def test_groups_keep_copies_from_vouching_for_each_other():
    random, group = np.random.default_rng(0), np.repeat(np.arange(40), 5)
    columns, y = random.normal(size=(40, 2))[group], random.normal(size=40)[group]
    model = ColonnadeRegressor(2, DecisionTreeRegressor(), protocol="stacking")
    assert (
        model.fit(columns, y).weights_.sum() > 0.9 > 0.5 > model.fit(columns, y, groups=group).weights_.sum()
    )


def test_thresholds_balance_and_metrics():
    dear = PRICE > 5
    model = ColonnadeClassifier([["income"], ["area"]], **QUICK).fit(X, dear)
    shares = model.predict_proba(X)[:, 1]
    assert model.predict(X, threshold=0.1).tolist() == (shares >= 0.1).tolist()
    assert model.set_params(metric="auc").score(X, dear) == roc_auc_score(dear, shares)
    assert model.set_params(metric="log_loss").score(X, dear) == pytest.approx(-log_loss(dear, shares))
    assert (
        model.set_params(weight="balanced").fit(X, dear).predict_proba(X)[:, 1].mean() > 1.5 * shares.mean()
    )
    regressor = ColonnadeRegressor(metric="mae", **QUICK).fit(X, PRICE)
    assert regressor.score(X, PRICE) == -mean_absolute_error(PRICE, regressor.predict(X))


def test_labels_at_one_party_cost_bytes_and_can_be_audited():
    shared = ColonnadeRegressor(AGENTS, **QUICK).fit(X, PRICE)
    held = ColonnadeRegressor(AGENTS, label_holder="bank", audit=True, **QUICK).fit(X, PRICE)
    assert (
        held.ledger_.bytes["setup"] > shared.ledger_.bytes["setup"] + 400 and held.ledger_.apart["in_house"]
    )
    assert held.exposure_["columns"]["town"]["area"] > 0.5 and held.exposure_["labels"]["shop"] > 0.9
    noisy = ColonnadeRegressor(AGENTS, label_epsilon=2, label_range=(-10, 10), **QUICK)
    assert noisy.fit(X, PRICE).predict(X).tolist() != noisy.fit(X, PRICE).predict(X).tolist()


def test_a_partition_shares_out_every_column():
    groups = ColonnadeRegressor(2, partition="random", **QUICK).fit(X, PRICE).agents_
    assert sorted(groups[0] + groups[1]) == [0, 1, 2, 3, 4] != groups[0] + groups[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keep": "some"}, "keep cannot be .*: choose common or all"),
        ({"weight": "income"}, "sample_weight"),
        ({"weight": "balanced"}, "evens out classes"),
        ({"metric": "auc"}, "no metric of regression"),
        ({"label_epsilon": 0}, "from 0.001"),
        ({"label_epsilon": 1, "labels_at": "all"}, "label_epsilon needs labels_at fusion"),
        ({"label_range": (0, 1)}, "label_range bounds the noise of label_epsilon"),
        ({"label_holder": "banks"}, "did you mean 'bank'"),
        ({"partition": "random"}, "a count of agents"),
        ({"learner": {"lab": "linear"}}, "no agent 'lab'"),
    ],
)
def test_bad_parameters_are_explained(settings, message):
    with pytest.raises(InputError, match=message):
        ColonnadeRegressor(AGENTS, **QUICK | settings).fit(X, PRICE)


def test_a_model_that_diverged_warns():
    class Wild(Protocol):
        async def agent(self, me):
            return me.fit(me.y) * 50

        async def fusion(self, me):
            return WeightedSum(np.ones(1))

    with pytest.warns(UserWarning, match="times that of a constant"):
        assert ColonnadeRegressor(1, "linear", protocol=Wild).fit(X, PRICE).status_ == "diverged"
