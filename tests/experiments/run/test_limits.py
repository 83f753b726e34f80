"""No run or stream passes `--budget` or `--predict-bits`, whatever fails."""

import re

import numpy as np
import pandas as pd
import pytest

from colonnade import InputError

MASKABLE = ["averaging", "boost", "frugal"]
PROTOCOLS = [*MASKABLE, "frugal", "stacking", "icoa", "refit", "splitnet", "pooled", "hybrid", "solo"]


def write_table(rows=1400):
    random = np.random.default_rng(100)
    table = pd.DataFrame(random.normal(size=(rows, 5)), columns=list("abcde"))
    table.assign(y=table.sum(axis=1) + random.normal(0, 0.3, rows)).round(3).to_csv("t.csv", index=False)
    return table


def troubles(random):
    agent = f"agent{random.integers(1, 6)}"
    faults = [
        f"loss:{random.choice([0.05, 0.3, 0.5])}",
        f"crash:{agent}:{random.integers(8)}",
        f"offline:{random.choice([0.1, 0.5])}",
        f"slow:{random.choice([agent, '0.4'])}:100",
    ]
    flags = [word for fault in faults if random.random() < 0.5 for word in ("--fault", fault)]
    flags += ["--patience", random.choice([0.1, 1])] * (random.random() < 0.6)
    return flags + ["--graph", "tree:2"] * (random.random() < 0.25)


def seeds(quick, all):
    return [pytest.param(seed, marks=[pytest.mark.exhaustive] * (seed >= quick)) for seed in range(all)]


def within_or_refused(command, limits):
    """The command's facts, once any limit that it refuses has been raised to the least that it names."""
    for _ in range(4):
        try:
            return command(*(word for item in limits.items() for word in item))
        except InputError as error:
            least = re.search(r"least (?:\S+ that would do |that would do )?is ([\d.]+)", str(error))
            assert least, error
            flag = "--budget" if "budget of" in str(error) else "--predict-bits"
            assert float(least[1]) > limits[flag]
            limits[flag] = int(least[1]) if flag == "--budget" else float(least[1])
    raise AssertionError(f"still refused at {limits}")


@pytest.mark.parametrize("seed", seeds(25, 400))
def test_no_run_passes_either_limit(inline, seed):
    random, _ = np.random.default_rng(seed), write_table()
    masked = random.random() < 0.3
    flags = ["--protocol", random.choice(MASKABLE if masked else PROTOCOLS), *["--masked"] * masked]
    flags += [*troubles(random), "--seed", seed, "--test-size", 0.75, "--learner", "linear", "--no-monitor"]
    limits = {"--budget": int(random.choice([2000, 5000, 20_000])), "--predict-bits": random.choice([16, 48])}
    summary = within_or_refused(
        lambda *more: inline("run", "t.csv", "--target", "y", *flags, *more, "--json"), limits
    )
    assert summary["rows"]["test"] >= 1000
    assert summary["cost"] <= limits["--budget"] and summary["predict_bits"] <= limits["--predict-bits"]
    gone = any("back" not in lost for lost in summary["lost"])
    assert not gone or summary["status"] in ("degraded", "stopped", "diverged")


@pytest.mark.parametrize("seed", seeds(25, 300))
def test_no_stream_passes_its_limit(inline, seed):
    random, table = np.random.default_rng(seed), write_table(200)
    masked = random.random() < 0.3
    flags = [
        "--protocol",
        random.choice(MASKABLE if masked else [*PROTOCOLS, "trees"]),
        *["--masked"] * masked,
    ]
    inline("run", "t.csv", "--target", "y", *flags, "--rounds", 2, "--learner", "linear", "--out", "run")
    table = table[: random.choice([1, 3, 60])]
    table.mask(random.random(table.shape) < random.choice([0, 0.3])).to_csv("new.csv", index=False)
    flags, limits = troubles(random), {"--predict-bits": random.choice([4, 16, 64, 300])}
    facts = within_or_refused(
        lambda *more: inline(
            "predict", "run", "new.csv", "--stream", *flags, *more, "--out", "o.csv", "--json"
        ),
        limits,
    )
    assert facts["predict_bits"] <= limits["--predict-bits"]
    assert pd.read_csv("o.csv")["prediction"].notna().sum() == len(table)
