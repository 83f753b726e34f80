"""What must hold of a run with very many agents, or a table that memory cannot hold."""

import resource
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

pytestmark = pytest.mark.exhaustive


def test_a_rounds_bytes_are_in_proportion_to_the_agents(inline):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(2500, 256))).add_prefix("x")
    table.assign(y=table.sum(axis=1)).to_csv("wide.csv", index=False)
    flags = ("--target", "y", "--learner", "linear", "--alpha", 10, "--rounds", 3, "--json")
    runs = {agents: inline("run", "wide.csv", "--agents", agents, *flags) for agents in (4, 32, 256)}
    assert len({run["bytes"]["train"] / run["rounds"] / agents for agents, run in runs.items()}) == 1


def test_a_table_past_the_memory_gets_one_message_that_names_it(tmp_path):
    table, limit = tmp_path / "huge.parquet", 3 * 10**9
    zeros = pa.array(np.zeros(10_000_000))  # 3.2 GB in memory, and next to nothing on disk
    columns = {f"x{j}": zeros for j in range(39)} | {"y": np.arange(len(zeros)) % 99.5}
    pyarrow.parquet.write_table(pa.table(columns), table)
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "colonnade",
            "run",
            table,
            "--target=y",
            "--learner=linear",
            "--transport=local",
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)),
        capture_output=True,
        text=True,
        timeout=300,
    )
    (error,) = [line for line in done.stderr.splitlines() if line.startswith("error:")]
    assert table.name in error and "memory" in error and "Traceback" not in done.stderr
