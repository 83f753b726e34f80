from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from jobs import problem

from colonnade import InputError
from colonnade.protocol.session import registry
from colonnade.protocol.session.job import Holding
from colonnade.protocol.training import driver

ROWS = 1000
REFUSING = {"trees"}
QUICK = {"trees": {"rounds": 15}, "splitnet": {"rounds": 3}, "icoa": {"rounds": 3}, "boost": {"rounds": 2}}


def train(name, classes=0, **terms):
    classes = classes or 2 * ("crowd" in name)
    case = problem(rows=240, classes=classes)
    return case, case.train(name, **QUICK.get(name, {}), **terms)


def priced(trained, holdings, monkeypatch):
    """The prediction, and the mean bits of a row."""
    links, connect = [], driver.connect
    with monkeypatch.context() as patch:
        patch.setattr(driver, "connect", lambda *given: links.append(connect(*given)) or links[-1])
        said = trained.predict(holdings)
    sent = [event.bytes for link in links for event in link.events if event.sent and event.phase == "predict"]
    return said, 8 * sum(sent) / len(said.scores)


def shifted(absent):
    """Rows spread evenly over more than the range of training, which no stored frequency expects."""
    random = np.random.default_rng(1)
    return [
        Holding(pd.DataFrame(random.uniform(-3, 3, (ROWS, 1))), random.random(ROWS) >= absent)
        for _ in range(3)
    ]


@pytest.mark.parametrize("name", sorted(set(registry.NAMES) - REFUSING))
def test_both_budgets_hold_on_shifted_rows_with_gaps_and_a_row_is_its_own(name, monkeypatch):
    _, trained = train(name, predict_bits=10, budget=6000)
    assert trained.ledger.cost <= 6000
    for holdings in map(shifted, (0, 0.15)):
        said, bits = priced(trained, holdings, monkeypatch)
        assert bits <= 10
    if name == "frugal":  # it plans for entropies, and so coarsens such rows wherever the limit applies
        said = trained.predict([Holding(h.frame[:999], h.present[:999]) for h in holdings])
    for row in range(6):
        alone = trained.predict([Holding(h.frame.iloc[[row]], h.present[[row]]) for h in holdings])
        np.testing.assert_allclose(alone.scores[0], said.scores[row], atol=1e-9)
        np.testing.assert_array_equal(alone.contributed[0], said.contributed[row])


@pytest.mark.parametrize(
    ("name", "classes"), [("stacking", 0), ("averaging", 0), ("pooled", 0), ("stacking", 5)]
)
def test_sixteen_bits_lose_little(name, classes):
    coded, exact = (train(name, classes, predict_bits=bits)[1].result.test_error for bits in (16, None))
    assert coded < 1.15 * exact


def test_bits_go_to_the_agents_that_matter():
    case = problem(agents=2, rows=240)
    useless = np.random.default_rng(5).normal(size=case.blocks[0].shape)
    trained = case.held_by(*case.blocks, useless).train("stacking", predict_bits=8)
    first, second, third = (coding.levels for coding in trained.result.part.codings)
    assert first >= second > third == []
    assert not trained.predict([*case.testing, case.testing[0]]).contributed[:, 2].any()


def test_codes_owe_nothing_to_the_test_rows_or_to_monitoring():
    case = problem(rows=240)
    moved = replace(case, blocks=[np.r_[block[:240], 5 + block[240:]] for block in case.blocks])
    plain, other = (
        case.train("averaging", predict_bits=9),
        moved.train("averaging", predict_bits=9, monitor=True),
    )
    np.testing.assert_array_equal(case.scores(plain), case.scores(other))
    assert plain.ledger.cost == other.ledger.cost > case.train("averaging").ledger.cost


@pytest.mark.parametrize(
    ("name", "bits", "message"), [("trees", 16, "of its own"), ("stacking", 1, "least is 2")]
)
def test_a_budget_that_cannot_be_met_is_refused(name, bits, message):
    with pytest.raises(InputError, match=message):
        train(name, predict_bits=bits)


@pytest.mark.parametrize(
    ("name", "bits"), [("stacking", None), ("stacking", 16), ("trees", None), ("frugal", None)]
)
def test_absences_add_at_most_a_tenth(name, bits, monkeypatch):
    _, trained = train(name, predict_bits=bits)
    whole, gapped = (priced(trained, shifted(absent), monkeypatch)[1] for absent in (0, 0.1))
    assert gapped <= 1.1 * whole
