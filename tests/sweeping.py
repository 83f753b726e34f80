"""Writing a sweep's study in the working folder, and reading what came of it."""

import csv
import multiprocessing
import os
import shutil
import sys
import time
from pathlib import Path

import pytest
from conftest import PATIENCE, TESTS
from samples import houses

from colonnade.__main__ import main
from colonnade.experiments.study.resolve import load_study

DATA = 'table = "friedman1"\nrows = 120\nlearner = "linear"\nagents = 2'
HOUSES = 'table = "houses.csv"\ntarget = "price"\nid = "id"\nlearner = "linear"\nagents = 2'
MOODY = 'name = "sweep_plugins:Moody"\nrounds = 2'


def study(lists, protocol="rounds = 2", data=DATA):
    Path("s.toml").write_text(f"[data]\n{data}\n[protocol]\n{protocol}\n[sweep]\n{lists}\n")
    return load_study(Path("s.toml"))


def results(out="out"):
    with open(Path(out, "results.csv"), newline="") as file:
        return list(csv.DictReader(file))


def column(name, out="out"):
    return [row[name] for row in results(out)]


def logged(name):
    return [line.split() for line in Path(name).read_text().splitlines()] if Path(name).exists() else []


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A working folder with the plug-ins, which every test imports afresh from its own copy."""
    shutil.copy(TESTS / "sweep_plugins.py", tmp_path)
    (tmp_path / "moody").touch()
    houses(80).to_csv(tmp_path / "houses.csv", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    yield
    (tmp_path / "moody").unlink(missing_ok=True)
    sys.modules.pop("sweep_plugins", None)


class Background:
    """The command `sweep s.toml --out out` in a fork of this process, which spares the imports."""

    def __init__(self, *flags, **environment):
        self.process = multiprocessing.get_context("fork").Process(target=self._be, args=(flags, environment))
        self.process.start()

    def _be(self, flags, environment):
        os.environ.update(environment)
        sys.argv = ["colonnade", "sweep", "s.toml", "--out", "out", *flags]
        sys.stdout = sys.stderr = sys.__stderr__ = Path(f"{os.getpid()}.said").open("w")  # noqa: SIM115
        main()

    def wait(self):
        """The exit status, and all that it printed."""
        self.process.join(PATIENCE)
        return self.process.exitcode, Path(f"{self.process.pid}.said").read_text()
