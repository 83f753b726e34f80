import re
import shutil
import tomllib
from pathlib import Path

import pytest
from conftest import ROOT
from samples import houses
from sweeping import DATA, HOUSES, study, workspace  # noqa: F401

from colonnade.errors import InputError
from colonnade.experiments.run.training import train
from colonnade.experiments.study.resolve import load_study
from colonnade.experiments.sweep import sweep
from colonnade.experiments.sweep.plan import make_plan
from colonnade.protocol.session.registry import DEFAULTS

pytestmark = pytest.mark.usefixtures("workspace")


def planned(*arguments, **options):
    return [run.settings for run in make_plan(study(*arguments, **options)).runs]


def ids(*arguments, **options):
    return [run.id for run in make_plan(study(*arguments, **options)).runs]


def test_a_protocol_is_run_only_for_the_settings_that_it_uses():
    lists = """protocol = ["averaging", "stacking", "frugal"]
        alpha = [1, 2]\ncodec = ["f32", "q4"]\nbudget = ["20kB", "none"]"""
    runs = planned(lists)
    assert runs[0] == {"protocol": "averaging"}
    assert [list(run) for run in runs[1:9]] == [["protocol", "alpha", "codec", "budget"]] * 8
    assert runs[9:] == [{"protocol": "frugal", "budget": "20kB"}, {"protocol": "frugal", "budget": "none"}]


def test_the_default_protocol_follows_the_task():
    plan = make_plan(study('table = ["iris", "friedman1"]', "", ""))
    assert [run.protocol for run in plan.runs] == [DEFAULTS["classification"], DEFAULTS["regression"]]


def test_votes_have_no_codec():
    plan = make_plan(study('codec = ["f32", "q4"]', 'name = "crowd"', 'table = "iris"'))
    assert [(run.id.split("-")[0], run.settings) for run in plan.runs] == [("crowd", {})]
    assert plan.notes == ["no protocol here has a use for codec"]


@pytest.mark.parametrize(
    "lists",
    [
        "alpha = [10, 10.0]",
        "delta = [0, 0.0]",
        'budget = ["20kB", 20000, 2e4, "0.02 MB"]',
        'codec = ["q4", "Q4"]',
        'protocol = ["icoa", "ICOA"]',
        'learner = ["tree", "Tree", { name = "tree" }, ["tree", "tree"]]',
        'agent = [[["x1"], ["x2"]], [["X1"], ["x2"]]]',
        "seed = [1, 1]",
    ],
)
def test_equivalent_spellings_are_one_run(lists):
    assert len(ids(lists, data='table = "friedman1"\nagents = 2')) == 1


def test_a_default_is_the_same_run_stated_or_not():
    stated = """protocol = ["icoa"]\nalpha = [1]\ndelta = ["auto"]\ncodec = ["f32"]\nbudget = ["none"]
        seed = [0]\nrows = [5000]\nagents = [5]\nlearner = ["lightgbm"]\ntask = ["regression"]
        keep = ["common"]\ntest_size = [0.2]\nskip_rows = [0]\n[slurm]\ntime = 5\n[run]\ndeadline = 9"""
    assert ids(stated, "", 'table = "friedman1"') == ids("", "", 'table = "friedman1"')


def test_whatever_shapes_a_result_makes_another_run():
    lists = (
        'seed = [0, 1]\ntest_size = [0.2, 0.3]\nmonitor = [true, false]\ntable = ["friedman1", "friedman2"]'
    )
    assert len(set(ids(f"{lists}\nagents = [1, 2]\nrows = [100, 120]"))) == 64


@pytest.mark.parametrize(
    "lists",
    [
        'partition = ["blocks", "random"]',
        'only = [[], "agent1", ["agent2"]]',
        "absent = [0, 0.5]",
        'labels_at = ["all", "fusion"]',
        'split = ["random", "stratified"]',
        'weight = ["none", "x1"]',
        'metric = ["mae", "r2"]',
        "audit = [false, true]",
    ],
)
def test_how_the_data_is_used_and_judged_can_be_swept(lists):
    ((key, values),) = tomllib.loads(lists).items()
    assert planned(lists) == [{key: value} for value in values]


def test_noise_is_swept_where_one_party_holds_the_labels_and_its_cost_is_said():
    lists = 'labels_at = ["all", "fusion"]\nlabel_epsilon = ["none", 1, 2]\nseed = [0, 1]'
    plan = make_plan(study(lists, data=f"{DATA}\nlabel_range = [0, 1]"))
    found = [(run.study.data.labels_at, run.study.data.label_epsilon) for run in plan.runs[::2]]
    assert found == [(None, None), ("fusion", None), ("fusion", 1), ("fusion", 2)]
    assert "spends its own ε" in plan.notes[-1] and plan.notes[-1].endswith("up to ε = 6")


def test_test_files_lie_beside_the_study_and_count_by_their_content():
    def name(file, rows):
        houses(80 + rows)[80:].to_csv(file, index=False)
        (run,) = make_plan(study(f'test = ["{file}"]', data=HOUSES)).runs
        assert run.study.data.test == str(Path(file).absolute())
        return run.id

    assert name("a.csv", 20) == name("b.csv", 20) != name("b.csv", 21)


