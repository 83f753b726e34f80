"""What holds for every protocol."""

from dataclasses import replace

import numpy as np
import pytest
from jobs import problem, training

from colonnade.errors import InputError
from colonnade.protocol.session.registry import NAMES, make_protocol, parse_budget

TALKERS = [
    ("stacking", {}),
    ("refit", {"rounds": 4}),
    ("refit", {"rounds": 4, "alpha": 2, "combiner": "crowd"}),
    ("icoa", {"rounds": 4}),
    ("icoa", {"rounds": 6, "alpha": 3, "combiner": "crowd"}),
    ("icoa", {"rounds": 6, "alpha": 3, "topology": "peers"}),
]
ALL = [("solo", {}), ("averaging", {}), *TALKERS]
CASES = [
    *((name, settings, classes) for name, settings in ALL for classes in (0, 2, 3)),
    ("crowd", {}, 2),
    ("crowd", {"alpha": 2}, 3),
]


@pytest.mark.parametrize(("name", "settings", "classes"), CASES, ids=str)
def test_it_learns_whatever_is_monitored_or_absent(name, settings, classes):
    data = problem(classes=classes)
    plain = data.train(name, **settings)
    assert plain.result.test_error < (0.8 if name in ("solo", "averaging") else 0.65) * data.guess

    # Other test labels, and monitoring, must leave the training as it was.
    other = replace(data, outcomes=np.r_[data.outcomes[: data.rows], data.outcomes[data.rows :][::-1]])
    watched = other.train(name, monitor=True, **settings)
    assert training(watched) == training(plain) and len(watched.result.curve) == plain.result.rounds
    np.testing.assert_array_equal(data.scores(watched), data.scores(plain))

    scale, known = plain.result.part.scale, data.outcomes[data.rows :]
    for absent in range(3):
        assert scale.error(scale.decode(data.scores(plain, [absent])), known) < 0.9 * data.guess
    np.testing.assert_allclose(data.scores(plain, range(3)), np.tile(scale.prior, (400, 1)))


@pytest.mark.parametrize(("name", "settings"), TALKERS, ids=str)
def test_every_codec_gives_a_useful_model(name, settings):
    data = problem()
    exact = data.error(name, codec="f64", **settings)
    for codec in ("f32", "f16", "q8", "q5", "z5", "q5+ef", "top100"):
        assert data.error(name, codec=codec, **settings) < 1.15 * exact, codec
    for codec in ("q1", "q2", "q1+ef", "z2+ef", "top30", "top30+ef"):
        assert data.error(name, codec=codec, **settings) < 0.5, codec


@pytest.mark.parametrize(("name", "settings"), ALL, ids=str)
def test_tiny_tables(name, settings):
    settings = {key: value for key, value in settings.items() if key != "alpha"}
    for data in (problem(rows=2), replace(problem(rows=3, classes=3), outcomes=np.arange(403) % 3)):
        for codec in ("f32", "z3"):
            assert np.isfinite(data.scores(data.train(name, codec=codec, **settings))).all()


@pytest.mark.parametrize("name", ["solo", "stacking", "refit", "icoa"])
def test_the_labels_unit_does_not_matter(name):
    data = problem()
    errors = [replace(data, outcomes=data.outcomes * unit).error(name, codec="f16") for unit in (1e-12, 1e12)]
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)


def test_solo_picks_by_held_out_error_and_asks_only_that_agent():
    data = problem()
    noise = np.random.default_rng(1).normal(size=(700, 200))  # fits the training rows best
    trained = data.held_by(noise, data.blocks[0], data.blocks[2]).train("solo")
    assert trained.result.facts["weights"] == [0, 1, 0]
    assert {entry.sender for entry in trained.ledger if entry.kind == "answer"} == {2}


def test_averaging_is_the_mean_and_trains_for_nothing():
    data = problem()
    singles = [data.held_by(block) for block in data.blocks]
    trained = data.train("averaging")
    expected = np.mean([single.scores(single.train("solo")) for single in singles], axis=0)
    np.testing.assert_allclose(data.scores(trained), expected, atol=1e-6)
    assert trained.ledger.bytes["train"] == 0


def test_refit_sends_one_residual_a_hop_and_stops_when_it_settles():
    trained = problem().train("refit", rounds=30)
    rounds, hops = trained.result.rounds, [entry for entry in training(trained) if entry.kind == "residual"]
    assert trained.result.status == "converged" and rounds < 30
    assert {(entry.sender, entry.receiver) for entry in hops} == {(0, 1), (1, 2), (2, 3), (3, 0)}
    assert sum(entry.messages for entry in hops) == 4 * rounds - 1


def test_refit_does_not_repeat_a_fit_that_the_codec_rounds_away():
    assert problem(agents=5).error("refit", codec="q2", rounds=30, tolerance=0) < 0.06


@pytest.mark.parametrize("name", ["refit", "icoa"])
def test_the_crowd_finds_a_product_and_leaves_a_sum_alone(name):
    data = problem(agents=2, rows=800)
    first, second = (block[:, 0] for block in data.blocks)
    curved = replace(data, outcomes=(2 + first) * (2 + second))
    assert curved.error(name, combiner="crowd") < 0.3 * curved.error(name)
    assert data.error(name, combiner="crowd") == data.error(name)


def test_alpha_is_at_most_the_rows():
    with pytest.raises(InputError, match="from 1 to the 300 training rows"):
        problem().train("icoa", alpha=301)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("icao", {}, "did you mean 'icoa'"),
        ("collections:Counter", {}, "not a subclass"),
        ("icoa", {"alpah": 2}, "did you mean 'alpha'"),
        ("icoa", {"alpha": 0.5}, "at least 1"),
        ("icoa", {"rounds": "many"}, "cannot be 'many'"),
    ],
)
def test_a_bad_protocol_or_setting_is_explained(name, settings, message):
    with pytest.raises(InputError, match=message):
        make_protocol(name, settings)


def test_budgets_are_read_in_bytes():
    assert list(map(parse_budget, [None, 500, "20kB", "1.5 MiB"])) == [None, 500, 20_000, 1_572_864]
    with pytest.raises(InputError, match="--budget"):
        parse_budget("-3kB")


@pytest.mark.parametrize("name", NAMES)
def test_rows_of_no_weight_teach_nothing(name):
    data = problem(rows=600, classes=2 * ("crowd" in name))
    wrong = np.arange(1000) % 2 * (np.arange(1000) < 600) > 0
    spoiled = replace(
        data, outcomes=np.where(wrong, (1 if data.classes else 200) - data.outcomes, data.outcomes)
    )
    error = spoiled.error(name, weights=1.0 - wrong[:600], labels_at="fusion", rounds=4)
    assert error < 1.3 * data.error(name, rounds=4) + 0.03
