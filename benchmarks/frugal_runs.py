"""The runs behind the frugal benchmark. Each is a study as `colonnade run` makes it, in one process."""

import csv
import hashlib
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import colonnade
from colonnade.agents.fitter import Journal
from colonnade.agents.learners.learner import Fit
from colonnade.experiments.run.training import run_study
from colonnade.experiments.store import folder
from colonnade.experiments.store.disk import write_file
from colonnade.experiments.study.schema import Study, open_study

HEADLINE: dict[str, dict[str, Any]] = {
    "california_housing": {"target": "median_house_value"},
    "concrete": {"target": "compressive_strength"},
    "power_plant": {"target": "PE"},
    "abalone": {"target": "rings", "task": "regression"},
    "spambase": {"target": "spam", "task": "classification"},
    "adult": {"target": "income"},
    "qsar_biodegradation": {"target": "class", "task": "classification"},
    "satellite": {"target": "classes"},
}
UNSEEN: dict[str, dict[str, Any]] = {  # no setting was chosen on these
    "wine_quality_white": {"target": "quality", "task": "regression"},
    "breast_cancer_wisconsin": {"target": "class", "task": "classification", "drop": ["sample_code_number"]},
}
FRIEDMAN = "friedman1"
TABLES = (*HEADLINE, *UNSEEN, FRIEDMAN)
TIMED = "california_housing"  # 20,640 rows

BUDGETS = {
    "frugal": (200, 500, 1000, 2000, 3000, 5000, 7000, 10_000, 20_000, 50_000, 200_000, 2_000_000),
    "pooled": (2000, 10_000, 50_000, 200_000, 2_000_000),
}


class Point(NamedTuple):
    """One model. `step` is its budget, or for `boost` its round."""

    protocol: str
    step: int
    error: float
    bytes: float
    predict_bytes: float  # for each row


@dataclass(frozen=True)
class Case:
    table: str
    seed: int

    def study(self, data: Path, **settings: Any) -> Study:
        if self.table == FRIEDMAN:
            source, fixed = FRIEDMAN, {"agents": 5, "rows": 5000, "learner": "spline"}
        else:
            source, fixed = str(data / f"{self.table}.csv"), {"agents": 4} | (HEADLINE | UNSEEN)[self.table]
        return open_study(source).override(fixed | {"seed": self.seed} | settings)


class SharedFits(Journal):
    """Every budget starts from the same fits to the labels, which are then made only once."""

    def __init__(self) -> None:
        self._fits: dict[str, Fit] = {}

    def recall(self, key: str, fit: Callable[[], Fit]) -> Fit:
        if key not in self._fits:
            self._fits[key] = fit()
        return self._fits[key]


def source_digest() -> str:
    """Of all that can change a figure: the package, and this file's settings."""
    package = Path(colonnade.__file__).parent
    folders = (package / name for name in ("agents", "fusion", "protocol", "experiments"))
    files = [Path(__file__), *sorted(package.glob("*.py"))]
    files += [file for each in folders for file in sorted(each.rglob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def measure(case: Case, data: Path, cache: Path, source: str) -> list[Point]:
    """Every protocol at every budget, on one split. A finished case is kept in `cache`."""
    table = b"" if case.table == FRIEDMAN else (data / f"{case.table}.csv").read_bytes()
    key = hashlib.sha256(json.dumps([asdict(case), source]).encode() + table).hexdigest()
    path = cache / f"{case.table}-{case.seed}-{key[:16]}.json"
    if not path.exists():
        write_file(path, json.dumps(_points(case, data)).encode())
    return [Point(*point) for point in json.loads(path.read_text())]


def _points(case: Case, data: Path) -> list[Point]:
    def unit(summary: dict[str, Any]) -> float:
        return 1.0 if case.table == FRIEDMAN else summary["test_variance"] or 1.0

    def point(protocol: str, budget: int) -> Point:
        study = case.study(data, protocol=protocol, budget=budget or None, monitor=False)
        summary = run_study(study, journals=journals)
        assert summary is not None
        spent = summary["bytes"]["setup"] + summary["bytes"]["train"]
        error = summary["test_error"] / unit(summary)
        return Point(protocol, budget, error, spent, summary["predict_bytes_per_row"])

    journals = [SharedFits() for _ in range(5)]
    points = [point("solo", 0), *(point(name, each) for name, budgets in BUDGETS.items() for each in budgets)]
    with tempfile.TemporaryDirectory() as temporary:
        out = Path(temporary) / "run"
        summary = run_study(case.study(data, protocol="boost"), out)
        assert summary is not None
        for row in csv.DictReader((out / folder.HISTORY).read_text().splitlines()):
            error, answers = float(row["test_error"]) / unit(summary), summary["predict_bytes_per_row"]
            points.append(Point("boost", int(row["round"]), error, int(row["bytes"]), answers))
    return points


def seconds(data: Path) -> dict[str, float]:
    """Processor time of ten rounds of `boost`, and of `frugal` with no budget, which is its slowest."""
    times = {}
    for protocol in ("boost", "frugal"):
        start = time.process_time()
        run_study(Case(TIMED, 0).study(data, protocol=protocol, monitor=False))
        times[protocol] = time.process_time() - start
    return times
