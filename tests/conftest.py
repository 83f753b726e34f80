import json
import os
import subprocess
import sys
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")  # before NumPy loads: tests run side by side

import pytest

from colonnade.errors import ExpectedError
from colonnade.experiments.run import launch

TESTS = Path(__file__).parent
ROOT = TESTS.parent
DATA = ROOT.parent / "shared" / "data"
PATIENCE = 240  # seconds; no test hangs for longer


def command_line(*arguments, ranks=None, flags=()):
    """The real command and its environment, under the library's launcher if `ranks` is given."""
    line, environment = [sys.executable, "-m", "colonnade", *map(str, arguments)], dict(os.environ)
    if ranks:
        line, environment = launch.command(ranks, [*flags, *line])
    return ["timeout", "-k", "5", str(PATIENCE), *line], environment


@pytest.fixture
def cli(tmp_path):
    """Run `colonnade ARGUMENTS` as a process in `tmp_path`."""

    def run(*arguments, ranks=None, flags=(), env=None):
        line, environment = command_line(*arguments, ranks=ranks, flags=flags)
        return subprocess.run(
            line, env=environment | (env or {}), cwd=tmp_path, capture_output=True, text=True
        )

    return run


class Inline:
    """The same command line inside this process, which spares the imports. It runs without MPI."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, command, *arguments):
        from colonnade.cli import dispatch

        local = ["--transport", "local"]
        if command not in ("run", "predict", "evaluate") or "--transport" in arguments:
            local = []
        status = dispatch([command, *map(str, arguments), *local])
        self.stdout, self.stderr = self._capsys.readouterr()
        assert status == 0
        return json.loads(self.stdout) if "--json" in arguments else self.stdout

    def refusal(self, *arguments):
        with pytest.raises(ExpectedError) as caught:
            self(*arguments)
        assert caught.value.exit_status == 2
        return str(caught.value)


@pytest.fixture
def inline(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Inline(capsys)


@pytest.fixture
def shared_table():
    def find(name):
        if not (DATA / f"{name}.csv").exists():
            pytest.skip("the public tables are not beside the checkout")
        return DATA / f"{name}.csv"

    return find
