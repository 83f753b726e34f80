"""Sweep folders that earlier releases wrote."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from conftest import TESTS

from colonnade.experiments.store.folder import checksum
from colonnade.experiments.study.resolve import load_study
from colonnade.experiments.sweep import review
from colonnade.experiments.sweep.folder import read_listing


@pytest.fixture
def old(tmp_path):
    return Path(shutil.copytree(TESTS / "stored" / "format-1-sweep", tmp_path / "old"))


def rows(folder):
    with open(folder / "results.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_it_is_reported(old, inline):
    assert read_listing(old)[2].settings == {"protocol": "stacking", "codec": "q4", "seed": 0}
    inline("report", old)
    assert "stacking" in next(old.rglob("*.html")).read_text()


@pytest.mark.parametrize("format", [1, 2])
def test_its_runs_are_used_and_keep_their_figures(format, inline):
    old = Path(shutil.copytree(TESTS / "stored" / f"format-{format}-sweep", "old"))
    before = rows(old)
    inline("sweep", old / "study.toml", "--out", old)
    assert "4 already done, 0 to do" in inline.stderr and "4 finished run(s) were made by" in inline.stderr
    for then, now in zip(before, rows(old), strict=True):
        assert then.items() <= now.items()
        assert now["cost"] == then.get("cost", str(int(now["bytes_setup"]) + int(now["bytes_train"])))


def test_another_version_is_named(old):
    study = load_study(old / "study.toml")
    assert "4 finished run(s) were made by Colonnade 0.1.0" in review(study, old).notes[0]
    other = review(study.override({"learner": "tree"}), old)
    assert len(other.missing) == 4 and "the learner linear" in other.notes[0]


def test_a_run_made_under_another_default_is_neither_used_nor_lost(old):
    path = old / "runs" / read_listing(old)[2].id / "summary.json"
    summary = json.loads(path.read_text())
    summary["settings"]["alpha"] = 4
    path.write_text(json.dumps(summary | {"checksum": checksum(summary)}))
    tally = review(load_study(old / "study.toml"), old)
    assert tally.reused == 3 and len(tally.missing) == 1 and path.parent.name not in tally.missing
