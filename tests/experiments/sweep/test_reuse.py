"""A worker keeps tables and fits between runs, and no result shows it."""

import json

import pytest
from samples import houses

from colonnade.agents.learners import Learner
from colonnade.experiments.run.training import train
from colonnade.experiments.study.resolve import load_study
from colonnade.experiments.sweep import attempt
from colonnade.experiments.sweep.plan import make_plan
from colonnade.experiments.tables.scan import Scan

DATA = '[data]\ntable = "h.csv"\ntarget = "price"\nid = "id"\nlearner = "linear"\nagents = 2\n'


@pytest.fixture
def studies(tmp_path):
    def planned(lists):
        houses(80).to_csv(tmp_path / "h.csv", index=False)
        (tmp_path / "s.toml").write_text(f"{DATA}[protocol]\nname = 'stacking'\nrounds = 2\n[sweep]\n{lists}")
        return [run.study for run in make_plan(load_study(tmp_path / "s.toml")).runs]

    return planned


@pytest.fixture
def calls(monkeypatch):
    def of(holder, name):
        made, real = [], getattr(holder, name)
        monkeypatch.setattr(holder, name, lambda *given, **named: made.append(1) or real(*given, **named))
        return made

    return of


def on_one_bench(studies, folder, keep_model=False):
    bench = attempt.RunCache()
    for number, study in enumerate(studies):
        bench.run(study, folder / str(number), keep_model=keep_model)
        yield json.loads((folder / str(number) / "summary.json").read_text())


@pytest.mark.parametrize(
    "lists",
    [
        'protocol = ["stacking", "boost", "frugal", "pooled"]',
        'seed = [0, 1]\npartition = ["blocks", "random"]\nonly = [[], ["agent2"]]',
        'learner = ["linear", "tree"]\ntest_size = [0.2, 0.3]',
        'labels_at = ["all", "fusion"]\nbudget = [500, 900, "none"]',
    ],
    ids=["protocols", "columns", "learners", "labels"],
)
def test_a_run_is_the_same_after_others_as_alone(studies, tmp_path, lists):
    planned = studies(lists)
    for study, summary in zip(planned, on_one_bench(planned, tmp_path), strict=True):
        alone = train(study)
        assert all(summary[key] == alone[key] for key in alone if key not in ("files", "checksum"))


def test_a_second_run_reads_and_fits_nothing_and_its_folder_is_whole(studies, tmp_path, calls):
    planned = studies('codec = ["f32", "q4"]')
    fits, reads = calls(Learner, "regress"), calls(Scan, "__init__")
    runs = on_one_bench(planned, tmp_path, keep_model=True)
    first, so_far = next(runs), (len(fits), len(reads))
    assert next(runs)["files"].keys() == first["files"].keys() >= {"model/agent-2.zip"}
    assert (len(fits), len(reads)) == so_far and all(so_far)


def test_fits_beyond_the_limit_are_made_again(studies, tmp_path, calls, monkeypatch):
    monkeypatch.setattr(attempt, "FIT_BYTES", 5000)
    planned, fits = studies('codec = ["f32", "q4"]'), calls(Learner, "regress")
    counts = [len(fits) for _ in on_one_bench(planned, tmp_path)]
    assert counts[1] == 2 * counts[0]


def test_each_run_draws_its_own_noise(studies, tmp_path):
    study, *_ = studies("label_epsilon = [1]\nlabel_range = [[0, 1000]]")
    first, second = on_one_bench([study, study], tmp_path)
    assert first["test_error"] != second["test_error"]
