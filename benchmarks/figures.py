"""The manual's figures on faults, streams and privacy: python benchmarks/figures.py --data DIR [PART]..."""

import argparse
import io
import json
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from colonnade.cli import dispatch
from colonnade.experiments.benchmark import exposure, squared_error, studies
from colonnade.experiments.run.training import train
from colonnade.experiments.study.resolve import open_study
from colonnade.protocol.privacy import exchange_size
from colonnade.protocol.training.driver import connect

Summary = dict[str, Any]
TABLES = studies.tables()
MASKED = "power_plant california_housing adult concrete spambase bike_hourly churn"


def run(name: str, out: Path | None = None, **settings: Any) -> Summary:
    """With the table's agents and split in the benchmark, unless the settings say otherwise."""
    keys = TABLES[name].section(DATA) | {"monitor": False} | settings
    keys = {key: value for key, value in keys.items() if value is not None}
    study = open_study(keys.pop("table")).override(keys if "agent" in keys else {"agents": 4} | keys)
    return train(study, out, overwrite=True) or {}


def error(*summaries: Summary) -> float:
    return float(np.mean([squared_error(summary["metrics"]) for summary in summaries]))


def seeds(table: str, **settings: Any) -> list[Summary]:
    return [run(table, seed=seed, **settings) for seed in range(3)]


def faults() -> None:
    """Errors as multiples of a clean run's, bytes under loss, and what a patience of one round saves."""
    for table in ("beijing_air", "body_sensors"):
        for protocol in ("averaging", "stacking", "boost", "icoa", "frugal", "crowd"):
            if (table, protocol) == ("beijing_air", "crowd"):  # it only classifies
                continue
            own: dict[str, Any] = {"protocol": protocol, "learner": "linear", "rounds": 10}
            crash = f"crash:0.25:{int(protocol != 'averaging')}"
            clean, lossy, crashed = (
                run(table, fault=[each], **own) for each in ("loss:0", "loss:0.1", crash)
            )
            lost = {each["name"] for each in crashed["lost"]}
            rest = [list(agent["columns"]) for agent in clean["agents"] if agent["name"] not in lost]
            one_round = clean["network"]["virtual_seconds"] / clean["rounds"]
            slow = [run(table, fault=["slow:agent1:100"], patience=wait, **own) for wait in (None, one_round)]
            ratios = error(crashed) / error(run(table, agent=rest, **own)), error(lossy) / error(clean)
            saved = np.divide(*(each["network"]["virtual_seconds"] for each in slow))
            print(table, protocol, np.round([*ratios, lossy["cost"] / clean["cost"], saved], 2), flush=True)


def later_rows(table: str, protocol: str) -> pd.DataFrame:
    """Trains on the first four fifths of the rows, and returns the others."""
    rows = pd.read_csv(TABLES[table].file(DATA))
    rows[: (cut := round(0.8 * len(rows)))].to_csv(SCRATCH / "early.csv", index=False)
    keys = {"split": None, "test_size": 0, "protocol": protocol, "learner": "linear"}
    run(table, SCRATCH / "run", **keys | {"table": str(SCRATCH / "early.csv")})
    return rows[cut:]


def scored(rows: pd.DataFrame, flags: str = "") -> str:
    """By the latest run."""
    rows.to_csv(SCRATCH / "late.csv", index=False)
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()):
        dispatch(f"evaluate {SCRATCH}/run {SCRATCH}/late.csv --transport local --json {flags}".split())
    found = json.loads(output.getvalue())
    return f"RMSE {found['metrics']['rmse']:.4g} for {found['predict_bits'] / 8:.1f} bytes a row;"


def guard() -> None:
    """With dingling, the third station, stuck: unguarded, guarded, and with that station left out."""
    broken = later_rows("beijing_air", "stacking").assign(dingling_pm25=500)
    print(*(scored(broken, flags) for flags in ("", "--stream", "--without agent3")))


def streams() -> None:
    """In a batch, and in a stream under a limit."""
    for table, bits in (("beijing_air", 192), ("road_sensors", 480)):
        for protocol in ("stacking", "frugal"):
            rows = later_rows(table, protocol)
            print(table, protocol, scored(rows), scored(rows, f"--stream --predict-bits {bits}"), flush=True)


