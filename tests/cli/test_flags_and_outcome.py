"""Flags that overrule themselves, and what the closing table of `run` says."""

import re
from pathlib import Path

import pytest
from samples import STUDY, houses, write_parties

from colonnade.agents import learners
from colonnade.protocol.session import registry

QUICK = ("--learner", "linear", "--protocol", "stacking")


@pytest.mark.parametrize(
    ("arguments", "flag"),
    [
        (("run", "t.csv", "--target", "a", "--target=b"), "--target"),
        (("run", "friedman1", "--monitor", "--no-monitor"), "--monitor/--no-monitor"),
        (("run", "friedman1", "--alpha", 2, "--set", "alpha=4"), "--alpha"),
        (("run", "friedman1", "--protocol", "boost", "--set", "name=icoa"), "--protocol"),
        (("run", "friedman1", "--set", "tolerance=0", "--set", "tolerance=1"), "--tolerance"),
        (("run", "friedman1", "--test", "a.csv", "--test", "b.csv"), "--test"),
        (("contributions", "t.csv", "--decimal", ",", "--decimal", "."), "--decimal"),
        (("predict", "run", "t.csv", "--out", "a.csv", "--out", "b.csv"), "--out"),
        (("sweep", "s.toml", "--out", "a", "--jobs", 1, "--jobs", 2), "--jobs"),
    ],
)
def test_a_flag_takes_one_value(inline, arguments, flag):
    assert inline.refusal(*arguments).startswith(f"{flag} takes one value")


def test_the_same_value_may_be_repeated(inline):
    flags = ("--alpha", 2, "--alpha", "2.0", "--set", "alpha=2", "--seed", 0, "--seed", 0)
    assert inline("run", "friedman1", "--rows", 50, *QUICK, *flags, "--json")["alpha"]["nominal"] == 2


def test_the_help_names_every_protocol_and_learner(inline):
    assert {*registry.NAMES, *learners.NAMES} <= set(
        re.findall(r"[\w-]+", re.sub(r"-\s+", "-", inline("run", "--help")))
    )


def test_it_says_that_it_ignores_a_sweep(inline):
    inline("run", write_parties(Path("p"), study=STUDY + "[sweep]\nseed = [1, 2]\n"), "--check")
    assert inline.stderr.count("[sweep] is ignored") == 1


def test_a_rare_class_shows_the_auc_unasked(inline):
    for least, rare in ((5, True), (0, False)):
        houses(400).assign(price=houses(400)["price"] > least).to_csv("t.csv", index=False)
        shown = inline("run", "t.csv", "--target", "price", "--id", "id", "--agents", 2, *QUICK)
        assert bool(re.search(r"misclassified +AUC\n", shown)) == rare
        assert ("Also: AUC" in shown) != rare


def test_it_leads_with_the_metric_and_compares_with_the_baseline(inline):
    flags = (write_parties(Path("p")), *QUICK, "--metric", "r2", "--baseline", "shop")
    summary, shown = inline("run", *flags, "--json"), inline("run", *flags)
    gap = summary["metrics"]["r2"] - summary["baseline"]["metrics"]["r2"]
    assert re.search(r"Test rows +R²\n", shown) and f"{gap:.3f} above shop alone" in shown
    assert "best single agent (bank)" in shown


def test_it_shows_the_cost_the_exposure_and_late_notes(inline):
    flags = (write_parties(Path("p")), *QUICK, "--label-holder", "bank", "--audit", "--budget", 600)
    summary = inline("run", *flags, "--json")
    assert "the budget pays for the labels" in inline.stderr
    shown, apart = inline("run", *flags), summary["bytes_apart"]
    assert f"{summary['cost']} bytes of a budget of 600, of which labels {summary['label_bytes']}" in shown
    assert f"{apart['alignment']:,} bytes for alignment; {apart['in_house']:,} bytes in-house" in shown
    worst = max(score for own in summary["exposure"]["columns"].values() for score in own.values())
    assert "lower bound" in shown and f"rebuilt with R² {worst:.2f}" in shown
    assert "note: the budget pays for the labels" in shown
    assert "ε = 2" in inline("run", *flags, "--label-epsilon", 2)
