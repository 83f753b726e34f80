"""A run does each of its first steps once, and starts without libraries that it has no use for."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from samples import houses, write_parties

from colonnade.experiments.study import resolve


@pytest.mark.parametrize("files", ["one table", "a file a party"])
def test_the_study_is_resolved_once_and_each_file_read_once(inline, monkeypatch, files):
    houses(20_000).to_csv("houses.csv", index=False)
    table = ["houses.csv", "--target", "price", "--id", "id", "--agents", 3]
    study = table if files == "one table" else [write_parties(Path("p"))]
    resolved, opened = [], Counter()
    settled = resolve.settled
    monkeypatch.setattr(resolve, "settled", lambda study: resolved.append(study) or settled(study))
    here = str(Path.cwd())

    def listen(event, arguments):
        if event == "open" and here and str(arguments[0]).endswith(".csv"):
            opened[Path(str(arguments[0])).name] += 1

    sys.addaudithook(listen)
    inline("run", *study, "--learner", "linear", "--rounds", 1)
    here = ""  # a hook cannot be removed
    assert len(resolved) == 1
    assert set(opened.values()) == {1}, opened


def test_a_plain_run_loads_no_slow_library_and_no_other_protocol():
    script = """
import sys
from colonnade.cli import dispatch
dispatch("run friedman1 --rows 100 --learner linear --rounds 1 --transport local".split())
print(list({"scipy", "sklearn", "matplotlib", "colonnade.protocol.frugal"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"