def test_the_data_is_surveyed_once_for_all_seeds_and_partitions(monkeypatch):
    surveys = []
    monkeypatch.setattr(
        "colonnade.experiments.sweep.plan.train", lambda *a, **k: surveys.append(1) or train(*a, **k)
    )
    lists = 'seed = [0, 1]\npartition = ["blocks", "random"]\nagents = [2, 3]\nlabels_at = ["all", "fusion"]'
    assert len(ids(lists)) > 8 and len(surveys) == 1


def test_identity_follows_the_content_of_data_and_plugins():
    lists = 'protocol = ["refit", "sweep_plugins:Moody"]'
    before = ids(lists, data=HOUSES)
    shutil.copy("houses.csv", "copy.csv")
    assert ids(lists, data=HOUSES.replace("houses", "copy")) == before
    with open("sweep_plugins.py", "a") as source:
        source.write("# edited\n")
    edited = ids(lists, data=HOUSES)
    assert edited[0] == before[0] and edited[1] != before[1]
    with open("sweep_plugins.py", "a") as source:
        source.write("def later():\n    from helpers import sums\n")
    Path("helpers").mkdir()
    found = set()
    for text in ("A = 1", "A = 2"):
        Path("helpers/sums.py").write_text(text)
        found.add(ids(lists, data=HOUSES)[1])
    assert len(found) == 2
    houses(81).to_csv("houses.csv", index=False)
    assert not set(ids(lists, data=HOUSES)) & set(edited)


def test_a_plugin_s_own_setting_does_not_multiply_other_protocols():
    runs = planned('protocol = ["refit", "sweep_plugins:Moody"]\nmood = ["calm", "other"]')
    assert [run.get("mood") for run in runs] == [None, "calm", "other"]


def test_a_protocol_is_left_out_of_tables_whose_task_it_does_not_do():
    plan = make_plan(study('table = ["iris", "friedman1"]\nprotocol = ["crowd"]', "", ""))
    assert [run.settings["table"] for run in plan.runs] == ["iris"]
    assert "does not do regression" in plan.notes[0]


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ("alhpa = [1]", "did you mean 'alpha'"),
        ("seeds = [1]", "did you mean 'seed'"),
        ('name = ["icoa"]', "did you mean 'protocol'"),
        ('protocol = ["sweep_plugins:Moody"]\nmod = ["calm"]', "did you mean 'mood'"),
        ("alpha = []", "'alpha' in [sweep] is empty"),
        ("alpha = 10", "alpha = [10]"),
        ("alpha = [1, 0.5]", "at least 1"),
        ("alpha = [1, 1000]", "96 training rows"),
        ('alpha = [1, "many"]', "'many'"),
        ('protocol = ["icoa", "icao"]', "did you mean 'icoa'"),
        ('protocol = ["icoa", "crowd"]', "does not do regression"),
        ('protocol = ["averaging"]\ncodec = ["q9"]', "unknown codec"),
        ('budget = ["20kB", "lots"]', "'lots'"),
        ('learner = ["linear", "tre"]', "did you mean 'tree'"),
        ("agents = [2, 6]", "with agents=6: there are more agents"),
        ("seed = [0, -1]", "seed"),
        ('topology = ["star", "ring"]', "star or peers"),
        ('transport = ["mpi"]', "belongs in [run]"),
        ('link = ["lan", "wan"]', "belongs in [run]"),
        ('[run]\nlink = "pigeon"', "'pigeon'"),
        (f"seed = {list(range(400))}\nrounds = {list(range(1, 400))}", "the limit is 100,000"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_list_is_refused_before_anything_is_written(lists, message):
    with pytest.raises(InputError, match=re.escape(message)):
        sweep(study(lists), Path("out"))
    assert not Path("out").exists()


def test_a_key_in_the_wrong_section_is_told_its_own():
    Path("s.toml").write_text(
        '[data]\ntable = "friedman1"\n[protocol]\nlabels_at = "fusion"\n[sweep]\nseed = [0]\n'
    )
    with pytest.raises(InputError, match=re.escape("'labels_at' in [protocol]; it belongs in [data]")):
        sweep(load_study(Path("s.toml")), Path("out"))


def test_bad_data_is_one_message_and_not_a_failure_a_run():
    houses(80).assign(id="same").to_csv("houses.csv", index=False)
    with pytest.raises(InputError, match="'same'"):
        sweep(study("seed = [0, 1]", data=HOUSES), Path("out"))


def test_a_folder_of_something_else_is_left_alone(inline):
    study("seed = [0]")
    Path("study.toml").write_text("# mine")
    assert "is no sweep folder" in inline.refusal("sweep", "s.toml", "--out", ".")
    assert "is a file" in inline.refusal("sweep", "s.toml", "--out", "s.toml")
    assert "--out" in inline.refusal("sweep", "s.toml")
    assert "no run 'icoa-0'" in inline.refusal("sweep", "s.toml", "--out", "out", "--only", "icoa-0")
    assert Path("study.toml").read_text() == "# mine" and not Path("out").exists()


def test_the_example_study_plans():
    assert len(make_plan(load_study(ROOT / "examples" / "study.toml")).runs) == 42
