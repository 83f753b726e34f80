"""What follows from a setting's declaration, checked for every setting there is."""

import dataclasses
import inspect
import math
from pathlib import Path

import numpy as np
import pytest
import typer
from sklearn.base import clone
from sweeping import DATA, study

from colonnade import ColonnadeClassifier, ColonnadeRegressor, InputError
from colonnade.cli import app
from colonnade.experiments.run.training import Training, load
from colonnade.experiments.study.job import job_of, settings_identity
from colonnade.experiments.study.resolve import load_study, resolve
from colonnade.experiments.sweep.plan import make_plan
from colonnade.protocol.session.job import Job
from colonnade.settings.declared import SETTINGS
from colonnade.settings.study import Study

pytestmark = pytest.mark.usefixtures("inline")  # for its working folder

EDGES = "from,to,metres\nfusion,agent1,10\nagent1,agent2,{}\n"
NUMBERS = [
    setting
    for setting in SETTINGS.values()
    if setting.section in ("data", "run") and setting.about.rule and setting.alternatives[0] in (int, float)
]


def loaded(text, data=DATA):
    Path("s.toml").write_text(f"[data]\n{data}\n{text}\n")
    return load_study(Path("s.toml"))


def ids(lists, protocol='name = "stacking"'):
    return [run.id for run in make_plan(study(lists, protocol)).runs]


def test_each_has_its_flag_and_parameter():
    flags = {flag for option in typer.main.get_command(app).commands["run"].params for flag in option.opts}
    for name, setting in SETTINGS.items():
        assert (setting.flag in flags) == bool(setting.about.flag)
        for kind in (ColonnadeRegressor, ColonnadeClassifier) if setting.about.estimator else ():
            assert inspect.signature(kind).parameters[name].default == setting.default
            assert clone(kind(**{name: "given"})).get_params()[name] == "given"
    with pytest.raises(TypeError, match="unexpected keyword argument 'grahp'"):
        ColonnadeRegressor(grahp="chain")


@pytest.mark.parametrize("setting", NUMBERS, ids=lambda setting: setting.name)
@pytest.mark.parametrize("value", [-1, math.nan, "many"])
def test_a_bad_number_is_refused_in_the_users_own_terms(setting, value):
    with pytest.raises(InputError, match=f"^{setting.flag} cannot be"):
        Study().override({setting.name: value})
    with pytest.raises(InputError, match=f"^s.toml: {setting.section}.{setting.name} cannot be"):
        Path("s.toml").write_text(f"[{setting.section}]\n{setting.name} = {value!r}")
        load_study(Path("s.toml"))
    if setting.about.estimator:
        with pytest.raises(InputError, match=f"^{setting.name} cannot be"):
            ColonnadeRegressor(**{setting.name: value}).fit(np.eye(8), np.arange(8))


@pytest.mark.parametrize("setting", NUMBERS, ids=lambda setting: setting.name)
def test_a_number_reaches_the_identity_and_the_job(setting):
    value, base = 50 if setting.alternatives[0] is int else 0.25, loaded("")
    changed = resolve(base.override({setting.name: value}))
    assert (settings_identity(changed) != settings_identity(resolve(base))) == setting.about.identity
    if setting.name in [field.name for field in dataclasses.fields(Job)]:
        assert getattr(job_of(changed), setting.name) == value


def test_the_network_reaches_the_job():
    Path("e.csv").write_text(EDGES.format(""))
    keys = 'graph = "e.csv"\nfault = ["loss:0.1", "stuck:agent2"]\nedge_metres = 30\nradio_nj = 20'
    job = Training(load(loaded(f"[run]\n{keys}"))).job
    assert job.network.graph.metres == {(0, 1): 10, (1, 2): 30}
    assert (job.network.loss, job.network.first_order.electronics) == (0.1, 20e-9)
    assert [fault.kind for fault in job.sensor_faults] == ["stuck"]
    assert job_of(resolve(loaded('[run]\ngraph = "none"\nfault = "none"'))).network is None


@pytest.mark.parametrize("section", ["", "[protocol]\n", "[run]\n"])
def test_the_newer_keys_may_be_in_any_section(section):
    found = loaded(f'{section}graph = "e.csv"\npatience = 3\nmany = "summarize"\nfault = "loss:0.1"')
    assert (found.run.graph, found.run.patience) == (str(Path("e.csv").absolute()), 3)
    assert (found.run.fault, found.data.many, found.protocol) == (("loss:0.1",), "summarize", {})
    with pytest.raises(InputError, match="guard is in both"):
        loaded("guard = true\n[run]\nguard = false")


