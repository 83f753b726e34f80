"""Run folders: never overwritten unasked, resumed exactly, and never misread."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import TESTS
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from samples import houses, predictions, rows_of

from colonnade.agents.learners import Learner
from colonnade.errors import ExpectedError, InputError
from colonnade.experiments.store import models
from colonnade.experiments.store.folder import RunFolder
from colonnade.experiments.store.staging import Staging
from colonnade.experiments.study.job import settings_identity

RUN = (
    "run",
    "houses.csv",
    "--target",
    "price",
    "--id",
    "id",
    "--agents",
    3,
    "--learner",
    "poly4",
    "--alpha",
    2,
)
RUN += ("--rounds", 3, "--codec", "q4+ef")
STORED = TESTS / "stored"


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def table(tmp_path):
    houses().to_csv(tmp_path / "houses.csv", index=False)


def run_but(flag, value):
    place = RUN.index(flag) + 1
    return (*RUN[:place], value, *RUN[place + 1 :])


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def failing(monkeypatch, name, after, error):
    """Make `os.<name>` raise once it has worked `after` times."""
    real, calls = getattr(os, name), iter(range(after))

    def counted(*arguments):
        if next(calls, None) is None:
            raise error
        return real(*arguments)

    monkeypatch.setattr(os, name, counted)


def test_nothing_is_overwritten_unasked(inline):
    inline(*RUN, "--out", "run")
    before = contents("run")
    assert "--overwrite" in inline.refusal(*RUN, "--out", "run")
    assert "training rows" in inline.refusal(*run_but("--alpha", 999), "--out", "run", "--overwrite")
    assert contents("run") == before
    Path("run/mine.txt").write_text("keep")
    inline(*run_but("--agents", 2), "--out", "run", "--overwrite")
    assert set(before) ^ set(contents("run")) == {
        "mine.txt",
        "model/agent-3.zip",
        "model/agent-3-importance.csv",
    }
    Path("study.toml").write_text("mine")
    assert "no run folder" in inline.refusal(*RUN, "--out", ".", "--overwrite")
    assert "is a file" in inline.refusal(*RUN, "--out", "houses.csv")


def test_a_cut_at_every_write_resumes_to_the_same_folder(inline, monkeypatch):
    inline(*RUN, "--out", "whole")
    for writes in range(100):
        with monkeypatch.context() as patch:
            failing(patch, "replace", writes, Killed())
            try:
                inline(*RUN, "--out", f"cut{writes}")
                break
            except Killed:
                assert not Path(f"cut{writes}/summary.json").exists()
        inline(*RUN, "--out", f"cut{writes}", "--resume")
        assert contents(f"cut{writes}") == contents("whole")
    assert 20 < writes < 99


def test_resuming_reuses_the_fits_and_refuses_changes(inline, monkeypatch):
    inline(*RUN, "--out", "whole")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Staging, "finish", lambda *_: (_ for _ in ()).throw(Killed()))
        inline(*RUN, "--out", "cut")
    assert "--resume" in inline.refusal(*RUN, "--out", "cut")
    assert "unfinished" in inline.refusal("predict", "cut", "houses.csv", "--out", "p.csv")
    for folder in ("cut", "whole"):
        assert "the setting 'seed' changed" in inline.refusal(*RUN, "--seed", 1, "--out", folder, "--resume")
        houses().assign(area=0.5).to_csv("houses.csv", index=False)
        assert "the data of 'table' changed" in inline.refusal(*RUN, "--out", folder, "--resume")
        houses().to_csv("houses.csv", index=False)

    shutil.copytree("cut", "garbled")
    for path in Path("garbled").glob("unfinished/agent-1-*/*.zip"):
        path.write_bytes(path.read_bytes()[:-40])
    inline(*RUN, "--out", "garbled", "--resume")
    monkeypatch.setattr(Learner, "regress", lambda *_: pytest.fail("a fit was made again"))
    assert inline(*RUN, "--out", "cut", "--resume", "--no-monitor", "--json")["rounds"] == 3
    assert inline(*RUN, "--out", "garbled", "--resume", "--json") == RunFolder(Path("whole")).summary
    assert contents("garbled") == contents("whole")


@pytest.mark.parametrize("writes", [0, 3, 12, 18])
def test_a_full_disk_damages_no_earlier_result(inline, monkeypatch, writes):
    inline(*RUN, "--out", "run")
    before = contents("run")
    failing(monkeypatch, "fsync", writes, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    with pytest.raises(ExpectedError, match=r"cannot write .*No space left") as caught:
        inline(*RUN, "--seed", 1, "--out", "run", "--overwrite")
    assert caught.value.exit_status == 1
    assert before.items() <= contents("run").items()


@pytest.mark.parametrize("writes", [4, 9])
def test_a_run_under_faults_resumes_to_the_same_result(inline, monkeypatch, writes):
    faulty = (*RUN, "--graph", "grid", "--fault", "crash:agent3:2", "--fault", "loss:0.2", "--json")
    whole = inline(*faulty, "--out", "whole")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        failing(patch, "fsync", writes, Killed())
        inline(*faulty, "--out", "run")
    assert "'fault' changed" in inline.refusal(*faulty, "--fault", "offline:0.1", "--out", "run", "--resume")
    assert (
        inline(*faulty, "--out", "run", "--resume") == whole and whole["lost"] and whole["network"]["retries"]
    )


def test_two_jobs_cannot_share_a_folder(inline):
    first = Staging(Path("run"), False, False)
    first.begin({"settings": {}, "data": {}}, "")
    assert "another job" in inline.refusal(*RUN, "--out", "run", "--overwrite")
    first.release()


def test_damage_is_an_error_or_harmless(inline):
    inline(*RUN, "--out", "run")
    whole = contents("run")

    def read_all():
        inline("predict", "run", "houses.csv", "--out", "p.csv")
        run = RunFolder(Path("run"))
        return predictions("p.csv"), run.summary, run.ledger(), run.history(), run.events()

    expected = read_all()

    @settings(
        max_examples=150,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.sampled_from(sorted(whole)), st.floats(0, 1, exclude_max=True), st.integers(0, 255))
    def damage(name, where, flip):
        data, at = whole[name], int(where * len(whole[name]))
        Path("run", name).write_bytes(
            data[:at] + (bytes([data[at] ^ flip]) + data[at + 1 :] if flip else b"")
        )
        try:
            assert read_all() == expected
        except InputError as error:
            assert "run" in str(error)
        finally:
            Path("run", name).write_bytes(data)

    damage()


def test_a_later_format_is_refused(inline):
    summary = inline(*RUN, "--out", "run", "--json")
    Path("run/summary.json").write_text(json.dumps(summary | {"format": 99}))
    assert "upgrade" in inline.refusal("predict", "run", "houses.csv", "--out", "p.csv")


def test_a_model_file_cannot_call_a_function():
    from sklearn.preprocessing import FunctionTransformer

    with pytest.raises(InputError, match="not on the trusted list"):
        models.loads(models.dumps(FunctionTransformer(os.getcwd)), "model")


def test_plain_values_come_back_whole():
    value = {
        "a": [1, 2.5, None, ("x", True)],
        "b": np.asfortranarray(np.arange(6, dtype=np.uint64).reshape(2, 3)),
    }
    back = models.loads(models.dumps(value), "model")
    assert back["a"] == value["a"]
    np.testing.assert_array_equal(back["b"], value["b"], strict=True)


@pytest.mark.parametrize(
    "stored",
    sorted(path.parent for path in STORED.glob("format-?/*/summary.json")),
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_stored_runs_of_every_format_open_whole(inline, stored, monkeypatch):
    monkeypatch.syspath_prepend(STORED / "format-1")
    run = RunFolder(stored)
    assert sum(entry.bytes for entry in run.ledger()) == run.summary["bytes"]["total"]
    assert len(run.history()) == run.summary["rounds"]
    assert len(run.study.agent) + 1 == len(run.events())
    inline("predict", stored, stored.parent / "new.csv", "--out", "p.csv", "--trust", "capped:Cap")
    for row, expected in zip(rows_of("p.csv"), rows_of(stored.with_suffix(".csv")), strict=True):
        for name, cell in expected.items():
            assert row[name] == cell or float(row[name]) == pytest.approx(float(cell), rel=1e-5)


def test_a_run_from_before_a_setting_existed_resumes_at_its_default(inline, monkeypatch):
    flags = ("run", "friedman1", "--rows", 100, "--learner", "linear")
    flags += ("--protocol", "stacking", "--out", "run")

    def without_meta(study):
        return {key: value for key, value in settings_identity(study).items() if key != "meta"}

    with monkeypatch.context() as earlier:
        earlier.setattr("colonnade.experiments.run.training.settings_identity", without_meta)
        summary = inline(*flags, "--json")
    assert "meta" not in summary["identity"]["settings"]
    assert inline(*flags, "--resume", "--json")["test_error"] == summary["test_error"]
    assert "'meta' changed" in inline.refusal(*flags, "--resume", "--set", "meta=learner")


def test_a_users_own_unfinished_folder_is_left_alone(inline):
    chapter = Path("work/unfinished/thesis/one.txt")
    chapter.parent.mkdir(parents=True)
    chapter.write_text("mine")
    assert "no part of a run" in inline.refusal("run", "friedman1", "--out", "work", "--overwrite")
    assert chapter.exists()


def test_another_tools_summary_is_left_alone(inline):
    Path("work").mkdir()
    Path("work/summary.json").write_text('{"accuracy": 0.9}')
    assert "no run folder" in inline.refusal("run", "friedman1", "--out", "work", "--overwrite")
    assert contents("work").keys() == {"summary.json"}


def test_a_plugin_written_for_the_first_release_trains_as_it_did(inline, monkeypatch):
    monkeypatch.syspath_prepend(STORED / "format-1")
    houses(80).to_csv("houses.csv", index=False)
    flags = (
        "--target",
        "price",
        "--id",
        "id",
        "--agents",
        3,
        "--learner",
        "linear",
        "--protocol",
        "capped:Capped",
    )
    summary, then = (
        inline("run", "houses.csv", *flags, "--out", "run", "--json"),
        RunFolder(STORED / "format-1/plugin"),
    )
    assert summary["test_error"] == pytest.approx(then.summary["test_error"])
    now, then = ([e for e in run.ledger() if e.phase != "monitor"] for run in (RunFolder(Path("run")), then))
    assert now == then