def masking() -> None:
    """The gap that masked `frugal` closes, and on the first seed what it shows to whom."""
    masked: dict[str, Any] = {"protocol": "frugal", "masked": True}
    for table in MASKED.split():
        alone, pooled = (error(*seeds(table, protocol=name)) for name in ("solo", "pooled"))
        for limit in ({}, {"budget": "10kB"}, {"predict_bits": 32}):
            print(table, limit, f"{(alone - error(*seeds(table, **masked, **limit))) / (alone - pooled):.0%}")
        print(table, exposure(run(table, audit=True, **masked)), flush=True)


def costs() -> None:
    """Of masks beside 8 bits a value, of keys, and of a prediction at the busiest node of a graph."""
    for agents in (4, 12):
        boost: dict[str, Any] = {"protocol": "boost", "codec": "q8", "rounds": 3, "learner": "linear"}
        plain, masked = (run("spambase", agents=agents, masked=each, **boost) for each in (False, True))
        print(agents, plain["bytes"], masked["bytes"], masked["predict_bits"] / agents, "bits an agent")
    print("an agent's keys", {n: exchange_size(connect(0, 1, print), n) // n for n in (4, 12, 200)})
    agents = [{"name": own[0], "columns": own} for own in TABLES["road_sensors"].section(DATA)["agent"]]
    roads: dict[str, Any] = {"agent": agents, "graph": str(DATA / "road_links.csv"), "learner": "linear"}
    for guarded in (False, True):
        print(
            guarded,
            run("road_sensors", protocol="averaging", guard=guarded, **roads)["network"]["predict"][
                "busiest"
            ],
        )


def noise() -> None:
    for table, names in (("credit_default", ("auc", "brier")), ("power_plant", ("r2",))):
        for epsilon in (None, 4, 2, 1):
            runs = seeds(table, protocol="stacking", labels_at="fusion", label_epsilon=epsilon)
            means = {name: f"{np.mean([each['metrics'][name] for each in runs]):.4f}" for name in names}
            print(table, "ε", epsilon, means, "label bytes", runs[0]["label_bytes"], flush=True)


def exposures() -> None:
    boost = {"protocol": "boost", "rounds": 3}
    frugal = {"protocol": "frugal", "budget": "10kB"}
    for own in ({"protocol": "pooled"}, boost, boost | {"masked": True}, {"protocol": "stacking"}, frugal):
        found = run("california_housing", audit=True, labels_at="fusion", **own)["exposure"]
        views = {
            viewer: [seen["worst"] for seen in view.values()] for viewer, view in found["viewers"].items()
        }
        means = np.mean(views.pop("fusion")), np.mean([*views.values()]), max(found["labels"].values())
        print(own, np.round(means, 2), flush=True)
    for epsilon in (None, 2):
        own = boost | {"rounds": 2, "label_epsilon": epsilon}
        print(
            "ε", epsilon, run("credit_default", audit=True, labels_at="fusion", **own)["exposure"]["labels"]
        )


def alignment() -> None:
    """The label holder and two agents, each with nine tenths of its 100,000 IDs in common with it."""
    random = np.random.default_rng(0)
    for party, start in (("labels", 100_000), ("a", 110_000), ("b", 90_000)):
        ids = [f"C{number:09}" for number in random.permutation(100_000) + start]
        pd.DataFrame({"id": ids, party: random.normal(size=len(ids))}).to_csv(
            SCRATCH / f"{party}.csv", index=False
        )
    study = '[data]\nlabels = "labels.csv"\ntarget = "labels"\nid = "id"\nlearner = "linear"\n'
    (SCRATCH / "study.toml").write_text(study + '[[agent]]\nfile = "a.csv"\n[[agent]]\nfile = "b.csv"\n')
    for method in ("ids", "psi"):
        found = train(
            open_study(str(SCRATCH / "study.toml")).override({"align": method, "protocol": "averaging"})
        )
        print(method, found and found["bytes_apart"], flush=True)


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (faults, guard, streams, masking, costs, noise, exposures, alignment)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        DATA, SCRATCH = given.data.resolve(), Path(scratch)
        for part in given.parts:
            print(f"# {part}")
            parts[part]()
