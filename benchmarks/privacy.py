"""The figures of docs/privacy.md: python benchmarks/privacy.py --data DIR [PART]..."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from colonnade.experiments.run.training import train
from colonnade.experiments.study.resolve import open_study
from colonnade.protocol.privacy import exchange_size
from colonnade.protocol.training.driver import connect

SEEDS = range(3)
IDS = 100_000
TABLES = {
    "credit_default": {"target": "default", "drop": ["ID"]},
    "power_plant": {"target": "PE"},
    "california_housing": {"target": "median_house_value"},
    "adult": {"target": "income"},
    "concrete": {"target": "compressive_strength"},
    "spambase": {"target": "spam", "task": "classification"},
    "bike_hourly": {"target": "cnt", "task": "regression"},
    "churn": {"target": "churn"},
}


def run(data: Path, table: str, **settings: Any) -> dict[str, Any]:
    common = {"agents": 4, "labels_at": "fusion", "monitor": False}
    return train(open_study(str(data / f"{table}.csv")).override(TABLES[table] | common | settings)) or {}


def runs_of(data: Path, table: str, **settings: Any) -> list[dict[str, Any]]:
    return [run(data, table, seed=seed, **settings) for seed in SEEDS]


def masking(data: Path) -> None:
    """The gap that masked `frugal` closes, and on the first seed what it shows to whom."""
    methods = {
        "no budget": {},
        "10 kB": {"budget": "10kB"},
        "32 bits": {"predict_bits": 32},
    }

    def error(summary: dict[str, Any]) -> float:
        return summary["metrics"].get("brier") or summary["metrics"]["mse"]

    for table in list(TABLES)[1:]:
        runs = partial(runs_of, data, table, labels_at="all")
        alone, pooled = (np.mean([error(r) for r in runs(protocol=name)]) for name in ("solo", "pooled"))
        for label, settings in methods.items():
            masked = runs(protocol="frugal", masked=True, **settings)
            gap = (alone - np.mean([error(r) for r in masked])) / (alone - pooled)
            print(table, label, f"gap {gap:.0%}", "bytes", masked[0]["cost"], flush=True)
        viewers = run(data, table, labels_at="all", protocol="frugal", masked=True, audit=True)["exposure"][
            "viewers"
        ]
        of_agents = [seen for name, view in viewers.items() if name != "fusion" for seen in view.values()]
        for name, views in (("fusion", viewers["fusion"].values()), ("agents", of_agents)):
            means = {key: f"{np.mean([seen[key] for seen in views]):.3f}" for key in ("worst", "floor")}
            print(table, name, means, flush=True)


def costs(data: Path) -> None:
    """Of masks beside 8 bits a value, of keys, and of a prediction at the busiest node of a graph."""
    common = {"learner": "linear", "monitor": False}
    for agents in (4, 12):
        study = open_study(str(data / "spambase.csv")).override(common | {"target": "spam", "agents": agents})
        boost = {"protocol": "boost", "codec": "q8", "rounds": 3}
        plain, masked = (train(study.override(boost | {"masked": masked})) or {} for masked in (False, True))
        print(agents, "agents: boost", plain["bytes"], "masked", masked["bytes"], flush=True)
        print("  masked bits an agent and prediction", 8 * masked["predict_bytes_per_row"] / agents)
    link = connect(0, 1, print)
    print("an agent's keys", {agents: exchange_size(link, agents) // agents for agents in (4, 12, 200, 1000)})

    table = data / "road_sensors.csv"
    columns = [[name] for name in pd.read_csv(table, nrows=0) if name not in ("step", "mean_speed_in_30min")]
    roads = common | {"target": "mean_speed_in_30min", "split": "time:step", "protocol": "averaging"}
    roads |= {
        "agent": [{"name": own[0], "columns": own} for own in columns],
        "graph": str(data / "road_links.csv"),
    }
    for label, guard in (("added up", False), ("relayed apart, as the guard needs", True)):
        found = train(open_study(str(table)).override(roads | {"guard": guard})) or {}
        print("road_sensors,", label, found["network"]["predict"]["busiest"], found["test_error"], flush=True)


def noise(data: Path) -> None:
    for table, metrics in (("credit_default", ("auc", "brier")), ("power_plant", ("r2",))):
        for epsilon in (None, 4, 2, 1):
            runs = runs_of(data, table, protocol="stacking", label_epsilon=epsilon)
            means = {name: f"{np.mean([r['metrics'][name] for r in runs]):.4f}" for name in metrics}
            print(table, "ε", epsilon, means, "label bytes", runs[0]["label_bytes"], flush=True)


def exposure(data: Path) -> None:
    for settings in (
        {"protocol": "pooled"},
        {"protocol": "boost", "rounds": 3},
        {"protocol": "stacking"},
        {"protocol": "frugal", "budget": "10kB"},
        {"protocol": "boost", "rounds": 3, "masked": True},
    ):
        found = run(data, "california_housing", audit=True, **settings)["exposure"]
        seen = {key: [of[key] for of in found["viewers"]["fusion"].values()] for key in ("worst", "floor")}
        of_agents = [
            of for name, view in found["viewers"].items() if name != "fusion" for of in view.values()
        ]
        seen |= {f"agents' {key}": [of[key] for of in of_agents] for key in ("worst", "floor")}
        means = {key: f"{np.mean(scores):.2f}" for key, scores in seen.items()}
        print(settings, means, "labels", max(found["labels"].values()), flush=True)
    for epsilon in (None, 2):
        found = run(data, "credit_default", protocol="boost", rounds=2, audit=True, label_epsilon=epsilon)
        print("boost on credit_default, ε", epsilon, "labels", found["exposure"]["labels"], flush=True)


def alignment(data: Path) -> None:
    """The label holder and two agents, each of which shares nine tenths of its IDs with the holder."""
    with tempfile.TemporaryDirectory() as name:
        folder, random = Path(name), np.random.default_rng(0)
        for party, start in (("labels", 0), ("a", IDS // 10), ("b", -IDS // 10)):
            ids = [f"C{number:09}" for number in random.permutation(IDS) + start + IDS]
            pd.DataFrame({"id": ids, party: random.normal(size=IDS)}).to_csv(
                folder / f"{party}.csv", index=False
            )
        study = '[data]\nlabels = "labels.csv"\ntarget = "labels"\nid = "id"\nlearner = "linear"\n'
        (folder / "study.toml").write_text(study + '[[agent]]\nfile = "a.csv"\n[[agent]]\nfile = "b.csv"\n')
        for method in ("ids", "psi"):
            began, settings = (
                time.process_time(),
                {"align": method, "protocol": "averaging", "monitor": False},
            )
            found = train(open_study(str(folder / "study.toml")).override(settings)) or {}
            seconds = time.process_time() - began
            print(
                method, found["rows"], found["bytes_apart"], f"{seconds:.0f} s of processor time", flush=True
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (masking, costs, noise, exposure, alignment)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments.data)
