"""[[sweep.method]] and [[sweep.data]]: each method and each table with a label and settings of its own."""

import re
from pathlib import Path

import pytest
from samples import houses

from colonnade.errors import InputError
from colonnade.experiments.study.resolve import load_study
from colonnade.experiments.sweep import run_sweep
from colonnade.experiments.sweep.folder import read_listing
from colonnade.experiments.sweep.plan import make_plan

FRIEDMAN = '[data]\ntable = "friedman1"\nrows = 60\nagents = 2\nlearner = "linear"\n'
TABLES = """
[data]
learner = "linear"
agents = 2
[[sweep.data]]
label = "Houses"
table = "in/houses.csv"
target = "price"
drop = ["id"]
read = { separator = ";" }
[[sweep.data]]
label = "Parties"
labels = "in/labels.csv"
target = "worth"
id = "id"
read = { separator = ";" }
agent = [{ file = "in/bank.csv" }, { name = "shop", file = "in/b.csv", read = { separator = "|" } }]
[[sweep.data]]
table = "friedman1"
rows = 60
agent = [["x1"], ["x2", "x3"], ["x4"]]
"""


@pytest.fixture
def study(tmp_path):
    """Loads a study that lies beside its tables, and not in the working folder."""
    (tmp_path / "in").mkdir()
    table = houses(60)
    first, second = [name for name in table.select_dtypes("number") if name not in ("id", "price")][:2]
    table.to_csv(tmp_path / "in/houses.csv", sep=";", index=False)
    table.assign(worth=table.price)[["id", "worth"]].to_csv(tmp_path / "in/labels.csv", sep=";", index=False)
    table[["id", first]].to_csv(tmp_path / "in/bank.csv", sep=";", index=False)
    table[["id", second]].to_csv(tmp_path / "in/b.csv", sep="|", index=False)

    def load(text):
        (tmp_path / "s.toml").write_text(text)
        return load_study(tmp_path / "s.toml")

    return load


def method(label=None, **settings):
    lines = [
        f"{key} = {value!r}" for key, value in ({"label": label} | settings).items() if value is not None
    ]
    return "\n".join(["", "[[sweep.method]]", *lines, ""])


def test_each_method_has_its_own_settings_and_lists(study):
    text = FRIEDMAN + "[sweep]\nseed = [0, 1]\nalpha = [2]\n"
    text += method("Mine", protocol="boost", codec=["z2", "z3"], alpha=4)
    text += method("As published", protocol="boost", alpha=1) + method(protocol="pooled", learner="tree")
    plan = make_plan(study(text))
    assert [(run.method, run.changed) for run in plan.listed if not run.settings["seed"]] == [
        ("Mine", {"alpha": 4, "codec": "z2", "learner": "linear"}),
        ("Mine", {"alpha": 4, "codec": "z3", "learner": "linear"}),
        ("As published", {"learner": "linear"}),
        ("pooled", {"learner": "tree"}),
    ]
    assert len(plan.runs) == 8 and str(plan.runs[0]) == "Mine: seed=0 codec=z2"
    assert {run.table for run in plan.runs} == {"friedman1"}


def test_each_table_has_its_own_target_agents_and_read_options(study, tmp_path):
    given = study(TABLES + method(protocol="averaging"))

    rows = run_sweep(given, tmp_path / "out", jobs=1)
    assert [(row["table_label"], row["method_label"], row["agents"], row["error"]) for row in rows] == [
        ("Houses", "averaging", 2, None),
        ("Parties", "averaging", 2, None),
        ("friedman1", "averaging", 3, None),
    ]
    assert all(row["cost"] == row["bytes_setup"] + row["bytes_train"] for row in rows)
    stored = [load_study(tmp_path / "out/runs" / row["id"] / "study.toml") for row in rows]
    assert [run.data.target for run in stored] == ["price", "worth", "target"]
    assert [agent.name for agent in stored[1].agent] == ["bank", "shop"]
    assert [run.table for run in read_listing(tmp_path / "out")] == ["Houses", "Parties", "friedman1"]
    assert load_study(tmp_path / "out/study.toml") == given


