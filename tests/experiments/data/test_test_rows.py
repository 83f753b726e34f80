"""Test files, splits and weights, wherever the labels are, for one table and for a file a party."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.data.dataset import Dataset
from colonnade.experiments.run.training import Observer, train
from colonnade.experiments.study.resolve import resolve
from colonnade.settings.declared import AgentSpec, Data
from colonnade.settings.study import Study

QUICK = {"learner": "linear", "protocol": "stacking"}
everywhere = pytest.mark.parametrize("labels_at", ["all", "fusion"])
layouts = pytest.mark.parametrize("layout", ["table", "files"])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loans(rows=200, seed=0, first=1):
    random = np.random.default_rng(seed)
    a, b, noise = random.normal(size=(3, rows)).round(3)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(30, size=rows), "D")
    beside = {"day": days, "firm": [f"f{n}" for n in random.integers(25, size=rows)], "w": np.abs(noise)}
    return pd.DataFrame({"id": np.arange(rows) + first, "a": a, "b": b, **beside, "y": a + b + noise / 10})


def written(frame, layout, suffix=""):
    """The table, or the labels and then the two parties' files, each in an order of its own."""
    parts = {"labels": frame.drop(columns=["a", "b"]), "a": frame[["id", "a"]], "b": frame[["id", "b"]]}
    parts = {"table": frame} if layout == "table" else parts
    for order, (name, part) in enumerate(parts.items()):
        part.sample(frac=1, random_state=order).to_csv(f"{name}{suffix}.csv", index=False)
    return [f"{name}{suffix}.csv" for name in parts]


def study_of(frame, layout="table", test=None, **settings):
    first, *own = written(frame, layout)
    tests = [None] * 3 if test is None else written(test, layout, "-test")
    agents = [AgentSpec(file=file, test=its) for file, its in zip(own, tests[1:], strict=False)]
    data = Data(**{"labels" if own else "table": first}, target="y", id="id", test=tests[0])
    shared = {} if own else {"agent": [["a"], ["b"]]}
    return Study(data, tuple(agents)).override(QUICK | shared | settings)


def finished(study):
    class Keeper(Observer):
        def finished(self, run):
            self.run = run

    summary = train(study, Path("run"), overwrite=True, observer=(keeper := Keeper()))
    return summary, pd.read_csv("run/test.csv"), keeper.run.split


def split_of(study, seed=0):
    labels = Dataset(resolve(study)).labels
    return labels.split(np.ones(len(labels), bool), 0.2, seed)


@everywhere
@layouts
def test_a_test_file_may_repeat_ids_and_shapes_no_model(layout, labels_at):
    new = loans(50, seed=1)
    summary, rows, _ = finished(study_of(loans(), layout, new, labels_at=labels_at))
    assert (summary["rows"]["train"], summary["rows"]["test"]) == (200, 50)
    assert rows["id"].tolist() == new["id"].tolist() and np.allclose(rows["label"], new["y"])
    assert summary["test_error"] < 0.03
    changed, again, _ = finished(study_of(loans(), layout, new.assign(y=1e6), labels_at=labels_at))
    assert again["prediction"].equals(rows["prediction"]) and changed["identity"] != summary["identity"]


@everywhere
@pytest.mark.parametrize("without", [[1], [0, 1]], ids=str)
def test_an_agent_without_a_test_file_finds_the_rows_in_its_own(labels_at, without):
    old, new = loans(), loans(50, seed=1, first=1000)
    study = study_of(old, "files", new, labels_at=labels_at)
    agents = [replace(agent, test=None) if at in without else agent for at, agent in enumerate(study.agent)]
    for name in ("ab"[at] for at in without):
        pd.concat([new, old])[["id", name]].to_csv(f"{name}.csv", index=False)
    summary, rows, _ = finished(study := replace(study, agent=tuple(agents)))
    assert rows["id"].tolist() == new["id"].tolist() and summary["test_error"] < 0.03
    old[:5].to_csv("labels-test.csv", index=False)
    with pytest.raises(InputError, match=r"5 ID.* tested on rows that it trained on"):
        train(study)


def test_a_test_file_has_no_say_in_kinds_or_classes():
    old, new = (frame.assign(y=np.where(frame["y"] > 0, "Yes", "No")) for frame in (loans(), loans(3, 1)))
    summary, rows, split = finished(study_of(old, test=new.assign(y=["YES", "no", "Yes."])))
    assert split.classes == ["No", "Yes"] and split.test_outcomes.tolist() == [1, 0, -1]
    assert rows["label"].tolist() == ["Yes", "No", "Yes."]
    assert any("only by punctuation" in note for note in summary["notes"])
    with pytest.raises(InputError, match=r"table-test.csv, column 'a'.* is not a number"):
        train(study_of(old, test=new.assign(a="word")))


def test_a_test_file_without_ids_has_its_rows_numbered():
    study = study_of(loans(), test=loans(4, seed=1))
    assert finished(replace(study, data=replace(study.data, id=None)))[1]["row"].tolist() == [1, 2, 3, 4]