def test_a_protocol_keeps_a_setting_that_has_the_name_of_ours(monkeypatch, inline):
    assert loaded('[protocol]\nname = "trees"\npatience = 3').protocol["patience"] == 3
    assert loaded('[protocol]\npatience = 3\n[[sweep.method]]\nprotocol = "trees"').run.patience is None
    seen = []
    monkeypatch.setattr("colonnade.experiments.run.training.train", lambda got, *_, **__: seen.append(got))
    inline("run", "friedman1", "--protocol", "trees", "--patience", 60, "--set", "patience=3")
    assert (seen[0].study.run.patience, seen[0].study.protocol["patience"]) == (60, 3)
    plan = make_plan(study('patience = [3, 4]\n"run.patience" = ["none", 60]', 'name = "trees"'))
    both = [(run.study.protocol["patience"], run.study.run.patience) for run in plan.runs]
    assert both == [(3, None), (3, 60), (4, None), (4, 60)] and "run.patience" in plan.notes[0]


def test_a_list_of_columns_is_one_key():
    found = loaded('[[agent]]\nid = ["a,b", "c"]', 'labels = "l.csv"\nid = ["store", "day"]')
    assert (found.data.id, found.agent[0].id) == ("store,day", '"a,b",c')


def test_none_in_a_sweep_is_the_run_without_that_setting():
    (plain,) = ids("seed = [0]")
    for lists in (
        'graph = ["none", "chain"]',
        'patience = ["none", 60]',
        'predict_bits = ["none", 16]',
        'lifetime = ["none", 1000]',
        "guard = [false, true]",
        'fault = ["none", "loss:0.1"]',
        'fault = [[], ["loss:0.1", "slow:agent1:10"]]',
    ):
        off, on = ids(lists)
        assert off == plain != on


def test_a_methods_faults_are_one_value_unless_they_are_nested():
    def faults(value):
        plan = make_plan(study(f'[[sweep.method]]\nprotocol = "stacking"\nfault = {value}'))
        return [run.conditions["fault"] for run in plan.runs]

    assert faults('["loss:0.1", "offline:0.1"]') == [["loss:0.1", "offline:0.1"]]
    assert faults('[["loss:0.1"], ["offline:0.1"]]') == [["loss:0.1"], ["offline:0.1"]]


def test_the_link_counts_only_under_a_clock():
    plan = make_plan(study('link = ["sensor", "wan"]\ngraph = ["none", "chain"]', 'name = "stacking"'))
    assert [run.settings.get("link") for run in plan.runs] == [None, "sensor", "wan"]


def test_a_real_radio_or_a_lifetime_makes_it_count():
    plan = make_plan(study('link = ["lora:SF9", "802.15.4", "wan", "lan"]', 'name = "stacking"'))
    assert [run.settings.get("link") for run in plan.runs] == ["lora:SF9", "802.15.4", None]
    plan = make_plan(
        study('link = ["wan", "lan"]\nlifetime = [10]\nbatch_rows = [1, 4]', 'name = "stacking"')
    )
    assert len(plan.runs) == 4


def test_a_file_of_edges_counts_by_its_content():
    for name, metres in (("a", 20), ("b", 20), ("c", 21)):
        Path(f"{name}.csv").write_text(EDGES.format(metres))
    assert ids('graph = ["a.csv"]') == ids('graph = ["b.csv"]') != ids('graph = ["c.csv"]')
    with pytest.raises(InputError, match="did you mean 'chain'"):
        ids('graph = ["chian"]')


KEEPING = """
from colonnade.protocol.rivals.baselines import Averaging


class Keeping(Averaging):
    keep: float = 1.0
    seed: int = 0
    missing: str = "skip"
"""


def test_a_plug_in_may_have_a_setting_named_like_any_of_ours(inline):
    Path("keeping.py").write_text(KEEPING)
    run = ("run", "friedman1", "--rows", 60, "--learner", "linear", "--protocol", "keeping:Keeping", "--json")
    own = ("--set", "keep=0.5", "--set", "seed=7", "--set", "missing=fill")
    summary = inline(*run, *own, "--keep", "all", "--seed", 3, "--out", "run")
    assert (summary["settings"], summary["seed"]) == ({"keep": 0.5, "seed": 7, "missing": "fill"}, 3)
    again = inline("run", "run/study.toml", "--json")
    assert (again["settings"], again["identity"]) == (summary["settings"], summary["identity"])
    assert inline(*run, *own[:2], *own[4:], "--keep", "all", "--seed", 3)["identity"] != summary["identity"]
    plan = make_plan(study('keep = [0.25, 0.5]\n"data.keep" = ["all"]', 'name = "keeping:Keeping"'))
    assert [(run.study.protocol["keep"], run.study.data.keep) for run in plan.runs] == [
        (0.25, "all"),
        (0.5, "all"),
    ]