def test_a_table_s_own_agents_beat_the_common_list(study):
    plan = make_plan(study(TABLES.replace("agents = 2", "[sweep]\nagents = [1, 2]")))
    found = [(run.table, run.conditions["agents"]) for run in plan.runs]
    assert found == [("Houses", 1), ("Houses", 2), ("Parties", 2), ("friedman1", 3)]


def test_a_run_that_two_methods_come_to_is_done_once_and_listed_for_both(study, tmp_path):
    text = FRIEDMAN + method("Any", protocol="stacking", alpha=[1, 2]) + method("Plain", protocol="stacking")
    rows = run_sweep(study(text), tmp_path / "out", jobs=1)
    assert [row["method_label"] for row in rows] == ["Any", "Any", "Plain"]
    assert rows[0]["id"] == rows[2]["id"] and len(list(Path(tmp_path, "out/runs").iterdir())) == 2


def test_sections_with_one_label_are_one_method(study):
    text = method("B", protocol="boost", codec="z2", rounds=[1, 2]) + method("B", protocol="boost", rounds=2)
    runs = make_plan(study(FRIEDMAN + text)).listed
    assert {run.method for run in runs} == {"B"}
    assert [run.settings for run in runs[1:]] == [{"codec": "z2", "rounds": 2}, {"rounds": 2}]


def test_settings_that_do_nothing_or_too_much_are_noted(study):
    text = FRIEDMAN + '[protocol]\ncodec = "q4"\n[sweep]\nprotocol = ["icoa"]\n'
    plan = make_plan(study(text + method(protocol="pooled") + method("F", protocol="frugal", codec="z2")))
    assert [run.changed.get("codec") for run in plan.runs] == ["q4", None]
    for words in (
        "also applies to pooled",
        "'F', frugal has no use for codec",
        "protocol in [sweep] is unused",
    ):
        assert any(words in note for note in plan.notes), words


def test_the_label_holder_counts_only_where_there_is_one(study):
    text = method(labels_at=["all", "fusion"], label_holder=["agent1", "agent2"])
    runs = make_plan(study(FRIEDMAN + text)).runs
    assert [run.settings.get("label_holder") for run in runs] == [None, "agent1", "agent2"]
    assert runs[0].conditions == {"agents": 2, "rows": 60}


def test_subsets_of_parties_with_different_rows_are_noted(study, tmp_path):
    lines = (tmp_path / "in/bank.csv").read_text().splitlines(keepends=True)
    (tmp_path / "in/bank.csv").write_text("".join(lines[:-10]))
    text = TABLES.replace('id = "id"', 'id = "id"\nonly = [["shop"], []]')
    assert any("differ in their test rows" in note for note in make_plan(study(text)).notes)


def test_tables_without_labels_are_told_apart(study, tmp_path):
    houses(61).to_csv(tmp_path / "houses.csv", sep=";", index=False)
    text = '[data]\ntarget = "price"\n[sweep]\ntable = ["houses.csv", "in/houses.csv"]'
    assert len({run.table for run in make_plan(study(text)).runs}) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (method("A", protocol="icoa") + method("A", protocol="boost"), "two protocols are called 'A'"),
        ('[[sweep.data]]\nlabel = "T"\n' * 2, "are called 'T'"),
        (method("A", alhpa=2), "in [[sweep.method]] 'A' (did you mean 'alpha'?)"),
        (method(labl="A"), "did you mean 'label'"),
        (method("A", alpha=[]), "'alpha' in [[sweep.method]] 'A' is empty"),
        (method("A", protocol="boost", codec=["q4", "q9"]), "with A: codec=q9: unknown codec"),
        (method(3), "must be one line of text"),
        ('[sweep.method]\nprotocol = "boost"', "double brackets"),
        ('[sweep]\nmethod = ["boost"]', "each method is a [[sweep.method]]"),
        ('[[sweep.data]]\nlabel = "T"\ntarget = "nope"', "with T: "),
        ('[[sweep.data]]\nread = { seperator = ";" }', "did you mean 'separator'"),
        ('[[sweep.data]]\nagent = 3\nlearner = "tree"', "a count is `agents`"),
        ('[[sweep.data]]\nread = ";"', "holds options"),
        ('[[sweep.data]]\nagent = [{ colums = ["x1"] }]', "did you mean 'columns'"),
    ],
    ids=range(14),
)
def test_a_bad_section_is_refused_by_name(study, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make_plan(study(FRIEDMAN + text))