@everywhere
@layouts
def test_splits_by_time_and_by_group(layout, labels_at):
    frame = loans()
    summary, rows, _ = finished(study_of(frame, layout, labels_at=labels_at, split="time:day"))
    tested = frame["id"].isin(rows["id"])
    assert frame["day"][~tested].max() < frame["day"][tested].min() and 35 <= tested.sum() <= 45
    assert summary["test_error"] < 0.03
    summary, rows, split = finished(study_of(frame, layout, labels_at=labels_at, split="group:firm"))
    tested = frame["id"].isin(rows["id"])
    assert not set(frame["firm"][tested]) & set(frame["firm"][~tested]) and 33 <= tested.sum() <= 47
    labels = Dataset(resolve(study_of(frame, layout, split="group:firm"))).labels
    assert labels.test_groups(split.test).tolist() == pd.factorize(frame["firm"][tested])[0].tolist()
    assert split.groups.tolist() == pd.factorize(frame["firm"][~tested])[0].tolist()
    assert summary["test_error"] < 0.03


def test_a_stratified_split_gives_each_class_its_share():
    study = study_of(loans().assign(y=["a"] * 10 + ["b"] * 40 + ["c"] * 150), split="stratified")
    splits = [split_of(study, seed) for seed in range(4)]
    assert all(np.bincount(split.test_outcomes).tolist() == [2, 8, 30] for split in splits)
    assert len({split.test.tobytes() for split in splits}) == 4


def test_the_random_split_is_the_released_one():
    expected = np.flatnonzero(np.random.default_rng([3, 0, 0, 0, 2]).permutation(200) < 40)
    assert split_of(study_of(loans()), 3).test.tolist() == expected.tolist()


@everywhere
@layouts
def test_rows_without_weight_do_not_count(layout, labels_at):
    frame, wrong = loans(), np.arange(200) % 2 == 0
    frame = frame.assign(y=np.where(wrong, -frame["y"], frame["y"]), w=np.where(wrong, 0, 2))
    summary = finished(
        study_of(frame, layout, loans(50, 1), labels_at=labels_at, weight="w", protocol="refit")
    )[0]
    assert summary["test_error"] < 0.05


def test_columns_beside_the_target_are_features_only_by_name():
    study = Study(Data(written(loans(), "table")[0], target="y", id="id", weight="W"))
    study = study.override(QUICK | {"split": "group:firm"})
    assert [agent.columns for agent in resolve(study).agent] == [("a",), ("b",), ("day",)]
    notes = train(study.override({"agent": [["a", "w"]]}), check=True)["notes"]
    assert any("'w' is the weight column, and a feature" in note for note in notes)
    study = study_of(loans(), "files", weight="w")
    loans()[["id", "a", "w"]].to_csv("a.csv", index=False)
    survey = train(study, check=True)
    assert list(survey["agents"][0]["columns"]) == ["a"] and "weight column's name" in survey["notes"][0]


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        ({}, {"split": "time"}, "time:COL"),
        ({}, {"split": "stratifed"}, "stratified"),
        ({}, {"split": "time:y"}, "both the target and the time column"),
        ({}, {"split": "time:when"}, "no column 'when'"),
        ({}, {"split": "time:firm"}, "must hold dates or numbers"),
        ({}, {"split": "stratified", "label_epsilon": 1}, "--label-epsilon"),
        ({}, {"split": "time:day", "test": loans(5)}, "give one of them"),
        ({"day": 1}, {"split": "time:day"}, "only one value"),
        ({"firm": ["x", "y"] * 100}, {"split": "group:firm"}, "cross-fitting needs 5"),
        ({"firm": ["x", ""] * 100}, {"split": "group:firm"}, r"has no value in 100 labelled row.*line"),
        ({"w": -1}, {"weight": "w"}, "is negative"),
        ({"w": 0}, {"weight": "w"}, "above 0 in fewer than 2"),
        ({}, {"weight": "firm"}, "must hold numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_split_or_weigh_is_refused(change, settings, words):
    with pytest.raises(InputError, match=words):
        train(study_of(loans().assign(**change), **settings), check=True)


@layouts
def test_an_agent_without_labels_quotes_no_cell(layout):
    frame = loans().assign(b=lambda frame: [f"{value:.2f}".replace(".", ",") for value in frame["b"] + 77])
    frame.loc[::10, "a"] = -4321
    shared, private = (
        " ".join(train(study_of(frame, layout, labels_at=where), check=True)["notes"])
        for where in ("all", "fusion")
    )
    assert "--missing -4321" in shared and "read as 7" in shared
    assert "--missing" in private and "4321" not in private and "read as …" in private


@pytest.mark.parametrize("rows", ["secret,1\nsecret,2", "secret,1,2\n1,2\n2,3", "1,1\n2,secret\n3,3"])
def test_an_agent_without_labels_quotes_no_cell_in_an_error(rows):
    study = study_of(loans(), "files", labels_at="fusion")
    Path("a.csv").write_text(f"id,a\n{rows}\n")
    with pytest.raises(InputError, match=r"a\.csv.*line [23]") as refusal:
        train(study, check=True)
    assert "secret" not in str(refusal.value)


def test_a_code_gets_one_note_however_many_parties_have_it():
    frame = loans()
    frame.loc[::10, ["a", "b", "y"]] = -200
    (note,) = train(study_of(frame, "files"), check=True)["notes"]
    assert "columns 'y', 'a', 'b'" in note
